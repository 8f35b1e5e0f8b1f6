"""Each task's augmentation, as the two batch sources use it."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from jax import Array

from yolojax.data.augment import paint
from yolojax.data.choices import Choices, Chooser
from yolojax.data.class_augment import paint_samples
from yolojax.data.class_choices import ClassChoices, ClassChooser
from yolojax.data.dataset import Dataset
from yolojax.data.images import Pixels
from yolojax.data.library import Library
from yolojax.data.scenes import Curriculum, Stage
from yolojax.runtime.pool import ImagePool
from yolojax.spec.network import Network
from yolojax.training.class_rendering import ClassLook, class_numbers, render_classes
from yolojax.training.rendering import Look, numbers_for, render

# From a row for each sample to the batch's axes, on their way to the device.
Send = Callable[[np.ndarray], Array | np.ndarray]

_PIXELS_PER_JOB = 2**16  # enough work for a thread, and little enough to stay in a core's cache


class AnyChooser(Protocol):
    """Its choices have a `size`, the `truths`, and the `panes.image` of each sample."""

    @property
    def network(self) -> Network: ...

    @property
    def stage(self) -> Stage: ...

    def choose(self, iteration: int, slots: np.ndarray, lost: Collection[int] = ()) -> Any: ...

    def in_turn(
        self, iterations: Iterable[int], slots: np.ndarray, lost: Collection[int] = ()
    ) -> Iterator[Any]: ...


class Painter(Protocol):
    """Turns its chooser's choices into pixels. A sample never depends on those beside it."""

    @property
    def chooser(self) -> AnyChooser: ...

    @property
    def samples_per_job(self) -> int: ...

    def on_host(
        self, choices: Any, rows: slice, sources: Mapping[int, Pixels], library: Library
    ) -> np.ndarray:
        """Some samples, from their decoded images."""

    def on_device(self, choices: Any, pool: ImagePool, sizes: np.ndarray, send: Send) -> Array:
        """The whole batch, whose images are in the pool."""


@dataclass(frozen=True)
class BoxPainter:
    chooser: Chooser
    samples_per_job: int = 1

    def on_host(
        self, choices: Choices, rows: slice, sources: Mapping[int, Pixels], library: Library
    ) -> np.ndarray:
        shown = [sources[image] for image in choices.panes.image[rows.start].tolist() if image >= 0]
        settings = self.chooser.network.augmentation
        return paint(choices, rows.start, shown, settings, library.mean)[None]

    def on_device(self, choices: Choices, pool: ImagePool, sizes: np.ndarray, send: Send) -> Array:
        network = self.chooser.network
        look = Look.of(network.augmentation, network.graph.channels)
        numbers = send(numbers_for(choices, pool, sizes))
        spared = send(choices.panes.spared) if look.blur else None
        return render(look, choices.size, pool.words, numbers, spared)


@dataclass(frozen=True)
class ClassPainter:
    chooser: ClassChooser

    @property
    def samples_per_job(self) -> int:
        return max(1, _PIXELS_PER_JOB // math.prod(self.chooser.network.batching.size))

    def on_host(
        self, choices: ClassChoices, rows: slice, sources: Mapping[int, Pixels], library: Library
    ) -> np.ndarray:
        return paint_samples(choices, rows, sources, self.chooser.settings)

    def on_device(
        self, choices: ClassChoices, pool: ImagePool, sizes: np.ndarray, send: Send
    ) -> Array:
        look = ClassLook.of(self.chooser.settings, self.chooser.network.graph.channels)
        numbers = send(class_numbers(choices, pool, sizes))
        return render_classes(look, choices.size, pool.words, numbers)


def painter_of(
    network: Network, curriculum: Curriculum, dataset: Dataset, sizes: np.ndarray, seed: int
) -> Painter:
    if network.cropping:
        return ClassPainter(ClassChooser(network, curriculum, dataset, sizes, seed))
    return BoxPainter(Chooser(network, curriculum, dataset, sizes, seed))
