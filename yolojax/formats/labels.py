"""Label files: one `class x y w h` row per object, read line by line and never as a stream."""

import collections
import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from yolojax.diagnostics import InputError, Location, Problems, excerpt, refusal
from yolojax.formats.box_formats import BoxFormat, Numbers, as_centre, infer_box_format
from yolojax.formats.text import read_lines

MOST_BOXES = 100_000
LARGEST_FRACTION = 2
_SAMPLE, _SAMPLE_ROWS = 2000, 200  # files, and rows of each, that show the format of all

Row = tuple[float, float, float, float, float]

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_COMMA_NUMBER = re.compile(r"[+-]?\d+(,\d+)?([eE][+-]?\d+)?", re.ASCII)
_FORM = "write one row per object: class x y w h"


class _BadRow(Exception):
    """Carries the kind, problem and fix of a row that must be refused."""


def label_lines(path: str, what: str) -> Iterator[tuple[Location, str]]:
    """Those that are not blank, without the space around them."""
    for count, (where, line) in enumerate(read_lines(path, what)):
        if count >= MOST_BOXES:
            problem = f"over {MOST_BOXES:,} rows, the limit for a label file"
            raise refusal(where, problem, "check that it is the right file")
        text = line.strip()
        if text:
            yield where, text


@dataclass
class LabelReader:
    """Reads the label files of one list. Some faults show only across files: call `finish`."""

    classes: int | None
    problems: Problems
    drop_unknown: bool = False
    box_format: BoxFormat | None = None
    _ids: collections.Counter[int] = field(default_factory=collections.Counter)
    _stray: list[Location] = field(default_factory=list)
    _outline_lengths: set[int] = field(default_factory=set)
    _outlines: int = 0
    _poses: list[Location] = field(default_factory=list)

    def settle_format(self, paths: Sequence[str], *, may_convert: bool) -> None:
        """Before reading them, unless it is stated. Only `init` may convert whole sets."""
        if self.box_format:
            return
        quiet, rows = LabelReader(None, Problems()), list[Numbers]()
        for path in paths[:: len(paths) // _SAMPLE + 1]:
            with contextlib.suppress(InputError, _BadRow, ValueError):  # `read` reports it
                for where, line in itertools.islice(label_lines(path, "labels"), _SAMPLE_ROWS):
                    values = [float(text) for text in quiet._split(line, where)[1:]]
                    if len(values) in (4, 5) and max(map(abs, values[1:4])) <= LARGEST_FRACTION:
                        rows.append((where, values))
        self.box_format = infer_box_format(rows, may_convert, self.problems)

    def read(self, path: str) -> list[tuple[Location, Row]]:
        """The usable rows, exactly as given: nothing is clipped or dropped for its geometry."""
        rows = []
        for where, line in label_lines(path, "a label file"):
            try:
                row = self._parse(line, where)
            except _BadRow as bad:
                kind, problem, fix = bad.args
                self.problems.error(where, f"{excerpt(line)} {problem}", fix, kind)
                continue
            self._ids[int(row[0])] += 1
            if row[0] < 0 or (self.classes is not None and row[0] >= self.classes):
                self._stray.append(where)
            else:
                rows.append((where, row))
        return rows

    def finish(self) -> None:
        if self._stray:
            problem, fix = self._stray_class_message()
            for where in self._stray:
                if self.drop_unknown:
                    self.problems.warn(
                        where, f"{problem}, so its box is dropped", "", "class-range"
                    )
                else:
                    self.problems.error(where, problem, fix, "class-range")
        # Polygons vary in length and wander; keypoints are as many each time, and inside the box.
        if len(self._outline_lengths) == 1 and len(self._poses) >= 0.9 * self._outlines:
            for where in self._poses:
                problem = "the row could be a box with keypoints, or a polygon"
                self.problems.error(where, problem, "export plain boxes", "keypoints")

    def _stray_class_message(self) -> tuple[str, str]:
        ids = sorted(self._ids)
        seen = ", ".join(map(str, ids if len(ids) <= 20 else [*ids[:10], "...", *ids[-9:]]))
        allowed = "0 and up" if self.classes is None else f"0 to {self.classes - 1}"
        fix = "correct the labels or the class count, or pass --drop-unknown-classes"
        if ids[0] >= 1 and ids[-1] == self.classes:
            fix = "the labels seem to be numbered from 1: number them from 0"
        elif ids[0] >= 15 and ids[0] >= (self.classes or 0):
            fix = "labelImg's 15 preset classes seem to come first: subtract 15 from each id"
        return f"a class id is not among {allowed} (ids seen: {seen})", fix

    def _parse(self, line: str, where: Location) -> Row:
        fields = self._split(line, where)
        if not _NUMBER.fullmatch(fields[0]):
            fix = "use the class's number, counting from 0, and no header row"
            raise _BadRow("class-word", "does not start with a class number", fix)
        if not all(map(_NUMBER.fullmatch, fields)):
            raise _BadRow("not-number", "has a field that is not a finite number", _FORM)
        if len(fields) < 5:
            raise _BadRow("short-row", f"has {len(fields)} fields, not 5", _FORM)
        label, *values = map(float, fields)
        if not label.is_integer() or abs(label) > 2**24:
            is_last = len(fields) == 5 and fields[4].isdecimal()
            fix = "the class seems to come last: move it to the front" if is_last else _FORM
            raise _BadRow("class-fraction", "has a class that is not a whole number", fix)
        if _run_together(fields):
            raise _BadRow("run-together", "looks like several rows run together", _FORM)
        if len(values) == 5:
            values = self._without_extra_column(values, where)
        if max(map(abs, values)) > LARGEST_FRACTION:
            fix = "give the centre and size as fractions of the image, from 0 to 1"
            raise _BadRow("pixels", "has coordinates in pixels or percent", fix)
        if len(values) == 4:
            x, y, w, h = as_centre(values, self.box_format or "centres")
        else:
            x, y, w, h = self._box_of_long_row(values, where)
        return label, x, y, w, h

    def _split(self, line: str, where: Location) -> list[str]:
        fields = line.split()
        if "," not in line and ";" not in line:
            return fields
        separated = [part.strip() for part in line.split(";" if ";" in line else ",")]
        if len(fields) == 5 and all(map(_COMMA_NUMBER.fullmatch, fields)):
            form = "decimal commas"
        elif len(separated) == 5:
            form, fields = "fields separated by commas or semicolons", separated
        else:
            raise _BadRow(
                "commas", "has commas or semicolons that can be read in several ways", _FORM
            )
        problem = f"{form} are read as meant, though Darknet misreads them"
        self.problems.warn(where, problem, "use spaces and decimal points", form)
        return [text.replace(",", ".") for text in fields]

    def _without_extra_column(self, values: list[float], where: Location) -> list[float]:
        if self.box_format == "score-first":
            return values[1:]
        if all(abs(value) <= LARGEST_FRACTION for value in values[:4]):
            if not all(0 <= value <= 1 for value in values[:4]):
                raise _BadRow("six-columns", "has six fields, and 2 to 5 are not a box", _FORM)
            problem = "a sixth column (a confidence or track id?) is ignored"
            self.problems.warn(where, problem, "remove it", "six-columns")
        return values[:4]

    def _box_of_long_row(self, values: list[float], where: Location) -> list[float]:
        if (
            len(values) % 3 == 1
            and set(values[6::3]) <= {0, 1, 2}
            and (len(values) % 2 or max(values) == 2)
        ):
            raise _BadRow("keypoints", "looks like a box with keypoints", "export plain boxes")
        if len(values) % 2:
            raise _BadRow(
                "long-row", f"has {len(values) + 1} fields, neither a box nor a polygon", _FORM
            )
        self._outlines += 1
        self._outline_lengths.add(len(values))
        if _could_be_pose(values):
            self._poses.append(where)
        problem = "a polygon or rotated box is replaced by the box around it"
        self.problems.warn(where, problem, "export plain boxes", "polygon")
        xs, ys = values[0::2], values[1::2]
        return [
            (min(xs) + max(xs)) / 2,
            (min(ys) + max(ys)) / 2,
            max(xs) - min(xs),
            max(ys) - min(ys),
        ]


def _run_together(fields: list[str]) -> bool:
    """Rows joined by a space, or by nothing, which glues each class id to the height before it."""
    if len(fields) < 9:
        return False
    if len(fields) % 5 == 0 and all(text.isdecimal() for text in fields[::5]):
        return True
    glued = {len(text) for text in fields[4:-1:4]}
    others = {len(text) for i, text in enumerate(fields[1:], 1) if i % 4 or i == len(fields) - 1}
    return len(fields) % 4 == 1 and len(others) == 1 and min(glued) > max(others)


def _could_be_pose(values: list[float]) -> bool:
    """Whether the first four numbers, as a box, hold the points after them."""
    x, y, w, h, *rest = values
    if len(rest) == 4 and abs(x + rest[0] - w - rest[2]) + abs(y + rest[1] - h - rest[3]) < 0.01:
        return False  # a parallelogram: the corners of a rotated box
    if len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1}:
        return True
    points = [point for point in zip(rest[0::2], rest[1::2], strict=True) if point != (0, 0)]
    return all(abs(px - x) <= 0.55 * w and abs(py - y) <= 0.55 * h for px, py in points)
