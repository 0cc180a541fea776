"""PS7's own pictures: the detector, its grid, and the small examples of the checks."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from IPython.core.getipython import get_ipython
from IPython.display import display
from IPython.utils.capture import capture_output
from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch, Rectangle
from PIL import Image
from torch import Tensor

from detlab.boxes import Detections, corners_to_xywh
from detlab.checks.examples import raised
from detlab.metrics import closest_objects
from detlab.plots import (
    FOUND,
    GREEN,
    GREY,
    LINE_COLOURS,
    PINK,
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

MOST_CAPTIONS = 6  # more would hide the boxes


def diagram() -> None:
    """The whole detector. Each stage has the number of its section in the notebook."""
    figure, (ax,) = panels(size=(8, 3.6))
    ax.set(xlim=(-0.5, 5.5), ylim=(-1.45, 0.7))
    ax.set_axis_off()
    stages = {  # title: column, row, what comes out, exercise
        "1  Photo": (0, 0, "3 × 224 × 224", ""),
        "2  Backbone": (1, 0, "features\n416 × 7 × 7", ""),
        "3  Prediction": (2, 0, "offsets, logits,\nconfidence", "exercise 1"),
        "4  Proposals": (3, 0, "2 × 7 × 7\nboxes", "exercise 2"),
        "9  NMS": (4, 0, "one box\nper object", "exercise 5"),
        "11  mAP": (5, 0, "one score for\nthe detector", ""),
        "Labels": (4, -1.05, "the ground\ntruth", ""),
        "5, 6  Match": (3, -1.05, "positives and\nnegatives", "exercise 3"),
        "7  Loss": (2, -1.05, "confidence,\nbox and class", "exercise 4"),
    }
    for title, (x, y, output, exercise) in stages.items():
        box = FancyBboxPatch((x - 0.39, y - 0.3), 0.78, 0.6, boxstyle="round,pad=0.04")
        box.set(facecolor="#FBE3B0" if exercise else "#E4EEF5", edgecolor="#444444")
        ax.add_patch(box)
        ax.text(x, y + 0.2, title, ha="center", va="center", weight="bold", fontsize=9.5)
        ax.text(x, y - 0.02, output, ha="center", va="center", fontsize=9)
        ax.text(x, y - 0.25, exercise, ha="center", va="center", fontsize=9, style="italic")
    arrows = [((x + 0.41, 0.0), (x + 0.59, 0.0)) for x in range(5)]
    arrows += [((x - 0.4, -1.05), (x - 0.6, -1.05)) for x in (3, 4)]
    arrows += [((3, -0.34), (3, -0.71)), ((2, -0.71), (2, -0.34)), ((4.4, -1.05), (5, -0.34))]
    for start, end in arrows:
        ax.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": "#444444"})
    ax.text(1.95, -0.53, "gradients", ha="right", va="center", fontsize=9)
    ax.text(-0.4, 0.5, "10  Detecting: left to right", fontsize=11)
    ax.text(-0.4, -1.05, "8  Training:\n    around the loop", fontsize=11, va="center")
    show(figure)


def draw_grid(ax: Axes, image: Image.Image, grid: Tensor, title: str) -> Tensor:
    """Draw the image under its grid, and return the factors from cell units to pixels."""
    H, W, _ = grid.shape
    draw_image(ax, image, title)
    cell = torch.tensor([image.width / W, image.height / H])
    ax.vlines(torch.arange(1, W) * cell[0], 0, image.height, "white", linewidth=0.7, alpha=0.7)
    ax.hlines(torch.arange(1, H) * cell[1], 0, image.width, "white", linewidth=0.7, alpha=0.7)
    return cell.repeat(2)


def show_box_formats(split: Split, i: int) -> None:
    """An image's first object, as corners and as a centre and a size."""
    box = split.objects.of(i).boxes[:1]
    (x1, y1, x2, y2), (x, y, w, h) = box[0].tolist(), corners_to_xywh(box)[0].tolist()
    figure, (left, right) = panels(2, size=(5, 3.8))
    draw_image(
        left, split.image(i), f"corners\n[x1, y1, x2, y2] = [{x1:g}, {y1:g}, {x2:g}, {y2:g}]"
    )
    draw_image(
        right, split.image(i), f"centre and size\n[x, y, w, h] = [{x:g}, {y:g}, {w:g}, {h:g}]"
    )
    for ax in left, right:
        draw_boxes(ax, box, TRUTH, dashed=True)
        ax.set_axis_on()
    left.plot([x1, x2], [y1, y2], "o", color=FOUND, markeredgecolor="black", clip_on=False)
    right.plot(x, y, "o", color=FOUND, markeredgecolor="black")
    for start, end in ((x1, y), (x2, y)), ((x, y1), (x, y2)):
        right.annotate("", end, start, arrowprops={"arrowstyle": "<->", "color": FOUND, "lw": 2})
    show(figure)


