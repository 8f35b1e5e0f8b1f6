"""Decoded images, kept in memory within a budget."""

import os
import threading

from yolojax.data.images import ImageFacts, Pixels
from yolojax.data.quick_decoding import decode
from yolojax.spec.settings import Size


class ImageCache:
    """Fills up and then stays as it is: images are drawn uniformly, so evicting gains nothing.

    A file that has changed or gone is read again, so the budget never changes a result.
    """

    def __init__(self, budget: int, channels: int, exif: bool) -> None:
        self.budget, self.used = budget, 0
        self._channels, self._exif = channels, exif
        self._images: dict[str, tuple[object, Pixels]] = {}
        self._lock = threading.Lock()

    def leaves_alone(self, path: str, size: Size) -> bool:
        """Whether `read` would give the image in RGB, and neither find it here nor keep it."""
        is_full = self.used + 3 * size[0] * size[1] > self.budget
        return is_full and self._channels == 3 and path not in self._images

    def kept(self, path: str, size: Size) -> Pixels | None:
        kept = self._images.get(path)
        return kept[1] if kept and kept[0] == _stamp(path) and kept[1].shape[:2] == size else None

    def read(self, path: str, facts: ImageFacts, size: Size) -> Pixels:
        """A result that may be shared is read-only."""
        if not self.budget:
            return decode(path, facts, size, self._channels, self._exif)
        if (pixels := self.kept(path, size)) is not None:
            return pixels
        stamp = _stamp(path)
        pixels = decode(path, facts, size, self._channels, self._exif)
        pixels.flags.writeable = False
        with self._lock:
            if stale := self._images.pop(path, None):
                self.used -= stale[1].nbytes
            if self.used + pixels.nbytes <= self.budget:
                self._images[path] = stamp, pixels
                self.used += pixels.nbytes
        return pixels


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
