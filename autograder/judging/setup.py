"""What a judge is set up with, and which files grading needs."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from autograder.authoring.assignment import Assignment, load
from autograder.authoring.bundle import ROOT, bundle
from autograder.authoring.course import Course


@dataclass(frozen=True)
class Setup:
    """Small and picklable, so that it can travel with each submission."""

    name: str
    course: Course
    sandbox: str  # "kernel", "user" or "none"
    secrets: tuple[Path, ...]  # more folders to keep from student code
    digest: str  # changes with anything but the submission that a report depends on

    @classmethod
    def of(
        cls, assignment: Assignment, sandbox: str = "kernel", secrets: Sequence[Path] = ()
    ) -> Self:
        """Raises SetupError if this machine lacks the data."""
        digest = f"{tests_digest(assignment)}-{data_digest(assignment)}"
        return cls(assignment.name, assignment.course, sandbox, tuple(secrets), digest)

    @property
    def assignment(self) -> Assignment:
        return load(self.name, self.course)


def sandbox_modules(assignment: Assignment) -> list[str]:
    """What runs beside student code, which can therefore read it."""
    probes = [f"{assignment.package}.probes"] * (assignment.folder / "probes.py").exists()
    return ["autograder.sandbox.workers", "autograder.sandbox.probes", *probes]


def sandbox_files(assignment: Assignment) -> dict[str, bytes]:
    modules = ["autograder.sandbox.zygote", *sandbox_modules(assignment)]
    return bundle(f"import {module}" for module in modules).files | assignment.support.files


def grader_files(
    assignment: Assignment, entry: str = "autograder.judging.judge"
) -> dict[str, bytes]:
    """All that the module `entry` needs to grade this assignment, and nothing of any other."""
    own = sorted(path for path in assignment.folder.rglob("*") if path.is_file())
    own = [path for path in own if "__pycache__" not in path.parts and path.name != "samples.py"]
    own = [path for path in own if not path.name.startswith(".")]
    modules = [entry, f"{assignment.package}.hidden", f"{assignment.package}.task"]
    files = bundle(f"import {module}" for module in modules).files | sandbox_files(assignment)
    return files | {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in own}


def tests_digest(assignment: Assignment) -> str:
    """Of the master only the code counts, so a new title or new points regrade nobody."""
    code = [statement.source for statement in [*assignment.scaffold, *assignment.solution]]
    digest = hashlib.sha256(repr([code, [e.id for e in assignment.exercises]]).encode())
    for path, content in sorted(grader_files(assignment).items()):
        digest.update(b"" if path.endswith("/master.py") else content)
    return digest.hexdigest()[:32]


def data_digest(assignment: Assignment) -> str:
    text = f"{assignment.task.digest()} {assignment.pass_mark()}"
    return hashlib.sha256(text.encode()).hexdigest()[:32]
