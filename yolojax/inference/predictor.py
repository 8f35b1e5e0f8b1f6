"""Running a trained network over images: a feed gives the inputs, and a task reads the outputs."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array
from jax.stages import Compiled

from yolojax.data.images import Pixels
from yolojax.display.listener import Listener
from yolojax.inference.feeds import Feed, HostFeed, Piece, filled
from yolojax.inference.tasks import Task, task_of
from yolojax.inference.views import View, view_of
from yolojax.runtime import compiling
from yolojax.runtime.compilations import Compilation
from yolojax.runtime.devices import Machine
from yolojax.runtime.pipeline import map_ahead
from yolojax.scoring.nms import Detections
from yolojax.spec.hyper import Hyper
from yolojax.spec.network import Network
from yolojax.spec.settings import Size
from yolojax.steps import Variables, as_arrays, eval_step, on_device, shortlist, validation_step

Item = TypeVar("Item")

LARGEST_BATCH = 8
SHORTLISTED = 512  # slots of each input; a trained network seldom has more above the threshold
_MOST_READERS = 4  # NMS is many short NumPy calls, so more threads would only queue for the GIL


def batch_size(network: Network, largest: int = LARGEST_BATCH) -> int:
    """`largest` inputs of up to 416×416, and fewer of a larger size."""
    return max(1, min(largest, largest * 416 * 416 // math.prod(network.batching.size)))


class _Outputs(NamedTuple):
    """A batch's results, which may still be on their way."""

    whole: tuple[Array, ...]  # boxes, scores and perhaps the terms of the validation loss
    short: tuple[Array, ...]  # what `shortlist` made of the first two, if anything

    def row(self, number: int) -> list[np.ndarray]:
        """The whole boxes and scores are fetched only if the shortlist could not hold them."""
        if self.short and (count := np.asarray(self.short[2])[number]) <= self.short[0].shape[1]:
            short = [np.asarray(part)[number, :count] for part in self.short[:2]]
            return short + [np.asarray(part)[number] for part in self.whole[2:]]
        return [np.asarray(part)[number] for part in self.whole]


@dataclass(frozen=True)
class Forward:
    """The compiled network. Each of this process's devices takes `batch` inputs at a time.

    With a `capacity`, each image comes with so many rows of targets, for the validation loss.
    """

    network: Network
    variables: Variables
    batch: int
    machine: Machine
    capacity: int | None = None
    listener: Listener = field(default_factory=Listener)

    @property
    def count(self) -> int:
        return self.batch * len(self.machine.local().devices)

    def launch(self, images: Array, targets: list[np.ndarray], threshold: float) -> _Outputs:
        """Returns at once."""
        extra = [self.machine.local().scatter(filled(targets, self.count), 0)] if targets else []
        whole = self.step(*self._arrays, images, *extra)
        if self.machine.loader == "host" and self.machine.on_cpu:  # there is nothing to transfer
            return _Outputs(whole, ())
        short = shortlist(*whole[:2], np.float32(threshold), min(SHORTLISTED, whole[0].shape[1]))
        for part in (*short, *whole[2:]):
            part.copy_to_host_async()
        return _Outputs(whole, short)

    def compilation(self) -> Compilation:
        """For this alone, `variables` may be descriptions of arrays."""
        network, machine = self.network, self.machine.local()
        shapes = [(*network.batching.size, network.graph.channels)]
        inputs = (
            jax.ShapeDtypeStruct((self.count, *shape), np.float32, sharding=machine.split(0))
            for shape in ([*shapes, (self.capacity, 5)] if self.capacity else shapes)
        )
        arrays = compiling.described((self.variables, as_arrays(network.hyper)), machine.replicated)
        function = validation_step if self.capacity else eval_step
        return compiling.begin(machine, function, machine.model(network.graph), *arrays, *inputs)

    @functools.cached_property
    def step(self) -> Compiled:
        alone = self.machine.can_stop_alone
        return self.compilation().result(self.listener, "Compiling the network", stoppable=alone)

    @functools.cached_property
    def _arrays(self) -> tuple[Variables, Hyper]:
        machine = self.machine.local()
        with jax.default_device(machine.devices[0]):
            return machine.replicate((self.variables, on_device(self.network.hyper)))


class Prediction(NamedTuple, Generic[Item]):
    """`terms` has the validation loss's terms for each window, if targets were given."""

    item: Item
    size: Size
    found: Detections
    terms: list[np.ndarray]


@dataclass(frozen=True)
class Predictor:
    forward: Forward
    view: View
    task: Task

    def host_feed(self, load: Callable[[Item], Pixels | None]) -> Feed[Item]:
        return HostFeed(load, self.view, self.forward.network.graph.channels, self.forward.machine)

    def predict(
        self,
        feed: Feed[Item],
        items: Iterable[Item],
        targets: Callable[[Piece[Item]], np.ndarray] | None = None,
    ) -> Iterator[Prediction[Item]]:
        """For each item that loads, in order. Boxes are in fractions of the image.

        Threads read one batch's outputs, which means NMS, while the device works on the next.
        """
        forward, count = self.forward, self.forward.count
        least = self.view.least_score(threshold := self.task.threshold)
        _ = forward.step  # compile before the first item is asked for, which may start a clock

        def launched() -> Iterator[tuple[Piece[Item], _Outputs, int]]:
            for pieces, images in feed.batches(items, count):
                rows = list(map(targets, pieces)) if targets else []
                outputs = forward.launch(images, rows, least)
                yield from ((piece, outputs, row) for row, piece in enumerate(pieces))

        def read(
            job: tuple[Piece[Item], _Outputs, int],
        ) -> tuple[Piece[Item], Detections, list[np.ndarray]]:
            piece, outputs, row = job
            own = outputs.row(row)
            return piece, self.task.result(own, piece.window, least), own[2:]

        results, terms = list[Detections](), list[np.ndarray]()
        readers = min(forward.machine.workers, _MOST_READERS)
        for piece, result, own_terms in map_ahead(
            read, launched(), 0 if count == 1 else count, readers
        ):
            if piece.place != len(results):  # a new image, or one that was lost half-way
                results, terms = [], []
            if piece.place == len(results):
                # Beside tiles, the whole picture is there only for its large objects.
                terms += own_terms if piece.window.region or not results else []
                results.append(result)
            if len(results) == piece.total:
                found = self.view.merge(piece.size, results, threshold)
                yield Prediction(piece.item, piece.size, found, terms)
                results, terms = [], []


def forward_of(
    network: Network, variables: Variables, machine: Machine, batched: bool, listener: Listener
) -> Forward:
    """Unless it is `batched`, a predictor answers for each image before it asks for the next."""
    if not batched:
        machine = replace(machine, devices=machine.devices[:1])
    batch = batch_size(network) if batched else 1
    return Forward(network, variables, batch, machine, listener=listener)


def detector(
    network: Network, forward: Forward, threshold: float, most_overlap: float
) -> Predictor:
    """`network` may differ from that of `forward` in its tiling."""
    view, task = view_of(network, most_overlap), task_of(network, threshold, most_overlap)
    return Predictor(forward, view, task)
