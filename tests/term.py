"""A term with a tiny assignment and a judge that only reads, so that a command takes a moment."""

import csv
import functools
import json
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import nbformat
from nbgrader.api import Gradebook
from sqlalchemy import URL

from autograder import grading
from autograder.authoring import assignment, release
from autograder.judging.report import Marks, Report, Verdict
from autograder.results import commands

MASTER = """\
# %% [markdown]
# # A quiz

# %% nbgrader={"grade_id": "area_answer", "solution": true}
def area():
    ### BEGIN SOLUTION
    return 10
    ### END SOLUTION

# %% nbgrader={"grade_id": "area", "grade": true, "points": 10}
area()
"""
QUESTION = """
# %% [markdown]
# Why is the sky blue?

# %% [markdown] nbgrader={"grade_id": "why", "grade": true, "solution": true, "points": 5}
# Rayleigh scattering.

# %% [markdown]
# The end.
"""
PEOPLE = {"ada": 101, "bo": 102, "cy": 103, "di": 104}
CANVAS = "Student,ID,SIS Login ID,Section,Essay (4),Quiz (5)\nPoints Possible,,,,9,0\n" + "".join(
    f'"Doe, {login.title()}",{id},{login},A,7,\n' for login, id in PEOPLE.items()
)
MOODLE = "Identifier,Full name,Email address,Status,Grade,Maximum grade\n" + "".join(
    f"Participant {id},{login.title()} Doe,{login}@example.edu,Submitted,,10\n"
    for login, id in PEOPLE.items()
)
PDF = "%PDF-1.7"


def cell(source, kind="markdown", **fields):
    return {"cell_type": kind, "source": source, **fields}


def work(tenths, remark="", more=()):
    """A notebook that passes so many of ten cases. "doubt" in the remark raises one."""
    code = cell(f"def area():\n    return {tenths}  # {remark}", "code", id="area_answer")
    return json.dumps({"cells": [code, *more]})


def judge(setup, answers):
    code = "\n".join(answers.cells.values())
    if not (found := re.search(r"return (\d+)", code)):
        return Report("wrong_notebook", notes=["This is another notebook."])
    verdicts = [Verdict("a case", "Why not?", 1, None)] * int(found[1])
    failed = Verdict("a case", "Why not?", 1, "It is wrong.", evidence={"input": "<secret>"})
    doubt = "It needs a library." if "doubt" in code else ""
    marks = Marks("area", "area", verdicts + [failed] * (10 - len(verdicts)), doubt=doubt)
    return Report("needs_review" if doubt else "graded", [marks], code=code, cells={"area": code})


@functools.cache
def _released(text):
    return release.student_notebook(nbformat.reads(text, 4))


class Term:
    def __init__(self, root, monkeypatch):
        self.root, self.out = root, root / "CS101 [Fall]?"
        self.tests, self.judged, self.judge = "first tests", 0, judge
        self.master = self.write("assignments/quiz/master.py", MASTER)
        monkeypatch.chdir(root)
        monkeypatch.setattr(assignment, "ASSIGNMENTS", root / "assignments")
        monkeypatch.setattr(assignment, "_load", assignment.Assignment)
        monkeypatch.setattr(assignment, "task_of", lambda *_: assignment.Task())
        monkeypatch.setattr(assignment.Assignment, "prepare", lambda _: None)
        monkeypatch.setattr(grading, "student_notebook", lambda nb: _released(nbformat.writes(nb)))
        monkeypatch.setattr(grading, "Setup", SimpleNamespace(of=self._setup))

    def _setup(self, assignment, *_):
        return SimpleNamespace(assignment=assignment, digest=self.tests)

    def _judge(self, setup, answers):
        self.judged += 1
        return self.judge(setup, answers)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def zip(self, name, files, day=1):
        with zipfile.ZipFile(self.root / name, "w") as archive:
            for file, text in files.items():
                archive.writestr(
                    zipfile.ZipInfo(file, (2027, 1, 1 + day // 24, day % 24, 0, 0)), text
                )
        return self.root / name

    def download(self, name="class.zip", upload=9000, **files):
        """A zip from Canvas, with a file for each login."""
        names = {f"doe{who}_{PEOPLE[who]}_{upload + PEOPLE[who]}_quiz.ipynb": who for who in files}
        return self.zip(name, {file: files[who] for file, who in names.items()})

    def grade(self, source=None, sheet=None, **options):
        sheet = sheet and self.write("sheet.csv", sheet)
        options = {
            "executors": lambda _, jobs: ThreadPoolExecutor(jobs),
            "judge": self._judge,
        } | options
        return grading.grade(source, "quiz", self.out, 1, sheet, **options)

    def mark(self, *rows):
        text = "\n".join(["student,exercise,points,comment", *rows])
        commands.marks([self.write("marks.csv", text)] if rows else [], self.out)

    def gradebook(self):
        return Gradebook(URL.create("sqlite", database=str(self.out / "course/gradebook.db")))

    def in_formgrader(self, key, exercise, points=None, comment=None):
        """What its handlers do. With no points, that is the Resolve button."""
        with self.gradebook() as gradebook:
            grade = gradebook.find_grade(exercise, "quiz", "quiz", key)
            grade.manual_score = grade.manual_score if points is None else points
            grade.needs_manual_grade = False
            if comment:
                name = "area_answer" if exercise == "area" else exercise
                gradebook.find_comment(name, "quiz", "quiz", key).manual_comment = comment
            gradebook.db.commit()

    def table(self, name="grades.csv"):
        with (self.out / name).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def column(self, heading="total"):
        return {row["student"]: row[heading] for row in self.table()}

    def uploaded(self):
        rows = self.table("upload.csv")
        grades = [row.get("Quiz (5)", row.get("Grade")) for row in rows][-len(PEOPLE) :]
        return {who: float(grade) for who, grade in zip(PEOPLE, grades, strict=True) if grade}

    def page(self, name):
        return (self.out / f"{name}.html").read_text(encoding="utf-8")
