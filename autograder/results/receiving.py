"""Add what was handed in to the students' records. Nothing that is there is ever dropped."""

import hashlib
from dataclasses import replace
from pathlib import Path

from nbformat import NotebookNode

from autograder.results.folder import ResultsFolder
from autograder.results.merging import merge, merge_doubles
from autograder.results.publishing import listed
from autograder.results.records import Attempt, Record, digest_of, now, write
from autograder.results.standing import counting
from autograder.submissions.intake import Submission
from autograder.submissions.notebook_file import Unreadable, read_notebook
from detlab.files import SetupError

Delivery = tuple[Submission, list[Record]]  # a file, and whose it is


def place_of(submission: Submission) -> str:
    return digest_of(str(submission.chosen.path), [m.filename for m in submission.chosen.members])


def attempt_of(submission: Submission) -> tuple[Attempt, bytes | None]:
    attempt = Attempt(submission.file, "", now(), notes=list(submission.notes))
    attempt.rivals = submission.attempts - 1
    if lms := submission.lms:
        attempt.lms, attempt.late, attempt.order = lms.lms, lms.late, lms.upload
        if lms.lms == "moodle" and submission.chosen.members:
            attempt.order = int("".join(f"{n:02}" for n in submission.chosen.members[0].date_time))
    try:
        data = submission.chosen.read_bytes()
    except Unreadable as error:
        refusal = (error.status, error.message)
        return replace(attempt, digest=digest_of(attempt.file, error.status), refusal=refusal), None
    return replace(attempt, digest=hashlib.sha256(data).hexdigest()[:20]), data


def receive_all(
    deliveries: list[Delivery], folder: ResultsFolder, by_staff: bool, late: bool
) -> None:
    merge_doubles(folder)
    passed_over = [
        f"{delivery[0].file} of {delivery[0].student}"
        for delivery in deliveries
        if not _receive(delivery, folder, by_staff, late)
    ]
    if passed_over:
        folder.remarks.append(
            "These files were withdrawn, or are older than one that is on record, so they do not "
            f"count: {listed(passed_over)}. To make one count, grade it alone with --student."
        )


def _receive(delivery: Delivery, folder: ResultsFolder, by_staff: bool, late: bool) -> bool:
    """Record one submission. False if it is an old one, and does not count."""
    submission, owners = delivery
    if submission.lms:
        submission = replace(submission, lms=folder.roster.reading(submission.lms))
    new, data = attempt_of(submission)
    new.by_staff, new.late = by_staff, new.late or late
    if data is not None:
        write(folder.file(new), data)
    counts = True
    for record in owners:
        attempt = _add(replace(new), data, submission, record, folder)
        if len(owners) > 1:
            attempt.partners = [owner.key for owner in owners]
        attempt.late |= late and by_staff
        latest = attempt is record.attempts[-1] and not attempt.withdrawn
        counts &= latest or attempt is counting(record, folder.scheme.tests)
        folder.save(record)
    if by_staff:
        _take_over_stray(new, owners, folder)
    return counts


def _add(
    new: Attempt, data: bytes | None, submission: Submission, record: Record, folder: ResultsFolder
) -> Attempt:
    """A file that was seen before keeps its place. Any other is the latest, unless Canvas or
    Moodle says that it is older than one that is there."""
    known = next((a for a in reversed(record.attempts) if a.is_same(new)), None)
    if known is None and data is not None:
        try:
            notebook = read_notebook(data, new.file)
        except Unreadable as error:
            new.refusal, notebook = (error.status, error.message), None
        known = _complete_migrated(new, notebook, record, folder)
    attempt = known or new
    later = [a for a in record.attempts if a.lms == new.lms and a.order > new.order > 0]
    if known is None:
        record.attempts.insert(
            record.attempts.index(later[0]) if later else len(record.attempts), new
        )
    elif new.by_staff or _was_put_back(new, known, place_of(submission), record):
        record.attempts = [*(a for a in record.attempts if a is not known), known]
        known.withdrawn, known.by_staff = False, known.by_staff or new.by_staff
        known.order = new.order if new.lms == known.lms else known.order
    if not new.lms:
        record.places[place_of(submission)] = new.digest
    elif not later and submission.lms:
        record.lms = submission.lms
    return attempt


def _was_put_back(new: Attempt, known: Attempt, place: str, record: Record) -> bool:
    """Whether an earlier file has come back to where another has been since."""
    if not new.lms:
        return record.places.get(place, new.digest) != new.digest
    last = next((a for a in reversed(record.attempts) if a.lms == new.lms), known)
    return last is not known and new.order > last.order > 0


def _complete_migrated(
    new: Attempt, notebook: NotebookNode | None, record: Record, folder: ResultsFolder
) -> Attempt | None:
    """Recognise the file of which format 1 kept only the text, and put it in that text's place."""
    for old in (attempt for attempt in record.attempts if attempt.migrated):
        if notebook and folder.file(old).exists():
            same = [c.source for c in folder.notebook(old).cells] == [
                c.source for c in notebook.cells
            ]
        else:
            same = old.file == new.file and not notebook
        if same:
            for mark in record.marks.values():
                for basis in mark.basis, mark.comment_basis:
                    if basis and basis.file == old.digest:
                        basis.file = new.digest
            old.digest, old.lms, old.order, old.migrated = new.digest, new.lms, new.order, False
            return old
    return None


def _take_over_stray(new: Attempt, owners: list[Record], folder: ResultsFolder) -> None:
    """Staff have said whose a file is that fitted nobody on the sheet."""
    for record in list(folder.records.values()):
        is_stray = folder.sheet and not folder.roster.person(record) and record not in owners
        if (
            is_stray
            and record.attempts
            and all(
                a.digest == new.digest and Path(new.file).name.endswith(Path(a.file).name)
                for a in record.attempts
            )
        ):
            merge(record, owners, folder)
            folder.use_sheet(folder.sheet)


def withdraw(who: str, number: int | None, folder: ResultsFolder) -> None:
    """Set aside the file with this number on the student's staff page, or else their latest."""
    try:
        record = folder.roster.find(who)
    except LookupError as error:
        raise SetupError(str(error)) from None
    files = {n: attempt for n, attempt in enumerate(record.attempts, 1) if not attempt.withdrawn}
    if not files or (number and number not in files):
        choices = ", ".join(f"{n} ({attempt.file})" for n, attempt in files.items()) or "none"
        raise SetupError(f"{record.student} has no such file to withdraw. Their files: {choices}.")
    attempt = files[number or max(files)]
    attempt.withdrawn = True
    folder.remove_uploads()
    folder.save(record)
    left = counting(record, folder.scheme.tests)
    folder.remarks.append(
        f"{record.student}: {attempt.file} is withdrawn, "
        f"and {left.file if left else 'nothing'} counts."
    )
