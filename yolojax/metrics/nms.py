"""Darknet's greedy, per-class non-maximum suppression.

An untrained network passes the threshold in every slot and class, which a loop over boxes takes
minutes to sort out. Overlaps do not depend on the class, so they are found once, sparsely, and the
greedy choice is then made on that graph.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_PAIRS_AT_ONCE = 2**20
_MOST_OVERLAPS = 2**22


class ScoredBoxes(NamedTuple):
    """The objects found in one image: a row for each box and class, best first.

    Attributes:
        boxes: Centre x, centre y, width and height, in fractions of the image.
        labels: The class numbers.
        scores: From 0 to 1.
    """

    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray


def pixel_edges(boxes: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """`edges_of`, in the pixels of an image of this height and width, and clipped to it."""
    return edges_of(boxes).clip(0, 1) * (size[::-1] * 2)


def selected(found: ScoredBoxes, rows: np.ndarray) -> ScoredBoxes:
    return ScoredBoxes(*(part[rows] for part in found))


def edges_of(boxes: np.ndarray) -> np.ndarray:
    """Left, top, right and bottom."""
    centres, halves = boxes[:, :2].astype(float), boxes[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves])


def boxes_of(edges: np.ndarray) -> np.ndarray:
    """The inverse of `edges_of`."""
    return np.hstack([(edges[:, :2] + edges[:, 2:]) / 2, edges[:, 2:] - edges[:, :2]])


def ranks_within(groups: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows are in its group."""
    order, ranks = np.argsort(groups, kind="stable"), np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def best_first(scores: np.ndarray) -> np.ndarray:
    """The order of positive scores. Of equal ones, the earlier comes first."""
    if scores.dtype != np.float32:
        return np.argsort(-scores, kind="stable")
    # Their bits are in their order, and sorting numbers is many times quicker than `argsort`.
    keys = np.arange(len(scores)) - (scores.view(np.int32).astype(np.int64) << 32)
    return np.sort(keys) & 0xFFFFFFFF


def overlap(a: np.ndarray, b: np.ndarray, exponent: float | None = None) -> np.ndarray:
    """IoU of broadcast boxes, less the distance penalty raised to `exponent` if there is one."""
    (ax, ay, aw, ah), (bx, by, bw, bh) = np.moveaxis(a, -1, 0), np.moveaxis(b, -1, 0)
    with np.errstate(all="ignore"):
        across = np.minimum(ax + aw / 2, bx + bw / 2) - np.maximum(ax - aw / 2, bx - bw / 2)
        down = np.minimum(ay + ah / 2, by + bh / 2) - np.maximum(ay - ah / 2, by - bh / 2)
        common = across.clip(0) * down.clip(0)
        result = common / (aw * ah + bw * bh - common)
        if exponent is not None:
            diagonal = (aw + bw - across) ** 2 + (ah + bh - down) ** 2
            result -= (((ax - bx) ** 2 + (ay - by) ** 2) / diagonal) ** exponent
    return np.where(np.isfinite(result), result, 0)


