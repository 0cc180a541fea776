"""Cut a cell into top-level statements, noting the names that each binds and uses.

Nothing here runs the code. Students' cells are cut in the sandbox all the same, for its time limit.
"""

import ast
import re
import symtable
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError, RuntimeError)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
ANY_NAME = "*"  # what `import *` binds, or `%run`
# Magics that only time or silence the Python that follows them.
WRAPPING_MAGIC = re.compile(r"\A\s*%%(?:time|capture|prun)\b.*|^([ \t]*(?:\w+ *= *)?)%time +", re.M)
WRITES_FILE = re.compile(r"\s*%%(?:write)?file +(.*)\n")
RUNS_FILE = "get_ipython().run_line_magic('run',"
NEW_STATEMENT = re.compile(r"^(?=[\w@!%])(?!else\b|elif\b|except\b|finally\b)", re.M)


@dataclass(frozen=True)
class Statement:
    cell: int  # counted from 1
    line: int
    # "definition", "stub", "import", "assignment", "change" (x.y = 1), "action" (it binds nothing),
    # "file" (%%writefile), or "invalid"
    kind: str
    text: str  # as it was written
    source: str  # with no comments, in one layout. For an invalid one, what is wrong with it.
    binds: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()


def needed_for(names: Iterable[str], statements: Sequence[Statement]) -> list[Statement]:
    """The statements that bind these names, those that bind what they use, and so on."""
    binders: dict[str, list[Statement]] = {}
    for statement in statements:
        for name in statement.binds:
            binders.setdefault(name, []).append(statement)
    found, waiting = set(), [*names, ANY_NAME]
    while waiting:
        for statement in binders.pop(waiting.pop(), []):
            found.add(statement)
            waiting += statement.uses
    return [statement for statement in statements if statement in found]


def names_in(text: str) -> tuple[str, ...]:
    """What code that cannot be parsed seems to bind."""
    found = re.findall(r"^[ \t]*(?:def|class|type) +(\w+)|^(\w+) *=", text, re.M)
    return tuple(defined or assigned for defined, assigned in found)


def as_python(cell: str) -> str:
    """The cell with IPython's own syntax turned into calls, as IPython does it."""
    try:
        ast.parse(cell)
    except SyntaxError:
        from IPython.core.inputtransformer2 import TransformerManager

        cell = WRAPPING_MAGIC.sub(lambda found: found[1] or "", cell)
        return TransformerManager().transform_cell(cell)
    return cell


def statements_of(source: str, cell: int) -> list[Statement]:
    if found := WRITES_FILE.match(source):
        body = source[found.end() :]
        call = f"get_ipython().write_file({found[1]!r}, {body!r})"
        return [Statement(cell, 1, "file", f"# {found[1]}\n{body}", call, _files_in(found[1]))]
    with warnings.catch_warnings(action="ignore"):
        try:
            return list(_described(as_python(source), cell, 0))
        except UNPARSABLE:
            pass
        # One bad line should not take the good definitions around it down too.
        statements, line = [], 0
        for piece in NEW_STATEMENT.split(source):
            try:
                statements += list(_described(as_python(piece), cell, line))
            except UNPARSABLE as error:
                problem = _problem(error, piece, line)
                statements.append(
                    Statement(cell, line + 1, "invalid", piece, problem, names_in(piece))
                )
            line += piece.count("\n")
    return statements


def _problem(error: Exception, piece: str, lines_above: int) -> str:
    lines = piece.rstrip().split("\n")
    at = min(getattr(error, "lineno", None) or 1, len(lines))
    message = getattr(error, "msg", error)
    return f"line {lines_above + at}, `{lines[at - 1].strip():.200}`: {message!s:.200}"


def _described(python: str, cell: int, lines_above: int) -> Iterator[Statement]:
    lines, nodes = python.split("\n"), ast.parse(python).body
    shared = {b.lineno for a, b in zip(nodes, nodes[1:], strict=False) if a.end_lineno == b.lineno}
    for node in nodes:
        first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
        for part in _one_import_each(node):
            source = ast.unparse(part)
            alone = part is node and not shared & {node.lineno, node.end_lineno}
            text = "\n".join(lines[first - 1 : node.end_lineno]) if alone else source
            compile(
                "\n" * (first - 1) + text, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True
            )
            # Annotations are never evaluated here, so they use no name.
            table = symtable.symtable(f"from __future__ import annotations\n{source}", "", "exec")
            kind, binds = _kind_and_names(part, source, table)
            uses = tuple(sorted({*_global_names(table), *_imported_files(part, source)}))
            yield Statement(
                cell, lines_above + first, kind, text, source, tuple(sorted(binds)), uses
            )


def _kind_and_names(
    node: ast.stmt, source: str, table: symtable.SymbolTable
) -> tuple[str, set[str]]:
    binds = {s.get_name() for s in table.get_symbols() if s.is_local()} - {"annotations"}
    if isinstance(node, DEFINITIONS):
        return "stub" if _is_stub(node) else "definition", {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return "import", binds or {ANY_NAME}
    if source.startswith(RUNS_FILE):
        return "import", {ANY_NAME}
    changed = set(_changed_names(node))
    return "assignment" if binds else "change" if changed else "action", binds | changed


def _is_stub(node: ast.AST) -> bool:
    """A function that returns nothing and ends as it was handed out, or a class of only those."""
    if isinstance(node, ast.ClassDef):
        methods = [x for x in node.body if isinstance(x, ast.FunctionDef) and x.name != "__init__"]
        return bool(methods) and all(map(_is_stub, methods))
    return (
        isinstance(node, ast.FunctionDef)
        and ast.unparse(node.body[-1]).startswith("raise NotImplementedError")
        and not any(isinstance(part, ast.Return) for part in ast.walk(node))
    )


def _files_in(text: str) -> tuple[str, ...]:
    """Names for files, which no variable can have: `mine.py` is the name "file mine"."""
    return tuple(f"file {word}" for word in re.findall(r"(?<![\w.])\w+", text))


def _imported_files(node: ast.stmt, source: str) -> Iterator[str]:
    if source.startswith(RUNS_FILE):
        yield from _files_in(source)
    for part in ast.walk(node):
        if isinstance(part, ast.Import | ast.ImportFrom):
            yield from _files_in(ast.unparse(part).replace(".", " "))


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
        filled = getattr(part, "attr", "") in ("append", "extend", "update", "insert")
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
