"""The grader's side of the sandbox."""

import json
import os
import shutil
import signal
import site
import socket
import subprocess
import sys
import sysconfig
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from autograder.sandbox import confine
from autograder.sandbox.process import MAX_SCRATCH, Process, Stopped
from autograder.sandbox.workers import SelfCheck
from detlab.checks.rules import LIBRARIES
from detlab.files import SetupError

ROOT = Path(__file__).parents[2]
SYSTEM = ["/usr/lib", "/usr/lib64", "/lib", "/lib64", "/etc/ld.so.cache", "/dev/urandom"]
SYSTEM += ["/proc/cpuinfo", "/sys/devices/system/cpu", "/usr/share/fonts", "/usr/share/zoneinfo"]


class HarnessError(Exception):
    """The grader failed. That is never the student's fault, and never a zero."""


class Failed(Exception):
    """The student's code gave no result. Nothing that this holds is to be trusted."""

    def __init__(self, cause: str, traceback: str = "", answer: str = ""):
        super().__init__(cause)
        self.cause, self.traceback, self.answer = cause, traceback, answer


def chosen_mode(default: str = "kernel") -> str:
    """How student code is confined, as PS7_SANDBOX says."""
    chosen = os.environ.get("PS7_SANDBOX") or default
    if chosen not in ("kernel", "user", "none"):
        raise SetupError(f"PS7_SANDBOX is {chosen!r}. It may be kernel, user or none.")
    return chosen


def require_mode(mode: str) -> None:
    elsewhere = (
        "Grade in a container (docs/container.md), on a Linux machine, or on Gradescope (`ps7 "
        "gradescope`)."
    )
    if not hasattr(os, "fork"):
        raise SetupError(f"Grading does not run on Windows, even with --no-sandbox. {elsewhere}")
    if mode == "kernel" and (reason := confine.why_not()):
        raise SetupError(
            f"Nothing was graded: this machine cannot sandbox student code, because {reason}.\n"
            f"{elsewhere}\nOr opt out with --no-sandbox (for nbgrader, PS7_SANDBOX=none): "
            "students' code can then read and change all that you can."
        )


