"""Which data set is in use, and what its dataset.toml says. Quick to import: it needs no torch."""

import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detlab.files import SetupError
from detlab.voc.annotations import (
    GENERATED_MARK,
    VOC_CLASSES,
    find_root,
    is_voc2007,
    read_classes,
)
from detlab.voc.labels import class_name

GENERATED_NOTICE = "This is generated data, not PASCAL VOC."


@dataclass(frozen=True)
class Settings:
    """What the data folder holds. Its optional dataset.toml sets the first four fields."""

    name: str = "PASCAL VOC 2007"
    classes: tuple[str, ...] = VOC_CLASSES
    url: str | None = None  # where students' notebooks fetch an archive of the folder
    pass_marks: dict[str, float] = field(default_factory=dict)  # mAP from 0 to 1, by assignment
    own: bool = False  # on disk, and neither VOC 2007 nor the generated set
    generated: bool = False


def data_folder() -> Path:
    return Path(os.environ.get("PS7_DATA") or "data").expanduser().absolute()


def on_disk() -> bool:
    """Whether the data folder holds a data set. Never downloads."""
    return find_root(data_folder()) is not None


def settings() -> Settings:
    """Describe the data set, or VOC 2007 if there is none yet. Never downloads."""
    folder = data_folder()
    root = find_root(folder)
    places = [p for p in (root, *root.parents) if p.is_relative_to(folder)] if root else [folder]
    files = [path for place in places if (path := place / "dataset.toml").is_file()]
    if len(files) > 1:
        raise SetupError(f"Both {files[0]} and {files[1]} describe the data set. Keep only one.")
    given = _read_settings(files[0]) if files else {}
    if root is None or is_voc2007(root):
        return Settings(**given)
    generated = (root / GENERATED_MARK).exists()
    given.setdefault("name", "Generated shapes" if generated else "Custom data set")
    given["classes"] = given.get("classes") or read_classes(root)
    return Settings(**given, own=not generated, generated=generated)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SetupError(f"{path} cannot be read as TOML in UTF-8 ({error}). Correct it.") from None
    for key, value in given.items():
        match key:
            case "name":
                valid, wanted = _is_text(value), "text in quotes"
            case "classes":
                valid = isinstance(value, list) and all(map(_is_text, value))
                valid = valid and 0 < len(value) == len(set(map(class_name, value)))
                wanted = 'a list of different names, like ["cat", "dog"]'
            case "url":
                valid = _is_text(value) and value.startswith(("http://", "https://"))
                wanted = "an address that starts with https:// or http://"
            case "pass_marks":
                valid = isinstance(value, dict) and all(
                    type(mark) in (int, float) and 0 <= mark <= 1 for mark in value.values()
                )
                wanted = "a table of fractions from 0 to 1, like ps7 = 0.3, at the end of the file"
            case _:
                raise SetupError(
                    f"{path} has the unknown key {key!r}. Use name, classes, url or pass_marks."
                )
        if not valid:
            raise SetupError(f"{path}: {key} is {value!r}, and must be {wanted}.")
    if "classes" in given:
        given["classes"] = tuple(map(class_name, given["classes"]))
    return given
