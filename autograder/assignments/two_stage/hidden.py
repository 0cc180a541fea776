"""The two-stage lab's hidden tests. Each case expects what the master's solution does.

Every case includes an ordinary input, so that an answer that does nothing earns nothing.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autograder.assignments.two_stage import probes
from autograder.cases import Cases, Student, shuffled
from autograder.sandbox.probes import without_loops
from detlab.backbone import Backbone
from detlab.features import features_of
from detlab.two_stage.regions import SIZE, objects_of
from detlab.voc import Split, load_split

case = Cases()

UNCHANGED = "Regions and anchors are used again, so changing them corrupts later steps."
NO_LOOP = "Training handles thousands of them at every step."


def boxes(*shape: int) -> Tensor:
    top_left = 100 * torch.rand(*shape, 2)
    return torch.cat([top_left, top_left + 20 + 60 * torch.rand(*shape, 2)], dim=-1)


def pair(*shape: int) -> tuple[Tensor, Tensor]:
    return boxes(*shape), boxes(*shape)


SHAPES = [(1,), (4,), (3, 5), (2, 4, 4), (), (0,)]


# encode


@case("encode", "boxes that only move", "A shift is measured in region sizes.", 3)
def moves(student: Student) -> None:
    regions = boxes(6)
    student.compare("encode_offsets", (regions, regions + 10 * torch.randn(6, 2).repeat(1, 2)))


@case("encode", "boxes that only grow or shrink", "Sizes are compared in log space.", 3)
def grows(student: Student) -> None:
    regions, margin = boxes(6), 16 * torch.rand(6, 2) - 8
    student.compare("encode_offsets", (regions, regions + torch.cat([-margin, margin], dim=1)))


@case("encode", "boxes that move and change size", "The shift uses the region's size.", 3)
def moves_and_grows(student: Student) -> None:
    student.compare("encode_offsets", pair(7))


@case("encode", "tiny boxes, extreme ratios and negative corners", "Units must not matter.", 2)
def encode_extremes(student: Student) -> None:
    a, b = pair(5)
    student.compare(
        "encode_offsets",
        (a / 128, b / 128),
        (a - 90, b - 90),
        (a, b / 128),
        (a / 128, b),
        tolerance=1e-3,
    )


@case("encode", "other leading axes, and no boxes", "A batch can have any shape.", 2)
def encode_shapes(student: Student) -> None:
    student.compare("encode_offsets", *(pair(*shape) for shape in SHAPES))


@case("encode", "no Python loop over the boxes", NO_LOOP)
def encode_loops(student: Student) -> None:
    student.compare(without_loops, ("encode_offsets", pair(2), pair(60)))


case.inputs_unchanged("encode", UNCHANGED)


# decode


def corrections(*shape: int, spread: Any = 0.2) -> tuple[Tensor, Tensor]:
    """With the default spread, every box stays well inside the network's square."""
    return boxes(*shape) / 2 + 50, (2 * torch.rand(*shape, 4) - 1) * torch.tensor(spread)


@case("decode", "shifts alone", "A shift is measured in region sizes.", 3)
def shifts(student: Student) -> None:
    student.compare("decode_offsets", corrections(6, spread=[0.5, 0.5, 0, 0]))


@case("decode", "stretches alone", "A box grows about its centre, by a factor.", 3)
def stretches(student: Student) -> None:
    student.compare("decode_offsets", corrections(6, spread=[0, 0, 0.5, 0.5]))


@case("decode", "all four offsets", "The shift uses the size from before the stretch.", 3)
def all_four(student: Student) -> None:
    student.compare("decode_offsets", corrections(7))


@case("decode", "large offsets, and boxes that leave the image", "Clipping comes later.", 2)
def decode_extremes(student: Student) -> None:
    regions, offsets = corrections(20, spread=4.0)
    student.compare(
        "decode_offsets", (regions, offsets), (regions / 128 - 1, offsets), tolerance=1e-3
    )


@case("decode", "other leading axes, and no boxes", "Each region has a box for each class.", 2)
def decode_shapes(student: Student) -> None:
    student.compare("decode_offsets", *(corrections(*shape) for shape in SHAPES))


@case("decode", "no Python loop over the boxes", NO_LOOP)
def decode_loops(student: Student) -> None:
    student.compare(without_loops, ("decode_offsets", corrections(2), corrections(60)))


case.inputs_unchanged("decode", UNCHANGED)


# pooling


def pooling(
    *cells: Sequence[float], size: int = 2, stride: int = 16, H: int = 12, W: int = 12
) -> tuple:
    """Regions given in cells, on features that are positive and all different."""
    features = torch.randperm(5 * H * W).reshape(5, H, W) / 100 + 1
    return features, torch.tensor(cells).float().reshape(-1, 4) * stride, size, stride


EVEN = [0, 0, 4, 4], [2, 4, 8, 6], [8, 2, 12, 12]


@case("pooling", "regions that divide evenly into bins", "Each bin keeps its maximum.", 4)
def even(student: Student) -> None:
    student.compare("roi_pool", pooling(*EVEN))


@case("pooling", "regions that do not divide evenly", "No cell may be left out.", 4)
def uneven(student: Student) -> None:
    regions = [0, 0, 5, 7], [3, 1, 11, 5], [1, 2, 12, 12]
    student.compare("roi_pool", pooling(*regions), pooling(*regions, size=3))


@case("pooling", "edges that cut through cells", "Proposals know nothing of the grid.", 3)
def fractional(student: Student) -> None:
    regions = [0.7, 0.2, 3.2, 3.9], [2.5, 4.5, 7.5, 5.5], [8.99, 2.1, 11.01, 11.4]
    student.compare("roi_pool", pooling(*regions))


