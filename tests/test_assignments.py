"""What must hold for every assignment. Pick one with `-k NAME`."""

import base64
import io
import json
import re
import zipfile
from pathlib import Path

import nbformat
import pytest

from autograder.authoring.assignment import SOLUTION, assignment_names, load
from autograder.authoring.release import repository_copy, source_notebook, student_notebook
from autograder.authoring.run import run
from autograder.judging.judge import Report, judge_for
from autograder.sandbox.statements import statements_of
from autograder.submissions.answers import recover
from detlab import checks
from detlab.voc.dataset import GENERATED_NOTICE

NAMES = assignment_names()
every_assignment = pytest.mark.parametrize("name", NAMES)


def samples(kind):
    return [
        pytest.param(name, sample, id=f"{name}-{sample.name}")
        for name in NAMES
        for sample in getattr(load(name).module("samples"), kind)
    ]


def failed_visibly(notebook, name):
    """Run the notebook's imports, definitions and `checks`, and list the exercises that fail."""
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    namespace = {"__name__": "__main__"}
    for source in code[1:]:
        for statement in statements_of(source, 0)[0]:
            constant = any(bound.isupper() or bound == "checks" for bound in statement.binds)
            if statement.kind in ("import", "definition") or constant:
                try:
                    exec(statement.source, namespace)
                except NameError:  # a constant that needs the data
                    assert constant
    failed = set()
    for exercise in load(name).exercises:
        try:
            if exercise.names:
                namespace["checks"].check(exercise.id)
        except checks.CheckFailed:
            failed.add(exercise.id)
    return failed


def failed_hidden(notebook, name, edited):
    """The exercises that lose points, among those that were edited or that call one that was."""
    assignment, judge, report = load(name), judge_for(name), Report()
    answers = recover(notebook, assignment)
    changed = {n for e in assignment.exercises if e.id in edited for n in e.names}
    for exercise in assignment.exercises:
        if any(s.binds & changed for n in exercise.names for s in answers.programs[n]):
            report.marks.append(judge.marks(exercise, answers, report))
    return {marks.exercise for marks in report.marks if marks.share < 1}


@every_assignment
def test_the_solution_runs(name, tmp_path):
    metrics = run(load(name), tmp_path)
    assert metrics == json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["data"] == GENERATED_NOTICE
    page = (tmp_path / f"{name}.html").read_text()
    assert "✗" not in page and "⚠" not in page
    if load(name).has_result:
        assert load(name).pass_mark() <= metrics["map"] <= 1
        assert page.count("data:image/png") >= 4


@every_assignment
def test_the_solution_earns_full_marks(name, solution):
    report = judge_for(name)(recover(solution(name), load(name)))
    assert [v for marks in report.marks for v in marks.verdicts if v.problem] == []
    assert not report.notes
    if load(name).has_result:
        assert report.map >= load(name).pass_mark() and report.picture


@every_assignment
def test_the_untouched_notebook_earns_nothing(name):
    untouched = student_notebook(source_notebook(load(name)))
    report = judge_for(name)(recover(untouched, load(name)))
    assert [marks.share for marks in report.marks] == [0] * len(load(name).exercises)


@pytest.mark.parametrize(("name", "sample"), samples("FLAWED"))
def test_a_fault_is_shown_and_costs_points_once(name, sample, solution, monkeypatch):
    monkeypatch.setattr(checks, "SECONDS", 0.3)
    notebook = sample.apply(solution(name), load(name))
    assert failed_hidden(notebook, name, {*sample.edits, *sample.bodies}) == set(sample.loses)
    assert failed_visibly(notebook, name) >= set(sample.loses)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "sample"), samples("CORRECT"))
def test_an_unusual_answer_earns_full_marks(name, sample, solution):
    notebook = sample.apply(solution(name), load(name))
    assert failed_hidden(notebook, name, {*sample.edits, *sample.bodies}) == set()
    assert failed_visibly(notebook, name) == set()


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
