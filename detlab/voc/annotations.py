"""Find a VOC-format data set in a folder, and read its split lists and XML files."""

import hashlib
import math
import os
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from detlab.files import SetupError

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
# What labelling tools call each split's list or folder.
SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "trainval": ("trainval",),
    "test": ("test", "testing"),
}
INCOMING = ".incoming"  # exists in a data folder while an archive's files are moving in
GENERATED_MARK = "GENERATED.txt"
RESTORE = "Restore it. For VOC 2007, delete any damaged copy and run `ps7 data`."


@dataclass(frozen=True)
class Example:
    """The two files that make one labelled image."""

    image: Path
    xml: Path


@dataclass(frozen=True)
class Label:
    name: str
    box: tuple[float, float, float, float]  # continuous corners
    difficult: bool


@dataclass(frozen=True)
class Annotation:
    size: tuple[float, float] | None  # (width, height), unless the file leaves it out or says 0
    labels: list[Label]
    database: str


def find_root(folder: Path) -> Path | None:
    """The top folder of the one data set in `folder`, or None if there is none yet."""
    try:
        roots = _roots(folder, depth=3)
    except PermissionError as error:
        raise SetupError(
            f"{error.filename} cannot be read. Check PS7_DATA and its permissions."
        ) from None
    if (folder / INCOMING).exists():
        return None
    if any(root.name == "VOC2007" for root in roots):  # a devkit often holds other years too
        roots = [root for root in roots if root.name not in {f"VOC{y}" for y in range(2008, 2013)}]
    if len(roots) > 1:
        raise SetupError(
            f"{folder} holds more than one data set: {roots[0]} and {roots[1]}. "
            "Set PS7_DATA to a folder that holds only the one you want."
        )
    return roots[0] if roots else None


def is_voc2007(root: Path) -> bool:
    """Judged by content, since many people name their own data's folder VOC2007."""
    folder = root / "Annotations"
    names = os.listdir(folder) if folder.is_dir() else []
    first = min((name for name in names if name[:6].isdigit() and name[6:] == ".xml"), default=None)
    if first is None:
        return False
    annotation = read_annotation(folder / first)
    classes = {label.name for label in annotation.labels}
    return annotation.database == "The VOC2007 Database" and classes <= set(VOC_CLASSES)


def list_examples(root: Path, split: str) -> list[Example]:
    """The images of one split, in a fixed order."""
    if split not in SPLIT_NAMES:
        raise SetupError(f"There is no split {split!r}. Choose from {', '.join(SPLIT_NAMES)}.")
    if split == "trainval" and not _split_list(root, "trainval"):
        return list_examples(root, "train") + list_examples(root, "val")
    if _has_split_folders(root):
        folder = _child(root, SPLIT_NAMES[split])
        examples = _pair(folder, folder) if folder else []
    else:
        xml_folder = _child(root, ["annotations"]) or root
        image_folder = _child(root, ["jpegimages", "images"]) or root
        examples = _pair(image_folder, xml_folder, _split_names(root, xml_folder, split))
    if not examples:
        raise SetupError(
            f"{root} has no {split} images. List some in ImageSets/Main/{split}.txt or, if each "
            f"split has a folder, put them in {split}/."
        )
    return examples


def class_name(text: str) -> str:
    """One spelling for names that look alike but encode their accents or spaces differently."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def read_classes(root: Path) -> tuple[str, ...]:
    """The classes in CVAT's labelmap.txt, or else those of every XML file, sorted."""
    if (labelmap := root / "labelmap.txt").is_file():
        names = [class_name(line.split(":")[0]) for line in _lines(labelmap) if line[0] != "#"]
        return tuple(dict.fromkeys(name for name in names if name != "background"))
    seen: dict[str, tuple[str, str]] = {}
    for xml in index_files(_child(root, ["annotations"]) or root, [".xml"]).values():
        for label in read_annotation(Path(xml)).labels:
            name, source = seen.setdefault(label.name.casefold(), (label.name, xml))
            if name != label.name:
                raise SetupError(
                    f"{xml} has the class {label.name!r} and {source} has {name!r}. Spell them "
                    "alike or, if they are two classes, list the classes in dataset.toml."
                )
    if not seen:
        raise SetupError(f"No XML file in {root} has an <object>. Export boxes as PASCAL VOC.")
    return tuple(name for _, (name, _) in sorted(seen.items()))


