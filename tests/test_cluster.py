"""Judging through Dask, with a real scheduler and real workers on loopback."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import as_completed
from dataclasses import replace

import dask
import pytest
from distributed import Client, LocalCluster, Security
from judging import MODE

from autograder.authoring.assignment import load
from autograder.cluster import is_safe, on_cluster, why_refused
from autograder.judging.judge import judge
from autograder.judging.setup import Setup
from autograder.submissions.answers import Answers
from detlab.files import SetupError

PS7 = load("ps7")
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 0}


@pytest.mark.parametrize(
    ("address", "safe"),
    [
        *(
            (a, True)
            for a in ["127.0.0.1:8786", "tcp://localhost:1", "tcp://[::1]:1", "tls://node:1"]
        ),
        *(
            (a, False)
            for a in ["node:8786", "tcp://0.0.0.0:1", "tcp://127.0.0.1.example:1", "[", ""]
        ),
    ],
)
def test_anything_but_loopback_needs_tls(address, safe):
    assert is_safe(address) == safe


def test_an_open_port_is_refused_before_any_connection(monkeypatch):
    monkeypatch.setattr("autograder.cluster.Client", None)
    with pytest.raises(SetupError, match="without TLS"), on_cluster("tcp://node:8786", None):
        pass


def test_a_worker_must_have_the_same_tests_and_a_sandbox(monkeypatch):
    setup, here = Setup.of(PS7, MODE), "tcp://127.0.0.1:1"
    assert "other tests" in why_refused(replace(setup, digest=f"x{setup.digest}"), here)
    assert "without TLS" in why_refused(setup, "tcp://node:1")
    monkeypatch.setattr("autograder.sandbox.confine.why_not", lambda: "it has no Landlock")
    assert "it has no Landlock" in why_refused(replace(setup, sandbox="kernel"), here)


def test_the_grades_are_the_local_ones_whatever_befalls_the_workers(
    generated_data, tmp_path, capsys
):
    security = Security.temporary()
    (tmp_path / "cert").write_text(security.tls_ca_file)
    (tmp_path / "key").write_text(security.tls_client_key)
    files = {"ca-file": "cert"} | {
        f"{r}.{f}": f for r in ("client", "worker") for f in ("cert", "key")
    }
    config = {f"distributed.comm.tls.{name}": str(tmp_path / file) for name, file in files.items()}
    other = shutil.copytree(generated_data, tmp_path / "data")
    (other / "dataset.toml").write_text("[pass_marks]\nps7 = 0.5")
    PS7.prepare()
    setup = Setup.of(PS7, MODE)
    iou = next(s.text for s in PS7.solution if s.binds == ("iou",))
    notebooks = [Answers({1: iou.replace("1e-12", floor)}, {}) for floor in ("1e-12", "0", "1")]

    workers = {}
    with LocalCluster(security=security, **LOOPBACK) as cluster, dask.config.set(config):

        def start(name, **variables):
            command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address]
            command += ["--name", name, "--host", "127.0.0.1", "--no-nanny", "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0"]
            variables["DASK_INTERNAL_INHERIT_CONFIG"] = dask.config.serialize(dask.config.config)
            workers[name] = subprocess.Popen(command, env=os.environ | variables, cwd=tmp_path)

        try:
            start("doomed")
            start("stranger", PS7_DATA=str(other))
            with Client(cluster) as client:
                client.wait_for_workers(2)
            with on_cluster(cluster.scheduler_address, setup) as executor:
                futures = [executor.submit(judge, setup, answers) for answers in notebooks]
                next(as_completed(futures))
                workers["doomed"].kill()
                start("late")
                reports = [future.result(timeout=200) for future in futures]
        finally:
            for worker in workers.values():
                worker.kill()
                worker.wait()
    assert reports == [judge(replace(setup, digest=""), answers) for answers in notebooks]
    assert [report.marks[2].share == 1 for report in reports] == [True, False, False]
    assert "The worker stranger was refused. It has other data" in capsys.readouterr().err
