"""What the numbers of a label row mean. Darknet's are a centre and a size; other tools differ."""

import collections
import os
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from yolojax.diagnostics import Location, Problems

BoxFormat = Literal["centres", "corners", "left-top", "score-first"]
BOX_FORMATS: tuple[BoxFormat, ...] = get_args(BoxFormat)
Numbers = tuple[Location, Sequence[float]]  # those of one row, after its class

_COLUMNS = {
    "corners": "class xmin ymin xmax ymax",
    "left-top": "class left top w h",
    "score-first": "class score x y w h",
}
_SLACK = 0.01
# Boxes that cross the image's edge if they are read as centres, and fit if read another way.
_SUSPICIOUS, _CERTAIN, _PLENTY = 3, 8, 20
_FEWEST_ROWS = 12


def as_centre(values: Sequence[float], box_format: BoxFormat) -> list[float]:
    """From four numbers, or five with a score or a track's id."""
    a, b, c, d = values[-4:] if box_format == "score-first" else values[:4]
    if box_format == "corners":
        return [(a + c) / 2, (b + d) / 2, c - a, d - b]
    return [a + c / 2, b + d / 2, c, d] if box_format == "left-top" else [a, b, c, d]


def infer_box_format(rows: Sequence[Numbers], may_convert: bool, problems: Problems) -> BoxFormat:
    """The right reading is the one that keeps the boxes inside their images."""
    rows = [row for row in rows if len(row[1]) == 5 or min(row[1][2:]) > 0]
    found, is_certain = _likeliest(rows)
    if found == "centres":
        folders = collections.defaultdict(list)
        for row in rows:
            folders[os.path.dirname(row[0].file)].append(row)
        for own in folders.values():
            if len(own) >= _FEWEST_ROWS and (other := _likeliest(own)[0]) != found:
                _refuse(own, other, "if only this folder's are, give it to init alone", problems)
                break
    elif is_certain and (may_convert or found == "score-first"):
        problem = f"the rows are {_COLUMNS[found]}, and are read as such"
        problems.warn(rows[0][0], problem, "", "box-format")
    else:
        _refuse(rows, found, "init writes them as Darknet needs them", problems)
    return found


def _likeliest(rows: Sequence[Numbers]) -> tuple[BoxFormat, bool]:
    """With whether it is certain."""
    long = [row for row in rows if len(row[1]) == 5]
    if long:
        first, last = (len(_misfits(long, each)) for each in ("score-first", "centres"))
        if first <= 3 * last:
            return "score-first", last > 3 * first and 10 * last >= len(long)
    crossing = len(_misfits(rows, "centres"))
    if crossing < min(max(_SUSPICIOUS, len(rows) / 10), _PLENTY):
        return "centres", True
    others: list[BoxFormat] = ["corners", "left-top"] if len(rows) >= _FEWEST_ROWS else ["corners"]
    misfits = {each: len(_misfits(rows, each)) for each in others}
    fitting = [each for each in others if misfits[each] <= min(crossing / 10, len(rows) / 50)]
    if not fitting:
        return "centres", True
    # Large objects that are cut by the edge can pass for corners, but most of them do not cross it.
    enough = max(_CERTAIN, len(rows) / 3) if fitting[0] == "corners" else _CERTAIN
    return fitting[0], len(fitting) == 1 and not misfits[fitting[0]] and crossing >= enough


def _misfits(rows: Iterable[Numbers], box_format: BoxFormat) -> list[Location]:
    def fits(x: float, y: float, w: float, h: float) -> bool:
        return min(w, h) > 0 and max(abs(x - 0.5) + w / 2, abs(y - 0.5) + h / 2) <= 0.5 + _SLACK

    return [where for where, values in rows if not fits(*as_centre(values, box_format))]


def _refuse(rows: Sequence[Numbers], found: BoxFormat, hint: str, problems: Problems) -> None:
    crossing = _misfits(rows, "centres")
    sign = f"as centres, {len(crossing)} of {len(rows)} boxes cross the image's edge"
    sign = "it is unclear which of six fields is extra" if found == "score-first" else sign
    problem = f"the rows could be {_COLUMNS[found]}: {sign}"
    fix = f"say which with --box-format {found} or --box-format centres; {hint}"
    problems.error(next(iter(crossing), rows[0][0]), problem, fix, "box-format")
