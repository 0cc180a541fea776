"""The modern lab's hidden tests. Each case expects what the master's solution does."""

import functools

import torch
from torch import Tensor

from autograder.assignments.modern import probes
from autograder.cases import Cases, Student, Wrong, expect, shuffled
from autograder.sandbox.probes import without_loops
from detlab.backbone import Backbone
from detlab.features import features_of
from detlab.modern.data import Batch
from detlab.modern.layers import cell_centres
from detlab.voc import Split, load_split

case = Cases()
UNCHANGED = "Training uses these tensors again, so an edit would corrupt its later steps."


# merge


def levels(*shapes: tuple[int, int], B: int = 2, D: int = 3) -> list[Tensor]:
    return [torch.randn(B, D, H, W) for H, W in shapes]


@case("merge", "two levels", "Fine cells need to know what the coarse ones see.", 4)
def two_levels(student: Student) -> None:
    student.compare("merge_levels", (levels((8, 8), (4, 4)),), (levels((4, 6), (2, 3), B=1, D=1),))


@case("merge", "one, three and four levels", "Real pyramids have up to five.", 3)
def more_levels(student: Student) -> None:
    shapes = [(16, 24), (8, 12), (4, 6), (2, 3)]
    student.compare("merge_levels", *((levels(*shapes[:n]),) for n in (1, 3, 4)))


@case("merge", "sizes that do not halve evenly", "Not every photo is a multiple of 32.", 3)
def odd_sizes(student: Student) -> None:
    student.compare("merge_levels", (levels((7, 5), (4, 3)),), (levels((9, 4), (3, 1)),))


@case("merge", "backpropagation", "Each level's layers learn only through the sum.", 3)
def merge_gradients(student: Student) -> None:
    student.compare(probes.level_gradients, tuple(levels((6, 4), (3, 2))), tolerance=1e-3)


case.inputs_unchanged("merge", UNCHANGED, 2)


# distances


def cells(B: int = 3, N: int = 6, reach: float = 0.2) -> tuple[Tensor, Tensor]:
    return 0.3 + 0.4 * torch.rand(N, 2), reach * torch.rand(B, N, 4)


@case("distances", "four different distances", "Each one moves a single side.", 4)
def four_sides(student: Student) -> None:
    student.compare("distances_to_boxes", cells(), cells(1, 1), cells(4, 4), cells(2, 2))


@case("distances", "boxes that leave the image", "A clipped side gets no gradient.", 2)
def unclipped(student: Student) -> None:
    student.compare("distances_to_boxes", cells(reach=3))


@case("distances", "backpropagation", "The box loss must reach all four distances.", 3)
def distance_gradients(student: Student) -> None:
    student.compare(probes.distance_gradients, cells())


case.inputs_unchanged("distances", UNCHANGED)


# giou


def boxes(*shape: int, spread: float = 1) -> Tensor:
    """With the default spread they all overlap."""
    top_left = spread * torch.rand(*shape, 2)
    return torch.cat([top_left, top_left + 1 + 2 * torch.rand(*shape, 2)], dim=-1)


@case("giou", "boxes that overlap", "Most positives already overlap their object.", 6)
def overlapping(student: Student) -> None:
    same = boxes(3)
    student.compare("giou_loss", (boxes(9), boxes(9)), (same, same.clone()))


@case("giou", "boxes that are apart", "This is where GIoU improves on IoU.", 5)
def apart(student: Student) -> None:
    student.compare("giou_loss", (boxes(40, spread=9), boxes(40, spread=9)))


@case("giou", "small boxes, and negative corners", "A bottle covers 1% of a photo.", 3)
def small(student: Student) -> None:
    pair = boxes(9), boxes(9)
    trials = [b / 20 for b in pair], [b - 2 for b in pair]
    student.compare("giou_loss", *map(tuple, trials), tolerance=1e-3)


@case("giou", "one pair, four pairs, and none", "The number of positives varies.", 3)
def counts(student: Student) -> None:
    student.compare("giou_loss", *((boxes(n), boxes(n)) for n in (1, 4, 0)))


@case("giou", "backpropagation", "A loss is only as good as its gradient.", 6)
def giou_gradients(student: Student) -> None:
    student.compare(probes.box_gradients, (boxes(30, spread=4), boxes(30, spread=4)))


case.inputs_unchanged("giou", UNCHANGED, 2)


# assign


