"""What is said of a score of either task, in a run's metrics and to people."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from yolojax.scoring.accuracy import Accuracy
from yolojax.scoring.darknet_map import Score

AnyScore = Score | Accuracy


class Measure(NamedTuple):
    """The figure that chooses a run's best weights. Higher is better."""

    key: str  # in the metrics file
    name: str
    title: str  # the name at the start of a heading
    one: str  # the name with its article


MAP = Measure("map", "mAP", "mAP", "an mAP")
TOP1 = Measure("top1", "top-1 accuracy", "Top-1 accuracy", "a top-1 accuracy")


def measure_in(rows: Iterable[Mapping[str, object]]) -> Measure:
    """Of the run that these lines of metrics are from."""
    return TOP1 if any(TOP1.key in row for row in rows) else MAP


def metrics_of(score: AnyScore) -> dict[str, float]:
    """By their names in the metrics file."""
    if isinstance(score, Accuracy):
        return {TOP1.key: score.top1, "topk": score.topk, "val_loss": score.loss or 0.0}
    return {MAP.key: score.map, "val_loss": score.loss or 0.0}


def headline_of(score: AnyScore) -> tuple[Measure, float]:
    return (TOP1, score.top1) if isinstance(score, Accuracy) else (MAP, score.map)


def class_table(score: AnyScore) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    """The headings, and a row of figures for each class."""
    if isinstance(score, Accuracy):
        rows = [
            (f"{t.images:,}", f"{t.top1:.3f}", f"{t.topk:.3f}", f"{t.precision:.3f}")
            for t in score.tallies
        ]
        return ("Images", "Top-1", f"Top-{score.top}", "Precision"), [*rows]
    pairs = zip(score.ap, score.tallies, strict=True)
    return ("AP", "Precision", "Recall"), [
        (f"{ap:.3f}", f"{tally.precision:.2f}", f"{tally.recall:.2f}") for ap, tally in pairs
    ]
