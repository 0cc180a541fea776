"""What a student is told as cells run in IPython: out of order, after edits, after a restart."""

import re
import sys
import textwrap

import pytest
from IPython.core.interactiveshell import InteractiveShell
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from traitlets.config import Config

from autograder.authoring.signposts import add_signposts
from detlab.checks import examples

CELLS = {
    "setup": "",
    "imports": """
        import torch
        from detlab.checks import Checks, Example, Exercise
        PASS_MARK = 0.5
        one = Example("one", {"x": 1}, 2, "Twice?")
        checks = Checks(globals(), [Exercise("double", "double", [one])], [])
    """,
    "## 1. Data": None,
    "data": "rows = list(range(5))\nlabels = [2 * row for row in rows]",
    "## 2. Doubling": None,
    "answer": "def double(x):\n    return 2 * x",
    "check": 'checks.check("double")',
    "## 3. Training": None,
    "trainer": """
        def train(epochs):
            [double(row) for row in rows * epochs]
            return torch.nn.Linear(1, 1)
    """,
    "train": "EPOCHS = 1\nnetwork = train(EPOCHS)\nlosses = [1]",
    "## 4. Scoring (5 points)": None,
    "detect": "found = [double(row) for row in rows if network]",
    "result": "checks.pass_mark(float(found == labels), PASS_MARK)",
    "summary": "checks.summary()",
}
CODE = [name for name, source in CELLS.items() if source is not None]
TICK = "✓ 100.0% mAP reaches the pass mark of 50%."
FROM_TRAINING = "Run the cells from the section “3. Training” down to here."


class Notebook:
    def __init__(self, shell, capsys):
        self.shell, self.capsys = shell, capsys
        cells = {
            name: new_code_cell(textwrap.dedent(source).strip(), metadata={"tags": [name]})
            if source is not None
            else new_markdown_cell(name)
            for name, source in CELLS.items()
        }
        notebook = new_notebook(cells=list(cells.values()))
        add_signposts(notebook)
        self.cells = {name: cell.source for name, cell in zip(cells, notebook.cells, strict=True)}

    def run(self, *cells):
        """Run cells, by name or as new code, as far as *Run all* would. Returns what they show."""
        self.finished = all(
            self.shell.run_cell(self.cells.get(cell, cell), store_history=True).success
            for cell in cells
        )
        return "".join(self.capsys.readouterr())

    def edit(self, cell, old, new):
        assert old in self.cells[cell]
        self.cells[cell] = self.cells[cell].replace(old, new)
        return self.run(cell)


@pytest.fixture
def new(capsys, monkeypatch, tmp_path):
    """A notebook in which no cell has run."""
    monkeypatch.setattr(examples, "SECONDS", 0.1)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    config = Config({"HistoryManager": {"enabled": False}})
    yield Notebook(InteractiveShell.instance(config=config, colors="nocolor"), capsys)
    InteractiveShell.clear_instance()
    sys.modules.pop("helper", None)


@pytest.fixture
def done(new):
    """A notebook that has been run from the top."""
    shown = new.run(*CODE)
    assert shown.count(TICK) == 2 and "⚠" not in shown and "✗" not in shown
    return new


def is_current(notebook):
    shown = notebook.run("result", "summary")
    assert shown.count(TICK) == 2 or shown.count("⚠ 100.0% mAP is out of date") == 2
    return TICK in shown


