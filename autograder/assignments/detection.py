"""What the detection assignments share: the photos and the backbone, and mAP as their result."""

import base64
import hashlib
import io
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from autograder.authoring.task import Task
from autograder.cases import PROBLEMS, Wrong
from detlab.backbone import MOBILENET, Backbone, find_weights
from detlab.boxes import Detections
from detlab.files import SetupError, cache_folder
from detlab.metrics import evaluate
from detlab.voc import Split, load_split
from detlab.voc.annotations import GENERATED_MARK, list_examples
from detlab.voc.dataset import GENERATED_NOTICE, data_folder, on_disk, settings
from detlab.voc.download import locate

ABOUT_VOC = (
    "[PASCAL VOC 2007](http://host.robots.ox.ac.uk/pascal/VOC/voc2007/), by Everingham, Van Gool, "
    "Williams, Winn and Zisserman, is a set of Flickr photos with a box around every object of 20 "
    "classes."
)


@dataclass(frozen=True)
class Detection(Task):
    result: str = "mAP"

    def digest(self) -> str:
        require_data()
        digest = hashlib.sha256(Backbone().digest().encode())
        for split in load_split("train"), load_split("val"):
            digest.update(f"{split.digest()} {split.classes}".encode())
            for column in split.sizes, *vars(split.objects).values():
                digest.update(column.numpy().tobytes())
        return digest.hexdigest()

    def measure(self, *outputs: Any) -> tuple[float, str | None]:
        """Takes detections from the sandbox, in pixels, and the split that they were found in."""
        found, split = outputs
        detections = as_detections(found, split)
        return evaluate(detections, split.objects).map, picture(detections, split)

    def secrets(self) -> list[Path]:
        return [data_folder(), cache_folder()]

    def pass_marks(self) -> dict[str, float]:
        return settings().pass_marks

    def name(self) -> str:
        return self.notice() or settings().name

    def notice(self) -> str:
        return GENERATED_NOTICE if settings().generated else ""

    def words(self, for_release: bool) -> dict[str, str]:
        if for_release and self.notice():
            return {"data": f"**{self.notice()}**"}
        if for_release and settings().own:
            return {"data": f"The data set is *{settings().name}*."}
        return {"data": ABOUT_VOC}

    def release_environment(self) -> dict[str, str]:
        data = settings()
        return {"PS7_ARCHIVE": data.url or "dataset.zip"} if data.own or data.url else {}

    def local_environment(self) -> dict[str, str]:
        chosen = [name for name in ("PS7_CACHE", "PS7_BACKBONE") if os.environ.get(name)]
        paths = {name: os.path.abspath(os.environ[name]) for name in chosen}
        return {"PS7_DATA": str(data_folder()), **paths}

    def sandbox_environment(self) -> dict[str, str]:
        return dict.fromkeys(["PS7_DATA", "PS7_CACHE", "PS7_BACKBONE"], os.devnull)

    def packed(self, assignment: str, pass_mark: float) -> Iterator[tuple[str, str | bytes]]:
        """Only train and val, numbered in their order and in VOC's layout, whatever theirs was."""
        require_data()
        about = settings()
        # JSON writes strings and lists as TOML does.
        name, classes = (json.dumps(x, ensure_ascii=False) for x in (about.name, about.classes))
        marks = f"[pass_marks]\n{assignment} = {pass_mark}\n"
        yield "data/dataset.toml", f"name = {name}\nclasses = {classes}\n{marks}"
        if about.generated:
            yield f"data/{GENERATED_MARK}", GENERATED_NOTICE
        count = 0
        for split in "train", "val":
            load_split(split)  # so that a bad annotation is reported now, under its own name
            examples = list_examples(locate(data_folder(), split), split)
            names = [f"{count + i:06}" for i in range(len(examples))]
            count += len(examples)
            yield f"data/ImageSets/Main/{split}.txt", "\n".join(names) + "\n"
            for stem, example in zip(names, examples, strict=True):
                yield f"data/Annotations/{stem}.xml", example.xml.read_bytes()
                yield f"data/JPEGImages/{stem}{example.image.suffix}", example.image.read_bytes()
        yield "backbone/model.safetensors", find_weights(MOBILENET).read_bytes()


def require_data() -> None:
    if not on_disk():
        raise SetupError(f"{data_folder()} holds no data set. Run `ps7 data`, or set PS7_DATA.")


def as_detections(found: Any, split: Split) -> Detections:
    """Whatever came from the sandbox, as detections that are safe to score."""
    dtypes = {"image": torch.int64, "boxes": torch.float32, "labels": torch.int64}
    dtypes["scores"] = torch.float32
    if not isinstance(found, dict) or found.keys() != dtypes.keys():
        raise Wrong(PROBLEMS["type"])
    if not all(isinstance(column, Tensor) for column in found.values()):
        raise Wrong(PROBLEMS["type"])
    n = found["scores"].numel()
    if [found[name].shape for name in dtypes] != [(n,), (n, 4), (n,), (n,)]:
        raise Wrong(PROBLEMS["shape"])
    detections = Detections(**{name: found[name].to(dtype) for name, dtype in dtypes.items()})
    valid = (detections.image >= 0) & (detections.image < len(split)) & (detections.labels >= 0)
    valid &= (detections.labels < len(split.classes)) & detections.scores.isfinite()
    return detections[valid & (detections.boxes.abs() < 1e6).all(1)]


def picture(detections: Detections, split: Split) -> str:
    """The best detections on a few photos. No ground truth: those labels are the test."""
    from matplotlib.figure import Figure

    from detlab.plots import draw_detections, draw_image

    figure = Figure(figsize=(11, 2.4))
    figure.subplots_adjust(0, 0, 1, 1, wspace=0.03)
    for i, ax in zip(range(len(split)), figure.subplots(1, 4), strict=False):
        found = detections.of(i)
        best = found[found.scores.argsort(descending=True)[:5]]
        draw_image(ax, split.image(i))
        draw_detections(ax, best[best.scores >= best.scores[:1] / 2], split.classes)
    file = io.BytesIO()
    figure.savefig(file, format="jpeg", dpi=90)
    return base64.b64encode(file.getvalue()).decode()
