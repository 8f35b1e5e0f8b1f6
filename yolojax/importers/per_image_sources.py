"""Formats with a file for each image: pairing the two, and finding their splits."""

import functools
import os
from collections.abc import Callable, Sequence

from yolojax.dataset.dataset import is_clutter
from yolojax.dataset.paths import folded
from yolojax.diagnostics import Problems
from yolojax.formats.datafile import read_list
from yolojax.importers.annotations import Annotation
from yolojax.importers.box_rows import VISDRONE_NAMES, read_kitti, read_visdrone
from yolojax.importers.collection import Collection, Item, order_names
from yolojax.importers.file_index import FileIndex, stem, walk
from yolojax.importers.json_labels import read_labelme
from yolojax.importers.splits import is_union, split_lists
from yolojax.importers.voc import read_voc

Reader = Callable[[str, Problems], Annotation | None]

_OTHER_CAMERAS = ("image_3", "prev_2", "prev_3")  # KITTI's labels are for image_2


def collect_voc(paths: Sequence[str], collection: Collection) -> None:
    _collect(read_voc, paths, collection)


def collect_labelme(paths: Sequence[str], collection: Collection) -> None:
    _collect(read_labelme, paths, collection)


def collect_kitti(paths: Sequence[str], collection: Collection) -> None:
    files = collection.files
    files.images = [p for p in files.images if stem(os.path.dirname(p)) not in _OTHER_CAMERAS]
    _collect(read_kitti, paths, collection)


def collect_visdrone(paths: Sequence[str], collection: Collection) -> None:
    """The user's names rename the categories, unless they are some of VisDrone's own."""
    names = collection.names = collection.names or list(VISDRONE_NAMES)
    # Lists often begin with category 0, the ignored regions, and end with 11, the others.
    known = set(names) & set(VISDRONE_NAMES)
    own = VISDRONE_NAMES if known in (set(names), set(VISDRONE_NAMES)) else names
    _collect(functools.partial(read_visdrone, names=own), paths, collection)


def _collect(read: Reader, paths: Sequence[str], collection: Collection) -> None:
    annotations: list[Annotation] = []
    for path in paths:
        with collection.problems.collecting():
            annotations += filter(None, [read(path, collection.problems)])
    if not collection.names:
        order_names({box.name for each in annotations for box in each.boxes} - {""}, collection)
    listed = _listed_splits(paths, collection)
    has_train = any("train" in splits for splits in listed.values())
    if has_train and (others := [each for each in annotations if each.path not in listed]):
        problem = (
            f"{len(others)} annotations, such as this, are in no split's list and are left out"
        )
        collection.problems.warn(others[0].where, problem, "add them to one")
        annotations = [each for each in annotations if each.path in listed]
    files = collection.files
    for annotation, image in _with_images(annotations, collection):
        by_folder = files.split_of(annotation.path) or files.split_of(image)
        fallback = [None if listed else by_folder]
        for split in listed.get(annotation.path, fallback):
            collection.items.append(Item(image, annotation.where, split, annotation))
    collection.note_unannotated(len(paths) - len(annotations))


def _with_images(
    annotations: list[Annotation], collection: Collection
) -> list[tuple[Annotation, str]]:
    """A file's own name comes before the one written in it, which renaming leaves out of date."""
    files, pairs = collection.files, []
    index = FileIndex(files.images, files, collection.problems)

    def find(each: Annotation, written: str) -> str | None:
        split = files.split_of(each.path)
        return index.find(written, each.path, split, each.where, each.file_name)

    namesakes = [find(each, each.path) or find(each, stem(each.path)) for each in annotations]
    taken = set(namesakes)
    for each, image in zip(annotations, namesakes, strict=True):
        if image is None and (stated := find(each, each.file_name)) not in taken:
            image = stated
        if image is None:
            collection.lose_missing(each.where, each.file_name or stem(each.path), each.path)
            continue
        pairs.append((each, image))
        name = folded(each.file_name.replace("\\", "/"))
        if name and folded(stem(image)) not in (stem(name), os.path.basename(name)):
            key = "<filename>" if each.path.lower().endswith(".xml") else "imagePath"
            problem = f"{key} is {each.file_name[:300]}, but the file's namesake {image} is used"
            collection.problems.warn(each.where, problem, "", "stale-filename")
    return pairs


def _listed_splits(paths: Sequence[str], collection: Collection) -> dict[str, list[str]]:
    """By label file, from `ImageSets`, which lies beside the root if that is `Annotations`."""
    files, problems = collection.files, collection.problems
    home, name = os.path.split(files.root)
    beside = (
        walk(os.path.join(home, "ImageSets"), Problems()) if folded(name) == "annotations" else []
    )
    index, listed = FileIndex(paths, files, problems), dict[str, list[str]]()
    # KITTI's test images have the numbers of its training images, and no labels.
    has_test = ("test" in map(files.split_of, each) for each in (files.images, paths))
    is_test_unlabelled = list(has_test) == [True, False] and "train" in map(files.split_of, paths)
    for split, path in split_lists([*files.files, *beside], files.images):
        if split == "test" and is_test_unlabelled:
            continue
        with problems.collecting():
            for entry in read_list(path):
                is_label = entry.value.strip().lower().endswith((".xml", ".json", ".txt"))
                if not is_label and is_clutter(entry, problems):
                    continue
                # Other toolkits follow the name with a flag, or with the XML's path.
                line = entry.value.strip()
                spellings = f"{line}.xml", line, line.split()[0]
                found = (index.find(text, path, split, entry.where) for text in spellings)
                xml = next(filter(None, found), None)
                if not xml:
                    problem = f"{line[:300]} has no label file, and is left out"
                    problems.warn(entry.where, problem, "restore it", "no-xml")
                elif not (xml in listed and is_union(path)):
                    listed.setdefault(xml, []).append(split)
    return listed
