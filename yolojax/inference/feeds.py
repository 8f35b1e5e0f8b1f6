"""Turning images into batches of the network's input, on the host or on the device."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from yolojax.data.images import Pixels, to_grey
from yolojax.inference.views import View
from yolojax.inference.windows import Window, interpolation_step
from yolojax.ops.fusion import stored
from yolojax.runtime.devices import Machine
from yolojax.runtime.pipeline import map_ahead
from yolojax.runtime.pool import ImagePool, Read, channel, words_at
from yolojax.spec.settings import Size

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
    def batches(
        self, items: Iterable[Item], count: int
    ) -> Iterator[tuple[list[Piece[Item]], Array]]:
        """`count` inputs at a time, the first of which are the pieces. Lost images are left out."""


def _pieces(item: Item, size: Size, view: View) -> list[Piece[Item]]:
    windows = view.windows(size)
    return [Piece(item, size, each, place, len(windows)) for place, each in enumerate(windows)]


def _in_batches(things: Iterable[Item], count: int) -> Iterator[list[Item]]:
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
    machine: Machine

    def batches(
        self, items: Iterable[Item], count: int
    ) -> Iterator[tuple[list[Piece[Item]], Array]]:
        # One at a time must not read ahead: the next item may be a line that is yet to be typed.
        ahead, workers = 0 if count == 1 else count, self.machine.workers
        cut = map_ahead(_cut_out, self._with_pixels(items, ahead), ahead, workers)
        for batch in _in_batches(cut, count):
            inputs = filled([values for _, values in batch], count)
            yield [piece for piece, _ in batch], self.machine.local().scatter(inputs, 0)

    def _with_pixels(self, items: Iterable[Item], ahead: int) -> Iterator[_Job[Item]]:
        """The larger the images are, the fewer are read ahead."""
        largest = 0

        def room() -> int:
            return min(ahead, _MOST_BYTES_AHEAD // largest) if largest else 0

        for item, pixels in map_ahead(self._read, items, room, self.machine.workers):
            if pixels is not None:
                largest, size = max(largest, pixels.nbytes), (pixels.shape[0], pixels.shape[1])
                yield from ((piece, pixels) for piece in _pieces(item, size, self.view))

    def _read(self, item: Item) -> tuple[Item, Pixels | None]:
        pixels = self.load(item)
        return item, to_grey(pixels) if pixels is not None and self.channels == 1 else pixels


def _cut_out(job: _Job[Item]) -> tuple[Piece[Item], np.ndarray]:
    piece, pixels = job
    return piece, piece.window.cut(pixels)


@dataclass(frozen=True)
class PoolFeed:
    """The items are the numbers of a pool's images. Those stay as bytes, and the device resizes."""

    pool: ImagePool
    read: Read
    sizes: list[Size]
    view: View
    channels: int
    machine: Machine

    def batches(self, items: Iterable[int], count: int) -> Iterator[tuple[list[Piece[int]], Array]]:
        pieces = (each for item in items for each in _pieces(item, self.sizes[item], self.view))
        groups = (
            (batch, np.array([each.item for each in batch])) for batch in _in_batches(pieces, count)
        )
        machine = self.machine.local()
        for batch, lost in self.pool.stream(groups, self.read):
            if batch := [piece for piece in batch if piece.item not in lost]:
                numbers = machine.send(filled(list(map(self._numbers, batch)), count), 0)
                size, *_, fills = batch[0].window
                inputs = _cut(size, self.channels, fills, self.pool.words, numbers)
                yield batch, jax.device_put(inputs, machine.split(0))

    def _numbers(self, piece: Piece[int]) -> np.ndarray:
        """The image's first row in the pool and its width, before each axis's `_taps`."""
        window, place = piece.window, (self.pool.starts[piece.item], piece.size[1])
        left, top, right, bottom = window.edges(piece.size)
        shown = bottom - top, right - left
        steps = np.array(list(map(interpolation_step, shown, window.inner)), np.float32)
        columns = place, (top, left), shown, window.corner, window.inner, steps.view(np.int32)
        return np.array(columns, np.int32).T


@functools.partial(jax.jit, static_argnames=("size", "channels", "fills"))
def _cut(size: Size, channels: int, fills: bool, words: Array, numbers: Array) -> Array:
    """The twin of `Window.cut`, for a batch."""

    def one(numbers: Array) -> Array:
        (start, *down), (width, *across) = numbers
        rows, columns = stored((_taps(size[0], *down), _taps(size[1], *across)))
        (*ys, dy, inside_y), (*xs, dx, inside_x) = [each[:, None] for each in rows], columns
        corners = [[words_at(words, start, y * width + x) for y in ys] for x in xs]
        planes = []
        for number in range(channels):
            left, right = (
                channel(a, number) * (1 - dy) + channel(b, number) * dy for a, b in corners
            )
            values = (left * (1 - dx) + right * dx) / 255
            planes.append(values if fills else jnp.where(inside_y & inside_x, values, 0.5))
        return jnp.stack(planes, -1)

    return jax.vmap(one)(numbers)


def _taps(
    side: int, origin: Array, length: Array, first: Array, inner: Array, step: Array
) -> tuple[Array, ...]:
    """Along one axis: two source pixels, the second's weight, and whether the image is there."""
    cells = jnp.arange(side) - first
    nearest = cells.clip(0, inner - 1).astype(jnp.float32)
    places = stored(nearest * lax.bitcast_convert_type(step, jnp.float32))
    below = jnp.minimum(places.astype(jnp.int32), length - 1)
    weight = places - below.astype(jnp.float32)
    above = jnp.minimum(below + 1, length - 1)
    return origin + below, origin + above, weight, (cells >= 0) & (cells < inner)
