"""What runs in Gradescope's container: one submission in, results.json out."""

import html
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

import psutil

from autograder.authoring.assignment import Assignment, Exercise, assignment_names, load
from autograder.judging.judge import Marks, Report, judge_for
from autograder.sandbox import confine
from autograder.submissions.answers import Answers, recover
from autograder.submissions.intake import collect
from autograder.submissions.notebook_file import Unreadable
from detlab.files import SetupError, replacing
from detlab.voc.dataset import GENERATED_NOTICE, settings

Json = dict[str, Any]
HARNESS_FAILED = (
    "The grader stopped before it finished. That is not your fault, and the score here is not "
    "your grade. Submit again, and tell the course staff if this message returns."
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


def results(status: str, *tests: Json, map: float | None = None) -> Json:
    # With no total of our own, Gradescope keeps the sum back until every test is shown.
    extra = {"status": status, "map_value": map}
    return {"tests": list(tests), "stdout_visibility": "hidden", "extra_data": extra}


NOT_GRADED = results("harness_error", entry("Not graded yet", [HARNESS_FAILED], False))


def feedback(marks: Marks) -> list[str]:
    failed = [verdict for verdict in marks.verdicts if verdict.problem]
    passed = "; ".join(verdict.what for verdict in marks.verdicts if not verdict.problem)
    if not passed and failed[0].cause in ("unfinished", "off limits"):
        return [f"✗ {failed[0].problem}"]
    problems = [f"✗ {v.what}. {v.problem} Why it matters: {v.why}" for v in failed]
    return [marks.note, *problems, f"✓ Passed: {passed}." if passed else ""]


def exercise_entry(exercise: Exercise, report: Report, pass_mark: float, otherwise: str) -> Json:
    """`otherwise` is what to say if the judge has not finished this exercise."""
    fields = {"max_score": exercise.points, "visibility": os.environ["PS7_VISIBILITY"]}
    marks = next((marks for marks in report.marks if marks.exercise == exercise.id), None)
    if marks is None:
        return entry(f"{exercise.title} (not graded)", [otherwise], False, **fields)
    lines, picture = feedback(marks), ""
    if not exercise.names and report.map is not None:
        lines.append(
            f"Your detector reached {report.map:.1%} mAP, against a pass mark of {pass_mark:.1%}. "
            "The grader stops at a shorter recipe if that passes, so your notebook may show more."
        )
        picture = f'<img src="data:image/jpeg;base64,{report.picture}" alt="Your best boxes">'
    points = marks.points(exercise.points)
    shown = entry(exercise.title, lines, marks.share == 1, score=points, **fields)
    return shown | {"output": shown["output"] + picture}


def read_submission(folder: Path, assignment: Assignment) -> tuple[Answers, Json]:
    """The answers, and what can be said of them without running a test. Raises Unreadable."""
    with tempfile.TemporaryDirectory() as download:
        # Whatever a folder with a name of Moodle's holds, intake takes it for one student's.
        shutil.copytree(folder, Path(download, "student_1_assignsubmission_file"), symlinks=True)
        (submission,) = collect(Path(download), assignment.name)
        answers = recover(submission.read(), assignment)
    notes = dict.fromkeys([*submission.notes, *answers.notes, *answers.absent.values()])
    notice = GENERATED_NOTICE if settings().generated else ""
    lines = [f"{submission.file} was read.", *notes, notice]
    return answers, entry("Your notebook", lines, not answers.absent)


def grade(root: Path, assignment: Assignment, deadline: float) -> None:
    """results.json is true at every moment: until the end, it says that the grader stopped."""

    def save(content: Json) -> None:
        with replacing(root / "results" / "results.json") as partial:
            partial.write_text(json.dumps(content), encoding="utf-8")

    try:
        answers, receipt = read_submission(root / "submission", assignment)
    except Unreadable as error:
        lines = ["This file could not be graded, so it has no score. Submit again.", error.message]
        return save(results(error.status, entry("Your notebook", lines, False)))
    latest, pass_mark = Report(), assignment.pass_mark()

    def publish(status: str, otherwise: str = "", *first: Json) -> None:
        tests = [exercise_entry(e, latest, pass_mark, otherwise) for e in assignment.exercises]
        save(results(status, *first, receipt, *tests, map=latest.map))

    def progress(report: Report) -> None:
        nonlocal latest
        latest = report
        publish("harness_error", HARNESS_FAILED, *NOT_GRADED["tests"])

    def stop(*_: object) -> NoReturn:
        raise OutOfTime

    signal.signal(signal.SIGALRM, stop)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, max(deadline - time.time(), 0.001))
            judge_for(assignment.name, root)(answers, progress)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except OutOfTime:
        publish("out_of_time", OUT_OF_TIME)
    else:
        publish("graded")


def prepare(root: Path, assignment: Assignment) -> None:
    """Fill the cache, and fail the image's build unless the solution earns full marks in it."""
    assignment.prepare()
    report = judge_for(assignment.name, root)(recover(assignment.master(), assignment))
    if lost := [line for marks in report.marks if marks.share < 1 for line in feedback(marks)]:
        advice = "The solution loses points here. If it misses the pass mark, set a lower one in "
        raise SetupError("\n".join([f"{advice}dataset.toml and write the zip again.", *lost]))
    print("The solution earns full marks.")


def main() -> None:
    (name,) = assignment_names()
    mode = os.environ.setdefault("PS7_SANDBOX", "user" if confine.why_not() else "kernel")
    network = "blocked" if mode != "none" and confine.system_call_filter() else "NOT blocked"
    print(f"Sandbox: {mode}. The network is {network}. Data: {settings().name}.", flush=True)
    root = Path(sys.argv[1])
    if "--prepare" in sys.argv:
        return prepare(root, load(name))
    started = psutil.Process().create_time()  # importing torch has taken a while already
    grade(root, load(name), deadline=started + 0.9 * 60 * float(os.environ["PS7_MINUTES"]))


if __name__ == "__main__":
    main()
