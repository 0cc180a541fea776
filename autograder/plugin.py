"""How nbgrader grades these assignments: two preprocessors, an exporter and their config."""

import csv
import functools
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_output
from nbgrader.api import Gradebook, MissingEntry
from nbgrader.converters import Autograde, GenerateFeedback
from nbgrader.plugins import CsvExportPlugin
from nbgrader.preprocessors import ClearHiddenTests, Execute, NbGraderPreprocessor
from traitlets.config import Config

from autograder.authoring.assignment import Assignment, grade_id, is_test, load
from autograder.authoring.release import hidden_tests
from autograder.judging.judge import Report, judge_for
from autograder.submissions.answers import Answers, recover
from autograder.submissions.notebook_file import read_notebook
from detlab.files import SetupError

REPORT = "ps7_report"  # the key in an autograded notebook's metadata


def configure(c: Config) -> None:
    """Add our steps to nbgrader's, or to those that the config has set so far."""

    def steps(converter: Any, name: str) -> list[Any]:
        section = c[converter.__name__]
        chosen = section.get(name)
        return chosen if isinstance(chosen, list) else converter.class_traits()[name].default()

    running = (Execute, "nbgrader.preprocessors.Execute")
    c.Autograde.sanitize_preprocessors = [Rebuild, *steps(Autograde, "sanitize_preprocessors")]
    c.Autograde.autograde_preprocessors = [
        Score if step in running else step for step in steps(Autograde, "autograde_preprocessors")
    ]
    feedback = steps(GenerateFeedback, "preprocessors")
    c.GenerateFeedback.preprocessors = [*feedback, ClearOurHiddenTests]
    c.ExportApp.setdefault("plugin_class", Export)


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

        assignment = load(release.metadata.ps7)
        answers = recover(nb, assignment)
        report = judge_for(assignment.name, Path(course.root))(answers)
        fill_in_code(release, answers, assignment)
        report.notes += fill_in_written_answers(release, nb, assignment)
        release.metadata[REPORT] = report.to_json()
        return release, resources


def fill_in_code(release: NotebookNode, answers: Answers, assignment: Assignment) -> None:
    """For people to read in the formgrader. Nothing runs this notebook."""
    cells = {grade_id(cell): cell for cell in release.cells}
    for exercise in assignment.exercises:
        written = dict.fromkeys(answers.cells[n] for n in exercise.names if n in answers.cells)
        if written:
            cells[exercise.answer_id].source = "\n\n".join(written)
    if helpers := [s.source for s in answers.own if not s.binds & answers.programs.keys()]:
        first = next(cells[e.answer_id] for e in assignment.exercises if e.names)
        source = "\n".join(["# The student's own imports and helpers", *helpers])
        release.cells.insert(release.cells.index(first), new_code_cell(source, id="helpers"))


def fill_in_written_answers(
    release: NotebookNode, submitted: NotebookNode, assignment: Assignment
) -> list[str]:
    """Copy the manually graded cells. Returns a note on each that could not be identified."""
    notes, ours = [], {exercise.answer_id for exercise in assignment.exercises}
    handed_out = {cell.source.strip() for cell in release.cells}
    for cell in release.cells:
        if cell.metadata.get("nbgrader", {}).get("solution") and grade_id(cell) not in ours:
            copies = [c for c in submitted.cells if grade_id(c) == grade_id(cell)]
            copies = copies or [c for c in submitted.cells if c.get("id") == cell.id]
            if not copies:
                copies = [c for c in submitted.cells if c.cell_type == cell.cell_type]
                notes.append(
                    f"The cell {grade_id(cell)} was not found, so the grader is shown all the new "
                    f"{cell.cell_type} cells in its place."
                )
            new = dict.fromkeys(c.source for c in copies if c.source.strip() not in handed_out)
            cell.source = "\n\n".join(new) or cell.source
    return notes


class Score(Execute):
    """Give each test cell its verdicts and points as output, with no kernel."""

    def preprocess(self, nb: NotebookNode, resources: Any = None, km: Any = None) -> Any:
        if REPORT not in nb.metadata:
            return super().preprocess(nb, resources)
        by_id = {marks.exercise: marks for marks in Report.from_json(nb.metadata[REPORT]).marks}
        for cell in filter(is_test, nb.cells):
            id = str(grade_id(cell))
            if id not in by_id or not cell.source.endswith(hidden_tests(nb.metadata.ps7, id)):
                raise SetupError(
                    f"The test cell {id} was edited or added in nbgrader's source folder, where it "
                    "would not run. Hidden tests belong in the assignment's hidden.py."
                )
            lines = [f"{v.what}: {v.problem or 'passed'}\n" for v in by_id[id].verdicts]
            # nbgrader gives full marks for anything but a plain number here.
            earned = {"text/plain": repr(by_id[id].points(cell.metadata.nbgrader.points))}
            cell.outputs = [
                new_output("stream", text="".join(lines)),
                new_output("execute_result", earned),
            ]
        return nb, resources


class ClearOurHiddenTests(ClearHiddenTests):
    def preprocess(self, nb: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        return super().preprocess(nb, resources) if "ps7" in nb.metadata else (nb, resources)


class Export(CsvExportPlugin):
    """nbgrader's CSV, with no score in place of 0 where autograding failed or was cut short."""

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
            if all(grade.auto_score is None and grade.manual_score is None for grade in grades):
                row[header.index("raw_score")] = row[header.index("score")] = ""
        with path.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([header, *rows])


@functools.cache
def _report_in_kernel(name: str) -> Report:
    notebook = read_notebook(Path(f"{name}.ipynb").read_bytes())
    return judge_for(name)(recover(notebook, load(name)))


def points(name: str, exercise: str) -> float:
    """What a hidden test does when a kernel runs it, as in `nbgrader validate`: the same judge."""
    out_of = next(e.points for e in load(name).exercises if e.id == exercise)
    return next(m for m in _report_in_kernel(name).marks if m.exercise == exercise).points(out_of)
