"""Making a classifier's samples with OpenCV. `training/class_rendering.py` is its twin."""

from collections.abc import Mapping

import cv2
import numpy as np

from yolojax.data.class_choices import ClassChoices
from yolojax.data.images import Pixels
from yolojax.spec.classifier import Cropping

_BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def paint_samples(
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
