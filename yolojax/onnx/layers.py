"""Each layer kind in ONNX: the twin of `model.py` outside training, with channels first."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from yolojax.formats.weights import Arrays
from yolojax.onnx.graph import Value, concatenate
from yolojax.spec import classifier, joins, layers
from yolojax.spec.graph import Node
from yolojax.spec.heads import Head


def _gelu(x: Value) -> Value:
    """Darknet's is the tanh approximation."""
    inner = (x + x * x * x * 0.044715) * float(np.sqrt(2 / np.pi))
    return x * (inner.then("Tanh") * 0.5 + 0.5)


def _knee(x: Value, low: float, high: float, inside: float, outside: float) -> Value:
    return x.clip(low, high) * (inside - outside) + x * outside


def _stair(x: Value) -> Value:
    steps = (x * 0.5).then("Floor")
    return steps + (x - steps * 2.0 - 1.0).then("Relu")


def _shares(x: Value) -> Value:
    return x / (x.then("ReduceSum", np.array([1])) + 1e-4)


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda x: x,
    "leaky": lambda x: x.then("LeakyRelu", alpha=0.1),
    "revleaky": lambda x: x.then("LeakyRelu", alpha=0.1),
    "relie": lambda x: x.then("LeakyRelu", alpha=0.01),
    "relu": lambda x: x.then("Relu"),
    "relu6": lambda x: x.clip(0.0, 6.0),
    "ramp": lambda x: x.then("Relu") + x * 0.1,
    "logistic": lambda x: x.then("Sigmoid"),
    "loggy": lambda x: x.then("Sigmoid") * 2.0 - 1.0,
    "tanh": lambda x: x.then("Tanh"),
    "hardtan": lambda x: x.clip(-1.0, 1.0),
    "swish": lambda x: x * x.then("Sigmoid"),
    "mish": lambda x: x * x.then("Softplus").then("Tanh"),
    "hard_mish": lambda x: x * (x * 0.5 + 1.0).clip(0.0, 1.0),
    "gelu": _gelu,
    "elu": lambda x: x.then("Elu", alpha=1.0),
    "selu": lambda x: x.then("Selu"),
    "lhtan": lambda x: _knee(x, 0.0, 1.0, 1.0, 0.001),
    "plse": lambda x: _knee(x, -4.0, 4.0, 0.125, 0.01) + 0.5,
    "stair": _stair,
    "normalize_channels": lambda x: _shares(x.then("Relu")),
    "normalize_channels_softmax": lambda x: _shares(x.then("Exp")),
    "normalize_channels_softmax_maxval": lambda x: _shares(
        (x - x.then("ReduceMax", axes=[1])).then("Exp")
    ),
}


_EPSILON = 1e-5  # of `ops/batchnorm.py`, which would load JAX


def add_layer(node: Node, inputs: list[Value], own: Arrays) -> Value:
    """`own` holds the layer's arrays under their short names, such as `kernel`."""
    x, channels = inputs[0], node.shape.channels
    match layer := node.layer:
        case layers.Convolutional():
            return _blur(layer, ACTIVATIONS[layer.activation](_convolve(layer, x, own)), channels)
        case classifier.Connected():
            return ACTIVATIONS[layer.activation](_connect(layer, x, own))
        case classifier.Crop():
            return _crop(layer, x, node)
        case classifier.Ending():
            return x.reshape(channels)
        case layers.Batchnorm():
            gain, offset = _folded(own)
            return x * _per_channel(gain) + _per_channel(offset)
        case layers.Maxpool():
            return _blur(layer, _pool("MaxPool", layer, x), channels)
        case layers.LocalAvgpool():
            return _pool("AveragePool", layer, x, count_include_pad=0)
        case layers.Avgpool():
            return x.then("GlobalAveragePool")
        case joins.Route():
            return _route(layer, inputs, node)
        case joins.Shortcut():
            return ACTIVATIONS[layer.activation](_shortcut(layer, inputs, node, own))
        case joins.Sam() | joins.ScaleChannels():
            return ACTIVATIONS[layer.activation](inputs[1] * x)
        case layers.Upsample():
            return _upsample(layer, x)
        case layers.Reorg3d():
            return _reorg(layer, x, node)
        case layers.Activate():
            return ACTIVATIONS[layer.activation](x)
        case layers.Dropout() | layers.Empty() | Head():
            return x
    raise TypeError(f"no ONNX for {type(layer).__name__}")


def _per_channel(values: np.ndarray) -> np.ndarray:
    return values.reshape(1, -1, 1, 1)


