"""The compiled network, as a predictor's engine."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.stages import Compiled

from yolojax.display.listener import Listener
from yolojax.inference.feeds import filled
from yolojax.runtime import compiling
from yolojax.runtime.compilations import Compilation
from yolojax.runtime.devices import Machine
from yolojax.spec.hyper import Hyper
from yolojax.spec.network import Network
from yolojax.steps import Variables, as_arrays, eval_step, on_device, shortlist, validation_step

LARGEST_BATCH = 8
SHORTLISTED = 512  # slots of each input; a trained network seldom has more above the threshold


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

    @property
    def workers(self) -> int:
        return self.machine.workers

    def prepare(self) -> None:
        _ = self.step

    def launch(
        self, images: Array | np.ndarray, targets: list[np.ndarray], threshold: float
    ) -> _Outputs:
        """Returns at once."""
        if isinstance(images, np.ndarray):
            images = self.machine.local().scatter(images, 0)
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
        label, alone = "Compiling the network", self.machine.can_stop_alone
        return compiling.warmed_up(
            self.machine, lambda: self.compilation().result(self.listener, label, stoppable=alone)
        )

    @functools.cached_property
    def _arrays(self) -> tuple[Variables, Hyper]:
        machine = self.machine.local()
        with jax.default_device(machine.devices[0]):
            return machine.replicate((self.variables, on_device(self.network.hyper)))


def forward_of(
    network: Network, variables: Variables, machine: Machine, batched: bool, listener: Listener
) -> Forward:
    """Unless it is `batched`, a predictor answers for each image before it asks for the next."""
    if not batched:
        machine = replace(machine, devices=machine.devices[:1])
    batch = batch_size(network) if batched else 1
    return Forward(network, variables, batch, machine, listener=listener)
