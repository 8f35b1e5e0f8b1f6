"""Joining data sets: classes by name, and an image that is there already keeps its side."""

import collections
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from yolojax.dataset.paths import folded
from yolojax.diagnostics import Location
from yolojax.formats.classes import Places, listed, places_among
from yolojax.importers.collection import Collection, Item
from yolojax.importers.file_index import stem


def join(whole: Collection, part: Collection, wanted: Sequence[str], is_complete: bool) -> None:
    """Move `part` into `whole`. If classes are `wanted`, no others are added.

    Unless each `is_complete`, a data set was labelled only for the classes that it names.
    """
    before = len(whole.names)
    places = _add_classes(whole, part, wanted)
    earlier, added, changed = _Earlier(whole.items), 0, list[str]()
    whole.notes += part.notes
    whole.shown_names = part.shown_names | whole.shown_names
    named = {place for place in places if place is not None}
    decided = whole.task.labelled_classes(named, len(whole.names))
    everything = set(range(len(whole.names)))
    new = everything - whole.task.labelled_classes(set(range(before)), len(whole.names))
    gaps = [(whole.items, new), (part.items, everything - decided)]
    for item in part.items:
        item.renumber(places)
    for items, labels in () if is_complete else gaps:
        for item in items:
            item.leave_unlabelled(labels)
        if items and labels:
            whole.notes.append(
                f"{len(items)} images count as not labelled for"
                f" {listed(whole.names[label] for label in sorted(labels))}:"
                " yolojax review labels them, and --fully-labelled says that they have none"
            )
    for item in part.items:
        same = earlier.same(item)
        if same:
            changed += [each.image for each in same if _relabel(each, item, decided)][:1]
        else:
            item.split = earlier.side(item) or item.split
            whole.items.append(item)
            added += 1
    known = len(part.items) - added
    if known:
        whole.notes.append(
            f"{added} images are new. {known} were there already and keep their sides,"
            f" and {len(changed)} of those get other labels"
            + (f": {listed(map(os.path.basename, changed))}" if changed else "")
        )


def _add_classes(whole: Collection, part: Collection, wanted: Sequence[str]) -> Places:
    """After the first data set, a class is added only if it has a box or is wanted."""
    used = {int(row[0]) for item in part.items for row in item.all_rows()}
    is_first = not whole.names
    offered = set(wanted or (name for i, name in enumerate(part.names) if is_first or i in used))
    # All its names take part, or `k` would be taken for the `K` that this data set has no box of.
    among = wanted or part.names
    known = zip(among, places_among(whole.names, among), strict=True)
    new = [name for name, place in known if place is None and name in offered]
    if new and not is_first:
        whole.notes.append(f"New classes, from number {len(whole.names)}: {listed(new)}")
    whole.names = [*whole.names, *new]
    places = places_among(whole.names, part.names)
    for label in sorted(used):
        name, place = part.names[label], places[label]
        if place is None:
            whole.label_of(name, Location(part.files.root))  # which reports it
        elif whole.names[place] != name:
            whole.notes.append(f"The class {name} joins {whole.names[place]}")
    return places


def _relabel(old: Item, new: Item, classes: set[int]) -> bool:
    """The later data set decides on the classes that it has, unless it only repeats what it said
    before someone mended them. A model never overrules a person. Says whether anything changed."""
    before = old.label_digest()
    is_usable = new.labelled and (old.record.by_model or not new.record.by_model)
    classes = classes - new.record.unlabelled
    if is_usable:
        if old.rows and _boxes(old) == _boxes(new) and new.label_digest() != old.known_labels:
            # The same labels, whose classes have been given other names.
            renamed = {int(row[0]) for _, row in old.rows}
            old.leave_unlabelled(renamed & new.record.unlabelled)
            old.rows = []
        unlabelled = old.record.unlabelled - classes
        keeps_guesses = old.record.by_model and any(row[0] not in classes for _, row in old.rows)
        by_model = new.record.by_model or keeps_guesses
        old.record = replace(old.record, unlabelled=unlabelled, by_model=by_model)
    if is_usable and new.label_digest() != old.known_labels:
        regions = tuple(dict.fromkeys(old.record.ignored + new.record.ignored))
        old.record = replace(old.record, ignored=regions, confirmed=False)
        old.rows = [pair for pair in old.rows if pair[1][0] not in classes] + new.rows
        old.difficult = [row for row in old.difficult if row[0] not in classes] + new.difficult
        old.known_labels = new.label_digest()
    if not os.path.exists(old.image):
        old.image, old.is_copied = new.image, new.is_copied
    return old.label_digest() != before


def _boxes(item: Item) -> set[str]:
    return {" ".join(f"{value:.6f}" for value in row[1:]) for _, row in item.rows}


class _Earlier:
    """The images of the data sets so far."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._by: dict[object, list[Item]] = collections.defaultdict(list)
        for item in items:
            real = os.path.realpath(item.image)
            for key in ("path", real), ("bytes", item.image_digest()):
                self._by[key].append(item)

    def same(self, item: Item) -> list[Item]:
        """The same file, or a copy under the same name, which `init` may have numbered."""
        names = re.compile(re.escape(folded(stem(item.image))) + r"(-\d+)?")
        copies = self._by["bytes", item.image_digest()]
        copies = [each for each in copies if names.fullmatch(folded(stem(each.image)))]
        return self._by["path", os.path.realpath(item.image)] or copies[:1]

    def side(self, item: Item) -> str | None:
        """That of its copies."""
        sides = {each.split for each in self._by["bytes", item.image_digest()]}
        return sides.pop() if len(sides) == 1 else None
