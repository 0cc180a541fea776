"""Score one submission. `ps7 grade`, nbgrader and Gradescope all come through here."""

import base64
import functools
import io
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch

from autograder.authoring.assignment import Assignment, Exercise, load
from autograder.authoring.bundle import bundle
from autograder.authoring.release import support_files
from autograder.cases import PROBLEMS, Case, Result, Student, Wrong
from autograder.sandbox.client import Sandbox
from autograder.sandbox.code import Sources
from autograder.submissions.answers import Answers, Program, recover, scaffold
from detlab.files import SetupError, cache_folder
from detlab.voc.dataset import data_folder


@dataclass(frozen=True)
class Verdict:
    what: str
    why: str
    weight: float
    problem: str | None  # None if the case passed
    cause: str | None = None


@dataclass(frozen=True)
class Marks:
    exercise: str
    title: str
    verdicts: list[Verdict]
    note: str = ""

    @property
    def share(self) -> float:
        earned = sum(verdict.weight for verdict in self.verdicts if not verdict.problem)
        return earned / sum(verdict.weight for verdict in self.verdicts)

    def points(self, out_of: float) -> float:
        return min(float(out_of), round(self.share * out_of, 2))


@dataclass
class Report:
    marks: list[Marks] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    competing: bool = False
    map: float | None = None
    picture: str | None = None  # of some detections: a JPEG in base64

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        marks = [
            Marks(**{**marks, "verdicts": [Verdict(**verdict) for verdict in marks["verdicts"]]})
            for marks in saved["marks"]
        ]
        return cls(**{**saved, "marks": marks})


