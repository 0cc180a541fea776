"""Judging on a Dask cluster. Dask schedules the work, and repeats what a dead worker had.

Every worker, also one that joins later, first shows that it would grade as this machine does. It
then offers one unit of a resource that each job needs, so no other worker ever gets a job.
"""

import asyncio
import ipaddress
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from autograder.judging.judge import check_machine
from autograder.judging.setup import Setup
from autograder.sandbox.client import require_mode
from detlab.files import SetupError

try:
    from distributed import Client, Security, Status, Worker, WorkerPlugin
except ModuleNotFoundError:
    raise SetupError(
        "--scheduler needs Dask. Run `pip install '.[cluster]'` in the project's folder."
    ) from None

JOBS = 1000  # by default, enough work is handed over to keep this many workers busy
NEEDS_TLS = (
    "Anyone who can reach an open Dask port can run code as you. Start the scheduler and its "
    "workers with TLS (docs/cluster.md), or with --host 127.0.0.1."
)
WHAT_DIFFERS = (
    "It has other tests. Install the same version of the project there.",
    "It has other data, or another pass mark. Give it the same data as this machine has.",
)


def is_safe(address: str) -> bool:
    """Whether it has TLS, or is on loopback."""
    with suppress(ValueError):
        url = urlsplit(address if "://" in address else f"tcp://{address}")
        if url.scheme == "tls" or url.hostname == "localhost":
            return True
        return ipaddress.ip_address(url.hostname or "").is_loopback
    return False


def require_safe(address: str) -> None:
    if not is_safe(address):
        raise SetupError(f"The scheduler is at {address}, without TLS. {NEEDS_TLS}")


def why_refused(setup: Setup, address: str) -> str:
    """Runs on a worker. An empty text admits it."""
    if not is_safe(address):
        return f"It listens at {address}, without TLS. {NEEDS_TLS}"
    try:
        require_mode(setup.sandbox)
        own = Setup.of(setup.assignment, setup.sandbox).digest
        for what, theirs, ours in zip(
            WHAT_DIFFERS, setup.digest.split("-"), own.split("-"), strict=True
        ):
            if theirs != ours:
                return what
        setup.assignment.prepare()
        check_machine(setup)
    except Exception as error:
        return str(error).partition("\n")[0].removeprefix("Nothing was graded: ")
    return ""


class Admission(WorkerPlugin):
    def __init__(self, wanted: Setup):
        self.wanted, self.name = wanted, f"ps7-{uuid.uuid4().hex}"

    async def setup(self, worker: Worker) -> None:
        if reason := await asyncio.to_thread(why_refused, self.wanted, worker.address):
            worker.log_event(self.name, f"The worker {worker.name} was refused. {reason}")
        else:
            await worker.set_resources(**{self.name: 1})
            # The scheduler looks at its waiting jobs again only when a worker starts running.
            worker.status = Status.paused
            worker.status = Status.running


def connect(address: str) -> Client:
    """Certificates come from Dask's own configuration."""
    require_safe(address)
    try:
        security = Security(require_encryption=True) if address.startswith("tls://") else None
        return Client(address, security=security, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise SetupError(
            f"The Dask scheduler at {address} cannot be reached ({error.__cause__ or error}). "
            "Check that it is running, and for TLS the certificates in Dask's configuration."
        ) from None


@contextmanager
def on_cluster(address: str, setup: Setup, jobs: int = 0) -> Iterator[Executor]:
    with connect(address) as client:
        require_safe(client.scheduler_info()["address"])  # it may listen on the network too
        admission = Admission(setup)
        client.subscribe_topic(admission.name, lambda event: print(event[1], file=sys.stderr))
        if not client.nthreads():
            print("The cluster has no worker yet. Waiting for one...", file=sys.stderr)
            client.wait_for_workers(1)
        try:
            client.register_plugin(admission)
        except Exception as error:
            raise SetupError(
                f"The cluster cannot run the grader ({error}). Install the same version of the "
                "project for the scheduler and for every worker."
            ) from None
        try:
            workers = client.scheduler_info(n_workers=-1)["workers"].values()
            if not any(admission.name in worker["resources"] for worker in workers):
                time.sleep(0.5)  # their reasons are on the way
                raise SetupError("Nothing was graded, because every worker was refused.")
            yield client.get_executor(resources={admission.name: 1}, pure=False)
        finally:
            with suppress(Exception):  # the scheduler may have gone
                client.unregister_worker_plugin(admission.name)
