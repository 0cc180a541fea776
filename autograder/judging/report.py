"""What the judge found. It is plain data: it travels between processes, and is stored as JSON.

A report holds shares, not points, so changing an exercise's points needs no new grading.
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Verdict:
    """One hidden case."""

    what: str
    why: str
    weight: float
    problem: str | None  # None if the case passed
    cause: str | None = None
    # For staff only, since it shows hidden inputs: bounded texts under headings such as "input".
    evidence: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Marks:
    """One exercise."""

    exercise: str
    title: str
    verdicts: list[Verdict]
    note: str = ""
    example: str = ""  # the simplest visible example that fails, as the notebook shows it
    picture: str | None = None  # of that example: a PNG in base64
    only_hidden: bool = False  # it lost points, and passes all the visible checks
    doubt: str = ""  # why these marks may be the grader's fault. Staff must then set the points.

    @property
    def share(self) -> float:
        earned = sum(verdict.weight for verdict in self.verdicts if not verdict.problem)
        return earned / sum(verdict.weight for verdict in self.verdicts)

    def points(self, out_of: float) -> float:
        return min(float(out_of), round(self.share * out_of, 2))


@dataclass(frozen=True)
class FinalResult:
    """What all the answers reach together."""

    exercise: str
    name: str  # such as "accuracy"
    value: float  # from 0 to 1
    pass_mark: float
    picture: str | None = None  # a JPEG in base64
    shortened: bool = False  # a shorter recipe passed, so the notebook's own was not run


@dataclass
class Report:
    # With marks: "graded", or "needs_review" if some are in doubt.
    # Without: "wrong_notebook", "too_large" or "harness_error", and the first note says why.
    status: str = "graded"
    marks: list[Marks] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the student and for staff
    result: FinalResult | None = None
    code: str = ""  # the student's own code that was graded, as one Python file
    cells: dict[str, str] = field(default_factory=dict)  # by exercise: the cell with its answer
    log: str = ""  # for staff: the traceback of a harness_error

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        marks = [
            Marks(**{**marks, "verdicts": [Verdict(**verdict) for verdict in marks["verdicts"]]})
            for marks in saved["marks"]
        ]
        result = saved["result"] and FinalResult(**saved["result"])
        return cls(**{**saved, "marks": marks, "result": result})