def overlaps(a: np.ndarray, b: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """The IoU of each of `a` with each of `b`, some rows at a time, so that memory is bounded."""
    step = max(1, _PAIRS_AT_ONCE // max(len(b), 1))
    for first in range(0, max(len(a), 1), step):
        yield (rows := slice(first, first + step)), overlap(a[rows, None], b)


def best_overlaps(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of `a`: its highest IoU with one of `b`, and the first of those that has it."""
    best, places = np.zeros(len(a), np.result_type(a, b)), np.zeros(len(a), int)
    for rows, ious in overlaps(a, b) if len(b) else ():
        best[rows], places[rows] = ious.max(1), ious.argmax(1)
    return best, places


def suppress(
    boxes: Float[np.ndarray, "slots 4"],
    scores: Float[np.ndarray, "slots classes"],
    threshold: float,
    most_overlap: float,
    exponent: float | None,
) -> ScoredBoxes:
    """Of equal scores, the earlier slot wins."""
    slots = np.flatnonzero((scores > threshold).any(1))
    boxes, scores = boxes[slots], scores[slots].T.copy()
    kept = scores > threshold
    pairs = _overlapping_pairs(boxes, most_overlap, exponent)
    for label in np.flatnonzero(kept.sum(1) > 1):
        _thin(kept[label], scores[label], boxes, pairs, most_overlap, exponent)
    places = np.flatnonzero(kept)
    places = places[best_first(scores.take(places))]
    labels = places // max(len(boxes), 1)
    return ScoredBoxes(boxes.take(places - labels * len(boxes), 0), labels, scores.take(places))


def suppress_rows(found: ScoredBoxes, most_overlap: float, exponent: float | None) -> ScoredBoxes:
    """The same, for boxes that each have one class."""
    kept = np.ones(len(found.scores), bool)
    for label in np.flatnonzero(np.bincount(found.labels) > 1):
        rows = np.flatnonzero(found.labels == label)
        boxes, _, scores = selected(found, rows)
        own = kept[rows]
        _thin(
            own,
            scores,
            boxes,
            _overlapping_pairs(boxes, most_overlap, exponent),
            most_overlap,
            exponent,
        )
        kept[rows] = own
    rows = np.flatnonzero(kept)
    return selected(found, rows[best_first(found.scores[rows])])


def _thin(
    kept: np.ndarray,
    scores: np.ndarray,
    boxes: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray] | None,
    most_overlap: float,
    exponent: float | None,
) -> None:
    if pairs is None:
        _thin_one_by_one(kept, scores, boxes, most_overlap, exponent)
    else:
        _thin_in_rounds(kept, scores, *pairs)


def _overlapping_pairs(
    boxes: np.ndarray, most_overlap: float, exponent: float | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each pair (earlier, later) that overlaps too much, or None if there are too many to hold."""
    order = np.flatnonzero(np.isfinite(boxes).all(1))
    order = order[np.argsort(boxes[order, 0])]
    x, y, w, h = boxes[order].T.astype(float)
    # IoU above t puts the centres within (1 − t)/2t of either box's side; 1% more covers rounding.
    reach = 1.01 * (1 - most_overlap) / (2 * most_overlap)
    places, area, columns = np.arange(len(order)), w * h, boxes.T.copy()
    counts = np.maximum(np.searchsorted(x, x + reach * w, "right") - places - 1, 0)
    found, total = [np.empty((2, 0), int)], 0
    for block in np.split(places, np.flatnonzero(np.diff(counts.cumsum() // _PAIRS_AT_ONCE)) + 1):
        sizes = counts[block]
        b = np.arange(sizes.sum()) + (block + 1 - sizes.cumsum() + sizes).repeat(sizes)
        near = np.abs(y[block].repeat(sizes) - y.take(b)) <= (reach * h[block]).repeat(sizes)
        a, b = _where(near, block.repeat(sizes), b)
        # Nor can one box have over 1/t times the other's area.
        first, second = area.take(a), area.take(b)
        alike = 1.01 * np.minimum(first, second) >= most_overlap * np.maximum(first, second)
        a, b = map(order.take, _where(alike, a, b))
        close = overlap(columns.take(a, 1).T, columns.take(b, 1).T, exponent) > most_overlap
        a, b = _where(close, a, b)
        found.append(np.stack([np.minimum(a, b), np.maximum(a, b)]))
        total = total + len(a)
        if total > _MOST_OVERLAPS:
            return None
    earlier, later = np.hstack(found)
    return earlier, later


def _thin_in_rounds(
    kept: np.ndarray, scores: np.ndarray, earlier: np.ndarray, later: np.ndarray
) -> None:
    """A box with no stronger rival left is safe, and removes its own rivals."""
    if not kept.all():
        earlier, later = _where(kept.take(earlier) & kept.take(later), earlier, later)
    swap = (scores.take(earlier) < scores.take(later)) * (later - earlier)
    strong, weak = earlier + swap, later - swap
    while len(strong):
        safe = np.ones_like(kept)
        safe[weak] = False
        kept[weak.compress(safe.take(strong))] = False
        strong, weak = _where(kept.take(strong) & kept.take(weak), strong, weak)


def _where(chosen: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`a[chosen], b[chosen]`, which would take several times as long."""
    places = np.flatnonzero(chosen)
    return a.take(places), b.take(places)


def _thin_one_by_one(
    kept: np.ndarray,
    scores: np.ndarray,
    boxes: np.ndarray,
    most_overlap: float,
    exponent: float | None,
) -> None:
    """The plain loop, which is quick when nearly everything overlaps."""
    waiting = np.flatnonzero(kept)
    waiting = waiting[np.argsort(-scores[waiting], kind="stable")]
    while len(waiting) > 1:
        best, waiting = waiting[0], waiting[1:]
        beaten = overlap(boxes[best], boxes[waiting], exponent) > most_overlap
        kept[waiting[beaten]] = False
        waiting = waiting[~beaten]
