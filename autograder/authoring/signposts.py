"""What the release adds to a notebook so that a cell which runs too early can say what to run."""

import ast
import pprint
import re

from IPython.core.inputtransformer2 import TransformerManager
from nbformat import NotebookNode

from autograder.authoring.master import SOLUTION
from detlab.checks.names import statements_in
from detlab.checks.progress import OUTLINE

# After a restart none of our code is loaded, so only a line in the cell itself can speak.
NEEDS_SETUP = f'assert "{OUTLINE}" in globals(), "First run the Set-up cell above."'
NEEDS_CHECKS = 'assert "checks" in globals(), "Run all cells from Set-up to here."'


def add_signposts(notebook: NotebookNode) -> None:
    """Put the outline into the set-up cell, and a guard at the top of each cell below it."""
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    setup = next((cell for cell in code if "setup" in cell.metadata.get("tags", [])), None)
    if setup is None:
        return
    setup.source += "\n# Each cell's section, and the names that it sets and reads.\n"
    setup.source += f"{OUTLINE} = {pprint.pformat(outline(notebook), width=300)}"
    guard = NEEDS_SETUP
    for cell in code[code.index(setup) + 1 :]:
        makes_checks = re.search("^checks = ", cell.source, re.M)
        if not cell.source.startswith(("%%", "from __future__")):  # these must come first
            gap = "\n\n" if "\n" in cell.source.partition("\n### BEGIN HIDDEN")[0] else "\n"
            cell.source = guard + gap + cell.source
        guard = NEEDS_CHECKS if makes_checks else guard


def outline(notebook: NotebookNode) -> list[tuple[str, str, str]]:
    """The rows of `detlab.checks.names.Outline`. They tell nothing of the solutions."""
    section, rows = "", []
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            for heading in re.findall(r"^## +(.*)", cell.source, re.M):
                section = re.sub(r" \(.* points\)", "", heading)
        elif cell.cell_type == "code" and "setup" not in cell.metadata.get("tags", []):
            given = SOLUTION.sub(r"\1pass\n", cell.source).partition("### BEGIN HIDDEN")[0]
            statements = statements_in(ast.parse(TransformerManager().transform_cell(given)))
            sets = {name for statement in statements for name in statement.sets}
            reads = {name for x in statements for name in x.reads | x.reads_later}
            rows.append((section, sets, reads - sets))
    own = {name for _, sets, _ in rows for name in sets}
    return [(title, " ".join(sorted(a)), " ".join(sorted(b & own))) for title, a, b in rows]
