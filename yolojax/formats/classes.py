"""Finding the classes of one list in another, and giving trained heads another list."""

import collections
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from yolojax.diagnostics import did_you_mean, excerpt, refusal
from yolojax.formats import coco
from yolojax.formats.weights import Weights
from yolojax.spec.classifier import Connected, Softmax
from yolojax.spec.graph import Graph, array_name
from yolojax.spec.heads import Head
from yolojax.spec.layers import Activate, Avgpool, Convolutional, Dropout, Empty, Pool
from yolojax.spec.network import Network

Places = list[int | None]

_MOST_LISTED = 8


def places_among(known: Sequence[str], wanted: Sequence[str]) -> Places:
    """For each wanted name, its place among the known ones, each of which is used once.

    An exact match comes first. Then case, spacing, Darknet's `dont_show` and COCO's two spellings
    do not count.
    """
    places: Places = [None] * len(wanted)
    keys: tuple[Callable[[str], str], ...] = str, _plain
    for key in keys:
        taken, free = set(places), collections.defaultdict[str, list[int]](list)
        for place, name in enumerate(known):
            free[key(name)] += [place] if place not in taken else []
        for label, name in enumerate(wanted):
            if places[label] is None and (choices := free[key(name)]):
                places[label] = choices.pop(choices.index(label) if label in choices else 0)
    return places


def _plain(name: str) -> str:
    text = unicodedata.normalize("NFC", name).casefold().removeprefix("dont_show")
    text = re.sub(r"(?<=[^\W\d_])[ _-]+(?=[^\W\d_])", "", text.strip(" _"))  # 1-2 is not 12
    return coco.SYNONYMS.get(text, text)


def numbered(count: int) -> list[str]:
    """What classes are called when nothing names them."""
    return [str(label) for label in range(count)]


def are_numbered(names: Sequence[str]) -> bool:
    return list(names) == numbered(len(names))


def listed(names: Iterable[str]) -> str:
    """For a message."""
    names = list(names)
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def chosen_classes(wanted: Iterable[object], names: Sequence[str], flag: str) -> list[int]:
    """The numbers of classes that are given by name or by number. A name comes first."""
    labels = []
    for each in wanted:
        text = str(each).strip()
        found = [n for n, name in enumerate(names) if name == text and isinstance(each, str)]
        if not found and text.isascii() and text.isdecimal() and int(text[:9]) < len(names):
            found = [int(text)]
        if not found and (place := places_among(names, [text])[0]) is not None:
            found = [place]
        if not found:
            fix = did_you_mean(text, names) or f"choose from {listed(names)}"
            raise refusal(flag, f"the model has no class {excerpt(text)}", fix)
        labels += found
    return labels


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
        name = array_name(index, tensor.name)
        values = stored[name]
        if index in layouts:
            anchors, common = layouts[index]
            slots = values.reshape(*values.shape[:-1], anchors, -1)
            fresh = np.full_like(slots[..., :1], logit if tensor.name == "bias" else tensor.fill)
            rows = [*range(common), *(-1 if place is None else common + place for place in places)]
            values = np.concatenate([slots, fresh], -1)[..., rows].reshape(tensor.shape)
        arrays[name] = values
    return replace(weights, arrays=arrays, other_classes=None, other_heads={})
