"""This lab's pictures. Boxes arrive in the network's square, and are drawn on the photo."""

from collections.abc import Callable, Mapping, Sequence

import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter, ScalarFormatter
from torch import Tensor
from torchvision.ops import box_area, box_iou

from detlab.boxes import Detections
from detlab.plots import (
    BLUE,
    FOUND,
    GREY,
    LINE_COLOURS,
    ORANGE,
    SKY,
    TRUTH,
    YELLOW,
    draw_boxes,
    draw_detections,
    draw_image,
    draw_objects,
    legend,
    panels,
    show,
)
from detlab.two_stage.crops import warp
from detlab.two_stage.regions import SIZE, STRIDE, objects_of
from detlab.voc import Split

CELLS = SIZE // STRIDE


def diagram() -> None:
    kinds = {"not learned": "#E3E3E3", "once a photo": "#CFE6F5", "once a region": "#FBD38A"}
    fixed, shared, repeated = kinds.values()
    search, backbone = ("Selective Search", fixed), ("backbone on\nthe whole photo", shared)
    ending = [("RoI pooling", repeated), ("small head:\nclass and offsets", repeated)]
    rows = {
        "R-CNN": [
            search,
            ("crop and warp", repeated),
            ("backbone on\nevery crop", repeated),
            ("SVMs and\nbox regression", repeated),
        ],
        "Fast R-CNN": [search, backbone, *ending],
        "Faster R-CNN": [backbone, ("proposal network\non anchors", shared), *ending],
    }
    figure, (ax,) = panels(size=(8, 3))
    ax.set(xlim=(-1.1, 4.4), ylim=(2.5, -0.5))
    ax.set_axis_off()
    for y, (name, stages) in enumerate(rows.items()):
        ax.text(-1.1, y, name.replace(" ", "\n"), va="center", weight="bold")
        ax.annotate("", (3.75, y), (-0.2, y), arrowprops={"arrowstyle": "-|>"}, zorder=0)
        for x, (text, colour) in enumerate([*stages, ("NMS", fixed)]):
            box = {"boxstyle": "round,pad=0.6", "facecolor": colour, "edgecolor": "#444444"}
            ax.text(x, y, text, ha="center", va="center", bbox=box)
    handles = [Patch(color=colour, label=kind) for kind, colour in kinds.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=3, frameon=False)
    show(figure)


def _photo(ax: Axes, split: Split, i: int, title: str = "") -> Tensor:
    """Draw a photo with its objects. Returns what to multiply boxes by to draw them on it."""
    draw_image(ax, split.image(i), title)
    draw_objects(ax, split.objects.of(i), split.classes)
    return split.sizes[i].repeat(2) / SIZE


def _closest(split: Split, i: int, regions: Tensor) -> tuple[Tensor, list[str]]:
    """Each object's best region, and a caption for it."""
    iou, rows = box_iou(objects_of(split).of(i).boxes, regions).max(dim=1)
    return regions[rows], [f"IoU {value:.2f}" for value in iou]


def show_proposals(split: Split, images: Sequence[int], proposals: Sequence[Tensor]) -> None:
    figure, axes = panels(2 * len(images), columns=len(images))
    for above, below, i in zip(axes, axes[len(images) :], images, strict=False):
        scale = _photo(above, split, i, f"the first 30 of {len(proposals[i])} proposals")
        draw_boxes(above, proposals[i][:30] * scale, YELLOW, width=0.8)
        best, captions = _closest(split, i, proposals[i])
        draw_boxes(below, best * _photo(below, split, i, "each object's best"), YELLOW, captions)
    legend(figure, {"ground truth": TRUTH, "proposals": YELLOW})
    show(figure)


def show_recall(curves: Mapping[str, Mapping[str, Tensor]]) -> None:
    """A panel for each title, with a curve for each source of proposals."""
    figure, axes = panels(len(curves), size=(5, 3.2))
    for ax, (title, sources) in zip(axes, curves.items(), strict=True):
        for colour, (name, curve) in zip(LINE_COLOURS, sources.items(), strict=False):
            ax.plot(range(1, len(curve) + 1), curve, color=colour, label=name)
        ax.set(title=title, xscale="log", xlabel="proposals a photo", ylabel="recall", ylim=(0, 1))
        ax.xaxis.set_major_formatter(ScalarFormatter())
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.grid(color=GREY, alpha=0.3)
        ax.legend(frameon=False, loc="upper left")
    show(figure)


def show_crops(
    split: Split, i: int, regions: Tensor, probabilities: Tensor, names: Sequence[str]
) -> None:
    """The twelve warped crops that a classifier is surest about."""
    sureness, guess = probabilities.max(dim=1)
    rows = sureness.argsort(descending=True)[:12]
    iou = F.pad(box_iou(regions, objects_of(split).of(i).boxes), (0, 1)).amax(dim=1)
    figure, axes = panels(len(rows), columns=6, size=(1.85, 2.1))
    for ax, row, crop in zip(axes, rows, warp(split.image(i), regions[rows], 96), strict=True):
        ax.imshow(crop.permute(1, 2, 0))
        ax.set_title(
            f"{names[int(guess[row])]:.16}\n{sureness[row]:.0%}, IoU {iou[row]:.2f}", fontsize=9
        )
        ax.set_axis_off()
    show(figure)


def show_detectors(split: Split, images: Sequence[int], found: Mapping[str, Detections]) -> None:
    """A row for each detector: its best detections, as many as each photo has objects."""
    figure, axes = panels(len(found) * len(images), columns=len(images), size=(3.7, 2.7))
    for ax, (name, i) in zip(axes, [(name, i) for name in found for i in images], strict=True):
        _photo(ax, split, i, name)
        here = found[name].of(i).scaled(split.sizes / SIZE)
        best = here.scores.argsort(descending=True)[: len(split.objects.of(i))]
        draw_detections(ax, here[best], split.classes)
    legend(figure, {"ground truth": TRUTH, "best detections": FOUND})
    show(figure)


