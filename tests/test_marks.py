"""Marking by hand: `ps7 marks`, the formgrader, and written questions."""

import json
import subprocess
import sys

import nbformat
import pytest
from term import CANVAS, MASTER, PDF, QUESTION, cell, work

from autograder.results import commands
from detlab.files import SetupError

ASKED, END = cell("Why is the sky blue?"), cell("The end.")
BLANK = cell("YOUR ANSWER HERE", id="why")


@pytest.fixture
def graded(term):
    term.grade(term.download(ada=work(9), bo=work(6, "doubt"), cy=PDF), CANVAS)
    return term


def answered(text):
    return work(10, more=[ASKED, cell(text, id="why"), END])


def test_points_comments_and_penalties_reach_every_output(graded):
    graded.mark(
        "ada,area,8,**Close** <b>x</b> [y](javascript:z)", "ada,penalty,25%,Late", "103,Area,2"
    )
    assert graded.uploaded() == {"ada": 6, "cy": 2}
    page = graded.page("feedback/doeada_101")
    assert "<strong>Close</strong> &lt;b&gt;" in page and 'href="javascript' not in page
    assert "penalty of 2" in page and "✎ 8" in graded.page("index")
    with graded.gradebook() as gradebook:
        submission = gradebook.find_submission("quiz", "doeada_101")
        assert (submission.score, submission.late_submission_penalty) == (8, 2)
        assert "Close" in submission.notebooks[0].comments[0].manual_comment
    graded.mark("ada,area,clear,clear", "ada,penalty,clear")
    assert graded.uploaded()["ada"] == 9 and "Close" not in graded.page("feedback/doeada_101")


@pytest.mark.parametrize(
    "saved",
    [
        'Marks\r\n\r\nStudent;Exercise;Points;Comment\r\nAda Doe;area;7,5;"é;"\r\n;;;'.encode(
            "cp1252"
        ),
        "comment\tpoints\texercise\tstudent\né\t 7.5 \tarea\t101\n".encode("utf-16"),
    ],
)
def test_a_file_as_a_spreadsheet_saves_it(graded, saved):
    (graded.root / "m.csv").write_bytes(saved)
    commands.marks([graded.root / "m.csv"], graded.out)
    assert graded.uploaded()["ada"] == 7.5 and "é" in graded.page("feedback/doeada_101")


def test_one_bad_row_records_nothing_and_each_is_explained(graded):
    rows = {
        "eve,area,1": "Nobody in the class is called 'eve'",
        "ada,volume,1": "no exercise 'volume'",
        "bo,area,11": "a number from 0 to 10",
        "bo,area,nan": "a number from 0 to 10",
        "ada,area,2": "row 2 gives this student other points",
        "cy,area,accept": "no points to accept",
        "bo,area,7,5": "Is it 7.5 points?",
        "ada,,3": "Say which exercise",
        "ada,penalty,two": "as in 5 or 10%",
    }
    with pytest.raises(SetupError) as refusal:
        graded.mark("ada,area,1", *rows)
    for number, (line, cause) in enumerate(
        zip(str(refusal.value).split("\n")[1:], rows.values(), strict=True), 3
    ):
        assert f"row {number}:" in line and cause in line
    assert graded.uploaded() == {"ada": 9}


@pytest.mark.parametrize(
    ("settle", "total"),
    [
        (lambda term: term.mark("bo,area,accept"), 6),
        (lambda term: term.mark("bo,all,accept"), 6),
        (lambda term: term.mark("bo,area,10"), 10),
        (lambda term: term.in_formgrader("doebo_102", "area", 10), 10),
    ],
)
def test_doubt_has_no_total_until_staff_settle_it(graded, settle, total):
    row = graded.table()[1]
    assert (row["status"], row["total"], row["area"]) == ("needs_review", "", "")
    assert "It needs a library." in row["notes"]
    settle(graded)
    graded.grade()
    assert graded.uploaded()["bo"] == total
    graded.grade(graded.write("bo.ipynb", work(5, "another doubt")))
    assert graded.column("status")["doebo_102"] == "needs_review"


