"""Giving trained heads another list of classes.

The convolution before a head has, for each anchor, rows for the box, the objectness and each class.
A classifier's last kernel has only those for the classes.
"""

from dataclasses import replace

import numpy as np

from yolojax.formats.class_names import Places
from yolojax.formats.weights import Weights
from yolojax.spec.classifier import Connected, Softmax
from yolojax.spec.graph import Graph, array_name
from yolojax.spec.heads import Head
from yolojax.spec.layers import Activate, Avgpool, Convolutional, Dropout, Empty, Pool
from yolojax.spec.network import Network

NEVER = -30.0  # the logit of a class that is not to be detected


def has_class_rows(graph: Graph) -> bool:
    """Whether each head follows an ungrouped convolution whose rows serve heads alone."""
    if graph.classifies:
        return _classifier_has_rows(graph)
    inputs = {index - 1 for index in graph.heads}
    owners = {graph.owner(index) for index in inputs}
    for index, layer in enumerate(graph.layers):
        if index in inputs and not (isinstance(layer, Convolutional) and layer.groups == 1):
            return False
        if index not in inputs and graph.owner(index) in owners:
            return False
        if not isinstance(layer, Head) and inputs.intersection(layer.sources(index)):
            return False
    return True


def _classifier_has_rows(graph: Graph) -> bool:
    """Whether each class has one row of the last kernel, which no later layer mixes with others."""
    last, first = graph.predictors[0], graph.layers[graph.outputs[0]]
    layer, between = graph.layers[last], graph.layers[last + 1 : graph.outputs[0]]
    rows = layer.output if isinstance(layer, Connected) else getattr(layer, "filters", 0)
    return (
        rows == graph.classes
        and graph.owner(last) == last
        and not (getattr(layer, "batch_normalize", False) or getattr(layer, "groups", 1) > 1)
        and all(isinstance(each, Avgpool | Pool | Dropout | Activate | Empty) for each in between)
        and not (isinstance(first, Softmax) and first.groups > 1)
    )


def with_classes(weights: Weights, network: Network, places: Places, logit: float) -> Weights:
    """Class `i` gets the rows of the file's class `places[i]`, or else answers `logit` anywhere."""
    graph, stored = network.graph, weights.arrays | weights.other_heads
    # For each layer to change: its anchors, and how many rows of each come before the classes.
    layouts = {
        graph.owner(index - 1): (len(head.anchor_ids), head.box_channels + 1)
        for index, head in graph.heads.items()
    } or {graph.predictors[0]: (1, 0)}
    arrays = {}
    for index, tensor in network.tensors():
        values = stored[name := array_name(index, tensor.name)]
        if index in layouts:
            anchors, common = layouts[index]
            slots = values.reshape(*values.shape[:-1], anchors, -1)
            fresh = np.full_like(slots[..., :1], logit if tensor.name == "bias" else tensor.fill)
            rows = [*range(common), *(-1 if place is None else common + place for place in places)]
            values = np.concatenate([slots, fresh], -1)[..., rows].reshape(tensor.shape)
        arrays[name] = values
    return replace(weights, arrays=arrays, other_classes=None, other_heads={})
