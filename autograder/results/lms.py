"""Fill in a copy of the instructor's own Canvas gradebook or Moodle grading worksheet."""

import csv
import io
import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bs4 import UnicodeDammit

from autograder.submissions.intake import Submission, mentions, without_assignment, words
from detlab.files import SetupError, replacing

MAX_BYTES = 20_000_000
EXPORT = (
    "Give the CSV file from Canvas's Grades > Export, "
    'or from "Download grading worksheet" in the Moodle assignment.'
)
LOGINS = {"sis user id", "sis login id", "integration id", "id number", "username"}
CANVAS_ASSIGNMENT = re.compile(r"(?s)(.*?)\s*\((\d+)\)")  # "PS7 (4021)"
PARTICIPANT = re.compile(r"\D+(\d+)")  # "Participant 12", in any language

Rows = list[list[str]]


def as_text(value: str) -> str:
    """`value`, with a quote in front if a spreadsheet would run it as a formula."""
    return f"'{value}" if re.match(r"[\t\r\n]|\s*[=+\-@＝＋－＠]", value) else value


@dataclass(frozen=True)
class Unmatched:
    not_in_sheet: list[str]  # submissions that match no student, or not just one
    without_submission: list[str]


class _Student(NamedTuple):
    row: int
    lms_id: str
    name: str
    logins: list[str]
    identifier: str = ""  # Moodle's "Participant 12", which names anonymous files

    def aliases(self) -> set[str]:
        """What a file might be called after this student, without spaces or punctuation."""
        name = words(self.name)
        either_order = {"".join(name[i:] + name[:i]) for i in range(len(name))}
        logins = [form for login in self.logins for form in (login, login.partition("@")[0])]
        return (either_order | {"".join(words(login)) for login in logins}) - {""}


@dataclass(frozen=True)
class Sheet:
    path: Path
    assignment: str
    lms: str  # "canvas" or "moodle"
    rows: Rows  # from the header on
    index: int  # of the column to fill in
    maximum: float | None  # what full marks are worth; with 0, totals are not scaled
    students: list[_Student]

    @property
    def column(self) -> str:
        """The heading of the column to fill in."""
        return self.rows[0][self.index]

    @classmethod
    def read(cls, path: Path, assignment: str, column: str | None = None) -> "Sheet":
        """Raises SetupError for anything that would keep the sheet from being filled in."""
        try:
            rows = _table(path)
            if _is_canvas(rows):
                sheet = _canvas(path, rows, assignment, column)
            else:
                sheet = _moodle(path, rows, assignment, column)
        except (OSError, csv.Error) as error:
            raise SetupError(f"{path} cannot be read ({error}). {EXPORT}") from None
        if not sheet.students:
            raise SetupError(f"{path} lists no students. {EXPORT}")
        return sheet

    def fill(
        self, totals: list[tuple[Submission, float | None]], out_of: float, destination: Path
    ) -> Unmatched:
        """Write a copy with the totals in it. None leaves a cell as it is, and so does "EX"."""
        if destination.resolve() == self.path.resolve():
            raise SetupError(f"{self.path} would be overwritten. Move it out of the results.")
        matches = self._match([submission for submission, _ in totals])
        rows = [list(row) for row in self.rows]
        for (_, total), student in zip(totals, matches, strict=True):
            if student is None or total is None or not math.isfinite(total):
                continue
            if rows[student.row][self.index].strip().upper() not in ("EX", "EXCUSED"):
                points = total * self.maximum / out_of if self.maximum else total
                # Both systems read a decimal point in every language.
                rows[student.row][self.index] = f"{points:.2f}"
        with (
            replacing(destination) as partial,
            partial.open("w", encoding="utf-8", newline="") as f,
        ):
            csv.writer(f).writerows(rows)
        return Unmatched(
            [s.student for (s, _), student in zip(totals, matches, strict=True) if not student],
            [
                f"{student.name} ({student.lms_id})" if student.lms_id else student.name
                for student in self.students
                if student not in matches and student.name not in ("Student, Test", "Test Student")
            ],
        )

    def _match(self, submissions: list[Submission]) -> list[_Student | None]:
        """Each submission's student, where neither of the two has another match."""
        aliases = [student.aliases() for student in self.students]
        found = []
        for submission in submissions:
            if submission.lms:
                fits = [student for student in self.students if self._same(submission, student)]
            else:
                short = without_assignment(submission.student, self.assignment)
                names = {"".join(words(submission.student)), "".join(short)}
                fits = [s for s, known in zip(self.students, aliases, strict=True) if names & known]
            found.append(fits[0] if len(fits) == 1 else None)
        claims = Counter(student.row for student in found if student)
        return [student if student and claims[student.row] == 1 else None for student in found]

    def _same(self, submission: Submission, student: _Student) -> bool:
        if (submission.lms, submission.lms_id) != (self.lms, student.lms_id):
            return False
        # Moodle numbers groups as it does participants, so part of the name must agree too.
        known = words(f"{student.name} {student.identifier}")
        return self.lms == "canvas" or bool(set(words(submission.student)[:-1]) & set(known))


