"""Time and memory of all that `ps7 grade` does besides judging, for classes of several sizes.

Every student gets a copy of one real report, at once. So this is the least that a run can take,
however many workers it has. Each size runs in a new process.
"""

import contextlib
import io
import json
import multiprocessing
import tempfile
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import typer

from autograder import grading
from autograder.authoring.assignment import load
from autograder.authoring.release import solution_notebook, source_notebook
from autograder.judging.judge import judge
from autograder.judging.report import Report
from autograder.judging.setup import Setup
from autograder.results import commands, owners, receiving
from autograder.submissions.answers import answers_in

STEPS = {
    "listing": (owners, "named_by_files"),
    "keeping the files": (receiving, "receive_all"),
    "recording": (grading, "judge_class"),
    "outputs": (grading, "publish"),
}


def write_class(root: Path, students: int, notebook: str) -> None:
    """A Canvas zip and its gradebook."""
    rows = ["Student,ID,SIS Login ID,Section,PS7 (1)", "Points Possible,,,,100"]
    with zipfile.ZipFile(root / "class.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for id in range(10_000, 10_000 + students):
            name = "".join("abcdefghij"[int(digit)] for digit in str(id))
            rows.append(f'"Doe, {name}",{id},{name},A,')
            own = notebook.replace("def iou(", f"STUDENT = {id}\\ndef iou(")
            archive.writestr(f"doe{name}_{id}_9{id}_ps7.ipynb", own)
    (root / "sheet.csv").write_text("\n".join(rows))


@contextlib.contextmanager
def timed(name: str, students: int, lines: list[str]) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e3
    each = f"{1000 * cpu / students:.1f} ms a student"
    lines.append(f"  {name:<24}{wall:7.1f} s{cpu:7.1f} s of CPU{each:>20}{peak:6.0f} MB peak")


def measure(students: int, notebook: str, report: Report) -> list[str]:
    lines = [f"{students:,} students"]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        root = Path(folder)
        write_class(root, students, notebook)
        load("ps7").prepare()
        files: Any = root / "class.zip", "ps7", root / "out", 100, root / "sheet.csv"

        def grade() -> None:
            grading.grade(
                *files, executors=lambda *_: ThreadPoolExecutor(1), judge=lambda *_: report
            )

        with contextlib.ExitStack() as stack:
            for name, (module, function) in STEPS.items():
                step = timed(name, students, lines)(getattr(module, function))
                stack.enter_context(patch.object(module, function, step))
            with timed("the whole first run", students, lines):
                grade()
        with timed("a rerun", students, lines):
            grade()
        with timed("ps7 marks", students, lines):
            commands.marks([], root / "out")
    return lines


def main(
    sizes: Annotated[list[int] | None, typer.Argument()] = None,
    megabytes: Annotated[float, typer.Option(help="Of pictures in each notebook.")] = 0,
) -> None:
    ps7 = load("ps7")
    flawed = next(s for s in ps7.module("samples").FLAWED if s.name == "iou_gives_nan")
    notebook = flawed.apply(solution_notebook(source_notebook(ps7)), ps7)
    report = judge(Setup.of(ps7), answers_in(notebook))
    assert report.status == "graded", report.log
    picture = {"output_type": "display_data", "data": {"image/png": "A" * int(megabytes * 1e5)}}
    for cell in [cell for cell in notebook.cells if cell.cell_type == "code"][-10:]:
        cell["outputs"] = [picture]
    for students in sizes or [300, 3000]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            lines = process.submit(measure, students, json.dumps(notebook), report).result()
        print(*lines, sep="\n", flush=True)


if __name__ == "__main__":
    typer.run(main)
