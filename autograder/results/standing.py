"""Where a student stands: worked out from their record, and never stored."""

import shlex
from contextlib import suppress
from dataclasses import dataclass, field

from autograder.judging.report import Report
from autograder.results.folder import ResultsFolder
from autograder.results.records import Attempt, Basis, Mark, Record, digest_of
from autograder.submissions.notebook_file import Unreadable

UNFINISHED = ("pending", "harness_error")
STATUS_IN_WORDS = {
    "graded": "Graded",
    "multiple_attempts": "Graded, one of several files",
    "needs_review": "Needs review",
    "needs_manual_grade": "Waiting for a marker",
    "pending": "Not graded yet",
    "harness_error": "The grader failed",
    "no_submission": "Nothing handed in",
    "wrong_notebook": "The wrong notebook",
    "too_large": "Too large",
    "corrupt": "Damaged file",
    "empty": "Empty file",
    "pdf": "A PDF",
    "python_export": "A Python script",
    "html_export": "A web page",
    "not_a_notebook": "Not a notebook",
}


@dataclass
class Line:
    """One exercise."""

    out_of: float
    mark: Mark
    basis: Basis  # what a marker would have in front of them now
    automatic: float | None = None
    doubt: str = ""

    @property
    def manual(self) -> float | None:
        if self.mark.points is None or not self.mark.out_of:
            return self.mark.points
        return round(self.mark.points * self.out_of / self.mark.out_of, 4)

    @property
    def confirmed(self) -> bool:
        """Whether staff have set or accepted the points for the answer as it is now."""
        then, now = self.mark.basis, self.basis
        same_answer = then is not None and (then.file == now.file or then.answer == now.answer)
        return then is not None and same_answer and then.share == now.share

    @property
    def in_doubt(self) -> bool:
        return bool(self.doubt) and not self.confirmed

    @property
    def by_hand(self) -> bool:
        return self.manual is not None or bool(self.mark.extra_credit)

    @property
    def outdated(self) -> bool:
        return self.by_hand and not self.confirmed

    @property
    def points(self) -> float | None:
        points = self.automatic if self.manual is None else self.manual
        return None if points is None or self.in_doubt else points + (self.mark.extra_credit or 0)


@dataclass
class Standing:
    record: Record
    name: str
    attempt: Attempt | None  # the one that counts
    lines: dict[str, Line]
    status: str = "graded"
    total: float | None = None
    penalty: float = 0
    value: float | None = None  # the final result
    late: bool = False
    notes: list[str] = field(default_factory=list)  # for the student and for staff
    actions: list[str] = field(default_factory=list)  # what staff must do
    warnings: list[str] = field(default_factory=list)  # the same, but they may just accept it

    @property
    def changed_by_hand(self) -> bool:
        return any(line.by_hand for line in self.lines.values())

    @property
    def to_do(self) -> list[str]:
        return self.actions + [
            w for w in self.warnings if self.token(w) not in self.record.accepted
        ]

    @property
    def other_notes(self) -> list[str]:
        """Those that `to_do` does not give already."""
        return [note for note in self.notes if first_sentence(note) not in " ".join(self.to_do)]

    @property
    def full_name(self) -> str:
        """It tells namesakes apart."""
        student = self.record.student
        return student if student == self.name else f"{self.name} ({student})"

    def token(self, warning: str) -> str:
        """Accepting a warning lasts until another file comes."""
        return digest_of(warning, len(self.record.attempts))

    def points(self, id: str) -> float | None:
        return None if self.status in UNFINISHED else self.lines[id].points


def first_sentence(note: str) -> str:
    """A refusal's cause, without its advice to the student."""
    return note.partition(". ")[0].removesuffix(".") + "."


def refusal_of(attempt: Attempt, tests: str) -> tuple[str, str] | None:
    """One that came from the judge lasts only as long as the tests do."""
    return attempt.refusal if attempt.tests in ("", tests) else None


def counting(record: Record, tests: str) -> Attempt | None:
    """The latest file that can be graded, or else the latest."""
    attempts = [attempt for attempt in record.attempts if not attempt.withdrawn]
    usable = [attempt for attempt in attempts if not refusal_of(attempt, tests)]
    return (usable or attempts)[-1] if attempts else None


def current_report(attempt: Attempt | None, folder: ResultsFolder) -> Report | None:
    if attempt and not attempt.refusal and attempt.tests == folder.scheme.tests:
        return folder.report(attempt.report)
    return None


def standing_of(record: Record, folder: ResultsFolder) -> Standing:
    attempt, person = counting(record, folder.scheme.tests), folder.roster.person(record)
    report = current_report(attempt, folder)
    lines = _lines(record, attempt, report, folder)
    standing = Standing(record, person.name if person else record.student, attempt, lines)
    standing.status = _status(standing, report, folder)
    standing.value = report.result.value if report and report.result else None
    if standing.status in ("graded", "multiple_attempts"):
        earned = sum(line.points or 0 for line in lines.values())
        standing.penalty = round(record.penalty + earned * record.penalty_percent / 100, 2)
        standing.total = round(max(0.0, earned - standing.penalty), 2)
    if attempt:
        so_far = [
            a for a in record.attempts[: record.attempts.index(attempt) + 1] if not a.withdrawn
        ]
        in_sheet = bool(person and person.late and record.lms) and _is_latest(so_far, record)
        standing.late = in_sheet or any(a.late for a in so_far)
        _explain_files(standing, attempt, folder)
    _explain_points(standing, report)
    if folder.sheet and not person:
        standing.warnings.append(
            "Fits nobody on the sheet, or more than one person, so is not in upload.csv. Give the "
            "file again with --student, or give a newer sheet."
        )
    return standing


