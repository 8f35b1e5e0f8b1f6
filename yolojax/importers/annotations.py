"""What most formats have in common: named boxes, given by their corners."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from yolojax.diagnostics import Location, Problems, excerpt

Corners = tuple[float, float, float, float]  # left, top, right, bottom

_LARGEST = 1e9
_DECIMAL_COMMA = re.compile(r"(-?\d+),(\d{1,2}|\d{4,})")  # 1,234 could be either
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff\ufeff]")


class NamedBox(NamedTuple):
    """`difficult` is VOC's flag of that name, or its like. A `crowd` is a region with many
    objects of the class, or of any class if it has no `name`."""

    where: Location
    name: str
    corners: Corners
    difficult: bool = False
    crowd: bool = False


@dataclass
class Annotation:
    """One image, as the file at `path` describes it. `size` is the width and height stated.

    The boxes are in pixels, or else `in_fractions` of the image. `split` is one that it names.
    """

    path: str
    where: Location
    file_name: str
    size: tuple[float, float] | None
    boxes: list[NamedBox] = field(default_factory=list)
    split: str | None = None
    in_fractions: bool = False


def pixels(value: object) -> float | None:
    """A coordinate, whether it is written as a number or as text."""
    if isinstance(value, str) and (comma := _DECIMAL_COMMA.fullmatch(value.strip())):
        value = f"{comma[1]}.{comma[2]}"
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and abs(number) < _LARGEST else None


def all_pixels(values: Sequence[object]) -> list[float]:
    """Empty unless every value is a coordinate."""
    numbers = [number for number in map(pixels, values) if number is not None]
    return numbers if len(numbers) == len(values) else []


def stated_size(width: object, height: object) -> tuple[float, float] | None:
    """labelImg writes 0 for an image that it could not measure."""
    size = all_pixels([width, height])
    return (size[0], size[1]) if size and min(size) >= 1 else None


def enclosing(points: Sequence[float]) -> Corners | None:
    """The box around x, y, x, y, ..."""
    if len(points) < 4 or len(points) % 2:
        return None
    return min(points[0::2]), min(points[1::2]), max(points[0::2]), max(points[1::2])


def upright(corners: Corners, degrees: object, where: Location, problems: Problems) -> Corners:
    """The box around one that is turned about its centre, if it is."""
    angle = pixels(degrees or 0)
    if angle is None:
        problem = f"the rotation {excerpt(str(degrees))} is not a number"
        problems.error(where, problem, "write it in degrees", "rotation")
    if not angle or angle % 180 == 0:
        return corners
    problems.warn(where, "a rotated box is replaced by the box around it", "", "rotated-box")
    left, top, right, bottom = corners
    cos, sin = (abs(function(math.radians(angle))) for function in (math.cos, math.sin))
    w, h = right - left, bottom - top
    return centred((left + right) / 2, (top + bottom) / 2, w * cos + h * sin, w * sin + h * cos)


def centred(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def ordered(values: Sequence[float], where: Location, problems: Problems) -> Corners:
    """From left, top, right and bottom as they were written."""
    left, top, right, bottom = values
    if left > right or top > bottom:
        problem = "a box whose minimum is above its maximum has them swapped"
        fix = "check that xmax and ymax are not a width and height"
        problems.warn(where, problem, fix, "reversed")
    return min(left, right), min(top, bottom), max(left, right), max(top, bottom)


def around_outline(points: Sequence[object], where: Location, problems: Problems) -> Corners | None:
    corners = enclosing(all_pixels(points))
    if corners:
        problems.warn(where, "a polygon is replaced by the box around it", "", "polygon")
    return corners


def skip_shape(kind: str, where: Location, problems: Problems) -> None:
    problem = f"a shape of the kind {excerpt(kind)} is not an object's outline, and is left out"
    problems.warn(where, problem, "", f"shape-{kind}" if len(problems) < 40 else "shape")


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def class_name(written: object) -> str:
    """On one line, as a `.names` file needs it. Empty unless it is text or a number."""
    text = str(written) if type(written) in (str, int, float) else ""
    return " ".join(_UNPRINTABLE.sub(" ", text).split())
