"""Resizing images on the device, from a pool: the twin of the host's feed."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from yolojax.inference.feeds import Piece, filled, in_batches, pieces_of
from yolojax.loader.pool import ImagePool, Read, channel, words_at
from yolojax.media.windows import interpolation_step
from yolojax.ops.fusion import stored
from yolojax.runtime.devices import Machine
from yolojax.spec.settings import Size
from yolojax.tiling.views import View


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
        pieces = (each for item in items for each in pieces_of(item, self.sizes[item], self.view))
        groups = (
            (batch, np.array([each.item for each in batch])) for batch in in_batches(pieces, count)
        )
        machine = self.machine.local()
        for batch, lost in self.pool.stream(groups, self.read):
            batch = [piece for piece in batch if piece.item not in lost]
            if batch:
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
