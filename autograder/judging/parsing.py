"""From a student's cells to statements, within a time limit."""

import re
import subprocess
import sys
from dataclasses import replace
from typing import Any

from autograder.sandbox.client import Failed, Sandbox
from autograder.sandbox.statements import Statement, names_in
from autograder.sandbox.workers import Parsing

COLAB = "3.13"  # the Python that students write for
HERE = f"{sys.version_info.major}.{sys.version_info.minor}"
SECONDS_A_CELL, SECONDS = 2, 15
INDENTED = re.compile(r"(?:\s*(?:#.*)?\n)*+[ \t]+\S")


class Parser:
    """For one notebook. No student code has run in its process, so its answers can be trusted."""

    def __init__(self, sandbox: Sandbox, known: dict[str, list[Statement]]):
        self.sandbox, self.known = sandbox, known  # `known` has the handed-out cells, by their text
        self.seconds_left: float = SECONDS
        self.unread: dict[Statement, str] = {}  # code that may be valid, and why it cannot run here
        sandbox.stop()

    def statements(self, cells: dict[int, str]) -> list[Statement]:
        found: list[Statement] = []
        above, start = "", 0
        for number, source in cells.items():
            statements = self.of_cell(source, number)
            if not INDENTED.match(source):
                above, start = source, number
            else:
                above += f"\n{source}"
                # Indented code that makes no sense alone continues the definition above it.
                if any(s.kind == "invalid" or "(self" in s.text.split("\n")[0] for s in statements):
                    joined = self.of_cell(above, start)[-1:]
                    statements = [s for s in joined if s.kind == "definition"] or statements
            found += statements
        return found

    def of_cell(self, source: str, number: int) -> list[Statement]:
        if source.strip() in self.known:
            return [replace(statement, cell=number) for statement in self.known[source.strip()]]
        try:
            statements = self.parse(source, number)
            if any(s.kind == "invalid" and s.binds for s in statements):
                return self.in_newer_syntax(source, number) or statements
            return statements
        except Failed:
            statement = Statement(number, 1, "invalid", source, "", names_in(source))
            self.unread[statement] = "is too long or too complex for the grader to read"
            return [statement]

    def in_newer_syntax(self, source: str, number: int) -> list[Statement]:
        """ruff knows Colab's syntax, and its formatter writes most of that as we can read it."""
        if not (python := self.call("unparsable", source)):
            return []
        version = "py" + COLAB.replace(".", "")
        command = [sys.executable, "-P", "-m", "ruff", "format", "--isolated", "--target-version"]
        self.seconds_left -= 0.1
        done = subprocess.run([*command, version, "-"], input=python.encode(), capture_output=True)
        if done.returncode:
            return []
        statements = self.parse(done.stdout.decode(), number)
        for statement in (s for s in statements if s.kind == "invalid"):
            self.unread[statement] = f"has syntax that is too new for the grader's Python {HERE}"
        return statements

    def parse(self, source: str, number: int) -> list[Statement]:
        return [
            Statement(**fields | {"binds": tuple(fields["binds"]), "uses": tuple(fields["uses"])})
            for fields in self.call("statements", source, number)
        ]

    def call(self, method: str, *arguments: object) -> Any:
        if not self.sandbox.process:
            self.sandbox.start(Parsing)
        process = self.sandbox.process
        assert process
        if self.seconds_left < -SECONDS:
            raise Failed("time")
        try:  # once the time is used up, ordinary cells are still read
            seconds = SECONDS_A_CELL if self.seconds_left > 0 else 0.2
            return self.sandbox.call(method, *arguments, seconds=seconds)
        finally:
            self.seconds_left -= process.seconds
