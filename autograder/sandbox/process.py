"""The grader's hold on one confined process: asking it something, and waiting within limits."""

import contextlib
import os
import select
import socket
import sys
import time
from typing import Any

import psutil

from autograder.sandbox import wire
from autograder.sandbox.sharing import Pickler

MAX_SCRATCH, MAX_FILES = 64 * 2**20, 500
TICK = 0.1  # seconds between looks at the process


class Stopped(Exception):
    """The process must be ended. The argument is "time", "files", "crash" or "ended"."""


class Process:
    def __init__(self, channel: socket.socket, pid: int, scratch: str):
        self.channel, self.child, self.scratch = channel, psutil.Process(pid), scratch
        self.received = bytearray()
        self.seconds = 0.0  # that the last reply took
        channel.settimeout(60)

    def send(self, message: Any, confined: bool = True) -> None:
        """If the process is not listening, `receive` finds out why."""
        with contextlib.suppress(ConnectionError, TimeoutError), self.channel.makefile("wb") as to:
            Pickler(to, confined).dump(message)

    def receive(self, seconds: float) -> Any:
        """The clock counts computing and sleeping, but not queueing for a core, so a busy machine
        fails nobody."""
        watched, looked, computed = [self.channel], time.monotonic(), self._cpu()
        self.seconds = 0.0
        while True:
            size = 8 + int.from_bytes(self.received[:8], "little")
            if size > wire.MAX_BYTES:
                raise Stopped("crash")
            if len(self.received) >= size:
                self.seconds += self._cpu() - computed
                data, self.received = bytes(self.received[8:size]), self.received[size:]
                try:
                    return wire.decode(data)
                except ValueError:
                    raise Stopped("crash") from None
            if select.select(watched, [], [], TICK if watched else 0.005)[0]:
                chunk = b""
                with contextlib.suppress(ConnectionError):
                    chunk = self.channel.recv(2**20)
                self.received += chunk
                watched = watched if chunk else []
            elif self.child.status() == psutil.STATUS_ZOMBIE:
                raise Stopped("ended")
            if time.monotonic() - looked >= TICK:
                looked, before, computed = time.monotonic(), computed, self._cpu()
                self.seconds += max(computed - before, TICK * self._asleep())
                if self.seconds > seconds:
                    raise Stopped("time")
                if overfull(self.scratch):
                    raise Stopped("files")

    def _cpu(self) -> float:
        with contextlib.suppress(psutil.ZombieProcess):
            return sum(self.child.cpu_times()[:2])
        return 0.0

    def _asleep(self) -> bool:
        """Whether no thread is at work. One that waits for another costs nothing."""
        with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError):
            ids = (
                [t.id for t in self.child.threads()]
                if sys.platform == "linux"
                else [self.child.pid]
            )
            states = {psutil.Process(id).status() for id in ids}
            return not states & {psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP}
        return False


def overfull(scratch: str) -> bool:
    size, count = 0, 0
    hidden: list[OSError] = []
    for folder, subfolders, files in os.walk(scratch, onerror=hidden.append):
        count += len(subfolders) + len(files)
        if count > MAX_FILES:
            return True
        for file in files:
            with contextlib.suppress(OSError):
                size += os.lstat(os.path.join(folder, file)).st_size
    return size > MAX_SCRATCH or any(isinstance(error, PermissionError) for error in hidden)
