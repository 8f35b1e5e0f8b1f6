"""What went wrong in one image, at one threshold. The counts are those of Darknet's printout."""

from typing import NamedTuple

import numpy as np

from yolojax.metrics.darknet_map import MapSettings, ScoredImage
from yolojax.metrics.nms import overlap, ranks_within

MISS, FALSE_ALARM, HIT = range(3)
NOTHING = -1  # in place of a class: the truth of a false alarm, or the detection of a miss
MOST_MARKS, MOST_CROPS = 100, 3

# `rival` is the class of the other half of a confusion.
_MARK = np.dtype(
    [("kind", "i1"), ("label", "i4"), ("rival", "i4"), ("box", "f4", 4), ("score", "f4")]
)


class Verdict(NamedTuple):
    """`confusion` has rows of (true class, detected class, count). `marks` are those of the
    image's `boxes` that are drawn. A tiled picture is shown as `crops`, which are boxes too."""

    number: int
    confusion: np.ndarray
    marks: np.ndarray
    boxes: int
    crops: np.ndarray | None = None

    def mistakes(self, label: int | None = None) -> tuple[int, int]:
        """Misses and false alarms, of one class or all. A wrong class is one of each."""
        true, detected, counts = self.confusion[self.confusion[:, 0] != self.confusion[:, 1]].T
        misses, alarms = (
            int(counts[side != NOTHING if label is None else side == label].sum())
            for side in (true, detected)
        )
        return misses, alarms


def judge(image: ScoredImage, settings: MapSettings, crops: np.ndarray | None = None) -> Verdict:
    """Without `crops`, a tiled picture gets some around its mistakes."""
    shown = image.found.scores > settings.thresh
    boxes, labels, scores = (part[shown] for part in image.found)
    hit, true_labels = image.matches["hit"][shown], image.truths[:, 0].astype(int)
    missed = np.ones(len(true_labels), bool)
    for box, label in zip(boxes[hit], labels[hit], strict=True):
        missed[np.where(true_labels == label, overlap(box, image.truths[:, 1:]), -1).argmax()] = (
            False
        )
    misses = _marks(MISS, true_labels[missed], image.truths[missed, 1:], 0)
    detections = _marks(np.where(hit, HIT, FALSE_ALARM), labels, boxes, scores)
    _pair_up(misses, detections, settings.iou_thresh)
    unpaired = misses["label"][misses["rival"] == NOTHING]
    true = np.where(hit, labels, detections["rival"])
    pairs = np.vstack([np.c_[true, labels], np.c_[unpaired, np.full(len(unpaired), NOTHING)]])
    cells, counts = np.unique(pairs, axis=0, return_counts=True)
    marks = _in_turns(np.concatenate([misses, detections]))
    if image.window and crops is None:
        crops = _crops(
            marks["box"][marks["kind"] != HIT], np.divide(image.window, image.size)[::-1]
        )
    rows = [
        np.flatnonzero(overlap(crop, marks["box"])) for crop in (() if crops is None else crops)
    ]
    drawn = np.concatenate([each[:MOST_MARKS] for each in rows or [np.arange(len(marks))]])
    confusion = np.c_[cells, counts].astype(np.int32)
    return Verdict(image.number, confusion, marks[np.unique(drawn)], len(misses) + len(hit), crops)


def _crops(mistakes: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Each is centred on the first mistake that no earlier one shows, and grows to hold that."""
    crops: list[list[float]] = []
    while len(mistakes) and len(crops) < MOST_CROPS:
        own = np.maximum(sides, 1.2 * mistakes[0, 2:]).clip(max=1)
        crops.append([*mistakes[0, :2].clip(own / 2, 1 - own / 2), *own])
        mistakes = mistakes[1:][(np.abs(mistakes[1:, :2] - crops[-1][:2]) > own / 2).any(1)]
    return np.array(crops).reshape(-1, 4)


def _marks(
    kind: int | np.ndarray, labels: np.ndarray, boxes: np.ndarray, scores: float | np.ndarray
) -> np.ndarray:
    marks = np.zeros(len(labels), _MARK)
    marks["kind"], marks["label"], marks["box"], marks["score"] = kind, labels, boxes, scores
    marks["rival"] = NOTHING
    return marks


def _pair_up(misses: np.ndarray, detections: np.ndarray, iou_thresh: float) -> None:
    """Sets `rival`. A miss takes the best free false alarm of another class on it."""
    for miss in misses:
        free = (detections["kind"] == FALSE_ALARM) & (detections["rival"] == NOTHING)
        free &= detections["label"] != miss["label"]
        on_it = free & (overlap(miss["box"], detections["box"]) > iou_thresh)
        if on_it.any():
            detections["rival"][on_it.argmax()] = miss["label"]
            miss["rival"] = detections["label"][on_it.argmax()]


def _in_turns(marks: np.ndarray) -> np.ndarray:
    """In a crowd, classes and kinds take turns, so that a rare mistake is still drawn. Confusions
    come first, with both their halves."""
    marks = marks[np.isfinite(marks["box"]).all(1)]
    turns = ranks_within(3 * marks["label"] + marks["kind"]) * (marks["rival"] == NOTHING)
    return marks[np.lexsort((marks["kind"], turns))]
