"""The labels that `detect --save-labels` has left in a data set, whatever its own format."""

import os

from yolojax.data.label_paths import NAMES_FILE, LabelFinder
from yolojax.diagnostics import Location, Problems
from yolojax.formats import doubts
from yolojax.formats.class_names import places_among
from yolojax.formats.labels import LabelReader
from yolojax.importing.collection import Collection, Item, listed_names


def take_model_labels(collection: Collection, may_add_classes: bool) -> None:
    """Add the images that only a model has labelled, and drop those that it was unsure of."""
    if not (folders := collection.survey.model_labelled):
        return
    finder, survey = LabelFinder(Problems()), collection.survey
    paths = {image: str(finder.destination(image) or "") for image in survey.images}
    doubted = {folder: doubts.read_doubts(folder, collection.problems) for folder in folders}
    unsure = {
        image
        for image, path in paths.items()
        if doubts.key_of(image) in doubted.get(os.path.dirname(path), ())
    }
    items = [item for item in collection.items if item.labelled or item.image not in unsure]
    if left_out := len(collection.items) - len(items):
        collection.notes.append(
            f"{left_out} images of {doubts.NAME} have no labels, and are left out"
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
    for image, rows in read.items():
        item = Item(image, Location(image), collection.survey.split_of(image))
        item.rows = rows
        item.renumber(places)
        collection.items.append(item)
    collection.notes.append(f"Took the labels that a model made for {len(read)} images in {folder}")
