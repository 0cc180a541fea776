"""The `classical` lab's hidden tests. Each case expects what the master's solution does."""

import functools

import numpy as np
import torch
from torch import Tensor

from autograder.assignments.classical import probes
from autograder.assignments.detection import as_detections
from autograder.cases import Cases, Student, expect, shuffled
from autograder.sandbox.probes import without_loops
from detlab.classical.photos import LONGEST_SIDE, one_class, target_class, with_and_without
from detlab.classical.templates import edge_filters
from detlab.voc import Split, load_split

case = Cases()
UNCHANGED = "The caller goes on using its tensors, so changing them corrupts later steps."
QUICK_PHOTOS = 400

# windows


@case("windows", "a square photo and a square window", "The last place counts too.", 3)
def square(student: Student) -> None:
    student.compare("sliding_windows", (64, 64, 8.0, (3, 3)), (24, 24, 8.0, (3, 3)))


@case("windows", "wide and tall photos and windows", "x goes with columns, and y with rows.", 4)
def oblong(student: Student) -> None:
    student.compare("sliding_windows", (96, 48, 8.0, (5, 2)), (40, 88, 4.0, (1, 6)))


@case("windows", "pixels left over", "A window must lie wholly inside the photo.", 2)
def left_over(student: Student) -> None:
    student.compare("sliding_windows", (71, 71, 8.0, (3, 3)), (65, 65, 8.0, (2, 2)))


@case("windows", "steps that are not whole numbers", "Rounding them shifts distant windows.", 2)
def fractional(student: Student) -> None:
    student.compare("sliding_windows", (500, 375, 8.98, (10, 4)), (90, 90, 11.25, (2, 2)))


@case("windows", "windows that do not fit", "At the largest scales, only some shapes do.", 2)
def too_large(student: Student) -> None:
    sizes = (80, 24), (32, 80), (8, 8), (80, 7), (80, 80)
    student.compare("sliding_windows", *((*size, 8.0, (5, 4)) for size in sizes))


@case("windows", "no Python loop over the windows", "A photo has tens of thousands.", 2)
def windows_without_loops(student: Student) -> None:
    trial = "sliding_windows", (16, 16, 8.0, (2, 2)), (400, 400, 8.0, (2, 2))
    student.compare(without_loops, trial)


# hog


def noise(B: int = 1, H: int = 24, W: int = 24, D: int = 18, cell: int = 8) -> tuple:
    """Images whose contrast grows from left to right."""
    return torch.rand(B, 1, H, W) * torch.linspace(0.2, 1, W), edge_filters(D), cell


def framed(H: int, W: int, D: int, cell: int) -> tuple:
    """Noise in a black frame so wide that no handling of the border matters."""
    image, filters, _ = noise(1, H, W, D)
    return torch.nn.functional.pad(image, [3 * cell] * 4), filters, cell


def compare_hog(student: Student, *trials: tuple) -> None:
    student.compare(probes.hog_squared, *trials, tolerance=1e-3)


@case("hog", "one cell with four directions", "This is the whole network at its smallest.", 3)
def one_cell(student: Student) -> None:
    image = torch.nn.functional.pad(torch.rand(1, 1, 4, 4), [2] * 4)
    student.compare(probes.hog_squared, (image, edge_filters(4), 8), tolerance=0.02)


@case("hog", "a pattern far from the border", "Neighbouring cells set a cell's contrast.", 5)
def interior(student: Student) -> None:
    compare_hog(student, framed(24, 24, 18, 8))


@case("hog", "other cell sizes and directions", "A cascade's early stages use fewer of both.", 4)
def other_cells(student: Student) -> None:
    compare_hog(student, framed(9, 15, 12, 3), framed(8, 4, 4, 2), framed(5, 5, 9, 1))


@case("hog", "the image's border", "A cut-out window must look as it does in the photo.", 4)
def border(student: Student) -> None:
    compare_hog(student, noise(), noise(H=8, W=32))


