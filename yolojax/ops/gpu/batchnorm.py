"""Batch norm and its activation for GPUs, where the cost is the passes over memory.

Values come and go in their own precision, and only the input is kept for the gradient.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from yolojax.ops.activations import ACTIVATIONS
from yolojax.ops.batchnorm import EPSILON
from yolojax.ops.fusion import stored, sums

_Results = tuple[Array, Array, Array]


@functools.partial(jax.jit, static_argnames="activation")
def batch_norm(
    x: Float[Array, "n h w c"], scale: Float[Array, " c"], bias: Float[Array, " c"], activation: str
) -> tuple[Float[Array, "n h w c"], Float[Array, " c"], Float[Array, " c"]]:
    y, mean, variance = _fused(x.reshape(-1, x.shape[-1]), scale, bias, activation)
    return y.reshape(x.shape), mean, variance


def _moments(x: Array) -> tuple[Array, Array]:
    """E[x²] − E[x]² needs one pass, and loses digits when the mean is large. Sums in float32 have
    digits to spare for 16-bit values, but float32 values get a second pass."""
    values = x.astype(jnp.float32)
    if x.dtype == jnp.float32:
        mean = values.mean(0)
        return mean, lax.square(values - mean).mean(0)
    mean, square = (total / len(x) for total in sums((values, lax.square(values)), 0))
    return mean, jnp.maximum(square - lax.square(mean), 0)


def _forward(
    x: Array, scale: Array, bias: Array, activation: str
) -> tuple[_Results, tuple[Array, ...]]:
    mean, variance = _moments(x)
    inverse = lax.rsqrt(variance + EPSILON)
    y = ACTIVATIONS[activation]((x.astype(jnp.float32) - mean) * inverse * scale + bias)
    return (y.astype(x.dtype), mean, variance), (x, scale, bias, mean, inverse)


def _backward(activation: str, saved: tuple[Array, ...], cotangents: _Results) -> _Results:
    x, scale, bias, mean, inverse = saved

    def terms(x: Array, dy: Array) -> tuple[Array, Array]:
        unit = (x.astype(jnp.float32) - mean) * inverse
        _, pull_back = jax.vjp(ACTIVATIONS[activation], unit * scale + bias)
        return unit, pull_back(dy.astype(jnp.float32))[0]

    # Each of the two passes starts from the 16-bit input. Without the barriers, XLA would store
    # float32 terms in one pass to save the next some arithmetic.
    dy = cotangents[0]
    x = stored(x)
    unit, slope = terms(x, dy)
    x, (d_bias, d_scale) = stored((x, sums((slope, slope * unit), 0)))
    unit, slope = terms(x, dy)
    dx = scale * inverse * (slope - (d_bias + unit * d_scale) / len(x))
    return dx.astype(x.dtype), d_scale, d_bias


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _fused(x: Array, scale: Array, bias: Array, activation: str) -> _Results:
    return _forward(x, scale, bias, activation)[0]


_fused.defvjp(_forward, _backward)