@pytest.mark.parametrize(
    ("before", "factor", "change", "named"),
    [
        ("W = (2, 3)", "W[0]", "W = (2, 4)", "`W`"),
        ("W = {'a': 2}", "W['a']", "W['b'] = 1", "`W`"),
        ("W = {'a': 2}", "W['a']", "W.update(b=1)", "`W`"),
        ("W = [2]", "W[0]", "W.append(1)", "`W`"),
        ("W = torch.tensor([2, 3])", "int(W[0])", "W[1:].mul_(2);", "`W`"),
        ("class W: a = 2", "W.a", "W.b = 3", "`W`"),
        ("def two(): return 2", "two()", "def two(): return 1 + 1.0", "`two`"),
        ("K = 2\ntwo = lambda: K", "two()", "K = 2.0", "`K`"),
    ],
)
def test_whatever_an_answer_depends_on_makes_the_network_old(new, before, factor, change, named):
    new.run("setup", "imports", before)
    new.edit("answer", "2 *", f"{factor} *")
    new.run(*CODE)
    assert is_current(new)
    new.run(change)
    warning = f"⚠ Since `network` was computed, {named} has changed. {FROM_TRAINING}\n"
    assert new.run("detect") == warning and not is_current(new)
    assert "⚠" not in new.run("train", "detect") and is_current(new)


def test_a_file_of_the_students_own_counts_too(new):
    new.run("%%writefile helper.py\ndef two(): return 2", "import helper, importlib")
    new.cells["answer"] = "def double(x): return helper.two() * x"
    new.run(*CODE, "%%writefile helper.py\ndef two(): return 2.00", "importlib.reload(helper)")
    assert "`helper` has changed" in new.run("detect")


def test_an_edit_counts_but_a_comment_or_a_second_run_does_not(done):
    done.edit("answer", "2 * x", "2 * x  # twice")
    done.run("imports", "data", "trainer", "import torch, math", "x = 5", "rows[:2]", "")
    assert is_current(done)
    done.edit("answer", "2 * x", "x + x")
    assert f"exercise 1 (double) has changed. {FROM_TRAINING}" in done.run("summary")


@pytest.mark.parametrize("how", ["again", "longer", "timed", "captured", "in place"])
def test_the_old_result_gets_no_tick_after_retraining(done, how):
    train = done.cells["train"]
    done.run(
        {
            "again": train,
            "longer": train.replace("EPOCHS = 1", "EPOCHS = 2"),
            "timed": f"%%time\n{train}",
            "captured": f"%%capture\n{train}",
            "in place": "torch.nn.init.zeros_(network.weight)",
        }[how]
    )
    shown = done.run("result")
    assert "`network` has changed. Run the cells from the section “4. Scoring” down" in shown
    assert not is_current(done)
    done.run("detect")
    assert "out of date" in done.run("summary") and is_current(done)


def test_a_scratch_cell_that_takes_a_variable_is_noticed(done):
    assert done.run("network = torch.nn.Linear(2, 2)", "network.weight;") == ""
    overwritten = (
        f"⚠ Another cell has overwritten `network`: use another name there. {FROM_TRAINING}\n"
    )
    assert done.run("detect") == overwritten and not is_current(done)
    done.run("train", "detect")
    assert is_current(done)


def test_an_interrupt_takes_two_lines_stops_run_all_and_leaves_nothing_current(done):
    done.run("stop = []")
    done.edit("trainer", "    return", "    if stop: raise KeyboardInterrupt\n    return")
    done.run("train", "detect", "result", "stop.append(1)")
    first, second = done.run("train", "summary").strip().splitlines()
    assert first.startswith("✗ Interrupted in train, line 5") and not done.finished
    assert second == "Run this cell again before those below it."
    assert "The cell that sets `network` stopped early" in done.run("detect")
    assert not is_current(done)


@pytest.mark.parametrize("magic", ["", "%%time\n"])
@pytest.mark.parametrize("body", ["    return 2 * (x", "return 3 * x", "    y = 1\nreturn y"])
def test_no_tick_under_a_cell_with_a_syntax_error(done, magic, body):
    done.run(f"{magic}def double(x):\n{body}")
    shown = done.run("check", "summary")
    assert shown.count("✗ exercise 1 (double) was not checked") == 2 and "✓" not in shown
    assert "has a syntax error, so Python still has the version before it" in shown
    assert done.run("def double(x): return 2 * x\nchecks.check('double')").startswith("✓")


def test_no_tick_for_a_definition_that_an_error_kept_from_running(done):
    done.run("import nothing_like_it\ndef double(x): return 3 * x")
    assert "exercise 1 (double) stopped early" in done.run("check")


