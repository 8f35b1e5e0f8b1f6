"""What a label file's rows cannot say: what they leave out, and who made them.

Each folder of labels may have one file of these records. docs/files.md has its format.
"""

import hashlib
import json
import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from yolojax.diagnostics import refusal
from yolojax.formats import kinds
from yolojax.formats.classes import Places
from yolojax.formats.labels import Row
from yolojax.formats.outputs import write_text
from yolojax.formats.text import MIB, read_document

NAME = "yolojax.labels"
VERSION = 1
ANY_CLASS = -1


@dataclass(frozen=True)
class LabelRecord:
    """Of one image. The default is Darknet's meaning: a person has labelled all that is there."""

    unlabelled: frozenset[int] = frozenset()  # the classes that nobody has looked for
    ignored: tuple[Row, ...] = ()  # regions such as crowds, each of a class or of `ANY_CLASS`
    by_model: bool = False
    confirmed: bool = False  # in `review`
    dismissed: tuple[Row, ...] = ()  # a model's boxes that were rejected there
    digest: str = ""  # of the rows that all this was said of

    def __bool__(self) -> bool:
        return replace(self, digest="") != LabelRecord()

    def about(self, rows: Iterable[Sequence[float]]) -> "LabelRecord":
        return replace(self, digest=digest_of(rows))

    def after_edits(self, rows: Sequence[Row]) -> "LabelRecord":
        """If the rows have been edited elsewhere, a person has seen to the classes among them."""
        if not self or self.digest == digest_of(rows):
            return self
        unlabelled = self.unlabelled - {int(row[0]) for row in rows}
        return replace(self, unlabelled=unlabelled, by_model=False, confirmed=False)

    def renumbered(self, places: Places) -> "LabelRecord":
        """A region of a class that has no place is dropped."""

        def moved(label: float) -> list[int]:
            place = places[int(label)] if 0 <= label < len(places) else None
            return [ANY_CLASS] if label == ANY_CLASS else [] if place is None else [place]

        def rows(old: tuple[Row, ...]) -> tuple[Row, ...]:
            return tuple((new, *row[1:]) for row in old for new in moved(row[0]))

        unlabelled = frozenset(new for label in self.unlabelled for new in moved(label))
        return replace(
            self, unlabelled=unlabelled, ignored=rows(self.ignored), dismissed=rows(self.dismissed)
        )


def label_line(row: Sequence[float]) -> str:
    return " ".join([f"{row[0]:.0f}", *(f"{value:.6f}" for value in row[1:])])


def digest_of(rows: Iterable[Sequence[float]]) -> str:
    return hashlib.sha256("\n".join(sorted(map(label_line, rows))).encode()).hexdigest()[:16]


def key_of(label_file: str | Path) -> str:
    return unicodedata.normalize("NFC", os.path.basename(label_file))


class RecordReader:
    """Reads each folder's file once."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, LabelRecord]] = {}

    def of(self, label_file: str | None, rows: Sequence[Row]) -> LabelRecord:
        if not label_file:
            return LabelRecord()
        folder = os.path.dirname(label_file)
        if folder not in self._folders:
            self._folders[folder] = read_records(Path(folder))
        return self._folders[folder].get(key_of(label_file), LabelRecord()).after_edits(rows)


def read_records(folder: Path) -> dict[str, LabelRecord]:
    """By the name of each label file."""
    path = str(folder / NAME)
    if not os.path.lexists(path):
        return {}
    try:
        stored = json.loads(read_document(path, "a record of labels", 1024 * MIB))
        if stored["version"] > VERSION:
            raise refusal(path, "a later release has written it", "upgrade yolojax")
        return {key_of(name): _parsed(each) for name, each in stored["labels"].items()}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError):
        fix = "restore it, or remove it to count every image here as fully labelled by a person"
        raise refusal(path, "the record of these labels is damaged", fix) from None


def write_records(folder: Path, records: Mapping[str, LabelRecord]) -> None:
    """With a line for each label file."""
    lines = (
        f"  {json.dumps(name)}: {json.dumps(_stored(record))}"
        for name, record in sorted(records.items())
        if record
    )
    labels = ",\n".join(lines)
    text = f'{{\n "version": {VERSION},\n "labels": {{\n{labels}\n }}\n}}\n'
    write_text(folder / NAME, text, kinds.LABEL_RECORDS)


def _parsed(stored: dict[str, Any]) -> LabelRecord:
    def rows(key: str) -> tuple[Row, ...]:
        return tuple(
            (int(label), float(x), float(y), float(w), float(h))
            for label, x, y, w, h in stored.get(key, ())
        )

    return LabelRecord(
        unlabelled=frozenset(map(int, stored.get("unlabelled", ()))),
        ignored=rows("ignored"),
        by_model=bool(stored.get("by_model")),
        confirmed=bool(stored.get("confirmed")),
        dismissed=rows("dismissed"),
        digest=str(stored.get("digest", "")),
    )


def _stored(record: LabelRecord) -> dict[str, object]:
    values: dict[str, Any] = vars(record) | {"unlabelled": sorted(record.unlabelled)}
    for key in ("ignored", "dismissed"):
        values[key] = [[int(row[0]), *(round(x, 6) for x in row[1:])] for row in values[key]]
    return {key: value for key, value in values.items() if value}
