"""Find who handed in what, in a notebook, a folder, or a Canvas or Moodle zip.

Nothing is unpacked. A submission remembers where its file is, and reads it when asked.
"""

import hashlib
import io
import re
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from nbformat import NotebookNode

from autograder.submissions import notebook_file
from autograder.submissions.notebook_file import ADVICE, Unreadable
from detlab.files import SetupError

MAX_FILES = 50_000
MAX_FILES_IN_OWN_ZIP = 2_000

CANVAS = re.compile(
    r"(?:(?P<name>\w*?)_)??(?P<late>LATE_)?(?P<id>anon_[A-Za-z0-9]+|(?<=_)[1-9]\d*)_"
    r"(?:(?P<upload>\d+)_(?P<file>.+)|(?P<typed>text|link)\.html)"
)
MOODLE = re.compile(
    r"(?P<name>.*?)_(?P<id>\d+)_assignsubmission_(?:file|(?P<typed>[a-z]+))_?(?P<file>.*)"
)
CLUTTER = re.compile(r"\..*|~\$.*|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini")
INSTRUCTORS_OWN = re.compile(r"(?i).*(\.(csv|tsv|xlsx?|ods|md|txt|json|ya?ml|log)|_helpers\.py)")
SAFE_KEY = re.compile(r"(?!(?i:con|prn|aux|nul|com\d|lpt\d)$)[A-Za-z0-9_][A-Za-z0-9_-]{0,99}")
READ_ERRORS = (OSError, EOFError, ValueError, RuntimeError, BadZipFile, zlib.error)
RULE = "named after the assignment, then the latest upload, copy number and modification time"


@dataclass(frozen=True)
class _File:
    parts: tuple[str, ...]  # its path below the source, through any zips
    path: Path  # the file on disk that is it or holds it
    members: tuple[tuple[str, int], ...] = ()  # its name and offset in each zip on the way
    modified: tuple[int, ...] = ()
    competes: bool = False  # it is a notebook, or may hide one
    refusal: tuple[str, str] | None = None  # a status and a message, if known without reading

    def read_bytes(self) -> bytes:
        if self.refusal:
            raise Unreadable(*self.refusal)
        try:
            if not self.members:
                notebook_file.check_size(self.path.stat().st_size)
                return self.path.read_bytes()
            data = _unzip(self.path, self.members[0])
            return _unzip(io.BytesIO(data), self.members[1]) if self.members[1:] else data
        except READ_ERRORS as error:
            raise Unreadable("corrupt", f"The file cannot be read ({error}). {ADVICE}") from None


@dataclass(frozen=True)
class Submission:
    """One student's work. docs/submissions.md has the rules for each field."""

    student: str
    key: str  # safe as a folder name, in a URL and as an nbgrader student id
    lms_id: str | None
    file: str
    late: bool
    notes: tuple[str, ...]
    attempts: int
    lms: str | None  # "canvas" or "moodle": whose id `lms_id` is
    _chosen: _File

    def read(self) -> NotebookNode:
        """The cleaned notebook. Raises Unreadable."""
        return notebook_file.read_notebook(self._chosen.read_bytes(), self.file)


class _Upload(NamedTuple):
    """A file, and what its path says about it."""

    file: _File
    student: str
    name: str  # as the student named it
    lms: str | None = None
    lms_id: str | None = None
    late: bool = False
    number: int = 0  # Canvas numbers uploads as they arrive


def collect(source: Path, assignment: str, exclude: Path | None = None) -> list[Submission]:
    """One submission for each student in `source`, sorted by student, leaving out `exclude`."""
    files = _without_wrappers(_list_source(source, exclude), assignment)
    by_student = defaultdict(list)
    for upload in _uploads(files):
        by_student[upload.lms, upload.lms_id or upload.student].append(upload)
    if not by_student:
        raise SetupError(
            f"{source} holds no submissions. Give a notebook, a folder of them, "
            "or the zip that Canvas or Moodle downloads."
        )
    submissions = [_choose(uploads, assignment) for uploads in by_student.values()]
    return sorted(_with_unique_keys(submissions), key=lambda s: (s.student, s.key))


