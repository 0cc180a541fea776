"""Non-maximum suppression for the labs. PS7 must not import this: NMS is one of its exercises."""

import torch
from torchvision.ops import batched_nms

from detlab.boxes import Detections


def hard_nms(found: Detections, iou_threshold: float = 0.45) -> Detections:
    """Greedy NMS on each class of each image. What is left is by image, then by falling score.

    The boxes must be clipped to their image: torchvision keeps the classes apart by shifting them,
    which a negative corner would undo.
    """
    images = found.image.argsort(stable=True).split(found.image.bincount(minlength=1).tolist())
    kept = [
        rows[batched_nms(found.boxes[rows], found.scores[rows], found.labels[rows], iou_threshold)]
        for rows in images
    ]
    return found[torch.cat(kept)]
