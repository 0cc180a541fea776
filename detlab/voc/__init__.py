"""Load PASCAL VOC 2007, or another data set in its format, from the folder that PS7_DATA names."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch
from PIL import ExifTags, Image
from torch import Tensor

from detlab.boxes import Objects
from detlab.files import SetupError
from detlab.voc.annotations import Example, list_examples
from detlab.voc.dataset import data_folder, settings
from detlab.voc.download import locate
from detlab.voc.images import open_image, opened
from detlab.voc.labels import Annotation, how_to_restore, read_annotation


@dataclass(frozen=True)
class Split:
    """Some images and the objects in them."""

    name: str
    classes: tuple[str, ...]
    paths: list[Path] = field(repr=False)
    sizes: Tensor = field(repr=False)  # (N, 2) float32: each image's width and height
    objects: Objects = field(repr=False)  # in pixels, sorted by image
    generated: bool

    def __len__(self) -> int:
        return len(self.paths)

    def image(self, i: int) -> Image.Image:
        return open_image(self.paths[i])

    def subset(self, indices: Iterable[int] | Tensor) -> Self:
        """These images, in this order, numbered again from 0."""
        chosen = [range(len(self))[int(i)] for i in indices]
        starts = torch.searchsorted(self.objects.image, torch.arange(len(self) + 1)).tolist()
        pairs = [(new, row) for new, i in enumerate(chosen) for row in range(*starts[i : i + 2])]
        image, rows = torch.tensor(pairs, dtype=torch.int64).reshape(-1, 2).T.contiguous()
        return replace(
            self,
            paths=[self.paths[i] for i in chosen],
            sizes=self.sizes[chosen],
            objects=replace(self.objects[rows], image=image),
        )

    def digest(self) -> str:
        """A hash of the image files' content, in order."""
        digest = hashlib.sha256()
        for path in self.paths:
            try:
                digest.update(path.read_bytes())
            except OSError as error:
                advice = how_to_restore(path)
                raise SetupError(f"{path} cannot be read ({error.strerror}). {advice}") from None
        return digest.hexdigest()


def load_split(name: str) -> Split:
    """Load "train", "val", "trainval" or "test", downloading the data on first use."""
    examples = list_examples(locate(data_folder(), name), name)
    about = settings()
    numbers = {label: number for number, label in enumerate(about.classes)}
    sizes, images, boxes, labels, difficult = [], [], [], [], []
    for i, example in enumerate(examples):
        annotation = read_annotation(example.xml)
        trusted = None if about.own else annotation.size
        width, height = trusted or _checked_size(example, annotation)
        sizes.append((width, height))
        for label in annotation.labels:
            x1, y1, x2, y2 = label.box
            if label.name not in numbers:
                raise SetupError(
                    f"{example.xml} has the class {label.name!r}, which is not one of "
                    f"{', '.join(about.classes)}. Correct it, or list all classes in dataset.toml."
                )
            if not (0 < (x1 + x2) / 2 < width and 0 < (y1 + y2) / 2 < height):
                raise SetupError(
                    f"{example.xml} has a {label.name!r} that lies mostly outside its "
                    f"{width:g}×{height:g} image. Correct the box, or export the data again."
                )
            images.append(i)
            boxes.append((max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)))
            labels.append(numbers[label.name])
            difficult.append(label.difficult)
    objects = Objects(
        image=torch.tensor(images, dtype=torch.int64),
        boxes=torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4),
        labels=torch.tensor(labels, dtype=torch.int64),
        difficult=torch.tensor(difficult, dtype=torch.bool),
    )
    paths = [example.image for example in examples]
    size_table = torch.tensor(sizes, dtype=torch.float32)
    return Split(name, about.classes, paths, size_table, objects, about.generated)


def _checked_size(example: Example, annotation: Annotation) -> tuple[float, float]:
    """The upright image's size, once it is certain that the boxes were drawn on that picture."""
    with opened(example.image) as image:
        # The base class reads only the header, where a PNG's own method decodes every pixel.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        stored = image.size
    width, height = stored[::-1] if orientation in (5, 6, 7, 8) else stored
    if not annotation.labels:
        return width, height
    drawn_upright = annotation.size == (width, height) != stored
    if orientation in range(2, 9) and not drawn_upright:
        raise SetupError(
            f"{example.image} has an EXIF rotation, and the size in {example.xml} does not show "
            "that its boxes were drawn on the upright picture. If they were, run `mogrify "
            "-auto-orient` on the image. If they were drawn on the picture as stored, remove the "
            "rotation with `mogrify -strip`."
        )
    if annotation.size and annotation.size != (width, height):
        raise SetupError(
            f"{example.xml} describes a {annotation.size[0]:g}×{annotation.size[1]:g} image, but "
            f"{example.image} is {width}×{height}. Use the image that was labelled or, if the "
            "boxes fit this one, correct <size>."
        )
    return width, height
