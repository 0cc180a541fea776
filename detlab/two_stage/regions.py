"""What all three generations do with regions: label them to train, and thin them out to detect.

Every box in this lab is in the network's square: the photo stretched to `SIZE` x `SIZE` pixels.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torchvision.ops import box_iou

from detlab.boxes import Detections, Objects
from detlab.suppression import hard_nms
from detlab.voc import Split

SIZE = 224
STRIDE = 16
NMS_THRESHOLD = 0.35


def objects_of(split: Split) -> Objects:
    """The ground truth, moved into the network's square."""
    return split.objects.scaled(SIZE / split.sizes)


@dataclass(frozen=True)
class Sampling:
    """Which of an image's regions to train on, by each one's best IoU with an object."""

    positive_from: float
    negative_below: float  # a region between the two thresholds is left out
    count: int
    most_positives: int
    best_is_positive: bool = False  # each object's best region counts, however poor


@dataclass(frozen=True)
class Examples:
    rows: Tensor  # (R,) which of the image's regions were drawn
    regions: Tensor  # (R, 4) those regions
    labels: Tensor  # (R,) the object's class, or the background label
    boxes: Tensor  # (R, 4) the object's box; for background, the region itself

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))


def sample(
    regions: Tensor, boxes: Tensor, labels: Tensor, background: int, rule: Sampling
) -> Examples:
    """Draw training examples from one image's regions, given its objects' boxes and labels."""
    iou = box_iou(regions, boxes)
    # A column of zeros gives `max` something to find in an image with no objects.
    best, closest = torch.cat([iou, iou.new_zeros(len(iou), 1)], dim=1).max(dim=1)
    positive = best >= rule.positive_from
    if rule.best_is_positive:
        positive[iou.argmax(dim=0)] = True
    positives = _some(positive, rule.most_positives)
    negatives = _some(~positive & (best < rule.negative_below), rule.count - len(positives))
    rows = torch.cat([positives, negatives])
    return Examples(
        rows=rows,
        regions=regions[rows],
        labels=torch.cat([labels[closest[positives]], torch.full_like(negatives, background)]),
        boxes=torch.cat([boxes[closest[positives]], regions[negatives]]),
    )


def _some(mask: Tensor, count: int) -> Tensor:
    rows = mask.nonzero()[:, 0]
    return rows[torch.randperm(len(rows))[:count]]


def to_detections(boxes: Tensor, scores: Tensor, floor: float) -> Detections:
    """One image's detections: what scores above `floor`, clipped, after NMS on each class.

    `scores` is (R, C). `boxes` is (R, C, 4), or (R, 1, 4) if the classes share a region's box.
    """
    boxes, scores = boxes.cpu().expand(*scores.shape, 4), scores.cpu()
    rows, labels = (scores > floor).nonzero().T
    boxes, scores = boxes[rows, labels].clamp(0, SIZE), scores[rows, labels]
    return hard_nms(Detections(torch.zeros_like(rows), boxes, labels, scores), NMS_THRESHOLD)


def in_order(per_image: Iterable[Detections]) -> Detections:
    """One table of all images' detections, with the images numbered as they come."""
    numbered = [replace(d, image=torch.full_like(d.image, i)) for i, d in enumerate(per_image)]
    return Detections.concatenate(numbered)
