"""A training set's images by number: the size that each is held at, and reading it."""

import functools
import os
import threading
import time
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import Diagnostic, Location, refusal
from yolojax.media.fast_decoding import decode, decode_into
from yolojax.media.images import ImageError, ImageFacts, Pixels
from yolojax.spec.network import Network
from yolojax.spec.settings import Size

RETRY_DELAYS = (0.1, 0.4)
MOST_RETRIED = 20  # past so many lost images the drive is gone, and waiting only delays the save
# With yolov4-tiny's jitter and zoom, under 1% of the crops keep less of a side than this.
SMALLEST_USUAL_CROP = 1 / 3
LARGEST_WHOLE_IMAGE = 2_500_000  # pixels; Full HD is never reduced


def held_sizes(network: Network, dataset: Dataset) -> np.ndarray:
    """Each image's height and width. Large ones are halved while a close crop fills the input.

    It follows from the cfg alone, so that neither the loader nor the memory changes a result.
    """
    sampling, sizes = network.sampling, np.array([each.size for each in dataset.facts])
    crop = max(1 / max(sampling.resize, 1) - 2 * sampling.jitter, SMALLEST_USUAL_CROP)
    windows = np.minimum(sizes, network.tiling.size or sizes)
    spare = (windows * crop / network.multi_scale.largest).min(1, keepdims=True)
    cropping = network.cropping
    if cropping:
        closest = cropping.sides(network.batching.width)[1]
        spare = sizes.min(1, keepdims=True) / closest / max(cropping.aspect, 1 / cropping.aspect)
    large = sizes.prod(1, keepdims=True) > LARGEST_WHOLE_IMAGE
    return -(-sizes // 2 ** (large * np.log2(spare.clip(1)).astype(int)))


class _Place:
    def __init__(self, _: int) -> None:
        self.lock = threading.Lock()
        self.pixels: Pixels | None = None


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
        pixels = self.kept(path, size)
        if pixels is not None:
            return pixels
        stamp = _stamp(path)
        pixels = decode(path, facts, size, self._channels, self._exif)
        pixels.flags.writeable = False
        with self._lock:
            stale = self._images.pop(path, None)
            if stale:
                self.used -= stale[1].nbytes
            if self.used + pixels.nbytes <= self.budget:
                self._images[path] = stamp, pixels
                self.used += pixels.nbytes
        return pixels


class ImageStore:
    """An image that has become unreadable is retried, and then reported to `warn`.

    The `recent` images last read are kept whatever the cache's budget, and decoded only once.
    """

    def __init__(
        self,
        dataset: Dataset,
        sizes: np.ndarray,
        cache: ImageCache,
        warn: Callable[[Diagnostic], None],
        most_lost_percent: float,
        recent: int = 0,
    ) -> None:
        self.dataset, self.sizes, self.cache = dataset, sizes, cache
        self._warn, self._most_lost_percent = warn, most_lost_percent
        self._lost: set[int] = set()
        self._lock = threading.Lock()
        self._place_of = functools.lru_cache(maxsize=recent)(_Place)
        self._means: dict[int, Sequence[float]] = {}

    def read(self, index: int) -> Pixels | None:
        """None if it is lost. Raises an `InputError` once too many are."""
        with self._lock:
            place = self._place_of(index)
        with place.lock:
            if place.pixels is None:
                place.pixels = self._read(index)
            return place.pixels

    def read_all(self, indices: list[int]) -> dict[int, Pixels]:
        """Those that are not lost. Finding one in the cache takes less time than `read` would."""
        paths, found = self.dataset.images, {}
        for index, size in zip(indices, self.sizes[indices].tolist(), strict=True):
            pixels = self.cache.kept(paths[index], tuple(size))
            pixels = self.read(index) if pixels is None else pixels
            if pixels is not None:
                found[index] = pixels
        return found

    def mean(self, index: int, pixels: Pixels) -> Sequence[float]:
        """An image's mean colour, which is worked out once."""
        if index not in self._means:
            self._means[index] = cv2.mean(pixels)
        return self._means[index]

    def _read(self, index: int) -> Pixels | None:
        height, width = self.sizes[index].tolist()
        delays = () if index in self._lost or len(self._lost) >= MOST_RETRIED else RETRY_DELAYS
        for delay in (*delays, None):
            try:
                path, facts = self.dataset.images[index], self.dataset.facts[index]
                pixels = self.cache.read(path, facts, (height, width))
            except ImageError as error:
                if delay is None:
                    self._lose(index, error)
                else:
                    time.sleep(delay)
            else:
                self._lost.discard(index)
                return pixels
        return None

    def read_into(self, indices: list[int], arrays: list[Pixels]) -> set[int]:
        """A quicker way for several images, which gives those that it has worked for."""
        paths, facts = self.dataset.images, self.dataset.facts
        return decode_into({
            index: (paths[index], facts[index], array)
            for index, array in zip(indices, arrays, strict=True)
            if index not in self._lost and self.cache.leaves_alone(paths[index], facts[index].size)
        })  # fmt: skip

    def _lose(self, index: int, error: ImageError) -> None:
        path, total = self.dataset.images[index], len(self.dataset)
        with self._lock:
            if index not in self._lost and len(self._lost) < MOST_RETRIED:
                problem = f"the image {error} now, and is skipped"
                self._warn(Diagnostic(Location(path), problem, "check the drive", "warning"))
            self._lost.add(index)
            lost = len(self._lost)
        if 100 * lost > self._most_lost_percent * total or lost == total:
            problem = f"{lost} of {total} images have become unreadable ({path} {error})"
            raise refusal(self.dataset.source, problem, "restore them or reconnect the drive")


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
