"""Keep nbgrader's gradebook and the records in step.

A table of our own in the gradebook holds what we last put there. Whatever differs from it was
done in the formgrader, and goes into the records. Then the records go into the gradebook.
This is plain SQL, because nbgrader's own calls commit once for each grade.
"""

import json
import shutil
import sqlite3
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import Any

from autograder.results import formgrader
from autograder.results.folder import ResultsFolder
from autograder.results.records import Basis, Mark, Record, digest_of, now
from autograder.results.standing import Standing, standing_of, standings
from detlab.files import SetupError, replacing

Values = dict[str, Any]  # what staff can change in the formgrader, as in "iou points"

WORK = """FROM submitted_assignment AS a JOIN submitted_notebook AS n ON n.assignment_id = a.id"""
GRADES = f"""SELECT student_id, c.name, g.id, manual_score, extra_credit, needs_manual_grade {WORK}
    JOIN grade AS g ON g.notebook_id = n.id JOIN base_cell AS c ON c.id = g.cell_id"""
COMMENTS = f"""SELECT student_id, c.name, g.id, manual_comment {WORK}
    JOIN comment AS g ON g.notebook_id = n.id JOIN base_cell AS c ON c.id = g.cell_id"""
STUDENTS_TABLES = "grade", "comment", "submitted_notebook", "submitted_assignment", "ps7_shown"
STAMP = " release"  # a row of our table that no student can have


@contextmanager
def _transaction(folder: ResultsFolder) -> Iterator[sqlite3.Connection]:
    path = folder.course / "gradebook.db"
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as db, db:
            db.execute("BEGIN IMMEDIATE")
            if not db.execute("SELECT * FROM sqlite_master WHERE name = 'assignment'").fetchone():
                raise sqlite3.DatabaseError("it is empty")
            db.execute(
                "CREATE TABLE IF NOT EXISTS ps7_shown (student TEXT PRIMARY KEY, shown TEXT)"
            )
            yield db
    except sqlite3.OperationalError as error:
        raise SetupError(
            f"{path} cannot be written ({error}). Check the disk, close the formgrader, and run "
            "the command again."
        ) from None
    except sqlite3.DatabaseError as error:
        raise SetupError(_damaged(folder, str(error))) from None


def _damaged(folder: ResultsFolder, cause: str) -> str:
    return (
        f"{folder.course / 'gradebook.db'} is damaged ({cause}). Put back a copy of it, or delete "
        "it and run the command again. It is then rebuilt from the records, without any manual "
        "marks that were made in the formgrader since the last `ps7` command."
    )


def read_marks(folder: ResultsFolder) -> None:
    """Take what staff have done in the formgrader into the records."""
    if not (folder.course / "gradebook.db").exists():
        if any(record.causes for record in folder.records.values()):
            folder.remarks.append(
                "course/gradebook.db was missing, and has been rebuilt from the records. Manual "
                "marks that were made in the formgrader since the last `ps7` command are not in it."
            )
        return
    with _transaction(folder) as db:
        if db.execute("PRAGMA quick_check").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("it is cut short or overwritten")
        if not db.execute("SELECT * FROM assignment").fetchone():
            raise sqlite3.DatabaseError("it is empty")
        _pull(db, folder)


def write_marks(folder: ResultsFolder) -> dict[str, Standing]:
    """Make the gradebook say what the records say. Returns where everyone stands."""
    path, stamp = folder.course / "gradebook.db", json.dumps(digest_of(folder.release_digest))
    if not path.exists():
        with replacing(path) as partial:
            formgrader.save_cells(folder, partial)
    with _transaction(folder) as db:
        _pull(db, folder)
        current = db.execute("SELECT * FROM ps7_shown WHERE student = ?", [STAMP]).fetchone()
        names = {name for (name,) in db.execute("SELECT name FROM source_cell")}
        if names != formgrader.cell_names(folder):
            # nbgrader cannot add a question below submissions. The records hold all of them.
            for table in STUDENTS_TABLES:
                db.execute(f"DELETE FROM {table}")
    if current != (STAMP, stamp):
        formgrader.save_cells(folder, path)
    with _transaction(folder) as db:
        _pull(db, folder)
        everyone = standings(folder)
        _push(db, folder, everyone)
        db.execute("REPLACE INTO ps7_shown VALUES (?, ?)", [STAMP, stamp])
    return everyone


def remove(key: str, folder: ResultsFolder) -> None:
    if (folder.course / "gradebook.db").exists():
        with _transaction(folder) as db:
            _delete(db, key, folder)


def _delete(db: sqlite3.Connection, key: str, folder: ResultsFolder) -> None:
    notebooks = f"(SELECT n.id {WORK} WHERE student_id = ?)"
    for table, column in ("grade", "notebook_id"), ("comment", "notebook_id"):
        db.execute(f"DELETE FROM {table} WHERE {column} IN {notebooks}", [key])
    db.execute(f"DELETE FROM submitted_notebook WHERE id IN {notebooks}", [key])
    db.execute("DELETE FROM submitted_assignment WHERE student_id = ?", [key])
    db.execute("DELETE FROM student WHERE id = ?", [key])
    db.execute("DELETE FROM ps7_shown WHERE student = ?", [key])
    for step in "submitted", "autograded":
        shutil.rmtree(folder.course / step / key, ignore_errors=True)


def _exercise(cell: str, folder: ResultsFolder) -> str:
    """nbgrader keeps an exercise's comment with its answer cell."""
    return cell if cell in folder.scheme.points else cell.removesuffix("_answer")


