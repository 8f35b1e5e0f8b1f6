"""Noticing label rows that are in another convention than `class x y w h`.

Such rows cross the image's edge when they are read as centres, and all fit when read otherwise.
"""

from dataclasses import dataclass

from yolojax.diagnostics import Location, Problems

_SLACK = 0.01
_FEWEST_CROSSING = 3
_LEAST_SHARE = 0.1  # of the rows that must cross an edge
_NEARLY_ALL = 0.98


@dataclass
class ConventionTally:
    rows: int = 0
    crossing: int = 0
    as_corners: int = 0
    as_top_left: int = 0
    first: Location | None = None

    def add(self, where: Location, x: float, y: float, w: float, h: float) -> None:
        if min(w, h) <= 0:
            return
        self.rows += 1
        if max(abs(x - 0.5) + w / 2, abs(y - 0.5) + h / 2) > 0.5 + _SLACK:
            self.crossing, self.first = self.crossing + 1, self.first or where
        self.as_corners += x < w <= 1 + _SLACK and y < h <= 1 + _SLACK
        self.as_top_left += max(x + w, y + h) <= 1 + _SLACK and min(x, y) >= -_SLACK

    def report(self, problems: Problems) -> None:
        if not self.first or self.crossing < max(_FEWEST_CROSSING, _LEAST_SHARE * self.rows):
            return
        if self.as_corners >= _NEARLY_ALL * self.rows:
            form = "xmin ymin xmax ymax"
            fix = "x = (xmin + xmax) / 2 and w = xmax - xmin, and y and h alike"
        elif self.as_top_left >= _NEARLY_ALL * self.rows and self.rows >= 4 * _FEWEST_CROSSING:
            form, fix = "left top w h", "x = left + w / 2 and y = top + h / 2"
        else:
            return
        problem = (
            f"the rows seem to be {form}: read as a centre and a size,"
            f" {self.crossing} of {self.rows} boxes cross the image's edge"
        )
        problems.warn(self.first, problem, f"convert them with {fix}", "convention")
