# %% [markdown]
# # From YOLOv1 to a modern detector
#
# PS7's detector follows YOLO of 2015. Today's one-stage detectors still have a grid, a box in every
# cell and NMS, yet they are far more accurate. No single invention did that. In this lab you make
# the changes **one at a time**, and measure what each one buys.
#
# | step | change | you write | points |
# | --- | --- | --- | --- |
# | 1 | the start: YOLOv1's five-term loss | | |
# | 2 | one score for each class | | |
# | 3 | a finer grid | exercise 1, `merge_levels` | {{merge}} |
# | 4 | boxes as distances, with a GIoU loss | exercise 2, `distances_to_boxes` | {{distances}} |
# | | | exercise 3, `giou_loss` | {{giou}} |
# | 5 | many positives, matched by quality | exercise 4, `assign` | {{assign}} |
# | | | nothing more: step 5 reaches {{pass_mark}} mAP | {{map}} |
# | 6 | more pixels and a better backbone | | |
# | 7 | augmentation and longer training | | |
# | 8 | the mirror image and box voting | | |
# | 9 | an ensemble of heads | | |
#
# Before each run, **write down your guess** of the mAP. Not every famous idea helps on its own.
#
# In Colab, choose *Runtime → Change runtime type → T4 GPU*. On a CPU, steps 1 to 5 take a couple of
# minutes in all, and steps 6 to 9, which are not graded, about ten more.
#
# **Rules for all four exercises**
#
# - Write it yourself, with `torch`. An answer that uses `torchvision` or another detection library
#   earns nothing. The given code may use them.
# - Do not change the tensors or lists that you are given.
# - Do not name a device. If you create a tensor, put it where your input is.
# - Take sizes from your arguments.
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
import itertools
import time
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor, nn
from torchvision.ops import box_iou

from detlab import plots
from detlab.backbone import Backbone, best_device, to_pixels
from detlab.boxes import Detections, corners_to_xywh
from detlab.checks import Checks
from detlab.features import features_of
from detlab.metrics import evaluate
from detlab.modern import pictures
from detlab.modern.checks import EXERCISES
from detlab.modern.data import Batch, mirror, mosaic
from detlab.modern.finetune import WithBackbone, pixels_of
from detlab.modern.inference import detect
from detlab.modern.layers import Ensemble, blocks, cell_centres, pointwise
from detlab.modern.targets import Guesses, Targets, centre_targets
from detlab.results import report
from detlab.training import Recipe, fit
from detlab.voc import Split, load_split
from detlab.voc.dataset import settings

SEED = 0
PASS_MARK = 0.3
OFF_LIMITS = ["torchvision", "cv2", "pycocotools", "timm"]

checks = Checks(globals(), EXERCISES, OFF_LIMITS)
print("Running on:", best_device())

# %% [markdown]
# ## The test bench
#
# {{data}} As in PS7, a frozen MobileNet v2 sees each photo once, at 224 pixels. We keep two of its
# **levels**: a 14 × 14 grid at stride 16, and a 7 × 7 grid at stride 32. Boxes are corners in
# **fractions of the image** throughout, so they stay the same when the grid changes.
#
# | B | N | M | P | C |
# | --- | --- | --- | --- | --- |
# | images in a batch | cells, row by row | objects in an image | positive cells in a batch | classes |

# %%
train, val = load_split("train"), load_split("val")
mobilenet = Backbone(size=224, strides=(16, 32))
train_set, val_levels = Batch.of(train, mobilenet), features_of(val, mobilenet)
print("levels:", *(tuple(level.shape) for level in train_set.levels))

examples = pictures.good_examples(train_set)
pictures.show_grids(train, examples[0], [7, 14, 22])

# %% [markdown]
# A fair comparison changes one thing and holds the rest still. So there is one network, and a
# `Design` with a switch for each idea. All the switches start off. Skim the network now, and come
# back to each branch when its step arrives.
#
# It has PS7's features and grid, but one box in each cell, and thin blocks in place of PS7's 3 × 3
# convolution. To keep the lab quick, steps 1 to 6 train for only three epochs, so
# expect to start below your PS7 result.


# %%
@dataclass(frozen=True)
class Design:
    recipe: Recipe
    one_score: bool = False  # step 2
    fine_grid: bool = False  # step 3
    distances: bool = False  # step 4
    aligned: bool = False  # step 5
    mosaics: float = 0.0  # step 7: the share of batches
    dropout: float = 0.0  # step 7: the share of the backbone's channels
    polish: bool = False  # step 8


