"""How an instructor's own nbgrader course grades these assignments, with the same judge."""

import csv
import functools
import json
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode
from nbgrader.api import Gradebook, MissingEntry
from nbgrader.converters import Autograde, GenerateFeedback
from nbgrader.plugins import CsvExportPlugin
from nbgrader.preprocessors import ClearHiddenTests, Execute, NbGraderPreprocessor
from traitlets.config import Config

from autograder.authoring.assignment import Assignment, load
from autograder.authoring.course import Course
from autograder.authoring.master import grade_id, is_test
from autograder.authoring.release import hidden_tests
from autograder.judging.judge import judge
from autograder.judging.report import Report
from autograder.judging.setup import Setup
from autograder.results.formgrader import filled_in, show_verdicts
from autograder.sandbox.client import chosen_mode
from autograder.submissions.answers import answers_in
from autograder.submissions.notebook_file import read_notebook
from detlab.files import SetupError

REPORT = "ps7_report"  # nbgrader's steps share nothing but the notebook, so this is in its metadata


def configure(c: Config) -> None:
    """Add our steps to nbgrader's, or to those that the config has set so far."""

    def steps(converter: Any, name: str) -> list[Any]:
        section = c[converter.__name__]
        chosen = section.get(name)
        return chosen if isinstance(chosen, list) else converter.class_traits()[name].default()

    running = (Execute, "nbgrader.preprocessors.Execute")
    c.Autograde.sanitize_preprocessors = [Rebuild, *steps(Autograde, "sanitize_preprocessors")]
    c.Autograde.autograde_preprocessors = [
        *(Score if s in running else s for s in steps(Autograde, "autograde_preprocessors")),
        WithholdDoubtful,
    ]
    feedback = steps(GenerateFeedback, "preprocessors")
    c.GenerateFeedback.preprocessors = [*feedback, ClearOurHiddenTests]
    c.ExportApp.setdefault("plugin_class", Export)


@functools.cache
def _setup(assignment: Assignment, secrets: tuple[Path, ...]) -> Setup:
    return Setup.of(assignment, chosen_mode(), secrets)


def _adapted(name: str, release: NotebookNode) -> Assignment:
    return load(name, Course(release.metadata.get("ps7_course", "")))


def _judged(notebook: NotebookNode, assignment: Assignment, *secrets: Path) -> Report:
    """Raises SetupError if there is nothing to score, so that nbgrader records no score."""
    report = judge(_setup(assignment, secrets), answers_in(notebook))
    if not report.marks:
        raise SetupError(f"{report.notes[0]}\n{report.log}".strip())
    return report


class Rebuild(NbGraderPreprocessor):
    """Judge the submission, and swap it for the release with the student's answers put in.

    Judging comes before nbgrader writes the notebook, which it would take for a finished one.
    """

    def preprocess(self, nb: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        course, about = self.parent.parent.coursedir, resources["nbgrader"]  # type: ignore[union-attr]
        folder = course.format_path(course.release_directory, ".", about["assignment"])
        path = Path(folder, f"{about['notebook']}.ipynb")
        if not path.exists():
            raise SetupError(f"{path} is missing. Run `nbgrader generate_assignment` first.")
        release = nbformat.read(path, 4)
        if "ps7" not in release.metadata:
            nb.metadata.pop(REPORT, None)
            return nb, resources

        submitted = read_notebook(json.dumps(nb).encode())
        report = _judged(submitted, _adapted(release.metadata.ps7, release), Path(course.root))
        notebook = filled_in(release, submitted, report)
        notebook.metadata[REPORT] = report.to_json()
        return notebook, resources


class Score(Execute):
    """Give each test cell its verdicts and points as output, with no kernel."""

    def preprocess(self, nb: NotebookNode, resources: Any = None, km: Any = None) -> Any:
        if REPORT not in nb.metadata:
            return super().preprocess(nb, resources)
        report = Report.from_json(nb.metadata.pop(REPORT))  # it shows hidden inputs
        judged = {marks.exercise for marks in report.marks}
        for cell in filter(is_test, nb.cells):
            id = str(grade_id(cell))
            if id not in judged or not cell.source.endswith(hidden_tests(nb.metadata.ps7, id)):
                raise SetupError(
                    f"The test cell {id} was edited or added in nbgrader's source folder, where it "
                    "would not run. Hidden tests belong in the assignment's hidden.py."
                )
        show_verdicts(nb, report)
        resources["nbgrader"]["ps7_doubts"] = {m.exercise: m.doubt for m in report.marks if m.doubt}
        return nb, resources


class WithholdDoubtful(NbGraderPreprocessor):
    """An exercise in doubt gets no score until a marker gives it one."""

    def preprocess(self, nb: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        about = resources["nbgrader"]
        for id, doubt in about.pop("ps7_doubts", {}).items():
            self.log.warning("%s: grade %s by hand. %s", about["student"], id, doubt)
            with Gradebook(about["db_url"]) as gradebook:
                names = about["notebook"], about["assignment"], about["student"]
                grade = gradebook.find_grade(id, *names)
                grade.auto_score, grade.needs_manual_grade = None, True
                gradebook.db.commit()
        return nb, resources


class ClearOurHiddenTests(ClearHiddenTests):
    def preprocess(self, nb: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        return super().preprocess(nb, resources) if "ps7" in nb.metadata else (nb, resources)


class Export(CsvExportPlugin):
    """nbgrader's CSV, with no score in place of 0 where autograding failed or is in doubt."""

    def export(self, gradebook: Gradebook) -> None:
        super().export(gradebook)
        path = Path(self.to or "grades.csv")
        with path.open(newline="") as file:
            header, *rows = csv.reader(file)
        for row in rows:
            try:
                submission = gradebook.find_submission(row[0], row[header.index("student_id")])
            except MissingEntry:
                continue
            grades = [grade for notebook in submission.notebooks for grade in notebook.grades]
            written = {c.name for notebook in submission.notebooks for c in notebook.comments}
            unset = [g for g in grades if g.needs_manual_grade and g.manual_score is None]
            if len(unset) == len(grades) or any(grade.name not in written for grade in unset):
                row[header.index("raw_score")] = row[header.index("score")] = ""
        with path.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([header, *rows])


@functools.cache
def _in_kernel(name: str) -> tuple[Assignment, Report]:
    path = Path(f"{name}.ipynb")
    assignment = _adapted(name, nbformat.read(path, 4))
    return assignment, _judged(read_notebook(path.read_bytes()), assignment)


def points(name: str, exercise: str) -> float:
    """What a hidden test does when a kernel runs it, as in `nbgrader validate`: the same judge."""
    assignment, report = _in_kernel(name)
    marks = next(marks for marks in report.marks if marks.exercise == exercise)
    if marks.doubt:
        raise SetupError(f"{exercise} must be graded by hand. {marks.doubt}")
    return marks.points(assignment.points[exercise])
