"""The two-stage lab's visible checks. Every example is small enough to work out on paper."""

from collections.abc import Sequence
from math import e, log
from typing import Any

import torch
from torch import tensor

from detlab.checks import Example, Exercise
from detlab.checks.examples import no_loops
from detlab.compare import floats
from detlab.watching import gradients

Mistakes = Sequence[tuple[Any, str]]


def example(
    what: str, expected: Any, hint: str, mistakes: Mistakes = (), **arguments: Any
) -> Example:
    """Lists become float tensors."""
    arguments = {name: floats(x) if isinstance(x, list) else x for name, x in arguments.items()}
    return Example(what, arguments, floats(expected), hint, [(floats(x), h) for x, h in mistakes])


# Exercises 1 and 2 walk between the same regions, boxes and offsets, in opposite directions.

REGION = [0, 0, 4, 2]
MOVED, SHIFT = [1, 1, 5, 3], [0.25, 0.5, 0, 0]
GROWN, STRETCH = [-2, 0.5, 6, 1.5], [0, 0, log(2), -log(2)]
BOTH, OFFSETS = [2, 0, 4, 4], [0.25, 0.5, -log(2), log(2)]
AXES = "Any number of axes may come first. Do you count axes from the front or from the back?"
EMPTY = "There may be no rows. Slicing copes with that, but a size of -1 in a reshape may not."
AT_ONCE = "Training needs thousands at every step. Let each operation work on all of them at once."
MANY = floats([REGION] * 40), floats([REGION] * 40)

ENCODE = [
    example(
        "a box that has only moved",
        [SHIFT],
        "The centre moves by (1, 1), and the region is 4 wide and 2 high.",
        [
            ([[1, 1, 0, 0]], "That shift is in pixels. What should it be measured in?"),
            ([[-0.25, -0.5, 0, 0]], "The offsets lead from the region to the box. Which is which?"),
            ([[0.25, 0.5, 1, 1]], "Equal sizes have a ratio of 1. What is done to that ratio?"),
        ],
        regions=[REGION],
        boxes=[MOVED],
    ),
    example(
        "a box twice as wide and half as high, around the same centre",
        [STRETCH],
        "Do you compare centres or corners? Is tw the log of the plain ratio of the widths?",
        [([[0, 0, 1, -1]], "Which base does the natural logarithm have?")],
        regions=[REGION],
        boxes=[GROWN],
    ),
    example(
        "a box that has moved and changed size",
        [OFFSETS],
        "The two differ in size now. Whose size is the shift measured in?",
        regions=[REGION],
        boxes=[BOTH],
    ),
    example(
        "the same pair, ten times smaller",
        [OFFSETS],
        "Offsets do not depend on the units. Do you add to the sizes, or clamp them?",
        regions=floats([REGION]) / 10,
        boxes=floats([BOTH]) / 10,
    ),
    example(
        "two leading axes", [[SHIFT, STRETCH]], AXES, regions=[[REGION] * 2], boxes=[[MOVED, GROWN]]
    ),
    example("no leading axis", SHIFT, AXES, regions=REGION, boxes=MOVED),
    example(
        "no boxes", torch.zeros(0, 4), EMPTY, regions=torch.zeros(0, 4), boxes=torch.zeros(0, 4)
    ),
    no_loops("boxes", (floats([REGION]), floats([MOVED])), MANY, AT_ONCE),
]

DECODE = [
    example(
        "offsets of 0",
        [REGION],
        "No shift and no stretch should give the region back, as corners.",
        [
            ([[2, 1, 4, 2]], "That is a centre and a size. What was asked for?"),
            ([[2, 1, 2, 1]], "A tw of 0 means the same width. What undoes a logarithm?"),
            ([[-2, -1, 6, 3]], "How far is it from a box's centre to its edge?"),
        ],
        regions=[REGION],
        offsets=[[0, 0, 0, 0]],
    ),
    example(
        "a shift alone",
        [MOVED],
        "tx is a share of the region's width, and ty of its height.",
        regions=[REGION],
        offsets=[SHIFT],
    ),
    example(
        "a stretch alone, over the image's edge",
        [GROWN],
        "The centre stays where it is. What undoes a natural logarithm?",
        [([[0, 0.5, 6, 1.5]], "Nothing is clipped here: a corner may be negative.")],
        regions=[REGION],
        offsets=[STRETCH],
    ),
    example(
        "a shift and a stretch",
        [BOTH],
        "Is the shift measured in the old size or in the new one?",
        regions=[REGION],
        offsets=[OFFSETS],
    ),
    example(
        "two leading axes",
        [[MOVED, GROWN]],
        AXES,
        regions=[[REGION] * 2],
        offsets=[[SHIFT, STRETCH]],
    ),
    example("no leading axis", MOVED, AXES, regions=REGION, offsets=SHIFT),
    example(
        "no boxes", torch.zeros(0, 4), EMPTY, regions=torch.zeros(0, 4), offsets=torch.zeros(0, 4)
    ),
    no_loops("boxes", (floats([REGION]), floats([SHIFT])), MANY, AT_ONCE),
]


