"""Scoring a network's weights on a list of images."""

import functools
import io
import math
from dataclasses import dataclass, replace

import numpy as np

from yolojax.inference.evaluator import Evaluator, Targets
from yolojax.inference.feeds import Feed, Piece
from yolojax.inference.forward import Forward, batch_size
from yolojax.inference.pool_feed import PoolFeed
from yolojax.inference.predictor import Predictor
from yolojax.loader.pool import ImagePool, PoolNeeds
from yolojax.metrics.accumulator import Tables
from yolojax.metrics.accuracy import AnyScore
from yolojax.recipes import recipe_of
from yolojax.runtime import memory
from yolojax.runtime.compilations import Compilation
from yolojax.runtime.devices import Machine
from yolojax.steps import Variables
from yolojax.tasks import task_of
from yolojax.tiling.statistics import statistics_of

LARGEST_BATCH_ON_A_CARD = 32
_LARGEST_LAYERS_AT_ONCE = 4  # a forward pass holds about so many times its largest layer


@dataclass(frozen=True)
class JaxEvaluator(Evaluator):
    """Scores `Variables`, on any devices and in any number of processes.

    Under the device's loader, up to `staying_bytes` of the images stay there from one call to the
    next. Beside a training step, `room_bytes` bounds them together with those that pass through.
    """

    machine: Machine
    with_loss: bool = False
    staying_bytes: int = 0
    room_bytes: int | None = None

    def _place(self) -> tuple[int, range]:
        return self.machine.process, self.machine.share(len(self.valid))

    def _feed(self, predictor: Predictor) -> Feed[int]:
        return self._pool_feed or super()._feed(predictor)

    def _targets(self) -> Targets | None:
        def targets(piece: Piece[int]) -> np.ndarray:
            truths = self.valid.boxes[piece.item]
            return task.targets(truths, piece.size, piece.window, self._capacity)

        task = task_of(self.network)
        return targets if self.with_loss else None

    def _completed(self, score: AnyScore, shares: list[Tables]) -> AnyScore:
        terms = [each["terms"] for each in shares if each["images"]]
        if not (self.with_loss and terms):
            return score
        objective, batching = recipe_of(self.network.graph).objective(), self.network.batching
        windows = int(sum(each["windows"] for each in shares))
        loss = objective.validation_loss(np.sum(terms, 0), windows, batching.mini_batch)
        return replace(score, loss=loss)

    def compilation(self, variables: Variables) -> Compilation:
        """Of the step that `evaluate` will use. Descriptions of the variables are enough."""
        return self._engine(variables).compilation()

    def _engine(self, model: Variables) -> Forward:
        capacity = self._capacity if self.with_loss else None
        return Forward(self.network, model, self._batch, self.machine, capacity, self.listener)

    @functools.cached_property
    def _capacity(self) -> int:
        counted, network = statistics_of(self.network, self.valid), self.network
        return network.sampling.capacity(
            counted.most * (counted.panes if network.tiling.size else 1)
        )

    @functools.cached_property
    def _batch(self) -> int:
        """On a CPU it follows from the input size alone, so `--map` and `eval` agree to the bit."""
        if self.machine.on_cpu:
            return batch_size(self.network)
        largest = 4 * max(math.prod(node.shape) for node in self.network.nodes())
        room = (
            memory.available_bytes(self.machine.local()) / 2 / (_LARGEST_LAYERS_AT_ONCE * largest)
        )
        most = min(batch_size(self.network, LARGEST_BATCH_ON_A_CARD), max(room, 1))
        return int(2 ** int(math.log2(most)))

    @functools.cached_property
    def _pool_feed(self) -> Feed[int] | None:
        """None if the host resizes, as it does when one batch's images would crowd the device."""
        machine, sizes = self.machine.local(), [each.size for each in self.valid.facts]
        view, count = task_of(self.network).view(self.network), self._batch * len(machine.devices)
        fewest = min(len(view.windows(size)) for size in set(sizes))
        needs = PoolNeeds.of(np.array(sizes), 1 + math.ceil((count - 1) / fewest))
        least, room = needs.least_bytes(machine.workers), self.room_bytes
        room = memory.available_bytes(machine) // 3 if room is None else room
        if machine.loader == "host" or least > room:
            return None
        pool, reader = (
            ImagePool(machine, needs, min(self.staying_bytes, room - least)),
            self._reader,
        )
        pool.fill(reader.decode, self.listener.track)
        return PoolFeed(pool, reader.decode, sizes, view, reader.channels, machine)

    def _exchange(self, own: Tables) -> list[Tables]:
        if self.machine.processes == 1:
            return [own]
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, **own)
        return [dict(np.load(io.BytesIO(each))) for each in self.machine.gather(packed.getvalue())]
