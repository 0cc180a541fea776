"""What reading a notebook shows about one answer, before any hidden test is run."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from autograder.judging.parsing import COLAB, HERE
from autograder.judging.reading import Recovered, Visible
from autograder.sandbox.statements import Statement, needed_for


@dataclass(frozen=True)
class Finding:
    exercise: str
    names: Sequence[str]
    found: Recovered
    ticks: dict[str, int]

    @property
    def program(self) -> list[Statement]:
        version = self.found.versions.get(self.exercise)
        return version.program if version else []

    @property
    def visible(self) -> Visible:
        version = self.found.versions.get(self.exercise)
        return version.visible if version else Visible("unfinished")

    def binding(self, statements: Sequence[Statement]) -> list[Statement]:
        return [s for s in statements if set(s.binds) & set(self.names)]

    @cached_property
    def absence(self) -> str | None:
        """Why there is nothing to test, if that is so."""
        title, kinds = " and ".join(self.names), [s.kind for s in self.binding(self.program)]
        if self.program and (set(kinds) != {"stub"} or self.visible.cause != "unfinished"):
            return None
        written = self.binding(self.found.statements)
        for statement in reversed(written):
            if statement in self.found.skipped:
                return f"The grader could not run {title}."
            if statement.kind == "invalid":
                return f"{title} has a syntax error in cell {statement.cell}, {statement.source}."
        if kinds:
            return f"{title} was left unfinished."
        if failed := [s for s in written if s.kind == "definition"]:
            return f"The definition of {title} in cell {failed[-1].cell} raises an error."
        return f"The notebook has no definition of {title}."

    @cached_property
    def rivals(self) -> int:
        """How many different definitions the notebook has."""
        written = self.binding(self.found.statements)
        counts = [
            {s.source for s in written if s.kind in ("definition", "invalid") and name in s.binds}
            for name in self.names
        ]
        return max(map(len, counts))

    def notes(self) -> list[str]:
        if self.absence:
            return [] if self.absence.endswith("unfinished.") else [self.absence]
        notes = []
        if self.rivals > 1 and self.binding(self.program):
            notes.append(
                f"{' and '.join(self.names)} has {self.rivals} different definitions. The one in "
                f"cell {self.binding(self.program)[-1].cell} was graded. A later definition "
                "replaces an earlier one, unless it comes after a check and does worse on it."
            )
        for statement in needed_for(self.names, self.found.statements):
            if statement.kind == "invalid" and statement not in self.found.skipped:
                notes.append(f"Cell {statement.cell} has a syntax error in {statement.source}.")
        return notes[:5]

    def doubt(self, visible: Visible, tracebacks: Sequence[str] = ()) -> str:
        """Why lost points may be the grader's fault, if they may."""
        title, errors = " and ".join(self.names), "\n".join([visible.text, *tracebacks])
        for statement in self.missed(errors):
            line = statement.text.strip().partition("\n")[0][:80]
            reason = self.found.skipped[statement]
            return f"{title} depends on `{line}` in cell {statement.cell}, which {reason}."
        if "ModuleNotFoundError" in errors:
            return f"{title} imports a module that the grader lacks."
        lacking = set(re.findall(r"module '(\w+)' has no attribute", errors))
        if lacking & sys.stdlib_module_names and HERE != COLAB:
            return f"{title} uses something that the grader's Python {HERE} lacks."
        ticked = max(self.ticks.get(name, 0) for name in self.names)
        if visible.cause and visible.passed < ticked:
            return (
                f"The saved notebook shows {title} passing its visible checks, but it fails them "
                "in the grader. It may have been changed since, or need a deleted cell, or rely on "
                "something that the grader does not run, such as a magic."
            )
        return ""

    def missed(self, errors: str) -> list[Statement]:
        """The statements that did not run here, and would have changed the answer."""
        everything, skipped = self.found.statements, self.found.skipped
        undefined = re.findall(r"name '(\w+)' is not defined", errors)
        undefined += self.names if self.absence else []
        missed = set(needed_for(undefined, everything)) if undefined else set()
        # Or it ran with other code or another value than it had in the notebook.
        last = max((s.cell for s in self.program), default=0)
        reached = {*self.names, *(name for s in self.program for name in s.uses)}
        own = [s for s in self.program if s.cell and s.kind == "assignment" and s not in skipped]
        variables = {name for s in own for name in s.binds}
        for s in skipped:
            new_code = s.kind in ("definition", "invalid") and reached.intersection(s.binds)
            if new_code or (s.cell <= last and variables.intersection(s.binds)):
                missed.add(s)
        return [s for s in everything if s in missed and s in skipped]