def show_pooling(split: Split, i: int, features: Tensor, roi_pool: Callable[..., Tensor]) -> None:
    """The photo's largest object, pooled from the channel that responds to it most."""
    boxes = objects_of(split).of(i).boxes
    region = boxes[box_area(boxes).argmax()][None]
    pooled = roi_pool(features, region, 3, STRIDE)[0].detach()
    channel = int(pooled.mean((1, 2)).argmax())
    low, high = map(float, features[channel].aminmax())
    figure, (left, middle, right) = panels(3, size=(2.7, 4.3))
    left.get_gridspec().set_width_ratios([1, 2.2, 1])  # type: ignore[union-attr]
    draw_image(left, split.image(i).resize((SIZE, SIZE)), "a region in the\nnetwork's square")
    middle.imshow(features[channel], extent=(0, SIZE, SIZE, 0), vmin=low, vmax=high)
    right.imshow(pooled[channel], vmin=low, vmax=high)
    for ax in left, middle:
        draw_boxes(ax, region, FOUND)
    for ax, values, step in (middle, features[channel], STRIDE), (right, pooled[channel], 1):
        for y, x in torch.ones_like(values).nonzero().tolist():
            place = ((x + 0.5) * step, (y + 0.5) * step) if ax is middle else (x, y)
            bright = values[y, x] > (low + high) / 2
            text = ax.text(*place, str(round(values[y, x].item())), ha="center", va="center")
            text.set(color="black" if bright else "white", size=9 if ax is middle else 12)
        ax.set_axis_off()
    middle.set_title(f"channel {channel} of the feature map", fontsize=10)
    right.set_title("your 3 × 3 maxima", fontsize=10)
    show(figure)


def show_smooth_l1() -> None:
    d = torch.linspace(-3, 3, 241, requires_grad=True)
    losses = {"squared / 2": d**2 / 2, "absolute": d.abs()}
    losses["smooth L1"] = F.smooth_l1_loss(d, torch.zeros_like(d), reduction="none")
    figure, (left, right) = panels(2, size=(4.5, 2.8))
    for (name, loss), style in zip(losses.items(), [":", "--", "-"], strict=True):
        (slope,) = torch.autograd.grad(loss.sum(), d)
        for ax, curve in (left, loss), (right, slope):
            ax.plot(d.detach(), curve.detach(), style, label=name)
    left.set(xlabel="miss d", ylabel="loss")
    right.set(xlabel="miss d", ylabel="gradient")
    left.legend(frameon=False)
    show(figure)


def show_anchors(split: Split, i: int, anchors: Tensor, per_cell: int) -> None:
    figure, (left, right) = panels(2, size=(4.2, 4.2))
    square = split.image(i).resize((SIZE, SIZE))
    draw_image(left, square, f"every cell's centre, and one cell's {per_cell} anchors")
    centres = (anchors[::per_cell, :2] + anchors[::per_cell, 2:]) / 2
    left.scatter(centres[:, 0], centres[:, 1], s=6, color="white", edgecolor="black", linewidth=0.4)
    middle = (CELLS // 2 * CELLS + CELLS // 2) * per_cell
    draw_boxes(left, anchors[middle : middle + per_cell], YELLOW, width=1.5)
    draw_image(right, square, "each object's best anchor")
    draw_objects(right, objects_of(split).of(i), split.classes)
    best, captions = _closest(split, i, anchors)
    draw_boxes(right, best, YELLOW, captions)
    legend(figure, {"ground truth": TRUTH, "anchors": YELLOW})
    show(figure)


def show_objectness(
    split: Split, images: Sequence[int], objectness: Tensor, proposals: Sequence[Tensor]
) -> None:
    """`objectness` is (images, anchors): each anchor's probability of being on an object."""
    figure, axes = panels(2 * len(images), columns=len(images))
    for above, below, i in zip(axes, axes[len(images) :], images, strict=False):
        photo = split.image(i)
        draw_image(above, photo, "objectness of each\ncell's best anchor")
        heat = objectness[i].reshape(CELLS, CELLS, -1).amax(dim=2)
        extent = 0, photo.width, photo.height, 0
        drawn = above.imshow(heat, extent=extent, vmin=0, vmax=1, alpha=0.6)
        scale = _photo(below, split, i, "the RPN's first 5 proposals")
        draw_boxes(below, proposals[i][:5] * scale, YELLOW, width=1.2)
    figure.colorbar(drawn, ax=axes[: len(images)], shrink=0.8)
    show(figure)


def show_race(
    scores: Mapping[str, float], seconds: Mapping[str, tuple[float, float]], note: str
) -> None:
    """Each detector's mAP, and its seconds for searching and for the rest."""
    figure, (left, right) = panels(2, size=(5.5, 2.8))
    bars = left.barh(list(scores), list(scores.values()), color=SKY)
    left.bar_label(bars, fmt="{:.1%}", padding=3)
    left.set(xlabel=f"mAP ({note})")
    left.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    searching, rest = 1000 * torch.tensor(list(seconds.values())).T
    right.barh(list(seconds), searching, color=BLUE, label="Selective Search")
    bars = right.barh(list(seconds), rest, left=searching, color=ORANGE, label="the rest")
    right.bar_label(bars, [f"{total:.0f}" for total in searching + rest], padding=3)
    right.set(xlabel="milliseconds a photo")
    right.legend(frameon=False, loc="lower right")
    for ax in left, right:
        ax.invert_yaxis()
        ax.margins(x=0.12)
    show(figure)
