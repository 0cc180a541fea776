"""The results folder on disk: the scheme, the sheet, and the students' records and files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import nbformat
from filelock import FileLock, Timeout
from nbformat import NotebookNode

from autograder.judging.report import Report
from autograder.results.lms import Sheet
from autograder.results.records import (
    Attempt,
    Record,
    Scheme,
    digest_of,
    restore,
    store,
    write,
)
from autograder.results.roster import Roster
from autograder.submissions.notebook_file import read_notebook
from autograder.submissions.written import written_answers
from detlab.files import SetupError

OUTPUTS = (
    *("grades.csv", "upload.csv", "index.html", "feedback.zip", "changes.txt"),
    *("feedback", "staff", "answers", "marking", "files", "course", "logs"),
)


def is_results_folder(out: Path) -> bool:
    return (out / "records/class.json").exists() or (out / "course/nbgrader_config.py").exists()


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Only one command at a time may change the folder."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / ".lock").acquire(timeout=0)
    except Timeout:
        raise SetupError(
            f"Another `ps7` command is writing to {out}. Wait for it to end."
        ) from None
    with lock:
        yield


class ResultsFolder:
    def __init__(self, out: Path, scheme: Scheme):
        self.out, self.scheme, self.course = out, scheme, out / "course"
        advice = (
            "Put back a copy of it. If you have none, delete it and give that student's files "
            "again: the gradebook still has their points and comments."
        )
        saved = [
            restore(path, Record, advice) for path in sorted(out.glob("records/*.record.json"))
        ]
        self.records = {record.key: record for record in saved}
        self.remarks: list[str] = []  # what this command has to tell staff, besides totals
        path = out / "records/sheet.json"
        self.use_sheet(
            restore(path, Sheet, "Delete it, and give --gradebook again.")
            if path.exists()
            else None
        )

    def use_sheet(self, sheet: Sheet | None) -> None:
        self.sheet = sheet
        self.roster = Roster(sheet, self.records.values(), self.scheme.name)

    def save_class(self) -> None:
        store(self.out / "records/class.json", self.scheme)
        if self.sheet:
            store(self.out / "records/sheet.json", self.sheet)

    def save(self, record: Record) -> None:
        self.records[record.key] = record
        store(self.out / "records" / f"{record.key}.record.json", record)

    def forget(self, record: Record) -> None:
        """Once another record has taken over all that this one held."""
        del self.records[record.key]
        (self.out / "records" / f"{record.key}.record.json").unlink(missing_ok=True)

    def remove_uploads(self) -> None:
        """Call this before any change, so that a kill cannot leave old grades ready to upload."""
        for name in "upload.csv", "feedback.zip":
            (self.out / name).unlink(missing_ok=True)

    # Files and reports are named by their content, so a pair's work is kept and judged once.

    def file(self, attempt: Attempt) -> Path:
        suffix = Path(attempt.file).suffix.lower()
        return self.out / "files" / (attempt.digest + (".pdf" if suffix == ".pdf" else ".ipynb"))

    def notebook(self, attempt: Attempt) -> NotebookNode:
        """Raises OSError or Unreadable if the kept file has been removed or damaged."""
        return read_notebook(self.file(attempt).read_bytes(), attempt.file)

    def report(self, name: str) -> Report | None:
        """None if it is missing or damaged. Judging again makes it again."""
        with suppress(OSError, SetupError):
            return restore(self.out / "records/reports" / f"{name}.json", Report)
        return None

    def save_report(self, name: str, report: Report) -> None:
        store(self.out / "records/reports" / f"{name}.json", report)

    # nbgrader's notebooks

    def in_course(self, step: str, key: str = "") -> Path:
        name = self.scheme.name
        return self.course / step / (f"{key}/{name}" if key else name) / f"{name}.ipynb"

    @cached_property
    def release(self) -> NotebookNode:
        return self._read("release")

    @cached_property
    def source(self) -> NotebookNode:
        return self._read("source")

    @cached_property
    def release_digest(self) -> str:
        return digest_of(self.release.cells)

    def reread_notebooks(self) -> None:
        for name in "release", "source", "release_digest":
            vars(self).pop(name, None)

    def _read(self, step: str) -> NotebookNode:
        try:
            return nbformat.read(self.in_course(step), 4)
        except (OSError, ValueError):
            raise SetupError(
                f"{self.in_course(step)} is missing or damaged. `ps7 grade --out {self.out}` "
                "writes it again."
            ) from None

    def written(self, attempt: Attempt) -> dict[str, list[NotebookNode]]:
        """The answers that are graded by hand. They are kept, since notebooks are slow to read."""
        path = (
            self.out / "records/written" / f"{digest_of(attempt.digest, self.release_digest)}.json"
        )
        with suppress(OSError, ValueError):
            return nbformat.from_dict(json.loads(path.read_bytes()))
        answers = written_answers(self.notebook(attempt), self.release)
        write(path, json.dumps(answers))
        return answers
