"""A list of images with their boxes: the one reading path of checking, training and scoring."""

import functools
import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float32

from yolojax.dataset import paths as label_paths
from yolojax.dataset.chunks import Track, chunks, reading_pool
from yolojax.dataset.cleaning import BoxCleaner
from yolojax.dataset.path_classes import WHOLE_IMAGE, classes_of
from yolojax.dataset.paths import Locator
from yolojax.diagnostics import InputError, Location, Problems, refusal
from yolojax.formats.box_formats import BoxFormat
from yolojax.formats.datafile import read_list, spellings
from yolojax.formats.label_records import LabelRecord, RecordReader
from yolojax.formats.labels import LabelReader, Row
from yolojax.formats.text import Entry, is_legacy
from yolojax.media.images import (
    EXTENSIONS,
    ODDITIES,
    ImageError,
    ImageFacts,
    content_digest,
    inspect_image,
)
from yolojax.spec.tiling import Resolution

BoxRows = Float32[np.ndarray, "boxes 5"]  # class, x, y, w, h

_Inspection = tuple[ImageFacts, list[str]] | ImageError
_FULLY_LABELLED = LabelRecord()
_CLUTTER = ".txt", ".xml", ".json", ".labels", ".names", "thumbs.db", "desktop.ini", ".ds_store"


@dataclass(frozen=True)
class Tolerance:
    """How much of a data set may be wrong before it is refused. Shares are in percent."""

    bad: float = 5.0
    unlabelled: float = 50.0
    drop_unknown_classes: bool = False
    exif: bool = True
    box_format: BoxFormat | None = None


@dataclass
class Dataset:
    source: str
    exif: bool = True
    images: list[str] = field(default_factory=list)
    boxes: list[BoxRows] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)  # each image's line in its list
    facts: list[ImageFacts] = field(default_factory=list)
    too_small: int = 0  # further boxes, which were dropped for being under one pixel
    records: dict[int, LabelRecord] = field(default_factory=dict)  # by index, where there is one
    left_out: int = 0  # further images, which would have flattered the score
    is_trained_on: bool = False  # whether it is scored though the model has learned from it

    @functools.cached_property
    def digests(self) -> list[str]:
        """Of each image's file."""
        with reading_pool() as pool:
            return list(pool.map(content_digest, self.images))

    def record(self, index: int) -> LabelRecord:
        return self.records.get(index, _FULLY_LABELLED)

    def unlabelled_classes(self) -> frozenset[int]:
        """Those that no image is labelled for."""
        if not self.records or len(self.records) < len(self):
            return frozenset()
        return frozenset.intersection(*(each.unlabelled for each in self.records.values()))

    def subset(self, indices: Sequence[int]) -> "Dataset":
        return replace(
            self,
            images=[self.images[index] for index in indices],
            boxes=[self.boxes[index] for index in indices],
            positions=[self.positions[index] for index in indices],
            facts=[self.facts[index] for index in indices],
            records={
                new: self.records[old] for new, old in enumerate(indices) if old in self.records
            },
            left_out=self.left_out + len(self) - len(indices),
        )

    def __len__(self) -> int:
        return len(self.images)

    def labels(self) -> np.ndarray:
        """The class of every box."""
        return np.concatenate([np.empty(0), *(rows[:, 0] for rows in self.boxes)]).astype(int)

    def fingerprint(self) -> str:
        """Changes with the file names, their order or the boxes, but not when the folder moves."""
        digest = hashlib.sha256()
        for image, rows in zip(self.images, self.boxes, strict=True):
            digest.update(os.fsencode(os.path.basename(image)) + b"\0" + rows.tobytes())
        for index, record in self.records.items():
            if record.unlabelled or record.ignored:
                digest.update(repr((index, sorted(record.unlabelled), record.ignored)).encode())
        return digest.hexdigest()


def list_entries(path: str) -> Iterator[Entry]:
    """The lines of a list, or the images of a folder in sorted order."""
    if not os.path.isdir(path):
        yield from read_list(path)
        return
    own = _images_in(path)
    if not own and os.path.isdir(inner := os.path.join(path, "images")):
        yield from list_entries(inner)
    yield from own


