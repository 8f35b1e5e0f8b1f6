"""One pass over a labelled list, whatever runs the network. No JAX."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from yolojax.data.dataset import Dataset
from yolojax.data.images import ImageError, Pixels, read_image, to_grey
from yolojax.data.quick_decoding import decode
from yolojax.diagnostics import Diagnostic, Location, refusal
from yolojax.display.listener import Listener
from yolojax.inference.feeds import Feed, Piece
from yolojax.inference.predictor import Engine, Predictor
from yolojax.inference.tasks import task_of
from yolojax.inference.views import view_of
from yolojax.scoring.accuracy import ClassLedger
from yolojax.scoring.darknet_map import MapSettings, ScoredImage
from yolojax.scoring.ledger import Ledger, Tables
from yolojax.scoring.measures import AnyScore
from yolojax.spec.network import Network

Observer = Callable[[ScoredImage], None]
Targets = Callable[[Piece[int]], np.ndarray]


@dataclass(frozen=True)
class Judge:
    """Scores an `Engine` in one process. `difficult` is matched to `valid` by position in the list,
    as in Darknet."""

    network: Network
    valid: Dataset
    difficult: Dataset | None
    settings: MapSettings
    most_lost_percent: float
    listener: Listener
    top: int = field(default=1, kw_only=True)  # the k of a classifier's top-k accuracy

    def evaluate(
        self, model: Any, indices: Iterable[int] | None = None, observers: Sequence[Observer] = ()
    ) -> AnyScore:
        """Over all the images, or over `indices`. Each observer is shown each image.

        Every process of a run must call it. Each scores its share, and all get the whole score.
        """
        if indices is None:
            indices = self.listener.track(range(len(self.valid)), "Scoring")
        network, (process, share), own = self.network, self._place(), {}
        task = task_of(network, top=self.top)
        ledger = task.ledger(network.graph.classes, self.settings, process)
        try:
            predictor = Predictor(self._engine(model), view_of(network), task)
            judged = self._judge(predictor, (i for i in indices if i in share), observers, ledger)
            ledger.close()
            own = judged
        finally:  # the others must not be left waiting
            shares = self._exchange(own)
        if not all(shares):
            raise refusal(self.valid.source, "another process could not score its share")
        lost = int(sum(each["lost"] for each in shares))
        if 100 * lost > self.most_lost_percent * len(self.valid):
            problem = f"{lost} of {len(self.valid)} images have become unreadable"
            raise refusal(self.valid.source, problem, "restore them or reconnect the drive")
        return self._completed(ledger.score(self._exchange)[0], shares)

    def _place(self) -> tuple[int, range]:
        """This process's number, and its share of the list."""
        return 0, range(len(self.valid))

    def _exchange(self, own: Tables) -> list[Tables]:
        return [own]

    def _engine(self, model: Any) -> Engine:
        return model

    def _feed(self, predictor: Predictor) -> Feed[int]:
        return predictor.host_feed(self._reader.load)

    def _targets(self) -> Targets | None:
        """For the validation loss, if that is wanted."""
        return None

    def _completed(self, score: AnyScore, shares: list[Tables]) -> AnyScore:
        return score

    @property
    def _reader(self) -> "_Reader":
        return _Reader(self.valid, self.network.graph.channels, self.listener)

    def _judge(
        self,
        predictor: Predictor,
        indices: Iterable[int],
        observers: Sequence[Observer],
        ledger: Ledger | ClassLedger,
    ) -> Tables:
        network, task, asked = self.network, predictor.task, []
        hard = (
            dict(zip(self.difficult.positions, self.difficult.boxes, strict=True))
            if self.difficult
            else {}
        )

        def noted() -> Iterable[int]:
            for index in indices:
                asked.append(index)
                yield index

        images, terms, feed = 0, [], self._feed(predictor)
        for index, size, found, own_terms in predictor.predict(feed, noted(), self._targets()):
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
