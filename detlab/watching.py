"""Watch a student's function at work: what it refers to, how long it runs, what it changes."""

import copy
import dis
import functools
import inspect
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CellType, CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from detlab.compare import difference

SUPPORT = ("detlab", "ps7_helpers")  # the files that come with the notebook


class EndlessLoop(BaseException):
    """Not an Exception, so that the loop's own `except Exception` does not swallow it."""


@dataclass
class Lines:
    count: int = 0


def is_own(variables: dict[str, Any], namespace: dict[str, Any]) -> bool:
    """Whether these globals are the notebook's, or those of a file that the student wrote."""
    name = str(variables.get("__name__")).split(".")[0]
    written = name not in SUPPORT and (os.path.isfile(f"{name}.py") or os.path.isdir(name))
    return variables is namespace or written


@contextmanager
def counting_lines(namespace: dict[str, Any], seconds: float = float("inf")) -> Iterator[Lines]:
    """Count the lines that run in `namespace`, and stop a loop that goes on for `seconds`."""
    lines, deadline = Lines(), time.thread_time() + seconds  # a busy machine fails nobody

    known: dict[int, bool] = {}

    def own(frame: FrameType) -> bool:
        if id(frame.f_globals) not in known:
            known[id(frame.f_globals)] = is_own(frame.f_globals, namespace)
        return known[id(frame.f_globals)]

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if event == "call":
            if not own(frame):
                return None
            frame.f_trace_opcodes = _jumps_in_place(frame.f_code)
        step = event in ("line", "opcode")
        lines.count += step
        if step and lines.count > 1000 and time.thread_time() > deadline:
            raise EndlessLoop
        return trace

    def trace_again(frame: FrameType, event: Any, argument: object) -> None:
        if callable(old_profile):
            old_profile(frame, event, argument)
        # Python drops a trace function that raises, and a bare `except:` would then loop on.
        if sys.gettrace() is None and own(frame):
            sys.settrace(trace)
            frame.f_trace = trace

    old_trace, old_profile = sys.gettrace(), sys.getprofile()
    sys.settrace(trace)
    sys.setprofile(trace_again)
    try:
        yield lines
    finally:
        sys.setprofile(old_profile)
        sys.settrace(old_trace)


@functools.lru_cache
def _jumps_in_place(code: CodeType) -> bool:
    """As `while True: pass` does, for which Python reports no new line."""
    return any("JUMP" in x.opname and x.argval == x.offset for x in dis.get_instructions(code))


def namespace_of(function: Any) -> dict[str, Any]:
    """The globals that a function runs in, also behind a decorator or a `partial`."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return namespace_of(function.func)
    return getattr(function, "__globals__", {})


def loops_over(function: Callable[..., Any], few: tuple, many: tuple) -> bool:
    """Whether `function` runs many more lines of Python for the arguments `many` than `few`."""
    counts = []
    for arguments in few, many:
        with counting_lines(namespace_of(function)) as lines:
            function(*arguments)
        counts.append(lines.count)
    return counts[1] > counts[0] + 20


def gradients(function: Callable[..., Any], *arguments: Any) -> list[Tensor]:
    """The gradient of a fixed mix of the results, for each argument that is a float tensor."""
    inputs = [
        x.clone().requires_grad_() if isinstance(x, Tensor) and x.is_floating_point() else x
        for x in arguments
    ]
    leaves = [x for x in inputs if isinstance(x, Tensor) and x.requires_grad]
    results = function(*(x.clone() if isinstance(x, Tensor) else x for x in inputs))
    flat = torch.cat([x.flatten() for x in ([results] if isinstance(results, Tensor) else results)])
    if flat.requires_grad:
        weights = torch.arange(len(flat), device=flat.device) % 7 + 1  # so that nothing cancels
        (flat * weights).sum().backward()
    return [torch.zeros_like(x) if x.grad is None else x.grad for x in leaves]


def with_inputs_checked(function: Callable[..., Any], *arguments: Any) -> tuple[Any, bool]:
    """The result of a call on copies of the arguments, and whether it left them as they were."""
    copies = copy.deepcopy(arguments)
    result = function(*copies)
    return result, difference(copies, arguments, tolerance=0) is None


def dependencies(answer: Any, namespace: dict[str, Any]) -> list[Any]:
    """A function or class, its code, and all that it reaches through the student's own names."""
    found: dict[int, Any] = {}
    waiting = [(answer, namespace)]
    while waiting:
        item, names = waiting.pop()
        if id(item) in found:
            continue
        found[id(item)] = item
        parts: list[Any] = []
        if isinstance(item, CodeType):
            parts += [part for part in item.co_consts if isinstance(part, CodeType)]
            parts += [names[name] for name in global_names(item) if name in names]
        elif inspect.isclass(item) and item.__module__ == namespace.get("__name__"):
            parts += [*item.__bases__, *filter(callable, vars(item).values())]
        elif inspect.isfunction(item) and is_own(item.__globals__, namespace):
            names, parts = item.__globals__, [item.__code__, *(item.__defaults__ or ())]
            parts += [cell.cell_contents for cell in item.__closure__ or () if _filled(cell)]
        elif isinstance(item, functools.partial):
            parts += [item.func, *item.args, *item.keywords.values()]
        if wrapped := inspect.getattr_static(item, "__wrapped__", None):
            parts.append(item.__func__ if isinstance(item, staticmethod) else wrapped)
        waiting += [(part, names) for part in parts]
    return list(found.values())


def _filled(cell: CellType) -> bool:
    try:
        return cell.cell_contents is not None
    except ValueError:
        return False


def global_names(code: CodeType) -> list[str]:
    return [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]


def names_read(answer: Any, namespace: dict[str, Any]) -> set[str]:
    """The global names that an answer looks up, in its own code or in the student's helpers."""
    codes = (item for item in dependencies(answer, namespace) if isinstance(item, CodeType))
    return {name for code in codes for name in global_names(code)}
