"""The DETR lab's pictures: attention, the matching, and how the detector learns."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from PIL.Image import Image
from torch import Tensor

from detlab import plots
from detlab.detr.detector import Guesses, LearningCurve, to_corners
from detlab.plots import FOUND, GREY, LINE_COLOURS, TRUTH, draw_boxes, draw_image, panels, show
from detlab.voc import Split

HEAT = "brighter: more attention"


def diagram() -> None:
    """The detector from left to right, and below it what training adds."""
    figure, (ax,) = panels(size=(8, 3.2))
    ax.set(xlim=(-0.5, 4.5), ylim=(-1.35, 0.35))
    ax.set_axis_off()
    stages = [  # each one's column, row and text, and whether it holds an exercise
        (0, 0, "Backbone\nthe photo\nbecomes\n49 tokens", False),
        (1, 0, "Encoder\ncells attend\nto cells\n(exercises 1, 2)", True),
        (2, 0, "Decoder × 3\n16 queries look\nat cells, then\nat each other", True),
        (3, 0, "Outputs\na class and\na box for\neach query", False),
        (4, 0, "The set\n16 boxes,\nmost scoring\nnear 0", False),
        (4, -1, "Cost\nof each query\nwith each object\n(exercise 3)", True),
        (3, -1, "Matching\none query\nper object\n(exercise 4)", True),
        (2, -1, "Set loss\nfit the matched,\nsilence the rest\n(exercise 5)", True),
    ]
    cards = []
    for x, y, text, exercise in stages:
        card = {"boxstyle": "round,pad=0.4", "facecolor": "#FBE3B0" if exercise else "#E4EEF5"}
        title, rest = text.split("\n", 1)
        bold = r"$\bf{" + title.replace(" ", r"\ ") + "}$"
        cards.append(ax.text(x, y, f"{bold}\n{rest}", ha="center", va="center", bbox=card))
    for start, end in [*pairwise(cards), (cards[-1], cards[2])]:
        ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
        arrow = {"arrowstyle": "-|>", "color": "black", **ends}
        ax.annotate("", end.get_position(), start.get_position(), arrowprops=arrow, zorder=4)
    ax.text(1.95, -0.5, "gradients", ha="right", va="center", fontsize=9)
    show(figure)


def in_pixels(boxes: Tensor, image: Image) -> Tensor:
    """(x, y, w, h) in fractions of the image to corners in pixels."""
    return to_corners(boxes.cpu()).clamp(0, 1) * torch.tensor(image.size).repeat(2)


def draw_attention(ax: Axes, image: Image, weights: Tensor, box: Tensor, title: str) -> None:
    """(H, W) weights, scaled to their own peak, over the photo in grey, and one box."""
    draw_image(ax, image.convert("L").convert("RGB"), title)
    extent = (0, image.width, image.height, 0)
    ax.imshow(weights.cpu(), extent=extent, alpha=0.65, vmin=0, cmap="viridis")
    draw_boxes(ax, in_pixels(box[None], image), FOUND)


def show_attention_maps(
    image: Image, weights: Tensor, boxes: Tensor, titles: Sequence[str]
) -> None:
    """One panel for each of (K, H, W) weights and (K, 4) boxes."""
    figure, axes = panels(len(titles), columns=4, size=(2.9, 2.6))
    for ax, heat, box, title in zip(axes, weights, boxes, titles, strict=True):
        draw_attention(ax, image, heat, box, title)
    figure.supxlabel(HEAT, fontsize=9)
    show(figure)


def show_matching(split: Split, i: int, boxes: Tensor, cost: Tensor, assigned: Tensor) -> None:
    """One image's (Q, 4) boxes and (Q, M) cost without padding, and the (Q,) matching."""
    image, objects = split.image(i), split.objects.of(i)
    names = [split.classes[label] for label in objects[~objects.difficult].labels]
    chosen = (assigned >= 0).nonzero().flatten()
    figure, (left, right) = panels(2, size=(5.2, 4.6))
    draw_image(left, image)
    plots.draw_objects(left, objects, split.classes)
    draw_boxes(left, in_pixels(boxes[chosen], image), FOUND, [f"query {q}" for q in chosen])
    centres = boxes[:, :2] * torch.tensor(image.size)
    left.scatter(centres[:, 0], centres[:, 1], color="white", edgecolors="black", s=25, zorder=3)

    heat = right.imshow(cost, cmap="Blues", aspect="auto")
    right.scatter(assigned[chosen], chosen, color=FOUND, edgecolors="black", s=90)
    right.set_xticks(range(len(names)), names, parse_math=False)
    right.set(yticks=range(len(cost)), ylabel="query", xlabel="object")
    figure.colorbar(heat, label="cost")
    plots.legend(figure, {"ground truth": TRUTH, "matched": FOUND})
    show(figure)


