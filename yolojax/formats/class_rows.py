"""Giving trained heads another list of classes.

The convolution before a head has, for each anchor, rows for the box, the objectness and each class.
"""

from dataclasses import replace

import numpy as np

from yolojax.formats.class_names import Places
from yolojax.formats.weights import Weights
from yolojax.spec.graph import Graph, array_name
from yolojax.spec.heads import Head
from yolojax.spec.layers import Convolutional
from yolojax.spec.network import Network

NEVER = -30.0  # the logit of a class that is not to be detected


def has_class_rows(graph: Graph) -> bool:
    """Whether each head follows an ungrouped convolution whose rows serve heads alone."""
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


def with_classes(weights: Weights, network: Network, places: Places, logit: float) -> Weights:
    """Class `i` gets the rows of the file's class `places[i]`, or else answers `logit` anywhere."""
    graph, stored = network.graph, weights.arrays | weights.other_heads
    heads = {graph.owner(index - 1): head for index, head in graph.heads.items()}
    arrays = {}
    for index, tensor in network.tensors():
        values = stored[name := array_name(index, tensor.name)]
        if head := heads.get(index):
            common, lead = head.box_channels + 1, values.shape[:-1]
            slots = values.reshape(*lead, len(head.anchor_ids), -1)
            fresh = np.full_like(slots[..., :1], logit if tensor.name == "bias" else tensor.fill)
            rows = [*range(common), *(-1 if place is None else common + place for place in places)]
            values = np.concatenate([slots, fresh], -1)[..., rows].reshape(tensor.shape)
        arrays[name] = values
    return replace(weights, arrays=arrays, other_classes=None, other_heads={})
