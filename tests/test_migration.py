"""A results folder that commit 5dada7d wrote on the generated data, with marks of every kind."""

import csv
import json
import tarfile
from pathlib import Path

import pytest
from judging import MODE
from term import CANVAS

from autograder import grading
from autograder.results import commands, migration
from detlab.files import SetupError


@pytest.fixture
def old(tmp_path):
    """`results/`, and the `submissions.zip` that it was graded from."""
    with tarfile.open(Path(__file__).with_name("format_1") / "results.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "results"


def points(out):
    with (out / "grades.csv").open(encoding="utf-8", newline="") as file:
        return [row[:9] for row in csv.reader(file)]


def test_the_totals_stay_the_same_and_so_they_do_when_all_are_judged_again(old, capsys):
    before = points(old)
    assert [row[2] for row in before] == ["total", "94.5", "", "7"]
    commands.marks([], old)
    assert points(old) == before

    (sheet := old.with_name("sheet.csv")).write_text(CANVAS.replace("Quiz", "PS7"))
    assert grading.grade(old.with_name("submissions.zip"), None, old, 1, sheet, sandbox=MODE)
    assert points(old) == before and "Totals that changed" not in capsys.readouterr().out
    assert "101,ada,A,94.50" in (old / "upload.csv").read_text()
    page = (old / "feedback/nan_101.html").read_text(encoding="utf-8")
    assert "Very <em>close</em>" in page and "earlier file" not in page and "late" in page
    for path in old.glob("records/*.record.json"):
        assert len(json.loads(path.read_text())["attempts"]) == 1


@pytest.mark.parametrize("writes", [1, 3])
def test_a_migration_that_was_stopped_carries_on(old, monkeypatch, writes):
    before, store, left = points(old), migration.store, iter(range(writes))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(migration, "store", lambda *arguments: (next(left), store(*arguments)))
        commands.marks([], old)
    commands.marks([], old)
    assert points(old) == before


def test_a_damaged_record_of_format_1(old):
    (old / "records/nan_101.record.json").write_text("{}")
    with pytest.raises(SetupError, match="nan_101.record.json is damaged. Delete it"):
        commands.marks([], old)
