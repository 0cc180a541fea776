"""Turn the bytes that a student handed in into a clean notebook, or say why they are not one."""

import json
import re
from pathlib import PurePosixPath
from typing import Any

import nbformat
from nbformat import NotebookNode

MAX_BYTES = 100_000_000
MAX_CODE_CHARACTERS = 5_000_000
MAX_CELLS = 5_000
MAX_BRACKETS = 5_000_000  # each can become a list or a dict, at 30 times its size in the file
MAX_OUTPUTS = 20  # kept of each cell: the first and the last half
MAX_OUTPUT_CHARACTERS = 4_000  # kept of each output, likewise
MAX_PICTURE_CHARACTERS = 2_000_000  # in base64
HEAD_BYTES = 4096  # enough of a file to tell what it is

ADVICE = "Hand in the notebook itself (in Colab: File > Download > Download .ipynb)."
CLEAR_OUTPUTS = "Hand in the notebook alone, with its largest outputs cleared."
EXPORTS = {"pdf": "a PDF", "html_export": "a web page", "python_export": "a Python script"}
EXPORT_SUFFIXES = {".pdf": "pdf", ".html": "html_export", ".py": "python_export"}
EXPORT_CONTENTS = {
    "pdf": rb"\A\s*%PDF-",
    "html_export": rb"(?i)<!doctype html|<html[\s>]",
    "python_export": rb"(?m)^(# In\[|# %%|# -\*- coding|import \w|from \S+ import |def \w+\()",
}


class Unreadable(Exception):
    """A file that cannot be graded. `status` names the cause, and `message` explains it."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(status, message)  # both, so that it can be pickled
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise _too_large(f"{size:,} bytes", MAX_BYTES, CLEAR_OUTPUTS)


def looks_like_notebook(head: bytes) -> bool:
    """Whether a file that starts with `head` is a notebook, whole or damaged."""
    start = rb'(?s)\W*\{.*"(cells|nbformat|worksheets|kernelspec)"\s*:'
    return re.match(start, head.replace(b"\0", b"")) is not None


def read_notebook(data: bytes, name: str = "notebook.ipynb") -> NotebookNode:
    """A valid version 4 notebook with only each cell's type, source, id and nbgrader grade_id,
    and a code cell's execution count and outputs: bounded text, errors and pictures.

    The content decides what a file is. `name` only helps to word a refusal.
    """
    check_size(len(data))
    if not data.strip(b"\xef\xbb\xbf \t\r\n"):
        raise Unreadable("empty", f"The file is empty. {ADVICE}")
    if (brackets := data.count(b"[") + data.count(b"{")) > MAX_BRACKETS:
        raise _too_large(f"{brackets:,} opening brackets", MAX_BRACKETS, CLEAR_OUTPUTS)
    try:
        document = json.loads(data, strict=False)
    except (ValueError, RecursionError) as error:
        raise _diagnose(data[:HEAD_BYTES], name, error) from None

    saved = _saved_cells(document)
    if not saved:
        raise Unreadable("empty", f"The notebook has no cells. {ADVICE}")
    if len(saved) > MAX_CELLS:
        raise _too_large(f"{len(saved):,} cells", MAX_CELLS, "Delete those that are not needed.")
    cells = [_clean(cell, number) for number, cell in enumerate(saved, start=1)]
    code = sum(len(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    if code > MAX_CODE_CHARACTERS:
        raise _too_large(f"{code:,} characters of code", MAX_CODE_CHARACTERS, "Delete pasted data.")
    _make_ids_unique(cells)
    return nbformat.from_dict({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": cells})


def _too_large(found: str, limit: int, advice: str) -> Unreadable:
    return Unreadable("too_large", f"The file has {found}, and the limit is {limit:,}. {advice}")


def _diagnose(head: bytes, name: str, error: Exception) -> Unreadable:
    """Say what a file that is not JSON is instead."""
    suffix = PurePosixPath(name).suffix.lower()
    if not looks_like_notebook(head):
        by_content = (status for status, sign in EXPORT_CONTENTS.items() if re.search(sign, head))
        if status := next(by_content, EXPORT_SUFFIXES.get(suffix)):
            return Unreadable(status, f"The file is {EXPORTS[status]}, not a notebook. {ADVICE}")
        if suffix != ".ipynb" or head.startswith(b"PK"):
            return Unreadable("not_a_notebook", f"The file is not a notebook. {ADVICE}")
    return Unreadable("corrupt", f"The notebook is damaged or cut short ({error}). {ADVICE}")


def _field(value: Any, *keys: str) -> Any:
    """`value[keys[0]][keys[1]]...`, or None where the file holds something else."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _saved_cells(document: Any) -> list[Any]:
    if not isinstance(document, dict) or not document.keys() & {"cells", "worksheets", "nbformat"}:
        raise Unreadable("not_a_notebook", f"The file is JSON, but not a notebook. {ADVICE}")
    # Version 3 keeps its cells in worksheets.
    sheets = [document] if "cells" in document else document.get("worksheets")
    if not isinstance(sheets, list) or not all(
        isinstance(_field(sheet, "cells"), list) for sheet in sheets
    ):
        raise Unreadable("corrupt", f"The notebook's list of cells is damaged. {ADVICE}")
    return [cell for sheet in sheets for cell in sheet["cells"] if cell is not None]


