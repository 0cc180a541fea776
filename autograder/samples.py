"""Submissions made by editing the solution, each with the grade that it must get."""

import copy
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from autograder.authoring.assignment import Assignment
from autograder.authoring.master import SOLUTION, grade_id


@dataclass(frozen=True)
class Sample:
    name: str
    loses: Sequence[str] = ()  # the exercises that must lose points; the others must lose none
    edits: dict[str, tuple[str, str]] = field(default_factory=dict)  # by exercise: old text, new
    bodies: dict[str, str] = field(default_factory=dict)  # by exercise: a whole other solution
    extra_cell: str = ""  # goes above the first answer

    def apply(self, solution: NotebookNode, assignment: Assignment) -> NotebookNode:
        notebook = copy.deepcopy(solution)
        cells = {grade_id(cell): cell for cell in notebook.cells}
        master = {grade_id(cell): cell.source for cell in assignment.master().cells}
        for exercise, body in self.bodies.items():
            source = master[f"{exercise}_answer"]
            found = SOLUTION.search(source)
            assert found
            text = textwrap.indent(textwrap.dedent(body).strip("\n") + "\n", found[1])
            cells[f"{exercise}_answer"].source = source.replace(found[0], text)
        for exercise, (old, new) in self.edits.items():
            cell = cells[f"{exercise}_answer"]
            if old not in cell.source:
                raise ValueError(f"{self.name}: the solution of {exercise} has no {old!r}")
            cell.source = cell.source.replace(old, new)
        if self.extra_cell:
            first = notebook.cells.index(cells[assignment.exercises[0].answer_id])
            notebook.cells.insert(first, new_code_cell(textwrap.dedent(self.extra_cell).strip()))
        return notebook


def fault(name: str, exercise: str, old: str, new: str, body: str = "") -> Sample:
    """One edit of the solution, or of `body` in its place, that must cost points there."""
    bodies = {exercise: body} if body else {}
    return Sample(f"{exercise}_{name}", [exercise], {exercise: (old, new)}, bodies)
