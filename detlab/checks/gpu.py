"""Errors that come from the GPU or its libraries, which must not be blamed on an answer."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

from torch import Tensor

from detlab.files import SetupError

RESTART = (
    "The GPU cannot be used again in this session. Choose Runtime → Restart session (in "
    "JupyterLab, Kernel → Restart Kernel), and run the cells from the top."
)
# By a word in torch's message. An error in a kernel is reported again by every later call.
TROUBLES = {
    "nvrtc": (
        "This machine's CUDA libraries cannot compile an operation, such as `prod`. That is no "
        "mistake of yours, and the grader is not affected. To go on, write a product as `w * h`, "
        "or choose the CPU under Runtime → Change runtime type."
    ),
    "out of memory": (
        "The GPU has run out of memory. Choose Runtime → Restart session (in JupyterLab, Kernel → "
        "Restart Kernel), and run the cells from the top."
    ),
    "device-side assert": (
        "Some code has failed on the GPU, usually with an index or a label out of range. Fix any "
        f"exercise that fails its check. {RESTART}"
    ),
    "cuda error": RESTART,
}


class GpuTrouble(SetupError):
    """An answer passed all of its examples on the CPU, and could not be tried on the GPU."""


def gpu_trouble(error: BaseException) -> str | None:
    """What to tell the student, if this error is one of the GPU's own."""
    text = str(error).lower() if isinstance(error, RuntimeError) else ""
    return next((advice for word, advice in TROUBLES.items() if word in text), None)


def moved(value: Any, device: str) -> Any:
    """A value with all of its tensors on `device`."""
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{f.name: moved(vars(value)[f.name], device) for f in fields(value)})
    if type(value) in (list, tuple):
        return type(value)(moved(part, device) for part in value)
    if isinstance(value, dict):
        return {key: moved(part, device) for key, part in value.items()}
    return value.to(device) if isinstance(value, Tensor) else value
