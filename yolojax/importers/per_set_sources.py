"""Formats with a file for many images: finding those images, and their splits."""

import functools
import os
from collections.abc import Callable, Sequence

from yolojax.dataset.paths import folded
from yolojax.diagnostics import InputError, Problems
from yolojax.importers import open_images
from yolojax.importers.annotations import Annotation
from yolojax.importers.coco_json import read_coco
from yolojax.importers.collection import Collection, Item, order_names
from yolojax.importers.cvat_xml import read_cvat
from yolojax.importers.file_index import FileIndex, split_named, stem
from yolojax.importers.json_labels import read_createml
from yolojax.importers.splits import is_union

Contents = tuple[list[str], list[Annotation]]  # the classes, if it orders them, and the images
Reader = Callable[[str, Problems], Contents]


def collect_coco(paths: Sequence[str], collection: Collection) -> None:
    drop, stated = collection.tolerance.drop_unknown_classes, collection.tolerance.box_format
    _collect(functools.partial(read_coco, drop_unknown=drop, box_format=stated), paths, collection)
    _unflag_masks(collection)


def collect_cvat(paths: Sequence[str], collection: Collection) -> None:
    _collect(read_cvat, paths, collection)


def collect_createml(paths: Sequence[str], collection: Collection) -> None:
    # labelImg writes a file for each image, and test1.json is then no split.
    per_image = set(map(stem, paths)) <= set(map(stem, collection.files.images))
    _collect(read_createml, paths, collection, per_image=per_image)


def collect_open_images(paths: Sequence[str], collection: Collection) -> None:
    """Its files describe millions of images, of which people fetch a few."""
    files = collection.files
    names = open_images.read_class_names(files.ending(".csv"), collection.problems)
    present = {stem(image).lower() for image in files.images}

    def read(path: str, problems: Problems) -> Contents:
        annotations, has_others = open_images.read_open_images(path, problems, names, present)
        if has_others:
            collection.notes.append(f"{path} describes other images too, which are not here")
        return [], annotations

    _collect(read, paths, collection)


def _collect(
    read: Reader, paths: Sequence[str], collection: Collection, *, per_image: bool = False
) -> None:
    files = collection.files
    index, names = FileIndex(files.images, files, collection.problems), []
    named = {} if per_image else {path: split_named(stem(path)) for path in paths}
    splits = {path: named.get(path) or files.split_of(path) for path in paths}
    # Training's categories set the order, and `trainval` yields to its parts.
    for path in sorted(paths, key=lambda path: (is_union(path), splits[path] != "train")):
        optional = splits[path] == "test" and len(paths) > 1 and not per_image
        with collection.problems.collecting():
            own, annotations = _read(read, path, optional, collection.problems)
            names += own
            _add_images(path, annotations, splits[path], index, collection)
    collection.names = collection.names or list(dict.fromkeys(names))
    if not collection.names:
        described = (item.annotation for item in collection.items if item.annotation)
        order_names({box.name for each in described for box in each.boxes}, collection)
    collection.note_unannotated()


def _read(read: Reader, path: str, optional: bool, problems: Problems) -> Contents:
    """A test split is often published without its boxes."""
    try:
        names, annotations = read(path, problems)
    except InputError as error:
        if not optional:
            raise
        cause = error.diagnostics[0]
        problems.warn(cause.where, f"{cause.problem}, so the test split is left out")
        return [], []
    return names, annotations if not optional or any(each.boxes for each in annotations) else []


def _add_images(
    path: str,
    annotations: list[Annotation],
    split: str | None,
    index: FileIndex,
    collection: Collection,
) -> None:
    taken = {item.image for item in collection.items} if is_union(path) else set()
    for each in annotations:
        image = index.find(each.file_name, path, each.split or split, each.where)
        if not image:
            collection.lose_missing(each.where, each.file_name, os.path.dirname(path))
        elif image not in taken:
            own_split = each.split or split or collection.files.split_of(image)
            collection.items.append(Item(image, each.where, own_split, each))
            if os.path.splitext(each.file_name)[1]:  # an id or a frame's name has none
                _check_extension(each, image, collection.problems)


def _check_extension(annotation: Annotation, image: str, problems: Problems) -> None:
    if folded(os.path.splitext(annotation.file_name)[1]) != folded(os.path.splitext(image)[1]):
        problem = f"{annotation.file_name[:300]} is not there, and {image} is used for it"
        problems.warn(annotation.where, problem, "", "other-extension")


def _unflag_masks(collection: Collection) -> None:
    """Tools that store masks as run lengths set `iscrowd`. Real crowds come among other boxes."""
    annotations = [item.annotation for item in collection.items if item.annotation]
    boxes = [box for each in annotations for box in each.boxes]
    if boxes and all(box.crowd for box in boxes):
        collection.notes.append(
            f"All {len(boxes)} boxes have iscrowd=1, which then means a mask, so they are used"
        )
        for each in annotations:
            each.boxes = [box._replace(difficult=False, crowd=False) for box in each.boxes]