def one_students_files(folder: Path, assignment: str) -> Submission:
    """The file to grade, where all that `folder` holds is one student's. Raises Unreadable."""
    uploads = [_Upload(f, folder.name, "/".join(f.parts)) for f in _list_source(folder, None)]
    if not uploads:
        raise Unreadable("empty", f"No file was handed in. {ADVICE}")
    return _choose(uploads, assignment)


def words(text: str) -> list[str]:
    """Runs of letters and runs of digits, in lower case and without accents."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return re.findall(r"[^\W\d_]+|\d+", re.sub("[\u0300-\u036f]", "", letters))


def without_assignment(text: str, assignment: str) -> list[str]:
    """The words of `text` apart from the assignment's name, spelled "ps7", "PS 7" or "ps_7"."""
    return f" {' '.join(words(text))} ".replace(f" {' '.join(words(assignment))} ", " ").split()


def mentions(text: str, assignment: str) -> bool:
    return without_assignment(text, assignment) != words(text)


# Listing the files


def _list_source(source: Path, exclude: Path | None) -> list[_File]:
    path, results = source.resolve(), exclude and exclude.resolve()
    if path == results:
        raise SetupError(f"{source} holds the submissions. Choose another folder for the results.")
    try:
        if path.is_dir():
            return _with_own_zips(_walk(path, (), results), source)
        if not path.is_file():
            raise SetupError(f"{source} is not a file or a folder. Check the path.")
        if source.suffix.lower() != ".zip":
            return [_on_disk(path, (source.name,))]
        with ZipFile(path) as archive:
            return _with_own_zips(_members(archive, _File((), path)), source)
    except READ_ERRORS as error:
        raise SetupError(f"{source} cannot be read ({error}). Download it again.") from None


def _is_clutter(name: str) -> bool:
    # A student with a single name is often registered with "." as the other.
    return bool(CLUTTER.fullmatch(name)) and not (name.startswith(". ") and MOODLE.fullmatch(name))


def _competes(name: str, opener: Callable[[], IO[bytes]]) -> bool:
    if name.lower().endswith((".ipynb", ".ipynb.txt", ".ipynb.json", ".zip")):
        return True
    with suppress(Unreadable, *READ_ERRORS), opener() as stream:
        return notebook_file.looks_like_notebook(stream.read(notebook_file.HEAD_BYTES))
    return False


def _on_disk(path: Path, parts: tuple[str, ...]) -> _File:
    if path.is_symlink() or not path.is_file():
        refusal = ("not_a_notebook", "This is a link, which is never followed. Copy the file in.")
        return _File(parts, path, competes=path.suffix == ".ipynb", refusal=refusal)
    modified = datetime.fromtimestamp(path.stat().st_mtime).timetuple()[:6]
    return _File(parts, path, (), modified, _competes(parts[-1], lambda: path.open("rb")))


def _walk(folder: Path, parts: tuple[str, ...], exclude: Path | None) -> Iterator[_File]:
    paths = [path for path in sorted(folder.iterdir()) if not _is_clutter(path.name)]
    if parts and not paths:
        yield _File(parts, folder, refusal=("empty", f"The folder is empty. {ADVICE}"))
    for path in paths:
        name = path.name.encode(errors="replace").decode()
        if path.is_symlink() or not path.is_dir():
            yield _on_disk(path, (*parts, name))
        elif path != exclude:
            yield from _walk(path, (*parts, name), exclude)


def _members(archive: ZipFile, holder: _File) -> Iterator[_File]:
    for info in archive.infolist():
        name = info.filename
        with suppress(UnicodeError):  # macOS writes names in UTF-8 without saying so
            name = name.encode("cp437").decode()
        parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]
        if parts and not name.endswith(("/", "\\")) and not any(map(_is_clutter, parts)):
            members = (*holder.members, (info.filename, info.header_offset))
            competes = _competes(parts[-1], partial(_open_member, archive, info))
            yield _File((*holder.parts, *parts), holder.path, members, info.date_time, competes)


def _open_member(archive: ZipFile, info: ZipInfo) -> IO[bytes]:
    notebook_file.check_size(info.file_size)
    if info.flag_bits & 1:
        raise BadZipFile("the zip has a password")
    if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile cannot bound the others
        raise BadZipFile("the zip uses an unusual compression method")
    return archive.open(info)


