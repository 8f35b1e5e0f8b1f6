"""Decoding a scanned image in a loader's thread, with almost no Python.

Pillow holds the GIL while it parses a header and copies the pixels, which caps all threads together
at a few thousand images a second. OpenCV lets go of it for the whole decoding.
"""

import itertools
import os
from collections.abc import Mapping

import cv2
import numpy as np

from yolojax.media.images import ImageFacts, Pixels, read_image
from yolojax.spec.settings import Size

_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_RGB = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
# A JPEG can be decoded at a half, a quarter or an eighth of its size, in less time than at full.
_REDUCED = {
    8: _RGB | cv2.IMREAD_REDUCED_GRAYSCALE_8,
    4: _RGB | cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: _RGB | cv2.IMREAD_REDUCED_GRAYSCALE_2,
}
_UNTOUCHED = bytes([3, 251, 167])  # any rare colour; an image that begins with it is decoded twice
_FILLER = bytes([128] * 3)  # what a JPEG ends in if reading it fails half-way
# By EXIF orientation: OpenCV's code for the flip, which follows the transposing of 5 to 8.
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


def decode(path: str, facts: ImageFacts, size: Size, channels: int, exif: bool) -> Pixels:
    """At `size`, even if the file has been replaced by one of another size since the scan."""
    pixels = _by_opencv(path, facts, size) if facts.plain_bytes else None
    pixels = read_image(path, 3, exif) if pixels is None else pixels
    if pixels.shape[:2] != size:
        pixels = cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA)
    return pixels if channels == 3 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]


def decode_into(jobs: Mapping[int, tuple[str, ImageFacts, Pixels]]) -> set[int]:
    """Fill the RGB arrays of those images that need nothing but decoding, and give their keys.

    No Python runs between two images. It would run slowly, since decoding empties the caches.
    """
    ready = {key: (path, to) for key, (path, facts, to) in jobs.items() if _fits(path, facts, to)}
    paths, arrays = [path for path, _ in ready.values()], [to for _, to in ready.values()]
    # If OpenCV cannot read a header, it returns the array as it was, and reports no failure.
    beginnings = [array.data.cast("B")[:3] for array in arrays]
    for beginning in beginnings:
        beginning[:] = _UNTOUCHED
    try:
        results = list(map(cv2.imread, paths, arrays, itertools.repeat(_RGB)))
    except cv2.error:  # one of them has another size now
        return set()
    outcomes = zip(ready, results, arrays, beginnings, strict=True)
    return {
        key
        for key, result, to, first in outcomes
        if result is to and first != _UNTOUCHED and to.data.cast("B")[-3:] != _FILLER
    }


def _fits(path: str, facts: ImageFacts, array: Pixels) -> bool:
    if not facts.plain_bytes or facts.orientation != 1 or facts.size != array.shape[:2]:
        return False
    try:
        # OpenCV cannot open a name that is not text, nor on Windows one that is not ASCII.
        name = path.encode("ascii" if os.name == "nt" else "utf-8")
        return os.stat(name).st_size == facts.plain_bytes
    except (OSError, UnicodeError):
        return False


def _by_opencv(path: str, facts: ImageFacts, size: Size) -> Pixels | None:
    """None if the file is not as it was. OpenCV would fill a cut-off JPEG with grey, in silence."""
    try:
        file = os.open(path, _READING)  # `open` makes objects, and system calls under the GIL
        try:
            content = os.read(file, facts.plain_bytes + 1)
        finally:
            os.close(file)
    except OSError:
        return None
    if len(content) != facts.plain_bytes:
        return None
    flags = _RGB
    if size != facts.size and content.startswith(b"\xff\xd8"):
        fitting = (flag for by, flag in _REDUCED.items() if -(-facts.size[0] // by) >= size[0])
        flags = next(fitting, flags)
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        return None
    if pixels is None:
        return None
    pixels = cv2.transpose(pixels) if facts.orientation >= 5 else pixels
    return cv2.flip(pixels, _FLIPS[facts.orientation]) if facts.orientation in _FLIPS else pixels
