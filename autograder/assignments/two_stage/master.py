# %% [markdown]
# # Lab: Two-stage detectors
#
# PS7's detector answers *where* and *what* in one step. There is an older, more patient way: first
# list some places where an object might be, then examine each one. Three papers from 2014 and 2015
# made that idea work and then made it fast, each by removing the slowest part of the one before:
#
# 1. [R-CNN](https://arxiv.org/abs/1311.2524) runs a network on every proposed region.
# 2. [Fast R-CNN](https://arxiv.org/abs/1504.08083) runs it once, and shares the features.
# 3. [Faster R-CNN](https://arxiv.org/abs/1506.01497) lets those features propose the regions too.
#
# You will build all three on one backbone, and race them on the same photos.
#
# | | you write | first needed by | points |
# | --- | --- | --- | --- |
# | exercise 1 | `encode_offsets` | R-CNN | {{encode}} |
# | exercise 2 | `decode_offsets` | R-CNN | {{decode}} |
# | exercise 3 | `roi_pool` | Fast R-CNN | {{pooling}} |
# | exercise 4 | `multitask_loss` | Fast R-CNN | {{loss}} |
# | exercise 5 | `make_anchors` | Faster R-CNN | {{anchors}} |
# | result | nothing more: Faster R-CNN reaches {{pass_mark}} mAP | | {{map}} |
#
# **Before you start,** in Colab choose *Runtime → Change runtime type → T4 GPU*. A CPU works too.
# Then run the cells from the top. In each exercise, replace `raise NotImplementedError()` with your
# code, run that cell, and run the check below it.
#
# **Rules for all five exercises**
#
# - Write it yourself, with `torch`. An answer that uses `torchvision`, OpenCV or another detection
#   library earns nothing, and so does one that uses a function which its exercise rules out.
# - Do not change the tensors that you are given. Return new ones.
# - Do not name a device: no `.cuda()`, no `"cuda"`, no global `device`. The grader has no GPU.
# - Take sizes from your arguments: hidden tests use other sizes. You may use `corners_to_xywh`.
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
import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor
from torchvision import ops

from detlab import plots
from detlab.backbone import Backbone, best_device, to_pixels
from detlab.boxes import Detections, corners_to_xywh
from detlab.checks import Checks
from detlab.features import features_of
from detlab.metrics import evaluate
from detlab.plots import busy_images
from detlab.results import report, seconds_per_image
from detlab.training import Recipe, fit
from detlab.two_stage import pictures
from detlab.two_stage.batches import Batch, TrainingSet, in_batches
from detlab.two_stage.checks import EXERCISES
from detlab.two_stage.crops import crop_features, describe
from detlab.two_stage.networks import GAIN, Network, pool_regions
from detlab.two_stage.rcnn import RCNN, ImageNetHead, NaiveDetector, training_crops
from detlab.two_stage.regions import (
    SIZE,
    STRIDE,
    Examples,
    Sampling,
    in_order,
    objects_of,
    sample,
    to_detections,
)
from detlab.two_stage.search import proposals_of, recall, selective_search
from detlab.voc import load_split

SEED = 0
PASS_MARK = 0.3
OFF_LIMITS = [
    "torchvision",
    "cv2",
    "pycocotools",
    "timm",
    "torch.nn.functional.adaptive_max_pool1d",
    "torch.nn.functional.adaptive_max_pool2d",
    "torch.nn.functional.adaptive_max_pool3d",
    "torch.nn.functional.smooth_l1_loss",
    "torch.nn.functional.huber_loss",
]

checks = Checks(globals(), EXERCISES, OFF_LIMITS)
print("Running on:", best_device())
pictures.diagram()

# %% [markdown]
# Read the diagram downwards, and watch the orange work shrink: it is done again for every region.
#
# ## 1. The data
#
# {{data}} The first two generations are slow, so they learn from at most 750 photos of `train`, and
# the race is run on at most 250 of `val`. Faster R-CNN then gets all of both.
#
# Every box in this lab is a continuous `(x1, y1, x2, y2)` in **the network's square**: the photo
# stretched to 224 × 224 pixels, with y running down. Stretching changes no IoU, and so no score.

# %%
train, val = load_split("train"), load_split("val")
C = len(train.classes)
most_train, most_val = (12, 4) if train.generated else (750, 250)
few_train = train.subset(range(len(train))[:most_train])
few_val = val.subset(range(len(val))[:most_val])
few_truth = objects_of(few_val)
subsets = f"trained on {len(few_train):,} images"
examples = busy_images(few_val, 3)
print(f"The subsets: {len(few_train)} of {len(train):,} train, {len(few_val)} of {len(val):,} val")

