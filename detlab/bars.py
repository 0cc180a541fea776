"""Progress bars made of text. A widget would show an error in a notebook that is opened again."""

import sys
from typing import Any

from tqdm import std


def tqdm(*arguments: Any, **options: Any) -> Any:
    """As tqdm's own, but not on a notebook's stderr, which is red like a failed check."""
    file = sys.stdout if "ipykernel" in sys.modules else sys.stderr
    return std.tqdm(*arguments, file=file, mininterval=1, ncols=66, **options)
