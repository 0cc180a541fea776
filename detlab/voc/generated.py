"""A small data set of coloured shapes in VOC's layout, for the demo and the tests."""

import shutil
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw

from detlab.files import SetupError
from detlab.voc.annotations import GENERATED_MARK, find_root
from detlab.voc.dataset import GENERATED_NOTICE

COLOURS = {"circle": (213, 60, 20), "square": (0, 100, 200), "triangle": (245, 225, 50)}
Box = tuple[int, int, int, int]


def generate(folder: Path, images: int = 96, seed: int = 0) -> None:
    """Write `images` images for each of train and val. The same arguments give the same files."""
    root = Path(folder) / "VOCdevkit" / "Generated"
    mark = f"{GENERATED_NOTICE}\nimages = {images}, seed = {seed}\n"
    if find_root(Path(folder)) not in (None, root):
        raise SetupError(f"{folder} already holds a data set. Generate into an empty folder.")
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(root.parent / ".lock"):
        if root.exists():
            if not (root / GENERATED_MARK).exists():
                raise SetupError(f"{root} holds other files. Generate into an empty folder.")
            if (root / GENERATED_MARK).read_text() == mark:
                return
        partial = root.with_name(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        _write_set(partial, images, np.random.default_rng(seed))
        (partial / GENERATED_MARK).write_text(mark)
        shutil.rmtree(root, ignore_errors=True)
        partial.rename(root)


def _write_set(root: Path, images: int, rng: np.random.Generator) -> None:
    for part in "Annotations", "JPEGImages", "ImageSets/Main":
        (root / part).mkdir(parents=True)
    (root / "labelmap.txt").write_text("".join(f"{shape}:::\n" for shape in COLOURS))
    for split in "train", "val":
        names = [f"{split}_{i:04}" for i in range(images)]
        (root / f"ImageSets/Main/{split}.txt").write_text("\n".join(names) + "\n")
        for i, name in enumerate(names):
            image, xml = _scene(rng, objects=0 if i % 12 == 11 else 1 + i % 3)
            image.save(root / f"JPEGImages/{name}.jpg", quality=90)
            (root / f"Annotations/{name}.xml").write_text(xml)


def _scene(rng: np.random.Generator, objects: int) -> tuple[Image.Image, str]:
    width, height = rng.integers(200, 321, size=2).tolist()
    blotches = rng.integers(90, 170, size=(12, 12, 1)) + rng.integers(-12, 13, size=(12, 12, 3))
    image = Image.fromarray(blotches.astype(np.uint8))
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    xml = ["<annotation>", f"<size><width>{width}</width><height>{height}</height></size>"]
    boxes: list[Box] = []
    for _ in range(objects):
        difficult = bool(boxes) and rng.random() < 0.12  # drawn small
        box = _free_box(rng, width, height, 0.1 if difficult else 0.36, boxes)
        if box is None:
            continue
        boxes.append(box)
        shape = list(COLOURS)[rng.integers(len(COLOURS))]
        colour = np.clip(COLOURS[shape] + rng.integers(-20, 21, size=3), 0, 255)
        _draw(image, shape, box, tuple(colour.tolist()))
        x1, y1, x2, y2 = box
        xml.append(
            f"<object><name>{shape}</name><difficult>{difficult:d}</difficult><bndbox>"
            f"<xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
            "</bndbox></object>"
        )
    return image, "\n".join([*xml, "</annotation>\n"])


def _free_box(
    rng: np.random.Generator, width: int, height: int, scale: float, taken: list[Box]
) -> Box | None:
    """A box of about `scale` of the image's sides that overlaps no other, if one turns up."""
    for _ in range(50):
        w, h = (int(side * scale * rng.uniform(0.8, 1.25)) for side in (width, height))
        x, y = int(rng.integers(width - w)), int(rng.integers(height - h))
        if all(x >= x2 or y >= y2 or x + w <= x1 or y + h <= y1 for x1, y1, x2, y2 in taken):
            return x, y, x + w, y + h
    return None


def _draw(image: Image.Image, shape: str, box: Box, colour: tuple[int, ...]) -> None:
    draw = ImageDraw.Draw(image)
    left, top, right, bottom = box[0], box[1], box[2] - 1, box[3] - 1  # Pillow includes the last
    if shape == "circle":
        draw.ellipse((left, top, right, bottom), fill=colour)
    elif shape == "square":
        draw.rectangle((left, top, right, bottom), fill=colour)
    else:
        draw.polygon([(left, bottom), (right, bottom), ((left + right) // 2, top)], fill=colour)
