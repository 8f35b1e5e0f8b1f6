"""Which image each pane of a batch shows. `tiling/sampler.py` does the same for tiles."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from yolojax.dataset import box_transforms
from yolojax.dataset.box_transforms import BoxTable, Crops, Moving
from yolojax.dataset.dataset import Dataset
from yolojax.dataset.gaps import epoch_of
from yolojax.spec.network import Network


class SamplingPolicy(Protocol):
    """The part of a recipe that says which images a run sees."""

    def turns(self, images: int, seed: int, positions: np.ndarray) -> np.ndarray | None: ...

    def mixes_at(self, network: Network, iteration: int) -> bool: ...

    def distortion_at(self, network: Network, iteration: int) -> float: ...

    def frames_objects(self, network: Network) -> bool: ...


class Request(NamedTuple):
    """For some places in the batches of some iterations. The arrays' axes are samples and panes."""

    iterations: Sequence[int]
    slots: np.ndarray
    lost: Collection[int]  # images, which another draw must replace
    is_used: np.ndarray
    draws: np.ndarray  # uniform, to choose the image by
    seeds: np.ndarray  # for the order of the boxes


class Sample(Protocol):
    """Each pane's subject, which augmentation takes for an image. `sides` are x, then y."""

    @property
    def image(self) -> np.ndarray: ...

    @property
    def sides(self) -> np.ndarray: ...

    def focus(self, draws: np.ndarray) -> np.ndarray:
        """The near and the far corner of a box to keep whole, in fractions of the subject."""

    def shown(self, crops: Crops) -> tuple[Crops, Moving]:
        """From crops of the subjects to crops of the images, with the boxes that these may show."""

    def taught(self, boxes: Moving, crops: Crops, frames: bool) -> tuple[np.ndarray, np.ndarray]:
        """The columns of the truths, and the sample of each."""


class ImageSampler(Protocol):
    def scene(self, request: Request) -> Sample: ...

    def at_hand(self, iteration: int, shown: np.ndarray, lost: Collection[int]) -> np.ndarray:
        """The images to hold for an iteration: those `shown`, and any for the next ones."""


class WholeImageSampler:
    """`sizes` has the height and width at which each image is held."""

    def __init__(
        self,
        network: Network,
        policy: SamplingPolicy,
        dataset: Dataset,
        sizes: np.ndarray,
        seed: int,
    ) -> None:
        self._batch, self._policy, self._seed = network.batching.images, policy, seed
        self._sides, self._boxes = sizes[:, ::-1], BoxTable(dataset.boxes)
        self._epoch = epoch_of(dataset)

    def scene(self, request: Request) -> Sample:
        image = self.images(request)
        boxes = self._boxes.shuffled(image.ravel(), request.seeds.ravel())
        return _Whole(image, self._sides[image], boxes)

    def images(self, request: Request) -> np.ndarray:
        count, (iterations, slots, lost, *_) = len(self._epoch), request
        image = (request.draws * count).astype(int)
        positions = ((np.array(iterations)[:, None] - 1) * self._batch + slots).ravel()
        turns = self._policy.turns(count, self._seed, positions)
        if turns is not None:
            image[:, 0] = turns
        image = self._epoch[image]
        image[~request.is_used] = -1
        for row, pane in np.argwhere(np.isin(image, list(lost))) if lost else ():
            turn, place = divmod(row, len(slots))
            again = np.random.default_rng([self._seed, iterations[turn], slots[place], 3 + pane])
            while image[row, pane] in lost:
                image[row, pane] = self._epoch[again.integers(count)]
        return image

    def at_hand(self, iteration: int, shown: np.ndarray, lost: Collection[int]) -> np.ndarray:
        return shown


@dataclass(frozen=True)
class _Whole:
    image: np.ndarray
    sides: np.ndarray
    boxes: Moving

    def focus(self, draws: np.ndarray) -> np.ndarray:
        """Each pane's first box. A pane without boxes gets a point at random."""
        corners = np.stack([draws.reshape(-1, 2)] * 2)
        firsts = np.flatnonzero(np.diff(self.boxes.pane, prepend=-1))
        corners[:, self.boxes.pane[firsts]] = self.boxes.edges[..., firsts].transpose(0, 2, 1)
        return corners.reshape(2, *draws.shape)

    def shown(self, crops: Crops) -> tuple[Crops, Moving]:
        return crops, self.boxes

    def taught(self, boxes: Moving, crops: Crops, frames: bool) -> tuple[np.ndarray, np.ndarray]:
        boxes = boxes.where(box_transforms.is_visible(boxes, crops)) if frames else boxes
        return boxes.columns(), boxes.pane // self.image.shape[1]
