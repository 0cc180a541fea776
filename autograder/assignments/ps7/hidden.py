"""PS7's hidden tests. Each case is one kind of input, and expects what the master's solution does.

Every case includes an ordinary input, so that an answer that does nothing earns nothing.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_iou

from autograder.assignments.ps7 import probes
from autograder.cases import Cases, Student, expect, shuffled
from autograder.sandbox.probes import without_loops
from detlab.backbone import ps7_backbone
from detlab.compare import difference, floats
from detlab.features import features_of
from detlab.ps7.detector import make_grid
from detlab.training import padded
from detlab.voc import Split, load_split
from ps7_helpers import Matches, match

case = Cases(too={"nms": "It kept too {} boxes."})

# What replaces a wrong `iou` when `nms` is tried again. The sandbox has no torchvision, and must
# not see the solution, so this is a slow form that would not earn full marks itself.
STAND_INS = {
    "iou": """
import numpy, torch

def iou(boxes1, boxes2):
    def pair(a, b):
        w, h = (max(0, min(a[i + 2], b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
        return w * h and w * h / (sum((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b)) - w * h)

    pairs = numpy.vectorize(pair, otypes=["f"], signature="(4),(4)->()")
    a, b = boxes1.detach().double().numpy(), boxes2.detach().double().numpy()
    return torch.from_numpy(pairs(a[..., :, None, :], b[..., None, :, :]))
"""
}
UNCHANGED = "The caller goes on using its tensors, so changing them corrupts later steps."


def boxes(*shape: int, start: int = 0, spread: int = 3) -> Tensor:
    """Random boxes on quarter units, so that every area is exact. Many of them overlap."""
    top_left = start + torch.randint(4 * spread, (*shape, 2)) / 4
    return torch.cat([top_left, top_left + torch.randint(4, 20, (*shape, 2)) / 4], dim=-1)


def overlapping(*shape: int) -> Tensor:
    """Random boxes that all overlap."""
    return boxes(*shape, spread=1)


# prediction


def net(B: int = 3, A: int = 2, C: int = 20, H: int = 7, W: int = 7) -> tuple:
    return torch.randn(B, 6, H, W), torch.randn(5 * A + C, 6, 1, 1), A


@case("prediction", "the offsets", "Wrong offsets put every box in the wrong place.", 5)
def offsets(student: Student) -> None:
    student.compare(probes.predict_one, (0, *net()))


@case("prediction", "the confidence", "Confidence decides which boxes survive.", 3)
def confidence(student: Student) -> None:
    student.compare(probes.predict_one, (1, *net()))


@case("prediction", "the class logits", "The class loss expects them raw.", 2)
def logits(student: Student) -> None:
    student.compare(probes.predict_one, (2, *net()))


@case("prediction", "axes of size 1", "A single photo is a batch of one.", 2)
def size_one(student: Student) -> None:
    student.compare(probes.predict, net(B=1), net(B=1, H=1, W=1), net(C=1), net(A=1))


@case("prediction", "other grid sizes", "Another input size gives another grid.", 2)
def other_grids(student: Student) -> None:
    student.compare(probes.predict, net(H=2, W=3), net(H=9, W=4))


@case("prediction", "other numbers of boxes and classes", "Data sets differ.", 2)
def other_counts(student: Student) -> None:
    student.compare(probes.predict, net(A=3, C=4), net(A=4, C=31))


@case("prediction", "backpropagation", "The network learns only where gradients reach.", 3)
def prediction_gradients(student: Student) -> None:
    student.compare(probes.prediction_gradients, net(), tolerance=1e-3)


case.inputs_unchanged("prediction", UNCHANGED)


# proposals


def cells(B: int = 3, A: int = 2, H: int = 7, W: int = 7, size: float = 0.1) -> tuple:
    """With the default size, no box reaches the image's edge."""
    offsets = torch.rand(B, A, H, W, 4) * floats([0.2, 0.2, size, size]) - floats([0.1, 0.1, 0, 0])
    return make_grid(torch.empty(H, W)), offsets


@case("proposals", "centred boxes", "A size is a fraction of the image, half on each side.", 3)
def centred(student: Student) -> None:
    grid, offsets = cells()
    student.compare("generate_proposals", (grid, offsets * floats([0, 0, 1, 1])))


@case("proposals", "four different offsets", "Each offset moves or stretches one axis.", 3)
def four_offsets(student: Student) -> None:
    student.compare("generate_proposals", cells())


@case("proposals", "boxes that leave the image", "Clipping them would hide their error.", 2)
def unclipped(student: Student) -> None:
    grid, offsets = cells(size=1)
    student.compare("generate_proposals", (grid, offsets * floats([5, 5, 1, 1])))


@case("proposals", "other grids and batch sizes", "Widths scale with W, and heights with H.", 3)
def other_shapes(student: Student) -> None:
    grid, offsets = cells()
    shapes = cells(H=2, W=5), cells(H=6, W=3, A=3), cells(1, 1, 1, 1), (grid + 1.25, offsets)
    student.compare("generate_proposals", *shapes)


@case("proposals", "backpropagation", "A loss on the corners must reach all four offsets.", 3)
def proposal_gradients(student: Student) -> None:
    student.compare(probes.offset_gradients, cells())


case.inputs_unchanged("proposals", UNCHANGED)


# iou


@case("iou", "boxes that overlap", "Matching, NMS and mAP all rest on this number.", 4)
def overlap(student: Student) -> None:
    same = overlapping(4)
    student.compare("iou", (overlapping(5), overlapping(7)), (same, same), (same[:1], same[1:2]))


@case("iou", "boxes that are apart or only touch", "Most pairs do not overlap at all.", 3)
def apart(student: Student) -> None:
    around = floats([[x, y, x + 2, y + 2] for x in (0, 3, 4, 5, 8) for y in (0, 3, 5, 6, 8)])
    student.compare("iou", (around, floats([[5, 5, 7, 7], [4, 4, 8, 9]])))


@case("iou", "negative coordinates", "Proposals stick out of the image.", 2)
def negative(student: Student) -> None:
    padding = floats([[-1, -1, 1, 2], [-1, 0, 1, 2], [-3, -3, -1, -1]])
    student.compare("iou", (overlapping(6) - 2, overlapping(5) - 2), (padding, padding - 0.5))


@case("iou", "boxes with no area", "One NaN spreads through the loss to every weight.", 2)
def no_area(student: Student) -> None:
    flat = floats([[1, 1, 1, 1], [0, 0, 0, 0], [1, 0, 1, 3], [0, 2, 3, 2], [0, 0, 3, 3]])
    student.compare("iou", (flat, flat))


@case("iou", "very small and very large boxes", "IoU must not depend on the units.")
def scales(student: Student) -> None:
    a, b = overlapping(5), overlapping(4)
    student.compare("iou", (a / 32, b / 32), (a * 128, b * 128), tolerance=1e-3)


@case("iou", "batches, and empty sets", "Training compares a whole batch at once.", 3)
def batches(student: Student) -> None:
    shapes = [(3, 5, 2), (4, 4, 4), (1, 1, 1), (2, 3, 4, 5), (2, 3, 0), (0, 3)]
    pairs = [(overlapping(*lead, n), overlapping(*lead, m)) for *lead, n, m in shapes]
    student.compare("iou", *pairs)


@case("iou", "tensors that are not contiguous", "A `permute` leaves them so.", 2)
def strided(student: Student) -> None:
    def columns_first(x: Tensor) -> Tensor:
        return x.movedim(-1, 0).contiguous().movedim(0, -1)

    a, b = overlapping(3, 2, 5).transpose(0, 1), overlapping(3, 2, 4).transpose(0, 1)
    student.compare("iou", (columns_first(overlapping(5)), columns_first(overlapping(3))), (a, b))


@case("iou", "no Python loop over the boxes", "It would make training crawl.", 2)
def no_loops(student: Student) -> None:
    trial = "iou", (overlapping(2), overlapping(3)), (overlapping(40), overlapping(41))
    student.compare(without_loops, trial)


case.inputs_unchanged("iou", UNCHANGED)


# loss


def batch(B: int = 3, H: int = 7, W: int = 7, objects: int = 3, crowded: bool = False) -> tuple:
    """Predictions and their matches. Some boxes are neither positive nor negative."""
    centres = (
        torch.rand(B, objects, 2) * floats([W, H]) if not crowded else torch.ones(B, objects, 2)
    )
    sizes = (0.5 + torch.rand(B, objects, 2) / 5) * floats([W, H])
    truth = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1)
    grid = make_grid(torch.empty(H, W)).expand(B, 2, H, W, 2)
    guesses = torch.cat([grid - 0.3 * floats([W, H]), grid + 0.3 * floats([W, H])], dim=-1)
    matches: Matches = match(guesses, truth, torch.randint(5, (B, objects)), box_iou)
    offsets = torch.rand(B, 2, H, W, 4) * 0.9 - floats([0.45, 0.45, -0.05, -0.05])
    return offsets, torch.rand(B, 2, H, W), torch.randn(B, 5, H, W), matches


@case("loss", "an ordinary batch", "This one number is all that training minimises.", 2)
def total(student: Student) -> None:
    student.compare("total_loss", batch())


@case("loss", "the box term", "Only positives have a box to learn, at the stated weight.", 1.5)
def box_term(student: Student) -> None:
    student.compare(probes.loss_gradient, (0, *batch()))


@case("loss", "the confidence term", "Boxes that are left alone must not be punished.", 2)
def confidence_term(student: Student) -> None:
    student.compare(probes.loss_gradient, (1, *batch()))


@case("loss", "the class term", "Each positive learns from the logits of its own cell.", 1.5)
def class_term(student: Student) -> None:
    student.compare(probes.loss_gradient, (2, *batch()))


@case("loss", "no objects, one object, and other grids", "Real batches are like that too.")
def sparse(student: Student) -> None:
    student.compare("total_loss", batch(objects=0), batch(B=1, objects=1), batch(H=3, W=6))


@case("loss", "two objects in one cell", "A rider and a horse often share one.")
def crowded(student: Student) -> None:
    student.compare("total_loss", batch(objects=2, crowded=True))


case.inputs_unchanged("loss", UNCHANGED)


# nms

A, FAR = [0, 0, 4, 4], [9, 9, 12, 13]


def listed(*corners: list, **options: Any) -> tuple:
    """Boxes by falling score."""
    return floats(corners).reshape(-1, 4), torch.linspace(0.9, 0.2, len(corners)), options


def scattered(n: int = 30, **options: Any) -> tuple:
    """Nudged off the quarter units, so that no IoU is exactly at a threshold."""
    return boxes(n) + torch.rand(n, 4) / 8, (torch.randperm(n) + 1) / (n + 1), options


ORDINARY = listed(A, [0, 0, 4, 5], FAR)


@case("nms", "duplicates of one object", "Each duplicate counts as a false detection.", 3)
def duplicates(student: Student) -> None:
    student.compare(probes.kept, ORDINARY, listed(A, A), listed(A, A, A), listed(A, A, A, FAR, FAR))


@case("nms", "crowds, with scores in any order", "This is what a detector really gives.", 4)
def crowds(student: Student) -> None:
    student.compare(probes.kept, scattered(), scattered(40), scattered(12))


@case("nms", "chains, and boxes inside others", "A wrong drop loses a real object.", 2)
def chains(student: Student) -> None:
    chain = listed(*([x, 0, x + 4, 4] for x in range(5)))
    small, large = [1, 1, 3, 3], [0, 0, 6, 6]
    student.compare(probes.kept, chain, listed(small, large), listed(large, small))


@case("nms", "an IoU exactly at the threshold", "The rule drops a box only above it.", 2)
def at_threshold(student: Student) -> None:
    quarter = listed(A, [0, 0, 2, 2], iou_threshold=0.25)
    touching = listed(A, [4, 0, 8, 4], [3, 3, 5, 5], iou_threshold=0.0)
    student.compare(probes.kept, ORDINARY, listed(A, [0, 0, 4, 2]), quarter, touching)


@case("nms", "other thresholds", "Crowded scenes need a higher one.")
def thresholds(student: Student) -> None:
    student.compare(probes.kept, scattered(iou_threshold=0.2137), scattered(iou_threshold=0.7071))


@case("nms", "topk", "It limits the boxes that are kept, not those that are looked at.", 2)
def topk(student: Student) -> None:
    limits = [scattered(12, topk=k) for k in (0, 1, 2, 5, 50)]
    student.compare(probes.kept, listed(A, A, A, FAR, topk=2), *limits)


@case("nms", "int64 indices of shape (K,), also for one box or none", "They index tensors.", 2)
def index_type(student: Student) -> None:
    student.compare("nms", *(trial[:2] for trial in (ORDINARY, listed(A), listed(A, A), listed())))


@case("nms", "boxes with no area, and a threshold of 1", "The loop must still end.", 2)
def must_end(student: Student) -> None:
    point, line = [1, 1, 1, 1], [2, 0, 2, 3]
    flat = listed(point), listed(point, A, point, line, A)
    student.compare(probes.kept, *flat, listed(A, A, FAR, iou_threshold=1.0))


@case("nms", "equal, zero and negative scores, and negative corners", "Scores may be logits.")
def odd_scores(student: Student) -> None:
    corners, scores, _ = scattered(12)
    logits: tuple = corners - 4, (scores - scores.median()) * 20, {}
    ties: tuple = floats([A, A, FAR]), floats([0.5, 0.5, 0.5]), {}
    got, tied = student.run(probes.kept, logits, ties)
    expect([got], student.expected(probes.kept, logits), too=student.case.too)
    if all(difference(tied, right) for right in ([1, 2], [2, 0], [2, 1])):
        expect(tied, [0, 2], too=student.case.too)


case.inputs_unchanged("nms", UNCHANGED)


# map


@functools.cache
def prepare() -> tuple[tuple, Split, Tensor]:
    """The data. The harness calls this once before it grades, to fill the cache."""
    backbone = ps7_backbone()
    train, val = load_split("train"), load_split("val")
    truth = padded(train.objects.scaled(7 / train.sizes), len(train))
    val, (val_features,) = shuffled(val, *features_of(val, backbone))
    return (*features_of(train, backbone), *truth, len(train.classes)), val, val_features


@case("map", "training and detecting with your code", "The pieces must work together.", seconds=240)
def trained(student: Student) -> None:
    train, val, val_features = prepare()
    student.train_and_score(probes.train_and_detect, train, val_features, val.sizes, on=val)
