"""course.toml adapts an assignment without editing it."""

from dataclasses import replace

import pytest
from judging import setup

from autograder.authoring.assignment import load
from autograder.authoring.course import Course
from autograder.authoring.release import solution_notebook, source_notebook, student_notebook
from autograder.judging.judge import judge
from autograder.judging.setup import tests_digest as digest_of
from autograder.submissions.answers import answers_in
from detlab.files import SetupError


def ps7(text):
    return load("ps7", Course(f"[ps7]\n{text}"))


def text_of(notebook):
    return "\n".join(cell.source for cell in notebook.cells)


def test_a_title_a_note_and_points_regrade_nobody():
    adapted = ps7('title = "Homework 4"\nnote = "Due on Friday."\npoints = { iou = 12.5 }')
    text = text_of(student_notebook(source_notebook(adapted)))
    assert text.startswith("# Homework 4\n\nDue on Friday.\n\n") and "(12.5 points)" in text
    assert adapted.points["iou"] == 12.5 and digest_of(adapted) == digest_of(load("ps7"))


def test_an_exercise_handed_out_solved_and_a_result_left_out(solution):
    adapted = ps7('solved = ["iou"]\nleft_out = ["map"]')
    source = source_notebook(adapted)
    text = text_of(student_notebook(source))
    assert "top_left = torch.maximum" in text and text.count("# YOUR CODE HERE") == 4
    assert "pass_mark(" not in text and "### The result" not in text and "| result |" not in text
    assert list(adapted.points) == ["prediction", "proposals", "loss", "nms"]

    handed_in = solution_notebook(source)
    next(
        c for c in handed_in.cells if c.id == "iou_answer"
    ).source = "def iou(a, b):\n    raise NotImplementedError()"  # as it was handed out earlier
    report = judge(replace(setup(), course=adapted.course), answers_in(handed_in))
    assert [marks.share for marks in report.marks] == [1] * 4 and report.result is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('note = "Due {{due_date}}"', "has {{due_date}}, which nothing fills in"),
        ('left_out = ["iou"]', "later cells need its iou. List it in `solved`"),
        ('solved = ["map"]', "map has no code to hand out solved"),
        ('solved = "iou"', "must be a list"),
        ('solved = ["IoU"]', "'IoU', which is not one of prediction"),
        ('solved = ["iou"]\npoints = { iou = 3 }', "names 'iou' twice"),
        ("points = { iou = -1 }", "Give a number from 0"),
        ("points = { iou = nan }", "Give a number from 0"),
        ('due = "Friday"', "unknown key 'due'"),
        ("[ps8]", "'ps8', which is not an assignment"),
        ("title = Homework", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(SetupError, match=message):
        source_notebook(ps7(text))


def test_the_file_is_found_as_windows_saves_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Course.find() is None
    (tmp_path / "course.toml").write_bytes('[ps7]\r\ntitle = "Übung"\r\n'.encode("utf-8-sig"))
    assert load("ps7", Course.find()).title == "Übung"
    with pytest.raises(SetupError, match="other.toml cannot be read"):
        Course.find(tmp_path / "other.toml")
