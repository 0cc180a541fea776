# %% [markdown]
# # PS7: Object detection
#
# A classifier looks at a photo and says *dog*. A detector says *a dog here, another dog there, and
# a person behind them*. It must find an unknown number of things, and give each a **class**, a
# **box** and a **score**. Yet a neural network's output has a fixed size. This assignment is about
# the trick that squares the two, known from [YOLO](https://arxiv.org/abs/1506.02640):
#
# 1. Cut the photo into a grid, and let every cell guess a fixed number of boxes.
# 2. Let every guess say how confident it is, and teach most of them to say "nothing here".
# 3. Throw away the unconfident guesses and the duplicates.
#
# You will write five short pieces of such a detector, train it in under a minute, and try it on a
# photo of your own.
#
# | | you write | points |
# | --- | --- | --- |
# | exercise 1 | the prediction network's `forward` | {{prediction}} |
# | exercise 2 | `generate_proposals` | {{proposals}} |
# | exercise 3 | `iou` | {{iou}} |
# | exercise 4 | `total_loss` | {{loss}} |
# | exercise 5 | `nms` | {{nms}} |
# | result | nothing more: together they reach {{pass_mark}} mAP | {{map}} |
#
# **Before you start,** in Colab choose *Runtime → Change runtime type → T4 GPU*. A CPU works too.
# Then run the cells from the top. In each exercise, replace `raise NotImplementedError()` with your
# code, run that cell, and run the check below it.
#
# **Rules for all five exercises**
#
# - Write it yourself, on `torch` tensors. An answer that uses `torchvision` (such as `torchvision.ops`),
#   OpenCV or another detection library for any part of its work earns nothing.
# - Do not change the tensors that you are given. Return new ones.
# - Do not name a device: no `.cuda()`, no `"cuda"`, no global `device`. The grader has no GPU. If
#   you create a tensor, put it where your input is, as in `torch.zeros(3, device=x.device)`.
# - Take sizes from your arguments, not from this notebook's variables. Hidden tests use other sizes.
# - You may add cells, helper functions, imports and prints, and call your earlier answers. Besides
#   Python's own modules, an answer may use PyTorch, NumPy, SciPy, einops, Pillow, Matplotlib, tqdm
#   and IPython.
#
# **What is graded.** The grader runs your cells from the top, without the data, so an answer cannot
# use a variable such as `train`. It grades each answer as it stood at its check. A later version takes
# its place if that passes the checks too, and scratch work costs nothing. An answer that fails a
# visible check does not earn full marks.

# %% tags=["setup"]

# %%
import torch
from PIL.Image import Image
from torch import Tensor, nn

from detlab import plots
from detlab.backbone import best_device, ps7_backbone, to_pixels
from detlab.boxes import Detections, corners_to_xywh
from detlab.checks import Checks
from detlab.features import features_of
from detlab.metrics import evaluate
from detlab.ps7 import pictures
from detlab.ps7.checks import exercises
from detlab.ps7.detector import (
    as_batch,
    best_candidates,
    by_image_and_class,
    expect_background,
    make_grid,
    mirror_some,
)
from detlab.results import report
from detlab.training import Recipe, fit, padded
from detlab.voc import load_split, open_image
from ps7_helpers import Matches, box_loss, class_loss, confidence_loss, match

SEED = 0
PASS_MARK = 0.12
OFF_LIMITS = ["torchvision", "cv2", "pycocotools", "timm"]

checks = Checks(globals(), exercises(Matches), OFF_LIMITS)
print("Running on:", best_device())
pictures.diagram()

# %% [markdown]
# That is the whole detector, and each stage bears the number of its section below. The orange stages hold your
# exercises. Shapes use these letters throughout:
#
# | B | D | H, W | A | C |
# | --- | --- | --- | --- | --- |
# | images in a batch | feature channels | rows and columns of the grid | boxes per cell | classes |
#
# ## 1. The data
#
# Stage 1 of the diagram is a photo with its labels. {{data}}
# We learn from its `train` split and measure on its `val` split. The first run fetches the
# data, which can take a few minutes.

# %%
train, val = load_split("train"), load_split("val")
print(f"{len(train):,} training images, {len(val):,} validation images")
print(f"{len(train.classes)} classes:", ", ".join(train.classes))