def _pull(db: sqlite3.Connection, folder: ResultsFolder) -> None:
    found: dict[str, Values] = defaultdict(dict)
    for key, id, _, points, extra, flagged in db.execute(GRADES):
        found[key] |= {f"{id} points": [points, extra], f"{id} flagged": bool(flagged)}
    for key, cell, _, comment in db.execute(COMMENTS):
        found[key][f"{_exercise(cell, folder)} comment"] = comment or ""
    for key, penalty in db.execute(f"SELECT student_id, late_submission_penalty {WORK}"):
        found[key][" penalty"] = penalty or 0
    shown = {key: json.loads(text) for key, text in db.execute("SELECT * FROM ps7_shown")}
    for key, values in found.items():
        before = shown.get(key)
        if key not in folder.records:  # its record was deleted: its marks wait here
            db.execute("DELETE FROM ps7_shown WHERE student = ?", [key])
        elif before is None or before | values != before:
            record = folder.records[key]
            before = before or _unmarked(record, folder, values)
            for name in (name for name in values if values[name] != before.get(name)):
                _take(name, values[name], before, record)
            folder.save(record)
            db.execute("REPLACE INTO ps7_shown VALUES (?, ?)", [key, json.dumps(before | values)])


def _unmarked(record: Record, folder: ResultsFolder, values: Values) -> Values:
    """For a student that we did not put there: all their marks are new to us."""
    before = _values(standing_of(record, folder))
    for name, value in values.items():
        id, _, kind = name.rpartition(" ")
        if kind == "flagged" or value in ("", 0, [None, None]):
            before[name] = value
        if kind == "flagged" and value and values[f"{id} points"][0] is not None:
            before[f"{id} basis"] = {"file": "earlier"}  # nbgrader had flagged this mark
    return before


def _take(name: str, value: Any, before: Values, record: Record) -> None:
    id, _, kind = name.rpartition(" ")
    if kind == "penalty":
        record.penalty, record.penalty_percent = value, 0
        return
    mark = record.marks.setdefault(id, Mark())
    basis, out_of = Basis(**before.get(f"{id} basis", {})), before.get(f"{id} out_of", 0)
    if kind == "comment":
        mark.comment, mark.comment_basis, mark.comment_date = value, basis, now()[:10]
    elif kind == "points":
        (mark.points, mark.extra_credit), mark.out_of, mark.basis = value, out_of, basis
    elif not value:  # the formgrader's Resolve button
        mark.basis = basis


def _values(standing: Standing) -> Values:
    values: Values = {" penalty": standing.penalty}
    for id, line in standing.lines.items():
        values |= {
            f"{id} points": [line.manual, line.mark.extra_credit],
            f"{id} flagged": line.points is None or line.outdated,
            f"{id} comment": line.mark.comment,
            f"{id} basis": asdict(line.basis),
            f"{id} out_of": line.out_of,
        }
    return values


def _push(db: sqlite3.Connection, folder: ResultsFolder, everyone: dict[str, Standing]) -> None:
    present = {key for (key,) in db.execute("SELECT student_id FROM submitted_assignment")}
    for key in (present & folder.records.keys()) - everyone.keys():
        _delete(db, key, folder)
    _add(db, [key for key in everyone if key not in present])
    values = {key: _values(standing) for key, standing in everyone.items()}
    for key, id, row, *_ in db.execute(GRADES).fetchall():
        if key in everyone:
            db.execute(
                "UPDATE grade SET auto_score = ?, manual_score = ?, extra_credit = ?, "
                "needs_manual_grade = ? WHERE id = ?",
                [
                    everyone[key].lines[id].automatic,
                    *values[key][f"{id} points"],
                    values[key][f"{id} flagged"],
                    row,
                ],
            )
    for key, cell, row, _ in db.execute(COMMENTS).fetchall():
        if key in everyone:
            comment = values[key].get(f"{_exercise(cell, folder)} comment") or None
            db.execute("UPDATE comment SET manual_comment = ? WHERE id = ?", [comment, row])
    for key, row in db.execute(f"SELECT student_id, n.id {WORK}").fetchall():
        if standing := everyone.get(key):
            db.execute(
                "UPDATE submitted_notebook SET late_submission_penalty = ? WHERE id = ?",
                [standing.penalty, row],
            )
            db.execute("REPLACE INTO ps7_shown VALUES (?, ?)", [key, json.dumps(values[key])])
            if person := folder.roster.person(standing.record):
                last, _, first = person.name.partition(", ")
                email = next((login for login in person.logins if "@" in login), None)
                db.execute(
                    "REPLACE INTO student (id, first_name, last_name, email, lms_user_id) "
                    "VALUES (?, ?, ?, ?, ?)",
                    [key, first, last, email, person.id],
                )


def _add(db: sqlite3.Connection, keys: list[str]) -> None:
    """Empty rows for new students, as nbgrader's `add_submission` makes them."""

    def insert(table: str, **columns: Any) -> str:
        columns = {"id": uuid.uuid4().hex} | columns
        slots = ", ".join("?" * len(columns))
        db.execute(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({slots})", [*columns.values()]
        )
        return columns["id"]

    notebook, assignment = db.execute("SELECT id, assignment_id FROM notebook").fetchone()
    cells = db.execute(
        "SELECT id, type FROM base_cell WHERE notebook_id = ?", [notebook]
    ).fetchall()
    for key in keys:
        db.execute("INSERT OR IGNORE INTO student (id) VALUES (?)", [key])
        work = insert("submitted_assignment", assignment_id=assignment, student_id=key)
        work = insert("submitted_notebook", assignment_id=work, notebook_id=notebook, flagged=False)
        for cell, kind in cells:
            if kind != "SolutionCell":
                insert("grade", notebook_id=work, cell_id=cell, needs_manual_grade=True)
            if kind != "GradeCell":
                insert("comment", notebook_id=work, cell_id=cell)