# Exercise 3

MAP = floats([[[1, 2, 3, 4], [8, 7, 6, 5], [9, 10, 11, 12], [16, 15, 14, 13]]])
WHOLE = {"features": MAP, "regions": floats([[0, 0, 4, 4]]), "size": 2, "stride": 1}


def pooling(
    what: str, expected: Any, hint: str, mistakes: Mistakes = (), **changes: Any
) -> Example:
    return example(what, expected, hint, mistakes, **WHOLE | changes)


POOLING = [
    pooling(
        "a whole 4 × 4 map, in 2 × 2 bins",
        [[[[8, 6], [16, 14]]]],
        "Each bin is one quarter of the map. The result has shape (R, D, size, size).",
        [
            ([[[[4.5, 4.5], [12.5, 12.5]]]], "Those are the bins' means. What should a bin keep?"),
            ([[[[8, 16], [6, 14]]]], "Which comes first in the result: rows or columns?"),
        ],
    ),
    pooling(
        "the top right corner, with a stride of 10",
        [[[[3, 4], [6, 5]]]],
        "Regions are in pixels, and the map is in cells. Is x = 40 in the last cell, or past it?",
        [([[[[9, 10], [16, 15]]]], "A region gives x first. Which axis of the map is that?")],
        regions=[[20, 0, 40, 20]],
        stride=10,
    ),
    pooling(
        "a region whose edges cut through cells",
        [[[[7, 6], [10, 11]]]],
        "From 18 to 22, it touches cells 1 and 2. Which way is each edge rounded?",
        regions=[[18, 18, 22, 22]],
        stride=10,
    ),
    pooling(
        "five columns in two bins",
        [[[[9, 9], [9, 9]]]],
        "Both bins hold the middle column. Which way is a bin's start rounded, and which its end?",
        features=[[[3, 1, 9, 2, 7]]],
        regions=[[0, 0, 5, 1]],
    ),
    pooling(
        "a region inside one cell",
        [[[[7, 7], [7, 7]]]],
        "With one cell and two bins, each bin holds that cell.",
        regions=[[1.2, 1.2, 1.4, 1.4]],
    ),
    pooling(
        "two regions and two channels, one of them negative",
        [[[[16]], [[-1]]], [[[6]], [[-3]]]],
        "Each channel has its own maximum, which may be below 0.",
        features=torch.cat([MAP, -MAP]),
        regions=[[0, 0, 4, 4], [2, 0, 4, 2]],
        size=1,
    ),
    pooling(
        "no regions",
        torch.zeros(0, 1, 2, 2),
        "R may be 0, and `torch.stack` refuses an empty list.",
        regions=torch.zeros(0, 4),
    ),
    Example(
        "backpropagation, which must reach these cells",
        WHOLE,
        torch.isin(MAP, floats([8, 6, 16, 14])),
        "Each bin's winner should. `.item()`, `.detach()`, `.tolist()` and NumPy leave autograd.",
        call=lambda f, features, *rest: gradients(lambda x: f(x, *rest), features)[0] != 0,
    ),
]


# Exercise 4. There are two classes, so the label 2 is background.

SURE = [[50, 0, 0], [0, 50, 0], [0, 0, 50]]  # logits whose cross-entropy is 0, by label


def loss(
    what: str,
    expected: float,
    hint: str,
    mistakes: Mistakes = (),
    labels: Sequence[int] = (0,),
    **changes: Any,
) -> Example:
    perfect = {
        "logits": [SURE[label] for label in labels],
        "offsets": torch.zeros(len(labels), 2, 4),
        "labels": tensor(labels),
        "targets": torch.zeros(len(labels), 4),
    }
    return example(what, expected, hint, mistakes, **perfect | changes)


