"""Making a batch's pixels on the device, from its choices and the pool of decoded images.

It is the twin of `host_augment.py`, and follows OpenCV's integer arithmetic. That matters: the hue
of a reddish pixel can jump across the circle if a channel changes by a single level.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from yolojax.dataset.noise import noise_draws, noise_levels
from yolojax.loader.choices import BACKGROUND_BLUR, Choices
from yolojax.loader.pool import ImagePool, channel, words_at
from yolojax.ops.fusion import stored
from yolojax.spec.settings import Augmentation, Size

_ONE = 2048  # OpenCV's bilinear weights have 11 bits
_LEVELS = np.maximum(np.arange(256), 1)
_PER_VALUE = np.rint((255 << 12) / _LEVELS).astype(np.int32)
_PER_SPAN = np.rint((30 << 12) / _LEVELS).astype(np.int32)

_Pick = Callable[[Array], Array]  # from a value for each pane to the one that each pixel takes


class AugmentSpec(NamedTuple):
    """The cfg's keys that shape the computation. Changing any other compiles nothing."""

    channels: int
    recolours: bool
    blur: int
    noise: int

    @classmethod
    def of(cls, settings: Augmentation, channels: int) -> "AugmentSpec":
        return cls(channels, settings.recolours, settings.blur, settings.gaussian_noise)


class _Pane(NamedTuple):
    """The columns of `numbers_for`. Inside `render`, each has the shape (panes, 1, 1)."""

    image: Array
    start: Array
    mean: Array
    height: Array
    width: Array
    left: Array
    top: Array
    right: Array
    bottom: Array
    flip: Array
    hue: Array
    saturation: Array  # the bits of a float32, like the exposure
    exposure: Array
    blur: Array
    noise: Array
    shift_x: Array
    shift_y: Array
    cut_x: Array
    cut_y: Array


def numbers_for(choices: Choices, pool: ImagePool, sizes: np.ndarray) -> np.ndarray:
    """All that `render` needs of each pane, as one int32 array, which is one transfer."""
    panes = choices.panes
    image = np.where(panes.image < 0, panes.image[:, :1], panes.image)
    columns = (
        panes.image, pool.starts[image], pool.means[image], sizes[image], panes.margins, panes.flip,
        panes.hue, panes.scales.view(np.int32), panes.blur, panes.noise.view(np.int32), panes.shift,
        choices.cut[:, None].repeat(image.shape[1], 1),
    )  # fmt: skip
    return np.concatenate([each.reshape(*image.shape, -1) for each in columns], -1, dtype=np.int32)


@functools.partial(jax.jit, static_argnames=("look", "size"))
def render(
    look: AugmentSpec, size: Size, words: Array, numbers: Array, spared: Array | None
) -> Array:
    """The two leading axes of `numbers` and `spared` become those of the uint8 images."""
    one = functools.partial(_sample, look, size, words)
    return jax.vmap(jax.vmap(one))(numbers, spared)


