"""Scoring a network on a list of images."""

import functools
import io
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from yolojax.data.census import census
from yolojax.data.dataset import Dataset
from yolojax.data.images import ImageError, Pixels, read_image, to_grey
from yolojax.data.quick_decoding import decode
from yolojax.diagnostics import Diagnostic, Location, refusal
from yolojax.display.listener import Listener
from yolojax.inference.feeds import Feed, Piece, PoolFeed
from yolojax.inference.predictor import Forward, Predictor, batch_size
from yolojax.inference.tasks import task_of
from yolojax.inference.views import view_of
from yolojax.recipes import recipe_of
from yolojax.runtime import memory
from yolojax.runtime.compilations import Compilation
from yolojax.runtime.devices import Machine
from yolojax.runtime.pool import ImagePool, PoolNeeds
from yolojax.scoring.accuracy import ClassLedger
from yolojax.scoring.darknet_map import MapSettings, ScoredImage
from yolojax.scoring.ledger import Ledger, Tables
from yolojax.scoring.measures import AnyScore
from yolojax.spec.network import Network
from yolojax.steps import Variables

Observer = Callable[[ScoredImage], None]

LARGEST_BATCH_ON_A_CARD = 32
_LARGEST_LAYERS_AT_ONCE = 4  # a forward pass holds about so many times its largest layer


@dataclass(frozen=True)
class Evaluator:
    """`difficult` is matched to `valid` by position in the list, as in Darknet.

    Under the device's loader, up to `staying_bytes` of the images stay there from one call to the
    next. Beside a training step, `room_bytes` bounds them together with those that pass through.
    """

    network: Network
    valid: Dataset
    difficult: Dataset | None
    settings: MapSettings
    most_lost_percent: float
    listener: Listener
    machine: Machine
    with_loss: bool = False
    staying_bytes: int = 0
    room_bytes: int | None = None
    top: int = 1  # the k of a classifier's top-k accuracy

    def evaluate(
        self,
        variables: Variables,
        indices: Iterable[int] | None = None,
        observers: Sequence[Observer] = (),
    ) -> AnyScore:
        """Over all the images, or over `indices`. Each observer is shown each image.

        Every process of a run must call it. Each scores its share, and all get the whole score.
        """
        if indices is None:
            indices = self.listener.track(range(len(self.valid)), "Scoring")
        network, share, own = self.network, self.machine.share(len(self.valid)), {}
        task = task_of(network, top=self.top)
        ledger = task.ledger(network.graph.classes, self.settings, self.machine.process)
        try:
            judged = self._judge(variables, (i for i in indices if i in share), observers, ledger)
            ledger.close()
            own = judged
        finally:  # the others must not be left waiting
            shares = self._exchange(own)
        if not all(shares):
            raise refusal(self.valid.source, "another process could not score its share")
        images, lost = (int(sum(each[name] for each in shares)) for name in ("images", "lost"))
        if 100 * lost > self.most_lost_percent * len(self.valid):
            problem = f"{lost} of {len(self.valid)} images have become unreadable"
            raise refusal(self.valid.source, problem, "restore them or reconnect the drive")
        score, _ = ledger.score(self._exchange)
        if not (self.with_loss and images):
            return score
        totals = np.sum([each["terms"] for each in shares if each["images"]], 0)
        learning = recipe_of(network.graph).learning()
        windows = int(sum(each["windows"] for each in shares))
        return replace(
            score, loss=learning.validation_loss(totals, windows, network.batching.mini_batch)
        )

    def compilation(self, variables: Variables) -> Compilation:
        """Of the step that `evaluate` will use. Descriptions of the variables are enough."""
        return self._forward(variables).compilation()

    def _forward(self, variables: Variables) -> Forward:
        capacity = self._capacity if self.with_loss else None
        return Forward(self.network, variables, self._batch, self.machine, capacity, self.listener)

    @functools.cached_property
    def _capacity(self) -> int:
        counted, network = census(self.network, self.valid), self.network
        return network.sampling.capacity(
            counted.most * (counted.panes if network.tiling.size else 1)
        )

    def _judge(
        self,
        variables: Variables,
        indices: Iterable[int],
        observers: Sequence[Observer],
        ledger: Ledger | ClassLedger,
    ) -> Tables:
        network, task, asked = self.network, task_of(self.network), []
        predictor = Predictor(self._forward(variables), view_of(network), task)
        hard = (
            dict(zip(self.difficult.positions, self.difficult.boxes, strict=True))
            if self.difficult
            else {}
        )

        def noted() -> Iterable[int]:
            for index in indices:
                asked.append(index)
                yield index

        def targets(piece: Piece[int]) -> np.ndarray:
            truths = self.valid.boxes[piece.item]
            return task.targets(truths, piece.size, piece.window, self._capacity)

        images, terms, feed = 0, [], self._pool_feed or predictor.host_feed(self._reader.load)
        for index, size, found, own_terms in predictor.predict(
            feed, noted(), targets if self.with_loss else None
        ):
            truths = self.valid.boxes[index]
            excused = hard.get(self.valid.positions[index], truths[:0])
            ledger.add(matches := task.judge(found, truths, excused, self.settings), truths)
            images += 1
            terms += own_terms
            tile = window if (window := network.resolution.window(size)) != size else None
            for observe in observers:
                observe(ScoredImage(index, size, found, truths, excused, matches, tile))
        return {
            "images": np.array(images),
            "windows": np.array(len(terms)),
            "lost": np.array(len(asked) - images),
            "terms": np.sum(terms, 0, float),
        }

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
        view, count = view_of(self.network), self._batch * len(machine.devices)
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

    @property
    def _reader(self) -> "_Reader":
        return _Reader(self.valid, self.network.graph.channels, self.listener)

    def _exchange(self, own: Tables) -> list[Tables]:
        if self.machine.processes == 1:
            return [own]
        np.savez(packed := io.BytesIO(), allow_pickle=False, **own)
        return [dict(np.load(io.BytesIO(each))) for each in self.machine.gather(packed.getvalue())]


@dataclass(frozen=True)
class _Reader:
    """Apart from the evaluator, since a cycle of references would keep its images on the device."""

    valid: Dataset
    channels: int
    listener: Listener

    def load(self, index: int) -> Pixels | None:
        return self._surviving(index, lambda path: read_image(path, self.channels, self.valid.exif))

    def decode(self, index: int) -> Pixels | None:
        facts = self.valid.facts[index]
        pixels = self._surviving(
            index, lambda path: decode(path, facts, facts.size, 3, self.valid.exif)
        )
        return to_grey(pixels) if pixels is not None and self.channels == 1 else pixels

    def _surviving(self, index: int, read: Callable[[str], Pixels]) -> Pixels | None:
        try:
            return read(path := self.valid.images[index])
        except ImageError as error:
            problem = f"the image {error} now, and is left out of the score"
            self.listener.warn(Diagnostic(Location(path), problem, "check the drive", "warning"))
            return None
