"""What must hold for every assignment. Pick one with `-k NAME`."""

import base64
import io
import json
import re
import zipfile
from pathlib import Path

import nbformat
import pytest
from judging import report_on, setup

from autograder.authoring.assignment import assignment_names, load
from autograder.authoring.master import SOLUTION
from autograder.authoring.release import repository_copy, source_notebook, student_notebook
from autograder.authoring.run import run
from autograder.judging.judge import judge
from autograder.judging.testing import check_tests
from autograder.judging.wording import as_text
from autograder.submissions.answers import answers_in
from detlab.voc.dataset import GENERATED_NOTICE

NAMES = assignment_names()
every_assignment = pytest.mark.parametrize("name", NAMES)


def samples(kind):
    return [
        pytest.param(name, sample, id=f"{name}-{sample.name}")
        for name in NAMES
        for sample in getattr(load(name).module("samples"), kind)
    ]


def marks_of(sample, name, solution):
    """Of the exercises that were edited, or that may call one that was."""
    assignment, changed = load(name), {*sample.edits, *sample.bodies}
    names = {n for e in assignment.exercises if e.id in changed for n in e.names}
    notebook = sample.apply(solution(name), assignment)
    cells = {cell.id: cell.source for cell in notebook.cells}
    exercises = [e for e in assignment.exercises if e.names]
    touched = [e for e in exercises if any(n in cells[e.answer_id] for n in names)]
    used = {n for e in touched for n in re.findall(r"\w+", cells[e.answer_id])}
    unused = [e.answer_id for e in exercises if e not in touched and not used & {*e.names}]
    notebook.cells = [cell for cell in notebook.cells if cell.id not in unused]
    return report_on(notebook, [e.id for e in touched], name).marks


@every_assignment
def test_the_solution_runs(name, tmp_path):
    metrics = run(load(name), tmp_path)
    assert metrics == json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["data"] == GENERATED_NOTICE
    page = (tmp_path / f"{name}.html").read_text()
    assert "✗" not in page and "⚠" not in page
    assert load(name).pass_mark() <= metrics["map"] <= 1
    assert page.count("data:image/") >= 4


@every_assignment
def test_the_solution_earns_full_marks(name, solution):
    report = judge(setup(name), answers_in(solution(name)))
    assert (report.status, report.notes) == ("graded", []), report.log
    assert [v for marks in report.marks for v in marks.verdicts if v.problem] == []
    assert report.result.value >= load(name).pass_mark() and report.result.picture
    check_tests(load(name))


@every_assignment
def test_the_untouched_notebook_earns_nothing(name):
    report = judge(setup(name), answers_in(student_notebook(source_notebook(load(name)))))
    assert (report.status, report.notes) == ("graded", []), report.log
    assert [marks.share for marks in report.marks] == [0] * len(load(name).exercises)
    for marks in report.marks[:-1]:
        assert as_text(marks, 1, None) == f"✗ {marks.title} was left unfinished."


@pytest.mark.parametrize(("name", "sample"), samples("FLAWED"))
def test_a_fault_is_shown_and_costs_points_once(name, sample, solution):
    lost = [marks for marks in marks_of(sample, name, solution) if marks.share < 1]
    assert {marks.exercise for marks in lost} == set(sample.loses)
    for marks in lost:
        causes = {verdict.cause for verdict in marks.verdicts}
        assert "visible" not in causes, "a hidden case must catch it"
        assert marks.example and marks.example in as_text(marks, 1, None) and not marks.doubt
        assert ("inputs" in causes) <= bool(re.search("input|in_place|changes", sample.name))


@pytest.mark.parametrize(("name", "sample"), samples("CORRECT"))
def test_an_unusual_answer_earns_full_marks(name, sample, solution):
    marks = marks_of(sample, name, solution)
    assert marks and [m.example or m.verdicts for m in marks if m.share < 1] == []


@every_assignment
def test_the_release_holds_no_solution_and_no_hidden_test(name):
    text = "\n".join(cell.source for cell in student_notebook(source_notebook(load(name))).cells)
    files = zipfile.ZipFile(io.BytesIO(base64.b64decode(re.search('files = "(.*)"', text)[1])))
    assert all(path.startswith(("detlab/", "ps7_helpers")) for path in files.namelist())
    text += "\n".join(files.read(path).decode() for path in files.namelist())

    solved = [m[2] for cell in load(name).master().cells for m in SOLUTION.finditer(cell.source)]
    lines = [
        line.strip() for body in solved for line in body.splitlines() if len(line.strip()) > 45
    ]
    assert lines and [line for line in lines if line in text] == []
    assert "HIDDEN TESTS" not in text and "autograder" not in text and "{{" not in text[:4000]
    assert [case.why for case in load(name).module("hidden").case if case.why in text] == []


@every_assignment
def test_the_committed_notebook_is_current(name):
    notebook, path = repository_copy(name, Path(__file__).parents[1])
    assert nbformat.read(path, 4) == notebook, "run `make notebooks`"
    assert (
        max(len(line) for cell in notebook.cells for line in cell.source.splitlines() or [""]) < 500
    )
