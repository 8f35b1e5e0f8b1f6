"""The jitted functions. All read the same immutable parameters; none touches the host."""

import collections
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, UInt8

from yolojax import optimizer
from yolojax.heads import gaps, ignoring
from yolojax.heads.batched import decode_all
from yolojax.model import Detector
from yolojax.ops import gradient_range
from yolojax.ops.fusion import stored
from yolojax.ops.gradient_range import LossScale
from yolojax.ops.groups import per_mini_batch
from yolojax.ops.lowering import OPS
from yolojax.ops.packing import Packing, kept_apart
from yolojax.optimizer import Params
from yolojax.recipes import recipe_of
from yolojax.recipes.objective import LossInputs
from yolojax.spec.graph import split_name
from yolojax.spec.hyper import Hyper


class Variables(NamedTuple):
    """A network's arrays: all that evaluation needs, and all that a `.weights` file holds."""

    params: Params
    batch_stats: Params

    @classmethod
    def of(cls, arrays: Mapping[str, ArrayLike]) -> "Variables":
        """With copies of the arrays, on the default device."""
        return cls.sorted_from({name: jnp.array(array) for name, array in arrays.items()})

    @classmethod
    def sorted_from(cls, arrays: Mapping[str, Any]) -> "Variables":
        variables = cls({}, {})
        for name, array in arrays.items():
            rolling = split_name(name)[1] in ("mean", "variance")
            (variables.batch_stats if rolling else variables.params)[name] = array
        return variables


class TrainState(NamedTuple):
    """All that one call of `train_step` hands to the next.

    Attributes:
        iteration: How many iterations are done.
        variables: The weights: `params` and `batch_stats`.
        opt_state: The optimiser's momentum or moments.
        loss_scale: The factor on the gradients under float16, and otherwise None.
    """

    iteration: Array
    variables: Variables
    opt_state: optax.OptState
    loss_scale: LossScale | None = None


class Packed(NamedTuple):
    """An `opt_state` that stays as `optimizer.packing` joins it, from one step to the next.

    On a CPU, cutting it apart again would take a fifth of the time to compile the step.
    """

    slots: optax.OptState


class Metrics(NamedTuple):
    loss: Array
    applied: Array  # False if the update was not finite, and so was skipped
    rescaled: Array  # it was skipped only because the loss scale was too high


def initial_state(model: Detector, variables: Variables, iteration: int = 0) -> TrainState:
    """With no momentum yet. The first step takes over the arrays of `variables`."""
    blank = blank_state(model, variables, iteration)._replace(variables=Variables({}, {}))
    return jax.tree.map(jnp.array, blank)._replace(variables=variables)


def blank_state(model: Detector, variables: Variables, iteration: int) -> TrainState:
    """`initial_state` with NumPy's arrays, whose zeros take no time or memory."""
    objective = recipe_of(model.graph).objective()
    chain = objective.chain(model.graph, Hyper(), 1, OPS[model.lowering], Packing({}))
    shapes = jax.eval_shape(chain.init, variables.params)
    opt_state = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)
    factor, good, done = cast(
        list[Array], [np.float32(gradient_range.FIRST), np.int32(0), np.int32(iteration)]
    )
    scale = LossScale(factor, good) if model.precision == "float16" else None
    return TrainState(done, variables, opt_state, scale)


def on_device(hyper: Hyper) -> Hyper:
    """So that a step transfers none of the numbers."""
    return jax.device_put(as_arrays(hyper))


def as_arrays(hyper: Hyper) -> Hyper:
    """Each number or list as one float32 array."""

    def is_leaf(value: object) -> bool:
        return type(value) is tuple and not any(isinstance(item, tuple) for item in value)

    return jax.tree.map(lambda value: np.array(value, np.float32), hyper, is_leaf=is_leaf)


