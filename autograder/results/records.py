"""The results folder. Points live in nbgrader's gradebook, and all the rest in `records/`."""

import csv
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from nbgrader.api import Gradebook, MissingEntry

from autograder.authoring.assignment import Assignment, grade_id
from autograder.judging.judge import Report
from autograder.results.lms import as_text
from detlab.files import SetupError, replacing
from detlab.voc.dataset import GENERATED_NOTICE

FORMAT = 1


@dataclass(frozen=True)
class Record:
    """What became of one student's file."""

    student: str
    key: str
    file: str
    status: str
    notes: list[str] = field(default_factory=list)
    attempts: int = 1
    late: bool = False
    generated: bool = False  # graded on the generated data set
    fingerprint: str = ""  # of the notebook, the tests and the data

    def failed(self, status: str, message: str) -> Self:
        return replace(self, status=status, notes=[message, *self.notes])


@dataclass
class Row:
    """A record, with its points as they stand in the gradebook."""

    record: Record
    status: str
    notes: list[str]
    needs_attention: bool = True
    total: float | None = None
    map: float | None = None
    points: dict[str, float] = field(default_factory=dict)
    by_hand: set[str] = field(default_factory=set)
    comments: dict[str, str] = field(default_factory=dict)


class Results:
    def __init__(self, out: Path, assignment: Assignment, read: bool = True):
        self.out, self.assignment, self.course = out, assignment, out / "course"
        self.points = {  # of every graded cell, by hand or not
            str(grade_id(cell)): float(cell.metadata.nbgrader.points)
            for cell in assignment.master().cells
            if "points" in cell.metadata.get("nbgrader", {})
        }
        self.out_of = sum(self.points.values())
        others = {path.name for path in self.course.glob("source/*")} - {assignment.name}
        if others:
            raise SetupError(f"{out} holds the results of {others.pop()}. Choose another --out.")
        saved = out.glob("records/*.record.json") if read else []
        self.records = {record.key: record for record in (Record(**_read(p)) for p in saved)}
        self.rows: dict[str, Row] = {}
        self.earlier: set[str] = set()

    def notebook(self, step: str, key: str) -> Path:
        return self.course / step / key / self.assignment.name / f"{self.assignment.name}.ipynb"

    def report(self, key: str) -> Report:
        return Report.from_json(_read(self.out / "records" / f"{key}.report.json"))

    def save_report(self, key: str, report: Report) -> None:
        _write(self.out / "records" / f"{key}.report.json", report.to_json())

    def log(self, key: str, text: str) -> None:
        with replacing(self.out / "logs" / f"{key}.txt") as partial:
            partial.write_text(text, encoding="utf-8")

    def is_complete(self, record: Record) -> bool:
        """Whether the record was graded, and its files are still there."""
        report = self.out / "records" / f"{record.key}.report.json"
        notebooks = [self.notebook(step, record.key) for step in ("submitted", "autograded")]
        return record.status == "graded" and all(path.exists() for path in [report, *notebooks])

    def start(self, records: Sequence[Record], earlier: Sequence[Record]) -> None:
        """Take in this run's records, and those of students whom only earlier runs were given."""
        self.earlier = {record.key for record in earlier}
        self.update(*sorted([*records, *earlier], key=lambda record: record.key))

    def update(self, *records: Record) -> None:
        with Gradebook(f"sqlite:///{self.course / 'gradebook.db'}") as gradebook:
            for record in records:
                self._save(record)
                self.rows[record.key] = self._row(record, gradebook)
        self._write_csv()

    def _save(self, record: Record) -> None:
        if self.records.get(record.key) != record:
            self.records[record.key] = record
            _write(self.out / "records" / f"{record.key}.record.json", asdict(record))

    def _row(self, record: Record, gradebook: Gradebook) -> Row:
        row = Row(record, record.status, list(record.notes))
        if record.key in self.earlier:
            row.notes.append("From an earlier run: not among the files given this time.")
        if record.status != "graded":
            return row
        try:
            submission = gradebook.find_submission(self.assignment.name, record.key)
        except MissingEntry:
            return Row(record, "pending", ["The grade is no longer in the gradebook."])
        grades = [grade for notebook in submission.notebooks for grade in notebook.grades]
        row.points = {
            g.name: g.score for g in grades if (g.auto_score, g.manual_score) != (None, None)
        }
        row.by_hand = {g.name for g in grades if g.manual_score is not None or g.extra_credit}
        to_review = [g.name for g in grades if g.needs_manual_grade and g.name in row.by_hand]
        comments = [comment for notebook in submission.notebooks for comment in notebook.comments]
        row.comments = {c.name: c.manual_comment for c in comments if c.manual_comment}
        total = max(0.0, submission.score - submission.late_submission_penalty)

        report = self.report(record.key)
        row.map = report.map
        row.notes += report.notes
        row.notes += [
            f"The manual grade for {id} is older than this autograding." for id in to_review
        ]
        if ungraded := self.points.keys() - row.points.keys():
            row.status = "needs_manual_grade"
            row.notes.append(f"Grade {', '.join(sorted(ungraded))} in the formgrader.")
        else:
            row.total = round(total, 2)
            row.status = "multiple_attempts" if record.attempts > 1 else "graded"
        if any(v.cause == "off limits" for marks in report.marks for v in marks.verdicts):
            row.notes.append("An answer handed its work to a library that the notebook rules out.")
        if row.total == 0:
            row.notes.append("Nothing earned points.")
        row.needs_attention = bool(row.notes)
        return row

    def _write_csv(self) -> None:
        def number(value: float | None) -> str:
            return "" if value is None else f"{round(value, 4):g}"

        with (
            replacing(self.out / "grades.csv") as partial,
            partial.open("w", newline="", encoding="utf-8") as file,
        ):
            table = csv.writer(file)
            table.writerow(["student", "status", "total", *self.points, "map_value", "notes"])
            for row in self.rows.values():
                values = [row.total, *map(row.points.get, self.points), row.map]
                notes = ["Handed in late."] * row.record.late + row.notes
                notes += [GENERATED_NOTICE] * row.record.generated
                student, text = as_text(row.record.student), as_text(" ".join(notes))
                table.writerow([student, row.status, *map(number, values), text])


def _write(path: Path, fields: dict[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps({"format": FORMAT, **fields}))


def _read(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_text())
    except ValueError:
        raise SetupError(f"{path} is damaged. Delete it to grade that student again.") from None
    if fields.pop("format") > FORMAT:
        raise SetupError(f"{path} was written by a later version of PS7. Upgrade to read it.")
    return fields
