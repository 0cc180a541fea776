"""List the files in a folder or a zip, and in the students' own zips. Nothing is unpacked."""

import io
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from autograder.submissions import notebook_file
from autograder.submissions.names import MOODLE
from autograder.submissions.notebook_file import ADVICE, Unreadable
from detlab.files import SetupError

MAX_FILES = 50_000
MAX_FILES_IN_OWN_ZIP = 2_000
CLUTTER = re.compile(r"\..*|~\$.*|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini")
RESULTS = ("course", "nbgrader_config.py")  # what every results folder holds
READ_ERRORS = (OSError, EOFError, ValueError, RuntimeError, BadZipFile, zlib.error)


@dataclass(frozen=True)
class File:
    parts: tuple[str, ...]  # its path below the source, through any zips
    path: Path  # the file on disk that is it or holds it
    members: tuple[ZipInfo, ...] = ()  # its entry in each zip on the way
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
            data = _unzip(_opened(self.path, self.path.stat().st_ctime_ns), self.members[0])
            for member in self.members[1:]:
                data = _unzip(ZipFile(io.BytesIO(data)), member)
            return data
        except READ_ERRORS as error:
            raise Unreadable("corrupt", f"The file cannot be read ({error}). {ADVICE}") from None


def list_files(source: Path, exclude: Path | None = None) -> list[File]:
    """Every file but clutter, results folders and the folder `exclude`."""
    path, results = source.resolve(), exclude and exclude.resolve()
    if path == results:
        raise SetupError(f"{source} holds the submissions. Choose another folder for the results.")
    if path.joinpath(*RESULTS).exists():
        raise SetupError(f"{source} is a results folder. Give it as --out, not as the submissions.")
    try:
        if path.is_dir():
            return _with_own_zips(_walk(path, (), results), source)
        if not path.is_file():
            raise SetupError(f"{source} is not a file or a folder. Check the path.")
        if source.suffix.lower() != ".zip":
            return [_on_disk(path, (source.name,))]
        _opened.cache_clear()
        with ZipFile(path) as archive:
            return _with_own_zips(_members(archive, File((), path)), source)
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


def _on_disk(path: Path, parts: tuple[str, ...]) -> File:
    if path.is_symlink() or not path.is_file():
        refusal = ("not_a_notebook", "This is a link, which is never followed. Copy the file in.")
        return File(parts, path, competes=path.suffix == ".ipynb", refusal=refusal)
    modified = datetime.fromtimestamp(path.stat().st_mtime).timetuple()[:6]
    return File(parts, path, (), modified, _competes(parts[-1], lambda: path.open("rb")))


def _walk(folder: Path, parts: tuple[str, ...], exclude: Path | None) -> Iterator[File]:
    paths = [path for path in sorted(folder.iterdir()) if not _is_clutter(path.name)]
    if parts and not paths:
        yield File(parts, folder, refusal=("empty", f"The folder is empty. {ADVICE}"))
    for path in paths:
        name = unicodedata.normalize("NFC", path.name.encode(errors="replace").decode())
        if path.is_symlink() or not path.is_dir():
            yield _on_disk(path, (*parts, name))
        elif path != exclude and not path.joinpath(*RESULTS).exists():
            yield from _walk(path, (*parts, name), exclude)


def _members(archive: ZipFile, holder: File) -> Iterator[File]:
    for info in archive.infolist():
        name = info.filename
        with suppress(UnicodeError):  # macOS writes names in UTF-8 without saying so
            name = name.encode("cp437").decode()
        name = unicodedata.normalize("NFC", name)
        parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]
        if parts and not name.endswith(("/", "\\")) and not any(map(_is_clutter, parts)):
            members = (*holder.members, info)
            competes = _competes(parts[-1], partial(_open_member, archive, info))
            yield File((*holder.parts, *parts), holder.path, members, info.date_time, competes)


def _open_member(archive: ZipFile, info: ZipInfo) -> IO[bytes]:
    notebook_file.check_size(info.file_size)
    if info.flag_bits & 1:
        raise BadZipFile("the zip has a password")
    if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile cannot bound the others
        raise BadZipFile("the zip uses an unusual compression method")
    return archive.open(info)


@lru_cache(maxsize=1)
def _opened(path: Path, changed: int) -> ZipFile:
    """Opening a zip reads its whole index, which is too slow to do for each student."""
    return ZipFile(path)


def _unzip(archive: ZipFile, member: ZipInfo) -> bytes:
    with _open_member(archive, member) as stream:
        return stream.read(member.file_size)  # no further, whatever the data expand to


def _with_own_zips(found: Iterable[File], source: Path) -> list[File]:
    """The files, with each student's own zip replaced by its contents."""
    files = list(islice(found, MAX_FILES + 1))
    opened: list[File] = []
    for count, file in enumerate(files):
        if len(opened) + len(files) - count > MAX_FILES:
            raise SetupError(f"{source} holds over {MAX_FILES:,} files. Give only the submissions.")
        opened += _own_zip(file) if file.parts[-1].lower().endswith(".zip") else [file]
    results = {file.parts[:-2] for file in opened if file.parts[-2:] == RESULTS}
    return [f for f in opened if not any(f.parts[: len(top)] == top for top in results)]


def _own_zip(file: File) -> list[File]:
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
