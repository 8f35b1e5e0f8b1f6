"""The layer kinds that read other layers than the one before."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from yolojax.spec.keys import Key, SpecError
from yolojax.spec.layers import Activation, Layer, Shape, Tensor, absolute


def _require_one_size(inputs: tuple[Shape, ...]) -> None:
    if len({(x.height, x.width) for x in inputs}) > 1:
        problem = f"layers of different sizes cannot join ({' and '.join(map(str, inputs))})"
        raise SpecError(problem, "refer to layers of one width and height")


@dataclass(frozen=True, kw_only=True)
class Route(Layer):
    """Joins earlier layers along their channels."""

    layers: Annotated[tuple[int, ...], Key("The layers to join; negative numbers count back.")]
    groups: Annotated[int, Key("Cut each input into so many slices.", low=1)] = 1
    group_id: Annotated[int, Key("The slice to take.", low=0)] = 0

    def sources(self, index: int) -> tuple[int, ...]:
        return tuple(absolute(reference, index) for reference in self.layers)

    def shape(self, *inputs: Shape) -> Shape:
        _require_one_size(inputs)
        if self.group_id >= self.groups:
            problem = f"group_id={self.group_id} is not one of groups={self.groups}"
            raise SpecError(problem, f"use 0 to {self.groups - 1}", "group_id")
        if any(x.channels % self.groups for x in inputs):
            problem = f"groups={self.groups} does not divide the channels of every input"
            raise SpecError(problem, "choose a common divisor", "groups")
        return inputs[0]._replace(channels=sum(x.channels for x in inputs) // self.groups)


@dataclass(frozen=True, kw_only=True)
class Combine(Layer):
    """A layer that combines the one before it with others, value by value."""

    from_: Annotated[tuple[int, ...], Key("The other layer; a shortcut may list several.")]
    activation: Activation = "linear"

    def sources(self, index: int) -> tuple[int, ...]:
        return (index - 1, *(absolute(reference, index) for reference in self.from_))


@dataclass(frozen=True, kw_only=True)
class Shortcut(Combine):
    """Adds earlier layers to the one before, over the channels that they have in common."""

    weights_type: Annotated[
        Literal["none", "per_feature", "per_layer", "per_channel"],
        Key("Learn a weight for each input, or for each channel of each input."),
    ] = "none"
    weights_normalization: Annotated[
        Literal["none", "relu", "avg_relu", "softmax"], Key("How the weights are made to sum to 1.")
    ] = "none"
    any_size: bool = False  # not a key: Darknet's ResNet classifiers join layers of two sizes

    def shape(self, *inputs: Shape) -> Shape:
        if not self.any_size:
            _require_one_size(inputs)
        return inputs[0]

    def tensors(self, *inputs: Shape) -> tuple[Tensor, ...]:
        if self.weights_type == "none":
            return ()
        channels = inputs[0].channels if self.weights_type == "per_channel" else 1
        return (Tensor("weights", (len(inputs), channels), fill=1.0),)

    def flops(self, *inputs: Shape) -> int:
        return math.prod(inputs[0]) * len(self.from_) * (1 if self.weights_type == "none" else 2)


@dataclass(frozen=True, kw_only=True)
class Sam(Combine):
    """Multiplies the layer before by another of the same shape."""

    def shape(self, *inputs: Shape) -> Shape:
        _require_one_size(inputs)
        if len(inputs) != 2 or inputs[0] != inputs[1]:
            raise SpecError(f"from= must be one layer of shape {inputs[0]}", "correct it", "from")
        return inputs[0]


@dataclass(frozen=True, kw_only=True)
class ScaleChannels(Combine):
    """Multiplies another layer by the one before, which has one value per channel."""

    scale_wh: Annotated[bool, Key("The gate has one value per pixel instead.")] = False

    def shape(self, *inputs: Shape) -> Shape:
        gate, scaled = inputs[0], inputs[-1]
        needed = scaled._replace(channels=1) if self.scale_wh else Shape(1, 1, scaled.channels)
        if len(inputs) != 2 or gate != needed:
            problem = f"scaling a {scaled} layer needs a {needed} gate before it, not {gate}"
            raise SpecError(problem, "correct from= or the layer before", "from")
        return scaled
