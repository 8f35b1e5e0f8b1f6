"""Both recipes for a classifier, inside the steps. They keep their updates."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from yolojax.heads import classes
from yolojax.recipes.darknet_learning import DarknetLearning
from yolojax.recipes.learning import Attempt
from yolojax.recipes.tuned_learning import TunedLearning
from yolojax.spec.classifier import Softmax


def _targets(attempt: Attempt) -> Array:
    assert attempt.hyper.classifier
    smoothing = jnp.asarray(attempt.hyper.classifier.label_smooth_eps)
    return classes.targets(attempt.truths, attempt.graph.classes, smoothing)


class _MeanOfImages:
    def validation_loss(self, totals: np.ndarray, images: int, mini_batch: int) -> float:
        return float(totals[0] / max(images, 1))


class DarknetClassifierLearning(_MeanOfImages, DarknetLearning):
    largest_delta = 1.0

    def cost(self, attempt: Attempt) -> tuple[Array, list[Array]]:
        delta, costs = classes.delta(attempt.graph, attempt.outputs[0], _targets(attempt))
        return costs.sum(), [-delta]

    def validation_terms(self, attempt: Attempt) -> Array:
        return classes.delta(attempt.graph, attempt.outputs[0], _targets(attempt))[1][:, None]


class TunedClassifierLearning(_MeanOfImages, TunedLearning):
    """Cross-entropy and its true gradient. A `[cost]` has no effect."""

    def cost(self, attempt: Attempt) -> tuple[Array, list[Array]]:
        def total(outputs: list[Array]) -> Array:
            return self.validation_terms(attempt._replace(outputs=outputs)).sum()

        return jax.value_and_grad(total)(attempt.outputs)

    def validation_terms(self, attempt: Attempt) -> Array:
        softmax = attempt.graph.layers[attempt.graph.outputs[0]]
        assert isinstance(softmax, Softmax)
        logs = classes.log_probabilities(softmax, attempt.outputs[0])
        return -(_targets(attempt) * logs).sum(1, keepdims=True)
