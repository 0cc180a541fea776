"""Write every output from the records, and tell staff what has changed."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from autograder.results import formgrader, gradebook, pages, returning, sheets
from autograder.results.folder import ResultsFolder
from autograder.results.records import digest_of, now, write
from autograder.results.standing import (
    STATUS_IN_WORDS,
    UNFINISHED,
    Standing,
    current_report,
    standing_of,
)
from detlab.files import replacing

MAX_LISTED = 40
CAUSES = {
    "file": "another file counts",
    "tests": "the tests, the data or the pass mark changed",
    "points": "the assignment's points changed",
    "marks": "manual marks changed",
    "penalty": "the penalty changed",
}


def publish(folder: ResultsFolder, recorded: Collection[Path] = ()) -> dict[str, Standing]:
    """`recorded` are the markers' files that have just been read."""
    everyone = gradebook.write_marks(folder)
    sheets.write_grades(everyone.values(), folder)
    # Those who had a total come first: their changes matter most, and the list may be cut short.
    records = sorted(folder.records.values(), key=lambda record: record.total is None)
    noted = (note_total(everyone.get(r.key) or standing_of(r, folder), folder) for r in records)
    changes = [change for change in noted if change]
    if changes:
        with (folder.out / "changes.txt").open("a", encoding="utf-8") as log:
            log.writelines(f"{now()[:16]} {change}\n" for change in changes)
    failures = _write_for_each_student(everyone, folder)
    for question in folder.scheme.written:
        students = pages.answered(question, everyone.values())
        pages.write_marking_page(question, students, folder)
        sheets.write_marking_sheet(question, students, folder, recorded)
    pages.write_class_page(everyone.values(), failures, folder)
    print(*_summary(everyone.values(), changes, folder), sep="\n")
    return everyone


def note_total(standing: Standing, folder: ResultsFolder) -> str | None:
    """Keep the total with what it depends on. Says how it changed, if there was one before."""
    record, attempt = standing.record, standing.attempt
    if standing.status in UNFINISHED:
        was = record.total
        return (
            None
            if was is None
            else f"{standing.full_name}: {was:g} → no total until it is graded again"
        )
    marks = [
        (id, m.points, m.extra_credit, m.basis and m.basis.share)
        for id, m in record.marks.items()
        if m.basis
    ]
    causes = {
        "file": attempt.digest if attempt else "",
        "tests": folder.scheme.tests,
        "points": digest_of(folder.scheme.points),
        "marks": digest_of(sorted(marks)),
        "penalty": digest_of(float(record.penalty), float(record.penalty_percent)),
    }
    change, old = None, "no total" if record.total is None else f"{record.total:g}"
    new = f"no total ({STATUS_IN_WORDS[standing.status].lower()})"
    new = new if standing.total is None else f"{standing.total:g}"
    if record.causes and standing.total != record.total:
        why = [words for name, words in CAUSES.items() if causes[name] != record.causes.get(name)]
        if attempt and causes["file"] != record.causes["file"]:
            why[0] = f"{attempt.file} counts now"
        elif not attempt and record.causes["file"]:
            why[0] = "no file counts now"
        change = f"{old} → {new}, because {' and '.join(why) or 'it was graded again'}"
    if change or not record.causes:
        record.history.append(f"{now()[:10]} {change or f'First result: {new}'}.")
    record.total, record.causes = standing.total, causes
    if attempt:
        attempt.total = standing.total
    return change and f"{standing.full_name}: {change}"


def _write_for_each_student(
    everyone: dict[str, Standing], folder: ResultsFolder
) -> Counter[tuple[str, str]]:
    """Returns how many tried and failed each hidden case. One report is in memory at a time."""
    failures: Counter[tuple[str, str]] = Counter()
    lms, by_hand, with_code = returning.lms_of(folder), [], set()
    with (
        replacing(folder.out / "feedback.zip") as path,
        ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for key, standing in everyone.items():
            report = current_report(standing.attempt, folder)
            formgrader.write_notebooks(standing, report, folder)
            body = pages.feedback(standing, report, folder)
            page = pages.write_student_pages(standing, report, body, folder)
            if report and report.code:
                write(folder.out / "answers" / f"{key}.py", report.code + "\n")
                with_code.add(key)
            for marks in report.marks if report else []:
                tried = (v for v in marks.verdicts if v.problem and v.cause != "unfinished")
                failures.update((marks.exercise, verdict.what) for verdict in tried)
            if standing.status in UNFINISHED:
                continue
            if entry := returning.entry(standing.record, page, body, lms, folder):
                archive.writestr(*entry)
            else:
                by_hand.append(standing.full_name)
    for record in list(folder.records.values()):
        folder.save(record)
    for pattern, kept in {
        "feedback/*.html": everyone,
        "staff/*.html": everyone,
        "answers/*.py": with_code,
    }.items():
        for stale in (path for path in folder.out.glob(pattern) if path.stem not in kept):
            stale.unlink()
    if by_hand:
        folder.remarks.append(
            f"{lms.title()} cannot return feedback to these students, so feedback.zip leaves them "
            f"out. Send them their page in feedback/: {listed(by_hand)}."
        )
    return failures


def listed(names: list[str]) -> str:
    more = len(names) - MAX_LISTED
    return "; ".join(names[:MAX_LISTED]) + (f"; and {more} more" if more > 0 else "")


def _summary(
    everyone: Collection[Standing], changes: list[str], folder: ResultsFolder
) -> Iterator[str]:
    out, roster = folder.out, folder.roster
    if changes:
        yield "Totals that changed:"
        yield from (f"  {change}" for change in changes[:MAX_LISTED])
        if changes[MAX_LISTED:]:
            yield f"  and {len(changes) - MAX_LISTED} more, which are in {out / 'changes.txt'}"
    yield from folder.remarks
    graded, attention = (
        sum(s.total is not None for s in everyone),
        sum(bool(s.to_do) for s in everyone),
    )
    yield f"{graded} of {len(everyone)} graded, and {attention} to look at."
    if waiting := sum(s.status == "needs_manual_grade" for s in everyone):
        yield f"Waiting for a marker: {waiting}. Their answers are in {out / 'marking'}."
    yield from {s.attempt.error for s in everyone if s.attempt and s.status == "harness_error"}
    if unfinished := sum(s.status in UNFINISHED for s in everyone):
        yield f"Not graded yet: {unfinished}. Run `ps7 grade --out {out}` to grade them."
    if folder.sheet:
        yield f"{out / 'upload.csv'} has the grades in the column {folder.sheet.column!r}."
        present = {s.record.person for s in everyone}
        if strays := [s.name for s in everyone if not roster.person(s.record)]:
            yield f"Handed in, but not in the gradebook: {listed(strays)}"
        if absent := [p.name for id, p in roster.people.items() if id not in present and p.is_real]:
            yield f"In the gradebook, but with no submission: {listed(absent)}"
    yield f"Grades: {out / 'grades.csv'}\nOpen {out / 'index.html'}"
    if folder.scheme.notice:
        yield folder.scheme.notice
