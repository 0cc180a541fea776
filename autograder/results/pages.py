"""The pages. Each is one file that works offline, and whatever people wrote stays text in it."""

import base64
import hashlib
import re
import statistics
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from nbformat import NotebookNode

from autograder.authoring.master import SOLUTION, grade_id
from autograder.judging.report import Report
from autograder.judging.wording import as_html
from autograder.results.folder import ResultsFolder
from autograder.results.records import Mark, write
from autograder.results.standing import STATUS_IN_WORDS, UNFINISHED, Standing
from autograder.submissions.notebook_file import MAX_PICTURE_CHARACTERS, Unreadable
from detlab.files import replacing

BINS = 10
MAX_TEXT = 50_000  # characters of any one text on a page; Markdown may also hold a pasted picture
MARKDOWN = MarkdownIt("js-default", {"breaks": True})  # shows HTML as text


def bounded(text: str, limit: int = MAX_TEXT) -> str:
    more = len(text) - limit
    return f"{text[:limit]}\n[{more:,} more characters]" if more > 0 else text


TEMPLATES = Environment(
    loader=PackageLoader("autograder.results"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals.update(explained=as_html, in_words=STATUS_IN_WORDS, unfinished=UNFINISHED)
TEMPLATES.filters.update(
    points=lambda x: "–" if x is None else f"{round(x, 2):g}",
    percent=lambda x: "–" if x is None else f"{x:.1%}",
    bounded=bounded,
    with_code=lambda text: Markup(re.sub("`(.*?)`", r"<code>\1</code>", str(escape(text)))),
    markdown=lambda text: Markup(MARKDOWN.render(bounded(text, MAX_PICTURE_CHARACTERS))),
)


def _about_an_earlier_file(mark: Mark, standing: Standing, id: str) -> bool:
    then, line = mark.comment_basis, standing.lines.get(id)
    if line and line.basis.share is None and then.answer == line.basis.answer:
        return False  # a written answer that has not changed
    return bool(standing.attempt and then.file != standing.attempt.digest)


TEMPLATES.globals["about_an_earlier_file"] = _about_an_earlier_file


def feedback(standing: Standing, report: Report | None, folder: ResultsFolder) -> Markup:
    """All that a student is told. It holds nothing of the hidden tests but their names."""
    template = TEMPLATES.get_template("feedback_body.html")
    return Markup(template.render(scheme=folder.scheme, s=standing, report=report))


def write_student_pages(
    standing: Standing, report: Report | None, body: Markup, folder: ResultsFolder
) -> str:
    """feedback/KEY.html and staff/KEY.html. Returns the first."""
    values = {"scheme": folder.scheme, "s": standing}
    page = TEMPLATES.get_template("feedback.html").render(body=body, **values)
    write(folder.out / "feedback" / f"{standing.record.key}.html", page)
    files = [
        (a, folder.file(a).name if folder.file(a).exists() else "")
        for a in standing.record.attempts
    ]
    staff = TEMPLATES.get_template("staff.html").render(report=report, files=files, **values)
    write(folder.out / "staff" / f"{standing.record.key}.html", staff)
    return page


def write_class_page(
    everyone: Collection[Standing], failures: Counter[tuple[str, str]], folder: ResultsFolder
) -> None:
    out_of, present = folder.scheme.out_of or 1, {s.record.person for s in everyone}
    totals = [s.total for s in everyone if s.total is not None]
    bins = Counter(min(int(BINS * total / out_of), BINS - 1) for total in totals)
    script = Path(__file__).with_name("templates").joinpath("class.js").read_text(encoding="utf-8")
    _stream(
        folder.out / "index.html",
        "class.html",
        script=Markup(script),  # the page lets no other script run
        script_hash=f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}",
        logins=lambda record: " ".join(p.logins if (p := folder.roster.person(record)) else []),
        scheme=folder.scheme,
        sheet=folder.sheet,
        everyone=sorted(everyone, key=lambda s: s.name.casefold()),
        absent=[p for id, p in folder.roster.people.items() if id not in present and p.is_real],
        unmarked={
            id: sum(s.lines[id].points is None for s in answered(id, everyone))
            for id in folder.scheme.written
        },
        remarks=folder.remarks,
        totals=totals,
        median=statistics.median(totals) if totals else None,
        bins=[(i * out_of / BINS, bins[i]) for i in range(BINS)],
        failures=failures.most_common(10),
    )


def answered(question: str, everyone: Collection[Standing]) -> list[Standing]:
    """Those whose notebook can be read. Answers come first, and blanks last."""
    readable = [s for s in everyone if s.attempt and not s.attempt.refusal]
    return sorted(readable, key=lambda s: s.lines[question].automatic is not None)


def write_marking_page(question: str, students: list[Standing], folder: ResultsFolder) -> None:
    cells = folder.source.cells
    number = next(n for n, cell in enumerate(cells) if grade_id(cell) == question)

    def answers() -> Iterator[tuple[Standing, list[NotebookNode]]]:
        for standing in students:
            with suppress(OSError, Unreadable):
                assert standing.attempt
                yield standing, folder.written(standing.attempt)[question]

    _stream(
        folder.out / "marking" / f"{question}.html",
        "marking.html",
        scheme=folder.scheme,
        id=question,
        asked=cells[number - 1] if number else None,
        model=NotebookNode(cells[number], source=SOLUTION.sub(r"\2", cells[number].source)),
        answers=answers(),
    )


def _stream(path: Path, template: str, **values: Any) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        TEMPLATES.get_template(template).stream(**values).dump(file, "utf-8", "replace")
