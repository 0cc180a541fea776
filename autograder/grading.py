"""`ps7 grade`: take a class through nbgrader, several students at a time."""

import hashlib
import json
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

import nbformat
import psutil
from filelock import FileLock, Timeout
from nbgrader.converters import Autograde
from tqdm import tqdm
from traitlets.config import Config

from autograder import plugin
from autograder.authoring.assignment import FOLDER, Assignment, grade_id, load
from autograder.authoring.bundle import bundle
from autograder.authoring.release import (
    convert,
    generate,
    source_notebook,
    support_files,
    write_notebook,
)
from autograder.judging.judge import Report, judge_for
from autograder.results import pages
from autograder.results.lms import Sheet
from autograder.results.records import Record, Results
from autograder.sandbox.client import mode
from autograder.submissions.answers import recover
from autograder.submissions.intake import Submission, collect
from autograder.submissions.notebook_file import Unreadable
from detlab.backbone import Backbone
from detlab.files import SetupError
from detlab.voc import load_split
from detlab.voc.dataset import GENERATED_NOTICE, data_folder, on_disk, settings

MEMORY_PER_JOB = 1.5 * 2**30


def grade(
    source: Path,
    name: str,
    out: Path,
    jobs: int | None = None,
    gradebook: Path | None = None,
    column: str | None = None,
) -> bool:
    """Write all the results into `out`. False if the harness left someone ungraded."""
    assignment = load(name)
    mode()
    submissions = collect(source, name, exclude=out)
    sheet = Sheet.read(gradebook, name, column) if gradebook else None
    if not on_disk():
        raise SetupError(f"{data_folder()} holds no data set. Run `ps7 data`, or set PS7_DATA.")
    out.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(out / ".lock", timeout=0):
            results = Results(out.absolute(), assignment)
            try:
                grade_class(submissions, results, jobs or default_jobs())
            except KeyboardInterrupt:
                print("\nStopped. Run the same command again to grade the rest.", file=sys.stderr)
                sheet = None
            return publish(results, submissions, sheet)
    except Timeout:
        raise SetupError(f"Another `ps7 grade` is writing to {out}. Wait for it to end.") from None


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(cores, int(psutil.virtual_memory().available / MEMORY_PER_JOB)))


def tests_digest(assignment: Assignment) -> str:
    """Changes with anything but the submission that a grade depends on."""
    digest = hashlib.sha256((FOLDER / assignment.name / "master.py").read_bytes())
    modules = ["autograder.plugin", "autograder.sandbox.zygote", f"{assignment.package}.hidden"]
    code = bundle(f"import {module}" for module in modules).files | support_files(assignment).files
    for content in code.values():
        digest.update(content)
    for split in load_split("train"), load_split("val"):
        digest.update(f"{split.digest()} {split.classes}".encode())
        for column in split.sizes, *vars(split.objects).values():
            digest.update(column.numpy().tobytes())
    digest.update(f"{Backbone().digest()} {assignment.pass_mark()}".encode())
    return digest.hexdigest()


def grade_class(submissions: Sequence[Submission], results: Results, jobs: int) -> None:
    assignment = results.assignment
    generate(source_notebook(assignment), results.course)
    tests = tests_digest(assignment)
    records = [take_in(submission, tests, results) for submission in submissions]
    given = {record.key for record in records}
    earlier = [
        brought_up(r, tests, results) for r in results.records.values() if r.key not in given
    ]
    results.start(records, earlier)
    if waiting := [row.record for row in results.rows.values() if row.status == "pending"]:
        assignment.prepare()
        finished = in_parallel(waiting, results, jobs)
        for record in tqdm(finished, "grading", len(waiting), unit="submission"):
            results.update(record)


def take_in(submission: Submission, tests: str, results: Results) -> Record:
    """Put a notebook where nbgrader expects it, unless it has been graded as it is."""
    record = Record(submission.student, submission.key, submission.file, "pending")
    record = replace(record, notes=list(submission.notes), attempts=submission.attempts)
    record = replace(record, late=submission.late, generated=settings().generated)
    try:
        notebook = submission.read()
    except Unreadable as error:
        return record.failed(error.status, error.message)
    fingerprint = fingerprint_of(notebook, tests)
    old = results.records.get(record.key)
    if old and old.fingerprint == fingerprint and results.is_complete(old):
        return replace(record, status="graded", fingerprint=fingerprint)
    write_notebook(notebook, results.notebook("submitted", record.key))
    return replace(record, fingerprint=fingerprint)


