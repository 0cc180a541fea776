"""The lab's pictures, and its table of steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from IPython.display import Markdown, display
from matplotlib.ticker import PercentFormatter
from torch import Tensor, nn
from torchvision.ops import box_area, box_iou
from torchvision.transforms.functional import to_pil_image

from detlab import plots
from detlab.modern.data import Batch
from detlab.modern.layers import cell_centres
from detlab.voc import Split


@dataclass(frozen=True)
class Step:
    name: str
    network: nn.Module
    map: float
    seconds: float  # of training


def good_examples(data: Batch) -> list[int]:
    """The three images whose third largest object is largest."""
    areas = box_area(data.truth).sort(descending=True).values
    return areas[:, :3].amin(dim=1).argsort(descending=True, stable=True)[:3].tolist()


def show_grids(split: Split, image: int, sides: list[int]) -> None:
    """One photo under grids of several sizes."""
    figure, axes = plots.panels(len(sides))
    width, height = split.sizes[image].tolist()
    for ax, side in zip(axes, sides, strict=True):
        plots.draw_image(ax, split.image(image), f"{side} × {side} cells")
        lines = torch.arange(1, side) / side
        ax.vlines(lines * width, 0, height, "white", linewidth=0.6, alpha=0.7)
        ax.hlines(lines * height, 0, width, "white", linewidth=0.6, alpha=0.7)
        plots.draw_objects(ax, split.objects.of(image), split.classes)
    plots.show(figure)


def show_distances() -> None:
    figure, (ax,) = plots.panels(size=(4.5, 3))
    plots.draw_boxes(ax, torch.tensor([[3, 2, 8, 6]]), plots.FOUND)
    ax.plot(4, 4, "o", color="black")
    sides = {"l = 1": (3, 4), "t = 2": (4, 2), "r = 4": (8, 4), "b = 2": (4, 6)}
    for name, (x, y) in sides.items():
        ax.annotate("", (x, y), (4, 4), arrowprops={"arrowstyle": "->", "color": plots.BLUE})
        ax.text((x + 4) / 2 + (0.1 if x == 4 else -0.35), (y + 4) / 2 - 0.15, name, fontsize=9)
    ax.set(xlim=(2, 9), ylim=(7, 1), aspect="equal", xlabel="x", ylabel="y")
    plots.show(figure)


def show_slide(giou_loss: Callable[[Tensor, Tensor], Tensor]) -> None:
    """Both losses, as one unit square slides past another."""
    shifts = torch.linspace(-4, 4, 161)
    target = torch.tensor([[0.0, 0, 1, 1]])
    boxes = target + shifts[:, None] * torch.tensor([1, 0, 1, 0])
    figure, (ax,) = plots.panels(size=(6, 2.8))
    yours = giou_loss(boxes, target.repeat(len(boxes), 1))
    ax.plot(shifts, yours, color=plots.ORANGE, linewidth=3, label="your GIoU loss")
    ax.plot(shifts, 1 - box_iou(boxes, target), "--", color=plots.BLUE, label="1 − IoU")
    ax.set(xlabel="how far the box is from its target, in widths", ylabel="loss")
    ax.legend(frameon=False)
    plots.show(figure)


def show_positives(
    split: Split, images: list[int], truth: Tensor, targets: Mapping[str, tuple[Tensor, Tensor]]
) -> None:
    """A row for each way to match, whose value is each cell's object and quality, both (B, N)."""
    figure, axes = plots.panels(len(images) * len(targets), columns=len(images))
    panels = iter(axes)
    for name, (owner, quality) in targets.items():
        side = round(owner.shape[1] ** 0.5)
        points = cell_centres(torch.empty(side, side))
        for row, image in enumerate(images):
            ax, size = next(panels), split.sizes[image]
            plots.draw_image(ax, split.image(image), name)
            for m, box in enumerate(truth[row].cpu()):
                colour = plots.LINE_COLOURS[(m + 1) % len(plots.LINE_COLOURS)]
                mine = owner[row].cpu() == m
                if box.any():
                    plots.draw_boxes(ax, box[None] * size.repeat(2), colour, dashed=True)
                areas = 5 + 90 * quality[row].cpu()[mine]
                x, y = (points[mine] * size).T
                ax.scatter(x, y, s=areas, color=colour, edgecolors="white")
    plots.show(figure)


def show_batch(batch: Batch, classes: Sequence[str]) -> None:
    """A batch whose only level is pixels."""
    figure, axes = plots.panels(len(batch))
    for ax, pixels, truth, labels in zip(
        axes, *batch.levels, batch.truth, batch.labels, strict=True
    ):
        plots.draw_image(ax, to_pil_image(pixels))
        names = [classes[label] for label in labels[labels >= 0]]
        plots.draw_boxes(ax, truth[labels >= 0] * pixels.shape[-1], plots.TRUTH, names, dashed=True)
    plots.show(figure)


def show_steps(steps: Sequence[Step]) -> None:
    """A table and a plot of what each step bought."""
    names, values = [step.name for step in steps], [step.map for step in steps]
    gains = ["", *(f"{100 * (b - a):+.1f}" for a, b in zip(values, values[1:], strict=False))]
    rows = ["| step | mAP | change | training |", "| :-- | --: | --: | --: |"]
    for step, gain in zip(steps, gains, strict=True):
        rows.append(f"| {step.name} | {step.map:.1%} | {gain} | {step.seconds:.0f} s |")
    display(Markdown("\n".join(rows)))

    figure, (ax,) = plots.panels(size=(8, 1 + 0.38 * len(steps)))
    kept = list(map(min, values, values[:1] + values))
    bars = ax.barh(names, values, color=plots.ORANGE, label="gained by this step")
    ax.barh(names, kept, color=plots.SKY, label="reached before")
    captions = [f"{value:.1%}  {gain}" for value, gain in zip(values, gains, strict=True)]
    ax.bar_label(bars, captions, padding=4, fontsize=9)
    ax.set(xlim=(0, max(values) + 0.15), xlabel="mAP on val")
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    plots.show(figure)
