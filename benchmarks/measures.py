"""How the benchmarks score detections and time an exported network, whoever made them."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolojax.metrics.accumulator import APAccumulator
from yolojax.metrics.darknet_map import MapSettings, match
from yolojax.metrics.nms import ScoredBoxes

ROUNDS, RUNS = 15, 20


def labels_of(image: Path) -> np.ndarray:
    return np.array(image.with_suffix(".txt").read_text().split(), np.float32).reshape(-1, 5)


def mean_aps(found: Sequence[ScoredBoxes], images: Sequence[Path], classes: int) -> list[float]:
    """Darknet's mAP at IoUs of 0.50 and 0.75, over the classes that have boxes."""
    means, labels = [], [labels_of(image) for image in images]
    for iou in (0.5, 0.75):
        accumulator = APAccumulator(classes, MapSettings(iou))
        for detections, truths in zip(found, labels, strict=True):
            accumulator.add(match(detections, truths, truths[:0], iou), truths)
        accumulator.close()
        score = accumulator.score()[0]
        means.append(float(np.mean(score.ap, where=[bool(each.truths) for each in score.tallies])))
    return means


def milliseconds(sessions: Sequence, photos: Sequence[np.ndarray], runs: int = RUNS) -> list[float]:
    """For each session's own photo. The median of several rounds, in which they take turns."""
    times = np.empty((ROUNDS, len(sessions)))
    for row in times:
        for column, (session, photo) in enumerate(zip(sessions, photos, strict=True)):
            began = time.perf_counter()
            for _ in range(runs):
                session.run(None, {"images": photo})
            row[column] = 1000 * (time.perf_counter() - began) / runs
    return np.median(times, 0).tolist()
