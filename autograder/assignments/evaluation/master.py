# %% [markdown]
# # Lab: how good is a detector?
#
# Scoring a classifier is easy: one answer for each photo, right or wrong. A detector hands you a
# heap of boxes. Some are almost right, some are right but said twice, and some objects get no box at
# all. Papers boil that heap down to one number, **mean average precision** (mAP). In PS7 it came out
# of a black box. Here you build the box, and then use it to answer two questions that every
# detection project meets: *did my change help?* and *what should I fix next?*
#
# | | you write | points |
# | --- | --- | --- |
# | exercise 1 | `match_detections`: which boxes are right? | {{matching}} |
# | exercise 2 | `precision_recall`: from verdicts to a curve | {{curve}} |
# | exercise 3 | `average_precision`: from a curve to a number | {{ap}} |
# | exercise 4 | `mean_average_precision`: from many numbers to one | {{mean}} |
# | exercise 5 | `soft_nms`: a better score from the same network | {{soft_nms}} |
# | result | nothing more: your code measures {{pass_mark}} mAP or more, correctly | {{map}} |
#
# Run the cells from the top. A CPU is enough. In each exercise, replace
# `raise NotImplementedError()` with your code, run that cell, and run the check below it.
#
# **Rules for all five exercises**
#
# - Write it yourself, with `torch` and plain Python. Loops are fine. An answer that uses
#   `torchvision`, `pycocotools`, scikit-learn or another metrics library earns nothing.
# - Do not change the tensors that you are given. They are always on the CPU, so name no device.
# - Take everything from your arguments, not from this notebook's variables. The exceptions are the
#   constants `TRUE_POSITIVE`, `FALSE_POSITIVE` and `IGNORED`.
# - **Among equals, the one that is listed first goes first.** `argmax` does that, and so does
#   `argsort(descending=True, stable=True)`.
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
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from PIL.Image import Image
from torch import Tensor

from detlab import plots
from detlab.backbone import ps7_backbone, to_pixels
from detlab.boxes import Detections, Objects
from detlab.checks import Checks
from detlab.evaluation import pictures
from detlab.evaluation.checks import EXERCISES
from detlab.evaluation.coco import coco_map, where_rules_coincide
from detlab.evaluation.detector import candidates_in, train_detector
from detlab.evaluation.errors import false_positive_causes, object_kinds
from detlab.evaluation.outcomes import (
    FALSE_POSITIVE,
    IGNORED,
    TRUE_POSITIVE,
    Judged,
    groups_to_match,
    groups_to_suppress,
)
from detlab.results import report
from detlab.suppression import hard_nms
from detlab.voc import load_split

SEED = 0
PASS_MARK = 0.3
OFF_LIMITS = ["torchvision", "pycocotools", "faster_coco_eval", "torchmetrics", "sklearn", "cv2"]

checks = Checks(globals(), EXERCISES, OFF_LIMITS)

# %% [markdown]
# ## 1. Something to judge
#
# {{data}}
# The next cell trains a close cousin of PS7's detector on `train`, runs it on `val`, and removes
# duplicates with ordinary NMS. The first run also fetches the data, which can take a few minutes.

# %%
train, val = load_split("train"), load_split("val")
backbone = ps7_backbone()
detector = train_detector(train, backbone, SEED)
candidates = candidates_in(val, detector, backbone)
detections = hard_nms(candidates)
print(f"{len(val):,} images with {len(val.objects):,} objects")
print(f"{len(candidates):,} boxes before NMS, and {len(detections):,} after it")

SURE = 0.2  # pictures show the detections that score this much
examples = pictures.legible_images(detections, val, 6, SURE)
plots.show_images(val, examples, detections, SURE)

