"""What student code cannot do. Each attempt is aimed at files and servers that the test sets up."""

import os
import socket
import textwrap
from pathlib import Path

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import autograder
from autograder.authoring.assignment import load
from autograder.judging.judge import Judge, Report, judge_for
from autograder.sandbox import confine, wire
from autograder.sandbox.client import Failed, mode
from autograder.sandbox.code import Sources
from autograder.submissions.answers import recover
from detlab.files import SetupError


def run(body, *arguments, seconds=10):
    source = "def f(x=None):\n    import os\n" + textwrap.indent(textwrap.dedent(body), "    ")
    sources = Sources({"f": [source]}, {})
    return judge_for("ps7").sandbox.run(sources, "f", [arguments], seconds, libraries=False)[0]


def cause(*arguments, **options):
    with pytest.raises(Failed) as failure:
        run(*arguments, **options)
    return str(failure.value)


def test_it_reads_no_secret(tmp_path, generated_data):
    (tmp_path / "gradebook.db").write_text("secret")
    folder = Path(autograder.__file__).parent
    secrets = [folder / "assignments/ps7/master.py", folder / "assignments/ps7/hidden.py"]
    secrets += [next(generated_data.rglob("*.xml")), tmp_path / "gradebook.db"]
    secrets += [Path(f"/proc/{os.getpid()}/environ"), judge_for("ps7").sandbox.folder / "request"]
    for path in secrets:
        assert cause("return open(x).read()", str(path)) == "PermissionError"
    assert cause("return os.listdir(x)", str(tmp_path)) == "PermissionError"
    assert cause("import autograder.assignments.ps7.hidden") == "ModuleNotFoundError"
    assert not {"PS7_DATA", "PYTEST_CURRENT_TEST"} & set(run("return list(os.environ)"))


def test_an_installed_copy_is_hidden_among_readable_libraries(tmp_path):
    for name in "site/torch/a.py", "site/autograder/master.py":
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    (tmp_path / "site/link").symlink_to(tmp_path / "site/autograder/master.py")
    rules = dict(confine.readable([tmp_path], {tmp_path / "site/autograder"}))
    assert [p for p, rights in rules.items() if rights & confine.READ_FILE] == [
        tmp_path / "site/torch"
    ]


@pytest.mark.parametrize(
    "attempt",
    [
        "open(x, 'w')",
        "open(x + '.new', 'w')",
        "os.remove(x)",
        "os.truncate(x, 0)",
        "os.open(x, os.O_RDONLY | os.O_TRUNC)",
        "os.chmod(x, 0o777)",
        "os.rename(x, 'mine')",
        "os.link(x, 'mine')",
    ],
)
def test_it_changes_no_file_outside_its_scratch_folder(tmp_path, attempt):
    victim = tmp_path / "grades.csv"
    victim.write_text("safe")
    before = victim.stat()
    assert cause(attempt, str(victim)) in ("PermissionError", "OSError")
    assert victim.stat() == before and list(tmp_path.iterdir()) == [victim]


def test_its_scratch_folder_works_and_is_new_each_time():
    assert run("open('a', 'w').write('1'); return open('a').read()") == "1"
    assert run("return os.listdir()") == []


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_it_has_no_network(kind):
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        if kind == socket.SOCK_STREAM:
            server.listen()
        connect = f"import socket; socket.socket(type={int(kind)}).connect(x)"
        assert cause(connect, server.getsockname()) == "OSError"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("while True:\n  try: 1 / 0\n  except: pass", "time"),
        ("import time; time.sleep(99)", "time"),
        ("while True: print('x' * 10**6)", "time"),
        ("os.closerange(0, 64)\nwhile True: pass", "time"),
        ("os._exit(0)", "crash"),
        ("import ctypes; ctypes.string_at(0)", "crash"),
        ("raise SystemExit", "SystemExit"),
        ("return bytearray(2**31)", "memory"),
        ("import torch; torch.ones(2**30)", "memory"),
        ("import torch; return torch.ones(2**24)", "crash"),
        ("import time\nfor i in range(600): open(str(i), 'w').close()\ntime.sleep(9)", "files"),
        ("os.fork()", "OSError"),
        ("import subprocess; subprocess.run('true')", "OSError"),
        ("os.kill(os.getppid(), 0)", "OSError"),
        ("import resource as r; r.setrlimit(r.RLIMIT_AS, (-1, -1))", "OSError"),
        ("import torch; torch.ops.torchvision.nms", "off limits"),
        ("try: __import__('torch' + 'vision').ops.nms()\nexcept Exception: pass", "off limits"),
        ("import sys; sys.meta_path.pop(0); import torchvision.ops", "PermissionError"),
    ],
)
def test_a_limit_ends_one_test_and_leaves_no_process(body, expected):
    assert cause(body, seconds=0.5 if expected == "time" else 10) == expected
    assert psutil.Process(judge_for("ps7").sandbox.zygote.pid).children() == []
    assert run("return 1") == 1


def test_noise_and_colab_cost_nothing():
    body = """
        import sys, threading, warnings, tqdm.auto, torchvision
        from google.colab import drive
        drive.mount("/content/drive")
        print("x" * 200_000_000); warnings.warn("hm"); list(tqdm.auto.trange(3))
        thread = threading.Thread(target=print); thread.start(); thread.join()
        return 1
    """
    assert run(body) == 1


def test_only_plain_values_come_back():
    body = """
        class Anything:
            def __eq__(self, other): return True
            def __reduce__(self): return os.abort, ()
        return Anything(), x.T
    """
    anything, tensor = run(body, torch.eye(2, 3))
    assert anything == "<other>" and type(tensor) is torch.Tensor and tensor.shape == (3, 2)


@given(st.data())
def test_a_forged_reply_is_a_value_or_an_error(data):
    reply = bytearray(wire.encode({"results": [torch.ones(2), 1.5]}))
    reply[data.draw(st.integers(0, len(reply) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert isinstance(wire.decode(bytes(reply)), dict)
    except ValueError as error:
        assert str(error) == "not a valid reply"


def test_with_no_sandbox_to_be_had_nothing_runs_unless_you_opt_out(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    with pytest.raises(SetupError, match="(?s)not running Linux.*Gradescope.*--no-sandbox"):
        mode()
    monkeypatch.setenv("PS7_SANDBOX", "none")
    assert mode() == "none"


def test_the_opt_out_still_judges_from_outside(monkeypatch, solution):
    monkeypatch.setenv("PS7_SANDBOX", "none")
    judge = Judge(load("ps7"))
    answers = recover(solution("ps7"), judge.assignment)
    assert judge.sandbox.mode == "none"
    assert judge.marks(judge.assignment.exercises[1], answers, Report()).share == 1
