"""The files under a data set's folder, and finding the one that a written name means."""

import bisect
import functools
import itertools
import operator
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from yolojax.dataset.dataset import is_hidden
from yolojax.dataset.paths import LabelFinder, folded
from yolojax.diagnostics import Location, Problems, excerpt
from yolojax.formats import uncertain_images
from yolojax.media.images import EXTENSIONS
from yolojax.project.updating import MARK

_SPLITS = {
    "train": "train", "training": "train", "trainval": "train",
    "val": "valid", "valid": "valid", "validation": "valid", "minival": "valid",
    "eval": "valid", "test": "test", "testing": "test",
}  # fmt: skip
_WORD = re.compile(r"([a-z]+?)(?:set|data|images|labels)?(?![a-z])")
_IMAGE_FOLDERS = {"images", "jpegimages"}
_LONGEST_TAIL = 4


def walk(root: str, problems: Problems, depth: int = 64) -> list[str]:
    """Every file in sorted order, through links, without hidden ones or an earlier `init`'s."""

    def unreadable(error: OSError) -> None:
        problem = f"cannot be read, and is skipped: {error.strerror}"
        problems.warn(Location(error.filename), problem, "check its permissions", "unreadable")

    found, seen = [], set()
    for folder, inner, names in os.walk(root, onerror=unreadable, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or (MARK in names and folder != root):
            inner.clear()
            continue
        seen.add(real)
        deeper = folder[len(root) :].count(os.sep) < depth
        inner[:] = sorted(name for name in inner if deeper and not is_hidden(name))
        found += [os.path.join(folder, name) for name in names if not name.startswith(".")]
    return sorted(found)


def images_among(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if path.lower().endswith(EXTENSIONS)]


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


@functools.lru_cache(4096)
def split_named(text: str) -> str | None:
    """The last split among the words: `instances_val2017` is valid, and `strain` is none."""
    words = reversed(_WORD.findall(text.lower()))
    return next((_SPLITS[word] for word in words if word in _SPLITS), None)


@dataclass
class SourceFiles:
    """Paths are absolute. `images` may lie outside `root`, and are then not among `files`."""

    root: str
    files: list[str]
    images: list[str]
    _classes: frozenset[str] = frozenset()
    _splits: dict[str, str | None] = field(default_factory=dict)

    def ending(self, *endings: str) -> list[str]:
        return [path for path in self.files if path.lower().endswith(endings)]

    @functools.cached_property
    def model_labelled(self) -> set[str]:
        """The folders into which `detect --save-labels` has written."""
        return set(map(os.path.dirname, self.ending(os.sep + uncertain_images.NAME)))

    def learn_classes(self, names: Iterable[str]) -> None:
        """From now on, a folder that is one of several named for classes is no split."""
        self._classes, self._splits = frozenset(map(folded, names)), {}

    def split_of(self, path: str) -> str | None:
        """What the folders of a file say, below the root."""
        folder = os.path.dirname(path)
        if folder not in self._splits:
            self._splits[folder] = self._split_of_folder(folder.split(os.sep))
        return self._splits[folder]

    def _split_of_folder(self, parts: list[str]) -> str | None:
        """Where several name a split, their neighbours tell: `val/Train` lies beside `val/Bus`."""
        named = []
        for level in range(_shared(parts, self.root.split(os.sep)), len(parts)):
            split = split_named(parts[level])
            if not split:
                continue
            neighbours = self._subfolders.get(tuple(parts[:level]), {})
            classes = self._classes & neighbours.get(None, set())
            if not (classes and folded(parts[level]) in self._classes):
                named.append((split, set(neighbours) - {split}))
        among_splits = [split for split, others in named if others and None not in others]
        beside_a_split = [split for split, others in named if others - {None}]
        choices = [*among_splits[-1:], *beside_a_split, *(split for split, _ in named[::-1])]
        return next(iter(choices), None)

    @functools.cached_property
    def _subfolders(self) -> dict[tuple[str, ...], dict[str | None, set[str]]]:
        """Of each folder, by the split that their names suggest."""
        found: dict[tuple[str, ...], dict[str | None, set[str]]] = {}
        for folder in set(map(os.path.dirname, self.files + self.images)):
            parts = tuple(folder.split(os.sep))
            for level, name in enumerate(parts):
                by_split = found.setdefault(parts[:level], {})
                by_split.setdefault(split_named(name), set()).add(folded(name))
        return found


def has_labels_beside(files: SourceFiles) -> bool:
    """As when the source is `images`, or when no label file is sound enough to be a sign."""
    return any(map(LabelFinder(Problems()).find, files.images))


class FileIndex:
    """Finds files by the ends of their paths, whatever their case and extension.

    A written name only ever selects among the files given, so `..` in it leads nowhere.
    """

    def __init__(self, paths: Sequence[str], files: SourceFiles, problems: Problems) -> None:
        self._problems, self._splits = problems, set(map(files.split_of, paths))
        self._by_tail: dict[tuple[str, ...], dict[str | None, list[str]]] = {}
        for path in sorted(paths):
            for tail in _tails(os.path.splitext(path)[0]):
                by_split = self._by_tail.setdefault(tail, {})
                by_split.setdefault(files.split_of(path), []).append(path)

    def find(
        self, written: str, near: str, split: str | None, where: Location, name: str = ""
    ) -> str | None:
        """Namesakes are told apart by split, closeness to `near`, and then full `name`."""
        name = os.path.basename((name or written).replace("\\", "/"))
        found = _nearest(self._namesakes(written, split), near)
        if len(found) < 2:
            return next(iter(found), None)
        ranks = {path: _rank(path, name, near) for path in found}
        best, second, *_ = sorted(found, key=ranks.__getitem__, reverse=True)
        if ranks[best] == ranks[second] and os.path.realpath(best) != os.path.realpath(second):
            problem = f"{excerpt(name, 200)} could mean {best} or {second}"
            fix = "name the right folder with --images, or move one away"
            self._problems.error(where, problem, fix, "ambiguous-name")
        return best

    def _namesakes(self, written: str, split: str | None) -> list[list[str]]:
        """A missing `valid/1.jpg` must not be replaced by `train/1.jpg`."""
        for tail in (*_tails(os.path.splitext(written)[0]), *_tails(written)):
            by_split = self._by_tail.get(tail, {})
            if split and split in by_split:
                return [by_split[split]]
            strict = split and split in self._splits and len(tail) == 1
            found = [paths for own, paths in by_split.items() if not (strict and own)]
            if found:
                return found
        return []


def _nearest(sorted_lists: list[list[str]], near: str) -> list[str]:
    """Those under the closest ancestor that has any. Every video of a data set has a frame 1."""
    found: list[str] = []
    while sorted_lists and near and not found:
        near = near.rpartition(os.sep)[0]
        bounds = (near + os.sep, near + chr(ord(os.sep) + 1))
        for paths in sorted_lists:
            start, end = (bisect.bisect_left(paths, bound) for bound in bounds)
            found += paths[start:end]
    return found or [path for paths in sorted_lists for path in paths]


def _rank(path: str, name: str, near: str) -> tuple[int, ...]:
    folder, own_name = os.path.split(path)
    return (
        *_closeness(folder, os.path.dirname(near)),
        _is_subset(os.path.basename(folder), stem(near)),
        own_name == name,
        folded(own_name) == folded(name),
        stem(own_name) == stem(near),
    )


def _is_subset(folder: str, labels: str) -> bool:
    """CVAT keeps the images of `instances_gate.json` in `images/gate`."""
    return folded(folder) in (folded(labels), folded(labels).partition("_")[2])


def _tails(path: str) -> Iterator[tuple[str, ...]]:
    """Longest first."""
    parts = [part for part in re.split(r"[/\\]", folded(path)) if part not in ("", ".", "..")]
    for length in range(min(len(parts), _LONGEST_TAIL), 0, -1):
        yield tuple(parts[-length:])


def _shared(first: list[str], second: list[str]) -> int:
    """How many leading parts two paths have in common."""
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))


@functools.lru_cache(2**16)
def _closeness(folder: str, near: str) -> tuple[int, ...]:
    """VOC's masks have the names of its images, in folders beside `JPEGImages`."""
    ours, theirs = folded(folder).split(os.sep), folded(near).split(os.sep)
    shared = _shared(ours, theirs)
    rest = set(ours[shared:])
    return len(rest & set(theirs)), not rest, bool(rest & _IMAGE_FOLDERS)
