"""What a student sees when a visible check fails."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from autograder.authoring.assignment import load
from detlab.checks import CheckFailed, Checks
from detlab.checks import examples as checks_module
from detlab.checks.gpu import moved
from detlab.ps7.checks import exercises, forward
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
    # In a thread: stopped inside `except`, Python 3.13 would chain that error to later tests'.
    with ThreadPoolExecutor() as thread:
        assert "still looping" in thread.submit(message, checks, "nms").result()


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


def test_the_summary_says_where_things_stand(notebook, capsys):
    checks = notebook(IOU + "\ndef nms(boxes, scores): return 0")
    with pytest.raises(CheckFailed, match="below the pass mark of 12%"):
        checks.pass_mark(0.05, 0.12)
    checks.summary()
    out = capsys.readouterr().out
    assert "✓ exercise 3 (iou) passes its 11 visible checks." in out
    assert "✗ exercise 5 (nms) fails on one box." in out and "(total_loss) is not defined" in out
    assert "✗ 5.0% mAP" in out and "Hidden tests follow" in out


def test_a_fault_in_iou_is_not_blamed_on_nms(notebook):
    checks = notebook("def iou(a, b): return 0\ndef nms(boxes, scores): return iou(boxes, boxes)")
    assert "calls exercise 3 (iou), which fails its own check" in message(checks, "nms")


def test_a_slip_gets_a_hint_about_the_slip(notebook):
    assert "that name spelled" in message(notebook("def iou(a, b): return F.relu(a)"), "iou")
    assert "end with `return`" in message(notebook("def iou(a, b): pass"), "iou")
    assert "axis of size 1" in message(
        notebook(
            IOU.replace("return shared /", "return (shared /").replace("12)", "12)).squeeze()")
        ),
        "iou",
    )


@pytest.fixture
def on_gpu(monkeypatch):
    """The checks take their second round for a GPU's. `on_gpu` lists the devices asked for."""
    devices = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(checks_module, "moved", lambda x, device: devices.append(device) or x)
    return devices


def failing_on_gpu(notebook, devices, error):
    line = f"if DEVICES[-1] != 'cpu': raise RuntimeError({error!r})"
    checks = notebook(IOU.replace("    a, b =", f"    {line}\n    a, b ="))
    checks.progress.namespace["DEVICES"] = devices
    return checks


def test_an_answer_that_trips_the_gpu_is_told_to_restart(notebook, on_gpu):
    checks = failing_on_gpu(notebook, on_gpu, "CUDA error: device-side assert triggered")
    text = message(checks, "iou")
    assert "out of range?" in text and "Restart session" in text


def test_a_gpu_that_other_code_broke_is_not_blamed_on_an_answer(
    notebook, on_gpu, monkeypatch, capsys
):
    def broken():
        raise RuntimeError("CUDA error: device-side assert triggered")

    monkeypatch.setattr(torch.cuda, "synchronize", broken)
    notebook(IOU).check("iou")
    tick, note = capsys.readouterr().out.splitlines()
    assert (
        tick.startswith("✓ exercise 3") and "only on the CPU" in note and "Restart session" in note
    )


def test_a_compiler_that_fails_is_not_blamed_on_an_answer(notebook, on_gpu, capsys):
    failing_on_gpu(notebook, on_gpu, "nvrtc: error: failed to open libnvrtc-builtins").check("iou")
    tick, note = capsys.readouterr().out.splitlines()
    assert tick.startswith("✓ exercise 3") and "no mistake of yours" in note


def test_lists_and_the_network_go_to_the_device():
    (level,) = moved({"levels": [torch.ones(1)]}, "meta")["levels"]
    assert level.is_meta

    class Network(torch.nn.Module):
        def __init__(self, *sizes):
            super().__init__()
            self.shift = torch.nn.Buffer(torch.ones(1))

        def forward(self, features):
            return self.net(features).device, self.shift.device

    assert set(forward(Network, torch.ones(1, 6, 1, 1, device="meta"), 1, 1)) == {level.device}