examples = plots.busy_images(train, 6)
plots.show_images(train, examples)

# %% [markdown]
# The labelled boxes are called the **ground truth**. Some objects are marked *difficult*, because
# they are tiny or mostly hidden. Those are neither trained on nor scored, and pictures show them in grey.
#
# There are two ways to write a box down. **Corners** `[x1, y1, x2, y2]` make overlaps easy to
# compute. **Centre and size** `[x, y, w, h]` is easier to predict, since moving a box and resizing it
# are separate. In both, the origin is the top left corner, x runs right and y runs **down**.
# Coordinates are continuous, so a box from 0 to 2 is 2 wide.
#
# $$x = \frac{x_1 + x_2}{2} \qquad y = \frac{y_1 + y_2}{2} \qquad w = x_2 - x_1 \qquad h = y_2 - y_1$$

# %%
pictures.show_box_formats(train, examples[0])
corners = train.objects.of(examples[0]).boxes
print("corners:", corners, "centre and size:", corners_to_xywh(corners), sep="\n")

# %% [markdown]
# ## 2. The backbone
#
# Stage 2 turns pixels into features. A few thousand photos are too few to learn that from scratch.
# [MobileNet v2](https://arxiv.org/abs/1801.04381) has been trained to classify a million ImageNet
# photos. We cut off its classifier and treat the rest as a black box. Read the table downwards: the
# grid shrinks while each cell's description grows.

# %%
backbone = ps7_backbone()
print(backbone.layer_table())

# %% [markdown]
# Each photo is stretched to 224 × 224 pixels and comes out as a **7 × 7 grid**. For each cell we
# keep the 320 numbers of block 7, which know *what* is there, and add the 96 of block 5 (averaged
# over 2 × 2), which know more about *where*. That makes D = 416 features a cell.
#
# The backbone is **frozen**: training never changes it. So each photo needs to pass through it only
# once, and that is why our training will take seconds instead of hours.

# %%
(train_features,) = features_of(train, backbone)
(val_features,) = features_of(val, backbone)
print("(images, D, H, W) =", tuple(train_features.shape))

# From here on, boxes are in cell units: the image is W = 7 wide and H = 7 high.
grid = make_grid(train_features)
train_boxes, train_labels = padded(train.objects.scaled(7 / train.sizes), len(train))

# %% [markdown]
# ## 3. The prediction network
#
# In stage 3 a small convolutional network reads the features, and each cell makes its guesses: A = 2 boxes
# of five numbers each, and one logit for each class, which the cell's boxes share. They all arrive
# along the channel axis, in this order:
#
# | channels | hold |
# | --- | --- |
# | 0 to 4 | box 0: `tx`, `ty`, `tw`, `th`, confidence |
# | 5 to 9 | box 1: `tx`, `ty`, `tw`, `th`, confidence |
# | the last C, from 5A on | one logit for each class |
#
# A convolution can output any number, so we squash each one into the range where it makes sense,
# with the sigmoid $\sigma(z) = 1 / (1 + e^{-z})$:
#
# | | meaning | from the raw output $z$ | range |
# | --- | --- | --- | --- |
# | `tx`, `ty` | the box's centre, from the cell's centre | $\sigma(z) - 0.5$ | −0.5 to 0.5, so it stays in the cell |
# | `tw`, `th` | the box's size, as a fraction of the image | $\sigma(z)$ | 0 to 1 |
# | confidence | is there an object, and does this box fit it? | $\sigma(z)$ | 0 to 1 |
# | class logits | which object? | $z$, unchanged | any |
#
# *On paper:* if a box's five raw outputs are all 0, its offsets are `(0, 0, 0.5, 0.5)` and its
# confidence is 0.5.
#
# ### Exercise 1: `forward` ({{prediction}} points)
#
# Run `self.net`, then take its output apart. `__init__` is given, and the grader uses the original.
# Your code must work for any B, H, W, `self.num_boxes` and `self.num_classes`, including 1, and
# gradients must flow through all three results.
#
# *Useful:* slicing, `reshape` (which splits an axis), `permute` (which moves axes), `torch.cat`.


