"""Filling in Canvas gradebooks and Moodle worksheets."""

import csv
import io
import re

import pytest

from autograder.results.lms import Sheet
from autograder.results.roster import Roster
from autograder.results.tables import as_text
from autograder.submissions.names import LmsName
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


def ours(sheet):
    """Of a Canvas sheet, only the columns that name the student, and ours."""
    return [row[:5] + row[6:7] if sheet is CANVAS else row for row in parsed(sheet)]


@pytest.fixture
def read(tmp_path):
    def run(sheet, column=None):
        path = tmp_path / "sheet.csv"
        path.write_bytes(sheet if isinstance(sheet, bytes) else sheet.encode())
        return Sheet.read(path, "ps7", column)

    return run


@pytest.fixture
def fill(read):
    """Fill a sheet with {file name: total}. Returns the copy's rows, and who was unmatched."""

    def run(text, totals, column=None):
        sheet = read(text, column)
        roster = Roster(sheet, [], "ps7")
        people = {name: roster.named_by(name, LmsName.parse(name)) for name in totals}
        by_id = {person.id: totals[name] for name, person in people.items() if person}
        return sheet.filled(by_id, 100), [name for name in people if not people[name]]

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
    [(CANVAS, CANVAS_FILE, 3, 5), (MOODLE, MOODLE_FILE, 1, 4), (GERMAN, MOODLE_FILE, 1, 3)],
    ids=["canvas", "moodle", "german"],
)
def test_one_cell_changes_scaled_to_the_sheets_maximum(fill, save, sheet, file, row, column):
    expected = ours(sheet)
    expected[row][column] = "43.75"
    assert fill(SAVED[save](sheet), {file: 87.5})[0] == expected


def test_no_total_and_an_excused_student_change_nothing(fill):
    assert fill(CANVAS, {"excused_14_3_ps7": 80}) == (ours(CANVAS), [])


def test_ids_that_were_saved_as_floats(fill):
    assert fill(CANVAS.replace(",11,", ",11.0,"), {CANVAS_FILE: 100})[0][3][5] == "50.00"


def test_a_real_zero_replaces_a_grade(fill):
    assert fill(CANVAS, {"namesame_12_2_ps7": 0})[0][4][5] == "0.00"


@pytest.mark.parametrize(
    "name",
    [
        "one",
        "0071",
        "11",
        "Student One",
        "öne_student_PS7",
        "ps_7_0071_one",
        "one final (2)",
        "team_12_11_9001_ps7",
    ],
)
def test_a_plain_file_is_matched_by_login_id_or_name(fill, name):
    assert fill(CANVAS, {name: 100})[0][3][5] == "50.00"


@pytest.mark.parametrize(
    ("sheet", "names"),
    [
        (CANVAS, ["Same Name"]),
        (CANVAS, ["team_11", "Group 11", "0071_same1"]),
        (CANVAS, ["anon_Ab3xZ_1_ps7", "dropped_77_1_ps7", MOODLE_FILE]),
        (MOODLE, [CANVAS_FILE, "12", *(f"Group {g}_11_assignsubmission_file_" for g in ("B", 11))]),
    ],
    ids=["namesakes", "groups", "unknown ids", "other kinds of number"],
)
def test_a_doubtful_match_is_reported_and_not_filled_in(fill, sheet, names):
    rows, unmatched = fill(sheet, dict.fromkeys(names, 100))
    assert rows == ours(sheet) and unmatched == names


def test_anonymous_marking_in_moodle(fill):
    sheet = "Identifier,Status,Grade,Maximum grade\nParticipant 5,-,,10\nParticipant 6,-,,10\n"
    rows, unmatched = fill(sheet, {"Participant_5_assignsubmission_file_ps7": 50})
    assert rows[1][2] == "5.00" and not unmatched
    german = re.sub("Vollständiger Name,|Student Öne,|Same Name,", "", GERMAN)
    assert fill(german, {"Teilnehmerin_12_assignsubmission_file_ps7": 50})[0][2][2] == "25.00"


def test_vowel_signs_tell_names_apart(fill):
    sheet = CANVAS.replace('"Öne, Student"', "राम").replace('"Student, Test"', "रमा")
    assert [row[5] for row in fill(sheet, {"राम": 100})[0][3::4]] == ["50.00", ""]


def test_moodle_says_who_was_late_and_who_is_in_a_group(read):
    text = MOODLE.replace("Status,", "Status,Group,").replace("Submitted,", "Submitted,Owls,")
    sheet = read(text.replace("Submitted,", "Submitted for grading - 2 days late,", 1))
    assert [person.late for person in sheet.people] == [True, False]
    name = LmsName.parse("Owls_12_assignsubmission_file_")
    owners = Roster(sheet, [], "ps7").owners(name.student, name)
    assert [record.student for record in owners] == ["Student Öne_11", "Same Name_12"]


def test_staff_name_a_student_in_any_way(read):
    roster = Roster(read(CANVAS), [], "ps7")
    for who in "11", "0071", "ONE@example.edu", "one", "Student One", "Öne, Student":
        assert roster.find(who).student == "onestudent_11"
    with pytest.raises(SetupError, match=r"fits Name, Same \(12\) and Name, Same \(13\)"):
        roster.find("Same Name")
    with pytest.raises(LookupError, match="Did you mean 'Excused, Student'"):
        roster.find("Excuse, Student")


def test_keys_are_safe_unique_and_stable():
    names = [
        "Plain-1",
        "a b",
        "a_b",
        "a*b",
        "学生",
        "学員",
        "NUL",
        "-rf",
        "twin",
        "Twin",
        "x" * 200,
    ]
    roster = Roster(None, [], "ps7")
    keys = {name: roster.owners(name, None)[0].key for name in names}
    assert len({key.lower() for key in keys.values()}) == len(names)
    assert all(re.fullmatch(r"\w[\w-]{,99}", key, re.ASCII) for key in keys.values())
    assert {name for name in names if keys[name] == name} == {"Plain-1", "a_b", "twin"}
    assert Roster(None, [], "ps7").owners("a b", None)[0].key == keys["a b"]


@pytest.mark.parametrize("column", ["PS70 (8)", "ps70", "8"])
def test_choosing_the_column(fill, column):
    assert fill(CANVAS, {CANVAS_FILE: 50}, column)[0][3][5:] == ["5.00"]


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


def test_formulas_become_text():
    formulas = ["=1+1", "+1", "-1", "@a", " =1", "\t1"]
    assert [as_text(value) for value in formulas] == [f"'{value}" for value in formulas]
    assert [as_text(value) for value in ("a-b", "")] == ["a-b", ""]