# %% [markdown]
# ## 2. Where might an object be?
#
# A 224 × 224 image holds over 600 million boxes, and we can afford to examine a few hundred.
# **Selective Search** picks them without any learning. It cuts the photo into small patches of even
# colour, then again and again merges the two neighbours that are most alike in colour and texture,
# until one region is left. The box around every region that ever existed is a **proposal**. A wheel
# is proposed on the way to the car, and the car on the way to the street.
#
# We use OpenCV's version, on a copy of the photo 160 pixels long. It ranks late merges first, with
# some randomness, so your figures for the first two generations will differ a little from a
# friend's. This cell takes a minute or two the first time.

# %%
train_proposals, all_val_proposals = proposals_of(few_train), proposals_of(few_val)
pictures.show_proposals(few_val, examples, all_val_proposals)

# %% [markdown]
# Most proposals are nonsense, and that is fine: the second stage can reject them. What it cannot do
# is examine a place that nobody proposed. So proposals are judged by **recall**, the share of objects
# that at least one of them overlaps well. Notice how little the second hundred adds, and how much
# worse things look if we ask for a tight fit.

# %%
PROPOSALS = 150
val_proposals = [boxes[:PROPOSALS] for boxes in all_val_proposals]
pictures.show_recall(
    {
        f"IoU ≥ {iou}": {"Selective Search": recall(all_val_proposals, few_truth, iou)}
        for iou in (0.5, 0.7)
    }
)
print(
    f"We keep {PROPOSALS} a photo. They cover {recall(val_proposals, few_truth)[-1]:.0%} of objects."
)

# %% [markdown]
# ## 3. The obvious detector, and why it fails
#
# We have proposals, and we have a classifier that was trained on ImageNet. So: cut each proposal out
# with a small margin, **warp** it to a square whatever its shape, classify it, and keep it if the
# classifier is sure. Here are the crops that it is surest about, among one photo's first 48.

# %%
first = examples[0]
full_size = Backbone(size=224)
imagenet = ImageNetHead(full_size)
tried = val_proposals[first][:48]
tried_features = describe(few_val.image(first), tried, full_size)
pictures.show_crops(few_val, first, tried, imagenet.probabilities(tried_features), imagenet.names)

# %% [markdown]
# Now for all the photos. The backbone runs once for every crop, so we shrink the crops to 96 pixels,
# and draw only 24 from each training photo, some on objects and some not. Even so this is the slowest
# cell of the lab: a few minutes on a CPU, the first time.

# %%
crop_backbone = Backbone(size=96)
torch.manual_seed(SEED)
drawn = training_crops(train_proposals, objects_of(few_train), C)
crops = Examples.concatenate(drawn)
train_crops = torch.cat(crop_features(few_train, [d.regions for d in drawn], crop_backbone))
val_crops = crop_features(few_val, val_proposals, crop_backbone)

# %% [markdown]
# To score the classifier as a detector, we translate each of ImageNet's 1,000 names to the class of
# ours that it goes with most often, and run NMS as in PS7.

# %%
naive = NaiveDetector(imagenet, train_crops, crops.labels, C)
naive_found = in_order(map(naive.detect, val_crops, val_proposals))
for threshold in 0.1, 0.5, 0.9:
    kept = naive_found[naive_found.scores > threshold]
    mean_ap = evaluate(kept, few_truth).map
    print(
        f"Sure above {threshold}: {len(kept) / len(few_val):4.1f} boxes a photo, {mean_ap:.1%} mAP"
    )

