"""Joining the detections of overlapping tiles, so that each object comes out once and whole.

Two tiles see one object if their boxes agree within the area that both tiles show. Each side of the
object is then taken from the tiles whose own edge did not cut it there. Boxes are held as left,
top, right and bottom, in the picture's pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolojax.metrics.nms import ScoredBoxes, boxes_of, edges_of, overlap, selected, suppress_rows
from yolojax.spec.settings import Size
from yolojax.spec.tiling import LARGE_BOX

MOST_OF_A_TILE = 2000  # detections; only an untrained network has more
# A box may be cut if it ends within these shares, of the tile and of itself, from the tile's edge.
_NEAR_EDGE, _OF_ITS_SIDE = 0.02, 0.05
_SAME = 0.5  # IoU
_DISOWNED = 0.1  # on the score of a cut box that another tile showed whole, and did not find
_UNFINISHED = 0.7  # on that of a cut box whose remainder nobody found
_PAIRS_AT_ONCE = 2**21
_OUTWARDS = np.array([-1, -1, 1, 1])


class _Parts(NamedTuple):
    """The detections of all tiles, in the order of the tiles."""

    tile: np.ndarray
    edges: np.ndarray
    labels: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class TileGrid:
    """Tiles of one size, which begin at each of `tops` and `lefts`, and the settings of NMS."""

    picture: Size
    tile: Size
    tops: Sequence[int]
    lefts: Sequence[int]
    most_overlap: float
    exponent: float | None

    @property
    def regions(self) -> np.ndarray:
        """The edges of each tile, row by row."""
        corners = np.array([(left, top) for top in self.tops for left in self.lefts])
        return np.hstack([corners, corners + self.tile[::-1]])

    def join(self, results: Sequence[ScoredBoxes]) -> ScoredBoxes:
        """From each tile's result, in fractions of it, and then perhaps the whole picture's."""
        regions, extent = self.regions, self.picture[::-1] * 2
        own = [_finite(each) for each in results[: len(regions)]]
        tile = np.arange(len(own)).repeat([len(each.scores) for each in own])
        boxes, labels, scores = map(np.concatenate, zip(*own, strict=True))
        edges = edges_of(boxes) * (self.tile[::-1] * 2) + np.tile(regions[tile, :2], 2)
        found = [self._objects(_Parts(tile, edges, labels, scores), regions)]
        for whole in map(_finite, results[len(regions) :]):
            whole = whole._replace(boxes=whole.boxes * extent)
            large = selected(whole, (whole.boxes[:, 2:] / self.tile[::-1]).max(1) > LARGE_BOX)
            # A tile that shows a box uncut has had the better look at it.
            is_cut = [
                self._is_cut(each[None], regions).any(1).all() for each in edges_of(large.boxes)
            ]
            found.append(selected(large, np.flatnonzero(is_cut)))
        joined = ScoredBoxes(*map(np.concatenate, zip(*found, strict=True)))
        boxes, labels, scores = suppress_rows(joined, self.most_overlap, self.exponent)
        return ScoredBoxes((boxes / extent).astype(np.float32), labels, scores)

    def _objects(self, parts: _Parts, regions: np.ndarray) -> ScoredBoxes:
        is_cut = self._is_cut(parts.edges, regions[parts.tile])
        pairs, is_shown_elsewhere = self._pairs(parts, regions)
        _, first, group = np.unique(_grouped(pairs, parts.tile), True, True)

        def over_groups(values: np.ndarray, how: np.ufunc = np.maximum) -> np.ndarray:
            return how.reduceat(values[order], starts) if len(values) else values

        order = np.argsort(group, kind="stable")
        starts = np.searchsorted(group[order], np.arange(len(first)))
        is_whole = is_cut.sum(1, keepdims=True) == 0
        weights = parts.scores[:, None] * np.where(over_groups(is_whole)[group], is_whole, ~is_cut)
        total, farthest = over_groups(weights, np.add), over_groups(parts.edges * _OUTWARDS)
        mean = over_groups(weights * parts.edges, np.add) / np.where(total > 0, total, 1)
        boxes = boxes_of(np.where(total > 0, mean, farthest * _OUTWARDS))
        doubt = np.where(over_groups(is_shown_elsewhere, np.minimum), _DISOWNED, _UNFINISHED)
        scores = over_groups(parts.scores) * np.where(total.all(1), 1, doubt)
        return ScoredBoxes(boxes, parts.labels[first], scores.astype(np.float32))

    def _is_cut(self, edges: np.ndarray, regions: np.ndarray) -> np.ndarray:
        """For each side of each box. The picture's own border cuts nothing."""
        sides = np.tile(edges[:, 2:] - edges[:, :2], 2)
        least = _NEAR_EDGE * np.array(self.tile[::-1] * 2) + _OF_ITS_SIDE * sides
        return ((regions - edges) * _OUTWARDS < least) & (regions != (0, 0, *self.picture[::-1]))

    def _neighbours(self) -> np.ndarray:
        """Each pair of tiles that overlap."""
        rows, columns = (
            np.argwhere(np.abs(np.subtract.outer(starts, starts)) < side)
            for starts, side in zip((self.tops, self.lefts), self.tile, strict=True)
        )
        pairs = (rows[:, None] * len(self.lefts) + columns).reshape(-1, 2)
        return pairs[pairs[:, 0] < pairs[:, 1]]

    def _pairs(self, parts: _Parts, regions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parts of one object, surest first, and whether another tile has each whole."""
        counts, neighbours = np.bincount(parts.tile, minlength=len(regions)), self._neighbours()
        starts, classes = counts.cumsum() - counts, parts.labels.max(initial=0) + 1
        pairs, strengths = [], []
        is_shown_elsewhere = np.zeros(len(parts.tile), bool)

        def shared(own: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, ...]:
            """The parts that reach into the other tiles, their boxes there, and sorted keys."""
            pair, rows = _ranges(starts[own], counts[own])
            low = np.tile(np.maximum(regions[own, :2], regions[other, :2]), 2)
            high = np.tile(np.minimum(regions[own, 2:], regions[other, 2:]), 2)
            boxes = boxes_of(parts.edges[rows].clip(low[pair], high[pair]))
            kept = np.flatnonzero(boxes[:, 2:].all(1))
            pair, rows = pair[kept], rows[kept]
            is_cut = self._is_cut(parts.edges[rows], regions[other[pair]])
            is_shown_elsewhere[rows[~is_cut.any(1)]] = True
            keys = pair * classes + parts.labels[rows]
            order = np.argsort(keys, kind="stable")
            return rows[order], boxes[kept[order]], keys[order]

        blocks = counts[neighbours].prod(1).cumsum() // _PAIRS_AT_ONCE
        for block in np.split(neighbours, np.flatnonzero(np.diff(blocks)) + 1):
            (a, ours, wanted), (b, theirs, keys) = shared(*block.T), shared(*block.T[::-1])
            first, last = (np.searchsorted(keys, wanted, side) for side in ("left", "right"))
            i, j = _ranges(first, last - first)
            ious = overlap(ours[i], theirs[j])
            is_same = ious > _SAME
            pairs.append(np.column_stack([a[i[is_same]], b[j[is_same]]]))
            strengths.append(ious[is_same] * np.sqrt(parts.scores[pairs[-1]].prod(1)))
        order = np.argsort(-np.concatenate(strengths), kind="stable")
        return np.vstack(pairs)[order], is_shown_elsewhere


def _ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of all the ranges, after the range that each is in."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) + (starts + counts - counts.cumsum())[owners]


def _finite(found: ScoredBoxes) -> ScoredBoxes:
    is_sound = np.isfinite(found.boxes).all(1) & (found.boxes[:, 2:] > 0).all(1)
    return selected(found, np.flatnonzero(is_sound)[:MOST_OF_A_TILE])


def _grouped(pairs: np.ndarray, tiles: np.ndarray) -> np.ndarray:
    """A number for each part's object. What one tile tells apart is never joined."""
    group, members = list(range(len(tiles))), dict[int, dict[int, int]]()
    for (a, b), (a_tile, b_tile) in zip(pairs.tolist(), tiles[pairs].tolist(), strict=True):
        ours, theirs = members.get(group[a], {a_tile: a}), members.get(group[b], {b_tile: b})
        if ours.keys().isdisjoint(theirs):
            members.pop(group[b], None)
            members[kept := group[a]] = ours | theirs
            for part in theirs.values():
                group[part] = kept
    return np.array(group, int)
