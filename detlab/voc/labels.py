"""Read the labelled boxes in one of VOC's XML files."""

import math
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from detlab.files import SetupError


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


def how_to_restore(path: object) -> str:
    """Advice about a lost or damaged file, which a student in Colab can follow too."""
    if "VOC2007" not in Path(str(path)).parts:
        return "Put a good copy there."
    return (
        "Put a good copy there. Or, if this is PASCAL VOC itself, delete the folder VOC2007 and "
        "run this again to download it (in Colab: Runtime → Disconnect and delete runtime)."
    )


def class_name(text: str) -> str:
    """One spelling for names that look alike but encode their accents or spaces differently."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def read_annotation(path: Path) -> Annotation:
    try:
        top = ElementTree.fromstring(path.read_bytes())
    except OSError as error:
        advice = how_to_restore(path)
        raise SetupError(f"{path} cannot be read ({error.strerror}). {advice}") from None
    except (ValueError, LookupError) as error:
        raise SetupError(
            f"The first line of {path} names an encoding that cannot be read here ({error}). "
            'Save the file as UTF-8, and write encoding="utf-8" in that line.'
        ) from None
    except ElementTree.ParseError as error:
        raise SetupError(
            f"{path} cannot be read as XML ({error}). If it has letters outside English, save it "
            f"as UTF-8. Otherwise it is damaged. {how_to_restore(path)}"
        ) from None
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