# %% [markdown]
# No threshold saves it. Full-size crops barely help either, because three faults are built in:
#
# - **It cannot say "nothing".** Every ImageNet photo had a label, so a patch of sky gets one too.
# - **It does not care about the box.** It was trained to say *dog* for any crop that shows some dog.
#   A head alone, or a dog with half the garden, scores as well as a tight box.
# - **It knows the wrong classes.** ImageNet splits the vote among over 100 breeds of dog, and has no
#   class *person*.
#
# ## 4. R-CNN
#
# R-CNN keeps the crops and the features, and learns what is missing. For each class, a linear **SVM**
# learns to tell tight crops of that class (IoU ≥ 0.7) from other classes and from background
# (IoU < 0.3). That gives us our own classes, and a way to say "nothing".
#
# Selective Search's boxes are still loose. But a crop that shows a horse without its legs says how to
# mend it, so R-CNN also learns a **box regression**. What should that predict? Not pixels: the warp
# has erased the region's position and size, so the answer must not depend on either. With centres
# and sizes $(x_r, y_r, w_r, h_r)$ for the region and $(x, y, w, h)$ for the object's box:
#
# $$t_x = \frac{x - x_r}{w_r} \qquad t_y = \frac{y - y_r}{h_r} \qquad
# t_w = \log \frac{w}{w_r} \qquad t_h = \log \frac{h}{h_r}$$
#
# Shifts are measured in region sizes. The (natural) logarithm makes doubling and halving equally
# large mistakes, and any prediction at all turns back into a positive size.
#
# *On paper:* the region `[0, 0, 4, 2]` has its centre at $(2, 1)$ and size $4 \times 2$. The box
# `[2, 0, 4, 4]` has its centre at $(3, 2)$ and size $2 \times 4$. The offsets are
# $(1/4,\ 1/2,\ \log \frac12,\ \log 2) = (0.25, 0.5, -0.69, 0.69)$.
#
# ### Exercise 1: `encode_offsets` ({{encode}} points)
#
# Each region goes with the box in the same position. `...` stands for any number of leading axes, or
# none, and there may be no rows. Widths and heights are positive but may be below 1, coordinates may
# be negative, and nothing is clipped. Do not loop over the boxes in Python.


# %% nbgrader={"grade_id": "encode_answer", "solution": true}
def encode_offsets(regions: Tensor, boxes: Tensor) -> Tensor:
    """
    Args:
        regions: (..., 4) corners, where we are.
        boxes: (..., 4) corners of the same shape, where we want to be.

    Returns:
        (..., 4) holding tx, ty, tw, th.
    """
    ### BEGIN SOLUTION
    start, goal = corners_to_xywh(regions), corners_to_xywh(boxes)
    shift = (goal[..., :2] - start[..., :2]) / start[..., 2:]
    stretch = torch.log(goal[..., 2:] / start[..., 2:])
    return torch.cat([shift, stretch], dim=-1)
    ### END SOLUTION


# %% nbgrader={"grade_id": "encode", "grade": true, "points": 15}
checks.check("encode")

# %% [markdown]
# ### Exercise 2: `decode_offsets` ({{decode}} points)
#
# Now the way back, which turns a prediction into a box: solve the four equations for $x, y, w, h$,
# and return **corners**. Everything that exercise 1 says about shapes, clipping and loops holds here.


# %% nbgrader={"grade_id": "decode_answer", "solution": true}
def decode_offsets(regions: Tensor, offsets: Tensor) -> Tensor:
    """
    Args:
        regions: (..., 4) corners.
        offsets: (..., 4) of the same shape, holding tx, ty, tw, th.

    Returns:
        (..., 4) corners, so that decode_offsets(r, encode_offsets(r, boxes)) gives `boxes`.
    """
    ### BEGIN SOLUTION
    before = corners_to_xywh(regions)
    moved_centre = before[..., :2] + offsets[..., :2] * before[..., 2:]
    reach = before[..., 2:] * torch.exp(offsets[..., 2:]) / 2
    return torch.cat([moved_centre - reach, moved_centre + reach], dim=-1)
    ### END SOLUTION


# %% nbgrader={"grade_id": "decode", "grade": true, "points": 15}
checks.check("decode")

# %% [markdown]
# scikit-learn fits the SVMs and the regression (run `RCNN??` to read how). Your `encode_offsets` makes
# the regression's targets, and your `decode_offsets` applies its predictions. We score R-CNN without
# and with that correction. Its scores are the SVMs' margins, not probabilities.

# %%
rcnn = RCNN(imagenet, train_crops, crops, encode_offsets(crops.regions, crops.boxes), C)
pairs = list(zip(val_crops, val_proposals, strict=True))
unmoved = in_order(rcnn.detect(x, regions, decode=None) for x, regions in pairs)
rcnn_found = in_order(rcnn.detect(x, regions, decode_offsets) for x, regions in pairs)

pictures.show_detectors(few_val, examples, {"SVMs alone": unmoved, "with regression": rcnn_found})
print(f"SVMs alone: {evaluate(unmoved, few_truth).map:.1%} mAP")


def run_rcnn(photo: Image, regions: Tensor) -> Detections:
    return rcnn.detect(describe(photo, regions, crop_backbone), regions, decode_offsets)


