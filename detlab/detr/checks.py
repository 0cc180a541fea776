"""The DETR lab's visible checks. Every example is small enough to work out on paper."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, tensor

from detlab.checks import Example, Exercise
from detlab.checks.examples import no_loops
from detlab.compare import floats
from detlab.watching import gradients

Function = Callable[..., Any]
LN2, LN3 = math.log(2), math.log(3)  # the sigmoid of ln 3 is 0.75
EVERY_PAIR = "Which axes of size 1 would let broadcasting form every pair at once?"


def without_padding(answer: Function, *arguments: Tensor) -> Any:
    """The result of `matching_cost`, with 0 in the columns that may hold anything."""
    _, _, true_labels, _, giou = arguments
    padding = true_labels[:, None] < 0
    cost = answer(*arguments)
    fits = isinstance(cost, Tensor) and cost.shape == giou.shape
    return cost.masked_fill(padding, 0) if fits else cost


# Exercise 1


def attention(
    what: str, inputs: Sequence[Any], expected: tuple, hint: str, *mistakes: tuple[tuple, str]
) -> Example:
    def results(pair: tuple) -> tuple:
        return tuple(map(floats, pair))

    arguments = dict(zip(["queries", "keys", "values", "bias"], map(floats, inputs), strict=True))
    known = [(results(wrong), hint) for wrong, hint in mistakes]
    return Example(what, arguments, results(expected), hint, known, tolerance=1e-3)


PAPER = [[1, 1, 1, 1]], [[0, 0, 0, 0], [1, 1, 0, 0]], [[0], [10]]
ON_PAPER = attention(
    "the example on paper",
    (*PAPER, [[0, 0]]),
    ([[7.3106]], [[0.2689, 0.7311]]),
    "The scores are 0 and 1. Do you return the mixed values first, then the weights?",
    (
        ([[8.808]], [[0.1192, 0.8808]]),
        "Your scores are 0 and 2. What is d, and whose length is it?",
    ),
    (([[10]], [[1, 1]]), "A query shares out its attention among the keys. Which axis is that?"),
)
ATTENTION = [
    ON_PAPER,
    attention(
        "a bias that makes up for the first key's lower score",
        (*PAPER, [[1, 0]]),
        ([[5]], [[0.5, 0.5]]),
        "Both scores should come to 1. Is the bias scaled? Does it come before the softmax?",
    ),
    attention(
        "a batch of two images, with one bias for both",
        ([[[LN3]], [[0]]], [[[0], [1]]] * 2, [[[4, 0], [0, 8]]] * 2, [0]),
        ([[[1, 6]], [[2, 4]]], [[[0.25, 0.75]], [[0.5, 0.5]]]),
        "There may be any number of leading axes. Do you count axes from the end?",
    ),
    attention(
        "very large scores",
        ([[20]], [[20], [10]], [[1], [2]], [0]),
        ([[1]], [[1, 0]]),
        "The exponential of 400 does not fit in a float. Which torch function copes with that?",
    ),
    replace(
        ON_PAPER,
        what="backpropagation: do the queries, keys and values each get a gradient?",
        expected=[True, True, True],
        hint="Do you leave autograd through `.detach()`, `.data` or NumPy?",
        call=lambda answer, *x: [bool(grad.any()) for grad in gradients(answer, *x)[:3]],
    ),
]


# Exercise 2

WIDE = [0.5, 0.5, 0.4, 0.2]
PRIOR = [
    Example(
        "the example on paper",
        {"boxes": floats([WIDE]), "cells": floats([[0.5, 0.5], [0.7, 0.5], [0.5, 0.7]])},
        floats([[0, -0.5, -2]]),
        "Measure each distance in units of the box's own size along that axis, then square it.",
        [
            (
                floats([[0, -2, -0.5]]),
                "This box is wide. Which size goes with x, and which with y?",
            ),
            (floats([[0, 0.5, 2]]), "Should a cell far from the box get more attention, or less?"),
            (floats([[0, -0.5, -2]]).exp(), "The softmax will exponentiate it. What is a bias?"),
        ],
    ),
    Example(
        "two images with one box each, and one cell",
        {"boxes": floats([[WIDE], [[0.2, 0.1, 0.1, 0.2]]]), "cells": floats([[0.3, 0.5]])},
        floats([[[-0.5]], [[-10]]]),
        "Leading axes pass through, and axes of size 1 stay. Do you index with `...`?",
        tolerance=1e-4,
    ),
    no_loops(
        "boxes or cells",
        (torch.ones(2, 2, 4), torch.ones(2, 2)),
        (torch.ones(30, 30, 4), torch.ones(30, 2)),
        EVERY_PAIR,
    ),
]


# Exercises 3 and 4

LARGE, CORNER = [0.5, 0.5, 0.8, 0.4], [0.1, 0.1, 0.2, 0.2]


def scene(logits: Any, boxes: Any, labels: Any, true_boxes: Any, giou: Any) -> dict[str, Tensor]:
    return {
        "logits": floats(logits),
        "boxes": floats(boxes),
        "true_labels": tensor(labels),
        "true_boxes": floats(true_boxes),
        "giou": floats(giou),
    }


def ones(n: int) -> tuple:
    labels = torch.ones(n, n, dtype=torch.int64)
    return (
        torch.ones(n, n, 2),
        torch.ones(n, n, 4),
        labels,
        torch.ones(n, n, 4),
        torch.ones(n, n, n),
    )


TWO_IMAGES = scene(
    [[[LN3, -LN3], [0, LN3]], [[-LN3, 0], [LN3, -LN3]]],
    [[WIDE, LARGE]] * 2,
    [[1, 0], [0, -1]],
    [[WIDE, LARGE], [LARGE, [0, 0, 0, 0]]],
    [[[1, 0.25], [0.25, 1]], [[0.25, -0.8], [1, -0.5]]],
)
COST = [
    Example(
        "the example on paper",
        scene([[[0]]], [[WIDE]], [[0]], [[LARGE]], [[[0.25]]]),
        floats([[[-0.5]]]),
        "The three terms are -3, 3 and -0.5. Which of yours differs?",
        [
            (floats([[[-3.5]]]), "Your p is 1. Do the classes compete, or has each its own score?"),
            (floats([[[2.5]]]), "Your p is 0. What turns a logit into a probability?"),
            (floats([[[-2.75]]]), "Is the L1 distance a mean of four differences, or their sum?"),
            (floats([[[0.5]]]), "Should a better overlap cost more, or less?"),
            (floats([[[1.5]]]), "The loss has 1 - GIoU. What does the cost's formula have?"),
        ],
    ),
    Example(
        "two images, the second with padding (whose column is shown as 0)",
        TWO_IMAGES,
        floats([[[-3.5, -2], [-2, -5]], [[1, 0], [-6.5, 0]]]),
        "Column j uses the logit of object j's class, in that image. And can -1 be used as an "
        "index in the function that you pick it with?",
        call=without_padding,
    ),
    no_loops("images, queries or objects", ones(2), ones(30), EVERY_PAIR),
]


def matching(what: str, cost: Any, labels: Any, expected: Any, hint: str) -> Example:
    arguments = {"cost": floats(cost), "true_labels": tensor(labels)}
    return Example(what, arguments, tensor(expected), hint)


MATCHING = [
    matching(
        "two queries and one object, of class 7",
        *([[[5], [-2]]], [[7]], [[-1, 0]]),
        "Each query gets the position of its object in the list, not its class, or else -1.",
    ),
    matching(
        "the example on paper",
        *([[[1, 2], [3, 9], [8, 7]]], [[0, 1]], [[1, 0, -1]]),
        "No query or object may be used twice, and it is the total that must be lowest.",
    ),
    matching(
        "one object and one column of padding",
        *([[[1, 0], [2, 9]]], [[0, -1]], [[0, -1]]),
        "If the solver sees the padding, it finds a query for that too. Which one would it take?",
    ),
    matching(
        "an image with no objects, and one with more objects than queries",
        *(
            [[[1, 2, 3], [4, 5, 6]], [[5, 4, 1], [2, 6, 3]]],
            [[-1] * 3, [4] * 3],
            [[-1, -1], [2, 0]],
        ),
        "Each image has its own number of objects. How many pairs does the solver return?",
    ),
]


# Exercise 5

PAIR = scene([[[0], [0]]], [[CORNER, WIDE]], [[0]], [[LARGE]], [[[-0.4], [0.25]]])
PAIR |= {"assigned": tensor([[-1, 0]])}
APART = scene([[[LN3]]], [[CORNER]], [[0]], [[WIDE]], [[[-0.7]]]) | {"assigned": tensor([[0]])}
LOSS = [
    Example(
        "the example on paper",
        PAIR,
        floats(4 * LN2 + 4.5),
        "The three terms are 2.77, 3 and 1.5. Which of yours differs?",
        [
            (floats(2 * LN2 + 4.5), "Is the BCE summed, over the unmatched query's logits too?"),
            (
                floats(4 * LN2 + 2.25),
                "Is the L1 distance a mean of four differences, or their sum?",
            ),
            (floats(2 * LN2 + 2.25), "What does P count: queries, or matched pairs?"),
        ],
    ),
    Example(
        "a pair whose boxes are apart, with p = 0.75",
        APART,
        floats(4 * LN2 + 5 + 3.4),
        "A target is a probability. Which of the two uses of GIoU may be negative?",
    ),
    Example(
        "two images with three pairs between them",
        TWO_IMAGES | {"assigned": tensor([[1, 0], [-1, 0]])},
        floats(6.1735),
        "A query's target sits at its own object's class, and equals their GIoU. Is P counted "
        "over the whole batch?",
        tolerance=1e-4,
    ),
    Example(
        "an image with no objects, and one very confident query",
        scene([[[50]]], [[WIDE]], [[-1]], [[[0] * 4]], [[[-0.8]]]) | {"assigned": tensor([[-1]])},
        floats(100),
        "What do you divide by when there are no pairs? And the sigmoid of 50 rounds to 1: "
        "which form of the BCE never takes the logarithm of 0?",
    ),
    Example(
        "backpropagation: the gradients of the logits, of the boxes' w and h, and of giou",
        PAIR | {"logits": floats([[[0], [LN3]]])},
        {
            "logits": floats([[[1], [1]]]),
            "boxes": floats([[[0, 0], [-5, -5]]]),
            "giou": floats([[[0], [-2]]]),
        },
        "GIoU appears twice, in the box term and in the target. Which one should carry a gradient?",
        call=lambda answer, *x: loss_gradients(gradients(answer, *x)),
    ),
]


def loss_gradients(found: list[Tensor]) -> dict[str, Tensor]:
    """Of the boxes, only w and h: x and y are exactly right, where L1 has no one gradient."""
    logits, boxes, _, giou = found
    return {"logits": logits, "boxes": boxes[..., 2:], "giou": giou}


EXERCISES = [
    Exercise("attention", "attend", ATTENTION),
    Exercise("prior", "spatial_prior", PRIOR),
    Exercise("cost", "matching_cost", COST),
    Exercise("matching", "hungarian_match", MATCHING, on_gpu=False),
    Exercise("loss", "set_loss", LOSS),
]