def class_entries(path: str) -> Iterator[Entry]:
    """The lines of a list, or the images of a folder and of all the folders in it."""
    if not os.path.isdir(path):
        yield from read_list(path)
        return
    seen = set()  # since a link may lead in a circle
    for folder, inner, _ in os.walk(path, followlinks=True):
        real = os.path.realpath(folder)
        is_new = real not in seen
        seen.add(real)
        inner[:] = sorted(name for name in inner if is_new and not is_hidden(name))
        yield from _images_in(folder) if is_new else ()
    if not seen:
        _images_in(path)  # which says why it cannot be read


def is_hidden(folder: str) -> bool:
    """Or a tool's own: DarkMark keeps resized copies of the images beside them."""
    return folder.startswith((".", "__MAC")) or folder == "darkmark_image_cache"


def folder_entries(folder: str) -> list[Entry]:
    """Its own images, or if it has none, those of the folders in it."""
    return list(list_entries(folder)) or list(class_entries(folder))


def _images_in(folder: str) -> list[Entry]:
    try:
        names = [n for n in os.listdir(folder) if n.lower().endswith(EXTENSIONS) and n[0] != "."]
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
        raise refusal(folder, problem, "check its permissions") from None
    return [
        Entry(path, Location(path)) for path in (os.path.join(folder, n) for n in sorted(names))
    ]


def is_clutter(entry: Entry, problems: Problems | None = None) -> bool:
    """Whether a list's line names something that only lay among the images."""
    name = os.path.basename(entry.value.strip(" \t\"'").replace("\\", "/")).lower()
    clutter = name.endswith(_CLUTTER) or name.startswith(("._", "# "))
    if clutter and problems is not None:
        problem = f"{entry.value.strip()} is not an image, and is skipped"
        problems.warn(entry.where, problem, "remove the line", "clutter")
    return clutter