def show_proposals(image: Image.Image, grid: Tensor, generate: Callable[..., Tensor]) -> None:
    """What the middle cell proposes for a few choices of offsets."""
    H, W, _ = grid.shape
    choices = [(0, 0, 0.3, 0.3), (0.5, -0.5, 0.3, 0.3), (0, 0, 0.8, 0.4)]
    figure, axes = panels(len(choices))
    for ax, offsets in zip(axes, choices, strict=True):
        to_pixels = draw_grid(ax, image, grid, f"tx, ty, tw, th =\n{offsets}")
        box = generate(grid, torch.tensor(offsets).repeat(1, 1, H, W, 1))[0, :, H // 2, W // 2]
        draw_boxes(ax, box * to_pixels, FOUND)
        ax.plot(*grid[H // 2, W // 2] * to_pixels[:2], "+", color="white", markersize=10)
        ax.plot(*corners_to_xywh(box * to_pixels)[0, :2], "o", color=FOUND, markersize=5)
    show(figure)


def show_matches(
    split: Split, i: int, grid: Tensor, proposals: Tensor, positive: Tensor, negative: Tensor
) -> None:
    """One image's (A, H, W, 4) proposals, sorted by the matcher's (A, H, W) verdicts."""
    groups = {
        "positive": (positive, GREEN),
        "negative": (negative, PINK),
        "left alone": (~positive & ~negative, YELLOW),
    }
    figure, axes = panels(3)
    for ax, (name, (mask, colour)) in zip(axes, groups.items(), strict=True):
        count = int(mask.sum())
        title = f"{count} {name}" + (", 4 of them drawn" if count > 4 else "")
        to_pixels = draw_grid(ax, split.image(i), grid, title)
        drawn = torch.randperm(count, generator=torch.Generator().manual_seed(0))[:4]
        draw_objects(ax, split.objects.of(i), split.classes)
        draw_boxes(ax, proposals[mask][drawn] * to_pixels, colour, width=2.5)
        for x, y in (grid.expand(*mask.shape, 2)[mask][drawn] - 0.5) * to_pixels[:2]:
            ax.add_patch(Rectangle((x, y), *to_pixels[:2].tolist(), color=colour, alpha=0.5))
    legend(figure, {"ground truth": TRUTH} | {name: c for name, (_, c) in groups.items()})
    show(figure)


def show_confidence(split: Split, images: Sequence[int], confidence: Tensor) -> None:
    """The higher confidence of each cell's boxes, from a (len(images), A, H, W) tensor."""
    figure, axes = panels(len(images))
    for ax, i, of_image in zip(axes, images, confidence.amax(1).cpu(), strict=True):
        image = split.image(i).convert("L").convert("RGB")
        draw_image(ax, image)
        extent = (0, image.width, image.height, 0)
        heat = ax.imshow(of_image, extent=extent, alpha=0.65, vmin=0, vmax=1, cmap="viridis")
        draw_objects(ax, split.objects.of(i), split.classes)
    figure.colorbar(heat, ax=axes, label="confidence", shrink=0.8).solids.set(alpha=1)  # type: ignore[union-attr]
    show(figure)


def show_detections(image: Image.Image, classes: Sequence[str], **found: Detections) -> None:
    """One panel for each set of detections, whose boxes are in fractions of the image."""
    figure, axes = panels(len(found), size=(5.2, 4))
    for ax, (title, boxes) in zip(axes, found.items(), strict=True):
        count = f"{len(boxes)} {'box' if len(boxes) == 1 else 'boxes'}"
        draw_image(ax, image, f"{title.replace('_', ' ')}: {count}")
        boxes = boxes.scaled(torch.tensor([image.size]))
        if len(boxes) <= MOST_CAPTIONS:
            draw_detections(ax, boxes, classes)
        else:
            draw_boxes(ax, boxes.boxes, FOUND, width=1)
    show(figure)


def best_thinned(before: Detections, after: Detections, split: Split, count: int) -> list[int]:
    """The images where NMS drops most boxes. First come those where it leaves one good box for
    each of several objects. The boxes are in fractions of the image."""

    def tally(image: Tensor) -> Tensor:
        return image.bincount(minlength=len(split))

    overlap, closest = map(
        torch.from_numpy, closest_objects(after.scaled(split.sizes), split.objects)
    )
    objects, kept = tally(split.objects.image), tally(after.image)
    found = tally(split.objects.image[closest[overlap >= 0.6].unique()])
    right = (found == objects) & (kept == objects)
    merit = tally(before.image) - kept + 1000 * right * objects.clamp(max=2)
    return merit.argsort(descending=True, stable=True)[:count].tolist()


def with_sliders(
    draw: Callable[[int, float, float], None], images: int, min_score: float = 0.05
) -> None:
    """Call `draw(image, min_score, iou_threshold)` now, and whenever a slider moves.

    The sliders go when another cell runs, which may change the code or the network behind them.
    A saved notebook could not show them anyway. The picture is an ordinary output, and stays.
    """
    from ipywidgets import FloatSlider, IntSlider, VBox

    options: dict[str, Any] = {"continuous_update": False, "style": {"description_width": "7em"}}
    sliders = [
        IntSlider(0, min=0, max=images - 1, description="image", **options),
        FloatSlider(min_score, min=0.01, max=0.9, step=0.01, description="lowest score", **options),
        FloatSlider(0.4, min=0, max=1, step=0.05, description="NMS IoU", **options),
    ]

    def drawn() -> dict[str, Any]:
        with capture_output() as captured:
            draw(*(slider.value for slider in sliders))
        return captured.outputs[-1].data if captured.outputs else {}

    def redraw(_: object) -> None:
        try:
            content = drawn()
        except Exception as error:
            problem = raised(error, draw.__globals__)
            content = {"text/plain": f"✗ No picture for these settings. {problem}"}
        picture.update(content, raw=True)

    def remove_sliders(_: object) -> None:
        shell.events.unregister("pre_run_cell", remove_sliders)
        controls.update({"text/plain": "To get the sliders, run this cell by itself."}, raw=True)

    shell: Any = get_ipython()
    first = drawn()
    # Spelled out, since Colab's ipywidgets 7 would leave the display's id off.
    view = {"model_id": VBox(sliders).model_id, "version_major": 2, "version_minor": 0}
    widget = {"text/plain": "Sliders", "application/vnd.jupyter.widget-view+json": view}
    controls = display(widget, raw=True, display_id=True)
    picture = display(first, raw=True, display_id=True)
    for slider in sliders:
        slider.observe(redraw, "value")
    shell.events.register("pre_run_cell", remove_sliders)


def _paper(groups: Sequence[tuple[str, Tensor, str, bool]], title: str = "") -> None:
    """Boxes on squared paper. Each group has a name, (N, 4) corners, a colour and a dash."""
    figure, (ax,) = panels(size=(5.5, 2.6))
    for i, (name, boxes, colour, dashed) in enumerate(groups):
        for x1, y1, x2, y2 in boxes.detach().reshape(-1, 4).tolist():
            marker = "o" if (x1, y1) == (x2, y2) else ""
            (line,) = ax.plot([x1, x2, x2, x1, x1], [y1, y1, y2, y2, y1], marker=marker, label=name)
            line.set(color=colour, linewidth=5 - i, linestyle="--" if dashed else "-")
            name = ""
    ax.set(aspect="equal", xlabel="x", ylabel="y", title=title)
    ax.invert_yaxis()
    ax.grid(color=GREY, alpha=0.3)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    show(figure)


def draw_proposal_example(got: Any, expected: Tensor, grid: Tensor) -> None:
    groups = [("cells", torch.cat([grid - 0.5, grid + 0.5], dim=-1), GREY, True)]
    groups.append(("expected", expected, TRUTH, True))
    if isinstance(got, Tensor) and got.shape[-1:] == (4,):
        groups.append(("your boxes", got.cpu(), FOUND, False))
    _paper(groups)


def draw_iou_example(got: Any, boxes1: Tensor, boxes2: Tensor) -> None:
    _paper([("boxes1", boxes1, FOUND, False), ("boxes2", boxes2, TRUTH, True)])


def draw_nms_example(got: Any, boxes: Tensor, scores: Tensor, *options: Any) -> None:
    names = [f"box {i}, score {score:g}" for i, score in enumerate(scores.tolist())]
    if names:
        _paper([(name, boxes[i], LINE_COLOURS[i], i > 0) for i, name in enumerate(names)])
