"""The twins of `ops/activations.py`, in operators that every runtime has. Channels are axis 1."""

from collections.abc import Callable

import numpy as np

from yolojax.exporting.graph import Value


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
