"""A classifier's ending: its scores, and Darknet's delta and cost."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from yolojax.spec.classifier import Cost, Softmax
from yolojax.spec.graph import Graph

Raw = Float[Array, "n 1 1 classes"]  # the input of the ending
PerClass = Float[Array, "n classes"]


def log_probabilities(softmax: Softmax, raw: Raw) -> PerClass:
    blocks = raw.reshape(len(raw), softmax.groups, -1) / softmax.temperature
    return jax.nn.log_softmax(blocks).reshape(len(raw), -1)


def scores(graph: Graph, raw: Raw) -> PerClass:
    """Probabilities, unless there is no `[softmax]`."""
    first = graph.layers[graph.outputs[0]]
    return jnp.exp(log_probabilities(first, raw)) if isinstance(first, Softmax) else raw[:, 0, 0]


def decode(graph: Graph, raw: Raw) -> tuple[Float[Array, "n 1 4"], Float[Array, "n 1 classes"]]:
    """As a detector's results: one slot, whose box is the whole input."""
    whole = jnp.broadcast_to(jnp.array([0.5, 0.5, 1, 1]), (len(raw), 1, 4))
    return whole, scores(graph, raw)[:, None]


def targets(truths: Float[Array, "n truths 5"], classes: int, smoothing: Array) -> PerClass:
    """Each row gives its class the share `w` × `h`, of which the others get `smoothing`."""
    is_own = truths[..., :1] == jnp.arange(classes)
    each = jnp.where(is_own, 1 - smoothing, smoothing / max(classes - 1, 1))
    return (each * truths[..., 3:4] * truths[..., 4:5]).sum(1)


def delta(graph: Graph, raw: Raw, target: PerClass) -> tuple[Raw, Float[Array, " n"]]:
    """The negative gradient that Darknet hands to the layer before, and the cost that it prints.

    A `[cost]` adds its delta to the softmax's, without the softmax's derivative. The printed
    cross-entropy counts each class that has any share of the truth in full.
    """
    error = target - scores(graph, raw)
    total, costs = jnp.zeros_like(error), []
    for ending in graph.endings.values():
        if isinstance(ending, Cost):
            near = error.clip(-1, 1) if ending.type == "smooth" else error
            total += ending.scale * near
            costs.append(near * (2 * error - near))
        elif isinstance(ending, Softmax):
            total += error * (not ending.noloss)
            counted = (target != 0) & (not ending.noloss)
            costs.append(jnp.where(counted, -log_probabilities(ending, raw), 0))
    return total.reshape(raw.shape), jnp.stack(costs).sum(2).mean(0)
