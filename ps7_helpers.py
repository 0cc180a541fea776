"""The prewritten half of training: which boxes answer for which objects, and what errors cost.

Shapes use these letters:

    B  images in the batch       A  boxes in each cell        H, W  rows and columns of the grid
    C  classes                   M  objects in an image       P     positive boxes in the batch

All coordinates are in cell units, so the image spans 0 to W across and 0 to H down.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from detlab.boxes import corners_to_xywh

NEGATIVE_BELOW = 0.5  # a box whose IoU with every object is less than this is background


@dataclass(frozen=True)
class Matches:
    """What each box should have predicted.

    The targets have one row per positive box, in the order in which `x[positive]` lists them.
    A box that is neither positive nor negative is left alone.
    """

    positive: Tensor  # (B, A, H, W) bool: this box answers for an object
    negative: Tensor  # (B, A, H, W) bool: this box covers background
    target_confidence: Tensor  # (P,) the box's IoU with its object
    target_offsets: Tensor  # (P, 4) the tx, ty, tw, th that would fit the object exactly
    target_labels: Tensor  # (P,) int64: the object's class


@torch.no_grad()
def match(
    proposals: Tensor, boxes: Tensor, labels: Tensor, iou: Callable[[Tensor, Tensor], Tensor]
) -> Matches:
    """Give each object to one box of the cell that holds the object's centre.

    Within a cell, the box and the object that overlap most pair up first, then the best of the
    rest, and so on. If a cell holds more than A objects, those left over get no box.

    Args:
        proposals: (B, A, H, W, 4) predicted corners.
        boxes: (B, M, 4) the objects' corners.
        labels: (B, M) their classes. Images with fewer than M objects are padded with -1.
        iou: your `iou`.
    """
    B, A, H, W, _ = proposals.shape
    used = (labels >= 0).any(dim=0)  # rows that are padding in every image only cost time
    boxes, labels = boxes[:, used], labels[:, used]
    # One more row of padding, so that there is something to take a maximum over even if M is 0.
    boxes, labels = F.pad(boxes, (0, 0, 0, 1)), F.pad(labels, (0, 1), value=-1)
    M = labels.shape[1]
    real = labels >= 0

    # Each object's cell. A centre on an edge belongs to the cell after it, if there is one.
    centre, size = corners_to_xywh(boxes).split(2, dim=-1)
    column = centre[..., 0].floor().long().clamp(0, W - 1)  # (B, M)
    row = centre[..., 1].floor().long().clamp(0, H - 1)
    in_cell = F.one_hot(row * W + column, H * W).bool() & real[..., None]  # (B, M, H * W)
    in_cell = in_cell.transpose(1, 2).reshape(B, 1, H, W, M)

    overlap = iou(proposals.reshape(B, A * H * W, 4), boxes).reshape(B, A, H, W, M)
    overlap = overlap * real[:, None, None, None, :]

    # Each round pairs one box with one object, in every cell of every image at once.
    on_offer = torch.where(in_cell, overlap, -1)  # (B, A, H, W, M); -1 is "not available"
    paired = torch.zeros_like(on_offer, dtype=torch.bool)
    for _ in range(A):
        best_of_box, its_object = on_offer.max(dim=4, keepdim=True)  # (B, A, H, W, 1)
        best_of_cell, its_box = best_of_box.max(dim=1, keepdim=True)  # (B, 1, H, W, 1)
        box_taken = torch.arange(A, device=boxes.device).reshape(A, 1, 1, 1) == its_box
        object_taken = torch.arange(M, device=boxes.device) == its_object.gather(1, its_box)
        paired |= box_taken & object_taken & (best_of_cell >= 0)
        on_offer = on_offer.masked_fill(box_taken | object_taken, -1)

    # The offsets are the proposal formula run backwards.
    cell_centre = torch.stack([column, row], dim=-1) + 0.5
    offsets = torch.cat([centre - cell_centre, size / size.new_tensor([W, H])], dim=-1)

    image, _, _, _, chosen = paired.nonzero(as_tuple=True)
    positive = paired.any(dim=4)
    return Matches(
        positive=positive,
        negative=~positive & (overlap.amax(dim=4) < NEGATIVE_BELOW),
        target_confidence=overlap[paired],
        target_offsets=offsets[image, chosen],
        target_labels=labels[image, chosen],
    )


# Each loss is a sum divided by the number of positive boxes, so the batch size does not change its
# scale. `max(P, 1)` keeps a batch with no objects from dividing by zero.


def confidence_loss(of_positives: Tensor, of_negatives: Tensor, target: Tensor) -> Tensor:
    """Pull the positives' confidence (P,) to `target` (P,), and the negatives' (N,) to 0.

    Negatives outnumber positives about 40 to 1, so each counts half.
    """
    error = (of_positives - target).square().sum() + 0.5 * of_negatives.square().sum()
    return error / max(len(target), 1)


def box_loss(offsets: Tensor, target: Tensor) -> Tensor:
    """The squared error of the positives' `tx, ty, tw, th`; both arguments are (P, 4).

    Sizes are compared by their square roots, since the same slip matters more on a small box. They
    are fractions of the image while centres are fractions of a cell, so they get a larger weight.
    """
    centre_error = (offsets[:, :2] - target[:, :2]).square().sum()
    # The slope of a square root is infinite at 0, hence the tiny floor.
    size_error = (offsets[:, 2:].clamp(min=1e-8).sqrt() - target[:, 2:].sqrt()).square().sum()
    return (centre_error + 5 * size_error) / max(len(target), 1)


def class_loss(logits: Tensor, target: Tensor) -> Tensor:
    """The cross-entropy of the class logits (P, C) of the positives' cells, for labels (P,)."""
    return F.cross_entropy(logits, target, reduction="sum") / max(len(target), 1)
