"""One results folder over a term: late files, replacements, the sheet, and accidents."""

import io
import json
import os
import shutil
import zipfile

import nbformat
import pytest
from term import CANVAS, MOODLE, PDF, judge, work

from autograder import grading, recording
from autograder.judging.report import Report
from autograder.results import commands
from autograder.results.folder import locked
from autograder.workers import local_processes
from detlab.files import SetupError


@pytest.fixture
def graded(term, capsys):
    term.grade(term.download(ada=work(9), bo=work(6), cy=PDF), CANVAS)
    capsys.readouterr()
    return term


def attention(term):
    return term.page("index").partition("Needs attention")[2].partition("<h2")[0]


def test_a_late_file_leaves_everyone_else_alone(graded, capsys):
    assert graded.grade(graded.write("di.ipynb", work(7)), late=True)
    assert graded.uploaded() == {"ada": 9, "bo": 6, "di": 7} and graded.judged == 3
    assert list(graded.column("late").values()) == ["yes", "", "", ""]
    assert list(graded.table("upload.csv")[0]) == [
        "Student",
        "ID",
        "SIS Login ID",
        "Section",
        "Quiz (5)",
    ]
    assert "no submission" not in capsys.readouterr().out
    assert attention(graded).count("<tr><td") == 1 and "--student doecy_103" in attention(graded)
    with graded.gradebook() as gradebook:
        assert gradebook.find_student("di").first_name == "Di"


def test_a_replacement_stands_until_a_later_file_or_until_it_is_withdrawn(graded, capsys):
    graded.grade(graded.write("quiz.ipynb", work(10)), students=["Cy Doe"])
    assert "(doecy_103): no total → 10, because quiz.ipynb counts now" in capsys.readouterr().out
    graded.grade(graded.root / "class.zip")
    assert graded.uploaded()["cy"] == 10 and "Totals that changed" not in capsys.readouterr().out
    graded.grade(graded.download("later.zip", 9100, cy=work(8)))
    assert graded.uploaded()["cy"] == 8
    commands.withdraw("cy", None, graded.out)
    graded.grade(graded.root / "later.zip")
    assert graded.uploaded()["cy"] == 10
    assert all(word in graded.page("staff/doecy_103") for word in ("A PDF", "Withdrawn", "10 → 8"))
    assert work(8) in [path.read_text() for path in (graded.out / "files").iterdir()]


def test_an_older_download_does_not_replace_a_newer_one(graded, capsys):
    graded.grade(graded.download("older.zip", 8000, ada=work(1)))
    assert graded.uploaded()["ada"] == 9 and "older than one" in capsys.readouterr().out


def test_a_file_that_is_put_back_counts_again(term):
    for tenths in 3, 8, 3:
        term.grade(term.write("class/ada.ipynb", work(tenths)).parent)
        assert term.column() == {"ada": str(tenths)}


@pytest.mark.parametrize("file", [PDF, '{"cells": [{"cell_type": "code", "source": "1"}]}'])
def test_an_unusable_resubmission_keeps_the_grade_and_is_mentioned(graded, file):
    graded.grade(graded.download("later.zip", 9100, ada=file))
    assert graded.uploaded()["ada"] == 9
    for text in attention(graded), graded.page("feedback/doeada_101"):
        assert "could not be graded, so the earlier quiz.ipynb still counts" in text
    graded.mark("ada,all,accept")
    assert "Doe, Ada" not in attention(graded)


def test_a_file_that_names_nobody_is_refused(graded, capsys):
    with pytest.raises(SetupError, match="does not say whose it is.*--student"):
        graded.grade(graded.write("mail/Copy of quiz (1).ipynb", work(1)))
    assert graded.uploaded() == {"ada": 9, "bo": 6}
    assert not graded.grade(graded.write("mail/di.ipynb", work(2)).parent)
    assert "Copy of quiz (1).ipynb was not graded" in capsys.readouterr().out
    graded.grade(graded.root / "mail/Copy of quiz (1).ipynb", students=["cy"])
    assert graded.grade(graded.root / "mail")
    assert graded.uploaded() == {"ada": 9, "bo": 6, "cy": 1, "di": 2}


def test_a_pair_and_a_misspelt_name(graded):
    path = graded.write("quiz.ipynb", work(5))
    with pytest.raises(SetupError, match="Nobody in the class is called 'dee'"):
        graded.grade(path, students=["cy", "dee"])
    with pytest.raises(SetupError, match="several students"):
        graded.grade(graded.root / "class.zip", students=["cy"])
    graded.grade(path, students=["cy", "104"])
    assert graded.uploaded() == {"ada": 9, "bo": 6, "cy": 5, "di": 5} and graded.judged == 3
    graded.grade(graded.download("later.zip", 9100, cy=work(8)))
    assert graded.uploaded()["di"] == 5 and "partner doecy_103 has since" in attention(graded)


def test_the_sheet_may_come_before_any_work(term):
    assert term.grade(sheet=MOODLE) and term.uploaded() == {}
    term.grade(term.write("Doe Ada.ipynb", work(4)))
    assert term.uploaded() == {"ada": 4}


