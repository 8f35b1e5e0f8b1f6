"""Depthwise and pointwise convolution on planes, for the CPU."""

import collections
import functools

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from yolojax.ops.conv import ConvWindow, Pair
from yolojax.ops.cpu import conv as conv_cpu
from yolojax.ops.cpu.planes import Layout, from_planes, per_plane, to_planes
from yolojax.ops.fusion import stored, sums

_Phases = dict[Pair, Array]


@functools.partial(jax.jit, static_argnames="window")
def conv(
    x: Float[Array, "n h w c"], kernel: Float[Array, "kh kw depth filters"], window: ConvWindow
) -> Float[Array, "n out_h out_w filters"]:
    size, _, depth, filters = kernel.shape
    grid, weights = Layout((x.shape[1], x.shape[2]), size, window), kernel.reshape(-1, filters)
    if size == 1 and window == ConvWindow():
        y = _mix(to_planes(x), weights)
    elif size > 1 and grid.centred and (depth, filters) == (1, window.groups):
        y = _depthwise(to_planes(x), weights, grid)
    elif conv_cpu.is_stem(x, grid):
        y = _mix(grid.patches(to_planes(x)), weights)
    else:
        return conv_cpu.conv(x, kernel, window)
    return from_planes(y, grid.out[0])


@jax.custom_vjp
def _mix(x: Array, weights: Array) -> Array:
    # XLA's fast matmul takes no transposed left operand.
    return jnp.tensordot(stored(weights.T), x, 1)


def _mix_backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, weights = saved
    # Of two long and thin operands, the one with more rows is faster on the left.
    a, b = (part.reshape(len(part), -1) for part in (x, dy))
    d_weights = a @ b.T if len(a) >= len(b) else stored(b @ a.T).T
    return stored((jnp.tensordot(weights, dy, 1), d_weights))


_mix.defvjp(lambda x, weights: (_mix(x, weights), (x, weights)), _mix_backward)


def _weighted(terms: list[tuple[Array, Pair, Array]], grid: Layout) -> Array:
    """The sum of padded planes, each shifted and times its channels' weights."""
    by_column = collections.defaultdict(list)
    for padded, shift, weights in terms:
        by_column[shift[1]].append(grid.shifted(padded, shift) * per_plane(weights))
    totals = (grid.masked(functools.reduce(jnp.add, xs), j) for j, xs in by_column.items())
    return functools.reduce(jnp.add, totals)


def _depthwise_forward(
    x: Array, kernel: Array, grid: Layout
) -> tuple[Array, tuple[_Phases, Array]]:
    phases = grid.split(x)
    terms = [(phases[tap.phase], tap.shift, k) for tap, k in zip(grid.taps, kernel, strict=True)]
    return _weighted(terms, grid), (phases, kernel)


def _depthwise_backward(
    grid: Layout, saved: tuple[_Phases, Array], dy: Array
) -> tuple[Array, Array]:
    padded = grid.padded(dy)
    phases, kernel, padded = stored((*saved, padded))  # or the forward pass's slices are kept
    dy, terms = grid.shifted(padded, (0, 0)), collections.defaultdict(list)
    for (phase, (down, across)), k in zip(grid.taps, kernel, strict=True):
        terms[phase].append((padded, (-down, -across), k))
    dx = grid.join({phase: _weighted(each, grid) for phase, each in terms.items()})
    products = (grid.shifted(phases[p], s) * grid.masked(dy, s[1]) for p, s in grid.taps)
    return stored((dx, jnp.stack(sums(products, 2)).sum(2)))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _depthwise(x: Array, kernel: Array, grid: Layout) -> Array:
    return _depthwise_forward(x, kernel, grid)[0]


_depthwise.defvjp(_depthwise_forward, _depthwise_backward)
