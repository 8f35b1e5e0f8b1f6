"""Choosing a detector's input size and shape from its training boxes and pictures."""

import math

import numpy as np

from yolojax.cfg.build import Cfg
from yolojax.cfg.checks import network_stride
from yolojax.dataset.dataset import Dataset
from yolojax.spec.tiling import OFF
from yolojax.tiling.tile_size import box_weights

SMALL_SHARE = 0.25  # of the boxes, with each class counting alike
CELLS = 2.5  # of the finest head, that the side of a box should span
PIXELS = 32  # and at least so many pixels, however fine the head: COCO's limit for "small"
LARGEST_SIDE = 640  # of a square with the same area; beyond it, tiles cost less
MOST_ENLARGED = 1.25  # a finer grid helps for a while after the pixels have run out
WIDEST = 3.0


def with_fitted_input(cfg: Cfg, train: Dataset) -> tuple[Cfg, list[str]]:
    """The pictures' shape, and never a smaller area than the cfg's. With a note that says why."""
    network, draft = cfg.network, cfg.draft()
    stride, rows = network_stride(network.graph), np.concatenate(train.boxes)
    is_chosen = draft[0].is_set("width", "height") or network.tiling.tile != OFF
    if is_chosen or not stride or not len(rows):
        return cfg, []
    sizes, nodes = np.array([each.size for each in train.facts]), network.nodes()
    cell = network.batching.width / max(nodes[index].shape.width for index in network.graph.heads)
    shares = np.sqrt(rows[:, 3] * rows[:, 4])
    order = np.argsort(shares)
    small = shares[order][np.searchsorted(box_weights(train)[order].cumsum(), SMALL_SHARE)]
    enough = max(CELLS * cell, PIXELS)
    own, wanted = math.sqrt(math.prod(network.batching.size)), enough / max(small, 1e-6)
    pictures = MOST_ENLARGED * math.sqrt(np.median(sizes.prod(1)))
    side = max(own, min(wanted, pictures, LARGEST_SIDE))
    aspect = np.exp(np.log(sizes[:, 1] / sizes[:, 0]).mean()).clip(1 / WIDEST, WIDEST)
    width, height = (max(1, round(side * aspect**power / stride)) * stride for power in (0.5, -0.5))
    draft[0].adjust("width", width)
    draft[0].adjust("height", height)

    note = (
        f"Took an input of {width}x{height}, in the pictures' average shape: there the smallest"
        f" quarter of the boxes are up to {small * math.sqrt(width * height):.0f} pixels across,"
        f" and this network does best from {enough:.0f}"
    )
    if wanted > side:
        limit = "the pictures have no more detail" if side >= pictures else "tiles would cost less"
        note += f". It is no larger, since {limit}"
    elif wanted < own:
        note += ". It keeps the cfg's own area"
    return cfg.revised(draft), [f"{note}. --size WxH chooses another"]