@case("pooling", "regions with fewer cells than bins", "Small objects are like that.", 2)
def small(student: Student) -> None:
    regions = [3, 5, 4, 6], [1, 1, 3, 7], [11.2, 11.3, 11.4, 11.9]
    student.compare("roi_pool", pooling(*regions, size=3))


@case("pooling", "other maps, strides and sizes, and no regions", "Backbones differ.", 2)
def other_maps(student: Student) -> None:
    wide = pooling([0, 0, 12, 4], [8, 0, 12, 4], size=4, stride=8, H=4)
    student.compare("roi_pool", wide, pooling([1, 2, 3, 9], size=1, stride=5, W=3), pooling())


@case("pooling", "negative features", "A maximum need not be above 0.")
def negative_features(student: Student) -> None:
    features, *rest = pooling(*EVEN)
    student.compare("roi_pool", (-features, *rest))


@case("pooling", "backpropagation", "The shared layers learn only through the pooling.", 3)
def pooling_gradients(student: Student) -> None:
    student.compare(probes.feature_gradients, pooling(*EVEN, [0, 0, 6, 6]))


case.inputs_unchanged("pooling", UNCHANGED)


# loss


def predictions(R: int = 12, C: int = 5, background: int = 0, spread: float = 0.4) -> tuple:
    """With the default spread, every miss is below 1."""
    labels = torch.randint(C, (R,))
    labels[torch.randperm(R)[:background]] = C
    offsets, targets = (spread * (2 * torch.rand(*s, 4) - 1) for s in [(R, C), (R,)])
    return 2 * torch.randn(R, C + 1), offsets, labels, targets


@case("loss", "the class term", "Background is a class like any other here.", 3)
def class_term(student: Student) -> None:
    student.compare(probes.loss_gradient, (0, *predictions(background=7)))


@case("loss", "small misses", "Near the target, the loss is a parabola.", 3)
def small_misses(student: Student) -> None:
    student.compare("multitask_loss", predictions())


@case("loss", "large misses, of both signs", "One wild target must not dominate.", 3)
def large_misses(student: Student) -> None:
    student.compare("multitask_loss", predictions(spread=3))


@case("loss", "objects among background", "Background has no box, but it counts in R.", 3)
def mixed(student: Student) -> None:
    student.compare("multitask_loss", predictions(background=8))


@case("loss", "the box term's gradient", "An object trains only its own class's offsets.", 3)
def box_term(student: Student) -> None:
    student.compare(probes.loss_gradient, (1, *predictions(background=4, spread=2)))


@case("loss", "only background, one region, and one class", "The RPN has a single class.", 2)
def sparse(student: Student) -> None:
    trials = predictions(background=12), predictions(R=1), predictions(C=1, background=5)
    student.compare("multitask_loss", *trials)


@case("loss", "very large logits", "A confident network must not overflow.")
def confident(student: Student) -> None:
    logits, *rest = predictions()
    student.compare("multitask_loss", (100 * logits, *rest))


@case("loss", "no Python loop over the regions", NO_LOOP)
def loss_loops(student: Student) -> None:
    student.compare(without_loops, ("multitask_loss", predictions(R=2), predictions(R=60)))


case.inputs_unchanged("loss", UNCHANGED)


# anchors


def grid(H: int = 1, W: int = 1, stride: int = 16, scales: Any = (8,), ratios: Any = (1,)) -> tuple:
    return H, W, stride, torch.tensor(scales).float(), torch.tensor(ratios).float()


@case("anchors", "square anchors on a square grid", "Each is centred on its cell.", 3)
def centres(student: Student) -> None:
    student.compare("make_anchors", grid(4, 4))


@case("anchors", "tall and wide anchors", "A ratio changes the shape and keeps the area.", 3)
def ratios(student: Student) -> None:
    student.compare("make_anchors", grid(ratios=[0.5, 1, 3]))


@case("anchors", "several scales at several ratios", "The order must match the RPN's outputs.", 3)
def order(student: Student) -> None:
    student.compare("make_anchors", grid(2, 2, scales=[9, 4], ratios=[2, 0.5, 1]))


@case("anchors", "other grids and strides", "Photos and backbones differ.", 2)
def other_grids(student: Student) -> None:
    student.compare("make_anchors", grid(2, 5, 32), grid(6, 3, 9), grid(1, 4, 8))


@case("anchors", "anchors that leave the image", "Clipping them would change their shape.", 2)
def unclipped(student: Student) -> None:
    student.compare("make_anchors", grid(3, 3, scales=[40, 301]))


@case("anchors", "no Python loop over the cells", NO_LOOP)
def anchor_loops(student: Student) -> None:
    student.compare(without_loops, ("make_anchors", grid(2, 2), grid(30, 30)))


case.inputs_unchanged("anchors", UNCHANGED)


# map


@functools.cache
def prepare() -> tuple[tuple, Split, list[Tensor]]:
    """The data. The harness calls this once before it grades, to fill the cache."""
    backbone = Backbone(SIZE, strides=(16, 32))
    train, val = load_split("train"), load_split("val")
    data = features_of(train, backbone), objects_of(train), len(train.classes)
    return data, *shuffled(val, *features_of(val, backbone))


@case(
    "map",
    "training Faster R-CNN with your code",
    "The pieces must work together.",
    seconds=480,
    libraries=True,
)
def trained(student: Student) -> None:
    train, val, val_grids = prepare()
    student.train_and_score(probes.train_and_detect, train, val_grids, val.sizes, on=val)
