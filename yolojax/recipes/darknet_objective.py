"""Darknet's deltas, and its SGD or Adam."""

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from yolojax.heads import batched
from yolojax.ops.lowering import Ops
from yolojax.ops.packing import Packing
from yolojax.recipes.objective import LossInputs, Objective
from yolojax.spec.graph import Graph, split_name
from yolojax.spec.hyper import Hyper
from yolojax.spec.layers import Layer


class DarknetObjective(Objective):
    def cost(self, inputs: LossInputs) -> tuple[Array, list[Array]]:
        """Darknet's deltas are the gradient of no loss, so they stand in for the cost's."""
        graph, hyper, size, outputs, truths, seen = inputs
        results = [
            batched.delta(head, numbers, size, seen, raw, truths)
            for head, numbers, raw in zip(graph.heads.values(), hyper.heads, outputs, strict=True)
        ]
        return jnp.stack([cost for _, cost in results]).mean(), [-delta for delta, _ in results]

    def chain(
        self, graph: Graph, hyper: Hyper, images: int, ops: Ops, packing: Packing
    ) -> optax.GradientTransformation:
        """SGD decays kernels alone; Darknet's Adam decays biases and scales too."""
        decayed = ("kernel", "bias", "scale") if graph.adam else ("kernel",)
        decay = optax.add_decayed_weights(
            hyper.decay, mask=lambda params: {n: split_name(n)[1] in decayed for n in params}
        )
        if graph.adam:  # Darknet's epsilon is measured against the summed gradient
            return optax.chain(decay, optax.scale_by_adam(hyper.B1, hyper.B2, hyper.eps / images))
        return optax.chain(decay, optax.trace(hyper.momentum))

    def validation_terms(self, inputs: LossInputs) -> Array:
        """For each image and head: the cost, the misfit of the boxes, and the matched slots."""
        graph, hyper, size, outputs, truths, seen = inputs
        terms = [
            jnp.stack(batched.outcomes(head, numbers, size, seen, raw, truths)[1:], -1)
            for head, numbers, raw in zip(graph.heads.values(), hyper.heads, outputs, strict=True)
        ]
        return jnp.stack(terms, 1)

    def validation_loss(self, totals: np.ndarray, images: int, mini_batch: int) -> float:
        """In training, the mean misfit is added once for each mini-batch, not for each image."""
        cost, misfit, matches = totals.T
        return float((cost / max(images, 1) + misfit / np.maximum(matches, 1) / mini_batch).mean())

    def held(self, layer: Layer) -> int:
        return max(layer.dont_update, layer.burn_in_hold)
