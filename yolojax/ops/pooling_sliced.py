"""Max pooling as elementwise work on slices.

XLA's own gradient is `select_and_scatter`: a scalar loop on a CPU, and several passes on a GPU.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from yolojax.ops.conv import Pair


@functools.partial(jax.jit, static_argnames=("size", "strides", "margins"))
def max_pool(
    x: Float[Array, "n h w c"], size: int, strides: Pair, margins: Pair
) -> Float[Array, "n out_h out_w c"]:
    if size == 2 and strides == (2, 2) and margins[0] == x.shape[1] % 2 == x.shape[2] % 2 == 0:
        return _halve(x)
    # Across first, then down: that picks the first maximum in row order.
    across = _slide(x, _Line(size, strides[1], margins, 2, x.shape[2]))
    return _slide(across, _Line(size, strides[0], margins, 1, x.shape[1]))


class _Line(NamedTuple):
    """A window that slides along one axis, of `length` cells."""

    size: int
    stride: int
    margins: Pair
    axis: int
    length: int


def _largest(candidates: list[Array]) -> tuple[Array, Array]:
    """The elementwise maximum, and which candidate first reaches it.

    No candidate is tested for equality with the maximum. XLA may work a candidate out afresh in
    another loop, and round it differently there.
    """
    best, *others = candidates
    # A CPU vectorises a loop only if its types are of one width. A GPU gains from fewer bytes.
    first = jnp.zeros(best.shape, best.dtype if best.dtype.itemsize == 4 else jnp.uint8)
    for position, other in enumerate(others, 1):
        best, first = jnp.maximum(best, other), jnp.where(other > best, position, first)
    return best, first


def halve_forward(x: Array) -> tuple[Array, Array]:
    n, height, width, channels = x.shape
    blocks = x.reshape(n, height // 2, 2, width // 2, 2, channels)
    return _largest([blocks[:, :, i, :, j] for i in range(2) for j in range(2)])


def halve_backward(first: Array, dy: Array) -> tuple[Array]:
    n, height, width, channels = dy.shape
    positions = jnp.arange(4, dtype=first.dtype).reshape(2, 1, 2, 1)
    dx = jnp.where(first[:, :, None, :, None] == positions, dy[:, :, None, :, None], 0)
    return (dx.reshape(n, 2 * height, 2 * width, channels),)


@jax.custom_vjp
def _halve(x: Array) -> Array:
    return halve_forward(x)[0]


_halve.defvjp(halve_forward, halve_backward)


def _shifts(x: Array, line: _Line, padding: tuple[int, int, int], fill: float) -> list[Array]:
    """The padded array, from each of the window's offsets."""
    along = [padding if axis == line.axis else (0, 0, 0) for axis in range(x.ndim)]
    x = lax.pad(x, np.array(fill).astype(x.dtype), along)
    reach = x.shape[line.axis] - line.size + 1
    return [lax.slice_in_dim(x, i, i + reach, line.stride, line.axis) for i in range(line.size)]


def _slide_forward(x: Array, line: _Line) -> tuple[Array, Array]:
    return _largest(_shifts(x, line, (*line.margins, 0), -jnp.inf))


def _slide_backward(line: _Line, first: Array, dy: Array) -> tuple[Array]:
    """Each cell collects from the windows over it. Gaps between the windows undo the stride."""
    size, stride, margins, axis, length = line
    spanned = (dy.shape[axis] - 1) * stride + 1
    padding = size - 1 - margins[0], length + margins[0] - spanned, stride - 1
    spread = (_shifts(part, line._replace(stride=1), padding, 0.0) for part in (first, dy))
    pairs = enumerate(zip(*spread, strict=True))
    shares = (jnp.where(chosen == size - 1 - i, part, 0) for i, (chosen, part) in pairs)
    return (functools.reduce(jnp.add, shares),)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _slide(x: Array, line: _Line) -> Array:
    return _slide_forward(x, line)[0]


_slide.defvjp(_slide_forward, _slide_backward)
