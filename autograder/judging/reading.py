"""Find the code to grade by running the notebook, as the student did.

The student's statements run in order in the sandbox, each with a short limit. Whenever an answer
changes, it is tried on its visible checks. `Version.gives_way_to` decides which version is graded.
"""

import base64
import builtins
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from autograder.authoring.assignment import Assignment
from autograder.authoring.bundle import SETUP
from autograder.authoring.signposts import NEEDS_CHECKS, NEEDS_SETUP
from autograder.judging.parsing import Parser
from autograder.sandbox.client import Failed, Sandbox
from autograder.sandbox.code import Sources
from autograder.sandbox.statements import Statement, needed_for, statements_of
from autograder.sandbox.workers import Reading
from detlab.checks.progress import OUTLINE

SECONDS = {"import": 20, "statement": 2, "check": 3}
PATIENCE = 15  # seconds for all of a notebook's statements. Then quick ones, then definitions.
GUARDS = re.compile(f"^(?:{re.escape(NEEDS_SETUP)}|{re.escape(NEEDS_CHECKS)})$", re.M)
# The set-up cell's statements that differ from one release to the next.
SET_UP_DATA = re.compile(rf"files = 'UEsD|packages = \{{'|{OUTLINE} = ")
CHECK = re.compile(r"checks\.(?:check\('(\w+)'\)|summary\(\))")
# Failures that Colab would not have had.
OUR_FAILURES = {
    "time": "takes too long for the grader",
    "memory": "needs more memory than the grader has",
    "files": "writes more than the grader allows",
    "crash": "stops the grader's Python",
    "off limits": "calls a library that the grader does not run",
    "SetupError": "needs the notebook's data, which answers do not get",
    **dict.fromkeys(
        ["ModuleNotFoundError", "ImportError"], "imports something that the grader lacks"
    ),
    **dict.fromkeys(
        ["OSError", "PermissionError", "FileNotFoundError", "URLError"],
        "needs a file, a program or the network, which the grader does not have",
    ),
}


@dataclass(frozen=True)
class Visible:
    """How an answer does on its visible checks. Student code could forge this, and gain nothing."""

    cause: str | None = None  # of the first failure; None if all pass
    passed: int = 0
    text: str = ""
    picture: str | None = None

    @classmethod
    def of(cls, reply: Any) -> "Visible":
        match reply:
            case {"cause": str(cause), "passed": int(passed), "text": str(text)}:
                picture = str(reply.get("picture"))
                usable = len(picture) < 300_000 and picture.startswith(PNG)
                usable = usable and bool(re.fullmatch(r"[A-Za-z0-9+/]+=*", picture))
                return cls(
                    cause,
                    passed,
                    text[:5000].encode(errors="replace").decode(),
                    picture if usable else None,
                )
        return cls() if reply == {} else cls("error")

    @property
    def rank(self) -> float:
        """Higher is better. On one example, a wrong value is better than an error."""
        if self.cause is None:
            return float("inf")
        return 2 * self.passed + {"unfinished": -1, "values": 1}.get(self.cause, 0)


PNG = base64.b64encode(b"\x89PNG\r\n").decode()


@dataclass(frozen=True)
class Version:
    """An answer as it stood at one point of the notebook."""

    program: list[Statement]  # all that had run by then; in the end, only what the answer needs
    functions: frozenset[str]  # the student's own, among all that it reaches
    visible: Visible
    checked: bool = False  # one of the notebook's own check cells has seen it

    def gives_way_to(self, later: "Version") -> bool:
        """New code replaces old code but, once that has been checked, only if it does as well. Any
        other change, such as a variable that takes a name, counts only if it does better."""
        if later.functions - self.functions:
            return not self.checked or later.visible.rank >= self.visible.rank
        return later.visible.rank > self.visible.rank


@dataclass
class Recovered:
    statements: list[Statement]  # all of the notebook's
    versions: dict[str, Version] = field(default_factory=dict)  # by exercise
    skipped: dict[Statement, str] = field(default_factory=dict)  # what did not run here, and why


class Reader:
    def __init__(self, assignment: Assignment, sandbox: Sandbox):
        self.sandbox, self.given = sandbox, Sources({}, assignment.given_programs)
        self.names = {e.id: e.names for e in assignment.exercises if e.names}
        self.known = {text.strip(): statements_of(text, 0) for text in assignment.handed_out_cells}
        set_up = SETUP.format(folder=f"{assignment.name}_files", packages={}, files="")
        set_up_work = [s for s in statements_of(set_up, 0) if s.kind != "import"]
        self.handed_out = {s.source for s in [*assignment.scaffold, *set_up_work]}
        # The given code that needs no data comes first, so a deleted cell costs nothing.
        run = Run(self, Recovered([]), [])
        for statement in assignment.scaffold:
            if statement.binds and "checks" not in statement.binds:
                run.seconds_left = PATIENCE
                if run.execute(statement) is None:
                    run.program.append(replace(statement, cell=0))
        self.prelude = run.program

    def is_own(self, statement: Statement) -> bool:
        return statement.source not in self.handed_out and not SET_UP_DATA.match(statement.source)

    def read(self, cells: dict[int, str]) -> Recovered:
        parser = Parser(self.sandbox, self.known)
        found = Recovered(
            parser.statements({n: GUARDS.sub("", c) for n, c in cells.items()}),
            skipped=parser.unread,
        )
        Run(self, found, self.prelude).all()
        self.sandbox.stop()
        found.versions = {id: self.trimmed(id, version) for id, version in found.versions.items()}
        return found

    def trimmed(self, exercise: str, version: Version) -> Version:
        """Without the scratch work, provided that the answer then does as well on its checks."""
        names = self.names[exercise]
        program = needed_for(names, version.program)
        if version.visible.cause == "time":
            return replace(version, program=program)
        if (lean := self.tried(exercise, version, program)).visible.rank >= version.visible.rank:
            version = lean
        if version.visible.cause and (tidy := keeping_functions(program, names)) != program:
            repaired = self.tried(exercise, version, needed_for(names, tidy))
            version = max(version, repaired, key=lambda version: version.visible.rank)
        return version

    def tried(self, exercise: str, version: Version, program: list[Statement]) -> Version:
        sources = replace(self.given, answers=dict.fromkeys(self.names[exercise], program))
        visible = self.check(exercise, sources)
        if any(s.cell and s.kind not in ("definition", "import") for s in program):
            self.sandbox.stop()  # a file that it wrote must not help the next answer
        return replace(version, program=program, visible=visible)

    def check(self, exercise: str, sources: Sources | None) -> Visible:
        try:
            if not self.sandbox.process:
                self.sandbox.start(Reading, self.given, self.names, [])
            return Visible.of(
                self.sandbox.call("check", exercise, sources, seconds=SECONDS["check"])
            )
        except Failed as failure:
            return Visible("time" if failure.cause == "time" else "error")