# %% [markdown]
# Before you read on, mark these six photos yourself. Which boxes would you accept? Wherever you
# hesitate, a benchmark needs a rule.
#
# ## 2. Matching
#
# Each detection ends as a **true positive** (a hit) or a **false positive**, and an object that gets
# no hit is a **miss**, or false negative. Nobody counts true negatives: there is no end to the boxes
# that a detector rightly did not draw.
#
# PASCAL VOC takes one class in one image, and visits its detections **by falling score**. Each looks
# at the one object that it overlaps most, whether or not that object is taken or difficult. Then:
#
# | if | the detection is |
# | --- | --- |
# | there is no object, or the IoU is below the threshold | `FALSE_POSITIVE` (0) |
# | otherwise, if that object is marked *difficult* | `IGNORED` (−1), however many others hit it too |
# | otherwise, if an earlier detection has claimed that object | `FALSE_POSITIVE`, with no second choice |
# | otherwise | `TRUE_POSITIVE` (1), and it claims the object |
#
# A difficult object is one that even the labellers could hardly make out. Finding it earns nothing,
# and it is never a miss.
#
# *On paper,* for the scene below and a threshold of 0.5:
#
# | detection | score | IoU with A | with B | with C | outcome |
# | --- | --- | --- | --- | --- | --- |
# | 0 | 0.9 | **0.6** | 0 | 0 | true positive: claims A |
# | 1 | 0.8 | **0.9** | 0 | 0 | false positive: it fits better, but A is taken |
# | 2 | 0.7 | 0 | **0.8** | 0 | true positive: claims B |
# | 3 | 0.6 | 0 | 0 | **0.3** | false positive, and C is missed as well |

# %%
pictures.show_worked_example()

# %% [markdown]
# ### Exercise 1: `match_detections` ({{matching}} points)
#
# You get the IoUs ready-made. N or M may be 0, and scores come in any order and may be any number.


# %% nbgrader={"grade_id": "matching_answer", "solution": true}
def match_detections(
    overlaps: Tensor, scores: Tensor, difficult: Tensor, iou_threshold: float = 0.5
) -> tuple[Tensor, Tensor]:
    """
    Args:
        overlaps: (N, M), the IoU of each detection with each object of its image and class.
        scores: (N,).
        difficult: (M,) bool.
        iou_threshold: above 0. A hit needs at least this IoU.

    Returns:
        outcomes: (N,) int64, in the order in which the detections were given.
        missed: (M,) bool, true for each object that is neither claimed nor difficult.
    """
    ### BEGIN SOLUTION
    verdicts, free = [FALSE_POSITIVE] * len(scores), (~difficult).tolist()
    if overlaps.numel():
        best_iou, best_object = (column.tolist() for column in overlaps.max(dim=1))
        for i in scores.argsort(descending=True, stable=True).tolist():
            if best_iou[i] < iou_threshold:
                continue
            if difficult[best_object[i]]:
                verdicts[i] = IGNORED
            elif free[best_object[i]]:
                verdicts[i], free[best_object[i]] = TRUE_POSITIVE, False
    return torch.tensor(verdicts, dtype=torch.int64), torch.tensor(free, dtype=torch.bool)
    ### END SOLUTION


# %% nbgrader={"grade_id": "matching", "grade": true, "points": 25}
checks.check("matching")

# %% [markdown]
# `judge` calls your function for every class in every image, at one or more thresholds. A detection
# of a class that is not in its image stays a false positive. Does the result agree with your own marks?


# %%
def judge(
    found: Detections,
    truth: Objects,
    thresholds: Sequence[float] = (0.5,),
    rule: Callable[..., tuple[Tensor, Tensor]] | None = None,
) -> Judged:
    rule = rule or match_detections
    outcomes = torch.full((len(thresholds), len(found)), FALSE_POSITIVE)
    missed = torch.zeros(len(thresholds), len(truth), dtype=torch.bool)
    for rows, objects, overlaps in groups_to_match(found, truth):
        scores, difficult = found.scores[rows], truth.difficult[objects]
        for t, threshold in enumerate(thresholds):
            outcomes[t, rows], missed[t, objects] = rule(overlaps, scores, difficult, threshold)
    return Judged(found, truth, outcomes, missed)


pictures.show_matches(val, examples, judge(detections[detections.scores >= SURE], val.objects))

