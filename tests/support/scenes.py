"""Scored images, made up from truths and detections."""

import numpy as np

from yolojax.metrics import darknet_map
from yolojax.metrics.darknet_map import ScoredImage
from yolojax.metrics.nms import ScoredBoxes

A, B, C = (0.2, 0.2, 0.2, 0.2), (0.5, 0.5, 0.2, 0.2), (0.8, 0.8, 0.2, 0.2)


def scored(number, truths, found):
    """Truths are (class, box), and detections (class, box, score), best first."""
    rows = np.array([(label, *box) for label, box in truths], np.float32).reshape(-1, 5)
    flat = np.array([(label, *box, s) for label, box, s in found], np.float32).reshape(-1, 6)
    detections = ScoredBoxes(flat[:, 1:5], flat[:, 0].astype(int), flat[:, 5])
    matches = darknet_map.match(detections, rows, rows[:0], 0.5)
    return ScoredImage(number, (100, 100), detections, rows, rows[:0], matches)