def keeping_functions(program: list[Statement], answers: Sequence[str]) -> list[Statement]:
    """Without the variables that take the name of a function or a module, as `iou = iou(a, b)`."""
    functions = {name for s in program if s.kind in ("definition", "import") for name in s.binds}
    taken = (functions | set(vars(builtins))) - set(answers)
    return [s for s in program if s.kind != "assignment" or not taken.intersection(s.binds)]


class Run:
    """One notebook, from the top."""

    def __init__(self, reader: Reader, found: Recovered, prelude: list[Statement]):
        self.reader, self.sandbox, self.found = reader, reader.sandbox, found
        self.program = list(prelude)
        self.works_here = {statement.source for statement in prelude}
        self.defined = {name for statement in prelude for name in statement.binds}
        self.rebound: set[str] = set()
        self.latest: dict[str, Version] = {}
        self.seconds_left: float = PATIENCE
        self.sandbox.stop()

    def all(self) -> None:
        for statement in self.found.statements:
            if check := CHECK.fullmatch(statement.source):
                self.at_check([check[1]] if check[1] else list(self.latest))
            elif self.is_run(statement):
                self.step(statement)
        self.at_check(list(self.latest))

    def is_run(self, statement: Statement) -> bool:
        if statement.kind == "invalid":
            return False
        if statement.kind == "stub":  # a stub never takes the place of an answer
            return not self.defined.issuperset(statement.binds)
        if self.reader.is_own(statement):
            return True
        if statement.source in self.works_here:
            return bool(self.rebound.intersection(statement.binds))
        self.found.skipped[statement] = OUR_FAILURES["SetupError"]
        return False

    def step(self, statement: Statement) -> None:
        cause = self.execute(statement)
        if cause in OUR_FAILURES:
            self.found.skipped[statement] = OUR_FAILURES[cause]
        if not self.sandbox.process or cause == "time":
            return  # the next statement gets a new process, in which this one never ran
        self.program.append(statement)
        self.rebound.update(statement.binds)
        self.defined.update(statement.binds if cause is None else ())
        try:
            changes = dict(self.sandbox.call("changes", seconds=SECONDS["statement"]))
            changed = {id: frozenset(changes[id]) for id in self.reader.names if id in changes}
        except (Failed, TypeError, ValueError):  # the statement has broken our code in the process
            self.found.skipped[self.program.pop()] = OUR_FAILURES["crash"]
            self.sandbox.stop()
            return
        for exercise, functions in changed.items():
            self.consider(exercise, functions)

    def execute(self, statement: Statement) -> str | None:
        """The cause of its failure, if it fails."""
        if self.seconds_left < -PATIENCE * (2 if statement.kind == "definition" else 1):
            return "time"
        limit = SECONDS["import" if statement.kind == "import" else "statement"]
        process = None
        try:
            self.resume()
            process = self.sandbox.process
            self.sandbox.call("run", statement, seconds=limit if self.seconds_left > 0 else 0.2)
        except Failed as failure:
            return failure.cause
        finally:
            self.seconds_left -= 0.002 + (process.seconds if process else PATIENCE)
        return None

    def resume(self) -> None:
        if not self.sandbox.process:
            self.sandbox.start(Reading, self.reader.given, self.reader.names, self.program)
            assert self.sandbox.process
            self.seconds_left -= self.sandbox.process.seconds

    def consider(self, exercise: str, functions: frozenset[str]) -> None:
        try:
            self.resume()
        except Failed:
            self.sandbox.stop()
            return
        process = self.sandbox.process
        version = Version(list(self.program), functions, self.reader.check(exercise, None))
        self.seconds_left -= min(process.seconds, 0.5) if process else 0
        self.latest[exercise], held = version, self.found.versions.get(exercise)
        if held is None or held.gives_way_to(version):
            self.found.versions[exercise] = replace(version, checked=bool(held and held.checked))

    def at_check(self, exercises: list[str]) -> None:
        for exercise in filter(self.latest.__contains__, exercises):
            latest = self.latest[exercise]
            # Filling a table or writing a file changes an answer without changing what it reaches.
            since = {s.kind for s in self.program[len(latest.program) :]}
            if latest.visible.cause not in (None, "time") and since - {"definition", "stub"}:
                self.consider(exercise, latest.functions)
            self.found.versions[exercise] = replace(self.found.versions[exercise], checked=True)
