"""A student's entry in feedback.zip, in the form that Canvas or Moodle hands back to them."""

import io
import json
import re
import textwrap
import warnings
from pathlib import PurePosixPath
from zipfile import ZipFile

from bs4 import BeautifulSoup

from autograder.results.folder import ResultsFolder
from autograder.results.records import Record
from autograder.results.roster import letters


def lms_of(folder: ResultsFolder) -> str:
    """ "canvas", "moodle", or "" for a class that came from neither."""
    kinds = (record.lms.lms for record in folder.records.values() if record.lms)
    return next(kinds, folder.roster.lms if folder.roster.lms == "moodle" else "")


def entry(
    record: Record, page: str, body: str, lms: str, folder: ResultsFolder
) -> tuple[str, str | bytes] | None:
    """Its name and content. None if the LMS could not deliver it to this student alone."""
    own, person = record.lms, folder.roster.person(record)
    if lms == "canvas":
        if not (own and own.lms == lms and own.upload):
            return None
        # Canvas takes the first numbers in the name for the user and the upload.
        name = "" if own.id.startswith("anon_") else f"{''.join(letters(own.name)) or 'student'}_"
        suffix = PurePosixPath(own.file).suffix.lower()
        return f"{name}{own.id}_{own.upload}_feedback{suffix}", _as_kind(suffix, page, body)
    if lms == "moodle":
        if person and folder.roster.lms == lms:
            name, id = person.name, person.id
        elif own and not folder.sheet and not re.search(r"(?i)\d|gr[ou]+p|team", own.name):
            name, id = own.name, own.id  # a group's number would reach some other participant
        else:
            return None
        name = re.sub(r"[_/\\]", " ", name)
        return f"{name}_{id}_assignsubmission_file_/feedback.html", page
    return f"{record.key}.html", page


def _as_kind(suffix: str, page: str, body: str) -> str | bytes:
    """Canvas gives the file the name of the student's upload, so it must be of that kind."""
    if suffix in (".html", ".htm"):
        return page
    if suffix == ".zip":
        with ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr("feedback.html", page)
        return buffer.getvalue()
    if suffix in (".pdf", ".py", ".txt"):
        text = BeautifulSoup(body, "html.parser").get_text().splitlines()
        lines = [line for paragraph in text for line in textwrap.wrap(paragraph, 80)]
        return _as_pdf(lines) if suffix == ".pdf" else "".join(f"# {line}\n" for line in lines)
    # On one line, so that no part of the HTML is read as Markdown.
    html = re.sub(r"(?s)(<pre.*?</pre>)|\n", lambda m: (m[1] or " ").replace("\n", "&#10;"), body)
    cell = {
        "cell_type": "markdown",
        "id": "feedback",
        "metadata": {},
        "source": f"<div>{html}</div>",
    }
    return json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": [cell]})


def _as_pdf(lines: list[str]) -> bytes:
    from matplotlib.backends.backend_pdf import PdfPages
    from matplotlib.figure import Figure

    # A file's name may be in a script that the font lacks.
    with warnings.catch_warnings(action="ignore"), PdfPages(buffer := io.BytesIO()) as pdf:
        for start in range(0, len(lines), 45):
            figure, text = Figure((8.3, 11.7)), "\n".join(lines[start : start + 45])
            figure.text(0.08, 0.94, text, va="top", linespacing=1.6, parse_math=False)
            pdf.savefig(figure)
    return buffer.getvalue()
