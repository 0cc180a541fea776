"""Hand the notebooks that are due to an executor, and record each report as it comes."""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import AbstractContextManager
from functools import partial

from tqdm import tqdm

from autograder.judging.report import Report
from autograder.judging.setup import Setup
from autograder.results.folder import ResultsFolder
from autograder.results.records import digest_of, write
from autograder.results.sheets import write_grades
from autograder.results.standing import Standing, standing_of, standings
from autograder.submissions.answers import Answers, answers_in
from autograder.submissions.notebook_file import Unreadable

Judge = Callable[[Setup, Answers], Report]
Submit = Callable[[Answers], Future[Report]]
Executors = Callable[[Setup, int], AbstractContextManager[Executor]]  # the int: how many jobs


def judge_class(
    folder: ResultsFolder, setup: Setup, jobs: int, executors: Executors, judge: Judge
) -> None:
    """Until nobody is pending: if a file is the wrong notebook, an earlier one may be due."""
    for record in folder.records.values():
        for attempt in record.attempts:
            attempt.error = ""
    recorder = Recorder(folder)
    while waiting := [s for s in recorder.everyone.values() if s.status == "pending"]:
        with executors(setup, min(jobs, len(waiting))) as executor:
            recorder.run(
                waiting, partial(executor.submit, partial(judge, setup)), in_flight=2 * jobs
            )


class Recorder:
    def __init__(self, folder: ResultsFolder):
        self.folder, self.everyone = folder, standings(folder)
        self.running: dict[Future[Report], str] = {}  # the name that each report will have
        self.owners: dict[str, list[Standing]] = {}  # by that name: equal answers are judged once
        self.bar = tqdm(disable=True)
        self.next_writing = 0.0
        self.write_grades()

    def run(self, waiting: list[Standing], submit: Submit, in_flight: int) -> None:
        with tqdm(desc="grading", total=len(waiting), unit="submission") as self.bar:
            for standing in waiting:
                if not self.start(standing, submit):
                    break
                self.finish(leaving=in_flight)
            self.finish(leaving=0)

    def start(self, standing: Standing, submit: Submit) -> bool:
        """False if the executor has broken down, and a new one is needed."""
        folder, attempt = self.folder, standing.attempt
        assert attempt
        try:
            answers = answers_in(folder.notebook(attempt))
        except (OSError, Unreadable):
            note = f"{folder.file(attempt)} is missing or damaged. Give this student's file again."
            self.record(standing, "", Report("harness_error", notes=[note], log=note))
            return True
        name = digest_of(folder.scheme.tests, answers.digest())
        if name in self.owners:
            self.owners[name].append(standing)
        elif report := folder.report(name):
            self.record(standing, name, report)
        else:
            try:
                self.running[submit(answers)] = name
            except BrokenExecutor:
                if not self.running:
                    self.record(standing, name, died())
                return False
            self.owners[name] = [standing]
        return True

    def finish(self, leaving: int) -> None:
        """Wait until no more than `leaving` jobs are running."""
        while len(self.running) > leaving:
            for future in wait(self.running, return_when=FIRST_COMPLETED).done:
                name = self.running.pop(future)
                error = "It was cancelled." if future.cancelled() else future.exception()
                report = died(repr(error)) if error else future.result()
                if report.marks and report.status != "harness_error":
                    self.folder.save_report(name, report)
                for standing in self.owners.pop(name):
                    self.record(standing, name, report)

    def record(self, standing: Standing, name: str, report: Report) -> None:
        folder, record, attempt = self.folder, standing.record, standing.attempt
        assert attempt
        log = folder.out / "logs" / f"{record.key}.txt"
        if report.status == "harness_error":
            attempt.error = report.notes[0]
            write(log, report.log)
        else:
            attempt.report, attempt.tests = name, folder.scheme.tests
            attempt.refusal = None if report.marks else (report.status, report.notes[0])
            log.unlink(missing_ok=True)
        folder.save(record)
        self.everyone[record.key] = standing_of(record, folder)
        self.bar.update()
        self.write_grades()

    def write_grades(self) -> None:
        """As often as fits into a twentieth of the time, which keeps a large class linear."""
        if (start := time.monotonic()) >= self.next_writing:
            write_grades(self.everyone.values(), self.folder, for_upload=False)
            self.next_writing = start + 20 * (time.monotonic() - start)


def died(log: str = "") -> Report:
    note = "A grading process died. Grade again, with fewer --jobs if memory was short."
    return Report("harness_error", notes=[note], log=log)
