"""Batch norm and its activation on planes, for the CPU."""

import functools

import jax
from jax import Array
from jaxtyping import Float

from yolojax.ops import batchnorm
from yolojax.ops.activations import ACROSS_CHANNELS, ACTIVATIONS, slope
from yolojax.ops.cpu import batchnorm as batchnorm_cpu
from yolojax.ops.cpu.planes import from_planes, per_plane, to_planes
from yolojax.ops.fusion import stored, sums

_Results = tuple[Array, Array, Array]


@functools.partial(jax.jit, static_argnames="activation")
def bias_and_activate(
    x: Float[Array, "n h w c"], bias: Float[Array, " c"], activation: str
) -> Float[Array, "n h w c"]:
    if activation in ACROSS_CHANNELS:
        return batchnorm.bias_and_activate(x, bias, activation)
    return from_planes(stored(ACTIVATIONS[activation](to_planes(x) + per_plane(bias))), x.shape[1])


@functools.partial(jax.jit, static_argnames="activation")
def batch_norm(
    x: Float[Array, "n h w c"], scale: Float[Array, " c"], bias: Float[Array, " c"], activation: str
) -> tuple[Float[Array, "n h w c"], Float[Array, " c"], Float[Array, " c"]]:
    if activation in ACROSS_CHANNELS:
        return batchnorm_cpu.batch_norm(x, scale, bias, activation)
    # A row for each channel: LLVM would unroll shorter loops, and take long over the result.
    planes = stored(to_planes(x))
    y, total, squares = _fused(planes.reshape(len(planes), -1), scale, bias, activation)
    return from_planes(y.reshape(planes.shape), x.shape[1]), total, squares


def _forward(
    x: Array, scale: Array, bias: Array, activation: str
) -> tuple[_Results, tuple[Array, ...]]:
    x, share = stored(x), 1 / x.shape[1]
    total = stored(x.sum(1))
    centred = stored(x - total[:, None] * share)
    squares = stored((centred * centred).sum(1))
    inverse = batchnorm_cpu.inverse_deviation(squares * share)
    y = ACTIVATIONS[activation](centred * (scale * inverse)[:, None] + bias[:, None])
    return (stored(y), total, squares), (centred, scale, bias, inverse)


def _backward(activation: str, saved: tuple[Array, ...], cotangents: _Results) -> _Results:
    def terms(dy: Array, centred: Array, *channels: Array) -> tuple[Array, Array, Array]:
        scale, bias, inverse = (each[:, None] for each in channels)
        gain = scale * inverse
        return dy * slope(activation, centred * gain + bias), centred * inverse, gain

    # Each pass works the activation's slope out afresh, which is cheaper than storing it.
    inputs, share = stored((cotangents[0], *saved)), 1 / saved[0].shape[1]
    dz, unit, _ = terms(*inputs)
    inputs, (d_bias, d_scale) = stored((inputs, sums((dz, dz * unit), 1)))
    dz, unit, gain = terms(*inputs)
    return (
        stored(gain * (dz - (d_bias[:, None] + unit * d_scale[:, None]) * share)),
        d_scale,
        d_bias,
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _fused(x: Array, scale: Array, bias: Array, activation: str) -> _Results:
    return _forward(x, scale, bias, activation)[0]


_fused.defvjp(_forward, _backward)
