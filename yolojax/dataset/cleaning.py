"""Which of a list's boxes can be trained on, and what is said about the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

from yolojax.diagnostics import Location, Problems
from yolojax.formats.labels import Row
from yolojax.spec.settings import Size
from yolojax.spec.tiling import Resolution, written

ROUNDING = 0.003


def is_visible(row: Row) -> bool:
    _, x, y, w, h = row
    return min(w, h) > 0 and abs(x - 0.5) < (1 + w) / 2 and abs(y - 0.5) < (1 + h) / 2


@dataclass
class BoxCleaner:
    """Boxes for training are cleaned; those for scoring are only reported on.

    At the network's `resolution`, a box can be too small to see.
    """

    problems: Problems
    training: bool
    resolution: Resolution | None
    too_small: int = 0  # how many it has dropped for that
    _boxes: int = 0
    _bad_boxes: int = 0

    def clean(self, rows: Sequence[tuple[Location, Row]], picture: Size = (1, 1)) -> list[Row]:
        """One image's. Its size matters only under tiling."""
        self._boxes += len(rows)
        earlier: set[Row] = set()
        cleaned = [kept for each in rows if (kept := self._clean(*each, earlier, picture))]
        return cleaned if self.training else [row for _, row in rows]

    def check_share(self, where: Location, limit: float) -> None:
        if 100 * self._bad_boxes > limit * self._boxes:
            problem = (
                f"{self._bad_boxes} of {self._boxes} boxes are empty or outside the image,"
                f" over {limit:g}%"
            )
            self.problems.error(
                where, problem, "check that rows are class x y w h, or raise --max-bad"
            )

    def _clean(self, where: Location, row: Row, earlier: set[Row], picture: Size) -> Row | None:
        def report(kind: str, problem: str, in_training: str, fix: str = "") -> None:
            outcome = in_training if self.training else "is scored as written, as in Darknet"
            self.problems.warn(where, f"{problem} {outcome}", fix, f"{kind}-{self.training}")

        label, x, y, w, h = row
        edges = (x - w / 2, y - h / 2, x + w / 2, y + h / 2)
        left, top, right, bottom = (min(max(edge, 0.0), 1.0) for edge in edges)
        if right <= left or bottom <= top:
            self._bad_boxes += 1
            fault = "of zero or negative size" if min(w, h) <= 0 else "wholly outside the image"
            report(fault, f"a box {fault}", "is dropped", "correct or remove it")
            return None
        if row in earlier:
            report("duplicate", "a row identical to an earlier one", "is dropped", "remove it")
            return None
        earlier.add(row)
        overhang = max(-min(edges), max(edges) - 1, 0)
        if overhang:
            row = (label, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
        if overhang > ROUNDING:
            report("overhang", "a box that crosses the image's edge", "is clipped")
        if self.resolution and self.resolution.loses(picture, row[3], row[4]):
            problem = f"a box under one pixel at {written(self.resolution.size)}"
            fix = "use a larger width and height, or "
            fix += "a smaller tile" if self.resolution.tile else "--tile auto"
            self.too_small += self.training
            report("tiny", problem, "is left out, as in Darknet", fix)
            return None
        return row
