"""Where the student stands: which exercises pass, which values are current, and what to run."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from detlab.checks.examples import CheckFailed, Exercise, first_failure
from detlab.checks.gpu import GpuTrouble
from detlab.checks.history import History, is_code
from detlab.checks.names import Outline
from detlab.watching import dependencies, names_read

OUTLINE = "_outline"  # the variable that the release's set-up cell keeps it in
RESULT = "the result"  # stands in the history for the figure that `pass_mark` was last given


class Progress:
    def __init__(
        self,
        namespace: dict[str, Any],
        exercises: Sequence[Exercise],
        off_limits: Sequence[str],
        libraries: Sequence[str],
    ):
        self.namespace, self.off_limits, self.libraries = namespace, off_limits, libraries
        self.exercises = {exercise.name: exercise for exercise in exercises}
        self.outline = Outline(namespace.get(OUTLINE, ()))
        self.history = History(namespace)
        self.result: tuple[float, float, str] | None = None  # the value, the pass mark, the name
        self._verdicts: dict[str, tuple[dict[str, int], CheckFailed | None]] = {}

    def title(self, name: str) -> str:
        if name in self.exercises:
            return f"exercise {list(self.exercises).index(name) + 1} ({name})"
        return name if name == RESULT else f"`{name}`"

    def is_data(self, name: str) -> bool:
        """Whether the notebook as it was handed out has this variable, and it is no constant."""
        if name not in self.outline.home or name in self.exercises or name.isupper():
            return False
        return name in self.namespace and not is_code(self.namespace[name])

    def failure(self, name: str) -> CheckFailed | None:
        """Try an exercise now. The failure's text follows on from the exercise's title."""
        answer = self.namespace.get(name)
        read = self.history.ancestors(names_read(answer, self.namespace) - {name})
        failure = first_failure(
            self.exercises[name], self.namespace, self.off_limits, self.libraries
        )
        broke_a_rule = failure and failure.cause in ("unfinished", "off limits", "rule")
        if not broke_a_rule and (data := sorted(filter(self.is_data, read))):
            return CheckFailed(
                f"depends on the notebook's variable `{data[0]}`. The grader runs your code "
                "without the notebook's data.\nHint: which of the arguments tells you the same?",
                "rule",
            )
        if failure and (helper := self._failing_helper(name)):
            failure.args = (
                f"calls {self.title(helper)}, which fails its own check. Fix that first.",
            )
            failure.draw = None
        return failure

    def _failing_helper(self, name: str) -> str | None:
        """An earlier exercise that this one calls, and that may be the real cause of a failure."""
        parts = dependencies(self.namespace.get(name), self.namespace)
        for earlier in itertools.takewhile(name.__ne__, self.exercises):
            helper = self.namespace.get(earlier)
            if helper is not None and any(x is helper for x in parts) and self.verdict(earlier):
                return earlier
        return None

    def verdict(self, name: str) -> CheckFailed | None:
        """As `failure`, but an answer that has not changed is not tried again."""
        versions = self.history.versions(self.history.reach([name]))
        versions[""] = id(self.namespace.get(name))
        if name not in self._verdicts or self._verdicts[name][0] != versions:
            try:
                self._verdicts[name] = versions, self.failure(name)
            except GpuTrouble:
                return None
        return self._verdicts[name][1]

    def written(self, names: Collection[str]) -> list[str]:
        """The exercises among `names` whose cell has been run."""
        return [name for name in self.exercises if name in names and name in self.namespace]

    def doubt(self, names: Iterable[str], fresh: Collection[str] = ()) -> str:
        """The first reason not to trust these names' values, and what to run. Or nothing."""
        doubts = [doubt for doubt in self.history.doubts(names) if doubt[0] not in fresh]
        if not doubts:
            return ""
        position = self.outline.position
        name, flaw, source = min(
            doubts, key=lambda d: (d[0] == RESULT, position(d[0]), d[1] is None, position(d[2]))
        )
        title, advice = self.title(name), self.outline.advice(name)
        if name == RESULT:
            advice = self.outline.advice(source)
        if flaw == "syntax error":
            return (
                f"The last cell that tried to set {title} has a syntax error, so Python still has "
                "the version before it. Fix that cell, and run it again."
            )
        if flaw == "stopped":
            return f"The cell that sets {title} stopped early, so an older one is left. {advice}"
        if flaw == "replaced":
            return f"Another cell has overwritten {title}: use another name there. {advice}"
        return f"Since {title} was computed, {self.title(source)} has changed. {advice}"

    def missing(self, name: str, others: set[str]) -> str:
        """What to do about one of the notebook's names that a cell needs, along with `others`."""
        outline = self.outline
        needed = (x for y in outline.home.keys() & {name, *others} for x in outline.needed_for(y))
        unset = {name, *(x for x in needed if x not in self.namespace)}
        advice = outline.advice(min(unset, key=outline.position))
        for exercise in self.written(outline.needed_for(name)):
            if failure := self.verdict(exercise):
                verb = "finish" if failure.cause == "unfinished" else "fix"
                then = advice[0].lower() + advice[1:]
                return f"This cell needs `{name}`. First {verb} {self.title(exercise)}. Then {then}"
        return f"This cell needs {self.title(name)}, which is not set yet. {advice}"
