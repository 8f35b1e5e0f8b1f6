"""Batch norm and its activation as one operation, which keeps one array for the gradient."""

import functools

import jax
from jax import Array, lax
from jaxtyping import Float

from yolojax.ops.activations import ACTIVATIONS
from yolojax.ops.batchnorm import EPSILON
from yolojax.ops.fusion import stored

_Results = tuple[Array, Array, Array]


def bias_and_activate(
    x: Float[Array, "n h w c"], bias: Float[Array, " c"], activation: str
) -> Float[Array, "n h w c"]:
    return stored(ACTIVATIONS[activation](x + bias))


@functools.partial(jax.jit, static_argnames="activation")
def batch_norm(
    x: Float[Array, "n h w c"], scale: Float[Array, " c"], bias: Float[Array, " c"], activation: str
) -> tuple[Float[Array, "n h w c"], Float[Array, " c"], Float[Array, " c"]]:
    """With the mean and variance times the count of values: `Ops.sums_statistics`."""
    return _fused(x, scale, bias, activation)


def inverse_deviation(variance: Array) -> Array:
    """`lax.rsqrt` would be kilobytes of code in each layer."""
    return stored(lax.sqrt(1 / (variance + EPSILON)))


def statistics(x: Array) -> _Results:
    """A row for each pixel, less their mean; the sum of the pixels; the rows' sum of squares."""
    rows, share = stored(stored(x).reshape(-1, x.shape[-1])), x.shape[-1] / x.size
    total = stored(rows.sum(0))
    centred = stored(rows - total * share)
    return centred, total, stored((centred * centred).sum(0))


def _forward(
    x: Array, scale: Array, bias: Array, activation: str
) -> tuple[_Results, tuple[Array, ...]]:
    """Each stored vector is a kernel to compile, so the large loops work most of them out."""
    centred, total, squares = statistics(x)
    inverse = inverse_deviation(squares * (x.shape[-1] / x.size))
    y = ACTIVATIONS[activation](centred * (scale * inverse) + bias)
    return (stored(y).reshape(x.shape), total, squares), (centred, scale, bias, inverse)


def _backward(activation: str, saved: tuple[Array, ...], cotangents: _Results) -> _Results:
    dy = stored(cotangents[0]).reshape(saved[0].shape)
    dy, (centred, scale, bias, inverse) = stored((dy, saved))
    _, pull_back = jax.vjp(ACTIVATIONS[activation], centred * (scale * inverse) + bias)
    (dz,), scale = stored((pull_back(dy), scale))
    d_bias, d_scale = stored((dz.sum(0), (dz * centred).sum(0) * inverse))
    dx = scale * inverse * (dz - (d_bias + centred * inverse * d_scale) * (1 / len(dz)))
    return stored(dx).reshape(cotangents[0].shape), d_scale, d_bias


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _fused(x: Array, scale: Array, bias: Array, activation: str) -> _Results:
    return _forward(x, scale, bias, activation)[0]


_fused.defvjp(_forward, _backward)
