"""The grader grades the code that the student ran, or says that it cannot."""

import random
import sys
import tomllib

import pytest
from IPython.core.interactiveshell import InteractiveShell
from judging import edited, notebook_of, report_on, setup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output
from traitlets.config import Config

from autograder.authoring.assignment import load
from autograder.judging import parsing, reading
from autograder.judging.judge import judge, judge_for
from autograder.judging.wording import as_text
from autograder.sandbox.code import replay
from autograder.submissions.answers import answers_in
from detlab.checks.examples import first_failure
from detlab.ps7.checks import exercises
from ps7_helpers import Matches

PS7 = load("ps7")
PROPOSALS = exercises(Matches)[1]
STUB = 'def generate_proposals(grid, offsets):\n    """Old."""\n    raise NotImplementedError()'
HEAD = "def generate_proposals(grid, offsets):\n"
BODY = """\
    middle = grid + offsets[..., :2]
    half = offsets[..., 2:] * offsets.new_tensor([grid.shape[1], grid.shape[0]]) / TWO
    return torch.cat([middle - half, middle + half], -1)
"""
NEEDS_TWO = HEAD + BODY
RIGHT, WRONG = NEEDS_TWO.replace("TWO", "2"), NEEDS_TWO.replace("TWO", "3")
CHECK = 'checks.check("proposals")'


def with_two(expression):
    return NEEDS_TWO.replace("TWO", expression)


def marks_of(*cells):
    (marks,) = report_on(notebook_of(*cells), ["proposals"]).marks
    return marks


def shown(text, count=1):
    return new_code_cell(CHECK, execution_count=count, outputs=[new_output("stream", text=text)])


def tick(checks=5, count=1):
    text = f"✓ exercise 2 (generate_proposals) passes its {checks} visible checks.\n"
    return shown(text, count)


@pytest.fixture(autouse=True)
def short_limits(monkeypatch):
    monkeypatch.setitem(reading.SECONDS, "statement", 0.4)