class Detector(nn.Module):
    def __init__(self, design: Design, channels: list[int], classes: int):
        super().__init__()
        self.design = design
        self.dropout = nn.Dropout2d(design.dropout)
        self.fine = pointwise(channels[0], 96)
        # Cells are few on the coarse grid, so that is the cheap place to be wide and to look far.
        self.coarse = nn.Sequential(
            pointwise(channels[1], 160), blocks(3, 160, kernel=5), pointwise(160, 96, relu=False)
        )
        self.head = blocks(2, 96, kernel=3)
        self.out = nn.Conv2d(96, 4 + classes + (not design.one_score), kernel_size=1)
        # Start with modest boxes, and with scores near 0, since most cells are background.
        box = [1.0, 1.0, 1.0, 1.0] if design.distances else [0.0, 0.0, 0.5, 0.5]
        scores = [-4.6 if design.one_score else 0.0] * (self.out.out_channels - 4)
        self.out.bias = nn.Parameter(torch.tensor(box + scores))
        self.out.weight.data *= 0.2

    def forward(self, levels: list[Tensor]) -> Guesses:
        fine, coarse = map(self.dropout, levels)
        if self.design.fine_grid:
            x = merge_levels([self.fine(fine), self.coarse(coarse)])
        else:
            x = self.fine(F.avg_pool2d(fine, 2)) + self.coarse(coarse)
        raw = self.out(self.head(x)).flatten(2).transpose(1, 2)  # (B, N, outputs)
        points, cells = cell_centres(x), torch.tensor([x.shape[3], x.shape[2]], device=x.device)
        if self.design.distances:
            boxes = distances_to_boxes(points, raw[..., :4].exp() / cells.repeat(2))
        else:  # YOLOv1 predicts a shift in cells, and the square roots of the width and height
            centre, size = points + raw[..., :2] / cells, raw[..., 2:4].square()
            boxes = torch.cat([centre - size / 2, centre + size / 2], dim=-1)
        return Guesses(points, boxes, raw[..., 4:], cells)


# %% [markdown]
# ## Step 1. YOLOv1's loss
#
# [YOLOv1](https://arxiv.org/abs/1506.02640) treats everything as regression, with five squared
# errors. A cell is *positive* if it holds an object's centre, and hats mark predictions:
#
# $$L = 5 \sum_\text{positive} \left[(\hat x - x)^2 + (\hat y - y)^2\right]
#     + 5 \sum_\text{positive} \left[(\sqrt{\hat w} - \sqrt w)^2 + (\sqrt{\hat h} - \sqrt h)^2\right]$$
# $$ + \sum_\text{positive} (\hat c - \text{IoU})^2 + 0.5 \sum_\text{empty} \hat c^2
#     + \sum_\text{positive} \sum_\text{classes} (\hat p - p)^2$$
#
# Each odd detail patches a weakness of the squared error:
#
# - **The square roots.** Being 0.05 too wide ruins a box of width 0.04, and hardly harms one of
#   width 0.64. With roots, the first error is 0.1 and the second 0.03.
# - **The 5 and the 0.5.** Nearly all cells are empty. Left at equal weights, their pull towards
#   zero confidence would drown out the few cells that have a box to learn.


# %%
def squared_box_loss(boxes: Tensor, targets: Tensor, cells: Tensor) -> Tensor:
    """The first two terms, for each of P pairs. Centres are measured in cells."""
    got, wanted = corners_to_xywh(boxes), corners_to_xywh(targets)
    centres = ((got[:, :2] - wanted[:, :2]) * cells).square()
    sizes = (got[:, 2:].clamp(min=1e-8).sqrt() - wanted[:, 2:].sqrt()).square()
    return 5 * centres.sum(dim=1) + 5 * sizes.sum(dim=1)


def yolo_loss(guesses: Guesses, targets: Targets, batch: Batch) -> Tensor:
    positive, truth, labels = targets.positives(batch)
    classes, confidence = guesses.logits[..., :-1], guesses.logits[..., -1]
    total = (
        squared_box_loss(guesses.boxes[positive], truth, guesses.cells).sum()
        + (confidence - targets.quality)[positive].square().sum()
        + 0.5 * confidence[~positive].square().sum()
        + (classes[positive] - F.one_hot(labels, classes.shape[-1])).square().sum()
    )
    return total / len(batch)