# %% [markdown]
# ## 3. Precision and recall
#
# Those pictures hide every box that scores below 0.2. A lower cut would find more objects and make
# more mistakes. Two numbers describe the bargain:
#
# $$\text{precision} = \frac{\text{true positives}}{\text{true positives} + \text{false positives}}
# \qquad \text{recall} = \frac{\text{true positives}}{\text{objects to find}}$$
#
# A car that brakes for pedestrians needs recall, and a photo search needs precision. A benchmark
# cannot know which you are building, so it tries **every** cut. Pool one class's detections from all
# images, rank them by falling score, and note both numbers after each one. Ignored detections are
# left out altogether.
#
# *On paper,* with 4 objects to find:
#
# | outcome, by falling score | TP | FP | FP | TP | TP | FP |
# | --- | --- | --- | --- | --- | --- | --- |
# | precision | 1/1 | 1/2 | 1/3 | 2/4 | 3/5 | 3/6 |
# | recall | 1/4 | 1/4 | 1/4 | 2/4 | 3/4 | 3/4 |
#
# ### Exercise 2: `precision_recall` ({{curve}} points)
#
# N may be 0, and it may be tens of thousands. *Useful:* `cumsum`.


# %% nbgrader={"grade_id": "curve_answer", "solution": true}
def precision_recall(scores: Tensor, outcomes: Tensor, to_find: int) -> tuple[Tensor, Tensor]:
    """
    Args:
        scores: (N,), one class's detections in all images, in any order.
        outcomes: (N,) int64, from matching.
        to_find: the number of objects of that class, difficult ones aside. At least 1.

    Returns:
        precision, recall: (K,) floats each, after each of the K detections that are not ignored.
    """
    ### BEGIN SOLUTION
    ranked = outcomes[scores.argsort(descending=True, stable=True)]
    hits = (ranked[ranked != IGNORED] == TRUE_POSITIVE).cumsum(dim=0)
    return hits / torch.arange(1, len(hits) + 1), hits / to_find
    ### END SOLUTION


# %% nbgrader={"grade_id": "curve", "grade": true, "points": 10}
checks.check("curve")

# %% [markdown]
# Here is your curve for the commonest class. On the right you can see single detections: a hit moves
# the curve right and a little up, and a false positive drops it straight down. On the left, it never
# gets to a recall of 1. Why not, with so many detections?


# %%
def curve_of(judged: Judged, label: int) -> tuple[Tensor, Tensor]:
    rows, to_find = judged.found.labels == label, int(judged.to_find[label])
    return precision_recall(judged.found.scores[rows], judged.outcomes[0, rows], to_find)


judged = judge(detections, val.objects)
commonest = int(judged.to_find.argmax())
pictures.show_curve(*curve_of(judged, commonest), val.classes[commonest])

# %% [markdown]
# ## 4. Average precision
#
# Nobody would cut the list at the bottom of a dip, when a little further on both precision and recall
# are better. So we first replace the zigzag by its **envelope**,
#
# $$\hat p(r) = \text{the best precision at any recall of } r \text{ or more, and 0 if there is none.}$$
#
# **Average precision** (AP) is the area under the envelope. There are two ways to measure it:
#
# - **All points.** Add a rectangle for each rise in recall, starting from $r_0 = 0$:
#   $\;\text{AP} = \sum_k (r_k - r_{k-1}) \, \hat p(r_k)$. VOC has done so since 2010.
# - **Sampled.** Take the mean of $\hat p$ at some fixed recall levels. VOC 2007 used the 11 levels
#   0, 0.1, …, 1, and COCO uses 101.
#
# *On paper,* for the table above: the envelope is 1 up to a recall of ¼, then ⅗ up to ¾, then 0.
# The area is ¼ · 1 + ¼ · ⅗ + ¼ · ⅗ = 0.55. At the levels 0, ¼, ½, ¾ and 1 the mean is
# (1 + 1 + ⅗ + ⅗ + 0) / 5 = 0.64.

# %%
pictures.show_area_example()