def read_annotation(path: Path) -> Annotation:
    try:
        top = ElementTree.fromstring(path.read_bytes())
    except (OSError, ElementTree.ParseError, ValueError, LookupError) as error:
        raise SetupError(f"{path} cannot be read as XML ({error}). {RESTORE}") from None
    try:
        if top.tag != "annotation":
            raise ValueError(f"it starts with <{top.tag}>, and PASCAL VOC starts with <annotation>")
        size = top.find("size")
        width, height = (
            _number(size, tag) if size is not None and _text(size, tag) else 0
            for tag in ("width", "height")
        )
        labels = [_label(element) for element in top.findall("object")]
        if not labels and top.find(".//bndbox") is not None:
            raise ValueError("it has a <bndbox> outside any <object> directly under <annotation>")
    except ValueError as error:
        raise SetupError(f"{path}: {error}. Correct the file, or export it again.") from None
    source = top.find("source")
    database = "" if source is None else _text(source, "database")
    return Annotation((width, height) if width and height else None, labels, database)


def index_files(folder: Path, suffixes: Collection[str]) -> dict[str, str]:
    """The files of one kind below `folder`, by their relative name without the extension."""
    files: dict[str, str] = {}
    for parent, folders, names in os.walk(folder):  # plain strings: Path is slow by the thousand
        folders[:] = filter(_is_visible, folders)
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in filter(_is_visible, names):
            stem, suffix = os.path.splitext(name)
            if suffix.lower() in suffixes:
                path = os.path.join(parent, name)
                if (other := files.setdefault(prefix + stem, path)) != path:
                    raise SetupError(f"{other} and {path} share a name. Rename or remove one.")
    return dict(sorted(files.items()))


def visible_entries(folder: Path) -> list[Path]:
    names = os.listdir(folder) if folder.is_dir() else []
    return [folder / name for name in sorted(filter(_is_visible, names))]


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "lost+found")


def _child(folder: Path, names: Collection[str]) -> Path | None:
    """The entry of `folder` that has one of these names, in any case."""
    found = [folder / name for name in sorted(os.listdir(folder)) if name.lower() in names]
    if len(found) > 1:
        raise SetupError(f"{found[0]} and {found[1]} mean the same thing. Keep only one.")
    return found[0] if found else None


def _has_split_folders(root: Path) -> bool:
    return not _child(root, ["annotations"]) and bool(_child(root, SPLIT_NAMES["train"]))


def _roots(folder: Path, depth: int) -> list[Path]:
    entries = visible_entries(folder)
    if entries and (
        _child(folder, ["annotations", *SPLIT_NAMES["train"]])
        or any(entry.suffix.lower() == ".xml" for entry in entries)
    ):
        return [folder, *_roots(folder / "VOCdevkit", depth=1)]
    return [root for entry in entries if depth for root in _roots(entry, depth - 1)]


def _split_list(root: Path, split: str) -> Path | None:
    folder = root / "ImageSets" / "Main"
    names = [f"{name}.txt" for name in SPLIT_NAMES[split]]
    return _child(folder, names) if folder.is_dir() else None


def _split_names(root: Path, xml_folder: Path, split: str) -> Collection[str]:
    paths = {name: path for name in SPLIT_NAMES if (path := _split_list(root, name))}
    lists = {name: _read_list(path) for name, path in paths.items()}
    for a, b in ("train", "val"), ("train", "test"), ("val", "test"):
        if shared := set(lists.get(a, [])) & set(lists.get(b, [])):
            if split != "test" and b == "test":
                continue  # many data sets reuse val as test, which matters only if test is used
            raise SetupError(f"{min(shared)!r} is in both {paths[a]} and {paths[b]}. Keep one.")
    if split in lists or split == "test":
        return lists.get(split, [])
    if other := paths.get("train") or paths.get("val"):
        raise SetupError(
            f"{other} has no {split}.txt beside it. Add one, or rename {other.name} to "
            "trainval.txt to have its images split for you."
        )
    if "trainval" in lists:
        pool = set(lists["trainval"])
    else:
        images = _child(root, ["jpegimages", "images"]) or root
        pool = {*index_files(xml_folder, [".xml"]), *index_files(images, IMAGE_SUFFIXES)}
    pool -= set(lists.get("test", []))
    return [name for name in sorted(pool) if _split_by_name(name) == split]


