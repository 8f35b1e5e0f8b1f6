"""Making a sample's pixels from its choices, with OpenCV. `device_augment.py` is its twin."""

import functools
from collections.abc import Callable, Mapping, Sequence

import cv2
import numpy as np

from yolojax.dataset.noise import noise_draws, noise_levels
from yolojax.loader.choices import Choices, Panes
from yolojax.loader.class_choices import ClassChoices
from yolojax.media.images import Pixels
from yolojax.spec.classifier import Cropping
from yolojax.spec.settings import Augmentation, Size

Mean = Callable[[Pixels], Sequence[float]]

_SPARSE = 6


def augment_sample(
    choices: Choices,
    row: int,
    sources: Sequence[Pixels],
    settings: Augmentation,
    mean: Callable[[int, Pixels], Sequence[float]] = lambda _, pixels: cv2.mean(pixels),
) -> Pixels:
    """Sample number `row`, from the image of each pane that it has. `mean` may remember."""
    panes = [Panes(*(part[row, t] for part in choices.panes)) for t in range(len(sources))]
    painted = [
        _pane(source, pane, choices.size, settings, functools.partial(mean, int(pane.image)))
        for source, pane in zip(sources, panes, strict=True)
    ]
    if len(painted) == 1:
        return painted[0]
    if len(painted) == 2:
        return cv2.addWeighted(painted[0], 0.5, painted[1], 0.5, 0).reshape(painted[0].shape)
    canvas, (x, y), (height, width) = np.empty_like(painted[0]), choices.cut[row], choices.size
    quadrants = (0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)
    for (left, top, right, bottom), pixels, pane in zip(quadrants, painted, panes, strict=True):
        dx, dy = pane.shift
        canvas[top:bottom, left:right] = pixels[top + dy : bottom + dy, left + dx : right + dx]
    return canvas


def _pane(source: Pixels, pane: Panes, size: Size, settings: Augmentation, mean: Mean) -> Pixels:
    pixels = crop(source, pane.margins.tolist(), size, bool(pane.flip), mean)
    if settings.recolours:
        pixels = shift_colour(pixels, int(pane.hue), *pane.scales)
    if pane.blur > 1:
        pixels = blur(pixels, int(pane.blur), pane.spared)
    return add_noise(pixels, settings.gaussian_noise, pane.noise) if pane.noise else pixels


def crop(
    source: Pixels, margins: Sequence[int], size: Size, flip: bool, mean: Mean = cv2.mean
) -> Pixels:
    """Crop, or pad with the mean colour; then resize, and mirror."""
    height, width, channels = source.shape
    left, top, right, bottom = (max(margin, 0) for margin in margins)
    pixels = source[top : height - bottom, left : width - right]
    if min(margins) < 0:
        pixels = _padded(pixels, [max(-margin, 0) for margin in margins], mean(source), size[0])
    pixels = cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_LINEAR)
    return (cv2.flip(pixels, 1) if flip else pixels).reshape(*size, channels)


def _padded(pixels: Pixels, pads: Sequence[int], colour: Sequence[float], wanted: int) -> Pixels:
    """Of a large picture, only the rows that resizing to `wanted` rows will read are filled in."""
    (left, top, right, bottom), (height, width, channels) = pads, pixels.shape
    total = top + height + bottom
    if total < _SPARSE * wanted:
        return cv2.copyMakeBorder(
            pixels, top, bottom, left, right, cv2.BORDER_CONSTANT, value=colour
        )
    canvas = np.empty((total, left + width + right, channels), np.uint8)
    fill = np.tile(np.rint(colour[:channels]).astype(np.uint8), (canvas.shape[1], 1))
    centres = ((np.arange(wanted) + 0.5) * total / wanted).astype(int)
    for row in np.add.outer(centres, (-1, 0, 1)).ravel().tolist():
        canvas[row] = fill
        if top <= row < top + height:
            canvas[row, left : left + width] = pixels[row - top]
    return canvas


def shift_colour(pixels: Pixels, hue: int, saturation: float, exposure: float) -> Pixels:
    """In 8 bits and saturating, as in Darknet: a hue pushed below 0 stays there."""
    levels = np.arange(256, dtype=np.float32)
    curves = np.stack([levels + hue, levels * saturation, levels * exposure], -1)
    table = curves.round().clip(0, 255).astype(np.uint8)
    if pixels.shape[2] == 1:
        return table[:, 2][pixels]
    shifted = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table[None])
    return cv2.cvtColor(shifted, cv2.COLOR_HSV2RGB)


def blur(pixels: Pixels, side: int, spared: np.ndarray) -> Pixels:
    blurred = cv2.GaussianBlur(pixels, (side, side), 0).reshape(pixels.shape)
    for left, top, right, bottom in spared[spared[:, 2] > 0].tolist():
        blurred[top:bottom, left:right] = pixels[top:bottom, left:right]
    return blurred


def add_noise(pixels: Pixels, deviation: int, seed: np.ndarray) -> Pixels:
    positions = np.arange(pixels.size, dtype=np.uint32).reshape(pixels.shape)
    noise = noise_levels(deviation)[noise_draws(seed, positions)]
    return cv2.add(pixels, noise).reshape(pixels.shape)


_BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def augment_samples(
    choices: ClassChoices, rows: slice, sources: Mapping[int, Pixels], settings: Cropping
) -> np.ndarray:
    """Several at once, since most of the time for a small one would go to Python.

    `sources` has the image of each pane that they have.
    """
    image, warp, colour, area = (part[rows] for part in choices.panes)
    samples, panes = np.nonzero(image >= 0)
    channels = next(iter(sources.values())).shape[2]
    painted = np.empty((len(samples), *choices.size, channels), np.uint8)
    for pixels, number, matrix in zip(
        painted, image[samples, panes].tolist(), warp[samples, panes], strict=True
    ):
        cv2.warpAffine(sources[number], matrix, choices.size[::-1], pixels, _BILINEAR)
    if settings.recolours:
        painted = _distorted(painted, colour[samples, panes])
    result = painted[panes == 0]
    for place in np.flatnonzero(panes).tolist():
        canvas, (left, top, right, bottom) = (
            result[samples[place]],
            area[samples[place], panes[place]],
        )
        if "mixup" in settings.mixes:
            canvas[...] = (canvas.astype(np.uint16) + painted[place] + 1) >> 1
        else:
            canvas[top:bottom, left:right] = painted[place, top:bottom, left:right]
    for row in np.flatnonzero(choices.blurred[rows]).tolist():
        blurred = cv2.GaussianBlur(result[row], (settings.blur_side,) * 2, 0)
        result[row] = blurred.reshape(result[row].shape)
    return result


def _distorted(images: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """In floating point, where the hue wraps round and only the result is clamped."""
    count, _, width, channels = images.shape
    values: np.ndarray = images.reshape(-1, width, channels).astype(np.float32)
    if channels == 1:
        values = values.reshape(count, -1) * colours[:, 2:]
    else:
        hue, saturation, value = planes = cv2.split(cv2.cvtColor(values, cv2.COLOR_RGB2HSV))
        hue.reshape(count, -1)[...] += 360 * (colours[:, :1] % 1)
        np.subtract(hue, 360, hue, where=hue >= 360)
        saturation.reshape(count, -1)[...] *= colours[:, 1:2]
        value.reshape(count, -1)[...] *= colours[:, 2:]
        values = cv2.cvtColor(cv2.merge(planes), cv2.COLOR_HSV2RGB)
    return cv2.convertScaleAbs(np.maximum(values, 0, out=values)).reshape(images.shape)
