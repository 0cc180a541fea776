"""`ps7 gradescope`: a zip with one assignment's grader and its data."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from autograder.authoring.assignment import Assignment
from autograder.authoring.bundle import PIP_NAMES, ROOT, imported_by
from autograder.gradescope.entry import NOT_GRADED
from autograder.judging.setup import grader_files
from detlab.files import replacing

Files = Iterator[tuple[str, str | bytes]]  # each one's path in the zip, and its content
ENTRY = "autograder.gradescope.entry"
SCRIPTS = ("setup.sh", "run_autograder")


def write_zip(assignment: Assignment, out: Path) -> None:
    def data(assignment: Assignment) -> Files:
        return assignment.task.packed(assignment.name, assignment.pass_mark())

    with replacing(out) as partial, ZipFile(partial, "w") as archive:
        for part in code, requirements, data:
            for path, content in part(assignment):
                info = ZipInfo(path)
                info.create_system = 3  # Unix, or unzip would ignore the permissions
                info.external_attr = (0o100700 if path in SCRIPTS else 0o100600) << 16
                archive.writestr(info, content, ZIP_DEFLATED, compresslevel=1)
    if notice := assignment.task.notice():
        print(notice)


def code(assignment: Assignment) -> Files:
    """What the judge needs for this assignment, and nothing of any other."""
    for script in SCRIPTS:
        yield script, (ROOT / "autograder/gradescope" / script).read_text(encoding="utf-8")
    yield "not_graded.json", json.dumps(NOT_GRADED)
    yield "course.toml", assignment.course.text
    yield from grader_files(assignment, ENTRY).items()


def requirements(assignment: Assignment) -> Files:
    """The package's own requirements, and those of its extras that this assignment imports, held
    to the versions that grade on this machine."""
    files = grader_files(assignment, ENTRY)
    sources = (
        text for path, text in files.items() if path.endswith(".py") and "/master" not in path
    )
    imported = {PIP_NAMES.get(name, name) for text in sources for name in imported_by(text)}
    declared = (line.partition("; extra == ") for line in metadata.requires("ps7") or [])
    wanted = [
        requirement
        for requirement, _, extra in declared
        if not extra or (extra == '"labs"' and package(requirement) in imported)
    ]
    pins = []
    for name in map(package, wanted):
        with suppress(metadata.PackageNotFoundError):
            pins.append(f"{name}=={metadata.version(name).partition('+')[0]}")  # less "+cu130"
    yield "requirements.txt", "\n".join(wanted) + "\n"
    yield "constraints.txt", "\n".join(pins) + "\n"
    yield "python-version", f"{sys.version_info.major}.{sys.version_info.minor}\n"


def package(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]