# %% nbgrader={"grade_id": "prediction_answer", "solution": true}
class PredictionNetwork(nn.Module):
    def __init__(self, in_channels: int, num_classes: int, num_boxes: int = 2):
        super().__init__()
        self.num_classes = num_classes  # C
        self.num_boxes = num_boxes  # A
        self.net = nn.Sequential(
            nn.Dropout2d(0.2),
            nn.Conv2d(in_channels, 128, kernel_size=1, bias=False),
            nn.BatchNorm2d(128),
            nn.LeakyReLU(0.1),
            nn.Conv2d(128, 128, kernel_size=3, padding=1, bias=False),  # sees the cell's neighbours
            nn.BatchNorm2d(128),
            nn.LeakyReLU(0.1),
            nn.Conv2d(128, 5 * num_boxes + num_classes, kernel_size=1),
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """
        Args:
            features: (B, D, H, W). `self.net` maps them to (B, 5A + C, H, W).

        Returns:
            offsets: (B, A, H, W, 4) holding tx, ty, tw, th.
            confidence: (B, A, H, W).
            class_logits: (B, C, H, W).
        """
        ### BEGIN SOLUTION
        raw = self.net(features)
        B, _, H, W = raw.shape
        A = self.num_boxes
        per_box = raw[:, : 5 * A].reshape(B, A, 5, H, W).permute(0, 1, 3, 4, 2).sigmoid()
        offsets = torch.cat([per_box[..., :2] - 0.5, per_box[..., 2:4]], dim=-1)
        return offsets, per_box[..., 4], raw[:, 5 * A :]
        ### END SOLUTION


# %% nbgrader={"grade_id": "prediction", "grade": true, "points": 20}
checks.check("prediction")

# %% [markdown]
# ## 4. Proposals
#
# Offsets mean something only together with their cell. Stage 4 of the diagram turns them into
# **proposals**, the boxes that they describe. For the cell whose centre is $(c_x, c_y)$, in a grid of H rows and W columns:
#
# $$x = c_x + t_x \qquad y = c_y + t_y \qquad w = t_w \cdot W \qquad h = t_h \cdot H$$
#
# *On paper:* the cell in row 2, column 3 has its centre at $(3.5, 2.5)$. Note that x comes from the
# column. In a 7 × 7 grid, offsets of `(0.5, -0.5, 2/7, 4/7)` give the centre $(4, 2)$ and the size
# $2 \times 4$, so the corners are `[3, 0, 5, 4]`.
#
# ### Exercise 2: `generate_proposals` ({{proposals}} points)
#
# Return **corners**. Do not clip them: a box may stick out of the image. The grid need not be square,
# and gradients must flow back to all four offsets.


# %% nbgrader={"grade_id": "proposals_answer", "solution": true}
def generate_proposals(grid: Tensor, offsets: Tensor) -> Tensor:
    """
    Args:
        grid: (H, W, 2), each cell's centre (x, y) in cell units.
        offsets: (B, A, H, W, 4) holding tx, ty, tw, th.

    Returns:
        (B, A, H, W, 4) holding x1, y1, x2, y2 in cell units.
    """
    ### BEGIN SOLUTION
    H, W, _ = grid.shape
    middle = grid + offsets[..., :2]
    half_size = offsets[..., 2:] * offsets.new_tensor([W, H]) / 2
    return torch.cat([middle - half_size, middle + half_size], dim=-1)
    ### END SOLUTION


# %% nbgrader={"grade_id": "proposals", "grade": true, "points": 15}
checks.check("proposals")

# %% [markdown]
# Here is your function at work on the middle cell. The centre never leaves the cell, but the box can
# grow as large as the image.

# %%
pictures.show_proposals(train.image(examples[0]), grid, generate_proposals)

# %% [markdown]
# ## 5. Intersection over union
#
# To train, we leave the diagram's top row and ask: is a proposal any good?
# We need one number for how well two boxes agree, whatever their size:
#
# $$\text{IoU} = \frac{\text{area that both cover}}{\text{area that either covers}}$$
#
# It is 1 for equal boxes and 0 for boxes that do not touch. By convention, 0.5 counts as a hit. You
# will use it three times: to match, to remove duplicates, and to score.
#
# *On paper:* the two boxes below share the square from $(1, 1)$ to $(2, 2)$, of area 1. Their own
# areas are 4 and 6, so together they cover $4 + 6 - 1 = 9$, and their IoU is $1/9$. Look at which
# box supplies each edge of the shared square. What would those edges be if the boxes did not touch?

# %%
pictures.draw_iou_example(None, torch.tensor([0, 0, 2, 2]), torch.tensor([1, 1, 4, 3]))

# %% [markdown]
# ### Exercise 3: `iou` ({{iou}} points)
#
# Compare every box of one set with every box of another, **without Python loops over the boxes**.
#
# - `...` stands for any number of leading axes, or none. Both inputs have the same ones.
# - Coordinates may be negative, boxes may be small or have no area, and N or M may be 0.
# - **If the union is empty, the IoU is 0**, not NaN. Adding a tiny number such as `1e-8` is fine.
# - The inputs may not be contiguous in memory, so `view` can fail where `reshape` works.
#
# *Useful:* broadcasting. If `a` has shape `(N,)` and `b` has shape `(M,)`, then
# `a[..., :, None] + b[..., None, :]` holds all `(N, M)` sums. Here `a` could be one coordinate, such
# as `boxes1[..., 0]`. Also `torch.minimum`, `torch.maximum` and `clamp`.


# %% nbgrader={"grade_id": "iou_answer", "solution": true}
def iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """
    Args:
        boxes1: (..., N, 4) corners, with x1 <= x2 and y1 <= y2.
        boxes2: (..., M, 4) corners.

    Returns:
        (..., N, M), where [..., i, j] is the IoU of boxes1[..., i, :] and boxes2[..., j, :].
    """
    ### BEGIN SOLUTION
    a, b = boxes1[..., :, None, :], boxes2[..., None, :, :]
    top_left = torch.maximum(a[..., :2], b[..., :2])
    bottom_right = torch.minimum(a[..., 2:], b[..., 2:])
    across, down = (bottom_right - top_left).clamp(min=0).unbind(dim=-1)
    shared = across * down
    area_a = (a[..., 2] - a[..., 0]) * (a[..., 3] - a[..., 1])
    area_b = (b[..., 2] - b[..., 0]) * (b[..., 3] - b[..., 1])
    return shared / (area_a + area_b - shared).clamp(min=1e-12)
    ### END SOLUTION


# %% nbgrader={"grade_id": "iou", "grade": true, "points": 20}
checks.check("iou")

# %% [markdown]
# ## 6. Matching
#
# Stage 6 is where the ground truth comes in.
# The network makes 98 proposals, and the photo holds perhaps two objects. Before we can say that a
# proposal is wrong, we must decide what it should have been:
#
# - **Positive.** Each object goes to the cell that holds its centre, and there to the box that
#   overlaps it most. That box should fit the object, name its class, and be confident.
# - **Negative.** A box whose IoU with every object is below 0.5 should have confidence 0.
# - **Left alone.** The rest overlap an object well without being chosen. Punishing them would
#   punish a good guess.
#
# This is written for you, on top of your `iou`. **Read `match` in `ps7_helpers.py` now**: in Colab,
# open the folder icon on the left, then `ps7_files`. Or run `match??` in a new cell. Below, it sorts
# random proposals, with the cell that made each one shaded.

# %%
torch.manual_seed(SEED)
random_offsets = torch.rand(1, 2, 7, 7, 4) * torch.tensor([1, 1, 0.5, 0.5])
random_offsets += torch.tensor([-0.5, -0.5, 0.3, 0.3])
random_proposals = generate_proposals(grid, random_offsets)

first = examples[:1]
matched = match(random_proposals, train_boxes[first], train_labels[first], iou)
pictures.show_matches(
    train, first[0], grid, random_proposals[0], matched.positive[0], matched.negative[0]
)

# %% [markdown]
# ## 7. The loss
#
# Stage 7 closes the loop, with one number for the gradients to lower.
# A detector can be wrong in three ways, and `ps7_helpers.py` has a loss for each. P is the number of
# positive boxes in the batch, and N the number of negative ones.
#
# | loss | asks | counts | arguments |
# | --- | --- | --- | --- |
# | `confidence_loss` | Is something here? | positives and negatives | the positives' confidence `(P,)`, the negatives' `(N,)`, `matches.target_confidence` |
# | `box_loss` | Where exactly? | positives only | the positives' offsets `(P, 4)`, `matches.target_offsets` |
# | `class_loss` | What is it? | positives only | the logits of the positives' cells `(P, C)`, `matches.target_labels` |
#
# Background has no box and no class, so negatives teach only confidence. A positive's confidence
# target is not 1 but its IoU with the object: the network learns to rate its own boxes, and the
# better box wins later on. The total is
#
# $$L = 5 \, L_\text{confidence} + 3 \, L_\text{box} + 1 \, L_\text{class}$$
#
# *On paper:* losses of 0.2, 0.1 and 0.7 make a total of $1.0 + 0.3 + 0.7 = 2$.
#
# ### Exercise 4: `total_loss` ({{loss}} points)
#
# Pick out the rows that each loss needs, and add the three up with those weights. It must also work
# when the batch has no objects, and when two positives share a cell, whose logits then count twice.
#
# *Useful:* `matches.positive` and `matches.negative` are boolean masks of shape `(B, A, H, W)`.
# Indexing a tensor with a mask picks rows, in the same order as the targets. The logits have no A
# axis, so there `mask.nonzero(as_tuple=True)` helps: it gives one tensor of indices for each axis.
# Index tensors work in step: if `x` is `(3, 5, 4)` and `i` and `k` are `(P,)`, `x[i, :, k]` is `(P, 5)`.


# %% nbgrader={"grade_id": "loss_answer", "solution": true}
def total_loss(
    offsets: Tensor, confidence: Tensor, class_logits: Tensor, matches: Matches
) -> Tensor:
    """
    Args:
        offsets: (B, A, H, W, 4).
        confidence: (B, A, H, W).
        class_logits: (B, C, H, W).
        matches: from `match`.

    Returns:
        A scalar tensor, of shape (), that gradients flow through.
    """
    ### BEGIN SOLUTION
    positive, negative = matches.positive, matches.negative
    which_image, _, which_row, which_column = positive.nonzero(as_tuple=True)
    cell_logits = class_logits[which_image, :, which_row, which_column]
    return (
        5 * confidence_loss(confidence[positive], confidence[negative], matches.target_confidence)
        + 3 * box_loss(offsets[positive], matches.target_offsets)
        + class_loss(cell_logits, matches.target_labels)
    )
    ### END SOLUTION


# %% nbgrader={"grade_id": "loss", "grade": true, "points": 10}
checks.check("loss")

# %% [markdown]
# ## 8. Training
#
# One training step goes once around the diagram's loop, 3 → 4 → 6 → 7. Find your four pieces in
# `loss_of`.


# %%
def train_detector(
    features: Tensor, boxes: Tensor, labels: Tensor, num_classes: int, recipe: Recipe, mirror: bool
) -> tuple[PredictionNetwork, list[float]]:
    torch.manual_seed(SEED)
    network = PredictionNetwork(features.shape[1], num_classes).to(best_device())
    expect_background(network.net, network.num_boxes)  # most boxes hold nothing: start from there

    def loss_of(batch: Tensor) -> Tensor:
        x, truth = features[batch], boxes[batch]
        if mirror:  # a mirrored dog is still a dog: twice the data for free
            x, truth = mirror_some(x, truth)
        x = as_batch(x, network)

        offsets, confidence, class_logits = network(x)
        proposals = generate_proposals(make_grid(x), offsets)
        matches = match(proposals, truth.to(x.device), labels[batch].to(x.device), iou)
        return total_loss(offsets, confidence, class_logits, matches)

    return network, fit(network, loss_of, len(features), recipe)


@torch.no_grad()
def propose(
    network: nn.Module, features: Tensor, min_score: float = 0.005, most: int = 100
) -> Detections:
    """Each image's best boxes, in fractions of the image, scored by confidence × probability."""
    parts = []
    for start in range(0, len(features), 64):
        x = as_batch(features[start : start + 64], network)
        offsets, confidence, class_logits = network(x)
        probability = class_logits.softmax(dim=1).permute(0, 2, 3, 1)  # (B, H, W, C)
        scores = confidence[..., None] * probability[:, None]  # (B, A, H, W, C)
        proposals = generate_proposals(make_grid(x), offsets)
        parts.append(best_candidates(proposals, scores, min_score, most, first_image=start))
    return Detections.concatenate(parts)


# %% [markdown]
# ### First, overfit
#
# Before any long run, check that the network can learn a handful of photos by heart. If it cannot,
# the fault is in the code, and more data will not help. The loss should fall more than tenfold, and
# the boxes should sit on the ground truth.

# %%
few = train.subset(examples)
memoriser, losses = train_detector(
    train_features[examples],
    train_boxes[examples],
    train_labels[examples],
    len(train.classes),
    Recipe(epochs=100, learning_rate=0.01),
    mirror=False,
)
plots.show_losses({f"{len(few)} photos": losses})
memorised = propose(memoriser, train_features[examples]).scaled(few.sizes)
plots.show_images(few, range(min(3, len(few))), memorised, threshold=0.5)

# %% [markdown]
# ### Then, train on everything
#
# This time the loss stays well above 0, since the network is too small to memorise every photo.

# %%
RECIPE = Recipe(epochs=12, learning_rate=0.01, weight_decay=0.2, min_steps=120)

network, losses = train_detector(
    train_features, train_boxes, train_labels, len(train.classes), RECIPE, mirror=True
)
plots.show_losses({"all training photos": losses})

# %% [markdown]
# What has it learned? Below is each cell's confidence on photos that it has never seen. It should
# light up at the **centres** of objects, not all over them, because that is what matching asked for.

# %%
unseen = plots.busy_images(val, 24)
with torch.no_grad():
    _, unseen_confidence, _ = network(as_batch(val_features[unseen[:3]], network))
pictures.show_confidence(val, unseen[:3], unseen_confidence)

# %% [markdown]
# ## 9. Non-maximum suppression
#
# Back on the diagram's top row, one stage is missing.
# Neighbouring cells see much the same thing, so one object often gets several boxes. Only one of
# them can count as correct. **Non-maximum suppression** (NMS) thins them out greedily:
#
# 1. Keep the remaining box with the highest score.
# 2. Drop every remaining box whose IoU with it is **strictly above** the threshold.
# 3. Repeat until no boxes remain, or `topk` boxes have been kept.
#
# *On paper,* with a threshold of 0.5: below, box 0 is kept, and drops box 1 (IoU 0.55). Box 2 overlaps
# box 1 just as much, but box 1 is gone, and its IoU with box 0 is only 0.29. The result is `[0, 2]`.

# %%
chain = torch.tensor([[0, 0, 4, 2], [1, 0.1, 5, 2.1], [2, 0.2, 6, 2.2]])
pictures.draw_nms_example(None, chain, torch.tensor([0.9, 0.8, 0.7]))

# %% [markdown]
# ### Exercise 5: `nms` ({{nms}} points)
#
# A Python loop is fine here, and so is calling your `iou`. The tensors are always on the CPU.
#
# - Scores come in any order and may be any number. Equal scores may go either way.
# - There may be no boxes, a box may have no area, and the threshold may be anything from 0 to 1.


# %% nbgrader={"grade_id": "nms_answer", "solution": true}
def nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float = 0.5, topk: int | None = None
) -> Tensor:
    """
    Args:
        boxes: (N, 4) corners.
        scores: (N,).
        iou_threshold: a box is dropped if its IoU with a kept box is strictly above this.
        topk: keep at most this many boxes, which may be 0. None means no limit.

    Returns:
        (K,) int64 indices into `boxes`, of the kept boxes, by falling score.
    """
    ### BEGIN SOLUTION
    too_close = (iou(boxes, boxes) > iou_threshold).tolist()
    winners: list[int] = []
    for challenger in scores.argsort(descending=True).tolist():
        if not any(too_close[challenger][winner] for winner in winners):
            winners.append(challenger)
    return torch.tensor(winners[:topk], dtype=torch.int64)
    ### END SOLUTION


