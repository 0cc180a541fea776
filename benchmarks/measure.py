"""Time a command as a user would run it."""

import contextlib
import os
import subprocess
import sysconfig
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from detlab.voc.dataset import data_folder


@dataclass
class Cost:
    seconds: float = 0
    total: float = 0  # peak GB of the command and all its children, shared pages counted once
    parent: float = 0  # peak GB resident in the command's own process

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, peak {self.total:.2f} GB in all, {self.parent:.2f} GB parent"


def measure(*words: object, cwd: Path | None = None, cache: Path | None = None) -> Cost:
    scripts = sysconfig.get_path("scripts")
    environment = os.environ | {"PS7_DATA": str(data_folder())}
    environment["PATH"] = scripts + os.pathsep + environment["PATH"]
    environment |= {"PS7_CACHE": str(cache)} if cache else {}
    cost, start = Cost(), time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(
            list(map(str, words)), cwd=cwd, env=environment, stdout=log, stderr=log
        )
        while True:  # reading the memory takes a core for a moment, so long runs do it seldom
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                status = process.wait(1 if time.perf_counter() - start < 30 else 5)
                break
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                cost.total = max(cost.total, sum(p.memory_full_info().pss for p in family) / 1e9)
                cost.parent = max(cost.parent, process.memory_info().rss / 1e9)
        cost.seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            raise SystemExit(f"{words} failed:\n{log.read()[-3000:]}")
    return cost
