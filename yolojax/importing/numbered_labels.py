"""Finding and reading the `.txt` labels of a collection's images."""

import os

from yolojax.data.label_paths import LabelFinder
from yolojax.diagnostics import Location, Problems
from yolojax.formats.class_names import are_numbered, listed
from yolojax.formats.labels import LabelReader, Row
from yolojax.importing.collection import Collection, is_names_file
from yolojax.importing.splits import split_lists
from yolojax.importing.survey import FileIndex, stem
from yolojax.spec.layers import MOST_CHANNELS


def read_labels(collection: Collection, own_names: list[str], classes: int | None = None) -> None:
    """The user's names rename the data set's own, unless they are those in another order."""
    problems, given = collection.problems, collection.names
    if (
        (spare := collection.spare_names)
        and are_numbered(own_names)
        and not {*own_names} & {*spare}
    ):
        own_names = spare
        collection.notes.append(f"The labels name no classes, so they are {listed(own_names)}")
    pairs = list(zip(given, own_names, strict=False))
    reorder = any(new != old and new in own_names for new, old in pairs)
    collection.names = given or own_names
    count = len(own_names if reorder else collection.names) or classes or MOST_CHANNELS
    reader = LabelReader(count, problems, collection.tolerance.drop_unknown_classes)
    read: dict[str | None, list[tuple[Location, Row]]] = {None: []}  # two lists may share a file
    for item, path in zip(collection.items, _label_files(collection), strict=True):
        if path and path not in read:
            read[path] = []
            with problems.collecting():
                read[path] = reader.read(path)
        item.labelled, item.rows = path is not None, read[path]
    reader.finish()
    if reorder:
        _renumber(collection, own_names)
    elif renamed := [f"{old} to {new}" for new, old in pairs if new != old]:
        collection.notes.append(
            f"--names renames {', '.join(renamed[:5])}" + ", ..." * (len(renamed) > 5)
        )
    labels = [int(row[0]) for item in collection.items for _, row in item.rows]
    if labels and not collection.names:
        collection.names = [str(label) for label in range(classes or max(labels) + 1)]
        problem = "there is no list of class names, so the classes are named by their numbers"
        problems.warn(Location(collection.survey.root), problem, "pass --names FILE")


def _renumber(collection: Collection, own_names: list[str]) -> None:
    collection.notes.append("The classes are renumbered in the order of --names")
    for item in collection.items:
        item.rows = [
            (where, (label, *row[1:]))
            for where, row in item.rows
            if (label := collection.label_of(own_names[int(row[0])], where)) is not None
        ]


def _label_files(collection: Collection) -> list[str | None]:
    """Where training looks, and then among the `.txt` files that no other image has there.

    A background among labelled images must not take a namesake from some other folder.
    """
    survey, problems = collection.survey, collection.problems
    finder = LabelFinder(problems)
    found = [finder.find(item.image) for item in collection.items]
    owned = {*found, *map(LabelFinder(Problems()).find, survey.images)}
    spare = [path for path in survey.ending(".txt") if not (path in owned or is_names_file(path))]
    spare = sorted(set(spare) - {path for _, path in split_lists(spare, survey.images)})
    index = FileIndex(spare, survey, problems)
    usual = zip(collection.items, found, strict=True)
    settled = {os.path.dirname(item.image) for item, label in usual if label}
    for number, item in enumerate(collection.items):
        if os.path.dirname(item.image) not in settled:
            split = survey.split_of(item.image)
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
