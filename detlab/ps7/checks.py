"""PS7's visible checks. Every example is small enough to work out on paper."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn, tensor

from detlab.checks import CheckFailed, Example, Exercise
from detlab.checks.examples import no_loops
from detlab.compare import floats
from detlab.ps7.pictures import draw_iou_example, draw_nms_example, draw_proposal_example
from detlab.watching import gradients

Function = Callable[..., Any]


def has_gradient(function: Function, *arguments: Any) -> list[Tensor]:
    return [gradient != 0 for gradient in gradients(function, *arguments)]


# Exercise 1


class Fixed(nn.Module):
    """Stands in for `self.net`, with an output that we choose."""

    def __init__(self, output: Tensor):
        super().__init__()
        self.output, self.called = output, False

    def forward(self, features: Tensor) -> Tensor:
        self.called = True
        return self.output.clone()


def forward(cls: type, raw: Tensor, boxes: int, classes: int) -> Any:
    B, D, H, W = raw.shape
    network = cls(D + 1, classes, boxes)
    network.net = Fixed(raw)
    results = network.to(raw.device)(raw.new_zeros(B, D + 1, H, W))
    if not network.net.called:
        raise CheckFailed("never runs `self.net`. The features are its input, not its output.")
    if isinstance(results, tuple | list) and len(results) == 3:
        return dict(zip(["offsets", "confidence", "class_logits"], results, strict=True))
    return results


def fed_to_the_net(cls: type, features: Tensor) -> Tensor:
    network, seen = cls(6, 1, 1), []
    network.net = nn.Identity()
    network.net.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    network.to(features.device)(features.clone())
    return seen[0]


def prediction(what: str, B: int, H: int, W: int, hint: str, boxes: int = 2) -> Example:
    """An example whose every output differs, worked backwards from the result."""
    results = torch.linspace(0.1, 0.9, B * boxes * H * W * 5).reshape(B, boxes, H, W, 5)
    logits = torch.arange(B * 3.0 * H * W).reshape(B, 3, H, W)
    raw = [results[:, box, ..., k].logit() for box in range(boxes) for k in range(5)]
    expected = {
        "offsets": results[..., :4] - floats([0.5, 0.5, 0, 0]),
        "confidence": results[..., 4],
        "class_logits": logits,
    }
    arguments = {
        "self.net(features)": torch.cat([torch.stack(raw, dim=1), logits], dim=1),
        "self.num_boxes": boxes,
        "self.num_classes": 3,
    }
    mistakes = [
        (
            expected | {"offsets": results[..., :4]},
            "A centre must be able to move left and up. What range do tx and ty have?",
        ),
        (
            expected | {"offsets": results[..., :4] - 0.5},
            "A width cannot be negative. Which of the four offsets are shifted?",
        ),
        (
            expected | {"class_logits": logits.softmax(1)},
            "The loss applies the softmax itself. What does 'logits' ask for?",
        ),
    ]
    return Example(what, arguments, expected, hint, mistakes, call=forward)


PREDICTION = [
    prediction(
        "one image with one cell and one box",
        *(1, 1, 1),
        "The channels are tx, ty, tw, th, confidence, then the classes. Which go through a "
        "sigmoid, and how often?",
        boxes=1,
    ),
    prediction(
        "one cell with two boxes",
        *(1, 1, 1),
        "All five numbers of the first box come before any of the second's. When you split the "
        "channel axis in two, which of the new axes changes fastest?",
    ),
    prediction(
        "two images with a grid of 2 rows and 3 columns",
        *(2, 2, 3),
        "Reshaping keeps the numbers in the order they were in, so it can split an axis but "
        "cannot move one. Does each cell still hold its own numbers? Are H and W read from the "
        "input?",
    ),
    Example(
        "backpropagation: does each of the net's outputs get a gradient?",
        {"self.net(features)": torch.zeros(1, 6, 1, 1)},
        [torch.ones(1, 6, 1, 1, dtype=torch.bool)],
        "Do you leave autograd through `.data`, `.detach()` or `torch.tensor`?",
        call=lambda cls, raw: has_gradient(lambda x: forward(cls, x, 1, 1).values(), raw),
        problem="Some of them get none.",
    ),
    Example(
        "the question: does `self.net` get the features as they are?",
        {"features": torch.ones(1, 6, 2, 3)},
        torch.ones(1, 6, 2, 3),
        "The network's layers are given. Does `forward` add one of its own before `self.net`?",
        call=fed_to_the_net,
        problem="It does not: it gets other numbers.",
    ),
]


# Exercise 2


def proposals(
    what: str,
    grid: Any,
    offsets: Any,
    expected: Any,
    hint: str,
    mistakes: Sequence[tuple[Any, str]] = (),
) -> Example:
    return Example(
        what,
        {"grid": floats(grid), "offsets": floats(offsets)},
        floats(expected),
        hint,
        [(floats(wrong), hint) for wrong, hint in mistakes],
        picture=lambda got, grid, _: draw_proposal_example(got, floats(expected), grid),
    )


ONE_CELL = [[[0.5, 0.5]]]
PROPOSALS = [
    proposals(
        "one cell, whose box stays in the middle",
        ONE_CELL,
        [[[[[0, 0, 0.5, 0.2]]]]],
        [[[[[0.25, 0.4, 0.75, 0.6]]]]],
        "The box is 0.5 wide and 0.2 high, around (0.5, 0.5). Where are its corners?",
        [
            ([[[[[0, 0.3, 1, 0.7]]]]], "How far is it from a box's centre to its edge?"),
            ([[[[[0.5, 0.5, 0.5, 0.2]]]]], "That is a centre and a size. What was asked for?"),
            (
                [[[[[-1.25, -0.2, 2.25, 1.2]]]]],
                "This grid is 1 x 1. Where do your W and H come from?",
            ),
        ],
    ),
    proposals(
        "a box that moves left and down, over the image's edge",
        ONE_CELL,
        [[[[[-0.4, 0.1, 0.6, 0.2]]]]],
        [[[[[-0.2, 0.5, 0.4, 0.7]]]]],
        "Each of the four offsets has one job. Which moves the centre down?",
        [([[[[[0, 0.5, 0.4, 0.7]]]]], "Proposals are not clipped: a corner may be negative.")],
    ),
    proposals(
        "a grid of 1 row and 2 columns",
        [[[0.5, 0.5], [1.5, 0.5]]],
        [[[[[0, 0, 0.5, 0.5], [0.2, -0.1, 0.25, 1]]]]],
        [[[[[0, 0.25, 1, 0.75], [1.45, -0.1, 1.95, 0.9]]]]],
        "tw and th are fractions of the whole image. How many cells wide is it, and how many high?",
        [([[[[[0, 0.25, 1, 0.75], [0.45, 0.9, 0.95, 1.9]]]]], "Which of a centre's numbers is x?")],
    ),
    proposals(
        "two images with three boxes each",
        ONE_CELL,
        [[[[[0, 0, s, s]]] for s in sizes] for sizes in ([0.2, 0.4, 0.6], [0.8, 1, 0])],
        [
            [[[[lo, lo, 1 - lo, 1 - lo]]] for lo in lows]
            for lows in ([0.4, 0.3, 0.2], [0.1, 0, 0.5])
        ],
        "The grid has no axes for B and A. Which axes does broadcasting line up?",
    ),
    Example(
        "backpropagation: does each of the four offsets get a gradient?",
        {"grid": floats(ONE_CELL), "offsets": floats([[[[[0.1, 0.2, 0.3, 0.4]]]]])},
        [torch.ones(1, 1, 1, 1, 4, dtype=torch.bool)],
        "`.item()`, `.data`, `.detach()`, NumPy and `torch.tensor(...)` all leave autograd behind.",
        call=lambda f, grid, offsets: has_gradient(lambda x: f(grid, x), offsets),
        problem="Some of them get none.",
    ),
]


# Exercise 3


def iou(
    what: str, a: Any, b: Any, expected: Any, hint: str, mistakes: Sequence[tuple[Any, str]] = ()
) -> Example:
    return Example(
        what,
        {"boxes1": floats(a), "boxes2": floats(b)},
        floats(expected),
        hint,
        [(floats([[wrong]]), hint) for wrong, hint in mistakes],
        picture=draw_iou_example,
    )


CONTINUOUS = "These coordinates are continuous, not pixel numbers. How wide is 0 to 2?"
SQUARE = [0, 0, 2, 2]
IOU = [
    iou(
        "two boxes that overlap",
        *([SQUARE], [[1, 1, 4, 3]], [[1 / 9]]),
        "They share 1 unit of area, and together they cover 9. The result has shape (N, M).",
        [
            (1 / 10, "When you add the two areas, how often is the shared part counted?"),
            (1 / 7, "The two boxes differ in size. Does each one's area appear in your union?"),
            (1 / 11, "The two boxes differ in size. Does each one's area appear in your union?"),
            (4 / 17, CONTINUOUS),
            (4 / 6, CONTINUOUS),
        ],
    ),
    iou(
        "two boxes that do not touch",
        *([SQUARE], [[3, 3, 5, 5]], [[0]]),
        "What happens when the overlap's width and its height are both negative?",
    ),
    iou(
        "two boxes side by side",
        *([SQUARE], [[3, 0, 5, 2]], [[0]]),
        "What happens when only the overlap's width is negative?",
    ),
    iou(
        "a box that sticks out of the image",
        *([[-1, 0, 1, 2]], [SQUARE], [[1 / 3]]),
        "A negative coordinate is as good as any other. It is not padding, and is not clipped.",
    ),
    iou(
        "two boxes with no area",
        *([[1, 1, 1, 1]], [[1, 1, 1, 1]], [[0]]),
        "The union is empty. What is 0 / 0, and what would that do to a loss?",
    ),
    iou(
        "two small boxes",
        *([[0, 0, 0.5, 0.5]], [[0, 0, 0.5, 0.25]], [[0.5]]),
        "Areas may be well below 1. Does your guard against 0 / 0 change ordinary results?",
    ),
    iou(
        "2 boxes against 3",
        *([SQUARE, [0, 0, 1, 2]], [SQUARE, [1, 0, 3, 2], [0, 0, 4, 2]]),
        [[1, 1 / 3, 0.5], [0.5, 0, 0.25]],
        "Row i, column j compares boxes1[i] with boxes2[j]. Which new axis does each input need?",
    ),
    iou(
        "a batch of two images",
        *([[SQUARE], [[0, 0, 1, 2]]], [[SQUARE, [0, 0, 4, 2]], [SQUARE, [5, 5, 6, 6]]]),
        [[[1, 0.5]], [[0.5, 0]]],
        "Any number of axes may come first. Do you count axes from the front or from the back?",
    ),
    Example(
        "tensors with two batch axes, which `transpose` has swapped",
        {"boxes1": floats(SQUARE).repeat(3, 2, 2, 1).transpose(0, 1)}
        | {"boxes2": floats(SQUARE).repeat(3, 2, 1, 1).transpose(0, 1)},
        torch.ones(2, 3, 2, 1),
        "A transposed tensor is not laid out in order in memory. Which methods mind that?",
    ),
    Example(
        "an image with no objects",
        {"boxes1": floats([SQUARE]), "boxes2": torch.zeros(0, 4)},
        torch.zeros(1, 0),
        "M may be 0. Broadcasting copes with that, but a size of -1 in a reshape does not.",
    ),
    no_loops(
        "boxes",
        (floats([SQUARE] * 2),) * 2,
        (floats([SQUARE] * 30),) * 2,
        "Training compares millions of pairs. Let broadcasting form them all at once.",
    ),
]


# Exercise 4. The expected values are worked out by hand from the formulas in ps7_helpers.py.


def loss_examples(matches: type) -> list[Example]:
    """One image, one box a cell, three cells: a negative, a box to leave alone, a positive."""

    def example(what: str, expected: float, hint: str, **changes: Any) -> Example:
        perfect: dict[str, Any] = {"confidence": [0, 0, 0.75], "tx": 0, "logit": 50, "objects": 1}
        perfect |= changes
        offsets = floats([0, 0, 0.25, 0.25]).repeat(1, 1, 1, 3, 1)
        offsets[..., 2, 0] = perfect["tx"]
        offsets[..., :2, :2] = 0.3
        P = perfect["objects"]
        arguments = {
            "offsets": offsets,
            "confidence": floats([[[perfect["confidence"]]]]),
            "class_logits": floats([[[[9, 9, 0]], [[0, 0, perfect["logit"]]]]]),
            "matches": matches(
                positive=tensor([[[[False, False, P == 1]]]]),
                negative=tensor([[[[True, False, P == 0]]]]),
                target_confidence=floats([0.75])[:P],
                target_offsets=floats([[0, 0, 0.25, 0.25]])[:P],
                target_labels=tensor([1])[:P],
            ),
        }
        return Example(what, arguments, tensor(float(expected)), hint)

    examples = [
        example(
            "a perfect prediction",
            0,
            "Only the third cell holds an object. Which boxes does each loss get, and in what "
            "shape? The docstrings in ps7_helpers.py say. `class_loss` takes raw logits.",
        ),
        example(
            "a positive box whose confidence is 0.5 too low",
            1.25,
            "The confidence loss alone is 0.25 here. What is its weight?",
            confidence=[0, 0, 0.25],
        ),
        example(
            "a negative box with confidence 0.4",
            0.4,
            "The confidence loss alone is 0.08 here. Does it get the negative boxes?",
            confidence=[0.4, 0, 0.75],
        ),
        example(
            "a confident box that is neither positive nor negative",
            0,
            "Is 'negative' the same as 'not positive'?",
            confidence=[0, 0.9, 0.75],
        ),
        example(
            "a positive box whose centre is 0.5 off",
            0.75,
            "The box loss alone is 0.25 here. What is its weight?",
            tx=0.5,
        ),
        example(
            "a positive cell that cannot decide between two classes",
            math.log(2),
            "The class loss alone is log 2 = 0.693 here. What is its weight?",
            logit=0.0,
        ),
        example(
            "an image with no objects",
            0.4,
            "P is 0, but the negatives still count. The three losses cope with empty tensors.",
            confidence=[0.4, 0, 0],
            objects=0,
        ),
    ]
    shared_cell = Example(
        "two positive boxes in one cell, which cannot decide between two classes",
        {
            "offsets": torch.full((1, 2, 1, 1, 4), 0.25),
            "confidence": torch.ones(1, 2, 1, 1),
            "class_logits": torch.zeros(1, 2, 1, 1),
            "matches": matches(
                positive=torch.ones(1, 2, 1, 1, dtype=torch.bool),
                negative=torch.zeros(1, 2, 1, 1, dtype=torch.bool),
                target_confidence=torch.ones(2),
                target_offsets=torch.full((2, 4), 0.25),
                target_labels=tensor([0, 1]),
            ),
        },
        tensor(math.log(2)),
        "P is 2, so the class loss needs two rows of logits, though there is only one cell.",
    )
    wrong_everywhere = example("", 0, "", confidence=[0.4, 0, 0.25], tx=0.5, logit=0.0)
    backward = Example(
        "backpropagation: do offsets, confidence and class_logits each get a gradient?",
        wrong_everywhere.arguments,
        [True, True, True],
        "`.item()`, `.detach()`, `float(...)` and `torch.tensor(...)` all leave autograd behind.",
        call=lambda f, *arguments: [bool(x.any()) for x in has_gradient(f, *arguments)],
        problem="At least one of them gets none.",
    )
    return [*examples, shared_cell, backward]


# Exercise 5


def nms(
    what: str,
    boxes: Any,
    expected: list[int],
    hint: str,
    scores: Sequence[float] = (0.9, 0.8, 0.7),
    **options: Any,
) -> Example:
    arguments = {"boxes": floats(boxes).reshape(-1, 4), "scores": floats(scores[: len(boxes)])}
    return Example(
        what,
        arguments | options,
        tensor(expected, dtype=torch.int64),
        hint,
        call=lambda f, boxes, scores, *_: f(boxes, scores, **options),
        picture=draw_nms_example,
    )


APART = [SQUARE, [3, 0, 5, 2], [6, 0, 8, 2]]
NMS = [
    nms("one box", [SQUARE], [0], "The result is a tensor of indices: int64, of shape (K,)."),
    nms(
        "the same box twice",
        [SQUARE] * 2,
        [0],
        "Their IoU is 1. Which is taken first, and what happens to the other?",
    ),
    nms(
        "the same box three times",
        *([SQUARE] * 3, [0]),
        "One kept box may remove several. Do you change a list while looping over it, or does "
        "a `squeeze` drop an axis that you need?",
    ),
    nms(
        "three separate boxes",
        *(APART, [1, 2, 0]),
        "The indices refer to the boxes as they were given, and are listed by falling score.",
        scores=[0.2, 0.9, 0.5],
    ),
    nms(
        "a small box inside a large one",
        *([[0, 0, 1, 1], [0, 0, 3, 3]], [0, 1]),
        "Their IoU is 1/9. Does each box's own area go into the union?",
    ),
    nms(
        "two boxes whose IoU is exactly the threshold, 0.5",
        *([SQUARE, [0, 0, 2, 1]], [0, 1]),
        "Read the rule again: is a box dropped at the threshold, or only above it?",
    ),
    nms(
        "a chain: 0 overlaps 1, and 1 overlaps 2",
        *([[0, 0, 4, 2], [1, 0.1, 5, 2.1], [2, 0.2, 6, 2.2]], [0, 2]),
        "Can a box that has been dropped still remove others?",
    ),
    nms(
        "a lower threshold",
        *([SQUARE, [1, 0, 3, 2]], [0]),
        "Their IoU is 1/3. Do you use the threshold that you were given?",
        iou_threshold=0.25,
    ),
    nms("topk=1", APART, [0], "Do you stop at `topk` boxes, even if that is 1?", topk=1),
    nms(
        "topk=2, where the second best box is dropped",
        *([SQUARE, SQUARE, APART[1]], [0, 2]),
        "Does topk count the boxes that you look at, or those that you keep?",
        topk=2,
    ),
    nms("topk=0", APART, [], "0 is a limit and None is not, though both are false.", topk=0),
    nms(
        "a box with no area",
        *([[1, 1, 1, 1]], [0]),
        "Its IoU with itself is 0. Does your loop rely on each kept box suppressing itself?",
    ),
    nms(
        "a threshold of 1",
        *([SQUARE] * 2, [0, 1]),
        "No IoU is above 1. Does your loop rely on each kept box suppressing itself?",
        iou_threshold=1.0,
    ),
    nms(
        "scores of 0 and below",
        *(APART, [0, 1, 2]),
        "Any number is a valid score. Do you use a special score to mark boxes as done?",
        scores=[0.5, 0, -2],
    ),
    nms("no boxes", [], [], "What dtype does a tensor made from an empty list have?"),
    nms(
        "two boxes with no area",
        *([[1, 1, 1, 1], [2, 2, 2, 2]], [0, 1]),
        "Their union is empty, so their IoU is 0. What is 0 / 0, and how does it compare?",
    ),
]


def exercises(matches: type) -> list[Exercise]:
    """`matches` is `ps7_helpers.Matches`."""
    return [
        Exercise("prediction", "PredictionNetwork", PREDICTION),
        Exercise("proposals", "generate_proposals", PROPOSALS),
        Exercise("iou", "iou", IOU),
        Exercise("loss", "total_loss", loss_examples(matches)),
        Exercise("nms", "nms", NMS, on_gpu=False),
    ]
