"""What a results folder remembers, and how that is stored. Every output is made from this."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from autograder.submissions.names import LmsName
from detlab.files import SetupError, replacing

FORMAT = 2
RESTORE = "Put back a copy of it."
T = TypeVar("T")


@dataclass
class Scheme:
    """The assignment, as far as marks and pages need it."""

    name: str
    title: str
    points: dict[str, float]  # by the id of every graded cell
    written: list[str]  # those that are graded by hand
    result_id: str | None
    result_name: str
    notice: str  # what every output must say about the data
    course: str  # the text of course.toml
    tests: str  # changes with the tests, the data and the pass mark
    course_place: str = ""  # a digest of where that file was, or would have been

    @property
    def out_of(self) -> float:
        return sum(self.points.values())


@dataclass
class Attempt:
    """One file that a student handed in."""

    file: str  # as the student named it
    digest: str  # of its bytes, which are kept in files/
    received: str
    lms: str = ""  # the kind of download that it came in
    order: int = 0  # higher is later, among the files of that kind; 0 if that is not known
    late: bool = False
    by_staff: bool = False  # staff said whose it is
    notes: list[str] = field(default_factory=list)
    partners: list[str] = field(default_factory=list)  # if it is joint work: everyone's keys
    rivals: int = 0  # other notebooks that came with it
    refusal: tuple[str, str] | None = None  # a status and a message, if it is not a notebook
    report: str = ""  # the name of its report
    tests: str = ""  # those that made the report
    error: str = ""  # why the grader failed on it in the last run
    withdrawn: bool = False
    total: float | None = None  # the last that it gave
    migrated: bool = False  # format 1 kept only the notebook's text

    def is_same(self, other: "Attempt") -> bool:
        """The same bytes in a new Canvas upload are a new attempt, which may be late."""
        uploads_differ = self.lms == other.lms == "canvas" and self.order != other.order
        return self.digest == other.digest and not uploads_differ


@dataclass
class Basis:
    """What a marker had in front of them."""

    file: str = ""  # an attempt's digest
    answer: str = ""  # a digest of the one answer
    share: float | None = None  # of the points, that the tests gave it


@dataclass
class Mark:
    """What staff decided on one exercise."""

    points: float | None = None
    out_of: float = 0  # at that time; the points keep their proportion if this changes
    extra_credit: float | None = None
    basis: Basis | None = None  # on which the points were set or accepted
    comment: str = ""
    comment_basis: Basis = field(default_factory=Basis)
    comment_date: str = ""


@dataclass
class Record:
    """One student."""

    key: str  # safe as a file's name, in a URL and as an nbgrader student id
    student: str  # as in grades.csv
    lms: LmsName | None = None  # of their latest file in a download
    person: str = ""  # their id in the sheet, after its kind: "canvas 101"
    attempts: list[Attempt] = field(default_factory=list)  # the latest comes last
    places: dict[str, str] = field(default_factory=dict)  # the digest last found at each path
    marks: dict[str, Mark] = field(default_factory=dict)  # by exercise; "" is the whole work
    penalty: float = 0  # in points
    penalty_percent: float = 0
    accepted: list[str] = field(default_factory=list)  # warnings that staff have dealt with
    total: float | None = None  # as last announced
    causes: dict[str, str] = field(default_factory=dict)  # what that total depended on
    history: list[str] = field(default_factory=list)  # every change of the total
    in_formgrader: str = ""  # a digest of what its notebook there was made from


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="microseconds")


def digest_of(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:20]


def write(path: Path, content: str | bytes) -> None:
    """Replace the file in one step, unless it has this content already."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if not (path.is_file() and path.read_bytes() == data):
        with replacing(path) as partial:
            partial.write_bytes(data)


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def store(path: Path, value: Any) -> None:
    fields = _adapter(type(value)).dump_python(value)
    write(path, json.dumps({"format": FORMAT, **fields}))


def stored_fields(path: Path, advice: str = RESTORE) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
        later = fields["format"] > FORMAT
    except (ValueError, LookupError, TypeError):
        raise SetupError(f"{path} is damaged. {advice}") from None
    if later:
        raise SetupError(f"{path} was written by a later version of PS7. Upgrade to read it.")
    return fields


def restore(path: Path, kind: type[T], advice: str = RESTORE) -> T:
    try:
        return _adapter(kind).validate_python(stored_fields(path, advice))
    except ValueError:
        raise SetupError(f"{path} is damaged. {advice}") from None
