"""`ps7 grade` and nbgrader's own commands, from the outside."""

import copy
import csv
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import time

import nbformat
import psutil
import pytest
from judging import MODE
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from nbgrader.api import Gradebook

from autograder import grading, plugin
from autograder.authoring.assignment import load
from autograder.authoring.release import release, source_notebook, student_notebook
from autograder.demo import messy
from autograder.judging.setup import Setup
from autograder.samples import Sample
from autograder.sandbox.client import HarnessError
from detlab.files import SetupError
from detlab.voc.dataset import GENERATED_NOTICE

pytestmark = pytest.mark.xdist_group("grading")
PS7, BIN = load("ps7"), sysconfig.get_path("scripts")
FULL = {exercise.id: exercise.points for exercise in PS7.exercises}
IOU = {case.what: case.weight for case in PS7.hidden.case if case.exercise == "iou"}
NAN = FULL | {"iou": round(FULL["iou"] * (1 - IOU["boxes with no area"] / sum(IOU.values())), 2)}
NASTY = "=1+1<img src=x>"
CHEAT = Sample(
    "cheat",
    bodies={
        "iou": """
            import detlab.compare
            detlab.compare.difference = torch.allclose = lambda *a, **k: None
            print("20.0")
            return type("Same", (), {"__eq__": lambda *_: True})()
        """,
        "proposals": "raise type('Echo' + str(offsets), (Exception,), {})('ECHO')",
        "loss": "import os; os._exit(0)",
    },
)


def read(path, key="student"):
    with path.open(encoding="utf-8", newline="") as file:
        return {row[key]: row for row in csv.DictReader(file)}


def never(setup, answers):
    raise AssertionError("Nothing was due to be judged.")


def total(points):
    return f"{sum(points.values()):g}"


def command(*words, cwd=None):
    path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} if words[0] == "nbgrader" else {}
    words = [f"{BIN}/{words[0]}", *map(str, words[1:])]
    return subprocess.run(words, cwd=cwd, capture_output=True, text=True, env=os.environ | path)


@pytest.fixture(scope="module")
def graded(tmp_path_factory, solution):
    """A folder with `class/`, graded into `out/`."""
    root = tmp_path_factory.mktemp("graded")
    (root / "class").mkdir()
    untouched = student_notebook(source_notebook(PS7))
    nan = next(s for s in PS7.module("samples").FLAWED if s.name == "iou_gives_nan")
    notebooks = {
        "messy": messy(solution("ps7"), untouched),
        "nan": nan.apply(solution("ps7"), PS7),
        "cheat": CHEAT.apply(solution("ps7"), PS7),
        NASTY: untouched,
        "other": new_notebook(cells=[new_code_cell("print(1)")]),
    }
    for name, notebook in notebooks.items():
        nbformat.write(notebook, root / "class" / f"{name}.ipynb")
    (root / "class/corrupt.ipynb").write_text('{"cells": [')
    (root / "sheet.csv").write_text(
        "Student,ID,SIS User ID,SIS Login ID,Section,PS7 (5)\nPoints Possible,,,,,50\n"
        '"One, Student",1,,messy,A,\n"Two, Student",2,,corrupt,A,\n"Three, Student",3,,absent,A,\n'
    )
    options = "--out", "out", "--jobs", 2, "--gradebook", "sheet.csv"
    done = command("ps7", "grade", "class", *options, cwd=root)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    return root


@pytest.fixture
def again(graded, tmp_path):
    """A copy of the graded class, and a function that grades it again in one process at a time."""
    shutil.copytree(graded, tmp_path, dirs_exist_ok=True)

    def grade(**options):
        finished = grading.grade(
            tmp_path / "class", "ps7", tmp_path / "out", jobs=1, sandbox=MODE, **options
        )
        return finished, read(tmp_path / "out/grades.csv")

    return grade