UNSURE = loss("", 0, "", logits=[[0, 0, 0]], targets=[[1, 2, 3, 4]]).arguments
LOSS = [
    loss(
        "a perfect box, and logits that lean the right way",
        log(e + 2) - 1,
        "Only the cross-entropy is left. Does it want logits or probabilities?",
        logits=[[1, 0, 0]],
    ),
    loss(
        "a small miss",
        0.125,
        "A miss of 0.5 is on the parabola.",
        [(0.125 / 4, "Are the four coordinates added up or averaged?")],
        targets=[[0.5, 0, 0, 0]],
    ),
    loss(
        "a large miss in each direction",
        2.5 + 1.5,
        "Misses of 3 and 2 are both on the straight part, whatever their sign.",
        [(5, "The line must meet the parabola at 1. How high is the parabola there?")],
        targets=[[3, -2, 0, 0]],
    ),
    loss(
        "wrong offsets for a class that the object does not have",
        0.5,
        "The object has the label 1. Which of its two rows of offsets counts?",
        labels=[1],
        offsets=[[[9, 9, 9, 9], [1, 0, 0, 0]]],
    ),
    loss(
        "one object and one background region",
        2.5 / 2,
        "The label 2 is background, since C is 2. Does it have a box to learn?",
        [(2.5, "What is the sum divided by: the number of objects, or of regions?")],
        labels=[0, 2],
        targets=[[3, 0, 0, 0], [7, 7, 7, 7]],
    ),
    loss(
        "only background",
        log(3),
        "The cross-entropy is averaged over all regions. What is the mean of no boxes at all?",
        labels=[2, 2],
        logits=[[0, 0, 0]] * 2,
    ),
    loss(
        "a very confident mistake",
        200,
        "exp(200) is too large for a float. Which PyTorch functions get around that?",
        logits=[[0, 200, 0]],
    ),
    Example(
        "backpropagation, which must reach the logits and the offsets",
        UNSURE,
        [True, True],
        "`.item()`, `.detach()`, `float(...)` and `torch.tensor(...)` all leave autograd behind.",
        call=lambda f, *arguments: [bool(x.any()) for x in gradients(f, *arguments)[:2]],
    ),
    no_loops(
        "regions",
        tuple(UNSURE.values()),
        tuple(torch.cat([x] * 40) for x in UNSURE.values()),
        AT_ONCE,
    ),
]


# Exercise 5

ONE_ANCHOR = {"H": 1, "W": 1, "stride": 10, "scales": floats([4]), "ratios": floats([1])}


def anchors(
    what: str, expected: Any, hint: str, mistakes: Mistakes = (), **changes: Any
) -> Example:
    return example(what, expected, hint, mistakes, **ONE_ANCHOR | changes)


ANCHORS = [
    anchors(
        "one square anchor",
        [[[[3, 3, 7, 7]]]],
        "It is 4 wide, around (5, 5). The result has shape (H, W, S * K, 4).",
        [
            ([[[[-2, -2, 2, 2]]]], "That is around the cell's corner. Where is its centre?"),
            ([[[[6, 6, 10, 10]]]], "The stride is 10 here. Where does yours come from?"),
            ([[[[1, 1, 9, 9]]]], "How far is it from a box's centre to its edge?"),
        ],
    ),
    anchors(
        "a ratio of 4",
        [[[[4, 1, 6, 9]]]],
        "It must be four times as high as it is wide, and its area must still be 16.",
        [([[[[1, 4, 9, 6]]]], "Is the ratio the width over the height, or the other way round?")],
        ratios=[4],
    ),
    anchors(
        "a grid of 2 rows and 3 columns",
        [[[[x, y, x + 4, y + 4]] for x in (3, 13, 23)] for y in (3, 13)],
        "The first axis is the row. Does a cell's x come from its row or from its column?",
        H=2,
        W=3,
    ),
    anchors(
        "two scales at two ratios",
        [[[[3, 3, 7, 7], [4, 1, 6, 9], [4, 4, 6, 6], [4.5, 3, 5.5, 7]]]],
        "Which changes from one anchor to the next: the scale or the ratio? Is anything rounded?",
        scales=[4, 2],
        ratios=[1, 4],
    ),
    anchors(
        "an anchor larger than the image",
        [[[[-5, -5, 15, 15]]]],
        "Anchors are not clipped: a corner may be negative.",
        scales=[20],
    ),
    no_loops("cells", tuple(ONE_ANCHOR.values()), (30, 30, 10, floats([4]), floats([1])), AT_ONCE),
]

EXERCISES = [
    Exercise("encode", "encode_offsets", ENCODE),
    Exercise("decode", "decode_offsets", DECODE),
    Exercise("pooling", "roi_pool", POOLING, on_gpu=False),
    Exercise("loss", "multitask_loss", LOSS),
    Exercise("anchors", "make_anchors", ANCHORS, on_gpu=False),
]
