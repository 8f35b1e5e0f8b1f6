"""A data set as `init` holds it, whichever format it came in."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from yolojax.dataset.cleaning import BoxCleaner, is_visible
from yolojax.dataset.dataset import Dataset, Tolerance
from yolojax.dataset.paths import LabelFinder, folded
from yolojax.diagnostics import Location, Problems, excerpt
from yolojax.formats.classes import Places
from yolojax.formats.datafile import read_names
from yolojax.formats.label_records import LabelRecord
from yolojax.formats.labels import Row
from yolojax.importers.annotations import Annotation
from yolojax.importers.file_index import SourceFiles
from yolojax.media.images import ImageError, ImageFacts, image_size
from yolojax.spec.settings import Size
from yolojax.tasks import DETECTION
from yolojax.tasks.task import Task

_DIGITS, _USUAL_SIZE = 16, (480, 640)
_NAMES_FILE = re.compile(
    r".*\.names|_darknet\.labels|(classes|labels|label_list|labelmap|class_names)\.txt", re.I
)


@dataclass
class Item:
    """An image and its boxes. Those of an `annotation` become `rows` once the image is measured."""

    image: str
    where: Location
    split: str | None
    annotation: Annotation | None = None
    labelled: bool = True
    rows: list[tuple[Location, Row]] = field(default_factory=list)
    difficult: list[Row] = field(default_factory=list)
    record: LabelRecord = field(default_factory=LabelRecord)
    is_listed: bool = False  # in a list of Darknet's, where no label file means a background
    is_copied: bool = False  # rather than linked to, since it will not stay where it is
    known_image: str = ""  # what `image_digest` gives, which outlasts the file
    known_labels: str = ""  # what `label_digest` gave before anyone mended them
    known_size: Size | None = None
    facts: ImageFacts | None = None

    def size(self, exif: bool) -> Size:
        """A guess if the file is out of reach."""
        with contextlib.suppress(ImageError):
            self.known_size = self.known_size or image_size(self.image, exif)
        return self.known_size or _USUAL_SIZE

    def image_digest(self) -> str:
        """Empty if the file is out of reach, and its digest is not on record."""
        if not self.known_image and os.path.isfile(self.image):
            with open(self.image, "rb") as file:
                self.known_image = hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]
        return self.known_image

    def label_digest(self) -> str:
        rows = {" ".join(f"{x:.6f}" for x in row) for _, row in self.rows if is_visible(row)}
        return hashlib.sha256("\n".join(sorted(rows)).encode()).hexdigest()[:_DIGITS]

    def leave_unlabelled(self, labels: Iterable[int]) -> None:
        self.record = replace(self.record, unlabelled=self.record.unlabelled.union(labels))

    def all_rows(self) -> list[Row]:
        return [*(row for _, row in self.rows), *self.difficult]

    def renumber(self, places: Places) -> None:
        """A box whose class has no place is dropped."""

        def moved(row: Row) -> list[Row]:
            place = places[int(row[0])]
            return [] if place is None else [(place, *row[1:])]

        self.rows = [(where, new) for where, row in self.rows for new in moved(row)]
        self.difficult = [new for row in self.difficult for new in moved(row)]
        self.record = self.record.renumbered(places)


@dataclass
class Collection:
    """What a format's reader starts from and fills in. `names` begins as the user's, if given."""

    files: SourceFiles
    tolerance: Tolerance
    problems: Problems
    names: list[str] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)
    lost: set[str] = field(default_factory=set)  # images, each once however many lists name it
    is_drawn: bool = False  # whether we split it
    task: Task = DETECTION
    notes: list[str] = field(default_factory=list)
    spare_names: list[str] = field(default_factory=list)  # for numbered labels that have none
    settings: dict[str, str] = field(default_factory=dict)  # further keys for the `.data`
    shown_names: dict[str, str] = field(default_factory=dict)  # a classifier's, by its folders'
    is_order_ours: bool = False  # whether nothing in the data set numbers its classes
    _labels: tuple[list[str], dict[str, int]] | None = None

    def lose(self, image: str, where: Location, problem: str, fix: str, kind: str) -> None:
        if image not in self.lost:
            self.problems.warn(where, f"{problem}, and is left out", fix, kind)
        self.lost.add(image)

    def lose_missing(self, where: Location, name: str, home: str) -> None:
        """`home` is the folder of the file that names it."""
        fix = "restore it, or name the images' folder with --images"
        problem = f"the image {name[:300]} is missing"
        self.lose(os.path.normpath(os.path.join(home, name)), where, problem, fix, "missing-image")

    def label_of(self, name: str, where: Location) -> int | None:
        """`names` may be replaced between calls, but not changed in place."""
        if not self._labels or self._labels[0] is not self.names:
            self._labels = self.names, {n: i for i, n in reversed(list(enumerate(self.names)))}
        label = self._labels[1].get(name)
        if label is None:
            problem = f"the class {excerpt(name)} is not in --names"
            kind = f"unknown-{name}" if len(self.problems) < 40 else "unknown"
            if self.tolerance.drop_unknown_classes:
                dropped = f"{problem}, so its {self.task.example} is dropped"
                self.problems.warn(where, dropped, "", kind)
            else:
                self.problems.error(where, problem, "add it, or pass --drop-unknown-classes", kind)
        return label

    def note_unannotated(self, explained: int = 0) -> None:
        """They may be full of objects, so they are no background."""
        used = {item.image for item in self.items}
        folders = set(map(os.path.dirname, used))
        others = [p for p in self.files.images if p not in used and os.path.dirname(p) in folders]
        if self.files.model_labelled:
            finder = LabelFinder(Problems())
            others = [p for p in others if not finder.find(p)]
        if len(others) > explained:
            problem = f"{len(others) - explained} images have no annotation and are left out"
            fix = "label them, or give those that are backgrounds an empty annotation"
            self.problems.warn(Location(self.files.root), problem, fix)

    def part(self, split: str | None) -> list[Item]:
        return [item for item in self.items if item.split == split]

    def every_training_box(self) -> Dataset:
        """Whatever the input's size, and with no problem reported."""
        return self.dataset("train", BoxCleaner(Problems(), True, None))

    def dataset(self, split: str, cleaner: BoxCleaner) -> Dataset:
        dataset = Dataset(self.files.root, self.tolerance.exif)
        for item in self.part(split):
            size = item.size(self.tolerance.exif)
            rows = cleaner.clean(item.rows, size)
            if item.record:
                dataset.records[len(dataset)] = item.record
            dataset.images.append(item.image)
            dataset.boxes.append(np.array(rows, np.float32).reshape(-1, 5))
            dataset.positions.append(len(dataset))
            dataset.facts.append(item.facts or ImageFacts(size, orientation=1, plain_bytes=0))
        dataset.too_small = cleaner.too_small
        return dataset


