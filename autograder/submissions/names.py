"""What the name of a file or a folder says about whose it is."""

import re
import unicodedata
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import PurePosixPath
from typing import Self

CANVAS = re.compile(
    r"(?:(?P<name>[^\s.()-]*?)_)??(?P<late>LATE_)?(?P<id>anon_[A-Za-z0-9]+|(?<=_)[1-9]\d*)_"
    r"(?:(?P<upload>[1-9]\d*)_(?P<file>.+)|(?P<typed>text|link)\.html)"
)
MOODLE = re.compile(
    r"(?P<name>.*?)_(?P<id>\d+)_assignsubmission_(?:file|(?P<typed>[a-z]+))_?(?P<file>.*)"
)
# What Colab, browsers and students add to a file's name.
FILLER = re.compile(
    r"copy|copia|copie|kopie|(的)?副本|のコピー|of|de|von|final|v|\d{1,2}|ipynb|untitled|notebook"
    r"|assignment|homework|hw|download|submissions?|submitted"
)


def words(text: str) -> list[str]:
    """Runs of letters and runs of digits, in lower case and without accents.

    Vowel signs, as in Hindi and Thai, count as letters.
    """

    def kind(character: str) -> str:
        return unicodedata.category(character)[0].replace("M", "L")

    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    runs = ("".join(run) for found, run in groupby(plain, kind) if found in "LN")
    return [unicodedata.normalize("NFC", run) for run in runs]


def squeezed(text: str) -> str:
    return "".join(words(text))


def without_assignment(text: str, assignment: str) -> list[str]:
    """The words of `text` apart from the assignment's name, spelled "ps7", "PS 7" or "ps_7"."""
    return f" {' '.join(words(text))} ".replace(f" {' '.join(words(assignment))} ", " ").split()


def mentions(text: str, assignment: str) -> bool:
    return without_assignment(text, assignment) != words(text)


def stem(name: str) -> str:
    return re.sub(r"(?i)(?<=.)\.ipynb$", "", PurePosixPath(name).stem)


def telling_words(name: str, assignment: str) -> list[str]:
    """The words of a name that could say whose it is."""
    if squeezed(name).isdigit():
        return words(name)
    return [word for word in without_assignment(name, assignment) if not FILLER.fullmatch(word)]


def names_nobody(name: str, assignment: str) -> bool:
    """True of "Copy of ps7 (1)" and "submissions", but not of "ps7_ada" or "ps7_20231234"."""
    return not telling_words(name, assignment)


@dataclass(frozen=True)
class LmsName:
    """The parts of a name in a Canvas or Moodle download."""

    lms: str  # "canvas" or "moodle"
    name: str
    id: str
    file: str = ""  # as the student named it
    upload: int = 0  # Canvas numbers uploads as they arrive
    late: bool = False
    typed: bool = False  # a link or text, in place of a file

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if match := MOODLE.fullmatch(text):
            name, id, file, typed = match.group("name", "id", "file", "typed")
            return cls("moodle", name, id, file, typed=bool(typed))
        if match := CANVAS.fullmatch(text):
            name, id, file, upload, late, typed = match.group(
                "name", "id", "file", "upload", "late", "typed"
            )
            file, upload = file or text, int(upload or 0)
            return cls("canvas", name or "", id, file, upload, bool(late), bool(typed))
        return None

    @property
    def student(self) -> str:
        return "_".join(filter(None, [self.name, self.id]))

    def as_group(self) -> Self | None:
        """The other way to read `team_1_101_9001_ps7`: user 101, of the group `team_1`."""
        if self.lms == "canvas" and (match := re.fullmatch(r"([1-9]\d*)_(.+)", self.file)):
            id, upload = str(self.upload), int(match[1])
            return replace(self, name=self.student, id=id, upload=upload, file=match[2])
        return None
