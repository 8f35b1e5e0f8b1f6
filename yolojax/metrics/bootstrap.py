"""How far the difference between two models' scores depends on which images they were scored on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from yolojax.metrics.darknet_map import ScoredImage

DRAWS, LEVEL = 1000, 0.95
FEWEST_IMAGES = 5  # with a truth; draws from fewer hardly vary, so their interval misleads
_VALUES_AT_ONCE = 2**22

_ROW = np.dtype([("image", "i4"), ("label", "i4"), ("score", "f4"), ("hit", "?")])


class MatchRecord:
    """One model's judged detections, and the truths, by image."""

    def __init__(self) -> None:
        self.images: list[int] = []
        self._rows, self._truths = [np.empty(0, _ROW)], [np.empty(0, _ROW)]

    def observe(self, image: ScoredImage) -> None:
        self.images.append(image.number)
        matches = image.matches[~image.matches["excused"]]
        rows, truths = np.zeros(len(matches), _ROW), np.zeros(len(image.truths), _ROW)
        for field in ("label", "score", "hit"):
            rows[field] = matches[field]
        rows["image"] = truths["image"] = image.number
        truths["label"] = image.truths[:, 0]
        self._rows.append(rows)
        self._truths.append(truths)

    def images_with(self, classes: int) -> list[set[int]]:
        """For each class, those that have a truth of it."""
        return [set(truths["image"].tolist()) for truths in _by_class(self._truths, classes)]

    def average_precisions(self, weights: np.ndarray, classes: int) -> np.ndarray:
        """For each row of `weights`, which says how often each image counts, the AP of each class.

        It is NaN where no truth of the class is drawn.
        """
        ap = np.full((len(weights), classes), np.nan)
        pairs = zip(_by_class(self._rows, classes), _by_class(self._truths, classes), strict=True)
        for label, (rows, truths) in enumerate(pairs):
            rows = rows[: np.flatnonzero(rows["hit"]).max(initial=-1) + 1]
            step = max(1, _VALUES_AT_ONCE // max(len(rows), len(truths), 1))
            for first in range(0, len(weights), step):
                some = weights[first : first + step]
                counts, total = some[:, rows["image"]], some[:, truths["image"]].sum(1)
                hits = counts[:, rows["hit"]]
                precision = hits.cumsum(1) / np.maximum(counts.cumsum(1)[:, rows["hit"]], 1)
                envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
                area = (envelope * hits).sum(1) / np.where(total > 0, total, np.nan)
                ap[first : first + step, label] = area
        return ap


def _by_class(parts: list[np.ndarray], classes: int) -> Iterator[np.ndarray]:
    rows = np.concatenate(parts)
    rows = rows[np.lexsort((-rows["score"], rows["label"]))]
    yield from np.split(rows, np.searchsorted(rows["label"], np.arange(1, classes)))


class Difference(NamedTuple):
    """Of the second model from the first. `low` and `high` bound it at `LEVEL`."""

    first: float
    second: float
    low: float
    high: float
    images: int  # that have a truth

    @property
    def value(self) -> float:
        return self.second - self.first

    @property
    def verdict(self) -> str:
        if self.value and self.images < FEWEST_IMAGES:
            return "too few images"
        if self.low > 0 or self.high < 0:
            return "B is better" if self.low > 0 else "A is better"
        return "no clear difference" if self.value or self.low or self.high else "no difference"


def differences(
    first: MatchRecord, second: MatchRecord, classes: int, unscored: int = 0, seed: int = 0
) -> tuple[Difference, dict[int, Difference]]:
    """In mAP, and in the AP of each class that has truths, over the images that both have scored.

    Each draw takes as many images again, with replacement, and the same ones for both models.
    """
    images = np.intersect1d(first.images, second.images)
    weights = _drawn(images, max(first.images + second.images) + 1, seed)
    a, b = (record.average_precisions(weights, classes) for record in (first, second))
    present = np.flatnonzero(~np.isnan(a[0]))
    seen = first.images_with(classes)
    each = {int(n): _difference(a[:, n], b[:, n], len(seen[n])) for n in present}
    # As in Darknet's mAP, a class with no truths counts as 0. One that a draw misses is left out.
    drawn = np.maximum((~np.isnan(a)).sum(1), 1)
    a, b = (np.nansum(ap, 1) / drawn * len(present) / max(classes - unscored, 1) for ap in (a, b))
    return _difference(a, b, len(set().union(*seen))), each


def accuracy_differences(
    labels: np.ndarray, first: np.ndarray, second: np.ndarray, seed: int = 0
) -> tuple[Difference, dict[int, Difference]]:
    """As `differences`, from each image's class and whether either model was right about it."""
    weights = _drawn(np.arange(len(labels)), len(labels), seed)

    def among(images: np.ndarray) -> Difference:
        total = weights[:, images].sum(1)
        a, b = (
            weights[:, images & right].sum(1) / np.where(total > 0, total, np.nan)
            for right in (first, second)
        )
        return _difference(a, b, int(images.sum()))

    return among(labels >= 0), {n: among(labels == n) for n in np.unique(labels).tolist()}


def _drawn(images: np.ndarray, length: int, seed: int) -> np.ndarray:
    """How often each image counts: once in the first row, and as it is drawn in the others."""
    weights = np.zeros((1 + DRAWS, length), np.uint8)
    draws, weights[0, images] = np.random.default_rng(seed), 1
    for row in weights[1:]:
        row[images] = np.bincount(
            draws.integers(len(images), size=len(images)), minlength=len(images)
        )
    return weights


def _difference(first: np.ndarray, second: np.ndarray, images: int) -> Difference:
    low, high = np.nanquantile((second - first)[1:], [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Difference(float(first[0]), float(second[0]), float(low), float(high), images)
