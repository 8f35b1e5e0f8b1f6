"""Decoded images on the devices: as many as fit stay there, and the rest pass through.

All lie in one array of 32-bit words, a pixel to a word. The array has rows, and each image begins
at a row, so that int32 indices reach far beyond 8 GiB. They travel in parcels of three bytes to a
pixel, as they are decoded, and the device widens them.
"""

import functools
import queue
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import NamedTuple, TypeVar

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from yolojax.dataset.chunks import Track
from yolojax.diagnostics import is_device_error, is_out_of_memory
from yolojax.media.images import Pixels
from yolojax.runtime.background import map_ahead
from yolojax.runtime.devices import Machine

Group = TypeVar("Group")
Read = Callable[[int], Pixels | None]  # an image at its size in the pool, or None if it is lost
# Decodes some of the images straight into their RGB arrays, and says which. `Read` gets the others.
Shortcut = Callable[[list[int], list[Pixels]], set[int]]
# Each comes with the receipt for the last parcel that was sent from it.
_Buffers = queue.SimpleQueue[tuple[np.ndarray, Array | None]]

_SHIFT = 10
_ROW = 1 << _SHIFT  # words
_ROW_BYTES = 4 * _ROW
_USUAL_PARCEL, _MOST_IN_FLIGHT = 2**25 // (3 * _ROW), 2**29 // _ROW_BYTES  # rows
_SHARES_TRIED = 1, 1 / 2, 1 / 4, 1 / 8, 0


def words_at(words: Array, start: Array, offset: Array) -> Array:
    """Inside a jitted function: pixel number `offset` of the image that begins at row `start`."""
    return words.at[start + (offset >> _SHIFT), offset & (_ROW - 1)].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


def channel(word: Array, number: int) -> Array:
    return ((word >> 8 * number) & 255).astype(jnp.int32)


