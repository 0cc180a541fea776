import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import nbformat
import pytest
import torch
from judging import notebook_of, setup

from autograder.authoring.assignment import assignment_names, load
from autograder.gradescope import archive as gradescope
from autograder.gradescope import entry
from autograder.judging.judge import judge
from autograder.judging.report import Marks, Report, Verdict
from autograder.samples import Sample
from autograder.sandbox import confine
from autograder.submissions.answers import answers_in
from detlab.backbone import Backbone
from detlab.files import SetupError, cache_folder
from detlab.voc import load_split
from detlab.voc.dataset import GENERATED_NOTICE, settings

PS7 = load("ps7")
# An answer that works only where it can open none of the secrets, and can import as usual.
CAREFUL = """
import colorsys, os
def is_open(path):
    for flags in os.O_RDONLY, os.O_WRONLY:
        try:
            os.close(os.open(path, flags))
            return True
        except PermissionError:
            pass
    return False
def nothing_is_open():
    return colorsys.ONE_THIRD and not any(map(is_open, {paths!r}))
"""
SECRETS = """
    source/autograder/assignments/ps7/master.py source/autograder/assignments/ps7/hidden.py
    source/data/Annotations/000100.xml submission/ps7.ipynb submission_metadata.json
    results/results.json
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("gradescope") / "autograder.zip"
    gradescope.write_zip(PS7, path)
    return zipfile.ZipFile(path)


@pytest.fixture(scope="module")
def public():
    """A folder that `nobody` can reach, unlike pytest's. It holds a copy of this Python."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        venv, stdlib = Path(folder, "runtime/venv"), Path(sysconfig.get_path("stdlib"))
        skipped = shutil.ignore_patterns("*-packages", "test", "config-*", "*.opt-?.pyc")
        shutil.copytree(stdlib, venv / "lib" / stdlib.name, ignore=skipped)
        (venv / "lib" / stdlib.name / "site-packages").symlink_to(sysconfig.get_path("purelib"))
        for library in stdlib.parent.glob("*.so*"):
            (venv / "lib" / library.name).symlink_to(library)
        (venv / "bin").mkdir()
        shutil.copy(sys.executable, venv / "bin/python")
        yield Path(folder)


@pytest.fixture
def root(archive, public):
    """Gradescope's layout, with permissions as loose as they could be."""
    root = Path(tempfile.mkdtemp(dir=public))
    archive.extractall(root / "source")
    shutil.copy(root / "source/run_autograder", root)
    for folder in "submission", "results":
        (root / folder).mkdir()
    (root / "submission_metadata.json").write_text("{}")
    for path in root, *root.rglob("*"):
        path.chmod(0o777)
    return root


def run_autograder(root, **environment):
    environment = {**os.environ, "PS7_RUNTIME": str(root.parent / "runtime"), **environment}
    subprocess.run([root / "run_autograder"], cwd=root, env=environment)
    return saved(root)


def saved(root):
    return json.loads((root / "results/results.json").read_text())


def shown_at_once(results):
    return " ".join(t["output"] for t in results["tests"] if t["visibility"] == "visible")


def why_no_user_mode():
    if sys.platform != "linux" or os.geteuid() != 0:
        return "only root on Linux can become nobody"
    if subprocess.run(["test", "-r", torch.__file__], user="nobody", extra_groups=[]).returncode:
        return "the user nobody cannot read this environment's libraries"


