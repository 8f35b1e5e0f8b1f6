"""Tables as text: CSV whose text stays text in a spreadsheet, and columns for a terminal."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_NUMBER = re.compile(r"-(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII)
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
# A spreadsheet that splits at semicolons would start a cell after each.
_AFTER_SEMICOLON = re.compile(r""";(?=[\s"]*[=+\-@])""")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(cell, row) for row in rows)
    return text.getvalue()


def cell(value: object) -> object:
    """An apostrophe makes a spreadsheet show what it would otherwise run as a formula."""
    if not isinstance(value, str):
        return value
    text = _AFTER_SEMICOLON.sub(";'", _UNPRINTABLE.sub("\ufffd", value))
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
