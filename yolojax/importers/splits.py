"""Which images train and which validate: as the data set says, or else by a seeded draw."""

import collections
import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence

from yolojax.dataset.cleaning import is_visible
from yolojax.dataset.paths import folded
from yolojax.formats.classes import listed
from yolojax.importers.collection import Collection, Item
from yolojax.importers.file_index import split_named, stem

_LIST = re.compile(r"(\d+_)?(train(ing|val)?|val(id(ation)?)?|test(ing)?)(\d*|_list)\.txt", re.I)
_FEW_NAMES = 10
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


def draw(collection: Collection, percent: float, seed: int) -> None:
    """Give a side to each item that has none. It follows from the image's name and the seed.

    There are two exceptions: no class loses its last training box, and some image validates.
    """
    loose, groups = collection.part(None), collections.defaultdict(list)
    for item, key in zip(loose, _keys(loose, collection.files.root), strict=True):
        item.split = "train"
        groups[key].append(item)
    lots = {photo: _lot(photo, seed) for photo in groups}
    left = _count(collection.part("train"))
    lacks_valid = percent > 0 and not collection.part("valid")
    held, exceptions = 0, []
    for photo in sorted(groups, key=lots.__getitem__):
        group = groups[photo]
        is_due, taken = 100 * lots[photo] < percent, _count(group)
        is_held = (is_due or lacks_valid) and all(left[label] > n for label, n in taken.items())
        exceptions += [group[0].image] if is_held != is_due else []
        if is_held:
            left.subtract(taken)
            held, lacks_valid = held + len(group), False
            for item in group:
                item.split = "valid"
    if held:
        collection.notes.append(f"Held out {held} of {len(loose)} images, with --seed {seed}")
        collection.is_drawn = True
    elif lacks_valid:
        collection.notes.append("No image is held out, since training needs the boxes of each")
    if held and exceptions:
        collection.notes.append(
            f"With so few examples, the side of {listed(exceptions)} depends on the other images;"
            " add more with --add, which keeps it"
        )


def _keys(items: list[Item], root: str) -> list[str]:
    """Their names; but their folders if those tell them apart, as with `case07/image.png`."""
    names = [photo_of(item.image) for item in items]
    folders = [os.path.dirname(item.image).removeprefix(root) for item in items]
    return folders if len({*names}) < min(len({*folders}), _FEW_NAMES) else names


def _lot(photo: str, seed: int) -> float:
    """From 0 to 1. Each ten numbers in a row draw one lot from each tenth, so that numbered
    images are held out in the very share that was asked for."""

    def uniform(*parts: object) -> float:
        digest = hashlib.sha256(json.dumps([seed, *parts]).encode()).digest()
        return int.from_bytes(digest[:6]) / 2**48

    numbered = re.fullmatch(r"(.*)([0-9])([^0-9]*)", photo, re.DOTALL)
    if not numbered:
        return uniform(photo)
    before, last, after = numbered.groups()
    order = sorted("0123456789", key=lambda digit: uniform(before, digit, after))
    return (order.index(last) + uniform(photo)) / 10


def _count(items: list[Item]) -> collections.Counter[float]:
    return collections.Counter(row[0] for item in items for _, row in item.rows if is_visible(row))