def _split_by_name(name: str) -> str:
    """One image in five is for validation. Adding or removing an image moves no other."""
    return "val" if int(hashlib.sha256(os.fsencode(name)).hexdigest(), 16) % 5 == 0 else "train"


def _lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SetupError(f"{path} cannot be read ({error}). Save it as UTF-8 text.") from None
    return [line.strip() for line in text.splitlines() if line.strip()]


def _read_list(path: Path) -> list[str]:
    names = _lines(path)
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise SetupError(f"{path} lists {name!r} {count} times. List each image once.")
    return names


def _pair(
    image_folder: Path, xml_folder: Path, names: Collection[str] | None = None
) -> list[Example]:
    """Pair files by name. The XML's own <filename> goes stale when files are renamed."""
    images, xmls = index_files(image_folder, IMAGE_SUFFIXES), index_files(xml_folder, [".xml"])
    examples = []
    for name in sorted({*images, *xmls}) if names is None else names:
        if name not in images and name not in xmls:
            raise SetupError(
                f"A list in ImageSets/Main names {name!r}, but {xml_folder / name}.xml and its "
                "image are missing. Each line must be an image's name without its extension."
            )
        if name not in images:
            raise SetupError(
                f"{image_folder / name}.jpg (or {', '.join(IMAGE_SUFFIXES[1:])}), the image of "
                f"{xmls[name]}, is missing. {RESTORE}"
            )
        if name not in xmls:
            raise SetupError(
                f"{xml_folder / name}.xml is missing, so {images[name]} may be empty or not yet "
                "labelled. If it has no objects, write `<annotation/>` in that file; otherwise "
                "label or remove the image. For VOC 2007, run `ps7 data`."
            )
        examples.append(Example(Path(images[name]), Path(xmls[name])))
    return examples


def _label(element: ElementTree.Element) -> Label:
    """One <object>. Only its direct children count: a <part> has a name and a box of its own."""
    name, boxes = class_name(_text(element, "name")), element.findall("bndbox")
    if not name:
        raise ValueError("an <object> has no <name>")
    if len(boxes) != 1:
        raise ValueError(f"a {name!r} has {len(boxes)} <bndbox> tags, and needs exactly one")
    left, top, right, bottom = (_number(boxes[0], tag) for tag in ("xmin", "ymin", "xmax", "ymax"))
    if right < left or bottom < top:
        raise ValueError(f"the box of a {name!r} has xmax below xmin, or ymax below ymin")
    if right <= 1 and bottom <= 1:
        raise ValueError(f"the box of a {name!r} seems to be in fractions of the image, not pixels")
    attributes = element.find("attributes")  # where CVAT keeps a box's angle
    for attribute in [] if attributes is None else attributes:
        if _text(attribute, "name") == "rotation" and _number(attribute, "value") % 180:
            raise ValueError(f"the box of a {name!r} is rotated, and only upright boxes work")
    difficult = _text(element, "difficult").lower()
    if difficult not in ("", "0", "1", "false", "true", "unspecified"):
        raise ValueError(f"<difficult> is {difficult!r}, and must be 0 or 1")
    # VOC numbers pixels from 1 and includes the last, so pixel k spans k - 1 to k.
    return Label(name, (left - 1, top - 1, right, bottom), difficult in ("1", "true"))


def _text(parent: ElementTree.Element, tag: str) -> str:
    return (parent.findtext(tag) or "").strip()


def _number(parent: ElementTree.Element, tag: str) -> float:
    text = _text(parent, tag)
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ValueError(f"<{tag}> is {repr(text) if text else 'missing'}, and must be like 12 or 12.5")
