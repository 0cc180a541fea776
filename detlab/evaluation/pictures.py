"""The evaluation lab's pictures: matches, curves, changed scores and a gallery of errors."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import product

import torch
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from detlab.boxes import Detections, corners_to_xywh
from detlab.evaluation.errors import NEAR
from detlab.evaluation.outcomes import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE, Judged, overlaps_of
from detlab.plots import (
    BLUE,
    FOUND,
    GREEN,
    GREY,
    LINE_COLOURS,
    PINK,
    RED,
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
from detlab.voc import Split

OUTCOMES = {
    TRUE_POSITIVE: ("true positive", "TP", GREEN),
    FALSE_POSITIVE: ("false positive", "FP", RED),
    IGNORED: ("ignored", "ignored", GREY),
}


def show_worked_example() -> None:
    """The scene whose IoUs the notebook tabulates."""
    objects = torch.tensor([[0, 0, 10, 10], [12, 0, 22, 10], [24, 0, 34, 10.0]])
    found = torch.tensor([[0, 4, 10, 10], [0, 1, 10, 10], [12, 0, 20, 10], [24, 7, 34, 10.0]])
    figure, (ax,) = panels(size=(8, 2.9))
    for name, (x1, y1, x2, y2) in zip("ABC", objects.tolist(), strict=True):
        ax.fill_between([x1, x2], y1, y2, color=TRUTH, alpha=0.3, linewidth=0)
        ax.text((x1 + x2) / 2, y1 - 0.5, f"object {name}", ha="center")
    names = [f"detection {i}: {score}" for i, score in enumerate([0.9, 0.8, 0.7, 0.6])]
    draw_boxes(ax, found, FOUND, names)
    ax.set(xlim=(-1, 35), ylim=(11, -2), aspect="equal")
    ax.set_axis_off()
    show(figure)


def legible_images(found: Detections, split: Split, count: int, min_score: float) -> list[int]:
    """Images with two objects and two confident detections, or as near to that as there are."""
    objects = split.objects.image.bincount(minlength=len(split))
    sure = found.image[found.scores >= min_score].bincount(minlength=len(split))
    return ((objects - 2).abs() + (sure - 2).abs()).argsort(stable=True)[:count].tolist()


def show_matches(split: Split, images: Sequence[int], judged: Judged) -> None:
    """Each detection's outcome, and the objects that were missed, at the first threshold."""
    figure, axes = panels(len(images))
    found, truth = judged.found, judged.truth
    for ax, i in zip(axes, images, strict=True):
        draw_image(ax, split.image(i))
        draw_objects(ax, truth[~judged.missed[0]].of(i), split.classes)
        lost = truth[judged.missed[0]].of(i)
        captions = [f"missed {split.classes[label]}" for label in lost.labels]
        draw_boxes(ax, lost.boxes, YELLOW, captions, dashed=True)
        for outcome, (_, short, colour) in OUTCOMES.items():
            some = found[judged.outcomes[0] == outcome].of(i)
            pairs = zip(some.labels.tolist(), some.scores.tolist(), strict=True)
            captions = [f"{short} {split.classes[label]} {score:.2f}" for label, score in pairs]
            draw_boxes(ax, some.boxes, colour, captions)
    colours = {f"{name} ({short})": colour for name, short, colour in list(OUTCOMES.values())[:2]}
    legend(figure, {**colours, "object found": TRUTH, "object missed": YELLOW})
    show(figure)


def _curve(ax: Axes, precision: Tensor, recall: Tensor, title: str, marker: str = "") -> None:
    ax.plot(recall, precision, color=BLUE, marker=marker, clip_on=False, label="after a detection")
    ax.set(xlim=(0, 1), ylim=(0, 1.05), xlabel="recall", ylabel="precision")
    ax.set_title(title, fontsize=10, parse_math=False)


def show_curve(precision: Tensor, recall: Tensor, name: str) -> None:
    """One class's curve, and its first steps enlarged."""
    figure, (whole, start) = panels(2, size=(5, 3.2))
    _curve(whole, precision, recall, f"{name}: all {len(recall):,} detections")
    first = min(len(recall), max(40, int((precision >= 0.9).sum())))
    _curve(start, precision[:first], recall[:first], f"the first {first}, enlarged", ".")
    start.autoscale()
    show(figure)


def show_area_example() -> None:
    """The notebook's small curve, measured in both ways."""
    recall = torch.tensor([1, 1, 1, 2, 3, 3]) / 4
    precision = torch.tensor([1, 1 / 2, 1 / 3, 1 / 2, 3 / 5, 1 / 2])
    figure, (area, sampled) = panels(2, size=(5, 3.2))
    for ax, title in (
        (area, "all points: the area is 0.55"),
        (sampled, "5 levels: the mean is 0.64"),
    ):
        _curve(ax, precision, recall, title, "o")
        ax.stairs([1, 0.6, 0], [0, 0.25, 0.75, 1], color=FOUND, linewidth=2, label="envelope")
    area.stairs([1, 0.6], [0, 0.25, 0.75], color=FOUND, alpha=0.25, fill=True)
    levels = [0, 0.25, 0.5, 0.75, 1], [1, 1, 0.6, 0.6, 0]
    sampled.plot(*levels, "s", color="black", fillstyle="none", markersize=11, clip_on=False)
    area.legend(frameon=False)
    show(figure)


