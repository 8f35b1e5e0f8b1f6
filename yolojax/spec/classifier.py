"""The layer kinds and the keys of `[net]` that only a classifier has."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from yolojax.spec.keys import Key, SpecError
from yolojax.spec.layers import MOST_CHANNELS, Activation, Layer, Shape, Tensor, norm_tensors
from yolojax.spec.settings import LARGEST_SIDE

USUAL_BLUR = 15  # the side of the kernel under `blur=1`

Mix = Literal["mixup", "cutmix", "mosaic"]
# By the value of `mixup`, which is where Darknet stores `cutmix` and `mosaic` too.
_MIXES: tuple[tuple[Mix, ...], ...] = (), ("mixup",), ("cutmix",), ("mosaic",), ("cutmix", "mosaic")


@dataclass(frozen=True, kw_only=True)
class Connected(Layer):
    """Every output sees the whole input, which is read channel by channel."""

    output: Annotated[int, Key("Number of outputs.", low=1, high=MOST_CHANNELS)] = 1
    batch_normalize: Annotated[bool, Key("Normalise over each mini-batch.", low=0, high=1)] = False
    activation: Activation = "logistic"

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(1, 1, self.output)

    def tensors(self, *inputs: Shape) -> tuple[Tensor, ...]:
        """The kernel is that of a 1×1 convolution, and comes before the batch norm's arrays."""
        depth, (bias, *norm) = math.prod(inputs[0]), norm_tensors(self.output)
        kernel = Tensor("kernel", (1, 1, depth, self.output), spread=math.sqrt(2 / depth))
        return (bias, kernel, *norm * self.batch_normalize)

    def flops(self, *inputs: Shape) -> int:
        return 2 * math.prod(inputs[0]) * self.output


@dataclass(frozen=True, kw_only=True)
class Crop(Layer):
    """The centre of its input, or in training a piece at random. No gradient passes through it."""

    crop_width: Annotated[int, Key("Width of the piece.", low=1)] = 1
    crop_height: Annotated[int, Key("Height of the piece.", low=1)] = 1
    noadjust: Annotated[bool, Key("Leave the values as they are; otherwise 2x − 1.")] = False
    flip: Annotated[bool, Key("Mirror half of the images.")] = False
    angle: Annotated[float, Key("Largest rotation, in degrees.")] = 0.0
    saturation: Annotated[float, Key("Largest factor on saturation.", above=0)] = 1.0
    exposure: Annotated[float, Key("Largest factor on brightness.", above=0)] = 1.0
    shift: Annotated[float, Key("Range of an offset to each colour.")] = 0.0

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        for key, side in (("crop_width", x.width), ("crop_height", x.height)):
            if getattr(self, key) > side:
                problem = f"{key}={getattr(self, key)} is larger than the {x} input"
                raise SpecError(problem, f"use at most {side}, or raise width and height", key)
        return Shape(self.crop_height, self.crop_width, x.channels)


@dataclass(frozen=True, kw_only=True)
class Ending(Layer):
    """One of a classifier's last layers. Each value of its input stands for a class."""

    classes: int = 0  # not a key: it follows from the layers before

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(1, 1, math.prod(inputs[0]))


@dataclass(frozen=True, kw_only=True)
class Softmax(Ending):
    """Turns its input into probabilities, and learns by cross-entropy."""

    groups: Annotated[int, Key("Blocks of classes, each of which adds up to 1.", low=1)] = 1
    temperature: Annotated[float, Key("Divides the input.", above=0)] = 1.0
    noloss: Annotated[bool, Key("Leave the learning to the `[cost]` after it.")] = False

    def shape(self, *inputs: Shape) -> Shape:
        count = math.prod(inputs[0])
        if count % self.groups:
            problem = f"groups={self.groups} does not divide the {count} classes"
            raise SpecError(problem, "use groups=1", "groups")
        return super().shape(*inputs)


@dataclass(frozen=True, kw_only=True)
class Cost(Ending):
    """Learns from the differences to the truth, beside any `[softmax]` before it."""

    type: Annotated[
        Literal["sse", "masked", "smooth"], Key("Squared errors; `smooth` is linear beyond 1.")
    ] = "sse"
    scale: Annotated[float, Key("Weight of its delta.", low=0)] = 1.0


class ClassHyper(NamedTuple):
    """The keys that reach the step as arrays."""

    label_smooth_eps: Annotated[
        float, Key("The share of each truth that the other classes get.", low=0, below=1)
    ] = 0.0


@dataclass(frozen=True, kw_only=True)
class Cropping:
    """A classifier's augmentation."""

    min_crop: Annotated[
        int | None,
        Key("Least shorter side of a scaled image; `width` if absent.", low=1, high=LARGEST_SIDE),
    ] = None
    max_crop: Annotated[
        int | None, Key("The largest; twice `width` if absent.", low=1, high=2 * LARGEST_SIDE)
    ] = None
    angle: Annotated[float, Key("Largest rotation, in degrees.")] = 0.0
    aspect: Annotated[float, Key("Largest factor on the width.", low=0.01, high=100)] = 1.0
    flip: Annotated[bool, Key("Mirror half of the images.")] = True
    hue: Annotated[float, Key("Largest hue shift, as a share of the circle.", low=0)] = 0.0
    saturation: Annotated[float, Key("Largest factor on saturation.", low=0)] = 1.0
    exposure: Annotated[float, Key("Largest factor on brightness.", low=0)] = 1.0
    blur: Annotated[
        int, Key("Side of the kernel that blurs one image in four; 1 means 15.", low=0, high=99)
    ] = 0
    mixup: Annotated[
        int,
        Key(
            "1 averages two images, half of the time; 2 to 4 are the next two keys.", low=0, high=4
        ),
    ] = 0
    cutmix: Annotated[bool, Key("Paste a piece of another image, half of the time.")] = False
    mosaic: Annotated[bool, Key("Join four images, half of the time.")] = False

    def sides(self, width: int) -> tuple[int, int]:
        """The least and the largest shorter side, at the network's `width`."""
        ends = self.min_crop or width, self.max_crop or 2 * width
        return min(ends), max(ends)

    @property
    def recolours(self) -> bool:
        return (self.hue, self.saturation, self.exposure) != (0, 1, 1)

    @property
    def blur_side(self) -> int:
        """Odd, as OpenCV needs it. 0 is off."""
        return USUAL_BLUR if self.blur == 1 else self.blur and self.blur | 1

    @property
    def mixes(self) -> tuple[Mix, ...]:
        """A mixed sample takes one of these."""
        return _MIXES[(self.mixup, 2, 3, 4)[self.cutmix + 2 * self.mosaic]]

    @property
    def panes(self) -> int:
        """The most source images in one sample."""
        return 4 if "mosaic" in self.mixes else 1 + bool(self.mixes)
