"""`ps7 marks`: read markers' CSV files into the records. All rows are recorded, or none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autograder.results.folder import ResultsFolder
from autograder.results.records import Basis, Mark, Record, now
from autograder.results.standing import UNFINISHED, Standing, standing_of
from autograder.results.tables import Rows, number_in, read_table
from autograder.submissions.names import squeezed
from detlab.files import SetupError

PENALTY, WHOLE = "penalty", ""  # in place of an exercise
ACCEPT, CLEAR = "accept", "clear"  # in place of points
MAX_PROBLEMS = 20


@dataclass(frozen=True)
class Decision:
    place: str  # the file and the row
    exercise: str
    points: float | str  # a number, "", ACCEPT, CLEAR, or a penalty's "10%"
    comment: str
    version: str  # of the answer that the marker saw, if their sheet says


def _headings(row: list[str]) -> list[str]:
    return [squeezed(cell).replace("comments", "comment") for cell in row]


def _is_header(rows: Rows) -> bool:
    headings = set(_headings(rows[0]))
    return {"student", "exercise"} <= headings and bool({"points", "comment"} & headings)


def filled_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows that have points or a comment, with their numbers."""
    table = read_table(path, _is_header)
    if table is None:
        raise SetupError(f"{path} needs a first row of student,exercise,points,comment.")
    headings = _headings(table.pop(min(table)))
    if twice := [h for h in ("student", "exercise", "points", "comment") if headings.count(h) > 1]:
        raise SetupError(f"{path} has two columns called {twice[0]}. Rename or delete one.")
    for number, row in table.items():
        cells = dict(zip(headings, map(str.strip, row), strict=True))
        if (cells.get("points") or cells.get("comment")) and _headings(row) != headings:
            yield number, cells


def record_marks(paths: Sequence[Path], folder: ResultsFolder) -> None:
    standings: dict[str, Standing] = {}
    decisions: dict[tuple[str, str], Decision] = {}
    problems = []
    rows = [(f"{path}, row {n}", cells) for path in paths for n, cells in filled_rows(path)]
    for place, cells in rows:
        try:
            record = _student(cells["student"], folder)
            if record.key not in standings:
                standings[record.key] = standing_of(record, folder)
            new = _decision(place, cells, standings[record.key])
            old = decisions.get((record.key, new.exercise))
            decisions[record.key, new.exercise] = _combined(old, new) if old else new
        except (LookupError, SetupError) as error:
            problems.append(f"{place}: {error}")
            if len(problems) == MAX_PROBLEMS:
                break
    if problems:
        raise SetupError("\n".join(["Nothing was recorded. Correct these rows first:", *problems]))
    folder.remove_uploads()
    for (key, _), decision in decisions.items():
        _apply(decision, standings[key])
    for standing in standings.values():
        folder.save(standing.record)
    if paths:
        print(f"Rows recorded: {len(decisions)}. Students: {len(standings)}.")


def _student(who: str, folder: ResultsFolder) -> Record:
    if not who:
        raise LookupError("The student is missing.")
    return folder.roster.find(who.removeprefix("'"))


def _decision(place: str, cells: dict[str, str], standing: Standing) -> Decision:
    names = {"": WHOLE, "all": WHOLE, "penalty": PENALTY}
    names |= {id.lower() + ending: id for id in standing.lines for ending in ("_answer", "")}
    exercise = names.get(cells["exercise"].lower())
    if exercise is None:
        choices = ", ".join([*standing.lines, PENALTY, "all"])
        raise SetupError(f"There is no exercise {cells['exercise']!r}. Choose from {choices}.")
    points = _points(cells.get("points", "").lower(), exercise, standing)
    comment = cells.get("comment", "").replace("\r\n", "\n")
    if cells.get("points", "").isdigit() and comment.isdigit():
        raise SetupError(
            f"The comment is only {comment}. Is it {cells['points']}.{comment} points?"
        )
    return Decision(place, exercise, points, comment, cells.get("version", "").removeprefix("v"))


def _points(text: str, exercise: str, standing: Standing) -> float | str:
    line = standing.lines.get(exercise)
    if text == ACCEPT and (line or exercise == WHOLE):
        if standing.status in UNFINISHED or (line and line.automatic is None and not line.by_hand):
            raise SetupError(f"{standing.name} has no points to accept there yet.")
        return text
    if not text or (text == CLEAR and exercise != WHOLE):
        return text
    if line:
        if (points := number_in(text)) is None or points > line.out_of:
            raise SetupError(
                f"{exercise} has {text!r} points. Give a number from 0 to {line.out_of:g}, with at "
                f"most two decimals, or {ACCEPT} or {CLEAR}."
            )
        return points
    if exercise == WHOLE:
        raise SetupError(
            f"Say which exercise gets {text!r}. Without one, only {ACCEPT} is allowed."
        )
    percent = text.endswith("%")
    most = 100 if percent else sum(line.out_of for line in standing.lines.values())
    if (points := number_in(text.lstrip("-−").removesuffix("%"))) is None or points > most:
        raise SetupError(f"The penalty is {text!r}. Give the points to take off, as in 5 or 10%.")
    return f"{points}%" if percent else points


def _combined(old: Decision, new: Decision) -> Decision:
    if "" not in (old.points, new.points) and old.points != new.points:
        raise SetupError(f"{old.place} gives this student other points for it. Keep one of them.")
    comment = "\n\n".join(filter(None, dict.fromkeys([old.comment, new.comment])))
    return replace(old if new.points == "" else new, comment=comment)


def _apply(decision: Decision, standing: Standing) -> None:
    record, points, today = standing.record, decision.points, now()[:10]
    mark, line = (
        record.marks.setdefault(decision.exercise, Mark()),
        standing.lines.get(decision.exercise),
    )
    basis = (
        replace(line.basis) if line else Basis(standing.attempt.digest if standing.attempt else "")
    )
    if decision.version not in ("", basis.answer):
        basis = Basis("earlier", decision.version)
    if decision.comment not in ("", mark.comment):
        if mark.comment:
            about = decision.exercise or "the whole work"
            record.history.append(f"{today} The comment on {about} was: {mark.comment}")
        mark.comment = "" if decision.comment.lower() == CLEAR else decision.comment
        mark.comment_basis, mark.comment_date = replace(basis), today
    if points == "":
        return
    if line and points == CLEAR:
        mark.points = mark.extra_credit = mark.basis = None
    elif line:
        mark.basis = basis
        if not isinstance(points, str):
            mark.points, mark.out_of = points, line.out_of
    elif decision.exercise == PENALTY:
        record.penalty = 0 if isinstance(points, str) else points
        record.penalty_percent = float(str(points)[:-1]) if str(points).endswith("%") else 0
    else:
        record.accepted = sorted({*record.accepted, *map(standing.token, standing.warnings)})
        for id, line in standing.lines.items():
            if line.in_doubt or line.outdated:
                record.marks.setdefault(id, Mark()).basis = replace(line.basis)
