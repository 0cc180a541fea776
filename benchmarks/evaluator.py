"""Time the mAP evaluator beside pycocotools and faster-coco-eval, on real detections.

All three get the same boxes and IoU thresholds, on one thread. The COCO tools get one area range
and one limit on detections, and the time to convert and index their input is left out. Their mAP
differs a little: they sample 101 recall levels, and treat taken and difficult objects otherwise.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch
import typer
from faster_coco_eval import COCO, COCOeval_faster

from autograder.assignments.evaluation.hidden import prepare
from detlab.boxes import Boxes, Detections, Objects
from detlab.evaluation.coco import coco_evaluator, run_coco
from detlab.metrics import evaluate_at
from detlab.suppression import hard_nms
from detlab.voc.dataset import GENERATED_NOTICE

Table = TypeVar("Table", bound=Boxes)
Job = Callable[[], float]
THRESHOLDS = {"0.5": [0.5], "0.5 to 0.95": [percent / 100 for percent in range(50, 100, 5)]}


def repeated(table: Table, images: int, times: int) -> Table:
    copies = [replace(table, image=table.image + copy * images) for copy in range(times)]
    return table.concatenate(copies)


def ours(found: Detections, truth: Objects, thresholds: Sequence[float]) -> Job:
    return lambda: statistics.mean(e.map for e in evaluate_at(found, truth, thresholds))


def pycocotools(found: Detections, truth: Objects, thresholds: Sequence[float]) -> Job:
    return partial(run_coco, coco_evaluator(found, truth, thresholds))


def faster_coco_eval(found: Detections, truth: Objects, thresholds: Sequence[float]) -> Job:
    return partial(run_coco, coco_evaluator(found, truth, thresholds, COCO, COCOeval_faster))


def timed(job: Job) -> tuple[float, float]:
    """CPU seconds, which other programs on the machine hardly disturb, and the mAP."""
    start = time.process_time()
    value = job()
    return time.process_time() - start, value


def main(
    sizes: list[int] = typer.Option([1, 10], "--size", help="Multiples of val."),  # noqa: B008
    repeats: int = typer.Option(3, min=1, help="Runs of each, of which the fastest counts."),
) -> None:
    torch.set_num_threads(1)
    candidates, val = prepare()
    detections = hard_nms(candidates)
    if val.generated:
        print(GENERATED_NOTICE)
    print("| images | detections | IoU | ours | pycocotools | faster-coco-eval | ratio |")
    print("| --- " * 7 + "|")
    for size in sizes:
        found, truth = repeated(detections, len(val), size), repeated(val.objects, len(val), size)
        for name, thresholds in THRESHOLDS.items():
            runs = [
                min(timed(tool(found, truth, thresholds)) for _ in range(repeats))
                for tool in (ours, pycocotools, faster_coco_eval)
            ]
            cells = " | ".join(f"{seconds:.3f} s ({value:.2%})" for seconds, value in runs)
            ratio = min(runs[1:])[0] / runs[0][0]
            job = f"{size * len(val):,} | {len(found):,} | {name}"
            print(f"| {job} | {cells} | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