# %% [markdown]
# ### Exercise 3: `average_precision` ({{ap}} points)
#
# An empty curve has an AP of 0. K may be tens of thousands, so do not search the whole curve again for
# each of its points. *Useful:* `flip`, `cummax`, `diff`.


# %% nbgrader={"grade_id": "ap_answer", "solution": true}
def average_precision(precision: Tensor, recall: Tensor, levels: Tensor | None = None) -> float:
    """
    Args:
        precision, recall: (K,) each, as from `precision_recall`. Recall never falls.
        levels: (L,) rising recalls at which to sample the envelope, or None for all points.

    Returns:
        The AP, from 0 to 1.
    """
    ### BEGIN SOLUTION
    zero = precision.new_zeros(1)
    best_ahead = torch.cat([precision, zero]).flip(0).cummax(dim=0).values.flip(0)
    if levels is None:
        return float((recall.diff(prepend=zero) * best_ahead[:-1]).sum())
    return float(best_ahead[torch.searchsorted(recall, levels)].mean())
    ### END SOLUTION


# %% nbgrader={"grade_id": "ap", "grade": true, "points": 20}
checks.check("ap")

# %%
curves = {label: curve_of(judged, label) for label in judged.to_find.nonzero()[:, 0].tolist()}
plots.show_ap(
    {label: float(average_precision(*curve)) for label, curve in curves.items()},
    {label: (recall, precision) for label, (precision, recall) in curves.items()},
    val.classes,
)

# %% [markdown]
# What do the classes at the bottom have in common? Keep your guess for section 8.
#
# Notice two things that AP does not see. It uses only the **order** of the scores, so it cannot tell
# you whether 0.9 means "right nine times in ten". And boxes added at the very end of the ranking can
# never lower it, which is why detectors hand in so many that they hardly believe in.
#
# ## 5. The mean, over classes and over thresholds
#
# **mAP** is the plain mean of the classes' APs, so sheep count as much as people. A class that has
# objects but no detections counts as 0. A class with no objects to find has no recall, and is left out.
#
# At an IoU of 0.5, a sloppy box earns as much as a perfect one. COCO therefore repeats everything,
# from the matching on, at the ten thresholds 0.5, 0.55, …, 0.95, and averages over those too.
#
# *On paper:* cats have an AP of 0.8 at one threshold and 0.4 at another, dogs have 0.6 and 0.2, and
# there are no cows to find. The mAP is (0.8 + 0.4 + 0.6 + 0.2) / 4 = 0.5.
#
# ### Exercise 4: `mean_average_precision` ({{mean}} points)
#
# Call your `precision_recall` and `average_precision`.


# %% nbgrader={"grade_id": "mean_answer", "solution": true}
def mean_average_precision(
    scores: Tensor, labels: Tensor, outcomes: Tensor, to_find: Tensor, levels: Tensor | None = None
) -> float:
    """
    Args:
        scores: (N,), all detections of all classes. N may be 0.
        labels: (N,) int64, their classes, from 0 to C - 1.
        outcomes: (T, N) int64, their outcomes at each of T thresholds.
        to_find: (C,) int64, the number of objects of each class. At least one is not 0.
        levels: as for `average_precision`.

    Returns:
        The mean AP over the thresholds, and over the classes that have objects to find.
    """
    ### BEGIN SOLUTION
    aps = []
    for label, count in enumerate(to_find.tolist()):
        if count > 0:
            mine = labels == label
            for row in outcomes[:, mine]:
                aps.append(average_precision(*precision_recall(scores[mine], row, count), levels))
    return sum(aps) / len(aps)
    ### END SOLUTION


# %% nbgrader={"grade_id": "mean", "grade": true, "points": 10}
checks.check("mean")

# %% [markdown]
# Your evaluator is complete. Here are four numbers that papers all call "mAP" or "AP", for the very
# same detections. Before you compare two results, find out which one each of them is.


# %%
def mean_ap(judged: Judged, levels: Tensor | None = None) -> float:
    found = judged.found
    return float(
        mean_average_precision(found.scores, found.labels, judged.outcomes, judged.to_find, levels)
    )