class PoolNeeds(NamedTuple):
    """The memory that a pool takes on each device. A group is what one batch uses."""

    sizes: list[list[int]]  # each image's height and width
    rows: np.ndarray  # of each image
    group: int  # rows for the largest group there can be
    parcel: int  # rows that are sent at a time

    @classmethod
    def of(cls, sizes: np.ndarray, images_per_group: int) -> "PoolNeeds":
        rows = -(-sizes.prod(1) // _ROW)
        group = int(np.sort(rows)[-images_per_group:].sum())
        return cls(sizes.tolist(), rows, group, max(int(rows.max()), min(_USUAL_PARCEL, group)))

    def parcels_ahead(self, workers: int) -> int:
        return max(2, min(2 * workers, _MOST_IN_FLIGHT // self.parcel))

    def least_bytes(self, workers: int) -> int:
        """With no image staying."""
        return (self.group + (2 + self.parcels_ahead(workers)) * self.parcel) * _ROW_BYTES

    @property
    def whole_bytes(self) -> int:
        """What it takes for every image to stay."""
        return int(self.rows.sum()) * _ROW_BYTES


class _Parcel(NamedTuple):
    images: list[int]
    words: Array | None
    means: list[int | None]  # None for an image that could not be read


class ImagePool:
    """`starts` and `means` give each image's first row and its mean colour, while it is there."""

    def __init__(self, machine: Machine, needs: PoolNeeds, staying_bytes: int) -> None:
        self._machine, self._needs, rows = machine.local(), needs, needs.rows
        self._allocate(min(staying_bytes, needs.whole_bytes))
        self.starts, self.means = np.zeros(len(rows), np.int32), np.zeros(len(rows), np.int32)
        self.lost: set[int] = set()  # those that should stay, but could not be read
        self._passing, self._unread = set[int](), set[int]()  # the others that were sent last
        self._known_means: dict[int, int] = {}

    def _allocate(self, wanted_bytes: int) -> None:
        """Fewer images stay if the device refuses so large an array."""
        needs, rows = self._needs, self._needs.rows
        for size in dict.fromkeys(int(wanted_bytes * share) for share in _SHARES_TRIED):
            self.staying = int(np.searchsorted(rows.cumsum(), size // _ROW_BYTES, "right"))
            self._passing_start = int(rows[: self.staying].sum())
            length = self._passing_start + needs.group * (self.staying < len(rows)) + needs.parcel
            try:
                self.words = _blank(self._machine, length)
                return
            except Exception as error:
                if not (is_out_of_memory(error) or is_device_error(error)):
                    raise
        raise MemoryError("the device has no room for one batch's images")

    def fill(self, read: Read, track: Track, shortcut: Shortcut | None = None) -> None:
        """Decode and send the images that stay."""
        parcels, row = self._parcels(list(range(self.staying))), 0
        numbers = track(range(len(parcels)), "Loading the images")
        send = functools.partial(self._send, read, shortcut, self._buffers())
        for parcel in self._ahead(lambda number: send(parcels[number]), numbers):
            row = self._place(parcel, row, self.lost)
            self.words.block_until_ready()  # or parcels could pile up on the device

    def stream(
        self,
        groups: Iterable[tuple[Group, np.ndarray]],
        read: Read,
        shortcut: Shortcut | None = None,
    ) -> Generator[tuple[Group, set[int]], None, None]:
        """Each group once its images are in `words`, with those of them that could not be read.

        They stay there until a group needs another. Later groups are decoded meanwhile.
        """
        if self.staying == len(self.starts):
            yield from ((group, self._lost_among(images)) for group, images in groups)
            return

        def jobs() -> Iterator[tuple[list[int], tuple[Group, np.ndarray] | None]]:
            coming = self._passing - self._unread
            for group, images in groups:
                parcels = []
                passing = self._passing_among(images)
                if not coming.issuperset(passing):
                    parcels, coming = self._parcels(passing), set(passing)
                yield from ((parcel, None) for parcel in parcels[:-1])
                yield next(reversed(parcels), []), (group, images)

        row = self._passing_start
        send = functools.partial(self._send, read, shortcut, self._buffers())
        for parcel, ending in self._ahead(lambda job: (send(job[0]), job[1]), jobs()):
            row = self._pass(parcel, row)
            if ending:
                group, images = ending
                # The caller may have streamed other images in between.
                passing = self._passing_among(images)
                if not self._passing.issuperset(passing):
                    for each in self._parcels(passing):
                        row = self._pass(send(each), row)
                yield group, self._unread.intersection(passing) | self._lost_among(images)
                row = self._passing_start

    def _passing_among(self, images: np.ndarray) -> list[int]:
        return np.unique(images[images >= self.staying]).tolist()

    def _pass(self, parcel: _Parcel, row: int) -> int:
        if parcel.images and row == self._passing_start:
            self._passing, self._unread = set(), set()
        self._passing.update(parcel.images)
        return self._place(parcel, row, self._unread)

    def _lost_among(self, images: np.ndarray) -> set[int]:
        return self.lost.intersection(images.tolist()) if self.lost else set()

    def _ahead(self, work: Callable[..., Group], jobs: Iterable[object]) -> Iterator[Group]:
        workers = self._machine.workers
        return map_ahead(work, jobs, self._needs.parcels_ahead(workers), workers)

    def _parcels(self, images: list[int]) -> list[list[int]]:
        parcels: list[list[int]] = []
        room = 0
        for image, rows in zip(images, self._needs.rows[images].tolist(), strict=True):
            if rows > room:
                parcels.append([])
                room = self._needs.parcel
            parcels[-1].append(image)
            room -= rows
        return parcels

    def _buffers(self) -> _Buffers:
        """Two for each worker, so that it decodes into one while the other waits behind a step."""
        buffers: _Buffers = queue.SimpleQueue()
        for _ in range(self._needs.parcels_ahead(self._machine.workers)):
            buffers.put((np.empty((self._needs.parcel, 3 * _ROW), np.uint8), None))
        return buffers

    def _send(
        self, read: Read, shortcut: Shortcut | None, buffers: _Buffers, images: list[int]
    ) -> _Parcel:
        """Runs in a worker. Every long call releases the GIL."""
        if not images:
            return _Parcel([], None, [])
        buffer, receipt = buffers.get()
        try:
            if receipt is not None:
                receipt.block_until_ready()
            used, means = self._decode(images, buffer, read, shortcut)
            words, receipt = _sender(self._machine.replicated)(used)
            return _Parcel(images, words, means)
        finally:
            buffers.put((buffer, receipt))

    def _decode(
        self, images: list[int], buffer: np.ndarray, read: Read, shortcut: Shortcut | None
    ) -> tuple[np.ndarray, list[int | None]]:
        """The part of the buffer to send, and the images' means."""
        offset, places, means = 0, list[Pixels](), list[int | None]()
        for image, rows in zip(images, self._needs.rows[images].tolist(), strict=True):
            places.append(np.ndarray((*self._needs.sizes[image], 3), np.uint8, buffer, offset))
            offset += rows * 3 * _ROW
        done = shortcut(images, places) if shortcut else set()
        for image, place in zip(images, places, strict=True):
            if image not in done and (pixels := read(image)) is not None:
                place[...] = pixels
                done.add(image)
            means.append(self._mean(image, place) if image in done else None)
        half = buffer[: len(buffer) // 2]  # each length is compiled once
        return (half if offset <= half.nbytes else buffer), means

    def _mean(self, image: int, pixels: Pixels) -> int:
        """The mean colour, as a word."""
        if image not in self._known_means:
            red, green, blue, *_ = cv2.mean(pixels)
            self._known_means[image] = round(red) | round(green) << 8 | round(blue) << 16
        return self._known_means[image]

    def _place(self, parcel: _Parcel, row: int, lost: set[int]) -> int:
        """Queue the parcel's copy to `row`, behind the work that reads what is there now."""
        if parcel.words is not None:
            self.words = _overwritten(self.words, parcel.words, np.int32(row))
        starts = np.cumsum([row, *self._needs.rows[parcel.images]])
        self.starts[parcel.images] = starts[:-1]
        self.means[parcel.images] = [mean or 0 for mean in parcel.means]
        lost.update(i for i, mean in zip(parcel.images, parcel.means, strict=True) if mean is None)
        return int(starts[-1])


def _blank(machine: Machine, rows: int) -> Array:
    with jax.default_device(machine.devices[0]):  # or JAX would make it on its first
        return jnp.zeros((rows, _ROW), jnp.uint32, device=machine.replicated).block_until_ready()


@functools.cache
def _sender(sharding: jax.sharding.Sharding) -> Callable[[np.ndarray], tuple[Array, Array]]:
    """Calling it transfers a parcel, with far less Python than `jax.device_put` takes.

    It also gives a receipt: one byte, which is ready once the host's buffer may be used again.
    """

    def widened(parcel: Array) -> tuple[Array, Array]:
        planes = (lax.slice_in_dim(parcel, first, None, 3, 1) for first in range(3))
        red, green, blue = (plane.astype(jnp.uint32) for plane in planes)
        return red | green << 8 | blue << 16, parcel[0, 0]

    return jax.jit(widened, in_shardings=sharding)


@functools.partial(jax.jit, donate_argnums=0)
def _overwritten(words: Array, parcel: Array, row: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(words, parcel, row, 0)
