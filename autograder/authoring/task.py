"""All that the harness knows of an assignment's subject: its data, and the name of its result."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detlab.files import SetupError

ASSIGNMENTS = Path(__file__).parents[1] / "assignments"


@dataclass(frozen=True)
class Task:
    """An assignment sets `TASK` in its task.py. Subclass this for data that need more."""

    result: str = "score"  # what its final result is called
    files: Sequence[Path] = ()  # the data that its grades depend on; student code cannot read them

    def digest(self) -> str:
        """Changes with the data. Raises SetupError, which says what to do, if they are missing."""
        digest = hashlib.sha256()
        for path in self.files:
            if not path.is_file():
                raise SetupError(f"{path} is missing, and the grades depend on it. Put it back.")
            digest.update(path.read_bytes())
        return digest.hexdigest()

    def measure(self, *outputs: Any) -> tuple[float, str | None]:
        """For `student.score`: a result from 0 to 1, and perhaps a JPEG of it in base64."""
        (value,) = outputs
        return float(value), None

    def secrets(self) -> list[Path]:
        """Files and folders to keep from student code."""
        return list(self.files)

    def pass_marks(self) -> dict[str, float]:
        """Those that come with the data, by assignment. They replace the masters' own."""
        return {}

    def name(self) -> str:
        """What the data are called, for staff."""
        return ", ".join(path.name for path in self.files) or "none"

    def notice(self) -> str:
        """What every output must say about the data, if anything."""
        return ""

    def words(self, for_release: bool) -> dict[str, str]:
        """The text for each `{{name}}` in the master that describes the data."""
        return {}

    def release_environment(self) -> dict[str, str]:
        """Variables that tell a student's copy of the notebook where to find the data."""
        return {}

    def local_environment(self) -> dict[str, str]:
        """Variables that tell a process in another folder where this machine has the data."""
        return {}

    def sandbox_environment(self) -> dict[str, str]:
        """Variables that make code in the sandbox give up at once if it looks for the data."""
        return {}

    def packed(self, assignment: str, pass_mark: float) -> Iterator[tuple[str, str | bytes]]:
        """Paths and contents for the Gradescope zip, besides the assignment's own folder."""
        if outside := [
            path for path in self.files if not path.is_relative_to(ASSIGNMENTS / assignment)
        ]:
            raise SetupError(
                f"The zip cannot carry {outside[0]}. Move it into the assignment's folder."
            )
        return iter(())