def _unzip(holder: Path | IO[bytes], member: tuple[str, int]) -> bytes:
    with ZipFile(holder) as archive:
        for info in archive.infolist():
            if (info.filename, info.header_offset) == member:
                with _open_member(archive, info) as stream:
                    return stream.read(info.file_size)  # no further, whatever the data expand to
    raise BadZipFile("the zip has changed since grading began")


def _with_own_zips(found: Iterable[_File], source: Path) -> list[_File]:
    """The files, with each student's own zip replaced by its contents."""
    files = list(islice(found, MAX_FILES + 1))
    opened: list[_File] = []
    for count, file in enumerate(files):
        if len(opened) + len(files) - count > MAX_FILES:
            raise SetupError(f"{source} holds over {MAX_FILES:,} files. Give only the submissions.")
        opened += _own_zip(file) if file.parts[-1].lower().endswith(".zip") else [file]
    return opened


def _own_zip(file: _File) -> list[_File]:
    try:
        data = file.read_bytes()
        if data.count(b"PK\1\2") > MAX_FILES_IN_OWN_ZIP:  # the mark of each entry in its index
            limit = f"The zip holds over {MAX_FILES_IN_OWN_ZIP:,} files."
            raise Unreadable("too_large", f"{limit} {ADVICE}")
        with ZipFile(io.BytesIO(data)) as archive:
            if inside := list(_members(archive, file)):
                return inside
        return [replace(file, competes=False, refusal=("empty", f"The zip is empty. {ADVICE}"))]
    except Unreadable as error:
        return [replace(file, refusal=(error.status, error.message))]
    except READ_ERRORS as error:
        return [replace(file, refusal=("corrupt", f"The zip is damaged ({error}). {ADVICE}"))]


# Telling whose they are


def _stem(name: str) -> str:
    return re.sub(r"(?i)(?<=.)\.ipynb$", "", PurePosixPath(name).stem)


def _names_nobody(name: str, assignment: str) -> bool:
    """True of "Copy of ps7 (1)" and "submissions", but not of "ps7_ada" or "ps7_20231234"."""
    filler = r"copy|of|final|v|\d{1,2}|ipynb|untitled|submissions?|submitted"
    rest = without_assignment(name, assignment)
    only_a_number = "".join(words(_stem(name))).isdigit()
    return not only_a_number and all(re.fullmatch(filler, word) for word in rest)


def _from_lms(name: str) -> re.Match[str] | None:
    return MOODLE.fullmatch(name) or CANVAS.fullmatch(name)


def _without_wrappers(files: list[_File], assignment: str) -> list[_File]:
    """Drop the instructor's own files, and step into a lone folder unless it is one student's."""
    while True:
        files = [
            file
            for file in files
            if file.competes
            or len(file.parts) > 1
            or _from_lms(file.parts[0])
            or not INSTRUCTORS_OWN.fullmatch(file.parts[0])
        ]
        if len({file.parts[0] for file in files}) != 1 or any(len(f.parts) < 2 for f in files):
            return files
        top = files[0].parts[0]
        if _from_lms(top) or not (
            _names_nobody(top, assignment) or _holds_a_class(files, assignment)
        ):
            return files
        files = [replace(file, parts=file.parts[1:]) for file in files]


def _holds_a_class(files: list[_File], assignment: str) -> bool:
    """Whether the files' common folder holds the work of several students."""
    files = [replace(file, parts=file.parts[1:]) for file in files if file.parts[1:]]
    inside = {file.parts[0] for file in files}
    if not inside or any(map(_from_lms, inside)):
        return bool(inside)
    if len(inside) == 1:
        return _holds_a_class(files, assignment)
    with_notebook = {file.parts[0] for file in files if file.competes}
    named = {name for name in with_notebook if not _names_nobody(name, assignment)}
    return len(named) > 1 or named == with_notebook


