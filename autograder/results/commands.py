"""Opening a results folder, and the commands that need no data set and no sandbox."""

from collections.abc import Sequence
from pathlib import Path

from autograder.results import gradebook, receiving
from autograder.results.folder import OUTPUTS, ResultsFolder, is_results_folder, locked
from autograder.results.marks import record_marks
from autograder.results.merging import merge_doubles
from autograder.results.migration import migrate
from autograder.results.publishing import publish
from autograder.results.records import Scheme, restore
from detlab.files import SetupError


def remembered_scheme(out: Path) -> Scheme | None:
    """None for a new folder. Hold the lock while calling this."""
    path = out / "records/class.json"
    if not is_results_folder(out):
        return None
    if not path.exists():
        migrate(out)
    return restore(path, Scheme, "Delete it, and run `ps7 grade`.")


def refuse_to_overwrite(out: Path, sheet: Path | None) -> None:
    """Before anything is written: the instructor's own files must not be in our way."""
    for path in (out / name for name in OUTPUTS):
        is_sheet = sheet and sheet.resolve().is_relative_to(path.resolve())
        if path.exists() and (is_sheet or not is_results_folder(out)):
            raise SetupError(f"{path} would be overwritten. Move it, or choose another --out.")


def marks(files: Sequence[Path], out: Path) -> None:
    with locked(_existing(out)):
        folder = _open(out)
        record_marks(files, folder)
        publish(folder, {file.resolve() for file in files})


def withdraw(who: str, number: int | None, out: Path) -> None:
    with locked(_existing(out)):
        folder = _open(out)
        receiving.withdraw(who, number, folder)
        publish(folder)


def _existing(out: Path) -> Path:
    if not is_results_folder(out):
        raise SetupError(f"{out} holds no results. Give the folder that `ps7 grade` wrote to.")
    return out


def _open(out: Path) -> ResultsFolder:
    scheme = remembered_scheme(out)
    assert scheme
    folder = ResultsFolder(out, scheme)
    gradebook.read_marks(folder)
    merge_doubles(folder)
    return folder
