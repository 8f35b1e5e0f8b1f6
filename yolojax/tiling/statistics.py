"""What a data set amounts to for a network, which under tiling sees a tile as one image."""

from typing import NamedTuple

import numpy as np

from yolojax.cfg.build import Cfg
from yolojax.cfg.sections import Section
from yolojax.dataset.dataset import Dataset
from yolojax.display.listener import Listener
from yolojax.spec.network import Network
from yolojax.spec.settings import Size
from yolojax.spec.tiling import LARGE_BOX

_CELLS_UNDER_A_WINDOW = 4


class Cells:
    """Every picture cut evenly into cells of about a tile. A box lies in that of its centre.

    `sides` has each picture's width and height, and `counts` its cells. For each box, `picture` is
    its picture's number, `pixels` its width and height, and `company` the boxes in its cell.
    """

    def __init__(self, dataset: Dataset, tile: Size) -> None:
        self.sides = np.array([each.size[::-1] for each in dataset.facts])
        grid = np.rint(self.sides / tile[::-1]).clip(1).astype(int)
        rows, self.counts = np.concatenate(dataset.boxes), grid.prod(1)
        self.picture = np.arange(len(dataset)).repeat(list(map(len, dataset.boxes)))
        self.pixels, own = rows[:, 3:] * self.sides[self.picture], grid[self.picture]
        column, row = (rows[:, 1:3] * own).astype(int).clip(0, own - 1).T
        cell = (self.counts.cumsum() - self.counts)[self.picture] + row * own[:, 0] + column
        _, places, counts = np.unique(cell, return_inverse=True, return_counts=True)
        self.company = counts[places]

    def windows(self, share: float) -> np.ndarray:
        """For each picture: how many windows show its objects once, if this share is on them."""
        occupied = np.bincount(self.picture, 1 / self.company, len(self.counts)).round()
        return np.minimum(self.counts, occupied / share) if share else self.counts


class DatasetStatistics(NamedTuple):
    images: int  # in an epoch
    boxes: int
    most: int  # boxes in one image
    panes: int  # how many images' boxes one sample can show

    @property
    def most_in_a_sample(self) -> int:
        return self.most * self.panes


def statistics_of(network: Network, dataset: Dataset) -> DatasetStatistics:
    counts, panes = list(map(len, dataset.boxes)), network.augmentation.panes
    tile = network.tiling.size
    if not tile:
        return DatasetStatistics(len(dataset), sum(counts), max(counts), panes)
    cells = Cells(dataset, tile)
    images = max(len(dataset), round(cells.windows(network.tiling.tile_objects).sum()))
    panes = max(panes, min(cells.counts.max(), _CELLS_UNDER_A_WINDOW))
    # A view of a whole picture gives half of its rows to the large boxes.
    large = np.bincount(cells.picture[(cells.pixels / tile[::-1] > LARGE_BOX).any(1)], minlength=1)
    most = max(cells.company.max(initial=0), -(-2 * large.max() // panes))
    return DatasetStatistics(images, sum(counts), int(most), int(panes))


def iterations_for(epochs: int, network: Network, train: Dataset) -> int:
    return -(-epochs * statistics_of(network, train).images // network.batching.images)


def fit_box_limit(cfg: Cfg, draft: list[Section], train: Dataset) -> None:
    """Edits `draft`, which is a copy of the cfg's sections."""
    needed = statistics_of(cfg.network, train).most_in_a_sample
    for section in cfg.head_sections(draft).values() if needed > cfg.network.sampling.max else ():
        section.adjust("max", needed)


def with_room_for_boxes(cfg: Cfg, train: Dataset, listener: Listener) -> Cfg:
    """Darknet would cut the boxes past `max`, and so teach them as background."""
    draft = cfg.draft()
    fit_box_limit(cfg, draft, train)
    fitted = cfg.revised(draft)
    if fitted.network.sampling.max != cfg.network.sampling.max:
        listener.note(f"Took max={fitted.network.sampling.max}, so that every box is trained on")
    return fitted
