"""Reading and saving the labels of the images in the queue."""

import hashlib
import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from yolojax.dataset.paths import LabelFinder
from yolojax.diagnostics import Problems
from yolojax.formats import kinds
from yolojax.formats.label_records import (
    LabelRecord,
    digest_of,
    key_of,
    label_line,
    read_records,
    write_records,
)
from yolojax.formats.labels import MOST_BOXES, LabelReader, Row
from yolojax.formats.outputs import backup_path, write_bytes, write_text
from yolojax.metrics.nms import best_overlaps
from yolojax.reviewing.queue import SAME_OBJECT, Entry


class ChangedElsewhere(Exception):
    """The label file is no longer the one that the page shows."""


class Editor:
    """Every call reads the files afresh, so the page can be closed at any moment."""

    def __init__(self, entries: Sequence[Entry], names: Sequence[str]) -> None:
        self.entries, self.names = entries, names
        self._lock, self._backed_up = threading.Lock(), set[Path]()
        self._before: dict[int, LabelRecord] = {}  # of each confirmed image, for undoing that

    @property
    def confirmed(self) -> int:
        return len(self._before)

    def queue(self) -> dict[str, object]:
        return {"names": self.names, "length": len(self.entries), "done": sorted(self._before)}

    def state(self, number: int) -> dict[str, object]:
        with self._lock:
            return self._state(number)

    def save(self, number: int, sent: dict[str, Any]) -> dict[str, object]:
        """`sent` is a `state` after a decision. The rows are saved first: a kill before the record
        follows makes them look edited elsewhere, which is nearly the truth."""
        rows, dismissed = self._checked(sent["rows"]), self._checked(sent["dismissed"])
        with self._lock:
            path, content, old_rows, record = self._read(number)
            if sent["version"] != _version(content):
                raise ChangedElsewhere
            if digest_of(rows) != digest_of(old_rows):
                path.parent.mkdir(parents=True, exist_ok=True)
                if content and path not in self._backed_up:
                    write_bytes(backup_path(path), content, kinds.PLAIN)
                self._backed_up.add(path)
                kind = kinds.Kind("the labels that were shown", copies=frozenset([content]))
                write_text(path, "".join(f"{label_line(row)}\n" for row in rows), kind)
            elif not path.exists():
                write_text(path, "", kinds.PLAIN)
            before = self._before.get(number, record)
            done = replace(record, unlabelled=frozenset(), by_model=False, confirmed=True)
            record = replace(done if sent["confirmed"] else before, dismissed=tuple(dismissed))
            records = read_records(path.parent) | {key_of(path): record.about(rows)}
            write_records(path.parent, records)
            self._before[number] = before
            if not sent["confirmed"]:
                del self._before[number]
            return self._state(number)

    def _state(self, number: int) -> dict[str, object]:
        entry, (path, content, rows, record) = self.entries[number], self._read(number)
        return {
            "file": str(path),
            "version": _version(content),
            "reasons": entry.reasons,
            "rows": rows,
            "ignored": record.ignored,
            "dismissed": record.dismissed,
            "confirmed": number in self._before,
            "suggestions": [
                each._asdict()
                for each in entry.suggestions
                if not _is_among(each.row or each.label, record.dismissed, SAME_OBJECT)
                and not (each.row and _is_among(each.row, rows, 0.9 if each.label else SAME_OBJECT))
                and (not each.label or _is_among(each.label, rows, 0.99))
            ],
        }

    def _read(self, number: int) -> tuple[Path, bytes, list[Row], LabelRecord]:
        problems = Problems()
        path = LabelFinder(problems).destination(self.entries[number].image)
        assert path
        content, reader = (
            path.read_bytes() if path.exists() else b"",
            LabelReader(len(self.names), problems),
        )
        rows = [row for _, row in reader.read(str(path))] if content else []
        reader.finish()
        problems.raise_if_failed()
        record = read_records(path.parent).get(key_of(path), LabelRecord())
        return path, content, rows, record.after_edits(rows)

    def _checked(self, sent: list[list[float]]) -> list[Row]:
        rows = [(label, float(x), float(y), float(w), float(h)) for label, x, y, w, h in sent]
        for label, *box in rows:
            if (
                label not in range(len(self.names))
                or not all(map(math.isfinite, box))
                or max(map(abs, box)) > 2
            ):
                raise ValueError("this is not a box")
        if len(rows) > MOST_BOXES:
            raise ValueError("there are too many boxes")
        return list(rows)


def _version(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _is_among(row: Row | None, others: Sequence[Row], least_overlap: float) -> bool:
    alike = np.array([other[1:] for other in others if row and other[0] == row[0]]).reshape(-1, 4)
    return bool(row and best_overlaps(np.array([row[1:]]), alike)[0][0] > least_overlap)
