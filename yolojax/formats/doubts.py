"""The list of doubtful images that `detect --save-labels` leaves in each folder of labels.

It is written even when it is empty, since it also marks the folder as labelled by a model.
"""

import contextlib
import csv
import io
import os
from collections.abc import Mapping
from pathlib import Path

from yolojax.diagnostics import Problems
from yolojax.formats import kinds
from yolojax.formats.outputs import write_text
from yolojax.formats.spreadsheet import cell, csv_text
from yolojax.formats.text import MIB, read_document

NAME = "needs-a-look.csv"
VERSION = 1


def key_of(image: str) -> str:
    """The image as the list names it."""
    return str(cell(os.path.basename(image)))


def read_doubts(folder: str | Path, problems: Problems) -> dict[str, str]:
    """The reason for each image. A spreadsheet may have saved the list with other separators."""
    if not os.path.isfile(path := os.path.join(folder, NAME)):
        return {}
    with problems.collecting(), contextlib.suppress(csv.Error):
        text = read_document(path, "a list of doubtful images", problems, 64 * MIB)
        separator = next((each for each in text[:9] if each in ";\t"), ",")
        rows = list(csv.reader(io.StringIO(text, newline=None), delimiter=separator))
        return {row[0].strip(): row[1] for row in rows[1:] if len(row) > 1}
    return {}


def write_doubts(folder: Path, reasons: Mapping[str, str]) -> None:
    rows = ((image, reason, VERSION) for image, reason in sorted(reasons.items()))
    write_text(folder / NAME, csv_text([("image", "reason", "version"), *rows]), kinds.DOUBTS)
