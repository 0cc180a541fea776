"""Decide whose each submission is. This changes nothing on disk, so it is free to refuse."""

from collections.abc import Sequence
from pathlib import Path

from autograder.results.folder import ResultsFolder
from autograder.results.receiving import Delivery, attempt_of, place_of
from autograder.submissions.intake import Submission, collect, one_students_files
from autograder.submissions.names import names_nobody
from autograder.submissions.notebook_file import Unreadable
from detlab.files import SetupError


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
    claimed = {a.digest: a.file for r in folder.records.values() for a in r.attempts if a.by_staff}
    found, left_out = [], []
    for submission in collect(source, name, folder.out, roster.knows):
        student = submission.student
        known = submission.lms or roster.knows(student)
        nameless = not known and names_nobody(student.split("/")[-1], name)
        stray = folder.sheet and not roster.named_by(student, submission.lms)
        if (nameless or stray or submission.unclear) and _is_claimed(submission, claimed):
            continue
        if submission.unclear:
            left_out.append(
                f"{student} was not graded: it could be one student's, or hold several students. "
                "Grade it by itself, and add --student if it is one student's."
            )
        elif nameless:
            left_out.append(
                f"{submission.chosen.parts[0]} was not graded: its name does not say whose it is. "
                "Grade it by itself, and add --student with an id, login, e-mail address or name."
            )
        else:
            found.append(submission)
    if left_out and not found:
        raise SetupError("\n".join(left_out))
    strangers = sum(not s.lms and not roster.knows(s.student) for s in found)
    # A loose file that lies beside a download is the later of the two.
    found.sort(key=lambda submission: not submission.lms)
    deliveries = [(s, roster.owners(s.student, s.lms)) for s in found]
    _refuse_namesakes(source, deliveries, strangers, folder)
    return deliveries, left_out


def _is_claimed(submission: Submission, claimed: dict[str, str]) -> bool:
    """Whether staff have given this very file with --student."""
    given_as = claimed.get(attempt_of(submission)[0].digest, "") if claimed else ""
    return Path(given_as).name.endswith(Path(submission.file).name)


def _refuse_namesakes(
    source: Path, deliveries: list[Delivery], strangers: int, folder: ResultsFolder
) -> None:
    """Where nothing else is familiar, a familiar plain name may be somebody else."""
    familiar = [(s, record) for s, (record, *_) in deliveries if record.attempts]
    for submission, record in familiar:
        if submission.lms or record.attempts[-1].migrated:
            return
        if attempt_of(submission)[0].digest in {attempt.digest for attempt in record.attempts}:
            return
    for submission, record in familiar:
        new_place = bool(record.places) and place_of(submission) not in record.places
        signs = new_place, strangers >= len(familiar), bool(record.marks) and not folder.sheet
        if sum(signs) >= 2:
            raise SetupError(
                f"{source} may be of another class, so its {submission.student} may not be the one "
                f"who is in {folder.out}. For another class, choose another --out. If it is the "
                f"same person, first grade their file alone, with --student {record.student!r}."
            )
