"""Which windows of an image the network sees, and how their results become the image's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from yolojax.inference.windows import Window
from yolojax.scoring.darknet_map import NMS_THRESHOLD, SCORE_THRESHOLD
from yolojax.scoring.nms import Detections, selected
from yolojax.scoring.seams import Seams
from yolojax.spec.network import Network
from yolojax.spec.settings import Size, letterboxed
from yolojax.spec.tiling import Resolution, Tiling


class View(Protocol):
    def windows(self, source: Size) -> list[Window]:
        """The inputs that cover an image of this size."""

    def least_score(self, threshold: float) -> float:
        """Of what `merge` needs from each window, for an image's results above `threshold`."""

    def merge(self, source: Size, results: Sequence[Detections], threshold: float) -> Detections:
        """The image's result, from those of its windows, each in fractions of what it shows."""


@dataclass(frozen=True)
class Stretched:
    """The whole image, resized to fill the input."""

    size: Size

    def windows(self, source: Size) -> list[Window]:
        return [Window(self.size, self.size)]

    def least_score(self, threshold: float) -> float:
        return threshold

    def merge(self, source: Size, results: Sequence[Detections], threshold: float) -> Detections:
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

    def _seams(self, source: Size) -> Seams:
        height, width = tile = Resolution(self.each.size, self.tiling.size).window(source)
        tops, lefts = self.tiling.starts(source[0], height), self.tiling.starts(source[1], width)
        return Seams(source, tile, tops, lefts, self.most_overlap, self.exponent)

    def windows(self, source: Size) -> list[Window]:
        seams, whole = self._seams(source), self.each.windows(source)
        if seams.tile == source:
            return whole
        (window,) = self.each.windows(seams.tile)
        tiles = [window._replace(region=(*edges,)) for edges in seams.regions.tolist()]
        return tiles + whole * (self.tiling.tile_whole != 0)

    def least_score(self, threshold: float) -> float:
        """The faint part of an object still says how far that reaches."""
        return min(threshold, SCORE_THRESHOLD)

    def merge(self, source: Size, results: Sequence[Detections], threshold: float) -> Detections:
        found = results[0] if len(results) == 1 else self._seams(source).join(results)
        return selected(found, found.scores > threshold)


def view_of(network: Network, most_overlap: float = NMS_THRESHOLD) -> View:
    if network.graph.classifies:
        return Centre(network.batching.size)
    each = (LetterBox if network.augmentation.letter_box else Stretched)(network.batching.size)
    if not network.tiling.size:
        return each
    return Tiled(each, network.tiling, most_overlap, network.suppression.exponent)
