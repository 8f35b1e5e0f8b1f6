"""How often a classifier is right: top-1 and top-k accuracy, and what it confuses."""

import collections
from dataclasses import dataclass

import numpy as np

from yolojax.scoring.darknet_map import MATCH
from yolojax.scoring.ledger import Exchange
from yolojax.scoring.nms import Detections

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
    """

    top: int
    tallies: list[ClassTally]
    confusion: collections.Counter[tuple[int, int]]
    loss: float | None = None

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


def ranked(found: Detections, label: int) -> np.ndarray:
    """An image's classes, best first, with the true one as a hit."""
    matches = np.zeros(len(found.labels), MATCH)
    matches["label"], matches["score"] = found.labels, found.scores
    matches["hit"] = found.labels == label
    return matches


def first_choice(matches: np.ndarray) -> int:
    return int(matches["label"][0]) if len(matches) else NO_ANSWER


class ClassLedger:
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
