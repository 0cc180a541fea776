"""Whatever happens in a term, and in whatever order, the folder agrees with a simple model."""

import random
import re
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from term import CANVAS, MASTER, MOODLE, PDF, PEOPLE, QUESTION, work

from autograder.results import commands, gradebook


class Killed(BaseException):
    """Nothing catches this, so nothing more is written."""


@dataclass
class Student:
    files: list = field(default_factory=list)  # tenths; None if it is a PDF or is withdrawn
    share: float | None = None  # given by hand
    comment: str = ""
    penalty: float = 0
    upload: tuple | None = None  # their entry in the LMS's download


class RandomTerm:
    def __init__(self, term, seed, monkeypatch):
        self.term, self.random, self.monkeypatch = term, random.Random(seed), monkeypatch
        self.moodle, self.points, self.step = seed % 2, 10, 0
        self.students = {who: Student() for who in PEOPLE}
        self.downloads = []

    def run(self, command):
        """Half of the commands are killed at some write, and given again."""
        writes = self.random.choice([self.random.randrange(30), 10**6])

        def dying(function):
            def counted(*arguments):
                nonlocal writes
                result, writes = function(*arguments), writes - 1
                if writes < 0:
                    raise Killed
                return result

            return counted

        before = self.term.uploaded() if (self.term.out / "upload.csv").exists() else None
        try:
            with self.monkeypatch.context() as patch:
                patch.setattr(Path, "replace", dying(Path.replace))
                patch.setattr(gradebook, "_push", dying(gradebook._push))
                patch.setattr(gradebook, "_pull", dying(gradebook._pull))
                command()
        except Killed:
            left = self.term.uploaded() if (self.term.out / "upload.csv").exists() else None
            command()
            assert left in (None, before, self.term.uploaded())

    def new_file(self, *students):
        tenths = self.random.choice([None, *range(11), None])
        for student in students:
            student.files.append(tenths)
        remark = f"{self.step} {self.random.random()}"
        return f"{PDF} {remark}" if tenths is None else work(tenths, remark)

    def someone(self):
        who = self.random.choice([who for who, student in self.students.items() if student.files])
        return who, self.students[who]

    def key(self, who):
        records = (self.term.out / "records").glob("*.record.json")
        (path,) = [path for path in records if f' {PEOPLE[who]}"' in path.read_text()]
        return path.name.partition(".")[0]

    # What can happen

    def download(self, sheet=None):
        for who in self.random.sample(list(PEOPLE), 2):
            id, name = PEOPLE[who], f"{who.title()} Doe_{PEOPLE[who]}_assignsubmission_file/quiz"
            name = name if self.moodle else f"doe{who}_{id}_{self.step + 1}{id}_quiz"
            self.students[who].upload = f"{name}.ipynb", self.new_file(self.students[who])
        files = dict(student.upload for student in self.students.values() if student.upload)
        self.downloads.append(self.term.zip(f"{self.step}.zip", files, self.step))
        self.run(lambda: self.term.grade(self.downloads[-1], sheet))

    def old_download(self):
        path = self.random.choice(self.downloads)
        self.run(lambda: self.term.grade(path))

    def late_file(self):
        who = self.random.choice(list(PEOPLE))
        path = self.term.write(f"mail/{who}.ipynb", self.new_file(self.students[who]))
        self.run(lambda: self.term.grade(path))

    def replacement(self):
        names = self.random.sample(list(PEOPLE), self.random.choice([1, 2]))
        path = self.term.write("quiz.ipynb", self.new_file(*map(self.students.get, names)))
        self.run(lambda: self.term.grade(path, students=names))

    def withdrawal(self):
        who, student = self.someone()
        readable = [n for n, tenths in enumerate(student.files) if tenths is not None]
        if len(readable) > 1:
            student.files[number := self.random.choice(readable)] = None
            commands.withdraw(who, number + 1, self.term.out)
            self.run(self.term.grade)

    def marks(self):
        who, student = self.someone()
        student.share, student.comment = self.random.randrange(5) / 4, f"Note{self.step}."
        student.penalty = self.random.choice([0, 1])
        rows = f"{who},area,{student.share * self.points},{student.comment}"
        self.run(lambda: self.term.mark(rows, f"{who},penalty,{student.penalty}"))

    def formgrader(self):
        who, student = self.someone()
        student.share, student.comment = self.random.randrange(5) / 4, f"Note{self.step}."
        self.term.in_formgrader(self.key(who), "area", student.share * self.points, student.comment)
        self.random.choice([self.new_points, self.new_tests, self.download, self.marks])()

    def new_points(self):
        self.points = self.random.choice([4, 10, 20])
        self.term.write("course.toml", f"[quiz]\npoints = {{ area = {self.points} }}")
        self.run(self.term.grade)

    def new_tests(self):
        self.term.tests = f"tests {self.step}"
        self.run(self.term.grade)

    def question_added_and_removed(self):
        for master in MASTER + QUESTION, MASTER:
            self.term.master.write_text(master)
            self.run(self.term.grade)

    def check(self):
        totals = {}
        for who, student in self.students.items():
            shares = [tenths / 10 for tenths in student.files if tenths is not None]
            if shares := shares + [student.share] * (student.share is not None):
                totals[who] = max(0, shares[-1] * self.points - student.penalty)
                with self.term.gradebook() as opened:
                    score = opened.find_submission("quiz", self.key(who)).score
                assert score == pytest.approx(shares[-1] * self.points)
            if student.files:
                page = self.term.page(f"feedback/{self.key(who)}")
                assert "".join(re.findall(r"Note\d+\.", page)) == student.comment
                files = self.term.page(f"staff/{self.key(who)}").count('href="../files/')
                assert files == len(student.files)
        scale = 10 / self.points if self.moodle else 1
        assert self.term.uploaded() == pytest.approx({w: t * scale for w, t in totals.items()})
        graded = {row["name"]: float(row["total"]) for row in self.term.table() if row["total"]}
        assert sorted(graded.values()) == pytest.approx(sorted(totals.values()))


EVENTS = [
    *("download", "old_download", "late_file", "replacement", "withdrawal", "marks"),
    *("formgrader", "new_points", "new_tests", "question_added_and_removed"),
]


@pytest.mark.parametrize("seed", range(4))
def test_no_grade_mark_or_comment_is_lost_or_misplaced(term, monkeypatch, seed):
    model = RandomTerm(term, seed, monkeypatch)
    model.download(MOODLE if model.moodle else CANVAS)
    for event in model.random.sample(EVENTS * 2, 20):
        model.step += 1
        getattr(model, event)()
        model.check()
