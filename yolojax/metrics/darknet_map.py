"""mAP as `darknet detector map` computes it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from yolojax.formats.label_records import ANY_CLASS, LabelRecord
from yolojax.metrics.measures import MAP, Measure, Table, summary
from yolojax.metrics.nms import ScoredBoxes, best_overlaps, edges_of, selected
from yolojax.spec.settings import Size

SCORE_THRESHOLD = 0.005
NMS_THRESHOLD = 0.45


@dataclass(frozen=True)
class MapSettings:
    iou_thresh: float = 0.5
    thresh: float = 0.25  # affects precision, recall and F1, but not AP
    points: int = 0  # 0 is the area under the curve


@dataclass(frozen=True)
class Tally:
    """Detections above `thresh`, against the truths."""

    truths: int
    tp: int
    fp: int

    @property
    def precision(self) -> float:
        return self.tp / max(self.tp + self.fp, 1)

    @property
    def recall(self) -> float:
        return self.tp / max(self.truths, 1)

    @property
    def f1(self) -> float:
        return 2 * self.tp / max(self.tp + self.fp + self.truths, 1)


@dataclass(frozen=True)
class Score:
    """How well a model does on a list of images.

    Attributes:
        settings: The `iou_thresh`, `thresh` and `points` that it was scored with.
        detections: How many detections scored above 0.005.
        ap: The average precision of each class.
        tallies: Each class's `tp`, `fp`, `precision`, `recall` and `f1`, at `thresh`.
        average_iou: Of the detections above `thresh`, where a wrong one counts as 0.
        loss: The validation loss, which is measured only during training.
        names: The name of each class.
        on_training_images: Whether the model has learned from these very images.
        coco: COCO's `ap`, `ap50`, `ap75`, `ap_small`, `ap_medium` and `ap_large`, if asked for.
        unscored: The classes that none of the images is labelled for.
    """

    settings: MapSettings
    detections: int
    ap: list[float]
    tallies: list[Tally]
    average_iou: float
    loss: float | None = None
    names: Sequence[str] = ()
    coco: Any = None
    on_training_images: bool = False
    unscored: frozenset[int] = frozenset()

    @property
    def map(self) -> float:
        """The mean of `ap`. A class with no truths counts as 0, unless it is `unscored`."""
        return sum(self.ap) / max(len(self.ap) - len(self.unscored), 1)

    @property
    def total(self) -> Tally:
        """The `tallies` of all classes together."""
        return Tally(
            *(sum(getattr(t, name) for t in self.tallies) for name in ("truths", "tp", "fp"))
        )

    @property
    def measure(self) -> Measure:
        return MAP.on(self.on_training_images)

    @property
    def headline(self) -> float:
        return self.map

    def metrics(self) -> dict[str, float]:
        """By their names in the metrics file."""
        return {MAP.key: self.map, "val_loss": self.loss or 0.0}

    def class_table(self) -> Table:
        return ("AP", "Precision", "Recall"), [
            (f"{ap:.3f}", f"{tally.precision:.2f}", f"{tally.recall:.2f}")
            for ap, tally in zip(self.ap, self.tallies, strict=True)
        ]

    def as_json(self) -> dict[str, object]:
        def figures(tally: Tally) -> dict[str, float]:
            shares = {name: getattr(tally, name) for name in ("precision", "recall", "f1")}
            return asdict(tally) | shares

        rows = enumerate(zip(self.names, self.ap, self.tallies, strict=True))
        classes = [{"id": n, "name": name, "ap": ap, **figures(t)} for n, (name, ap, t) in rows]
        content = {"map": self.map, **asdict(self.settings), "detections": self.detections}
        content |= {"average_iou": self.average_iou, **figures(self.total), "classes": classes}
        return content | ({"coco": self.coco._asdict()} if self.coco else {})

    def __repr__(self) -> str:
        first = f"{self.measure.title}@{self.settings.iou_thresh:.2f} {self.map:.4f}"
        first += f", on {self.total.truths:,} boxes"
        return summary(first, self.names, self.class_table())

    def lines(self) -> Iterator[str]:
        """As Darknet prints them, to the character."""
        total, settings = self.total, self.settings
        yield f" detections_count = {self.detections}, unique_truth_count = {total.truths}  "
        for label, (name, ap, tally) in enumerate(
            zip(self.names, self.ap, self.tallies, strict=True)
        ):
            yield (
                f"class_id = {label}, name = {name}, ap = {100 * ap:.2f}%   \t (TP = {tally.tp},"
                f" FP = {tally.fp}) "
            )
        yield ""
        yield (
            f" for conf_thresh = {settings.thresh:.2f}, precision = {total.precision:.2f},"
            f" recall = {total.recall:.2f}, F1-score = {total.f1:.2f} "
        )
        yield (
            f" for conf_thresh = {settings.thresh:.2f}, TP = {total.tp}, FP = {total.fp},"
            f" FN = {total.truths - total.tp}, average IoU = {100 * self.average_iou:.2f} % "
        )
        yield ""
        method = (
            f"{settings.points} Recall-points"
            if settings.points
            else "Area-Under-Curve for each unique Recall"
        )
        yield f" IoU threshold = {100 * settings.iou_thresh:2.0f} %, used {method} "
        yield (
            f" mean average precision (mAP@{settings.iou_thresh:.2f}) = {self.map:f},"
            f" or {100 * self.map:.2f} % "
        )


class ScoredImage(NamedTuple):
    """All that the pass over a list knows of one image. `matches` has a row per detection."""

    number: int  # its index in the list
    size: Size
    found: ScoredBoxes
    truths: np.ndarray
    difficult: np.ndarray
    matches: np.ndarray
    window: Size | None = None  # how much of it one input showed, if that is not all
    record: LabelRecord = LabelRecord()
    unfiltered: ScoredBoxes | None = None  # with the detections that the `record` says not to judge

    @property
    def tiles(self) -> int:
        """How many windows its area amounts to."""
        return math.ceil(math.prod(self.size) / math.prod(self.window or self.size))


MATCH = np.dtype([("label", "i4"), ("score", "f4"), ("iou", "f4"), ("hit", "?"), ("excused", "?")])


def match(
    found: ScoredBoxes, truths: np.ndarray, difficult: np.ndarray, iou_thresh: float
) -> np.ndarray:
    """One image's detections, judged as in Pascal VOC.

    Each claims its best truth even if that is taken, and only the first claim is a hit. One that
    claims nothing but lies on a difficult box is excused.
    """
    matches = np.zeros(len(found.labels), MATCH)
    matches["label"], matches["score"] = found.labels, found.scores
    for label in np.unique(np.concatenate([truths[:, 0], difficult[:, 0]])):
        rows = np.flatnonzero(found.labels == label)
        (ious, claimed), (on_difficult, _) = (
            best_overlaps(found.boxes[rows], boxes[boxes[:, 0] == label, 1:])
            for boxes in (truths, difficult)
        )
        claims = ious > iou_thresh
        matches["excused"][rows] = ~claims & (on_difficult > iou_thresh)
        _, first = np.unique(claimed[claims], return_index=True)
        matches["hit"][rows[claims][first]] = True
        matches["iou"][rows[claims][first]] = ious[claims][first]
    return matches


def precision_by_recall(precisions: np.ndarray, truths: int, points: int) -> np.ndarray:
    """At evenly spaced recalls from 0 to 1. `precisions` is at each hit, best first."""
    # Darknet is built with -Ofast, which multiplies by the reciprocal. So its third of ten steps is
    # just above 0.3, and a recall of exactly 0.3 does not reach it.
    recalls = np.arange(points) * (1 / (points - 1))
    reached = np.searchsorted(np.arange(1, len(precisions) + 1) / max(truths, 1), recalls)
    return np.append(_envelope(precisions), 0)[reached]


def average_precision(precisions: np.ndarray, truths: int, points: int) -> float:
    if not truths:
        return 0.0
    if not points:
        return float(_envelope(precisions).sum() / truths)
    return float(precision_by_recall(precisions, truths, points).mean())


def _envelope(precisions: np.ndarray) -> np.ndarray:
    """The best precision at each recall or any higher."""
    return np.maximum.accumulate(precisions[::-1])[::-1]


def within_record(image: ScoredImage, iou_thresh: float) -> ScoredImage:
    """Without the classes that it was not labelled for, or what is found in a region to ignore.

    As for COCO's crowds, a detection lies in a region if it is no hit and enough of it is inside.
    """
    (boxes, labels, _), unlabelled = image.found, list(image.record.unlabelled)
    kept = ~np.isin(labels, unlabelled)
    edges = edges_of(boxes).clip(0, 1)
    areas = (edges[:, 2:] - edges[:, :2]).prod(1)
    for label, *box in image.record.ignored:
        (region,) = edges_of(np.array([box]))
        sides = np.minimum(edges[:, 2:], region[2:]) - np.maximum(edges[:, :2], region[:2])
        is_inside = (sides.clip(0).prod(1) >= iou_thresh * areas) & (areas > 0)
        kept &= image.matches["hit"] | ~(is_inside & ((labels == label) | (label == ANY_CLASS)))
    truths = image.truths[~np.isin(image.truths[:, 0], unlabelled)]
    found, matches = selected(image.found, kept), image.matches[kept]
    return image._replace(found=found, truths=truths, matches=matches, unfiltered=image.found)
