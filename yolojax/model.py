"""A cfg's layers as a pure Flax module."""

import collections
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from yolojax.ops import batchnorm, pooling, rearrange
from yolojax.ops import random_layers as cropping
from yolojax.ops.activations import activate
from yolojax.ops.conv import ConvWindow
from yolojax.ops.cpu.norm_and_pool import RISING
from yolojax.ops.fusion import stored
from yolojax.ops.gradient_range import clip_cotangent
from yolojax.ops.groups import per_mini_batch
from yolojax.ops.lowering import OPS, Lowering
from yolojax.ops.random_layers import dropout
from yolojax.recipes import recipe_of
from yolojax.spec import classifier, joins, layers
from yolojax.spec.graph import Graph, Node, array_name
from yolojax.spec.heads import Head
from yolojax.spec.layers import Tensor
from yolojax.spec.settings import Precision

_Owned = dict[str, nn.Variable]
_NORM = ("scale", "bias", "mean", "variance")


class _Statistics(NamedTuple):
    """Of one use of a layer, for each mini-batch. `factors` make them a mean and a variance."""

    mean: Array
    variance: Array
    factors: dict[str, float]


_Measured = list[_Statistics]


class _Own(NamedTuple):
    """A layer's arrays. If it is learning, batch norm adds its statistics to `measured`."""

    arrays: _Owned
    measured: _Measured | None
    halves: bool = False  # whether its batch norm does the next layer's pooling too

    def value(self, name: str) -> Array:
        return self.arrays[name].value