def _text(value: str) -> str:
    """With Unix line ends, and without the lone surrogates that JSON allows and UTF-8 does not."""
    return re.sub(r"\r\n?", "\n", value).encode(errors="replace").decode()


def _clean(saved: Any, number: int) -> dict[str, Any]:
    source = _field(saved, "source") or _field(saved, "input") or ""
    lines = source if isinstance(source, list) else [source]
    if not isinstance(saved, dict) or not all(isinstance(line, str) for line in lines):
        raise Unreadable("corrupt", f"Cell {number} of the notebook is damaged. {ADVICE}")

    kind = saved.get("cell_type")
    if kind not in ("code", "markdown", "raw"):
        kind = "code" if saved.keys() & {"outputs", "execution_count"} else "markdown"
    ids = (saved.get("id"), _field(saved, "metadata", "id"), f"unnamed-{number}")
    cell: dict[str, Any] = {
        "cell_type": kind,
        "id": next(i for i in ids if isinstance(i, str) and re.fullmatch(r"[\w-]{1,64}", i, re.A)),
        "metadata": {},
        "source": _text("".join(lines)),
    }
    if isinstance(grade_id := _field(saved, "metadata", "nbgrader", "grade_id"), str):
        cell["metadata"] = {"nbgrader": {"grade_id": _text(grade_id)}}
    if kind == "markdown" and isinstance(attached := saved.get("attachments"), dict):
        for name in list(attached)[:MAX_OUTPUTS]:  # Colab puts pasted pictures into the text too
            for form, picture in _pictures(attached[name]).items():
                link = f"(data:{form};base64,{picture})"
                cell["source"] = cell["source"].replace(f"(attachment:{name})", link, 1)
    if kind == "code":
        count = saved.get("execution_count")
        cell["execution_count"] = count if type(count) is int and count >= 0 else None
        cell["outputs"] = _outputs(saved.get("outputs"))
    return cell


def _joined(value: Any) -> str:
    lines = value if isinstance(value, list) else [value]
    return "".join(line for line in lines if isinstance(line, str))


def _shortened(value: Any) -> str:
    text, half = _joined(value), MAX_OUTPUT_CHARACTERS // 2
    return _text(text if len(text) <= 2 * half else f"{text[:half]}\n[...]\n{text[-half:]}")


def _outputs(saved: Any) -> list[dict[str, Any]]:
    saved, half = saved if isinstance(saved, list) else [], MAX_OUTPUTS // 2
    outputs = map(_output, saved[:half] + saved[half:][-half:])
    return [output for output in outputs if output]


def _output(saved: Any) -> dict[str, Any] | None:
    """Only forms that cannot hold a script."""
    if _field(saved, "output_type") == "error":
        error = {key: _shortened(saved.get(key)) for key in ("ename", "evalue")}
        return {"output_type": "error", **error, "traceback": [": ".join(error.values())]}
    if text := _shortened(_field(saved, "text")):
        name = "stderr" if saved.get("name") == "stderr" else "stdout"
        return {"output_type": "stream", "name": name, "text": text}
    data = _field(saved, "data")
    data = {"text/plain": _shortened(_field(data, "text/plain")), **_pictures(data)}
    shown = {"output_type": "display_data", "data": data, "metadata": {}}
    return shown if any(data.values()) else None


def _pictures(data: Any) -> dict[str, str]:
    forms = {f: _joined(_field(data, f)).replace("\n", "") for f in ("image/png", "image/jpeg")}
    base64 = f"[A-Za-z0-9+/=]{{1,{MAX_PICTURE_CHARACTERS}}}"
    return {form: picture for form, picture in forms.items() if re.fullmatch(base64, picture)}


def _make_ids_unique(cells: list[dict[str, Any]]) -> None:
    """The first cell with an id keeps it. Later ones get `<id>-copy-<n>`, the same on every run."""
    taken = {cell["id"] for cell in cells}
    seen = set()
    copies = 0
    for cell in cells:
        original = cell["id"]
        if original in seen:
            while cell["id"] in taken:
                copies += 1
                cell["id"] = f"{original[:50]}-copy-{copies}"
        seen.add(original)
