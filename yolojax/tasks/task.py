"""What a task must say and do."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from PIL import Image

from yolojax.cfg.build import Cfg
from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import Location, Problems
from yolojax.display.draw import Style
from yolojax.formats.datafile import DataFile, NameSource
from yolojax.formats.text import Entry
from yolojax.media.images import Pixels
from yolojax.media.windows import Window
from yolojax.metrics.accumulator import APAccumulator
from yolojax.metrics.accuracy import AccuracyAccumulator
from yolojax.metrics.darknet_map import NMS_THRESHOLD, MapSettings
from yolojax.metrics.measures import Measure
from yolojax.metrics.nms import ScoredBoxes
from yolojax.spec.network import Network
from yolojax.spec.settings import Size
from yolojax.tiling.views import View

_MOST_DESCRIBED = 100  # classes


@dataclass(frozen=True)
class ClassLists:
    """What a project's files say of its classes. `counts` is keyed by where each was read."""

    names: list[str] = field(default_factory=list)
    path: str | None = None  # of the file that has the names
    counts: dict[Location, int] = field(default_factory=dict)
    in_paths: tuple[str, ...] = ()  # the words that give an image's class, if its path does
    top: int | None = None


class NmsSettings(NamedTuple):
    threshold: float
    most_overlap: float
    exponent: float | None


class Task(abc.ABC):
    """A classifier travels through a detector's arrays: its label is a box over the whole image."""

    name: ClassVar[str]
    export_name: ClassVar[str]
    measure: ClassVar[Measure]
    default_cfg: ClassVar[str]
    default_thresh: ClassVar[float]
    absent_score: ClassVar[float]  # of a class that the weights never learned
    usual_names: ClassVar[Sequence[str]]  # of published weights
    import_format: ClassVar[str | None] = None  # of its data sets, if there is only one
    hard_list: ClassVar[str | None]  # the `.data` key for boxes that scoring excuses
    # Words for messages.
    example: ClassVar[str]
    class_layers: ClassVar[str]
    kept_layers: ClassVar[str]

    # Reading a project.

    @abc.abstractmethod
    def class_lists(
        self, data: DataFile | None, names: NameSource | None, problems: Problems
    ) -> ClassLists:
        """`names` come before those that `data` points to."""

    @abc.abstractmethod
    def list_entries(self, path: str) -> Iterator[Entry]:
        """The images of a list or a folder."""

    def can_read_labels(self, data: DataFile, lists: ClassLists, problems: Problems) -> bool:
        return True

    def check_dataset(self, cfg: Cfg, dataset: Dataset, problems: Problems) -> None:  # noqa: B027
        """Warn of labels that do not suit the cfg."""

    def check_training_set(  # noqa: B027
        self, cfg: Cfg | None, dataset: Dataset, lists: ClassLists, problems: Problems
    ) -> None:
        """Warn of labels that training would misread or lose."""

    def check_box_options(self, given: Mapping[str, object], problems: Problems) -> None:  # noqa: B027
        """`given` has the flags that only make sense for boxes, with their values."""

    @abc.abstractmethod
    def box_count(self, dataset: Dataset) -> int: ...

    @abc.abstractmethod
    def _totals(self, dataset: Dataset) -> str: ...

    def describe(self, dataset: Dataset, split: str, names: Sequence[str]) -> str:
        counts = np.bincount(dataset.labels(), minlength=len(names))
        shown = zip(names[:_MOST_DESCRIBED], counts, strict=False)
        each = ", ".join(f"{name} {count}" for name, count in shown)
        each += f" and {len(names) - _MOST_DESCRIBED} more" * (len(names) > _MOST_DESCRIBED)
        return ": ".join(filter(None, (split, self._totals(dataset), each)))

    def labelled_classes(self, named: set[int], classes: int) -> set[int]:
        """Those that the labels of a data set decide on, if it has `named` some of them."""
        return named

    def data_keys(self, names_file: str, classes: int) -> dict[str, str]:
        """What a new `.data` file needs beyond its lists and names."""
        return {}

    # Training.

    def shown_epochs(self, epochs: float) -> float | None:
        """For Darknet's line of each iteration."""
        return None

    def backbone_advice(self, backbone: str | None, is_bundled: bool) -> str:
        """For a run that starts from random weights."""
        return ""

    @abc.abstractmethod
    def draw_sample(self, pixels: Pixels, truths: np.ndarray, names: Sequence[str]) -> Image.Image:
        """An augmented image with its labels."""

    # Running a network.

    @abc.abstractmethod
    def view(self, network: Network, most_overlap: float = NMS_THRESHOLD) -> View: ...

    @abc.abstractmethod
    def fitting(self, network: Network) -> str:
        """In a word or two, how the view makes an image fit the input."""

    @abc.abstractmethod
    def targets(
        self, truths: np.ndarray, source: Size, window: Window, capacity: int
    ) -> np.ndarray:
        """An image's labels as the validation loss takes them, in `capacity` rows."""

    @abc.abstractmethod
    def result(
        self, outputs: Sequence[np.ndarray], window: Window, nms: NmsSettings
    ) -> ScoredBoxes:
        """What the step's outputs for one window say."""

    @abc.abstractmethod
    def match(
        self, found: ScoredBoxes, truths: np.ndarray, difficult: np.ndarray, iou_thresh: float
    ) -> np.ndarray:
        """One image's rows for the `accumulator`."""

    @abc.abstractmethod
    def accumulator(
        self, classes: int, settings: MapSettings, process: int, top: int
    ) -> APAccumulator | AccuracyAccumulator: ...

    # Showing its results.

    @abc.abstractmethod
    def shown(self, found: ScoredBoxes, names: Sequence[str], top: int | None) -> ScoredBoxes:
        """Those that are worth reporting."""

    @abc.abstractmethod
    def lines(
        self, found: ScoredBoxes, names: Sequence[str], size: Size, extended: bool
    ) -> Iterator[str]:
        """As Darknet prints them."""

    @abc.abstractmethod
    def placement(self, box: list[float]) -> dict[str, object]:
        """What Darknet's JSON says of where an object is."""

    @abc.abstractmethod
    def draw(
        self, pixels: Pixels, found: ScoredBoxes, names: Sequence[str], style: Style
    ) -> Image.Image: ...
