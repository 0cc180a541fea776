"""Which of the project's files a piece of code needs, and a notebook cell that carries them."""

import ast
import base64
import io
import sys
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]  # the checkout, or site-packages
OURS = ("autograder", "detlab", "ps7_helpers")
PIP_NAMES = {
    "cv2": "opencv-contrib-python-headless",
    "PIL": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
}

SETUP = """\
# @title Set-up: run this cell first
# It unpacks the support code into {folder}/, where you can read it, and installs what is missing.
import base64, importlib.util, io, os, subprocess, sys, zipfile

packages = {packages!r}
if missing := [package for name, package in packages.items() if not importlib.util.find_spec(name)]:
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *missing], check=True)
files = "{files}"
zipfile.ZipFile(io.BytesIO(base64.b64decode(files))).extractall("{folder}")
sys.path.insert(0, os.path.abspath("{folder}"))
importlib.invalidate_caches()"""


@dataclass(frozen=True)
class Bundle:
    files: dict[str, bytes]  # by path
    libraries: set[str]  # the other top-level modules that they import


def imported_by(source: str | bytes) -> Iterator[str]:
    """Every module that the code may import, parents included."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = node.module.split(".") if isinstance(node, ast.ImportFrom) else []  # type: ignore[union-attr]
            for alias in node.names:
                parts = start + alias.name.split(".")
                yield from (".".join(parts[: n + 1]) for n in range(len(parts)))


def bundle(sources: Iterable[str]) -> Bundle:
    """The project's files that these pieces of code import, directly or not."""
    files: dict[str, bytes] = {}
    libraries = set()
    waiting = [module for source in sources for module in imported_by(source)]
    while waiting:
        parts = waiting.pop().split(".")
        if parts[0] not in OURS:
            libraries.add(parts[0])
            continue
        for path in "/".join(parts) + ".py", "/".join([*parts, "__init__.py"]):
            if path not in files and (ROOT / path).is_file():
                files[path] = (ROOT / path).read_bytes()
                waiting += imported_by(files[path])
    return Bundle(dict(sorted(files.items())), libraries - sys.stdlib_module_names)


def setup_cell(support: Bundle, folder: str, variables: dict[str, str]) -> str:
    """`variables` go into the environment, where they tell the notebook about its data."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as zipped:
        for path, content in support.files.items():
            zipped.writestr(zipfile.ZipInfo(path), content, zipfile.ZIP_DEFLATED)
    source = SETUP.format(
        folder=folder,
        packages={name: PIP_NAMES.get(name, name) for name in sorted(support.libraries)},
        files=base64.b64encode(packed.getvalue()).decode(),
    )
    lines = [f"_ = os.environ.setdefault({name!r}, {value!r})" for name, value in variables.items()]
    return "\n".join([source, *lines])