@dataclass
class Scanner:
    """Reads one list. Boxes for training are cleaned; those for scoring are only reported on.

    At the network's `resolution`, a box can be too small to see. A classifier's list has no
    label files: its paths are searched for the `class_names`.
    """

    source: str
    homes: Sequence[str]
    classes: int | None
    resolution: Resolution | None
    training: bool
    tolerance: Tolerance
    problems: Problems
    class_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._locator = Locator([self.source, *self.homes], self.problems)
        self._finder = label_paths.LabelFinder(self.problems)
        self._reader = LabelReader(
            self.classes,
            self.problems,
            self.tolerance.drop_unknown_classes,
            self.tolerance.box_format,
        )
        self._dataset = Dataset(self.source, self.tolerance.exif)
        self._owners: dict[str, str] = {}
        self._seen: set[str] = set()
        self._lost: list[Entry] = []
        self._unlabelled: list[str] = []
        self._cleaner = BoxCleaner(self.problems, self.training, self.resolution)

    def scan(self, track: Track, labelled: bool = True) -> Dataset:
        numbered = enumerate((class_entries if self.class_names else list_entries)(self.source), 1)
        entries = [(e.where.line or i, e) for i, e in numbered if not is_clutter(e, self.problems)]
        if not entries:
            raise refusal(self.source, "names no images", "list one image per line")
        has_files, admitted = labelled and not self.class_names, []
        with reading_pool() as pool:
            for chunk in chunks(entries, track, f"Reading {self.source}"):
                paths = [self._locator.find(entry) for _, entry in chunk]
                for (position, entry), path, found in zip(
                    chunk, paths, pool.map(self._inspect, paths), strict=True
                ):
                    if path and self._admit(entry, path, found):
                        self._dataset.images.append(path)
                        self._dataset.positions.append(position)
                        admitted.append(entry)
                    elif not path:
                        self._skip_missing(entry)
        self._dataset.boxes = [np.empty((0, 5), np.float32)] * len(admitted)
        if has_files:
            self._read_labels(admitted, track)
        if labelled and self.class_names:
            labels = classes_of(admitted, self.class_names, self.problems)
            self._dataset.boxes = [np.array([(n, *WHOLE_IMAGE)], np.float32) for n in labels]
        self._dataset.too_small = self._cleaner.too_small
        self._check_shares(len(entries))
        return self._dataset

    def _skip_missing(self, entry: Entry) -> None:
        self._lost.append(entry)
        if is_legacy(entry.value):
            problem = "the path is in a legacy code page, and no file has those bytes"
            self.problems.error(entry.where, problem, "save the list as UTF-8", "legacy-path")
        else:
            problem = f"{spellings(entry.value)[-1][:300]} is missing, and is skipped"
            self.problems.warn(
                entry.where, problem, "restore it or remove the line", "missing-image"
            )

    def _admit(self, entry: Entry, path: str, found: _Inspection) -> bool:
        if isinstance(found, ImageError):
            self._lost.append(entry)
            problem = f"{path} {found}, and is skipped" + (
                " with its boxes" if not self.class_names else ""
            )
            kind = "bad-image " + str(found).partition(" (")[0]
            self.problems.warn(entry.where, problem, "replace it or remove the line", kind)
            return False
        facts, oddities = found
        self._dataset.facts.append(facts)
        for oddity in oddities:
            if oddity != "rotated" or self.tolerance.exif:
                problem, fix = ODDITIES[oddity]
                self.problems.warn(entry.where, f"{path}: {problem}", fix, oddity)
        if os.path.abspath(path) in self._seen:
            self.problems.warn(
                entry.where, f"{path} is repeated, and counts each time", "", "repeat"
            )
        self._seen.add(os.path.abspath(path))
        return True

    def _read_labels(self, entries: Sequence[Entry], track: Track) -> None:
        dataset, records = self._dataset, RecordReader()
        paths = [self._finder.find(image) for image in dataset.images]
        self._reader.settle_format(list(filter(None, paths)), may_convert=False)
        for chunk in chunks(range(len(paths)), track, "Reading their labels"):
            for index in chunk:
                rows = self._read_rows(entries[index], dataset.images[index], paths[index])
                if record := records.of(paths[index], [row for _, row in rows]):
                    dataset.records[index] = record
                cleaned = self._cleaner.clean(rows, dataset.facts[index].size)
                dataset.boxes[index] = np.array(cleaned, np.float32).reshape(-1, 5)
        self._reader.finish()

    def _read_rows(self, entry: Entry, image: str, path: str | None) -> list[tuple[Location, Row]]:
        if path is None:
            self._unlabelled.append(image)
            problem = f"{image} has no label file, and counts as background"
            self.problems.warn(
                entry.where, problem, "add one, empty if that is right", "unlabelled"
            )
            return []
        owner = self._owners.setdefault(path, image)
        if owner != image:
            problem = f"{image} and {owner} share the label file {path}"
            self.problems.warn(entry.where, problem, "rename one", "shared-label")
        try:
            return self._reader.read(path)
        except InputError as error:
            for found in error.diagnostics:
                self.problems.error(found.where, found.problem, found.fix, found.problem)
            return []

    def _check_shares(self, listed: int) -> None:
        where, limit, usable = Location(self.source), self.tolerance.bad, len(self._dataset)
        if 100 * len(self._lost) > limit * listed or not usable:
            first = self._lost[0]
            problem = (
                f"{len(self._lost)} of {listed} images are missing or unreadable, over {limit:g}%"
            )
            if not os.path.exists(first.value):
                problem += f" (for line {first.where.line}, {self._locator.tried(first)})"
            self.problems.error(
                where, problem, "correct the paths or the files, or raise --max-bad"
            )
        if 100 * len(self._unlabelled) > self.tolerance.unlabelled * usable:
            image = self._unlabelled[0]
            sought = " and ".join(label_paths.candidates(image))
            problem = (
                f"{len(self._unlabelled)} of {usable} images have no label"
                f" file (looked for {sought})"
            )
            self.problems.error(where, problem, label_paths.advice_for_missing(image))
        self._cleaner.check_share(where, limit)

    def _inspect(self, path: str | None) -> _Inspection:
        try:
            return inspect_image(path or "", self.tolerance.exif)
        except ImageError as error:
            return error
