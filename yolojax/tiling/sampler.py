"""Drawing windows of a tile's size from large pictures. Pairs are x, then y.

Augmentation takes a window for an image, but where it would pad, the picture goes on.
"""

import functools
import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolojax.dataset import box_transforms
from yolojax.dataset.box_transforms import BoxTable, Crops, Moving
from yolojax.dataset.dataset import Dataset
from yolojax.dataset.sampling import Request, Sample
from yolojax.spec.network import Network
from yolojax.spec.settings import Size
from yolojax.spec.tiling import LARGE_BOX, SEEN_PIXELS
from yolojax.tiling.statistics import Cells

VISIT_BYTES = 2**29
FEWEST_WINDOWS = 32  # for each decoding of a picture that has so many tiles


class Visits:
    """In each round, the pictures are dealt into groups, which take turns for `length` iterations.

    `sizes` has the height and width at which each picture is held. A group has up to `most`.
    """

    def __init__(self, network: Network, dataset: Dataset, sizes: np.ndarray) -> None:
        assert network.tiling.size
        cells = Cells(dataset, network.tiling.size)
        self._groups = min(len(dataset), math.ceil(3 * sizes.prod(1).sum() / VISIT_BYTES))
        windows = np.maximum(
            cells.windows(network.tiling.tile_objects), cells.counts.clip(max=FEWEST_WINDOWS)
        )
        self.length = math.ceil(windows.sum() / self._groups / network.batching.images)
        # Each row has pictures with about as many boxes, and gives one of them to every group.
        boxes = np.bincount(cells.picture, minlength=len(dataset))
        order, labelled = np.argsort(-boxes, kind="stable"), np.count_nonzero(boxes)
        if 0 < labelled < self._groups:
            order = np.concatenate([np.resize(order[:labelled], self._groups), order[labelled:]])
        order = np.pad(order, (0, -len(order) % self._groups), constant_values=-1)
        self._rows = order.reshape(-1, self._groups)
        self.most = len(self._rows)

    def number(self, iteration: int) -> int:
        return (iteration - 1) // self.length if self._groups > 1 else 0

    def pictures(self, visit: int, seed: int) -> np.ndarray:
        rounds, turn = divmod(visit, self._groups)
        dealt = np.random.default_rng([seed, rounds, 1, 1]).permuted(self._rows, axis=1)[:, turn]
        return np.sort(dealt[dealt >= 0])


USUAL_WHOLE_SHARE = 0.1


class _Lottery(NamedTuple):
    items: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, items: np.ndarray, weights: np.ndarray) -> "_Lottery":
        return cls(items, weights[items].cumsum())

    def drawn(self, draws: np.ndarray) -> np.ndarray:
        """−1 if there is nothing to draw."""
        if not len(self.items):
            return np.full(draws.shape, -1)
        return self.items[np.searchsorted(self.ends, draws * self.ends[-1])]


class _Visit(NamedTuple):
    pictures: _Lottery
    boxes: _Lottery
    large: _Lottery  # the boxes that no tile can hold


