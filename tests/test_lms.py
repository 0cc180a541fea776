"""Filling in Canvas gradebooks and Moodle worksheets."""

import csv
import io
import subprocess
import sys

import pytest

from autograder.results.lms import Sheet, Unmatched, as_text
from autograder.submissions import intake
from detlab.files import SetupError

CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,PS70 (8),PS 7: Detection (9),Current Score
,,,,,,Manual Posting,
    Points Possible,,,,,10.00,50.00,(read only)
"Öne, Student",11,0071,one@example.edu,A,7.00,,70
"Name, Same",12,0072,same1,A,,31.00,62
"Name, Same",13,0073,same2,A,,,
"Excused, Student",14,0074,away,A,,EX,
"Student, Test",99,,f00d,A,,,
"""
MOODLE = """\
Identifier,Full name,Email address,Status,Grade,Maximum Grade,Grade can be changed,\
Last modified (submission),Last modified (grade),Feedback comments
Participant 11,Student Öne,one@example.edu,Submitted,,50.00,Yes,"Monday, 1 May",-,"a;b
c"
Participant 12,Same Name,same1@example.edu,Submitted,31.00,50.00,Yes,-,-,
"""
GERMAN = """\
ID,Vollständiger Name,Status,Bewertung,Bestwertung,Bewertung kann geändert werden,Geändert
Teilnehmer/in11,Student Öne,Abgegeben,,"50,00",Ja,-
Teilnehmer/in12,Same Name,Abgegeben,"31,00","50,00",Ja,-
"""
CANVAS_FILE = "onestudent_11_1_ps7"
MOODLE_FILE = "Student Öne_11_assignsubmission_file_ps7"


def parsed(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def resaved(text, delimiter):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(parsed(text))
    return buffer.getvalue()


@pytest.fixture
def fill(tmp_path):
    """Fill a sheet with {file name: total}. Returns the copy's rows, and who was unmatched."""

    def run(sheet, totals, column=None):
        path = tmp_path / "sheet.csv"
        path.write_bytes(sheet if isinstance(sheet, bytes) else sheet.encode())
        pairs = []
        for name, total in totals.items():
            (tmp_path / f"{name}.ipynb").touch()
            pairs.append((intake.collect(tmp_path / f"{name}.ipynb", "ps7")[0], total))
        unmatched = Sheet.read(path, "ps7", column).fill(pairs, 100, tmp_path / "filled.csv")
        return parsed((tmp_path / "filled.csv").read_bytes().decode()), unmatched

    return run


SAVED = {
    "clean": lambda text: text,
    "bom": lambda text: text.encode("utf-8-sig"),
    "windows": lambda text: resaved(text, ";").encode("cp1252"),
    "unicode text": lambda text: resaved(text, "\t").encode("utf-16"),
    "title and empty rows": lambda text: f"Grades for PS7\n\n,,,\n{text},,,\n\n",
}


@pytest.mark.parametrize("save", SAVED)
@pytest.mark.parametrize(
    ("sheet", "file", "row", "column"),
    [(CANVAS, CANVAS_FILE, 3, 6), (MOODLE, MOODLE_FILE, 1, 4), (GERMAN, MOODLE_FILE, 1, 3)],
    ids=["canvas", "moodle", "german"],
)
def test_one_cell_changes_scaled_to_the_sheets_maximum(fill, save, sheet, file, row, column):
    expected = parsed(sheet)
    expected[row][column] = "43.75"
    assert fill(SAVED[save](sheet), {file: 87.5})[0] == expected


def test_no_total_and_an_excused_student_change_nothing(fill):
    totals = {CANVAS_FILE: None, "namesame_12_2_ps7": None, "excused_14_3_ps7": 80}
    assert fill(CANVAS, totals) == (parsed(CANVAS), Unmatched([], ["Name, Same (13)"]))


def test_ids_that_were_saved_as_floats(fill):
    assert fill(CANVAS.replace(",11,", ",11.0,"), {CANVAS_FILE: 100})[0][3][6] == "50.00"


def test_a_real_zero_replaces_a_grade(fill):
    assert fill(CANVAS, {"namesame_12_2_ps7": 0})[0][4][6] == "0.00"


@pytest.mark.parametrize("name", ["one", "0071", "11", "Student One", "öne_student_PS7"])
def test_a_plain_file_is_matched_by_login_id_or_name(fill, name):
    assert fill(CANVAS, {name: 100})[0][3][6] == "50.00"


@pytest.mark.parametrize(
    ("sheet", "names"),
    [
        (CANVAS, ["Same Name"]),
        (CANVAS, ["one", CANVAS_FILE]),
        (CANVAS, ["anon_Ab3xZ_1_ps7", "dropped_77_1_ps7", MOODLE_FILE]),
        (MOODLE, [CANVAS_FILE, "12", "Group B_11_assignsubmission_file_ps7"]),
    ],
    ids=["namesakes", "two for one row", "unknown ids", "other kinds of number"],
)
def test_a_doubtful_match_is_reported_and_not_filled_in(fill, sheet, names):
    rows, unmatched = fill(sheet, dict.fromkeys(names, 100))
    assert rows == parsed(sheet) and len(unmatched.not_in_sheet) == len(names)


def test_anonymous_marking_in_moodle(fill):
    sheet = "Identifier,Status,Grade,Maximum grade\nParticipant 5,-,,10\nParticipant 6,-,,10\n"
    rows, unmatched = fill(sheet, {"Participant_5_assignsubmission_file_ps7": 50})
    assert rows[1][2] == "5.00" and unmatched == Unmatched([], ["Participant 6 (6)"])


@pytest.mark.parametrize("column", ["PS70 (8)", "ps70", "8"])
def test_choosing_the_column(fill, column):
    assert fill(CANVAS, {CANVAS_FILE: 50}, column)[0][3][5:7] == ["5.00", ""]


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        (CANVAS.replace("PS70", "PS7 quiz"), "several columns.*--column"),
        (CANVAS.replace("PS 7", "PS 6"), "no column.*PS 6: Detection"),
        (CANVAS.replace("50.00", '"1,000"'), "Points Possible"),
        (CANVAS.replace("50.00", ""), "Points Possible"),
        (CANVAS.replace(",11,", ",1.1E+14,"), "the ID of"),
        (CANVAS.replace('"Öne, Student"', "Öne, Student"), "more cells"),
        (CANVAS.splitlines()[0], "no students"),
        (MOODLE.replace("Maximum Grade", "Scale").replace("50.00", "Pass"), "grade type"),
        ("student,total\na,1\n", "not a Canvas gradebook"),
        ("", "not a Canvas gradebook"),
        (b"PK\3\4", "workbook"),
    ],
    ids=range(11),
)
def test_a_bad_sheet_is_explained(fill, sheet, cause):
    with pytest.raises(SetupError, match=cause):
        fill(sheet, {})


def test_the_original_is_never_overwritten(tmp_path):
    path = tmp_path / "sheet.csv"
    path.write_bytes(CANVAS.encode())
    with pytest.raises(SetupError, match="overwritten"):
        Sheet.read(path, "ps7").fill([], 100, path)


def test_formulas_become_text():
    formulas = ["=1+1", "+1", "-1", "@a", " =1", "\t1"]
    assert [as_text(value) for value in formulas] == [f"'{value}" for value in formulas]
    assert [as_text(value) for value in ("a-b", "")] == ["a-b", ""]


def test_reading_files_needs_no_torch():
    code = "import sys, autograder.results.lms; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
