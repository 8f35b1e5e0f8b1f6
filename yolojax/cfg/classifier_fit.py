"""Cfgs that we make for a classifier: its input size, and a detector's trunk as one."""

from dataclasses import replace

from yolojax.cfg.build import Cfg
from yolojax.cfg.checks import network_stride
from yolojax.cfg.sections import Section, render
from yolojax.diagnostics import refusal
from yolojax.spec.layers import Upsample

_FEWEST_CELLS = 2  # a side of the last layer, below which batch norm has too little to go on
_CLOSEST_CROP = 4 / 3

# They hold layers back in the detector, which is what the trunk is trained for.
_HOLDING = (
    "stopbackward", "onlyforward", "dont_update", "burnin_update", "train_only_bn", "learning_rate",
    "dontload", "dontloadscales",
)  # fmt: skip
_TRUNK_NET = """[net]
batch=64
subdivisions=2
width=224
height=224
channels={channels}
recipe=tuned
max_batches=1000
learning_rate=0.1
burn_in=1000
policy=poly
power=4
decay=0.0005
flip={flip:d}
hue={hue:g}
saturation={saturation:g}
exposure={exposure:g}

"""
_TRUNK_ENDING = """
[avgpool]

[convolutional]
filters=1000
activation=linear

[softmax]
"""


def fit_input(cfg: Cfg, draft: list[Section], shorter_side: float) -> None:
    """Shrink the input of one of our own cfgs to images of this size. Edits `draft`."""
    net, width = draft[0], cfg.network.batching.width
    if not net.is_set("width", "height"):
        stride = network_stride(cfg.network.graph) or 1
        width = min(width, max(_FEWEST_CELLS, round(shorter_side / stride)) * stride)
        net.adjust("width", width)
        net.adjust("height", width)
    side = max(int(float(net.entries[key].value)) for key in ("width", "height"))
    net.adjust("min_crop", side)
    net.adjust("max_crop", round(side * _CLOSEST_CROP))


def trunk_length(detector: Cfg) -> int:
    """The layers before the first that enlarges its input again, or that feeds a head."""
    graph = detector.network.graph
    enlarging = (i for i, u in enumerate(graph.layers) if isinstance(u, Upsample) and u.stride > 1)
    return min(*graph.predictors, *enlarging, len(graph.layers))


def trunk_text(detector: Cfg, layers: int) -> str:
    """A classifier that starts with so many of the detector's layers, and flips and recolours
    no more than it does."""
    graph, look = detector.network.graph, detector.network.augmentation
    most = graph.predictors[0]
    if layers > most or not any(index < layers for index, _ in detector.network.tensors()):
        problem = f"a trunk of {layers} layers would have no weights, or reach into a head"
        raise refusal(detector.path, problem, f"use --layers with a number up to {most}")
    trunk = [
        replace(each, entries={k: e for k, e in each.entries.items() if k not in _HOLDING})
        for each in detector.sections[1 : layers + 1]
    ]
    return _TRUNK_NET.format(channels=graph.channels, **vars(look)) + render(trunk) + _TRUNK_ENDING