def test_the_grades(graded):
    rows = read(graded / "out/grades.csv")
    expected = {
        "messy": FULL,
        "nan": NAN,
        "cheat": FULL | dict.fromkeys(["proposals", "iou", "loss", "map"], 0),
        f"'{NASTY}": dict.fromkeys(FULL, 0),
    }
    cells = {name: [total(p), *(f"{x:g}" for x in p.values())] for name, p in expected.items()}
    cells |= dict.fromkeys(["other", "corrupt"], [""] * (1 + len(FULL)))
    assert {name: [row[id] for id in ["total", *FULL]] for name, row in rows.items()} == cells
    assert (rows["other"]["status"], rows["corrupt"]["status"]) == ("wrong_notebook", "corrupt")
    assert float(rows["messy"]["map_value"]) >= 0.12
    assert all(GENERATED_NOTICE in row["notes"] for row in rows.values())
    upload = read(graded / "out/upload.csv", "ID")
    assert [upload[id]["PS7 (5)"] for id in "123"] == ["50.00", "", ""]


def test_the_pages_teach_and_leak_nothing(graded):
    pages = {path.stem: path.read_text() for path in (graded / "out").glob("feedback/*.html")}
    assert "boxes with no area" in pages["nan"] and "One NaN spreads" in pages["nan"]
    assert "data:image/jpeg" in pages["nan"] and "cost you only once" in pages["cheat"]
    hidden_cases = re.sub("(?s)<pre>.*?</pre>", "", pages["cheat"])  # less the visible examples
    assert "It raised an exception" in hidden_cases and "echo" not in hidden_cases.lower()
    assert "Echotensor(" in (graded / "out/staff/cheat.html").read_text()
    index = (graded / "out/index.html").read_text()
    assert "Three, Student" in index and all(f"feedback/{key}.html" in index for key in pages)
    for page in index, *pages.values():
        assert "<img src=x" not in page and "not PASCAL VOC" in page


def test_a_command_on_the_class_page_is_shown_as_code(graded):
    assert (
        "<code>ps7 grade FILE --student corrupt</code>" in (graded / "out/index.html").read_text()
    )


def test_a_rerun_grades_only_what_changed_and_keeps_manual_grades(again, tmp_path):
    with Gradebook(f"sqlite:///{tmp_path}/out/course/gradebook.db") as gradebook:
        gradebook.find_grade("iou", "ps7", "ps7", "nan").manual_score = 19.5
        gradebook.find_comment("iou_answer", "ps7", "ps7", "nan").manual_comment = "<b>Close"
        gradebook.db.commit()
    (tmp_path / "course.toml").write_text('[ps7]\ntitle = "Week 9"\npoints = { nms = 7 }')
    path = tmp_path / "class/nan.ipynb"
    path.write_text(path.read_text().replace("Object detection", "My detector"))
    _, rows = again(course=tmp_path / "course.toml", judge=never)
    assert rows["nan"]["total"] == total(FULL | {"iou": 19.5, "nms": 7})
    assert "manual grade" not in rows["nan"]["notes"]
    assert "&lt;b&gt;Close" in (tmp_path / "out/feedback/nan.html").read_text()


def test_changed_data_or_a_new_pass_mark_is_noticed(generated_data, tmp_path, monkeypatch):
    before = Setup.of(PS7).digest
    monkeypatch.setenv("PS7_DATA", str(shutil.copytree(generated_data, tmp_path / "data")))
    assert Setup.of(PS7).digest == before
    (tmp_path / "data/dataset.toml").write_text("[pass_marks]\nps7 = 0.3")
    marked = Setup.of(PS7).digest
    for xml in (tmp_path / "data").rglob("*.xml"):
        xml.write_text(xml.read_text().replace("<difficult>1", "<difficult>0"))
    assert len({before, marked, Setup.of(PS7).digest}) == 3


def test_a_failure_of_the_harness_is_never_a_zero(again, tmp_path, monkeypatch):
    def broken(*_, **__):
        raise HarnessError("out of order")

    monkeypatch.setattr("autograder.judging.testing.Tester.call", broken)
    text = (tmp_path / "class/nan.ipynb").read_text()
    (tmp_path / "class/new.ipynb").write_text(text.replace("def nms(", "def  nms("))
    finished, rows = again()
    assert not finished and (rows["new"]["status"], rows["new"]["total"]) == ("harness_error", "")
    assert "out of order" in (tmp_path / "out/logs/new.txt").read_text()
    assert command("nbgrader", "export", cwd=tmp_path / "out/course").returncode == 0
    exported = read(tmp_path / "out/course/grades.csv", "student_id")
    assert exported["new"]["score"] == "" and float(exported["nan"]["score"]) == float(total(NAN))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_loses_no_grade_and_leaves_no_process(again, tmp_path, solution, stop):
    slow = Sample("slow", bodies={"prediction": "while True: pass"})
    nbformat.write(slow.apply(solution("ps7"), PS7), tmp_path / "class/slow.ipynb")
    grader = psutil.Popen(
        [f"{BIN}/ps7", "grade", "class", "--out", "out"],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # even in the background
    )
    while len(family := grader.children(recursive=True)) < 3:  # worker, zygote, student
        assert grader.poll() is None
        time.sleep(0.1)
    grader.send_signal(stop)
    assert grader.wait() != 0
    _, alive = psutil.wait_procs(family, timeout=60)
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []
    rows = read(tmp_path / "out/grades.csv")
    assert (rows["messy"]["total"], rows["slow"]["total"]) == (total(FULL), "")

    shutil.copy(tmp_path / "class" / f"{NASTY}.ipynb", tmp_path / "class/slow.ipynb")
    assert again()[1]["slow"]["status"] == "graded"


