"""Planes: channels first, and each image flattened to one long row.

A kernel's tap is then a shifted slice of that row, and whatever belongs to a channel is a scalar,
so a CPU's loops vectorise however few the channels are. The `_planar` operations take and give
NHWC like their stock twins, and XLA cancels the transposes between one of them and the next.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from yolojax.ops.conv import ConvWindow, Pair
from yolojax.ops.fusion import stored


def to_planes(x: Float[Array, "n h w c"]) -> Float[Array, "c n pixels"]:
    return x.transpose(3, 0, 1, 2).reshape(x.shape[3], x.shape[0], -1)


def from_planes(x: Float[Array, "c n pixels"], height: int) -> Float[Array, "n h w c"]:
    return x.reshape(*x.shape[:2], height, -1).transpose(1, 2, 3, 0)


def per_plane(values: Float[Array, " c"]) -> Float[Array, "c 1 1"]:
    return values[:, None, None]


class Tap(NamedTuple):
    phase: Pair  # which of the input's interleaved grids it reads, under a stride
    shift: Pair  # rows and columns from the output's pixel, in that grid


class Layout(NamedTuple):
    """How a square kernel that is centred on its output pixels meets planes of one `shape`."""

    shape: Pair
    size: int
    window: ConvWindow

    @property
    def reach(self) -> int:
        return self.size // 2 * self.window.dilation

    @property
    def centred(self) -> bool:
        return self.size % 2 == 1 and self.window.padding == ((self.reach, self.reach),) * 2

    @property
    def out(self) -> Pair:
        (height, width), (down, across) = self.shape, self.window.strides
        return -(-height // down), -(-width // across)

    @property
    def taps(self) -> list[Tap]:
        steps = range(-self.reach, self.reach + 1, self.window.dilation)
        down, across = self.window.strides
        return [Tap((i % down, j % across), (i // down, j // across)) for i in steps for j in steps]

    @property
    def _margin(self) -> int:
        return max(abs(down) * self.out[1] + abs(across) for _, (down, across) in self.taps)

    def padded(self, x: Array) -> Array:
        """Zeros at both ends of each row, which stand for the image's top and bottom margins."""
        # Joining is a few copies, where XLA's padding is kilobytes of code for each layer.
        x, zeros = stored((x, jnp.zeros((*x.shape[:2], self._margin), x.dtype)))
        return stored(jnp.concatenate([zeros, x, zeros], 2))

    def shifted(self, padded: Array, shift: Pair) -> Array:
        start = self._margin + shift[0] * self.out[1] + shift[1]
        return lax.slice_in_dim(padded, start, start + self.out[0] * self.out[1], axis=2)

    def masked(self, x: Array, columns: int) -> Array:
        """Zero where a shift by so many columns wraps round to another line of the image."""
        height, width = self.out
        inside = np.tile((np.arange(width) + columns) // width == 0, height)
        return x * inside.astype(x.dtype) if columns else x

    def split(self, x: Array) -> dict[Pair, Array]:
        """Each phase that a tap reads, the size of the output, and `padded`."""
        (down, across), (height, width) = self.window.strides, self.out
        if (down, across) == (1, 1):
            return {(0, 0): self.padded(x)}
        images, phases = stored(x).reshape(*x.shape[:2], *self.shape), {}
        for i, j in dict.fromkeys(tap.phase for tap in self.taps):
            part = images[:, :, i::down, j::across]
            missing = [(0, 0), (0, 0), (0, height - part.shape[2]), (0, width - part.shape[3])]
            phases[i, j] = self.padded(stored(jnp.pad(part, missing)).reshape(*x.shape[:2], -1))
        return phases

    def patches(self, x: Array) -> Array:
        """The im2col matrix, with a plane for each tap and channel."""
        phases = self.split(x)
        taps = [self.masked(self.shifted(phases[p], shift), shift[1]) for p, shift in self.taps]
        return stored(jnp.concatenate(taps))

    def join(self, phases: dict[Pair, Array]) -> Array:
        """Interleave phases that have no padding. Those that are missing are zero."""
        (down, across), (height, width) = self.window.strides, self.out
        if (down, across) == (1, 1):
            return phases[0, 0]
        leading = next(iter(phases.values())).shape[:2]
        row, column = (lax.broadcasted_iota(np.int32, (down, 1, across), axis) for axis in (0, 2))
        parts = (
            jnp.where((row == i) & (column == j), part.reshape(*leading, height, 1, width, 1), 0)
            for (i, j), part in stored(phases).items()
        )
        x = stored(functools.reduce(jnp.add, parts)).reshape(*leading, height * down, -1)
        return x[:, :, : self.shape[0], : self.shape[1]].reshape(*leading, -1)
