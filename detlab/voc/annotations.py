"""Find a VOC-format data set in a folder, and pair each image with its XML file."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from detlab.files import SetupError
from detlab.voc.labels import class_name, how_to_restore, read_annotation
from detlab.voc.splits import SPLIT_NAMES, Files, lines_of, names_in

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
INCOMING = ".incoming"  # exists in a data folder while an archive's files are moving in
GENERATED_MARK = "GENERATED.txt"


@dataclass(frozen=True)
class Example:
    """The two files that make one labelled image."""

    image: Path
    xml: Path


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
    xml_folder = _child(root, ["annotations"]) or root
    if xml_folder == root and _child(root, SPLIT_NAMES["train"]):
        folder = _child(root, SPLIT_NAMES[split])
        files = _by_name(folder, folder) if folder and split != "trainval" else {}
        names = sorted(files)
    else:
        files = _by_name(_child(root, ["jpegimages", "images"]) or root, xml_folder)
        names = names_in(split, root, files, by_subfolder=xml_folder == root)
    if split == "trainval" and not names:
        return list_examples(root, "train") + list_examples(root, "val")
    if not names:
        raise SetupError(
            f"{root} has no {split} images. List some in ImageSets/Main/{split}.txt or, if each "
            f"split has a folder, put them in {split}/."
        )
    return [_example(*files[name]) for name in names]


def read_classes(root: Path) -> tuple[str, ...]:
    """The classes in CVAT's labelmap.txt, or else those of every XML file, sorted."""
    if (labelmap := root / "labelmap.txt").is_file():
        names = [class_name(line.split(":")[0]) for line in lines_of(labelmap) if line[0] != "#"]
        return tuple(dict.fromkeys(name for name in names if name != "background"))
    seen: dict[str, tuple[str, str]] = {}
    for _, xml in sorted(files_below(_child(root, ["annotations"]) or root, [".xml"])):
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


def files_below(folder: Path, suffixes: Collection[str]) -> Iterator[tuple[list[str], str]]:
    """Each file of one kind: the folders that lead to it and its stem, and its path."""
    for parent, folders, names in os.walk(folder):  # plain strings: Path is slow by the thousand
        folders[:] = filter(_is_visible, folders)
        way = Path(parent).relative_to(folder).parts
        for name in filter(_is_visible, names):
            stem, suffix = os.path.splitext(name)
            if suffix.lower() in suffixes:
                yield [*way, stem], os.path.join(parent, name)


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


def _roots(folder: Path, depth: int) -> list[Path]:
    entries = visible_entries(folder)
    if entries and (
        _child(folder, ["annotations", *SPLIT_NAMES["train"]])
        or any(entry.suffix.lower() == ".xml" for entry in entries)
    ):
        return [folder, *_roots(folder / "VOCdevkit", depth=1)]
    roots = [root for entry in entries if depth for root in _roots(entry, depth - 1)]
    apart = any(not _has_images(root) and not _child(root, ["annotations"]) for root in roots)
    return [folder] if apart and _has_images(folder) else roots


def _has_images(folder: Path) -> bool:
    return any(files_below(folder, IMAGE_SUFFIXES))


def _by_name(image_folder: Path, xml_folder: Path) -> Files:
    """A file's name is its path without the folders that hold only one kind of file.

    So photos/day1/a.jpg and labels/day1/a.xml are both "day1/a". The XML's own <filename> is no
    help: it goes stale when files are renamed.
    """
    kinds = [*files_below(image_folder, IMAGE_SUFFIXES)], [*files_below(xml_folder, [".xml"])]
    shared = set.intersection(*({f for way, _ in kind for f in way[:-1]} for kind in kinds))
    files: Files = {}
    for i, kind in enumerate(kinds):
        exact = {"/".join(way) for way, _ in kind}
        for way, path in kind:
            name = "/".join([*(f for f in way[:-1] if f in shared), way[-1]])
            name = "/".join(way) if name in exact else name  # old/a.jpg never displaces a.jpg
            files.setdefault(name, ([], []))[i].append(path)
    return files


def _example(images: list[str], xmls: list[str]) -> Example:
    for first, second, *_ in (sorted(kind) for kind in (images, xmls) if len(kind) > 1):
        raise SetupError(f"{first} and {second} share a name. Rename or remove one.")
    if not images:
        raise SetupError(
            f"{Path(xmls[0]).stem}.jpg (or {', '.join(IMAGE_SUFFIXES[1:])}), the image of "
            f"{xmls[0]}, is missing. {how_to_restore(xmls[0])}"
        )
    if not xmls:
        raise SetupError(
            f"{Path(images[0]).stem}.xml is missing, so {images[0]} may be empty or not yet "
            "labelled. If it has no objects, write `<annotation/>` in that file; otherwise label "
            f"or remove the image. Or was the file lost? {how_to_restore(images[0])}"
        )
    return Example(Path(images[0]), Path(xmls[0]))
