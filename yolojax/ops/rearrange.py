"""Operations that move values between pixels and channels."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float


def upsample(x: Float[Array, "n h w c"], stride: int) -> Float[Array, "n out_h out_w c"]:
    """Nearest neighbour. A negative stride is its transpose, the sum of each block."""
    n, height, width, channels = x.shape
    if stride < 0:
        return x.reshape(n, height // -stride, -stride, -1, -stride, channels).sum((2, 4))
    blocks = jnp.broadcast_to(x[:, :, None, :, None], (n, height, stride, width, stride, channels))
    return blocks.reshape(n, height * stride, width * stride, channels)


def space_to_depth(x: Float[Array, "n h w c"], stride: int) -> Float[Array, "n out_h out_w out_c"]:
    n, height, width, channels = x.shape
    blocks = x.reshape(n, height // stride, stride, width // stride, stride, channels)
    return blocks.swapaxes(2, 3).reshape(n, height // stride, width // stride, -1)


def reorg(x: Float[Array, "n h w c"], stride: int) -> Float[Array, "n out_h out_w out_c"]:
    """YOLOv2's order, which comes from viewing a channels-first buffer with the wrong shape."""
    n, height, width, _ = x.shape
    misread = x.transpose(0, 3, 1, 2).reshape(n, -1, height, stride, width, stride)
    moved = misread.transpose(0, 3, 5, 1, 2, 4).reshape(n, -1, height // stride, width // stride)
    return moved.transpose(0, 2, 3, 1)


def flatten(x: Float[Array, "n h w c"]) -> Float[Array, "n 1 1 values"]:
    """In Darknet's order, which has the channels first."""
    return x.transpose(0, 3, 1, 2).reshape(len(x), 1, 1, -1)


def match_channels(x: Float[Array, "*pixels c"], channels: int) -> Float[Array, "*pixels out_c"]:
    """The first `channels`, with zeros for any that `x` lacks."""
    missing = max(0, channels - x.shape[-1])
    return jnp.pad(x[..., :channels], [(0, 0)] * (x.ndim - 1) + [(0, missing)])


def match_shape(x: Float[Array, "n h w c"], shape: tuple[int, ...]) -> Array:
    """Its first values in Darknet's order, and then zeros, viewed as `shape`."""
    n, height, width, channels = shape
    if x.shape[1:3] == (height, width):
        return match_channels(x, channels)
    values = match_channels(flatten(x), height * width * channels)
    return values.reshape(n, channels, height, width).transpose(0, 2, 3, 1)