# %% [markdown]
# The rest of the bench is the same for every step. `design_loss` names functions that you will meet
# further down. Half of the batches are mirrored, as in PS7.


# %%
def design_loss(network: nn.Module, design: Design, batch: Batch) -> Tensor:
    if torch.rand(()) < 0.5:
        batch = mirror(batch)
    if torch.rand(()) < design.mosaics:
        batch = mosaic(batch)
    guesses = network(batch.levels)
    targets = (aligned_targets if design.aligned else centre_targets)(guesses, batch)
    if design.one_score:
        return quality_loss(guesses, targets, batch, design)
    return yolo_loss(guesses, targets, batch)


def train_network(network: nn.Module, design: Design, views: list[Batch]) -> nn.Module:
    """Each of `views` holds all the training photos. The batches take them in turn."""
    device, turns = best_device(), itertools.cycle(views)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def loss_of(rows: Tensor) -> Tensor:
        return design_loss(network, design, next(turns).take(rows, device))

    fit(network, loss_of, len(views[0]), design.recipe)
    return network


def train_detector(design: Design, views: list[Batch], classes: int, run: int = 0) -> nn.Module:
    torch.manual_seed(SEED + 1000 * run)
    channels = [level.shape[1] for level in views[0].levels]
    return train_network(Detector(design, channels, classes), design, views)


