"""Cached features with their ground truth, and the ways to vary them without the backbone."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torchvision.ops import box_area

from detlab.backbone import Backbone
from detlab.boxes import mirror_boxes
from detlab.features import features_of
from detlab.files import SetupError
from detlab.grids import as_float32
from detlab.training import padded
from detlab.voc import Split

VISIBLE = 0.2  # a cut must leave more than this share of an object, or it no longer counts


@dataclass(frozen=True)
class Batch:
    """Any number of images, up to a whole split."""

    levels: list[Tensor]  # (B, D, H, W) for each stride, finest first
    truth: Tensor  # (B, M, 4) corners in fractions of the image; padding is all zeros
    labels: Tensor  # (B, M); padding is -1

    @classmethod
    def of(cls, split: Split, levels: Backbone | list[Tensor]) -> Self:
        if isinstance(levels, Backbone):
            levels = features_of(split, levels)
        return cls(levels, *padded(split.objects.scaled(1 / split.sizes), len(split)))

    @classmethod
    def of_mirror_images(cls, split: Split, backbone: Backbone) -> "Batch":
        """The backbone sees each photo mirrored, which gives other features than `mirror` does."""
        data = cls.of(split, features_of(split, backbone, mirrored=True))
        return trimmed(data.levels, mirror_boxes(data.truth), data.labels)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor, device: torch.device) -> "Batch":
        """These images, as float32 on `device`."""
        levels = [as_float32(level[rows], device) for level in self.levels]
        return trimmed(levels, self.truth[rows].to(device), self.labels[rows].to(device))


def trimmed(levels: list[Tensor], truth: Tensor, labels: Tensor) -> Batch:
    """A batch with its objects first, and no more padding than it needs. M is at least 1."""
    real = labels >= 0
    order = real.int().argsort(dim=1, descending=True, stable=True)
    order = order[:, : max(1, int(real.sum(dim=1).max()))]
    truth = (truth * real[..., None]).take_along_dim(order[..., None], dim=1)
    return Batch(levels, truth, labels.gather(1, order))


def mirror(batch: Batch) -> Batch:
    levels = [level.flip(-1) for level in batch.levels]
    return trimmed(levels, mirror_boxes(batch.truth), batch.labels)


def mosaic(batch: Batch) -> Batch:
    """Join a random strip of each image to a random strip of the one before it.

    The strips lie side by side or one above the other, and are cut along the coarsest grid's lines.
    """
    axis = int(torch.randint(2, ()))  # 0 cuts along x, and 1 along y
    cells = batch.levels[-1].shape[3 - axis]
    if any(level.shape[3 - axis] % cells for level in batch.levels):
        raise SetupError("A mosaic needs grids that line up. Use a size that is a multiple of 32.")
    seam = int(torch.randint(cells // 3, cells - cells // 3 + 1, ()))
    levels = [torch.empty_like(level) for level in batch.levels]
    truth, labels = [], []
    for back, (place, length) in enumerate([(0, seam), (seam, cells - seam)]):
        start = int(torch.randint(cells - length + 1, ()))
        for new, old in zip(levels, batch.levels, strict=True):
            unit = old.shape[3 - axis] // cells
            strip = old.narrow(3 - axis, start * unit, length * unit)
            new.narrow(3 - axis, place * unit, length * unit).copy_(strip.roll(back, 0))
        boxes = batch.truth.clone()
        moved = boxes[..., axis::2] + (place - start) / cells
        boxes[..., axis::2] = moved.clamp(place / cells, (place + length) / cells)
        visible = box_area(boxes) > VISIBLE * box_area(batch.truth)
        truth.append(boxes.roll(back, 0))
        labels.append(batch.labels.where(visible, -1).roll(back, 0))
    return trimmed(levels, torch.cat(truth, dim=1), torch.cat(labels, dim=1))
