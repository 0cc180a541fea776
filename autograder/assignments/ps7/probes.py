"""Runs in the sandbox, beside the student's code: no expected values belong here."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

import detlab.training
from autograder.sandbox.code import Code
from detlab import watching


def network_with(code: Code, weight: Tensor, boxes: int) -> nn.Module:
    """The student's network, around one convolution with fixed weights."""
    outputs, inputs, _, _ = weight.shape
    network = code.PredictionNetwork(inputs, outputs - 5 * boxes, boxes)
    layer = nn.Conv2d(inputs, outputs, kernel_size=1, bias=False)
    layer.weight = nn.Parameter(weight)
    network.net = nn.Sequential(layer)
    return network


def predict(code: Code, features: Tensor, weight: Tensor, boxes: int) -> Any:
    return network_with(code, weight, boxes)(features)


def predict_one(code: Code, which: int, features: Tensor, weight: Tensor, boxes: int) -> Any:
    return predict(code, features, weight, boxes)[which]


def prediction_gradients(code: Code, features: Tensor, weight: Tensor, boxes: int) -> Any:
    return watching.gradients(network_with(code, weight, boxes), features)


def offset_gradients(code: Code, grid: Tensor, offsets: Tensor) -> Any:
    return watching.gradients(lambda x: code.generate_proposals(grid, x), offsets)


def loss_gradient(code: Code, which: int, *arguments: Any) -> Any:
    return watching.gradients(code.total_loss, *arguments)[which]


def kept(code: Code, boxes: Tensor, scores: Tensor, options: dict[str, Any]) -> Any:
    """As a flat list, so that a wrong dtype or shape is charged in its own case only."""
    return torch.as_tensor(code.nms(boxes, scores, **options)).flatten().tolist()


def lighten(network_class: Any) -> None:
    """From now on, the given `self.net`'s 3 x 3 convolution has 8 groups: an eighth of the work."""
    given_init = network_class.__init__

    def __init__(self: Any, *arguments: Any) -> None:
        given_init(self, *arguments)
        for i, layer in enumerate(self.net):
            if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
                channels = layer.in_channels, layer.out_channels
                self.net[i] = nn.Conv2d(*channels, 3, padding=1, groups=8, bias=False)

    network_class.__init__ = __init__


def train_and_detect(
    code: Code, train: tuple[Tensor, Tensor, Tensor, int], val: Tensor, sizes: Tensor, quick: bool
) -> Any:
    """The notebook's own recipe, as released, or a shorter one on a lighter network."""
    recipe: detlab.training.Recipe = code.RECIPE
    if quick:
        lighten(code.PredictionNetwork)
        recipe = replace(recipe, epochs=1, learning_rate=0.01, min_steps=40)
    network, _ = code.train_detector(*train, recipe, mirror=not quick)
    found = code.propose(network, val, *((0.02, 4) if quick else ()))
    return code.suppress(found).scaled(sizes)