# %% nbgrader={"grade_id": "nms", "grade": true, "points": 20}
checks.check("nms")

# %% [markdown]
# We run NMS on **each class separately**. A rider and a horse overlap heavily, and neither is a
# duplicate of the other.


# %%
def suppress(found: Detections, iou_threshold: float = 0.4) -> Detections:
    kept = [
        rows[nms(found.boxes[rows], found.scores[rows], iou_threshold)] if len(rows) > 1 else rows
        for rows in by_image_and_class(found)
    ]
    return found[torch.cat(kept)] if kept else found


# %% [markdown]
# Below are the boxes that score 0.05 or more, before and after your `nms`. We picked the photos on
# which NMS has most to do, and does it well.

# %%
candidates = propose(network, val_features, min_score=0.05)
crowded = pictures.best_thinned(candidates, suppress(candidates), val, count=24)


def before_and_after(image: int, min_score: float, iou_threshold: float) -> None:
    before = propose(network, val_features[crowded[image]][None], min_score)
    after = suppress(before, iou_threshold)
    pictures.show_detections(
        val.image(crowded[image]), val.classes, before_NMS=before, after_NMS=after
    )


pictures.with_sliders(before_and_after, len(crowded), min_score=0.05)

# %% [markdown]
# **Try the sliders.** What happens to two objects that are close together as the NMS threshold falls
# to 0? What comes back as it rises to 1? Is there a lowest score that suits every photo?
#
# ## 10. Detecting
#
# The detector is complete: features, your network, your proposals, your NMS. Here it runs on all of
# `val`. Look at its mistakes as well as its hits. Small objects and crowds are hard for a 7 × 7 grid.

