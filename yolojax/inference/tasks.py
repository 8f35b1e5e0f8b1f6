"""What a network is for: its targets, what its outputs mean, and the metrics that score them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from yolojax.data.framing import LEAST_VISIBLE
from yolojax.data.path_classes import WHOLE_IMAGE
from yolojax.inference.windows import Window
from yolojax.scoring import accuracy, darknet_map
from yolojax.scoring.accuracy import ClassLedger
from yolojax.scoring.darknet_map import NMS_THRESHOLD, SCORE_THRESHOLD, MapSettings
from yolojax.scoring.ledger import Ledger
from yolojax.scoring.measures import MAP, TOP1, Measure
from yolojax.scoring.nms import Detections, boxes_of, edges_of, suppress
from yolojax.spec.network import Network
from yolojax.spec.settings import Size


class Task(Protocol):
    measure: ClassVar[Measure]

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

    def ledger(self, classes: int, settings: MapSettings, process: int) -> Ledger | ClassLedger:
        """What collects each image's rows, and scores them."""


@dataclass(frozen=True)
class DetectionTask:
    """Boxes that score above `threshold` and survive NMS, judged by Darknet's mAP."""

    measure: ClassVar[Measure] = MAP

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


@dataclass(frozen=True)
class ClassificationTask:
    """Every class, best first, each with the whole image as its box. `top` is the k of top-k."""

    measure: ClassVar[Measure] = TOP1

    top: int
    threshold: float = -math.inf

    def targets(
        self, truths: np.ndarray, source: Size, window: Window, capacity: int
    ) -> np.ndarray:
        return np.pad(truths, ((0, capacity - len(truths)), (0, 0)))

    def result(self, outputs: Sequence[np.ndarray], window: Window, least: float) -> Detections:
        scores = outputs[1].ravel()
        order = np.argsort(-scores, kind="stable")
        order = order[np.isfinite(scores[order])]
        return Detections(np.full((len(order), 4), WHOLE_IMAGE, np.float32), order, scores[order])

    def judge(
        self, result: Detections, truths: np.ndarray, difficult: np.ndarray, settings: MapSettings
    ) -> np.ndarray:
        return accuracy.ranked(result, int(truths[0, 0]))

    def ledger(self, classes: int, settings: MapSettings, process: int) -> ClassLedger:
        return ClassLedger(classes, self.top)


def _in_region(truths: np.ndarray, region: np.ndarray) -> np.ndarray:
    """The parts that a tile shows, in fractions of it. Slivers are left out."""
    start, sides = np.tile(region[:2], 2), np.tile(region[2:] - region[:2], 2)
    whole = (edges_of(truths[:, 1:]) - start) / sides
    shown = boxes_of(whole.clip(0, 1))
    kept = shown[:, 2:].prod(1) > LEAST_VISIBLE * np.abs(boxes_of(whole)[:, 2:].prod(1))
    return np.column_stack([truths[:, 0], shown])[kept].astype(np.float32)


def task_of(
    network: Network,
    threshold: float = SCORE_THRESHOLD,
    most_overlap: float = NMS_THRESHOLD,
    top: int = 1,
) -> Task:
    """The default thresholds are those of Darknet's mAP. `top` is for a classifier."""
    if network.graph.classifies:
        return ClassificationTask(top)
    return DetectionTask(threshold, most_overlap, network.suppression.exponent)
