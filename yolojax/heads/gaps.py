"""Learning from images that were not labelled for some classes.

A row of truths with a negative width and a negative class covers such an image, and its class holds
the bits of those classes. There a slot is spared as far as it believes in one of them. And a sure
object without a label must be of one of them, so it learns that. Only labels ever raise objectness:
a network that learns it from its own boxes comes to see objects everywhere.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from yolojax.heads import batched
from yolojax.heads.ignoring import cells_under
from yolojax.ops.boxes import Boxes, overlap
from yolojax.spec.graph import GAP_BITS, GAP_BLOCKS, Graph
from yolojax.spec.heads import Head, Region, Yolo
from yolojax.spec.hyper import Hyper
from yolojax.spec.settings import Size

Cells = Float[Array, "n rows columns channels"]

_SURE = 0.25  # objectness
_APART = 0.3  # the most that an object may share with a label, of the smaller one's area


def allow_for_gaps(
    graph: Graph,
    hyper: Hyper,
    size: Size,
    outputs: Sequence[Array],
    slopes: Sequence[Array],
    truths: Array,
) -> list[Array]:
    """The heads' cotangents, from those that took all that is unlabelled for background."""
    parts = zip(graph.heads.values(), hyper.heads, outputs, slopes, strict=True)
    return [
        _allowed(head, raw, slope, truths, batched.decode(head, numbers, size, raw)[0])
        for head, numbers, raw, slope in parts
    ]


def _allowed(head: Head, raw: Cells, slope: Cells, truths: Array, boxes: Array) -> Cells:
    down, across = cells_under(truths, *raw.shape[1:3])
    named = _classes(truths[..., 0], head.classes)
    unlabelled = jnp.einsum("ntr,ntc,ntk->nrck", down, across, named)[..., None, :] > 0
    shape, first = (*raw.shape[:3], len(head.anchor_ids), -1), head.box_channels
    logits = raw.reshape(shape)[..., first:]
    values = logits if isinstance(head, Yolo) and head.new_coords else jax.nn.sigmoid(logits)
    classes = jax.nn.softmax(logits[..., 1:]) if isinstance(head, Region) else values[..., 1:]
    theirs = (classes + 1e-9) * unlabelled
    total = theirs.sum(-1, keepdims=True)
    share = total / (classes + 1e-9).sum(-1, keepdims=True)

    of_box, of_object, of_classes = jnp.split(slope.reshape(shape), [first, first + 1], -1)
    lowering = of_object.clip(0)  # a background's, which is in proportion to the objectness
    is_apart = jax.vmap(_is_apart)(boxes, truths).reshape(shape)
    is_theirs = (values[..., :1] > _SURE) & is_apart & (total > 0)
    of_classes += jnp.where(is_theirs, lowering * (classes - theirs / total), 0)
    return jnp.concatenate([of_box, of_object - share * lowering, of_classes], -1).reshape(
        raw.shape
    )


def _is_apart(boxes: Float[Array, "slots 4"], truths: Float[Array, "truths 5"]) -> Array:
    """From every label, and every region to ignore."""
    is_known, known = (truths[:, 3] != 0) & (truths[:, 0] >= 0), jnp.abs(truths[:, 1:])
    ious = overlap(Boxes.of(boxes[:, None]), Boxes.of(known[None]))
    own, other = (boxes[:, 2] * boxes[:, 3])[:, None], known[:, 2] * known[:, 3]
    is_near = ious * (own + other) / (1 + ious) > _APART * jnp.minimum(own, other)
    return ~(is_near & is_known).any(1)


def _classes(label: Float[Array, "n truths"], classes: int) -> Float[Array, "n truths classes"]:
    """1 for each class that a row says is unlabelled."""
    code = jnp.maximum(-label, 0).astype(jnp.int32)[..., None]
    block, bit = np.divmod(np.arange(classes, dtype=np.int32), GAP_BITS)
    return ((code >> GAP_BITS == block % GAP_BLOCKS) * (code >> bit & 1)).astype(jnp.float32)
