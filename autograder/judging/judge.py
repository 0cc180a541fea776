"""From answers to a report. `ps7 grade`, nbgrader and Gradescope all come through here."""

import functools
import os
import re
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from autograder.authoring.assignment import GradedExercise
from autograder.authoring.bundle import imported_by
from autograder.cases import PROBLEMS, Case
from autograder.judging.findings import Finding
from autograder.judging.reading import Reader
from autograder.judging.report import Marks, Report, Verdict
from autograder.judging.setup import Setup, sandbox_files, sandbox_modules
from autograder.judging.testing import Tester, unfair
from autograder.sandbox.client import HarnessError, Sandbox
from autograder.sandbox.code import Sources
from autograder.submissions.answers import Answers
from detlab.files import SetupError

MAX_NOTEBOOK = 1_000_000  # characters in all the code cells
MAX_CODE = 20_000  # characters that the answers need, without comments: too few to hold test labels
VISIBLE = "the visible checks", "They are part of what the exercise asks for."
ONE_AT_A_TIME = threading.Lock()  # a process has one sandbox, and one random generator


def judge(
    setup: Setup, answers: Answers, progress: Callable[[Report], None] = lambda report: None
) -> Report:
    """A pure function, for any executor. `progress` sees the report after each exercise."""
    try:
        with ONE_AT_A_TIME:
            return judge_for(setup)(answers, progress)
    except Exception as error:
        if not isinstance(error, SetupError):
            _judge_of_process.cache_clear()  # the next student gets a new sandbox
        known = isinstance(error, SetupError | HarnessError | OSError)
        note = f"The grader failed. {error if known else type(error).__name__}"
        return Report("harness_error", notes=[note], log=traceback.format_exc())


def check_machine(setup: Setup) -> None:
    """Raises SetupError unless the sandbox works in this process."""
    try:
        with ONE_AT_A_TIME:
            judge_for(setup)
    except HarnessError as error:
        raise SetupError(f"The sandbox does not work here. {error}") from None


def judge_for(setup: Setup) -> "Judge":
    """This process's judge."""
    return _judge_of_process(setup, os.getpid())


@functools.cache
def _judge_of_process(setup: Setup, pid: int) -> "Judge":
    torch.set_num_threads(1)
    return Judge(setup)