@functools.partial(jax.jit, static_argnames="model", donate_argnames="state")
def train_step(
    model: Detector,
    state: TrainState,
    hyper: Hyper,
    images: UInt8[Array, "subdivisions mini_batch h w c"],
    truths: Float[Array, "subdivisions mini_batch truths 5"],
    rate: Float[Array, ""],
    key: Array,
) -> tuple[TrainState, Metrics]:
    """One iteration: gradients summed over the mini-batches in order, then one update.

    Args:
        model: The network, as `Model.module` gives it. Each new one is compiled.
        state: From `Model.initial_state` or the last call. Its arrays are used up.
        hyper: `Model.hyper`.
        images: The batch, as subdivisions × mini-batch × height × width × channels bytes.
        truths: Each image's rows of `class x y w h`, in fractions of it. A width of 0 pads.
            For a classifier, `w` times `h` is the class's share of the truth, which is usually 1.
        rate: The learning rate.
        key: A JAX random key. Dropout follows from it and from the iteration.

    Returns:
        The new state, and metrics: `loss`, and `applied`, which is false if the update was not
        finite and so was skipped.
    """
    # A model that runs several mini-batches together takes a row of images for each such pass.
    (passes, width), params = images.shape[:2], state.variables.params
    subdivisions, mini_batch = passes * model.together, width // model.together
    iteration, scale = state.iteration + 1, state.loss_scale
    dropout, ops = jax.random.fold_in(key, iteration), OPS[model.lowering]
    packing = optimizer.packing(model.graph, params, ops)
    statistics = Packing(state.variables.batch_stats, kind=lambda _: None)

    def accumulate(
        carry: tuple[Params, Params], part: tuple[Array, Array, Array]
    ) -> tuple[tuple[Params, Params], Array]:
        (summed, batch_stats), (positions, images, truths) = carry, part
        done = state.iteration.astype(jnp.float32) * subdivisions + positions + 1
        moment = _Moment(iteration, positions[0], done, dropout, scale)
        variables = Variables(params, statistics.unpack(batch_stats))
        gradients, batch_stats, cost = _pass(model, variables, hyper, images, truths, moment)
        summed = jax.tree.map(jnp.add, summed, kept_apart(packing.pack(gradients)))
        return (summed, statistics.pack(batch_stats)), cost

    stays_packed = isinstance(state.opt_state, Packed)
    slots = state.opt_state.slots if stays_packed else packing.pack(state.opt_state)
    weights, opt_state = kept_apart((packing.pack(params), slots))
    start = (
        jax.tree.map(jnp.zeros_like, weights),
        kept_apart(statistics.pack(state.variables.batch_stats)),
    )
    parts = (jnp.arange(subdivisions).reshape(passes, -1), images, truths)
    (summed, batch_stats), costs = lax.scan(accumulate, start, parts)

    summed = _in_own_layout(summed)
    if scale:
        summed = {name: gradient / scale.factor for name, gradient in summed.items()}
    count = subdivisions * mini_batch
    moved, advanced = optimizer.update(
        model.graph, hyper, weights, opt_state, summed, count, rate, iteration, ops, packing
    )
    old = (weights, opt_state), start[1]
    loss, new = costs.sum() / count, ((kept_apart(moved), advanced), batch_stats)
    applied = _all_finite((loss, new))
    updated, batch_stats = jax.tree.map(functools.partial(jnp.where, applied), new, old)
    unpack = Packing.unpack
    if ops.largest_packed:  # a GPU would rather choose and cut in one kernel
        updated, batch_stats = kept_apart((updated, batch_stats))
        unpack = Packing.unpack_for_good
    opt_state = Packed(updated[1]) if stays_packed else unpack(packing, updated[1])
    variables = Variables(unpack(packing, updated[0]), unpack(statistics, batch_stats))
    rescaled = jnp.zeros((), bool)
    if scale:
        overflowed = jnp.isfinite(loss) & ~_all_finite(summed)
        rescaled, scale = (
            overflowed & (scale.factor > gradient_range.LEAST),
            scale.after(~overflowed),
        )
    return TrainState(iteration, variables, opt_state, scale), Metrics(loss, applied, rescaled)


class _Moment(NamedTuple):
    """Where in the run a pass stands."""

    iteration: Array
    position: Array  # of its first mini-batch within the iteration
    mini_batches: Array  # for each of its own: how many the run has seen, with that one
    dropout: Array
    scale: LossScale | None


