"""Detection: boxes from label files, NMS, and Darknet's mAP."""

import os
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from yolojax.cfg.build import Cfg
from yolojax.dataset.dataset import Dataset, list_entries
from yolojax.dataset.paths import NAMES_FILE, Locator, locate
from yolojax.diagnostics import Location, Problems
from yolojax.display.draw import Style, draw_boxes, draw_detections
from yolojax.formats import coco
from yolojax.formats.datafile import DataFile, NameSource, names_file, read_names
from yolojax.formats.text import Entry
from yolojax.media.images import Pixels
from yolojax.media.windows import Window
from yolojax.metrics import darknet_map
from yolojax.metrics.accumulator import APAccumulator
from yolojax.metrics.darknet_map import NMS_THRESHOLD, MapSettings
from yolojax.metrics.measures import MAP
from yolojax.metrics.nms import ScoredBoxes, selected, suppress
from yolojax.spec.network import Network
from yolojax.spec.settings import Size
from yolojax.tasks.task import ClassLists, NmsSettings, Task
from yolojax.tiling.statistics import statistics_of
from yolojax.tiling.tile_size import check_object_sizes
from yolojax.tiling.views import LetterBox, Stretched, Tiled, View, truths_in_tile


class DetectionTask(Task):
    name, export_name, measure = "detector", "detection", MAP
    default_cfg, default_thresh, absent_score = "yolov4-tiny.cfg", 0.25, 0.0
    usual_names, hard_list = coco.NAMES, "difficult"
    example, kept_layers = "box", "boxes and objectness"
    class_layers = "the convolutions before the heads start"

    def class_lists(
        self, data: DataFile | None, names: NameSource | None, problems: Problems
    ) -> ClassLists:
        lists = ClassLists()
        source: NameSource | None = names
        if data and not source:
            source = (
                locate(data, "names", problems) if "names" in data.entries else _roboflows(data)
            )
        if source:
            with problems.collecting():
                found, path = read_names(source, problems), names_file(source)
                lists = ClassLists(found, path, {Location(path or "names"): len(found)})
        if data and "classes" in data.counts:
            lists.counts[data.entries["classes"].where] = data.counts["classes"]
        return lists

    def list_entries(self, path: str) -> Iterator[Entry]:
        return list_entries(path)

    def check_dataset(self, cfg: Cfg, dataset: Dataset, problems: Problems) -> None:
        check_object_sizes(cfg.network, dataset, problems)

    def check_training_set(
        self, cfg: Cfg | None, dataset: Dataset, lists: ClassLists, problems: Problems
    ) -> None:
        if lists.names:
            _check_labelimg_names(dataset, lists, problems)
        if cfg:
            _check_crowding(dataset, cfg, problems)

    def box_count(self, dataset: Dataset) -> int:
        return len(dataset.labels())

    def _totals(self, dataset: Dataset) -> str:
        backgrounds = sum(len(rows) == 0 for rows in dataset.boxes)
        return f"{len(dataset)} images ({backgrounds} backgrounds), {self.box_count(dataset)} boxes"

    def backbone_advice(self, backbone: str | None, is_bundled: bool) -> str:
        advice = "A pretrained backbone would help"
        if backbone:
            return f"{advice}: add --weights {backbone}, which downloads by itself"
        # The one bundled cfg without a backbone, the demo's, is made to need none.
        return "" if is_bundled else f"{advice}, if this cfg has one to pass as --weights"

    def draw_sample(self, pixels: Pixels, truths: np.ndarray, names: Sequence[str]) -> Image.Image:
        return draw_boxes(pixels, truths[:, 1:], truths[:, 0].astype(int).tolist(), names)

    def view(self, network: Network, most_overlap: float = NMS_THRESHOLD) -> View:
        each = (LetterBox if network.augmentation.letter_box else Stretched)(network.batching.size)
        if not network.tiling.size:
            return each
        return Tiled(each, network.tiling, most_overlap, network.suppression.exponent)

    def fitting(self, network: Network) -> str:
        return "letterboxed" if network.augmentation.letter_box else "stretched"

    def targets(
        self, truths: np.ndarray, source: Size, window: Window, capacity: int
    ) -> np.ndarray:
        if window.region:
            truths = truths_in_tile(truths, np.divide(window.region, source[::-1] * 2))
        rows = truths[:capacity].copy()
        rows[rows[:, 4] <= 0, 3] = 0
        rows[:, 1:] = window.to_network(rows[:, 1:])
        return np.pad(rows, ((0, capacity - len(rows)), (0, 0)))

    def result(
        self, outputs: Sequence[np.ndarray], window: Window, nms: NmsSettings
    ) -> ScoredBoxes:
        return suppress(window.to_image(outputs[0]), outputs[1], *nms)

    def match(
        self, found: ScoredBoxes, truths: np.ndarray, difficult: np.ndarray, iou_thresh: float
    ) -> np.ndarray:
        return darknet_map.match(found, truths, difficult, iou_thresh)

    def accumulator(
        self, classes: int, settings: MapSettings, process: int, top: int
    ) -> APAccumulator:
        return APAccumulator(classes, settings, process)

    def shown(self, found: ScoredBoxes, names: Sequence[str], top: int | None) -> ScoredBoxes:
        """Without the classes named `dont_show...`, or boxes that overflowed."""
        visible = np.array([not name.startswith("dont_show") for name in names])
        return selected(found, visible[found.labels] & np.isfinite(found.boxes).all(1))

    def lines(
        self, found: ScoredBoxes, names: Sequence[str], size: Size, extended: bool
    ) -> Iterator[str]:
        """From left to right."""
        sides = found.boxes[:, 2:].astype(float)
        places = np.hstack([found.boxes[:, :2] - sides / 2, sides]) * (size[::-1] * 2)
        where = "\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})"
        for row in np.argsort(places[:, 0], kind="stable"):
            line = f"{names[found.labels[row]]}: {100 * found.scores[row]:.0f}%"
            yield line + where.format(*places[row]) if extended else line

    def placement(self, box: list[float]) -> dict[str, object]:
        pairs = zip(("center_x", "center_y", "width", "height"), box, strict=True)
        return {"relative_coordinates": {key: round(value, 6) for key, value in pairs}}

    def draw(
        self, pixels: Pixels, found: ScoredBoxes, names: Sequence[str], style: Style
    ) -> Image.Image:
        return draw_detections(pixels, found, names, style)


