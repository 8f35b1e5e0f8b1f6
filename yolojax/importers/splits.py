"""Which images train and which validate, as far as the data set says."""

import os
import re
from collections.abc import Iterable, Sequence

from yolojax.dataset.paths import folded
from yolojax.importers.collection import Collection
from yolojax.importers.file_index import split_named, stem

_LIST = re.compile(r"(\d+_)?(train(ing|val)?|val(id(ation)?)?|test(ing)?)(\d*|_list)\.txt", re.I)
_OTHER_TASKS = {"segmentation", "layout", "action"}
_VARIANT = re.compile(r"\.rf\.\w+$")


def split_lists(paths: Iterable[str], images: Iterable[str]) -> list[tuple[str, str]]:
    """The split and path of each list. `trainval` comes last, since it repeats two others."""
    labels = set(map(stem, images))  # test1.txt is no list if there is a test1.jpg
    found = [p for p in paths if _LIST.fullmatch(os.path.basename(p)) and stem(p) not in labels]
    found = [p for p in found if os.path.basename(os.path.dirname(p)).lower() not in _OTHER_TASKS]
    wanted = sorted([p for p in found if "ImageSets" in p.split(os.sep)] or found, key=is_union)
    return [(split_named(stem(path)) or "train", path) for path in wanted]


def is_union(path: str) -> bool:
    return "trainval" in stem(path).lower()


def discount_class_folders(collection: Collection) -> None:
    """Call once the classes are known. A split that a list or a file gave is left alone."""
    files, items = collection.files, collection.items
    if all(item.split == files.split_of(item.image) for item in items):
        files.learn_classes(collection.names)
        for item in items:
            item.split = files.split_of(item.image)


def of_sources(sources: Sequence[str]) -> dict[str, str]:
    """The side of each, if their names tell them apart, as with `raw/train` and `raw/test`."""
    paths = [os.path.abspath(source) for source in sources]
    common = os.path.commonpath(paths)
    named = [split_named(os.path.relpath(path, common)) for path in paths]
    sides = {source: side or "train" for source, side in zip(sources, named, strict=True)}
    return sides if len(set(sides.values())) > 1 and "train" in sides.values() else {}


def settle(collection: Collection, side: str | None = None) -> None:
    """Leaves no image twice in a split. Without a validation split, no item has a split yet.

    The `side` of the whole source counts unless it has a split within it.
    """
    if side and len({item.split for item in collection.items}) == 1:
        for item in collection.items:
            item.split = side
        collection.items = list({item.image: item for item in collection.items}.values())
        return
    loose, notes = collection.part(None), collection.notes
    if not (loose or collection.part("train")):
        loose = collection.items
    elif loose and len(loose) < len(collection.items):
        notes.append(f"{len(loose)} images in no split join train, such as {loose[0].image}")
    for item in loose:
        item.split = "train"
    collection.items = list({(item.image, item.split): item for item in collection.items}.values())
    ensure_valid(collection)
    if not collection.part("valid"):
        for item in collection.items:
            item.split = None


def ensure_valid(collection: Collection) -> None:
    if collection.part("valid"):
        collection.notes.append("Kept the data set's own split")
    elif test := collection.part("test"):
        collection.notes.append("There is no validation split, so the test split serves as one")
        for item in test:
            item.split = "valid"


def photo_of(image: str) -> str:
    """Roboflow's variants of one photo share this name."""
    return folded(_VARIANT.sub("", stem(image)))
