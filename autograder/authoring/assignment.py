"""An assignment folder: its master notebook, and what the harness reads from it."""

import ast
import copy
import functools
import importlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import jupytext
from nbformat import NotebookNode

from autograder.sandbox.statements import Statement, statements_of
from detlab.files import SetupError
from detlab.voc.dataset import settings

FOLDER = Path(__file__).parents[1] / "assignments"
SOLUTION = re.compile(r"^( *)### BEGIN SOLUTION\n(.*?)^ *### END SOLUTION\n?", re.M | re.S)
RESULT = "map"  # the id of the final result's test cell, the only one with no answer cell


@dataclass(frozen=True)
class Exercise:
    id: str
    points: float
    names: tuple[str, ...]  # what its answer cell defines; none for the final result

    @property
    def answer_id(self) -> str:
        return f"{self.id}_answer"

    @property
    def title(self) -> str:
        return ", ".join(self.names) or "The final result"


def grade_id(cell: NotebookNode) -> str | None:
    return cell.metadata.get("nbgrader", {}).get("grade_id")


def is_test(cell: NotebookNode) -> bool:
    """Whether nbgrader scores this cell automatically."""
    about = cell.metadata.get("nbgrader", {})
    return cell.cell_type == "code" and bool(about.get("grade")) and not about.get("solution")


def slips(master: NotebookNode) -> Iterator[str]:
    """What would hand students a solution, or grade them on the wrong cell."""
    tests = [str(grade_id(cell)) for cell in master.cells if is_test(cell)]
    answers = {f"{id}_answer" for id in tests if id != RESULT}
    if missing := answers - {grade_id(cell) for cell in master.cells}:
        yield f"no cell has the grade_id {min(missing)}, which its test cell needs"
    if RESULT in tests[:-1]:
        yield f"the final result, {RESULT}, must be the last test cell"
    for cell in master.cells:
        id, about = grade_id(cell), cell.metadata.get("nbgrader", {})
        if id in answers:
            markers = re.findall(r"### (BEGIN|END) SOLUTION", cell.source)
            indents = [indent for indent, _ in SOLUTION.findall(cell.source)]
            if not about.get("solution"):
                yield f'{id} needs "solution": true'
            if not indents or not all(indents) or markers != ["BEGIN", "END"] * len(indents):
                yield f"{id} needs ### BEGIN SOLUTION and ### END SOLUTION inside its definition"
        elif about.get("solution") and not about.get("grade"):
            yield f"{id} has no test cell"


def assignment_names() -> list[str]:
    return sorted(path.parent.name for path in FOLDER.glob("*/master.py"))


class Assignment:
    def __init__(self, name: str):
        if name not in assignment_names():
            choices = ", ".join(assignment_names())
            raise SetupError(f"There is no assignment {name!r}. Choose from {choices}.")
        self.name = name
        self.package = f"autograder.assignments.{name}"
        self._master = jupytext.read(FOLDER / name / "master.py", fmt="py:percent")
        if slip := next(slips(self._master), None):
            raise SetupError(f"In {name}'s master, {slip}.")

    def master(self) -> NotebookNode:
        """A copy of the master, with nbgrader's metadata filled in and the cell ids pinned."""
        notebook = copy.deepcopy(self._master)
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook.metadata = {"kernelspec": kernel, "accelerator": "GPU", "ps7": self.name}
        notebook.nbformat_minor = 5
        for number, cell in enumerate(notebook.cells):
            cell.id = grade_id(cell) or f"{self.name}-{number}"
            cell.metadata.pop("lines_to_next_cell", None)
            if about := cell.metadata.get("nbgrader"):
                defaults = {"grade": False, "solution": False, "task": False, "schema_version": 3}
                cell.metadata.nbgrader = defaults | {"locked": not about.get("solution")} | about
        return notebook

    def _statements(self, solved: bool) -> list[Statement]:
        found = []
        for number, cell in enumerate(self._master.cells):
            if cell.cell_type == "code":
                stubbed = SOLUTION.sub(r"\1raise NotImplementedError()\n", cell.source)
                statements, broken = statements_of(cell.source if solved else stubbed, number)
                if broken:
                    raise SetupError(f"{self.name}'s master has a syntax error in:\n{broken[0]}")
                found += statements
        return found

    @cached_property
    def given(self) -> list[Statement]:
        """The code that students start with, stubs included."""
        return self._statements(solved=False)

    @cached_property
    def exercises(self) -> list[Exercise]:
        cells = {grade_id(cell): number for number, cell in enumerate(self._master.cells)}
        exercises = []
        for cell in filter(is_test, self._master.cells):
            about = cell.metadata.nbgrader
            answer = cells.get(f"{about.grade_id}_answer")
            defined = [s for s in self.given if s.cell == answer and s.kind == "definition"]
            names = tuple(name for statement in defined for name in statement.binds)
            exercises.append(Exercise(about.grade_id, float(about.points), names))
        return exercises

    def constant(self, name: str) -> Any:
        """The value of a line such as `PASS_MARK = 0.12` in the master."""
        for statement in self.given:
            if statement.binds == {name}:
                return ast.literal_eval(statement.source.partition("=")[2].strip())
        raise SetupError(f"{self.name}'s master must set {name}.")

    @property
    def has_result(self) -> bool:
        return any(exercise.id == RESULT for exercise in self.exercises)

    def default_pass_mark(self) -> float:
        return self.constant("PASS_MARK") if self.has_result else 0.0

    def pass_mark(self) -> float:
        marks = settings().pass_marks
        if unknown := marks.keys() - set(assignment_names()):
            raise SetupError(
                f"dataset.toml sets a pass mark for {unknown.pop()!r}, which is not one of "
                f"{', '.join(assignment_names())}."
            )
        return marks.get(self.name, self.default_pass_mark())

    @cached_property
    def hidden(self) -> ModuleType:
        hidden = self.module("hidden")
        if odd := {case.exercise for case in hidden.case} ^ {e.id for e in self.exercises}:
            raise SetupError(f"{min(odd)!r} needs both a test cell and cases in hidden.py.")
        return hidden

    def prepare(self) -> None:
        """Load whatever data the hidden tests need, which fills the cache."""
        if hasattr(self.hidden, "prepare"):
            self.hidden.prepare()

    def module(self, name: str) -> ModuleType:
        """`hidden`, `probes` or `samples`."""
        try:
            return importlib.import_module(f"{self.package}.{name}")
        except ModuleNotFoundError as error:
            raise SetupError(
                f"{self.name} needs {error.name}. For the labs' libraries, run "
                "`pip install '.[labs]'` in the project's folder."
            ) from error


load = functools.cache(Assignment)
