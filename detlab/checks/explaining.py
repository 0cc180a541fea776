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
    if isinstance(value, tuple):
        return f"({', '.join(map(shown, value))})"
    if not isinstance(value, Tensor):
        return f"{value!r:.300}"
    if value.numel() > 36:
        return f"a tensor of shape {tuple(value.shape)}"
    return _listed(value.tolist())


def _listed(x: Any) -> str:
    if isinstance(x, list):
        return f"[{', '.join(map(_listed, x))}]"
    return f"{x:.5g}" if isinstance(x, float) else str(x)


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


def general_hint(wrong: Difference) -> str | None:
    """A hint for the mistakes that have nothing to do with the example in hand."""
    got, expected = wrong.got, wrong.expected
    if got is None:
        return "Does your code end with `return`?"
    if not isinstance(expected, Tensor):
        return None
    if wrong.kind == "type":
        return "The result must be a tensor, not a Python number (`.item()`), a list or an array."
    if wrong.kind == "dtype":
        return "Which dtype do your tensors get when you make them, also from an empty list?"
    same_numbers = wrong.kind == "shape" and not difference(got.flatten(), expected.flatten())
    if same_numbers and got.dim() != expected.dim():
        return "The numbers are right, but the shape is not. Did an axis of size 1 come or go?"
    return None