SURVIVORS = {
    "copies and stubs": [STUB, RIGHT, RIGHT, STUB, CHECK],
    "split in three": [HEAD + "    x = 3", "    x += 4", BODY.replace("TWO", "(x - 5)")],
    "split, then scratch": [HEAD, "\n    # rest\n" + BODY.replace("TWO", "2"), "   print(1 / 0)"],
    "helper below": [with_two("two()"), "def two():\n    return 2"],
    "helper put right": ["def two(): return 1", with_two("two()"), "def two(): return 2"],
    "helper's name reused": ["def two(): return 2", with_two("two()"), CHECK, "def two(x): pass"],
    "constant reused": ["TWO = 1", "TWO += 1", NEEDS_TWO, "TWO = 'scratch'", CHECK],
    "constant below": [NEEDS_TWO, "TWO = 2"],
    "table filled below": ["T = {}", with_two("T['x'][0]"), "T['x'] = []\nT['x'].append(2)", CHECK],
    "set by a call": ["T = {}", "T.setdefault('x', 2)", with_two("T['x']")],
    "through globals": ["def two(): return 2", with_two("globals()['two']()")],
    "cached helper": ["import functools\n@functools.cache\ndef two(): return 2", with_two("two()")],
    "one import of two fails": ["import no_such_module, math", with_two("math.isqrt(4)")],
    "star import": ["from math import *", with_two("isqrt(4)")],
    "torch's name reused": ["torch = 'oops'", "import torch", RIGHT],
    "torch's name reused below": [RIGHT, "torch = 'oops'"],
    "magics": [f"%%time\n!pip install x\n%matplotlib inline\nf = !ls\ntorch.cat?\n{RIGHT}"],
    "magics inside": ["%time TWO = 2", HEAD + "    !nvidia-smi\n    display(grid)\n" + BODY],
    "indented magic": [RIGHT, "  !nvidia-smi", "    %ls"],
    "file, imported late": [with_two("__import__('mine').TWO"), "%%writefile mine.py\nTWO = 2"],
    "file, run": [
        "%%file mine.py\nTWO = 1",
        "%%writefile -a mine.py\n\nTWO += 1",
        "%run mine.py",
        NEEDS_TWO,
    ],
    "answer in a file": [f"%%writefile mine.py\nimport torch\n{RIGHT}", "from mine import *"],
    "second version": [
        WRONG,
        RIGHT.replace("def gen", "def regen"),
        "generate_proposals = regenerate_proposals",
    ],
    "name reused": [
        RIGHT,
        "generate_proposals = 3",
        "from torchvision.ops import nms as generate_proposals",
    ],
    "experiment after the check": [RIGHT, CHECK, WRONG],
    "put right after the check": [WRONG, CHECK, RIGHT],
    "hang, exit and crash": [
        f"while True: pass\n{RIGHT}\nexit()",
        "import os; os._exit(0)",
        "%%bash\nls",
        "x = (",
    ],
    "torch's settings": ["torch.set_grad_enabled(False)", RIGHT, CHECK],
    "prose in the cell": [f"{RIGHT}\n\nthis is not Python"],
    "newer f-string": [HEAD + '    print(f"{len("x")}")\n' + BODY.replace("TWO", "2")],
    "annotations": ["from nope import Nope", RIGHT.replace("offsets):", "offsets: Nope) -> X:\r")],
    "turned into text": [new_markdown_cell(RIGHT, id="proposals_answer")],
    "huge scratch": [RIGHT, new_markdown_cell(WRONG), "x = '" + "x" * 300_000 + "'"],
    "library in a self-test": [f"{RIGHT}\nif True:\n    import torch, cv2\n    cv2.resize(1)"],
    "a branch that is unfinished": [
        HEAD + "    def later(): raise NotImplementedError\n" + BODY.replace("TWO", "2")
    ],
    "a function's name reused above": [
        "def two(): return 2",
        "two = two()\nint = 3",
        with_two("int(two())"),
    ],
    "named tuple": ["import typing\nclass S(typing.NamedTuple): x: int", with_two("S(2).x")],
    "class variable": [
        "import dataclasses as d\nfrom typing import ClassVar",
        "@d.dataclass\nclass S:\n  x: ClassVar = [2]",
        with_two("S.x[0]"),
    ],
    "own package": [
        "%%writefile kit/b.py\ndef two(): return 2",
        "from kit.b import two",
        with_two("two()"),
    ],
    "file extended": ["%%file m.py\nX = 1", "import m", "%%file -a m.py\n\nY = 2", with_two("m.Y")],
    "long notes": ["%%writefile notes.txt\n" + "word " * 6000, RIGHT],
    "old attempt as text": [RIGHT, new_markdown_cell(WRONG, id="proposals_answer")],
    "timed": ["TWO = %time 2", NEEDS_TWO, f"%%timeit\n{WRONG}", CHECK],
    "library only imported": [HEAD + "    import cv2\n" + BODY.replace("TWO", "2")],
}


@pytest.mark.parametrize("name", SURVIVORS)
def test_the_answer_survives(name):
    marks = marks_of(*SURVIVORS[name])
    assert (marks.share, marks.doubt) == (1, ""), marks.example


@pytest.mark.parametrize(
    "cells",
    [
        [RIGHT, WRONG],
        [RIGHT, WRONG, CHECK],
        [
            RIGHT,
            WRONG.replace("def gen", "def regen"),
            "generate_proposals = regenerate_proposals",
            CHECK,
        ],
        ["import nope", "while True: pass", "x = train.image(0)", WRONG, "generate_proposals = x"],
        [WRONG, tick(count=1), shown("✗ exercise 2 (generate_proposals) fails.", count=2)],
        [with_two("2").replace("-1)", "-1).detach()"), tick(checks=4)],  # the fifth check is newer
        [f"{WRONG}\nif True:\n    import torch, cv2\n    cv2.resize(1)", "from nope import *"],
        [with_two("int(3)"), CHECK, "int = train.x", "%run nope.py"],
        [WRONG, CHECK, "import cv2\n" + HEAD + "    return cv2.proposals()"],
    ],
    ids=[
        "lower",
        "lower, checked",
        "rebound",
        "scratch",
        "tick withdrawn",
        "an older tick",
        "self-test",
        "scratch below",
        "library below",
    ],
)
def test_a_wrong_answer_is_graded_without_doubt(cells):
    marks = marks_of(*cells)
    assert (
        0 <= marks.share < 1 and not marks.doubt and "generate_proposals fails on" in marks.example
    )


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["import nope", with_two("nope.TWO")], "`import nope` in cell 1, which imports something"),
        ([with_two("__import__('nope').TWO")], "imports a module that the grader lacks"),
        (["TWO = 2\nfor _ in iter(int, 1): TWO = 3", with_two("(TWO + _)")], "takes too long"),
        (["TWO = int(open('/content/two').read())", NEEDS_TWO], "needs a file"),
        (
            ["grid = make_grid(train_features)", with_two("2").replace("(grid,", "(_,")],
            "notebook's data",
        ),
        ([NEEDS_TWO, tick()], "The saved notebook shows generate_proposals passing"),
        ([STUB, tick()], "The saved notebook shows generate_proposals passing"),
    ],
    ids=["module", "late module", "slow", "file", "data", "deleted cell", "tick alone"],
)
def test_doubt_is_never_a_grade(cells, cause):
    marks = marks_of(*cells)
    assert cause in marks.doubt and marks.share == 0


