"""A line or scatter chart as inline SVG, styled by `page.css`.

Lines stretch with the page. Words and dots are placed in percent, and keep their size.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from yolojax.display.page import Html, tag

Colour = Literal["blue", "red", "green", "amber", "grey"]
Point = tuple[float, float]

_MOST_TICKS, _MOST_NAMES = 6, 10


@dataclass(frozen=True)
class Axis:
    """An end that is None follows the data. `names` label 0, 1, 2... on a horizontal axis."""

    label: str
    low: float | None = None
    high: float | None = None
    log: bool = False
    names: Sequence[str] = ()

    def admits(self, value: float) -> bool:
        return math.isfinite(value) and (value > 0 or not self.log)


@dataclass(frozen=True)
class Series:
    """A `faint` one is background: thin, and not in the legend. `tips` are the dots' tooltips."""

    name: str
    points: Sequence[Point]
    colour: Colour = "blue"
    line: bool = True
    dots: bool = False
    faint: bool = False
    tips: Sequence[str] = ()


class Scale:
    """Places an axis's values between two positions."""

    def __init__(self, axis: Axis, values: Sequence[float], start: float, end: float) -> None:
        self._log, self._start, self._end = axis.log, start, end
        low = self._warp(min(values, default=1) if axis.low is None else axis.low)
        high = self._warp(max(values, default=1) if axis.high is None else axis.high)
        margin = 0.04 * (high - low) if high - low > 1e-9 * abs(high) else abs(high) / 10 or 1
        self._low = low - margin * (axis.low is None)
        self._high = high + margin * (axis.high is None)
        if self._high <= self._low:
            self._high = self._low + 1

    def _warp(self, value: float) -> float:
        if not self._log:
            return value
        return math.log10(value) if value > 0 else -math.inf

    def __call__(self, value: float) -> float:
        """A value beyond an end is drawn at that end."""
        share = min(max((self._warp(value) - self._low) / (self._high - self._low), 0), 1)
        return round(self._start + share * (self._end - self._start), 2)

    def ticks(self) -> list[float]:
        low, high = self._low, self._high
        if not self._log:
            return _round_numbers(low, high)
        if high - low < 1:
            return _round_numbers(10**low, 10**high)
        powers = range(math.floor(low), math.ceil(high) + 1, math.ceil((high - low) / _MOST_TICKS))
        factors = (1, 2, 5) if high - low < 2.5 else (1,)
        values = (factor * 10.0**power for power in powers for factor in factors)
        return [value for value in values if low <= math.log10(value) <= high]


def _round_numbers(low: float, high: float) -> list[float]:
    least = (high - low) / _MOST_TICKS
    unit = 10.0 ** math.floor(math.log10(least))
    step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= least)
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [step * count for count in range(first, last + 1)]


def thinned(iterations: list[int], values: list[float], most: int) -> list[Point]:
    """Evenly spaced, and ending with the latest."""
    points: list[Point] = list(zip(iterations, values, strict=True))
    return points[:: -(len(points) // most + 1)][::-1]


def chart(series: Sequence[Series], x: Axis, y: Axis, height: int = 340) -> Html:
    """Later series are drawn on top. Points that an axis cannot show, such as NaN, are left out."""
    kept = [
        [
            (point, tip)
            for point, tip in zip(each.points, each.tips or itertools.repeat(""), strict=False)
            if x.admits(point[0]) and y.admits(point[1])
        ]
        for each in series
    ]
    points = [point for pairs in kept for point, _ in pairs]
    across = Scale(x, [point[0] for point in points], 0, 100)
    down = Scale(y, [point[1] for point in points], 100, 0)
    drawn = (
        _draw(each, [((across(a), down(b)), tip) for (a, b), tip in pairs])
        for each, pairs in zip(series, kept, strict=True)
    )
    picture = tag(
        "svg",
        *_grid(across, down, x.names),
        tag("text", x.label, x="50%", y="100%", dy=36),
        tag("text", y.label, y="50%", dy=-46, class_="upwards"),
        *drawn,
        height=height - 52,
        role="img",
        aria_label=f"{y.label} against {x.label}",
    )
    return tag("figure", picture, _legend(series), class_="chart")


def _stretched(content: Html) -> Html:
    return tag("svg", content, viewBox="0 0 100 100", preserveAspectRatio="none")


def _grid(across: Scale, down: Scale, names: Sequence[str]) -> Iterator[Html]:
    columns: dict[float, str] = {value: _short(value) for value in across.ticks()}
    if names:
        columns = dict(list(enumerate(names))[:: (len(names) - 1) // _MOST_NAMES + 1])
    lines = [f"M{across(value):g} 0V100" for value in columns]
    lines += [f"M0 {down(value):g}H100" for value in down.ticks()]
    yield _stretched(tag("path", d="".join(lines), class_="grid"))
    for value, name in columns.items():
        yield tag("text", name, x=f"{across(value):g}%", y="100%", dy=17)
    for value in down.ticks():
        yield tag("text", _short(value), x=-7, y=f"{down(value):g}%", class_="y")


def _short(value: float) -> str:
    return f"{value / 1000:g}k" if 10**4 <= value < 10**7 else f"{value:,g}"


def _draw(series: Series, placed: Sequence[tuple[Point, str]]) -> Html:
    parts = [tag("title", series.name)] if series.name else []
    if series.line:
        corners = " ".join(f"{a:g},{b:g}" for a, b in _corners([point for point, _ in placed]))
        parts.append(_stretched(tag("polyline", points=corners)))
    if series.dots:
        parts += [
            tag("circle", tip and tag("title", tip), cx=f"{a:g}%", cy=f"{b:g}%", r=4.5)
            for (a, b), tip in placed
        ]
    return tag("g", *parts, style=_paint(series), class_="faint" if series.faint else None)


def _corners(points: Sequence[Point]) -> Iterator[Point]:
    """Without the inner points of level runs, which make up most of a curve of counts."""
    for _, run in itertools.groupby(points, lambda point: point[1]):
        first, *rest = run
        yield from (first, *rest[-1:])


def _legend(series: Sequence[Series]) -> Html:
    entries = (
        tag("span", tag("i", style=_paint(each), class_=None if each.line else "dots"), each.name)
        for each in series
        if each.name and len(each.points) and not each.faint
    )
    return tag("figcaption", *entries, class_="legend")


def _paint(series: Series) -> str:
    return f"color:var(--{series.colour})"
