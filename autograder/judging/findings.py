"""What reading a notebook shows about one answer, before any hidden test is run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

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
        if self.program and set(kinds) != {"stub"}:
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
                "replaces an earlier one, unless only the earlier one passes its check."
            )
        for statement in needed_for(self.names, self.found.statements):
            if statement.kind == "invalid" and statement not in self.found.skipped:
                notes.append(f"Cell {statement.cell} has a syntax error in {statement.source}.")
        return notes[:5]

    def doubt(self, visible: Visible) -> str:
        """Why lost points may be the grader's fault, if they may."""
        title, ran = " and ".join(self.names), self.program
        # A variable that is set below the answer is scratch work, unless the answer lacks it.
        last = max((s.cell for s in ran), default=0)
        bound = {name for statement in ran for name in statement.binds}
        relevant = [
            s
            for s in self.found.statements
            if s.cell <= last or s.kind not in ("assignment", "change") or not bound & set(s.binds)
        ]
        for statement in needed_for(self.names, relevant):
            if reason := self.found.skipped.get(statement):
                line = statement.text.strip().partition("\n")[0][:80]
                return f"{title} depends on `{line}` in cell {statement.cell}, which {reason}."
        ticked = max(self.ticks.get(name, 0) for name in self.names)
        if visible.cause and visible.passed < ticked:
            return (
                f"The saved notebook shows {title} passing its visible checks, but the code in the "
                "notebook fails them. It may have been changed after that check was run, or need a "
                "cell that has been deleted."
            )
        return ""
