"""Find who handed in what, in a notebook, a folder, or a Canvas or Moodle zip.

docs/submissions.md has the rules. A layout is decided once, for the whole class.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nbformat import NotebookNode

from autograder.submissions import notebook_file
from autograder.submissions.listing import File, list_files
from autograder.submissions.names import (
    LmsName,
    mentions,
    names_nobody,
    stem,
    telling_words,
    words,
)
from autograder.submissions.notebook_file import ADVICE, Unreadable
from detlab.files import SetupError

INSTRUCTORS_OWN = re.compile(r"(?i).*(\.(csv|tsv|xlsx?|ods|md|txt|json|ya?ml|log)|_helpers\.py)")
RULE = "named after the assignment, then the latest upload, copy number and modification time"

Known = Callable[[str], bool]  # whether a name is that of a student who is known already


@dataclass(frozen=True)
class Submission:
    """One student's work."""

    student: str
    file: str  # the name of the chosen file, as the student gave it
    lms: LmsName | None  # that file's name in a download
    notes: tuple[str, ...]
    attempts: int  # how many notebooks there were to choose from
    chosen: File
    unclear: bool = False  # its folder may hold several students' work

    def read(self) -> NotebookNode:
        """The cleaned notebook. Raises Unreadable."""
        return notebook_file.read_notebook(self.chosen.read_bytes(), self.file)


class Upload(NamedTuple):
    file: File
    name: str  # as the student named it
    lms: LmsName | None = None


class Entry(NamedTuple):
    """A file or a folder at the level where students lie side by side."""

    name: str
    files: list[File]  # their paths start with that name
    section: str = ""  # the folder that it lies in
    unclear: bool = False  # it could be one student's, or hold several

    @property
    def is_folder(self) -> bool:
        first = self.files[0]
        return not self.name.lower().endswith(".zip") and (
            first.parts[1:] != () or first.path.is_dir()
        )

    @property
    def student(self) -> str:
        return self.name if self.is_folder else stem(self.name)

    @property
    def competes(self) -> bool:
        return any(file.competes for file in self.files)

    def inside(self) -> "list[Entry]":
        files = [replace(file, parts=file.parts[1:]) for file in self.files if file.parts[1:]]
        return _entries(files, self.student)


def collect(
    source: Path, assignment: str, exclude: Path | None = None, known: Known = lambda _: False
) -> list[Submission]:
    """One submission for each student in `source`, sorted by student, leaving out `exclude`."""
    entries = _without_sections(_entries(list_files(source, exclude)), assignment, known)
    if not entries:
        raise SetupError(
            f"{source} holds no submissions. Give a notebook, a folder of them, "
            "or the zip that Canvas or Moodle downloads."
        )
    from_lms = _lms_names(entries, assignment, known)
    in_sections = Counter(student for student, _ in {(e.student, e.section) for e in entries})
    by_student: dict[tuple[str, str], list[Upload]] = defaultdict(list)
    for entry in entries:
        if lms := from_lms.get(entry.name):
            by_student[lms.student, lms.lms] += [_lms_upload(file, lms) for file in entry.files]
            continue
        section = f"{entry.section}/" if in_sections[entry.student] > 1 and entry.section else ""
        for file in entry.files:
            name = "/".join(file.parts[entry.is_folder :]) or entry.name
            by_student[section + entry.student, ""].append(Upload(file, name))
    found = [_choose(key[0], by_student[key], assignment) for key in sorted(by_student)]
    unclear = {entry.student for entry in entries if entry.unclear}
    return [replace(s, unclear=s.student.split("/")[-1] in unclear) for s in found]


def one_students_files(folder: Path, assignment: str) -> Submission:
    """The file to grade, where all that `folder` holds is one student's. Raises Unreadable."""
    uploads = [Upload(file, "/".join(file.parts)) for file in list_files(folder)]
    if not uploads:
        raise Unreadable("empty", f"No file was handed in. {ADVICE}")
    return _choose(folder.name, uploads, assignment)


def _entries(files: list[File], section: str = "") -> list[Entry]:
    """The files by the first part of their path, less the instructor's own."""
    by_name = defaultdict(list)
    for file in files:
        name, *below = file.parts
        if file.competes or below or LmsName.parse(name) or not INSTRUCTORS_OWN.fullmatch(name):
            by_name[name].append(file)
    return [Entry(name, files, section) for name, files in by_name.items()]


# Is it a download of Canvas or Moodle?


