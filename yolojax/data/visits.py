"""Which large pictures a run has at hand, so that one decoding serves many windows.

It follows from the cfg, the data and the seed alone, so that memory never changes a result.
"""

import math

import numpy as np

from yolojax.data.census import Cells
from yolojax.data.dataset import Dataset
from yolojax.spec.network import Network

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
