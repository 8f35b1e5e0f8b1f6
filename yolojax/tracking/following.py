"""Tracking and counting in one video, with the files that record them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolojax.diagnostics import refusal
from yolojax.formats import kinds
from yolojax.formats.outputs import append_text, write_text
from yolojax.formats.tables import csv_text
from yolojax.inference.detections import Detections
from yolojax.spec.settings import Size
from yolojax.tracking.counting import Line, LineCounter
from yolojax.tracking.tracker import Tracker

_HEADINGS = "line", "frame", "time", "id", "class", "direction"


class Follower:
    """Rows are added to the files as they come, so a kill loses none."""

    def __init__(
        self, thresh: float, lines: Sequence[Line], tracks: str | None, counts: str | None
    ) -> None:
        self._tracker, self.counter = Tracker(thresh), LineCounter(lines)
        self._tracks, self._counts = (Path(path) if path else None for path in (tracks, counts))
        self.has_begun = False

    def follow(self, seen: Detections) -> Detections:
        """`seen` has the faint boxes too."""
        if not self.has_begun:
            self._begin(seen.size)
        rows, ids = self._tracker.update(seen.rows, seen.time or 0)
        found = replace(seen, ids=ids, **rows._asdict())
        crossings = list(self.counter.crossings(found))
        if self._counts and crossings:
            append_text(self._counts, csv_text(crossings))
        if self._tracks and found:
            append_text(self._tracks, _mot_rows(found))
        return replace(found, counts=dict(self.counter.totals))

    def _begin(self, size: Size) -> None:
        for line in self.counter.lines:
            xs, ys = line[0::2], line[1::2]
            is_outside = min(xs) > size[1] or min(ys) > size[0] or min(max(xs), max(ys)) < 0
            if is_outside or max(line) <= 1:
                problem = f"{','.join(f'{x:g}' for x in line)} does not cross the picture"
                raise refusal("--line", problem, f"give pixels of its {size[1]}x{size[0]}")
        if self._tracks:
            write_text(self._tracks, "", kinds.TRACKS)
        if self._counts:
            write_text(self._counts, csv_text([_HEADINGS]), kinds.COUNTS)
        self.has_begun = True


def _mot_rows(found: Detections) -> str:
    """MOTChallenge counts pixels from 1."""
    assert found.ids is not None
    boxes = found.boxes * (found.size[::-1] * 2)
    return "".join(
        f"{found.frame},{own},{x - w / 2 + 1:.2f},{y - h / 2 + 1:.2f},{w:.2f},{h:.2f},"
        f"{score:.4f},-1,-1,-1\n"
        for own, (x, y, w, h), score in zip(found.ids, boxes, found.scores, strict=True)
    )
