"""A project's data: its classes, and the images and labels of each split."""

import itertools
import os
from dataclasses import dataclass
from typing import Literal

from yolojax.cfg.build import Cfg
from yolojax.dataset.dataset import Dataset, Scanner, Tolerance, is_clutter
from yolojax.dataset.paths import Locator, locate
from yolojax.diagnostics import Location, Problems
from yolojax.formats.classes import numbered
from yolojax.formats.datafile import DataFile
from yolojax.project.sources import Reading
from yolojax.tasks.task import ClassLists, Task

Split = Literal["train", "valid", "test"]


@dataclass(frozen=True)
class Data:
    """`file` is None if no `.data` file is named, or if it cannot be read."""

    file: DataFile | None
    task: Task
    lists: ClassLists
    tolerance: Tolerance
    classes: int | None  # the data's own word comes first, so that a wrong cfg is not blamed on it

    def has(self, key: str | None) -> bool:
        return self.file is not None and key in self.file.entries


def read_split(
    data: Data,
    split: str,
    cfg: Cfg | None,
    reading: Reading,
    *,
    training: bool = False,
    labelled: bool = True,
) -> Dataset | None:
    """None if it cannot be read. Boxes for `training` are cleaned; others are only reported on."""
    problems, track = reading.problems, reading.listener.track
    path = _locate_list(data.file, split, reading) if data.file else None
    if not (data.file and path):
        return None
    if labelled and not data.task.can_read_labels(data.file, data.lists, problems):
        return None
    resolution = cfg.network.resolution if cfg else None
    scanner = Scanner(
        path, [data.file.path], data.classes, resolution, training, data.tolerance, problems,
        data.lists.in_paths,
    )  # fmt: skip
    with problems.collecting():
        errors = problems.errors
        if reading.scans and labelled:
            dataset = reading.scans.scan(scanner, track)
        else:
            dataset = scanner.scan(track, labelled)
        if labelled and split != data.task.hard_list and problems.errors == errors:
            _check_labels(dataset, data, cfg, training, problems)
        return dataset
    return None


def read_scoring_sets(
    data: Data, cfg: Cfg | None, reading: Reading, split: Split = "valid"
) -> tuple[Dataset | None, Dataset | None]:
    """A split, and its difficult boxes. As in Darknet, `train` can stand in for `valid`."""
    if split == "valid" and data.file and not data.has("valid") and data.has("train"):
        problem = "there is no valid key, so the training list is scored"
        fix = "add valid = a list of held-out images"
        reading.problems.warn(Location(data.file.path), problem, fix)
        split = "train"
    images, hard = read_split(data, split, cfg, reading), data.task.hard_list
    if split == "valid" and hard and data.has(hard):
        return images, read_split(data, hard, cfg, reading)
    return images, None


def check_overlap(train: Dataset, valid: Dataset, problems: Problems) -> None:
    trained = set(map(_identity, train.images))
    is_both = [_identity(image) in trained for image in valid.images]
    outcome = "its score flatters the model" if all(is_both) else "it is left out of the score"
    for image, position in itertools.compress(
        zip(valid.images, valid.positions, strict=True), is_both
    ):
        problem = f"{image} is in both train and valid, so {outcome}"
        where = Location(valid.source, position if os.path.isfile(valid.source) else None)
        problems.warn(where, problem, "keep it in one", "in-both")


def count_training_images(data: Data) -> int:
    """Without opening them. Reading the split reports a bad list."""
    with Problems().collecting():
        path = locate(data.file, "train", Problems()) if data.file else None
        if path:
            return sum(not is_clutter(entry) for entry in data.task.list_entries(path))
    return 0


def training_paths(data: Data) -> list[str]:
    """Likewise."""
    with Problems().collecting():
        if data.file and (path := locate(data.file, "train", Problems())):
            found = map(
                Locator([path, data.file.path], Problems()).find, data.task.list_entries(path)
            )
            return list(filter(None, found))
    return []


def _identity(image: str) -> str:
    """`init` gives each list its own link to an image."""
    return os.path.realpath(image) if os.path.islink(image) else os.path.abspath(image)


def _locate_list(file: DataFile, split: str, reading: Reading) -> str | None:
    beside = os.path.join(os.path.dirname(file.path), "test.txt")
    if split == "test" and split not in file.entries and os.path.isfile(beside):
        reading.listener.note(f"There is no test key, so {beside} is used")
        return beside
    return locate(file, split, reading.problems)


def _check_labels(
    dataset: Dataset, data: Data, cfg: Cfg | None, training: bool, problems: Problems
) -> None:
    where, labels = Location(dataset.source), set(dataset.labels().tolist())
    if not labels:
        fix = "check the label files: CVAT, for one, exports polygons as empty files"
        (problems.error if training else problems.warn)(where, "no image has a box", fix)
        return
    if cfg:
        data.task.check_dataset(cfg, dataset, problems)
    names = data.lists.names or numbered(data.classes or 0)
    for label in sorted(set(range(len(names))) - labels) if training else ():
        problem = f"class {label} ({names[label]}) has no training {data.task.example}"
        place = Location(data.lists.path, label + 1) if data.lists.path else where
        problems.warn(place, problem, "add examples or remove the class", "empty-class")
