"""What a confined process does. It holds one of these objects, and the grader calls its methods.

`Reading` sees nothing hidden, so students may be shown what it says. `Testing` sees hidden inputs.
"""

import ast
import base64
import contextlib
import copy
import functools
import importlib
import io
import signal
from collections.abc import Sequence
from dataclasses import is_dataclass
from pathlib import Path
from types import CodeType
from typing import Any
from unittest.mock import patch

import torch

from autograder.sandbox.code import Code, Sources, is_network, replay, run_statement, try_probe
from autograder.sandbox.statements import UNPARSABLE, Statement, as_python, statements_of
from detlab.checks.examples import CheckFailed, first_failure
from detlab.checks.rules import ruling_out
from detlab.compare import difference
from detlab.watching import dependencies, namespace_of

LONGEST_CALL = 20  # seconds of computing in one call of an answer, inside a longer test


class SelfCheck:
    def imports(self, libraries: Sequence[str]) -> None:
        for name in libraries:
            Path(str(importlib.import_module(name).__file__)).read_bytes()

    def can_read(self, path: str) -> bool:
        with contextlib.suppress(PermissionError):
            return bool(Path(path).read_bytes())
        return False


class Parsing:
    def statements(self, source: str, cell: int) -> list[Statement]:
        return statements_of(source, cell)

    def unparsable(self, source: str) -> str | None:
        """The cell as Python, if this Python's parser rejects that."""
        with contextlib.suppress(*UNPARSABLE):
            python = as_python(source)
            try:
                ast.parse(python)
            except SyntaxError:
                return python
        return None


class Reading:
    """Runs a notebook's statements one by one, and tries its answers on the visible checks."""

    def __init__(self, given: Sources, names: dict[str, Sequence[str]], so_far: list[Statement]):
        self.given, self.names = given, names
        self.checks = Code(given).checks if "checks" in given.given else None
        self.namespace = replay(so_far)
        self.reached: dict[str, list[Any]] = {}
        self.changes()

    def run(self, statement: Statement) -> None:
        run_statement(statement, self.namespace)

    def changes(self) -> dict[str, list[str]]:
        """The exercises whose answers now reach other objects, with the student's functions among
        those."""
        changed = {}
        for exercise, names in self.names.items():
            answers = [self.namespace[name] for name in names if name in self.namespace]
            now = [part for answer in answers for part in dependencies(answer, self.namespace)]
            if list(map(id, now)) != list(map(id, self.reached.get(exercise, []))):
                code = [part for part in now if isinstance(part, CodeType)]
                changed[exercise] = [f"{part.co_filename} {part.co_firstlineno}" for part in code]
            self.reached[exercise] = now
        return changed

    def check(self, exercise: str, sources: Sources | None = None) -> dict[str, Any]:
        """The first visible check that fails, in the notebook as it stands or in `sources`."""
        code, names = Code(sources or self.given), self.names[exercise]
        namespace = code.namespace_of(names[0]) if sources else self.namespace
        answers = {name: namespace.get(name) for name in names}
        failure = None if any(map(callable, answers.values())) else CheckFailed("", "unfinished")
        with contextlib.ExitStack() as undo:
            for name, answer in answers.items():
                if is_network(answer):
                    undo.enter_context(
                        patch.object(answer, "__init__", code.given_init(name, answer))
                    )
            if self.checks and exercise in self.checks.exercises:
                rules = self.checks.off_limits, self.checks.libraries
                failure = first_failure(self.checks.exercises[exercise], namespace, *rules)
        if not failure:
            return {}
        text = f"{' and '.join(names)} {failure}"[:5000]
        return {"cause": failure.cause, "passed": failure.passed, "text": text} | drawn(failure)


def drawn(failure: CheckFailed) -> dict[str, str]:
    if not failure.draw:
        return {}
    import matplotlib.pyplot as plt

    file, show = io.BytesIO(), plt.show
    plt.show = lambda *_, **__: plt.savefig(file, format="png", dpi=80, bbox_inches="tight")
    with contextlib.suppress(Exception):  # a picture is never worth a grade
        failure.draw()
    plt.show = show
    return {"picture": base64.b64encode(file.getvalue()).decode()}


class Testing:
    """Runs one exercise's hidden cases, and watches every call of its answer."""

    def __init__(self, sources: Sources, names: Sequence[str], ruled_out: Sequence[str]):
        self.ruled_out, self.changed_inputs = ruled_out, False
        self.code = Code(sources, self.watched)
        for name in names:
            getattr(self.code, name)

    def watched(self, name: str, function: Any) -> Any:
        namespace = namespace_of(function)

        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            before = snapshot([arguments, options])
            with ruling_out(self.ruled_out, namespace):
                result = function(*arguments, **options)
            self.changed_inputs |= bool(difference(snapshot([arguments, options]), before, 0))
            return result

        return call

    def attempt(self, probe: Any, trial: tuple) -> tuple[Any, bool]:
        """The result, and whether an input was changed. No two arguments share a tensor."""
        self.changed_inputs = False
        return try_probe(self.code, probe, tuple(map(copy.deepcopy, trial))), self.changed_inputs


def snapshot(value: Any) -> Any:
    """A copy of all the numbers in a value."""
    value = vars(value) if is_dataclass(value) else value
    if isinstance(value, dict):
        return {key: snapshot(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return [snapshot(part) for part in value]
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return value if isinstance(value, int | float) else None


class Training:
    """Runs a final result's probe on all the answers together. Its inputs may be large."""

    def __init__(self, sources: Sources, probe: Any, trial: tuple):
        self.code, self.probe, self.trial = Code(sources, self.timed), probe, trial

    def timed(self, name: str, function: Any) -> Any:
        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            signal.setitimer(signal.ITIMER_PROF, LONGEST_CALL)  # its signal ends the process
            try:
                return function(*arguments, **options)
            except BaseException as error:
                error.answer = name  # type: ignore[attr-defined]
                raise
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)

        return call

    def attempt(self) -> Any:
        return try_probe(self.code, self.probe, self.trial)
