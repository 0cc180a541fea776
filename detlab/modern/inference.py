"""From every cell's guess to a short list of detections."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torchvision.ops import box_iou

from detlab.backbone import best_device
from detlab.boxes import Detections, mirror_boxes
from detlab.grids import as_float32
from detlab.suppression import hard_nms

# Feature maps to boxes (B, H * W, 4), in fractions of the image, and scores (B, H * W, C).
Predictor = Callable[[list[Tensor]], tuple[Tensor, Tensor]]

MIN_SCORE = 0.005
CANDIDATES = 1000  # for each image, before NMS
KEPT = 100  # and after it
NMS_IOU = 0.5
VOTE_IOU = 0.6


def both_ways(predict: Predictor) -> Predictor:
    """Average each cell's guess with the one that it makes in the mirror image."""

    def averaged(levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        boxes, scores = predict(levels)
        other_boxes, other_scores = predict([level.flip(-1) for level in levels])
        H, W = levels[0].shape[2:]
        twin = torch.arange(H * W, device=boxes.device).reshape(H, W).flip(1).flatten()
        return (boxes + mirror_boxes(other_boxes[:, twin])) / 2, (
            scores + other_scores[:, twin]
        ) / 2

    return averaged


def suppress(image: int, boxes: Tensor, scores: Tensor, vote: bool) -> Detections:
    """Per-class NMS on one image's boxes (N, 4) and scores (N, C).

    With `vote`, each kept box moves to the score-weighted mean of the boxes that agree with it.
    """
    cells, labels = (scores >= MIN_SCORE).nonzero(as_tuple=True)
    best, order = scores[cells, labels].topk(min(CANDIDATES, len(cells)))
    boxes, labels = boxes[cells[order]].clamp(0, 1), labels[order]
    kept = hard_nms(Detections(torch.zeros_like(labels), boxes, labels, best), NMS_IOU)[:KEPT]
    winners = kept.boxes
    if vote:
        agrees = (box_iou(winners, boxes) > VOTE_IOU) & (kept.labels[:, None] == labels)
        weights = agrees * best
        total = weights.sum(dim=1, keepdim=True)  # 0 for a box with no area, which then stays
        winners = torch.where(total > 0, weights @ boxes / total, winners)
    return replace(kept, image=kept.image + image, boxes=winners)


@torch.no_grad()
def detect(predict: Predictor, levels: list[Tensor], polish: bool = False) -> Detections:
    """Detections in fractions of each image. `polish` adds the mirror image and box voting."""
    predict = both_ways(predict) if polish else predict
    parts: list[Detections] = []
    for chunk in zip(*(level.split(16) for level in levels), strict=True):
        boxes, scores = predict([as_float32(level, best_device()) for level in chunk])
        for guesses in zip(boxes.cpu(), scores.cpu(), strict=True):
            parts.append(suppress(len(parts), *guesses, vote=polish))
    return Detections.concatenate(parts)
