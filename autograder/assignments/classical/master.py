# %% [markdown]
# # Detection before deep learning
#
# Until 2013, the best detectors all shared one plan: take a classifier that says *car or not* about
# a small window, and ask it about **every** window of the photo. Three ideas made that work, and all
# three live on in today's detectors:
#
# 1. Describe a window by its **edges**, not its pixels (HOG, by Dalal and Triggs, 2005).
# 2. Train on the background that **fools** the classifier (hard-negative mining).
# 3. Spend **little time** on windows that are plainly empty (the cascade of Viola and Jones, 2001).
#
# You will build such a detector, with no pretrained network and a few thousand weights that you can
# look at.
#
# | | you write | points |
# | --- | --- | --- |
# | exercise 1 | `sliding_windows` | {{windows}} |
# | exercise 2 | `hog` | {{hog}} |
# | exercise 3 | `svm_loss` | {{svm}} |
# | exercise 4 | `hard_negatives` | {{mining}} |
# | exercise 5 | `cascade` | {{cascade}} |
# | result | nothing more: together they reach {{pass_mark}} AP | {{map}} |
#
# Run the cells from the top. In each exercise, replace `raise NotImplementedError()` with your code,
# run that cell, and run the check below it. These methods were made for a CPU, and one is enough.
#
# **Rules for all five exercises**
#
# - Write it yourself, with `torch`. An answer that uses `torchvision`, OpenCV, scikit-image or
#   scikit-learn earns nothing.
# - Do not change the tensors that you are given. Return new ones.
# - Do not name a device. If you create a tensor in exercise 2 or 3, put it where your input is. The
#   other three always run on the CPU.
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
import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou

from detlab import plots
from detlab.checks import Checks
from detlab.classical import pictures
from detlab.classical.checks import EXERCISES
from detlab.classical.learning import MAX_IOU, Examples, threshold_for
from detlab.classical.photos import Album, Photo, one_class, target_class, with_and_without
from detlab.classical.templates import Descriptor, Level, Templates, edge_filters, steps_for
from detlab.classical.windows import Windows, as_detections, for_each_photo, milliseconds
from detlab.metrics import evaluate
from detlab.results import report
from detlab.voc import load_split

SEED = 0
PASS_MARK = 0.12
OFF_LIMITS = ["torchvision", "cv2", "skimage", "sklearn"]

checks = Checks(globals(), EXERCISES, OFF_LIMITS)

# %% [markdown]
# ## 1. One rigid class
#
# {{data}}
#
# Our classifier will be a **template**: it expects each edge in a fixed place. That suits things
# that keep their shape, and is hopeless for cats. So we look for **cars** alone. (In a data set with
# no cars, the commonest class takes their place: read "car" accordingly.) With one class, mAP is
# simply that class's average precision, AP. We train on up to 400 photos with a car and 400 without,
# all in grey.

# %%
train = load_split("train")
target = target_class(train)
train, val = with_and_without(one_class(train, target)), one_class(load_split("val"), target)
album = Album.of(train)
print(f"Looking for: {target}. {len(album.positives())} examples in {len(train)} training photos.")

showcase = pictures.clear_examples(train, 3)
plots.show_images(train, showcase)

# %% [markdown]
# ## 2. Sliding windows
#
# A car can be anywhere, of any size, and is wider from the side than from the front. So we search
# three things:
#
# - **Position.** Lay a grid of square **cells** over the photo, from its top left corner. A window
#   is a block of whole cells, and moves one cell at a time.
# - **Scale.** The cell's side, called the **step**, starts at 8 pixels and grows by 12% at a time,
#   which makes six scales to each doubling (an *octave*).
# - **Aspect ratio.** A window's **shape** is its number of `(columns, rows)` of cells. We take three
#   shapes that are typical of the training boxes.
#
# *On paper:* a photo 35 wide and 20 high, with a step of 10, holds 3 × 2 whole cells. The strip of 5
# pixels on the right is left over. A window of shape `(2, 1)` has 2 places across and 2 down. The one
# in row 1, column 1 has the corners `[10, 10, 30, 20]`.
#
# ### Exercise 1: `sliding_windows` ({{windows}} points)
#
# Return every window of one scale and shape that lies wholly inside the photo, **without Python
# loops over the windows**. The step need not be a whole number. If the window is too high there are
# 0 rows, and if it is too wide there are 0 columns: count each axis by itself.
#
# *Useful:* `//`, `torch.arange`, `torch.meshgrid`, `torch.stack`.


