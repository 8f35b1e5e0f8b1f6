"""COCO's AP, from pycocotools. Only `CocoScorer.score` needs that library."""

import contextlib
import io
from typing import Any, NamedTuple

import numpy as np

from yolojax.data.chunks import Track
from yolojax.scoring.darknet_map import ScoredImage
from yolojax.scoring.nms import edges_of, overlaps, ranks_within

MOST_DETECTIONS = 100  # that COCO counts of one class in one image, or in each tile's area
_FEW_TRUTHS = 32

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
    """Keeps the boxes as arrays, and hands pycocotools one class at a time.

    Classes do not affect each other, and all at once take it gigabytes on 5,000 images.
    """

    def __init__(self) -> None:
        self._truths, self._found = [np.empty(0, _ROW)], [np.empty(0, _ROW)]

    def observe(self, image: ScoredImage) -> None:
        """Detections are clipped to the image, as in Darknet's results. A difficult box becomes a
        crowd, the one kind of region that COCO's rules pass over."""
        for boxes, crowd in ((image.truths, False), (image.difficult, True)):
            self._truths.append(_rows(image, boxes[:, 0], edges_of(boxes[:, 1:])))
            self._truths[-1]["crowd"] = crowd
        boxes, labels, scores = image.found
        kept = (ranks_within(labels) < MOST_DETECTIONS * image.tiles) & np.isfinite(boxes).all(1)
        self._found.append(_rows(image, labels[kept], edges_of(boxes[kept]).clip(0, 1)))
        self._found[-1]["score"] = scores[kept]

    def score(self, track: Track) -> CocoScore:
        truths, found = np.concatenate(self._truths), np.concatenate(self._found)
        each = [
            _precision(truths[truths["label"] == label], found[found["label"] == label])
            for label in track(np.unique(truths["label"]).tolist(), "COCO's AP")
        ]
        if not each:
            return CocoScore(None, None, None, None, None, None)
        anywhere, *by_size = np.moveaxis(np.stack(each, -1), 2, 0)
        return CocoScore(*map(_mean, (anywhere, anywhere[0], anywhere[5], *by_size)))


def _rows(image: ScoredImage, labels: np.ndarray, edges: np.ndarray) -> np.ndarray:
    rows, pixels = np.zeros(len(labels), _ROW), edges * (image.size[::-1] * 2)
    rows["image"], rows["label"] = image.number, labels
    rows["bbox"] = np.hstack([pixels[:, :2], pixels[:, 2:] - pixels[:, :2]])
    return rows


def _precision(truths: np.ndarray, found: np.ndarray) -> np.ndarray:
    """By IoU (0.50, 0.55, ...), recall and size (any, small, medium, large); −1 without truths."""
    from pycocotools.cocoeval import COCOeval

    truths, found = _parted(truths, found)
    images = np.union1d(truths["image"], found["image"]).tolist()
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_collection(truths, images), _collection(found, images), "bbox")
        evaluation.params.maxDets = [max(len(found), 1)]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation.eval["precision"][:, :, 0, :, 0]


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
