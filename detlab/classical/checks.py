"""The visible checks of the `classical` lab. Every example can be worked out on paper."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from detlab.checks import Example, Exercise
from detlab.checks.examples import no_loops
from detlab.classical.pictures import draw_windows_example
from detlab.classical.templates import edge_filters
from detlab.watching import gradients

floats = partial(torch.tensor, dtype=torch.float32)
indices = partial(torch.tensor, dtype=torch.int64)


def windows(what: str, values: tuple, expected: Tensor, hint: str, *mistakes: tuple) -> Example:
    arguments = dict(zip(["width", "height", "step", "shape"], values, strict=True))
    return Example(what, arguments, expected, hint, mistakes, picture=draw_windows_example)


PLACES = "A shape is (columns, rows). In how many places do 2 cells fit into 2, or 1 into 1?"
WINDOWS = [
    windows(
        "a window that just fits",
        (20, 10, 10.0, (2, 1)),
        floats([[[0, 0, 20, 10]]]),
        "A shape is (columns, rows) of cells, and the corners are in pixels.",
        *((torch.empty(rows, columns, 4), PLACES) for rows, columns in [(1, 0), (0, 1), (0, 0)]),
    ),
    windows(
        "the example on paper",
        (35, 20, 10.0, (2, 1)),
        floats([[[0, 0, 20, 10], [10, 0, 30, 10]], [[0, 10, 20, 20], [10, 10, 30, 20]]]),
        "Only whole cells count. Which of x and y changes along a row?",
    ),
    windows(
        "a step of 2.5 pixels",
        (9, 5, 2.5, (2, 2)),
        floats([[[0, 0, 5, 5], [2.5, 0, 7.5, 5]]]),
        "Corners are continuous. Is anything rounded, other than the number of cells?",
    ),
    windows(
        "a window that is far too high",
        (30, 10, 10.0, (2, 4)),
        torch.empty(0, 2, 4),
        "There are two places across and none down. What does your count of rows come to?",
    ),
    no_loops(
        "windows",
        (20, 20, 10.0, (1, 1)),
        (400, 400, 10.0, (1, 1)),
        "Can one operation make all the x?",
    ),
]


def histogram(
    what: str,
    images: list,
    directions: int,
    cell: int,
    expected: Tensor,
    hint: str,
    mistakes: Sequence[tuple[Tensor, str]] = (),
) -> Example:
    filters = edge_filters(directions)
    arguments = {"images": floats(images)[:, None], "filters": filters, "cell": cell}
    # The root turns a rounding error of 1e-6 into one of 1e-3.
    return Example(what, arguments, expected, hint, mistakes, tolerance=3e-3)


def cells(directions: int, *images: dict[int, list[float]]) -> Tensor:
    """Features for one row of cells in each image: 0, except in the directions that are listed."""
    columns = len(next(iter(images[0].values())))
    return floats([[[image.get(d, [0] * columns)] for d in range(directions)] for image in images])


EDGE = [[0, 1], [0, 1]]
HOG = [
    histogram(
        "the example on paper",
        *([EDGE], 4, 2, cells(4, {0: [1]})),
        "Only direction 0 should vote. What lies beyond the image's border? And what becomes of "
        "a negative response?",
        [(cells(4, {0: [1.7305]}), "This cell has no neighbours. What does e's mean divide by?")],
    ),
    histogram(
        "the same edge with 8 directions",
        *([EDGE], 8, 2, cells(8, {0: [1]})),
        "Directions 1 and 7 respond with cos 45° = 0.71. What should be left of that in layer 2?",
    ),
    histogram(
        "a slope that is 3 times as steep rightwards as downwards",
        *([[[0, 0.75], [0.25, 1]]], 4, 2, cells(4, {0: [0.974], 1: [0.562]})),
        "Here h is (0.75, 0.25, 0, 0), and e is 0.625. Over which axis is e summed?",
        [(cells(4, {0: [0.948], 1: [0.316]}), "Count the square roots in layer 4.")],
    ),
    histogram(
        "a very faint edge",
        *([[[0, 0.02], [0, 0.02]]], 8, 2, cells(8, {0: [0.841]})),
        "Here h should be 0.02, so its size matters. Is it a mean of the votes, with their "
        "divisor? And how does the 0.02 enter layer 4?",
    ),
    histogram(
        "a strong edge, a weak edge and a blank, with one column left over",
        [[[0, 0.8, 0.8, 1, 1, 1, 1]] * 2],
        *(4, 2, cells(4, {0: [1.171, 0.648, 0]})),
        "In direction 0, h is (0.8, 0.2, 0). Which cells are around the first, and around the "
        "second? How many does each mean divide by?",
    ),
    histogram(
        "two images, one of them darker to the right",
        *([EDGE, [[0.5, 0], [0.5, 0]]], 8, 2, cells(8, {0: [1]}, {4: [1]})),
        "One image must not affect another. Over which axis are the maximum and the sum taken?",
    ),
    no_loops(
        "images, cells or pixels",
        (torch.ones(1, 1, 2, 2), edge_filters(4), 2),
        (torch.ones(30, 1, 60, 60), edge_filters(4), 2),
        "Each layer is a few operations on the whole batch.",
    ),
]


def svm(what: str, values: tuple, expected: Any, hint: str, **options: Any) -> Example:
    *tensors, C = values
    names = ["weights", "bias", "features", "labels"]
    arguments = dict(zip(names, map(floats, tensors), strict=True))
    return Example(what, {**arguments, "C": C}, expected, hint, **options)


ON_PAPER = [2], -1, [[3], [1]], [1, -1], 0.5
SVM = [
    svm(
        "an example far beyond its margin",
        ([3, 4], 0, [[1, 1]], [1], 1.0),
        floats(12.5),
        "This example costs nothing, so only the weights count. How much?",
    ),
    svm(
        "the example on paper",
        ON_PAPER,
        floats(4),
        "The examples score 5 and 1. How far is each from where its label wants it?",
        mistakes=[
            (floats(3), "Is the shortfall squared? Are the examples summed, or averaged?"),
            (floats(4.5), "Which of the parameters are penalised for their size?"),
        ],
    ),
    svm(
        "two examples on the right side, but inside the margin",
        ([1, 0], 0, [[0.5, 7], [-0.5, 7]], [1, -1], 4.0),
        floats(2.5),
        "The right sign is not enough: each falls short by 0.5. What does C multiply?",
    ),
    svm(
        "the gradients of the weights and the bias",
        ON_PAPER,
        [floats([4]), floats(2)],
        "`item`, `detach` and `torch.tensor` all cut a value off from its gradient.",
        call=lambda answer, *values: gradients(answer, *values)[:2],
    ),
]


def mining(
    what: str, scores: list, overlaps: Any, expected: list[int], hint: str, most: int = 5
) -> Example:
    arguments = {"scores": floats(scores), "overlaps": torch.as_tensor(overlaps).float()}
    return Example(what, {**arguments, "max_iou": 0.25, "most": most}, indices(expected), hint)


MINING = [
    mining(
        "a car, two false alarms and an easy window",
        *([2, -0.5, 0.7, -1.5], [[0.8], [0], [0.1], [0]], [2, 1]),
        "Which scores cost the SVM something? And do your indices count all the windows, or only "
        "those that you kept?",
    ),
    mining(
        "a photo with two cars",
        *([3, 2, 1], [[0.9, 0], [0, 0.4], [0.2, 0.2]], [2]),
        "A window on one car is far from the other. Is it background?",
    ),
    mining(
        "a photo with no car",
        *([0, 1], torch.empty(2, 0), [1, 0]),
        "Every window here is background. No values have no maximum, but are they all small?",
    ),
    mining(
        "a limit of one window",
        *([3, 1, 2], [[0.9], [0], [0]], [2]),
        "Does the limit apply to the windows that you look at, or to those that you return?",
        most=1,
    ),
    mining(
        "a score of exactly -1, and an IoU of exactly max_iou",
        *([-1, 1, 0], [[0], [0.25], [0]], [2]),
        "Both comparisons are strict.",
    ),
    mining("a limit of 0", [1], [[0]], [], "0 is a limit like any other.", most=0),
    mining("no windows", [], torch.empty(0, 1), [], "An empty result is still int64, of one axis."),
]


def through_stages(answer: Callable[..., Any], table: Tensor, thresholds: list[float]) -> Any:
    """Stage s gives window n the score `table[s, n]`. The result, and what each stage was asked."""
    asked: list[str] = []

    def stage(number: int, boxes: Tensor) -> Tensor:
        which = boxes[:, 0].long()
        asked.append(f"stage {number} about {which.tolist()}")
        return table[number, which]

    boxes = torch.arange(table.shape[1])[:, None] + floats([0, 0, 1, 1])
    result = answer(boxes, [partial(stage, number) for number in range(len(table))], thresholds)
    return {"what it returned": result, "what it asked": ", ".join(asked)}


def staged(
    what: str, table: list, thresholds: list, kept: list[int], asked: list, hint: str
) -> Example:
    expected = {
        "what it returned": (indices(kept), floats(table)[-1, kept]),
        "what it asked": ", ".join(f"stage {s} about {which}" for s, which in enumerate(asked)),
    }
    arguments = {"scores[stage, window]": floats(table), "thresholds": thresholds}
    return Example(what, arguments, expected, hint, call=through_stages)


CASCADE = [
    staged(
        "one stage",
        *([[1, 0, 3]], [0], [0, 2], [[0, 1, 2]]),
        "Return the survivors' indices and their scores. Does a score at the threshold survive?",
    ),
    staged(
        "the example on paper",
        *([[1, -2, 3], [-1, 9, 5]], [0, 0], [2], [[0, 1, 2], [0, 2]]),
        "The second stage must see only the survivors. Its second answer is then about which row "
        "of `boxes`?",
    ),
    staged(
        "three stages with different thresholds",
        [[0, 2, 2, 2], [9, -3, -1, -1], [9, 9, 6, 7]],
        *([1, -2, 5], [2, 3], [[0, 1, 2, 3], [1, 2, 3], [2, 3]]),
        "Each stage has its own threshold, and the windows keep their order.",
    ),
    staged(
        "a first stage that rejects everything",
        *([[-1, -1], [5, 5]], [0, 0], [], [[0, 1]]),
        "With no window left, what is there to ask the next stage?",
    ),
    staged("no windows", [[]], [0], [], [], "No stage is called, and both results are empty."),
]

EXERCISES = [
    Exercise("windows", "sliding_windows", WINDOWS, on_gpu=False),
    Exercise("hog", "hog", HOG),
    Exercise("svm", "svm_loss", SVM),
    Exercise("mining", "hard_negatives", MINING, on_gpu=False),
    Exercise("cascade", "cascade", CASCADE, on_gpu=False),
]
