"""Join two records that turn out to be one person's."""

from dataclasses import replace

from autograder.results import gradebook
from autograder.results.folder import ResultsFolder
from autograder.results.records import Mark, Record, now


def merge_doubles(folder: ResultsFolder) -> None:
    """A sheet can show that `ada.ipynb` and `lovelaceada_101` are one person."""
    for record, double in folder.roster.doubles:
        folder.remove_uploads()
        merge(double, [record], folder)
    if folder.roster.doubles:
        folder.use_sheet(folder.sheet)


def merge(double: Record, into: list[Record], folder: ResultsFolder) -> None:
    """Move all that a second record of the same person holds."""
    for record in into:
        for attempt in double.attempts:
            if not any(old.is_same(attempt) for old in record.attempts):
                earlier = sum(old.received < attempt.received for old in record.attempts)
                record.attempts.insert(earlier, replace(attempt))
        for id, mark in double.marks.items():
            _merge_mark(mark, record.marks.setdefault(id, Mark()), record, id)
        record.places |= double.places
        if not (record.penalty or record.penalty_percent):
            record.penalty, record.penalty_percent = double.penalty, double.penalty_percent
        record.history = sorted({*record.history, *double.history})
        folder.save(record)
        folder.remarks.append(
            f"{double.student} is {record.student}, who now has the files and marks of both."
        )
    gradebook.remove(double.key, folder)
    folder.forget(double)


def _merge_mark(other: Mark, mark: Mark, record: Record, id: str) -> None:
    if other.basis and (not mark.basis or other.basis.file == record.attempts[-1].digest):
        if mark.points not in (None, other.points):
            record.history.append(f"{now()[:10]} {id} had been given {mark.points:g} by hand.")
        mark.points, mark.out_of, mark.basis = other.points, other.out_of, other.basis
        mark.extra_credit = other.extra_credit
    elif other.points not in (None, mark.points):
        record.history.append(f"{now()[:10]} {id} had been given {other.points:g} by hand.")
    if other.comment not in mark.comment:
        mark.comment = f"{mark.comment}\n\n{other.comment}".strip()
        mark.comment_basis, mark.comment_date = other.comment_basis, other.comment_date
