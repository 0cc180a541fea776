"""Follow the cells as IPython runs them: keep the history, warn, and say why a cell stopped."""

import ast
import sys
import traceback
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from IPython.core.error import InputRejected

from detlab.checks.examples import is_stub, own_line, raised
from detlab.checks.gpu import gpu_trouble
from detlab.checks.history import Origin
from detlab.checks.names import Statement, meant_to_set, statements_in
from detlab.checks.printing import limited_printing
from detlab.checks.progress import RESULT, Progress
from detlab.files import SetupError


class Refused(InputRejected, SetupError):
    """The cell would never end, so it is not started."""


@dataclass
class Cell:
    """One run of a cell."""

    source: str
    parts: list[list[Statement]] = field(default_factory=list)  # `%%time` adds its own
    needed: set[str] = field(default_factory=set)  # from other cells
    contents: dict[str, Any] = field(default_factory=dict)  # before it ran
    warned: bool = False
    has_result: bool = False
    error: BaseException | None = None
    explained: bool = False
    exits: ExitStack = field(default_factory=ExitStack)

    @property
    def sets(self) -> set[str]:
        return {name for part in self.parts for statement in part for name in statement.sets}


class Cells:
    """A cell that stops for a known reason says so in words, and *Run all* goes on."""

    def __init__(self, shell: Any, progress: Progress):
        self.progress = progress
        self.running: list[Cell] = []  # `%%capture` runs one cell inside another
        self._show_traceback = shell.showtraceback
        shell.showtraceback = self._stopped
        shell.ast_transformers.append(self)
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)
        self._transform = shell.transform_cell

    def _before(self, info: Any) -> None:
        cell = Cell(info.raw_cell)
        cell.exits.enter_context(limited_printing(self.progress.exercises, self.progress.namespace))
        self.running.append(cell)

    def visit(self, tree: ast.Module) -> ast.Module:
        """IPython shows us each cell's code here, just before it runs."""
        if self.running:
            cell, history = self.running[-1], self.progress.history
            try:
                statements = statements_in(tree)
            except SyntaxError as error:
                cell.error = error
                return tree
            needed = history.needed_by(statements)
            self._warn(cell, needed)
            cell.parts.append(statements)
            cell.needed |= needed
            cell.contents |= history.contents(needed & {x for s in statements for x in s.reads})
        return tree

    def _warn(self, cell: Cell, needed: set[str]) -> None:
        """A student's own cell is left to try out failing answers, and variables of its own."""
        progress, warnings = self.progress, []
        given = any(reads for _, reads in progress.outline.cells_like(cell.source))
        if given or not progress.outline.cells:
            for name in progress.written(needed):
                failure = progress.verdict(name)
                if failure and failure.cause == "time":
                    title = progress.title(name)
                    raise Refused(f"This cell would never end. First fix the loop in {title}.")
                if failure and not (
                    failure.cause == "unfinished" and callable(progress.namespace[name])
                ):
                    title = progress.title(name)
                    warnings.append(f"What follows may be wrong: {title} fails its check.")
        else:
            origins = progress.history.origins
            theirs = {name for name, origin in origins.items() if origin.flaw == "replaced"}
            needed = set(filter(progress.is_data, needed)) - theirs
        for warning in filter(None, [*warnings, progress.doubt(needed)]):
            print(f"⚠ {warning}", file=sys.stderr, flush=True)
            cell.warned = True

    def _stopped(self, *arguments: Any, **options: Any) -> None:
        """Takes the place of IPython's `showtraceback`."""
        error = sys.exception()
        if error is not None and self.running:
            cell = self.running[-1]
            cell.error = error
            if isinstance(error, KeyboardInterrupt):  # which must still stop *Run all*
                place = own_line(error, self.progress.namespace).strip()
                text = f"✗ Interrupted {place}\nRun this cell again before those below it."
                error._render_traceback_ = lambda: [text]  # type: ignore[attr-defined]
            elif message := self._explain(error, cell):
                sys.stdout.flush()
                print("✗", message.removeprefix("✗ "), file=sys.stderr, flush=True)
                cell.explained = True
                return
        self._show_traceback(*arguments, **options)

    def _explain(self, error: BaseException, cell: Cell) -> str | None:
        progress = self.progress
        if isinstance(error, SetupError):
            return str(error)
        if isinstance(error, NameError) and error.name in progress.outline.home:
            return progress.missing(error.name, cell.needed)
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        own = [f.f_code.co_qualname for f in frames if f.f_globals is progress.namespace]
        if is_stub(error) and own and (name := own[-1].split(".")[0]) in progress.exercises:
            return f"This cell needs {progress.title(name)}. Finish it, then run this cell again."
        if trouble := gpu_trouble(error):
            return trouble
        if cell.warned and isinstance(error, Exception):
            return f"{raised(error, progress.namespace)}\nStart with the warning above."
        return None

    def _after(self, result: Any) -> None:
        source = result.info.raw_cell if result else ""
        if not source.strip():  # IPython announces no start for an empty cell
            return
        if self.running:
            cell = self.running.pop()
        else:  # this is the cell in which we began to follow
            cell = Cell(source, error=result.error_in_exec)
            with suppress(SyntaxError):
                cell.parts.append(statements_in(ast.parse(self._transform(source))))
        cell.exits.close()
        cell.error = cell.error or result.error_before_exec or result.error_in_exec
        self._record(cell)
        if cell.explained:
            result.error_before_exec = result.error_in_exec = None

    def _record(self, cell: Cell) -> None:
        progress, history = self.progress, self.progress.history
        given = {name for sets, _ in progress.outline.cells_like(cell.source) for name in sets}

        def foreign(name: str) -> bool:
            return progress.is_data(name) and name not in given

        line = _stopping_line(cell.error, progress.namespace)
        if isinstance(cell.error, SyntaxError) and (line == 0 or len(cell.parts) < 2):
            history.mark({x for x in meant_to_set(cell.source) if not foreign(x)}, "syntax error")
        ran: list[Statement] = []
        left: list[Statement] = []
        for number, part in enumerate(cell.parts):
            for statement in part:
                done = not cell.error or number == 0 and (statement.node.end_lineno or 0) < line
                (ran if done else left).append(statement)
        history.record(ran, cell.contents)
        history.mark({x for s in ran for x in s.sets - s.reads if foreign(x)}, "replaced")
        for statement in (s for s in left if not s.is_import):
            for name in statement.sets & history.origins.keys():
                same = history.origin(name, statement).version == history.origins[name].version
                if not foreign(name) and (statement is left[0] or not same):
                    history.mark([name], "stopped")
        if cell.has_result:
            history.origins[RESULT] = Origin(0, history.versions(cell.needed | cell.sets))


def _stopping_line(error: BaseException | None, namespace: dict[str, Any]) -> int:
    """The line of the cell at which `error` stopped it, or 0 if it never started."""
    frames = traceback.walk_tb(error.__traceback__ if error else None)
    return next((line for frame, line in frames if frame.f_globals is namespace), 0)
