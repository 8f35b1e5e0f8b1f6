"""A classifier's data set: a folder for each class, perhaps within a folder for each split."""

import collections
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from yolojax.dataset.path_classes import WHOLE_IMAGE
from yolojax.diagnostics import Location, Problems, refusal
from yolojax.formats.classes import listed
from yolojax.formats.datafile import read_names
from yolojax.importers.collection import Collection, Item
from yolojax.importers.file_index import SourceFiles, has_labels_beside, split_named
from yolojax.importers.numbered_sources import collect_class_lists
from yolojax.tasks import CLASSIFICATION

_UNLISTABLE = re.compile(r"[\x00-\x1f\\/\ufeff\ud800-\udfff]")

_CVAT_UNLABELLED = "no_label"
_PHOTOS = {"images", "image", "img", "imgs"}


class _Found(NamedTuple):
    image: str
    split: str | None
    folder: str | None  # that of its class


def folder_name(name: str) -> str:
    """As far as a list and a file of names can hold it."""
    return _UNLISTABLE.sub("_", name).strip().lstrip(".") or "_"


def class_folders(files: SourceFiles) -> set[str]:
    return {found.folder for found in _sorted_out(files) if found.folder}


def may_have_boxes(files: SourceFiles) -> bool:
    """Files that may be a detector's labels count, though we cannot read them."""
    return bool(files.ending(".xml", ".json")) or has_labels_beside(files)


def looks_classified(files: SourceFiles) -> bool:
    """`images` and `masks` are more likely two halves of one data set."""
    folders = {name.lower() for name in class_folders(files)}
    is_paired = len(folders) == 2 and folders & _PHOTOS
    return len(folders) > 1 and not (is_paired or may_have_boxes(files))


def check_classes(collection: Collection, where: Location) -> None:
    """Once the data sets are joined and split."""
    if len(collection.names) < 2:
        problem = (
            f"a classifier needs several classes, and there is only {listed(collection.names)}"
        )
        raise refusal(where, problem, "name the folder that has a folder for each class")
    trained = {row[0] for item in collection.part("train") for _, row in item.rows}
    idle = [name for label, name in enumerate(collection.names) if label not in trained]
    if idle:
        fix = "check that each split's folders have the same names"
        collection.problems.warn(where, f"no training image is of {listed(idle)}", fix)


def collect_classes(paths: Sequence[str], collection: Collection) -> None:
    """`paths` has Darknet's `.data` file for them, if there is one."""
    files, problems = collection.files, collection.problems
    if paths and collect_class_lists(paths, collection):
        return
    found = list(_sorted_out(files))
    folders = {each.folder for each in found if each.folder}
    if len(folders) < 2 and may_have_boxes(files):
        problem = "these images have a detector's labels, and a classifier needs other data"
        raise refusal(files.root, problem, "make a folder for each class, with its images in it")
    if not folders:
        problem = f"found {len(files.images)} images, and none in a folder of its class"
        raise refusal(files.root, problem, "make a folder for each class, with its images in it")
    names = {folder: folder_name(folder) for folder in sorted(folders)}
    for name, count in collections.Counter(names.values()).items():
        if count > 1:
            problem = f"{count} folders would give the class {name}"
            problems.error(Location(files.root), problem, "rename or join them")
    collection.names = collection.names or _in_order(list(names.values()), collection)
    collection.task = CLASSIFICATION
    for image, split, folder in found:
        where = Location(image)
        if folder is None:
            problem = "the image is in no folder of a training class, and is left out"
            problems.warn(where, problem, "move it into one", "no-class")
        elif (label := collection.label_of(names[folder], where)) is not None:
            collection.items.append(
                Item(image, where, split, rows=[(where, (label, *WHOLE_IMAGE))])
            )


def _in_order(names: list[str], collection: Collection) -> list[str]:
    """That of the data set's own list of them, or else the alphabet's."""
    for path in collection.files.ending(f"{os.sep}labels.txt", ".names", f"{os.sep}classes.txt"):
        with (ignored := Problems()).collecting():
            own = read_names(path, ignored)
            if sorted(own) == sorted(names):
                return own
    collection.is_order_ours = True
    collection.notes.append(f"Took the classes from the folders: {listed(names)}")
    return names


def _sorted_out(files: SourceFiles) -> Iterator[_Found]:
    root = files.root if files.images and _is_within(files) else _common(files.images)
    parts = {image: os.path.relpath(image, root).split(os.sep)[:-1] for image in files.images}
    found = list(_within(parts, None))
    trained = {each.folder for each in found if each.split == "train"}
    # A part with one folder that `train` lacks, such as `test/unknown`, has no labels.
    folders = {
        split: {e.folder for e in found if e.split == split} for split in {e.split for e in found}
    }
    has_splits = bool(trained) and len(folders.keys() - {None}) > 1
    for index, each in enumerate(found):
        is_beside = has_splits and not each.split and each.folder not in trained  # such as `runs`
        if is_beside or each.folder == _CVAT_UNLABELLED:
            found[index] = each._replace(folder=None)
    bare = {s for s, own in folders.items() if len(own) == 1 < len(trained) and not own & trained}
    return (each._replace(folder=None) if each.split in bare else each for each in found)


def _is_within(files: SourceFiles) -> bool:
    return files.images[0].startswith(files.root.rstrip(os.sep) + os.sep)


def _common(images: list[str]) -> str:
    return os.path.commonpath(map(os.path.dirname, images)) if images else ""


def _within(parts: dict[str, list[str]], split: str | None) -> Iterator[_Found]:
    """`parts` has the folders that lead from this one to each image."""
    inner: dict[str, dict[str, list[str]]] = collections.defaultdict(dict)
    for image, folders in parts.items():
        if folders:
            inner[folders[0]][image] = folders[1:]
        else:
            yield _Found(image, split, None)
    splits = {name: split_named(name) for name in inner if split_named(name)}
    deep = {name for name, own in inner.items() if all(own.values())}
    # `train` is a class, as in the vehicle, where its neighbours are classes.
    nested = {name for name in deep & {*splits} if not _holds_splits(inner[name])}
    branches = any(len({folders[0] for folders in inner[name].values()}) > 1 for name in nested)
    is_sure = (len(splits) > 1 and deep & {*splits}) or (branches and len(inner) == 2)
    are_splits = not split and (len(splits) == len(inner) or is_sure)
    for name, own in inner.items():
        if are_splits and name not in splits and "train" in splits.values():
            yield from (each._replace(split=None) for each in _within(own, None))
        elif are_splits:
            yield from _within(own, splits.get(name))
        elif len(inner) == 1 and deep and not _holds_splits(own):
            yield from _within(own, split)
        else:
            sides = _holds_splits(own) and not split
            for image, folders in own.items():
                yield _Found(image, split_named(folders[0]) if sides else split, name)


def _holds_splits(parts: dict[str, list[str]]) -> bool:
    """Whether the images lie directly in folders of splits, as in `cat/train/1.jpg`."""
    return all(len(folders) == 1 and split_named(folders[0]) for folders in parts.values())