@case("hog", "faint and blank images", "Noise in a clear sky must stay small, and never NaN.", 3)
def faint(student: Student) -> None:
    image, filters, cell = framed(16, 16, 12, 4)
    compare_hog(student, (image / 20, filters, cell), (image * 0, filters, cell))


@case("hog", "batches, and pixels left over", "Windows come in batches, photos in any size.", 3)
def batches(student: Student) -> None:
    image, filters, cell = framed(11, 14, 8, 4)
    compare_hog(student, (torch.cat([image, image.flip(-1) / 3, image.flip(-2)]), filters, cell))


@case("hog", "no Python loop over images, pixels or cells", "A pyramid has a million pixels.", 2)
def hog_without_loops(student: Student) -> None:
    ((loops, features),) = student.run(without_loops, ("hog", noise(), noise(30, 120, 120, 18, 4)))
    expect([loops, list(getattr(features, "shape", ()))], [False, [30, 18, 30, 30]])


case.inputs_unchanged("hog", UNCHANGED)


# svm


def examples(N: int = 12, K: int = 5, bias: float = 0.0, C: float = 1.0) -> tuple:
    labels = torch.arange(N) % 2 * 2.0 - 1
    return torch.randn(K), torch.tensor(bias), torch.randn(N, K), labels, C


@case("svm", "examples beyond the margin", "They cost nothing, so mining may skip them.", 2)
def easy(student: Student) -> None:
    weights, bias, _, labels, C = examples()
    student.compare("svm_loss", (weights, bias, labels[:, None] * weights * 50, labels, C))


@case("svm", "examples on both sides of the margin", "Each adds its squared shortfall.", 4)
def mixed(student: Student) -> None:
    student.compare("svm_loss", examples(), examples(40, 2))


@case("svm", "a bias", "It shifts every score, and costs nothing itself.", 2)
def biased(student: Student) -> None:
    student.compare("svm_loss", examples(bias=-2.5), examples(bias=1.5))


@case("svm", "other values of C, and other sizes", "C trades mistakes against small weights.", 3)
def other_costs(student: Student) -> None:
    student.compare("svm_loss", examples(C=0.01), examples(5, 5, C=7.0), examples(1, 1))


@case("svm", "backpropagation", "The optimiser follows these gradients.", 3)
def svm_gradients(student: Student) -> None:
    student.compare(probes.svm_gradients, examples(C=0.5))


case.inputs_unchanged("svm", UNCHANGED)


# mining


def scored(N: int = 30, M: int = 1, max_iou: float = 0.3, most: int = 99, low: float = 0) -> tuple:
    """Windows with distinct scores above `low`."""
    return low + (torch.randperm(N) + 0.5) / 8, torch.rand(N, M) ** 2 * 0.7, max_iou, most


@case("mining", "windows on and off an object", "An object must not become a negative.", 3)
def on_and_off(student: Student) -> None:
    student.compare(probes.mined, scored(), scored(max_iou=0.1))


@case("mining", "scores around the margin", "Above -1, even a negative score costs something.", 3)
def margin(student: Student) -> None:
    student.compare(probes.mined, scored(low=-2))


@case("mining", "several objects", "Background is far from all of them.", 2)
def several(student: Student) -> None:
    student.compare(probes.mined, scored(M=3), scored(8, 8, max_iou=0.6))


@case("mining", "a photo with no object", "Such photos are full of hard negatives.", 2)
def no_object(student: Student) -> None:
    student.compare(probes.mined, scored(M=0))


@case("mining", "the limit", "It applies to hard negatives, and keeps the hardest.", 2)
def limit(student: Student) -> None:
    student.compare(probes.mined, *(scored(most=most) for most in (0, 1, 4, 9)))


@case("mining", "values exactly at a limit", "Both rules are strict.")
def strict(student: Student) -> None:
    trial = torch.tensor([0.5, -1, 2, 1]), torch.tensor([[0], [0], [0.5], [0.25]]), 0.5, 9
    student.compare(probes.mined, trial)