def _folded(own: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Batch norm as a gain and an offset."""
    gain = own["scale"] / np.sqrt(own["variance"].astype(float) + _EPSILON)
    return gain, own["bias"] - own["mean"] * gain


def _convolve(layer: layers.Convolutional, x: Value, own: Arrays) -> Value:
    gain, bias = _folded(own) if layer.batch_normalize else (1, own["bias"])
    return x.then(
        "Conv",
        (own["kernel"] * gain).transpose(3, 2, 0, 1),
        bias,
        kernel_shape=[layer.size] * 2,
        strides=layer.window_strides,
        pads=[layer.margin * layer.spacing] * 4,
        dilations=[layer.spacing] * 2,
        group=layer.groups,
    )


def _connect(layer: classifier.Connected, x: Value, own: Arrays) -> Value:
    gain, bias = _folded(own) if layer.batch_normalize else (1, own["bias"])
    matrix = (own["kernel"][0, 0] * gain).T
    return x.reshape(matrix.shape[1]).then("Gemm", matrix, bias, transB=1).reshape(len(bias), 1, 1)


def _crop(layer: classifier.Crop, x: Value, node: Node) -> Value:
    for axis, whole, side in zip((2, 3), node.inputs[0], node.shape, strict=False):
        x = x.slice(axis, (whole - side) // 2, (whole + side) // 2)
    return x if layer.noadjust else x * 2.0 - 1.0


def _pool(op: str, layer: layers.Pool, x: Value, **attributes: int) -> Value:
    before, after = layer.margins
    return x.then(
        op,
        kernel_shape=[layer.window] * 2,
        strides=layer.window_strides,
        pads=[before, before, after, after],
        **attributes,
    )


def _blur(layer: layers.Strided, x: Value, channels: int) -> Value:
    if not layer.antialiasing:
        return x
    line, margin = ([0.25, 0.5, 0.25], 1) if layer.antialiasing == 1 else ([0.5, 0.5], 0)
    return x.then(
        "Conv",
        np.tile(np.outer(line, line), (channels, 1, 1, 1)),
        kernel_shape=[len(line)] * 2,
        strides=layer.strides,
        pads=[margin] * 4,
        group=channels,
    )


def _route(layer: joins.Route, inputs: list[Value], node: Node) -> Value:
    if layer.groups > 1:
        shares = (shape.channels // layer.groups for shape in node.inputs)
        inputs = [
            x.slice(1, share * layer.group_id, share * (layer.group_id + 1))
            for x, share in zip(inputs, shares, strict=True)
        ]
    return concatenate(inputs, 1)


def _shortcut(layer: joins.Shortcut, inputs: list[Value], node: Node, own: Arrays) -> Value:
    pairs = zip(inputs, node.inputs, strict=True)
    terms = [_match_shape(x, shape, node.shape) for x, shape in pairs]
    if layer.weights_type != "none":
        weights = _normalized(own["weights"], layer.weights_normalization)
        terms = [term * _per_channel(row) for term, row in zip(terms, weights, strict=True)]
    return functools.reduce(operator.add, terms)


def _normalized(weights: np.ndarray, how: str) -> np.ndarray:
    if how == "none":
        return weights
    positive = np.exp(weights - weights.max(0)) if how == "softmax" else weights.clip(0.001)
    return positive / (1e-4 + positive.sum(0))


def _match_shape(x: Value, has: layers.Shape, needs: layers.Shape) -> Value:
    if has[:2] == needs[:2]:
        return _match_channels(x, has.channels, needs.channels)
    values = _match_channels(x.reshape(math.prod(has), 1, 1), math.prod(has), math.prod(needs))
    return values.reshape(needs.channels, *needs[:2])


def _match_channels(x: Value, has: int, needs: int) -> Value:
    if has < needs:
        return x.then("Pad", np.array([0, 0, 0, 0, 0, needs - has, 0, 0]))
    return x.slice(1, 0, needs) if has > needs else x


def _upsample(layer: layers.Upsample, x: Value) -> Value:
    if layer.stride < 0:
        block = [-layer.stride] * 2
        means = x.then("AveragePool", kernel_shape=block, strides=block)
        return means * (layer.scale * layer.stride**2)
    enlarged = x.then(
        "Resize",
        None,
        x.builder.exact(np.array([1, 1, layer.stride, layer.stride])),
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    return enlarged * layer.scale


def _reorg(layer: layers.Reorg3d, x: Value, node: Node) -> Value:
    """Space to depth, which YOLOv2's `[reorg]` does on a buffer viewed with the wrong shape.

    OpenCV 4 takes the `SpaceToDepth` operator only with a batch of one.
    """
    out, stride = node.shape, layer.stride
    if x.builder.dynamic:
        return _reorg_any_size(layer, x, node)
    height, width, _ = node.inputs[0] if isinstance(layer, layers.Reorg) else out
    planes = math.prod(out) // (height * width * stride**2)
    blocks = x.reshape(planes, height, stride, width, stride)
    return blocks.then("Transpose", perm=[0, 3, 5, 1, 2, 4]).reshape(out.channels, *out[:2])


def _reorg_any_size(layer: layers.Reorg3d, x: Value, node: Node) -> Value:
    step, channels = np.array([layer.stride]), node.inputs[0].channels
    height, width = whole = x.side(2), x.side(3)
    halved = [side / step for side in whole]
    if isinstance(layer, layers.Reorg):
        channels //= layer.stride**2
    else:
        height, width = halved
    blocks = x.then(
        "Reshape", concatenate([np.array([-1, channels]), height, step, width, step], 0)
    )
    moved = blocks.then("Transpose", perm=[0, 3, 5, 1, 2, 4])
    return moved.then("Reshape", concatenate([np.array([-1, node.shape.channels]), *halved], 0))
