"""What a network is for: its targets, what its outputs mean, and the metrics that score them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from yolojax.data.framing import LEAST_VISIBLE
from yolojax.inference.windows import Window
from yolojax.scoring import darknet_map
from yolojax.scoring.darknet_map import NMS_THRESHOLD, SCORE_THRESHOLD, MapSettings, Score
from yolojax.scoring.ledger import Ledger
from yolojax.scoring.nms import Detections, boxes_of, edges_of, suppress
from yolojax.spec.network import Network
from yolojax.spec.settings import Size


class Task(Protocol):
    headline: ClassVar[str]  # the metric that chooses the best weights; higher is better

    @property
    def threshold(self) -> float:
        """The score that an image's results must be above."""

    def targets(
        self, truths: np.ndarray, source: Size, window: Window, capacity: int
    ) -> np.ndarray:
        """An image's labels as the validation loss takes them, in `capacity` rows."""

    def result(self, outputs: Sequence[np.ndarray], window: Window, least: float) -> Detections:
        """What the step's outputs for one window say, where they score above `least`."""

    def judge(
        self, result: Detections, truths: np.ndarray, difficult: np.ndarray, settings: MapSettings
    ) -> np.ndarray:
        """One image's rows for the `ledger`."""

    def ledger(self, classes: int, settings: MapSettings, process: int) -> Ledger:
        """What collects each image's rows, and scores them."""

    def metrics(self, score: Score) -> dict[str, float]:
        """The figures that a run logs, by their names in the metrics file."""


@dataclass(frozen=True)
class DetectionTask:
    """Boxes that score above `threshold` and survive NMS, judged by Darknet's mAP."""

    headline: ClassVar[str] = "map"

    threshold: float
    most_overlap: float
    exponent: float | None

    def targets(
        self, truths: np.ndarray, source: Size, window: Window, capacity: int
    ) -> np.ndarray:
        if window.region:
            truths = _in_region(truths, np.divide(window.region, source[::-1] * 2))
        rows = truths[:capacity].copy()
        rows[rows[:, 4] <= 0, 3] = 0
        rows[:, 1:] = window.to_network(rows[:, 1:])
        return np.pad(rows, ((0, capacity - len(rows)), (0, 0)))

    def result(self, outputs: Sequence[np.ndarray], window: Window, least: float) -> Detections:
        boxes, scores = window.to_image(outputs[0]), outputs[1]
        return suppress(boxes, scores, least, self.most_overlap, self.exponent)

    def judge(
        self, result: Detections, truths: np.ndarray, difficult: np.ndarray, settings: MapSettings
    ) -> np.ndarray:
        return darknet_map.match(result, truths, difficult, settings.iou_thresh)

    def ledger(self, classes: int, settings: MapSettings, process: int) -> Ledger:
        return Ledger(classes, settings, process)

    def metrics(self, score: Score) -> dict[str, float]:
        return {"map": score.map, "val_loss": score.loss or 0.0}


def _in_region(truths: np.ndarray, region: np.ndarray) -> np.ndarray:
    """The parts that a tile shows, in fractions of it. Slivers are left out."""
    start, sides = np.tile(region[:2], 2), np.tile(region[2:] - region[:2], 2)
    whole = (edges_of(truths[:, 1:]) - start) / sides
    shown = boxes_of(whole.clip(0, 1))
    kept = shown[:, 2:].prod(1) > LEAST_VISIBLE * np.abs(boxes_of(whole)[:, 2:].prod(1))
    return np.column_stack([truths[:, 0], shown])[kept].astype(np.float32)


def task_of(
    network: Network, threshold: float = SCORE_THRESHOLD, most_overlap: float = NMS_THRESHOLD
) -> Task:
    """The default thresholds are those of Darknet's mAP."""
    return DetectionTask(threshold, most_overlap, network.suppression.exponent)
