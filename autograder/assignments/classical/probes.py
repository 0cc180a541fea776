"""Runs in the sandbox, beside the student's code: no expected values belong here."""

from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from autograder.sandbox.code import Code
from detlab import watching
from detlab.boxes import Objects


def hog_squared(code: Code, *arguments: Any) -> Any:
    """Squared with its sign, since HOG's root magnifies rounding errors near 0."""
    features = code.hog(*arguments)
    return features * features.abs()


def svm_gradients(code: Code, *arguments: Any) -> Any:
    return watching.gradients(code.svm_loss, *arguments)[:2]


def mined(code: Code, *arguments: Any) -> Any:
    """As a flat list, so that a wrong dtype or shape is charged in its own case only."""
    return torch.as_tensor(code.hard_negatives(*arguments)).flatten().tolist()


def staged(code: Code, boxes: Tensor, thresholds: list[float]) -> dict[str, Any]:
    """Stage s scores a window by its coordinate s. The result, and the calls that led to it."""
    calls = []

    def stage(s: int) -> Callable[[Tensor], Tensor]:
        def score(windows: Tensor) -> Tensor:
            calls.append((s, windows.clone()))
            return windows[:, s] - 50

        return score

    stages = [stage(s) for s in range(len(thresholds))]
    result = code.cascade(boxes, stages, thresholds)
    return {"indices": result[0], "scores": result[1], "calls": calls}


def staged_parts(code: Code, parts: list[str], *arguments: Any) -> Any:
    everything = staged(code, *arguments)
    return [everything[part] for part in parts]


def train_and_detect(
    code: Code, train: list[Tensor], objects: Objects, val: list[Tensor], quick: bool
) -> Any:
    """The notebook's own recipe, as released, or one that mines a quarter as many photos."""
    from detlab.classical.photos import Album, Photo
    from detlab.classical.templates import Descriptor
    from detlab.classical.windows import as_detections

    def photo(grey: Tensor) -> Photo:
        return Photo(Image.fromarray(grey.numpy()))

    album = Album([photo(grey) for grey in train], objects)
    last_rounds, rounds = [(0.02, 0.03, 0.04), (0.02, 0.04, 0.06)] if quick else [code.ROUNDS] * 2
    last = code.train_templates(
        album, Descriptor(code.hog, album.shapes(), *code.FINE), last_rounds
    )
    detector = code.train_cascade(album, last, rounds)
    return as_detections([code.survivors(*detector, photo(grey)).suppressed() for grey in val])
