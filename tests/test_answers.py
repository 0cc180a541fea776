"""Recovering answers from notebooks as students really leave them."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from autograder.authoring.assignment import load
from autograder.sandbox.code import Code, Sources
from autograder.submissions.answers import recover
from autograder.submissions.notebook_file import Unreadable

PS7 = load("ps7")
STUB = next(s.source for s in PS7.given if s.binds == {"iou"})
ANSWER = "def iou(a, b):\n    return 7"


def recovered(*cells):
    cells = [new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    return recover(new_notebook(cells=cells), PS7)


def iou_of(answers):
    return Code(Sources({"iou": [s.source for s in answers.programs["iou"]]}, {})).iou


@pytest.mark.parametrize(
    "cells",
    [
        [ANSWER, ANSWER],
        [STUB, ANSWER, STUB],
        ["def iou(a, b):\n    x = 3", "    x += 4", "    return x"],
        ["def iou(a, b):", "\n    # rest\n    return 7", "   print(1 / 0)"],
        ["def iou(a, b):\n    return helper()", "def helper():\n    return 7"],
        ["def helper(): return 1", "def iou(a, b): return helper()", "def helper(): return 7"],
        ["N = 3", "N += 4", "def iou(a, b): return N", "N = 'scratch'"],
        ["def iou(a, b): return N", "N = 7"],
        ["T = {}\nT['x'] = []\nT['x'].append(7)", "def iou(a, b): return T['x'][0]"],
        ["import no_such_module, math", "def iou(a, b): return math.isqrt(49)"],
        ["from math import *", "def iou(a, b): return isqrt(49)"],
        [
            "try:\n import nope as m\nexcept ImportError:\n import math as m",
            "iou = lambda a, b: m.isqrt(49)",
        ],
        ["torch = 'oops'", "def iou(a, b): return int(torch.tensor(7))"],
        [f"%%time\n!pip install x\n%matplotlib inline\nfiles = !ls\ntorch.cat?\n{ANSWER}"],
        ["%time N = 7", "def iou(a, b):\n    !nvidia-smi\n    display(a)\n    return N"],
        [ANSWER, "iou = iou(1, 2)", "from torchvision.ops import box_iou as iou"],
        [f"{ANSWER}\nwhile True: pass\nraise SystemExit", "a = 1 / 0", "%%bash\nrm -r /", "x = ("],
        [f"{ANSWER}\n\nthis is not Python"],
        ['def iou(a, b):\n    print(f"{len("x")}")\n    return 7'],
        ["def iou(a: Unknown, b: List[int]) -> Nope:\r\n    return 7"],
        [new_markdown_cell(ANSWER, id="iou_answer")],
        [ANSWER, new_markdown_cell("def iou(a, b): return 0"), "x = '" + "x" * 300_000 + "'"],
    ],
)
def test_the_answer_survives(cells):
    answers = recovered(*cells)
    assert iou_of(answers)(1, 2) == 7
    assert not [note for note in answers.notes if "iou" in note]


def test_the_last_of_two_answers_is_graded_and_that_is_reported():
    answers = recovered("def iou(a, b): return 1", ANSWER, "def iou(a, b: return 2")
    assert iou_of(answers)(1, 2) == 7
    assert "iou has 3 different definitions. The last valid one, in cell 2" in " ".join(
        answers.notes
    )


def test_a_method_may_be_written_outside_its_class():
    stub = next(s.source for s in PS7.given if s.binds == {"PredictionNetwork"})
    answers = recovered(stub, "def f(self, x): return 7\nPredictionNetwork.forward = f")
    program = [s.source for s in answers.programs["PredictionNetwork"]]
    given = {"PredictionNetwork": ["from torch import nn", stub]}
    network = Code(Sources({"PredictionNetwork": program}, given)).PredictionNetwork(3, 2)
    assert network(torch.zeros(1)) == 7


def test_what_is_missing_is_named():
    answers = recovered("def iou(a, b)\n    return 7", "def nms(): pass")
    assert "syntax error" in answers.absent["iou"]
    assert "no definition of total_loss" in answers.absent["total_loss"]


def test_another_notebook_or_a_huge_answer_is_refused():
    with pytest.raises(Unreadable, match="none of the exercises"):
        recovered("print('homework 3')")
    with pytest.raises(Unreadable, match="over 1,000,000"):
        recovered(ANSWER, *["x = 1\n" * 30_000] * 6)
    with pytest.raises(Unreadable, match="limit is 20,000"):
        recovered(f"LABELS = {list(range(6000))}", "def iou(a, b): return LABELS")


FRAGMENTS = [
    "%%time\n",
    "!ls",
    "x = ",
    "(",
    ")",
    "\n",
    "    ",
    "def f():",
    "'''",
    "\0",
    "@",
    "?",
    "\\",
]


@given(
    st.lists(st.lists(st.sampled_from(FRAGMENTS)).map("".join) | st.text(), max_size=4),
    st.randoms(),
)
def test_no_other_cell_changes_an_answer(others, random):
    cells = [*others, ANSWER]
    random.shuffle(cells)
    assert iou_of(recovered(*cells))(1, 2) == 7
