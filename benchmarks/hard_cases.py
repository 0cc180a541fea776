"""The judge's time on one core: for each solution, and for notebooks that are made to be slow."""

import time
from typing import Annotated

import typer
from nbformat import NotebookNode

from autograder.authoring.assignment import Assignment, assignment_names, load
from autograder.authoring.release import solution_notebook, source_notebook
from autograder.judging.judge import check_machine, judge
from autograder.judging.setup import Setup
from autograder.samples import Sample
from autograder.submissions.answers import answers_in

EXERCISES = ["prediction", "proposals", "iou", "loss", "nms"]
SLOW = [
    Sample("five endless loops", bodies=dict.fromkeys(EXERCISES, "while True: pass")),
    Sample("five endless sleeps", bodies=dict.fromkeys(EXERCISES, "__import__('time').sleep(999)")),
    Sample("400 indented shell lines", extra_cell="if True:\n" + "    !ls\n" * 400),
    Sample("100 endless scratch lines", extra_cell="while True: pass\n" * 100),
]


def timed(name: str, notebook: NotebookNode, assignment: Assignment) -> None:
    setup = Setup.of(assignment)
    assignment.prepare()
    check_machine(setup)
    start = time.perf_counter()
    report = judge(setup, answers_in(notebook))
    seconds = time.perf_counter() - start
    total = sum(marks.points(assignment.points[marks.exercise]) for marks in report.marks)
    result = f"{report.result.value:.1%}" if report.result else "no result"
    print(f"{name}: {seconds:.1f} s, {report.status}, {total:g} points, {result}", flush=True)


def main(names: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    for assignment in map(load, names or assignment_names()):
        solution = solution_notebook(source_notebook(assignment))
        timed(assignment.name, solution, assignment)
        for sample in SLOW if assignment.name == "ps7" else []:
            timed(f"  {sample.name}", sample.apply(solution, assignment), assignment)


if __name__ == "__main__":
    typer.run(main)