def test_syntax_of_a_newer_python_is_run_or_reviewed():
    report = judge(setup(), answers_in(notebook_of(RIGHT.replace("(grid,", "[T](grid: T,"))))
    marks = report.marks[1]
    if sys.version_info >= (3, 12):
        assert (report.status, marks.share) == ("graded", 1)
    else:
        assert report.status == "needs_review" and "too new for the grader's Python" in marks.doubt


def test_a_function_of_a_newer_python_is_run_or_reviewed():
    marks = marks_of("import math", with_two("math.sumprod([1], [2])"))
    assert marks.share == 1 if sys.version_info >= (3, 12) else "Python 3.11 lacks" in marks.doubt


def test_a_cell_that_is_slow_to_parse_is_given_up(monkeypatch):
    monkeypatch.setattr(parsing, "SECONDS_A_CELL", 0.3)
    slow = "if True:\n" + "    !ls\n" * 490
    assert marks_of(slow, RIGHT).share == 1
    assert "too complex for the grader to read" in marks_of(slow + RIGHT).doubt


def test_the_report_says_which_definition_was_graded():
    report = report_on(notebook_of("import math", "x = 1", WRONG, "TWO = 2  # mine", NEEDS_TWO), [])
    assert "has 2 different definitions. The one in cell 5 was graded" in " ".join(report.notes)
    assert report.cells["proposals"] == NEEDS_TWO
    assert "TWO = 2  # mine" in report.code and "x = 1" not in report.code


def test_what_is_missing_is_named():
    report = report_on(
        notebook_of("x = 1\ndef iou(a, b):\n    return (7", STUB), ["iou", "proposals"]
    )
    assert (
        "iou has a syntax error in cell 1, line 3, `return (7`: '(' was never closed."
        in report.notes
    )
    assert "The notebook has no definition of total_loss." in report.notes
    assert as_text(report.marks[0], 15, None) == "✗ generate_proposals was left unfinished."
    assert not any(marks.doubt for marks in report.marks)


def test_a_method_may_be_written_outside_its_class():
    cell = next(s.text for s in PS7.solution if s.binds == ("PredictionNetwork",))
    stub = next(s.text for s in PS7.given if s.binds == ("PredictionNetwork",))
    other = cell.replace("class Pre", "class Other_Pre")
    attached = "PredictionNetwork.forward = Other_PredictionNetwork.forward"
    old_style = cell.replace(
        "super().__init__()", "super(PredictionNetwork, self).__init__(); self.s = nn.Sigmoid()"
    )
    old_style = old_style.replace(".sigmoid()", "; per_box = self.s(per_box)")
    extra = f"{cell}\n    def extra(self): raise NotImplementedError('later')"
    dropout = cell.replace("self.net(features)", "self.net(nn.Dropout()(features))")
    experiment = [cell, 'checks.check("prediction")', dropout]
    for cells in [stub, other, attached], [old_style], [extra], experiment:
        assert report_on(notebook_of(*cells), ["prediction"]).marks[0].share == 1


