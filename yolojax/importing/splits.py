"""Which images train and which validate: as the data set says, or else by a seeded draw."""

import collections
import os
import random
import re
from collections.abc import Iterable

from yolojax.data.cleaning import is_visible
from yolojax.importing.collection import Collection, Item
from yolojax.importing.survey import split_named, stem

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
    survey, items = collection.survey, collection.items
    if all(item.split == survey.split_of(item.image) for item in items):
        survey.learn_classes(collection.names)
        for item in items:
            item.split = survey.split_of(item.image)


def settle(collection: Collection, percent: float, seed: int) -> None:
    """Leaves every item with a split, at least one with `train`, and no image twice in a split."""
    loose, notes = collection.part(None), collection.notes
    if not (loose or collection.part("train")):
        loose = collection.items
    elif loose and len(loose) < len(collection.items):
        notes.append(f"{len(loose)} images in no split join train, such as {loose[0].image}")
    for item in loose:
        item.split = "train"
    collection.items = list({(item.image, item.split): item for item in collection.items}.values())
    if collection.part("valid"):
        notes.append("Kept the data set's own split")
    elif test := collection.part("test"):
        notes.append("There is no validation split, so the test split serves as one")
        for item in test:
            item.split = "valid"
    elif held := _hold_out(collection.items, percent, seed):
        notes.append(f"Held out {held} of {len(collection.items)} images, with --seed {seed}")
        collection.is_drawn = True


def _hold_out(items: list[Item], percent: float, seed: int) -> int:
    """Roboflow's variants of one photo stay together, and no class loses its last training box."""
    groups = collections.defaultdict(list)
    for item in items:
        photo, is_variant = _VARIANT.subn("", stem(item.image))
        groups[photo, "" if is_variant else item.image].append(item)
    order = [groups[key] for key in sorted(groups)]
    random.Random(seed).shuffle(order)
    wanted = max(1, round(len(items) * percent / 100)) if percent else 0
    left, held = _count(items), 0
    for group in order:
        taken = _count(group)
        if held < wanted and all(left[label] > count for label, count in taken.items()):
            left.subtract(taken)
            held += len(group)
            for item in group:
                item.split = "valid"
    return held


def _count(items: list[Item]) -> collections.Counter[float]:
    return collections.Counter(row[0] for item in items for _, row in item.rows if is_visible(row))
