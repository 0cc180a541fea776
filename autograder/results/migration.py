"""Bring a results folder of format 1 up to date, in place. It may be stopped and run again."""

import hashlib
import re
from datetime import datetime
from pathlib import Path
from typing import Any

import nbformat

from autograder.authoring.master import grade_id, is_test
from autograder.judging.report import Report
from autograder.results import gradebook
from autograder.results.folder import ResultsFolder
from autograder.results.publishing import note_total
from autograder.results.records import Attempt, Record, Scheme, store, stored_fields, write
from autograder.results.standing import standings
from autograder.submissions.names import LmsName
from detlab.files import SetupError

TESTS = "format 1"  # no tests have this digest, so the next `ps7 grade` judges everyone again
RESULT_ID, RESULT_NAME = "map", "mAP"  # format 1 had no other
NOTICE = "These results come from a generated data set."


def migrate(out: Path) -> None:
    """class.json comes last, so the folder is of format 2 only once all of it is."""
    sources = list(out.glob("course/source/*/*.ipynb"))
    try:
        source = nbformat.read(sources[0], 4)
    except (IndexError, ValueError):
        raise SetupError(f"{out / 'course/source'} is damaged. Put back a copy of it.") from None
    graded = [cell for cell in source.cells if "points" in cell.metadata.get("nbgrader", {})]
    points = {str(grade_id(cell)): float(cell.metadata.nbgrader.points) for cell in graded}
    written = [str(grade_id(cell)) for cell in graded if not is_test(cell)]
    name, result = sources[0].stem, RESULT_ID if RESULT_ID in points else None
    course = source.metadata.get("ps7_course", "")  # in a later folder that has lost its class.json
    scheme = Scheme(name, name, points, written, result, RESULT_NAME, "", course, TESTS)
    mark = re.search(r"(?m)^PASS_MARK = ([\d.]+)", "\n".join(cell.source for cell in source.cells))

    for path in out.glob("records/*.record.json"):
        advice = "Delete it, and give that student's file again."
        if (old := stored_fields(path, advice))["format"] == 1:
            try:
                store(path, _record(old, out, name, float(mark[1]) if mark else 0, path))
            except (LookupError, TypeError):
                raise SetupError(f"{path}, or the report beside it, is damaged. {advice}") from None
            scheme.notice = NOTICE if old["generated"] else scheme.notice
    folder = ResultsFolder(out, scheme)
    gradebook.read_marks(folder)
    for standing in standings(folder).values():
        note_total(standing, folder)
        folder.save(standing.record)
    folder.save_class()
    for path in out.glob("records/*.report.json"):
        path.unlink()
    print(f"{out} has been brought up to this version's format, with all its grades and marks.")
    if (out / "upload.csv").exists():
        print("Give --gradebook once more. The sheet is remembered from now on.")
        folder.remove_uploads()


def _record(old: dict[str, Any], out: Path, name: str, pass_mark: float, path: Path) -> Record:
    key, status, notes = old["key"], old["status"], old["notes"]
    received = datetime.fromtimestamp(path.stat().st_mtime).astimezone().isoformat()
    attempt = Attempt(old["file"], f"unread-{key}", received, late=old["late"], migrated=True)
    attempt.notes, attempt.rivals = (
        notes[status not in ("graded", "pending") :],
        old["attempts"] - 1,
    )
    record = Record(key, old["student"], attempts=[attempt])
    lms = LmsName.parse(old["file"])
    if lms and not lms.name.isascii() and old["file"].startswith(record.student):
        record.lms = lms  # format 1 took Canvas's names in Hindi or Thai for plain ones
    kept = out / "course/submitted" / record.key / name / f"{name}.ipynb"
    if status not in ("graded", "pending", "harness_error"):
        attempt.refusal = (status, notes[0])
        if not old["fingerprint"] and kept.exists():  # an earlier file, which this one had hidden
            attempt = Attempt(kept.name, "", received, migrated=True)
            record.attempts.insert(0, attempt)
    if kept.exists():
        attempt.digest = hashlib.sha256(kept.read_bytes()).hexdigest()[:20]
        write(out / "files" / f"{attempt.digest}.ipynb", kept.read_bytes())
    saved = out / "records" / f"{record.key}.report.json"
    if status == "graded" and saved.exists():
        attempt.report, attempt.tests = f"format-1-{record.key}", TESTS
        report = _report(stored_fields(saved, "Delete it, to grade that student again."), pass_mark)
        store(out / "records/reports" / f"{attempt.report}.json", report)
    return record


def _report(old: dict[str, Any], pass_mark: float) -> Report:
    result = {"exercise": RESULT_ID, "name": RESULT_NAME, "pass_mark": pass_mark}
    result |= {"value": old["map"], "picture": old["picture"]}
    fields = {"marks": old["marks"], "notes": old["notes"]}
    return Report.from_json(fields | {"result": None if old["map"] is None else result})