def test_a_mark_on_an_earlier_file_stands_and_is_flagged_and_dated(graded):
    graded.mark("ada,area,9.5,Nearly")
    graded.grade(graded.write("ada.ipynb", work(9, more=[END])))
    assert graded.table()[0]["notes"] == ""  # the answer is the same
    graded.grade(graded.write("ada.ipynb", work(10)))
    assert graded.uploaded()["ada"] == 9.5
    assert "was given for another file, and the tests now give 10" in graded.table()[0]["notes"]
    assert "about an earlier file" in graded.page("feedback/doeada_101")
    graded.in_formgrader("doeada_101", "area")
    graded.mark()
    assert graded.table()[0]["notes"] == ""


def test_markers_see_every_answer_wherever_it_stands(term):
    drawn = {"output_type": "display_data", "data": {"image/png": "QUJD"}}
    plot = cell("plot()", "code", outputs=[{"output_type": "stream", "text": "printed"}, drawn])
    answers = {
        "inside": [ASKED, cell("Inside <script>", id="why"), END],
        "below": [ASKED, BLANK, cell("Below"), plot, END],
        "replaced": [
            ASKED,
            cell("Replaced ![](attachment:a)", attachments={"a": {"image/png": "REVG"}}),
            END,
        ],
        "far": [ASKED, BLANK, END, cell("Far away")],
        "none": [ASKED, BLANK, END, cell("scratch()", "code")],
    }
    term.master.write_text(MASTER + QUESTION)
    term.grade(term.zip("c.zip", {f"{n}.ipynb": work(10, more=c) for n, c in answers.items()}))
    assert term.column() == dict.fromkeys(answers, "") | {"none": "10"}
    page = term.page("marking/why")
    for text in (
        "sky blue",
        "Rayleigh",
        "Inside &lt;script",
        "Below",
        "printed",
        "QUJD",
        'Replaced <img src="data:image/png;base64,REVG"',
        "Far",
    ):
        assert text in page
    for name, text in ("below", "QUJD"), ("inside", "<\\u2060script>"):
        shown = (term.out / f"course/autograded/{name}/quiz/quiz.ipynb").read_text()
        nbformat.validate(json.loads(shown))
        assert text in shown
    assert "Rayleigh" not in term.page("feedback/none")


def test_a_markers_sheet_is_never_overwritten_and_knows_its_answer(term, capsys):
    term.master.write_text(MASTER + QUESTION)
    term.grade(term.download(ada=answered("One"), bo=answered("Two")))
    sheet = term.out / "marking/why.csv"
    sheet.write_bytes(sheet.read_bytes().replace(b"why,,", b"why,4,Good"))
    term.grade(term.download("later.zip", 9100, bo=answered("Three")))
    assert "has been filled in" in capsys.readouterr().out
    commands.marks([sheet], term.out)
    assert list(term.column().values()) == ["14", "14"]
    assert ["another file" in note for note in term.column("notes").values()] == [False, True]
    assert [(row["points"], row["has now"]) for row in term.table("marking/why.csv")] == [
        ("", "4")
    ] * 2


def test_adding_and_removing_a_question_keeps_the_marks(term):
    term.grade(term.download(ada=answered("Because")))
    term.in_formgrader("doeada_101", "area", 7, "Hm")
    for master, rows, total in [
        (MASTER + QUESTION, [], ""),
        (MASTER + QUESTION, ["101,why,5"], "12"),
        (MASTER, [], "7"),
        (MASTER + QUESTION, [], "12"),
    ]:
        term.master.write_text(master)
        term.grade()
        term.mark(*rows)
        assert term.column() == {"doeada_101": total} and "Hm" in term.page("feedback/doeada_101")
    assert term.judged == 1


def test_marks_need_no_torch_no_data_and_no_sandbox(graded):
    path = graded.write("m.csv", "student,exercise,points\nada,area,1")
    code = (
        "import sys; sys.modules.update(torch=None, resource=None, pyseccomp=None)\n"
        "from autograder.cli import main; main()"
    )
    subprocess.run([sys.executable, "-c", code, "marks", path, "--out", graded.out], check=True)
    assert graded.uploaded()["ada"] == 1
