"""Find the answers to the questions that are graded by hand."""

from nbformat import NotebookNode

from autograder.authoring.master import grade_id


def is_written(cell: NotebookNode) -> bool:
    about = cell.metadata.get("nbgrader", {})
    return bool(about.get("grade") and about.get("solution") or about.get("task"))


def written_answers(
    submitted: NotebookNode, release: NotebookNode
) -> dict[str, list[NotebookNode]]:
    """By question: the cells that its marker must see. None at all means that it has no answer.

    Those are its own cell, and the new cells between its neighbours. If they hold nothing, the
    answer may stand anywhere, so they are all the new cells of its kind that no question claims.
    """
    questions = {n: cell for n, cell in enumerate(release.cells) if is_written(cell)}
    if not questions:
        return {}
    by_id = {cell.id: number for number, cell in enumerate(release.cells)}
    by_id |= {grade_id(cell): n for n, cell in enumerate(release.cells) if grade_id(cell)}
    by_text = {cell.source.strip(): number for number, cell in enumerate(release.cells)}
    placeholders = {cell.source.strip() for cell in questions.values()} | {""}

    found: dict[int, list[NotebookNode]] = {number: [] for number in questions}
    unclaimed: list[NotebookNode] = []
    place = -1  # in the release, of the last cell that came from it
    for cell in submitted.cells:
        text = cell.source.strip()
        named = by_id.get(grade_id(cell), by_id.get(cell.get("id")))
        if text in placeholders:
            place = named if named in questions else place + (bool(text) and place + 1 in questions)
        elif text in by_text:
            place = by_text[text]
        elif named is not None and grade_id(release.cells[named]):
            place = named
            found.get(place, []).append(cell)
        else:  # a new cell, or one of ours that the student has written in
            found.get(place, found.get(place + 1, unclaimed)).append(cell)
    return {
        str(grade_id(question)): found[number]
        or [cell for cell in unclaimed if cell.cell_type in (question.cell_type, "raw")]
        for number, question in questions.items()
    }