def show_attention(split: Split, images: Sequence[int], guesses: Guesses, queries: int = 3) -> None:
    """Each image, and where its most confident queries looked, averaged over the heads."""
    figure, axes = panels(len(images) * (queries + 1), columns=queries + 1, size=(2.9, 2.7))
    remaining = iter(axes)
    for i in images:
        image, photo = split.image(i), next(remaining)
        draw_image(photo, image)
        plots.draw_objects(photo, split.objects.of(i), split.classes)
        scores, labels = guesses.logits[-1, i].sigmoid().max(dim=1)
        for q in scores.topk(queries).indices:
            title = f"query {q}\n{split.classes[labels[q]]} {scores[q]:.2f}"
            weights = guesses.attention[i, :, q].mean(dim=0)
            draw_attention(next(remaining), image, weights, guesses.boxes[-1, i, q], title)
    figure.supxlabel(HEAT, fontsize=9)
    show(figure)


def show_heads(split: Split, i: int, guesses: Guesses) -> None:
    """Each head of the image's most confident query."""
    q = int(guesses.logits[-1, i].amax(dim=1).argmax())
    weights = guesses.attention[i, :, q]
    titles = [f"query {q}, head {head}" for head in range(len(weights))]
    boxes = guesses.boxes[-1, i, q].expand(len(weights), 4)
    show_attention_maps(split.image(i), weights, boxes, titles)


def show_territories(guesses: Guesses, references: Tensor, min_score: float = 0.2) -> None:
    """For each query, the centres of its confident boxes over all images, and where it started."""
    boxes, scores = guesses.boxes[-1], guesses.logits[-1].amax(dim=2).sigmoid()
    figure, axes = panels(len(references), columns=8, size=(1.45, 1.65))
    for q, ax in enumerate(axes):
        x, y, w, h = boxes[scores[:, q] >= min_score, q].T
        dots = ax.scatter(x, y, c=(w * h).sqrt(), s=4, vmin=0, vmax=1, cmap="viridis")
        ax.plot(*references[q, :2].cpu(), "+", color=plots.RED, markersize=10, markeredgewidth=2)
        ax.set(xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[], aspect="equal")
        ax.set_title(f"query {q}", fontsize=9)
        ax.spines[:].set(visible=True, color=GREY)
    figure.colorbar(dots, ax=axes, label="size of the box", shrink=0.8, pad=0.01)
    show(figure)


def show_learning(curves: Mapping[str, LearningCurve]) -> None:
    figure, (ax,) = panels(size=(7.5, 3.8))
    for colour, (name, curve) in zip(LINE_COLOURS, curves.items(), strict=False):
        plain, with_nms = f"{name}: {curve.plain[-1]:.1%}", f"with NMS: {curve.with_nms[-1]:.1%}"
        ax.plot(curve.epochs, curve.plain, "o-", color=colour, label=plain)
        ax.plot(curve.epochs, curve.with_nms, ".:", color=colour, label=with_nms)
        ax.set(xticks=[round(epochs) for epochs in curve.epochs], xlabel="epochs")
    ax.set(ylabel="mAP on val", xlim=(0, None), ylim=(0, None))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(loc="outside right center", frameon=False)
    show(figure)