def find_objects(network: nn.Module, design: Design, levels: list[Tensor]) -> Detections:
    def predict(some_levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        _, boxes, logits, _ = network(some_levels)
        if design.one_score:
            return boxes, logits.sigmoid()
        return boxes, logits[..., :-1].clamp(min=0) * logits[..., -1:].clamp(min=0)

    return detect(predict, levels, design.polish)


def measure(name: str, design: Design, views: list[Batch], levels: list[Tensor]) -> pictures.Step:
    """Train on `views`, and score on val's `levels`."""
    start = time.perf_counter()
    network = train_detector(design, views, len(train.classes))
    seconds = time.perf_counter() - start
    mean_ap = evaluate(find_objects(network, design, levels).scaled(val.sizes), val.objects).map
    print(f"{name}: {mean_ap:.1%} mAP")
    return pictures.Step(name, network, mean_ap, seconds)


# %%
YOLO = Design(Recipe(epochs=3, learning_rate=0.01, batch_size=16, min_steps=40))
step1 = measure("1. YOLOv1's loss", YOLO, [train_set], val_levels)

# %% [markdown]
# ## Step 2. One score for each class
#
# mAP cares about one thing: that good detections rank above bad ones. YOLOv1 ranks by a product of
# two numbers that were trained apart, and its class outputs never see background at all.
# [Generalized Focal Loss](https://arxiv.org/abs/2006.04388) trains the ranking score itself. Every cell
# has one sigmoid for each class. Its target is the **quality** of the cell's box (for now, its IoU)
# for the right class in a positive cell, and 0 everywhere else.
#
# The loss is the binary cross-entropy, whose gradient, unlike a squared error's behind a sigmoid,
# stays strong when the network is badly wrong. Each box's loss is weighted by its quality too.


# %%
def quality_loss(guesses: Guesses, targets: Targets, batch: Batch, design: Design) -> Tensor:
    positive, truth, labels = targets.positives(batch)
    quality, boxes = targets.quality[positive], guesses.boxes[positive]
    wanted = torch.zeros_like(guesses.logits)
    wanted[positive] = quality[:, None] * F.one_hot(labels, wanted.shape[-1])
    scores = F.binary_cross_entropy_with_logits(guesses.logits, wanted, reduction="sum")
    if design.distances:
        misfit = 4 * giou_loss(boxes, truth)
    else:
        misfit = squared_box_loss(boxes, truth, guesses.cells)
    return (scores + (quality * misfit).sum()) / quality.sum().clamp(min=1)


ONE_SCORE = replace(YOLO, one_score=True)

# %%
step2 = measure("2. one score for each class", ONE_SCORE, [train_set], val_levels)

# %% [markdown]
# ## Step 3. A finer grid
#
# On a 7 × 7 grid, two people side by side often share a cell, and only one can be found. The
# stride-16 level has four times the cells, but it comes from earlier in the backbone, and knows less
# about *what* it sees. A [feature pyramid](https://arxiv.org/abs/1612.03144) gets both: enlarge the
# coarse level, and add it to the finer one. With more levels, repeat that from the top down:
#
# ```
# stride 32    7 × 7  ───────┐ enlarge
# stride 16   14 × 14 ────── + ───────┐ enlarge
# stride 8    28 × 28 ─────────────── + ───▶  28 × 28
# ```
#
# We enlarge **bilinearly**, taking each value to sit at its cell's centre. *On paper:* the row
# `[0, 8]` has centres at ¼ and ¾ of the width. Four cells have theirs at ⅛, ⅜, ⅝ and ⅞, so the
# enlarged row is `[0, 2, 6, 8]`.
#
# ### Exercise 1: `merge_levels` ({{merge}} points)
#
# There may be any number of levels, from one up, and a level need not be exactly twice the size of
# the next. Gradients must reach every level.
#
# *Useful:* `F.interpolate`, with `align_corners` left off.


# %% nbgrader={"grade_id": "merge_answer", "solution": true}
def merge_levels(levels: list[Tensor]) -> Tensor:
    """
    Args:
        levels: tensors of shape (B, D, H, W), finest first. They share B and D.

    Returns:
        The merged grid, with the shape of levels[0].
    """
    ### BEGIN SOLUTION
    merged = levels[-1]
    for finer in reversed(levels[:-1]):
        enlarged = F.interpolate(merged, size=finer.shape[2:], mode="bilinear")
        merged = finer + enlarged
    return merged
    ### END SOLUTION


# %% nbgrader={"grade_id": "merge", "grade": true, "points": 15}
checks.check("merge")

# %%
FINE_GRID = replace(ONE_SCORE, fine_grid=True)

step3 = measure("3. a finer grid", FINE_GRID, [train_set], val_levels)

# %% [markdown]
# Was that what you guessed? On its own, a finer grid can do harm, because it makes the task harder.
# Of 196 cells, still just one is positive for each object, and its neighbours, which see almost
# the same thing, are punished for agreeing with it. The next two steps deal with that.
#
# ## Step 4. Distances, and a loss on the whole box
#
# A centre and a size suit only the cell at the centre. [FCOS](https://arxiv.org/abs/1904.01355) lets
# **any** point inside an object describe it, by its distances to the **l**eft, **t**op, **r**ight and
# **b**ottom sides. The network predicts their logarithms, so a box is never inside out.
#
# *On paper:* from the point $(4, 4)$, the distances `(1, 2, 4, 2)` give the corners `[3, 2, 8, 6]`.

# %%
pictures.show_distances()

# %% [markdown]
# ### Exercise 2: `distances_to_boxes` ({{distances}} points)
#
# Do not clip the boxes. Gradients must reach all four distances.


# %% nbgrader={"grade_id": "distances_answer", "solution": true}
def distances_to_boxes(points: Tensor, distances: Tensor) -> Tensor:
    """
    Args:
        points: (N, 2), each cell's centre (x, y).
        distances: (B, N, 4) holding left, top, right, bottom, in the points' units.

    Returns:
        (B, N, 4) holding x1, y1, x2, y2.
    """
    ### BEGIN SOLUTION
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], dim=-1)
    ### END SOLUTION


# %% nbgrader={"grade_id": "distances", "grade": true, "points": 10}
checks.check("distances")

# %% [markdown]
# We are scored by IoU, so why train on squared errors? The loss 1 − IoU treats small and large boxes
# alike, with no square roots. But it is flat once two boxes are apart, and a flat loss teaches nothing.
# [Generalised IoU](https://arxiv.org/abs/1902.09630) adds a term for the **hull**, the smallest box
# around both. The further apart they are, the more of it is empty:
#
# $$L_\text{GIoU} = 1 - \frac{\text{intersection}}{\text{union}} + \frac{\text{hull} - \text{union}}{\text{hull}}$$
#
# *On paper:* `[0, 0, 2, 2]` and `[1, 1, 4, 3]` share an area of 1 and cover 9. Their hull is
# `[0, 0, 4, 3]`, of area 12. The loss is $1 - 1/9 + 3/12 = 1.139$.
#
# ### Exercise 3: `giou_loss` ({{giou}} points)
#
# Unlike PS7's `iou`, this compares row i with row i only. P may be 0, and coordinates may be negative.
# Every box has an area, but it may be as small as 0.001, so keep any epsilon at `1e-7` or below.
# Gradients must flow to `boxes` through every term.


