"""Try one answer on its visible examples. The notebook and the grader both do that from here."""

import contextlib
import io
import re
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from detlab.checks import rules
from detlab.checks.explaining import error_hint, explained, general_hint, shown
from detlab.checks.gpu import RESTART, GpuTrouble, gpu_trouble, moved
from detlab.compare import difference
from detlab.files import SetupError
from detlab.watching import EndlessLoop, counting_lines, loops_over, with_inputs_checked

SECONDS = 2  # the examples are tiny, so a loop that takes this long has no end


@dataclass(frozen=True)
class Example:
    what: str  # the input, in words: "two boxes that do not touch"
    arguments: dict[str, Any]  # by name, in the function's order
    expected: Any
    hint: str  # the idea to think about, never the fix
    mistakes: Sequence[tuple[Any, str]] = ()  # well-known wrong results, each with its own hint
    call: Callable[..., Any] | None = None  # call(answer, *arguments), in place of a plain call
    picture: Callable[..., None] | None = None  # picture(result, *arguments), drawn on a failure
    tolerance: float = 1e-5
    problem: str = ""  # for a yes-or-no check: what to say in place of the two values


@dataclass(frozen=True)
class Exercise:
    id: str
    name: str  # of the function or class that the student writes
    examples: Sequence[Example]  # add new ones last: a saved tick vouches for those it counted
    on_gpu: bool = True  # whether the notebook ever calls it with tensors on a GPU


class CheckFailed(SetupError):
    """`cause` is "unfinished", "off limits", "rule", "time", "error" or "values"."""

    def __init__(self, message: str, cause: str = "values", draw: Callable[[], None] | None = None):
        super().__init__(message)
        self.cause, self.draw = cause, draw
        self.passed = 0  # how many examples came before the one that failed


def no_loops(things: str, few: tuple, many: tuple, hint: str) -> Example:
    """The rule against Python loops over `things`. `few` and `many` are the arguments of a call."""
    return Example(
        f"the question: does it loop over the {things} in Python?",
        {},
        False,
        hint,
        call=lambda answer: loops_over(answer, few, many),
        problem="It does: it runs many more lines for a large input than for a small one.",
    )


def first_failure(
    exercise: Exercise,
    namespace: dict[str, Any],
    off_limits: Sequence[str],
    libraries: Sequence[str] = (),
) -> CheckFailed | None:
    """The first rule or example that the answer in `namespace` fails, if any.

    With a GPU the examples are then repeated there, which raises GpuTrouble if the GPU is at fault.
    """
    answer, passed = namespace.get(exercise.name), 0
    devices = ["cpu", "cuda"] if exercise.on_gpu and torch.cuda.is_available() else ["cpu"]
    try:
        _check_rules(exercise.name, namespace, [*off_limits, *libraries])
        with torch.random.fork_rng(devices=[]), contextlib.redirect_stdout(io.StringIO()) as out:
            for device in devices:
                for example in exercise.examples:
                    with rules.ruling_out(off_limits, namespace):
                        _check_example(answer, example, namespace, device, out, first=not passed)
                    passed += 1
    except rules.OffLimits as used:
        return CheckFailed(f"uses {used}. An answer that does so earns no points.", "off limits")
    except CheckFailed as failure:
        failure.passed = passed
        return failure
    except RuntimeError as error:
        if trouble := gpu_trouble(error):
            raise GpuTrouble(trouble) from error
        raise
    return None


def _check_rules(name: str, namespace: dict[str, Any], known: Sequence[str]) -> None:
    answer = namespace.get(name)
    if answer is None:
        raise CheckFailed(f"is not defined yet. Run the cell that holds `{name}`.", "unfinished")
    if not callable(answer):
        message = "has been replaced by a variable of that name. Rename the variable, and run "
        message += "the exercise's cell again."
        raise CheckFailed(message, "unfinished")
    if library := rules.missing_library(answer, namespace, known):
        raise CheckFailed(
            f"needs {library}, which the grader does not have. Write it without {library}.\n"
            f"An answer may use Python's own modules, and {', '.join(rules.LIBRARIES)}.",
            "rule",
        )
    if rules.names_a_device(answer, namespace):
        raise CheckFailed(
            "names a device, with `cuda`, `best_device` or a global `device`.\n"
            "The grader has no GPU.\nHint: every tensor that you get knows its own device.",
            "rule",
        )