def _sample(
    look: AugmentSpec, size: Size, words: Array, numbers: Array, spared: Array | None
) -> Array:
    pane, is_mosaic = _Pane(*numbers.T[..., None, None]), len(numbers) == 4
    y, x = jnp.arange(size[0])[None, :, None], jnp.arange(size[1])[None, None]

    def by_quadrant(values: Array) -> Array:
        halves = jnp.where(x < pane.cut_x[0], values[::2], values[1::2])
        return jnp.where(y < pane.cut_y[0], halves[:1], halves[1:])

    shown = (y + pane.shift_y).clip(0, size[0] - 1), (x + pane.shift_x).clip(0, size[1] - 1)
    # Each pixel of a mosaic reads only its own pane, unless a blur needs the whole pane first.
    at_once = is_mosaic and not look.blur
    pick, places = (by_quadrant, shown) if at_once else (lambda values: values, (y, x))
    planes = _cropped(words, pane, pick, places, size, look.channels)
    if look.recolours:
        planes = _recoloured(planes, pane, pick)
    if spared is not None:
        planes = _blurred(planes, pane, spared, min(look.blur, min(size) // 8))
    if look.noise:
        planes = _noisy(
            planes, pick(pane.noise), pick(places[0]) * size[1] + pick(places[1]), look.noise
        )
    if is_mosaic and not at_once:
        planes = [by_quadrant(plane[jnp.arange(4)[:, None, None], *shown]) for plane in planes]
    if len(numbers) == 2:
        planes = [jnp.where(pane.image[1] < 0, plane[:1], _mean_of_two(plane)) for plane in planes]
    return jnp.stack([plane[0].astype(jnp.uint8) for plane in planes], -1)


def _mean_of_two(plane: Array) -> Array:
    """A half rounds to even."""
    total = plane[:1] + plane[1:]
    return (total + ((total >> 1) & 1)) >> 1


def _taps(place: Array, side: int, length: Array, before: Array, after: Array) -> tuple[Array, ...]:
    """Along one axis: the two source pixels that each place blends, and the second one's weight.

    A pixel in the padding is −1.
    """
    window = length - before - after
    whole, rest = jnp.divmod((2 * place + 1) * window - side, 2 * side)
    # OpenCV rounds the position to float32 before it takes the fraction.
    position = stored(whole.astype(jnp.float32) + rest.astype(jnp.float32) / (2 * side))
    weight = jnp.rint((position - whole.astype(jnp.float32)) * _ONE).astype(jnp.int32)
    sources = ((whole + step).clip(0, window - 1) + before for step in (0, 1))
    return *(jnp.where(source < length, source, -1).clip(-1) for source in sources), weight


def _cropped(
    words: Array, pane: _Pane, pick: _Pick, places: tuple[Array, Array], size: Size, channels: int
) -> list[Array]:
    across = jnp.where(pane.flip > 0, size[1] - 1 - places[1], places[1])
    taps = (
        _taps(places[0], size[0], pane.height, pane.top, pane.bottom),
        _taps(across, size[1], pane.width, pane.left, pane.right),
    )
    (*rows, down), (*columns, right) = jax.tree.map(pick, stored(taps))
    start, width, mean = pick(pane.start), pick(pane.width), pick(pane.mean).astype(jnp.uint32)

    def word(row: Array, column: Array) -> Array:
        inside = (row >= 0) & (column >= 0)
        return jnp.where(
            inside, words_at(words, start, jnp.where(inside, row * width + column, 0)), mean
        )

    corners, planes = [[word(row, column) for column in columns] for row in rows], []
    for number in range(channels):
        upper, lower = (
            (channel(a, number) * (_ONE - right) + channel(b, number) * right) >> 4
            for a, b in corners
        )
        planes.append(((upper * (_ONE - down) >> 16) + (lower * down >> 16) + 2) >> 2)
    return planes


def _recoloured(planes: list[Array], pane: _Pane, pick: _Pick) -> list[Array]:
    def scaled(levels: Array, bits: Array) -> Array:
        factor = pick(lax.bitcast_convert_type(bits, jnp.float32))
        return jnp.rint(levels.astype(jnp.float32) * factor).clip(0, 255)

    if len(planes) == 1:
        return [scaled(planes[0], pane.exposure).astype(jnp.int32)]
    red, green, blue = planes
    value = jnp.maximum(jnp.maximum(red, green), blue)
    span = value - jnp.minimum(jnp.minimum(red, green), blue)
    saturation = (span * _looked_up(_PER_VALUE, value) + 2048) >> 12
    turn = jnp.where(value == green, blue - red + 2 * span, red - green + 4 * span)
    hue = (jnp.where(value == red, green - blue, turn) * _looked_up(_PER_SPAN, span) + 2048) >> 12
    hue = (hue + 180 * (hue < 0) + pick(pane.hue)).clip(0, 255)

    value, saturation = scaled(value, pane.exposure), scaled(saturation, pane.saturation)
    lowered = [(60 - jnp.abs((hue + first) % 180 - 60)).clip(0, 30) for first in (150, 90, 30)]
    whole, value, saturation = 255 * 30, value.astype(jnp.int32), saturation.astype(jnp.int32)
    return [lax.div(value * (whole - saturation * share), whole) for share in lowered]


def _blurred(planes: list[Array], pane: _Pane, spared: Array, strongest: int) -> list[Array]:
    """Every pane takes the widest kernel's taps, of which the outer ones may be zero."""
    reach = max(strongest, BACKGROUND_BLUR) // 2
    table = [
        np.pad(cv2.getGaussianKernel(2 * r + 1, 0).ravel(), reach - r) for r in range(reach + 1)
    ]
    weights = jnp.asarray(np.array(table, np.float32))[pane.blur[:, 0, 0] // 2].T[
        ..., None, None, None
    ]
    sharp = blurred = stored(jnp.stack(planes, 1).astype(jnp.uint8))
    for axis in (3, 2):
        length, widths = sharp.shape[axis], [(reach * (a == axis),) * 2 for a in range(4)]
        wide = stored(jnp.pad(blurred, widths, "reflect"))
        terms = (
            w * lax.slice_in_dim(wide, i, i + length, axis=axis) for i, w in enumerate(weights)
        )
        blurred = functools.reduce(jnp.add, terms)
    down, across = (
        ((spared[..., low, None] <= cells) & (cells < spared[..., low + 2, None])).astype(
            jnp.float32
        )
        for low, cells in ((1, jnp.arange(sharp.shape[2])), (0, jnp.arange(sharp.shape[3])))
    )
    in_a_box = (down.mT @ across)[:, None] > 0
    return list(
        jnp.where(in_a_box, sharp, jnp.floor(blurred + 0.5)).astype(jnp.int32).swapaxes(0, 1)
    )


def _noisy(planes: list[Array], seed: Array, pixel: Array, deviation: int) -> list[Array]:
    noisy, levels = [], noise_levels(deviation).astype(np.int32)
    for number, plane in enumerate(planes):
        draws = noise_draws(
            seed.astype(jnp.uint32), (pixel * len(planes) + number).astype(jnp.uint32)
        )
        noisy.append(jnp.minimum(plane + (seed != 0) * _looked_up(levels, draws), 255))
    return noisy


def _looked_up(table: np.ndarray, index: Array) -> Array:
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
