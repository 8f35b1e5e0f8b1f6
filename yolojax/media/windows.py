"""One input of the network: which part of an image it shows, and how that is resized."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float32

from yolojax.media.images import Pixels
from yolojax.spec.settings import Size


class Window(NamedTuple):
    """An image, resized to `inner` and centred on grey of `size`.

    The image is a tile of a picture if there is a `region`: its left, top, right and bottom there.
    If it `fills` the input, it is cut off where it is too large, and repeats its edge for the grey.
    """

    size: Size
    inner: Size
    region: tuple[int, int, int, int] | None = None
    fills: bool = False

    def edges(self, source: Size) -> tuple[int, int, int, int]:
        return self.region or (0, 0, source[1], source[0])

    def cut(self, pixels: Pixels) -> Float32[np.ndarray, "rows columns channels"]:
        """The input's values, from 0 to 1."""
        left, top, right, bottom = self.edges((pixels.shape[0], pixels.shape[1]))
        pixels = pixels[top:bottom, left:right]
        (height, width), (top, left) = self.inner, self.corner
        down, across, channels = np.arange(height), np.arange(width), pixels.shape[2]
        if self.fills:
            down, across = np.arange(self.size[0]) - top, np.arange(self.size[1]) - left
        rows = _interpolate(pixels, height, down, 0).reshape(len(down), -1)
        resized = _interpolate(rows, width, across, 1, channels).reshape(len(down), -1, channels)
        resized /= 255
        if resized.shape[:2] == self.size:
            return resized
        canvas = np.full((*self.size, channels), 0.5, np.float32)
        canvas[top : top + height, left : left + width] = resized
        return canvas

    @property
    def corner(self) -> tuple[int, int]:
        """The input's row and column where the image begins, which may lie outside it."""
        return int((self.size[0] - self.inner[0]) / 2), int((self.size[1] - self.inner[1]) / 2)

    def to_image(self, boxes: np.ndarray) -> np.ndarray:
        """From fractions of the network's input to fractions of the image.

        Like Darknet, this uses the exact half margin, though `corner` rounds it down.
        """
        share = self._share
        with np.errstate(over="ignore"):
            return np.hstack([(boxes[:, :2] - (1 - share) / 2) / share, boxes[:, 2:] / share])

    def to_network(self, boxes: np.ndarray) -> np.ndarray:
        """The inverse of `to_image`."""
        share = self._share
        return np.hstack([boxes[:, :2] * share + (1 - share) / 2, boxes[:, 2:] * share])

    @property
    def _share(self) -> np.ndarray:
        return (np.array(self.inner) / self.size)[::-1].astype(np.float32)


def interpolation_step(length: int, count: int) -> np.float32:
    """How far apart, in source pixels, `count` samples lie when their ends are the source's."""
    return np.float32((length - 1) / max(count - 1, 1))


def _interpolate(
    values: np.ndarray, count: int, cells: np.ndarray, axis: int, run: int = 1
) -> np.ndarray:
    """Bilinear with aligned corners and no antialiasing: Darknet's own, unlike OpenCV's.

    It gives these `cells` of the `count`. A pixel has `run` values along the axis, since an axis of
    channels would make NumPy's loops short.
    """
    last = values.shape[axis] // run - 1
    places = cells.clip(0, count - 1).astype(np.float32) * interpolation_step(last + 1, count)
    below = np.minimum(places.astype(int), last)
    weight = (places - below.astype(np.float32)).repeat(run)
    weight = weight.reshape(-1, *[1] * (values.ndim - axis - 1))

    def taken(pixels: np.ndarray) -> np.ndarray:
        indices = (pixels[:, None] * run + np.arange(run)).ravel()
        if axis == 0:  # `take` would first copy the whole of a tile
            return values[indices].astype(np.float32)
        return values.take(indices, axis, mode="clip")

    first, second = taken(below), taken(np.minimum(below + 1, last))
    first *= 1 - weight
    second *= weight
    first += second
    return first
