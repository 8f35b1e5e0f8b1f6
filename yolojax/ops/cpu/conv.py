"""Convolution for CPUs, where XLA's grouped kernels and its gradients inside a loop are very slow.

The lowering follows from the shapes alone, never from a timing, so a seed fixes the result.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from yolojax.ops import conv as stock
from yolojax.ops.conv import ConvWindow, Pair
from yolojax.ops.cpu import winograd
from yolojax.ops.cpu.planes import Layout, to_planes
from yolojax.ops.fusion import gathered, stored

_SAME_3X3 = ConvWindow(padding=((1, 1), (1, 1)))
_FEWEST_WINOGRAD_CHANNELS = 16
_IMAGE_CHANNELS = 3


def is_stem(x: Array, grid: Layout) -> bool:
    """An image has too few channels for any loop over them to vectorise."""
    return grid.centred and grid.window.groups == 1 and x.shape[3] <= _IMAGE_CHANNELS


@functools.partial(jax.jit, static_argnames="window")
def conv(
    x: Float[Array, "n h w c"], kernel: Float[Array, "kh kw depth filters"], window: ConvWindow
) -> Float[Array, "n out_h out_w filters"]:
    if kernel.shape[:2] == (1, 1) and window == ConvWindow():
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
    wide = min(kernel.shape[2:]) >= _FEWEST_WINOGRAD_CHANNELS
    if kernel.shape[:2] == (3, 3) and window == _SAME_3X3 and wide:
        return winograd.conv3x3(x, kernel)
    grid = Layout((x.shape[1], x.shape[2]), len(kernel), window)
    if is_stem(x, grid):
        weights = kernel.reshape(-1, kernel.shape[3])
        patches = grid.patches(to_planes(x)).reshape(len(weights), -1)
        return _from_patches(patches, weights).reshape(len(x), *grid.out, -1)
    if window.dilation > 1 and window.strides != (1, 1):
        holes = (0, 0, window.dilation - 1)
        kernel = lax.pad(kernel, jnp.zeros((), kernel.dtype), (holes, holes, (0, 0, 0), (0, 0, 0)))
        window = window._replace(dilation=1)
    return _direct(x, kernel, window)


@jax.custom_vjp
def _from_patches(patches: Array, weights: Array) -> Array:
    """Autodiff would transpose both of the long operands in memory."""
    return lax.dot_general(patches, weights, (((0,), (0,)), ((), ())))


_from_patches.defvjp(
    lambda patches, weights: (_from_patches(patches, weights), (patches, weights)),
    lambda saved, dy: (saved[1] @ dy.T, saved[0] @ stored(dy)),
)


def _is_depthwise(kernel: Array, window: ConvWindow) -> bool:
    return kernel.shape[2:] == (1, window.groups)


def _taps(x: Array, size: tuple[int, ...], window: ConvWindow) -> list[Array]:
    """For each cell of the kernel, in row order, the input that it meets at each output."""
    margins = [(*pair, 0) for pair in ((0, 0), *window.padding, (0, 0))]
    x = lax.pad(x, jnp.zeros((), x.dtype), margins)
    (down, across), step = window.strides, window.dilation
    height, width = x.shape[1] - step * (size[0] - 1), x.shape[2] - step * (size[1] - 1)
    return [
        lax.slice(
            x, (0, i, j, 0), (len(x), i + height, j + width, x.shape[3]), (1, down, across, 1)
        )
        for i in range(0, size[0] * step, step)
        for j in range(0, size[1] * step, step)
    ]


def _patches(taps: list[Array], groups: int) -> Array:
    """The im2col matrix of each group: (groups, outputs, taps × depth)."""
    by_group = [tap.reshape(-1, groups, tap.shape[-1] // groups).swapaxes(0, 1) for tap in taps]
    return jnp.concatenate(by_group, -1)


def _correlate(x: Array, kernel: Array, window: ConvWindow) -> Array:
    if window.groups == 1:
        return stock.conv(x, kernel, window)
    taps = _taps(x, kernel.shape, window)
    if _is_depthwise(kernel, window):
        products = map(jnp.multiply, taps, kernel.reshape(len(taps), -1))
        return functools.reduce(jnp.add, products)
    filters = kernel.reshape(-1, window.groups, kernel.shape[3] // window.groups)
    y = jnp.einsum("gtk,kgo->tgo", _patches(taps, window.groups), filters)
    return y.reshape(*taps[0].shape[:3], -1)


def _kernel_gradient(x: Array, kernel: Array, dy: Array, window: ConvWindow) -> Array:
    if window.groups == 1:
        rows, columns = (
            (window.strides[axis] * np.arange(dy.shape[axis + 1]) - window.padding[axis][0])[
                :, None
            ]
            + window.dilation * np.arange(kernel.shape[axis])
            for axis in (0, 1)
        )
        patches = gathered(x, rows[:, None, :, None], columns[None, :, None, :])
        dy = dy.reshape(-1, dy.shape[3])
        return (patches.reshape(len(dy), -1).T @ dy).reshape(kernel.shape)
    taps = _taps(x, kernel.shape, window)
    if _is_depthwise(kernel, window):
        return jnp.stack([(tap * dy).sum((0, 1, 2)) for tap in taps]).reshape(kernel.shape)
    dy = dy.reshape(-1, window.groups, dy.shape[3] // window.groups)
    return jnp.einsum("gtk,tgo->kgo", _patches(taps, window.groups), dy).reshape(kernel.shape)


def _phase(
    x: Array, kernel: Array, dy: Array, window: ConvWindow, axis: int, phase: int
) -> tuple[slice, Pair]:
    """The flipped kernel's taps that reach inputs `phase::stride`, and their padding."""
    size, stride, step = kernel.shape[axis], window.strides[axis], window.dilation
    reach = step * (size - 1) - window.padding[axis][0] - phase
    first = reach % stride
    before = (reach - first) // stride
    count = len(range(first, size, stride))
    inputs = -(-x.shape[axis + 1] // stride)
    after = inputs + step * (count - 1) - before - dy.shape[axis + 1]
    return slice(first, size, stride), (before, after)


def _correlate_within(
    x: Array, kernel: Array, window: ConvWindow, rows: Pair, columns: Pair
) -> Array:
    """The margins may be negative. Given one, XLA's convolution can read beyond its input."""
    if min(*rows, *columns) < 0:
        margins = [(*pair, 0) for pair in ((0, 0), rows, columns, (0, 0))]
        x, rows, columns = stored(lax.pad(x, jnp.zeros((), x.dtype), margins)), (0, 0), (0, 0)
    return _correlate(x, kernel, window._replace(padding=(rows, columns)))


def _input_gradient(x: Array, kernel: Array, dy: Array, window: ConvWindow) -> Array:
    """A stride-1 correlation for each phase of the stride, interleaved: no products with zeros."""
    (n, height, width, channels), (down, across) = x.shape, window.strides
    grouped = kernel[::-1, ::-1].reshape(*kernel.shape[:3], window.groups, -1)
    flipped = grouped.transpose(0, 1, 4, 3, 2).reshape(*kernel.shape[:2], -1, channels)
    shape = (n, -(-height // down), -(-width // across), channels)

    def gradient(i: int, j: int) -> Array:
        rows, vertical = _phase(x, kernel, dy, window, 0, i)
        columns, horizontal = _phase(x, kernel, dy, window, 1, j)
        # The barrier keeps the transpose out of the convolution, which is fast only as plain HWIO.
        part = stored(flipped[rows, columns])
        if part.size == 0:
            return jnp.zeros(shape, x.dtype)
        return _correlate_within(dy, part, window._replace(strides=(1, 1)), vertical, horizontal)

    lines = [jnp.concatenate([gradient(i, j) for j in range(across)], 3) for i in range(down)]
    dx = jnp.stack(lines, 2)
    return dx.reshape(n, shape[1] * down, shape[2] * across, channels)[:, :height, :width]


def _backward(window: ConvWindow, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel, dy = stored((*saved, dy))  # or the patches are made early, and held
    return stored((_input_gradient(x, kernel, dy, window), _kernel_gradient(x, kernel, dy, window)))


_direct = jax.custom_vjp(_correlate, nondiff_argnums=(2,))
_direct.defvjp(lambda x, kernel, window: (_correlate(x, kernel, window), (x, kernel)), _backward)