class Judge:
    """Keeps one sandbox for an assignment. Every test still gets a new process."""

    def __init__(self, assignment: Assignment, secrets: Sequence[Path] = ()):
        self.assignment = assignment
        probes = f"{assignment.package}.probes"
        files = bundle(["import autograder.sandbox.zygote", f"import {probes}"]).files
        files |= bundle(["import autograder.sandbox.probes"]).files
        self.sandbox = Sandbox(
            files | support_files(assignment).files,
            probes,
            assignment.constant("OFF_LIMITS"),
            [data_folder(), cache_folder(), *secrets],
        )
        self.cases: list[Case] = assignment.hidden.case
        self.fair: set[Case] = set()  # those that the solution has been seen to pass
        self.stand_ins = getattr(assignment.hidden, "STAND_INS", {})
        self.pass_mark = assignment.pass_mark()

        self.names = [name for exercise in assignment.exercises for name in exercise.names]
        stubs = {name: s for s in assignment.given for name in s.binds if name in self.names}
        self.given: dict[str, list[str]] = {}
        for statement in assignment.given:
            for name in statement.binds - self.given.keys():
                program = Program(scaffold(assignment), [], {})
                if name in stubs:
                    program = Program([*program.given, stubs[name]], [], {})
                self.given[name] = [s.source for s in program.needed(name)]
        self.solution = self.sources(recover(assignment.master(), assignment))

    def sources(self, answers: Answers) -> Sources:
        programs = {name: [s.source for s in answers.programs.get(name, [])] for name in self.names}
        return Sources(programs, self.given)

    def __call__(
        self, answers: Answers, progress: Callable[[Report], None] = lambda report: None
    ) -> Report:
        """`progress` sees the report after each exercise."""
        report = Report(notes=list(answers.notes), competing=answers.competing)
        for exercise in self.assignment.exercises:
            report.marks.append(self.marks(exercise, answers, report))
            progress(report)
        return report

    def marks(self, exercise: Exercise, answers: Answers, report: Report) -> Marks:
        cases = [case for case in self.cases if case.exercise == exercise.id]

        def nothing(problem: str, cause: str) -> Marks:
            verdicts = [Verdict(c.what, c.why, c.weight, problem, cause) for c in cases]
            return Marks(exercise.id, exercise.title, verdicts)

        if all(name in answers.absent for name in exercise.names or self.names):
            return nothing(answers.absent[(exercise.names or self.names)[0]], "unfinished")
        earlier = [verdict.cause for marks in report.marks for verdict in marks.verdicts]
        if not exercise.names and "off limits" in earlier:
            return nothing(PROBLEMS["off limits"], "off limits")

        sources, note = self.sources(answers), ""
        verdicts = [self.verdict(case, sources, report) for case in cases]
        if stand_ins := self.stand_ins_for(exercise, answers, report):
            for i, case in enumerate(cases):
                if verdicts[i].problem:
                    again = self.verdict(case, replace(sources, stand_ins=stand_ins), report)
                    if not again.problem:
                        note = f"Your {' and '.join(stand_ins)} was replaced by a correct one "
                        note += "here, so that its mistakes cost you only once."
                    verdicts[i] = again
        for case, verdict in zip(cases, verdicts, strict=True):
            # Training the solution is slow, so the final result is doubted only for an exception.
            if verdict.problem and (exercise.names or verdict.cause == "error"):
                self.check_fair(case)
        if any(verdict.cause == "off limits" for verdict in verdicts):
            return nothing(PROBLEMS["off limits"], "off limits")
        return Marks(exercise.id, exercise.title, verdicts, note)

    def check_fair(self, case: Case) -> None:
        """Nobody loses points to a test that the solution fails too."""
        if case not in self.fair:
            if problem := self.verdict(case, self.solution, Report()).problem:
                raise SetupError(
                    f"The master's own solution fails the hidden test {case.what!r} of "
                    f"{case.exercise}, so the test or the solution is wrong. {problem}"
                )
            self.fair.add(case)

    def stand_ins_for(self, exercise: Exercise, answers: Answers, report: Report) -> dict[str, str]:
        """Correct versions of the earlier answers that this one calls, where those failed."""
        failed = {marks.exercise for marks in report.marks if marks.share < 1}
        wrong = [name for e in self.assignment.exercises if e.id in failed for name in e.names]
        programs = [answers.programs.get(name, []) for name in exercise.names]
        used = {name for program in programs for s in program for name in s.uses}
        return {
            name: self.stand_ins[name] for name in wrong if name in used & self.stand_ins.keys()
        }

    def verdict(self, case: Case, sources: Sources, report: Report) -> Verdict:
        student = Student(self.sandbox, sources, self.solution, case, self.pass_mark)
        verdict = Verdict(case.what, case.why, case.weight, None)
        torch.manual_seed(self.cases.index(case))
        try:
            case.test(student)
        except Wrong as wrong:
            known = wrong.cause if wrong.cause in PROBLEMS else "error"
            verdict = replace(verdict, problem=str(wrong), cause=known)
        if student.result:
            report.map, report.picture = student.result.map, picture(student.result)
        return verdict


def picture(result: Result) -> str:
    """The best detections on a few photos. No ground truth: those labels are the test."""
    from matplotlib.figure import Figure

    from detlab.plots import draw_detections, draw_image

    figure = Figure(figsize=(11, 2.4))
    figure.subplots_adjust(0, 0, 1, 1, wspace=0.03)
    for i, ax in zip(range(len(result.split)), figure.subplots(1, 4), strict=False):
        found = result.found.of(i)
        best = found[found.scores.argsort(descending=True)[:5]]
        draw_image(ax, result.split.image(i))
        draw_detections(ax, best[best.scores >= best.scores[:1] / 2], result.split.classes)
    file = io.BytesIO()
    figure.savefig(file, format="jpeg", dpi=90)
    return base64.b64encode(file.getvalue()).decode()


@functools.cache
def judge_for(name: str, course: Path | None = None) -> Judge:
    """This process's judge. `course` is one more folder to keep from student code."""
    torch.set_num_threads(1)
    return Judge(load(name), [course] if course else [])