# %% nbgrader={"grade_id": "windows_answer", "solution": true}
def sliding_windows(width: int, height: int, step: float, shape: tuple[int, int]) -> Tensor:
    """
    Args:
        width, height: the photo's size in pixels.
        step: a cell's side in pixels.
        shape: the window's (columns, rows) of cells.

    Returns:
        (R, C, 4) floats. [r, c] holds x1, y1, x2, y2 in pixels of the window whose top left cell
        is in row r and column c.
    """
    ### BEGIN SOLUTION
    wide, high = shape
    lefts = torch.arange(max(0, int(width // step) - wide + 1))
    tops = torch.arange(max(0, int(height // step) - high + 1))
    y, x = torch.meshgrid(tops, lefts, indexing="ij")
    return torch.stack([x, y, x + wide, y + high], dim=-1) * float(step)
    ### END SOLUTION


# %% nbgrader={"grade_id": "windows", "grade": true, "points": 15}
checks.check("windows")

# %%
shapes, example = album.shapes(), album.photos[showcase[0]]
every_window = [
    sliding_windows(example.width, example.height, step, shape).flatten(0, 1)
    for step in steps_for(example, shapes)
    for shape in shapes
]
print("Shapes:", shapes)
pictures.show_windows(train, showcase[0], torch.cat(every_window))

# %% [markdown]
# Keep those two counts in mind. Background outnumbers cars by hundreds to one, so a classifier that
# is right 99.9% of the time still raises dozens of false alarms in every photo.
#
# ## 3. HOG is a small CNN
#
# Cars come in every colour and light, but their edges run the same way. A **histogram of oriented
# gradients** records, for each cell, how much edge there is in each of D directions. It was designed
# by hand, and yet each step is a layer that you know:
#
# | layer | computes | so that it ignores |
# | --- | --- | --- |
# | 1. convolution | $r_d$, the response to each of the D edge filters below | brightness |
# | 2. ReLU | the votes $v_d = \dfrac{\max(0,\; r_d - c \cdot \max_k r_k)}{1 - c}$, with $c = \cos\dfrac{2\pi}{D}$ | all but the nearest two directions |
# | 3. average pooling | $h_d$, the mean of $v_d$ over each cell's pixels | small shifts |
# | 4. normalisation | $\sqrt{\dfrac{h_d}{\sqrt{e + 0.02^2}}}$, where $e$ is the mean of $\sum_d h_d^2$ over the 3 × 3 cells around this one | contrast |
#
# A filter that is one direction off still responds with $c$ times the best response, so layer 2
# subtracts just that much. In layer 4, the 0.02 keeps the noise of a blank sky from being blown up,
# and the outer root keeps one strong edge from drowning out the rest. (Published versions of HOG
# differ in such details, and all have these four layers.)

# %%
pictures.show_filters(edge_filters(8))

# %% [markdown]
# *On paper,* with D = 4, so that $c = 0$: the image `[[0, 1], [0, 1]]` is a single cell of 2 × 2
# pixels. With its border repeated, every pixel has a 0 on its left and a 1 on its right, so
# $r = (1, 0, -1, 0)$. Then $v = h = (1, 0, 0, 0)$ and $e = 1$, and the result is almost exactly
# $(1, 0, 0, 0)$. With 0.5 in place of each 1, it is almost the same.
#
# ### Exercise 2: `hog` ({{hog}} points)
#
# Write the four layers, **without Python loops over images, pixels or cells**. D is at least 4.
#
# - Before the convolution, pad the images by one pixel by **repeating their border**. Zeros would
#   draw a strong edge around every window.
# - Cells do not overlap. Pixels that are left over on the right or at the bottom belong to no cell.
# - At the border, $e$ is the mean over only those of the 3 × 3 cells that exist.
#
# *Useful:* `F.pad` and its `mode`, `F.conv2d`, `amax` with `keepdim`, `F.avg_pool2d` and its
# `count_include_pad`.


# %% nbgrader={"grade_id": "hog_answer", "solution": true}
def hog(images: Tensor, filters: Tensor, cell: int) -> Tensor:
    """
    Args:
        images: (B, 1, H, W), grey, from 0 to 1.
        filters: (D, 1, 3, 3), from `edge_filters`, as `F.conv2d` takes them.
        cell: a cell's side in pixels.

    Returns:
        (B, D, H // cell, W // cell).
    """
    ### BEGIN SOLUTION
    c = math.cos(2 * math.pi / len(filters))
    responses = F.conv2d(F.pad(images, (1, 1, 1, 1), mode="replicate"), filters)
    votes = (responses - c * responses.amax(dim=1, keepdim=True)).relu()
    histograms = F.avg_pool2d(votes, cell) / (1 - c)
    energy = histograms.square().sum(dim=1, keepdim=True)
    around = F.avg_pool2d(energy, 3, stride=1, padding=1, count_include_pad=False)
    return (histograms / (around + 0.02**2).sqrt()).sqrt()
    ### END SOLUTION


# %% nbgrader={"grade_id": "hog", "grade": true, "points": 25}
checks.check("hog")

# %% [markdown]
# Below is what the classifier will see. Each window, with a margin of one cell, is resized so that a
# cell is 8 pixels across, whatever its scale. Each stroke lies *along* an edge, and is as bright as
# that direction's feature. On the right is the same window at a third of the contrast.

# %%
FINE = (8, 18)  # pixels across a cell, and directions

fine = Descriptor(hog, shapes, *FINE)
pictures.show_hog(album, showcase, fine)

# %% [markdown]
# ## 4. A linear SVM
#
# Flatten a window's features into $x$, and score it with $s = w \cdot x + b$. A **support vector
# machine** wants cars ($y = +1$) to score at least $+1$ and background ($y = -1$) at most $-1$, with
# weights as small as possible:
#
# $$L = \tfrac{1}{2} \lVert w \rVert^2 + C \sum_i \max(0,\; 1 - y_i s_i)^2$$
#
# An example that is beyond its **margin** of ±1 costs exactly nothing. The next section rests on
# that. Squaring the shortfall makes the loss smooth, so that an optimiser needs only a few dozen steps.
#
# *On paper:* with $w = (2)$ and $b = -1$, a car at $x = 3$ scores 5 and costs 0. Background at
# $x = 1$ scores 1, which is 2 too high, and costs 4. With $C = 0.5$, $L = 2 + 0.5 \cdot 4 = 4$.
#
# ### Exercise 3: `svm_loss` ({{svm}} points)
#
# It is a sum over the examples, not a mean, and the bias is not penalised. Gradients must flow to the
# weights and the bias.


# %% nbgrader={"grade_id": "svm_answer", "solution": true}
def svm_loss(weights: Tensor, bias: Tensor, features: Tensor, labels: Tensor, C: float) -> Tensor:
    """
    Args:
        weights: (K,).
        bias: a scalar tensor.
        features: (N, K).
        labels: (N,) floats, each +1 or -1.
        C: how much the examples count against the size of the weights.

    Returns:
        A scalar tensor, of shape ().
    """
    ### BEGIN SOLUTION
    shortfall = (1 - labels * (features @ weights + bias)).relu()
    return weights.square().sum() / 2 + C * shortfall.square().sum()
    ### END SOLUTION


# %% nbgrader={"grade_id": "svm", "grade": true, "points": 15}
checks.check("svm")

# %% [markdown]
# We fit one SVM for each shape: the cars and their mirror images, against windows of background
# picked at random.
#
# To detect, we need not cut out each window. Neighbours share most of their cells, so we run `hog` on
# the whole photo once at each scale, which gives a **feature pyramid**. Sliding $w$ over one level of
# it is a convolution, the last layer of our CNN and the only one that is learned. Your
# `sliding_windows` says which box each score belongs to. Below are its six best guesses in some
# photos that it has never seen.


# %%
SVM_C = 0.01


def scan(
    templates: Templates, photo: Photo, threshold: float = -1, pyramid: Sequence[Level] = ()
) -> Windows:
    """All the windows that score above `threshold`."""
    boxes, scores = [torch.empty(0, 4)], [torch.empty(0)]
    for step, features in pyramid or templates.descriptor.pyramid(photo):
        for shape, score_map in templates.score_maps(features):
            above = score_map > threshold
            if above.any():
                boxes.append(sliding_windows(photo.width, photo.height, step, shape)[above].float())
                scores.append(score_map[above])
    return Windows(torch.cat(boxes), torch.cat(scores))


# %%
torch.manual_seed(SEED)
naive = Examples(album, fine).fit(svm_loss, SVM_C)

unseen = val.subset(pictures.clear_examples(val, 6))
first_try = for_each_photo(unseen, lambda photo: scan(naive, photo).suppressed().best(6))
plots.show_images(unseen, range(min(3, len(unseen))), as_detections(first_try), threshold=0)

# %% [markdown]
# ## 5. Hard-negative mining
#
# Random background is mostly sky, road and blur, so the SVM has learned little more than "cars have
# strong edges". It has never met a fence, a number plate or a windscreen by itself. We cannot train on all the
# millions of windows, but we need not: those below $-1$ add nothing to the loss. So let the detector
# find the ones that matter:
#
# 1. Run it on some training photos.
# 2. Add its worst false alarms, the **hard negatives**, to the training set.
# 3. Fit it again, and repeat.
#
# A window is a hard negative if its score is **strictly above −1** and its IoU with **every** car is
# **strictly below** `max_iou`. Without the second rule, we would teach it that cars are background.
#
# *On paper,* with `max_iou = 0.3`: four windows score `[2, -0.5, 0.7, -1.5]`, and their best IoUs are
# `[0.8, 0, 0.1, 0]`. Window 0 is a car, and window 3 is easy. The result is `[2, 1]`.
#
# ### Exercise 4: `hard_negatives` ({{mining}} points)
#
# There may be no windows, and most photos have no car, so N or M may be 0. Equal scores may go either
# way.


# %% nbgrader={"grade_id": "mining_answer", "solution": true}
def hard_negatives(scores: Tensor, overlaps: Tensor, max_iou: float, most: int) -> Tensor:
    """
    Args:
        scores: (N,), the scores of one photo's windows, in any order.
        overlaps: (N, M), the IoU of each window with each of the photo's M objects.
        max_iou: a window is background if all its overlaps are strictly below this.
        most: return at most this many hard negatives, the highest-scoring ones. It may be 0.

    Returns:
        (K,) int64 indices of windows, by falling score.
    """
    ### BEGIN SOLUTION
    hard = (scores > -1) & (overlaps < max_iou).all(dim=1)
    ranking = scores.argsort(descending=True)
    return ranking[hard[ranking]][:most]
    ### END SOLUTION


# %% nbgrader={"grade_id": "mining", "grade": true, "points": 15}
checks.check("mining")

# %% [markdown]
# The first round needs only a few photos, since false alarms are everywhere. Later rounds must look
# further. Non-maximum suppression keeps us from collecting twenty copies of one mistake.


# %%
ROUNDS = (0.05, 0.15, 0.25)  # the share of the training photos that each round searches


def mine(album: Album, i: int, found: Windows) -> Windows:
    found = found.suppressed(0.5)
    overlaps = box_iou(found.boxes, album.objects.of(i).boxes)
    hard = hard_negatives(found.scores, overlaps, MAX_IOU, 20)
    return Windows(found.boxes[hard], found.scores[hard])


def train_templates(
    album: Album,
    descriptor: Descriptor,
    rounds: Sequence[float],
    search: Callable[[Templates, Photo], Windows] = scan,
) -> Templates:
    torch.manual_seed(SEED)
    examples = Examples(album, descriptor)
    templates = examples.fit(svm_loss, SVM_C)
    for share in rounds:
        photos, added = album.some(share), 0
        for i in photos:
            hard = mine(album, i, search(templates, album.photos[i]))
            examples.add(i, hard.boxes, label=-1)
            added += len(hard.boxes)
        templates = examples.fit(svm_loss, SVM_C)
        print(f"Cells of {descriptor.cell} px: {added:,} hard negatives from {len(photos)} photos")
    return templates


# %%
fooled = {i: mine(album, i, scan(naive, album.photos[i])) for i in album.some(0.03)}
pictures.show_hard_negatives(train, fooled)

mined = train_templates(album, fine, ROUNDS)

# %% [markdown]
# A linear model hides nothing. There is one weight for each feature, so we can draw $w$ just as we
# drew HOG. The **positive** weights are the edges that speak for a car: look for the roof, the two
# ends and the shadow below. The **negative** weights are edges that speak against one, such as upright
# lines across the body, or level lines that run on past its ends.

# %%
pictures.show_weights(album, mined)

# %% [markdown]
# Did mining help? We score both detectors on the first 1,000 photos of `val`, with or without cars.
# This takes about a minute, which is the subject of the next section.


# %%
def before_and_after(photo: Photo) -> list[Windows]:
    pyramid = fine.pyramid(photo)
    return [scan(templates, photo, pyramid=pyramid).suppressed() for templates in (naive, mined)]


def detect_slowly(photo: Photo) -> Windows:
    return scan(mined, photo).suppressed()


sample = val.subset(range(min(1000, len(val))))
before, after = (
    evaluate(as_detections(found), sample.objects)
    for found in zip(*for_each_photo(sample, before_and_after), strict=True)
)
pictures.show_curves({"random negatives": before, "with hard negatives": after})
note = f"{target} only"
report("HOG, random negatives", before.map, sample, "sliding window", note=note)
report("HOG", after.map, sample, "sliding window", lambda x: detect_slowly(Photo(x)), note)

# %% [markdown]
# ## 6. A cascade
#
# That detector studies an empty sky as closely as a car park. Viola and Jones found faces in real
# time by lining up classifiers from cheap to costly. Each **stage** may reject a window for good, and
# only the survivors go on. An early stage may let much rubbish through, as long as it keeps the cars.
#
# Their stages were boosted sums of rectangles. Ours reuse your HOG and your SVM, and are cheap
# because they look at fewer pixels:
#
# | stage | pixels across a cell | directions | looks at |
# | --- | --- | --- | --- |
# | 1 | 3 | 12 | every window. It runs `hog` only once an octave, and shrinks the result for the scales between |
# | 2 | 4 | 12 | the survivors, cut out one by one |
# | 3 | 8 | 18 | their survivors. This is the SVM that you have just trained |
#
# *On paper,* with thresholds of 0: the first stage scores three windows `[1, -2, 3]`. The second is
# asked about windows 0 and 2 only, and answers `[-1, 5]`. The result is the indices `[2]` and the
# scores `[5]`.
#
# ### Exercise 5: `cascade` ({{cascade}} points)
#
# - A window survives a stage if that stage scores it **strictly above** the stage's threshold.
# - Call each stage **once**, with exactly the windows that survived all earlier stages, in their
#   original order. That is where the time is saved.
# - If no window is left, or there was none, do not call any further stage.


# %% nbgrader={"grade_id": "cascade_answer", "solution": true}
def cascade(
    boxes: Tensor, stages: Sequence[Callable[[Tensor], Tensor]], thresholds: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """
    Args:
        boxes: (N, 4) windows.
        stages: one or more functions. Each maps (n, 4) windows to their (n,) scores.
        thresholds: one for each stage.

    Returns:
        indices: (K,) int64, rising: the rows of `boxes` that survive every stage.
        scores: (K,) floats: what the last stage gave them.
    """
    ### BEGIN SOLUTION
    alive, scores = torch.arange(len(boxes)), torch.empty(0)
    for stage, bar in zip(stages, thresholds, strict=True):
        if len(alive) == 0:
            break
        scores = stage(boxes[alive])
        alive, scores = alive[scores > bar], scores[scores > bar]
    return alive, scores
    ### END SOLUTION


# %% nbgrader={"grade_id": "cascade", "grade": true, "points": 15}
checks.check("cascade")

# %% [markdown]
# Stage 1 must see every window, so it slides, and your `cascade` takes over from there. As with Viola
# and Jones, stage 2 mines its negatives among the windows that **got past stage 1**, since it will
# never meet any others. Each threshold is set on training photos, to let a chosen number of
# background windows through.


# %%
FALSE_ALARMS = (15, 2)  # the background windows in a photo that stages 1 and 2 may pass
MOST = 100  # stage 1 never passes more, so that no photo is slow


def train_cascade(
    album: Album, last: Templates, rounds: Sequence[float]
) -> tuple[list[Templates], list[float]]:
    """The three stages and their thresholds."""
    shapes = last.descriptor.shapes
    first = train_templates(album, Descriptor(hog, shapes, 3, 12, shortcut=True), rounds)
    first_threshold = threshold_for(album, partial(scan, first), FALSE_ALARMS[0])

    def second_look(templates: Templates, photo: Photo) -> Windows:
        boxes = scan(first, photo, first_threshold).best(MOST).boxes
        return Windows(boxes, templates.score(photo, boxes))

    second = train_templates(album, Descriptor(hog, shapes, 4, 12), [sum(rounds)], second_look)
    second_threshold = threshold_for(album, partial(second_look, second), FALSE_ALARMS[1])
    return [first, second, last], [first_threshold, second_threshold, -1]


def survivors(stages: Sequence[Templates], thresholds: Sequence[float], photo: Photo) -> Windows:
    found = scan(stages[0], photo, thresholds[0]).best(MOST)
    if len(stages) == 1:
        return found
    later = [partial(stage.score, photo) for stage in stages[1:]]
    indices, scores = cascade(found.boxes, later, thresholds[1:])
    return Windows(found.boxes[indices], scores)


# %%
stages, thresholds = train_cascade(album, mined, ROUNDS)

passed = for_each_photo(
    unseen, lambda photo: [survivors(stages[:n], thresholds[:n], photo) for n in (1, 2, 3)]
)
pictures.show_stages(unseen, passed)

# %% [markdown]
# What did it buy, and what did it cost? The cascade is quick enough for all of `val`. We compare its
# AP with the slow detector's on the same 1,000 photos as before, and time both on the first 100, from
# pixels to boxes. (On a GPU, expect a far smaller gain: there, much work in one call is nearly as quick
# as a little.)


# %%
def detect(photo: Photo) -> Windows:
    return survivors(stages, thresholds, photo).suppressed()


detections = as_detections(for_each_photo(val, detect))
cascaded = evaluate(detections[detections.image < len(sample)], sample.objects)
pictures.show_curves({"every window in full": after, "cascade": cascaded})

timed = val.subset(range(min(100, len(val))))
slow, fast = milliseconds(timed, detect_slowly), milliseconds(timed, detect)
print(f"Every window in full: {after.map:.1%} AP on {len(sample):,} photos, {slow:.1f} ms a photo")
print(f"Cascade: {cascaded.map:.1%} AP, {fast:.1f} ms a photo, {slow / fast:.1f} times as fast")

# %% [markdown]
# The cascade's curve ends early: a car that an early stage rejects is lost for good. That costs little
# AP, since the slow detector finds those cars only among a flood of false alarms.
#
# **Try it:** halve or double `FALSE_ALARMS`, and run the cells from there to here again. Which threshold
# buys time, and which one costs AP?
#
# ## 7. What a template cannot do
#
# Look at the misses as well as the hits. Cars that are cut off, half hidden or seen from above match
# none of three rigid templates, and the smallest cars are smaller than any window. The *deformable part
# model* answered with templates for parts that may shift, and led the field until networks learned
# all the layers that you have just written by hand. Sliding windows then returned as anchors, and the
# cascade as the two-stage detector.

# %%
plots.show_images(val, pictures.clear_examples(val, 6), detections, threshold=-0.5)
result = evaluate(detections, val.objects).map
report("HOG cascade", result, val, "sliding window", lambda x: detect(Photo(x)), note)

# %% [markdown]
# ### The result ({{map}} points)
#
# Your cascade must reach **{{pass_mark}} AP**. The grader does not read the number above. It trains
# the detector again with your five answers: first briefly, scored on a part of `val`, and if that
# falls short, with the original recipe on all of it.

# %% nbgrader={"grade_id": "map", "grade": true, "points": 15}
checks.pass_mark(evaluate(detections, val.objects).map, PASS_MARK, "AP")

# %% [markdown]
# ## 8. Hand in
#
# Restart the notebook and run all of it, read the summary below, and hand in the `.ipynb` file (in
# Colab, *File → Download → Download .ipynb*). Hidden tests then try your five answers on other inputs.
# They ask only for what this notebook states.

# %%
checks.summary()
