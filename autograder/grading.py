"""`ps7 grade`: files → submissions → answers → judge → reports → results folder → pages and sheets.

Judging runs on an executor. Only this process writes to the results folder.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import nbformat

from autograder.authoring.assignment import Assignment, load
from autograder.authoring.course import Course
from autograder.authoring.release import (
    source_notebook,
    student_notebook,
    write_notebook,
    write_source,
)
from autograder.judging.judge import judge
from autograder.judging.setup import Setup
from autograder.recording import Executors, Judge, judge_class
from autograder.results import owners, receiving
from autograder.results.commands import refuse_to_overwrite, remembered_scheme
from autograder.results.folder import OUTPUTS, ResultsFolder, is_results_folder, locked
from autograder.results.gradebook import read_marks
from autograder.results.lms import Sheet
from autograder.results.publishing import publish
from autograder.results.records import Scheme, digest_of
from autograder.results.standing import UNFINISHED
from autograder.workers import default_jobs, local_processes
from detlab.files import SetupError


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
    if source is None and (students or late or not (gradebook or is_results_folder(out))):
        raise SetupError("Give the submissions: a notebook, a folder, or a Canvas or Moodle zip.")
    if column and not gradebook:
        raise SetupError("--column chooses a column of the sheet. Give --gradebook with it.")
    with locked(out):
        folder, setup = open_class(out, name, course, sandbox)
        if gradebook:
            folder.use_sheet(read_sheet(gradebook, column, folder))
        deliveries, left_out = [], list[str]()
        if source and students:
            deliveries = [owners.named_by_staff(source, students, folder)]
        elif source:
            deliveries, left_out = owners.named_by_files(source, folder)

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
        except SetupError:  # the sandbox or the cluster cannot be used
            publish(folder)
            raise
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
