"""The CSV files: grades.csv, upload.csv, and the markers' sheets."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from autograder.results.folder import ResultsFolder
from autograder.results.marks import filled_rows
from autograder.results.records import write
from autograder.results.standing import Standing
from autograder.results.tables import as_csv, as_text
from detlab.files import SetupError


def _number(value: float | None) -> str:
    return "" if value is None else f"{round(value, 4):g}"


def write_grades(
    everyone: Collection[Standing], folder: ResultsFolder, for_upload: bool = True
) -> None:
    """grades.csv and, unless the run is still going, upload.csv."""
    scheme = folder.scheme
    value = [f"{scheme.result_id}_value"] if scheme.result_id else []
    rows = [
        ["student", "status", "total", *scheme.points, *value, "notes", "late", "penalty", "name"]
    ]
    for s in everyone:
        numbers = map(_number, [s.total, *map(s.points, scheme.points), *[s.value] * len(value)])
        text = " ".join(filter(None, [*s.to_do, *s.other_notes, scheme.notice]))
        late, penalty = "yes" if s.late else "", _number(s.penalty or None)
        student, name = as_text(s.record.student), as_text(s.name)
        rows.append([student, s.status, *numbers, as_text(text), late, penalty, name])
    if folder.sheet and for_upload:
        people = ((folder.roster.person(s.record), s.total) for s in everyone)
        totals = {person.id: total for person, total in people if person and total is not None}
        write(folder.out / "upload.csv", as_csv(folder.sheet.filled(totals, scheme.out_of)))
    write(folder.out / "grades.csv", as_csv(rows))


def write_marking_sheet(
    question: str, answered: list[Standing], folder: ResultsFolder, recorded: Collection[Path]
) -> None:
    """Its points are empty, so that one marker's copy cannot undo another's work."""
    path = folder.out / "marking" / f"{question}.csv"
    if path.exists() and path.resolve() not in recorded and _has_marks(path):
        folder.remarks.append(f"{path} has been filled in. Record it with `ps7 marks`.")
        return
    rows = [["student", "exercise", "points", "comment", "out of", "has now", "name", "version"]]
    for s in answered:
        line = s.lines[question]
        about = [
            _number(line.out_of),
            _number(line.points),
            as_text(s.name),
            f"v{line.basis.answer}",
        ]
        rows.append([as_text(s.record.student), question, "", "", *about])
    with suppress(PermissionError):  # it is open in Excel
        write(path, as_csv(rows).encode("utf-8-sig"))


def _has_marks(path: Path) -> bool:
    try:
        return any(filled_rows(path))
    except SetupError:
        return True