def test_another_class_does_not_inherit_marks(term):
    term.grade(term.write("one/ada.ipynb", work(9)).parent)
    term.mark("ada,area,10,private")
    other = term.write("two/ada.ipynb", work(2))
    for source in other, term.write("two/eve.ipynb", work(1)).parent:
        with pytest.raises(SetupError, match="may be of another class.*--student 'ada'"):
            term.grade(source)
    assert term.column() == {"ada": "10"}
    term.grade(other, students=["ada"])
    assert term.grade(other.parent) and term.column() == {"ada": "10", "eve": "1"}


def test_a_student_who_goes_back_to_an_earlier_file_in_moodle(term):
    for day, tenths, counts in (1, 3, 3), (2, 8, 8), (1, 3, 8), (3, 3, 3), (2, 8, 3):
        term.grade(term.zip("m.zip", {"A_1_assignsubmission_file/q.ipynb": work(tenths)}, day))
        assert term.column() == {"A_1": str(counts)}


def test_a_sheet_that_comes_late_joins_one_persons_records(term):
    term.grade(term.download(ada=PDF, bo=work(6)))
    term.grade(term.write("ada.ipynb", work(9)))
    term.in_formgrader("ada", "area", 9.5, "Good")
    term.grade(term.root / "ada.ipynb", CANVAS)
    assert term.column() == {"doeada_101": "9.5", "doebo_102": "6"}
    assert "Good" in term.page("feedback/doeada_101")
    assert not (term.out / "feedback/ada.html").exists()


def test_saying_whose_a_stray_file_is_moves_its_marks(graded):
    path = graded.write("mystery.ipynb", work(4))
    graded.grade(path)
    assert "Fits nobody on the sheet" in attention(graded)
    graded.mark("mystery,area,5,Nearly")
    graded.grade(path, students=["di"])
    assert graded.uploaded()["di"] == 5 and "mystery" not in graded.column()
    graded.grade(path)
    assert "mystery" not in graded.column()


def test_a_group_with_a_number_is_not_the_person_with_that_number(term):
    files = {"team_101_102_9001_quiz.ipynb": work(4), "doecy_103_9002_2027_quiz.ipynb": work(5)}
    term.grade(term.zip("class.zip", files), CANVAS)
    assert term.uploaded() == {"bo": 4, "cy": 5}


def test_the_sheet_of_another_class_is_refused(graded):
    with pytest.raises(SetupError, match="lists none of the students"):
        graded.grade(sheet=CANVAS.replace(",10", ",20"))


def test_feedback_for_canvas(graded, capsys):
    files = {"doecy_103_9500_quiz.pdf": PDF + " ", "doebo_LATE_102_9501_link.ipynb": work(7)}
    graded.grade(graded.zip("later.zip", files))
    graded.grade(graded.write("di.ipynb", work(7)))
    assert "Send them their page in feedback/: Doe, Di" in capsys.readouterr().out
    with zipfile.ZipFile(graded.out / "feedback.zip") as archive:
        sent = {name: archive.read(name) for name in archive.namelist()}
    assert sent.pop("doecy_103_9500_feedback.pdf").startswith(b"%PDF")
    assert list(sent) == ["doeada_101_9101_feedback.ipynb", "doebo_102_9501_feedback.ipynb"]
    notebook = nbformat.read(io.BytesIO(sent["doebo_102_9501_feedback.ipynb"]), 4)
    nbformat.validate(notebook)
    assert "<strong>7</strong> of 10" in notebook.cells[0].source
    assert graded.column("late")["doebo_102"] == "yes" and graded.uploaded()["bo"] == 7


def test_feedback_for_moodle(term):
    names = "Ada Doe_101", "Group 102_102"
    term.grade(
        term.zip("m.zip", {f"{n}_assignsubmission_file/q.ipynb": work(9) for n in names}), MOODLE
    )
    term.grade(term.write("quiz.ipynb", work(3)), students=["cy@example.edu"])
    assert term.uploaded() == {"ada": 9, "cy": 3}
    with zipfile.ZipFile(term.out / "feedback.zip") as archive:
        assert archive.namelist() == [
            f"{name}_assignsubmission_file_/feedback.html" for name in ("Ada Doe_101", "Cy Doe_103")
        ]


def test_only_staff_see_the_evidence(graded):
    assert "&lt;secret&gt;" in graded.page("staff/doebo_102")
    assert "return 6" in graded.page("staff/doebo_102")
    assert "return 6" in (graded.out / "answers/doebo_102.py").read_text()
    with zipfile.ZipFile(graded.out / "feedback.zip") as archive:
        sent = [archive.read(name).decode() for name in archive.namelist()]
    shown = (graded.out / "course/autograded/doebo_102/quiz/quiz.ipynb").read_text()
    nbformat.validate(json.loads(shown))
    assert not any("secret" in text for text in [*sent, shown, graded.page("feedback/doebo_102")])


