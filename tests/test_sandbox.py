"""What student code cannot do. Each attempt is aimed at files and servers that the test sets up."""

import os
import socket
import subprocess
import sys
import sysconfig
import textwrap
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from judging import setup

import autograder
from autograder.judging.judge import Judge, judge_for
from autograder.sandbox import client, confine, wire
from autograder.sandbox.client import Failed, require_mode
from autograder.sandbox.code import Sources
from autograder.sandbox.sharing import share
from autograder.sandbox.statements import statements_of
from autograder.sandbox.workers import Training
from detlab.files import SetupError

in_the_kernel = pytest.mark.skipif(
    bool(confine.why_not()), reason=f"no sandbox: {confine.why_not()}"
)


def sandbox():
    return judge_for(setup()).sandbox


def run(body, *arguments, seconds=10):
    source = "def f(x=None):\n    import os\n" + textwrap.indent(textwrap.dedent(body), "    ")
    sandbox().start(Training, Sources({"f": statements_of(source, 1)}, {}), "f", arguments)
    try:
        return sandbox().call("attempt", seconds=seconds)
    finally:
        sandbox().stop()


def cause(*arguments, **options):
    with pytest.raises(Failed) as failure:
        run(*arguments, **options)
    return str(failure.value)


@in_the_kernel
def test_it_reads_no_secret(tmp_path, generated_data):
    (tmp_path / "gradebook.db").write_text("secret")
    folder = Path(autograder.__file__).parent
    secrets = [folder / "assignments/ps7/master.py", folder / "assignments/ps7/hidden.py"]
    secrets += [next(generated_data.rglob("*.xml")), tmp_path / "gradebook.db"]
    secrets += [Path(f"/proc/{os.getpid()}/environ"), sandbox().folder / "canary"]
    for path in secrets:
        assert cause("return open(x).read()", str(path)) == "PermissionError"
    assert cause("return os.listdir(x)", str(tmp_path)) == "PermissionError"
    assert cause("import autograder.assignments.ps7.hidden") == "ModuleNotFoundError"
    assert not {str(generated_data), os.environ["PYTEST_CURRENT_TEST"]} & set(
        run("return list(os.environ.values())")
    )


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
@in_the_kernel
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
@in_the_kernel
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
        ("exit()", "exit"),
        ("raise ValueError('CUDA or NVIDIA')", "ValueError"),
        ("import torch; torch.ones(1).cuda()", "device"),
        ("import torch; torch.ones(1, device='cuda')", "device"),
        ("open('a', 'wb').write(bytes(70 * 2**20))", "files"),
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
@in_the_kernel
def test_a_limit_ends_one_test_and_leaves_no_process(body, expected):
    assert cause(body, seconds=0.5 if expected == "time" else 10) == expected
    assert psutil.Process(sandbox().zygote.pid).children() == []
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
    with pytest.raises(SetupError, match="(?s)not running Linux.*container.*--no-sandbox"):
        require_mode("kernel")
    require_mode("none")


def test_work_in_a_thread_is_charged_once():
    body = """
        import threading, time
        def work():
            while time.thread_time() < 1.2: pass
        thread = threading.Thread(target=work); thread.start(); thread.join()
        return 1
    """
    assert run(body, seconds=2) == 1


def test_a_file_within_the_stated_limit_can_be_written():
    assert run("return open('a', 'wb').write(bytes(40 * 2**20))") == 40 * 2**20


@in_the_kernel
def test_a_sandbox_that_hides_the_libraries_is_refused(tmp_path):
    import einops

    with pytest.raises(SetupError, match="cannot import the libraries.*einops.*local Linux disk"):
        Judge(replace(setup(), secrets=(Path(einops.__file__).parent,)))


@in_the_kernel
def test_a_sandbox_that_hides_nothing_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("autograder.sandbox.client.SYSTEM", [*client.SYSTEM, str(tmp_path)])
    with pytest.raises(SetupError, match="could read .*canary"):
        Judge(setup())


@in_the_kernel
def test_real_grading_refuses_to_run_without_landlock(tmp_path):
    ps7 = Path(sysconfig.get_path("scripts"), "ps7")
    command = [sys.executable, Path(__file__).with_name("without_landlock.py"), ps7, "grade"]
    done = subprocess.run([*command, tmp_path, "--out", tmp_path / "out"], capture_output=True)
    assert done.returncode == 1 and b"its kernel has no Landlock" in done.stderr
    assert b"docs/container.md" in done.stderr and not (tmp_path / "out").exists()


def test_a_shared_input_that_student_code_changes_stays_the_same_for_the_next():
    large = torch.ones(2**23)
    share(large)
    assert [run("return float(x.add_(1)[0])", large) for _ in range(2)] == [2, 2]
    assert large.sum() == 2**23