def search(photo: Image) -> Tensor:
    return selective_search(photo)[:PROPOSALS]


mean_ap = evaluate(rcnn_found, few_truth).map
report("R-CNN", mean_ap, few_val, "two-stage", lambda x: run_rcnn(x, search(x)), subsets)

# %% [markdown]
# ## 5. Fast R-CNN
#
# Proposals overlap heavily, so R-CNN computes much the same features again and again. But a
# convolution does not care where it is: the features of a crop are close to a crop of the features.
# Fast R-CNN runs the backbone **once**, on the whole photo, and cuts the regions out of its output.
#
# Our feature map has 14 × 14 cells, so its **stride** is 16 pixels. Regions cover different numbers
# of cells, yet the layers that follow need one fixed size. **RoI pooling** (RoI: region of interest)
# does for features what the warp did for pixels:
#
# 1. Take the cells that the region touches: the columns from $\lfloor x_1 / \text{stride} \rfloor$ up
#    to, but not including, $\lceil x_2 / \text{stride} \rceil$, and the rows likewise.
# 2. Divide those $n$ columns into `size` bins. Counting within the region, bin $j$ runs from
#    $\lfloor j n / \text{size} \rfloor$ up to, but not including, $\lceil (j + 1) n / \text{size} \rceil$.
#    Do the same with the rows. Bins may share cells, and so none is ever empty.
# 3. Keep the **maximum** in each bin, for each channel separately.
#
# *On paper:* with a stride of 16, a region from x = 20 to 90 touches the $n = 5$ columns 1 to 5. With
# `size` = 2, bin 0 has the first three of them, and bin 1 the last three. If those five cells hold
# `[3, 1, 7, 2, 9]`, the result is `[7, 9]`.
#
# ### Exercise 3: `roi_pool` ({{pooling}} points)
#
# Python loops are fine here, and the tensors are on the CPU. PyTorch's adaptive max pooling is ruled
# out, since it is steps 2 and 3.
#
# - Every region lies inside the image and has some area, but it may be smaller than a cell.
# - There may be no regions, the map need not be square, and features may be negative.
# - Gradients must flow back to the features, since that is how the shared layers learn.
#
# *Useful:* `math.floor`, `math.ceil`, `tolist`, slicing, `amax`. Writing into a new tensor, as in
# `out[r, :, i, j] = ...`, keeps gradients.


