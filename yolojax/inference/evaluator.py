"""One pass over a labelled list, whatever runs the network. No JAX."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import Diagnostic, Location, refusal
from yolojax.display.listener import Listener
from yolojax.inference.feeds import Feed, Piece
from yolojax.inference.predictor import Engine, Predictor
from yolojax.media.fast_decoding import decode
from yolojax.media.images import ImageError, Pixels, read_image, to_grey
from yolojax.metrics.accumulator import APAccumulator, Tables
from yolojax.metrics.accuracy import AccuracyAccumulator, AnyScore
from yolojax.metrics.darknet_map import MapSettings, Score, ScoredImage, within_record
from yolojax.spec.network import Network
from yolojax.tasks import task_of

Observer = Callable[[ScoredImage], None]
Scorer = Callable[..., AnyScore]  # `Evaluator.evaluate`, with its model given
Targets = Callable[[Piece[int]], np.ndarray]


@dataclass(frozen=True)
class Evaluator:
    """Scores an `Engine` in one process. `difficult` is matched to `valid` by position in the list,
    as in Darknet."""

    network: Network
    valid: Dataset
    difficult: Dataset | None
    settings: MapSettings
    most_lost_percent: float
    listener: Listener
    names: Sequence[str] = field(default=(), kw_only=True)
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
        classes = network.graph.classes
        accumulator = task_of(network).accumulator(classes, self.settings, process, self.top)
        try:
            predictor = Predictor(network, self._engine(model))
            judged = self._judge(
                predictor, (i for i in indices if i in share), observers, accumulator
            )
            accumulator.close()
            own = judged
        finally:  # the others must not be left waiting
            shares = self._exchange(own)
        if not all(shares):
            raise refusal(self.valid.source, "another process could not score its share")
        lost = int(sum(each["lost"] for each in shares))
        if 100 * lost > self.most_lost_percent * len(self.valid):
            problem = f"{lost} of {len(self.valid)} images have become unreadable"
            raise refusal(self.valid.source, problem, "restore them or reconnect the drive")
        score, is_flattered = accumulator.score(self._exchange)[0], self.valid.is_trained_on
        score = replace(score, names=self.names, on_training_images=is_flattered)
        if isinstance(score, Score):
            score = replace(score, unscored=self.valid.unlabelled_classes())
        return self._completed(score, shares)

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
        accumulator: APAccumulator | AccuracyAccumulator,
    ) -> Tables:
        network, task, asked = self.network, task_of(self.network), []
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
            matches = task.match(found, truths, excused, self.settings.iou_thresh)
            images += 1
            terms += own_terms
            window = network.resolution.window(size)
            tile = window if window != size else None
            record = self.valid.record(index)
            image = ScoredImage(index, size, found, truths, excused, matches, tile, record)
            if record.unlabelled or record.ignored:
                image = within_record(image, self.settings.iou_thresh)
            accumulator.add(image.matches, image.truths)
            for observe in observers:
                observe(image)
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
            path = self.valid.images[index]
            return read(path)
        except ImageError as error:
            problem = f"the image {error} now, and is left out of the score"
            self.listener.warn(Diagnostic(Location(path), problem, "check the drive", "warning"))
            return None