class TileSampler:
    """`sizes` has the height and width at which each picture is held."""

    def __init__(
        self, network: Network, dataset: Dataset, sizes: np.ndarray, seed: int, capacity: int
    ) -> None:
        tiling, self._network, self._seed = network.tiling, network, seed
        assert tiling.size
        self._capacity = capacity
        self._cells, self._visits = Cells(dataset, tiling.size), Visits(network, dataset, sizes)
        self._boxes, self._sides = BoxTable(dataset.boxes), sizes[:, ::-1]
        shares = (tiling.size[::-1] / self._cells.sides).clip(max=1)
        self._tiles = np.rint(shares * self._sides).clip(1).astype(int)
        self._is_large = (self._cells.pixels > tiling.size[::-1]).any(1)
        usual = USUAL_WHOLE_SHARE * self._is_large.any()
        self._whole_share = usual if tiling.tile_whole is None else tiling.tile_whole
        self._visit = functools.lru_cache(maxsize=4)(self._lotteries)

    def _lotteries(self, number: int) -> _Visit:
        """Every cell that has boxes is as likely as another, however many it has."""
        pictures, cells = self._visits.pictures(number, self._seed), self._cells
        boxes = np.flatnonzero(np.isin(cells.picture, pictures))
        return _Visit(
            _Lottery.of(pictures, cells.counts),
            _Lottery.of(boxes, 1 / cells.company),
            _Lottery.of(boxes[self._is_large[boxes]], self._is_large),
        )

    def _readable(self, iteration: int, lost: Collection[int]) -> np.ndarray:
        """Of this iteration's visit, or if all of those are lost, of the next that has some."""
        visits = map(self._visit, itertools.count(self._visits.number(iteration)))
        return next(filter(len, (np.setdiff1d(v.pictures.items, list(lost)) for v in visits)))

    def at_hand(self, iteration: int, shown: np.ndarray, lost: Collection[int]) -> np.ndarray:
        return self._readable(iteration, lost)

    def scene(self, request: Request) -> Sample:
        drawn = (self._drawn(iteration, request) for iteration in request.iterations)
        image, box, is_whole, draws = map(np.concatenate, zip(*drawn, strict=True))
        image[~request.is_used] = -1
        whole = self._sides[image]
        sides = np.where(is_whole[..., None], whole, self._tiles[image])
        corners = np.where(box[..., None] < 0, draws[..., :2], self._boxes.corners(box)) * whole
        # The window lies anywhere that keeps the box whole, or if it is too large, within it.
        first, last = corners[1] - sides, corners[0]
        start = np.rint(first + draws[..., 2:] * (last - first)).clip(0, whole - sides).astype(int)
        focus = ((corners - start) / sides).clip(0, 1)
        tiles = self._tiles[image] * (sides > self._tiles[image]).any(-1, keepdims=True)
        size, seeds = self._network.batching.size, request.seeds
        return _Windows(
            image, sides, whole, start, focus, tiles, self._boxes, seeds, size, self._capacity
        )

    def _drawn(self, iteration: int, request: Request) -> tuple[np.ndarray, ...]:
        """Each pane's picture, its box or −1, whether it is shown whole, and four more draws."""
        shape = self._network.batching.images, request.is_used.shape[1], 7
        draws = np.random.default_rng([self._seed, iteration, 1, 2]).random(shape)[request.slots]
        visit, pick = self._visit(self._visits.number(iteration)), draws[..., 0]
        is_whole = draws[..., 1] < self._whole_share
        box = np.where(
            draws[..., 2] < self._network.tiling.tile_objects, visit.boxes.drawn(pick), -1
        )
        box = np.where(is_whole, visit.large.drawn(pick), box)
        image = visit.pictures.drawn(pick)
        image[box >= 0] = self._cells.picture[box[box >= 0]]
        gone = np.isin(image, list(request.lost))
        if gone.any():
            others = self._readable(iteration, request.lost)
            image[gone], box[gone] = others[(pick[gone] * len(others)).astype(int)], -1
        return image, box, is_whole, draws[..., 3:]


@dataclass(frozen=True)
class _Windows:
    image: np.ndarray
    sides: np.ndarray
    whole: np.ndarray  # the sides of each window's picture
    start: np.ndarray
    corners: np.ndarray
    tiles: np.ndarray  # for a window that shows more than a tile, the tile's sides; otherwise 0
    table: BoxTable
    seeds: np.ndarray
    size: Size
    capacity: int

    def focus(self, draws: np.ndarray) -> np.ndarray:
        return self.corners

    def shown(self, crops: Crops) -> tuple[Crops, Moving]:
        margins = crops.margins + np.dstack([self.start, self.whole - self.sides - self.start])
        near, far = margins[..., :2] / self.whole, 1 - margins[..., 2:] / self.whole
        views = np.stack([near, far]).reshape(2, -1, 2).transpose(0, 2, 1)
        boxes = self.table.within(self.image.ravel(), views, self.seeds.ravel())
        return Crops(self.whole, margins, crops.flip), boxes

    def taught(self, boxes: Moving, crops: Crops, frames: bool) -> tuple[np.ndarray, np.ndarray]:
        """A box that is mostly cut off, or small in a whole picture, gets a negative width, and so
        is neither object nor background. Such rows come last, in case room is short."""
        extents, tiles = boxes.edges[1] - boxes.edges[0], boxes.own(self.tiles)
        is_large = (extents * boxes.own(crops.window) > LARGE_BOX * tiles).any(0)
        is_seen = extents.prod(0) * math.prod(self.size) >= SEEN_PIXELS**2
        is_small, is_visible = (
            tiles.any(0) & ~(is_large & is_seen),
            box_transforms.is_visible(boxes, crops),
        )
        panes = self.image.shape[1]
        small = _gathered(boxes.where(is_small), max(1, math.isqrt(self.capacity // 2 // panes)))
        parts = boxes.where(is_visible & ~is_small), boxes.where(~is_visible & ~is_small), small
        columns = np.hstack([each.columns() for each in parts])
        columns[3, len(parts[0].pane) :] *= -1
        sample = np.concatenate([each.pane for each in parts]) // panes
        order = np.argsort(sample, kind="stable")
        return columns[:, order], sample[order]


def _gathered(boxes: Moving, cells: int) -> Moving:
    """One box around those in each cell of a grid over each pane, since they may be thousands."""
    column, row = (boxes.edges.mean(0) * cells).astype(int).clip(0, cells - 1)
    _, first, group = np.unique((boxes.pane * cells + row) * cells + column, True, True)
    gathered = Moving(*(part[..., first] for part in boxes))
    for axis in (0, 1):
        np.minimum.at(gathered.edges[0, axis], group, boxes.edges[0, axis])
        np.maximum.at(gathered.edges[1, axis], group, boxes.edges[1, axis])
    return gathered
