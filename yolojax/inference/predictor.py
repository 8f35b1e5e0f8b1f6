"""Running a trained network over images: a feed gives the inputs, and a task reads the outputs."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from yolojax.inference.feeds import Feed, HostFeed, Piece
from yolojax.media.images import Pixels
from yolojax.metrics.darknet_map import NMS_THRESHOLD, SCORE_THRESHOLD
from yolojax.metrics.nms import ScoredBoxes
from yolojax.runtime.background import map_ahead
from yolojax.spec.network import Network
from yolojax.spec.settings import Size
from yolojax.tasks import task_of
from yolojax.tasks.task import NmsSettings
from yolojax.tiling.views import View

Item = TypeVar("Item")

_MOST_READERS = 4  # NMS is many short NumPy calls, so more threads would only queue for the GIL


class Outputs(Protocol):
    def row(self, number: int) -> list[np.ndarray]:
        """One input's boxes and scores, and perhaps its terms of the validation loss."""


class Engine(Protocol):
    """What runs the network: JAX on its weights, or ONNX Runtime on its export."""

    @property
    def network(self) -> Network: ...

    @property
    def count(self) -> int:
        """The inputs of one batch."""

    @property
    def workers(self) -> int: ...

    def prepare(self) -> None:
        """Do any slow work that the first batch would wait for."""

    def launch(self, images: Any, targets: list[np.ndarray], threshold: float) -> Outputs:
        """It may leave out slots that have no score above `threshold`."""


class Prediction(NamedTuple, Generic[Item]):
    """`terms` has the validation loss's terms for each window, if targets were given."""

    item: Item
    size: Size
    found: ScoredBoxes
    terms: list[np.ndarray]


@dataclass(frozen=True)
class Predictor:
    """`network` may differ from that of `forward` in its tiling. The defaults are for mAP."""

    network: Network
    forward: Engine
    threshold: float = SCORE_THRESHOLD
    most_overlap: float = NMS_THRESHOLD

    @functools.cached_property
    def view(self) -> View:
        return task_of(self.network).view(self.network, self.most_overlap)

    def host_feed(self, load: Callable[[Item], Pixels | None]) -> Feed[Item]:
        return HostFeed(load, self.view, self.forward.network.graph.channels, self.forward.workers)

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
        task, least = task_of(self.network), self.view.least_score(self.threshold)
        nms = NmsSettings(least, self.most_overlap, self.network.suppression.exponent)
        forward.prepare()  # before the first item is asked for, which may start a clock

        def launched() -> Iterator[tuple[Piece[Item], Outputs, int]]:
            for pieces, images in feed.batches(items, count):
                rows = list(map(targets, pieces)) if targets else []
                outputs = forward.launch(images, rows, least)
                yield from ((piece, outputs, row) for row, piece in enumerate(pieces))

        def read(
            job: tuple[Piece[Item], Outputs, int],
        ) -> tuple[Piece[Item], ScoredBoxes, list[np.ndarray]]:
            piece, outputs, row = job
            own = outputs.row(row)
            return piece, task.result(own, piece.window, nms), own[2:]

        results, terms = list[ScoredBoxes](), list[np.ndarray]()
        readers = min(forward.workers, _MOST_READERS)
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
                found = self.view.merge(piece.size, results, self.threshold)
                yield Prediction(piece.item, piece.size, found, terms)
                results, terms = [], []
