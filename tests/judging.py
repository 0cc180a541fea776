"""What the tests of the judge share."""

import copy
import functools

from nbformat.v4 import new_code_cell, new_notebook

from autograder.authoring.assignment import load
from autograder.judging.judge import judge_for
from autograder.judging.setup import Setup
from autograder.sandbox import confine
from autograder.submissions.answers import answers_in

MODE = "none" if confine.why_not() else "kernel"  # the tests' students are our own code


@functools.cache
def setup(name="ps7"):
    return Setup(name, load(name).course, MODE, (), digest="")


def notebook_of(*cells):
    return new_notebook(cells=[new_code_cell(c) if isinstance(c, str) else c for c in cells])


def edited(notebook, exercise, answer=None, above=None, below=None, end=None):
    """A copy with another answer, or with new cells beside it or at the end."""
    notebook = copy.deepcopy(notebook)
    at = [cell.id for cell in notebook.cells].index(f"{exercise}_answer")
    notebook.cells[at].source = answer or notebook.cells[at].source
    for place, source in (len(notebook.cells), end), (at + 1, below), (at, above):
        if source:
            notebook.cells.insert(place, new_code_cell(source))
    return notebook


def report_on(notebook, exercises, name="ps7"):
    """The report with only these exercises marked, which saves the time of the others."""
    judge = judge_for(setup(name))
    report, findings = judge.read(answers_in(notebook))
    for exercise in judge.assignment.exercises if findings else []:
        if exercise.id in exercises:
            report.marks.append(judge.marks(exercise, findings, report))
    return report
