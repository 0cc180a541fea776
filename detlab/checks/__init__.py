"""The visible checks: small examples, simplest first, whose failures say what to think about."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from detlab.checks.examples import CheckFailed, Example, Exercise
from detlab.checks.gpu import GpuTrouble
from detlab.checks.progress import RESULT, Progress

if TYPE_CHECKING:
    from detlab.checks.cells import Cell, Cells

__all__ = ["CheckFailed", "Checks", "Example", "Exercise"]


class Checks:
    """Checks whatever the notebook defines at the moment, so a redefinition counts at once.

    In IPython it also follows every cell from then on, and warns of values that are out of date.
    """

    def __init__(
        self,
        namespace: dict[str, Any],
        exercises: Sequence[Exercise],
        off_limits: Sequence[str],
        libraries: Sequence[str] = (),
    ):
        """`libraries` are those that the grader has for this assignment, beyond the usual ones."""
        self.exercises = {exercise.id: exercise for exercise in exercises}
        self.off_limits, self.libraries = off_limits, libraries
        self.progress = Progress(namespace, exercises, off_limits, libraries)
        self.cells = _follow_cells(self.progress)

    def check(self, id: str) -> None:
        """Run one exercise's examples, and stop at the first that fails."""
        if failure := self._try(id):
            if failure.draw:
                failure.draw()
            failure.args = (f"✗ {self.progress.title(self.exercises[id].name)} {failure}",)
            raise failure

    def pass_mark(self, value: float, mark: float, name: str = "mAP") -> None:
        """Check the final result."""
        self.progress.result = value, mark, name
        if cell := self._cell():
            cell.has_result = True
        verdict = self._verdict(self.progress.doubt(cell.needed) if cell else "", advise=False)
        if verdict.startswith("✗"):
            raise CheckFailed(verdict)
        print(verdict)

    def summary(self) -> None:
        for id, exercise in self.exercises.items():
            if failure := self._try(id):
                reason = str(failure).splitlines()[0]
                print(f"✗ {self.progress.title(exercise.name)} {reason}")
        if self.progress.result:
            print(self._verdict(self.progress.doubt([RESULT]), advise=True))
        elif "PASS_MARK" in self.progress.namespace:
            print("✗ The final result is not measured yet. Once all exercises pass, run all cells.")
        print("\nThese are only the visible checks. Hidden tests follow after you hand in.")

    def _try(self, id: str) -> CheckFailed | None:
        """Print the exercise's tick, or return why it gets none."""
        exercise, cell, note = self.exercises[id], self._cell(), ""
        if doubt := self.progress.doubt([exercise.name], fresh=cell.sets if cell else ()):
            return CheckFailed(f"was not checked. {doubt}", "unfinished")
        try:
            if failure := self.progress.failure(exercise.name):
                return failure
        except GpuTrouble as trouble:
            note = f"\n⚠ They ran only on the CPU. {trouble}"
        title, count = self.progress.title(exercise.name), len(exercise.examples)
        print(f"✓ {title} passes its {count} visible checks.{note}")
        return None

    def _verdict(self, doubt: str, advise: bool) -> str:
        """Without `advise` the doubt is left out, as the cell has just warned of it."""
        assert self.progress.result
        value, mark, name = self.progress.result
        figure, bar = f"{value:.1%} {name}", f"the pass mark of {100 * mark:g}%"
        if doubt:
            return f"⚠ {figure} is out of date. {doubt if advise else 'See the warning above.'}"
        if value >= mark:
            return f"✓ {figure} reaches {bar}."
        failing = (x for x in self.progress.exercises if self.progress.verdict(x))
        if exercise := next(failing, None):
            return f"✗ {figure} is below {bar}. Start with {self.progress.title(exercise)}."
        return (
            f"✗ {figure} is below {bar}, though all checks pass. Undo any change to the given "
            "code, and read each exercise again for a case that your answer misses."
        )

    def _cell(self) -> "Cell | None":
        return self.cells.running[-1] if self.cells and self.cells.running else None


def _follow_cells(progress: Progress) -> "Cells | None":
    """None where there is no notebook, as in the grader."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if getattr(shell, "user_ns", None) is not progress.namespace:
        return None
    from detlab.checks.cells import Cells

    for cells in shell.ast_transformers:  # type: ignore[union-attr]
        if isinstance(cells, Cells):  # running the first cell again forgets nothing
            progress.history, progress.result = cells.progress.history, cells.progress.result
            cells.progress = progress
            return cells
    return Cells(shell, progress)
