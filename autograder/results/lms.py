"""A Canvas gradebook or a Moodle grading worksheet: who is in it, and its copy with our grades."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from autograder.results.tables import Rows, number_in, read_table
from autograder.submissions.names import mentions, words
from detlab.files import SetupError

EXPORT = (
    "Give the CSV file from Canvas's Grades > Export, "
    'or from "Download grading worksheet" in the Moodle assignment.'
)
LOGINS = {"sis user id", "sis login id", "integration id", "id number", "username"}
CANVAS_ASSIGNMENT = re.compile(r"(?s)(.*?)\s*\((\d+)\)")  # "PS7 (4021)"
PARTICIPANT = re.compile(r"\D+(\d+)")  # "Participant 12", in any language
# Moodle's status, as in "Submitted for grading - 2 days late".
LATE = re.compile(r"(?i)\d.*\b(late|spät|verspätet|retard|tarde|después|ritardo|laat|atras\w+)\b")


@dataclass(frozen=True)
class Person:
    row: int
    id: str  # Canvas's user id, or Moodle's participant number
    name: str
    logins: list[str]
    identifier: str = ""  # Moodle's "Participant 12", which names anonymous files
    group: str = ""
    late: bool = False

    @property
    def is_real(self) -> bool:
        return self.name not in ("Student, Test", "Test Student")


@dataclass(frozen=True)
class Sheet:
    lms: str  # "canvas" or "moodle"
    rows: Rows  # from the header on
    index: int  # of the column to fill in
    maximum: float | None  # what full marks are worth; with 0, totals are not scaled
    people: list[Person]

    @property
    def column(self) -> str:
        """The heading of the column to fill in."""
        return self.rows[0][self.index]

    @classmethod
    def read(cls, path: Path, assignment: str, column: str | None = None) -> "Sheet":
        """Raises SetupError for anything that would keep the sheet from being filled in."""
        table = read_table(path, lambda top: _is_canvas(top) or _is_moodle(top))
        if table is None:
            raise SetupError(f"{path} is not a Canvas gradebook or a Moodle worksheet. {EXPORT}")
        rows = list(table.values())
        sheet = (
            _canvas(path, rows, assignment, column)
            if _is_canvas(rows)
            else _moodle(path, rows, column)
        )
        if not sheet.people:
            raise SetupError(f"{path} lists no students. {EXPORT}")
        return sheet

    def filled(self, totals: Mapping[str, float], out_of: float) -> Rows:
        """A copy with the totals, which are by id. Other cells stay as they are, as does "EX"."""
        rows = [list(row) for row in self.rows]
        for person in self.people:
            excused = rows[person.row][self.index].strip().upper() in ("EX", "EXCUSED")
            if person.id in totals and not excused:
                scale = self.maximum / out_of if self.maximum and out_of else 1
                # Both systems read a decimal point in every language.
                rows[person.row][self.index] = f"{totals[person.id] * scale:.2f}"
        return rows


def _headings(rows: Rows) -> list[str]:
    return [" ".join(words(heading)) for heading in rows[0]]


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
    maximum, people = None, []
    for number, row in enumerate(rows[1:], start=1):
        cells = dict(zip(headings, map(str.strip, row), strict=True))
        cells["id"] = re.sub(r"[.,]00?$", "", cells["id"])  # pandas saves 11 as 11.0
        name = ", ".join(
            cells[key] for key in ("lastname", "firstname", "student") if cells.get(key)
        )
        logins = [cells[key] for key in cells if (key in LOGINS or key == "id") and cells[key]]
        if words(name) == ["points", "possible"] and not cells["id"]:
            maximum = number_in(row[index])
        elif not re.fullmatch(r"\d*", cells["id"]):
            raise SetupError(f"{path}: the ID of {name!r} is {cells['id']!r}. Export it again.")
        elif logins:
            people.append(Person(number, cells["id"] or logins[0], name, logins))
    if people and maximum is None:
        raise SetupError(
            f"{path} has no clear Points Possible for {rows[0][index]!r}. Keep that row of "
            "Canvas's export, with a plain number such as 100.00 in this column."
        )
    # Canvas's import sets every column that it finds, so keep only those that name the student.
    first = next(i for i, h in enumerate(rows[0]) if CANVAS_ASSIGNMENT.fullmatch(h.strip()))
    naming = LOGINS | {"student", "lastname", "firstname", "id", "section"}
    kept = [i for i, h in enumerate(headings) if h in naming or (i < first and h != "notes")]
    rows = [[row[i] for i in [*kept, index]] for row in rows]
    return Sheet("canvas", rows, len(kept), maximum, people)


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
        numbers = [{number_in(row[index]) for row in body} for index in range(len(headings))]
        fits = [
            index
            for index in range(1, len(headings) - 2)
            if len(numbers[index + 1]) == 1
            and all(numbers[index + 1])
            and numbers[index + 2] == {None}
            and all(not row[index].strip() or number_in(row[index]) is not None for row in body)
        ]
    return _one_column(path, rows, fits, list(range(1, len(headings))), column or "Grade")


def _moodle(path: Path, rows: Rows, column: str | None) -> Sheet:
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
    maxima = {number_in(row[after]) if after < len(row) else None for row in body}
    if len(maxima) > 1 or not all(maxima):
        raise SetupError(
            f"{path} does not give one maximum grade beside {rows[0][index]!r}. Set the "
            'assignment\'s grade type to "Point", and download the worksheet again.'
        )
    names = headings.index("full name") if "full name" in headings else first + 1
    # With anonymous marking there are no names, and the status comes second.
    anonymous = "full name" not in headings and (index <= 2 or "identifier" in headings)
    people = []
    for number, match in listed.items():
        row = rows[number]
        logins = [row[i] for i in range(index) if headings[i] in LOGINS or "@" in row[i]]
        name = match[0] if anonymous else row[names].strip() or match[0]
        group = row[headings.index("group")].strip() if "group" in headings else ""
        late = any(LATE.search(cell) for cell in row[names:index] if cell not in logins)
        people.append(Person(number, match[1], name, logins, match[0], group, late))
    return Sheet("moodle", rows, index, next(iter(maxima), None), people)
