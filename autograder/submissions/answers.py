"""Find a student's answers in their notebook, with the helpers that those need and nothing else.

docs/grading.md states these rules for instructors.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from nbformat import NotebookNode

from autograder.authoring.assignment import Assignment, grade_id
from autograder.sandbox.statements import MAX_CELL, Statement, compiles, statements_of
from autograder.submissions.notebook_file import Unreadable

MAX_CODE = 20_000  # characters of a student's own code, without comments: too few for val's labels
MAX_NOTEBOOK = 1_000_000  # characters in all its code cells


@dataclass
class Answers:
    programs: dict[str, list[Statement]] = field(default_factory=dict)  # by the name they define
    cells: dict[str, str] = field(default_factory=dict)  # by that name: the cell as it was written
    own: list[Statement] = field(default_factory=list)  # all that the student wrote, in order
    absent: dict[str, str] = field(default_factory=dict)  # why a name has no program
    notes: list[str] = field(default_factory=list)
    competing: bool = False


def code_cells(notebook: NotebookNode, answer_ids: set[str]) -> dict[int, str]:
    """The code by cell number. A definition that was split across cells is joined again."""
    groups: dict[int, list[str]] = {}
    for number, cell in enumerate(notebook.cells):
        marked = {grade_id(cell), cell.get("id")} & answer_ids
        if cell.cell_type == "code" or marked:
            indented = re.match(r"(?:\s*(?:#.*)?\n)*+[ \t]+\S", cell.source)
            if indented and groups and not marked:
                groups[max(groups)].append(cell.source)
            else:
                groups[number] = [cell.source]
    cells = {}
    for number, (first, *rest) in groups.items():
        # Indented code that is valid alone is a scratch cell, unless what follows it is not.
        while rest and compiles(f"if 1:\n{rest[-1]}") and not re.search(r"\(self\b", rest[-1]):
            cells[number + len(rest)] = rest.pop()
        cells[number] = "\n".join([first, *rest])
    return dict(sorted(cells.items()))


class Program:
    """Works out which statements a name needs. `written` is empty for the notebook's own code."""

    def __init__(
        self, given: Sequence[Statement], written: Sequence[Statement], chosen: dict[str, Statement]
    ):
        self.given, self.written, self.chosen = given, written, chosen

    def needed(self, name: str) -> list[Statement]:
        """In running order: given code first, then the student's."""
        found: set[Statement] = set()
        waiting = [(name, self.chosen[name].cell if name in self.chosen else 0), ("*", 0)]
        seen = set(waiting)
        while waiting:
            name, cell = waiting.pop()
            cell = self.chosen[name].cell if name in self.chosen else cell
            for statement in self._binders(name, cell):
                found.add(statement)
                new = {(used, cell) for used in statement.uses} - seen
                seen |= new
                waiting += new
        return self.in_order(found)

    def in_order(self, statements: Iterable[Statement]) -> list[Statement]:
        wanted = set(statements)
        ordered = dict.fromkeys(s for s in [*self.given, *self.written] if s in wanted)
        return sorted(ordered, key=lambda s: "*" not in s.binds)  # `import *` overrides nothing

    def _binders(self, name: str, cell: int) -> list[Statement]:
        """What gives `name` its value, for the answer that stands in `cell`."""
        own = [s for s in self.written if name in s.binds]
        if name in self.chosen:
            return [self.chosen[name], *(s for s in own if s.kind == "change")]
        given = [s for s in self.given if name in s.binds]
        if not self.written:
            return given[:1]  # later cells only reuse the name
        if any(s.kind in ("import", "definition") for s in given):
            own = [s for s in own if s.kind in ("import", "definition") or s.cell == cell]
        # What comes below the answer is scratch work, unless it is a helper or all there is.
        if given or any(s.cell <= cell for s in own):
            own = [s for s in own if s.cell <= cell or s.kind == "definition"]
        return given[:1] + own


def scaffold(assignment: Assignment) -> list[Statement]:
    """The given code, less the stubs."""
    names = {name for exercise in assignment.exercises for name in exercise.names}
    return [s for s in assignment.given if not s.binds & names]


def recover(notebook: NotebookNode, assignment: Assignment) -> Answers:
    """Raises Unreadable if this is some other notebook, or the answers are past the size limit."""
    cells = code_cells(notebook, {exercise.answer_id for exercise in assignment.exercises})
    if sum(len(source) for source in cells.values() if len(source) <= MAX_CELL) > MAX_NOTEBOOK:
        raise Unreadable("too_large", f"The notebook has over {MAX_NOTEBOOK:,} characters of code.")
    untouched = {statement.source for statement in assignment.given}
    statements: list[Statement] = []
    broken: list[str] = []
    for number, source in cells.items():
        good, bad = statements_of(source, number)
        statements, broken = statements + good, broken + bad
    written = [s for s in statements if s.source not in untouched]

    answers, chosen, recognised = Answers(), {}, False
    for name in (name for exercise in assignment.exercises for name in exercise.names):
        mentions = re.compile(rf"^[ \t]*(?:def|class) +{name}\b", re.M)
        invalid = [piece for piece in broken if mentions.search(piece)]
        if any(len(piece) > MAX_CELL for piece in invalid):
            raise Unreadable("too_large", f"The cell with {name} is over {MAX_CELL:,} characters.")
        stubs = [s for s in statements if name in s.binds and s.source in untouched]
        binders = [s for s in written if name in s.binds and s.kind != "change"]
        versions = [s for s in binders if s.kind == "definition"] or (
            [] if invalid else binders[-1:]
        )
        if stubs and any(name in s.binds and s.kind == "change" for s in written):
            versions = versions or stubs[-1:]  # a method was attached to the given class
            written = sorted({*written, *versions}, key=lambda s: (s.cell, s.line))
        recognised |= bool(stubs or versions or invalid)
        if versions:
            chosen[name] = versions[-1]
            answers.cells[name] = cells[versions[-1].cell]
            if (count := len({s.source for s in versions}) + len(invalid)) > 1:
                answers.competing = True
                answers.notes.append(
                    f"{name} has {count} different definitions. The last valid one, in cell "
                    f"{versions[-1].cell + 1}, was graded."
                )
        elif invalid:
            answers.absent[name] = f"{name} has a syntax error, so Python cannot run it."
            answers.cells[name] = invalid[-1]
        elif stubs:
            answers.absent[name] = f"{name} was left unfinished."
        else:
            answers.absent[name] = f"The notebook has no definition of {name}."
        if name not in chosen and (invalid or not stubs):
            answers.notes.append(answers.absent[name])
    if not recognised:
        raise Unreadable(
            "wrong_notebook", f"This notebook holds none of the exercises of {assignment.name}."
        )

    written = [s for s in written if not s.binds & answers.absent.keys()]
    program = Program(scaffold(assignment), written, chosen)
    answers.programs = {name: program.needed(name) for name in chosen}
    used = {s for statements in answers.programs.values() for s in statements}
    answers.own = [s for s in program.in_order(used) if s not in program.given]
    if (size := sum(len(s.source) for s in answers.own)) > MAX_CODE:
        raise Unreadable(
            "too_large",
            f"The answers and their helpers are {size:,} characters of code; the limit is "
            f"{MAX_CODE:,}.",
        )
    return answers
