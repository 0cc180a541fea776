"""Where cached files live, and how to write a file so that nobody ever reads half of it."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path


class SetupError(Exception):
    """Something the user can put right. The message names the cause and the way out."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [str(self)]


def cache_folder() -> Path:
    folder = Path(os.environ.get("PS7_CACHE") or user_cache_path("ps7")).absolute()
    with suppress(OSError):  # whoever then fails to write there says so
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which becomes `path` in one step if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
