"""Add what was handed in to the students' records. Nothing that is there is ever dropped."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nbformat import NotebookNode

from autograder.results import gradebook
from autograder.results.folder import ResultsFolder
from autograder.results.publishing import listed
from autograder.results.records import Attempt, Mark, Record, digest_of, now, write
from autograder.results.standing import counting
from autograder.submissions.intake import Submission, collect, one_students_files
from autograder.submissions.names import names_nobody
from autograder.submissions.notebook_file import Unreadable, read_notebook
from detlab.files import SetupError

Delivery = tuple[Submission, list[Record]]  # a file, and whose it is


def named_by_staff(source: Path, students: Sequence[str], folder: ResultsFolder) -> Delivery:
    """`--student`: all that `source` holds is the work of these students."""
    roster, name = folder.roster, folder.scheme.name
    try:
        submission = one_students_files(source, name)
    except Unreadable:
        raise SetupError(f"{source} holds no submissions. Give the student's notebook.") from None
    if submission.attempts > 1:
        found = collect(source, name, folder.out, roster.knows)
        if sum(bool(s.lms) or roster.knows(s.student) for s in found) > len(students):
            raise SetupError(f"{source} holds several students' work. Give --student one file.")
    owners = {}
    for who in students:
        try:
            record = roster.find(who)
        except LookupError as error:
            if folder.sheet or not who.strip():
                raise SetupError(f"{error} For a new student, give a newer --gradebook.") from None
            (record,) = roster.owners(who, None)
            if folder.records:
                folder.remarks.append(f"{error} They have been added as a new student.")
        owners[record.key] = record
    return submission, list(owners.values())


def named_by_files(source: Path, folder: ResultsFolder) -> tuple[list[Delivery], list[str]]:
    """Whose each submission is, by its name. Also returns why any were left out."""
    roster, name = folder.roster, folder.scheme.name
    found, left_out = [], []
    claimed = {a.digest: a.file for r in folder.records.values() for a in r.attempts if a.by_staff}
    for submission in collect(source, name, folder.out, roster.knows):
        student = submission.student
        nameless = not (submission.lms or roster.knows(student)) and names_nobody(
            student.split("/")[-1], name
        )
        stray = folder.sheet and not roster.named_by(student, submission.lms)
        if claimed and (nameless or stray or submission.unclear):
            given_as = claimed.get(_attempt(submission)[0].digest, "")
            if Path(given_as).name.endswith(Path(submission.file).name):
                continue  # staff have said whose it is
        if submission.unclear:
            left_out.append(
                f"{student} was not graded: it could be one student's, or hold several students. "
                "Grade it by itself, and add --student if it is one student's."
            )
        elif not nameless:
            found.append(submission)
        else:
            left_out.append(
                f"{submission.chosen.parts[0]} was not graded: its name does not say whose it is. "
                "Grade it by itself, and add --student with an id, login, e-mail address or name."
            )
    if left_out and not found:
        raise SetupError("\n".join(left_out))
    strangers = [s.student for s in found if not s.lms and not roster.knows(s.student)]
    deliveries = [
        (s, roster.owners(s.student, s.lms)) for s in sorted(found, key=lambda s: not s.lms)
    ]
    if 2 * len(strangers) >= len(deliveries):
        _refuse_namesakes(source, deliveries, strangers)
    return deliveries, left_out


def _refuse_namesakes(source: Path, deliveries: list[Delivery], strangers: list[str]) -> None:
    """Among strangers, a familiar name from a new place may well be somebody else."""
    for submission, (record, *_) in deliveries:
        if record.attempts and not submission.lms and _place(submission) not in record.places:
            digest = _attempt(submission)[0].digest
            if all(attempt.digest != digest for attempt in record.attempts):
                raise SetupError(
                    f"{source} looks like another class: {len(strangers)} of its {len(deliveries)} "
                    f"students, such as {strangers[0]}, are new here. So its {submission.student} "
                    "may not be the one who was graded before. For another class, choose another "
                    "--out. If it is the same person, first grade their file alone."
                )


def _place(submission: Submission) -> str:
    return digest_of(str(submission.chosen.path), [m.filename for m in submission.chosen.members])


def _attempt(submission: Submission) -> tuple[Attempt, bytes | None]:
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
    new, data = _attempt(submission)
    new.by_staff, new.late = by_staff, new.late or late
    if data is not None:
        write(folder.file(new), data)
    if len(owners) > 1:
        new.notes.append(f"This is the joint work of {len(owners)} students.")
    counts = True
    for record in owners:
        attempt = _add(replace(new), data, submission, record, folder)
        attempt.late |= late
        counts &= attempt is record.attempts[-1] and not attempt.withdrawn
        folder.save(record)
    if by_staff:
        _take_over_stray(new, owners, folder)
    return counts


def _add(
    new: Attempt, data: bytes | None, submission: Submission, record: Record, folder: ResultsFolder
) -> Attempt:
    """A file that was seen before keeps its place. Any other is the latest, unless Canvas or
    Moodle says that it is older than one that is there."""
    known = next((a for a in reversed(record.attempts) if _is_same(a, new)), None)
    if known is None and data is not None:
        try:
            notebook = read_notebook(data, new.file)
        except Unreadable as error:
            new.refusal, notebook = (error.status, error.message), None
        known = _complete_migrated(new, notebook, record, folder)
    attempt = known or new
    later = [a for a in record.attempts if a.lms == new.lms and a.order > new.order > 0]
    put_back = not new.lms and record.places.get(_place(submission), new.digest) != new.digest
    if known is None:
        record.attempts.insert(
            record.attempts.index(later[0]) if later else len(record.attempts), new
        )
    elif new.by_staff or put_back:
        record.attempts = [*(a for a in record.attempts if a is not known), known]
        known.withdrawn, known.by_staff = False, known.by_staff or new.by_staff
    if not new.lms:
        record.places[_place(submission)] = new.digest
    elif not later and submission.lms:
        record.lms = submission.lms
    return attempt


def _is_same(old: Attempt, new: Attempt) -> bool:
    """The same bytes in a new Canvas upload are a new attempt, which may be late."""
    uploads_differ = old.lms == new.lms == "canvas" and old.order != new.order
    return old.digest == new.digest and not uploads_differ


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
            if not any(_is_same(old, attempt) for old in record.attempts):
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
