"""A data set as `init` holds it, whichever format it came in."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from yolojax.data.cleaning import BoxCleaner, is_visible
from yolojax.data.dataset import Dataset, Tolerance
from yolojax.data.images import ImageError, ImageFacts, image_size
from yolojax.data.label_paths import LabelFinder
from yolojax.diagnostics import Location, Problems, excerpt
from yolojax.formats.class_names import Places
from yolojax.formats.datafile import read_names
from yolojax.formats.labels import Row
from yolojax.importing.annotations import Annotation
from yolojax.importing.survey import Survey
from yolojax.spec.settings import Size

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
    is_copied: bool = False  # rather than linked to, since it will not stay where it is
    known_image: str = ""  # what `image_digest` gives, which outlasts the file
    known_labels: str = ""  # what `label_digest` gave before anyone mended them
    known_size: Size | None = None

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

    def all_rows(self) -> list[Row]:
        return [*(row for _, row in self.rows), *self.difficult]

    def renumber(self, places: Places) -> None:
        """A box whose class has no place is dropped."""

        def moved(row: Row) -> list[Row]:
            return [] if (place := places[int(row[0])]) is None else [(place, *row[1:])]

        self.rows = [(where, new) for where, row in self.rows for new in moved(row)]
        self.difficult = [new for row in self.difficult for new in moved(row)]


@dataclass
class Collection:
    """What a format's reader starts from and fills in. `names` begins as the user's, if given."""

    survey: Survey
    tolerance: Tolerance
    problems: Problems
    names: list[str] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)
    lost: set[str] = field(default_factory=set)  # images, each once however many lists name it
    is_drawn: bool = False  # whether we split it
    is_classified: bool = False  # then each item has one row, which is the whole image
    notes: list[str] = field(default_factory=list)
    spare_names: list[str] = field(default_factory=list)  # for numbered labels that have none
    settings: dict[str, str] = field(default_factory=dict)  # further keys for the `.data`
    _labels: tuple[list[str], dict[str, int]] | None = None

    def lose(self, image: str, where: Location, problem: str, fix: str, kind: str) -> None:
        if image not in self.lost:
            boxes = " with its boxes" * (not self.is_classified)
            self.problems.warn(where, f"{problem}, and is left out{boxes}", fix, kind)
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
        if (label := self._labels[1].get(name)) is None:
            problem = f"the class {excerpt(name)} is not in --names"
            kind = f"unknown-{name}" if len(self.problems) < 40 else "unknown"
            if self.tolerance.drop_unknown_classes:
                what = "image" if self.is_classified else "box"
                self.problems.warn(where, f"{problem}, so its {what} is dropped", "", kind)
            else:
                self.problems.error(where, problem, "add it, or pass --drop-unknown-classes", kind)
        return label

    def note_unannotated(self, explained: int = 0) -> None:
        """They may be full of objects, so they are no background."""
        used = {item.image for item in self.items}
        folders = set(map(os.path.dirname, used))
        others = [p for p in self.survey.images if p not in used and os.path.dirname(p) in folders]
        if self.survey.model_labelled:
            finder = LabelFinder(Problems())
            others = [p for p in others if not finder.find(p)]
        if len(others) > explained:
            self.notes.append(
                f"{len(others) - explained} images have no annotation and are left out"
            )

    def part(self, split: str | None) -> list[Item]:
        return [item for item in self.items if item.split == split]

    def dataset(self, split: str, cleaner: BoxCleaner) -> Dataset:
        dataset = Dataset(self.survey.root, self.tolerance.exif, is_classified=self.is_classified)
        for item in self.part(split):
            rows = cleaner.clean(item.rows, size := item.size(self.tolerance.exif))
            dataset.images.append(item.image)
            dataset.boxes.append(np.array(rows, np.float32).reshape(-1, 5))
            dataset.facts.append(ImageFacts(size, orientation=1, plain_bytes=0))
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