def at_each_threshold(judged: Judged) -> list[float]:
    return [mean_ap(replace(judged, outcomes=row[None])) for row in judged.outcomes]


VOC_LEVELS, COCO_LEVELS = torch.arange(11) / 10, torch.arange(101) / 100
COCO_THRESHOLDS = [percent / 100 for percent in range(50, 100, 5)]

strictly = judge(detections, val.objects, COCO_THRESHOLDS)
print(f"{mean_ap(judged):6.1%}  IoU 0.5, all points (this course, and VOC since 2010)")
print(f"{mean_ap(judged, VOC_LEVELS):6.1%}  IoU 0.5, 11 levels (VOC 2007)")
print(f"{at_each_threshold(strictly)[5]:6.1%}  IoU 0.75, all points")
print(f"{mean_ap(strictly, COCO_LEVELS):6.1%}  IoU 0.5 to 0.95, 101 levels (COCO style)")

# %% [markdown]
# ## 6. Other rules, other numbers
#
# ### Why not give each object the box that fits it best?
#
# It sounds fairer: go through the objects, and let each take the detection that overlaps it most. In
# section 2, A would take detection 1, and detection 0 would be the false positive.
#
# But that rule consults the ground truth to choose among boxes, which no user can do. Someone who cuts
# at a score of 0.85 gets detection 0 alone, and it is a good box. Yet it would be marked wrong, because
# of a box that this user never sees. Matching by falling score guarantees that **a verdict never depends
# on a less confident box**, so one pass gives the true precision and recall for every cut. The
# best-overlap rule can also let a single box serve two objects.
#
# The two rules differ only where boxes compete. Predict which will give the lower mAP, then run the cell.


# %%
def by_best_overlap(
    overlaps: Tensor, scores: Tensor, difficult: Tensor, iou_threshold: float
) -> tuple[Tensor, Tensor]:
    outcomes = torch.full((len(scores),), FALSE_POSITIVE)
    if len(scores) == 0:
        return outcomes, ~difficult
    fit, favourite = overlaps.max(dim=0)  # for each object, where VOC asks for each detection
    hit = fit >= iou_threshold
    outcomes[favourite[hit & difficult]] = IGNORED
    outcomes[favourite[hit & ~difficult]] = TRUE_POSITIVE
    return outcomes, ~hit & ~difficult


print(f"{'':12}{'by score':>10}{'by best overlap':>18}")
for name, found in ("after NMS", detections), ("before NMS", candidates):
    voc, other = (mean_ap(judge(found, val.objects, rule=r)) for r in (None, by_best_overlap))
    print(f"{name:12}{voc:10.1%}{other:18.1%}")

# %% [markdown]
# ### A second opinion from pycocotools
#
# An evaluator with a bug still prints a believable number, so test yours against an independent one.
# COCO's own, `pycocotools`, also goes by falling score, but its rules are not quite VOC's:
#
# | | VOC, and your code | COCO |
# | --- | --- | --- |
# | a detection's best object is taken | false positive | it may take the best **free** object that reaches the threshold |
# | objects that do not count | *difficult*: ignored if it is the best fit | *crowd*: tried only when no ordinary object is left to take, and the overlap is divided by the detection's area, not the union |
# | detections | no limit | the best 100 of each class in each image |
# | the area under the curve | all points, or 11 levels | 101 levels |
#
# We use COCO's levels and thresholds on both sides, and our detector stays within the limit. So on images
# with no difficult object, and no detection that fits two objects, **the two must agree**. The second
# row shows what the first two differences are worth, with difficult objects handed to COCO as crowds.
# Compare along a row, not down a column: the first row's images are the easier ones.

# %%
undisputed = judge(*where_rules_coincide(detections, val.objects), COCO_THRESHOLDS)
print(f"{'':26}{'objects':>8}{'yours':>10}{'pycocotools':>13}")
for name, case in ("where the rules coincide", undisputed), ("all images", strictly):
    yours, theirs = mean_ap(case, COCO_LEVELS), coco_map(case.found, case.truth, COCO_THRESHOLDS)
    print(f"{name:26}{len(case.truth):8,}{yours:10.3%}{theirs:13.3%}")

