"""The cheap layers that the detector is built from."""

import torch
from torch import Tensor, nn

from detlab.modern.targets import Guesses


def cell_centres(grid: Tensor) -> Tensor:
    """The `(x, y)` centres of a (..., H, W) grid, row by row: (H * W, 2) fractions of the image."""
    x, y = ((torch.arange(n, device=grid.device) + 0.5) / n for n in grid.shape[:-3:-1])
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1).flatten(0, 1)


def pointwise(inputs: int, outputs: int, relu: bool = True) -> nn.Sequential:
    """A 1 x 1 convolution: it mixes the channels of each cell."""
    layers = nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))
    return layers.append(nn.ReLU(inplace=True)) if relu else layers


class Block(nn.Module):
    """A residual, depthwise-separable convolution: mix neighbours, then mix channels.

    That costs little more than the 1 x 1 convolution alone, whatever the kernel's size.
    """

    def __init__(self, channels: int, kernel: int):
        super().__init__()
        self.neighbours = nn.Conv2d(
            channels, channels, kernel, padding="same", groups=channels, bias=False
        )
        self.channels = pointwise(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.channels(self.neighbours(x))


def blocks(count: int, channels: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(*(Block(channels, kernel) for _ in range(count)))


class Ensemble(nn.ModuleList):
    """Detectors with the same grid, whose boxes and logits are averaged cell by cell."""

    def forward(self, levels: list[Tensor]) -> Guesses:
        points, boxes, logits, cells = zip(*(member(levels) for member in self), strict=True)
        return Guesses(points[0], torch.stack(boxes).mean(0), torch.stack(logits).mean(0), cells[0])