def _check_example(
    answer: Any,
    example: Example,
    namespace: dict[str, Any],
    device: str,
    out: io.StringIO,
    first: bool,
) -> None:
    """A later example differs from those that passed in one way, which its hint is about."""
    arguments = [moved(value, device) for value in example.arguments.values()]
    hint = example.hint
    if device != "cpu":
        torch.cuda.synchronize()  # raises if earlier code has broken the GPU
        hint = "It works on a CPU but not on the GPU. Where do the tensors you create live?"
    out.seek(0)
    out.truncate()

    def call(*values: Any) -> Any:
        return example.call(answer, *values) if example.call else answer(*values)

    def failure(problem: str, hint: str, got: Any = None, cause: str = "values") -> CheckFailed:
        inputs = [f"  {name} = {shown(value)}" for name, value in example.arguments.items()]
        printed = [f"Your code printed:\n{out.getvalue()[:2000]}"] if out.getvalue() else []
        title = f"fails on {example.what}" + ("" if example.what.endswith("?") else ".")
        text = "\n".join([title, *inputs, problem, *printed])
        picture = example.picture
        draw = (lambda: picture(got, *example.arguments.values())) if picture else None
        return CheckFailed(f"{text}\nHint: {hint}", cause, draw)

    try:
        with counting_lines(namespace, SECONDS):
            got, inputs_unchanged = with_inputs_checked(call, *arguments)
        if device != "cpu":
            torch.cuda.synchronize()  # errors in kernels are reported late
    except CheckFailed:
        raise
    except EndlessLoop as error:
        if first:
            hint = "Does every pass through your loop bring it nearer to its end?"
        raise failure(
            f"It was still looping after {SECONDS} seconds.", hint, cause="time"
        ) from error
    except Exception as error:
        if is_stub(error):
            message = "is unfinished. Replace its `raise NotImplementedError()` with your code."
            raise CheckFailed(message, "unfinished") from error
        if device == "cpu":
            hint = error_hint(error, bool(own_line(error, namespace)), first) or hint
        elif "device-side assert" in str(error):
            hint = f"It works on a CPU. Is an index or a label out of range? {RESTART}"
        elif gpu_trouble(error):
            raise
        raise failure(raised(error, namespace), hint, cause="error") from error

    if wrong := difference(got, example.expected, example.tolerance):
        known = [h for x, h in example.mistakes if not difference(got, x, example.tolerance)]
        hint = known[0] if known else general_hint(wrong, first) or hint
        raise failure(example.problem or explained(wrong), hint, got)
    if not inputs_unchanged:
        raise failure(
            "The result is right, but your code changed one of its inputs.",
            "`x[...] = `, `+=` and methods that end in `_` write into the caller's tensor, "
            "even through a slice or a reshape of it.",
        )


def is_stub(error: BaseException) -> bool:
    """Whether an exercise's placeholder raised this. Torch's NotImplementedError has a text."""
    return isinstance(error, NotImplementedError) and not str(error)


def raised(error: BaseException, namespace: dict[str, Any]) -> str:
    text = str(error).split(" Hint: ")[0]  # torch's own hints are for experts
    return f"It raised {type(error).__name__}: {text:.500}{own_line(error, namespace)}"


def own_line(error: BaseException, namespace: dict[str, Any]) -> str:
    """The last line of the notebook's code that led to the error, as a line to append."""
    frames = traceback.walk_tb(error.__traceback__)
    own = traceback.StackSummary.extract(f for f in frames if f[0].f_globals is namespace)
    if not own:
        return ""
    last = own[-1]
    name = "this cell" if re.fullmatch("<module>|<cell line.*", last.name) else last.name
    return f"\n  in {name}, line {last.lineno}: {last.line}"
