"""The lab's data: one class of objects, in grey photos that can be viewed at any scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from PIL import Image

from detlab.boxes import Objects, corners_to_xywh
from detlab.files import SetupError
from detlab.voc import Split

Shape = tuple[int, int]  # a window's columns and rows of cells
SMALLEST_OBJECT = (
    35  # pixels, as the root of the area: anything smaller is too blurred to learn from
)
LONGEST_SIDE = 500  # VOC's. A larger photo is shrunk to this, so that it costs no more to search.
BORDER = 18  # pixels around each copy of a photo: a view's margin is at most two cells of 8


class Photo:
    """A grey photo with copies at 1/2, 1/4, ... of its size, so that small views are cheap."""

    def __init__(self, image: Image.Image):
        self.width, self.height = image.size
        self.shrink = max(1, max(image.size) / LONGEST_SIDE)
        grey = image.convert("L")
        if self.shrink > 1:
            grey = grey.resize([max(1, round(side / self.shrink)) for side in image.size])
        self.copies = []
        for _ in range(6):
            self.copies.append(Image.fromarray(np.pad(np.asarray(grey), BORDER, mode="edge")))
            grey = grey.reduce(2)

    def view(self, box: Sequence[float], width: int, height: int) -> np.ndarray:
        """The box, stretched to (height, width) bytes. It may reach a little past the photo."""
        zoom = max((box[2] - box[0]) / width, (box[3] - box[1]) / height) / self.shrink
        halvings = min(max(int(zoom).bit_length() - 1, 0), len(self.copies) - 1)
        copy = self.copies[halvings]
        x1, y1, x2, y2 = (max(0, x / self.shrink / 2**halvings + BORDER) for x in box)
        inside = x1, y1, min(x2, copy.width), min(y2, copy.height)
        return np.asarray(copy.resize((width, height), Image.Resampling.BILINEAR, inside))


@dataclass(frozen=True)
class Album:
    """Photos in memory, with their objects."""

    photos: list[Photo]
    objects: Objects

    @classmethod
    def of(cls, split: Split) -> Self:
        return cls([Photo(split.image(i)) for i in range(len(split))], split.objects)

    def some(self, share: float) -> list[int]:
        """A random share of the photos, by position."""
        return torch.randperm(len(self.photos))[: math.ceil(share * len(self.photos))].tolist()

    def positives(self) -> Objects:
        """The objects to learn from."""
        objects = self.objects[~self.objects.difficult]
        shrink = torch.tensor([photo.shrink for photo in self.photos])[objects.image]
        _, _, width, height = corners_to_xywh(objects.boxes).T
        large = (width * height).sqrt() > SMALLEST_OBJECT * shrink
        if not large.any():
            raise SetupError(
                f"No training object is over {SMALLEST_OBJECT} pixels across, once its photo is at "
                f"most {LONGEST_SIDE}. A template cannot learn from that: crop the photos closer."
            )
        return objects[large]

    def shapes(self, cells: int = 40) -> list[Shape]:
        """Up to three shapes of about `cells` cells, each typical of a third of the objects."""
        width, height = corners_to_xywh(self.positives().boxes)[:, 2:].T
        aspects = (width / height).quantile(torch.tensor([1 / 6, 1 / 2, 5 / 6])).clamp(1 / 5, 5)
        shapes = [(round((cells * a) ** 0.5), round((cells / a) ** 0.5)) for a in aspects.tolist()]
        return list(dict.fromkeys(shapes))


def one_class(split: Split, name: str) -> Split:
    """The same photos, with only this class labelled."""
    objects = split.objects[split.objects.labels == split.classes.index(name)]
    if objects.difficult.all():
        raise SetupError(f"The {split.name} split has no {name} that is not difficult. Label some.")
    return replace(split, classes=(name,), objects=replace(objects, labels=0 * objects.labels))


def target_class(split: Split) -> str:
    """Cars or, in a data set that has none, the commonest class."""
    counts = split.objects.labels[~split.objects.difficult].bincount(minlength=len(split.classes))
    by_name = dict(zip(split.classes, counts.tolist(), strict=True))
    return "car" if by_name.get("car") else max(by_name, key=by_name.__getitem__)


def with_and_without(split: Split, most: int = 400) -> Split:
    """Up to `most` photos that hold an object, and up to `most` that hold none."""
    holds = split.objects.image.bincount(minlength=len(split)) > 0
    return split.subset(torch.cat([holds.nonzero()[:most, 0], (~holds).nonzero()[:most, 0]]))
