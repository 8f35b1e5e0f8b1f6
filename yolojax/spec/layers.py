"""The layer kinds. Fields are the cfg's keys, with Darknet's defaults."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from yolojax.spec.keys import Key, SpecError

MOST_CHANNELS = 2**17
LARGEST_WINDOW = 256

ActivationName = Literal[
    "linear", "leaky", "relu", "logistic", "mish", "swish", "tanh", "loggy", "revleaky", "relie",
    "ramp", "relu6", "hardtan", "hard_mish", "gelu", "elu", "selu", "lhtan", "plse", "stair",
    "normalize_channels", "normalize_channels_softmax", "normalize_channels_softmax_maxval",
]  # fmt: skip
Activation = Annotated[ActivationName, Key("Function applied to the layer's result.")]


class Shape(NamedTuple):
    height: int
    width: int
    channels: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"


@dataclass(frozen=True)
class Tensor:
    """An array that a layer stores. Kernels are HWIO here, and OIHW in a `.weights` file."""

    name: str
    shape: tuple[int, ...]
    fill: float = 0.0
    spread: float = 0.0  # starts as `fill` plus a uniform draw from ±spread

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_statistic(self) -> bool:
        return self.name in ("mean", "variance")


def norm_tensors(channels: int) -> tuple[Tensor, ...]:
    """In file order. Darknet starts the rolling variance at 0, not 1."""
    size = (channels,)
    return (
        Tensor("bias", size),
        Tensor("scale", size, fill=1.0),
        Tensor("mean", size),
        Tensor("variance", size),
    )


def absolute(reference: int, index: int) -> int:
    """The layer that `reference`, written in layer `index`, points at."""
    target = reference + index if reference < 0 else reference
    if not 0 <= target < index:
        raise SpecError(
            f"layer {index} refers to {reference}, which is not an earlier layer",
            f"use 0 to {index - 1}, or -1 to -{index} to count back" if index else "remove it",
        )
    return target


@dataclass(frozen=True, kw_only=True)
class Layer:
    """The keys that every layer takes, and the behaviour of one that passes its input on."""

    stopbackward: Annotated[
        int,
        Key(
            "1 freezes the layers before this one; N stops gradients here for N iterations.", low=0
        ),
    ] = 0
    onlyforward: Annotated[bool, Key("Pass no gradient through this layer.")] = False
    dont_update: Annotated[int, Key("Leave this layer as it is for so many iterations.", low=0)] = 0
    burnin_update: Annotated[int, Key("The same, in multiples of `burn_in`.", low=0)] = 0
    train_only_bn: Annotated[bool, Key("Up to this layer, train batch norm alone.")] = False
    learning_rate: Annotated[float, Key("Multiplies the rate for this layer.", low=0)] = 1.0
    clip: Annotated[float, Key("Clamps the kernel to ± this; 0 is off.", low=0)] = 0.0
    dontload: Annotated[bool, Key("Start training without this layer's weights.")] = False
    dontloadscales: Annotated[bool, Key("The same, for its batch norm alone.")] = False
    burn_in_hold: int = 0  # not a key: the iterations that `burnin_update` comes to

    def sources(self, index: int) -> tuple[int, ...]:
        """The layers that this one reads when it stands at `index`; -1 is the image."""
        return (index - 1,)

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def tensors(self, *inputs: Shape) -> tuple[Tensor, ...]:
        """What the layer stores, in the order of a `.weights` file."""
        return ()

    def flops(self, *inputs: Shape) -> int:
        """Operations per image, counted as in Darknet's table."""
        return 0


