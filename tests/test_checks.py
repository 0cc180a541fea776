"""What a student sees when a visible check fails."""

import textwrap

import pytest
import torch

from autograder.authoring.assignment import load
from detlab.checks import CheckFailed, Checks
from detlab.checks import examples as checks_module
from detlab.ps7.checks import exercises
from ps7_helpers import Matches

IOU = next(cell.source for cell in load("ps7").master().cells if cell.id == "iou_answer")


@pytest.fixture
def notebook(monkeypatch):
    """`notebook(code)` runs a cell, and returns the notebook's `checks`."""
    monkeypatch.setattr(checks_module, "SECONDS", 0.2)
    namespace = {"__name__": "__main__", "torch": torch, "Tensor": torch.Tensor}
    checks = Checks(namespace, exercises(Matches), ["torchvision"])

    def run(code):
        exec(textwrap.dedent(code), namespace)
        return checks

    return run


def message(checks, id):
    with pytest.raises(CheckFailed) as failure:
        checks.check(id)
    (text,) = failure.value._render_traceback_()
    return text


def test_a_failure_shows_the_input_both_values_a_hint_and_a_picture(notebook, monkeypatch):
    shown = []
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: shown.append(1))
    text = message(notebook(IOU.replace(".clamp(min=0)", "")), "iou")
    assert "exercise 3 (iou) fails on two boxes that do not touch" in text
    assert "boxes2 = [[3, 3, 5, 5]]" in text
    assert "Got:      [[0.14286]]\nExpected: [[0]]" in text
    assert "both negative?" in text and shown == [1]


def test_a_well_known_wrong_value_gets_its_own_hint(notebook):
    assert "how often is the shared" in message(notebook(IOU.replace(" - shared)", ")")), "iou")


@pytest.mark.parametrize(
    "body",
    ["while True:\n  pass", "while True:\n  try:\n   len(boxes) / 0\n  except:\n   continue"],
)
def test_an_endless_loop_is_stopped(notebook, body):
    checks = notebook(f"def nms(boxes, scores):\n {body}")
    assert "still looping" in message(checks, "nms")
    with pytest.raises(CheckFailed, match="Fix exercise 5"):
        checks.require("nms")


def test_later_cells_ask_for_an_unfinished_exercise(notebook):
    checks = notebook("def iou(a, b):\n raise NotImplementedError()")
    with pytest.raises(CheckFailed, match="Finish exercise 3 .iou. first"):
        checks.require("iou")
    with pytest.raises(CheckFailed, match="has `network =`"):
        notebook(IOU).require("iou", made="network")


@pytest.mark.parametrize(
    "line",
    [
        "boxes1 = boxes1.cuda().cpu()",
        "boxes1 = boxes1.to('cuda:0' if torch.cuda.is_available() else 'cpu')",
        "boxes1 = boxes1.to(device)",
        "boxes1 = move(boxes1)",
    ],
)
def test_naming_a_device_is_caught_even_where_it_would_work(notebook, line):
    notebook("device = torch.device('cpu')\ndef move(x): return x.to(device)")
    code = IOU.replace("    a, b =", f"    {line}\n    a, b =")
    assert "names a device" in message(notebook(code), "iou")


def test_a_redefinition_counts_at_once_and_makes_the_model_stale(notebook, capsys):
    checks = notebook("EPS = 1e-12\n" + IOU.replace("1e-12", "EPS"))
    checks.made("network", "iou")
    notebook("\n\n# only a comment\n" + IOU.replace("1e-12", "EPS")).require(made="network")
    assert capsys.readouterr().out == ""
    notebook("EPS = 1e-10").require("iou", made="network")
    assert "`network` is stale: you have since changed exercise 3" in capsys.readouterr().out


def test_the_summary_says_where_things_stand(notebook, capsys):
    checks = notebook(IOU + "\ndef nms(boxes, scores): return 0")
    with pytest.raises(CheckFailed, match="below the pass mark of 12%"):
        checks.pass_mark(0.05, 0.12)
    checks.summary()
    out = capsys.readouterr().out
    assert "✓ exercise 3" in out and "(nms) fails" in out and "(total_loss) is unfinished" in out
    assert "✗ 5.0% mAP" in out and "Hidden tests follow" in out


def test_a_fault_in_iou_is_not_blamed_on_nms(notebook):
    checks = notebook("def iou(a, b): return 0\ndef nms(boxes, scores): return iou(boxes, boxes)")
    assert "calls exercise 3 (iou), which fails its own check" in message(checks, "nms")


def test_a_slip_gets_a_hint_about_the_slip(notebook):
    assert "each name in it" in message(notebook("def iou(a, b): return F.relu(a)"), "iou")
    assert "end with `return`" in message(notebook("def iou(a, b): pass"), "iou")
    assert "axis of size 1" in message(
        notebook(
            IOU.replace("return shared /", "return (shared /").replace("12)", "12)).squeeze()")
        ),
        "iou",
    )
