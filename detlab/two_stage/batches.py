"""Training batches of cached features, half of them mirrored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from detlab.backbone import best_device
from detlab.boxes import Objects, mirror_boxes
from detlab.two_stage.regions import SIZE


@dataclass(frozen=True)
class Batch:
    grids: list[Tensor]  # the backbone's features, one (B, D, H, W) per stride
    boxes: list[Tensor]  # each image's objects, (M, 4)
    labels: list[Tensor]  # (M,)
    proposals: list[Tensor]  # each image's from Selective Search, if there are any


def in_batches(grids: Sequence[Tensor]) -> Iterator[tuple[Tensor, ...]]:
    """The grids of a few images at a time, in order."""
    return zip(*(grid.split(16) for grid in grids), strict=True)


class TrainingSet:
    def __init__(
        self,
        grids: Sequence[Tensor],
        truth: Objects,
        classes: int,
        proposals: Sequence[Tensor] = (),
    ):
        easy = truth[~truth.difficult]
        self.grids, self.classes, self.proposals = grids, classes, proposals
        self.objects = [easy.of(i) for i in range(len(grids[0]))]

    def __len__(self) -> int:
        return len(self.objects)

    def batch(self, images: Tensor) -> Batch:
        """Mirroring the features is nearly as good as mirroring the photos, and costs nothing."""
        mirror, device = bool(torch.rand(()) < 0.5), best_device()

        def placed(boxes: Tensor) -> Tensor:
            return (mirror_boxes(boxes, SIZE) if mirror else boxes).to(device)

        return Batch(
            grids=[grid[images].flip(-1) if mirror else grid[images] for grid in self.grids],
            boxes=[placed(self.objects[i].boxes) for i in images],
            labels=[self.objects[i].labels.to(device) for i in images],
            proposals=[placed(self.proposals[i]) for i in images] if self.proposals else [],
        )
