"""Batch norm, a rising activation and a 2×2 max pooling as one operation.

The largest value of a block stays the largest through both, so it is picked first. The activation
and most of the gradient then work on a quarter of the values.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from yolojax.ops.activations import ACTIVATIONS
from yolojax.ops.cpu.batchnorm import inverse_deviation, statistics
from yolojax.ops.fusion import stored
from yolojax.ops.pooling_sliced import halve_backward, halve_forward

RISING = ("leaky", "relu", "linear")

_Results = tuple[Array, Array, Array]


@functools.partial(jax.jit, static_argnames="activation")
def norm_and_halve(
    x: Float[Array, "n h w c"], scale: Float[Array, " c"], bias: Float[Array, " c"], activation: str
) -> tuple[Float[Array, "n rows columns c"], Float[Array, " c"], Float[Array, " c"]]:
    """With the statistics as `batchnorm_cpu.batch_norm` gives them."""
    return _fused(x, scale, bias, activation)


def _forward(
    x: Array, scale: Array, bias: Array, activation: str
) -> tuple[_Results, tuple[Array, ...]]:
    centred, total, squares = statistics(x)
    inverse, sign = inverse_deviation(squares / len(centred)), stored(jnp.where(scale < 0, -1, 1.0))
    best, first = stored(halve_forward(centred.reshape(x.shape) * sign))
    y = ACTIVATIONS[activation](best * (sign * scale * inverse) + bias)
    return (stored(y), total, squares), (centred, best, first, sign, scale, bias, inverse)


def _backward(activation: str, saved: tuple[Array, ...], cotangents: _Results) -> _Results:
    dy, (centred, best, first, sign, scale, bias, inverse) = stored((cotangents[0], saved))
    dy, best = stored((dy.reshape(-1, len(scale)), best.reshape(-1, len(scale))))
    _, pull_back = jax.vjp(ACTIVATIONS[activation], best * (sign * scale * inverse) + bias)
    (dz,) = stored(pull_back(dy))
    d_bias, d_scale = stored((dz.sum(0), (dz * best).sum(0) * (sign * inverse)))
    (spread,) = halve_backward(first, dz.reshape(first.shape))
    drift = (d_bias + centred.reshape(spread.shape) * inverse * d_scale) * (1 / len(centred))
    return stored(scale * inverse * (spread - drift)), d_scale, d_bias


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _fused(x: Array, scale: Array, bias: Array, activation: str) -> _Results:
    return _forward(x, scale, bias, activation)[0]


_fused.defvjp(_forward, _backward)
