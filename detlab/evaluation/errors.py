"""Why a detection was wrong, or an object missed."""

import torch
from torch import Tensor

from detlab.evaluation.outcomes import FALSE_POSITIVE, Judged, overlaps_of
from detlab.voc import Split

NEAR = 0.1  # a box whose IoU with an object is below this has nothing to do with it
SMALL = 1 / 49  # of the image's area: one cell of the detector's grid
EDGE = 2  # pixels between a box and the image's edge, at most, for it to count as cut off


def false_positive_causes(judged: Judged, iou_threshold: float = 0.5) -> dict[str, Tensor]:
    """An (N,) mask for each cause. A false positive at the first threshold is in exactly one."""
    found, truth = judged.found, judged.truth
    own, other = torch.zeros(2, len(found), dtype=torch.float64)  # best IoU, by the object's class
    by_image = found.image.argsort().split(found.image.bincount().tolist())
    for image, rows in enumerate(by_image):
        if len(objects := truth.of(image)) == 0:
            continue
        overlaps = overlaps_of(found.boxes[rows], objects.boxes)
        same_class = found.labels[rows, None] == objects.labels
        own[rows], other[rows] = (overlaps * same_class).amax(1), (overlaps * ~same_class).amax(1)
    tests = {
        "duplicate": own >= iou_threshold,
        "poor box": own >= NEAR,
        "wrong class": other >= NEAR,
    }
    return _first_that_fits(judged.outcomes[0] == FALSE_POSITIVE, tests, "background")


def object_kinds(split: Split) -> dict[str, Tensor]:
    """An (M,) mask for each kind of object. Each one that is not difficult is in exactly one."""
    boxes, sizes = split.objects.boxes, split.sizes[split.objects.image]
    width, height = ((boxes[:, 2:] - boxes[:, :2]) / sizes).T
    margin = torch.minimum(boxes[:, :2], sizes - boxes[:, 2:]).amin(dim=1)
    tests = {"small": width * height < SMALL, "truncated": margin <= EDGE}
    return _first_that_fits(~split.objects.difficult, tests, "other")


def _first_that_fits(left: Tensor, tests: dict[str, Tensor], otherwise: str) -> dict[str, Tensor]:
    masks = {}
    for name, fits in tests.items():
        masks[name], left = left & fits, left & ~fits
    return masks | {otherwise: left}
