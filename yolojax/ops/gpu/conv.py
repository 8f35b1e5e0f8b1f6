"""Convolution for GPUs: cuDNN's, after giving the first layer enough channels for tensor cores."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from yolojax.ops import conv as stock
from yolojax.ops.conv import ConvWindow

_HALVING = ConvWindow((2, 2), ((1, 1), (1, 1)))
_PER_PIXEL = 4  # channels, so that a 2×2 block has 16


def conv(
    x: Float[Array, "n h w c"], kernel: Float[Array, "kh kw depth filters"], window: ConvWindow
) -> Float[Array, "n out_h out_w filters"]:
    _, height, width, channels = x.shape
    is_stem = channels <= _PER_PIXEL and kernel.shape[:2] == (3, 3) and window == _HALVING
    if is_stem and height % 2 == width % 2 == 0:
        return _over_blocks(x, kernel)
    return stock.conv(x, kernel, window)


def _over_blocks(x: Array, kernel: Array) -> Array:
    """A 3×3 convolution at stride 2 is a 2×2 one over 2×2 blocks, whose first taps are zero."""
    (n, height, width, channels), filters = x.shape, kernel.shape[3]
    extra, none = (0, _PER_PIXEL - channels), (0, 0)
    x = jnp.pad(x, [none, none, none, extra]).reshape(n, height // 2, 2, width // 2, -1)
    kernel = jnp.pad(kernel, [(1, 0), (1, 0), extra, none]).reshape(2, 2, 2, -1, filters)
    blocks = x.swapaxes(2, 3).reshape(n, height // 2, width // 2, -1)
    taps = kernel.swapaxes(1, 2).reshape(2, 2, -1, filters)
    return stock.conv(blocks, taps, ConvWindow(padding=((1, 0), (1, 0))))
