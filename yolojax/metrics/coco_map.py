"""COCO's AP in bounded memory. pycocotools does the matching, and is imported only on use.

A detection that overlaps no truth enough to match it is a false positive at every IoU, and a barely
trained network gives thousands of those for each image. An `APAccumulator` counts them, so that
only the others, the candidates, stay in memory and go to pycocotools.
"""

import contextlib
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from yolojax.dataset.chunks import Track
from yolojax.formats.label_records import ANY_CLASS
from yolojax.metrics.accumulator import APAccumulator
from yolojax.metrics.darknet_map import MATCH, MapSettings, ScoredImage, precision_by_recall
from yolojax.metrics.nms import edges_of, overlaps, ranks_within

MOST_DETECTIONS = 100  # that COCO counts of one class in one image, or in each tile's area
_FEW_TRUTHS = 32
_IOUS, _RECALLS = np.linspace(0.5, 0.95, 10), 101
_AREAS = ((0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10))  # any, small, medium and large

_ROW = np.dtype(
    [("image", "i4"), ("label", "i4"), ("bbox", "f4", 4), ("score", "f4"), ("crowd", "?")]
)


class CocoScore(NamedTuple):
    """None where there is no truth to measure against."""

    ap: float | None
    ap50: float | None
    ap75: float | None
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None


class CocoScorer:
    """Hands pycocotools one class at a time, since classes do not affect each other."""

    def __init__(self, classes: int) -> None:
        self._truths, self._candidates = [np.empty(0, _ROW)], [np.empty(0, _ROW)]
        self._ledger = APAccumulator(classes * len(_AREAS), MapSettings())

    def observe(self, image: ScoredImage) -> None:
        """Detections are clipped to the image, as in Darknet's results. A difficult box becomes a
        crowd, the one kind of region that COCO's rules pass over."""
        boxes, labels, scores = image.unfiltered or image.found
        regions = [
            (each, *box)
            for label, *box in image.record.ignored
            for each in (np.unique(labels) if label == ANY_CLASS else [label])
        ]
        labelled = np.concatenate([image.truths, image.difficult, np.reshape(regions, (-1, 5))])
        truths = _rows(image, labelled[:, 0], edges_of(labelled[:, 1:]))
        truths["crowd"][len(image.truths) :] = True
        kept = (ranks_within(labels) < MOST_DETECTIONS * image.tiles) & np.isfinite(boxes).all(1)
        kept &= ~np.isin(labels, list(image.record.unlabelled))
        found = _rows(image, labels[kept], edges_of(boxes[kept]).clip(0, 1))
        found["score"] = scores[kept]
        is_candidate = _could_match(found, truths)
        self._truths.append(truths)
        self._candidates.append(found[is_candidate])
        self._ledger.add(_ledger_rows(found, is_candidate), image.truths[:0])

    def score(self, track: Track) -> CocoScore:
        """Call it once."""
        truths, found = np.concatenate(self._truths), np.concatenate(self._candidates)
        found = found[np.argsort(-found["score"], kind="stable")]
        ahead = self._ledger.false_positives_ahead()
        each = [
            _precision(
                truths[truths["label"] == label],
                found[found["label"] == label],
                ahead[label * len(_AREAS) : (label + 1) * len(_AREAS)],
            )
            for label in track(np.unique(truths["label"]).tolist(), "COCO's AP")
        ]
        if not each:
            return CocoScore(None, None, None, None, None, None)
        anywhere, *by_size = np.stack(each, -1)
        return CocoScore(*map(_mean, (anywhere, anywhere[0], anywhere[5], *by_size)))


def _rows(image: ScoredImage, labels: np.ndarray, edges: np.ndarray) -> np.ndarray:
    rows, pixels = np.zeros(len(labels), _ROW), edges * (image.size[::-1] * 2)
    rows["image"], rows["label"] = image.number, labels
    rows["bbox"] = np.hstack([pixels[:, :2], pixels[:, 2:] - pixels[:, :2]])
    return rows


def _could_match(found: np.ndarray, truths: np.ndarray) -> np.ndarray:
    """Whether each detection reaches the lowest IoU with a truth or a crowd of its class."""
    from pycocotools import mask

    result = np.zeros(len(found), bool)
    for label in np.intersect1d(found["label"], truths["label"]):
        rows = np.flatnonzero(found["label"] == label)
        boxes = found["bbox"][rows]
        for truth in truths[truths["label"] == label]:  # a table of all pairs could take gigabytes
            ious = mask.iou(boxes, truth["bbox"][None], [int(truth["crowd"])])
            result[rows] |= ious[:, 0] >= _IOUS[0]
    return result