def test_the_course_is_remembered(graded, capsys, monkeypatch):
    graded.mark("ada,area,9.5")
    graded.write("course.toml", '[quiz]\ntitle = "Week 9"\npoints = { area = 8 }')
    graded.grade()
    assert "9.5 → 7.6, because the assignment's points changed" in capsys.readouterr().out
    assert graded.judged == 2 and "Doe, Ada" not in attention(graded)
    assert "Week 9" in graded.page("index")
    for folder in "plain", "other":
        graded.write(f"{folder}/{'course.toml' if folder == 'other' else 'x'}", "[quiz]")
        monkeypatch.chdir(graded.root / folder)
        graded.grade()
        assert graded.uploaded() == {"ada": 7.6, "bo": 4.8}
    assert "it was ignored" in capsys.readouterr().out
    graded.grade(course=graded.root / "other/course.toml")
    assert graded.uploaded() == {"ada": 9.5, "bo": 6}


def test_a_harness_error_is_not_kept_and_does_not_hide_the_earlier_grade(graded):
    graded.tests = "new tests"
    graded.judge = lambda *_: Report("harness_error", notes=["The disk is full."], log="Trace")
    assert not graded.grade()
    (row, *_) = graded.table()
    assert (row["status"], row["total"], graded.uploaded()) == ("harness_error", "", {})
    assert "The disk is full. The total was 9 before this." in row["notes"]
    assert (graded.out / "logs/doeada_101.txt").read_text() == "Trace"
    graded.judge = judge
    assert graded.grade() and graded.uploaded() == {"ada": 9, "bo": 6}


def dying(setup, answers):
    return os._exit(1) if "die" in answers.cells[1] else judge(setup, answers)


def test_a_worker_that_dies_stops_nobody_else_for_good(term, monkeypatch):
    monkeypatch.setattr(grading.Setup, "of", lambda a, *_: FakeSetup(a))
    monkeypatch.setattr("autograder.workers.check_machine", bool)
    for number in range(8):
        term.write(f"class/s{number}00.ipynb", work(number, "die" * (number == 0)))
    assert not term.grade(term.root / "class", executors=local_processes, judge=dying)
    statuses = list(term.column("status").values())
    assert statuses[0] == "harness_error" and statuses[-1] == "graded" and "pending" not in statuses


class FakeSetup:
    def __init__(self, assignment):
        self.assignment, self.digest = assignment, "tests"

    def __reduce__(self):
        return str, ()


def test_ctrl_c_leaves_a_true_upload(graded, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(recording, "wait", interrupt)
    assert not graded.grade(graded.download("later.zip", 9100, ada=work(1)))
    assert graded.column("status")["doeada_101"] == "pending" and graded.uploaded() == {"bo": 6}


def test_the_instructors_files_are_never_overwritten(graded):
    with pytest.raises(SetupError, match="upload.csv would be overwritten"):
        grading.grade(None, "quiz", graded.out, gradebook=graded.out / "upload.csv")
    sheet = graded.write("grades.csv", CANVAS)
    for gradebook in sheet, None:
        with pytest.raises(SetupError, match="grades.csv would be overwritten"):
            grading.grade(graded.root / "class.zip", "quiz", graded.root, gradebook=gradebook)
    assert sheet.read_text() == CANVAS


@pytest.mark.parametrize("size", [0, 100, 20_000])
def test_a_damaged_gradebook_loses_no_mark(graded, capsys, size):
    graded.in_formgrader("doeada_101", "area", 9.5, "Nice")
    graded.mark()
    path = graded.out / "course/gradebook.db"
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(SetupError, match="gradebook.db is damaged.*Put back a copy"):
        graded.grade()
    path.unlink()
    graded.mark()
    assert graded.uploaded()["ada"] == 9.5 and "rebuilt" in capsys.readouterr().out
    with graded.gradebook() as gradebook:
        assert gradebook.find_submission("quiz", "doeada_101").score == 9.5


@pytest.mark.parametrize("content", ["{}", "[]", '{"format": 2}', "\0"])
def test_a_damaged_record_is_explained_and_its_marks_come_back(graded, content):
    graded.mark("ada,area,9.5,Nice")
    (path := graded.out / "records/doeada_101.record.json").write_text(content)
    with pytest.raises(SetupError, match="doeada_101.record.json is damaged"):
        graded.grade()
    path.unlink()
    graded.grade(graded.root / "class.zip")
    assert graded.uploaded()["ada"] == 9.5 and "Nice" in graded.page("feedback/doeada_101")


def test_lost_reports_and_files_are_made_again(graded):
    shutil.rmtree(graded.out / "records/reports")
    shutil.rmtree(graded.out / "files")
    assert not graded.grade() and "Give this student's file again" in graded.table()[0]["notes"]
    assert graded.grade(graded.root / "class.zip") and graded.uploaded() == {"ada": 9, "bo": 6}


def test_a_folder_that_cannot_be_used_says_why(graded):
    with locked(graded.out), pytest.raises(SetupError, match="Wait for it"):
        graded.mark()
    with pytest.raises(SetupError, match="holds the results of quiz"):
        grading.grade(None, "ps7", graded.out)
    with pytest.raises(SetupError, match="holds no results"):
        commands.marks([], graded.root / "typo")
    (graded.out / "records/class.json").write_text('{"format": 3}')
    with pytest.raises(SetupError, match="later version"):
        graded.mark()
