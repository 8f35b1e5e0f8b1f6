"""Placing each pane's window so that one of its objects stays whole.

A window at random, and above all a quarter of a mosaic, seldom holds the whole of a large object,
so a network would learn the extent of fragments. Pairs are x, then y.
"""

import numpy as np

from yolojax.data.moving_boxes import AFTER_CUT, Crops, Moving

MOST_SLACK = 0.1  # of a pane's part: how far it reaches past the image, and the room around a box
FARTHEST_ZOOM = 2
LEAST_VISIBLE = 0.25  # of a box's area
PROMINENT = 0.125  # of the canvas: a fragment of this size must not be taught as background


def framed(
    crops: Crops, focus: np.ndarray, cut: np.ndarray, draws: np.ndarray, jitter: float
) -> np.ndarray:
    """New margins, under which each pane's part of the canvas shows the box at `focus`.

    A window keeps its shape, and grows only if the box would not fit. `cut` is in fractions of the
    canvas, and 1 without a mosaic. `draws` has a uniform pair for each pane.
    """
    sides, slack = crops.sides, min(jitter, MOST_SLACK)
    near, far = focus * sides
    after = AFTER_CUT[: sides.shape[1]] & (cut[:, None] < 1)
    part = np.where(after, 1 - cut[:, None], cut[:, None])
    start = np.where(after ^ crops.mirrored, 1 - part, 0)
    window = np.where(crops.window > 0, crops.window, sides)
    zoom = ((far - near) / (part * window * (1 - slack))).max(-1, keepdims=True)
    window = window * zoom.clip(1, FARTHEST_ZOOM)
    view = part * window
    bounds = (sides - view).clip(max=0) - slack * view, (sides - view).clip(0) + slack * view
    first, last = np.clip(far - view, *bounds), np.clip(near, *bounds)
    low = first + draws * (last - first) - start * window
    margins = np.concatenate([low, sides - window - low], -1).astype(int)
    is_still = (cut == 1).all(-1) & (jitter == 0)
    return np.where(is_still[:, None, None], crops.margins, margins)


def is_visible(boxes: Moving, crops: Crops) -> np.ndarray:
    """Whether the crop, or the mosaic, has left more than a sliver of each box."""
    extent = boxes.edges[1] - boxes.edges[0]
    shown = (extent * boxes.own(crops.window / crops.sides)).prod(0)
    return (shown >= LEAST_VISIBLE * boxes.area) | (extent.prod(0) >= PROMINENT)