def test_scratch_work_that_fails_leaves_everything_current(done):
    for scratch in "import torch, nothing_like_it", "rows = 1 / 0", "network = (", "x = double(y)":
        done.run(scratch)
    assert is_current(done) and done.run("check").startswith("✓")


def test_no_tick_for_an_old_function_under_the_answers_name(done):
    assert "✓" in done.run("def mine(x): return x + x", "double = mine", "check")
    assert "`mine` has changed" in done.run("def mine(x): return x", "check")


@pytest.mark.parametrize("cell", CODE[1:])
def test_after_a_restart_every_cell_says_what_to_run(new, cell):
    shown = new.run(cell)
    assert "NameError" not in shown and len(shown.splitlines()) < 15 and not new.finished
    assert re.fullmatch("AssertionError: .*Set-up.*", shown.strip().splitlines()[-1])


def test_a_skipped_cell_is_named_by_the_first_section_to_run(new):
    assert new.run("setup", "imports", "answer", "result") == (
        "✗ This cell needs `found`, which is not set yet. "
        "Run the cells from the section “1. Data” down to here.\n"
    )
    assert "`train`, which is not set yet. Run the cells from the section “1." in new.run(
        "print(train, labels)"
    )
    assert FROM_TRAINING in new.run("data", "print(network)")
    assert "NameError" in new.run("print(netwrok)") and not new.finished


def test_run_all_reaches_the_summary_past_an_unfinished_exercise(new):
    new.cells["answer"] = "def double(x):\n    raise NotImplementedError()"
    shown = new.run(*CODE)
    assert new.finished and "Traceback" not in shown and "not measured yet" in shown
    assert "✗ This cell needs exercise 1 (double). Finish it, then run this cell again." in shown
    assert "needs `network`. First finish exercise 1 (double). Then run the cells from" in shown


def test_a_wrong_answer_warns_the_given_cells_but_not_the_students_own(done):
    done.edit("answer", "2 * x", "3 * x")
    assert "What follows may be wrong: exercise 1 (double) fails its check." in done.run("train")
    assert done.run("double(2);") == ""
    assert "below the pass mark of 50%. Start with exercise 1" in done.run("detect", "result")
    done.edit("answer", "3 * x", "x.nothing")
    shown = done.run("train")
    assert "AttributeError" in shown and "in double, line 4" in shown and "Traceback" not in shown


def test_a_cell_that_would_never_end_is_not_started(done):
    done.edit("answer", "return 2 * x", "while True: pass")
    shown = done.run("check", "train", "summary")
    assert "never end. First fix the loop in exercise 1 (double)" in shown and done.finished


@pytest.mark.parametrize("before", ["", "size = len(rows)"])
def test_an_answer_that_reads_the_data_is_told_that_the_grader_cannot(done, before):
    done.run(before)
    done.edit("answer", "2 * x", f"2 * x + 0 * {'size' if before else 'len(rows)'}")
    assert "depends on the notebook's variable `rows`. The grader runs" in done.run("check")


@pytest.mark.parametrize(
    "line", ["print(x)", "print(x, end='x' * 99)", "print(x, file=sys.stderr)"]
)
def test_a_print_in_an_answer_does_not_flood_a_cell(done, line):
    done.edit("answer", "    return", f"    import sys; {line}\n    return")
    shown = done.run("train(2000); print('the end')")
    assert len(shown.splitlines()) < 50 and len(shown) < 10_000 and "the end" in shown
    assert shown.count("is hidden. The last was from `double`") == 1
    assert len(done.run("for i in range(300): print(i)").splitlines()) == 300


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("CUDA error: device-side assert triggered", "Restart session"),
        ("nvrtc: error: failed to open libnvrtc-builtins.so.13.0", "no mistake of yours"),
        ("CUDA out of memory. Tried to allocate 2 GiB", "Restart session"),
    ],
)
def test_trouble_with_the_gpu_takes_one_line(done, error, advice):
    (line,) = done.run(f"raise RuntimeError({error!r})").splitlines()
    assert advice in line
