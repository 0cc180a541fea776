"""What staff meet when they write an assignment, or slip while doing so."""

from dataclasses import replace

import pytest

from autograder.authoring import assignment
from autograder.authoring.assignment import Assignment, load
from autograder.authoring.run import run
from autograder.judging.judge import Report, judge_for
from autograder.submissions.answers import recover
from detlab.files import SetupError

ANSWER = ' nbgrader={"grade_id": "area_answer", "solution": true}'
TEST = ' nbgrader={"grade_id": "area", "grade": true, "points": 6}'
BEGIN, END = "    ### BEGIN SOLUTION\n", "    ### END SOLUTION\n"
WARM_UP = f"""\
# %% tags=["setup"]

# %%
from detlab.checks import Checks, Example, Exercise

OFF_LIMITS = []
square = Example("a square", {{"side": 3}}, 9, "How many rows of 3?")
checks = Checks(globals(), [Exercise("area", "area", [square])], OFF_LIMITS)

# %%{ANSWER}
def area(side):
{BEGIN}    return side * side
{END}
# %%{TEST}
checks.summary()
"""


@pytest.fixture
def written(tmp_path, monkeypatch):
    """`written(text)` is the assignment with that master."""
    monkeypatch.setattr(assignment, "FOLDER", tmp_path)

    def write(text):
        (tmp_path / "warmup").mkdir()
        (tmp_path / "warmup/master.py").write_text(text)
        return Assignment("warmup")

    return write


def test_an_assignment_needs_no_detector(written, tmp_path):
    warm_up = written(WARM_UP)
    assert run(warm_up, tmp_path)["map"] is None
    page = (tmp_path / "warmup.html").read_text()
    assert "✓ exercise 1" in page and "✗" not in page


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({BEGIN: ""}, "area_answer needs ### BEGIN"),
        ({END: ""}, "area_answer needs ### BEGIN"),
        ({BEGIN: "", END: ""}, "area_answer needs ### BEGIN"),
        ({BEGIN: "", "def area": f"{BEGIN.lstrip()}def area"}, "inside its definition"),
        ({ANSWER: ""}, "no cell has the grade_id area_answer"),
        ({ANSWER: "", BEGIN: "", END: ""}, "no cell has the grade_id area_answer"),
        ({"area_answer": "aera_answer"}, "no cell has the grade_id area_answer"),
        ({', "solution": true': ""}, 'needs "solution": true'),
        ({TEST: ""}, "area_answer has no test cell"),
        ({' tags=["setup"]': TEST.replace("area", "map")}, "must be the last"),
    ],
)
def test_a_slip_in_a_master_is_named(written, edits, message):
    text = WARM_UP
    for old, new in edits.items():
        text = text.replace(old, new)
    with pytest.raises(SetupError, match=message):
        written(text)


def test_cases_and_test_cells_must_match(monkeypatch):
    hidden = load("ps7").hidden
    monkeypatch.setattr(hidden, "case", [*hidden.case, replace(hidden.case[0], exercise="iuo")])
    with pytest.raises(SetupError, match="'iuo' needs both"):
        Assignment("ps7").prepare()


def test_nobody_loses_points_to_a_test_that_the_solution_fails(monkeypatch):
    ps7, judge = load("ps7"), judge_for("ps7")
    misspelt = replace(judge.cases[0], test=lambda student: student.compare("iuo", ()))
    monkeypatch.setattr(judge, "cases", [misspelt])
    with pytest.raises(SetupError, match="own solution fails the hidden test"):
        judge.marks(ps7.exercises[0], recover(ps7.master(), ps7), Report())
