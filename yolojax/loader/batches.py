"""Where a run's batches come from: the same choices, applied on the host or on the device."""

import contextlib
import itertools
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

from yolojax.loader.augmenters import Augmenter
from yolojax.loader.image_store import ImageStore
from yolojax.loader.pool import ImagePool
from yolojax.runtime.background import map_ahead
from yolojax.runtime.devices import Machine
from yolojax.runtime.memory import off_the_heap

BATCHES_AHEAD = 2


class Batch(NamedTuple):
    """This process's share of an iteration. The leading axes are passes, and images in a pass."""

    images: np.ndarray | Array  # uint8, then height × width × channels
    truths: np.ndarray  # float32, then capacity × 5


class BatchSource(Protocol):
    """Applies each batch's random choices to the images."""

    def batches(self, iterations: range) -> Generator[Batch, None, None]:
        """Closing the result stops any work ahead."""

    @property
    def remedy(self) -> str:
        """What the user can do if the device has to wait for it."""


@dataclass(frozen=True)
class HostSource:
    """Augments with OpenCV, in threads that write straight into the batch.

    `slots` has the batch's leading axes, and gives each image's place in the whole iteration.
    """

    augmenter: Augmenter
    store: ImageStore
    slots: np.ndarray
    workers: int

    @property
    def remedy(self) -> str:
        return (
            f"try --loader device, raise --workers (now {self.workers}) or --cache,"
            " or copy the images to a local disk"
        )

    def batches(self, iterations: range) -> Generator[Batch, None, None]:
        count, jobs = -(-self.slots.size // self.augmenter.samples_per_job), self._jobs(iterations)
        filled = map_ahead(lambda job: self._fill(*job), jobs, BATCHES_AHEAD * count, self.workers)
        with contextlib.closing(filled):
            for batch in itertools.islice(filled, count - 1, None, count):
                yield Batch(*(part.reshape(*self.slots.shape, *part.shape[1:]) for part in batch))

    def _jobs(self, iterations: range) -> Iterator[tuple[np.ndarray, Any, int, slice]]:
        planner, step = self.augmenter.planner, self.augmenter.samples_per_job
        drawn = planner.in_turn(iterations, self.slots.ravel())
        for iteration, choices in zip(iterations, drawn, strict=True):
            shape = self.slots.size, *choices.size, planner.network.graph.channels
            images = off_the_heap(shape, np.dtype(np.uint8))
            for first in range(0, self.slots.size, step):
                yield images, choices, iteration, slice(first, first + step)

    def _fill(
        self, images: np.ndarray, choices: Any, iteration: int, rows: slice
    ) -> tuple[np.ndarray, np.ndarray]:
        own, places, lost = choices, rows, set[int]()
        while True:
            wanted = [image for image in own.panes.image[places].ravel().tolist() if image >= 0]
            read = self.store.read_all(wanted)
            if read.keys() == set(wanted):
                break
            lost |= set(wanted) - read.keys()
            own = self.augmenter.planner.choose(iteration, self.slots.ravel()[rows], lost)
            choices.truths[rows], places = own.truths, slice(0, len(own.truths))
        images[rows] = self.augmenter.on_host(own, places, read, self.store)
        return images, choices.truths


@dataclass(frozen=True)
class DeviceSource:
    """Augments in a jitted function. The host only draws, and decodes what the pool cannot keep."""

    augmenter: Augmenter
    store: ImageStore
    slots: np.ndarray
    machine: Machine
    pool: ImagePool

    @property
    def remedy(self) -> str:
        if self.pool.staying == len(self.store.sizes):
            return "the images are all on it, so the host is the limit: give the run a free core"
        return (
            f"raise --workers (now {self.machine.workers}) or --cache,"
            " copy the images to a local disk, or shrink them"
        )

    def batches(self, iterations: range) -> Generator[Batch, None, None]:
        machine = self.machine.local()

        def shaped(rows: np.ndarray) -> np.ndarray:
            return rows.reshape(*self.slots.shape, *rows.shape[1:])

        def send(rows: np.ndarray) -> Array | np.ndarray:
            return machine.send(shaped(rows), 1)

        with contextlib.closing(self._with_images(iterations, set())) as ready:
            for choices in ready:
                images = self.augmenter.on_device(choices, self.pool, self.store.sizes, send)
                yield Batch(images, shaped(choices.truths))

    def _with_images(self, iterations: range, lost: set[int]) -> Generator[Any, None, None]:
        """Each iteration's choices, once all of its images are in the pool."""
        planner, slots, avoided = self.augmenter.planner, self.slots.ravel(), lost | self.pool.lost
        drawn = zip(iterations, planner.in_turn(iterations, slots, avoided), strict=True)
        at_hand = planner.sampler.at_hand
        groups = (((n, own), at_hand(n, own.panes.image.ravel(), avoided)) for n, own in drawn)
        sent = self.pool.stream(groups, self.store.read, self.store.read_into)
        for (iteration, choices), unread in sent:
            if unread:
                yield from self._with_images(range(iteration, iteration + 1), lost | unread)
            else:
                yield choices