class Judge:
    """Keeps one sandbox for an assignment, and nothing of any student."""

    def __init__(self, setup: Setup):
        self.assignment = assignment = setup.assignment
        imports = [s.source for s in assignment.scaffold if s.kind == "import"]
        preload = [module for source in imports for module in imported_by(source)]
        self.sandbox = Sandbox(
            setup.sandbox,
            sandbox_files(assignment),
            [*sandbox_modules(assignment), *dict.fromkeys(preload)],
            [name for name in assignment.off_limits if "." not in name],
            [*assignment.task.secrets(), *setup.secrets],
            assignment.task.sandbox_environment(),
        )
        self.sandbox.prove()
        self.reader = Reader(assignment, self.sandbox)
        self.pass_mark = assignment.pass_mark()
        self.stand_ins: dict[str, str] = getattr(assignment.hidden, "STAND_INS", {})
        self.solution = Sources(assignment.solution_programs, assignment.given_programs)
        self.solution_problems: dict[tuple[Case, bool], str | None] = {}

    def __call__(self, answers: Answers, progress: Callable[[Report], None]) -> Report:
        try:
            report, findings = self.read(answers)
            for exercise in self.assignment.exercises if findings else []:
                marks = self.marks if exercise.names else self.final_marks
                report.marks.append(marks(exercise, findings, report))
                if report.marks[-1].doubt:
                    report.status = "needs_review"
                progress(report)
            return report
        finally:
            self.sandbox.stop()

    def read(self, answers: Answers) -> tuple[Report, dict[str, Finding]]:
        """A report with no marks yet, and the findings by exercise, unless it cannot be graded."""
        names, text = self.reader.names, "\n".join(answers.cells.values())
        elsewhere = f"This notebook holds none of the exercises of {self.assignment.name}."
        refusal = Report("wrong_notebook", notes=[f"{elsewhere} Hand in the right one."])
        if len(text) > MAX_NOTEBOOK:
            note = f"The notebook has over {MAX_NOTEBOOK:,} characters of code. Remove the rest."
            return Report("too_large", notes=[note]), {}
        if not any(re.search(rf"\b{name}\b", text) for own in names.values() for name in own):
            return refusal, {}
        found = self.reader.read(answers.cells)
        findings = {id: Finding(id, names[id], found, answers.ticks) for id in names}
        if not found.versions and not any(f.binding(found.statements) for f in findings.values()):
            return refusal, {}

        graded = {statement for finding in findings.values() for statement in finding.program}
        own = [s for s in found.statements if s in graded and self.reader.is_own(s)]
        if (size := sum(len(statement.source) for statement in own)) > MAX_CODE:
            note = f"The answers and their helpers are {size:,} characters of code, and the limit "
            return Report("too_large", notes=[f"{note}is {MAX_CODE:,}. Make them shorter."]), {}
        report = Report(code="".join(f"{s.text}\n\n\n" for s in own if s.kind != "stub").rstrip())
        for id, finding in findings.items():
            report.notes += [note for note in finding.notes() if note not in report.notes]
            written = finding.binding(found.statements if finding.absence else finding.program)
            if written and written[-1].cell in answers.cells:
                report.cells[id] = answers.cells[written[-1].cell]
        return report, findings

    def marks(
        self, exercise: GradedExercise, findings: dict[str, Finding], report: Report
    ) -> Marks:
        finding, cases = findings[exercise.id], self.assignment.cases_of(exercise)
        if finding.absence:
            return replace(
                self.nothing(exercise, finding.absence, "unfinished"),
                doubt=finding.doubt(finding.visible),
            )
        sources, visible, note = self.sources(findings), finding.visible, ""
        tester = self.tester(exercise, sources)
        verdicts = tester.verdicts(cases)

        stand_ins = self.stand_ins_for(finding, findings, report)
        if stand_ins and (visible.cause or any(verdict.problem for verdict in verdicts)):
            sources = replace(sources, stand_ins=stand_ins)
            second = self.tester(exercise, sources, share_of_time=0.3 if tester.hung else 1.0)
            pairs = list(zip(verdicts, second.verdicts(cases), strict=True))
            verdicts = [again if first.problem else first for first, again in pairs]
            if any(first.problem and not again.problem for first, again in pairs):
                note = f"Your {' and '.join(stand_ins)} was replaced by a correct one here, so "
                note += "that its mistakes cost you only once."
            if visible.cause and not second.hung:
                self.sandbox.stop()
                corrected = self.reader.check(exercise.id, sources)
                if (corrected.cause, corrected.passed) != (visible.cause, visible.passed):
                    # What fails now was found beside a stand-in, so it cannot be shown.
                    visible = replace(corrected, text="", picture=None)

        for case, verdict in zip(cases, verdicts, strict=True):
            if verdict.problem and case.test:
                self.check_fair(exercise, case, verdict)
        if "off limits" in [visible.cause, *(verdict.cause for verdict in verdicts)]:
            verdicts = self.nothing(exercise, PROBLEMS["off limits"], "off limits").verdicts
        elif visible.cause not in (None, "time") and not any(v.problem for v in verdicts):
            self.check_visible_fair(exercise)
            weight = min(case.weight for case in cases)
            verdicts.append(Verdict(*VISIBLE, weight, "It fails a visible check.", "visible"))
        marks = Marks(exercise.id, exercise.title, verdicts, note)
        if marks.share == 1:
            return marks
        doubt = finding.doubt(visible, [v.evidence.get("traceback", "") for v in verdicts])
        passes = visible.cause is None
        return replace(
            marks, example=visible.text, picture=visible.picture, doubt=doubt, only_hidden=passes
        )

    def final_marks(
        self, exercise: GradedExercise, findings: dict[str, Finding], report: Report
    ) -> Marks:
        """The final result, which needs every answer."""
        causes = {m.title: {verdict.cause for verdict in m.verdicts} for m in report.marks}
        if all(finding.absence for finding in findings.values()):
            marks = self.nothing(exercise, "There is no finished answer to run.", "unfinished")
        elif cheats := [title for title in causes if "off limits" in causes[title]]:
            problem = f"Your {cheats[0]} uses something that the notebook rules out."
            marks = self.nothing(exercise, problem, "off limits")
        elif endless := [title for title in causes if causes[title] == {"time"}]:
            problem = f"This was not run, because your {endless[0]} ran out of time on every input."
            marks = self.nothing(exercise, problem, "time")
        else:
            tester, cases = (
                self.tester(exercise, self.sources(findings)),
                self.assignment.cases_of(exercise),
            )
            marks = Marks(exercise.id, exercise.title, tester.verdicts(cases))
            report.result = tester.result
            for case, verdict in zip(cases, marks.verdicts, strict=True):
                if verdict.problem and verdict.cause not in ("unfinished", "device"):
                    self.check_fair(exercise, case, verdict)
            if marks.share < 1:
                marks = replace(marks, note=self.blame(tester.failed_in, report))
        if marks.share < 1 and (doubted := [m.title for m in report.marks if m.doubt]):
            return replace(marks, doubt=f"The final result depends on {' and '.join(doubted)}.")
        return marks

    def blame(self, failed_in: str, report: Report) -> str:
        if failed_in in self.solution.answers:
            return f"This needs all your answers, and it stopped in your {failed_in}."
        if wrong := [marks.title for marks in report.marks if marks.share < 1]:
            return f"This needs all your answers. Start with the mistakes in {' and '.join(wrong)}."
        return "Each answer passes its own tests, so look at what they do on large, real inputs."

    def sources(self, findings: dict[str, Finding]) -> Sources:
        programs = {
            name: finding.program for finding in findings.values() for name in finding.names
        }
        return replace(self.solution, answers=programs)

    def tester(self, exercise: GradedExercise, sources: Sources, **settings: Any) -> Tester:
        return Tester(self.assignment, self.sandbox, exercise, sources, self.pass_mark, **settings)

    def nothing(self, exercise: GradedExercise, problem: str, cause: str) -> Marks:
        cases = self.assignment.cases_of(exercise)
        verdicts = [Verdict(case.what, case.why, case.weight, problem, cause) for case in cases]
        return Marks(exercise.id, exercise.title, verdicts)

    def stand_ins_for(
        self, finding: Finding, findings: dict[str, Finding], report: Report
    ) -> dict[str, str]:
        """Correct versions of the earlier answers that this one calls, where those failed."""
        used = {name for statement in finding.program for name in statement.uses}
        earlier = [findings[marks.exercise] for marks in report.marks if marks.share < 1]
        names = [name for other in earlier for name in other.names if name in used]
        return {name: self.stand_ins[name] for name in names if name in self.stand_ins}

    def check_fair(self, exercise: GradedExercise, case: Case, verdict: Verdict) -> None:
        """Nobody loses points to a test that the solution fails here too. Nor does anybody run out
        of time where the solution needs over half of it."""
        slow = verdict.cause == "time"
        if (case, slow) not in self.solution_problems:
            settings = {"share_of_time": 0.5, "only_full": True} if slow else {}
            tester = self.tester(exercise, self.solution, **settings)
            own = tester.verdict(case)
            self.solution_problems[case, slow] = own.problem and str(unfair(case, own.problem))
            if own.cause == "time":
                self.solution_problems[case, slow] = (
                    f"This machine is too slow: the solution needs over {case.seconds / 2:g} s for "
                    f"{case.what!r}. Grade on a faster one, or raise `seconds` in hidden.py."
                )
            elif own.problem and tester.result and tester.result.value < self.pass_mark:
                self.solution_problems[case, slow] = (
                    f"The solution itself misses the pass mark on this data: {own.problem} Set a "
                    "lower one (docs/data.md), and grade again."
                )
        if problem := self.solution_problems[case, slow]:
            raise SetupError(problem)

    def check_visible_fair(self, exercise: GradedExercise) -> None:
        self.sandbox.stop()
        if (visible := self.reader.check(exercise.id, self.solution)).cause:
            raise SetupError(
                f"The master's own solution fails a visible check of {exercise.id} in the grader. "
                f"Correct the check or master.py.\n{visible.text}"
            )