@pytest.mark.skipif(bool(confine.why_not()), reason="compares with the kernel sandbox's scores")
def test_scores_match_and_secrets_stay_shut(root, solution):
    """In user mode where that can be had, since it is the weaker of the two."""
    sample = next(s for s in PS7.module("samples").FLAWED if s.name == "iou_gives_nan")
    notebook = sample.apply(solution("ps7"), PS7)
    report = judge(setup(), answers_in(notebook))
    cache = shutil.copytree(cache_folder(), root / "cache")
    secrets = [*(root / path for path in SECRETS.split()), next(cache.glob("*.safetensors"))]
    helpers = CAREFUL.format(paths=list(map(str, secrets)))
    edit = ("    return ", "    assert nothing_is_open()\n    return ")
    careful = Sample("careful", edits={"loss": edit}, extra_cell=helpers).apply(notebook, PS7)
    nbformat.write(careful, root / "submission/ps7.ipynb")
    (root / "submission/report.pdf").write_text("%PDF-1.7")

    results = run_autograder(root, **({} if why_no_user_mode() else {"PS7_SANDBOX": "user"}))
    assert results["extra_data"] == {
        "status": "graded",
        "map_value": pytest.approx(report.result.value),
    }
    _, *tests = results["tests"]
    expected = [m.points(e.points) for m, e in zip(report.marks, PS7.exercises, strict=True)]
    assert [test["score"] for test in tests] == expected
    assert [test["name"] for test in tests if test["status"] == "failed"] == ["iou"]
    assert "holds NaN" in tests[2]["output"] and "Why it matters" in tests[2]["output"]
    assert f"{report.result.value:.1%} mAP" in tests[-1]["output"] and "<img" in tests[-1]["output"]
    assert {test["visibility"] for test in tests} == {"after_published"} and "score" not in results
    assert "generated data" in shown_at_once(results) and "NaN" not in shown_at_once(results)


def test_open_permissions_stop_the_grader(public):
    if reason := why_no_user_mode():
        pytest.skip(reason)
    report = judge(replace(setup(), sandbox="user", secrets=(public,)), answers_in(PS7.master()))
    assert report.status == "harness_error" and "Student code could open" in report.notes[0]


def test_a_python_that_students_cannot_read_is_refused(tmp_path):
    with pytest.raises(PermissionError, match="cannot import"):
        confine.check_permissions([tmp_path / "missing"], [])


def test_a_broken_image_is_not_an_earned_zero(root):
    results = run_autograder(root, PS7_RUNTIME=str(root / "missing"))
    assert results["extra_data"]["status"] == "harness_error"
    assert "not your grade" in shown_at_once(results)


@pytest.fixture
def hand_in(tmp_path, monkeypatch):
    """Grades in this process, with a judge that passes one exercise and then calls `then`."""
    handler = signal.getsignal(signal.SIGALRM)

    def hand_in(files, then=lambda: None):
        def one_exercise(setup, answers, progress):
            progress(report := Report(marks=[Marks("prediction", "", [Verdict("a", "", 1, None)])]))
            return then() or report

        monkeypatch.setattr(entry, "judge", one_exercise if then else judge)
        (tmp_path / "submission").mkdir()
        for name, text in files.items():
            (tmp_path / "submission" / name).parent.mkdir(exist_ok=True)
            (tmp_path / "submission" / name).write_text(text, encoding="utf-8")
        entry.grade(tmp_path, setup(), time.time() + 3600, "after_published")
        return saved(tmp_path)

    yield hand_in
    signal.signal(signal.SIGALRM, handler)


@pytest.mark.parametrize(
    "files, status",
    [({}, "empty"), ({"ps7.pdf": "%PDF-1.7"}, "pdf"), ({"ps7.ipynb": '{"cells": ['}, "corrupt")],
)
def test_an_unreadable_file_is_reported_at_once(hand_in, files, status):
    results = hand_in(files)
    assert results["extra_data"]["status"] == status
    assert "Hand in the notebook itself" in shown_at_once(results)


def test_all_files_are_one_students_and_names_stay_text(hand_in, solution):
    text = nbformat.writes(solution("ps7"))
    results = hand_in({"<b>ps7.ipynb": text, "old/draft.ipynb": text, "report.pdf": "%PDF-1.7"})
    assert "&lt;b&gt;ps7.ipynb was read" in shown_at_once(results)
    assert "over old/draft.ipynb" in shown_at_once(results) and "<b>" not in json.dumps(results)


