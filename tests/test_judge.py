"""What each mistake costs, what the student is told, and whose fault a failure is."""

import pickle
import shutil
from dataclasses import replace

import pytest
import torch
from judging import edited, report_on, setup

from autograder.authoring.assignment import load
from autograder.cases import Student
from autograder.judging.judge import judge, judge_for
from autograder.judging.report import Report
from autograder.judging.testing import student_for
from autograder.judging.wording import as_html, as_text
from autograder.samples import Sample, fault
from autograder.submissions.answers import answers_in

PS7 = load("ps7")
RATIO = "    return shared /"


@pytest.fixture
def marks_of(solution):
    def marks_of(exercise, old, new, name="ps7"):
        notebook = fault("", exercise, old, new).apply(solution(name), load(name))
        return report_on(notebook, [exercise], name).marks[0]

    return marks_of


@pytest.fixture
def judged(solution):
    return lambda sample: judge(setup(), answers_in(sample.apply(solution("ps7"), PS7)))


@pytest.fixture
def cases(monkeypatch):
    """`cases(exercise, **changes)` changes that exercise's hidden cases for one test."""
    monkeypatch.setattr(judge_for(setup()), "solution_problems", {})

    def change(exercise, **changes):
        changed = [replace(c, **changes) if c.exercise == exercise else c for c in PS7.hidden.case]
        monkeypatch.setattr(PS7.hidden, "case", changed)

    return change


def failed(marks):
    return [verdict.what for verdict in marks.verdicts if verdict.problem]


def test_changing_an_input_on_any_call_is_charged_once(marks_of):
    marks = marks_of("iou", RATIO, f"    boxes1.clamp_(min=0)\n{RATIO}")
    assert failed(marks) == ["leaving the inputs as they were"]
    assert "It changed one of its inputs.\n−1 for leaving" in as_text(marks, 20, None)


def test_a_wrong_answer_is_not_accused_of_changing_its_inputs(marks_of):
    marks = marks_of("loss", "    return (", "    return 2 * (")
    assert marks.points(10) == 1 and as_text(marks, 10, None).count("wrong values") == 1


def test_an_answer_that_does_nothing_earns_nothing(marks_of):
    for constant in "None", "torch.tensor(0.0)":
        assert marks_of("loss", "    return (", f"    return {constant}\n    (").share == 0


def test_the_feedback_shows_the_students_own_line_and_nothing_hidden(marks_of):
    marks = marks_of("iou", RATIO, f"    raise ValueError('<b>', boxes1.shape)\n{RATIO}")
    page = as_html(marks, 20, None)
    assert "raise ValueError(&#39;&lt;b&gt;&#39;, boxes1.shape)" in page and "<b>" not in page
    assert "torch.Size([1, 4])" in page and "torch.Size([5, 4])" not in page
    evidence = marks.verdicts[0].evidence
    assert "torch.Size([5, 4])" in evidence["traceback"] and "iou(tensor(" in evidence["input"]


def test_staff_see_both_values_and_students_a_picture(marks_of):
    marks = marks_of("nms", "> iou_threshold", ">= iou_threshold")
    evidence = next(verdict.evidence for verdict in marks.verdicts if verdict.problem)
    assert (evidence["result"], evidence["expected"]) == ("[0]", "[0, 1]")
    assert "It kept too few boxes." in as_text(marks, 20, None) and marks.picture


def test_where_only_hidden_cases_fail_the_student_is_told_what_to_try(marks_of):
    marks = marks_of("nms", "[:topk]", "[:topk][: 3 if len(boxes) > 20 else None]")
    assert not marks.example and "passes the visible checks" in as_text(marks, 20, None)


def test_assign_may_break_ties_either_way_but_picks_only_k(marks_of):
    scatter = "torch.zeros_like(within).scatter(2, favourites, True)"
    too_many = marks_of(
        "assign", scatter, "(alignment >= alignment.gather(2, favourites[..., -1:]))", "modern"
    )
    assert "picked more than k" in as_text(too_many, 35, None)
    last_first = "len(points) - 1 - alignment.where(within, -1).flip(-1).topk"
    assert marks_of("assign", "alignment.where(within, -1).topk", last_first, "modern").share == 1


def test_a_loop_in_a_written_file_is_still_a_loop(solution):
    file = "%%writefile slow.py\ndef wait(boxes):\n    for _ in range(boxes.shape[-2]): pass"
    notebook = fault("", "iou", RATIO, f"    __import__('slow').wait(boxes1)\n{RATIO}").apply(
        solution("ps7"), PS7
    )
    (marks,) = report_on(edited(notebook, "iou", above=file), ["iou"]).marks
    assert failed(marks) == ["no Python loop over the boxes"]


def test_a_case_is_seeded_by_its_name_alone():
    def drawn(case):
        student_for(case, None, PS7)
        return torch.rand(1)

    first, second = PS7.hidden.case[:2]
    assert drawn(first) == drawn(replace(second, what=first.what)) != drawn(second)


def test_a_lost_final_result_names_the_answer_that_broke_it(judged):
    report = judged(fault("", "iou", RATIO, f"    assert boxes1.numel() < 3000\n{RATIO}"))
    assert [marks.share for marks in report.marks] == [1, 1, 1, 1, 1, 0]
    assert "it stopped in your iou" in as_text(report.marks[-1], 15, report.result)
    assert Report.from_json(report.to_json()) == pickle.loads(pickle.dumps(report)) == report


def test_code_that_always_hangs_is_not_trained(judged, cases, monkeypatch):
    cases("loss", seconds=0.3)
    monkeypatch.setattr(Student, "train_and_score", None)
    report = judged(Sample("", bodies={"loss": "while True: pass"}))
    assert [marks.share for marks in report.marks] == [1, 1, 1, 0, 1, 0]
    assert "your total_loss ran out of time on every input" in report.marks[-1].verdicts[0].problem


def test_a_slow_correct_answer_keeps_its_points(marks_of):
    slow = f"    if boxes1.shape[-2] in (0, 5): __import__('time').sleep(0.5)\n{RATIO}"
    assert marks_of("iou", RATIO, slow).share == 1


def test_a_pass_mark_that_the_solution_misses_costs_nobody(judged, cases, monkeypatch):
    nothing = {"image": [0], "boxes": [[0, 0, 1, 1]], "labels": [0], "scores": [1]}
    found = {name: torch.tensor(column) for name, column in nothing.items()}
    cases("map", test=lambda student: student.score(found, PS7.hidden.prepare()[1]))
    report = judged(Sample(""))
    assert report.status == "harness_error" and "solution itself misses" in report.notes[0]


def test_a_machine_that_is_too_slow_costs_nobody(judged, cases):
    cases("map", seconds=0.1)
    report = judged(Sample(""))
    assert report.status == "harness_error" and "This machine is too slow" in report.notes[0]


def test_a_test_that_the_solution_fails_costs_nobody(judged, cases):
    cases("prediction", test=lambda student: student.compare("iuo", ()))
    report = judged(Sample(""))
    assert report.status == "harness_error" and "own solution fails" in report.notes[0]


def test_a_full_disk_costs_nobody(solution, monkeypatch):
    judge_for(setup())
    usage = shutil.disk_usage(".")._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr("autograder.judging.judge._judge_of_process.cache_clear", lambda: None)
    notebook = edited(solution("ps7"), "iou", above="raise OSError(28, 'No space left on device')")
    report = judge(setup(), answers_in(notebook))
    assert report.status == "harness_error" and "is full" in report.notes[0]
