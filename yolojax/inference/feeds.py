"""Turning images into batches of the network's input."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from yolojax.media.images import Pixels, to_grey
from yolojax.media.windows import Window
from yolojax.runtime.background import map_ahead
from yolojax.spec.settings import Size
from yolojax.tiling.views import View

Item = TypeVar("Item")

_MOST_BYTES_AHEAD = 2**28  # of decoded images


class Piece(NamedTuple, Generic[Item]):
    """One window of an item's image."""

    item: Item
    size: Size
    window: Window
    place: int
    total: int  # of its image's windows


_Job = tuple[Piece[Item], Pixels]


class Feed(Protocol[Item]):
    def batches(self, items: Iterable[Item], count: int) -> Iterator[tuple[list[Piece[Item]], Any]]:
        """`count` inputs at a time, the first of which are the pieces. Lost images are left out."""


def pieces_of(item: Item, size: Size, view: View) -> list[Piece[Item]]:
    windows = view.windows(size)
    return [Piece(item, size, each, place, len(windows)) for place, each in enumerate(windows)]


def in_batches(things: Iterable[Item], count: int) -> Iterator[list[Item]]:
    stream = iter(things)
    return iter(lambda: list(itertools.islice(stream, count)), [])


def filled(rows: list[np.ndarray], count: int) -> np.ndarray:
    """A whole batch, so that the last one needs no compiling of its own."""
    return np.stack(rows + rows[:1] * (count - len(rows)))


@dataclass(frozen=True)
class HostFeed(Generic[Item]):
    """Threads load and resize the images, which then travel as floats."""

    load: Callable[[Item], Pixels | None]
    view: View
    channels: int
    workers: int

    def batches(
        self, items: Iterable[Item], count: int
    ) -> Iterator[tuple[list[Piece[Item]], np.ndarray]]:
        # One at a time must not read ahead: the next item may be a line that is yet to be typed.
        ahead, workers = 0 if count == 1 else count, self.workers
        cut = map_ahead(_cut_out, self._with_pixels(items, ahead), ahead, workers)
        for batch in in_batches(cut, count):
            inputs = filled([values for _, values in batch], count)
            yield [piece for piece, _ in batch], inputs

    def _with_pixels(self, items: Iterable[Item], ahead: int) -> Iterator[_Job[Item]]:
        """The larger the images are, the fewer are read ahead."""
        largest = 0

        def room() -> int:
            return min(ahead, _MOST_BYTES_AHEAD // largest) if largest else 0

        for item, pixels in map_ahead(self._read, items, room, self.workers):
            if pixels is not None:
                largest, size = max(largest, pixels.nbytes), (pixels.shape[0], pixels.shape[1])
                yield from ((piece, pixels) for piece in pieces_of(item, size, self.view))

    def _read(self, item: Item) -> tuple[Item, Pixels | None]:
        pixels = self.load(item)
        return item, to_grey(pixels) if pixels is not None and self.channels == 1 else pixels


def _cut_out(job: _Job[Item]) -> tuple[Piece[Item], np.ndarray]:
    piece, pixels = job
    return piece, piece.window.cut(pixels)
