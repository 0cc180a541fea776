"""The grader's side of the sandbox."""

import json
import os
import site
import subprocess
import sys
import sysconfig
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from autograder.authoring.bundle import ROOT
from autograder.sandbox import confine, wire
from autograder.sandbox.code import Sources
from detlab.files import SetupError

SYSTEM = ["/usr/lib", "/usr/lib64", "/lib", "/lib64", "/etc/ld.so.cache", "/dev/urandom"]
SYSTEM += ["/proc/cpuinfo", "/sys/devices/system/cpu", "/usr/share/fonts", "/usr/share/zoneinfo"]


class HarnessError(Exception):
    """The grader failed. That is never the student's fault, and never a zero."""


class Failed(Exception):
    """The student's code gave no result. The argument is a word for why, and is not trusted."""


def mode() -> str:
    """How student code is confined: "kernel", unless PS7_SANDBOX says "user" or "none"."""
    chosen = os.environ.get("PS7_SANDBOX") or "kernel"
    if chosen not in ("kernel", "user", "none"):
        raise SetupError(f"PS7_SANDBOX is {chosen!r}. It may be kernel, user or none.")
    if not hasattr(os, "fork"):
        raise SetupError(
            "Grading does not run on Windows itself, even with --no-sandbox. Use WSL 2, a Linux "
            "machine, or Gradescope (`ps7 gradescope`)."
        )
    if chosen == "kernel" and (reason := confine.why_not()):
        raise SetupError(
            f"Nothing was graded: this machine cannot sandbox student code, because {reason}.\n"
            "You can grade on a Linux machine or virtual machine, or on Gradescope (`ps7 "
            "gradescope`).\nOr opt out with --no-sandbox (for nbgrader, PS7_SANDBOX=none): "
            "students' code can then read and change all that you can."
        )
    return chosen


class Sandbox:
    """Student code here can import `files` and the installed libraries, and read nothing else."""

    def __init__(
        self,
        files: dict[str, bytes],
        probes: str,
        off_limits: Sequence[str],
        secrets: Iterable[Path],
    ):
        self.mode = mode()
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
            "probes": probes,
            "off_limits": list(off_limits),
            "readable": [str(root) for root in dict.fromkeys(roots)],
            "hidden": [str(path.resolve()) for path in [*hidden, *secrets] if path.exists()],
        }
        environment = {
            "PYTHONPATH": os.pathsep.join(dict.fromkeys([str(library), *sites])),
            "PYTHONHASHSEED": "0",
            "PYTHONUTF8": "1",
            "PATH": os.defpath,
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
            "CUDA_VISIBLE_DEVICES": "",
            "MPLBACKEND": "Agg",
            "TQDM_DISABLE": "1",
            "TORCHDYNAMO_DISABLE": "1",  # torch.compile and torch.jit.script then change nothing
            "PYTORCH_JIT": "0",
            "TORCHINDUCTOR_CACHE_DIR": str(self.folder),
            "MALLOC_ARENA_MAX": "1",
            # Reuse freed tensors' memory, which is quicker than asking the kernel for each one.
            **dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(32 * 2**20)),
            **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
        }
        self.zygote = subprocess.Popen(
            [sys.executable, "-S", "-P", "-B", "-m", "autograder.sandbox.zygote"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
            cwd=self.folder,
            process_group=0,  # Ctrl-C is for the grader; the zygote ends when its input does
        )
        assert self.zygote.stdin
        weakref.finalize(self, self.zygote.stdin.close)
        self.ready = False
        self._send(settings)

    def run(
        self, sources: Sources, probe: Any, trials: Sequence[tuple], seconds: float, libraries: bool
    ) -> list[Any]:
        """One result for each trial, from a new confined process."""
        self.ready = self.ready or self._receive() == "ready"
        request, reply = self.folder / "request", self.folder / "reply"
        try:
            torch.save((sources, probe, list(trials)), request)  # a pickle only ever goes in
            self._send({"seconds": seconds, "libraries": libraries})
            outcome = self._receive()
            if outcome.startswith("fault: "):
                raise HarnessError(outcome.removeprefix("fault: "))
            if outcome in ("time", "files"):
                raise Failed(outcome)
            data = reply.read_bytes()
        finally:
            request.unlink(missing_ok=True)
            reply.unlink(missing_ok=True)
        try:
            message = wire.decode(data)
        except ValueError:
            raise Failed("crash") from None
        match message:
            case {"results": list(results)} if len(results) == len(trials):
                return results
            case {"error": str(cause)}:
                raise Failed(cause)
        raise Failed("crash")

    def _send(self, message: Any) -> None:
        print(json.dumps(message), file=self.zygote.stdin, flush=True)

    def _receive(self) -> str:
        assert self.zygote.stdout
        if not (line := self.zygote.stdout.readline()):
            raise HarnessError("the sandbox stopped, for a reason that it printed above")
        return json.loads(line)