class Sandbox:
    """Student code here can import `files` and the installed libraries, and read nothing else.

    It has one process at a time. `start` puts one of workers.py's objects into a new one.
    """

    def __init__(
        self,
        mode: str,
        files: dict[str, bytes],
        preload: Sequence[str],
        off_limits: Sequence[str],
        secrets: Iterable[Path],
        variables: dict[str, str],
    ):
        require_mode(mode)
        self.mode = mode
        self.folder = Path(tempfile.mkdtemp(prefix="ps7-sandbox-")).resolve()
        library = self.folder / "library"
        for name, content in files.items():
            (library / name).parent.mkdir(parents=True, exist_ok=True)
            (library / name).write_bytes(content)
        if self.mode == "user":
            for path in [self.folder, *self.folder.rglob("*")]:
                path.chmod(0o755)

        # Not all of sys.path: an editable install puts whole checkouts on it.
        sites = [*site.getsitepackages(), str(Path(torch.__file__).parents[1])]
        sites += [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        python = [sysconfig.get_path("stdlib"), f"{sys.base_prefix}/lib", f"{sys.prefix}/lib"]
        roots = [Path(root).resolve() for root in [str(library), *sites, *python, *SYSTEM]]
        # Any installed copy of this project holds the solutions, and other labs' support code.
        places = [ROOT, *map(Path, sites)]
        places += [place for root in roots for place in root.glob("python3*/*-packages")]
        hidden = [place / name for place in places for name in ("autograder", "detlab")]
        settings = {
            "folder": str(self.folder),
            "mode": self.mode,
            "preload": list(preload),
            "max_file": MAX_SCRATCH,
            "off_limits": list(off_limits),
            "readable": [str(root) for root in dict.fromkeys(roots)],
            "hidden": [str(path.resolve()) for path in [*hidden, *secrets] if path.exists()],
        }
        (self.folder / "settings.json").write_text(json.dumps(settings))
        environment = variables | {
            "PYTHONPATH": os.pathsep.join(dict.fromkeys([str(library), *sites])),
            "PYTHONHASHSEED": "0",
            "PYTHONUTF8": "1",
            "PATH": os.defpath,
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
            "CUDA_VISIBLE_DEVICES": "",
            "MPLBACKEND": "Agg",
            "MPLCONFIGDIR": str(self.folder / "matplotlib"),
            "TQDM_DISABLE": "1",
            "TORCHDYNAMO_DISABLE": "1",  # torch.compile and torch.jit.script then change nothing
            "PYTORCH_JIT": "0",
            "TORCHINDUCTOR_CACHE_DIR": str(self.folder),
            "MALLOC_ARENA_MAX": "1",
            # Reuse freed tensors' memory, which is quicker than asking the kernel for each one.
            **dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(32 * 2**20)),
            **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
        }
        self.control, theirs = socket.socketpair()
        with theirs:
            self.zygote = subprocess.Popen(
                [sys.executable, "-S", "-P", "-B", "-m", "autograder.sandbox.zygote"],
                stdin=theirs.fileno(),
                env=environment,
                cwd=self.folder,
                process_group=0,  # Ctrl-C is for the grader; the zygote ends when its input does
            )
        self.close = weakref.finalize(self, self.control.close)
        self.process: Process | None = None

    def prove(self) -> None:
        """Student code must be able to import what it may, and unable to read what it may not."""
        canary = self.folder / "canary"
        canary.touch(0o600)
        canary.write_text("secret")
        self.start(SelfCheck)
        try:
            self.call("imports", ["colorsys", *LIBRARIES], seconds=120)
        except Failed as failure:
            raise SetupError(
                "The sandbox does not work here: code in it cannot import the libraries that an "
                f"answer may use ({failure.traceback.strip().rpartition(chr(10))[2] or failure}). "
                f"Install the project again, on a local Linux disk. It is now in {sys.prefix}. "
                "Under WSL, use a folder outside /mnt."
            ) from None
        if self.mode != "none" and self.call("can_read", str(canary), seconds=10):
            raise SetupError(
                f"The sandbox does not work here: code in it could read {canary}. Set TMPDIR to a "
                "folder on a local disk, outside Python's own folders."
            )

    def start(self, worker: type, *arguments: Any, libraries: bool = False) -> None:
        """With `libraries`, the packages that are off limits work."""
        self.stop()
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self.control, [b"%d" % libraries], [theirs.fileno()])
        self.process = Process(ours, *self._from_zygote())
        self.process.send((worker, arguments), confined=False)
        try:  # only trusted code has run so far, so any failure is our own
            fault = self.process.receive(120).get("fault")
        except Stopped:
            fault = "it ended or hung as it started, perhaps for lack of memory"
        if fault:
            raise HarnessError(f"A test could not be confined: {fault}")
        self._result(120)

    def call(self, method: str, *arguments: Any, seconds: float) -> Any:
        """Raises Failed. If the process had to be ended, `process` is then None."""
        assert self.process
        self.process.send((method, arguments))
        return self._result(seconds)

    def stop(self) -> int | None:
        """End the process, if there is one, and return its exit status."""
        if not self.process:
            return None
        process, self.process = self.process, None
        self.control.sendall(b".")
        status = self._from_zygote()
        process.channel.close()
        return status

    def _result(self, seconds: float) -> Any:
        assert self.process
        try:
            match self.process.receive(seconds):
                case {"result": result}:
                    return result
                case {"error": str(cause), "traceback": str(text), "answer": str(answer)}:
                    text = text.replace(f"{self.folder}/library/", "")[-4000:]
                    failure = Failed(cause[:100], text.encode(errors="replace").decode(), answer)
                case _:
                    raise Stopped("crash")
        except Stopped as stopped:
            failure, status = Failed(str(stopped)), self.stop()
            if failure.cause == "ended":
                if (
                    status == -signal.SIGKILL
                    and self.mode != "none"
                    and confine.system_call_filter()
                ):
                    # The process cannot send signals, even to itself.
                    raise HarnessError(
                        "Something killed a test, perhaps for lack of memory."
                    ) from None
                failure = Failed("time" if status == -signal.SIGPROF else "crash")
        if failure.cause in ("memory", "files"):
            self.stop()
        if shutil.disk_usage(self.folder).free < 2**20:
            raise HarnessError(
                f"The disk that holds {self.folder.parent} is full. Free some space."
            )
        raise failure

    def _from_zygote(self) -> Any:
        if not (line := self.control.recv(2**16)):
            raise HarnessError("The sandbox stopped, for a reason that it printed above.")
        return json.loads(line)
