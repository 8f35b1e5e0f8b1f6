"""Classification: one class for each image, read from its path, and top-k accuracy."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from yolojax.dataset.dataset import Dataset, class_entries
from yolojax.dataset.path_classes import WHOLE_IMAGE
from yolojax.dataset.paths import locate
from yolojax.diagnostics import Location, Problems
from yolojax.display.draw import Style, draw_classes
from yolojax.formats.datafile import DataFile, NameSource, names_file, read_names
from yolojax.formats.text import Entry
from yolojax.media.images import Pixels
from yolojax.media.windows import Window
from yolojax.metrics import accuracy
from yolojax.metrics.accuracy import AccuracyAccumulator
from yolojax.metrics.darknet_map import NMS_THRESHOLD, MapSettings
from yolojax.metrics.measures import TOP1
from yolojax.metrics.nms import ScoredBoxes, selected
from yolojax.spec.network import Network
from yolojax.spec.settings import Size
from yolojax.tasks.task import ClassLists, NmsSettings, Task
from yolojax.tiling.views import Centre, View


class ClassificationTask(Task):
    name, export_name, measure = "classifier", "classification", TOP1
    default_cfg, default_thresh, absent_score = "small-classifier.cfg", -math.inf, -math.inf
    usual_names, hard_list, import_format = (), None, "classes"
    example, kept_layers, class_layers = "image", "layers", "the last layer starts"

    def class_lists(
        self, data: DataFile | None, names: NameSource | None, problems: Problems
    ) -> ClassLists:
        """Paths are searched for the `labels`, and results show the `names`. Either can serve as
        both. Darknet's own lists for ImageNet go on beyond `classes`."""
        lists = ClassLists(top=data.count("top", problems) if data else None)
        stated = data.counts.get("classes") if data else None
        given = [
            locate(data, k, problems) for k in ("labels", "names") if data and k in data.entries
        ]
        for each in dict.fromkeys(filter(None, [*given, names])):
            with problems.collecting():
                found, path = read_names(each, problems), names_file(each)
                where = Location(path or "names")
                if stated and len(found) > stated:
                    problem = f"only the first {stated} of {len(found)} names are classes"
                    problems.warn(where, problem, "check the .data file's classes")
                found = found[:stated]
                lists.counts[where] = len(found)
                lists = replace(lists, names=found, path=path, in_paths=lists.in_paths or (*found,))
        if data and stated:
            lists.counts[data.entries["classes"].where] = stated
        return lists

    def list_entries(self, path: str) -> Iterator[Entry]:
        return class_entries(path)

    def can_read_labels(self, data: DataFile, lists: ClassLists, problems: Problems) -> bool:
        if not (lists.in_paths or {"labels", "names"} & data.entries.keys()):
            locate(data, "labels", problems)  # which reports it
        return bool(lists.in_paths)

    def check_box_options(self, given: Mapping[str, object], problems: Problems) -> None:
        for flag in filter(given.get, given):
            problems.error(Location(flag), "a classifier has no boxes", "leave it out")

    def box_count(self, dataset: Dataset) -> int:
        return 0

    def _totals(self, dataset: Dataset) -> str:
        return f"{len(dataset)} images"

    def labelled_classes(self, named: set[int], classes: int) -> set[int]:
        """An image of one class is of no other."""
        return set(range(classes))

    def data_keys(self, names_file: str, classes: int) -> dict[str, str]:
        return {"labels": names_file, "top": "5" if classes > 5 else "2"}

    def shown_epochs(self, epochs: float) -> float:
        return epochs

    def draw_sample(self, pixels: Pixels, truths: np.ndarray, names: Sequence[str]) -> Image.Image:
        return draw_classes(pixels, truths[:, 0].astype(int).tolist(), names, truths[:, 3].tolist())

    def view(self, network: Network, most_overlap: float = NMS_THRESHOLD) -> View:
        return Centre(network.batching.size)

    def fitting(self, network: Network) -> str:
        return "resized and cropped"

    def targets(
        self, truths: np.ndarray, source: Size, window: Window, capacity: int
    ) -> np.ndarray:
        return np.pad(truths, ((0, capacity - len(truths)), (0, 0)))

    def result(
        self, outputs: Sequence[np.ndarray], window: Window, nms: NmsSettings
    ) -> ScoredBoxes:
        """Every class, best first, each with the whole image as its box."""
        scores = outputs[1].ravel()
        order = np.argsort(-scores, kind="stable")
        order = order[np.isfinite(scores[order])]
        return ScoredBoxes(np.full((len(order), 4), WHOLE_IMAGE, np.float32), order, scores[order])

    def match(
        self, found: ScoredBoxes, truths: np.ndarray, difficult: np.ndarray, iou_thresh: float
    ) -> np.ndarray:
        return accuracy.ranked(found, int(truths[0, 0]))

    def accumulator(
        self, classes: int, settings: MapSettings, process: int, top: int
    ) -> AccuracyAccumulator:
        return AccuracyAccumulator(classes, top)

    def shown(self, found: ScoredBoxes, names: Sequence[str], top: int | None) -> ScoredBoxes:
        return selected(found, np.arange(len(found.scores))[:top])

    def lines(
        self, found: ScoredBoxes, names: Sequence[str], size: Size, extended: bool
    ) -> Iterator[str]:
        for label, score in zip(found.labels, found.scores, strict=True):
            yield f"{names[label]}: {score:f}"

    def placement(self, box: list[float]) -> dict[str, object]:
        return {}

    def draw(
        self, pixels: Pixels, found: ScoredBoxes, names: Sequence[str], style: Style
    ) -> Image.Image:
        return draw_classes(pixels, found.labels.tolist(), names, found.scores.tolist(), style)