# %%
detections = suppress(propose(network, val_features)).scaled(val.sizes)
plots.show_images(val, unseen[:9], detections)

# %% [markdown]
# ## 11. Mean average precision
#
# The diagram's last stage compares detections with the ground truth.
# No one threshold suits every use, so we score the whole ranking. Take one class's detections from all
# photos, by falling score. A detection is **correct** if its IoU with an object of that class is at
# least 0.5 and no earlier detection has claimed that object. After each one, note
#
# $$\text{precision} = \frac{\text{correct so far}}{\text{detections so far}} \qquad
# \text{recall} = \frac{\text{correct so far}}{\text{objects to find}}$$
#
# **Average precision** (AP) is the area under that curve, once each dip is filled up to the best
# precision to its right. **mAP** is its mean over the classes.
#
# *On paper:* two objects, and three detections that are right, wrong, right. Precision is 1 when
# recall reaches ½, and ⅔ when it reaches 1. So AP = ½ · 1 + ½ · ⅔ = 0.83.


# %%
def detect_photo(photo: Image, min_score: float = 0.005) -> Detections:
    """The whole detector, from pixels to boxes in fractions of the photo."""
    (features,) = backbone(to_pixels([photo], backbone.size))
    return suppress(propose(network, features, min_score))


evaluation = evaluate(detections, val.objects)
plots.show_ap(evaluation.ap(), evaluation.curves, val.classes)
report("PS7", evaluation.map, val, "one-stage", detect_photo)
print(f"In the 11-point form that older papers use: {evaluation.map_11_point:.1%}")