def scene(truth: Tensor, k: int = 3, H: int = 8, W: int = 8) -> tuple:
    """No two values are equal, so there is only one right answer."""
    shape = torch.Size([*truth.shape[:2], H * W])
    alignment, overlap = ((torch.randperm(shape.numel()) + 1) / shape.numel() for _ in range(2))
    points = cell_centres(torch.empty(H, W))
    return points, truth, alignment.reshape(shape), overlap.reshape(shape), k


def large(B: int = 3, M: int = 1) -> Tensor:
    """Objects that all cover the middle of the image."""
    return torch.rand(B, M, 4) * 0.3 + torch.tensor([0, 0, 0.7, 0.7])


@case("assign", "one object in each image", "Its best cells should learn it.", 7)
def one_object(student: Student) -> None:
    student.compare("assign", scene(large()), scene(large(1), k=1), scene(large(), 5, H=6, W=9))


@case("assign", "objects that compete for cells", "A cell can draw only one box.", 8)
def competing(student: Student) -> None:
    student.compare("assign", scene(large(4, 2), k=9), scene(large(3, 5), k=6))


@case("assign", "small objects, and a large k", "Cells outside an object cannot reach it.", 5)
def few_candidates(student: Student) -> None:
    student.compare("assign", scene(large(6) * 0.3, k=9), scene(large(), k=20, H=3, W=4))


@case("assign", "padding, and images with no objects", "Nearly every batch is padded.", 4)
def padding(student: Student) -> None:
    real = torch.tensor([[0, 1, 0], [0, 0, 0], [1, 0, 0]])
    student.compare("assign", scene(large(3, 3) * real[..., None]))


@case("assign", "centres on an edge", "A side at distance 0 is out of an exponential's reach.", 2)
def edges(student: Student) -> None:
    student.compare("assign", scene(torch.tensor([[[1, 3, 7, 11]], [[5, 1, 15, 5]]]) / 16, k=30))


@case("assign", "alignments and overlaps of 0", "An untrained network is that bad.", 3)
def zeros(student: Student) -> None:
    points, truth, alignment, overlap, k = scene(large(), k=64)
    alignment, overlap = alignment * (alignment > 0.5), overlap * (overlap > 0.5)
    four_cells = torch.tensor([[[1, 1, 2, 2]], [[3, 3, 4, 4]], [[0, 0, 1, 1]]]) / 4
    exactly_k = points, four_cells, 0 * alignment, overlap, 4
    student.compare("assign", (points, truth, alignment, overlap, k), exactly_k)


@case("assign", "equal alignments", "At the start of training, most of them are 0.", 2)
def ties(student: Student) -> None:
    """Any `k` of the tied cells will do, so only their number and place are compared."""
    points, truth, alignment, overlap, _ = scene(large())
    for tied, k in (0 * alignment, 3), (0 * alignment + 0.5, 1), ((alignment > 0.5).float(), 5):
        trial = points, truth, tied, overlap, k
        (got,), (right,) = student.run("assign", trial), student.expected("assign", trial)
        (inside,) = student.expected("assign", (*trial[:-1], len(points)))
        if not isinstance(got, Tensor) or (got.shape, got.dtype) != (right.shape, right.dtype):
            expect(got, right)
        if ((got >= 0).sum(dim=1) > k).any():
            raise Wrong("An object picked more than k cells.")
        expect(got.where(inside >= 0, -1), got)
        expect(got.sort().values, right.sort().values)
        expect((tied[:, 0] * (got >= 0)).sum(dim=1), (tied[:, 0] * (right >= 0)).sum(dim=1))


@case("assign", "no Python loop over images, objects or cells", "It runs at every step.", 4)
def no_loops(student: Student) -> None:
    few, many = scene(large(1, 1), H=2, W=2), scene(large(24, 24))
    student.compare(without_loops, ("assign", few, many))


case.inputs_unchanged("assign", UNCHANGED, 2)


# map


@functools.cache
def prepare() -> tuple[tuple, Split, list[Tensor]]:
    """The data. The harness calls this once before it grades, to fill the cache."""
    backbone, val = Backbone(224, (16, 32)), load_split("val")
    train = Batch.of(load_split("train"), backbone)
    return (train.levels, train.truth, train.labels), *shuffled(val, *features_of(val, backbone))


@case("map", "training step 5 with your code", "All four must fit.", seconds=300, libraries=True)
def trained(student: Student) -> None:
    train, val, val_levels = prepare()
    arguments = train, len(val.classes), val_levels, val.sizes
    student.train_and_score(probes.train_and_detect, *arguments, on=val)
