"""Read a master notebook, and refuse one that would leak a solution or grade the wrong cell."""

import re
from collections.abc import Iterator
from pathlib import Path

import jupytext
from nbformat import NotebookNode

from detlab.files import SetupError

SOLUTION = re.compile(r"^( *)### BEGIN SOLUTION\n(.*?)^ *### END SOLUTION\n?", re.M | re.S)
# Masters of format 1 listed by hand what each cell needs. `Checks` has no such methods.
FORMAT_1_LINES = re.compile(r"^ *checks\.(?:require|made)\(.*\)\n?", re.M)


def grade_id(cell: NotebookNode) -> str | None:
    return cell.metadata.get("nbgrader", {}).get("grade_id")


def is_test(cell: NotebookNode) -> bool:
    """Whether nbgrader scores this cell automatically."""
    about = cell.metadata.get("nbgrader", {})
    return cell.cell_type == "code" and bool(about.get("grade")) and not about.get("solution")


def read_master(path: Path) -> NotebookNode:
    """With nbgrader's metadata filled in, and the cell ids pinned."""
    name, notebook = path.parent.name, jupytext.read(path, fmt="py:percent")
    if mistake := next(mistakes_in(notebook), None):
        raise SetupError(f"In {name}'s master, {mistake}.")
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook.metadata = {"kernelspec": kernel, "accelerator": "GPU", "ps7": name}
    notebook.nbformat_minor = 5
    for number, cell in enumerate(notebook.cells):
        cell.id = grade_id(cell) or f"{name}-{number}"
        cell.source = FORMAT_1_LINES.sub("", cell.source)
        cell.metadata.pop("lines_to_next_cell", None)
        if about := cell.metadata.get("nbgrader"):
            defaults = {"grade": False, "solution": False, "task": False, "schema_version": 3}
            cell.metadata.nbgrader = defaults | {"locked": not about.get("solution")} | about
    return notebook


def mistakes_in(master: NotebookNode) -> Iterator[str]:
    tests = [str(grade_id(cell)) for cell in master.cells if is_test(cell)]
    ids = {grade_id(cell) for cell in master.cells}
    has_result = any(re.search("^PASS_MARK = ", cell.source, re.M) for cell in master.cells)
    for id in tests[:-1] if has_result else tests:
        if f"{id}_answer" not in ids:
            yield (
                f"no cell has the grade_id {id}_answer, which its test cell needs. A final result "
                "has no answer cell, but it must be the last test cell, and needs a PASS_MARK"
            )
    for cell in master.cells:
        id, about = str(grade_id(cell)), cell.metadata.get("nbgrader", {})
        markers = re.findall(r"### (BEGIN|END) SOLUTION", cell.source)
        if id.removesuffix("_answer") in tests and id not in tests:
            indents = [indent for indent, _ in SOLUTION.findall(cell.source)]
            if not about.get("solution"):
                yield f'{id} needs "solution": true'
            if not indents or not all(indents) or markers != ["BEGIN", "END"] * len(indents):
                yield f"{id} needs ### BEGIN SOLUTION and ### END SOLUTION inside its definition"
        elif about.get("solution") and not about.get("grade"):
            yield f"{id} has no test cell"
        elif markers and not about.get("solution"):
            yield 'a cell with ### BEGIN SOLUTION needs a grade_id and "solution": true'
