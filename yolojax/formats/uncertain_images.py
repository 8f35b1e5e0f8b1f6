"""The list of doubtful images that `detect --save-labels` leaves in each folder of labels.

It is written even when it is empty, since it also marks the folder as labelled by a model.
"""

import contextlib
import csv
import io
import os
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path

from yolojax.diagnostics import Problems, refusal
from yolojax.formats import kinds
from yolojax.formats.outputs import write_text
from yolojax.formats.tables import cell, csv_text
from yolojax.formats.text import MIB, read_document

NAME = "needs-a-look.csv"
VERSION = 1


def key_of(image: str) -> str:
    """The image as the list names it, whatever the locale and however its accents are composed."""
    name = os.fsencode(os.path.basename(image)).decode(errors="surrogateescape")
    return str(cell(unicodedata.normalize("NFC", name)))


def read_uncertain_images(folder: str | Path, problems: Problems) -> dict[str, str]:
    """The reason for each image. A spreadsheet may have changed the separators and the columns."""
    path = os.path.join(folder, NAME)
    if not os.path.isfile(path):
        return {}
    with problems.collecting():
        text = read_document(path, "a list of doubtful images", 64 * MIB)
        for separator in ",;\t":
            with contextlib.suppress(csv.Error):
                rows = csv.reader(io.StringIO(text, newline=None), delimiter=separator)
                for heading in ([each.strip().lower() for each in row] for row in rows):
                    if "image" in heading:
                        return _reasons(dict(zip(heading, row, strict=False)) for row in rows)
        raise refusal(path, "there is no column named image", "restore it, or remove the file")
    return {}


def _reasons(rows: Iterable[dict[str, str]]) -> dict[str, str]:
    reasons = {row.get("image", "").strip(): row.get("reason", "") for row in rows}
    return {unicodedata.normalize("NFC", name): why for name, why in reasons.items() if name}


def write_uncertain_images(folder: Path, reasons: Mapping[str, str]) -> None:
    rows = ((image, reason, VERSION) for image, reason in sorted(reasons.items()))
    write_text(folder / NAME, csv_text([("image", "reason", "version"), *rows]), kinds.DOUBTS)
