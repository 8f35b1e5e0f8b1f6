"""Moving the boxes of a whole batch to where augmentation puts their objects."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolojax.data.dataset import BoxRows
from yolojax.data.noise import scrambled

AFTER_CUT = np.array([(0, 0), (1, 0), (0, 1), (1, 1)], bool)  # for each pane of a mosaic


class Moving(NamedTuple):
    """The boxes of many panes, in the order of the panes."""

    pane: np.ndarray  # counted across the whole batch
    label: np.ndarray
    edges: np.ndarray  # in fractions: (near, far) × (x, y) × boxes, so that NumPy's loops are long
    area: np.ndarray  # the share of its own image that it covers

    def where(self, kept: np.ndarray) -> "Moving":
        places = np.flatnonzero(kept)
        return Moving(*(part.take(places, -1) for part in self))

    def columns(self) -> np.ndarray:
        """Class, x, y, w and h, each as a row."""
        near, far = self.edges
        return np.concatenate([self.label[None], (near + far) / 2, far - near], dtype=np.float32)

    def own(self, pairs: np.ndarray) -> np.ndarray:
        """From a pair for each pane, a pair for each box."""
        return np.ascontiguousarray(pairs.reshape(-1, 2).T, np.float32).take(self.pane, 1)


class Crops(NamedTuple):
    """For each sample and pane: the source's width and height, its margins, and its mirroring."""

    sides: np.ndarray
    margins: np.ndarray
    flip: np.ndarray

    @property
    def mirrored(self) -> np.ndarray:
        """For each axis."""
        return self.flip[..., None] & np.array([True, False])

    @property
    def window(self) -> np.ndarray:
        return self.sides - self.margins[..., :2] - self.margins[..., 2:]


class BoxTable:
    """Every box of a data set, in one array."""

    def __init__(self, boxes: Sequence[BoxRows]) -> None:
        self._counts = np.array([*map(len, boxes), 0])  # image −1 has none
        self._starts = self._counts.cumsum() - self._counts
        rows = np.concatenate(boxes)
        centres, halves = rows[:, 1:3].T, rows[:, 3:].T / 2
        self._labels, self._edges = (
            rows[:, 0],
            np.array([centres - halves, centres + halves], order="C"),
        )
        self._areas = rows[:, 3] * rows[:, 4]

    def corners(self, rows: np.ndarray) -> np.ndarray:
        """The near and the far corner of these boxes, with x and y along the last axis."""
        return np.moveaxis(self._edges[..., rows], 1, -1)

    def shuffled(self, images: np.ndarray, seeds: np.ndarray) -> Moving:
        """Each pane's boxes, in an order that follows from its seed alone."""
        pane = np.arange(len(images)).repeat(self._counts[images])
        places = _places(pane, len(images))
        return self._in_order(pane, self._starts[images][pane] + places, places, seeds)

    def within(self, images: np.ndarray, views: np.ndarray, seeds: np.ndarray) -> Moving:
        """Likewise, but only those that reach into each pane's view, which is given as edges."""
        order, keys, tallest = self._by_top
        low, high = (views[0, 1] - tallest[images]).clip(-0.5, 1), views[1, 1].clip(-0.5, 1)
        first, last = np.searchsorted(keys, 2 * images + np.array([low, high]))
        pane = np.arange(len(images)).repeat(last - first)
        rows = order[first[pane] + _places(pane, len(images))]
        (near, far), (start, end) = self._edges.take(rows, -1), views.take(pane, -1)
        kept = np.flatnonzero(((near < end) & (far > start)).all(0))
        return self._in_order(pane[kept], rows[kept], rows[kept], seeds)

    @functools.cached_property
    def _by_top(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows by image and top edge, their sorted keys, and each image's tallest box."""
        image, (top, bottom) = np.arange(len(self._counts)).repeat(self._counts), self._edges[:, 1]
        np.maximum.at(tallest := np.zeros(len(self._counts)), image, bottom - top)
        order = np.argsort(keys := 2 * image + top.astype(float))
        return order, keys[order], tallest

    def _in_order(
        self, pane: np.ndarray, rows: np.ndarray, places: np.ndarray, seeds: np.ndarray
    ) -> Moving:
        rows = rows[np.argsort((pane << 32) + scrambled(places.astype(np.uint32) + seeds[pane]))]
        return Moving(pane, self._labels[rows], self._edges.take(rows, -1), self._areas[rows])


def into_crops(boxes: Moving, crops: Crops, extent: np.ndarray) -> Moving:
    """Boxes are clipped, and dropped only when a side is under one pixel."""
    sign = np.where(crops.mirrored, -1, 1) / crops.window
    gain, offset = (
        boxes.own(sign * crops.sides),
        boxes.own(crops.mirrored - sign * crops.margins[..., :2]),
    )
    first, second = (boxes.edges * gain + offset).clip(0, 1)
    edges = np.array([np.minimum(first, second), np.maximum(first, second)])
    across, down = (edges[1] - edges[0]) * extent[:, None].astype(np.float32)
    return boxes._replace(edges=edges).where((across >= 1) & (down >= 1))


def into_mosaics(
    boxes: Moving,
    mixed: np.ndarray,
    cut: np.ndarray,
    shift: np.ndarray,
    extent: np.ndarray,
    bounded: bool,
) -> Moving:
    """A mosaic keeps a box if each side is over one pixel and under the whole canvas."""
    whole = extent[:, None].astype(np.float32)
    low, high = np.zeros_like(whole), whole
    if bounded:
        low, high = (
            boxes.own(cut[:, None] * AFTER_CUT),
            boxes.own(np.where(AFTER_CUT, extent, cut[:, None])),
        )
    edges = np.minimum(np.maximum(boxes.edges * whole - boxes.own(shift), low), high)
    sides = edges[1] - edges[0]
    across, down = (sides > 1) & (sides < whole)
    return boxes._replace(edges=edges / whole).where((across & down) | ~mixed[boxes.pane >> 2])


def padded(columns: np.ndarray, owner: np.ndarray, owners: int, capacity: int) -> np.ndarray:
    """A row for each of an owner's first `capacity` columns, then zeros. `owner` must be sorted."""
    places = _places(owner, owners)
    kept = np.flatnonzero(places < capacity)
    table, rows = (
        np.zeros((owners * capacity, len(columns)), columns.dtype),
        (owner * capacity + places)[kept],
    )
    for field, values in zip(table.T, columns, strict=True):
        field[rows] = values[kept]
    return table.reshape(owners, capacity, -1)


def _places(owner: np.ndarray, owners: int) -> np.ndarray:
    """For each row, how many earlier rows have its owner."""
    counts = np.bincount(owner, minlength=owners)
    return np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