@pytest.mark.parametrize(
    ("cells", "status", "words"),
    [
        (["print('homework 3')"], "wrong_notebook", "none of the exercises"),
        (["print('iou')"], "wrong_notebook", "none of the exercises"),
        ([RIGHT, *["x = 1\n" * 30_000] * 6], "too_large", "over 1,000,000"),
        ([f"LABELS = {list(range(6000))}", with_two("LABELS[2]")], "too_large", "limit is 20,000"),
    ],
    ids=range(4),
)
def test_another_notebook_or_a_huge_answer_is_refused(cells, status, words):
    report = judge(setup(), answers_in(notebook_of(*cells)))
    assert (report.status, report.marks) == (status, []) and words in report.notes[0]


def test_the_shared_notebooks(shared, solution):
    lost = {
        "drops_at_equality": 4,
        "nan_between_two_flat_boxes": 2,
        "float_result_for_topk_0": 0.95,
    }
    for name, case in tomllib.loads((shared / "cases/notebooks.toml").read_text()).items():
        edits = {key: case.get(key) for key in ("exercise", "answer", "above", "below", "end")}
        (marks,) = report_on(edited(solution("ps7"), **edits), [case["exercise"]]).marks
        assert (marks.points(20), marks.doubt) == (20 - lost.get(name, 0), ""), name
        assert bool(marks.example) == (name in lost), name


# Messy notebooks, against IPython itself. Each version of the answer returns its own number when
# it is called with no grid, so the test can tell which one either side ended with.

SCRATCH = [
    "x = torch.rand(3)\nprint(x)",
    "!true",
    "  %pwd",
    "%%capture\nimport math\nprint(math.pi)",
    "import torch as t, os.path",
    "try:\n    import nope\nexcept ImportError:\n    nope = None",
    "for i in range(3):\n    half = middle = i",
    "def unused(grid):\n    return grid",
    "if __name__ == '__main__':\n    import torch\n    assert torch.ones(1)",
    "class Notes:\n    TWO = 5",
]
AFTER_THE_CHECK = [
    "TWO = None",
    "int = 5",
    "def two(): return 9",
    "torch = None",
    STUB,
    WRONG,
    "del generate_proposals",
]


def version(pick, number):
    """Cells that define an answer, right or wrong, in one of the ways that students do."""
    value, file = pick([2, 2, 3]), f"mine_{number}"
    above, expression = pick(
        [
            ([], f"int({value})"),
            ([f"TWO = {value}"], "TWO"),
            (["TWO = 0", f"%time TWO += {value}"], "TWO"),
            ([f"def two():\n    return {value}"], "two()"),
            ([f"two = lambda: {value}"], "two()"),
            (["T = {}", f"T.setdefault(0, {value})"], "T[0]"),
            ([f"exec('TWO = {value}')"], "TWO"),
            ([f"%%writefile {file}.py\nTWO = {value}", f"import {file}"], f"{file}.TWO"),
        ]
    )
    code = f"{HEAD}    if grid is None: return {number}\n{BODY.replace('TWO', expression)}"
    other = code.replace("generate_proposals", f"v{number}")
    return above + pick(
        [
            [code],
            [f"%%time\n{code}"],
            [f"@torch.enable_grad()\n{code}"],
            [other, f"generate_proposals = v{number}"],
            [f"import functools\n{other}\ngenerate_proposals = functools.partial(v{number})"],
            ["if True:\n" + "".join(f"    {line}\n" for line in code.splitlines())],
        ]
    )


@pytest.fixture
def ipython(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    config = Config({"HistoryManager": {"enabled": False}})
    yield InteractiveShell.instance(config=config, ipython_dir=str(tmp_path))
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("seed", range(20))
def test_the_grader_agrees_with_ipython(seed, ipython):
    pick = random.Random(seed).choice
    cells = ["import torch"]
    for number in range(10 * seed, 10 * seed + pick([1, 2, 3])):
        for cell in version(pick, number):
            cells += [cell, pick(SCRATCH)]
    for cell in cells:
        assert ipython.run_cell(cell).success, cell
    ran = ipython.user_ns["generate_proposals"](None, None)
    passes = first_failure(PROPOSALS, ipython.user_ns, []) is None

    cells += [CHECK, *(pick(AFTER_THE_CHECK) for _ in range(3) if passes)]
    assert (marks_of(*cells).share == 1) == passes
    _, findings = judge_for(setup()).read(answers_in(notebook_of(*cells)))
    assert replay(findings["proposals"].program)["generate_proposals"](None, None) == ran
