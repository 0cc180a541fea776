"""Download a data set and unpack it into the data folder.

An archive is unpacked and checked out of sight, then renamed to `.incoming`, and only then moved
into place. A folder with `.incoming` counts as holding no data, and the next run finishes the move.
"""

import errno
import hashlib
import os
import shutil
import tarfile
import time
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

from filelock import FileLock

from detlab.bars import tqdm
from detlab.files import SetupError
from detlab.voc.annotations import (
    GENERATED_MARK,
    IMAGE_SUFFIXES,
    INCOMING,
    files_below,
    find_root,
    is_voc2007,
    list_examples,
    visible_entries,
)
from detlab.voc.splits import SPLIT_NAMES

TRAINVAL, TEST = "VOCtrainval_06-Nov-2007", "VOCtest_06-Nov-2007"
CHECKSUMS = {
    f"{TRAINVAL}.tar": ("md5", "c52e279531787c972589f7e41ab4ae64"),
    f"{TEST}.tar": ("md5", "b6e924de25625d8de591ea690078ad9f"),
    f"{TRAINVAL}.zip": (
        "sha256",
        "82a7f58ca92950792ee086875f9238abbbc8434b8f463f6dc0962ff18f2f8642",
    ),
}
OXFORD = (
    "https://thor.robots.ox.ac.uk/pascal/VOC/voc2007",
    "https://www.robots.ox.ac.uk/~vgg/projects/pascal/VOC/voc2007",
)
MIRRORS = {
    TRAINVAL: [
        *(f"{host}/{TRAINVAL}.tar" for host in OXFORD),
        f"https://github.com/ultralytics/assets/releases/download/v0.0.0/{TRAINVAL}.zip",
    ],
    TEST: [f"{host}/{TEST}.tar" for host in OXFORD],
}
TIMEOUT = 30  # a mirror is given up after this many seconds of silence, or of too slow a pace
SLOWEST, SLOWEST_IF_LAST = 100_000, 5_000  # bytes a second: a slow last mirror beats none
SOURCE = ".source"  # the value of PS7_ARCHIVE that filled the folder


def locate(folder: Path, split: str) -> Path:
    """The top folder of the data set, which is fetched first if need be."""
    root = find_root(folder)
    if root is None or _lacks_voc_list(root, split):
        root = fetch(folder, split)
    _refuse_leftover_voc(folder, root)
    return root


def fetch(folder: Path, split: str = "trainval", archive: Path | str | None = None) -> Path:
    """Make sure that `folder` holds `split`, and return the data set's top folder.

    The files come from `archive` (a tar or zip file, or its URL), or else from PS7_ARCHIVE, an
    official archive in `folder` or the working folder, or VOC's mirrors. No file is overwritten.
    """
    if split not in SPLIT_NAMES:
        raise SetupError(f"There is no split {split!r}. Choose from {', '.join(SPLIT_NAMES)}.")
    folder = Path(folder).absolute()
    if archive is None and (root := _complete(folder, split)):
        return root
    try:
        folder.mkdir(parents=True, exist_ok=True)
        work = folder / ".unpacking"
        with FileLock(folder / ".lock"):
            shutil.rmtree(work, ignore_errors=True)
            _move_in(folder)
            if archive is not None or not _complete(folder, split):
                try:
                    work.mkdir()
                    _install(folder, split, archive, work)
                finally:
                    shutil.rmtree(work, ignore_errors=True)
            root = find_root(folder)
    except OSError as error:
        raise SetupError(
            f"The {split} data cannot be put in {folder} ({error}). Set PS7_DATA to a folder that "
            "holds it already, or to one that you can write to, with 1 GB free."
        ) from None
    assert root is not None
    return root


def _complete(folder: Path, split: str) -> Path | None:
    """The data set's top folder, unless a download could supply something that it lacks."""
    root = find_root(folder)
    if root is None:
        return None
    if (root / GENERATED_MARK).exists():
        raise SetupError(f"{folder} holds generated data. Unset PS7_DATA, or name an empty folder.")
    _refuse_leftover_voc(folder, root)
    if _lacks_voc_list(root, split):
        return None
    try:
        list_examples(root, split)
    except SetupError:
        if is_voc2007(root):
            return None
        raise
    return root


def _lacks_voc_list(root: Path, split: str) -> bool:
    parts = ("train", "val") if split == "trainval" else (split,)
    listed = all((root / f"ImageSets/Main/{part}.txt").exists() for part in parts)
    return not listed and is_voc2007(root)


def _refuse_leftover_voc(folder: Path, root: Path) -> None:
    wanted = os.environ.get("PS7_ARCHIVE")
    if not wanted or (folder / "dataset.toml").exists() or not is_voc2007(root):
        return
    if not (folder / SOURCE).exists() or (folder / SOURCE).read_bytes() != os.fsencode(wanted):
        raise SetupError(
            f"This assignment uses the data in {wanted}, but {folder} holds PASCAL VOC. "
            "Move that folder away, or set PS7_DATA to an empty one."
        )