class Detector(nn.Module):
    """Maps RGB images in [0, 1] to the input of each head, or of a classifier's `[softmax]`.

    Both collections, `params` and `batch_stats`, are flat and named like `12.kernel`. Training
    needs `batch_stats` mutable, and a `dropout` key if the cfg has such a layer or a `[crop]`.

    `precision` is that of the convolutions and of the values between layers. Parameters,
    statistics, activation functions and the layer before each head stay in float32.

    In training, the images are `together` mini-batches, one after another. Each has batch-norm
    statistics and dropout of its own, just as if it had been run alone.
    """

    graph: Graph
    lowering: Lowering = "stock"
    precision: Precision = "float32"
    together: int = 1

    def __call__(
        self,
        images: Float[Array, "n h w c"],
        train: bool = False,
        iteration: Array | None = None,
        momentum: Array | float = batchnorm.MOMENTUM,
        position: Array | int = 0,
        largest_delta: Array | float | None = None,
    ) -> list[Array]:
        outputs = self.all_outputs(images, train, iteration, momentum, position, largest_delta)
        return [outputs[index] for index in self.graph.outputs]

    @nn.compact
    def all_outputs(
        self,
        images: Array,
        train: bool = False,
        iteration: Array | None = None,
        momentum: Array | float = batchnorm.MOMENTUM,
        position: Array | int = 0,
        largest_delta: Array | float | None = None,
    ) -> list[Array]:
        """Every layer's output. `iteration` matters only to a timed `stopbackward`.

        `momentum` moves the rolling statistics, and may have a value for each mini-batch.
        `position` is the first mini-batch's place in its iteration.
        `largest_delta` bounds the cotangent of each `[connected]` layer's output.
        """
        outputs = {-1: images}
        owned: dict[int, _Owned] = {}
        measured: dict[int, _Measured] = collections.defaultdict(list)
        seeds = self._dropout_seeds(position) if train else {}
        nodes = self.graph.nodes(*images.shape[1:3])
        halving = self._halving(nodes) if train and OPS[self.lowering].norm_and_halve else set()
        for node in nodes:
            index, layer = node.index, node.layer
            if self.graph.owner(index) == index:
                owned[index] = {
                    t.name: self._declare(index, t) for t in layer.tensors(*node.inputs)
                }
            inputs = [outputs[source] for source in layer.sources(index)]
            owner, learns = self.graph.owner(index), train and index >= self.graph.frozen_below
            own = _Own(owned[owner], measured[owner] if learns else None, index in halving)
            with jax.named_scope(f"layer{index}"):  # for profiles
                is_done = index - 1 in halving
                y = inputs[0] if is_done else self._layer(node, inputs, own, seeds.get(index))
            if largest_delta is not None and isinstance(layer, classifier.Connected):
                y = clip_cotangent(y, jnp.float32(largest_delta))
            outputs[index] = self._gate(index, y.astype(self._dtype(index)), iteration)
            if isinstance(layer, layers.Dropout):
                outputs[index - 1] = outputs[index]
        if not self.is_initializing():
            self._roll([(owned[owner], uses) for owner, uses in measured.items() if uses], momentum)
        return [outputs[index] for index in range(len(self.graph.layers))]

    def _halving(self, nodes: list[Node]) -> set[int]:
        """The layers that learn with batch norm, and that a plain 2×2 pooling alone reads."""
        readers = collections.Counter(s for node in nodes for s in node.layer.sources(node.index))
        return {
            node.index
            for node, after in itertools.pairwise(nodes[self.graph.frozen_below :])
            if isinstance(own := node.layer, layers.Convolutional)
            and isinstance(pool := after.layer, layers.Maxpool)
            and own.batch_normalize
            and own.activation in RISING
            and not (own.antialiasing or pool.antialiasing)
            and (pool.window, *pool.strides, pool.margins[0], readers[node.index])
            == (2, 2, 2, 0, 1)
            and node.shape.height % 2 == node.shape.width % 2 == 0
        }

    def _dtype(self, index: int) -> Precision:
        exact = any(self.graph.predictor(head) <= index <= head for head in self.graph.outputs)
        return "float32" if exact else self.precision

    def _declare(self, index: int, tensor: Tensor) -> nn.Variable:
        def initial() -> Array:
            draws = jax.random.uniform(self.make_rng("params"), tensor.shape, minval=-1)
            return tensor.fill + tensor.spread * draws

        collection = "batch_stats" if tensor.is_statistic else "params"
        return self.variable(collection, array_name(index, tensor.name), initial)

    def _gate(self, index: int, y: Array, iteration: Array | None) -> Array:
        """Darknet's backward pass ends at a `stopbackward`, even where a route leads past it."""
        stops = {layer.stopbackward for layer in self.graph.layers[index:]}
        if 1 in stops or self.graph.layers[index].onlyforward:
            return lax.stop_gradient(y)
        if max(stops) > 1 and iteration is not None:
            return jnp.where(iteration > max(stops), y, lax.stop_gradient(y))
        return y

    def _layer(self, node: Node, inputs: list[Array], own: _Own, seeds: Array | None) -> Array:
        """`seeds` are for a dropout or a crop that is at work."""
        x, ops = inputs[0], OPS[self.lowering]
        match layer := node.layer:
            case layers.Convolutional():
                x = x.astype(self._dtype(node.index))
                margins = (layer.margin * layer.spacing,) * 2
                window = ConvWindow(
                    layer.window_strides, (margins,) * 2, layer.spacing, layer.groups
                )
                return self._blur(layer, self._convolution(layer, x, own, window))
            case classifier.Connected():
                x = rearrange.flatten(x).astype(self._dtype(node.index))
                return self._convolution(layer, x, own, ConvWindow())
            case classifier.Crop() if seeds is not None:
                return self._each(
                    lambda part, seed: cropping.at_random(part, seed[0], layer), x, seeds
                )
            case classifier.Crop():
                return cropping.centre(x, layer)
            case classifier.Ending():
                return rearrange.flatten(x)
            case layers.Batchnorm():
                return self._batch_norm(x, own, "linear")
            case layers.Maxpool():
                return self._blur(
                    layer, ops.max_pool(x, layer.window, layer.window_strides, layer.margins)
                )
            case layers.LocalAvgpool():
                return pooling.average_pool(x, layer.window, layer.strides, layer.margins)
            case layers.Avgpool():
                return x.mean((1, 2), keepdims=True)
            case joins.Route():
                return jnp.concatenate(
                    [jnp.split(i, layer.groups, -1)[layer.group_id] for i in inputs], -1
                )
            case joins.Shortcut():
                return activate(layer.activation, _shortcut(layer, inputs, own.arrays))
            case joins.Sam() | joins.ScaleChannels():
                return activate(layer.activation, x * inputs[1])
            case layers.Upsample():
                return layer.scale * rearrange.upsample(x, layer.stride)
            case layers.Reorg():
                return rearrange.reorg(x, layer.stride)
            case layers.Reorg3d():
                return rearrange.space_to_depth(x, layer.stride)
            case layers.Activate():
                return activate(layer.activation, x)
            case layers.Dropout(probability=chance) if seeds is not None:
                return self._each(lambda part, seed: dropout(part, seed[0], chance), x, seeds)
            case layers.Dropout() | layers.Empty() | Head():
                return x
        raise TypeError(f"no arithmetic for {type(layer).__name__}")

    def _convolution(
        self,
        layer: layers.Convolutional | classifier.Connected,
        x: Array,
        own: _Own,
        window: ConvWindow,
    ) -> Array:
        ops, kernel, bias = OPS[self.lowering], own.value("kernel"), own.value("bias")
        # In half precision, a rolling variance near 0 would overflow the folded kernel.
        folded = layer.batch_normalize and own.measured is None and x.dtype == jnp.float32
        if folded:
            gain, bias = batchnorm.fold(*(own.value(name) for name in _NORM))
            kernel *= gain
        y = self._correlate(x, kernel, window)
        if layer.batch_normalize and not folded:
            return self._batch_norm(y, own, layer.activation)
        return ops.bias_and_activate(y, bias, layer.activation)

    def _correlate(self, x: Array, kernel: Array, window: ConvWindow) -> Array:
        dtype, kernel = x.dtype, kernel.astype(x.dtype)
        if not OPS[self.lowering].half:
            x, kernel = x.astype(jnp.float32), kernel.astype(jnp.float32)
        return OPS[self.lowering].conv(x, kernel, window).astype(dtype)

    def _batch_norm(self, x: Array, own: _Own, activation: str) -> Array:
        scale, bias, *rolling = map(own.value, _NORM)
        if own.measured is None:
            return activate(activation, batchnorm.normalize(x, scale, bias, *rolling))
        ops = OPS[self.lowering]
        norm = ops.norm_and_halve if own.halves and ops.norm_and_halve else ops.batch_norm
        y, mean, variance = self._each(
            lambda part: norm(part, scale, bias, activation),
            x if ops.half else x.astype(jnp.float32),
        )
        # cuDNN normalises with the biased variance, but stores the unbiased one.
        count = x.size // x.shape[-1] // self.together
        share = 1 / count if ops.sums_statistics else 1
        factors = {"mean": share, "variance": share * count / max(count - 1, 1)}
        own.measured.append(_Statistics(mean, variance, factors))
        return y

    def _dropout_seeds(self, position: Array | int) -> dict[int, Array]:
        """For each layer's mini-batches. They are drawn at once, since a draw is many kernels."""
        drops = recipe_of(self.graph).uses_dropout
        indices = [
            index
            for index, layer in enumerate(self.graph.layers)
            if isinstance(layer, classifier.Crop)
            or (drops and isinstance(layer, layers.Dropout) and layer.probability)
        ]
        if not indices:
            return {}
        key = self.make_rng("dropout")

        def draw(place: Array) -> Array:
            return jax.random.bits(jax.random.fold_in(key, place), (len(indices), 2), jnp.uint32)

        seeds = jax.vmap(draw, out_axes=1)(position + jnp.arange(self.together))
        return dict(zip(indices, stored(list(seeds)), strict=True))

    def _each(self, function: Callable[..., Any], *arrays: Array) -> Any:
        return per_mini_batch(function, self.together, *arrays)

    def _roll(self, layers: list[tuple[_Owned, _Measured]], momentum: Array | float) -> None:
        """In Darknet's order, where a shared layer's uses take turns within each mini-batch."""
        momenta = jnp.broadcast_to(jnp.float32(momentum), self.together)
        by_uses: dict[int, list[tuple[nn.Variable, str, _Measured]]] = collections.defaultdict(list)
        for arrays, uses in layers:
            by_uses[len(uses)] += [(arrays[name], name, uses) for name in ("mean", "variance")]
        for count, entries in by_uses.items():  # all at once, which takes far fewer kernels
            # In the order of a packed state, whose cutting and joining XLA can then cancel.
            entries.sort(key=lambda entry: entry[0].name)
            variables = [variable for variable, _, _ in entries]
            sizes = [variable.value.size for variable in variables]
            latest = []
            for use in range(count):
                rows = [getattr(u[use], name).reshape(self.together, -1) for _, name, u in entries]
                factors = [u[use].factors[name] for _, name, u in entries]
                latest.append(
                    stored(jnp.concatenate(rows, 1)) * np.array(factors, np.float32).repeat(sizes)
                )
            after = batchnorm.roll(
                jnp.concatenate([variable.value for variable in variables]),
                jnp.stack(latest, 1).reshape(-1, sum(sizes)),
                momenta.repeat(count),
            )
            parts = jnp.split(after, np.cumsum(sizes)[:-1])
            for variable, part in zip(variables, parts, strict=True):
                variable.value = part

    def _blur(self, layer: layers.Strided, x: Array) -> Array:
        if not layer.antialiasing:
            return x
        line, margin = ([0.25, 0.5, 0.25], 1) if layer.antialiasing == 1 else ([0.5, 0.5], 0)
        taps = jnp.asarray(np.outer(line, line), x.dtype)[:, :, None, None]
        window = ConvWindow(layer.strides, ((margin, margin), (margin, margin)), groups=x.shape[-1])
        return self._correlate(x, jnp.tile(taps, x.shape[-1]), window)


def _shortcut(layer: joins.Shortcut, inputs: list[Array], own: _Owned) -> Array:
    terms = [rearrange.match_shape(x, inputs[0].shape) for x in inputs]
    if layer.weights_type != "none":
        weights = own["weights"].value
        if layer.weights_normalization != "none":
            softmax = layer.weights_normalization == "softmax"
            weights = jnp.exp(weights - weights.max(0)) if softmax else jnp.maximum(weights, 0.001)
            weights /= 1e-4 + weights.sum(0)
        terms = [weight * term for weight, term in zip(weights, terms, strict=True)]
    return functools.reduce(jnp.add, terms)
