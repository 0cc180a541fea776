"""An assignment folder, as one course gives it: its master, hidden tests and task."""

import ast
import copy
import functools
import importlib
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any

from nbformat import NotebookNode

from autograder.assignments.tasks import task_of
from autograder.authoring.bundle import Bundle, bundle
from autograder.authoring.course import Course
from autograder.authoring.master import SOLUTION, grade_id, is_test, read_master
from autograder.authoring.task import ASSIGNMENTS, Task
from autograder.sandbox.statements import Statement, needed_for, statements_of
from detlab.files import SetupError

if TYPE_CHECKING:
    from autograder.cases import Case

UNCHANGED = Course()


@dataclass(frozen=True)
class GradedExercise:
    id: str
    points: float
    names: tuple[str, ...]  # what its answer cell defines; none for the final result

    @property
    def answer_id(self) -> str:
        return f"{self.id}_answer"

    @property
    def title(self) -> str:
        return ", ".join(self.names) or "The final result"


def assignment_names() -> list[str]:
    return sorted(path.parent.name for path in ASSIGNMENTS.glob("*/master.py"))


def load(name: str, course: Course = UNCHANGED) -> "Assignment":
    return _load(name, course)


class Assignment:
    def __init__(self, name: str, course: Course = UNCHANGED):
        if name not in assignment_names():
            choices = ", ".join(assignment_names())
            raise SetupError(f"There is no assignment {name!r}. Choose from {choices}.")
        self.name, self.course, self.folder = name, course, ASSIGNMENTS / name
        self.package = f"autograder.assignments.{name}"
        self._master = read_master(self.folder / "master.py")
        self._test_ids = {cell.id for cell in self._master.cells if is_test(cell)}
        changes = course.changes(name, assignment_names())
        changes.apply(self._master)
        self.title = changes.title or name

    def master(self) -> NotebookNode:
        return copy.deepcopy(self._master)

    @property
    def points(self) -> dict[str, float]:
        """Of every graded cell, by hand or not."""
        graded = [
            cell for cell in self._master.cells if "points" in cell.metadata.get("nbgrader", {})
        ]
        return {str(grade_id(cell)): float(cell.metadata.nbgrader.points) for cell in graded}

    @cached_property
    def exercises(self) -> list[GradedExercise]:
        """Those that the judge grades."""
        numbers = {grade_id(cell): number for number, cell in enumerate(self._master.cells, 1)}
        exercises = []
        for id in (str(grade_id(cell)) for cell in self._master.cells if is_test(cell)):
            answer = [s for s in self.solution if s.cell == numbers.get(f"{id}_answer")]
            names = tuple(s.binds[0] for s in answer if s.kind == "definition")
            exercises.append(GradedExercise(id, self.points[id], names))
        return exercises

    @property
    def written(self) -> list[str]:
        """The ids of the cells that are graded by hand."""
        return [id for id in self.points if id not in self._test_ids]

    @property
    def result_id(self) -> str | None:
        return next((exercise.id for exercise in self.exercises if not exercise.names), None)

    # The master's code

    def _statements(self, solved: bool) -> list[Statement]:
        found = []
        for number, cell in enumerate(self._master.cells, start=1):
            if cell.cell_type == "code" and (solved or grade_id(cell) not in self.written):
                stubbed = SOLUTION.sub(r"\1raise NotImplementedError()\n", cell.source)
                found += statements_of(cell.source if solved else stubbed, number)
        for statement in (s for s in found if s.kind == "invalid"):
            where = f"cell {statement.cell}, {statement.source}"
            raise SetupError(f"{self.name}'s master has a syntax error in {where}.")
        return found

    @cached_property
    def solution(self) -> list[Statement]:
        return self._statements(solved=True)

    @cached_property
    def given(self) -> list[Statement]:
        """The code that students start with, stubs included."""
        return self._statements(solved=False)

    @property
    def answer_names(self) -> set[str]:
        return {name for exercise in self.exercises for name in exercise.names}

    @cached_property
    def scaffold(self) -> list[Statement]:
        """The given code, less the stubs."""
        return [s for s in self.given if not self.answer_names.intersection(s.binds)]

    @property
    def handed_out_cells(self) -> list[str]:
        cells = (cell for cell in self._master.cells if cell.cell_type == "code")
        return [
            cell.source for cell in cells if not cell.metadata.get("nbgrader", {}).get("solution")
        ]

    @cached_property
    def given_programs(self) -> dict[str, list[Statement]]:
        """For each name, the given statements that make it. Later cells only reuse the name."""
        first = {name: s for s in reversed(self.given) for name in s.binds}
        firsts = [s for s in self.scaffold if s in first.values()]
        stubs = {name: [first[name]] for name in self.answer_names}
        return {name: needed_for([name], firsts + stubs.get(name, [])) for name in first}

    @cached_property
    def solution_programs(self) -> dict[str, list[Statement]]:
        first = {name: s for s in reversed(self.solution) for name in s.binds}
        firsts = [s for s in self.solution if s in first.values()]
        return {name: needed_for([name], firsts) for name in self.answer_names}

    @cached_property
    def support(self) -> Bundle:
        """The project's files that the notebook imports, which the release carries."""
        support = bundle(statement.source for statement in self._statements(solved=True))
        if private := [path for path in support.files if path.startswith("autograder")]:
            raise SetupError(f"{self.name}'s notebook imports {private[-1]}, which is private.")
        return support

    def constant(self, name: str) -> Any:
        """The value of a line such as `PASS_MARK = 0.12` in the master."""
        for statement in self.given:
            if statement.binds == (name,):
                return ast.literal_eval(statement.source.partition("=")[2].strip())
        raise SetupError(f"{self.name}'s master must set {name}.")

    @cached_property
    def off_limits(self) -> list[str]:
        return self.constant("OFF_LIMITS")

    # Its data and its tests

    @cached_property
    def task(self) -> Task:
        return task_of(self.package, self.support.files)

    def default_pass_mark(self) -> float:
        return self.constant("PASS_MARK") if "PASS_MARK" in self.given_programs else 0.0

    def pass_mark(self) -> float:
        marks = self.task.pass_marks()
        if unknown := marks.keys() - set(assignment_names()):
            raise SetupError(
                f"The data's settings have a pass mark for {unknown.pop()!r}, which is not one of "
                f"{', '.join(assignment_names())}. Correct the name in dataset.toml."
            )
        return marks.get(self.name, self.default_pass_mark())

    @cached_property
    def hidden(self) -> ModuleType:
        hidden = self.module("hidden")
        if odd := {case.exercise for case in hidden.case} ^ self._test_ids:
            raise SetupError(f"{min(odd)!r} needs both a test cell and cases in hidden.py.")
        return hidden

    def cases_of(self, exercise: GradedExercise) -> "list[Case]":
        return [case for case in self.hidden.case if case.exercise == exercise.id]

    def prepare(self) -> None:
        """Load whatever data the hidden tests need, which fills the cache."""
        from autograder.sandbox.sharing import share

        if hasattr(self.hidden, "prepare"):
            share(self.hidden.prepare())

    def module(self, name: str) -> ModuleType:
        """`hidden`, `probes` or `samples`."""
        try:
            return importlib.import_module(f"{self.package}.{name}")
        except ModuleNotFoundError as error:
            if error.name == f"{self.package}.{name}":
                raise SetupError(f"{self.folder / name}.py is missing. Write it first.") from None
            raise SetupError(
                f"{self.name} needs {error.name}. For the labs' libraries, run "
                "`pip install '.[labs]'` in the project's folder."
            ) from error


_load = functools.cache(Assignment)
