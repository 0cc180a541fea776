"""Pictures of boxes, losses and scores.

The colours are Okabe and Ito's, which stay distinct under colour blindness, and ground truth is
dashed as well as blue.
"""

import base64
import io
import math
from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
from IPython.core.getipython import get_ipython
from IPython.display import display
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, PercentFormatter
from matplotlib.transforms import Bbox, offset_copy
from PIL import Image
from torch import Tensor

from detlab.boxes import Detections, Objects, corners_to_xywh
from detlab.voc import Split
from detlab.voc.dataset import GENERATED_NOTICE, settings

ORANGE, SKY, GREEN, YELLOW = "#E69F00", "#56B4E9", "#009E73", "#F0E442"
BLUE, RED, PINK, GREY = "#0072B2", "#D55E00", "#CC79A7", "#999999"
LINE_COLOURS = [BLUE, ORANGE, GREEN, PINK, RED, SKY, GREY]
TRUTH, FOUND = SKY, ORANGE
MOST_INCHES = 8  # a browser shrinks a wider figure in a small window, and its text with it


def panels(
    count: int = 1, columns: int = 3, size: tuple[float, float] = (3.7, 3.0)
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, each of `size` inches, or less if they would not fit."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    width = min(size[0] * columns, MOST_INCHES)
    shrink = (width / columns / size[0]) ** 0.75  # the height gives less: titles keep their size
    figure = plt.figure(figsize=(width, size[1] * rows * shrink), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def show(figure: Figure) -> None:
    """Every figure ends here, so that none hides being made from generated data."""
    if settings().generated:
        figure.text(0.5, -0.01, GENERATED_NOTICE, ha="center", va="top", color=RED, fontsize=9)
    separate_captions(figure)
    photos = any(len(image.get_shape()) == 3 for ax in figure.axes for image in ax.images)
    if photos and get_ipython():  # as a PNG, it would make the saved notebook five times as large
        file, quality = io.BytesIO(), {"quality": 80, "subsampling": 0, "optimize": True}
        figure.savefig(file, format="jpeg", dpi=100, bbox_inches="tight", pil_kwargs=quality)
        jpeg = base64.b64encode(file.getvalue()).decode()
        display({"image/jpeg": jpeg, "text/plain": repr(figure)}, raw=True)
    else:
        plt.show()
    plt.close(figure)


def separate_captions(figure: Figure) -> None:
    """Move each caption into its panel, and up or down until it covers no earlier one.

    A caption that finds no room nearby is left out.
    """
    captions = {ax: [x for x in ax.texts if x.get_gid() == "caption"] for ax in figure.axes}
    if any(captions.values()):
        figure.draw_without_rendering()
    for ax, texts in captions.items():
        frame, taken = ax.get_window_extent(), list[Bbox]()
        for text in texts:
            box = text.get_window_extent().padded(1)
            dx = max(frame.x0 - box.x0, min(0, frame.x1 - box.x1))
            dy = max(frame.y0 - box.y0, min(0, frame.y1 - box.y1))
            places = (box.translated(dx, dy + n * (box.height + 1)) for n in (0, -1, 1, -2, 2, -3))
            inside = (x for x in places if frame.y0 - 1 <= x.y0 and x.y1 <= frame.y1 + 1)
            if (place := next((x for x in inside if not x.count_overlaps(taken)), None)) is None:
                text.set_visible(False)
                continue
            taken.append(place)
            shift = (place.p0 - box.p0) / figure.dpi
            text.set_transform(offset_copy(ax.transData, figure, *shift))


def draw_image(ax: Axes, image: Image.Image, title: str = "") -> None:
    ax.imshow(image, extent=(0, image.width, image.height, 0))
    ax.set_title(title, fontsize=10, parse_math=False)
    ax.set_autoscale_on(False)
    ax.set_axis_off()


def draw_boxes(
    ax: Axes,
    boxes: Tensor,
    colour: str,
    captions: Sequence[str] = (),
    dashed: bool = False,
    width: float = 2,
) -> None:
    """Outline (N, 4) corners. A dashed box has its caption at the bottom, out of the way."""
    shadow = [patheffects.withStroke(linewidth=width + 1, foreground="black", alpha=0.5)]
    for i, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
        box = Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=colour, linewidth=width)
        box.set(linestyle="--" if dashed else "-", path_effects=shadow, in_layout=False)
        ax.add_patch(box)
        if captions:
            text = ax.text(x1, y2 if dashed else y1, captions[i], fontsize=10, parse_math=False)
            text.set(va="bottom" if dashed else "top", zorder=4, in_layout=False, gid="caption")
            text.set_bbox({"facecolor": colour, "pad": 1, "linewidth": 0})


def draw_objects(ax: Axes, objects: Objects, classes: Sequence[str]) -> None:
    easy = objects[~objects.difficult]
    draw_boxes(ax, objects.boxes[objects.difficult], GREY, dashed=True, width=1)
    draw_boxes(ax, easy.boxes, TRUTH, [classes[i] for i in easy.labels], dashed=True)


def draw_detections(ax: Axes, found: Detections, classes: Sequence[str]) -> None:
    found = found[found.scores.argsort(descending=True)]
    pairs = zip(found.labels.tolist(), found.scores.tolist(), strict=True)
    draw_boxes(ax, found.boxes, FOUND, [f"{classes[i]} {score:.2f}" for i, score in pairs])


def legend(figure: Figure, colours: Mapping[str, str]) -> None:
    lines = [
        Line2D([], [], color=colour, linewidth=2, linestyle="--" if colour == TRUTH else "-")
        for colour in colours.values()
    ]
    figure.legend(lines, list(colours), loc="outside upper center", ncols=4, frameon=False)


def busy_images(split: Split, count: int) -> list[int]:
    """Images that make good examples: first those with two or three objects, all large."""
    objects = split.objects.scaled(1 / split.sizes)
    _, _, width, height = corners_to_xywh(objects.boxes).unbind(dim=1)
    large = (width * height > 0.06) & ~objects.difficult
    total, good = (x.bincount(minlength=len(split)) for x in (objects.image, objects.image[large]))
    merit = (total > 0).int() + ((total == good) & (total >= 2) & (total <= 3))
    return merit.argsort(descending=True, stable=True)[:count].tolist()


def show_images(
    split: Split, images: Sequence[int], found: Detections | None = None, threshold: float = 0.2
) -> None:
    """Images with their ground truth, and the detections (in pixels) that reach `threshold`."""
    figure, axes = panels(len(images))
    for ax, i in zip(axes, images, strict=True):
        draw_image(ax, split.image(i))
        draw_objects(ax, split.objects.of(i), split.classes)
        if found is not None:
            draw_detections(ax, found[found.scores >= threshold].of(i), split.classes)
    detections = {} if found is None else {f"detections scoring {threshold} or more": FOUND}
    legend(figure, {"ground truth": TRUTH, **detections})
    show(figure)


def show_losses(curves: Mapping[str, Sequence[float]]) -> None:
    """Each step's loss, faintly, under its running mean."""
    figure, (ax,) = panels(size=(7, 3))
    for colour, (name, losses) in zip(LINE_COLOURS, curves.items(), strict=False):
        window = max(1, len(losses) // 30)
        mean = np.convolve(losses, np.ones(window) / window, mode="valid")
        ax.plot(losses, color=colour, alpha=0.25, linewidth=0.8)
        ax.plot(np.arange(len(mean)) + (window - 1) / 2, mean, color=colour, label=name)
    ax.set(xlabel="step", ylabel="loss (log scale)", yscale="log")
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter("")
    ax.legend(frameon=False)
    show(figure)


def show_ap(
    ap: Mapping[int, float], curves: Mapping[int, tuple[object, object]], classes: Sequence[str]
) -> None:
    """Each class's AP, and the (recall, precision) curves of five classes from best to worst."""
    ranked = sorted(ap, key=ap.__getitem__)
    figure, (left, right) = panels(2, size=(4, max(3.5, 0.22 * len(ap))))
    bars = left.barh([classes[i] for i in ranked], [ap[i] for i in ranked], color=SKY)
    left.bar_label(bars, fmt="{:.0%}", padding=4, fontsize=9, bbox={"color": "white", "pad": 0})
    mean = float(np.mean(list(ap.values())))
    left.axvline(mean, color="black", linestyle=":", zorder=0, label=f"mAP {mean:.1%}")
    left.set(xlim=(0, 1.05), xlabel="average precision")
    left.margins(y=0.01)
    left.xaxis.set_major_formatter(PercentFormatter(1))
    left.legend(frameon=False, loc="lower right")
    spread = np.linspace(len(ranked) - 1, 0, min(5, len(ranked))).round().astype(int)
    for colour, label in zip(LINE_COLOURS, [ranked[i] for i in spread], strict=False):
        name = f"{classes[label]}, AP {ap[label]:.0%}"
        right.plot(*map(np.asarray, curves[label]), color=colour, label=name)
    right.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="recall", ylabel="precision")
    right.legend(frameon=False, fontsize=9, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    show(figure)
