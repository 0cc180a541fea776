"""What hidden tests are written with. They run outside the sandbox, and decide every verdict."""

import builtins
import copy
import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from autograder.authoring.task import Task
from autograder.judging.report import FinalResult
from autograder.sandbox.client import Failed
from autograder.sandbox.code import Code, try_probe
from detlab.compare import difference

# Students read these. Nothing that their code produced is ever shown, since it has seen the inputs.
PROBLEMS = {
    "type": "It returned the wrong kind of value.",
    "shape": "The result has the wrong shape.",
    "dtype": "The result has the wrong dtype.",
    "nan": "The result holds NaN.",
    "values": "The result has the right form, but wrong values.",
    "inputs": "It changed one of its inputs.",
    "time": "It ran out of time, which usually means a loop with no end.",
    "memory": "It ran out of memory.",
    "files": "It wrote too much to disk.",
    "exit": "It called exit(), which ends Python.",
    "crash": "It ended Python, or returned far too much data.",
    "device": "It asked for a GPU, and the grader has none.",
    "unfinished": "It reached code that is unfinished.",
    "off limits": "It handed its work to a library or a function that the notebook rules out.",
}
ERRORS = {name for name in vars(builtins) if name.endswith("Error")}


class Wrong(Exception):
    """Fails a case. The message goes on the student's page: keep it free of test data."""

    def __init__(self, message: str, cause: str = "values", **evidence: str):
        super().__init__(message)
        self.cause, self.evidence = cause, evidence  # the evidence is for staff only
        self.answer = ""  # in a final result: the answer that failed, if that is known


@dataclass(frozen=True)
class Case:
    exercise: str
    what: str  # the kind of input
    why: str  # why it matters
    test: Callable[["Student"], None] | None  # None for `Cases.inputs_unchanged`
    weight: float
    seconds: float = 10
    libraries: bool = False
    too: str = ""  # see `Cases`


class Cases(list[Case]):
    """`case = Cases()`, then `@case("area", "a square", "why that matters")`.

    `too` words a result of the wrong length, by exercise, as in "It kept too {} rows."
    """

    def __init__(self, too: dict[str, str] | None = None):
        self.too = too or {}

    def __call__(
        self,
        exercise: str,
        what: str,
        why: str,
        weight: float = 1,
        seconds: float = 10,
        libraries: bool = False,
    ) -> Callable[[Callable[["Student"], None]], None]:
        settings = weight, seconds, libraries, self.too.get(exercise, "")
        return lambda test: self.append(Case(exercise, what, why, test, *settings))

    def inputs_unchanged(self, exercise: str, why: str, weight: float = 1) -> None:
        """A case that fails if any call in the exercise's other cases changes an input."""
        self.append(Case(exercise, "leaving the inputs as they were", why, None, weight))


@dataclass
class Student:
    """One submission, for the length of one case."""

    call: Callable[[Case, Any, tuple], Any]  # runs a probe on one trial in the sandbox
    solution: Code
    case: Case
    task: Task = field(default_factory=Task)
    pass_mark: float = 0.0
    only_full: bool = False  # leave out the shorter recipes
    result: FinalResult | None = None
    shortened: bool = False

    def run(self, probe: Any, *trials: tuple) -> list[Any]:
        """What the student's code gives for each tuple of arguments. Expect any value at all."""
        results = []
        for trial in trials:
            try:
                results.append(self.call(self.case, probe, trial))
            except Failed as failure:
                cause = failure.cause if failure.cause in {*PROBLEMS, *ERRORS} else "an exception"
                problem = PROBLEMS.get(cause, f"It raised {cause}.")
                wrong = Wrong(
                    problem, cause, input=call_of(probe, trial), traceback=failure.traceback
                )
                wrong.answer = failure.answer
                raise wrong from None
        return results

    def expected(self, probe: Any, *trials: tuple) -> list[Any]:
        """What the master's solution gives."""
        return [try_probe(self.solution, probe, copy.deepcopy(trial)) for trial in trials]

    def compare(self, probe: Any, *trials: tuple, tolerance: float = 1e-4) -> None:
        """The student's code must do as the solution does."""
        results, expected = self.run(probe, *trials), self.expected(probe, *trials)
        for trial, got, right in zip(trials, results, expected, strict=True):
            try:
                expect(got, right, tolerance, self.case.too)
            except Wrong as wrong:
                wrong.evidence = {"input": call_of(probe, trial), **wrong.evidence}
                raise

    def score(self, *outputs: Any) -> None:
        """The result, as the assignment's task measures it, must reach the pass mark."""
        value, picture = self.task.measure(*outputs)
        name, mark = self.task.result, self.pass_mark
        self.result = FinalResult(self.case.exercise, name, value, mark, picture, self.shortened)
        if not value >= mark:
            raise Wrong(f"{value:.1%} {name} is below the pass mark of {100 * mark:g}%.")

    def reach_pass_mark(self, *attempts: Callable[[], None]) -> None:
        """Try each in turn, cheapest first, so that only the last can fail a student."""
        for attempt in () if self.only_full else attempts[:-1]:
            self.shortened = True
            try:
                return attempt()
            except Wrong as wrong:
                self.result = None
                if wrong.cause in ("time", "unfinished", "off limits", "device"):
                    raise  # a longer recipe would only meet the same
        self.shortened = False
        attempts[-1]()

    def train_and_score(self, probe: Any, *arguments: Any, on: Any) -> None:
        """Score what `probe(code, *arguments, quick)` gives on the data `on`: first with `quick`
        true and, if that misses the pass mark, with the notebook's own recipe."""
        self.reach_pass_mark(
            lambda: self.score(*self.run(probe, (*arguments, True)), on),
            lambda: self.score(*self.run(probe, (*arguments, False)), on),
        )


def expect(got: Any, expected: Any, tolerance: float = 1e-4, too: str = "") -> None:
    if wrong := difference(got, expected, tolerance):
        problem, pair = PROBLEMS[wrong.kind], (wrong.got, wrong.expected)
        lists = all(isinstance(x, list | tuple) for x in pair)
        rows = all(isinstance(x, Tensor) and x.dim() == 1 for x in pair)
        if (lists or (rows and too)) and len(pair[0]) != len(pair[1]):
            amount = "few" if len(pair[0]) < len(pair[1]) else "many"
            problem = (too or "It returned too {} values.").format(amount)
        cause = "values" if lists else wrong.kind
        raise Wrong(problem, cause, result=shown(got), expected=shown(expected))


def shown(value: Any) -> str:
    """For staff: enough of a value to see what happened, and never much."""
    short = reprlib.Repr()
    short.maxlist = short.maxtuple = short.maxdict = 50
    short.maxlevel, short.maxother, short.maxstring = 4, 2500, 200
    text = short.repr(value).encode(errors="replace").decode()
    return text if len(text) <= 5000 else f"{text[:5000]}..."


def call_of(probe: Any, trial: tuple) -> str:
    return getattr(probe, "__name__", probe) + shown(trial)


def shuffled(data: Any, *tensors: Tensor) -> tuple[Any, list[Tensor]]:
    """A data set with a `subset` method, and tensors with a row for each of its items, in another
    order. A position then says nothing about which item it is."""
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(7))
    return data.subset(order), [tensor[order] for tensor in tensors]
