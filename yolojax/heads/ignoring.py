"""What is taught as neither object nor background: rows of truths with a negative width.

Such a row spares every slot under it. If its class is negative too, that holds the bits of some
unlabelled classes, and it spares each slot as far as the slot believes in those.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from yolojax.spec.graph import GAP_BITS, GAP_BLOCKS, Graph
from yolojax.spec.heads import Head, Region, Yolo

Cells = Float[Array, "n rows columns channels"]


def without_ignored(truths: Float[Array, "n truths 5"]) -> Float[Array, "n truths 5"]:
    return jnp.where(truths[..., 3:4] < 0, 0, truths)


def ignore(
    graph: Graph, outputs: Sequence[Array], slopes: Sequence[Array], truths: Array
) -> list[Array]:
    """The heads' cotangents, which no longer lower the objectness of the spared slots."""
    parts = zip(graph.heads.values(), outputs, slopes, strict=True)
    return [_ignore(head, raw, slope, truths, graph.label_gaps) for head, raw, slope in parts]


def _ignore(head: Head, raw: Cells, slope: Cells, truths: Array, has_gaps: bool) -> Array:
    def touched(centre: Array, side: Array, cells: int) -> Array:
        distance = jnp.abs(centre[..., None] * cells - np.arange(cells, dtype=np.float32) - 0.5)
        is_touched = (side[..., None] > 0) & (2 * distance < side[..., None] * cells + 1)
        return is_touched.astype(jnp.float32)

    label, x, y, w, h = jnp.moveaxis(truths, -1, 0)
    down, across = touched(y, h, slope.shape[1]), touched(x, -w, slope.shape[2])
    slots = slope.reshape(*slope.shape[:3], len(head.anchor_ids), -1)
    kept = ((down * (label >= 0)[..., None]).mT @ across == 0)[..., None].astype(slope.dtype)
    if has_gaps:
        unlabelled = (
            jnp.einsum("ntr,ntc,ntk->nrck", down, across, _classes(label, head.classes)) > 0
        )
        kept *= _labelled_share(head, raw.reshape(slots.shape), unlabelled[..., None, :])
    is_objectness = np.arange(slots.shape[-1], dtype=np.int32) == head.box_channels
    slots = jnp.where(is_objectness & (slots > 0), kept[..., None] * slots, slots)
    return slots.reshape(slope.shape)


def _classes(label: Float[Array, "n truths"], classes: int) -> Float[Array, "n truths classes"]:
    """1 for each class that a row says is unlabelled."""
    code = jnp.maximum(-label, 0).astype(jnp.int32)[..., None]
    block, bit = np.divmod(np.arange(classes, dtype=np.int32), GAP_BITS)
    return ((code >> GAP_BITS == block % GAP_BLOCKS) * (code >> bit & 1)).astype(jnp.float32)


def _labelled_share(head: Head, slots: Array, unlabelled: Array) -> Array:
    """How likely it is that an object in each slot would have been labelled."""
    values = slots[..., head.box_channels + 1 :]
    if isinstance(head, Region):
        belief = jax.nn.softmax(values)
    else:
        is_squashed = isinstance(head, Yolo) and head.new_coords
        belief = (values if is_squashed else jax.nn.sigmoid(values)) + 1e-9
    return (belief * ~unlabelled).sum(-1) / belief.sum(-1)
