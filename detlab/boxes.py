"""Boxes that travel together: the labelled objects of a data set, and a detector's output.

A box is a continuous `(x1, y1, x2, y2)` with the origin at the image's top left corner. Both
tables below are flat, with one row per box and a column that says which image the box is in.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Boxes:
    image: Tensor  # (N,) int64: the position of each box's image in its split
    boxes: Tensor  # (N, 4) float32 corners
    labels: Tensor  # (N,) int64: positions in the list of classes

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        """The rows that a mask, a tensor of indices or a slice selects."""
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def of(self, image: int) -> Self:
        """The boxes of one image."""
        return self[self.image == image]

    def scaled(self, factors: Tensor) -> Self:
        """Stretch each image's boxes by its own `(x, y)` row of `factors`."""
        return replace(self, boxes=self.boxes * factors[self.image].repeat(1, 2))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: torch.cat([vars(p)[name] for p in parts]) for name in vars(parts[0])})


@dataclass(frozen=True)
class Objects(Boxes):
    """Ground truth."""

    difficult: Tensor  # (N,) bool: neither trained on nor counted in mAP


@dataclass(frozen=True)
class Detections(Boxes):
    """What a detector found."""

    scores: Tensor  # (N,) float32: higher is surer


def corners_to_xywh(boxes: Tensor) -> Tensor:
    """`(x1, y1, x2, y2)` to the centre and size, `(x, y, w, h)`."""
    top_left, bottom_right = boxes[..., :2], boxes[..., 2:]
    return torch.cat([(top_left + bottom_right) / 2, bottom_right - top_left], dim=-1)


def mirror_boxes(boxes: Tensor, width: float = 1) -> Tensor:
    """Where (..., 4) corners lie once an image of this width is mirrored, left to right."""
    x1, y1, x2, y2 = boxes.unbind(-1)
    return torch.stack([width - x2, y1, width - x1, y2], dim=-1)


def by_image_and_class(found: Boxes) -> Iterator[Tensor]:
    """The row numbers of each group of detections that share an image and a class."""
    keys, rows = (found.image << 20 | found.labels).sort(stable=True)
    yield from rows.split(keys.unique_consecutive(return_counts=True)[1].tolist())
