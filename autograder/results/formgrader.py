"""What nbgrader's formgrader shows: the release, with a student's answers and verdicts put in."""

import copy
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from autograder.authoring.master import grade_id, is_test
from autograder.judging.report import Report
from autograder.judging.wording import as_text
from autograder.results.folder import ResultsFolder
from autograder.results.records import digest_of, write
from autograder.results.standing import Standing
from autograder.submissions.notebook_file import Unreadable
from autograder.submissions.written import written_answers


def filled_in(
    release: NotebookNode, submitted: NotebookNode, report: Report | None
) -> NotebookNode:
    """For people to read. Nothing runs this notebook."""
    written, cells = written_answers(submitted, release), []
    answers = {f"{id}_answer": source for id, source in (report.cells if report else {}).items()}
    for cell in map(copy.copy, release.cells):
        id = str(grade_id(cell))
        if id in answers:
            cell.source = answers[id]
        elif written.get(id):
            first, *rest = written[id]
            if first.cell_type == cell.cell_type:
                cell.update(_as_text(first), id=cell.id, metadata=cell.metadata)
            else:
                cell.source, rest = "# The answer is below.", written[id]
            more = [
                _as_text(c) | {"id": f"{id[:50]}-{n}", "metadata": {}} for n, c in enumerate(rest)
            ]
            cells += [cell, *more]
            continue
        cells.append(cell)
    if report and report.code:
        source = f"# All of the student's own code that was graded\n{report.code}"
        cells.append(nbformat.v4.new_code_cell(source, id="graded-code"))
    return nbformat.from_dict({**release, "cells": cells})


def _as_text(cell: NotebookNode) -> dict[str, Any]:
    """The formgrader would run a student's HTML. An invisible character after `<` stops that."""
    if cell.cell_type == "code":
        return dict(cell)
    return {"cell_type": "markdown", "source": re.sub(r"<(?=[A-Za-z/!?])", "<\u2060", cell.source)}


def show_verdicts(notebook: NotebookNode, report: Report) -> None:
    """Give each test cell its feedback and its points as output."""
    by_id = {marks.exercise: marks for marks in report.marks}
    for cell in filter(is_test, notebook.cells):
        if marks := by_id.get(str(grade_id(cell))):
            out_of = cell.metadata.nbgrader.points
            doubt = f"In doubt. {marks.doubt}\n" if marks.doubt else ""
            text = doubt + as_text(marks, out_of, report.result)
            # nbgrader gives full marks for anything but a plain number here.
            earned = {"data": {"text/plain": repr(marks.points(out_of))}, "metadata": {}}
            cell.outputs = nbformat.from_dict(
                [
                    {"output_type": "stream", "name": "stdout", "text": text},
                    {"output_type": "execute_result", "execution_count": None, **earned},
                ]
            )


def write_notebooks(standing: Standing, report: Report | None, folder: ResultsFolder) -> None:
    """A student's two notebooks in the course, unless they are as they should be."""
    record, attempt = standing.record, standing.attempt
    submitted, shown = (folder.in_course(step, record.key) for step in ("submitted", "autograded"))
    stamp = digest_of(
        attempt and attempt.digest, report and attempt and attempt.report, folder.release_digest
    )
    from_format_1 = report and attempt and attempt.migrated and not report.cells
    if shown.exists() and (stamp == record.in_formgrader or from_format_1):
        return
    submitted.unlink(missing_ok=True)
    shown.unlink(missing_ok=True)
    with suppress(FileNotFoundError, Unreadable):
        if attempt and not attempt.refusal:
            handed_in = folder.notebook(attempt)
            notebook = filled_in(folder.release, handed_in, report)
            show_verdicts(notebook, report or Report())
            for cell in notebook.cells:
                if "setup" in cell.metadata.get("tags", []):
                    cell.source = "# The support code is left out here."
            write(shown, json.dumps(notebook))
            handed_in.metadata = folder.release.metadata
            write(submitted, json.dumps(handed_in))
            record.in_formgrader = stamp


def cell_names(folder: ResultsFolder) -> set[str]:
    """The cells that the gradebook must know."""
    about = [cell.metadata.get("nbgrader", {}) for cell in folder.release.cells]
    return {
        a["grade_id"] for a in about if any(map(a.get, ("grade", "solution", "locked", "task")))
    }


def save_cells(folder: ResultsFolder, gradebook: Path) -> None:
    """What `nbgrader generate_assignment` does to the gradebook, in a folder of any name."""
    from alembic.script import ScriptDirectory
    from nbgrader import api, dbutil
    from nbgrader.preprocessors import SaveCells
    from sqlalchemy import URL, create_engine

    url, name = URL.create("sqlite", database=str(gradebook)), folder.scheme.name
    if not gradebook.exists():  # nbgrader would look for the `alembic` command on the PATH
        engine = create_engine(url)
        with engine.begin() as db:
            db.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL)")
            version = ScriptDirectory(dbutil.ALEMBIC_DIR).get_current_head()
            db.exec_driver_sql("INSERT INTO alembic_version VALUES (?)", (version,))
        engine.dispose()
    with api.Gradebook(url, "") as opened:  # type: ignore[arg-type]
        opened.update_or_create_assignment(name)
    notebook = copy.deepcopy(folder.release)
    with_hidden_tests = {grade_id(cell): cell.source for cell in folder.source.cells}
    for cell in filter(is_test, notebook.cells):
        cell.source = with_hidden_tests.get(grade_id(cell), cell.source)
    SaveCells().preprocess(
        notebook, {"nbgrader": {"notebook": name, "assignment": name, "db_url": url}}
    )
