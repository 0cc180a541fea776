"""`ps7 grade`: files → submissions → answers → judge → reports → results folder → pages and sheets.

Judging runs on an executor. Only this process writes to the results folder.
"""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import AbstractContextManager
from pathlib import Path

import nbformat
from tqdm import tqdm

from autograder.authoring.assignment import Assignment, load
from autograder.authoring.course import Course
from autograder.authoring.release import (
    source_notebook,
    student_notebook,
    write_notebook,
    write_source,
)
from autograder.judging.judge import judge
from autograder.judging.report import Report
from autograder.judging.setup import Setup
from autograder.results import receiving
from autograder.results.commands import refuse_to_overwrite, remembered_scheme
from autograder.results.folder import OUTPUTS, ResultsFolder, is_results_folder, locked
from autograder.results.gradebook import read_marks
from autograder.results.lms import Sheet
from autograder.results.publishing import publish
from autograder.results.records import Scheme, digest_of, write
from autograder.results.sheets import write_grades
from autograder.results.standing import UNFINISHED, Standing, standing_of, standings
from autograder.submissions.answers import Answers, answers_in
from autograder.submissions.notebook_file import Unreadable
from autograder.workers import default_jobs, local_processes
from detlab.files import SetupError

Judge = Callable[[Setup, Answers], Report]
Executors = Callable[[int], AbstractContextManager[Executor]]  # given the number of jobs


def grade(
    source: Path | None,
    name: str | None,
    out: Path,
    jobs: int | None = None,
    gradebook: Path | None = None,
    column: str | None = None,
    *,
    students: Sequence[str] = (),
    late: bool = False,
    course: Path | None = None,
    sandbox: str = "kernel",
    executors: Executors = local_processes,
    judge: Judge = judge,
) -> bool:
    """Add `source` to the class in `out`, and grade what is due. False if something is left."""
    refuse_to_overwrite(out, gradebook)
    if source is None and (students or late or not is_results_folder(out)):
        raise SetupError("Give the submissions: a notebook, a folder, or a Canvas or Moodle zip.")
    if column and not gradebook:
        raise SetupError("--column chooses a column of the sheet. Give --gradebook with it.")
    with locked(out):
        folder, setup = open_class(out, name, course, sandbox)
        if gradebook:
            folder.use_sheet(read_sheet(gradebook, column, folder))
        deliveries, left_out = [], list[str]()
        if source and students:
            deliveries = [receiving.named_by_staff(source, students, folder)]
        elif source:
            deliveries, left_out = receiving.named_by_files(source, folder)

        # Whatever could be refused has been checked. From here on, the folder changes.
        folder.remove_uploads()
        folder.save_class()
        write_course(setup.assignment, folder)
        try:
            receiving.receive_all(deliveries, folder, by_staff=bool(students), late=late)
            judge_class(folder, setup, jobs or default_jobs(), executors, judge)
        except KeyboardInterrupt:
            print("\nStopped. Run the same command again to grade the rest.", file=sys.stderr)
            publish(folder)
            return False
        folder.remarks += left_out
        return not any(s.status in UNFINISHED for s in publish(folder).values()) and not left_out


def open_class(
    out: Path, name: str | None, course_file: Path | None, sandbox: str
) -> tuple[ResultsFolder, Setup]:
    """The folder, with the formgrader's marks read in and the assignment as it is now."""
    old = remembered_scheme(out)
    if old and name not in (None, old.name):
        raise SetupError(f"{out} holds the results of {old.name}. Choose another --out.")
    course = Course.find(course_file)
    place = digest_of(str((course_file or Path("course.toml")).resolve()))
    remarks = []
    # A course.toml that is only found here, and is not the one that was used, changes nothing.
    if old and (course is None or (not course_file and old.course_place not in ("", place))):
        if course and course.text != old.course:
            remarks.append(
                f"The course.toml here is not the one that {out} was graded with, so it was "
                "ignored. To use it, add --course course.toml."
            )
        course, place = Course(old.course), old.course_place
    assignment = load(old.name if old else name or "ps7", course or Course())
    secrets = [out.resolve() / name for name in ("records", *OUTPUTS)]
    setup = Setup.of(assignment, sandbox, secrets)
    scheme = Scheme(
        name=assignment.name,
        title=assignment.title,
        points=assignment.points,
        written=list(assignment.written),
        result_id=assignment.result_id,
        result_name=assignment.task.result,
        notice=assignment.task.notice(),
        course=assignment.course.text,
        tests=setup.digest,
        course_place=place,
    )
    source_notebook(assignment)  # refuses an unfilled {{name}}
    folder = ResultsFolder(out, old or scheme)
    read_marks(folder)
    folder.scheme = scheme
    folder.remarks += remarks
    return folder, setup


