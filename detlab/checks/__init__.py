"""The visible checks: small examples, simplest first, whose failures say what to think about."""

import itertools
from collections.abc import Sequence
from typing import Any

from detlab.checks.examples import CheckFailed, Example, Exercise, first_failure
from detlab.watching import dependencies, fingerprint

__all__ = ["CheckFailed", "Checks", "Example", "Exercise"]


class Checks:
    """Checks whatever the notebook defines at the moment, so a redefinition counts at once."""

    def __init__(
        self,
        namespace: dict[str, Any],
        exercises: Sequence[Exercise],
        off_limits: Sequence[str],
        libraries: Sequence[str] = (),
    ):
        """`libraries` are those that the grader has for this assignment, beyond the usual ones."""
        self.libraries = libraries
        self.namespace = namespace
        self.exercises = {exercise.id: exercise for exercise in exercises}
        self.off_limits = off_limits
        self.made_with: dict[str, dict[str, list[Any]]] = {}
        self.result: tuple[float, float, str] | None = None
        self.result_name = ""
        earlier = namespace.get("checks")  # running the first cell again forgets nothing
        if isinstance(earlier, Checks) and earlier.exercises.keys() == self.exercises.keys():
            self.made_with, self.result = earlier.made_with, earlier.result
            self.result_name = earlier.result_name

    def check(self, id: str) -> None:
        """Run one exercise's examples, and stop at the first that fails."""
        if failure := self._failure(id):
            if failure.draw:
                failure.draw()
            raise failure
        print(f"✓ {self._title(id)} passes its {len(self.exercises[id].examples)} visible checks.")

    def require(self, *ids: str, made: str | None = None) -> None:
        """Start a cell that needs these exercises, and the variable `made` from an earlier cell."""
        for id in ids:
            failure = self._failure(id)
            if failure and failure.cause == "unfinished":
                raise CheckFailed(f"Finish {self._title(id)} first, then run this cell again.")
            if failure and failure.cause == "time":
                raise CheckFailed(f"Fix {self._title(id)} first: its check finds an endless loop.")
            if failure:
                print(f"⚠ {self._title(id)} fails its check, so what follows may be wrong.")
        if made and made not in self.made_with:
            raise CheckFailed(f"First run the cell above that has `{made} =`, and those after it.")
        if made and (stale := self._stale(made)):
            print(f"⚠ {stale}")

    def made(self, variable: str, *ids: str) -> None:
        """Note the versions of the exercises that `variable` has just been computed with."""
        self.made_with[variable] = {id: self._fingerprint(id) for id in ids}

    def pass_mark(self, value: float, mark: float, name: str = "mAP") -> None:
        """Check the final result."""
        self.result_name = name
        stale = next(filter(None, map(self._stale, self.made_with.keys() - {"the result"})), "")
        self.made("the result", *self.exercises)
        self.result = value, mark, stale
        if not value >= mark:
            raise CheckFailed(f"✗ {self._verdict()} Do all the checks above pass? {stale}")
        print(f"⚠ {self._verdict()} {stale}" if stale else f"✓ {self._verdict()}")

    def summary(self) -> None:
        for id in self.exercises:
            failure = self._failure(id)
            state = (
                "is unfinished"
                if failure and failure.cause == "unfinished"
                else "fails a visible check"
            )
            print(f"✗ {self._title(id)} {state}." if failure else f"✓ {self._title(id)} passes.")
        if self.result is None:
            if "PASS_MARK" in self.namespace:
                print("✗ The final result has not been measured yet.")
        elif stale := self.result[2] or self._stale("the result"):
            print(f"⚠ {self._verdict()} {stale}")
        else:
            print("✓" if self.result[0] >= self.result[1] else "✗", self._verdict())
        print("\nThese are only the visible checks. Hidden tests follow after you hand in.")

    def _verdict(self) -> str:
        assert self.result
        value, mark, _ = self.result
        verb = "reaches" if value >= mark else "is below"
        return f"{value:.1%} {self.result_name} {verb} the pass mark of {100 * mark:g}%."

    def _title(self, id: str) -> str:
        return f"exercise {list(self.exercises).index(id) + 1} ({self.exercises[id].name})"

    def _fingerprint(self, id: str) -> list[Any]:
        return fingerprint(self.namespace.get(self.exercises[id].name), self.namespace)

    def _stale(self, variable: str) -> str:
        old = self.made_with[variable]
        changed = " and ".join(self._title(id) for id in old if old[id] != self._fingerprint(id))
        name = f"`{variable}`" if variable.isidentifier() else variable.capitalize()
        advice = "Run the cell that makes it again, and those after it."
        return changed and f"{name} is stale: you have since changed {changed}. {advice}"

    def _failure(self, id: str) -> CheckFailed | None:
        failure = first_failure(self.exercises[id], self.namespace, self.off_limits, self.libraries)
        if failure:
            if culprit := self._failing_helper(id):
                message = (
                    f"calls {self._title(culprit)}, which fails its own check. Fix that first."
                )
                failure.args, failure.draw = (message,), None
            failure.args = (f"✗ {self._title(id)} {failure}",)
        return failure

    def _failing_helper(self, id: str) -> str | None:
        """An earlier exercise that this one calls, and that may be the real cause of a failure."""
        parts = dependencies(self.namespace.get(self.exercises[id].name), self.namespace)
        for earlier in itertools.takewhile(lambda other: other != id, self.exercises):
            helper = self.namespace.get(self.exercises[earlier].name)
            if (
                helper is not None
                and any(part is helper for part in parts)
                and self._failure(earlier)
            ):
                return earlier
        return None
