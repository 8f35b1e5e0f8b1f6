"""What a recipe decides on the host: its rate, its order of images, and how a run starts."""

import abc
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from yolojax.cfg.build import Cfg
from yolojax.cfg.training_checks import check_training
from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import Problems
from yolojax.formats.weights import Arrays
from yolojax.spec.graph import Graph
from yolojax.spec.network import Network
from yolojax.spec.settings import Size

if TYPE_CHECKING:
    from yolojax.recipes.objective import Objective


@dataclass(frozen=True)
class StartInfo:
    """What a recipe may need to know of how a run starts."""

    untrained: Collection[int] = ()  # the layer numbers of the heads that start at random
    learned: Cfg | None = None  # under which the other heads were trained, if that is on record
    is_borrowed: bool = False  # whether those are a published network's, made for other classes
    loaded: int = 0  # the layers before this one start from trained weights
    iteration: int = 0  # if it goes on with an earlier run, whose cfg `learned` then is
    open_ended: bool = False  # whether `max_batches` is only what adapting the cfg wrote


class Recipe(abc.ABC):
    """The methods that are not abstract leave the cfg, the weights and the images as they are."""

    rate_key: ClassVar[str]  # the key of `[net]` to point at when a run diverges
    divergence_fix: ClassVar[str]
    uses_dropout: ClassVar[bool] = True

    @abc.abstractmethod
    def objective(self) -> "Objective":
        """The half that runs inside the steps. Calling this loads JAX."""

    @abc.abstractmethod
    def rate(self, network: Network, iteration: int, seed: int) -> float:
        """The learning rate. Iterations count from 1."""

    def idle_keys(self) -> dict[str, str]:
        """The keys of `[net]` and the heads that it ignores, each with what to do instead."""
        return {}

    def check(self, cfg: Cfg, problems: Problems, *, about_to_train: bool = True) -> None:
        """Report whatever keeps it from training this cfg, and each `--set` that it ignores."""
        check_training(cfg, problems, about_to_train=about_to_train)
        idle = self.idle_keys()
        for section in (cfg.sections[0], *cfg.head_sections().values()):
            for key, entry in section.entries.items():
                if entry.is_override and key in idle:
                    problem = f"{key} has no effect under the {cfg.network.graph.recipe} recipe"
                    problems.warn(entry.where, problem, idle[key])

    def fits_anchors(self, cfg: Cfg) -> bool:
        """Whether it gives untrained heads anchors of its own."""
        return False

    def fit_project(self, cfg: Cfg, train: Dataset, own_size: Size) -> Cfg:
        """A new project's cfg, whose input was `own_size` before it was fitted to the data."""
        return cfg

    def usual_length(self, network: Network, train: Dataset) -> int:
        """For a cfg whose `max_batches` is Darknet's rule of thumb."""
        return network.schedule.max_batches

    def kept_heads(self, graph: Graph, start_info: StartInfo) -> list[int]:
        """Those that start from their stored weights as they are, and so must decode as before."""
        return [index for index in graph.heads if index not in start_info.untrained]

    def prepare_cfg(self, cfg: Cfg, train: Dataset, start_info: StartInfo) -> tuple[Cfg, list[str]]:
        """The cfg that the run will train and save, with notes for the user on what changed."""
        return cfg, []

    def prepare_weights(self, weights: Arrays, network: Network, start_info: StartInfo) -> Arrays:
        """The arrays that the first iteration starts from."""
        return weights

    def turns(self, images: int, seed: int, positions: np.ndarray) -> np.ndarray | None:
        """The image for each position of the run, or None to draw them with replacement."""
        return None

    def mixes_at(self, network: Network, iteration: int) -> bool:
        """Whether the cfg's mosaic or mixup applies."""
        return True

    def distortion_at(self, network: Network, iteration: int) -> float:
        """The factor on the margins that `jitter` and `resize` give."""
        return 1

    def frames_objects(self, network: Network) -> bool:
        """Whether crops and mosaics keep an object of each image whole."""
        return False

    def averaged(self, network: Network) -> range:
        """The iterations whose weights are averaged. At `stop` the average replaces them."""
        return range(0)

    def first_scored(self, network: Network) -> int:
        """`--map` scores no earlier iteration than this one."""
        return 0

    def advice_from_scratch(self, graph: Graph) -> str:
        """A sentence for a user who starts from random weights, or nothing."""
        return ""

    def closing_notes(self, effective_cfg: Path) -> list[str]:
        """What the user must know in order to use the finished weights."""
        return []
