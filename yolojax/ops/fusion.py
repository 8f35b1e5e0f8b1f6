"""Steering XLA's loop fusion."""

from collections.abc import Iterable
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Tree = TypeVar("Tree")

# On a CPU, XLA drops barriers before it fuses loops, unless this pass is off.
COMPILER_OPTIONS = {"xla_disable_hlo_passes": "cse_barrier_expander"}


def stored(arrays: Tree) -> Tree:
    """Written to memory, all before any is read. Otherwise XLA may repeat a long chain of
    arithmetic in each loop that reads it, or fuse it into one that then does not vectorise.

    Each repeat may round differently, so a value must be stored if it is compared with itself or
    with its own maximum.
    """
    return lax.optimization_barrier(arrays)


def stored_in_order(x: Array) -> Array:
    """`stored` as a matrix in row order. XLA may otherwise write the result of a transposition in
    the order of its source, and then spend a second pass on the copy."""
    return stored(x.reshape(-1, x.shape[-1])).reshape(x.shape)


def sums(terms: Iterable[Array], axis: int) -> list[Array]:
    """Two or more sums in one pass. Unlike `jnp.sum`, this never writes its terms to memory."""
    terms = tuple(terms)
    zeros = (np.zeros((), terms[0].dtype),) * len(terms)
    return list(lax.reduce(terms, zeros, lambda a, b: tuple(map(lax.add, a, b)), (axis,)))


def gathered(x: Array, rows: np.ndarray, columns: np.ndarray, images_at: int = 0) -> Array:
    """`x[:, rows, columns]` of NHWC images, zero outside them, with the first axis at `images_at`.

    This is one loop, where padding, slicing and stacking would be three, and dozens of kernels.
    """
    (n, height, width, channels), (i, j) = x.shape, map(jnp.int32, (rows, columns))
    inside = (i >= 0) & (i < height) & (j >= 0) & (j < width)
    places, inside = stored((jnp.where(inside, i * width + j, 0), inside.astype(x.dtype)))
    numbers = lax.GatherDimensionNumbers((images_at, places.ndim + 1), (1,), (1,))
    pixels = x.reshape(n, -1, channels)
    values = lax.gather(
        pixels, places[..., None], numbers, (n, 1, channels), mode="promise_in_bounds"
    )
    return stored_in_order(values * jnp.expand_dims(inside, (images_at, -1)))