def show_thresholds(thresholds: Sequence[float], maps: Mapping[str, Sequence[float]]) -> None:
    figure, (ax,) = panels(size=(6.5, 3.3))
    for colour, marker, (name, values) in zip(LINE_COLOURS, "os^D", maps.items(), strict=False):
        label = f"{name}: mean {sum(values) / len(values):.1%}"
        ax.plot(thresholds, values, color=colour, marker=marker, label=label)
    ax.set(xlabel="IoU that counts as a hit", ylabel="mAP", xticks=thresholds, ylim=(0, None))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(frameon=False)
    show(figure)


def show_suppression(split: Split, images: Sequence[int], stages: Mapping[str, Detections]) -> None:
    """A row for each image, with its detections at each stage."""
    figure, axes = panels(len(images) * len(stages), len(stages))
    for ax, (image, name) in zip(axes, product(images, stages), strict=True):
        draw_image(ax, split.image(image), name)
        draw_objects(ax, split.objects.of(image), split.classes)
        draw_detections(ax, stages[name].of(image), split.classes)
    legend(figure, {"ground truth": TRUTH, "detections": FOUND})
    show(figure)


def rescued_images(before: Judged, after: Judged, images: int, count: int) -> list[int]:
    """Images where `after` finds a large object that `before` missed, least cluttered first."""
    truth = after.truth
    side = corners_to_xywh(truth.boxes)[:, 2:].amin(dim=1)
    gained = before.missed[0] & ~after.missed[0] & (side >= side.quantile(0.75))
    rescued = truth.image[gained].bincount(minlength=images) > 0
    clutter = torch.cat([truth.image, after.found.image]).bincount(minlength=images)
    empty = truth.image.bincount(minlength=images) == 0
    return (clutter + 1000 * ~rescued + 1000 * empty).argsort(stable=True)[:count].tolist()


def show_bars(charts: Mapping[str, tuple[Mapping[str, float], str]]) -> None:
    """Bar charts by title, each with its values and their format."""
    figure, axes = panels(len(charts), size=(3.8, 2.9))
    for ax, colour, (title, (values, form)) in zip(
        axes, [FOUND, SKY, PINK], charts.items(), strict=False
    ):
        ax.bar_label(
            ax.barh(list(values), list(values.values()), color=colour), fmt=form, padding=3
        )
        ax.set_title(textwrap.fill(title, 20), fontsize=10)
        ax.set(xticks=[], xmargin=0.35)
        ax.spines["bottom"].set_visible(False)
        ax.invert_yaxis()
    show(figure)


def _one_per_image(rows: Tensor, image: Tensor, count: int) -> list[Tensor | None]:
    """The first `count` of `rows` that are in different images, as (1,) indices, padded."""
    firsts: dict[int, Tensor | None] = {}
    for row in rows:
        firsts.setdefault(int(image[row]), row[None])
    return [*firsts.values(), *[None] * count][:count]


def _empty(ax: Axes, title: str) -> None:
    ax.text(0.5, 0.5, f"{title}: no more", ha="center", color=GREY, transform=ax.transAxes)
    ax.set_axis_off()


def show_false_positives(
    split: Split, judged: Judged, causes: Mapping[str, Tensor], columns: int = 4
) -> None:
    """A row for each cause, with its highest-scoring false positives."""
    figure, axes = panels(columns * len(causes), columns, size=(2.8, 2.4))
    found, cells = judged.found, iter(axes)
    order = found.scores.argsort(descending=True)
    for cause, mask in causes.items():
        for row in _one_per_image(order[mask[order]][:100], found.image, columns):
            ax = next(cells)
            if row is None:
                _empty(ax, cause)
                continue
            i = int(found.image[row])
            draw_image(ax, split.image(i), cause)
            objects = split.objects.of(i)
            near = overlaps_of(found.boxes[row], objects.boxes)[0] >= NEAR
            draw_objects(ax, objects[near], split.classes)
            if cause == "duplicate":
                hit = (judged.outcomes[0] == TRUE_POSITIVE) & (found.labels == found.labels[row])
                draw_boxes(ax, found[hit & (found.scores >= found.scores[row])].of(i).boxes, GREEN)
            draw_detections(ax, found[row], split.classes)
    legend(figure, {"objects nearby": TRUTH, "the false positive": FOUND, "an earlier hit": GREEN})
    show(figure)


def show_misses(
    split: Split, judged: Judged, kinds: Mapping[str, Tensor], columns: int = 4
) -> None:
    """A row for each kind of object, with misses of middling size for that kind."""
    figure, axes = panels(columns * len(kinds), columns, size=(2.8, 2.4))
    truth, cells = judged.truth, iter(axes)
    _, _, width, height = corners_to_xywh(truth.boxes).unbind(dim=1)
    area = width * height
    for kind, mask in kinds.items():
        rows = (mask & judged.missed[0]).nonzero()[:, 0]
        typical = rows[(area[rows] - area[rows].median()).abs().argsort()]
        for row in _one_per_image(typical[:100], truth.image, columns):
            ax = next(cells)
            if row is None:
                _empty(ax, kind)
                continue
            name = split.classes[int(truth.labels[row])]
            draw_image(ax, split.image(int(truth.image[row])), f"{kind}:\na missed {name}")
            draw_boxes(ax, truth.boxes[row], YELLOW, dashed=True)
    show(figure)
