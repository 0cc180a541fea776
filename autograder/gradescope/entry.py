"""What runs in Gradescope's container: one submission in, results.json out."""

import argparse
import html
import json
import signal
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

import psutil

from autograder.authoring.assignment import GradedExercise, assignment_names, load
from autograder.authoring.course import Course
from autograder.judging.judge import judge
from autograder.judging.report import Report
from autograder.judging.setup import Setup
from autograder.judging.wording import as_html, as_text
from autograder.sandbox import confine
from autograder.sandbox.client import chosen_mode
from autograder.submissions.answers import answers_in
from autograder.submissions.intake import one_students_files
from autograder.submissions.notebook_file import Unreadable
from detlab.files import SetupError, replacing

Json = dict[str, Any]
HARNESS_FAILED = (
    "The grader stopped before it finished. That is not your fault, and the score here is not "
    "your grade. Submit again, and tell the course staff if this message returns."
)
IN_DOUBT = (
    "The grader could not run your code as your notebook did, so the score here is not your grade. "
    "Put right what is named below, restart the notebook, run all of it, and submit it again. Or "
    "ask the course staff to review it."
)
OUT_OF_TIME = (
    "Not graded: the time for the whole submission ran out. Look for a loop with no end, here or "
    "in an earlier exercise. If there is none, ask the course staff to grade it with more time."
)


class OutOfTime(BaseException):
    """Gradescope is about to end the run, which would lose every point."""


def entry(name: str, lines: Iterable[str], passed: bool, **fields: Any) -> Json:
    """One of Gradescope's "tests". By default it is shown at once, and has no points."""
    return {
        "name": name,
        "score": 0,
        "max_score": 0,
        "status": "passed" if passed else "failed",
        "visibility": "visible",
        "output_format": "html",
        "output": "".join(f"<p>{html.escape(line)}</p>" for line in lines if line),
    } | fields


def results(status: str, *tests: Json, **extra: Any) -> Json:
    # With no total of our own, Gradescope keeps the sum back until every test is shown.
    extra = {"status": status, **extra}
    return {"tests": list(tests), "stdout_visibility": "hidden", "extra_data": extra}


NOT_GRADED = results("harness_error", entry("Not graded yet", [HARNESS_FAILED], False))


def exercise_entry(
    exercise: GradedExercise, report: Report, otherwise: str, visibility: str
) -> Json:
    """`otherwise` is what to say if the judge has not finished this exercise."""
    fields = {"max_score": exercise.points, "visibility": visibility}
    marks = next((marks for marks in report.marks if marks.exercise == exercise.id), None)
    if marks is None:
        return entry(f"{exercise.title} (not graded)", [otherwise], False, **fields)
    title = exercise.title + " (needs review)" * bool(marks.doubt)
    shown = entry(title, [], marks.share == 1, score=marks.points(exercise.points), **fields)
    return shown | {"output": str(as_html(marks, exercise.points, report.result))}


def grade(root: Path, setup: Setup, deadline: float, visibility: str) -> None:
    """results.json is true at every moment: until the end, it says that the grader stopped."""
    assignment, latest = setup.assignment, Report()

    def save(content: Json) -> None:
        with replacing(root / "results" / "results.json") as partial:
            partial.write_text(json.dumps(content), encoding="utf-8")

    def refuse(status: str, reason: str) -> None:
        lines = ["This file could not be graded, so it has no score. Submit again.", reason]
        save(results(status, entry("Your notebook", lines, False)))

    def publish(status: str, otherwise: str = "", *first: Json) -> None:
        unfinished = [
            m.verdicts[0]
            for m in latest.marks
            if not m.share and m.exercise != assignment.result_id
        ]
        absent = [str(v.problem) for v in unfinished if v.cause == "unfinished" and not v.evidence]
        notes = dict.fromkeys([*submission.notes, *latest.notes, *absent, assignment.task.notice()])
        receipt = entry("Your notebook", [f"{submission.file} was read.", *notes], not absent)
        tests = [exercise_entry(e, latest, otherwise, visibility) for e in assignment.exercises]
        value = {f"{assignment.result_id}_value": latest.result and latest.result.value}
        save(results(status, *first, receipt, *tests, **(value if assignment.result_id else {})))

    def progress(report: Report) -> None:
        nonlocal latest
        latest = report
        publish("harness_error", HARNESS_FAILED, *NOT_GRADED["tests"])

    def stop(*_: object) -> NoReturn:
        raise OutOfTime

    try:
        submission = one_students_files(root / "submission", assignment.name)
        answers = answers_in(submission.read())
    except Unreadable as error:
        return refuse(error.status, error.message)
    save(NOT_GRADED)
    signal.signal(signal.SIGALRM, stop)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, max(deadline - time.time(), 0.001))
            report = judge(setup, answers, progress)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except OutOfTime:
        return publish("out_of_time", OUT_OF_TIME)
    if report.status == "harness_error":
        print(*report.notes, report.log, sep="\n")  # only staff see this
    elif not report.marks:
        refuse(report.status, report.notes[0])
    elif doubts := [marks.doubt for marks in report.marks if marks.doubt]:
        publish(report.status, "", entry("This needs a review", [IN_DOUBT, *doubts], False))
    else:
        publish(report.status)


def prepare(setup: Setup) -> None:
    """Fill the cache, and fail the image's build unless the solution earns full marks in it."""
    setup.assignment.prepare()
    report = judge(setup, answers_in(setup.assignment.master()))
    lost = [as_text(marks, 1, report.result) for marks in report.marks if marks.share < 1]
    if lost or report.status != "graded":
        lines = ["The solution does not earn full marks here.", *report.notes, *lost, report.log]
        raise SetupError("\n".join(lines))
    print("The solution earns full marks.")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("root", type=Path)
    parser.add_argument("minutes", type=float)
    parser.add_argument("visibility")
    parser.add_argument("--prepare", action="store_true")
    options = parser.parse_args()

    (name,) = assignment_names()
    assignment = load(name, Course((options.root / "source/course.toml").read_text("utf-8")))
    mode = chosen_mode(default="user" if confine.why_not() else "kernel")
    network = "blocked" if mode != "none" and confine.system_call_filter() else "NOT blocked"
    print(f"Sandbox: {mode}. The network is {network}. Data: {assignment.task.name()}", flush=True)
    setup = Setup(name, assignment.course, mode, (options.root,), digest="")
    if options.prepare:
        return prepare(setup)
    assignment.prepare()
    started = psutil.Process().create_time()  # importing torch has taken a while already
    grade(options.root, setup, started + 0.9 * 60 * options.minutes, options.visibility)


if __name__ == "__main__":
    main()
