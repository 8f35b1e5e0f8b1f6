"""The random choices of a classifier's batch. `loader/choices.py` makes a detector's.

A sample is made of panes: one, or two under mixup and cutmix, or four in a mosaic. Pairs are x, y.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from yolojax.dataset.dataset import Dataset
from yolojax.dataset.sampling import Request, SamplingPolicy, WholeImageSampler
from yolojax.loader.choices import BATCHES_AT_ONCE, truth_capacity
from yolojax.spec.network import Network
from yolojax.spec.settings import Size

_CUTMIX_SIDES, _MOSAIC_CUTS = (0.3, 0.8), (0.2, 0.8)  # as shares of the input's sides
_BLURRED = 0.25  # of the samples

# How many uniform draws a pane takes for each purpose. From `mix` on, the first pane's count.
_DRAWS = np.dtype([
    ("image", float), ("side", float), ("angle", float), ("offset", float, 2), ("flip", float),
    ("hue", float), ("scale", float, 3), ("invert", float, 3),
    ("mix", float), ("kind", float), ("cut", float, 2), ("corner", float, 2), ("blur", float),
])  # fmt: skip


class ClassPanes(NamedTuple):
    """The leading axes of every field are samples and panes."""

    image: np.ndarray  # its number, or −1 for a pane that this sample does not have
    warp: np.ndarray  # 2 × 3, in float32: from a pixel of the input to its place in the image
    colour: np.ndarray  # in float32: turns of hue, and the factors on saturation and exposure
    area: np.ndarray  # left, top, right and bottom of what it covers; later panes lie on top


class ClassChoices(NamedTuple):
    size: Size
    panes: ClassPanes
    blurred: np.ndarray  # whether each sample is
    truths: np.ndarray  # samples × capacity × 5: a row's `w` is its class's share


class ClassBatchPlanner:
    """Darknet's augmentation. `sizes` has the height and width at which each image is held."""

    def __init__(
        self,
        network: Network,
        policy: SamplingPolicy,
        dataset: Dataset,
        sizes: np.ndarray,
        seed: int,
    ) -> None:
        assert network.cropping
        self.network, self.settings = network, network.cropping
        self.sampler = WholeImageSampler(network, policy, dataset, sizes, seed)
        self._policy, self._seed, self._sides = policy, seed, sizes[:, ::-1]
        self._labels, self._capacity = dataset.labels(), truth_capacity(network, dataset)
        self._extent = np.array(network.batching.size[::-1])

    def choose(self, iteration: int, slots: np.ndarray, lost: Collection[int] = ()) -> ClassChoices:
        """For these places in the iteration's batch. A `lost` image is replaced by another draw."""
        return next(self.in_turn([iteration], slots, lost))

    def in_turn(
        self, iterations: Iterable[int], slots: np.ndarray, lost: Collection[int] = ()
    ) -> Iterator[ClassChoices]:
        """What `choose` gives for each iteration, in less time."""
        size, remaining = self.network.batching.size, iter(iterations)
        while block := list(itertools.islice(remaining, BATCHES_AT_ONCE)):
            panes, blurred, truths = self._samples(block, slots, lost)
            for first in range(0, len(truths), len(slots)):
                own = slice(first, first + len(slots))
                yield ClassChoices(
                    size, ClassPanes(*(x[own] for x in panes)), blurred[own], truths[own]
                )

    def _samples(
        self, iterations: list[int], slots: np.ndarray, lost: Collection[int]
    ) -> tuple[ClassPanes, np.ndarray, np.ndarray]:
        network, settings = self.network, self.settings
        shape = network.batching.images, settings.panes, _DRAWS.itemsize // 8
        streams = (np.random.default_rng([self._seed, each, 0, 2]) for each in iterations)
        draws = np.concatenate([each.random(shape)[slots] for each in streams]).view(_DRAWS)[..., 0]
        may_mix = [self._policy.mixes_at(network, each) for each in iterations]
        area, share = self._layout(draws[:, 0], np.repeat(may_mix, len(slots)))
        is_used = (share > 0) | (np.arange(settings.panes) == 0)
        request = Request(iterations, slots, lost, is_used, draws["image"], np.empty(0))
        image = self.sampler.images(request)
        limits = np.array([settings.aspect, settings.saturation, settings.exposure])
        factors = 1 + (limits - 1) * draws["scale"]
        factors = np.where(draws["invert"] < 0.5, 1 / factors, factors)
        colour = np.dstack([settings.hue * (2 * draws["hue"] - 1), factors[..., 1:]])
        warp = self._warps(draws, self._sides[image], factors[..., 0])
        truths = np.zeros((len(draws), self._capacity, 5), np.float32)
        rows = truths[:, : settings.panes]
        rows[..., 0], rows[..., 1:], rows[..., 3] = self._labels[image], (0.5, 0.5, 0, 1), share
        panes = ClassPanes(image, warp, colour.astype(np.float32), area)
        blurred = (draws["blur"][:, 0] < _BLURRED) & (settings.blur > 0)
        return panes, blurred, truths

    def _warps(self, draws: np.ndarray, sides: np.ndarray, aspect: np.ndarray) -> np.ndarray:
        """Darknet scales, turns and crops a square, mirrors it, and resizes that to the input."""
        settings, extent, square = self.settings, self._extent, self._extent.max()
        shorter = _between(settings.sides(extent[0]), draws["side"])
        zoom = shorter / np.minimum(sides[..., 1], np.trunc(sides[..., 0] * aspect)).clip(1)
        steps = np.dstack([aspect, np.ones_like(aspect)]) / zoom[..., None]  # in the image's pixels
        offset = (sides / steps - square).clip(0) * (draws["offset"] - 0.5)
        mirrored = np.dstack([(draws["flip"] < 0.5) & settings.flip, np.zeros(aspect.shape)])
        stretch = (square - 1) / np.maximum(extent - 1, 1) * (1 - 2 * mirrored)
        start = (square - 1) * mirrored - square / 2 + offset
        angle = np.radians(settings.angle) * (2 * draws["angle"] - 1)
        turn = np.dstack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)])
        turn = turn.reshape(*angle.shape, 2, 2) * steps[..., None, :]
        corner = turn @ start[..., None] + sides[..., None] / 2
        return np.concatenate([turn * stretch[..., None, :], corner], -1, dtype=np.float32)

    def _layout(self, draws: np.ndarray, may_mix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The area of each pane, and its share of the truth."""
        extent, mixes = self._extent, self.settings.mixes
        area = np.zeros((len(draws), self.settings.panes, 4), np.int32)
        area[:, 0, 2:], weight = extent, 1.0
        kinds = np.where((draws["mix"] < 0.5) & may_mix, draws["kind"] * len(mixes) // 1, -1)
        for number, mix in enumerate(mixes):
            rows = kinds == number
            own = draws[rows]
            if mix == "mixup":
                area[rows, 1, 2:], weight = extent, 0.5
            elif mix == "cutmix":
                piece = _between(np.outer(_CUTMIX_SIDES, extent), own["cut"])
                corner = _between((0, (extent - piece - 1).clip(0)), own["corner"])
                area[rows, 1] = np.hstack([corner, corner + piece])
            else:
                cut = _between(np.outer(_MOSAIC_CUTS, extent), own["cut"])
                for pane, is_after in enumerate(((1, 0), (0, 1), (1, 1)), 1):
                    area[rows, pane] = np.hstack([cut * is_after, np.where(is_after, extent, cut)])
        share = weight * (area[..., 2:] - area[..., :2]).prod(-1) / extent.prod()
        share[:, 0] = 1 - share[:, 1:].sum(1)
        return area, share


def _between(ends: Iterable[Any], draws: np.ndarray) -> np.ndarray:
    """Whole numbers from the first end to the second, with both."""
    low, high = map(np.trunc, ends)
    return (low + np.trunc(draws * (high + 1 - low))).astype(int)
