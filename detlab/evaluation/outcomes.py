"""What can become of a detection, and the bookkeeping that hands boxes to the exercises."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_iou

from detlab.boxes import Boxes, Detections, Objects, by_image_and_class

TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, 0, -1


@dataclass(frozen=True)
class Judged:
    """N detections, matched to M objects at each of T IoU thresholds."""

    found: Detections
    truth: Objects
    outcomes: Tensor  # (T, N) int64: TRUE_POSITIVE, FALSE_POSITIVE or IGNORED
    missed: Tensor  # (T, M) bool

    @property
    def to_find(self) -> Tensor:
        """(C,) int64: how many objects of each class there are, difficult ones aside."""
        classes = int(torch.cat([self.found.labels, self.truth.labels]).max()) + 1
        return self.truth.labels[~self.truth.difficult].bincount(minlength=classes)


def overlaps_of(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """(N, M) IoUs in float64, so that rounding seldom decides a match."""
    return box_iou(boxes1.double(), boxes2.double()).nan_to_num(0)


def groups_to_match(found: Detections, truth: Objects) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each image and class with an object: rows of `found`, rows of `truth`, and their IoUs."""

    def groups(table: Boxes) -> dict[tuple[int, int], Tensor]:
        keys = list(zip(table.image.tolist(), table.labels.tolist(), strict=True))
        return {keys[int(rows[0])]: rows for rows in by_image_and_class(table)}

    detections, none = groups(found), torch.zeros(0, dtype=torch.int64)
    for key, objects in groups(truth).items():
        rows = detections.get(key, none)
        yield rows, objects, overlaps_of(found.boxes[rows], truth.boxes[objects])


def groups_to_suppress(found: Detections) -> Iterator[tuple[Tensor, Tensor]]:
    """For each image and class with several detections: their rows, and their IoUs."""
    for rows in by_image_and_class(found):
        if len(rows) > 1:
            yield rows, overlaps_of(found.boxes[rows], found.boxes[rows]).float()