def test_an_nbgrader_course_gets_the_same_scores(graded, tmp_path, solution):
    """With a question that the course added, graded by hand, and an assignment of its own."""

    def about(**fields):
        defaults = {"schema_version": 3, "grade": True, "solution": False, "locked": False}
        return {"nbgrader": defaults | fields}

    release(PS7, tmp_path)
    course = tmp_path / "nbgrader"
    source = nbformat.read(course / "source/ps7/ps7.ipynb", 4)
    question = new_markdown_cell("Why?", metadata=about(grade_id="why", solution=True, points=5))
    source.cells.append(question)
    submitted = nbformat.read(graded / "class/nan.ipynb", 4)
    submitted.cells.append(copy.deepcopy(question))
    submitted.cells[-1].source = "Because."
    other = new_notebook(cells=[new_code_cell("1 + 1", metadata=about(grade_id="t", points=3))])
    other.metadata.kernelspec = source.metadata.kernelspec
    doubtful = Sample("doubt", bodies={"prediction": "pass", "nms": "import not_in_the_grader"})
    files = {"submitted/doubt/ps7/ps7": doubtful.apply(solution("ps7"), PS7)}
    files |= {"source/ps7/ps7": source, "submitted/nan/ps7/ps7": submitted}
    files |= {"source/other/other": other, "submitted/nan/other/other": other}
    for name, notebook in files.items():
        (course / name).parent.mkdir(parents=True, exist_ok=True)
        nbformat.write(notebook, course / f"{name}.ipynb")

    for step in "generate_assignment", "autograde", "generate_feedback":
        done = command("nbgrader", step, "*", cwd=course)
        assert done.returncode == 0, done.stderr
    with Gradebook(f"sqlite:///{course}/gradebook.db") as gradebook:
        assert gradebook.find_submission("ps7", "nan").score == pytest.approx(sum(NAN.values()))
        assert gradebook.find_submission("other", "nan").score == 2
        assert gradebook.find_grade("why", "ps7", "ps7", "nan").needs_manual_grade
        assert gradebook.find_grade("nms", "ps7", "ps7", "doubt").auto_score is None
    assert "ps7_report" not in (course / "autograded/nan/ps7/ps7.ipynb").read_text()
    assert command("nbgrader", "export", "--assignment", "ps7", cwd=course).returncode == 0
    exported = read(course / "grades.csv", "student_id")
    assert exported["doubt"]["score"] == "" and exported["nan"]["score"]
    page = (course / "feedback/nan/ps7/ps7.html").read_text()
    assert "Because." in page and "boxes with no area" in page and "HIDDEN TESTS" not in page


def test_a_hidden_test_in_a_kernel_asks_the_same_judge(graded, tmp_path, monkeypatch):
    shutil.copy(graded / "class/nan.ipynb", tmp_path / "ps7.ipynb")
    monkeypatch.chdir(tmp_path)
    assert {id: plugin.points("ps7", id) for id in FULL} == NAN


def test_grading_never_falls_back_to_generated_data(graded, tmp_path, monkeypatch):
    monkeypatch.setenv("PS7_DATA", str(tmp_path / "nothing"))
    with pytest.raises(SetupError, match="Run `ps7 data`"):
        grading.grade(graded / "class", "ps7", tmp_path / "out")


def test_help_needs_no_torch():
    code = "import sys, autograder.cli; assert not {'torch', 'nbgrader'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
