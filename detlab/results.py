"""Say how good and how fast a detector is, both to the reader and to `ps7 run`."""

import statistics
import time
from collections.abc import Callable
from typing import Literal

from IPython.display import publish_display_data
from PIL import Image

from detlab.voc import Split
from detlab.voc.dataset import GENERATED_NOTICE

TIMED_IMAGES = 7


def seconds_per_image(detect: Callable[[Image.Image], object], split: Split) -> float:
    """The median time from a decoded photo to its detections, one photo at a time."""
    times = []
    for i in range(min(TIMED_IMAGES, len(split))):
        image = split.image(i)
        start = time.perf_counter()
        detect(image)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def report(
    name: str,
    mean_ap: float,
    split: Split,
    family: Literal["one-stage", "two-stage", "sliding window", "set prediction"],
    detect: Callable[[Image.Image], object] | None = None,
    note: str = "",
) -> None:
    """Show a detector's mAP on `split`. The notebook's last report is its result.

    `detect` runs the whole detector on one photo, backbone included, and is timed. `note` says
    what limits the figure, such as "cars only".
    """
    seconds = seconds_per_image(detect, split) if detect else None
    text = f"{name}: {mean_ap:.1%} mAP on {len(split):,} {split.name} images"
    text += f" ({note})" if note else ""
    text += f", {seconds * 1000:,.0f} ms an image" if seconds else ""
    text += f"\n{GENERATED_NOTICE}" if split.generated else ""
    result = {
        "name": name,
        "map": mean_ap,
        "images": len(split),
        "family": family,
        "seconds_per_image": seconds,
        "note": note,
    }
    publish_display_data({"text/plain": text}, metadata={"detector": result})