def _is_latest(so_far: list[Attempt], record: Record) -> bool:
    """Moodle's sheet says only whether the latest upload was late."""
    return not any(attempt.lms for attempt in record.attempts if attempt not in so_far)


def _lines(
    record: Record, attempt: Attempt | None, report: Report | None, folder: ResultsFolder
) -> dict[str, Line]:
    file = attempt.digest if attempt else ""
    lines = {
        id: Line(out_of, record.marks.get(id, Mark()), Basis(file, file))
        for id, out_of in folder.scheme.points.items()
    }
    for marks in report.marks if report else []:
        if report and (line := lines.get(marks.exercise)):
            answer = digest_of(report.cells.get(marks.exercise, report.code))
            line.basis = Basis(file, answer, marks.share)
            line.automatic, line.doubt = marks.points(line.out_of), marks.doubt
    if attempt and not attempt.refusal and folder.scheme.written:
        with suppress(OSError, Unreadable):  # the kept file has gone, so a marker must decide
            for id, cells in folder.written(attempt).items():
                if line := lines.get(id):
                    line.basis = Basis(file, digest_of([cell.source for cell in cells]))
                    line.automatic = None if cells else 0.0
    return lines


def _status(standing: Standing, report: Report | None, folder: ResultsFolder) -> str:
    attempt, lines = standing.attempt, standing.lines.values()
    complete = all(line.points is not None for line in lines)
    if attempt is None:
        return "graded" if complete else "no_submission"
    if refusal := refusal_of(attempt, folder.scheme.tests):
        return "graded" if complete else refusal[0]
    if report is None:
        return "harness_error" if attempt.error else "pending"
    if any(line.in_doubt for line in lines):
        return "needs_review"
    if not complete:
        return "needs_manual_grade"
    return "multiple_attempts" if attempt.rivals else "graded"


def _explain_files(standing: Standing, attempt: Attempt, folder: ResultsFolder) -> None:
    record, tests = standing.record, folder.scheme.tests
    attempts = [a for a in record.attempts if not a.withdrawn]
    earlier, later = attempts[: attempts.index(attempt)], attempts[attempts.index(attempt) + 1 :]
    who = shlex.quote(record.student)
    replace = f"`ps7 grade FILE --student {who}`"
    if refusal := refusal_of(attempt, tests):
        standing.notes.append(refusal[1])
        if standing.total is None:
            standing.warnings.append(
                f"{first_sentence(refusal[1])} Ask for the notebook, then run {replace}."
            )
    elif standing.status in UNFINISHED:
        had = "" if record.total is None else f" The total was {record.total:g} before this."
        standing.actions.append(
            f"{attempt.error or 'The run was stopped first.'}{had} Run `ps7 grade` again."
        )
    for unusable in later[-1:]:
        _, cause = refusal_of(unusable, tests) or ("", "")
        note = (
            f"A later file, {unusable.file}, could not be graded, so the earlier {attempt.file} "
            "still counts."
        )
        standing.notes.append(f"{note} {cause}")
        standing.warnings.append(
            f"{note} {first_sentence(cause)} Ask for it again, then run {replace}."
        )
    standing.notes += attempt.notes
    if attempt.partners:
        standing.notes.append(f"This is the joint work of {len(attempt.partners)} students.")
    for partner in (folder.records[key] for key in attempt.partners if key in folder.records):
        theirs = counting(partner, tests)
        if theirs and theirs.digest != attempt.digest and theirs.received > attempt.received:
            standing.warnings.append(
                f"Their partner {partner.student} has since handed in {theirs.file}. If that is "
                "joint work too, give it with --student for each of them."
            )
    if attempt.rivals and any(
        line.basis.share not in (None, 1) for line in standing.lines.values()
    ):
        standing.warnings.append(
            f"{attempt.file} lost points, and other notebooks came with it. Check that it is the "
            f"right one. If not, run {replace}."
        )
    if attempt.lms and earlier and earlier[-1].by_staff and not any(a.lms for a in earlier):
        standing.warnings.append(
            f"{attempt.file}, from the download, has replaced {earlier[-1].file}, which you gave "
            f"first. If it is the older of the two, run `ps7 withdraw {who}`."
        )


def _explain_points(standing: Standing, report: Report | None) -> None:
    if standing.status in UNFINISHED:
        return
    standing.notes += report.notes if report else []
    for id, line in standing.lines.items():
        if line.in_doubt:
            standing.actions.append(
                f"{id} is in doubt. {line.doubt} The tests gave {line.automatic:g} of "
                f"{line.out_of:g}. Set or accept its points."
            )
        elif line.outdated:
            same_file = line.mark.basis and line.mark.basis.file == line.basis.file
            cause = "before the tests changed" if same_file else "for another file"
            now = "" if line.automatic is None else f", and the tests now give {line.automatic:g}"
            standing.actions.append(
                f"The manual grade for {id} was given {cause}{now}. It still counts: accept, "
                "change or clear it."
            )
    if report and any(v.cause == "off limits" for marks in report.marks for v in marks.verdicts):
        standing.notes.append("An answer handed its work to a library that the notebook rules out.")
    if standing.total == 0 and not standing.changed_by_hand:
        standing.warnings.append("Nothing earned points. Check that this is the file they meant.")


def standings(folder: ResultsFolder) -> dict[str, Standing]:
    """By key: everyone who has a file that counts, or a mark."""
    everyone = (standing_of(record, folder) for _, record in sorted(folder.records.items()))
    return {s.record.key: s for s in everyone if s.attempt or s.changed_by_hand}
