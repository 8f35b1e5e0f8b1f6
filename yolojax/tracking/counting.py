"""Counting the tracked objects whose centres cross a line."""

import collections
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolojax.diagnostics import excerpt, refusal
from yolojax.inference.detections import Detections

_MARGIN = 0.3  # of a box's extent across the line: nearer than this, it may only be wavering
_FORGOTTEN_AFTER = 1000  # frames in which an id was not seen


class Line(NamedTuple):
    """In pixels."""

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def of(cls, given: str | Sequence[float]) -> "Line":
        try:
            line = cls(
                *map(float, given.replace(",", " ").split() if isinstance(given, str) else given)
            )
            if all(map(math.isfinite, line)) and line[:2] != line[2:]:
                return line
        except (TypeError, ValueError):
            pass
        problem = f"{excerpt(str(given))} is not two different points"
        raise refusal("--line", problem, "write X1,Y1,X2,Y2, in pixels")

    @property
    def is_upright(self) -> bool:
        return abs(self.y2 - self.y1) >= abs(self.x2 - self.x1)

    @property
    def directions(self) -> tuple[str, str]:
        """Against the `normal`, and along it."""
        return ("left", "right") if self.is_upright else ("up", "down")

    @property
    def normal(self) -> np.ndarray:
        across = np.array([self.y2 - self.y1, self.x1 - self.x2])
        return across / math.copysign(math.hypot(*across), across[0 if self.is_upright else 1])

    def spans(self, point: np.ndarray) -> bool:
        along = np.subtract(self[2:], self[:2])
        return bool(0 <= (point - self[:2]) @ along <= along @ along)


class Crossing(NamedTuple):
    line: int  # from 1
    frame: int
    time: float
    id: int
    name: str
    direction: str


@dataclass
class _Position:
    """Of one object, against one line."""

    side: bool  # the one that it counts as being on
    point: np.ndarray
    distance: float
    is_clear: bool = False  # whether it has left the line's margin since it last crossed
    is_between_ends: bool = True  # where it last passed the line
    seen: int = 0


class LineCounter:
    """An object counts as soon as it crosses, and again only after it has left the line behind."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self.lines, self.totals = lines, collections.Counter[tuple[int, str, str]]()
        self._positions: dict[tuple[int, int], _Position] = {}
        self._frames = 0

    def crossings(self, found: Detections) -> Iterator[Crossing]:
        assert found.ids is not None and found.frame and found.time is not None
        self._frames += 1
        boxes = found.boxes * (found.size[::-1] * 2)
        for number, line in enumerate(self.lines, 1):
            for own, name, box in zip(found.ids.tolist(), found.names, boxes, strict=True):
                if direction := self._moved((number, own), line, box):
                    self.totals[number, name, direction] += 1
                    yield Crossing(number, found.frame, round(found.time, 3), own, name, direction)
        oldest = self._frames - _FORGOTTEN_AFTER
        self._positions = {key: each for key, each in self._positions.items() if each.seen > oldest}

    def _moved(self, key: tuple[int, int], line: Line, box: np.ndarray) -> str:
        """The direction in which it has crossed, if it has."""
        point, distance = box[:2], float((box[:2] - line[:2]) @ line.normal)
        was, side = (
            self._positions.setdefault(key, _Position(distance > 0, point, distance)),
            distance > 0,
        )
        if side != (was.distance > 0):
            share = was.distance / (was.distance - distance)
            was.is_between_ends = line.spans(was.point + share * (point - was.point))
        is_clear = abs(distance) > _MARGIN * box[2:] @ np.abs(line.normal)
        has_crossed = side != was.side and (was.is_clear or is_clear)
        if has_crossed or is_clear:
            was.side, was.is_clear = side, is_clear
        was.point, was.distance, was.seen = point, distance, self._frames
        return line.directions[side] if has_crossed and was.is_between_ends else ""

    def summary(self) -> list[str]:
        texts = []
        for number, line in enumerate(self.lines, 1):
            names = sorted({name for own, name, _ in self.totals if own == number})
            for name in names:
                each = (f"{self.totals[number, name, way]} {way}" for way in line.directions)
                texts.append(f"Line {number}, {name}: {', '.join(each)}")
            texts += [] if names else [f"Line {number}: no crossings"]
        return texts