def _uploads(files: list[_File]) -> Iterator[_Upload]:
    # Canvas never repeats an upload's number: "hw_2025_10_ada" and "hw_2025_10_bo" are not its.
    notebooks = (CANVAS.fullmatch(f.parts[0]) for f in files if f.competes and len(f.parts) == 1)
    numbers = Counter(match.group("id", "upload") for match in notebooks if match)
    for file in files:
        top, *rest = (unicodedata.normalize("NFC", part) for part in file.parts)
        match = _from_lms(top)
        if match and match.re is CANVAS and numbers[match.group("id", "upload")] > 1:
            match = None
        if match:
            yield _lms_upload(file, match, rest)
            continue
        if not top.lower().endswith(".zip") and (rest or file.path.is_dir()):
            yield _Upload(file, top, "/".join(rest) or top)
        else:
            yield _Upload(file, _stem(top), "/".join([top, *rest]))


def _lms_upload(file: _File, match: re.Match[str], rest: list[str]) -> _Upload:
    if match["typed"]:
        refusal = ("not_a_notebook", f"This is a link or typed text, not a file. {ADVICE}")
        file = replace(file, competes=False, refusal=refusal)
    student = "_".join(filter(None, match.group("name", "id")))
    name = "/".join(filter(None, [match["file"], *rest])) or match[0]
    if match.re is MOODLE:
        return _Upload(file, student, name, "moodle", match["id"])
    late, number = bool(match["late"]), int(match["upload"] or 0)
    return _Upload(file, student, name, "canvas", match["id"], late, number)


# Choosing each student's file


def _precedence(upload: _Upload, assignment: str) -> tuple[object, ...]:
    """The highest is graded. Whether a notebook can be read plays no part."""
    name = PurePosixPath(upload.name)
    copy = re.search(r"(?i)(?:\(|-|[ _]v|-?Copy)(\d{1,2})\)?$", _stem(name.name))
    return (
        upload.file.competes,
        not name.name.endswith("_helpers.py"),
        upload.file.competes or name.suffix.lower() in notebook_file.EXPORT_SUFFIXES,
        mentions(name.name, assignment),
        upload.number,
        int(copy[1]) if copy else 0,
        upload.file.modified,
        -len(upload.name),
        upload.name,
    )


def _choose(uploads: list[_Upload], assignment: str) -> Submission:
    chosen, *others = sorted(uploads, key=lambda u: _precedence(u, assignment), reverse=True)
    below = [part for upload in uploads if upload.file.competes for part in upload.file.parts[1:]]
    owners = {match["id"] for match in map(_from_lms, below) if match}
    if chosen.lms is None and len(owners) > 1:
        raise SetupError(
            f"{chosen.file.parts[0]} holds a whole class's download, among other files. "
            "Grade it by itself, or move it away."
        )
    rivals = [upload.name for upload in others if upload.file.competes]
    notes = []
    if rivals:
        passed_over = ", ".join(rivals[:5]) + (", ..." if rivals[5:] else "")
        notes.append(
            f"{len(rivals) + 1} notebooks were handed in. Chose {chosen.name} over {passed_over}. "
            f"The rule: {RULE}."
        )
    safe = SAFE_KEY.fullmatch(chosen.student)
    return Submission(
        student=chosen.student,
        key=chosen.student if safe else _made_up_key(chosen.student),
        lms_id=chosen.lms_id,
        file=chosen.name,
        late=chosen.late,
        notes=tuple(notes),
        attempts=len(rivals) + 1,
        lms=chosen.lms,
        _chosen=chosen.file,
    )


def _made_up_key(identity: str) -> str:
    readable = "_".join(word for word in words(identity) if word.isascii())[:60] or "student"
    return f"{readable}-{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:10]}"


def _with_unique_keys(submissions: list[Submission]) -> Iterator[Submission]:
    """Keep apart "Ada" and "ada", and a loose file that is named like an LMS's student."""
    students = Counter(submission.student for submission in submissions)
    keys = Counter(submission.key.lower() for submission in submissions)
    for submission in submissions:
        if students[submission.student] > 1:
            student = f"{submission.student} ({submission.lms or 'loose file'})"
            yield replace(submission, student=student, key=_made_up_key(student))
        elif keys[submission.key.lower()] > 1 and not submission.key.islower():
            yield replace(submission, key=_made_up_key(submission.student))
        else:
            yield submission