def _table(path: Path) -> Rows:
    """The rows from the header on, all of one length, without empty rows or columns."""
    if path.stat().st_size > MAX_BYTES:
        raise SetupError(f"{path} is past the limit of {MAX_BYTES // 1_000_000} MB. {EXPORT}")
    data = path.read_bytes()
    if data.startswith((b"PK", b"\xd0\xcf")):
        raise SetupError(f'{path} is a workbook or a zip. Save the sheet as "CSV UTF-8".')
    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    csv.field_size_limit(MAX_BYTES)  # Moodle puts whole online texts in one cell
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        rows = [row for row in reader if "".join(row).strip()]
        for start in range(min(len(rows), 20)):
            top = [[cell for cell in row if cell.strip()] for row in rows[start : start + 2]]
            if _is_canvas(top) or _is_moodle(top):
                return _rectangle(path, rows[start:])
    raise SetupError(f"{path} is not a Canvas gradebook or a Moodle worksheet. {EXPORT}")


def _rectangle(path: Path, rows: Rows) -> Rows:
    headed = [index for index, heading in enumerate(rows[0]) if heading.strip()]
    for row in rows:
        if "".join(row[headed[-1] + 1 :]).strip():
            raise SetupError(
                f"{path}: the row that starts {row[0]!r} has more cells than the header. {EXPORT}"
            )
    return [[row[index] if index < len(row) else "" for index in headed] for row in rows]


def _headings(rows: Rows) -> list[str]:
    return [" ".join(words(heading)) for heading in rows[0]]


def _number(text: str) -> float | None:
    """Reads 100, 100.00, 100,00 and 1,000.00, but not the ambiguous 1,000."""
    text = text.strip()
    if re.fullmatch(r"\d+([.,]\d+)?", text) and not re.fullmatch(r"\d[.,]\d{3}", text):
        return float(text.replace(",", "."))
    if re.fullmatch(r"\d+\D\d{3}[.,]\d\d", text):
        return int(re.sub(r"\D", "", text)) / 100
    return None


def _one_column(path: Path, rows: Rows, fits: list[int], among: list[int], wanted: str) -> int:
    if len(fits) != 1:
        choices = ", ".join(repr(rows[0][index]) for index in fits or among)
        raise SetupError(
            f"{path} has {'several columns' if fits else 'no column'} for {wanted!r}. "
            + (f"Choose one with --column: {choices}." if choices else "Export it again.")
        )
    return fits[0]


# Canvas


def _is_canvas(rows: Rows) -> bool:
    headings = set(_headings(rows))
    return "id" in headings and bool(headings & {"student", "lastname"})


def _canvas_column(path: Path, rows: Rows, assignment: str, column: str | None) -> int:
    """The column that `column` names by heading, title or id, or else the assignment's."""
    headings = (CANVAS_ASSIGNMENT.fullmatch(heading.strip()) for heading in rows[0])
    titled = {index: match for index, match in enumerate(headings) if match}
    wanted = words(column or assignment)
    fits = [i for i, match in titled.items() if wanted in map(words, match.group(0, 1, 2))]
    if not fits and not column:
        # "ps7" can stand anywhere in a title, but "evaluation" is not "Course evaluation".
        fits = [
            index
            for index, match in titled.items()
            if mentions(match[1], assignment)
            and (wanted[-1].isdigit() or words(match[1])[0] == wanted[0])
        ]
    return _one_column(path, rows, fits, list(titled), column or assignment)


