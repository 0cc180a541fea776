"""course.toml: what one course changes in an assignment, without editing it."""

import math
import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from autograder.authoring.master import SOLUTION, grade_id
from autograder.sandbox.statements import statements_of
from detlab.files import SetupError

WANTED = {
    "title": (str, "text in quotes"),
    "note": (str, "text in quotes"),
    "points": (dict, "a table of points by exercise, like { first = 25 }"),
    "solved": (list, 'a list of exercises, like ["first"]'),
    "left_out": (list, 'a list of exercises, like ["first"]'),
}


@dataclass(frozen=True)
class Course:
    """The file's text, which travels with an assignment's name and is kept with its results."""

    text: str = ""

    @classmethod
    def find(cls, path: Path | None = None) -> Self | None:
        """That file or, without one, the course.toml in the current folder if there is one."""
        if path is None and not Path("course.toml").exists():
            return None
        path = path or Path("course.toml")
        try:
            return cls(path.read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise SetupError(f"{path} cannot be read ({error}). It must be UTF-8 text.") from None

    def changes(self, name: str, assignments: Collection[str]) -> "Changes":
        try:
            tables = tomllib.loads(self.text)
        except ValueError as error:
            raise SetupError(f"course.toml is not valid TOML: {error}. Correct it.") from None
        for key, table in tables.items():
            if key not in assignments or not isinstance(table, dict):
                raise SetupError(
                    f"course.toml has {key!r}, which is not an assignment. Put each setting under "
                    f"a line such as [{name}]. The assignments are {', '.join(assignments)}."
                )
        for key, value in tables.get(name, {}).items():
            if key not in WANTED:
                raise SetupError(
                    f"course.toml has the unknown key {key!r}. Use {', '.join(WANTED)}."
                )
            if not isinstance(value, WANTED[key][0]):
                raise SetupError(f"course.toml: {key} is {value!r}, and must be {WANTED[key][1]}.")
        return Changes(**tables.get(name, {}))


@dataclass(frozen=True)
class Changes:
    title: str = ""
    note: str = ""
    points: dict[str, Any] = field(default_factory=dict)
    solved: list[Any] = field(default_factory=list)
    left_out: list[Any] = field(default_factory=list)

    def apply(self, master: NotebookNode) -> None:
        graded = {c.id: c for c in master.cells if "points" in c.metadata.get("nbgrader", {})}
        named = [*self.points, *self.solved, *self.left_out]
        for id in named:
            if id not in list(graded):
                raise SetupError(
                    f"course.toml names {id!r}, which is not one of {', '.join(graded)}."
                )
            if named.count(id) > 1:
                raise SetupError(
                    f"course.toml names {id!r} twice. An exercise has points, or is solved, or is "
                    "left out."
                )
        for id, points in self.points.items():
            if type(points) not in (int, float) or not 0 <= points < math.inf:
                raise SetupError(f"course.toml gives {id} {points!r} points. Give a number from 0.")
            graded[id].metadata.nbgrader.points = points
        if named and not any(
            c.metadata.nbgrader.points
            for id, c in graded.items()
            if id not in self.solved + self.left_out
        ):
            raise SetupError("course.toml leaves no points to earn. Keep at least one exercise.")
        for id in self.solved:
            hand_out_solved(master, id)
        if self.left_out:
            leave_out(master, self.left_out)
        self.add_title_and_note(master)

    def add_title_and_note(self, master: NotebookNode) -> None:
        if self.title or self.note:
            if master.cells[0].cell_type != "markdown":
                master.cells.insert(0, new_markdown_cell(id="title"))
            found = re.match(r"(?s)(# [^\n]*)?\n*(.*)", master.cells[0].source)
            assert found
            heading = f"# {' '.join(self.title.split())}" if self.title else found[1]
            master.cells[0].source = "\n\n".join(filter(None, [heading, self.note, found[2]]))


def hand_out_solved(master: NotebookNode, id: str) -> None:
    """Its answer becomes given code. Its visible check stays, and earns nothing."""
    if not any(grade_id(cell) == f"{id}_answer" for cell in master.cells):
        raise SetupError(f"course.toml: {id} has no code to hand out solved. List it in left_out.")
    for cell in master.cells:
        if grade_id(cell) == f"{id}_answer":
            comment = "# This exercise is solved for you. Read it, and run the cell.\n"
            cell.source = comment + SOLUTION.sub(r"\2", cell.source).rstrip()
        if grade_id(cell) in (id, f"{id}_answer"):
            del cell.metadata["nbgrader"]
        elif cell.cell_type == "markdown":
            cell.source = cell.source.replace("{{" + id + "}}", "0")


def leave_out(master: NotebookNode, ids: list[str]) -> None:
    """Their cells go. So does each row of a table, and each section, that gives their points."""
    gone = [c for c in master.cells if str(grade_id(c)).removesuffix("_answer") in ids]
    master.cells = [cell for cell in master.cells if cell not in gone]
    code = [cell for cell in master.cells if cell.cell_type == "code"]
    used = {name for cell in code for s in statements_of(cell.source, 0) for name in s.uses}
    for answer in (cell for cell in gone if cell.id.endswith("_answer")):
        id = answer.id.removesuffix("_answer")
        if needed := used & {name for s in statements_of(answer.source, 0) for name in s.binds}:
            raise SetupError(
                f"course.toml leaves out {id}, but later cells need its {min(needed)}. List it in "
                "`solved` instead, which gives students the solution."
            )
        for cell in (cell for cell in code if re.search(r"^checks = ", cell.source, re.M)):
            cell.source += f"\ndel checks.exercises[{id!r}]  # this course leaves it out"
    points = r"\{\{(?:" + "|".join(map(re.escape, ids)) + r")\}\}"
    for cell in (cell for cell in master.cells if cell.cell_type == "markdown"):
        cell.source = re.sub(rf"^#.*{points}.*(?:\n(?!#).*)*", "", cell.source, flags=re.M)
        cell.source = re.sub(rf"^\|.*{points}.*\n?", "", cell.source, flags=re.M).strip()
    master.cells = [c for c in master.cells if c.source or c.cell_type == "code" or grade_id(c)]
