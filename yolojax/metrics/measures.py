"""The figure that chooses a run's best weights, and what it is called."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from yolojax.formats.tables import aligned


class Measure(NamedTuple):
    """Higher is better."""

    key: str  # in the metrics file
    name: str
    title: str  # the name at the start of a heading
    one: str  # the name with its article

    def on(self, training_images: bool) -> "Measure":
        if not training_images:
            return self
        name = f"training images' {self.name}"
        return Measure(self.key, name, f"T{name[1:]}", f"a {name}")


MAP = Measure("map", "mAP", "mAP", "an mAP")
TOP1 = Measure("top1", "top-1 accuracy", "Top-1 accuracy", "a top-1 accuracy")
ON_TRAINING = "on_training_images"  # in a line of metrics, and in JSON
FLATTERED = " This is the {}: the model has learned from them, so new images will score lower."
Table = tuple[tuple[str, ...], list[tuple[str, ...]]]  # headings, and a row for each class


def measure_in(rows: Sequence[Mapping[str, object]]) -> Measure:
    """Of the run that these lines of metrics are from."""
    measure = TOP1 if any(TOP1.key in row for row in rows) else MAP
    return measure.on(any(ON_TRAINING in row for row in rows))


def summary(first_line: str, names: Sequence[str], table: Table) -> str:
    """With a line for each of the first classes."""
    headings, rows = table
    named = [[name, *row] for name, row in zip(names, rows[:20], strict=False)]
    rest = f"\nand {len(rows) - len(named)} more classes" if len(rows) > len(named) else ""
    return f"{first_line}\n{aligned([['Class', *headings], *named])}{rest}"
