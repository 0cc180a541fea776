"""The lab's visible checks. Every example is small enough to work out on paper."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from detlab.checks import Example, Exercise
from detlab.checks.examples import no_loops
from detlab.compare import floats
from detlab.watching import gradients

LEAVES_AUTOGRAD = "`.item()`, `.data`, `.detach()` and `torch.tensor(...)` leave autograd behind."


def grid(rows: list) -> Tensor:
    """One image with one channel."""
    return floats([[rows]])


# Exercise 1

MERGE = [
    Example(
        "one coarse cell over four fine ones",
        {"levels": [grid([[1, 2], [3, 4]]), grid([[10]])]},
        grid([[11, 12], [13, 14]]),
        "The finest level comes first, and the result has its shape. What does each cell gain?",
    ),
    Example(
        "two coarse cells over four fine ones",
        {"levels": [grid([[0, 0, 0, 0]]), grid([[0, 8]])]},
        grid([[0, 2, 6, 8]]),
        "Only the width doubles here. Where does your target size come from?",
        [
            (grid([[0, 0, 8, 8]]), "That repeats the nearest cell. Which mode blends neighbours?"),
            (grid([[0, 8 / 3, 16 / 3, 8]]), "That lines up the corner cells' centres. Should it?"),
        ],
    ),
    Example(
        "a fine grid that is not twice the coarse one",
        {"levels": [torch.ones(2, 3, 3, 5), torch.ones(2, 3, 2, 3)]},
        torch.full((2, 3, 3, 5), 2.0),
        "A backbone rounds up when it halves an odd size. Where does your target size come from?",
    ),
    Example(
        "three levels",
        {"levels": [grid([[1] * 8]), grid([[0, 0, 0, 0]]), grid([[0, 8]])]},
        grid([[1, 1.5, 2.5, 4, 6, 7.5, 8.5, 9]]),
        "Does the coarsest level pass through the middle one on its way down?",
    ),
    Example("a single level", {"levels": [grid([[5]])]}, grid([[5]]), "What is there to add?"),
    Example(
        "backpropagation: what gradient does each level get?",
        {"fine": grid([[1]]), "coarse": grid([[2]])},
        [grid([[1]]), grid([[1]])],
        LEAVES_AUTOGRAD,
        call=lambda f, *levels: gradients(lambda *x: f(list(x)), *levels),
    ),
]


# Exercise 2

DISTANCES = [
    Example(
        "the box in the picture",
        {"points": floats([[4, 4]]), "distances": floats([[[1, 2, 4, 2]]])},
        floats([[[3, 2, 8, 6]]]),
        "The order is left, top, right, bottom, and y grows downwards. Which sides lie before "
        "the point, and which after it?",
        [(floats([[[1, 1, 1, 1]]]), "Nothing is clipped here: a corner may lie anywhere.")],
    ),
    Example(
        "two images with two cells each, and boxes that leave the image",
        {
            "points": floats([[0.25, 0.5], [0.75, 0.5]]),
            "distances": floats([[[0.5, 0, 0, 0], [0, 0.25, 0.5, 0]], [[0, 0, 0, 1]] * 2]),
        },
        floats(
            [
                [[-0.25, 0.5, 0.25, 0.5], [0.75, 0.25, 1.25, 0.5]],
                [[0.25, 0.5, 0.25, 1.5], [0.75, 0.5, 0.75, 1.5]],
            ]
        ),
        "Every image has the same points, and nothing is clipped.",
    ),
    Example(
        "backpropagation: what gradient does each distance get?",
        {"points": floats([[4, 4]]), "distances": floats([[[1, 2, 4, 2]]])},
        [floats([[[-1, -2, 3, 4]]])],
        LEAVES_AUTOGRAD,
        call=lambda f, points, distances: gradients(lambda x: f(points, x), distances),
    ),
]


# Exercise 3


def giou(what: str, a: list, b: list, loss: list, hint: str, *mistakes: tuple) -> Example:
    arguments = {"boxes": floats(a).reshape(-1, 4), "targets": floats(b).reshape(-1, 4)}
    known = [(floats([value]), why) for value, why in mistakes]
    return Example(what, arguments, floats(loss), hint, known, tolerance=1e-4)


SQUARE = [0, 0, 2, 2]
GIOU = [
    giou(
        "two boxes that overlap",
        *([SQUARE], [[1, 1, 4, 3]], [41 / 36]),
        "They share 1, cover 9, and their hull is 4 × 3. The result has one loss for each pair.",
        (8 / 9, "That is 1 − IoU. How much of the hull do the boxes leave empty?"),
        (-5 / 36, "That is the GIoU itself, which is higher for better boxes. And a loss?"),
        (11 / 9, "The empty part is a share of which area?"),
    ),
    giou(
        "two boxes that do not touch",
        *([SQUARE], [[3, 3, 5, 5]], [42 / 25]),
        "What happens when the overlap's width and its height are both negative?",
    ),
    giou(
        "two pairs",
        *([SQUARE, [-2, 0, 0, 2]], [SQUARE, [-2, 0, 2, 2]], [0, 0.5]),
        "Row i meets row i only, and nothing is averaged. Coordinates may be negative.",
    ),
    giou(
        "two small boxes",
        *([[0, 0, 0.1, 0.1]], [[0, 0, 0.1, 0.05]], [0.5]),
        "Boxes are fractions of the image here. Does your guard against 0 / 0 change the result?",
    ),
    giou("no pairs", [], [], [], "A batch may have no positives. What shape has the result?"),
    Example(
        "backpropagation: the gradient of a box that lies to the left of its target",
        {"boxes": floats([[0, 1, 1, 2]]), "targets": floats([[3, 0, 5, 3]])},
        floats([[-2 / 75, 1 / 15, -1 / 15, -1 / 15]]),
        f"Here the gradient comes through the hull and the union. {LEAVES_AUTOGRAD}",
        call=lambda f, *pair: gradients(f, *pair)[0],
    ),
]


# Exercise 4. Four cells in a row, whose centres are at x = 0.5, 1.5, 2.5 and 3.5.

POINTS = [[x + 0.5, 0.5] for x in range(4)]
WHOLE, PADDING = [0, 0, 4, 1], [0, 0, 0, 0]
RISING = [0.1, 0.2, 0.3, 0.4]


def assign(
    what: str, truth: list, alignment: list, k: int, owner: list, hint: str, overlap: Any = None
) -> Example:
    """One image."""
    arguments = {
        "points": floats(POINTS),
        "truth": floats([truth]),
        "alignment": floats([alignment]),
        "overlap": floats([overlap or alignment]),
        "k": k,
    }
    return Example(what, arguments, torch.tensor([owner]), hint)


def many(images: int, objects: int) -> tuple:
    values = torch.linspace(0.1, 0.9, images * objects * 4).reshape(images, objects, 4)
    return floats(POINTS), floats(WHOLE).repeat(images, objects, 1), values, values, 2


ASSIGN = [
    assign(
        "one object that covers every cell",
        *([WHOLE], [[0.1, 0.4, 0.3, 0.2]], 2, [-1, 0, 0, -1]),
        "The object picks its k best cells by alignment. What do the other cells get?",
        overlap=[[0.9, 0.5, 0.5, 0.9]],
    ),
    assign(
        "an object whose best cells lie outside it",
        *([[0, 0, 3, 1]], [RISING], 2, [-1, 0, 0, -1]),
        "Which comes first: ruling out the cells outside, or taking the best k?",
    ),
    assign(
        "an object with fewer than k cells inside, one of them with alignment 0",
        *([[1, 0, 3, 1]], [[0.1, 0, 0.3, 0.4]], 3, [-1, 0, 0, -1]),
        "`topk` always returns k cells. Is each one a candidate? Is a candidate with 0 still one?",
    ),
    assign(
        "centres exactly on an object's edges",
        *([[0.5, 0, 2.5, 1], [0, 0.5, 4, 1]], [RISING, RISING], 3, [-1, 0, -1, -1]),
        "Is a point on the edge strictly inside? Do you test y as well as x?",
    ),
    assign(
        "two objects that pick the same cell",
        *([WHOLE, WHOLE], [[0.9, 0.8, 0.1, 0.2], [0.1, 0.3, 0.4, 0.2]], 2, [0, 1, 1, -1]),
        "Both pick cell 1. Which number settles that? And may an object win a cell that it did "
        "not pick?",
        overlap=[[0.5, 0.5, 0.9, 0.5], [0.9, 0.6, 0.5, 0.5]],
    ),
    assign(
        "a picked cell whose overlap is 0",
        *([PADDING, WHOLE], [RISING, RISING], 1, [-1, -1, -1, 1]),
        "Can your code tell 'picked, with overlap 0' from 'not picked'?",
        overlap=[[0] * 4] * 2,
    ),
    assign(
        "k larger than the number of cells",
        *([WHOLE], [RISING], 9, [0, 0, 0, 0]),
        "How many cells can `topk` return?",
    ),
    no_loops(
        "images or objects",
        *(many(1, 1), many(30, 30)),
        "It runs at every training step. Let broadcasting form a (B, M, N) mask at once.",
    ),
    replace(
        assign(
            "four equally good cells: how many of them does the object get?",
            *([WHOLE], [[0.5] * 4], 2, []),
            "Any k of them will do, but no more. Does a comparison with the k-th value pick k?",
        ),
        expected=2,
        call=lambda f, *arguments: int((f(*arguments) == 0).sum()),
    ),
]

EXERCISES = [
    Exercise("merge", "merge_levels", MERGE),
    Exercise("distances", "distances_to_boxes", DISTANCES),
    Exercise("giou", "giou_loss", GIOU),
    Exercise("assign", "assign", ASSIGN),
]
