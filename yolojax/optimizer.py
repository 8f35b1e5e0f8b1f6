"""One update: the recipe's Optax chain, under the per-layer keys that freeze, scale and clip."""

from collections.abc import Hashable, Mapping

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from yolojax.ops.lowering import OPS, Ops
from yolojax.ops.packing import Packing
from yolojax.recipes import recipe_of
from yolojax.spec.classifier import Connected
from yolojax.spec.graph import Graph, split_name
from yolojax.spec.hyper import Hyper
from yolojax.spec.layers import Batchnorm, Convolutional

Params = dict[str, Array]


def is_trained(graph: Graph, name: str) -> bool:
    index, tensor = split_name(name)
    layer = graph.layers[index]
    if any(later.train_only_bn for later in graph.layers[index:]):
        normalised = isinstance(layer, Convolutional | Connected) and layer.batch_normalize
        if tensor == "kernel" or not (normalised or isinstance(layer, Batchnorm)):
            return False
    return index >= graph.frozen_below


def packing(graph: Graph, params: Params, ops: Ops) -> Packing:
    """`update` takes packed arrays too, because it treats the arrays of one kind alike."""
    objective = recipe_of(graph).objective()
    predictors = set(graph.predictors)

    def kind(name: str) -> Hashable:
        index, tensor = split_name(name)
        layer = graph.layers[index]
        tensor = "bias" if tensor == "scale" else tensor  # no recipe tells these apart
        return (
            tensor,
            tensor == "kernel" and index in predictors,
            is_trained(graph, name),
            objective.held(layer),
            layer.learning_rate,
            layer.clip,
        )

    return Packing(params, kind, ops.largest_packed)


def update(
    graph: Graph,
    hyper: Hyper,
    params: Params,
    opt_state: optax.OptState,
    summed: Params,
    images: int,
    rate: Array,
    iteration: Array,
    ops: Ops = OPS["stock"],
    packed: Packing | None = None,
) -> tuple[Params, optax.OptState]:
    """One update from the gradient summed over `images`. The rate stays outside the chain."""
    objective = recipe_of(graph).objective()

    def active(name: str, value: Array) -> Array:
        """Zero while the array is held, so that nothing piles up for later."""
        held = objective.held(graph.layers[split_name(name)[0]])
        value = value if is_trained(graph, name) else jnp.zeros_like(value)
        return jnp.where(iteration > held, value, 0) if held else value

    gradients = {name: active(name, value) / images for name, value in summed.items()}
    decaying = {name: active(name, value) for name, value in params.items()}
    chain = objective.chain(graph, hyper, images, ops, packed or Packing(params))
    directions, opt_state = chain.update(gradients, opt_state, decaying)
    updated = {}
    for name, value in params.items():
        index, tensor = split_name(name)
        layer = graph.layers[index]
        value -= rate * layer.learning_rate * directions[name]
        clipped = layer.clip and tensor == "kernel" and is_trained(graph, name)
        updated[name] = jnp.clip(value, -layer.clip, layer.clip) if clipped else value
    return updated, opt_state


# Optax's field names, and ours in a checkpoint, which must outlive any release of Optax.
_SLOTS = {"trace": "momentum", "mu": "first_moment", "nu": "second_moment", "count": "updates"}


def _slot_name(path: jax.tree_util.KeyPath) -> str:
    _, slot, *name = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
    return "/".join([_SLOTS[slot], *name])


def named(opt_state: optax.OptState) -> Params:
    """The state as flat arrays with names like `momentum/12.kernel`."""
    return {_slot_name(path): array for path, array in jax.tree.leaves_with_path(opt_state)}


def restore(fresh: optax.OptState, saved: Mapping[str, ArrayLike]) -> optax.OptState:
    """The inverse of `named`. Whatever `saved` lacks stays fresh."""

    def pick(path: jax.tree_util.KeyPath, array: ArrayLike) -> ArrayLike:
        return saved.get(_slot_name(path), array)

    return jax.tree.map_with_path(pick, fresh)