# %% [markdown]
# ## 7. Soft-NMS
#
# Now use your evaluator to test an idea. When two boxes overlap, NMS bets that the weaker is a
# duplicate. It might instead belong to a second object close by, or be the only one of the two that
# fits. If NMS deletes an object's one good box, that recall is gone for good.
# But you have seen that a wrong box low in the ranking costs next to nothing. So
# [Soft-NMS](https://arxiv.org/abs/1704.04503) deletes nothing, and **lowers scores** instead:
#
# 1. Among the boxes that are still waiting, pick the one whose **current** score is highest. That
#    score is now final.
# 2. Multiply the score of every box that is still waiting by $e^{-\text{IoU}^2 / \sigma}$, using its
#    IoU with the picked box.
# 3. Repeat until no box is waiting.
#
# With $\sigma = 0.5$, an IoU of 0.1 keeps 98% of a score, 0.5 keeps 61%, and 0.9 keeps 20%.
#
# *On paper:* three boxes score 0.9, 0.8 and 0.7. Box 1 has an IoU of 0.5 with each of the others, which
# do not touch. Box 0 is picked, and lowers box 1 to 0.485. So box **2** is picked next, and lowers box 1
# again. The result is `[0.9, 0.294, 0.7]`.
#
# ### Exercise 5: `soft_nms` ({{soft_nms}} points)
#
# N may be 0, and a score may be 0. The next cell calls this thousands of times, and reading a tensor one
# element at a time is slow. Work on whole rows, or on lists from `tolist()`.


# %% nbgrader={"grade_id": "soft_nms_answer", "solution": true}
def soft_nms(overlaps: Tensor, scores: Tensor, sigma: float = 0.5) -> Tensor:
    """
    Args:
        overlaps: (N, N), the IoUs among the boxes of one class in one image.
        scores: (N,), from 0 to 1, in any order.
        sigma: above 0. The smaller it is, the harder overlap is punished.

    Returns:
        (N,) the new scores, in the order in which the boxes were given.
    """
    ### BEGIN SOLUTION
    factors = (-overlaps.square() / sigma).exp().tolist()
    current, waiting = scores.tolist(), list(range(len(scores)))
    while waiting:
        picked = max(waiting, key=current.__getitem__)
        waiting.remove(picked)
        for other in waiting:
            current[other] *= factors[picked][other]
    return scores.new_tensor(current)
    ### END SOLUTION


# %% nbgrader={"grade_id": "soft_nms", "grade": true, "points": 20}
checks.check("soft_nms")

# %% [markdown]
# Like NMS, it runs on each class of each image. In these photos, it keeps a box for an object that
# hard NMS loses. Follow that box, and its score, from left to right.


# %%
def soften(found: Detections, sigma: float = 0.5) -> Detections:
    scores = found.scores.clone()
    for rows, overlaps in groups_to_suppress(found):
        scores[rows] = soft_nms(overlaps, found.scores[rows], sigma).float()
    return replace(found, scores=scores)


softened = soften(candidates)
methods = {"no NMS": candidates, "hard NMS": detections, "Soft-NMS": softened}
sure = {name: found[found.scores >= SURE] for name, found in methods.items()}
hard, soft = judge(sure["hard NMS"], val.objects), judge(sure["Soft-NMS"], val.objects)
pictures.show_suppression(val, pictures.rescued_images(hard, soft, len(val), 2), sure)

# %% [markdown]
# Two photos, picked to flatter the idea, prove nothing. Your evaluator looks at all of them.

# %%
maps = {
    name: at_each_threshold(judge(found, val.objects, COCO_THRESHOLDS))
    for name, found in methods.items()
}
pictures.show_thresholds(COCO_THRESHOLDS, maps)
for name, values in maps.items():
    print(f"{name}: {values[0]:.1%} mAP at IoU 0.5, and {values[5]:.1%} at IoU 0.75")

