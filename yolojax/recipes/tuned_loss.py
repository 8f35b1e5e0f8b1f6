"""The tuned recipe's loss, over all the `[yolo]` heads of one image at once.

Each truth is learned by the slots that already predict it best, as in TOOD (Feng et al., 2021),
with DIoU (Zheng et al., 2020) for the box and a power of the IoU as the target of objectness.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jaxtyping import Bool, Float

from yolojax.heads.matching import Truths
from yolojax.heads.yolo import YoloImage
from yolojax.ops.boxes import Boxes, distance_iou
from yolojax.ops.fusion import stored
from yolojax.recipes.objective import LossInputs
from yolojax.spec.heads import Yolo
from yolojax.spec.hyper import YoloHyper
from yolojax.spec.tuned_keys import TunedHyper

LARGEST_LOG_SIZE = 8.0
HEAVIEST_CLASS = 10.0


class Candidates(NamedTuple):
    """For each truth, the slots of the four cells around its centre. Slots run on across heads."""

    slot: Array
    reachable: Array
    box: Array
    objectness: Array  # logits, like the classes
    classes: Array


def losses(inputs: LossInputs) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """Each image's loss, and the number of its slots that learn a truth."""
    graph, hyper, size, outputs, truths, _ = inputs

    def one(raws: list[Array], rows: Array) -> tuple[Array, Array]:
        images = [
            YoloImage(cast(Yolo, head), cast(YoloHyper, numbers), size, raw)
            for head, numbers, raw in zip(graph.heads.values(), hyper.heads, raws, strict=True)
        ]
        return _loss(images, Truths.of(rows), hyper.tuned)

    return jax.vmap(one)(outputs, truths)


def _loss(
    images: Sequence[YoloImage], truths: Truths, hyper: TunedHyper
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The summed loss, and the number of slots that learn a truth."""
    firsts = np.cumsum([0, *(len(image.values) for image in images)])
    each = [_candidates(image, truths, int(n)) for image, n in zip(images, firsts, strict=False)]
    near = Candidates(*(jnp.concatenate(parts, 1) for parts in zip(*each, strict=True)))
    own = jax.nn.one_hot(truths.label, near.classes.shape[-1])[:, None]
    iou, fit = distance_iou(Boxes.of(near.box), truths.box.at(np.s_[:, None]))

    score = jax.nn.log_sigmoid(near.objectness) + jax.nn.log_sigmoid((near.classes * own).sum(-1))
    # The logarithm of IoU³·√score. The DIoU orders the slots that do not touch the truth yet.
    merit = 3 * jnp.log(iou + 0.01 * (1.001 + fit)) + score / 2
    allowed = near.reachable & truths.real[:, None]
    merit, claim = stored(lax.stop_gradient((merit, fit)))
    chosen = _best(merit, allowed, hyper.tuned_slots)
    chosen = _uncontested(chosen, near.slot, claim, int(firsts[-1]))

    counts = jnp.maximum(jnp.asarray(images[-1].hyper.counters_per_class, jnp.float32), 1)
    weight = jnp.ones(())
    if counts.size:
        weights = jnp.minimum((counts.max() / counts) ** hyper.tuned_balance, HEAVIEST_CLASS)
        weight = weights[truths.label, None]
    classes = optax.sigmoid_binary_cross_entropy(near.classes, own).sum(-1)
    quality = lax.stop_gradient(iou) ** hyper.tuned_sharpness
    objectness = optax.sigmoid_binary_cross_entropy(near.objectness, quality)
    objective = weight * (hyper.tuned_box * (1 - fit) + hyper.tuned_class * classes + objectness)

    # Every slot counts as background, and the chosen ones then take that back.
    background = sum(jax.nn.softplus(_logits(each, each.values[:, 4])).sum() for each in images)
    objects = jnp.where(chosen, objective - jax.nn.softplus(near.objectness), 0).sum()
    return background + objects, chosen.sum(dtype=jnp.float32)


def _logits(image: YoloImage, values: Array) -> Array:
    """Under `new_coords`, the layer before the head has applied the logistic already."""
    if not image.new_coords:
        return values
    return jnp.log(values + 1e-20) - jnp.log(jnp.maximum(1 - values, 1e-7))


def _candidates(image: YoloImage, truths: Truths, first_slot: int) -> Candidates:
    grid, stretch = image.grid, image.hyper.scale_x_y

    def two_nearest(centre: Array, cells: int) -> tuple[Array, Array]:
        position = centre[:, None] * cells
        own = jnp.clip(jnp.floor(position), 0, cells - 1)
        cell = own + jnp.where(position - own < 0.5, -1, 1) * np.arange(2, dtype=np.float32)
        within = (jnp.abs(position - cell - 0.5) < stretch / 2) & (cell >= 0) & (cell < cells)
        return cell.clip(0, cells - 1).astype(jnp.int32), within | (cell == own)

    column, across = two_nearest(truths.box.x, grid.columns)
    row, down = two_nearest(truths.box.y, grid.rows)
    cell = (row[:, :, None] * grid.columns + column[:, None]).reshape(-1, 4, 1)
    slot = (cell * len(grid.anchors) + jnp.arange(len(grid.anchors))).reshape(len(cell), -1)
    reachable = (down[:, :, None] & across[:, None]).reshape(-1, 4).repeat(len(grid.anchors), 1)

    # Only these slots are decoded, so that an overflow elsewhere cannot reach the gradient.
    values = image.values[slot]
    if image.new_coords:
        offsets, growth = values[..., :2], 4 * values[..., 2:4] ** 2
    else:
        offsets = jax.nn.sigmoid(values[..., :2])
        growth = jnp.exp(jnp.minimum(values[..., 2:4], LARGEST_LOG_SIZE))
    local = Boxes.of(jnp.concatenate([offsets * stretch - (stretch - 1) / 2, growth], -1))
    logits = _logits(image, values[..., 4:])
    box = grid.place(local, slot).rows()
    return Candidates(first_slot + slot, reachable, box, logits[..., 0], logits[..., 1:])


def _best(
    merit: Float[Array, "truths near"], allowed: Bool[Array, "truths near"], count: Array | float
) -> Bool[Array, "truths near"]:
    """By rank rather than `top_k`, so that `count` can be traced. The earlier wins a tie."""
    mine, other = merit[:, :, None], merit[:, None]
    earlier = np.tri(merit.shape[1], k=-1, dtype=bool)
    ahead = allowed[:, None] & ((other > mine) | ((other == mine) & earlier))
    return allowed & (ahead.sum(2) < count)


def _uncontested(chosen: Array, slot: Array, fit: Array, slots: int) -> Array:
    """A slot that several truths choose goes to the one that it fits best."""
    best = jnp.full(slots, -jnp.inf).at[slot].max(jnp.where(chosen, fit, -jnp.inf))
    chosen &= fit >= best[slot]
    order = jnp.arange(len(slot))[:, None]
    winner = jnp.full(slots, -1).at[slot].max(jnp.where(chosen, order, -1))
    return chosen & (winner[slot] == order)
