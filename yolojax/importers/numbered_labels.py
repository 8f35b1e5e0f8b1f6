"""Finding and reading the `.txt` labels of a collection's images."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from yolojax.dataset.paths import NAMES_FILE, LabelFinder
from yolojax.diagnostics import Location, Problems
from yolojax.formats import uncertain_images
from yolojax.formats.classes import are_numbered, listed, places_among
from yolojax.formats.label_records import NAME as RECORDS
from yolojax.formats.label_records import LabelRecord, RecordReader
from yolojax.formats.labels import LabelReader, Row
from yolojax.importers.collection import Collection, Item, is_names_file, listed_names
from yolojax.importers.file_index import FileIndex, stem
from yolojax.importers.splits import split_lists
from yolojax.spec.layers import MOST_CHANNELS

_MODELS_ROWS = re.compile(rb"(\d+( \d\.\d{4}){4}\n)*")


def read_labels(
    collection: Collection,
    own_names: list[str],
    classes: int | None = None,
    difficult: Mapping[int | None, str] | None = None,
) -> None:
    """The user's names rename the data set's own, unless they are those in another order."""
    problems, given = collection.problems, collection.names
    spare = collection.spare_names
    if spare and are_numbered(own_names) and not {*own_names} & {*spare}:
        own_names = spare
        collection.notes.append(
            f"The labels name no classes, so they are {listed(own_names)}. If they are others,"
            f" list those in a {NAMES_FILE} beside them, and add them again"
        )
    pairs = list(zip(given, own_names, strict=False))
    reorder = any(new != old and new in own_names for new, old in pairs)
    collection.names = given or own_names
    count = len(own_names if reorder else collection.names) or classes or MOST_CHANNELS
    tolerance, paths = collection.tolerance, _label_files(collection)
    reader = LabelReader(count, problems, tolerance.drop_unknown_classes, tolerance.box_format)
    reader.settle_format(list(filter(None, paths)), may_convert=True)
    read: dict[str | None, list[tuple[Location, Row]]] = {None: []}  # two lists may share a file
    records = RecordReader()
    for item, path in zip(collection.items, paths, strict=True):
        if path and path not in read:
            read[path] = []
            with problems.collecting():
                read[path] = reader.read(path)
        item.labelled, item.rows = path is not None, read[path]
        with problems.collecting():
            item.record = _record_of(path, item, records, collection)
            if difficult and item.split == "valid" and item.where.line in difficult:
                item.difficult = [row for _, row in reader.read(difficult[item.where.line])]
    reader.finish()
    if reorder:
        _renumber(collection, own_names)
    elif renamed := [f"{old} to {new}" for new, old in pairs if new != old]:
        collection.notes.append(
            f"--names renames {', '.join(renamed[:5])}" + (", ..." if len(renamed) > 5 else "")
        )
    labels = [int(row[0]) for item in collection.items for _, row in item.rows]
    if labels and not collection.names:
        collection.names = [str(label) for label in range(classes or max(labels) + 1)]
        problem = "there is no list of class names, so the classes are named by their numbers"
        problems.warn(Location(collection.files.root), problem, "pass --names FILE")


def _record_of(
    path: str | None, item: Item, records: RecordReader, collection: Collection
) -> LabelRecord:
    """A folder that an earlier release labelled has no record, but the model's rows can be told by
    their four decimals."""
    folder = os.path.dirname(path or "")
    if (
        path
        and folder in collection.files.model_labelled
        and not os.path.exists(os.path.join(folder, RECORDS))
    ):
        return LabelRecord(by_model=bool(_MODELS_ROWS.fullmatch(Path(path).read_bytes())))
    return records.of(path, [row for _, row in item.rows])


def _renumber(collection: Collection, own_names: list[str]) -> None:
    collection.notes.append("The classes are renumbered in the order of --names")
    places = {name: place for place, name in reversed(list(enumerate(collection.names)))}
    own = list(map(places.get, own_names))
    for item in collection.items:
        for where, row in item.rows:
            collection.label_of(own_names[int(row[0])], where)  # which reports an unknown one
        item.renumber(own)


def _label_files(collection: Collection) -> list[str | None]:
    """Where training looks, and then among the `.txt` files that no other image has there.

    A background among labelled images must not take a namesake from some other folder.
    """
    files, problems = collection.files, collection.problems
    finder = LabelFinder(problems)
    found = [finder.find(item.image) for item in collection.items]
    owned = {*found, *map(LabelFinder(Problems()).find, files.images)}
    spare = [path for path in files.ending(".txt") if not (path in owned or is_names_file(path))]
    spare = sorted(set(spare) - {path for _, path in split_lists(spare, files.images)})
    index = FileIndex(spare, files, problems)
    usual = zip(collection.items, found, strict=True)
    settled = {os.path.dirname(item.image) for item, label in usual if label}
    for number, item in enumerate(collection.items):
        if os.path.dirname(item.image) not in settled:
            split = files.split_of(item.image)
            found[number] = index.find(item.image, item.image, split, item.where)
    folders = {os.path.dirname(path) for path in found if path}
    for path in sorted(set(spare) - set(found)):
        if os.path.dirname(path) in folders and not stem(path).lower().startswith("readme"):
            problems.warn(Location(path), "no image has this name, so it is left out", "", "orphan")
    owners: dict[str, str] = {}
    for item, label in zip(collection.items, found, strict=True):
        if label and (owner := owners.setdefault(label, item.image)) != item.image:
            problem = f"{item.image} and {owner} share the label file {label}"
            problems.warn(item.where, problem, "rename one", "shared-label")
    return found


def take_model_labels(collection: Collection, may_add_classes: bool) -> None:
    """Add the images that only a model has labelled, and drop those that it was unsure of."""
    folders = collection.files.model_labelled
    if not folders:
        return
    finder, files = LabelFinder(Problems()), collection.files
    paths = {image: str(finder.destination(image) or "") for image in files.images}
    doubted = {
        folder: uncertain_images.read_uncertain_images(folder, collection.problems)
        for folder in folders
    }
    unsure = {
        image
        for image, path in paths.items()
        if uncertain_images.key_of(image) in doubted.get(os.path.dirname(path), ())
    }
    items = [item for item in collection.items if item.labelled or item.image not in unsure]
    left_out = len(collection.items) - len(items)
    if left_out:
        collection.notes.append(
            f"{left_out} images of {uncertain_images.NAME} have no labels, and are left out;"
            " to add them, label them by hand or with a lower --thresh"
        )
    collection.items, used = items, {item.image for item in items}
    for folder in sorted(folders):
        spare = {
            image: path
            for image, path in paths.items()
            if image not in used and os.path.dirname(path) == folder and os.path.isfile(path)
        }
        if spare:
            _add(spare, folder, collection, may_add_classes)


def _add(labels: dict[str, str], folder: str, collection: Collection, may_add: bool) -> None:
    problems, path = collection.problems, os.path.join(folder, NAMES_FILE)
    names = listed_names(filter(os.path.isfile, [path]), problems).get(path, collection.names)
    reader = LabelReader(len(names), problems, collection.tolerance.drop_unknown_classes)
    read = {}
    for image, label in labels.items():
        with problems.collecting():
            read[image] = reader.read(label)
    reader.finish()
    places = places_among(collection.names, names)
    for own in sorted({int(row[0]) for rows in read.values() for _, row in rows}):
        if places[own] is None and may_add:
            places[own], collection.names = len(collection.names), [*collection.names, names[own]]
        elif places[own] is None:
            collection.label_of(names[own], Location(path, own + 1))  # which reports it
    records, unknown = RecordReader(), set(range(len(collection.names))) - set(places)
    for image, rows in read.items():
        item = Item(image, Location(image), collection.files.split_of(image), rows=rows)
        item.record = _record_of(labels[image], item, records, collection)
        item.renumber(places)
        item.leave_unlabelled(unknown)
        collection.items.append(item)
    collection.notes.append(f"Took the labels that a model made for {len(read)} images in {folder}")
