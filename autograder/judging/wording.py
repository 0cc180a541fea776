"""What a student reads about one exercise. Pages, Gradescope and nbgrader all show these words."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from markupsafe import Markup

from autograder.judging.report import FinalResult, Marks


class Part(NamedTuple):
    kind: Literal["text", "lost", "quiet", "code", "png", "jpeg"]
    content: str


HTML = {
    "text": Markup("<p>{}</p>"),
    "lost": Markup('<p class="lost">{}</p>'),
    "quiet": Markup('<p class="quiet">{}</p>'),
    "code": Markup("<pre>{}</pre>"),
    "png": Markup('<p><img src="data:image/png;base64,{}" alt="The example, drawn"></p>'),
    "jpeg": Markup('<p><img src="data:image/jpeg;base64,{}" alt="What your code produced"></p>'),
}


def as_html(marks: Marks, out_of: float, result: FinalResult | None) -> Markup:
    parts = explain(marks, out_of, result)
    return Markup("\n").join(HTML[kind].format(content) for kind, content in parts)


def as_text(marks: Marks, out_of: float, result: FinalResult | None) -> str:
    parts = explain(marks, out_of, result)
    return "\n".join(content for kind, content in parts if kind not in ("png", "jpeg"))


def explain(marks: Marks, out_of: float, result: FinalResult | None) -> Iterator[Part]:
    if marks.note:
        yield Part("text", marks.note)
    if marks.example:
        yield Part("text", "This is the simplest visible check that your answer fails:")
        yield Part("code", marks.example)
        if marks.picture:
            yield Part("png", marks.picture)
    yield from cases(marks, out_of)
    if result and result.exercise == marks.exercise:
        yield from final_result(result)


def cases(marks: Marks, out_of: float) -> Iterator[Part]:
    """What each failed case cost. Cases that failed in the same way share one explanation."""
    failed = [verdict for verdict in marks.verdicts if verdict.problem]
    whole = {(verdict.problem, verdict.cause) for verdict in marks.verdicts}
    if len(whole) == 1 and marks.verdicts[0].cause in ("unfinished", "off limits"):
        yield Part("lost", f"✗ {failed[0].problem}")
        return
    per_weight = out_of / sum(verdict.weight for verdict in marks.verdicts)
    for problem in dict.fromkeys(verdict.problem for verdict in failed):
        yield Part("lost", f"✗ {problem}")
        for verdict in (verdict for verdict in failed if verdict.problem == problem):
            cost = round(verdict.weight * per_weight, 2)
            yield Part("text", f"−{cost:g} for {verdict.what}. Why it matters: {verdict.why}")
    if marks.only_hidden:
        yield Part(
            "text",
            "Your answer passes the visible checks. To find the fault, make a small input of the "
            "kind named above, work out its result on paper, and compare.",
        )
    if passed := [verdict.what for verdict in marks.verdicts if not verdict.problem]:
        yield Part("quiet", f"✓ Passed: {'; '.join(passed)}.")


def final_result(result: FinalResult) -> Iterator[Part]:
    yield Part(
        "text",
        f"Your code reached {result.value:.1%} {result.name}, against a pass mark of "
        f"{100 * result.pass_mark:g}%.",
    )
    if result.shortened:
        yield Part(
            "quiet",
            "A shorter recipe than the notebook's was enough to pass, so the grader stopped there. "
            "The figure in your notebook is probably higher.",
        )
    if result.picture:
        yield Part("jpeg", result.picture)