# %% [markdown]
# ### The result ({{map}} points)
#
# Your detector must reach **{{pass_mark}} mAP**. That is a low bar: on PASCAL VOC, correct answers
# reach about 40%, so a figure far below that points to a fault. The grader does not read your number.
# It trains a detector again with your five answers, only briefly if that is enough to pass, so its
# figure may be lower than yours. Any pass earns all of these points.

# %% nbgrader={"grade_id": "map", "grade": true, "points": 15}
checks.pass_mark(evaluate(detections, val.objects).map, PASS_MARK)

# %% [markdown]
# ## 12. Your own photo
#
# Upload a photo (JPEG, PNG or an iPhone's HEIC; in Colab, with the folder icon on the left), and call
# `show_photo("its_name.jpg")`. What does the detector do with a thing that is in none of its classes?
# If it finds nothing, try a lower `min_score`.


# %%
def show_photo(path: str, min_score: float = 0.3) -> None:
    photo = open_image(path, at_least=800)
    pictures.show_detections(photo, train.classes, found=detect_photo(photo, min_score))


surest = int(detections.image[detections.scores.argmax()])  # a photo to start with
show_photo(str(val.paths[surest]))  # put your file's name here

# %% [markdown]
# ## 13. Hand in
#
# 1. Choose *Runtime → Restart session and run all* (in JupyterLab, *Run → Restart Kernel and Run All
#    Cells*), and read the summary below.
# 2. Download the notebook with *File → Download → Download .ipynb*. A PDF or a `.py` file cannot be
#    graded.
# 3. Upload that one file where your course asks for it. Its name does not matter.
#
# Hidden tests then try your five answers on other inputs. They ask only for what this notebook
# states, and each kind of input earns its own share of the points. A mistake costs you once: if your
# `iou` is wrong, an `nms` that calls it keeps its points. Only the mAP points depend on everything.

# %%
checks.summary()
