"""Each task's augmentation, as the two batch sources use it."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from jax import Array

from yolojax.dataset.dataset import Dataset
from yolojax.dataset.sampling import ImageSampler, SamplingPolicy
from yolojax.loader.choices import BatchPlanner, Choices
from yolojax.loader.class_choices import ClassBatchPlanner, ClassChoices
from yolojax.loader.class_device_augment import ClassAugmentSpec, class_numbers, render_classes
from yolojax.loader.device_augment import AugmentSpec, numbers_for, render
from yolojax.loader.host_augment import augment_sample, augment_samples
from yolojax.loader.image_store import ImageStore
from yolojax.loader.pool import ImagePool
from yolojax.media.images import Pixels
from yolojax.spec.network import Network

# From a row for each sample to the batch's axes, on their way to the device.
Send = Callable[[np.ndarray], Array | np.ndarray]

_PIXELS_PER_JOB = 2**16  # enough work for a thread, and little enough to stay in a core's cache


class AnyPlanner(Protocol):
    """Its choices have a `size`, the `truths`, and the `panes.image` of each sample."""

    @property
    def network(self) -> Network: ...

    @property
    def sampler(self) -> ImageSampler: ...

    def choose(self, iteration: int, slots: np.ndarray, lost: Collection[int] = ()) -> Any: ...

    def in_turn(
        self, iterations: Iterable[int], slots: np.ndarray, lost: Collection[int] = ()
    ) -> Iterator[Any]: ...


class Augmenter(Protocol):
    """Turns its planner's choices into pixels. A sample never depends on those beside it."""

    @property
    def planner(self) -> AnyPlanner: ...

    @property
    def samples_per_job(self) -> int: ...

    def on_host(
        self, choices: Any, rows: slice, sources: Mapping[int, Pixels], store: ImageStore
    ) -> np.ndarray:
        """Some samples, from their decoded images."""

    def on_device(self, choices: Any, pool: ImagePool, sizes: np.ndarray, send: Send) -> Array:
        """The whole batch, whose images are in the pool."""


@dataclass(frozen=True)
class BoxAugmenter:
    planner: BatchPlanner
    samples_per_job: int = 1

    def on_host(
        self, choices: Choices, rows: slice, sources: Mapping[int, Pixels], store: ImageStore
    ) -> np.ndarray:
        shown = [sources[image] for image in choices.panes.image[rows.start].tolist() if image >= 0]
        settings = self.planner.network.augmentation
        return augment_sample(choices, rows.start, shown, settings, store.mean)[None]

    def on_device(self, choices: Choices, pool: ImagePool, sizes: np.ndarray, send: Send) -> Array:
        network = self.planner.network
        look = AugmentSpec.of(network.augmentation, network.graph.channels)
        numbers = send(numbers_for(choices, pool, sizes))
        spared = send(choices.panes.spared) if look.blur else None
        return render(look, choices.size, pool.words, numbers, spared)


@dataclass(frozen=True)
class ClassAugmenter:
    planner: ClassBatchPlanner

    @property
    def samples_per_job(self) -> int:
        return max(1, _PIXELS_PER_JOB // math.prod(self.planner.network.batching.size))

    def on_host(
        self, choices: ClassChoices, rows: slice, sources: Mapping[int, Pixels], store: ImageStore
    ) -> np.ndarray:
        return augment_samples(choices, rows, sources, self.planner.settings)

    def on_device(
        self, choices: ClassChoices, pool: ImagePool, sizes: np.ndarray, send: Send
    ) -> Array:
        look = ClassAugmentSpec.of(self.planner.settings, self.planner.network.graph.channels)
        numbers = send(class_numbers(choices, pool, sizes))
        return render_classes(look, choices.size, pool.words, numbers)


def augmenter_of(
    network: Network, policy: SamplingPolicy, dataset: Dataset, sizes: np.ndarray, seed: int
) -> Augmenter:
    if network.cropping:
        return ClassAugmenter(ClassBatchPlanner(network, policy, dataset, sizes, seed))
    return BoxAugmenter(BatchPlanner(network, policy, dataset, sizes, seed))