def _pass(
    model: Detector,
    variables: Variables,
    hyper: Hyper,
    images: Array,
    truths: Array,
    moment: _Moment,
) -> tuple[Params, Params, Array]:
    """The gradient, new rolling statistics and cost of `model.together` mini-batches."""
    objective = recipe_of(model.graph).objective()
    factor = moment.scale.factor if moment.scale else 1

    def forward(params: Params) -> tuple[list[Array], Params]:
        outputs, changed = model.apply(
            variables._replace(params=params)._asdict(),
            images.astype(jnp.float32) / 255,
            train=True,
            iteration=moment.iteration,
            momentum=objective.norm_momentum(moment.mini_batches),
            position=moment.position,
            largest_delta=objective.largest_delta and factor * objective.largest_delta,
            mutable="batch_stats",
            rngs={"dropout": moment.dropout},
        )
        return outputs, changed["batch_stats"]

    outputs, pull_back, batch_stats = jax.vjp(forward, variables.params, has_aux=True)
    size = images.shape[1], images.shape[2]

    def judge(
        outputs: list[Array], truths: Array, mini_batches: Array
    ) -> tuple[Array, list[Array]]:
        seen = mini_batches[0] * len(truths)
        return objective.cost(LossInputs(model.graph, hyper, size, outputs, truths, seen))

    taught = ignoring.without_ignored(truths) if model.graph.ignores else truths
    costs, slopes = per_mini_batch(judge, model.together, outputs, taught, moment.mini_batches)
    if model.graph.ignores:
        slopes = ignoring.ignore(model.graph, slopes, truths)
    if model.graph.label_gaps:
        slopes = gaps.allow_for_gaps(model.graph, hyper, size, outputs, slopes, truths)
    (gradients,) = pull_back([factor * slope for slope in slopes])
    return gradients, batch_stats, costs.sum()


def _in_own_layout(gradients: Params) -> Params:
    """cuDNN lays a kernel's gradient out in its own order. Left to itself, XLA would move the
    kernel and its momentum to that order and back, instead of moving the gradient once."""
    return {
        name: stored(value.ravel()).reshape(value.shape) if value.ndim > 1 else value
        for name, value in gradients.items()
    }


def _all_finite(tree: object) -> Array:
    """A sum is finite only if all its terms are, and is far cheaper on a CPU than `all`.

    The arrays of one name, such as a kernel and its momentum, are summed in one pass.
    """
    by_name = collections.defaultdict(list)
    for path, leaf in jax.tree.leaves_with_path(tree):
        by_name[path[-1], leaf.shape].append(leaf.astype(jnp.float32))
    totals = [functools.reduce(jnp.add, leaves) for leaves in by_name.values()]
    rows = [(total.sum(-1) if total.ndim > 1 else total).ravel() for total in totals]
    return jnp.isfinite(stored(jnp.concatenate(stored(rows))).sum())


@functools.partial(jax.jit, static_argnames="model")
def eval_step(
    model: Detector, variables: Variables, hyper: Hyper, images: Float[Array, "n h w c"]
) -> tuple[Float[Array, "n slots 4"], Float[Array, "n slots classes"]]:
    """Run the network, and decode its heads.

    Args:
        model: The network, as `Model.module` gives it.
        variables: `Model.variables`, or those of a `TrainState`. They are only read.
        hyper: `Model.hyper`.
        images: RGB or grey values from 0 to 1, as images × height × width × channels.

    Returns:
        A box and a score per class for each anchor of each grid cell, before any threshold or NMS.
        A box is its centre, width and height, in fractions of the input. A classifier gives one
        box, which is the whole input, with the probability of each class.
    """
    outputs = cast(list[Array], model.apply(variables._asdict(), images))
    return decode_all(model.graph, hyper, (images.shape[1], images.shape[2]), outputs)


@functools.partial(jax.jit, static_argnames="model")
def validation_step(
    model: Detector,
    variables: Variables,
    hyper: Hyper,
    images: Float[Array, "n h w c"],
    truths: Float[Array, "n truths 5"],
) -> tuple[Array, Array, Array]:
    """`eval_step`, and for each image the recipe's terms of the validation loss."""
    outputs = cast(list[Array], model.apply(variables._asdict(), images))
    size = images.shape[1], images.shape[2]
    inputs = LossInputs(model.graph, hyper, size, outputs, truths, seen=jnp.array(jnp.inf))
    terms = recipe_of(model.graph).objective().validation_terms(inputs)
    return *decode_all(model.graph, hyper, size, outputs), terms


@functools.partial(jax.jit, static_argnames="most")
def shortlist(
    boxes: Float[Array, "n slots 4"],
    scores: Float[Array, "n slots classes"],
    threshold: Array,
    most: int,
) -> tuple[Array, Array, Array]:
    """The boxes and scores of the first `most` slots that pass `threshold`, and how many do."""
    passing = (scores > threshold).any(-1).cumsum(-1)
    slots = jax.vmap(
        lambda counts: jnp.searchsorted(counts, jnp.arange(1, most + 1), method="scan_unrolled")
    )(passing)
    boxes, scores = (
        jnp.take_along_axis(x, slots[..., None], 1, mode="clip") for x in (boxes, scores)
    )
    return boxes, scores, passing[:, -1]


@jax.jit
def blend(average: Params, params: Params, alpha: Float[Array, ""]) -> Params:
    """One step of the weights' moving average."""
    return optax.incremental_update(params, average, 1 - alpha)