# %% [markdown]
# Expect a small gain, for no training at all. Look at the strict thresholds, where hard NMS can do
# worse than no NMS: the surest box is not always the tightest one. **Try** `soften(candidates, sigma)`
# with 0.05 and with 5. Which of the other two curves does each come close to, and why?
#
# ## 8. What should I fix next?
#
# mAP says how much is wrong, but not what. So we sort the false positives by cause, in the spirit of
# Hoiem, Chodpathumwan and Dai's *Diagnosing Error in Object Detectors*. Each gets the first cause that fits:
#
# | cause | the box has | what might help |
# | --- | --- | --- |
# | duplicate | an IoU of 0.5 or more with an object of its class that was taken | stronger suppression |
# | poor box | an IoU of 0.1 or more with an object of its class | a finer grid, a better box loss |
# | wrong class | an IoU of 0.1 or more with an object of another class | better features |
# | background | none of those | more and harder negatives |
#
# Counting them is not enough, since a mistake costs more the higher it ranks. So we also forgive one
# cause at a time, and let your evaluator say how far mAP would rise. For the misses, we compare *small*
# objects (less than one grid cell in area), *truncated* ones (which reach the photo's edge) and the rest.

# %%
final = judge(softened, val.objects)
causes, kinds = false_positive_causes(final), object_kinds(val)
confident = judge(softened[softened.scores >= SURE], val.objects)

counts, gains = {}, {}
for cause, mask in causes.items():
    counts[cause] = int(mask[softened.scores >= SURE].sum())
    forgiven = replace(final, outcomes=final.outcomes.masked_fill(mask, IGNORED))
    gains[cause] = 100 * (mean_ap(forgiven) - mean_ap(final))
miss_rates = {
    f"{kind} ({int(mask.sum()):,})": float(confident.missed[0, mask].float().mean())
    for kind, mask in kinds.items()
    if mask.any()
}
pictures.show_bars(
    {
        f"false positives scoring {SURE} or more": (counts, "{:,.0f}"),
        "points of mAP if forgiven": (gains, "+{:.1f}"),
        f"objects missed at a score of {SURE}": (miss_rates, "{:.0%}"),
    }
)

# %% [markdown]
# Then look at the mistakes themselves. First come the most confident false positives of each cause, and
# then objects that no box found, at any score.

# %%
pictures.show_false_positives(val, final, causes)
pictures.show_misses(val, final, kinds)

# %% [markdown]
# **Think it over.** You have one week to improve this detector: which cause do you attack, and how?
# Is "background" really empty, or does it hold things that look like one of the classes?
# And are truncated objects harder than whole ones here, or does their size make up for it?
#
# ### The result ({{map}} points)
#
# With your Soft-NMS, the detector must reach **{{pass_mark}} mAP** at an IoU of 0.5, over all points.
# The grader does not read the number below. It runs your `soft_nms` on its own copy of the detector, has
# your other four answers score the outcome, and then scores it with the course's evaluator. The two
# must agree to a hundredth of a point, at an IoU of 0.5 and at 0.75.


# %%
def detect_photo(photo: Image) -> Detections:
    (features,) = backbone(to_pixels([photo], backbone.size))
    return soften(detector.candidates(features))


report("Grid detector with Soft-NMS", mean_ap(final), val, "one-stage", detect_photo)

# %% nbgrader={"grade_id": "map", "grade": true, "points": 15}
checks.pass_mark(mean_ap(final), PASS_MARK)

# %% [markdown]
# ## 9. Hand in
#
# Restart and run all cells, and read the summary below. Then download the notebook as an `.ipynb` file,
# and upload that one file where your course asks for it.
#
# Hidden tests try your five answers on other inputs, and ask only for what this notebook states. A
# mistake costs you once: if your `average_precision` is wrong, a `mean_average_precision` that calls it
# keeps its points. Only the result's points depend on everything.

# %%
checks.summary()