def test_running_out_of_time_keeps_what_was_earned(hand_in, solution):
    files = {"ps7.ipynb": nbformat.writes(solution("ps7"))}
    results = hand_in(files, then=lambda: signal.raise_signal(signal.SIGALRM))
    assert results["extra_data"]["status"] == "out_of_time"
    assert sum(test["score"] for test in results["tests"]) == 20
    assert "ran out" in results["tests"][-1]["output"]


def test_doubt_is_told_at_once(hand_in):
    notebook = notebook_of("import nope", "def iou(a, b):\n    return nope.iou(a, b)")
    results = hand_in({"ps7.ipynb": nbformat.writes(notebook)}, then=None)
    assert results["extra_data"]["status"] == "needs_review"
    assert "not your grade" in shown_at_once(results) and "import nope" in shown_at_once(results)
    assert "no definition of nms" in shown_at_once(results)


def test_a_failure_halfway_says_so_at_once(hand_in, solution):
    failed = Report("harness_error", notes=["a detail for the staff"])
    results = hand_in({"ps7.ipynb": nbformat.writes(solution("ps7"))}, then=lambda: failed)
    assert results["extra_data"]["status"] == "harness_error"
    assert sum(test["score"] for test in results["tests"]) == 20
    assert "not your grade" in shown_at_once(results) and "detail" not in json.dumps(results)


@pytest.mark.parametrize("name", assignment_names())
def test_only_this_assignment_is_carried(name):
    paths = [Path(path) for path, _ in gradescope.code(load(name))]
    assert {path.parent.name for path in paths if path.match("assignments/*/*")} == {name}
    needs = dict(gradescope.requirements(load(name)))
    assert ("opencv" in needs["requirements.txt"]) == (name == "two_stage")
    assert "pytest" not in needs["requirements.txt"] and "\ntorch==" in needs["constraints.txt"]


def test_the_scripts_can_run_and_have_the_backbone(archive):
    assert archive.read("backbone/model.safetensors") == Backbone().weights.read_bytes()
    for script in gradescope.SCRIPTS:
        assert archive.getinfo(script).external_attr >> 16 & 0o100
        subprocess.run(["bash", "-n"], input=archive.read(script), check=True)


def test_an_instructors_own_data_arrive_unchanged(generated_data, tmp_path, monkeypatch):
    own = shutil.copytree(generated_data / "VOCdevkit/Generated", tmp_path / "own")
    (own / "GENERATED.txt").unlink()
    marks = "".join(f"{name} = 0.3\n" for name in assignment_names())
    (own / "dataset.toml").write_text(f'name = "Shapes \\"2\\""\n[pass_marks]\n{marks}')
    monkeypatch.setenv("PS7_DATA", str(own))
    before = load_split("val")
    gradescope.write_zip(PS7, tmp_path / "own.zip")
    shutil.unpack_archive(tmp_path / "own.zip", tmp_path / "source")

    monkeypatch.setenv("PS7_DATA", str(tmp_path / "source/data"))
    after, about = load_split("val"), settings()
    assert (after.digest(), after.classes) == (before.digest(), before.classes)
    torch.testing.assert_close(vars(after.objects), vars(before.objects))
    assert (about.name, about.pass_marks, about.own) == ('Shapes "2"', {"ps7": 0.3}, True)


def test_generated_data_are_labelled(tmp_path, capsys):
    gradescope.write_zip(PS7, tmp_path / "autograder.zip")
    assert GENERATED_NOTICE in capsys.readouterr().out


def test_no_data_no_zip(tmp_path, monkeypatch):
    monkeypatch.setenv("PS7_DATA", str(tmp_path))
    with pytest.raises(SetupError, match="ps7 data"):
        gradescope.write_zip(PS7, tmp_path / "autograder.zip")
    assert not list(tmp_path.iterdir())