@dataclass(frozen=True, kw_only=True)
class Strided(Layer):
    """A layer that slides a window."""

    stride: Annotated[int, Key("Step of the window.", low=1, high=LARGEST_WINDOW)] = 1
    stride_x: Annotated[
        int | None, Key("Overrides `stride` across.", low=1, high=LARGEST_WINDOW)
    ] = None
    stride_y: Annotated[int | None, Key("Overrides `stride` down.", low=1, high=LARGEST_WINDOW)] = (
        None
    )
    antialiasing: Annotated[
        int, Key("Work at stride 1, then subsample with a 3×3 (1) or 2×2 (2) blur.", low=0, high=2)
    ] = 0

    @property
    def strides(self) -> tuple[int, int]:
        return self.stride_y or self.stride, self.stride_x or self.stride

    @property
    def window_strides(self) -> tuple[int, int]:
        """Under antialiasing it is the blur that subsamples."""
        return (1, 1) if self.antialiasing else self.strides

    def _slide(self, x: Shape, size: int, padding: int, channels: int) -> Shape:
        """The output before any blur, given the total padding of one axis."""
        if min(x.height, x.width) + padding < size:
            raise SpecError(
                f"a window of size {size} does not fit the {x} input", "raise width and height"
            )
        down, across = self.window_strides
        height = (x.height + padding - size) // down + 1
        return Shape(height, (x.width + padding - size) // across + 1, channels)

    def _blurred(self, x: Shape) -> Shape:
        if not self.antialiasing:
            return x
        if min(x.height, x.width) < self.antialiasing:
            raise SpecError(f"the blur does not fit the {x} input", "raise width and height")
        down, across = self.strides
        height = (x.height - self.antialiasing) // down + 1
        return Shape(height, (x.width - self.antialiasing) // across + 1, x.channels)


@dataclass(frozen=True, kw_only=True)
class Convolutional(Strided):
    """Convolution, then batch norm or a bias, then the activation."""

    filters: Annotated[int, Key("Output channels.", low=1, high=MOST_CHANNELS)] = 1
    size: Annotated[int, Key("Side of the kernel.", low=1, high=LARGEST_WINDOW)] = 1
    groups: Annotated[int, Key("Independent blocks of channels.", low=1)] = 1
    dilation: Annotated[int, Key("Spacing of the kernel's taps.", low=1, high=LARGEST_WINDOW)] = 1
    pad: Annotated[bool, Key("Pad by `size // 2`, whatever `padding` says.")] = False
    padding: Annotated[int, Key("Zeros on each side.", low=0, high=LARGEST_WINDOW)] = 0
    batch_normalize: Annotated[bool, Key("Normalise over each mini-batch.", low=0, high=1)] = False
    activation: Activation = "logistic"
    share_index: Annotated[int | None, Key("Use the weights of that layer.")] = None

    @property
    def margin(self) -> int:
        """Zeros on each side, before dilation."""
        return self.size // 2 if self.pad else self.padding

    @property
    def spacing(self) -> int:
        return 1 if self.size == 1 else self.dilation

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        if x.channels % self.groups or self.filters % self.groups:
            problem = (
                f"groups={self.groups} must divide {x.channels} inputs and {self.filters} filters"
            )
            raise SpecError(problem, "choose a common divisor", "groups")
        if self.spacing > 1 and 2 * self.margin != self.size - 1:
            raise SpecError("dilation needs an odd size and full padding", "set pad=1", "dilation")
        return self._blurred(self._slide(x, self.size, 2 * self.margin, self.filters))

    def tensors(self, *inputs: Shape) -> tuple[Tensor, ...]:
        depth = inputs[0].channels // self.groups
        spread = math.sqrt(2 / (self.size**2 * depth))
        kernel = Tensor("kernel", (self.size, self.size, depth, self.filters), spread=spread)
        norm = norm_tensors(self.filters)
        return (*norm, kernel) if self.batch_normalize else (norm[0], kernel)

    def flops(self, *inputs: Shape) -> int:
        out = self._slide(inputs[0], self.size, 2 * self.margin, self.filters)
        return 2 * self.tensors(*inputs)[-1].size * out.height * out.width


@dataclass(frozen=True, kw_only=True)
class Pool(Strided):
    """The geometry that both windowed pools share."""

    size: Annotated[
        int | None, Key("Side of the window; `stride` if absent.", low=1, high=LARGEST_WINDOW)
    ] = None
    padding: Annotated[int | None, Key("Of both sides together; `size − 1` if absent.", low=0)] = (
        None
    )

    @property
    def window(self) -> int:
        return self.size or self.stride

    @property
    def margins(self) -> tuple[int, int]:
        """Before and after; an odd cell goes to the bottom and right."""
        total = self.window - 1 if self.padding is None else self.padding
        return total // 2, total - total // 2

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        if self.margins[1] >= self.window:
            problem = f"padding={self.padding} leaves windows wholly outside the image"
            raise SpecError(problem, f"use at most {2 * self.window - 2}", "padding")
        return self._blurred(self._slide(x, self.window, sum(self.margins), x.channels))

    def flops(self, *inputs: Shape) -> int:
        (x,) = inputs
        return self.window**2 * math.prod(
            self._slide(x, self.window, sum(self.margins), x.channels)
        )


@dataclass(frozen=True, kw_only=True)
class Maxpool(Pool):
    """The largest value of each window."""


@dataclass(frozen=True, kw_only=True)
class LocalAvgpool(Pool):
    """The mean of each window's cells that lie inside the image."""


@dataclass(frozen=True, kw_only=True)
class Avgpool(Layer):
    """The mean of each whole channel."""

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(1, 1, inputs[0].channels)


@dataclass(frozen=True, kw_only=True)
class Batchnorm(Layer):
    """Batch norm with no activation."""

    def tensors(self, *inputs: Shape) -> tuple[Tensor, ...]:
        return norm_tensors(inputs[0].channels)


@dataclass(frozen=True, kw_only=True)
class Activate(Layer):
    """An activation alone."""

    activation: Activation = "linear"


@dataclass(frozen=True, kw_only=True)
class Empty(Layer):
    """Passes its input on."""


@dataclass(frozen=True, kw_only=True)
class Dropout(Layer):
    """Zeroes values at random in training, in place: a route to the layer before sees them too."""

    probability: Annotated[float, Key("Share of values zeroed.", low=0, below=1)] = 0.2


@dataclass(frozen=True, kw_only=True)
class Upsample(Layer):
    """Nearest-neighbour enlargement."""

    stride: Annotated[
        int, Key("Factor; a negative one sums blocks.", low=-LARGEST_WINDOW, high=LARGEST_WINDOW)
    ] = 2
    scale: Annotated[float, Key("Multiplies the result.")] = 1.0

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        if self.stride == 0:
            raise SpecError("stride=0 is not a factor", "use stride=2", "stride")
        if self.stride < 0:
            return _shrunk(x, -self.stride, x.channels)
        return Shape(x.height * self.stride, x.width * self.stride, x.channels)


@dataclass(frozen=True, kw_only=True)
class Reorg3d(Layer):
    """Space to depth."""

    stride: Annotated[int, Key("Side of the blocks.", low=1, high=LARGEST_WINDOW)] = 1

    def shape(self, *inputs: Shape) -> Shape:
        return _shrunk(inputs[0], self.stride, inputs[0].channels * self.stride**2)


@dataclass(frozen=True, kw_only=True)
class Reorg(Reorg3d):
    """YOLOv2's shuffle, which has the shape of space to depth but not its order."""

    def shape(self, *inputs: Shape) -> Shape:
        if inputs[0].channels % self.stride**2:
            problem = f"stride² must divide the {inputs[0].channels} input channels"
            raise SpecError(problem, "use [reorg3d] instead", "stride")
        return super().shape(*inputs)


def _shrunk(x: Shape, factor: int, channels: int) -> Shape:
    if x.height % factor or x.width % factor:
        raise SpecError(f"{factor} does not divide the {x} input", "change width and height")
    return Shape(x.height // factor, x.width // factor, channels)
