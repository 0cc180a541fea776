"""The scored windows of one photo, and their way to becoming a split's detections."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor
from torchvision.ops import nms

from detlab.bars import tqdm
from detlab.boxes import Detections
from detlab.classical.photos import Photo
from detlab.features import on_all_cores
from detlab.voc import Split

Result = TypeVar("Result")


@dataclass(frozen=True)
class Windows:
    boxes: Tensor  # (N, 4) corners, in pixels
    scores: Tensor  # (N,)

    def best(self, most: int) -> "Windows":
        order = self.scores.topk(min(most, len(self.scores))).indices
        return Windows(self.boxes[order], self.scores[order])

    def suppressed(self, iou_threshold: float = 0.3) -> "Windows":
        """Non-maximum suppression, among the 300 best."""
        best = self.best(300)
        kept = nms(best.boxes, best.scores, iou_threshold)
        return Windows(best.boxes[kept], best.scores[kept])


def as_detections(found: Sequence[Windows]) -> Detections:
    """One table from each photo's windows, with the label 0."""
    image = torch.repeat_interleave(torch.tensor([len(windows.scores) for windows in found]))
    boxes, scores = torch.cat([w.boxes for w in found]), torch.cat([w.scores for w in found])
    return Detections(image, boxes, torch.zeros_like(image), scores)


def for_each_photo(split: Split, work: Callable[[Photo], Result]) -> list[Result]:
    work = torch.inference_mode()(work)
    results = on_all_cores(lambda i: work(Photo(split.image(i))), range(len(split)))
    return list(tqdm(results, total=len(split), unit="photo"))


def milliseconds(split: Split, detect: Callable[[Photo], object]) -> float:
    """The mean time that one core spends on a photo."""

    def timed(photo: Photo) -> float:
        start = time.thread_time()
        detect(photo)
        return time.thread_time() - start

    return 1000 * statistics.mean(for_each_photo(split, timed))