@case("mining", "int64 indices of shape (K,), also for one window or none", "They index tensors.")
def index_type(student: Student) -> None:
    student.compare("hard_negatives", scored(1, max_iou=1), scored(0), scored(3, low=-9))


case.inputs_unchanged("mining", UNCHANGED)


# cascade


def windows(N: int = 40) -> Tensor:
    """Boxes whose first two coordinates score from -50 to 0, and the others from 0 to 50."""
    return torch.rand(N, 4) * 50 + torch.tensor([0, 0, 50, 50])


def compare_cascade(student: Student, parts: list[str], *trials: tuple) -> None:
    student.compare(probes.staged_parts, *((parts, *trial) for trial in trials))


@case("cascade", "one stage", "A stage keeps what beats its threshold.", 2)
def one_stage(student: Student) -> None:
    compare_cascade(student, ["indices", "scores"], (windows(), [-25.0]))


@case("cascade", "the survivors of several stages", "Indices must refer to the first list.", 3)
def survivors(student: Student) -> None:
    trials = (windows(), [-35.0, -30.0]), (windows(), [-40.0, -35.0, 10.0, 15.0])
    compare_cascade(student, ["indices"], *trials)


@case("cascade", "the survivors' scores", "The last stage is the best judge.", 2)
def last_scores(student: Student) -> None:
    compare_cascade(student, ["scores"], (windows(), [-35.0, -30.0, 20.0]))


@case("cascade", "what each stage is asked", "Scoring a rejected window saves no time.", 4)
def work(student: Student) -> None:
    compare_cascade(student, ["calls"], (windows(), [-30.0, -40.0, 20.0]))


@case("cascade", "one survivor, none, and no windows", "Most photos end that way.", 2)
def nothing_left(student: Student) -> None:
    trials = (windows(1), [-60.0, -60.0]), (windows(), [-30.0, 5.0, 0.0]), (windows(0), [0.0])
    compare_cascade(student, ["indices", "scores", "calls"], *trials)


@case("cascade", "a score exactly at the threshold", "A window must beat it.")
def at_threshold(student: Student) -> None:
    boxes = torch.tensor([[10.0, 0, 60, 60], [20, 0, 60, 60], [30, 0, 60, 60]])
    compare_cascade(student, ["indices", "scores"], (boxes, [-30.0]))


case.inputs_unchanged("cascade", UNCHANGED)


# map


def in_grey(split: Split) -> tuple[list[Tensor], Tensor]:
    """The photos, at the size that the detector uses, and the (x, y) factors that shrank them."""
    greys = []
    for i in range(len(split)):
        image = split.image(i).convert("L")
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        greys.append(torch.from_numpy(np.array(image)))
    return greys, torch.tensor([grey.shape[::-1] for grey in greys]) / split.sizes


@functools.cache
def prepare() -> tuple[Split, Split]:
    train = load_split("train")
    target = target_class(train)
    return with_and_without(one_class(train, target)), one_class(load_split("val"), target)


@case(
    "map",
    "training and detecting with your code",
    "The pieces must work together.",
    seconds=400,
    libraries=True,
)
def trained(student: Student) -> None:
    train, all_val = prepare()
    train_photos, train_factors = in_grey(train)
    objects = train.objects.scaled(train_factors)

    def attempt(val: Split, quick: bool) -> None:
        val, _ = shuffled(val)
        photos, factors = in_grey(val)
        (found,) = student.run(probes.train_and_detect, (train_photos, objects, photos, quick))
        student.score(vars(as_detections(found, val).scaled(1 / factors)), val)

    part = all_val.subset(range(min(QUICK_PHOTOS, len(all_val))))
    part = all_val if part.objects.difficult.all() else part
    student.reach_pass_mark(lambda: attempt(part, True), lambda: attempt(all_val, False))
