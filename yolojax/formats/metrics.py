"""The metrics file: a JSON object per line, for each iteration and each evaluation."""

import itertools
import json
import math
import statistics
from pathlib import Path
from typing import Any

from yolojax.formats import kinds
from yolojax.formats.outputs import append_text, write_text

VERSION = 1

Record = dict[str, Any]


def read_rows(path: Path) -> list[Record]:
    """A line that a kill or a full disk cut short is passed over."""
    rows = []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        try:
            row = json.loads(line)
        except ValueError:
            continue
        if isinstance(row, dict) and isinstance(row.get("iteration"), int):
            rows.append(row)
    return rows


def _line(row: Record) -> str:
    return json.dumps(row) + "\n"


class History:
    """Keeps the rows in memory too, so that the file can be made whole after a failed write."""

    def __init__(self, path: Path, rows: list[Record]) -> None:
        self.path, self.rows = path, rows
        self._written: int | None = None  # the rows in the file, if it is known to be whole

    def add(self, iteration: int, **values: float) -> None:
        """In memory. A value that is not finite becomes null, since JSON has no NaN."""
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        self.rows.append({"iteration": iteration, **finite, "version": VERSION})

    def begin_again(self, path: Path) -> None:
        """The next write makes a whole new file."""
        self.path, self._written = path, None

    def write(self, count: int) -> None:
        """Make the file hold the first `count` rows. Another thread may be adding more."""
        written, self._written = self._written, None
        if written is None or not self.path.is_file():
            write_text(self.path, "".join(map(_line, self.rows[:count])), kinds.METRICS)
        elif written < count:
            append_text(self.path, "".join(map(_line, self.rows[written:count])))
        self._written = max(count, written or 0)

    def series(self, name: str) -> tuple[list[int], list[float]]:
        rows = [row for row in self.rows if row.get(name) is not None]
        return [row["iteration"] for row in rows], [row[name] for row in rows]

    def loss_ceiling(self) -> float | None:
        """Where to cut a chart off, if early validation or divergence would flatten the rest."""
        training, validation = self.series("loss")[1], self.series("val_loss")[1]
        usual = [*training[:1], statistics.median(training or [0])]
        usual += [statistics.median_low(validation)] if len(validation) > 2 else []
        top = 3 * max(usual)
        return top if max(training + validation, default=0) > top > 0 else None

    def averaged_loss(self) -> tuple[list[int], list[float]]:
        iterations, losses = self.series("loss")
        return iterations, list(itertools.accumulate(losses, lambda a, b: 0.9 * a + 0.1 * b))


def trained_scores(rows: list[Record], key: str) -> list[float]:
    """Without that of iteration 0, which is of the weights that the run started from."""
    return [row[key] for row in rows if row["iteration"] and row.get(key) is not None]
