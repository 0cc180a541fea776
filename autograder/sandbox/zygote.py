"""The process that imports torch once, then forks a confined child whenever the grader asks.

It starts with an empty environment, and never runs or even reads student code itself, so a child
inherits no secret and nothing of another student's. Each child gets its own socket to the grader.
"""

import contextlib
import errno
import gc
import importlib
import json
import os
import pickle
import resource
import shutil
import signal
import site
import socket
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import psutil
import torch

from autograder.sandbox import confine, placeholders, sharing, wire, workers  # noqa: F401 (loaded once)
from detlab.checks.rules import OffLimits
from detlab.files import SetupError

MEMORY = 2**30  # bytes that a child may add to what the zygote and its first inputs take


class Zygote:
    def __init__(self, settings: dict[str, Any]):
        self.folder = Path(settings["folder"])
        self.mode, self.off_limits = settings["mode"], settings["off_limits"]
        self.max_file = settings["max_file"]
        torch.set_num_threads(1)
        site.setquit()  # exit() and quit(), as in a notebook
        torch.optim.AdamW([torch.zeros(1)])  # an optimiser's first use imports a great deal
        with placeholders.refusing(self.off_limits):
            for module in settings["preload"]:
                with contextlib.suppress(ImportError):  # then each child imports it for itself
                    importlib.import_module(module)

        self.filter = None if self.mode == "none" else confine.system_call_filter()
        paths, hidden = list(map(Path, settings["readable"])), set(map(Path, settings["hidden"]))
        sites = [Path(entry).resolve() for entry in sys.path]
        self.hidden, self.sites = hidden, list(filter(Path.exists, sites))
        libraries = {site / name for site in sites for name in self.off_limits}
        self.rules = {
            True: list(confine.readable(paths, hidden)),
            False: list(confine.readable(paths, hidden | set(filter(Path.exists, libraries)))),
        }

    def serve(self, grader: socket.socket) -> None:
        """One child at a time: the grader sends a socket for it, and later a byte to end it."""
        gc.freeze()  # a collection in a child would copy every page that holds one of our objects
        while True:
            libraries, channels, _, _ = socket.recv_fds(grader, 1, 1)
            if not channels:
                return
            with tempfile.TemporaryDirectory(
                dir=self.folder, ignore_cleanup_errors=True
            ) as scratch:
                if (pid := os.fork()) == 0:
                    self.child(Path(scratch), libraries == b"1", channels[0])
                os.close(channels[0])
                try:
                    os.setpgid(pid, pid)
                    grader.sendall(json.dumps([pid, scratch]).encode() + b"\n")
                    grader.recv(1)
                finally:
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.killpg(pid, signal.SIGKILL)
                    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            grader.sendall(b"%d\n" % status)

    def child(self, scratch: Path, libraries: bool, channel: int) -> NoReturn:
        try:
            requests, replies = open(channel, "rb"), open(os.dup(channel), "wb")  # noqa: SIM115
            try:
                placeholders.install([] if libraries else self.off_limits)
                kind, arguments = pickle.load(requests)  # a pickle only ever goes in
                self.confine(scratch, libraries)
            except BaseException:
                reply(replies, {"fault": traceback.format_exc()})
                raise
            reply(replies, {})  # the last reply that no student code can have forged
            worker = None
            while True:
                try:
                    if worker is None:
                        worker, result = kind(*arguments), None
                    else:
                        method, arguments = pickle.load(requests)
                        result = getattr(worker, method)(*arguments)
                    reply(replies, {"result": result})
                except BaseException as error:
                    reply(replies, describe(error))
        finally:
            os._exit(0)

    def confine(self, scratch: Path, libraries: bool) -> None:
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in 0, 1, 2:  # output goes nowhere, and the zygote's own socket is closed
            os.dup2(nothing, stream)
        os.chdir(scratch)
        sys.path.append(str(scratch))  # for the files that a notebook writes
        os.environ.update(dict.fromkeys(["HOME", "TMPDIR", "MPLCONFIGDIR"], str(scratch)))
        tempfile.tempdir = str(scratch)

        limits = {resource.RLIMIT_FSIZE: self.max_file, resource.RLIMIT_NOFILE: 64}
        limits[resource.RLIMIT_CORE] = 0
        if sys.platform == "linux":  # macOS does not enforce it
            limits[resource.RLIMIT_AS] = psutil.Process().memory_info().vms + MEMORY
        if self.mode == "user" and not self.filter:
            limits[resource.RLIMIT_NPROC] = 1
        if self.mode == "kernel":
            confine.restrict_files(self.rules[libraries], scratch)
        elif self.mode == "user":
            confine.become("nobody")
            confine.check_permissions(self.sites, self.hidden)
        for kind, limit in limits.items():
            resource.setrlimit(kind, (limit, limit))
        confine.die_with_parent()
        if self.filter:
            self.filter.load()


def reply(channel: BinaryIO, message: dict[str, Any]) -> None:
    data = wire.encode(message)
    channel.write(len(data).to_bytes(8, "little"))
    channel.write(data)
    channel.flush()


def describe(error: BaseException) -> dict[str, str]:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if "/sandbox/" not in frame.filename]
    text = "".join(report.format())[-4000:]
    return {"error": cause(error), "traceback": text, "answer": getattr(error, "answer", "")}


def cause(error: BaseException) -> str:
    """Told from where the error arose and its class, not from words that anyone might raise."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    text = str(error)
    if isinstance(error, MemoryError) or "DefaultCPUAllocator: can't allocate" in text:
        return "memory"
    if str(frames[-1].f_globals.get("__name__")).startswith("torch.cuda"):
        return "device"
    if isinstance(error, NotImplementedError) and not text:
        return "unfinished"
    if "_OpNamespace' 'torchvision" in text or isinstance(error, OffLimits):
        return "off limits"
    if isinstance(error, OSError) and error.errno == errno.EFBIG:
        return "files"
    if isinstance(error, SetupError):
        return "SetupError"
    return "exit" if isinstance(error, SystemExit) else type(error).__name__


if __name__ == "__main__":
    settings = json.loads(Path("settings.json").read_text())
    try:
        with contextlib.suppress(ConnectionError):  # the grader was killed
            Zygote(settings).serve(socket.socket(fileno=0))
    except Exception:
        traceback.print_exc()
    finally:
        shutil.rmtree(settings["folder"], ignore_errors=True)
    os._exit(0)  # sooner than torch can shut down
