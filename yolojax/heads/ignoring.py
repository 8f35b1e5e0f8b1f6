"""Boxes that are taught as neither object nor background: rows of truths with a negative width."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from yolojax.spec.graph import Graph
from yolojax.spec.heads import Head


def without_ignored(truths: Float[Array, "n truths 5"]) -> Float[Array, "n truths 5"]:
    return jnp.where(truths[..., 3:4] < 0, 0, truths)


def cells_under(truths: Array, rows: int, columns: int) -> tuple[Array, Array]:
    """For each such box, 1 in each row and in each column of a grid that it touches."""

    def touched(centre: Array, side: Array, cells: int) -> Array:
        distance = jnp.abs(centre[..., None] * cells - np.arange(cells, dtype=np.float32) - 0.5)
        is_touched = (side[..., None] > 0) & (2 * distance < side[..., None] * cells + 1)
        return is_touched.astype(jnp.float32)

    _, x, y, w, h = jnp.moveaxis(truths, -1, 0)
    return touched(y, h, rows), touched(x, -w, columns)


def ignore(graph: Graph, slopes: Sequence[Array], truths: Array) -> list[Array]:
    """The heads' cotangents, of which none now lowers the objectness in a cell under such a box."""
    pairs = zip(graph.heads.values(), slopes, strict=True)
    return [_ignore(head, slope, truths) for head, slope in pairs]


def _ignore(head: Head, slope: Float[Array, "n rows columns channels"], truths: Array) -> Array:
    down, across = cells_under(truths, *slope.shape[1:3])
    is_under = (down * (truths[..., :1] >= 0)).mT @ across > 0  # a negative class is for `gaps.py`
    channels = np.arange(head.filters) % (head.filters // len(head.anchor_ids))
    return jnp.where(is_under[..., None] & (channels == head.box_channels) & (slope > 0), 0, slope)
