"""The bookkeeping around the DETR lab's exercises. Boxes are in fractions of the image."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert, generalized_box_iou

from detlab.boxes import Detections, corners_to_xywh
from detlab.grids import as_batch, best_candidates, make_grid, mirror_some
from detlab.metrics import evaluate
from detlab.suppression import hard_nms
from detlab.voc import Split


class Guesses(NamedTuple):
    """What the Q queries say about B images, after each of the L decoder layers."""

    logits: Tensor  # (L, B, Q, C)
    boxes: Tensor  # (L, B, Q, 4): x, y, w, h
    attention: Tensor  # (B, heads, Q, H, W): where the last layer looked


def grid_boxes(rows: int, columns: int, size: float) -> Tensor:
    """A square box (x, y, w, h) at the centre of each cell, row by row: (rows * columns, 4)."""
    centres = make_grid(torch.empty(rows, columns)).flatten(0, 1) / torch.tensor([columns, rows])
    return torch.cat([centres, torch.full_like(centres, size)], dim=1)


def to_corners(boxes: Tensor) -> Tensor:
    return box_convert(boxes, "cxcywh", "xyxy")


def pairwise_giou(boxes: Tensor, true_boxes: Tensor) -> Tensor:
    """(B, Q, 4) and (B, M, 4), both as x, y, w, h, give (B, Q, M). Gradients flow through it."""
    return generalized_box_iou(to_corners(boxes), to_corners(true_boxes))


def training_batch(
    features: Tensor, corners: Tensor, labels: Tensor, model: nn.Module
) -> tuple[Tensor, Tensor, Tensor]:
    """Features, labels and boxes (x, y, w, h) on the model's device, with half of them mirrored.

    The padding is cut down to what this batch needs.
    """
    most = max(1, int((labels >= 0).sum(dim=1).max()))
    cells = features.shape[-1]
    features, corners = mirror_some(features, corners[:, :most] * cells)
    x = as_batch(features, model)
    return x, labels[:, :most].to(x.device), corners_to_xywh(corners / cells).to(x.device)


@torch.no_grad()
def guess(model: nn.Module, features: Tensor) -> Guesses:
    """The model's output for any number of images, on the CPU."""
    model.eval()
    parts = [[x.cpu() for x in model(as_batch(batch, model))] for batch in features.split(64)]
    logits, boxes, attention = zip(*parts, strict=True)
    return Guesses(torch.cat(logits, dim=1), torch.cat(boxes, dim=1), torch.cat(attention))


def detections_of(guesses: Guesses, most: int = 50) -> Detections:
    """Each image's best pairs of a query and a class, as corners. Nothing is suppressed."""
    as_one_cell = (slice(None), slice(None), None, None)  # whose units are the image's fractions
    corners, scores = to_corners(guesses.boxes[-1]), guesses.logits[-1].sigmoid()
    return best_candidates(corners[as_one_cell], scores[as_one_cell], 0, most)


@dataclass
class LearningCurve:
    """mAP on `split` as training goes on, as the detector is and with NMS added."""

    split: Split
    features: Tensor = field(repr=False)
    epochs: list[float] = field(default_factory=list)
    plain: list[float] = field(default_factory=list)
    with_nms: list[float] = field(default_factory=list)

    def __call__(self, model: nn.Module, epochs: float, last: bool = False) -> None:
        """Measure after 1, 2, 4, 8, ... epochs, and after the last step."""
        if epochs not in self.epochs and (last or epochs >= 2 ** len(self.epochs)):
            found = detections_of(guess(model, self.features)).scaled(self.split.sizes)
            self.epochs.append(epochs)
            self.plain.append(evaluate(found, self.split.objects).map)
            self.with_nms.append(evaluate(hard_nms(found, 0.5), self.split.objects).map)
