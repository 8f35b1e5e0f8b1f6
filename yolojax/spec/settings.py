"""The settings that stay on the host: batching, input size, augmentation and NMS."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from yolojax.spec.keys import Key

LARGEST_SIDE = 16384
ITERATIONS_PER_SIZE = 10
FULL_SIZE_TAIL = 100

Size = tuple[int, int]  # height, width
Precision = Literal["float32", "bfloat16", "float16"]


def letterboxed(source: Size, size: Size) -> Size:
    """How large an image becomes when it is fitted into `size` with its aspect ratio kept."""
    (source_height, source_width), (height, width) = source, size
    if width * source_height < height * source_width:
        return max(1, source_height * width // source_width), width
    return height, max(1, source_width * height // source_height)


@dataclass(frozen=True, kw_only=True)
class Batching:
    width: Annotated[int, Key("Input width in pixels.", low=1, high=LARGEST_SIDE)]
    height: Annotated[int, Key("Input height in pixels.", low=1, high=LARGEST_SIDE)]
    batch: Annotated[int, Key("Images per update.", low=1, high=65536)] = 1
    subdivisions: Annotated[int, Key("Mini-batches per update.", low=1, high=65536)] = 1
    resize_step: Annotated[int, Key("`random=` sizes are multiples of this.", low=1)] = 32

    @property
    def size(self) -> Size:
        return self.height, self.width

    @property
    def mini_batch(self) -> int:
        return max(1, self.batch // self.subdivisions)

    @property
    def images(self) -> int:
        """Images per update: as in Darknet, a remainder of `batch` is lost."""
        return self.mini_batch * self.subdivisions


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    letter_box: Annotated[bool, Key("Keep the aspect ratio by padding, in scoring too.")] = False
    flip: Annotated[bool, Key("Mirror half of the images.")] = True
    hue: Annotated[float, Key("Largest hue shift, as a share of the circle.", low=0)] = 0.0
    saturation: Annotated[float, Key("Largest factor on saturation.", low=0)] = 1.0
    exposure: Annotated[float, Key("Largest factor on brightness.", low=0)] = 1.0
    blur: Annotated[int, Key("1 blurs the background; more, the image too.", low=0, high=999)] = 0
    gaussian_noise: Annotated[int, Key("Deviation of added noise, out of 255.", low=0)] = 0
    mixup: Annotated[bool, Key("Average two images, half of the time.", low=0, high=1)] = False
    mosaic: Annotated[bool, Key("Join four images, half of the time; overrides `mixup`.")] = False
    mosaic_bound: Annotated[bool, Key("Clip each box to its own pane.")] = False

    @property
    def recolours(self) -> bool:
        """If not, the step is skipped: even the round trip through HSV would change the pixels."""
        return (self.hue, self.saturation, self.exposure) != (0, 1, 1)

    @property
    def panes(self) -> int:
        """The most source images in one sample."""
        return 4 if self.mosaic else 2 if self.mixup else 1


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Keys of a head that act on the whole network. Only the last head's values count."""

    jitter: Annotated[float, Key("Largest crop or margin per side.", low=0, high=4)] = 0.2
    resize: Annotated[float, Key("Largest zoom; below 1, out only.", low=0.1, high=10)] = 1.0
    random: Annotated[float, Key("Range of multi-scale training; 1 means 1.4.", low=0, high=8)] = (
        0.0
    )
    max: Annotated[int, Key("Most boxes per training image.", low=1)] = 200

    def capacity(self, boxes: int) -> int:
        """Truth rows per image: a power of two, so that more labels seldom mean compiling again."""
        return min(self.max, max(16, 1 << (boxes - 1).bit_length()))


@dataclass(frozen=True, kw_only=True)
class Suppression:
    """Like `Sampling`, taken from the last head."""

    nms_kind: Annotated[
        Literal["default", "greedynms", "diounms", "cornersnms"], Key("The overlap that NMS uses.")
    ] = "default"
    beta_nms: Annotated[float, Key("Exponent of `diounms`.", low=0)] = 0.6

    @property
    def exponent(self) -> float | None:
        """Of the distance penalty, or None for plain IoU. `greedynms` ignores `beta_nms`."""
        return {"greedynms": 0.6, "diounms": self.beta_nms}.get(self.nms_kind)


@dataclass(frozen=True)
class MultiScale:
    """The input size of each iteration under `random=`."""

    batching: Batching
    setting: float
    max_batches: int

    @property
    def _reach(self) -> float:
        return 1.4 if self.setting == 1 else max(self.setting, 1 / self.setting)

    @property
    def largest(self) -> Size:
        return self._scaled(self._reach) if self.setting else self.batching.size

    def size(self, iteration: int, seed: int) -> Size:
        """The largest size opens the run, to meet any lack of memory early, and closes it."""
        start = (iteration - 1) // ITERATIONS_PER_SIZE * ITERATIONS_PER_SIZE
        if not self.setting or start == 0 or start > self.max_batches - FULL_SIZE_TAIL:
            return self.largest
        draws = random.Random(f"size/{seed}/{start}")
        factor = draws.uniform(1, self._reach)
        return self._scaled(factor if draws.random() < 0.5 else 1 / factor)

    def coming(self, iterations: range, seed: int) -> Iterator[Size]:
        """Each size that these iterations use, in the order of its first use."""
        unseen = set(self.sizes())
        for iteration in itertools.chain(iterations[::ITERATIONS_PER_SIZE], iterations[-1:]):
            size = self.size(iteration, seed)
            if size in unseen:
                unseen.remove(size)
                yield size
            if not unseen:
                return

    def sizes(self) -> list[Size]:
        """Every size that can be drawn, smallest first."""
        if not self.setting:
            return [self.batching.size]
        step, lowest = self.batching.resize_step, 1 / self._reach
        # A side changes where it rounds the other way, and the rule itself changes at 1.
        edges = {lowest, 1.0, self._reach}
        for side in self.batching.size:
            halves = range(int(self._reach * side / step) + 1)
            edges |= {
                edge for k in halves if lowest < (edge := (k + 0.5) * step / side) < self._reach
            }
        factors = [edge + nudge for edge in edges for nudge in (-1e-9, 1e-9)]
        return sorted({self._scaled(min(max(f, lowest), self._reach)) for f in factors})

    def _scaled(self, factor: float) -> Size:
        step = self.batching.resize_step
        height, width = (int(factor * side / step + 1.5) * step for side in self.batching.size)
        if factor < 1 and (height > self.batching.height or width > self.batching.width):
            return self.batching.size
        return height, width
