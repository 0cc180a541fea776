"""The class page and each student's feedback page. Every page is one file, with no script."""

import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from autograder.results.records import Results
from detlab.files import replacing
from detlab.voc.dataset import GENERATED_NOTICE

TEMPLATES = Environment(
    loader=PackageLoader("autograder.results"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)
TEMPLATES.filters["points"] = lambda x: "–" if x is None else f"{round(x, 2):g}"
TEMPLATES.filters["percent"] = lambda x: "–" if x is None else f"{x:.1%}"
BINS = 10


def write_all(results: Results, remarks: Sequence[str]) -> None:
    failures: Counter[tuple[str, str]] = Counter()
    pass_mark = results.assignment.pass_mark()
    for key, row in results.rows.items():
        report = results.report(key) if row.points else None
        for marks in report.marks if report else []:
            tried = [v for v in marks.verdicts if v.problem and v.cause != "unfinished"]
            failures.update((marks.exercise, verdict.what) for verdict in tried)
        _write(
            results.out / "feedback" / f"{key}.html",
            "feedback.html",
            results,
            generated=row.record.generated,
            row=row,
            report=report,
            pass_mark=pass_mark,
        )

    rows = list(results.rows.values())
    totals = [row.total for row in rows if row.total is not None]
    bins = Counter(min(int(BINS * total / results.out_of), BINS - 1) for total in totals)
    _write(
        results.out / "index.html",
        "class.html",
        results,
        generated=any(row.record.generated for row in rows),
        rows=rows,
        remarks=remarks,
        has_result=results.assignment.has_result,
        totals=totals,
        median=statistics.median(totals) if totals else None,
        bins=[(i * results.out_of / BINS, bins[i]) for i in range(BINS)],
        failures=failures.most_common(10),
    )


def _write(path: Path, template: str, results: Results, generated: bool, **values: Any) -> None:
    page = TEMPLATES.get_template(template).render(
        name=results.assignment.name,
        points=results.points,
        out_of=results.out_of,
        notice=GENERATED_NOTICE if generated else "",
        **values,
    )
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8")
