"""Run one exercise's hidden cases on one set of answers."""

import copy
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from autograder.authoring.assignment import Assignment, GradedExercise
from autograder.cases import PROBLEMS, Case, Student, Wrong, call_of
from autograder.judging.report import FinalResult, Verdict
from autograder.sandbox import wire
from autograder.sandbox.client import Failed, Sandbox
from autograder.sandbox.code import Code, Sources, try_probe
from autograder.sandbox.workers import Testing, Training
from detlab.files import SetupError

AFTER_A_HANG = 0.4  # seconds for each later case, unless the answer has shown that it needs more
NO_RESULT = "It gave no result that depends on its inputs, so there was nothing to check."


def student_for(case: Case, call: Any, assignment: Assignment, **settings: Any) -> Student:
    """Seeded by the case's name, so that adding a case changes no other."""
    solution = Code(Sources(assignment.solution_programs, assignment.given_programs))
    torch.manual_seed(zlib.crc32(f"{case.exercise} {case.what}".encode()))
    return Student(call, solution, case, assignment.task, **settings)


class Tester:
    """An exercise's cases share a process until one ends it. A final result's runs never do."""

    def __init__(
        self,
        assignment: Assignment,
        sandbox: Sandbox,
        exercise: GradedExercise,
        sources: Sources,
        pass_mark: float,
        share_of_time: float = 1.0,
        only_full: bool = False,
    ):
        self.assignment, self.sandbox, self.exercise = assignment, sandbox, exercise
        self.sources, self.pass_mark = sources, pass_mark
        self.share_of_time, self.only_full = share_of_time, only_full
        self.hung, self.slowest, self.limit = False, 0.0, 0.0
        self.libraries: bool | None = None  # of our process, if we have one
        self.changed_by = ""  # a call that changed an input
        self.numbers: set[float] = set()  # a few of those that the answer returned
        self.result: FinalResult | None = None
        self.failed_in = ""

    def verdicts(self, cases: Sequence[Case]) -> list[Verdict]:
        found = {case: self.verdict(case) for case in cases if case.test}
        # Doing nothing leaves the inputs alone too, and must earn nothing.
        works = len(self.numbers) > 2 or any(not verdict.problem for verdict in found.values())
        for case in (case for case in cases if not case.test):
            about = case.what, case.why, case.weight
            first = next(iter(found.values()))
            if self.changed_by:
                found[case] = Verdict(
                    *about, PROBLEMS["inputs"], "inputs", {"input": self.changed_by}
                )
            elif works:
                found[case] = Verdict(*about, None)
            else:
                problem = NO_RESULT if first.cause == "values" else first.problem
                found[case] = Verdict(*about, problem, first.cause)
        return [found[case] for case in cases]

    def verdict(self, case: Case) -> Verdict:
        assert case.test
        settings = {"pass_mark": self.pass_mark, "only_full": self.only_full}
        student = student_for(case, self.call, self.assignment, **settings)
        self.limit = case.seconds * self.share_of_time
        if self.hung:
            self.limit = min(self.limit, max(AFTER_A_HANG, 3 * self.slowest))
        try:
            case.test(student)
        except Wrong as wrong:
            self.hung |= wrong.cause == "time"
            self.failed_in = wrong.answer
            evidence = {heading: text for heading, text in wrong.evidence.items() if text}
            return Verdict(case.what, case.why, case.weight, str(wrong), wrong.cause, evidence)
        finally:
            self.result = student.result or self.result
        return Verdict(case.what, case.why, case.weight, None)

    def call(self, case: Case, probe: Any, trial: tuple) -> Any:
        if not self.exercise.names:
            self.sandbox.start(Training, self.sources, probe, trial, libraries=case.libraries)
            result = self.sandbox.call("attempt", seconds=self.limit)
            self.sandbox.stop()
            return result
        if not self.sandbox.process or self.libraries != case.libraries:
            self.libraries = None
            functions = [name for name in self.assignment.off_limits if "." in name]
            arguments = self.sources, self.exercise.names, [] if case.libraries else functions
            self.sandbox.start(Testing, *arguments, libraries=case.libraries)
            self.libraries = case.libraries
        match self.sandbox.call("attempt", probe, trial, seconds=self.limit):
            case [result, changed]:
                assert self.sandbox.process
                self.slowest = max(self.slowest, self.sandbox.process.seconds)
                self.changed_by = self.changed_by or (
                    call_of(probe, trial) if changed is True else ""
                )
                if len(self.numbers) <= 2:
                    self.numbers.update(numbers_in(result))
                return result
        raise Failed("crash")


def numbers_in(value: Any, depth: int = 5) -> Iterator[float]:
    value = value.flatten()[:1000].tolist() if isinstance(value, torch.Tensor) else value
    if isinstance(value, dict | list) and depth:
        for part in value.values() if isinstance(value, dict) else value:
            yield from numbers_in(part, depth - 1)
    elif isinstance(value, int | float) and value == value:
        yield value


def check_tests(assignment: Assignment) -> None:
    """Refuse hidden tests that the master's own solution fails. This needs no data or sandbox."""
    for exercise in (exercise for exercise in assignment.exercises if exercise.names):
        for case in assignment.cases_of(exercise):
            student = student_for(case, None, assignment)
            student.call = lambda _, probe, trial, code=student.solution: as_sent(  # type: ignore[misc]
                try_probe(code, probe, copy.deepcopy(trial))
            )
            try:
                if case.test:
                    case.test(student)
            except Exception as error:
                raise unfair(case, f"{type(error).__name__}: {error}") from error


def as_sent(value: Any) -> Any:
    return wire.decode(wire.encode(value))


def unfair(case: Case, problem: str) -> SetupError:
    return SetupError(
        f"The master's own solution fails the hidden test {case.what!r} of {case.exercise}. "
        f"Correct hidden.py or master.py. {problem}"
    )
