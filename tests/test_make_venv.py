"""Set-up, against package indexes on loopback whose torch is empty."""

import os
import runpy
import subprocess
import sys
import threading
import venv
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pip
import pytest

SCRIPT = Path(__file__).resolve().parents[1] / "scripts/make_venv.py"


def publish(index, name, version):
    (index / name).mkdir(parents=True)
    with zipfile.ZipFile(index / name / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def indexes(tmp_path):
    for name in "torch", "torchvision":
        publish(tmp_path / "default", name, "3.0")
        publish(tmp_path / "cpu", name, "3.0+cpu")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a CUDA build by default")
@pytest.mark.parametrize(("index", "version"), [("cpu", "3.0+cpu"), ("missing", "3.0")])
def test_the_cpu_build_is_taken_if_it_can_be_had(tmp_path, indexes, index, version):
    venv.create(tmp_path / "venv")  # which borrows our pip: installing one takes seconds
    (tmp_path / "venv/bin/pip").touch()
    next(tmp_path.glob("venv/lib/*/site-packages")).joinpath("pip").symlink_to(pip.__path__[0])
    variables = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": f"{indexes}/default"}
    variables |= {"PIP_NO_CACHE_DIR": "1", "PATH": str(tmp_path)}  # which has no nvidia-smi
    command = [sys.executable, SCRIPT, tmp_path / "venv", f"--cpu-index={indexes}/{index}"]
    output = subprocess.check_output(command, env=variables, text=True)
    assert f"torch-{version} torchvision-{version}\n" in output
    assert ("The default build works as well" in output) == (index == "missing")


def test_an_old_python_is_explained(monkeypatch):
    main = runpy.run_path(str(SCRIPT))["main"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "version_info", (3, 9, 6))
        main()
    assert "needs Python 3.11 or later" in str(stop.value) and "is 3.9." in str(stop.value)
    assert "PYTHON=python3.13" in str(stop.value)
