"""Which images are for training, which for validation, and which for the test."""

import hashlib
import os
import re
from pathlib import Path

from detlab.files import SetupError

# What labelling tools call each split's list or folder.
SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "trainval": ("trainval",),
    "test": ("test", "testing"),
}
Files = dict[str, tuple[list[str], list[str]]]  # the images and the XML files that have each name
Splits = dict[str, dict[str, Path]]  # the names in each split, and the list or folder that says so
# What tools write after a name in a list: an extension, then a class's flag or the XML's path.
AFTER_NAME = re.compile(r"(?i)(\.(jpe?g|png|bmp|webp|xml))?(\s+(-?[01]|\S+\.xml))?$")


def names_in(split: str, root: Path, files: Files, by_subfolder: bool) -> list[str]:
    """As the lists say, or else the folders. Failing both, one image in five is for validation."""
    given = _from_lists(root, files) or _from_folders(root, files, by_subfolder)
    for a, b in ("train", "val"), ("train", "test"), ("val", "test"):
        name = min(given.get(a, {}).keys() & given.get(b, {}), default=None)
        if name and (b != "test" or split == "test"):  # many data sets reuse val as test
            both = f"{given[a][name]} and {given[b][name]}"
            raise SetupError(f"{name!r} is in both {both}. Keep one.")
    if split in given or split in ("trainval", "test"):
        chosen = given.get(split, {})
    elif other := min((given.get("train", {}) | given.get("val", {})).values(), default=None):
        raise SetupError(
            f"{other} has no {split}{other.suffix} beside it. Add one, or rename {other.name} to "
            f"trainval{other.suffix} to have its images split for you."
        )
    else:
        pool = given.get("trainval", dict.fromkeys(files, root))
        names = sorted(pool.keys() - given.get("test", {}))
        chosen = {name: pool[name] for name in names if _split_by_name(name) == split}
    if name := min(chosen.keys() - files, default=None):
        raise SetupError(
            f"{chosen[name]} names {name!r}, but its image and {name}.xml are missing from {root}. "
            "Put them there, or correct that line."
        )
    return list(chosen)


def lines_of(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SetupError(f"{path} cannot be read ({error}). Save it as UTF-8 text.") from None
    return [line.strip() for line in text.splitlines() if line.strip()]


def _split_by_name(name: str) -> str:
    """Adding or removing an image moves no other."""
    return "val" if int(hashlib.sha256(os.fsencode(name)).hexdigest(), 16) % 5 == 0 else "train"


def _mentioned(text: str) -> list[str]:
    """The splits that a name such as bee_train or val2017 mentions."""
    words = re.findall("[a-z]+", text.lower())
    return [split for word in words for split, names in SPLIT_NAMES.items() if word in names]


def _from_lists(root: Path, files: Files) -> Splits:
    """VOC's own lists or, with no train and val among them, any that mention a split."""
    main = root / "ImageSets/Main"
    texts = (p for at in (main, main.parent, root) for p in sorted(at.glob("[!.]*.[tT][xX][tT]")))
    texts = (p for p in texts if "_default" not in p.stem)  # CVAT's list for a class called "train"
    every = {p: said[-1] for p in texts if (said := _mentioned(p.stem))}
    plain = {
        p: s for p, s in every.items() if p.parent == main and p.stem.lower() in SPLIT_NAMES[s]
    }
    given: Splits = {}
    for path, split in (plain if {"train", "val"} & {*plain.values()} else every).items():
        names: dict[str, Path] = {}
        for name in (_name_on(line, files) for line in lines_of(path)):
            if name in names and name in files:
                raise SetupError(f"{path} lists {name!r} twice. List each image once.")
            names[name] = path
        if path.parent != root or names.keys() & files:  # training_notes.txt is no list
            given.setdefault(split, {}).update(names)
    return given


def _name_on(line: str, files: Files) -> str:
    """The name that a line of a list means. The line may be a whole path."""
    if line in files:
        return line
    way = AFTER_NAME.sub("", line, count=1).replace("\\", "/").split("/")
    return next((name for i in range(len(way)) if (name := "/".join(way[i:])) in files), way[-1])


def _from_folders(root: Path, files: Files, by_subfolder: bool) -> Splits:
    """The first split that each example's folders mention, if there is one for them all."""
    given: Splits = {}
    for name, (images, xmls) in sorted(files.items()):
        folders = [Path(path).parent for path in images + xmls]
        said = [(s, f) for f in folders for s in _mentioned(str(f.relative_to(root)))]
        if not said or (not by_subfolder and _mentioned(os.path.dirname(name))):
            return {}
        given.setdefault(said[0][0], {})[name] = said[0][1]
    return given
