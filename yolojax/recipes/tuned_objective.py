"""The tuned recipe's cost and update."""

import collections
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from yolojax.ops import batchnorm
from yolojax.ops.fusion import stored, sums
from yolojax.ops.lowering import Ops
from yolojax.ops.packing import Names, Packing, kept_apart
from yolojax.recipes.objective import LossInputs, Objective
from yolojax.recipes.tuned_loss import losses
from yolojax.spec.graph import Graph, array_name, split_name
from yolojax.spec.hyper import Hyper
from yolojax.spec.tuned_keys import TunedHyper

Params = dict[str, Array]
Stacks = dict[Names, Array]

_LONGEST_GRADIENT = 10.0
_ADAM_RMS = 0.3  # of Adam's usual direction, which an orthogonal one is scaled to match
_LEAST_KERNEL_RMS = 1e-3
_PARTIAL_SUMS = 512


class TunedObjective(Objective):
    def cost(self, inputs: LossInputs) -> tuple[Array, list[Array]]:
        """The loss per learning slot, times the images, since the update divides by those."""

        def cost(outputs: list[Array]) -> Array:
            each, slots = losses(inputs._replace(outputs=outputs))
            return each.sum() / jnp.maximum(slots.mean(), 1)

        return jax.value_and_grad(cost)(inputs.outputs)

    def chain(
        self, graph: Graph, hyper: Hyper, images: int, ops: Ops, packing: Packing
    ) -> optax.GradientTransformation:
        """Adam's direction, made orthogonal as in Muon, and scaled to the size of each kernel.

        Under batch norm only a kernel's direction counts. A step that is a share of its size
        therefore means the same in every network, however it was trained, and needs no decay.
        """

        def chain(
            length: Array, shaped: Callable[[Params], Params]
        ) -> optax.GradientTransformation:
            return optax.chain(
                optax.scale(_LONGEST_GRADIENT / jnp.maximum(length, _LONGEST_GRADIENT)),
                optax.scale_by_adam(0.9, 0.99, nesterov=True),
                optax.stateless(lambda steps, _: shaped(steps)),
            )

        def update(gradients: Params, state: optax.OptState, params: Params) -> Any:
            kernels, tuned = packing.stacks(_kernels(params)), hyper.tuned
            length, sizes = _measured(gradients, kernels, tuned)

            def vector_rate(first: str) -> Array:
                layers = packing.spread(first, lambda name: _layer(name, graph))
                return tuned.tuned_bias_rate * jnp.sqrt(_caution(layers, tuned))

            def shaped(directions: Params) -> Params:
                apart = packing.stacks(kept_apart(_kernels(directions)))
                vectors = directions.keys() - _kernels(directions)
                steps = {name: vector_rate(name) * directions[name] for name in sorted(vectors)}
                return steps | packing.from_stacks(_shaped(apart, sizes, graph, tuned, ops))

            return chain(length, shaped).update(gradients, state)

        return optax.GradientTransformation(chain(jnp.ones(()), dict).init, update)

    def validation_terms(self, inputs: LossInputs) -> Array:
        """For each image: its summed loss, and the slots that learn a truth."""
        return jnp.stack(losses(inputs), -1)

    def validation_loss(self, totals: np.ndarray, images: int, mini_batch: int) -> float:
        return float(totals[0] / max(totals[1], 1))

    def norm_momentum(self, mini_batches: Array) -> Array:
        """The rolling statistics span the last tenth of the mini-batches so far, until that is
        more than Darknet's hundred. So they are right from the start, and in a short run."""
        return jnp.clip(10 / mini_batches, batchnorm.MOMENTUM, 1)


def _kernels(arrays: Params) -> Params:
    return {name: value for name, value in arrays.items() if name.endswith("kernel")}


def _layer(name: str, graph: Graph) -> float:
    """The layer before a head has to learn the new data whatever it was loaded with."""
    index = split_name(name)[0]
    return math.inf if index in graph.predictors else index


def _caution(layers: np.ndarray, hyper: TunedHyper) -> Array:
    """The factor on each layer's rate: 1 if it is fresh, and the less the earlier it is loaded."""
    depth = jnp.minimum(layers / jnp.maximum(hyper.tuned_loaded, 1), 1)
    factor = hyper.tuned_loaded_rate * hyper.tuned_first_rate ** (1 - depth)
    return jnp.where(layers < hyper.tuned_loaded, factor, 1)


def _shaped(kernels: Stacks, sizes: Stacks, graph: Graph, hyper: TunedHyper, ops: Ops) -> Stacks:
    """`sizes` has what each kernel's step is scaled to."""
    last = {array_name(index, "kernel") for index in graph.predictors}
    matrices = ops.orthogonalised({
        names: stack.reshape(len(stack), -1, stack.shape[4])
        for names, stack in kernels.items()
        if names[0] not in last and stack.shape[3] > 1
    })  # fmt: skip
    steps = {}
    for names, stack in kernels.items():
        direction, size = stack, sizes[names].reshape(-1, 1, 1, 1, 1)
        if names in matrices:
            direction = matrices[names] * (_ADAM_RMS * max(matrices[names].shape[1:]) ** 0.5)
        if names[0] in last:  # no batch norm follows, and it starts near 0
            steps[names] = hyper.tuned_head_rate / math.prod(stack.shape[1:4]) ** 0.5 * stack
        else:
            steps[names] = size * direction.reshape(stack.shape)
    return steps


def _measured(gradients: Params, kernels: Stacks, hyper: TunedHyper) -> tuple[Array, Stacks]:
    """The length of the whole gradient, and each kernel's root mean square times its caution.

    One pass reduces the arrays of each size to a few partial sums, and one more finishes them all.
    """
    rows = [stack.reshape(len(stack), -1) for stack in kernels.values()]
    counts = np.array([row.shape[1] for row in rows], np.float32).repeat(list(map(len, rows)))
    rows += [gradient.reshape(1, -1) for gradient in gradients.values()]
    by_shape, partial = collections.defaultdict(list), dict[int, Array]()
    for place, row in enumerate(rows):
        by_shape[row.shape].append(place)
    for (count, size), places in by_shape.items():
        padded = (jnp.pad(rows[place], ((0, 0), (0, -size % _PARTIAL_SUMS))) for place in places)
        terms = (jnp.square(x.reshape(count * _PARTIAL_SUMS, -1)) for x in padded)
        partial |= zip(places, sums(terms, 1), strict=True)
    joined = stored(jnp.concatenate(stored([partial[place] for place in range(len(rows))])))
    totals = joined.reshape(-1, _PARTIAL_SUMS).sum(1)
    layers = np.array([split_name(name)[0] for names in kernels for name in names], np.float32)
    sizes = jnp.maximum(jnp.sqrt(totals[: len(counts)] / counts), _LEAST_KERNEL_RMS)
    sizes = stored(sizes * _caution(layers, hyper))
    each = lax.split(sizes, list(map(len, kernels))) if kernels else []
    return jnp.sqrt(totals[len(counts) :].sum()), dict(zip(kernels, each, strict=True))
