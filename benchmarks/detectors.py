"""Run every assignment from a cold cache, and plot accuracy against time per image."""

import json
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer
from matplotlib.ticker import LogLocator, PercentFormatter

from autograder.authoring.assignment import assignment_names
from benchmarks.measure import measure
from detlab.plots import BLUE, GREEN, ORANGE, PINK, panels

FAMILIES = {
    "one-stage": (BLUE, "o"),
    "two-stage": (ORANGE, "s"),
    "set prediction": (GREEN, "D"),
    "sliding window": (PINK, "^"),
}


def plot(detectors: list[dict[str, Any]], path: Path) -> None:
    figure, (ax,) = panels(size=(9, 5))
    most = max(detector["images"] for detector in detectors)
    drawn: list[tuple[float, float]] = []
    for family, (colour, marker) in FAMILIES.items():
        ax.plot([], [], marker, color=colour, label=family)
        for detector in (d for d in detectors if d["family"] == family):
            point = 1000 * detector["seconds_per_image"], detector["map"]
            whole = detector["images"] == most and family != "sliding window"
            ax.plot(*point, marker, color=colour, ms=8, fillstyle="full" if whole else "none")
            # Detectors that share a spot take turns: name above, then below, then beside.
            near = [p for p in drawn if abs(p[1] - point[1]) < 0.02 and 0.6 < p[0] / point[0] < 1.6]
            offset = [(-4, 9), (-12, -16), (8, -3)][len(near) % 3]
            ax.annotate(detector["name"], point, offset, textcoords="offset points", fontsize=9)
            drawn.append(point)
    ax.plot([], [], "o", color="grey", fillstyle="none", label="on fewer images or classes")
    ax.set(xscale="log", xlabel="milliseconds an image, on the CPU", ylabel="mAP on val")
    ax.set(ylim=(0, ax.get_ylim()[1] + 0.04), xlim=(None, 1.5 * ax.get_xlim()[1]))
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_minor_formatter("")
    ax.xaxis.set_major_formatter("{x:,g}")
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(frameon=False, loc="upper right")
    figure.savefig(path, dpi=100)


def main(
    names: Annotated[list[str] | None, typer.Argument(help="Default: all of them.")] = None,
    out: Path = Path("out/detectors"),
    picture: Path = Path("docs/detectors.png"),
    warm: Annotated[bool, typer.Option(help="Also run seed 1 on the filled cache.")] = False,
) -> None:
    """The plot also shows the assignments that earlier runs left in `out`."""
    for name in names or assignment_names():
        with tempfile.TemporaryDirectory() as cache:
            for seed, folder in enumerate([out / name, out / name / "warm"][: 1 + warm]):
                cost = measure(
                    "ps7", "run", name, "--out", folder, "--seed", seed, cache=Path(cache)
                )
                print(f"{name}, {'warm' if seed else 'cold'}: {cost}")
                for detector in json.loads((folder / "metrics.json").read_text())["detectors"]:
                    print("  ", detector, flush=True)
    runs = [json.loads(path.read_text()) for path in sorted(out.glob("*/metrics.json"))]
    plot([d for run in runs for d in run["detectors"] if d["seconds_per_image"]], picture)


if __name__ == "__main__":
    typer.run(main)
