"""What staff meet when they write an assignment, or slip while doing so."""

import csv
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import nbformat
import pytest
from judging import MODE, edited
from nbformat.v4 import new_output

from autograder.authoring.assignment import Assignment, load
from autograder.authoring.bundle import ROOT
from autograder.authoring.master import read_master
from autograder.judging.testing import check_tests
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
def test_a_mistake_in_a_master_is_named(tmp_path, edits, message):
    text = WARM_UP
    for old, new in edits.items():
        text = text.replace(old, new)
    (tmp_path / "master.py").write_text(text)
    with pytest.raises(SetupError, match=message):
        read_master(tmp_path / "master.py")


def test_cases_and_test_cells_must_match(monkeypatch):
    hidden = load("ps7").hidden
    monkeypatch.setattr(hidden, "case", [*hidden.case, replace(hidden.case[0], exercise="iuo")])
    with pytest.raises(SetupError, match="'iuo' needs both"):
        check_tests(Assignment("ps7"))


def test_a_hidden_test_that_no_longer_matches_is_refused(monkeypatch):
    hidden = load("ps7").hidden
    misspelt = replace(hidden.case[0], test=lambda student: student.compare("iuo", ()))
    monkeypatch.setattr(hidden, "case", [misspelt, *hidden.case])
    with pytest.raises(SetupError, match="own solution fails the hidden test 'the offsets'.*iuo"):
        check_tests(Assignment("ps7"))


@pytest.fixture
def project(tmp_path):
    """A copy of the project to add assignments to. `project("release")` runs its `ps7` command."""
    for package in "autograder", "detlab":
        shutil.copytree(ROOT / package, tmp_path / "project" / package)
    shutil.copy(ROOT / "ps7_helpers.py", tmp_path / "project")

    def ps7(*words, **variables):
        variables |= {"PYTHONPATH": str(tmp_path / "project"), "PS7_SANDBOX": MODE}
        command = [sys.executable, "-c", "from autograder.cli import main; main()", *words]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    (tmp_path / "class").mkdir()
    return ps7


def grades(folder):
    with (folder / "grades.csv").open(encoding="utf-8-sig") as file:
        return {row["student"]: row for row in csv.DictReader(file)}


SOFTMAX = {
    "__init__.py": "",
    "labels.txt": "0 1 1 0",
    "task.py": """\
from pathlib import Path
from autograder.authoring.task import Task
TASK = Task(result="accuracy", files=[Path(__file__).with_name("labels.txt")])
""",
    "master.py": f"""\
# %% tags=["setup"]

# %%
import torch
from detlab.checks import Checks, Example, Exercise

PASS_MARK = 0.7
OFF_LIMITS = ["torch.nn.functional.softmax"]
equal = Example("equal scores", {{"x": torch.zeros(2)}}, torch.ones(2) / 2, "What is the sum?")
checks = Checks(globals(), [Exercise("soft", "soft", [equal])], OFF_LIMITS)

# %%{ANSWER.replace("area", "soft")}
def soft(x):
{BEGIN}    return x.exp() / x.exp().sum()
{END}
# %%{TEST.replace("area", "soft")}
checks.check("soft")

# %%{TEST.replace("area", "fit")}
checks.pass_mark(float(soft(torch.tensor([1.0, 0]))[0]), PASS_MARK, "accuracy")
""",
    "hidden.py": """\
import torch
from autograder.assignments.softmax.task import TASK
from autograder.cases import Cases
case = Cases()

@case("soft", "any scores", "They become probabilities.")
def any_scores(student):
    student.compare("soft", (torch.randn(5),))

@case("fit", "choosing classes", "That is its use.")
def choosing(student):
    labels = [int(label) for label in TASK.files[0].read_text().split()]
    chances = student.run("soft", *((torch.tensor([0.5, x]),) for x in (0.0, 1.0, 1.0, 1.0)))
    student.score(sum(int(p.argmax()) == y for p, y in zip(chances, labels)) / 4)
""",
}


def test_an_assignment_with_no_images(project, tmp_path):
    folder = tmp_path / "project/autograder/assignments/softmax"
    folder.mkdir()
    for name, text in SOFTMAX.items():
        (folder / name).write_text(text)
    nothing = dict.fromkeys(["PS7_DATA", "PS7_BACKBONE"], str(tmp_path / "missing"))
    project("release", "softmax", "--out", "release", **nothing)
    assert "73.1% accuracy" in project("run", "softmax", "--out", "run", **nothing)

    solution = nbformat.read(tmp_path / "release/solution/softmax.ipynb", 4)
    answers = {
        "right": "def soft(x): return (x - x.logsumexp(0)).exp()",
        "named": "from torch.nn.functional import softmax as s\ndef soft(x): return s(x, 0)",
        "method": "def soft(x): return x.softmax(0) if len(x) > 2 else x.exp() / x.exp().sum()",
    }
    for name, answer in answers.items():
        nbformat.write(edited(solution, "soft", answer), tmp_path / f"class/{name}.ipynb")
    project("grade", "class", "--assignment", "softmax", "--out", "out", "--jobs", "1", **nothing)
    rows = grades(tmp_path / "out")
    assert [rows[name]["total"] for name in answers] == ["12", "0", "0"]
    assert rows["right"]["fit_value"] == "0.75"
    assert "75.0% accuracy" in (tmp_path / "out/feedback/right.html").read_text()
    assert "uses torch.nn.functional.softmax" in (tmp_path / "out/feedback/named.html").read_text()
    assert not any("mAP" in path.read_text() for path in (tmp_path / "out").rglob("*.html"))

    project("gradescope", "softmax", "--out", "zip", **nothing)
    assert (
        "autograder/assignments/softmax/labels.txt" in zipfile.ZipFile(tmp_path / "zip").namelist()
    )


def test_format_1s_assignment_and_notebook_give_the_same_totals(project, tmp_path):
    """The archive holds assignments/ps7/ and its released solution, as at commit 5dada7d."""
    folder = tmp_path / "project/autograder/assignments/copy"
    folder.mkdir()
    with tarfile.open(Path(__file__).parent / "format_1/assignment.tar.xz") as archive:
        files = {Path(m.name).name: archive.extractfile(m).read().decode() for m in archive}
    solution = nbformat.reads(files.pop("solution.ipynb"), 4)
    for name, text in files.items():
        (folder / name).write_text(text.replace("assignments.ps7", "assignments.copy"))
    project("release", "copy", "--out", "release")
    assert "checks.require" not in (tmp_path / "release/student/copy.ipynb").read_text()

    # Its own NaN between two flat boxes was then caught by no visible check.
    cells = {cell.id: cell for cell in solution.cells}
    nan = (
        cells["nms_answer"]
        .source.replace(
            "(iou(boxes, boxes) > iou_threshold)",
            "((iou(boxes, boxes) > iou_threshold) | (flat & flat.T))",
        )
        .replace(
            "    too_close =", "    flat = iou(boxes, boxes).diag()[None] == 0\n    too_close ="
        )
    )
    tick = "✓ exercise 5 (nms) passes its 15 visible checks.\n"
    cells["nms"].outputs = [new_output("stream", text=tick)]
    nbformat.write(edited(solution, "nms", nan), tmp_path / "class/nan.ipynb")
    for name in "copy", "ps7":
        project("grade", "class", "--assignment", name, "--out", name)
        row = grades(tmp_path / name)["nan"]
        assert (row["status"], row["total"]) == ("graded", "98") and float(row["map_value"]) > 0.12
