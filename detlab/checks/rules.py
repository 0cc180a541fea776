"""The rules for an answer. The notebook's checks and the grader both enforce them from here."""

import dis
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch

from detlab.watching import SUPPORT, dependencies, global_names, is_own

# What every grader has, besides Python's own modules and the files that come with the notebook.
LIBRARIES = ("torch", "numpy", "scipy", "einops", "PIL", "matplotlib", "tqdm", "IPython")
DEVICE_NAMES = ("device", "best_device")


class OffLimits(BaseException):
    """An answer called what the notebook rules out. An `except Exception` does not hide that."""


@contextmanager
def ruling_out(off_limits: Collection[str], namespace: dict[str, Any]) -> Iterator[None]:
    """Raise OffLimits if the student's code calls one of these, directly or not.

    "cv2" rules out a package. "torch.nn.functional.softmax" rules out all that torch calls
    `softmax`, so also `torch.softmax(x)` and `x.softmax()`. Importing breaks no rule.
    """
    packages = [name for name in off_limits if "." not in name]
    functions = {(name.split(".")[0], name.split(".")[-1]): name for name in off_limits}
    used: list[str] = []

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            module, name = frame.f_globals.get("__name__"), frame.f_code.co_name
        elif event == "c_call":
            name = function.__name__
            homes = (p for p in packages if vars(sys.modules.get(p, sys)).get(name) is function)
            module = function.__module__ or next(homes, type(function.__self__).__module__)
        else:
            return
        path = str(module).split(".")
        rule = functions.get((path[0], name)) or next((p for p in packages if p in path), None)
        if rule and _called_by_student(frame, namespace):
            used.append(rule)

    earlier = sys.getprofile()
    sys.setprofile(watch if off_limits else earlier)
    try:
        yield
    finally:
        sys.setprofile(earlier)
        if used:
            raise OffLimits(used[0])


def _called_by_student(frame: FrameType | None, namespace: dict[str, Any]) -> bool:
    while frame and "importlib" not in frame.f_code.co_filename:
        if is_own(frame.f_globals, namespace):
            return True
        frame = frame.f_back
    return False


def missing_library(answer: Any, namespace: dict[str, Any], known: Collection[str]) -> str | None:
    """A library that the answer needs and the grader lacks. `known` are the notebook's own."""
    modules = []
    for item in dependencies(answer, namespace):
        if isinstance(item, CodeType):
            steps = dis.get_instructions(item)
            modules += [step.argval for step in steps if step.opname == "IMPORT_NAME"]
        elif isinstance(item, ModuleType):
            modules.append(item.__name__)
        else:  # a decorated function may name the student's module and still be a library's work
            origins = str(getattr(item, "__module__", None)), type(item).__module__
            modules += [module for module in origins if module in sys.modules]
    present = {*LIBRARIES, *SUPPORT, *known, *sys.stdlib_module_names, "__main__", "google"}
    for package in (module.split(".")[0] for module in modules):
        if package not in present and not is_own({"__name__": package}, namespace):
            return package
    return None


def names_a_device(answer: Any, namespace: dict[str, Any]) -> bool:
    words: set[str] = set()
    for item in dependencies(answer, namespace):
        if isinstance(item, CodeType):
            words |= {*item.co_names, *(x for x in item.co_consts if isinstance(x, str))}
            words |= {"cuda" for name in global_names(item) if name in DEVICE_NAMES}
        elif isinstance(item, torch.device | str):
            words.add(str(item))
    return any(word.split(":")[0] == "cuda" for word in words)
