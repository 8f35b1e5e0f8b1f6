"""Both recipes for a classifier, inside the steps. They keep their updates."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from yolojax.heads import classes
from yolojax.recipes.darknet_objective import DarknetObjective
from yolojax.recipes.objective import LossInputs
from yolojax.recipes.tuned_objective import TunedObjective
from yolojax.spec.classifier import Softmax


def _targets(inputs: LossInputs) -> Array:
    assert inputs.hyper.classifier
    smoothing = jnp.asarray(inputs.hyper.classifier.label_smooth_eps)
    return classes.targets(inputs.truths, inputs.graph.classes, smoothing)


class _MeanOfImages:
    def validation_loss(self, totals: np.ndarray, images: int, mini_batch: int) -> float:
        return float(totals[0] / max(images, 1))


class DarknetClassifierObjective(_MeanOfImages, DarknetObjective):
    largest_delta = 1.0

    def cost(self, inputs: LossInputs) -> tuple[Array, list[Array]]:
        delta, costs = classes.delta(inputs.graph, inputs.outputs[0], _targets(inputs))
        return costs.sum(), [-delta]

    def validation_terms(self, inputs: LossInputs) -> Array:
        return classes.delta(inputs.graph, inputs.outputs[0], _targets(inputs))[1][:, None]


class TunedClassifierObjective(_MeanOfImages, TunedObjective):
    """Cross-entropy and its true gradient. A `[cost]` has no effect."""

    def cost(self, inputs: LossInputs) -> tuple[Array, list[Array]]:
        def total(outputs: list[Array]) -> Array:
            return self.validation_terms(inputs._replace(outputs=outputs)).sum()

        return jax.value_and_grad(total)(inputs.outputs)

    def validation_terms(self, inputs: LossInputs) -> Array:
        softmax = inputs.graph.layers[inputs.graph.outputs[0]]
        assert isinstance(softmax, Softmax)
        logs = classes.log_probabilities(softmax, inputs.outputs[0])
        return -(_targets(inputs) * logs).sum(1, keepdims=True)
