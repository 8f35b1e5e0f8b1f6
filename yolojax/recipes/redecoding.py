"""Carrying trained `[yolo]` heads over to other anchors and another `scale_x_y`."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from yolojax.formats.weights import Arrays
from yolojax.spec.graph import array_name
from yolojax.spec.hyper import YoloHyper
from yolojax.spec.network import Network


def redecoded(weights: Arrays, before: Network, after: Network) -> Arrays:
    """Weights whose boxes under `after` are about those that `weights` give under `before`.

    Sizes are exact, unless a head has `new_coords`. Centres are exact in the middle of a cell.
    """
    weights = dict(weights)
    for index, (old_anchors, old_reach), (anchors, reach) in zip(
        after.graph.heads, _decodings(before), _decodings(after), strict=True
    ):
        layer = after.graph.owner(after.graph.predictor(index))
        kernel, bias = (array_name(layer, name) for name in ("kernel", "bias"))
        gain = np.ones_like(weights[bias]).reshape(len(anchors), -1)
        shift = np.zeros_like(gain)
        gain[:, :2], shift[:, 2:4] = old_reach / reach, np.log(old_anchors / anchors)
        weights[kernel] = weights[kernel] * gain.ravel()
        weights[bias] = weights[bias] * gain.ravel() + shift.ravel()
    return weights


def _decodings(network: Network) -> Iterator[tuple[np.ndarray, float]]:
    """Each head's own anchors, and its `scale_x_y`."""
    for head, numbers in zip(network.graph.heads.values(), network.hyper.heads, strict=True):
        yield np.array(head.own_anchors(numbers.anchors)), cast(YoloHyper, numbers).scale_x_y