# %% nbgrader={"grade_id": "giou_answer", "solution": true}
def giou_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """
    Args:
        boxes: (P, 4) predicted corners.
        targets: (P, 4) the corners that each should have had.

    Returns:
        (P,) losses, from 0 for a perfect box to nearly 2.
    """

    ### BEGIN SOLUTION
    def area(first: Tensor, last: Tensor) -> Tensor:
        across, down = (last - first).clamp(min=0).unbind(dim=1)
        return across * down

    a1, a2, b1, b2 = boxes[:, :2], boxes[:, 2:], targets[:, :2], targets[:, 2:]
    common = area(a1.maximum(b1), a2.minimum(b2))
    hull = area(a1.minimum(b1), a2.maximum(b2))
    union = area(a1, a2) + area(b1, b2) - common
    return 1 - common / union + (hull - union) / hull
    ### END SOLUTION


# %% nbgrader={"grade_id": "giou", "grade": true, "points": 25}
checks.check("giou")

# %%
DISTANCES = replace(FINE_GRID, distances=True)

pictures.show_slide(giou_loss)
step4 = measure("4. distances and GIoU", DISTANCES, [train_set], val_levels)

# %% [markdown]
# ## Step 5. Many positives, matched by quality
#
# Now that any cell inside an object can draw its box, several can learn from it. Which ones? The
# centre of a rider's box may well be the horse. [TOOD](https://arxiv.org/abs/2108.07755) lets the
# network choose. For an object and a cell, take the cell's current score $s$ for the object's class,
# and the IoU $u$ of the cell's current box with the object. Their **alignment**
#
# $$a = s^{0.5} \, u^2$$
#
# is high only where a cell both names the object and fits it. Then:
#
# 1. An object's **candidates** are the cells whose centres lie **strictly inside** its box.
# 2. Each object **picks** the `k` candidates with the highest alignment, or all of them if it has fewer.
# 3. A cell that several objects picked goes to the one with the highest **overlap** $u$. The losers
#    do not pick again.
# 4. A cell that no object picked is background.
#
# *On paper,* with `k = 2`, and four cells that lie inside both objects:
#
# | | cell 0 | cell 1 | cell 2 | cell 3 |
# | --- | --- | --- | --- | --- |
# | object 0: alignment (overlap) | **0.5** (0.8) | **0.3** (0.6) | 0.1 (0.9) | 0.2 (0.5) |
# | object 1: alignment (overlap) | 0.1 (0.4) | **0.25** (0.7) | **0.4** (0.7) | 0.2 (0.5) |
# | owner | 0 | 1 | 1 | −1 |
#
# ### Exercise 4: `assign` ({{assign}} points)
#
# Use **no Python loops** over images, objects or cells.
#
# - Images with fewer than M objects are padded with `[0, 0, 0, 0]`, which has nothing inside it. M ≥ 1.
# - Alignments and overlaps run from 0 to 1. A candidate with a 0 is still a candidate.
# - `k` is at least 1, and may exceed N. Ties may go either way, but an object never picks more
#   than `k` cells.
#
# *Useful:* `torch.where` or `masked_fill`, `topk`, `scatter`, and `max` along an axis.


# %% nbgrader={"grade_id": "assign_answer", "solution": true}
def assign(points: Tensor, truth: Tensor, alignment: Tensor, overlap: Tensor, k: int) -> Tensor:
    """
    Args:
        points: (N, 2), each cell's centre (x, y).
        truth: (B, M, 4), the objects' corners.
        alignment: (B, M, N), for each object and cell.
        overlap: (B, M, N), the IoU of each object with each cell's box.
        k: how many cells an object picks.

    Returns:
        (B, N) int64: each cell's object, from 0 to M - 1, or -1 for background.
    """
    ### BEGIN SOLUTION
    within = ((points > truth[:, :, None, :2]) & (points < truth[:, :, None, 2:])).all(dim=-1)
    favourites = alignment.where(within, -1).topk(min(k, len(points))).indices
    picked = torch.zeros_like(within).scatter(2, favourites, True) & within
    strongest, claimant = overlap.where(picked, -1).max(dim=1)
    return claimant.where(strongest >= 0, -1)
    ### END SOLUTION


# %% nbgrader={"grade_id": "assign", "grade": true, "points": 35}
checks.check("assign")

