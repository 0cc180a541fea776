"""All the bookkeeping around PS7's exercises. Most of it is shared with the labs."""

import torch

from detlab.boxes import by_image_and_class
from detlab.grids import as_batch, best_candidates, make_grid, mirror_some

__all__ = [
    "as_batch",
    "best_candidates",
    "by_image_and_class",
    "expect_background",
    "make_grid",
    "mirror_some",
]


@torch.no_grad()
def expect_background(net: torch.nn.Module, boxes: int) -> None:
    """Start a new net with small outputs, and each of its `boxes` with a confidence of 3%.

    From a confidence of 50%, the first steps go into learning that most boxes hold nothing.
    """
    *_, last = (layer for layer in net.modules() if isinstance(layer, torch.nn.Conv2d))
    last.weight *= 0.3
    if last.bias is not None:
        last.bias[4 : 5 * boxes : 5] = -3.5