# %% nbgrader={"grade_id": "pooling_answer", "solution": true}
def roi_pool(features: Tensor, regions: Tensor, size: int, stride: int) -> Tensor:
    """
    Args:
        features: (D, H, W), one image's feature map.
        regions: (R, 4) corners, in pixels.
        size: the number of bins along each side.
        stride: the pixels along one cell's side.

    Returns:
        (R, D, size, size), with the rows of bins before the columns.
    """

    ### BEGIN SOLUTION
    def bins(low: float, high: float) -> list[slice]:
        origin = math.floor(low / stride)
        n = math.ceil(high / stride) - origin
        edges = [(j * n // size, math.ceil((j + 1) * n / size)) for j in range(size)]
        return [slice(origin + begin, origin + end) for begin, end in edges]

    maxima = features.new_zeros(len(regions), len(features), size, size)
    for r, (left, top, right, bottom) in enumerate(regions.tolist()):
        for i, bin_rows in enumerate(bins(top, bottom)):
            for j, bin_columns in enumerate(bins(left, right)):
                maxima[r, :, i, j] = features[:, bin_rows, bin_columns].amax(dim=(1, 2))
    return maxima
    ### END SOLUTION


# %% nbgrader={"grade_id": "pooling", "grade": true, "points": 20}
checks.check("pooling")

# %% [markdown]
# The backbone is frozen, so we run it once on every photo and keep its grids of stride 16 and 32.
# Below, your function pools an object from the real features. Then it is compared with torchvision's
# compiled version, which we train with because Python loops are far too slow.

# %%
backbone = Backbone(SIZE, strides=(16, 32))
train_grids, val_grids = features_of(train, backbone), features_of(val, backbone)
few_train_grids = [grid[: len(few_train)] for grid in train_grids]
few_val_grids = [grid[: len(few_val)] for grid in val_grids]

# %%
feature_map = val_grids[0][first].float()
pictures.show_pooling(few_val, first, feature_map, roi_pool)
yours = roi_pool(feature_map, val_proposals[first], 3, STRIDE)
theirs = pool_regions(feature_map[None], [val_proposals[first]], 3, STRIDE)
print(
    f"Largest difference from torchvision on {len(yours)} regions: {(yours - theirs).abs().max():g}"
)

# %% [markdown]
# ### One loss for two tasks
#
# Fast R-CNN also replaces the SVMs and the separate regression by one small network with two outputs
# for each region: logits for the C classes **and background**, and four offsets **for each class**,
# since a cut-off person is mended differently from a cut-off bus. Both are trained together. For R
# regions, where region $i$ has the label $u_i$ and the target offsets $t^*_i$:
#
# $$L = \frac{1}{R} \sum_i \Big( \text{cross-entropy}(\text{logits}_i, u_i) \; + \;
# [u_i \text{ is not background}] \sum_{k \in x, y, w, h} \text{smooth}_{L1}(t_{i, u_i, k} - t^*_{i, k}) \Big)$$
#
# $$\text{smooth}_{L1}(d) = \begin{cases} d^2 / 2 & \text{if } |d| < 1 \\ |d| - 1/2 & \text{otherwise} \end{cases}$$
#
# Background has no box to learn, and an object trains only its own class's offsets. Smooth L1 is a
# parabola near 0, so training settles, and a straight line further out, so one wild target cannot
# pull harder than any other.

# %%
pictures.show_smooth_l1()

# %% [markdown]
# *On paper:* two regions, each with a cross-entropy of 0.7. One is background. The other's offsets
# are off by $(0.5, -3, 0, 0)$, which costs $0.125 + 2.5$. So $L = (0.7 + 0.7 + 2.625) / 2 = 2.01$.
#
# ### Exercise 4: `multitask_loss` ({{loss}} points)
#
# **Background is the last label, C.** There is at least one region, but all of them may be
# background, and a background row's targets may be any finite numbers. Gradients must reach the logits
# and the offsets. You may use `F.cross_entropy`, but PyTorch's smooth L1 and Huber losses are ruled
# out. Do not loop over the regions in Python.
#
# *Useful:* `torch.where`, and indexing with two tensors: `x[rows, columns]` picks one entry a pair.


# %% nbgrader={"grade_id": "loss_answer", "solution": true}
def multitask_loss(logits: Tensor, offsets: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    """
    Args:
        logits: (R, C + 1).
        offsets: (R, C, 4), the predictions for each class.
        labels: (R,) int64, from 0 to C. C means background.
        targets: (R, 4), the offsets that lead to each region's object.

    Returns:
        A scalar tensor, of shape ().
    """
    ### BEGIN SOLUTION
    on_object = labels < offsets.shape[1]
    miss = (offsets[on_object, labels[on_object]] - targets[on_object]).abs()
    box_cost = torch.where(miss < 1, miss**2 / 2, miss - 0.5).sum()
    return F.cross_entropy(logits, labels) + box_cost / len(labels)
    ### END SOLUTION


# %% nbgrader={"grade_id": "loss", "grade": true, "points": 20}
checks.check("loss")

# %% [markdown]
# Here is the whole second stage. The `Network` has a `neck`, a few convolutions that merge the two
# grids into the shared feature map, and a `head`, which pools each region to 3 × 3 and applies two
# linear layers. Nearly all proposals are background, so each step learns from a **sample** of 32 a
# photo, of which up to 8 are on objects.

# %%
REGION_SAMPLING = Sampling(positive_from=0.5, negative_below=0.5, count=32, most_positives=8)
RECIPE = Recipe(epochs=8, learning_rate=0.005, batch_size=16, min_steps=20)


def loss_on(logits: Tensor, offsets: Tensor, drawn: Sequence[Examples]) -> Tensor:
    wanted = Examples.concatenate(drawn)
    targets = encode_offsets(wanted.regions, wanted.boxes)
    # Offsets are small numbers. Without a gain, the class term would drown them.
    return multitask_loss(logits, GAIN * offsets, wanted.labels, GAIN * targets)


def second_stage_loss(
    network: Network, features: Tensor, proposals: Sequence[Tensor], batch: Batch
) -> Tensor:
    drawn = [  # the objects' own boxes join in, so that there are always positives
        sample(torch.cat([regions, boxes]), boxes, labels, network.classes, REGION_SAMPLING)
        for regions, boxes, labels in zip(proposals, batch.boxes, batch.labels, strict=True)
    ]
    logits, offsets = network.head(features, [d.regions for d in drawn])
    return loss_on(logits, offsets, drawn)


def second_stage(
    network: Network, features: Tensor, proposals: Sequence[Tensor]
) -> list[Detections]:
    proposals = [regions.to(features.device) for regions in proposals]
    logits, offsets = network.head(features, proposals)
    boxes = decode_offsets(torch.cat(proposals)[:, None].repeat(1, network.classes, 1), offsets)
    scores = logits.softmax(dim=1)[:, :-1]  # all but background
    counts = [len(regions) for regions in proposals]
    per_image = zip(boxes.split(counts), scores.split(counts), strict=True)
    return [to_detections(b, s, floor=0.01) for b, s in per_image]


def fast_loss(network: Network, batch: Batch) -> Tensor:
    return second_stage_loss(network, network.neck(batch.grids), batch.proposals, batch)


@torch.no_grad()
def fast_detect(
    network: Network, grids: Sequence[Tensor], proposals: Sequence[Tensor]
) -> Detections:
    return in_order(second_stage(network, network.neck(grids), proposals))


def train_network(
    data: TrainingSet, loss: Callable[[Network, Batch], Tensor], recipe: Recipe, anchors: int = 0
) -> tuple[Network, list[float]]:
    torch.manual_seed(SEED)
    network = Network(data.grids, data.classes, anchors_per_cell=anchors).to(best_device())
    return network, fit(
        network, lambda images: loss(network, data.batch(images)), len(data), recipe
    )


# %%
few_data = TrainingSet(few_train_grids, objects_of(few_train), C, train_proposals)
fast, _ = train_network(few_data, fast_loss, RECIPE)
fast_found = fast_detect(fast, few_val_grids, val_proposals)


def run_fast(photo: Image, regions: Tensor) -> Detections:
    return fast_detect(fast, backbone(to_pixels([photo], SIZE)), [regions])


mean_ap = evaluate(fast_found, few_truth).map
report("Fast R-CNN", mean_ap, few_val, "two-stage", lambda x: run_fast(x, search(x)), subsets)

# %% [markdown]
# How much did sharing save? Give both detectors the same proposals, and time the search by itself.

# %%
timed, same = few_val.subset(examples), max(val_proposals, key=len)
search_seconds = seconds_per_image(search, timed)
rcnn_seconds = seconds_per_image(lambda photo: run_rcnn(photo, same), timed)
fast_seconds = seconds_per_image(lambda photo: run_fast(photo, same), timed)
print(f"On the same {len(same)} proposals, R-CNN takes {rcnn_seconds * 1000:.0f} ms", end=" ")
print(
    f"and Fast R-CNN {fast_seconds * 1000:.0f} ms: {rcnn_seconds / fast_seconds:.1f} times faster."
)
print(f"Finding the proposals takes {search_seconds * 1000:.0f} ms.")

# %% [markdown]
# ## 6. Faster R-CNN
#
# Now the search is the slow part, and most of what it finds is wasted. It works from colour and
# texture, while next to it lies a feature map that knows what objects look like. So let a small
# **region proposal network** (RPN) slide over that map, and make the proposals.
#
# A cell cannot make a box from nothing, but you already know how to *correct* one. So each cell gets
# a few fixed boxes around its centre, called **anchors**. An anchor of scale $s$ has the area $s^2$,
# and its ratio $r$ is its **height divided by its width**. For the cell in row $i$ and column $j$:
#
# $$x = (j + \tfrac12) \cdot \text{stride} \qquad y = (i + \tfrac12) \cdot \text{stride} \qquad
# w = s / \sqrt{r} \qquad h = s \sqrt{r}$$
#
# *On paper:* with a stride of 16, the cell in row 0, column 2 has its centre at $(40, 8)$. Scale 32
# and ratio 4 give a box 16 wide and 64 high, so the corners are `[32, -24, 48, 40]`.
#
# ### Exercise 5: `make_anchors` ({{anchors}} points)
#
# Each cell has every scale at every ratio. List all the ratios of the first scale, then all those of
# the second, and so on. Do not clip or round, and do not loop over the cells in Python. The tensors
# are on the CPU.
#
# *Useful:* `torch.arange`, `torch.meshgrid` (mind its `indexing`), broadcasting.


# %% nbgrader={"grade_id": "anchors_answer", "solution": true}
def make_anchors(H: int, W: int, stride: int, scales: Tensor, ratios: Tensor) -> Tensor:
    """
    Args:
        H, W: the feature map's rows and columns.
        stride: the pixels along one cell's side.
        scales: (S,) floats, each the square root of an area in pixels.
        ratios: (K,) floats, each a height divided by a width.

    Returns:
        (H, W, S * K, 4) corners in pixels. [i, j, s * K + k] has scales[s] and ratios[k].
    """
    ### BEGIN SOLUTION
    widths = (scales[:, None] / ratios.sqrt()).flatten()
    heights = (scales[:, None] * ratios.sqrt()).flatten()
    half_shape = torch.stack([widths, heights], dim=-1) / 2
    down, across = torch.meshgrid(torch.arange(H), torch.arange(W), indexing="ij")
    spots = (torch.stack([across, down], dim=-1)[:, :, None] + 0.5) * stride
    return torch.cat([spots - half_shape, spots + half_shape], dim=-1)
    ### END SOLUTION


# %% nbgrader={"grade_id": "anchors", "grade": true, "points": 15}
checks.check("anchors")

# %% [markdown]
# We use three scales and three ratios: 14 × 14 × 9 = 1,764 anchors. They never move and never look at
# the photo, yet most objects are close to one of them. **Try** a single scale, or a single ratio, and
# see what is lost. Then put them back.

# %%
SCALES, RATIOS = torch.tensor([32.0, 72.0, 144.0]), torch.tensor([0.5, 1.0, 2.0])


def anchors_for(features: Tensor) -> Tensor:
    """(H * W * 9, 4), in the order of the RPN's outputs."""
    H, W = features.shape[-2:]
    return make_anchors(H, W, STRIDE, SCALES, RATIOS).reshape(-1, 4).to(features.device)


anchors = anchors_for(val_grids[0])
pictures.show_anchors(few_val, first, anchors, per_cell=len(SCALES) * len(RATIOS))
print(
    f"{recall([anchors] * len(few_val), few_truth)[-1]:.0%} of objects have an anchor with IoU ≥ 0.5."
)

# %% [markdown]
# The RPN needs nothing new. It is a Fast R-CNN head whose regions are the anchors, in a world with
# one class, *object*. So it trains with **your loss and your offsets**, unchanged. An anchor is
# positive from an IoU of 0.6, and so is each object's best anchor, lest a small object get none.
#
# To propose, take the likeliest anchors, correct them, and thin them out with a lenient NMS. No
# gradient flows through that choice. The two losses are added, and both shape the shared features.

# %%
ANCHOR_SAMPLING = Sampling(0.6, 0.3, count=64, most_positives=32, best_is_positive=True)


@torch.no_grad()
def propose(anchors: Tensor, logits: Tensor, offsets: Tensor, count: int) -> list[Tensor]:
    """Each image's `count` best regions, from the RPN's logits (B, N, 2) and offsets (B, N, 1, 4)."""
    objectness, best = (logits[..., 0] - logits[..., 1]).topk(min(200, len(anchors)))
    proposals = []
    for scores, rows, image_offsets in zip(objectness, best, offsets, strict=True):
        boxes = decode_offsets(anchors[rows], image_offsets[rows, 0]).clamp(0, SIZE)
        large = ops.remove_small_boxes(boxes, min_size=4)
        proposals.append(boxes[large][ops.nms(boxes[large], scores[large], 0.7)[:count]])
    return proposals


def faster_loss(network: Network, batch: Batch) -> Tensor:
    features = network.neck(batch.grids)
    anchors = anchors_for(features)
    logits, offsets = network.rpn(features)

    drawn = [  # every object has the label 0, and background is 1
        sample(anchors, boxes, torch.zeros_like(labels), 1, ANCHOR_SAMPLING)
        for boxes, labels in zip(batch.boxes, batch.labels, strict=True)
    ]
    rows = torch.cat([i * len(anchors) + d.rows for i, d in enumerate(drawn)])
    rpn_loss = loss_on(logits.flatten(0, 1)[rows], offsets.flatten(0, 1)[rows], drawn)

    proposals = propose(anchors, logits, offsets, count=64)
    return rpn_loss + second_stage_loss(network, features, proposals, batch)


@torch.no_grad()
def faster_detect(network: Network, grids: Sequence[Tensor], count: int = 32) -> Detections:
    detections = []
    for some in in_batches(grids):
        features = network.neck(some)
        logits, offsets = network.rpn(features)
        proposals = propose(anchors_for(features), logits, offsets, count)
        detections += second_stage(network, features, proposals)
    return in_order(detections)


def train_faster(data: TrainingSet, recipe: Recipe) -> tuple[Network, list[float]]:
    return train_network(data, faster_loss, recipe, anchors=len(SCALES) * len(RATIOS))


def run_faster(network: Network, photo: Image) -> Detections:
    return faster_detect(network, backbone(to_pixels([photo], SIZE)))


# %% [markdown]
# For a fair race, it first gets only the photos that the others had. Compare its proposals with
# Selective Search's: how many does each need to cover half of the objects?

# %%
racer, _ = train_faster(TrainingSet(few_train_grids, objects_of(few_train), C), RECIPE)
faster_found = faster_detect(racer, few_val_grids)

with torch.no_grad():
    shared = racer.neck(few_val_grids)
    rpn_logits, rpn_offsets = racer.rpn(shared)
learned = [p.cpu() for p in propose(anchors_for(shared), rpn_logits, rpn_offsets, count=200)]
pictures.show_objectness(few_val, examples, rpn_logits.softmax(dim=-1)[..., 0].cpu(), learned)
rivals = {"Selective Search": all_val_proposals, "RPN": learned}
pictures.show_recall(
    {
        f"IoU ≥ {iou}": {k: recall(p, few_truth, iou) for k, p in rivals.items()}
        for iou in (0.5, 0.7)
    }
)

# %% [markdown]
# ## 7. The race
#
# The same backbone, the same training photos and the same test photos. With so few of them, a gap of
# two or three points of mAP may be luck. Each picture shows a detector's best guesses, as many as the
# photo has objects.

# %%
seconds = {  # searching, and the rest
    "R-CNN": (search_seconds, rcnn_seconds),
    "Fast R-CNN": (search_seconds, fast_seconds),
    "Faster R-CNN": (0.0, seconds_per_image(lambda photo: run_faster(racer, photo), timed)),
}
found = {
    "naive": naive_found,
    "R-CNN": rcnn_found,
    "Fast R-CNN": fast_found,
    "Faster R-CNN": faster_found,
}
scores = {name: evaluate(detections, few_truth).map for name, detections in found.items()}
pictures.show_race(scores, seconds, f"{subsets}, scored on {len(few_val)}")
pictures.show_detectors(few_val, examples, found)

# %% [markdown]
# Expect Faster R-CNN to be about as accurate as Fast R-CNN: what it wins is time, with 32 proposals a
# photo and no search. R-CNN trails by more than it does in the papers, since here it has small crops
# and learns only linear layers, while the other two also train the neck. The papers used 2,000
# proposals from the full photo, and fine-tuned the backbone.
#
# ## 8. Faster R-CNN on everything
#
# With no search and no crops to pay for, we can afford all the data. This takes about two minutes on
# a CPU.

# %%
faster, losses = train_faster(TrainingSet(train_grids, objects_of(train), C), RECIPE)
detections = faster_detect(faster, val_grids).scaled(val.sizes / SIZE)

plots.show_losses({"both stages": losses})
plots.show_images(val, busy_images(val, 9)[3:], detections, threshold=0.5)
evaluation = evaluate(detections, val.objects)
plots.show_ap(evaluation.ap(), evaluation.curves, val.classes)
report("Faster R-CNN", evaluation.map, val, "two-stage", lambda photo: run_faster(faster, photo))

# %% [markdown]
# ### The result ({{map}} points)
#
# Faster R-CNN must reach **{{pass_mark}} mAP** on all of `val`. The grader does not read the number
# above. It trains the original recipe again with your offsets, your loss and your anchors.

# %% nbgrader={"grade_id": "map", "grade": true, "points": 15}
checks.pass_mark(evaluate(detections, val.objects).map, PASS_MARK)

# %% [markdown]
# **To think about** (not graded)
#
# - Score `faster_detect(faster, val_grids, count=5).scaled(val.sizes / SIZE)`. How few proposals can
#   it live on, and what did Selective Search's recall look like at that number?
# - RoI pooling rounds a region outwards to whole cells, so two regions 10 pixels apart can get the
#   very same features. Which of the head's two outputs suffers, and for which classes? Look up
#   *RoIAlign*, the cure.
# - If the RPN predicted C classes instead of one, would you need the second stage at all? You have
#   met that detector before.
#
# ## 9. Hand in
#
# 1. Choose *Runtime → Restart session and run all* (in JupyterLab, *Run → Restart Kernel and Run All
#    Cells*), and read the summary below.
# 2. Download the notebook with *File → Download → Download .ipynb*.
# 3. Upload that one file where your course asks for it.
#
# Hidden tests then try your five answers on other inputs. They ask only for what this notebook
# states, and each kind of input earns its own share of the points.

# %%
checks.summary()
