"""Runs in the sandbox, beside the student's code: no expected values belong here."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from autograder.sandbox.code import Code
from detlab import watching
from detlab.boxes import Objects


def feature_gradients(code: Code, features: Tensor, *arguments: Any) -> Any:
    return watching.gradients(lambda x: code.roi_pool(x, *arguments), features)


def loss_gradient(code: Code, which: int, *arguments: Any) -> Any:
    return watching.gradients(code.multitask_loss, *arguments)[which]


def train_and_detect(
    code: Code,
    train: tuple[list[Tensor], Objects, int],
    val: list[Tensor],
    sizes: Tensor,
    quick: bool,
) -> Any:
    """Faster R-CNN by the notebook's own recipe, as released, or by a shorter one."""
    recipe = replace(code.RECIPE, epochs=2) if quick else code.RECIPE
    network, _ = code.train_faster(code.TrainingSet(*train), recipe)
    return code.faster_detect(network, val).scaled(sizes / code.SIZE)
