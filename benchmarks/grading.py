"""`ps7 grade` on a class of distinct submissions, beside stock `nbgrader autograde`."""

import csv
import random
import statistics
import tempfile
from pathlib import Path

import typer
from nbformat import NotebookNode

from autograder.authoring.assignment import load
from autograder.authoring.release import solution_notebook, source_notebook, write_notebook
from autograder.samples import Sample
from benchmarks.measure import measure


def student(number: int, solution: NotebookNode) -> NotebookNode:
    """An unusual correct form and, for every second student, a fault in another exercise."""
    ps7, pick = load("ps7"), random.Random(number).choice
    samples = ps7.module("samples")
    parts = [right := pick(samples.CORRECT), Sample("name", extra_cell=f"STUDENT = {number}")]
    if number % 2:
        touched = {*right.edits, *right.bodies}
        parts.append(pick([s for s in samples.FLAWED if not touched & set(s.loses)]))
    for part in parts:
        solution = part.apply(solution, ps7)
    return solution


def main(students: int = 30, stock: int = 30, jobs: int = 2) -> None:
    """Stock nbgrader, which is serial, grades the first `stock` of the same notebooks."""
    ps7 = load("ps7")
    ps7.prepare()  # both get a warm cache
    solution = solution_notebook(source_notebook(ps7))
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for number in range(students):
            notebook = student(number, solution)
            for position, cell in enumerate(notebook.cells):
                cell.id = f"cell-{position}"
            write_notebook(notebook, root / "class" / f"s{number}.ipynb")
            if number < stock:
                write_notebook(notebook, root / f"stock/submitted/s{number}/ps7/ps7.ipynb")

        grade = "ps7", "grade", root / "class", "--out", root / "out", "--jobs", jobs
        ours = measure(*grade)
        with (root / "out/grades.csv").open(encoding="utf-8-sig") as file:
            totals = [float(row["total"]) for row in csv.DictReader(file)]
        print(f"ps7 grade, {students} submissions, {jobs} jobs: {ours}")
        print(f"  mean score {statistics.mean(totals):.1f}")
        print("again, with nothing changed:", measure(*grade), flush=True)

        if stock:
            # Its test cells hold only the visible checks, which favours it.
            write_notebook(solution, root / "stock/source/ps7/ps7.ipynb")
            measure("nbgrader", "generate_assignment", "ps7", cwd=root / "stock")
            theirs = measure("nbgrader", "autograde", "ps7", cwd=root / "stock")
            ratio = (theirs.seconds / min(stock, students)) / (ours.seconds / students)
            print(f"stock nbgrader, {stock} submissions: {theirs}")
            print(f"throughput: {ratio:.1f} times stock nbgrader's")


if __name__ == "__main__":
    typer.run(main)