def is_names_file(path: str) -> bool:
    return bool(_NAMES_FILE.fullmatch(os.path.basename(path)))


def listed_names(paths: Iterable[str], problems: Problems) -> dict[str, list[str]]:
    """Those of each file among `paths` that holds class names."""
    found = {}
    for path in filter(is_names_file, paths):
        with problems.collecting():
            found[path] = read_names(path, problems)
    return found


_NOT_CLASSES = "background", "ignore"


def order_names(used: set[str], collection: Collection) -> None:
    """As a list of names in the data set has them, if one has them all."""
    for path, lines in listed_names(collection.files.files, Problems()).items():
        # CVAT's labelmap.txt has a comment, then name:colour:parts:actions.
        names = [re.sub(r":[\d,]*:.*:.*", "", line) for line in lines if not line.startswith("# ")]
        if used <= set(names):
            kept = (n for n in names if n in used or n.strip("_").lower() not in _NOT_CLASSES)
            collection.names = list(dict.fromkeys(kept))
            collection.notes.append(f"The classes are in the order of {path}")
            return
    collection.names, collection.is_order_ours = sorted(used, key=_alphabetical), True
    collection.notes.append("The classes are in alphabetical order; --names FILE gives another")
    spelt: dict[str, str] = {}
    for name in collection.names:
        other = spelt.setdefault(folded(name), name)
        if other != name:
            problem = f"{other} and {name} are separate classes"
            fix = "spell them alike if they are one"
            collection.problems.warn(Location(collection.files.root), problem, fix)


def _alphabetical(name: str) -> tuple[str, str]:
    """With 2 before 10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), folded(name)), name