def _canvas(path: Path, rows: Rows, assignment: str, column: str | None) -> Sheet:
    index = _canvas_column(path, rows, assignment, column)
    headings = _headings(rows)
    maximum, students = None, []
    for number, row in enumerate(rows[1:], start=1):
        cells = dict(zip(headings, map(str.strip, row), strict=True))
        cells["id"] = re.sub(r"[.,]00?$", "", cells["id"])  # pandas saves 11 as 11.0
        name = ", ".join(
            cells[key] for key in ("lastname", "firstname", "student") if cells.get(key)
        )
        logins = [cells[key] for key in cells if key in LOGINS or key == "id"]
        if name.casefold() == "points possible" and not cells["id"]:
            maximum = _number(row[index])
        elif not re.fullmatch(r"\d*", cells["id"]):
            raise SetupError(f"{path}: the ID of {name!r} is {cells['id']!r}. Export it again.")
        elif any(logins):
            students.append(_Student(number, cells["id"], name, logins))
    if students and maximum is None:
        raise SetupError(
            f"{path} has no clear Points Possible for {rows[0][index]!r}. Keep that row of "
            "Canvas's export, with a plain number such as 100.00 in this column."
        )
    return Sheet(path, assignment, "canvas", rows, index, maximum, students)


# Moodle. Its headings are in the instructor's language, but its layout is the same in all.


def _is_moodle(rows: Rows) -> bool:
    if {"identifier", "grade"} <= set(_headings(rows)):
        return True
    if len(rows) < 2 or len(rows[0]) < 5 or any(re.search(r"\d", cell) for cell in rows[0][:2]):
        return False
    return bool(rows[1] and PARTICIPANT.fullmatch(rows[1][0].strip()))


def _moodle_column(path: Path, rows: Rows, body: Rows, column: str | None) -> int:
    headings = _headings(rows)
    wanted = " ".join(words(column or "Grade"))
    fits = [index for index, heading in enumerate(headings) if heading == wanted]
    if not fits and not column:
        # The grade comes just before its maximum: one number for everybody, followed by words.
        numbers = [{_number(row[index]) for row in body} for index in range(len(headings))]
        fits = [
            index
            for index in range(1, len(headings) - 2)
            if len(numbers[index + 1]) == 1
            and all(numbers[index + 1])
            and numbers[index + 2] == {None}
            and all(not row[index].strip() or _number(row[index]) is not None for row in body)
        ]
    return _one_column(path, rows, fits, list(range(1, len(headings))), column or "Grade")


def _moodle(path: Path, rows: Rows, assignment: str, column: str | None) -> Sheet:
    headings = _headings(rows)
    first = headings.index("identifier") if "identifier" in headings else 0
    listed = {
        number: match
        for number, row in enumerate(rows)
        if number and (match := PARTICIPANT.fullmatch(row[first].strip()))
    }
    body = [rows[number] for number in listed]
    index = _moodle_column(path, rows, body, column)
    after = headings.index("maximum grade") if "maximum grade" in headings else index + 1
    maxima = {_number(row[after]) if after < len(row) else None for row in body}
    if len(maxima) > 1 or not all(maxima):
        raise SetupError(
            f"{path} does not give one maximum grade beside {rows[0][index]!r}. Set the "
            'assignment\'s grade type to "Point", and download the worksheet again.'
        )
    names = headings.index("full name") if "full name" in headings else first + 1
    # With anonymous marking there are no names, and the status comes second.
    anonymous = "full name" not in headings and (index <= 2 or "identifier" in headings)
    students = []
    for number, match in listed.items():
        row = rows[number]
        logins = [row[i] for i in range(index) if headings[i] in LOGINS or "@" in row[i]]
        name = match[0] if anonymous else row[names].strip()
        students.append(_Student(number, match[1], name, logins, match[0]))
    return Sheet(path, assignment, "moodle", rows, index, next(iter(maxima), None), students)
