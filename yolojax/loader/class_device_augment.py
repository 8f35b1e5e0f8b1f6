"""Making a classifier's samples on the device: the twin of `loader/host_augment.py`."""

import functools
from typing import NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from yolojax.loader.class_choices import ClassChoices
from yolojax.loader.pool import ImagePool, channel, words_at
from yolojax.ops.colour import distorted
from yolojax.ops.fusion import stored
from yolojax.spec.classifier import Cropping
from yolojax.spec.settings import Size

_WHOLE_NUMBERS = 8  # the first columns of `class_numbers`; the rest are the bits of float32s


class ClassAugmentSpec(NamedTuple):
    """The cfg's keys that shape the computation. Changing any other compiles nothing."""

    channels: int
    recolours: bool
    averages: bool
    blur: int

    @classmethod
    def of(cls, settings: Cropping, channels: int) -> "ClassAugmentSpec":
        return cls(channels, settings.recolours, "mixup" in settings.mixes, settings.blur_side)


def class_numbers(choices: ClassChoices, pool: ImagePool, sizes: np.ndarray) -> np.ndarray:
    """All that `render_classes` needs of each pane, as one int32 array, which is one transfer."""
    panes = choices.panes
    image = np.where(panes.image < 0, panes.image[:, :1], panes.image)
    columns = (
        pool.starts[image], sizes[image], choices.blurred[:, None].repeat(image.shape[1], 1),
        panes.area, panes.warp.view(np.int32), panes.colour.view(np.int32),
    )  # fmt: skip
    return np.concatenate([each.reshape(*image.shape, -1) for each in columns], -1, dtype=np.int32)


@functools.partial(jax.jit, static_argnames=("look", "size"))
def render_classes(look: ClassAugmentSpec, size: Size, words: Array, numbers: Array) -> Array:
    """The two leading axes of `numbers` become those of the uint8 images."""
    return jax.vmap(jax.vmap(functools.partial(_sample, look, size, words)))(numbers)


def _sample(look: ClassAugmentSpec, size: Size, words: Array, numbers: Array) -> Array:
    y, x = jnp.arange(size[0])[:, None], jnp.arange(size[1])
    whole = numbers[:, :_WHOLE_NUMBERS]
    real = lax.bitcast_convert_type(numbers[:, _WHOLE_NUMBERS:], jnp.float32)
    first = top = [*whole[0, :3], *real[0]]
    for (*place, _, left, upper, right, lower), own in zip(whole[1:], real[1:], strict=True):
        covers = (left <= x) & (x < right) & (upper <= y) & (y < lower)
        top = [jnp.where(covers, new, old) for new, old in zip([*place, *own], top, strict=True)]
    pixels = _pane(look, words, top, x, y)
    if look.averages:
        pixels = jnp.floor((pixels + _pane(look, words, first, x, y) + 1) / 2)
    if look.blur:
        pixels = jnp.where(whole[0, 3] > 0, _blurred(stored(pixels), look.blur), pixels)
    return pixels.astype(jnp.uint8)


def _pane(look: ClassAugmentSpec, words: Array, numbers: list[Array], x: Array, y: Array) -> Array:
    """Each of the `numbers` is one value, or has one for each pixel."""
    start, height, width, xx, xy, x0, yx, yy, y0, *colour = numbers
    across, down = stored((xx * x + xy * y + x0, yx * x + yy * y + y0))
    planes = [jnp.zeros(())] * look.channels
    for row in (jnp.floor(down), jnp.floor(down) + 1):
        for column in (jnp.floor(across), jnp.floor(across) + 1):
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            offset = row.astype(jnp.int32) * width + column.astype(jnp.int32)
            word = words_at(words, start, jnp.where(inside, offset, 0))
            weight = inside * (1 - jnp.abs(down - row)) * (1 - jnp.abs(across - column))
            planes = [plane + weight * channel(word, n) for n, plane in enumerate(planes)]
    planes = list(map(jnp.rint, planes))
    if look.recolours:
        planes = distorted(stored(planes), *colour)
    return jnp.rint(jnp.stack(planes, -1)).clip(0, 255)


def _blurred(pixels: Array, side: int) -> Array:
    weights = cv2.getGaussianKernel(side, 0).ravel().tolist()
    for axis in (0, 1):
        length, widths = pixels.shape[axis], [(side // 2 * (a == axis),) * 2 for a in range(3)]
        wide = stored(jnp.pad(pixels, widths, "reflect"))
        terms = (
            w * lax.slice_in_dim(wide, i, i + length, axis=axis) for i, w in enumerate(weights)
        )
        pixels = functools.reduce(jnp.add, terms)
    return jnp.rint(pixels)