def _roboflows(data: DataFile) -> str | None:
    """Roboflow puts the names inside each split's folder."""
    entry = data.entries.get("train") or data.entries.get("valid")
    folder = entry and Locator([data.path], Problems()).find(entry)  # it is reported on later
    path = os.path.join(folder or "", "_darknet.labels")
    return path if folder and os.path.isfile(path) else None


def _check_labelimg_names(dataset: Dataset, lists: ClassLists, problems: Problems) -> None:
    for folder in dict.fromkeys(map(os.path.dirname, dataset.images)):
        path = os.path.join(folder, NAMES_FILE)
        with Problems().collecting():
            if os.path.isfile(path) and read_names(path, Problems()) != lists.names:
                problem = f"labelImg's class list differs from {lists.path}, which is used"
                fix = "check the order of the names"
                problems.warn(Location(path), problem, fix, "classes-txt")


def _check_crowding(dataset: Dataset, cfg: Cfg, problems: Problems) -> None:
    limit, (*_, most, panes) = cfg.network.sampling.max, statistics_of(cfg.network, dataset)
    if most * panes > limit:
        one, mixed = "an image", f", and {panes} images are mixed into one"
        if cfg.network.tiling.size:
            one, mixed = "a tile", f", and a window can reach into {panes} tiles"
        problem = f"{one} has {most} boxes{mixed if panes > 1 else ''}, so max={limit} can cut some"
        where = cfg.sections[max(cfg.network.graph.heads) + 1].place("max")
        problems.warn(where, problem, f"set max={most * panes} in every head")
