"""CSV files, as people's spreadsheets save them and open them."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from bs4 import UnicodeDammit

from detlab.files import SetupError

MAX_BYTES = 20_000_000

Rows = list[list[str]]


def read_table(path: Path, is_header: Callable[[Rows], bool]) -> dict[int, list[str]] | None:
    """The rows from the header on, by row number, all of one length and none empty.

    `is_header` is shown two rows at a time. None if it accepts none of the first twenty.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SetupError(
                f"{path} is past the limit of {MAX_BYTES // 1_000_000} MB for a sheet."
            )
        data = path.read_bytes()
        if data.startswith((b"PK", b"\xd0\xcf")):
            raise SetupError(f'{path} is a workbook or a zip. Save the sheet as "CSV UTF-8".')
        text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
        csv.field_size_limit(MAX_BYTES)  # Moodle puts whole online texts in one cell
        for delimiter in ",;\t":
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
            rows = [(n, row) for n, row in enumerate(reader, 1) if "".join(row).strip()]
            for start in range(min(len(rows), 20)):
                if is_header([[c for c in row if c.strip()] for _, row in rows[start : start + 2]]):
                    return _rectangle(path, rows[start:])
    except (OSError, csv.Error) as error:
        raise SetupError(f"{path} cannot be read ({error}). Check the path and the file.") from None
    return None


def _rectangle(path: Path, rows: list[tuple[int, list[str]]]) -> dict[int, list[str]]:
    headed = [index for index, heading in enumerate(rows[0][1]) if heading.strip()]
    for number, row in rows:
        if "".join(row[headed[-1] + 1 :]).strip():
            raise SetupError(
                f"{path}: row {number}, which starts {row[0]!r}, has more cells than the header. "
                "Put quotes around any text that holds a comma."
            )
    return {n: [row[index] if index < len(row) else "" for index in headed] for n, row in rows}


def number_in(text: str) -> float | None:
    """Reads 100, 100.00, 100,00, .5 and 1,000.00, but not the ambiguous 1,000."""
    text = text.strip()
    if re.fullmatch(r"\d+|\d*[.,]\d+", text) and not re.fullmatch(r"[1-9][.,]\d{3}", text):
        return float(text.replace(",", "."))
    if re.fullmatch(r"\d+\D\d{3}[.,]\d\d", text):
        return int(re.sub(r"\D", "", text)) / 100
    return None


def as_text(value: str) -> str:
    """`value`, with a quote in front if a spreadsheet would run it as a formula."""
    return f"'{value}" if re.match(r"[\t\r\n]|\s*[=+\-@＝＋－＠]", value) else value


def as_csv(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
