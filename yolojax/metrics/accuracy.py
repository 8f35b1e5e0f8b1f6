"""How often a classifier is right: top-1 and top-k accuracy, and what it confuses."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from yolojax.metrics.accumulator import Exchange
from yolojax.metrics.darknet_map import MATCH, Score
from yolojax.metrics.measures import TOP1, Measure, Table, summary
from yolojax.metrics.nms import ScoredBoxes

NO_ANSWER = -1  # in place of a class, where the network's outputs are not numbers


@dataclass(frozen=True)
class ClassTally:
    """Of the images of one class. `chosen` counts those of any class that it was first for."""

    images: int
    first: int
    within: int
    chosen: int

    @property
    def top1(self) -> float:
        return self.first / max(self.images, 1)

    @property
    def topk(self) -> float:
        return self.within / max(self.images, 1)

    @property
    def precision(self) -> float:
        return self.first / max(self.chosen, 1)


@dataclass(frozen=True)
class Accuracy:
    """How well a classifier does on a list of images.

    Attributes:
        top: The k of `topk`.
        tallies: Each class's `images`, `top1`, `topk` and `precision`.
        confusion: The number of images for each pair of a true class and a first choice.
        loss: The validation loss, which is measured only during training.
        names: The name of each class.
        on_training_images: Whether the model has learned from these very images.
    """

    top: int
    tallies: list[ClassTally]
    confusion: collections.Counter[tuple[int, int]]
    loss: float | None = None
    names: Sequence[str] = ()
    on_training_images: bool = False

    @property
    def images(self) -> int:
        """How many were scored."""
        return sum(tally.images for tally in self.tallies)

    @property
    def top1(self) -> float:
        """The share of the images whose class is the first choice."""
        return sum(tally.first for tally in self.tallies) / max(self.images, 1)

    @property
    def topk(self) -> float:
        """The share whose class is among the first `top`."""
        return sum(tally.within for tally in self.tallies) / max(self.images, 1)

    @property
    def measure(self) -> Measure:
        return TOP1.on(self.on_training_images)

    @property
    def headline(self) -> float:
        return self.top1

    def metrics(self) -> dict[str, float]:
        """By their names in the metrics file."""
        return {TOP1.key: self.top1, "topk": self.topk, "val_loss": self.loss or 0.0}

    def class_table(self) -> Table:
        return ("Images", "Top-1", f"Top-{self.top}", "Precision"), [
            (f"{t.images:,}", f"{t.top1:.3f}", f"{t.topk:.3f}", f"{t.precision:.3f}")
            for t in self.tallies
        ]

    def as_json(self) -> dict[str, object]:
        measures = "images", "top1", "topk", "precision"
        classes = [
            {"id": label, "name": name, **{key: getattr(tally, key) for key in measures}}
            for label, (name, tally) in enumerate(zip(self.names, self.tallies, strict=True))
        ]
        cells = sorted(self.confusion.items())
        confusion = [{"true": true, "chosen": chosen, "images": n} for (true, chosen), n in cells]
        totals = {key: getattr(self, key) for key in ("top1", "topk", "top", "images")}
        return totals | {"classes": classes, "confusion": confusion}

    def __repr__(self) -> str:
        first = f"{self.measure.title} {self.top1:.4f}, on {self.images:,} images"
        return summary(first, self.names, self.class_table())

    def lines(self) -> Iterator[str]:
        """Darknet prints the last line alone. In training, a line for each class would drown it."""
        for label, (name, tally) in enumerate(zip(self.names, self.tallies, strict=True)):
            if self.loss is None:
                yield (
                    f"class_id = {label}, name = {name}, top 1 = {100 * tally.top1:.2f}%,"
                    f" top {self.top} = {100 * tally.topk:.2f}% \t ({tally.images} images)"
                )
        for top, share in {1: self.top1, self.top: self.topk}.items():
            yield f" accuracy top{top} = {share:f} "


AnyScore = Score | Accuracy


def ranked(found: ScoredBoxes, label: int) -> np.ndarray:
    """An image's classes, best first, with the true one as a hit."""
    matches = np.zeros(len(found.labels), MATCH)
    matches["label"], matches["score"] = found.labels, found.scores
    matches["hit"] = found.labels == label
    return matches


def first_choice(matches: np.ndarray) -> int:
    return int(matches["label"][0]) if len(matches) else NO_ANSWER


class AccuracyAccumulator:
    """Collects what `ranked` gives for each image."""

    def __init__(self, classes: int, top: int) -> None:
        self._classes, self._top = classes, min(top, classes)
        self._rows: list[tuple[int, int, int]] = []

    def add(self, matches: np.ndarray, truths: np.ndarray) -> None:
        is_within = int(matches["hit"][: self._top].any())
        self._rows.append((int(truths[0, 0]), first_choice(matches), is_within))

    def close(self) -> None:
        """Nothing waits in a file."""

    def score(self, exchange: Exchange = lambda own: [own]) -> tuple[Accuracy, list[np.ndarray]]:
        shares = exchange({"rows": np.array(self._rows, int).reshape(-1, 3)})
        true, first, is_within = np.concatenate([each["rows"] for each in shares]).T
        groups = true, true[true == first], true[is_within > 0], first[first != NO_ANSWER]
        counts = (np.bincount(labels, minlength=self._classes).tolist() for labels in groups)
        confusion = collections.Counter(zip(true.tolist(), first.tolist(), strict=True))
        return Accuracy(self._top, list(map(ClassTally, *counts)), confusion), []
