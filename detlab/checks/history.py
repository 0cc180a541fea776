"""What each of the notebook's variables was computed from, to tell when it is out of date.

A name's version is a hash of the statement that set it and of the versions of all that it read.
So running a cell again unchanged, or changing a comment, leaves everything current.
"""

import ast
import functools
import inspect
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor, nn

from detlab.checks.names import Statement, closure
from detlab.watching import is_own

Flaw = Literal["syntax error", "stopped", "replaced"]


@dataclass
class Origin:
    version: int
    inputs: dict[str, int]  # the names that went into the value, with their versions then
    uses: set[str] = field(default_factory=set)  # what a function looks up when it is called
    flaw: Flaw | None = None  # why the value is not what its cell now says


def is_code(value: Any) -> bool:
    kinds = inspect.isroutine, inspect.isclass, inspect.ismodule
    return any(kind(value) for kind in kinds) or isinstance(value, functools.partial)


class History:
    def __init__(self, namespace: dict[str, Any]):
        self.namespace = namespace
        self.origins: dict[str, Origin] = {}

    def reach(self, names: Iterable[str], new: Mapping[str, set[str]] | None = None) -> set[str]:
        """These names and all that calling them may look up. `new` is for functions to come."""
        uses = {name: origin.uses for name, origin in self.origins.items()} | dict(new or {})
        return closure(names, uses)

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """These names, and all that their values come from."""
        return closure(names, {n: {*o.inputs, *o.uses} for n, o in self.origins.items()})

    def needed_by(self, statements: Sequence[Statement]) -> set[str]:
        """What a cell that is about to run takes from other cells."""
        needed: set[str] = set()
        new: dict[str, set[str]] = {}
        for statement in statements:
            reads = statement.reads | statement.reads_later
            if not statement.is_definition:
                needed |= self.reach(reads, new) - new.keys()
            new |= {name: reads if statement.is_definition else set() for name in statement.sets}
        return needed

    def versions(self, names: Iterable[str]) -> dict[str, int]:
        """A value that was set before the history began is known by its identity."""
        return {
            name: self.origins[name].version if name in self.origins else id(self.namespace[name])
            for name in sorted(names)
            if name in self.origins or name in self.namespace
        }

    def doubts(self, names: Iterable[str]) -> Iterator[tuple[str, Flaw | None, str]]:
        """Each of their ancestors that is not current, with its flaw or the input that changed."""
        for name in self.ancestors(names) & self.origins.keys():
            origin = self.origins[name]
            now = self.versions(origin.inputs)
            if origin.flaw:
                yield name, origin.flaw, ""
            for source, version in origin.inputs.items():
                if now.get(source) != version:
                    yield name, None, source

    def contents(self, names: Iterable[str]) -> dict[str, Any]:
        """For each name, something that changes when its value is changed in place."""
        found: dict[str, Any] = {}
        for name in names:
            value = self.namespace.get(name)
            if inspect.ismodule(value) and is_own(vars(value), self.namespace):
                value = vars(value)  # which reloading the student's own file changes
            if isinstance(value, nn.Module | Tensor):
                tensors = value.parameters() if isinstance(value, nn.Module) else [value]
                found[name] = [x._version for x in tensors if not x.is_inference()]
            elif isinstance(value, list | set | dict):
                found[name] = list(map(id, value.values() if isinstance(value, dict) else value))
        return found

    def record(self, statements: Sequence[Statement], before: Mapping[str, Any]) -> None:
        """Note that these statements of one cell have run. `before` is from `contents`."""
        after = self.contents(before)
        edited = {name for name in before if after.get(name) != before[name]}
        written: set[str] = set()
        for statement in statements:
            edits = {x for x in statement.edits if not inspect.ismodule(self.namespace.get(x))}
            names = statement.sets | edits | (statement.reads & edited) - written
            self.origins |= {name: self.origin(name, statement) for name in names}
            written |= names
        for name in written:  # a cell may well set a name twice, using the first value in between
            inputs = self.origins[name].inputs
            inputs |= self.versions(inputs.keys() & written)

    def origin(self, name: str, statement: Statement) -> Origin:
        """The origin that `statement` gives to `name`."""
        value, reads = self.namespace.get(name), statement.reads | statement.reads_later
        if statement.is_import:
            return Origin(id(value), {})
        lazy = statement.is_definition or is_code(value)
        inputs = self.versions(statement.reads if lazy else self.reach(reads))
        # Training need not repeat exactly, so a network that is trained again is a new one.
        which = id(value) if isinstance(value, nn.Module) else 0
        version = hash((ast.dump(statement.node), which, *inputs.items()))
        origin = Origin(version, inputs, reads if lazy else set())
        if inputs.pop(name, None) is not None and (earlier := self.origins.get(name)):  # an update
            origin.inputs, origin.flaw = inputs | earlier.inputs, earlier.flaw
            origin.uses |= earlier.uses
        return origin

    def mark(self, names: Collection[str], flaw: Flaw) -> None:
        for name in self.origins.keys() & set(names):
            self.origins[name].flaw = flaw
