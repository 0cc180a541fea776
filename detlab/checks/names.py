"""Which of the notebook's names a statement sets and reads, and which section sets each."""

import ast
import dis
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType

from detlab.watching import global_names

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Statement:
    node: ast.stmt
    sets: set[str]
    edits: set[str]  # in place, as in `x[0] = 1` or `x.y = 1`
    reads: set[str]  # as it runs
    reads_later: set[str]  # in the functions that it defines

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, DEFINITIONS)

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)


def statements_in(tree: ast.Module) -> list[Statement]:
    """Raises SyntaxError for what only the compiler refuses, such as a stray `return`."""
    return [_statement(node) for node in tree.body]


def _statement(node: ast.stmt) -> Statement:
    code = compile(ast.Module([node], []), "cell", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    sets: set[str] = set()
    reads: set[str] = set()
    for step in dis.get_instructions(code):
        if step.opname in ("STORE_NAME", "STORE_GLOBAL"):
            sets.add(step.argval)
        elif step.opname in ("LOAD_NAME", "LOAD_GLOBAL") and step.argval not in sets:
            reads.add(step.argval)
    later = set(_nested_reads(code)) - sets
    if isinstance(node, DEFINITIONS):  # annotations decide nothing
        header = [*node.decorator_list]
        if isinstance(node, ast.ClassDef):
            header += node.bases
        else:
            header += [*node.args.defaults, *filter(None, node.args.kw_defaults)]
        return Statement(node, sets, set(), _names_in(header), later)
    parts = (part for part in ast.walk(node) if isinstance(part, ast.Subscript | ast.Attribute))
    edits = {_owner(part) for part in parts if not isinstance(part.ctx, ast.Load)}
    return Statement(node, sets, edits & reads, reads, later)


def _nested_reads(code: CodeType) -> Iterator[str]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from global_names(inner)
            yield from _nested_reads(inner)


def _names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}


def _owner(node: ast.expr) -> str:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def meant_to_set(source: str) -> set[str]:
    """What a cell that Python cannot read seems to define or assign."""
    defined = re.findall(r"^\s?(?:def|class)\s+(\w+)", source, re.M)
    assigned = re.findall(r"^([\w(][\w, ()]*?)\s*=(?!=)", source, re.M)
    return {*defined, *re.findall(r"\w+", " ".join(assigned))}


def closure(names: Iterable[str], links: Mapping[str, set[str]]) -> set[str]:
    """These names, those that they link to, and so on."""
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += links.get(name, ())
    return found


class Outline:
    """The notebook as it was handed out. The release writes it into the set-up cell.

    It has a row for each code cell: its section, the names that it sets, and those that it reads.
    """

    def __init__(self, rows: Sequence[tuple[str, str, str]] = ()):
        self.cells = [(title, set(sets.split()), set(reads.split())) for title, sets, reads in rows]
        self.home: dict[str, int] = {}  # the first cell that sets each name
        for number, (_, sets, _) in reversed(list(enumerate(self.cells))):
            self.home |= dict.fromkeys(sets, number)

    def cells_like(self, source: str) -> list[tuple[set[str], set[str]]]:
        """The sets and reads of each cell whose names are mostly in `source`, as after an edit."""
        words = set(re.findall(r"\w+", source))
        return [(a, b) for _, a, b in self.cells if 2 * len(words & (a | b)) > len(a | b)]

    def needed_for(self, name: str) -> set[str]:
        """This name, and all that goes into it from the cells above."""
        above = {x: self.cells[n][2] for x, n in self.home.items() if n <= self.home[name]}
        return closure([name], above) & above.keys()

    def position(self, name: str) -> tuple[int, str]:
        return self.home.get(name, -1), name

    def advice(self, name: str) -> str:
        """How to make `name` again, with all that follows from it."""
        if name not in self.home:
            return f"Run the cell that sets `{name}`, and those from there down to here."
        section = self.cells[self.home[name]][0]
        start = f"the section “{section}”" if section else "the top"
        return f"Run the cells from {start} down to here."
