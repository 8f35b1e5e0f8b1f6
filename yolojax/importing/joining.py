"""Joining data sets: classes by name, and an image that is there already keeps its side."""

import collections
import functools
import hashlib
import os
import re
from collections.abc import Sequence

from yolojax.data.paths import folded
from yolojax.diagnostics import Location
from yolojax.formats.class_names import Places, listed, places_among
from yolojax.importing.collection import Collection, Item
from yolojax.importing.splits import photo_of
from yolojax.importing.survey import stem


def join(whole: Collection, part: Collection, wanted: Sequence[str]) -> None:
    """Move `part` into `whole`. If classes are `wanted`, no others are added."""
    places = _add_classes(whole, part, wanted)
    earlier, added, changed = _Earlier(whole.items), 0, 0
    whole.notes += part.notes
    for item in part.items:
        item.renumber(places)
        if same := earlier.same(item):
            changed += sum(_relabel(each, item, set(places)) for each in same) > 0
        else:
            item.split = earlier.side(item) or item.split
            whole.items.append(item)
            added += 1
    if known := len(part.items) - added:
        whole.notes.append(
            f"{added} images are new. {known} were there already and keep their sides,"
            f" and {changed} of those get other labels"
        )


def _add_classes(whole: Collection, part: Collection, wanted: Sequence[str]) -> Places:
    """After the first data set, a class is added only if it has a box or is wanted."""
    used = {int(row[0]) for item in part.items for row in item.all_rows()}
    is_first = not whole.names
    offered = wanted or [name for i, name in enumerate(part.names) if is_first or i in used]
    known = places_among(whole.names, offered)
    new = [name for name, place in zip(offered, known, strict=True) if place is None]
    if new and not is_first:
        whole.notes.append(f"New classes, from number {len(whole.names)}: {listed(new)}")
    whole.names = [*whole.names, *new]
    places = places_among(whole.names, part.names)
    for label in sorted(used):
        name, place = part.names[label], places[label]
        if place is None:
            whole.label_of(name, Location(part.survey.root))  # which reports it
        elif whole.names[place] != name:
            whole.notes.append(f"The class {name} joins {whole.names[place]}")
    return places


def _relabel(old: Item, new: Item, classes: set[int | None]) -> bool:
    """The later data set decides on the classes that it has. Says whether anything changed."""
    before = _rounded(old)
    if new.labelled:
        old.rows = [pair for pair in old.rows if pair[1][0] not in classes] + new.rows
        old.difficult = [row for row in old.difficult if row[0] not in classes] + new.difficult
    if not os.path.exists(old.image):
        old.image, old.is_copied = new.image, new.is_copied
    return _rounded(old) != before


def _rounded(item: Item) -> set[tuple[float, ...]]:
    return {tuple(round(value, 6) for value in row) for _, row in item.rows}


class _Earlier:
    """The images of the data sets so far. Only files of equal length are ever read."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._by: dict[object, list[Item]] = collections.defaultdict(list)
        self._digest = functools.cache(_digest)
        for item in items:
            real = os.path.realpath(item.image)
            keys = ("path", real), ("photo", photo_of(real)), ("length", _length(real))
            for key in keys:
                self._by[key].append(item)

    def same(self, item: Item) -> list[Item]:
        """The same file, a copy under the same name, or a link of that name that leads nowhere."""
        real, name = os.path.realpath(item.image), folded(stem(item.image))
        # `init` numbers namesakes.
        names = re.compile(re.escape(name) + r"(-\d+)?")
        copies = [each for each in self._copies(item) if names.fullmatch(folded(stem(each.image)))]
        gone = [
            each
            for each in self._by["photo", photo_of(real)]
            if not os.path.exists(each.image) and folded(stem(each.image)) == name
        ]
        return self._by["path", real] or copies[:1] or gone[:1]

    def side(self, item: Item) -> str | None:
        """That of its copies, or else of its namesakes if its own data set has no split."""
        kin = self._copies(item) or ([] if item.split else self._by["photo", photo_of(item.image)])
        sides = {each.split for each in kin}
        return sides.pop() if len(sides) == 1 else None

    def _copies(self, item: Item) -> list[Item]:
        alike = self._by["length", _length(item.image)]
        return [each for each in alike if self._digest(each.image) == self._digest(item.image)]


def _length(path: str) -> int | None:
    return os.path.getsize(path) if os.path.isfile(path) else None


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