# %% [markdown]
# The positives are not equals. An object's best-aligned cell should score as much as the best IoU
# among its cells, and the others less, in proportion to their alignment. That way the cell that wins
# NMS tends to be the one with the best box.


# %%
@torch.no_grad()
def aligned_targets(guesses: Guesses, batch: Batch) -> Targets:
    overlap = box_iou(batch.truth, guesses.boxes)  # (B, M, N)
    images = torch.arange(len(batch), device=overlap.device)[:, None]
    scores = guesses.logits[images, :, batch.labels].sigmoid()  # (B, M, N)
    alignment = scores.sqrt() * overlap.square()
    owner = assign(guesses.points, batch.truth, alignment, overlap, 13)

    owned = owner[:, None] == torch.arange(overlap.shape[1], device=overlap.device)[:, None]
    alignment, overlap = alignment * owned, overlap * owned
    share = alignment / alignment.amax(dim=2, keepdim=True).clamp(min=1e-12)
    return Targets(owner, (share * overlap.amax(dim=2, keepdim=True)).sum(dim=1))


ALIGNED = replace(DISTANCES, aligned=True)

# %%
step5 = measure("5. many positives", ALIGNED, [train_set], val_levels)

shown = train_set.take(torch.tensor(examples), best_device())
guesses = step5.network(shown.levels)
rules = {"the centre": centre_targets(guesses, shown), "yours": aligned_targets(guesses, shown)}
pictures.show_positives(train, examples, shown.truth, rules)

# %% [markdown]
# Each dot is a positive cell, and larger dots have higher targets. Where did the network choose to
# look? What happens where two boxes overlap?
#
# ### The result ({{map}} points)
#
# Step 5 must reach **{{pass_mark}} mAP**. The grader trains it again with your four answers, so there
# is nothing to gain from tuning or luck.

# %% nbgrader={"grade_id": "map", "grade": true, "points": 15}
checks.pass_mark(step5.map, PASS_MARK)

# %% [markdown]
# ## Step 6. More pixels and a better backbone
#
# So far every gain was nearly free at test time. This one is bought. At 352 pixels the grid is 22 × 22,
# and objects that used to fall between the cells' centres get cells of their own.
# [EfficientNet-B0](https://arxiv.org/abs/1905.11946) is MobileNet v2 with wider kernels, and with
# gates that let the whole photo turn each channel up or down. It too has only ever been trained to
# classify ImageNet. The detector does not change. On a CPU, computing these features takes a few minutes.


# %%
def large_backbone(size: int = 352) -> Backbone:
    if settings().generated:  # the demo's large, plain shapes need fewer pixels
        size -= 192
    return Backbone(size, strides=(16, 32), name="efficientnet_b0.ra_in1k")


efficientnet = large_backbone()
large_set, large_val = Batch.of(train, efficientnet), features_of(val, efficientnet)
step6 = measure("6. EfficientNet at 352 pixels", ALIGNED, [large_set], large_val)

# %% [markdown]
# ## Step 7. Augmentation and longer training
#
# Trained for long on so few photos, the network learns them by heart. The cure is augmentation, but
# changing a photo means running the backbone again. So we augment the **features**. A convolutional
# network's grid moves with its input, which makes a strip of the grid much like the features of a
# strip of the photo. A **mosaic** joins strips from two photos. Objects turn up in new places, with
# new neighbours, and cut off in new ways. Here is the same function at work on pixels:

# %%
torch.manual_seed(SEED)
few = train.subset(examples)
pictures.show_batch(mosaic(Batch.of(few, pixels_of(few, 352))), train.classes)

# %% [markdown]
# Cutting cannot show the network an object at a new size. For that we do pay the backbone once more,
# and cache a second **view** of each photo: mirrored, and at 288 pixels.
# **Dropout** adds a third kind of variety: it blanks some of the backbone's channels at each step, so
# that the head cannot lean on a few of them. With all that, longer training pays.


# %%
def two_views(split: Split) -> list[Batch]:
    return [Batch.of(split, large_backbone()), Batch.of_mirror_images(split, large_backbone(288))]


LONG_RECIPE = Recipe(epochs=14, learning_rate=0.01, batch_size=16, weight_decay=0.1)
LONGER = replace(ALIGNED, recipe=LONG_RECIPE, mosaics=0.7, dropout=0.15)

