"""A notebook's functions, brought to life: the student's answers among the given code."""

import __future__

import contextlib
import importlib
import linecache
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from autograder.sandbox.statements import Statement

Namespace = dict[str, Any]


@dataclass(frozen=True)
class Sources:
    """Statements in running order, by the name that they lead up to."""

    answers: dict[str, list[Statement]]
    given: dict[str, list[Statement]]  # the untouched notebook's definitions and constants
    stand_ins: dict[str, str] = field(default_factory=dict)  # what replaces a wrong answer


class Shell:
    """Stands in for IPython. Magics that define something work, and all the rest do nothing."""

    def __init__(self, namespace: Namespace):
        self.namespace = namespace

    def write_file(self, options: str, text: str) -> None:
        *flags, name = shlex.split(options)
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with open(name, "a" if flags else "w") as file:
            file.write(text)
        importlib.invalidate_caches()
        if module := sys.modules.get(name.removesuffix(".py").replace("/", ".")):
            importlib.reload(module)  # as %autoreload or a restart would

    def run_line_magic(self, name: str, options: str) -> None:
        if name == "run":
            path = shlex.split(options)[-1]
            exec(compile(Path(path).read_text(), path, "exec"), self.namespace)

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *arguments, **options: None


def new_namespace() -> Namespace:
    namespace: Namespace = {"__name__": "__main__"}
    shell = Shell(namespace)
    for name, function in {"get_ipython": lambda: shell, "display": shell.display}.items():
        function.__module__ = "IPython"  # as the check of an answer's libraries expects
        namespace[name] = function
    return namespace


def run_statement(statement: Statement, namespace: Namespace) -> None:
    text = statement.source if statement.kind == "file" else statement.text
    text = "\n" * (statement.line - 1) + text  # so that a traceback has the cell's line numbers
    name = f"<cell {statement.cell} #{hash(statement.source) % 10**6}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    main, stand_in = sys.modules["__main__"], type("Notebook", (), {})()
    stand_in.__dict__ = namespace
    sys.modules["__main__"] = stand_in  # where dataclasses and pickle look for a notebook's names
    try:
        if statement.kind == "definition":
            with contextlib.suppress(Exception):
                return exec(compile(text, name, "exec", dont_inherit=True), namespace)
        # A type hint that needs a missing name costs nothing.
        exec(compile(text, name, "exec", __future__.annotations.compiler_flag), namespace)
    finally:
        sys.modules["__main__"] = main


def replay(statements: Sequence[Statement], replaced: Namespace | None = None) -> Namespace:
    """Run a student's statements in a new namespace. One that fails does not stop the others."""
    namespace = new_namespace()
    for statement in statements:
        # Before each statement, since it may keep a reference, as a default argument does.
        namespace.update(replaced or {})
        with contextlib.suppress(BaseException):
            run_statement(statement, namespace)
    namespace.update(replaced or {})
    return namespace


class Code:
    """`code.iou` is the student's `iou`; `code.helper` is the given `helper`, which calls it.

    Each name is run when it is first asked for, so a fault costs only the tests that need it.
    `watch(name, function)` may wrap each answer.
    """

    def __init__(self, sources: Sources, watch: Callable[[str, Any], Any] = lambda _, f: f):
        self._sources, self._watch = sources, watch
        self._given = new_namespace()
        self._done: set[Statement] = set()

    def __getattr__(self, name: str) -> Any:
        if name in self._sources.answers:
            value = self._answer(name)
        elif name in self._sources.given:
            for statement in self._sources.given[name]:
                for answer in self._sources.answers.keys() & statement.uses:
                    self._given[answer] = getattr(self, answer)
                if statement not in self._done:
                    run_statement(statement, self._given)
                    self._done.add(statement)
            value = self._given[name]
        else:
            raise AttributeError(f"the notebook defines no {name}")
        setattr(self, name, value)
        return value

    def namespace_of(self, name: str) -> Namespace:
        """Each answer gets its own, as the notebook stood when that answer was checked."""
        stand_ins = new_namespace()
        for source in self._sources.stand_ins.values():
            exec(source, stand_ins)
        replaced = {wrong: stand_ins[wrong] for wrong in self._sources.stand_ins}
        return replay(self._sources.answers[name], replaced)

    def _answer(self, name: str) -> Any:
        answer: Any = self.namespace_of(name).get(name, unfinished)
        if is_network(answer):
            answer.__init__ = self.given_init(name, answer)
            answer.forward = self._watch(name, answer.forward)
        return answer if isinstance(answer, type) else self._watch(name, answer)

    def given_init(self, name: str, own: Any) -> Callable[..., None]:
        init = with_given_parts(own.__init__, replay(self._sources.given[name])[name])
        init.__module__ = own.__module__
        return init


def is_network(answer: Any) -> bool:
    return isinstance(answer, type) and issubclass(answer, torch.nn.Module)


def unfinished(*arguments: Any, **options: Any) -> None:
    raise NotImplementedError


def with_given_parts(own_init: Callable[..., None], given: type) -> Callable[..., None]:
    """Whatever the given `__init__` sets is as given. What the student's adds, such as a
    `self.sigmoid`, stays too."""

    def __init__(self: torch.nn.Module, *arguments: Any, **options: Any) -> None:
        torch.nn.Module.__init__(self)
        with torch.random.fork_rng(devices=[]), contextlib.suppress(Exception):
            own_init(self, *arguments, **options)
        original = given(*arguments, **options)
        plain = {key: value for key, value in vars(original).items() if not key.startswith("_")}
        parameters = original.named_parameters(recurse=False)
        for key, value in [*plain.items(), *original.named_children(), *parameters]:
            with contextlib.suppress(AttributeError):
                delattr(self, key)
            setattr(self, key, value)
        for key, buffer in original.named_buffers(recurse=False):
            self._buffers[key] = buffer

    return __init__


def try_probe(code: Code, probe: Any, trial: tuple) -> Any:
    """Call `probe(code, *trial)`. A name stands for a plain call of that answer."""
    torch.manual_seed(0)
    return getattr(code, probe)(*trial) if isinstance(probe, str) else probe(code, *trial)
