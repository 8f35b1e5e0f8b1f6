"""The layers that draw at random in training: `[dropout]` and `[crop]`."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Float, UInt32

from yolojax.ops.colour import distorted
from yolojax.ops.fusion import stored
from yolojax.spec.classifier import Crop


@functools.partial(jax.jit, static_argnames="probability")
def dropout(
    x: Float[Array, "*shape"], seed: UInt32[Array, " 2"], probability: float
) -> Float[Array, "*shape"]:
    """Two random words seed MurmurHash3's finaliser over the positions, which XLA runs in one pass.

    On a CPU, `jax.random.bernoulli` is a loop of several passes over the whole array.
    """
    offset, salt = seed
    bits = lax.iota(jnp.uint32, x.size) + offset
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B) ^ salt
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    kept = (bits ^ (bits >> 16)) >= np.uint32(probability * 2**32)
    return x * (kept.astype(x.dtype) / (1 - probability)).reshape(x.shape)


def centre(x: Float[Array, "n h w c"], layer: Crop) -> Float[Array, "n rows columns c"]:
    top, left = (x.shape[1] - layer.crop_height) // 2, (x.shape[2] - layer.crop_width) // 2
    piece = x[:, top : top + layer.crop_height, left : left + layer.crop_width]
    return _adjusted(lax.stop_gradient(piece), layer)


def at_random(
    x: Float[Array, "n h w c"], seed: UInt32[Array, " 2"], layer: Crop
) -> Float[Array, "n rows columns c"]:
    """As on Darknet's GPU: each image has draws of its own, but all get one `shift`."""
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")
    draws = stored(jax.random.uniform(key, (len(x) + 1, max(8, x.shape[-1]))))
    x = lax.stop_gradient(x).astype(jnp.float32)
    shift = (draws[-1, : x.shape[-1]] - 0.5) * layer.shift
    return jax.vmap(lambda image, own: _piece(image, own, shift, layer))(x, draws[:-1])


def _adjusted(x: Array, layer: Crop) -> Array:
    return x if layer.noadjust else 2 * x - 1


def _piece(image: Array, draws: Array, shift: Array, layer: Crop) -> Array:
    height, width, _ = image.shape
    if (layer.saturation, layer.exposure) != (1, 1):
        factors = 1 + draws[0:4:2] * (jnp.array([layer.saturation, layer.exposure]) - 1)
        saturation, exposure = jnp.where(draws[1:4:2] > 0.5, 1 / factors, factors)
        image = jnp.stack(distorted(list(jnp.moveaxis(image, -1, 0)), 0, saturation, exposure), -1)
    across = jnp.arange(layer.crop_width) + (width - layer.crop_width) * draws[4]
    down = jnp.arange(layer.crop_height)[:, None] + (height - layer.crop_height) * draws[5]
    across = jnp.where(layer.flip & (draws[6] > 0.5), width - 1 - across, across)
    angle, x, y = (
        math.radians(layer.angle) * (2 * draws[7] - 1),
        across - width / 2,
        down - height / 2,
    )
    rows = jnp.sin(angle) * x + jnp.cos(angle) * y + height / 2
    columns = jnp.cos(angle) * x - jnp.sin(angle) * y + width / 2
    sample = jax.vmap(lambda plane: map_coordinates(plane, [rows, columns], 1), -1, -1)
    return sample(stored(_adjusted(image, layer) + shift))
