"""Labels that a model disagrees with, most suspicious first.

Recipes and classes score on different scales. So a detection is believed as far as the detections
of its class with about its score agree with the labels, over the whole list.
"""

from collections.abc import Iterator

import numpy as np

from yolojax.metrics.darknet_map import ScoredImage
from yolojax.metrics.nms import overlap, overlaps, ranks_within, selected

MISSING, WRONG_CLASS, MISPLACED, UNSEEN, CONFUSED = range(5)
NONE = -1  # in place of a label's or a detection's class
LEAST_SCORE, LEAST_SUSPICION = 0.02, 0.2
MOST_DETECTIONS = 300  # of one image, beyond its count of labels
_MOST_OF_A_TILE = 5  # further ones

_SAME, _WELL_PLACED, _APART, _TOUCHING = 0.5, 0.65, 0.3, 0.1  # IoUs
# A model that has learned a wrong class by heart still gives others a part of the label's score.
_LEAST_CONFUSION, _PLAIN_CONFUSION = 0.05, 0.2
_USUALLY_CONFUSED = 0.03  # of the labels
_FAINT, _HABIT = 0.25, 10  # a share of the usual score, and a number of suspects
_BINS, _SMOOTHING = 50, 0.12  # of the square roots of scores

# `truth` is the label's place among the image's. `against` is from 0 to 1: how far the detection,
# if it is right, speaks against the labels.
SUSPECT = np.dtype([
    ("image", "i4"), ("reason", "i1"), ("truth", "i4"), ("labelled", "i4"), ("label_box", "f4", 4),
    ("detected", "i4"), ("box", "f4", 4), ("score", "f4"), ("against", "f4"), ("suspicion", "f4"),
])  # fmt: skip


class LabelIssues:
    def __init__(self, classes: int) -> None:
        self._found = [np.empty(0, SUSPECT)]
        self._counts = np.zeros((classes, _BINS, 2))  # of detections, and of those on a label
        self._labels = np.zeros((classes, 2))  # how many, and how many of them are seen

    def observe(self, image: ScoredImage) -> None:
        kept = (image.found.scores > LEAST_SCORE) & np.isfinite(image.found.boxes).all(1)
        kept &= ~image.matches["excused"]
        rows = np.flatnonzero(kept)[
            : MOST_DETECTIONS + _MOST_OF_A_TILE * (image.tiles - 1) + len(image.truths)
        ]
        pairing = _Pairing(image._replace(found=selected(image.found, rows)))
        found = pairing.found
        cells = found.labels, _bin(found.scores)
        np.add.at(self._counts[..., 0], cells, 1)
        np.add.at(self._counts[..., 1], cells, pairing.partner >= 0)
        np.add.at(self._labels[:, 0], pairing.labels, 1)
        np.add.at(self._labels[:, 1], pairing.labels, pairing.support > 0)
        self._found.append(np.array([*pairing.issues(), *pairing.confusions()], SUSPECT))

    def ranked(self) -> np.ndarray:
        rows = np.concatenate(self._found)
        belief = self._beliefs()[rows["detected"], _bin(rows["score"])]
        # A class that is mostly unlabelled agrees with little, however sure the model is.
        belief = np.maximum(belief, rows["score"] ** 2 / 2)
        # Where the label itself goes unseen, that is evidence too, and less belief will do.
        belief = np.where(rows["reason"] == MISSING, belief, np.sqrt(belief))
        total, seen = self._labels[rows["labelled"]].T
        belief = np.where(rows["reason"] == UNSEEN, (seen / (total + 1)) ** 4, belief)
        rows["suspicion"] = belief * rows["against"]
        # Where the two boxes nearly agree, it is often the model's that is loose.
        nearness = (overlap(rows["box"], rows["label_box"]) - _APART).clip(0)
        rows["suspicion"] *= 1 - nearness * (rows["reason"] == MISPLACED)
        confused = rows["reason"] == CONFUSED
        rows["suspicion"][confused] = self._of_confusions(rows["against"][confused])
        # A faint detection is weak evidence, however rare it is.
        strength = (rows["score"] / (_FAINT * self._usual_score())).clip(max=1)
        rows["suspicion"] *= np.where(rows["reason"] == UNSEEN, 1, strength)
        rows = rows[np.argsort(-rows["suspicion"], kind="stable")]
        labels = (rows["image"].astype(np.int64) << 32) + rows["truth"]
        rows = rows[(rows["truth"] == NONE) | (ranks_within(labels) == 0)]
        # One visit mends all of an image's gaps, so its further ones make way for other images'.
        gaps = rows["reason"] == MISSING
        rows["suspicion"][gaps] *= 0.9 ** np.minimum(ranks_within(rows["image"][gaps]), 3)
        rows = rows[rows["suspicion"] >= LEAST_SUSPICION]
        rows = rows[np.argsort(-rows["suspicion"], kind="stable")]
        # Many gaps of one class are a habit of the labeller's, which a few will show.
        alike = ranks_within(rows["reason"] + (CONFUSED + 1) * (rows["detected"].astype(int) + 1))
        alike *= np.isin(rows["reason"], [MISSING, UNSEEN])
        excess = rows["suspicion"] - LEAST_SUSPICION
        rows["suspicion"] = LEAST_SUSPICION + excess / (1 + np.log1p(alike / _HABIT))
        return rows[np.argsort(-rows["suspicion"], kind="stable")]

    def _usual_score(self) -> float:
        """The median of the detections that lie on a label."""
        counts = self._counts[..., 1].sum(0).cumsum()
        return float((np.searchsorted(counts, counts[-1] / 2) + 0.5) / _BINS) ** 2

    def _of_confusions(self, shares: np.ndarray) -> np.ndarray:
        """Their suspicions. The more labels the model wavers over, the less each one says."""
        ranks = np.argsort(np.argsort(-shares, kind="stable"))
        rarity = 1 / (1 + ranks / (_USUALLY_CONFUSED * self._labels[:, 0].sum()))
        return 0.9 * rarity * (shares / _PLAIN_CONFUSION).clip(max=1)

    def _beliefs(self) -> np.ndarray:
        """By class and bin. A rare class leans on the others, and belief never falls with score."""
        places = np.arange(_BINS) / _BINS
        near = np.exp(-np.abs(places[:, None] - places) * (2 / _SMOOTHING))
        count, right = np.moveaxis(near @ self._counts, -1, 0)
        overall = right.sum(0) / (count.sum(0) + 1)
        return np.maximum.accumulate((right + overall) / (count + 1), axis=1)