def _lms_names(entries: list[Entry], assignment: str, known: Known) -> dict[str, LmsName]:
    """Moodle's names are unmistakable. `hw_3_1001_ada` only looks like one of Canvas's."""
    parsed = {entry.name: lms for entry in entries if (lms := LmsName.parse(entry.name))}
    students = defaultdict(list)
    for lms in parsed.values():
        if lms.lms == "canvas":
            students[lms.name, lms.id].append(lms)
    names, ids = Counter(name for name, _ in students), Counter(id for _, id in students)

    def convinces(lms: LmsName) -> bool:
        is_date = re.fullmatch(r"(19|20)\d\d", lms.id) and 0 < lms.upload <= 31
        if is_date or words(lms.student)[: len(words(assignment))] == words(assignment):
            return False
        distinct = len(students) > 1 and names[lms.name] == ids[lms.id] == 1
        file = (lms.as_group() or lms).file
        marked = lms.late or lms.typed or not lms.name
        return distinct or marked or names_nobody(stem(file), assignment) or known(lms.student)

    if 2 * sum(any(map(convinces, files)) for files in students.values()) > len(students):
        return parsed
    return {name: lms for name, lms in parsed.items() if lms.lms == "moodle"}


def _lms_upload(file: File, lms: LmsName) -> Upload:
    if lms.typed:
        refusal = ("not_a_notebook", f"This is a link or typed text, not a file. {ADVICE}")
        file = replace(file, competes=False, refusal=refusal)
    return Upload(file, "/".join(filter(None, [lms.file, *file.parts[1:]])) or file.parts[0], lms)


# Is a folder one student's, or does it hold several students?


def _without_sections(entries: list[Entry], assignment: str, known: Known) -> list[Entry]:
    """The entries, with each folder of several students replaced by what it holds."""
    from_lms = _lms_names(entries, assignment, known)
    holders = [e for e in entries if e.name not in from_lms and e.files[-1].parts[1:]]
    holders = [entry for entry in holders if not known(entry.student)]
    verdicts = {e.name: _holds_several(e, assignment, known) for e in holders if e.competes}
    sections = {name for name, several in verdicts.items() if several}
    unclear = {name for name, several in verdicts.items() if several is None}
    if len(entries) == len(holders) == 1:
        if names_nobody(entries[0].student, assignment) or _wraps(entries[0], assignment):
            sections.add(entries[0].name)
    elif unclear and unclear | sections == verdicts.keys() and len(holders) == len(entries):
        inside = Counter(below.name for entry in holders for below in entry.inside())
        if sum(count == 1 for count in inside.values()) > len(inside) / 2:
            sections |= unclear
        else:  # everyone has used the same few names
            unclear = set()
    found = [e._replace(unclear=e.name in unclear) for e in entries if e.name not in sections]
    for entry in entries:
        if entry.name in sections:
            found += _without_sections(entry.inside(), assignment, known)
    return found


def _holds_several(entry: Entry, assignment: str, known: Known) -> bool | None:
    """None if only its neighbours can tell: `a/b.ipynb` and `a/c.ipynb` could be either."""
    inside = [below for below in entry.inside() if below.competes]
    from_lms = _lms_names(inside, assignment, known)
    if from_lms or sum(known(below.student) for below in inside) > 1:
        return True
    if len(inside) == 1:
        return _holds_several(inside[0], assignment, known)
    names = [set(telling_words(below.student, assignment)) for below in inside]
    others = {frozenset(name) for name in names if name and not name & set(words(entry.student))}
    return None if len(others) > 1 and 2 * len(others) > len(names) else False


def _wraps(entry: Entry, assignment: str) -> bool:
    """Whether a lone folder is only a wrapper, as `week 9` is around `ada.ipynb`."""
    inside = [below for below in entry.inside() if below.competes]
    if len(inside) == 1 and inside[0].is_folder and names_nobody(inside[0].name, assignment):
        return _wraps(inside[0], assignment)
    names = [set(telling_words(below.student, assignment)) for below in inside]
    return 2 * sum(bool(name - set(words(entry.student))) for name in names) > len(names)


# Choosing each student's file


def _precedence(upload: Upload, assignment: str) -> tuple[object, ...]:
    """The highest is graded. Whether a notebook can be read plays no part."""
    name = PurePosixPath(upload.name)
    copy = re.search(r"(?i)(?:\(|-|[ _]v|-?Copy)(\d{1,2})\)?$", stem(name.name))
    return (
        upload.file.competes,
        not name.name.endswith("_helpers.py"),
        upload.file.competes or name.suffix.lower() in notebook_file.EXPORT_SUFFIXES,
        mentions(name.name, assignment),
        upload.lms.upload if upload.lms else 0,
        int(copy[1]) if copy else 0,
        upload.file.modified,
        -len(upload.name),
        upload.name,
    )


def _choose(student: str, uploads: list[Upload], assignment: str) -> Submission:
    chosen, *others = sorted(uploads, key=lambda u: _precedence(u, assignment), reverse=True)
    rivals = [upload.name for upload in others if upload.file.competes]
    notes = []
    if rivals:
        passed_over = ", ".join(rivals[:5]) + (", ..." if rivals[5:] else "")
        notes.append(
            f"{len(rivals) + 1} notebooks were handed in. Chose {chosen.name} over {passed_over}. "
            f"The rule: {RULE}."
        )
    return Submission(student, chosen.name, chosen.lms, tuple(notes), len(rivals) + 1, chosen.file)