def _install(folder: Path, split: str, archive: Path | str | None, work: Path) -> None:
    existing = find_root(folder)
    if existing and not is_voc2007(existing):
        raise SetupError(f"{folder} already holds a data set. Set PS7_DATA to an empty folder.")
    if not existing and (image := min(files_below(folder, IMAGE_SUFFIXES), default=None)):
        raise SetupError(
            f"{folder} holds images, such as {image[1]}, but no PASCAL VOC XML files. "
            "Export the labels in that format, or set PS7_DATA to an empty folder."
        )
    source = str(archive or os.environ.get("PS7_ARCHIVE") or "")
    file = _obtain(folder, split, source, work)
    origin = (source or file.name) if file.is_relative_to(work) else str(file)
    top = _unpack(file, work / "files", origin)
    try:
        if (root := find_root(top)) is None:
            raise SetupError("It has no XML files in a PASCAL VOC layout.")
        list_examples(root, split)
    except SetupError as error:
        cause = str(error).replace(str(top), file.name)
        raise SetupError(f"{origin} has no whole {split} split. {cause}") from None
    target = folder / INCOMING
    if existing:
        if not is_voc2007(root):
            raise SetupError(f"{folder} already holds VOC 2007. Set PS7_DATA to an empty folder.")
        top, target = root, target / existing.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
    elif source:
        (folder / SOURCE).write_bytes(os.fsencode(source))
    top.rename(target)
    _move_in(folder)


def _obtain(folder: Path, split: str, source: str, work: Path) -> Path:
    """An archive on this machine, verified if it is an official one."""
    is_url = source.startswith(("http://", "https://"))
    official = TEST if split == "test" else TRAINVAL
    urls = [source] if source else MIRRORS[official]
    names = [_file_name(url) for url in urls] if is_url or not source else [source]
    for name in names:
        for path in Path(name).expanduser().absolute(), folder / name:
            if path.is_file():
                _verify(path)
                return path
    if source and not is_url:
        raise SetupError(
            f"The data archive {source} is missing. Upload it to {Path.cwd()} (in Colab, with the "
            "Files panel on the left), wait until the upload ends, and run this again."
        )
    failures = []
    for url in urls:
        path = work / "download" / _file_name(url)
        try:
            _download(url, path, SLOWEST_IF_LAST if url == urls[-1] else SLOWEST)
            _verify(path)
            return path
        except (OSError, HTTPException, ValueError) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise  # no fault of the mirror's
            failures.append(f"  {url}: {error}")
        except SetupError:
            failures.append(f"  {url}: the file has the wrong checksum")
    raise SetupError(
        "\n".join([f"{names[0]} could not be downloaded.", *failures])
        + f"\nTry again, or get the file another way. Put it in {Path.cwd()} as {names[0]} (in "
        "Colab, with the Files panel on the left), and run this again."
    )


def _file_name(url: str) -> str:
    name = url.split("?")[0].split("#")[0].rpartition("/")[2]
    return name if name.lower().endswith((".zip", ".tar", ".gz", ".tgz")) else "dataset.zip"


def _download(url: str, path: Path, slowest: float) -> None:
    path.parent.mkdir(exist_ok=True)
    request = Request(url, headers={"User-Agent": "ps7"})
    with urlopen(request, timeout=TIMEOUT) as response, path.open("wb") as file:
        total = response.length
        with tqdm(desc=path.name, total=total, unit="B", unit_scale=True) as bar:
            since, had = time.monotonic(), 0
            while chunk := response.read1(1 << 18):  # `read` would wait for the whole block
                bar.update(file.write(chunk))
                if (seconds := time.monotonic() - since) > TIMEOUT:
                    if (rate := (file.tell() - had) / seconds) < slowest:
                        raise TimeoutError(f"too slow, at {rate:,.0f} bytes a second")
                    since, had = since + seconds, file.tell()
        if total and file.tell() < total:
            raise OSError(f"the connection closed after {file.tell():,} of {total:,} bytes")


def _verify(path: Path) -> None:
    if path.name not in CHECKSUMS:
        return
    algorithm, expected = CHECKSUMS[path.name]
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, algorithm).hexdigest()
    if actual != expected:
        raise SetupError(
            f"{path} is incomplete or damaged: its {algorithm} checksum is {actual}, not "
            f"{expected}. If it is still uploading, wait. Otherwise delete it and get it again."
        )


def _unpack(archive: Path, into: Path, source: str) -> Path:
    """Unpack below `into`, and return the folder that is left once wrapping folders are gone."""
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                # Not extractall, whose safety filter Debian 12's Python lacks.
                for member in (m for m in tar if not m.isdir()):
                    path = (into / member.name).resolve()
                    if not (member.isfile() and path.is_relative_to(into.resolve())):
                        raise tarfile.TarError(f"{member.name} is a link, or leads outside")
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with path.open("wb") as file:
                        shutil.copyfileobj(tar.extractfile(member), file)  # type: ignore[arg-type]
                tar.fileobj.seek(tar.offset)  # tarfile accepts an archive cut between two files
                if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise EOFError("it is cut short")
        else:
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(into)  # drops ".." and a leading "/"
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise SetupError(
            f"{source} cannot be unpacked as a tar or zip archive ({error}). If it is still "
            "uploading, wait. A link must lead to the file itself, not to a page about it. "
            "Otherwise replace it with a fresh copy."
        ) from None
    top, layout = into, ("vocdevkit", "annotations", *SPLIT_NAMES["train"])
    while len(entries := visible_entries(top)) == 1:
        if not entries[0].is_dir() or entries[0].is_symlink() or entries[0].name.lower() in layout:
            break
        top = entries[0]
    return top


def _move_in(folder: Path) -> None:
    if (folder / INCOMING).exists():
        _merge(folder / INCOMING, folder)
        shutil.rmtree(folder / INCOMING)


def _merge(source: Path, target: Path) -> None:
    for entry in visible_entries(source):
        destination = target / entry.name
        if entry.is_symlink():
            continue  # it was checked where it lay, and could lead outside from its new place
        if entry.is_dir():
            destination.mkdir(exist_ok=True)
            _merge(entry, destination)
        elif not destination.exists():
            entry.rename(destination)