def brought_up(record: Record, tests: str, results: Results) -> Record:
    """A student of an earlier run. If the tests have changed, the kept notebook is graded again."""
    if record.status not in ("graded", "pending"):
        return record
    path = results.notebook("submitted", record.key)
    if not path.exists():
        return record.failed("harness_error", f"{path} has gone. Give this student's file again.")
    fingerprint = fingerprint_of(nbformat.read(path, 4), tests)
    if record.fingerprint == fingerprint and results.is_complete(record):
        return record
    return replace(
        record, status="pending", fingerprint=fingerprint, generated=settings().generated
    )


def fingerprint_of(notebook: nbformat.NotebookNode, tests: str) -> str:
    cells = [[cell.cell_type, grade_id(cell), cell.source] for cell in notebook.cells]
    return hashlib.sha256(json.dumps([tests, cells]).encode()).hexdigest()


def in_parallel(waiting: Sequence[Record], results: Results, jobs: int) -> Iterator[Record]:
    # Processes, because nbgrader changes directory. Forked ones share torch and the data.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(min(jobs, len(waiting)), context, initializer=start_worker)
    try:
        futures = {
            pool.submit(grade_one, r, results.out, results.assignment.name): r for r in waiting
        }
        for future in as_completed(futures):
            record = futures.pop(future)
            try:
                yield future.result()
            except BrokenExecutor:
                yield record.failed("harness_error", "A grading process died. Try fewer --jobs.")
    finally:
        for worker in multiprocessing.active_children():
            worker.kill()
        pool.shutdown(cancel_futures=True)


def start_worker() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""

    def wait_for_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent, daemon=True).start()


def grade_one(record: Record, out: Path, name: str) -> Record:
    """`nbgrader autograde` for one student, with our config."""
    results = Results(out, load(name), read=False)
    config = Config()
    plugin.configure(config)
    try:
        recover(nbformat.read(results.notebook("submitted", record.key), 4), load(name))
        convert(
            Autograde, config, root=str(results.course), assignment_id=name, student_id=record.key
        )
        graded = nbformat.read(results.notebook("autograded", record.key), 4)
    except Unreadable as error:
        return record.failed(error.status, error.message)
    except Exception:
        judge_for.cache_clear()  # the next student gets a new sandbox
        results.log(record.key, traceback.format_exc())
        return record.failed("harness_error", f"The grader failed: see logs/{record.key}.txt.")
    results.save_report(record.key, Report.from_json(graded.metadata[plugin.REPORT]))
    return replace(record, status="graded")


def publish(results: Results, submissions: Sequence[Submission], sheet: Sheet | None) -> bool:
    """Write the pages and the gradebook's copy, and say what needs a look."""
    rows, lines = results.rows, []
    if sheet:
        totals = [(submission, rows[submission.key].total) for submission in submissions]
        unmatched = sheet.fill(totals, results.out_of, results.out / "upload.csv")
        lines.append(f"{results.out / 'upload.csv'} has the grades in the column {sheet.column!r}.")
        if unmatched.not_in_sheet:
            lines.append(
                f"Handed in, but not in the gradebook: {'; '.join(unmatched.not_in_sheet)}"
            )
        if missing := unmatched.without_submission:
            lines.append(f"In the gradebook, but with no submission: {'; '.join(missing)}")
    pages.write_all(results, lines)

    graded = sum(row.total is not None for row in rows.values())
    attention = sum(row.needs_attention for row in rows.values())
    print(f"{graded} of {len(rows)} graded, and {attention} to look at.", *lines, sep="\n")
    print(f"Grades: {results.out / 'grades.csv'}\nOpen {results.out / 'index.html'}")
    if settings().generated:
        print(GENERATED_NOTICE)
    return not any(row.status in ("pending", "harness_error") for row in rows.values())
