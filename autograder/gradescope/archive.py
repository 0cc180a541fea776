"""`ps7 gradescope`: a zip with one assignment's grader, its data and its backbone."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from autograder.authoring.assignment import Assignment
from autograder.authoring.bundle import ROOT, bundle
from autograder.authoring.release import support_files
from autograder.gradescope.entry import NOT_GRADED
from detlab.backbone import MOBILENET, find_weights
from detlab.files import SetupError, replacing
from detlab.voc import load_split
from detlab.voc.annotations import GENERATED_MARK, list_examples
from detlab.voc.dataset import GENERATED_NOTICE, data_folder, on_disk, settings
from detlab.voc.download import locate

Files = Iterator[tuple[str, str | bytes]]  # each one's path in the zip, and its content
SCRIPTS = ("setup.sh", "run_autograder")


def write_zip(assignment: Assignment, out: Path) -> None:
    if not on_disk():
        raise SetupError(
            f"{data_folder()} holds no data set, and the zip must carry one. "
            "Run `ps7 data`, or set PS7_DATA."
        )
    with replacing(out) as partial, ZipFile(partial, "w") as archive:
        for part in code, requirements, data:
            for path, content in part(assignment):
                info = ZipInfo(path)
                info.create_system = 3  # Unix, or unzip would ignore the permissions
                info.external_attr = (0o100700 if path in SCRIPTS else 0o100600) << 16
                archive.writestr(info, content, ZIP_DEFLATED, compresslevel=1)
    if settings().generated:
        print(GENERATED_NOTICE)


def code(assignment: Assignment) -> Files:
    """What the judge needs for this assignment, and nothing of any other."""
    for script in SCRIPTS:
        yield script, (ROOT / "autograder/gradescope" / script).read_text(encoding="utf-8")
    yield "not_graded.json", json.dumps(NOT_GRADED)
    modules = ["autograder.gradescope.entry", "autograder.sandbox.zygote"]
    modules += ["autograder.sandbox.probes"]
    modules += [f"{assignment.package}.{name}" for name in ("hidden", "probes")]
    needed = bundle(f"import {module}" for module in modules)
    yield from (needed.files | support_files(assignment).files).items()
    master = f"autograder/assignments/{assignment.name}/master.py"
    yield master, (ROOT / master).read_bytes()


def requirements(assignment: Assignment) -> Files:
    """The package's own requirements, held to the versions that grade on this machine."""
    extras = [""] if assignment.name == "ps7" else ["", '"labs"']
    declared = (line.partition("; extra == ") for line in metadata.requires("ps7") or [])
    wanted = [requirement for requirement, _, extra in declared if extra in extras]
    pins = []
    for name in (re.split(r"[^\w.-]", requirement)[0] for requirement in wanted):
        with suppress(metadata.PackageNotFoundError):
            pins.append(f"{name}=={metadata.version(name).partition('+')[0]}")  # less "+cu130"
    yield "requirements.txt", "\n".join(wanted) + "\n"
    yield "constraints.txt", "\n".join(pins) + "\n"
    yield "python-version", f"{sys.version_info.major}.{sys.version_info.minor}\n"


def data(assignment: Assignment) -> Files:
    """Only train and val, numbered in their order and in VOC's layout, whatever theirs was."""
    about = settings()
    # JSON writes strings and lists as TOML does.
    name, classes = (json.dumps(x, ensure_ascii=False) for x in (about.name, about.classes))
    marks = f"[pass_marks]\n{assignment.name} = {assignment.pass_mark()}\n"
    yield "data/dataset.toml", f"name = {name}\nclasses = {classes}\n{marks}"
    if about.generated:
        yield f"data/{GENERATED_MARK}", GENERATED_NOTICE
    count = 0
    for split in "train", "val":
        load_split(split)  # so that a bad annotation is reported now, under its own name
        examples = list_examples(locate(data_folder(), split), split)
        names = [f"{count + i:06}" for i in range(len(examples))]
        count += len(examples)
        yield f"data/ImageSets/Main/{split}.txt", "\n".join(names) + "\n"
        for stem, example in zip(names, examples, strict=True):
            yield f"data/Annotations/{stem}.xml", example.xml.read_bytes()
            yield f"data/JPEGImages/{stem}{example.image.suffix}", example.image.read_bytes()
    yield "backbone/model.safetensors", find_weights(MOBILENET).read_bytes()
