"""Selective Search, and how many of the objects a list of proposals covers."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert, box_iou, remove_small_boxes

from detlab.bars import tqdm
from detlab.boxes import Objects
from detlab.features import cached, on_all_cores
from detlab.files import SetupError
from detlab.two_stage.regions import SIZE
from detlab.voc import Split

SEARCH_SIDE = 160  # the search runs on a copy of the photo with this longer side
MERGING = 100  # OpenCV's k: higher starts from fewer, larger segments
SMALLEST = 12  # a box with a shorter side is dropped


def selective_search(image: Image.Image) -> Tensor:
    """(R, 4) proposals in the network's square, the likeliest first.

    OpenCV shuffles the ranking a little, as the paper does, and offers no seed for that.
    """
    if not hasattr(getattr(cv2, "ximgproc", None), "segmentation"):
        raise SetupError(
            "This OpenCV has no Selective Search, which only its contrib build includes. Run `%pip "
            "install --force-reinstall --no-deps opencv-contrib-python-headless` in a new cell, "
            "restart the session, and run the notebook again."
        )
    small = image.copy()
    small.thumbnail((SEARCH_SIDE, SEARCH_SIDE))
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.cvtColor(np.asarray(small), cv2.COLOR_RGB2BGR))
    search.switchToSelectiveSearchFast(MERGING, MERGING)
    boxes = box_convert(torch.tensor(search.process()).float(), "xywh", "xyxy")
    boxes = boxes * SIZE / torch.tensor(small.size).repeat(2)
    return boxes[remove_small_boxes(boxes, SMALLEST)]


def proposals_of(split: Split) -> list[Tensor]:
    """Selective Search on every image, kept on disk."""

    def search_all() -> list[Tensor]:
        found = on_all_cores(lambda i: selective_search(split.image(i)), range(len(split)))
        return list(tqdm(found, f"searching {split.name}", len(split), unit="image"))

    key = f"fast {cv2.__version__} {SIZE} {SEARCH_SIDE} {MERGING} {SMALLEST} {split.digest()}"
    return cached("proposals", key, search_all)


def recall(proposals: Sequence[Tensor], truth: Objects, threshold: float = 0.5) -> Tensor:
    """Entry n - 1 is the share of objects that the first n proposals of their image cover."""
    truth = truth[~truth.difficult]
    covered = torch.zeros(max(map(len, proposals)))
    for i, boxes in enumerate(proposals):
        so_far = (box_iou(truth.of(i).boxes, boxes) >= threshold).cumsum(1) > 0
        covered[: len(boxes)] += so_far.sum(0)
        covered[len(boxes) :] += so_far.any(1).sum()
    return covered / len(truth)
