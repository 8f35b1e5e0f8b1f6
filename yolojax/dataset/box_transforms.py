"""Moving the boxes of a whole batch to where augmentation puts their objects."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolojax.dataset.dataset import BoxRows
from yolojax.dataset.noise import scrambled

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
        tallest = np.zeros(len(self._counts))
        np.maximum.at(tallest, image, bottom - top)
        keys = 2 * image + top.astype(float)
        order = np.argsort(keys)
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


MOST_SLACK = 0.1  # of a pane's part: how far it reaches past the image, and the room around a box
FARTHEST_ZOOM = 2
LEAST_VISIBLE = 0.25  # of a box's area
PROMINENT = 0.125  # of the canvas: a fragment of this size must not be taught as background


def framed(
    crops: Crops, focus: np.ndarray, cut: np.ndarray, draws: np.ndarray, jitter: float
) -> np.ndarray:
    """New margins, under which each pane's part of the canvas shows the box at `focus`.

    A window keeps its shape, and grows only if the box would not fit. `cut` is in fractions of the
    canvas, and 1 without a mosaic. `draws` has a uniform pair for each pane.
    """
    sides, slack = crops.sides, min(jitter, MOST_SLACK)
    near, far = focus * sides
    after = AFTER_CUT[: sides.shape[1]] & (cut[:, None] < 1)
    part = np.where(after, 1 - cut[:, None], cut[:, None])
    start = np.where(after ^ crops.mirrored, 1 - part, 0)
    window = np.where(crops.window > 0, crops.window, sides)
    zoom = ((far - near) / (part * window * (1 - slack))).max(-1, keepdims=True)
    window = window * zoom.clip(1, FARTHEST_ZOOM)
    view = part * window
    bounds = (sides - view).clip(max=0) - slack * view, (sides - view).clip(0) + slack * view
    first, last = np.clip(far - view, *bounds), np.clip(near, *bounds)
    low = first + draws * (last - first) - start * window
    margins = np.concatenate([low, sides - window - low], -1).astype(int)
    is_still = (cut == 1).all(-1) & (jitter == 0)
    return np.where(is_still[:, None, None], crops.margins, margins)


def is_visible(boxes: Moving, crops: Crops) -> np.ndarray:
    """Whether the crop, or the mosaic, has left more than a sliver of each box."""
    extent = boxes.edges[1] - boxes.edges[0]
    shown = (extent * boxes.own(crops.window / crops.sides)).prod(0)
    return (shown >= LEAST_VISIBLE * boxes.area) | (extent.prod(0) >= PROMINENT)
