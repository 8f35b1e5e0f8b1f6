"""A batch's random choices, drawn apart from its pixels. They follow from its seed and position.

A sample is made of panes: one, or two under mixup, or four in a mosaic. Every array here covers all
the panes of a batch, since a loop over them could not keep up with a GPU. Pairs are x, then y.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from yolojax.dataset import box_transforms
from yolojax.dataset.box_transforms import (
    AFTER_CUT,
    BoxTable,
    Crops,
    Moving,
    into_crops,
    into_mosaics,
    padded,
)
from yolojax.dataset.dataset import Dataset
from yolojax.dataset.gaps import gap_rows, most_gaps
from yolojax.dataset.sampling import ImageSampler, Request, SamplingPolicy, WholeImageSampler
from yolojax.spec.network import Network
from yolojax.spec.settings import Size
from yolojax.tiling.sampler import TileSampler
from yolojax.tiling.statistics import statistics_of

BACKGROUND_BLUR = 17  # the side of its kernel
BATCHES_AT_ONCE = 8  # most of the time for one batch goes to starting NumPy's loops

# How many uniform draws a pane takes for each purpose. The first pane's `mix` and `cut` count.
_DRAWS = np.dtype([
    ("image", float), ("jitter", float, 4), ("zoom", float, 2), ("flip", float), ("hue", float),
    ("scale", float, 2), ("invert", float, 2), ("blur", float), ("noisy", float),
    ("seed", float, 2), ("merge", float), ("mix", float), ("cut", float, 2),
])  # fmt: skip


class Panes(NamedTuple):
    """How to make each pane. The leading axes of every field are samples and panes."""

    image: np.ndarray  # its number, or −1 for a pane that this sample does not have
    margins: np.ndarray  # source pixels cut off at the left, top, right and bottom; negative pads
    flip: np.ndarray
    hue: np.ndarray  # added to OpenCV's hue, which runs from 0 to 179
    scales: np.ndarray  # the factors on saturation and on exposure, in float32
    blur: np.ndarray  # the side of the kernel; 1 leaves the pane sharp
    spared: np.ndarray  # for each box that the blur leaves out: its edges in pixels
    noise: np.ndarray  # the seed, in uint32; 0 adds none
    shift: np.ndarray  # from a pixel of the mosaic to the pixel of the pane that it shows


class Choices(NamedTuple):
    size: Size
    panes: Panes
    cut: np.ndarray  # where each sample's panes meet; the far corner if it is not a mosaic
    truths: np.ndarray  # samples × capacity × 5


def truth_capacity(network: Network, dataset: Dataset) -> int:
    """The rows of truths that each image of a batch has room for."""
    return _box_capacity(network, dataset) + _gap_capacity(network, dataset)


def _box_capacity(network: Network, dataset: Dataset) -> int:
    return network.sampling.capacity(max(1, statistics_of(network, dataset).most_in_a_sample))


def _gap_capacity(network: Network, dataset: Dataset) -> int:
    return network.graph.label_gaps and network.augmentation.panes * most_gaps(dataset)


class BatchPlanner:
    """Darknet's augmentation. `sizes` has the height and width at which each image is held."""

    def __init__(
        self,
        network: Network,
        policy: SamplingPolicy,
        dataset: Dataset,
        sizes: np.ndarray,
        seed: int,
    ) -> None:
        self.network, self.capacity = network, _box_capacity(network, dataset)
        self._gap_capacity = _gap_capacity(network, dataset)
        if self._gap_capacity:
            self._gaps = BoxTable([gap_rows(dataset.record(n)) for n in range(len(dataset))])
        self._policy, self._seed = policy, seed
        self.sampler: ImageSampler
        if network.tiling.size:
            self.sampler = TileSampler(network, dataset, sizes, seed, self.capacity)
            self._most_unblurred = self.capacity
        else:
            self.sampler = WholeImageSampler(network, policy, dataset, sizes, seed)
            self._most_unblurred = max(1, *map(len, dataset.boxes))

    def choose(self, iteration: int, slots: np.ndarray, lost: Collection[int] = ()) -> Choices:
        """For these places in the iteration's batch. A `lost` image is replaced by another draw."""
        return next(self.in_turn([iteration], slots, lost))

    def in_turn(
        self, iterations: Iterable[int], slots: np.ndarray, lost: Collection[int] = ()
    ) -> Iterator[Choices]:
        """What `choose` gives for each iteration, in less time."""
        sizes = self.network.multi_scale
        for size, alike in itertools.groupby(iterations, lambda n: sizes.size(n, self._seed)):
            while block := list(itertools.islice(alike, BATCHES_AT_ONCE)):
                panes, cut, truths = self._samples(block, size, slots, lost)
                for first in range(0, len(cut), len(slots)):
                    own = slice(first, first + len(slots))
                    yield Choices(size, Panes(*(x[own] for x in panes)), cut[own], truths[own])

    def _samples(
        self, iterations: Sequence[int], size: Size, slots: np.ndarray, lost: Collection[int]
    ) -> tuple[Panes, np.ndarray, np.ndarray]:
        """The panes, cuts and truths of several batches, one after another."""
        settings, extent = self.network.augmentation, np.array(size[::-1])
        drawn = (self._draws(iteration, slots) for iteration in iterations)
        uniform, mixed = map(np.concatenate, zip(*drawn, strict=True))
        draws = uniform.view(_DRAWS)[..., 0]
        seeds = (draws["seed"] * 2**32).astype(np.uint32)
        is_used = mixed[:, None] | (np.arange(settings.panes) == 0)
        scene = self.sampler.scene(
            Request(iterations, slots, lost, is_used, draws["image"], seeds[..., 0])
        )
        sides, flip = scene.sides, (draws["flip"] < 0.5) & settings.flip
        strengths = [self._policy.distortion_at(self.network, each) for each in iterations]
        margins = self._margins(draws, sides, extent, np.repeat(strengths, len(slots)))
        cut, shift = _cuts(draws, mixed & settings.mosaic, extent), np.zeros_like(sides)
        frames = self._policy.frames_objects(self.network)
        if frames:
            places = np.modf(draws["zoom"] * 2**24)[0]  # the late digits are draws of their own
            crops, jitter = Crops(sides, margins, flip), self.network.sampling.jitter
            margins = box_transforms.framed(
                crops, scene.focus(places), cut / extent, places, jitter
            )
        elif settings.mosaic:
            margins, shift = _mosaics(draws, mixed, Crops(sides, margins, flip), cut, extent)
        kept = sides - margins[..., :2].clip(0) - margins[..., 2:].clip(0)
        margins *= (kept > 0).all(-1, keepdims=True)  # an empty crop is the whole image

        crops, boxes = scene.shown(Crops(sides, margins, flip))
        boxes = into_crops(boxes, crops, extent)
        blur, spared = self._blurs(draws["blur"], boxes, extent)
        if settings.mosaic:
            boxes = into_mosaics(boxes, mixed, cut, shift, extent, settings.mosaic_bound or frames)
        noise = (seeds[..., 1] | 1) * ((draws["noisy"] < 0.5) & (settings.gaussian_noise > 0))
        colours = self._colours(draws)
        panes = Panes(scene.image, crops.margins, flip, *colours, blur, spared, noise, shift)
        truths = padded(*scene.taught(boxes, crops, frames), len(cut), self.capacity)
        if self._gap_capacity:
            gaps = self._gaps.shuffled(scene.image.ravel(), seeds[..., 0].ravel())
            gaps = into_crops(gaps, crops, extent)
            if settings.mosaic:
                gaps = into_mosaics(gaps, mixed, cut, shift, extent, bounded=True)
            columns = gaps.columns() * np.array([1, 1, 1, -1, 1], np.float32)[:, None]
            rows = padded(columns, gaps.pane // settings.panes, len(cut), self._gap_capacity)
            truths = np.concatenate([truths, rows], 1)
        return panes, cut, truths

    def _draws(self, iteration: int, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pane's uniform draws, and whether each sample is mixed."""
        network = self.network
        shape = network.batching.images, network.augmentation.panes, _DRAWS.itemsize // 8
        uniform = np.random.default_rng([self._seed, iteration, 0, 2]).random(shape)[slots]
        mixes = self._policy.mixes_at(network, iteration)
        return uniform, (uniform.view(_DRAWS)["mix"][:, 0, 0] < 0.5) & mixes

    def _margins(
        self, draws: np.ndarray, sides: np.ndarray, extent: np.ndarray, strengths: np.ndarray
    ) -> np.ndarray:
        sampling, both = self.network.sampling, np.concatenate([sides, sides], -1)
        margins = np.trunc((2 * draws["jitter"] - 1) * np.trunc(both * sampling.jitter))
        zoom = max(sampling.resize, 1 / sampling.resize)
        outwards = np.trunc(both * ((1 - zoom) / 2))
        inwards = np.trunc(both * ((1 - 1 / zoom) / 2)) if sampling.resize > 1 else 0
        # Left and top share one draw, right and bottom another.
        margins = np.trunc(margins + outwards + draws["zoom"].repeat(2, -1) * (inwards - outwards))
        margins *= strengths[:, None, None]
        if self.network.augmentation.letter_box:
            padding = (sides[..., ::-1] * (extent / extent[::-1]) - sides).clip(0) / 2
            margins -= np.concatenate([padding, padding], -1)
        return margins.astype(int)

    def _colours(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        settings = self.network.augmentation
        hue = np.rint(179 * settings.hue * (2 * draws["hue"] - 1)).clip(-255, 255).astype(int)
        scales = 1 + (np.array([settings.saturation, settings.exposure]) - 1) * draws["scale"]
        return hue, np.where(draws["invert"] < 0.5, 1 / scales, scales).astype(np.float32)

    def _blurs(
        self, draws: np.ndarray, boxes: Moving, extent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A third of the panes stay sharp, a third blur their background, and a third take the
        cfg's strength: 1 is the background too, and more blurs all, but less if a box is small."""
        most = self.network.augmentation.blur
        if not most:
            return np.ones(draws.shape, int), np.zeros((*draws.shape, 0, 4), np.int16)
        strength = np.array([0, 1, most])[(3 * draws).astype(int)].ravel()
        pixels = boxes.edges * extent[:, None]
        smallest = np.full(draws.size, np.inf)
        np.minimum.at(smallest, boxes.pane, (pixels[1] - pixels[0]).min(0))
        limit = np.nan_to_num(smallest, posinf=0).astype(int) // 8
        strength = np.where(strength > 1, np.minimum(strength, limit), strength)
        side = np.where(strength == 1, BACKGROUND_BLUR, strength // 2 * 2 + 1)
        edges = (pixels.reshape(4, -1).round() * (strength[boxes.pane] == 1)).astype(np.int16)
        spared = padded(edges, boxes.pane, draws.size, self._most_unblurred)
        return side.reshape(draws.shape), spared.reshape(*draws.shape, -1, 4)


def _cuts(draws: np.ndarray, mosaic: np.ndarray, extent: np.ndarray) -> np.ndarray:
    first, last = extent // 5, extent * 4 // 5
    cut = first + (draws["cut"][:, 0] * (last + 1 - first)).astype(int)
    return np.where(mosaic[:, None], cut, extent)


def _mosaics(
    draws: np.ndarray, mixed: np.ndarray, crops: Crops, cut: np.ndarray, extent: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The margins and the shifts. Panes are full-size images, cropped and not shrunk: each shows
    its corner that faces the cut."""
    low, high = crops.margins[..., :2], crops.margins[..., 2:]
    low_faces_cut = AFTER_CUT ^ crops.mirrored
    # Half of the time, both margins of each axis move to the side that faces the cut.
    merged, total = ((draws["merge"] < 0.5) & mixed[:, None])[..., None], low + high
    low = np.where(merged, total * low_faces_cut, low)
    high = total - low
    # The window then moves inwards by Darknet's estimate of the padding on that side.
    padding = (-np.where(low_faces_cut, low, high)).clip(0) * extent // crops.sides
    slack = np.where(AFTER_CUT, cut[:, None], extent - cut[:, None])
    hidden = slack - np.minimum(padding, slack)
    return np.concatenate([low, high], -1), np.where(AFTER_CUT, -hidden, hidden)
