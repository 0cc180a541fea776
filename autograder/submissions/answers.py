"""All that the judge gets of a notebook: its code, and what its saved checks say."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from nbformat import NotebookNode

TICK = re.compile(r"^([✓✗]) exercise \d+ \((\w+)\)(?: passes its (\d{1,4}) )?", re.M)
DEFINITION = re.compile(r"^(?:def|class) +(\w+)", re.M)
ALL = 10_000  # for a tick that does not say how many checks it counted


@dataclass(frozen=True)
class Answers:
    cells: dict[int, str]  # the code, by the cell's place in the notebook, from 1
    ticks: dict[str, int]  # by an answer's name: how many visible checks it was last shown to pass

    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()


def answers_in(notebook: NotebookNode) -> Answers:
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    defined = set(DEFINITION.findall(code))
    cells = {
        number: cell.source
        for number, cell in enumerate(notebook.cells, start=1)
        if cell.cell_type == "code" or _was_an_answer_cell(cell, defined)
    }
    ticks: dict[str, int] = {}
    for cell in sorted(notebook.cells, key=lambda cell: cell.get("execution_count") or 0):
        for sign, name, count in TICK.findall("\n".join(_printed(cell))):
            ticks[name] = 0 if sign == "✗" else int(count or ticks.get(name) or ALL)
    return Answers(cells, ticks)


def _was_an_answer_cell(cell: NotebookNode, defined: set[str]) -> bool:
    """One key turns a code cell into text. That was an accident if no code replaces it."""
    ids = cell.get("id"), cell.metadata.get("nbgrader", {}).get("grade_id")
    defines = set(DEFINITION.findall(cell.source)) - defined
    return bool(defines) and any(str(id).endswith("_answer") for id in ids)


def _printed(cell: NotebookNode) -> Iterator[str]:
    for output in cell.get("outputs", []):
        yield "".join(output.get("text") or output.get("evalue") or "")
