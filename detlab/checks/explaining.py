"""Put a failed check into words."""

from dataclasses import is_dataclass
from typing import Any

import torch
from torch import Tensor

from detlab.compare import Difference, difference


def shown(value: Any) -> str:
    """A short form of a value: small tensors in full, large ones by their shape."""
    if is_dataclass(value):
        return "".join(f"\n    .{name} = {shown(part)}" for name, part in vars(value).items())
    if isinstance(value, tuple | list):
        parts = ", ".join(map(shown, value[:20])) + (", ..." if len(value) > 20 else "")
        return f"({parts})" if isinstance(value, tuple) else f"[{parts}]"
    if isinstance(value, float):
        return _listed(value)
    if not isinstance(value, Tensor):
        return f"{value!r:.300}"
    if value.numel() > 36:
        return f"a tensor of shape {tuple(value.shape)}"
    return _listed(value.tolist())


def _listed(x: Any) -> str:
    if isinstance(x, list):
        return f"[{', '.join(map(_listed, x))}]"
    return f"{round(x, 7) + 0.0:.5g}" if isinstance(x, float) else str(x)


def explained(wrong: Difference) -> str:
    got, expected = wrong.got, wrong.expected
    if wrong.kind == "type":
        pair = [f"{shown(x)}, of type {type(x).__name__}" for x in (got, expected)]
        if isinstance(expected, dict):  # the names of a tuple's parts
            pair[1] = f"{len(expected)} results: {', '.join(expected)}"
    elif wrong.kind == "shape":
        pair = [f"shape {tuple(x.shape)}" for x in (got, expected)]
        if max(got.numel(), expected.numel()) <= 8:
            pair = [f"{shown(x)}, of {text}" for x, text in zip((got, expected), pair, strict=True)]
    elif wrong.kind == "dtype":
        pair = [f"{shown(x)}, of dtype {x.dtype}" for x in (got, expected)]
    elif isinstance(expected, Tensor) and expected.numel() > 12:
        gap = (got.detach().cpu().double() - expected.double()).abs().nan_to_num(torch.inf)
        at = tuple(int(i) for i in torch.unravel_index(gap.argmax(), gap.shape))
        pair = [f"{shown(x[at])} at index {list(at)}" for x in (got, expected)]
    else:
        pair = [shown(got), shown(expected)]
    where = f"In {wrong.where}:\n" if wrong.where else ""
    return f"{where}Got:      {pair[0]}\nExpected: {pair[1]}"


def general_hint(wrong: Difference, first: bool) -> str | None:
    """A hint for the mistakes that have nothing to do with the example in hand."""
    got, expected = wrong.got, wrong.expected
    if got is None:
        return "Does your code end with `return`, whichever branch it takes?"
    if wrong.kind == "type" and isinstance(expected, tuple | list | dict):
        return f"Return {len(expected)} results, in the order that the docstring gives."
    if not isinstance(expected, Tensor):
        return "The result must be a single number." if wrong.kind == "type" else None
    if wrong.kind == "type":
        return "The result must be one tensor, not a Python number (`.item()`), a list or an array."
    if wrong.kind == "dtype":
        return "Which dtype do your tensors get when you make them, also from an empty list?"
    if wrong.kind != "shape":
        return None
    if got.squeeze().shape == expected.squeeze().shape and got.dim() != expected.dim():
        right = not difference(got.flatten(), expected.flatten())
        start = "The numbers are right, but the shape is not." if right else "Start with the shape."
        return f"{start} Did an axis of size 1 come or go?"
    if first and expected.is_floating_point():  # later examples have hints about their shapes
        return (
            "Start with the shape. Print it after each step: along which axis do you slice, join "
            "(`cat`, `stack`) or add up?"
        )
    return None


def error_hint(error: Exception, in_own_code: bool, first: bool) -> str | None:
    """A hint for the errors that have nothing to do with the example in hand."""
    text = str(error)
    if isinstance(error, NameError):
        return "Is that name spelled correctly, and set or imported before this line runs?"
    if isinstance(error, RecursionError):
        return "Your code calls itself without end. Did you mean to call something else?"
    if isinstance(error, TypeError) and not in_own_code and "argument" in text:
        return "Keep the `def` line as it was given: the checks call it with those arguments."
    if "0-d tensor" in text or "0-dim tensor" in text:
        return "A tensor has lost its last axis. Does a `squeeze` or an index drop one too many?"
    if "inplace operation" in text:
        return "Autograd needs a tensor that you write into, with `x[...] =`, `-=` or the like."
    if isinstance(error, TypeError | AttributeError | ImportError):
        return "Start from that line: what does each name in it hold at that point?"
    if first:
        return "Print the shapes that go into that line. Are its axes and sizes the right ones?"
    return None
