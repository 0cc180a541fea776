"""Keep a `print` in an answer, which a cell may call thousands of times, from flooding it."""

import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

MOST_LINES = 40
LINE_LENGTH = 200  # longer text counts as several lines


class LimitedStream:
    """Passes all text on, until the functions and classes in `names` have printed too much."""

    def __init__(self, stream: TextIO, names: Collection[str], namespace: dict[str, Any]):
        self.stream, self.names, self.namespace = stream, names, namespace
        self.lines = 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        callers = (f.f_code.co_qualname for f in frames if f.f_globals is self.namespace)
        answer = next((x for x in callers if x.split(".")[0] in self.names), None)
        if answer is None:
            return self.stream.write(text)
        if self.lines < MOST_LINES:
            self.stream.write(text[: MOST_LINES * LINE_LENGTH])
            self.lines += text.count("\n") + len(text) / LINE_LENGTH
            if self.lines >= MOST_LINES:
                self.stream.write(
                    f"\n(The rest of what your answers print here is hidden. The last was from "
                    f"`{answer}`. Remove the `print` when you no longer need it.)\n"
                )
        return len(text)


@contextmanager
def limited_printing(names: Collection[str], namespace: dict[str, Any]) -> Iterator[None]:
    out: Any = LimitedStream(sys.stdout, names, namespace)
    err: Any = LimitedStream(sys.stderr, names, namespace)
    with redirect_stdout(out), redirect_stderr(err):
        yield
