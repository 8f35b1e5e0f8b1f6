"""Which windows of an image the network sees, and how their results become the image's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from yolojax.dataset.box_transforms import LEAST_VISIBLE
from yolojax.media.windows import Window
from yolojax.metrics.darknet_map import SCORE_THRESHOLD
from yolojax.metrics.nms import ScoredBoxes, boxes_of, edges_of, selected
from yolojax.spec.settings import Size, letterboxed
from yolojax.spec.tiling import Resolution, Tiling
from yolojax.tiling.merge_tiles import TileGrid


class View(Protocol):
    def windows(self, source: Size) -> list[Window]:
        """The inputs that cover an image of this size."""

    def least_score(self, threshold: float) -> float:
        """Of what `merge` needs from each window, for an image's results above `threshold`."""

    def merge(self, source: Size, results: Sequence[ScoredBoxes], threshold: float) -> ScoredBoxes:
        """The image's result, from those of its windows, each in fractions of what it shows."""


@dataclass(frozen=True)
class Stretched:
    """The whole image, resized to fill the input."""

    size: Size

    def windows(self, source: Size) -> list[Window]:
        return [Window(self.size, self.size)]

    def least_score(self, threshold: float) -> float:
        return threshold

    def merge(self, source: Size, results: Sequence[ScoredBoxes], threshold: float) -> ScoredBoxes:
        return results[0]


@dataclass(frozen=True)
class LetterBox(Stretched):
    """The whole image, with its aspect ratio kept."""

    def windows(self, source: Size) -> list[Window]:
        return [Window(self.size, letterboxed(source, self.size))]


@dataclass(frozen=True)
class Centre(Stretched):
    """The middle of the image, whose shorter side is resized to the input's width."""

    def windows(self, source: Size) -> list[Window]:
        height, width = (side * self.size[1] // min(source) for side in source)
        return [Window(self.size, (height, width), fills=True)]


@dataclass(frozen=True)
class Tiled:
    """Overlapping tiles, row by row, and then the whole picture. Each is seen as `each` has it."""

    each: Stretched
    tiling: Tiling
    most_overlap: float
    exponent: float | None

    def _grid(self, source: Size) -> TileGrid:
        height, width = tile = Resolution(self.each.size, self.tiling.size).window(source)
        tops, lefts = self.tiling.starts(source[0], height), self.tiling.starts(source[1], width)
        return TileGrid(source, tile, tops, lefts, self.most_overlap, self.exponent)

    def windows(self, source: Size) -> list[Window]:
        grid, whole = self._grid(source), self.each.windows(source)
        if grid.tile == source:
            return whole
        (window,) = self.each.windows(grid.tile)
        tiles = [window._replace(region=(*edges,)) for edges in grid.regions.tolist()]
        return tiles + whole * (self.tiling.tile_whole != 0)

    def least_score(self, threshold: float) -> float:
        """The faint part of an object still says how far that reaches."""
        return min(threshold, SCORE_THRESHOLD)

    def merge(self, source: Size, results: Sequence[ScoredBoxes], threshold: float) -> ScoredBoxes:
        found = results[0] if len(results) == 1 else self._grid(source).join(results)
        return selected(found, found.scores > threshold)


def truths_in_tile(truths: np.ndarray, region: np.ndarray) -> np.ndarray:
    """The parts that a tile shows, in fractions of it. Slivers are left out."""
    start, sides = np.tile(region[:2], 2), np.tile(region[2:] - region[:2], 2)
    whole = (edges_of(truths[:, 1:]) - start) / sides
    shown = boxes_of(whole.clip(0, 1))
    kept = shown[:, 2:].prod(1) > LEAST_VISIBLE * np.abs(boxes_of(whole)[:, 2:].prod(1))
    return np.column_stack([truths[:, 0], shown])[kept].astype(np.float32)
