"""Runs in the sandbox, beside the student's code: no expected values belong here."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from autograder.sandbox.code import Code
from detlab import watching
from detlab.detr.checks import without_padding
from detlab.training import Recipe


def attention_part(code: Code, which: int, *arguments: Tensor) -> Any:
    return code.attend(*arguments)[which]


def attention_gradients(code: Code, *arguments: Tensor) -> Any:
    return watching.gradients(code.attend, *arguments)[:3]


def real_costs(code: Code, *arguments: Tensor) -> Any:
    return without_padding(code.matching_cost, *arguments)


def pairs(code: Code, cost: Tensor, labels: Tensor) -> Any:
    """As lists, so that a wrong dtype is charged in its own case only."""
    return code.hungarian_match(cost, labels).tolist()


def loss_gradient(code: Code, name: str, *arguments: Tensor) -> Any:
    names = ["logits", "boxes", "true_boxes", "giou"]
    return watching.gradients(code.set_loss, *arguments)[names.index(name)]


def train_and_detect(code: Code, train: tuple, val: Tensor, sizes: Tensor, quick: bool) -> Any:
    """The notebook's own recipe, as released, or a shorter one."""
    recipe: Recipe = replace(code.RECIPE, epochs=2, min_steps=40) if quick else code.RECIPE
    model, _ = code.train_detr(*train, recipe)
    return code.detections_of(code.guess(model, val)).scaled(sizes)