def _ledger_rows(found: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Each class and size is a class to the accumulator. A candidate is a hit at every size, so
    that the accumulator ranks it there. Any other detection counts only at its own sizes."""
    areas = found["bbox"][:, 2].astype(float) * found["bbox"][:, 3]
    sizes, rows = np.nonzero(
        [is_candidate | (low <= areas) & (areas <= high) for low, high in _AREAS]
    )
    matches = np.zeros(len(rows), MATCH)
    matches["label"] = found["label"][rows] * len(_AREAS) + sizes
    matches["score"], matches["hit"] = found["score"][rows], is_candidate[rows]
    return matches


def _precision(truths: np.ndarray, found: np.ndarray, ahead: list[np.ndarray]) -> np.ndarray:
    """Of one class, by size, IoU and recall; −1 without truths.

    `found` are the candidates, best first. For each size, `ahead` counts the other detections that
    rank above each of them.
    """
    hits, counted, totals = _matched(truths, found)
    precision = np.full((len(_AREAS), len(_IOUS), _RECALLS), -1.0)
    for size, iou in np.ndindex(precision.shape[:2]):
        if totals[size]:
            ranks = (counted[size, iou].cumsum() + ahead[size])[hits[size, iou]]
            at_hits = np.arange(1, len(ranks) + 1) / ranks
            precision[size, iou] = precision_by_recall(at_hits, totals[size], _RECALLS)
    return precision


def _matched(truths: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """By size and IoU, which detections are hits and which count at all; and each size's truths."""
    from pycocotools.cocoeval import COCOeval

    truths, found = _parted(truths, found)
    images = np.union1d(truths["image"], found["image"]).tolist()
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_collection(truths, images), _collection(found, images), "bbox")
        evaluation.params.iouThrs, evaluation.params.areaRng = _IOUS, _AREAS
        evaluation.params.maxDets = [max(len(found), 1)]
        evaluation.evaluate()
    matched, ignored = np.zeros((2, len(_AREAS), len(_IOUS), len(found)), bool)
    totals = [0] * len(_AREAS)
    for image in evaluation.evalImgs:
        size, rows = _AREAS.index(image["aRng"]), np.array(image["dtIds"], int) - 1
        matched[size][:, rows], ignored[size][:, rows] = image["dtMatches"], image["dtIgnore"]
        totals[size] += int(np.count_nonzero(image["gtIgnore"] == 0))
    return matched & ~ignored, ~ignored, totals


def _parted(truths: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With each crowded image as several, between which no detection could choose.

    The result is the same, but pycocotools tries every pair of an image in a loop of Python.
    """
    numbers, counts = np.unique(truths["image"], return_counts=True)
    crowded, found = numbers[counts > MOST_DETECTIONS], found.copy()
    parts = [truths[~np.isin(truths["image"], crowded)]]
    unused = 1 + max(numbers.max(), found["image"].max(initial=0))
    for number in crowded:
        own, rows = truths[truths["image"] == number], np.flatnonzero(found["image"] == number)
        crowds, own = own[own["crowd"]], own[~own["crowd"]]
        of_found, of_own = _families(found["bbox"][rows], own["bbox"])
        found["image"][rows], own["image"] = (unused + x // _FEW_TRUTHS for x in (of_found, of_own))
        added = np.arange(len(own) // _FEW_TRUTHS + 1)
        copies = np.tile(crowds, len(added))
        copies["image"] = unused + added.repeat(len(crowds))
        parts, unused = [*parts, own, copies], unused + len(added)
    return np.concatenate(parts), found


def _families(found: np.ndarray, truths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each box of both, the first truth that a chain of possible matches leads to, or 0."""
    a, b = (np.hstack([x[:, :2] + x[:, 2:] / 2, x[:, 2:]]) for x in (found, truths))
    pairs = [np.argwhere(ious > 0.49) + np.array([rows.start, 0]) for rows, ious in overlaps(a, b)]
    one, other = np.vstack(pairs).T
    of_found, of_truths = np.full(len(a), len(b)), np.arange(len(b))
    while (of_found[one] != of_truths[other]).any():
        np.minimum.at(of_found, one, of_truths[other])
        np.minimum.at(of_truths, other, of_found[one])
    return of_found * (of_found < len(b)), of_truths


def _collection(rows: np.ndarray, images: list[int]) -> Any:
    """Not by `loadRes`, which fails on an empty list. Ids start at 1, since 0 means unmatched."""
    from pycocotools.coco import COCO

    columns = zip(
        *(rows[name].tolist() for name in ("image", "bbox", "score", "crowd")), strict=True
    )
    collection = COCO()
    collection.dataset = {
        "images": [{"id": image} for image in images],
        "categories": [{"id": 1}],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "category_id": 1,
                "bbox": bbox,
                "area": bbox[2] * bbox[3],
                "score": score,
                "iscrowd": int(crowd),
            }
            for number, (image, bbox, score, crowd) in enumerate(columns, 1)
        ],
    }
    collection.createIndex()
    return collection


def _mean(precision: np.ndarray) -> float | None:
    measured = precision[precision > -1]
    return float(measured.mean()) if measured.size else None


_LABELS = ("AP@[.50:.95]", "AP50", "AP75", "AP small", "AP medium", "AP large")


def coco_figures(score: CocoScore) -> Iterator[tuple[str, str]]:
    for label, value in zip(_LABELS, score, strict=True):
        yield f"COCO {label}", "no boxes" if value is None else f"{value:.4f}"


def coco_lines(score: CocoScore) -> Iterator[str]:
    yield ""
    yield " By COCO's rules (pycocotools), and not comparable with Darknet's figures above:"
    yield from (f" {label:17} = {value}" for label, value in coco_figures(score))
