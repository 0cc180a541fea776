"""What container/ps7 asks of Docker or Podman. A shell script stands in for the engine."""

import csv
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
ENGINE = """#!/bin/sh
case "$1" in
    info) [ -z "$STOPPED" ] || { echo "$STOPPED" >&2; exit 1; } ;;
    image) [ -e built ] ;;
    build) for context; do :; done; /bin/ls "$context" >> built ;;
    run) printf '%s\\n' "$@" > ran; exit "${STATUS:-0}" ;;
esac
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    for name in "bin", "data", "hub/models--timm--mobilenet", 'CS101, "Fall"':
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "bin/podman").write_text(ENGINE)
    (tmp_path / "bin/podman").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    return Path.cwd()


def ps7(*arguments, **variables):
    """With -S, Python sees no installed library."""
    variables = {"PATH": os.path.abspath("bin"), "HF_HUB_CACHE": "hub", **variables}
    command = [sys.executable, "-S", ROOT / "container/ps7", *arguments]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def options():
    return Path("ran").read_text().splitlines()


def mounts():
    """Whether each mounted path is writable."""
    rows = csv.reader(option for option in options() if option.startswith("--mount="))
    return {Path(row[2].removeprefix("target=")): "readonly" not in row for row in rows}


def test_grading_has_no_network_and_writes_only_its_results(here):
    for name in "course.toml", "sheet.csv", "private.txt":
        (here / name).touch()
    arguments = ["grade", 'CS101, "Fall"', "--out", "results", "--gradebook=sheet.csv"]
    assert ps7(*arguments, PS7_SANDBOX="none", STATUS="1").returncode == 1
    read_only = [ROOT, 'CS101, "Fall"', "course.toml", "sheet.csv", "data", "hub"]
    assert mounts() == {here / name: False for name in read_only} | {here / "results": True}
    assert "--network=none" in options() and "PS7_SANDBOX" not in " ".join(options())
    assert json.loads(options()[-1])["arguments"] == arguments
    assert (here / "results").stat().st_uid == os.getuid()


def test_only_the_download_has_a_network(here):
    assert ps7("data", PS7_DATA="new/voc").returncode == 0
    assert mounts() == {ROOT: False, here / "new/voc": True, here / "hub": True}
    assert "--network=none" not in options()


def test_the_image_is_built_once_and_holds_no_solution(here):
    for _ in range(2):
        ps7("release", "--out=release")
    built = (here / "built").read_text().split()
    assert sorted(built) == ["Containerfile", "make_venv.py", "pyproject.toml", "requirements.txt"]


@pytest.mark.parametrize(
    ("more", "variables", "message"),
    [
        ([], {"PATH": "data"}, "no docker or podman on this machine"),
        ([], {"STOPPED": "no daemon"}, "`podman info` failed: no daemon\nStart"),
        ([], {"HF_HUB_CACHE": "empty"}, "Run `container/ps7 data`"),
        ([], {"PS7_DATA": "/usr/share"}, "/usr/share cannot be hidden"),
        (["--no-sandbox"], {}, "Leave out --no-sandbox"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_nothing(here, more, variables, message):
    done = ps7("grade", "--out", "results", *more, **variables)
    assert done.returncode == 1 and message in done.stderr
    assert not (here / "ran").exists() and not (here / "results").exists()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give files away")
def test_results_go_to_the_owner_of_their_folder(here):
    (here / "results/feedback").mkdir(parents=True)
    (here / "results/feedback/link").symlink_to(here / "data")
    os.chown(here / "results", 1234, 1234)
    runpy.run_path(str(ROOT / "container/inside.py"))["hand_over"](here / "results")
    assert [path.lstat().st_uid for path in (here / "results").rglob("*")] == [1234, 1234]
    assert (here / "data").stat().st_uid == 0