def read_sheet(path: Path, column: str | None, folder: ResultsFolder) -> Sheet:
    """A newer export of the same class keeps the column that was chosen before."""
    old = folder.sheet
    try:
        sheet = Sheet.read(path, folder.scheme.name, column or (old.column if old else None))
    except SetupError:
        if column or not old:
            raise
        sheet = Sheet.read(path, folder.scheme.name)
    linked = {r.person for r in folder.records.values() if folder.roster.person(r)}
    if linked and not linked & {f"{sheet.lms} {person.id}" for person in sheet.people}:
        raise SetupError(
            f"{path} lists none of the students in {folder.out}. Give one sheet of this whole "
            "class, or choose another --out for another class."
        )
    return sheet


def write_course(assignment: Assignment, folder: ResultsFolder) -> None:
    """nbgrader's source and release, which the formgrader and the markers' pages are made from."""
    source, (kept, release) = (
        source_notebook(assignment),
        map(folder.in_course, ("source", "release")),
    )
    same = kept.exists() and kept.read_bytes().strip() == nbformat.writes(source).encode()
    if not (same and release.exists() and is_results_folder(folder.out)):
        kept.unlink(missing_ok=True)
        write_notebook(student_notebook(source), release)
    write_source(source, folder.course)
    folder.reread_notebooks()


def judge_class(
    folder: ResultsFolder, setup: Setup, jobs: int, executors: Executors, judge: Judge
) -> None:
    """Until nobody is pending: if a file is the wrong notebook, an earlier one may be due."""
    for record in folder.records.values():
        for attempt in record.attempts:
            attempt.error = ""
    recorder = Recorder(folder)
    while waiting := [s for s in recorder.everyone.values() if s.status == "pending"]:
        setup.assignment.prepare()
        jobs = min(jobs, len(waiting))
        with (
            executors(jobs) as executor,
            tqdm(desc="grading", total=len(waiting), unit="submission") as recorder.bar,
        ):
            for standing in waiting:
                if not recorder.start(
                    standing, lambda answers: executor.submit(judge, setup, answers)
                ):
                    break
                recorder.finish(leaving=2 * jobs)
            recorder.finish(leaving=0)


class Recorder:
    """Hands out the work, and records each report as it comes."""

    def __init__(self, folder: ResultsFolder):
        self.folder, self.everyone = folder, standings(folder)
        self.running: dict[Future[Report], str] = {}  # the name that each report will have
        self.owners: dict[str, list[Standing]] = {}  # by that name: equal answers are judged once
        self.bar = tqdm(disable=True)
        self.next_writing = 0.0
        self.write_grades()

    def start(self, standing: Standing, submit: Callable[[Answers], Future[Report]]) -> bool:
        """False if the executor has broken down, and a new one is needed."""
        folder, attempt = self.folder, standing.attempt
        assert attempt
        try:
            answers = answers_in(folder.notebook(attempt))
        except (OSError, Unreadable):
            note = f"{folder.file(attempt)} is missing or damaged. Give this student's file again."
            self.record(standing, "", Report("harness_error", notes=[note], log=note))
            return True
        name = digest_of(folder.scheme.tests, answers.digest())
        if name in self.owners:
            self.owners[name].append(standing)
        elif report := folder.report(name):
            self.record(standing, name, report)
        else:
            try:
                self.running[submit(answers)] = name
            except BrokenExecutor:
                if not self.running:
                    self.record(standing, name, died())
                return False
            self.owners[name] = [standing]
        return True

    def finish(self, leaving: int) -> None:
        """Wait until no more than `leaving` jobs are running."""
        while len(self.running) > leaving:
            for future in wait(self.running, return_when=FIRST_COMPLETED).done:
                name, error = self.running.pop(future), future.exception()
                report = died(repr(error)) if error else future.result()
                if report.marks and report.status != "harness_error":
                    self.folder.save_report(name, report)
                for standing in self.owners.pop(name):
                    self.record(standing, name, report)

    def record(self, standing: Standing, name: str, report: Report) -> None:
        folder, record, attempt = self.folder, standing.record, standing.attempt
        assert attempt
        log = folder.out / "logs" / f"{record.key}.txt"
        if report.status == "harness_error":
            attempt.error = report.notes[0]
            write(log, report.log)
        else:
            attempt.report, attempt.tests = name, folder.scheme.tests
            attempt.refusal = None if report.marks else (report.status, report.notes[0])
            log.unlink(missing_ok=True)
        folder.save(record)
        self.everyone[record.key] = standing_of(record, folder)
        self.bar.update()
        self.write_grades()

    def write_grades(self) -> None:
        """As often as fits into a twentieth of the time, which keeps a large class linear."""
        if (start := time.monotonic()) >= self.next_writing:
            write_grades(self.everyone.values(), self.folder, for_upload=False)
            self.next_writing = start + 20 * (time.monotonic() - start)


def died(log: str = "") -> Report:
    return Report("harness_error", notes=["A grading process died. Try fewer --jobs."], log=log)