views = two_views(train)
step7 = measure("7. augmentation and longer training", LONGER, views, large_val)

# %% [markdown]
# ## Step 8. Second opinions
#
# This step needs no training. Errors that are partly random shrink when you average them, and we
# have two sources of second opinions. The head can look at the **mirrored** features as well. And the
# boxes that NMS drops can **vote**: each survivor moves to the score-weighted mean of those that overlap it.

# %%
FINAL = replace(LONGER, polish=True)

polished = find_objects(step7.network, FINAL, large_val).scaled(val.sizes)
polished_map = evaluate(polished, val.objects).map
step8 = pictures.Step("8. mirror image and box voting", step7.network, polished_map, seconds=0)
print(f"{step8.map:.1%} mAP")

# %% [markdown]
# ## Step 9. An ensemble of heads
#
# A network trained from another random start makes other mistakes. Averaging such an **ensemble**
# usually multiplies the time that a photo takes. Here it hardly does, because the heads share the
# frozen backbone, which is nearly all of the work.

# %%
HEADS = 3

start = time.perf_counter()
others = [train_detector(FINAL, views, len(train.classes), run) for run in range(1, HEADS)]
ensemble = Ensemble([step7.network, *others])
seconds = time.perf_counter() - start


def detect_photo(photo: Image) -> Detections:
    """The whole detector, from pixels to boxes in fractions of the photo."""
    return find_objects(ensemble, FINAL, efficientnet(to_pixels([photo], efficientnet.size)))


detections = find_objects(ensemble, FINAL, large_val).scaled(val.sizes)
evaluation = evaluate(detections, val.objects)
step9 = pictures.Step("9. an ensemble of heads", ensemble, evaluation.map, seconds)
plots.show_images(val, range(min(6, len(val))), detections, threshold=0.3)
plots.show_ap(evaluation.ap(), evaluation.curves, val.classes)
report("Modern one-stage", evaluation.map, val, "one-stage", detect_photo)

# %% [markdown]
# ## What each step bought

# %%
pictures.show_steps([step1, step2, step3, step4, step5, step6, step7, step8, step9])

# %% [markdown]
# Read this as you would a paper's ablation table, with care:
#
# - **Each row is one run.** Change `SEED` to see how large a difference must be to mean anything.
# - **The order matters.** Try `replace(ALIGNED, fine_grid=False)`. Is the finer grid worth the same
#   after step 5 as it was before?
# - **Short runs favour whatever learns fast.** Does YOLOv1's loss catch up in 12 epochs?
#
# On VOC 2007's `test` split, R-CNN scored 54.2% (58.5% with box regression), and YOLOv1 63.4% from
# more than six times as many photos as our `train`. Those are 11-point figures on another split, so
# they are only a rough guide here. And our backbone has the benefit of years of progress on ImageNet.
#
# ## Optional, for a GPU: fine-tune the backbone
#
# Published detectors train the backbone too, so that its features come to care about *where*. Every
# step then runs the whole network forwards and backwards, which is too slow for a CPU. We start from
# the trained head, with a small learning rate, so as not to wreck what ImageNet taught.


# %%
def fine_tune(epochs: int = 10) -> float:
    design = replace(FINAL, recipe=Recipe(epochs, learning_rate=1e-4, batch_size=16))
    photos = Batch.of(train, pixels_of(train, efficientnet.size))
    whole = train_network(WithBackbone(efficientnet, step7.network), design, [photos])
    found = find_objects(whole, replace(design, polish=False), pixels_of(val, efficientnet.size))
    return evaluate(found.scaled(val.sizes), val.objects).map


# print(f"{fine_tune():.1%} mAP, to compare with step 7")

# %% [markdown]
# ## An open challenge
#
# Beat step 9, training on `train` alone, from a backbone that has never been taught to detect. Start
# from the classes with the lowest AP, look at their mistakes, and change one thing at a time. Some leads:
# a third level at stride 8, which your `merge_levels` already accepts; more views of each
# photo; separate heads for boxes and scores; an average of the weights over the last epochs.
#
# Each idea that you keep because `val` liked it makes `val` a little less honest. Choose on one half
# of it, and report on the other.
#
# ## Hand in
#
# Restart and run all, read the summary below, download the notebook as `.ipynb`, and upload that one
# file. Hidden tests then try your four answers on other inputs. They ask only for what this notebook states.

# %%
checks.summary()
