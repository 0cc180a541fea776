"""Cut a notebook's code into top-level statements, noting the names that each binds and uses.

Nothing here runs the code.
"""

import ast
import re
import symtable
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from IPython.core.inputtransformer2 import TransformerManager

MAX_CELL = 200_000  # characters
UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# Magics that only time or silence the Python that follows them.
WRAPPING_MAGIC = re.compile(r"\A\s*%%(?:time|timeit|capture|prun)\b.*|^([ \t]*)%time +", re.M)
NEW_STATEMENT = re.compile(r"^(?=[\w@!%])(?!else\b|elif\b|except\b|finally\b)", re.M)
PRINTS_F_STRING = re.compile(r"""^(\s*)print\(.*\bf["'].*\)\s*(#.*)?$""")


@dataclass(frozen=True)
class Statement:
    cell: int
    line: int
    source: str  # normalised: no comments, one layout
    kind: Literal["definition", "import", "assignment", "change"]  # a change: x.y = 1, x.add(1)
    binds: frozenset[str]
    uses: frozenset[str]


def compiles(source: str) -> bool:
    try:
        compile(source, "<cell>", "exec", dont_inherit=True)
    except UNPARSABLE:
        return False
    return True


def parse(source: str) -> list[ast.stmt]:
    """A cell's statements, with IPython's own syntax turned into Python."""
    try:
        return ast.parse(source).body
    except SyntaxError:
        source = WRAPPING_MAGIC.sub(lambda found: found[1] or "", source)
        lines = TransformerManager().transform_cell(source).split("\n")
    for _ in range(20):
        try:
            return ast.parse("\n".join(lines)).body
        except SyntaxError as error:
            # Colab's Python allows f-strings that an older one rejects. A print costs nothing.
            at = min(error.lineno or 1, len(lines)) - 1
            if not (found := PRINTS_F_STRING.match(lines[at])):
                raise
            lines[at] = f"{found[1]}pass"
    return ast.parse("\n".join(lines)).body


def statements_of(source: str, cell: int) -> tuple[list[Statement], list[str]]:
    """The statements of one cell, and the pieces of it that are not valid Python."""
    if len(source) > MAX_CELL:
        return [], [source]
    with warnings.catch_warnings(action="ignore"):
        try:
            return list(_described(parse(source), cell, 0)), []
        except (*UNPARSABLE, RuntimeError):
            if source.lstrip().startswith("%%"):
                source = source.lstrip().partition("\n")[2]
        # One bad line should not take the good definitions around it down too.
        statements, broken, line = [], [], 0
        for piece in NEW_STATEMENT.split(source):
            try:
                statements += list(_described(parse(piece), cell, line))
            except (*UNPARSABLE, RuntimeError):
                broken.append(piece)
            line += piece.count("\n")
    return statements, broken


def _described(nodes: list[ast.stmt], cell: int, first_line: int) -> Iterator[Statement]:
    for node in nodes:
        for part in _one_import_each(node):
            source = ast.unparse(part)
            compile(source, "<cell>", "exec", dont_inherit=True)
            table = symtable.symtable(source, "<cell>", "exec")
            binds = {s.get_name() for s in table.get_symbols() if s.is_local()}
            if isinstance(part, ast.ImportFrom) and part.names[0].name == "*":
                binds = {"*"}
            kind: Literal["definition", "import", "assignment", "change"] = "assignment"
            if isinstance(part, DEFINITIONS):
                kind, binds = "definition", {part.name}
            elif isinstance(part, ast.Import | ast.ImportFrom):
                kind = "import"
            elif changed := set(_changed_names(part)):
                kind, binds = "assignment" if binds else "change", binds | changed
            uses = frozenset(_global_names(table))
            yield Statement(cell, first_line + node.lineno, source, kind, frozenset(binds), uses)


def _one_import_each(node: ast.stmt) -> list[ast.stmt]:
    """So that a module that only Colab has does not take the others with it."""
    if isinstance(node, ast.Import):
        return [ast.Import([name]) for name in node.names]
    if isinstance(node, ast.ImportFrom):
        return [ast.ImportFrom(node.module, [name], node.level) for name in node.names]
    return [node]


def _changed_names(node: ast.stmt) -> Iterator[str]:
    """The x of `x.y = ...`, `x[i] = ...` and `x.append(...)`."""
    for part in ast.walk(node):
        stored = isinstance(getattr(part, "ctx", None), ast.Store)
        filled = getattr(part, "attr", "") in ("append", "extend", "update", "add", "insert")
        if isinstance(part, ast.Attribute | ast.Subscript) and (stored or filled):
            while isinstance(part, ast.Attribute | ast.Subscript):
                part = part.value
            if isinstance(part, ast.Name):
                yield part.id


def _global_names(table: symtable.SymbolTable) -> Iterator[str]:
    inner = table.get_type() != "module"
    for symbol in table.get_symbols():
        if (inner and symbol.is_global()) or (symbol.is_referenced() and not inner):
            yield symbol.get_name()
    for child in table.get_children():
        yield from _global_names(child)