def _bin(scores: np.ndarray) -> np.ndarray:
    return np.minimum(np.sqrt(scores) * _BINS, _BINS - 1).astype(int)


class _Pairing:
    """One image. Best first, each detection becomes the `partner` of a free label of its class."""

    def __init__(self, image: ScoredImage) -> None:
        self.number, self.found = image.number, image.found
        self.labels, self.boxes = image.truths[:, 0].astype(int), image.truths[:, 1:]
        self.partner = np.full(len(self.found.boxes), NONE)
        self.support = np.zeros(len(self.labels))  # each label's partner's score
        self._is_touched = np.zeros(len(self.labels), bool)
        self._touching: list[tuple[np.ndarray, np.ndarray]] = []  # a table could take gigabytes
        for rows, ious in overlaps(self.found.boxes, self.boxes):
            self._touching += ((places := each.nonzero()[0], each[places]) for each in ious)
            self._is_touched |= (ious > _SAME).any(0)
            fitting = ious * (self.found.labels[rows, None] == self.labels)
            for row in np.flatnonzero((fitting > _SAME).any(1)):
                free = fitting[row] * (self.support == 0)
                if free.max() > _SAME:
                    self.partner[rows.start + row] = truth = free.argmax()
                    self.support[truth] = self.found.scores[rows.start + row]

    def issues(self) -> Iterator[tuple[object, ...]]:
        """At most one for each label, and one for each object."""
        found, blamed = self.found, np.zeros(len(self.labels), bool)
        beaten = np.zeros(len(found.boxes), bool)
        for rows, ious in overlaps(found.boxes, found.boxes):
            beaten |= np.triu(ious > _SAME, rows.start + 1).any(0)
        cases = [(row, *self._case(row)) for row in np.flatnonzero(~beaten).tolist()]
        for row, reason, truth, against in sorted(cases, key=lambda c: -c[3] * found.scores[c[0]]):
            if against > 0 and (truth == NONE or not blamed[truth]):
                blamed[truth : truth + 1] = True
                detection = found.labels[row], found.boxes[row], found.scores[row]
                yield self.number, reason, *self._label(truth), *detection, against, 0
        for truth in np.flatnonzero(~blamed & ~self._is_touched).tolist():
            yield self.number, UNSEEN, *self._label(truth), NONE, np.zeros(4), 0, 0.8, 0

    def confusions(self) -> Iterator[tuple[object, ...]]:
        """Each label with the best detection of another class that has no label of its own."""
        told = set[int]()
        for row in np.flatnonzero(self.partner == NONE).tolist():
            (truths, ious), (box, label, score) = self._touching[row], (x[row] for x in self.found)
            on_it = truths[ious > _SAME]
            if on_it.size and label not in self.labels[on_it]:
                truth = truths[ious.argmax()]
                share = score / (score + self.support[truth])
                if truth not in told and share > _LEAST_CONFUSION:
                    told.add(truth)
                    yield self.number, CONFUSED, *self._label(truth), label, box, score, share, 0

    def _label(self, truth: int) -> tuple[int, int, np.ndarray]:
        if truth == NONE:
            return NONE, NONE, np.zeros(4)
        return truth, self.labels[truth], self.boxes[truth]

    def _case(self, row: int) -> tuple[int, int, float]:
        """The reason that a detection gives, the label that it blames, and how strongly."""
        ious, is_own = np.zeros(len(self.labels)), self.labels == self.found.labels[row]
        np.put(ious, *self._touching[row])
        truth = self.partner[row]
        if truth != NONE:
            return MISPLACED, truth, 0.9 * (_WELL_PLACED - ious[truth]) / (_WELL_PLACED - _SAME)
        unsupported = (1 - self.support / self.found.scores[row]).clip(0)
        on_it = ious > _SAME
        if on_it.any():
            truth = (ious * on_it * (1 + unsupported)).argmax()
            return WRONG_CLASS, truth, 0 if (on_it & is_own).any() else unsupported[truth]
        near = is_own & (ious > _TOUCHING) & (unsupported > 0.5)
        if near.any():
            truth = (ious * near).argmax()
            return MISPLACED, truth, unsupported[truth]
        return MISSING, NONE, 1 - (ious * is_own).max(initial=0)
