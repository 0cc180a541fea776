"""A second opinion from pycocotools, the COCO benchmark's own evaluator."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detlab.boxes import Boxes, Detections, Objects
from detlab.evaluation.outcomes import groups_to_match


def _annotations(table: Boxes, **columns: list) -> list[dict[str, Any]]:
    """COCO's boxes are the top left corner and the size, and its ids start at 1."""
    corners = table.boxes.double()
    size = corners[:, 2:] - corners[:, :2]
    columns |= {
        "id": list(range(1, len(table) + 1)),
        "image_id": table.image.tolist(),
        "category_id": table.labels.tolist(),
        "bbox": torch.cat([corners[:, :2], size], dim=1).tolist(),
        "area": (size[:, 0] * size[:, 1]).tolist(),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def coco_evaluator(
    found: Detections,
    truth: Objects,
    thresholds: Sequence[float],
    index: type = COCO,
    evaluator: type = COCOeval,
) -> Any:
    """An evaluator that is ready to run. Difficult objects become COCO's ignored "crowds"."""
    images = torch.cat([found.image, truth.image]).unique().tolist()
    lists = {
        "images": [{"id": image} for image in images],
        "categories": [{"id": label} for label in truth.labels.unique().tolist()],
    }
    objects, detections = index(), index()
    objects.dataset = lists | {
        "annotations": _annotations(truth, iscrowd=truth.difficult.int().tolist())
    }
    detections.dataset = lists | {"annotations": _annotations(found, score=found.scores.tolist())}
    with redirect_stdout(io.StringIO()):
        objects.createIndex()
        detections.createIndex()
    evaluation = evaluator(objects, detections, "bbox")
    evaluation.params.iouThrs = np.array(thresholds)
    # The default has 0.35000000000000003 for 0.35, which a recall of 7 / 20 would not reach.
    evaluation.params.recThrs = np.arange(101) / 100
    evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, 1e10]], ["all"]
    evaluation.params.maxDets = [100]
    return evaluation


def run_coco(evaluator: Any) -> float:
    """The mean of the precision over thresholds, recall levels and classes."""
    with redirect_stdout(io.StringIO()):
        evaluator.evaluate()
        evaluator.accumulate()
    precision = evaluator.eval["precision"]
    return float(precision[precision >= 0].mean())  # -1 marks a class with nothing to find


def coco_map(found: Detections, truth: Objects, thresholds: Sequence[float]) -> float:
    return run_coco(coco_evaluator(found, truth, thresholds))


def where_rules_coincide(
    found: Detections, truth: Objects, lowest_threshold: float = 0.5
) -> tuple[Detections, Objects]:
    """Leave out each image with a difficult object, or with a detection that fits two objects."""
    disputed = truth.difficult.clone()
    for _, objects, overlaps in groups_to_match(found, truth):
        disputed[objects] |= ((overlaps >= lowest_threshold).sum(dim=1) > 1).any()
    images = truth.image[disputed]
    return found[~torch.isin(found.image, images)], truth[~torch.isin(truth.image, images)]
