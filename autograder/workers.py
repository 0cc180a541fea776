"""Where judging runs by default: in processes on this machine."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager

import psutil

from autograder.judging.judge import check_machine
from autograder.judging.setup import Setup

MEMORY_PER_JOB = 1.5 * 2**30


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(cores, int(psutil.virtual_memory().available / MEMORY_PER_JOB)))


@contextmanager
def local_processes(setup: Setup, jobs: int) -> Iterator[Executor]:
    """Forked ones share torch and the data. Leaving the block ends them at once."""
    setup.assignment.prepare()
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(jobs, context, initializer=start_worker)
    try:
        for check in [pool.submit(check_machine, setup) for _ in range(jobs)]:
            check.result()
        yield pool
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown(cancel_futures=True)


def start_worker() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""

    def wait_for_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent, daemon=True).start()
