"""The numbers behind the report: curves, confusions and the worst images."""

import collections
import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from yolojax.metrics.accumulator import APAccumulator
from yolojax.metrics.darknet_map import (
    MapSettings,
    Score,
    ScoredImage,
    Tally,
    precision_by_recall,
)
from yolojax.metrics.measures import Measure
from yolojax.report.mistakes import NOTHING, Verdict, judge

RECALLS = np.arange(101) / 100
THRESHOLDS = np.arange(1, 100) / 100
MOST_WORST = 12

Confusion = collections.Counter[tuple[int, int]]  # by true class and detected class


@dataclass(frozen=True)
class Findings:
    """Of one class, or of all together."""

    ap: float
    tally: Tally  # at `thresh`
    precision: np.ndarray  # at each of RECALLS
    counts: np.ndarray  # true and false positives at each of THRESHOLDS
    worst: list[Verdict]

    def tallies(self) -> list[Tally]:
        return [Tally(self.tally.truths, tp, fp) for tp, fp in self.counts.tolist()]

    def at(self, threshold: float) -> Tally:
        return self.tallies()[int(np.abs(THRESHOLDS - threshold).argmin())]

    def best(self) -> tuple[float, float] | None:
        return best_threshold(self.counts, self.tally.truths)


@dataclass(frozen=True)
class Review:
    """`classes` leaves out those with neither a truth nor a detection above `thresh`."""

    settings: MapSettings
    images: int
    overall: Findings
    classes: dict[int, Findings]
    confusion: Confusion
    measure: Measure
    unscored: frozenset[int]


class Counts:
    """True and false positives at each of THRESHOLDS."""

    def __init__(self, classes: int) -> None:
        # By class, the number of THRESHOLDS that the score is above, and true or false positive.
        self._counts = np.zeros((classes, len(THRESHOLDS) + 1, 2), int)

    def add(self, matches: np.ndarray) -> None:
        # Scores are compared in float32, as they are with `thresh`.
        passed = np.searchsorted(THRESHOLDS.astype(np.float32), matches["score"])
        np.add.at(self._counts, (matches["label"], passed, 1 - matches["hit"]), 1)

    def by_class(self) -> np.ndarray:
        return self._counts[:, :0:-1].cumsum(1)[:, ::-1]


def best_threshold(counts: np.ndarray, truths: int) -> tuple[float, float] | None:
    """The threshold with the highest F1, and that F1. Of equals, the middle one is safest."""
    f1 = np.array([Tally(truths, tp, fp).f1 for tp, fp in counts.tolist()])
    equals = THRESHOLDS[f1 == f1.max()]
    return (float(equals[len(equals) // 2]), float(f1.max())) if f1.any() else None


class Reviewer:
    """Keeps a few boxes of each image, and no pixels."""

    def __init__(self, classes: int, settings: MapSettings) -> None:
        self._settings = settings
        self._ledger, self._images = APAccumulator(classes, settings), 0
        self._counts = Counts(classes)
        self._confusion: Confusion = collections.Counter()
        # For each class, and None for all: a heap of (mistakes, earliness, verdict).
        self._worst: dict[int | None, list[tuple[int, int, Verdict]]] = collections.defaultdict(
            list
        )

    def observe(self, image: ScoredImage) -> None:
        rows = image.matches
        self._ledger.add(rows, image.truths)
        self._images += 1
        self._counts.add(rows)
        verdict, mistakes = judge(image, self._settings), collections.Counter[int | None]()
        for true, detected, count in verdict.confusion.tolist():
            self._confusion[true, detected] += count
            for label in {true, detected} - {NOTHING} if true != detected else ():
                mistakes.update({label: count, None: count})
        for label, count in mistakes.items():
            heap = self._worst[label]
            push = heapq.heappush if len(heap) < MOST_WORST else heapq.heappushpop
            push(heap, (count, -self._images, verdict))

    def review(self, score: Score) -> Review:
        _, by_class = self._ledger.score()
        counts = self._counts.by_class()
        each = [
            Findings(
                ap,
                tally,
                precision_by_recall(precisions, tally.truths, len(RECALLS)),
                counts[label],
                self._worst_of(label),
            )
            for label, (ap, tally, precisions) in enumerate(
                zip(score.ap, score.tallies, by_class, strict=True)
            )
        ]
        present = {i: one for i, one in enumerate(each) if one.tally.truths or one.tally.fp}
        overall = self._overall(score, each)
        return Review(
            self._settings,
            self._images,
            overall,
            present,
            self._confusion,
            score.measure,
            score.unscored,
        )

    def _overall(self, score: Score, each: Sequence[Findings]) -> Findings:
        """The curve is the mean of every class's, so that its area is Darknet's mAP."""
        precision = np.sum([one.precision for one in each], 0) / max(
            len(each) - len(score.unscored), 1
        )
        counts = np.sum([one.counts for one in each], 0)
        return Findings(score.map, score.total, precision, counts, self._worst_of(None))

    def _worst_of(self, label: int | None) -> list[Verdict]:
        return [verdict for _, _, verdict in sorted(self._worst[label], reverse=True)]
