"""Holding images out by a seeded draw, so that nothing like them is trained on."""

import collections
import hashlib
import json
import os
from collections.abc import Container, Iterable, Mapping, Sequence

from yolojax.dataset.cleaning import is_visible
from yolojax.diagnostics import counted
from yolojax.display.listener import Listener
from yolojax.formats.classes import listed
from yolojax.importers.collection import Collection, Item
from yolojax.importers.scenes import Scenes, in_sequence

TRUSTED_IMAGES, TRUSTED_EXAMPLES = 30, 10  # to validate on, in all and of each class
_MOST_OF_THE_SET = 2 / 3


def draw(
    collection: Collection,
    percent: float,
    seed: int,
    settled: Container[int],
    former: Mapping[str, str],
    listener: Listener,
) -> None:
    """Give a side to each item that has none. Items whose `id` is `settled` never move.

    `former` has the sides that images had in the project that this one replaces.
    """
    items, notes = collection.items, collection.notes
    if collection.problems.errors or not items:
        return
    scenes = Scenes.of(items, collection.files.root, collection.tolerance.exif, listener.track)
    _mend_own_split(collection, scenes, settled)
    loose = [item for item in collection.part(None) if not item.record.by_model]
    for item in loose if former else ():
        item.split = former.get(item.image_digest())
    groups = collections.defaultdict[int, list[int]](list)
    for index in sorted(range(len(items)), key=lambda index: in_sequence(scenes.names[index])):
        groups[scenes.scene[index]].append(index)
    free = []
    for members in groups.values():
        _follow_neighbours([items[index] for index in members])
        photos = collections.defaultdict(list)
        for index in (n for n in members if not (items[n].split or items[n].record.by_model)):
            photos[scenes.photo[index]].append(items[index])
        if photos:
            free.append((_lot(scenes.names[members[0]], seed), list(photos.values())))
    ordered = [photos for _, photos in sorted(free, key=lambda pair: pair[0])]
    _hold_out(collection, ordered, loose, percent)
    for members in groups.values():
        _follow_neighbours([items[index] for index in members])
    _keep_models_labels_out(collection, settled)
    if held := sum(item.split == "valid" for item in loose):
        notes.append(f"Held out {held} of {len(loose)} images, with --seed {seed}")
        collection.is_drawn = True
    elif percent and not collection.part("valid"):
        notes.append("No image is held out, since training needs the boxes of each")
    whole = (each for each in groups.values() if len({items[n].split for n in each}) == 1)
    if held and (linked := sum(len(each) for each in whole if len(each) > 1)):
        notes.append(f"{linked} images are copies or frames of one scene, and are kept together")
    _note_if_few(collection)


def _mend_own_split(collection: Collection, scenes: Scenes, settled: Container[int]) -> None:
    """A near copy of a training image trains too, unless most are, as from a fixed camera."""
    items, leaks = collection.items, {}
    for pair in scenes.copies:
        for one, other in (pair, pair[::-1]):
            is_leak = (items[one].split, items[other].split) == ("valid", "train")
            if is_leak and id(items[one]) not in settled and items[one].image != items[other].image:
                leaks[one] = items[one]
            elif is_leak and id(items[one]) in settled and id(items[other]) not in settled:
                items[other].split = "valid"
    if 0 < 2 * len(leaks) <= len(collection.part("valid")):
        for item in leaks.values():
            item.split = "train"
        collection.notes.append(
            f"Moved {counted(len(leaks), 'validation image')} to training, which has near copies:"
            f" {listed(os.path.basename(item.image) for item in leaks.values())}"
        )
    elif leaks:
        problem = f"{len(leaks)} validation images show the same scenes as training images"
        fix = "the data set's own split is kept, and its score holds only for those scenes"
        collection.problems.warn(next(iter(leaks.values())).where, problem, fix)


def _follow_neighbours(frames: Sequence[Item]) -> None:
    """Each that has no side takes that of the one before it, or else of the first that has one."""
    side = next((item.split for item in frames if item.split), None)
    for item in frames:
        item.split = side = item.split or side


def _hold_out(
    collection: Collection, scenes: Sequence[list[list[Item]]], loose: list[Item], percent: float
) -> None:
    """`scenes` has the photos of each, in the order of the draw. No class loses its last box."""
    left = _count(item for item in collection.items if item.split in (None, "train"))
    wanted = percent * len(loose) / 100
    wanted = max(wanted, 1) if percent and not collection.part("valid") else wanted
    held = sum(item.split == "valid" for item in loose)

    def take(photos: Iterable[list[Item]], most: float) -> None:
        """If that comes closer to `most`."""
        nonlocal held
        items = [item for photo in photos for item in photo]
        if held + len(items) / 2 > most or any(item.split for item in items):
            return
        if all(left[label] > count for label, count in _count(items).items()):
            left.subtract(_count(items))
            held += len(items)
            for item in items:
                item.split = "valid"

    for scene in scenes:
        take(scene, wanted)
    sizes = [sum(map(len, scene)) for scene in scenes]
    if sizes and held < wanted * _MOST_OF_THE_SET:
        if max(sizes) <= _MOST_OF_THE_SET * len(loose):
            for size, place in sorted(zip(sizes, range(len(sizes)), strict=True)):
                take(scenes[place], held + size if held < wanted / 2 else 0)
        if held < wanted / 2 or max(sizes) > _MOST_OF_THE_SET * len(loose):
            before = held
            for photo in reversed(scenes[sizes.index(max(sizes))][1:]):
                take([photo], wanted)
            if held > before:
                collection.notes.append("The images seem to be one video, so its end is held out")
    for item in loose:
        item.split = item.split or "train"


def _keep_models_labels_out(collection: Collection, settled: Container[int]) -> None:
    """They only train. One that shows the scene of a validation image cannot even do that."""
    guessed = [
        item for item in collection.items if item.record.by_model and id(item) not in settled
    ]
    dropped = {id(item) for item in guessed if item.split == "valid"}
    collection.items = [item for item in collection.items if id(item) not in dropped]
    for item in guessed:
        item.split = "train"
    if len(guessed) > len(dropped):
        collection.notes.append(
            f"{len(guessed) - len(dropped)} images have a model's labels, and only train;"
            " yolojax review checks them"
        )
    if dropped:
        collection.notes.append(
            f"{len(dropped)} images with a model's labels would validate, and are left out"
        )


def _note_if_few(collection: Collection) -> None:
    valid = collection.part("valid")
    counts, trained = _count(valid), _count(collection.part("train"))
    rare = [collection.names[int(n)] for n in sorted(trained) if counts[n] < TRUSTED_EXAMPLES]
    if valid and len(valid) < TRUSTED_IMAGES:
        problem = f"{len(valid)} validation images are too few to trust a score"
        collection.notes.append(f"{problem}; label enough to have {TRUSTED_IMAGES} or more")
    elif valid and rare:
        problem = f"Under {TRUSTED_EXAMPLES} examples of {listed(rare)} validate"
        collection.notes.append(f"{problem}, which is too few to trust their scores")


def _lot(name: str, seed: int) -> bytes:
    return hashlib.sha256(json.dumps([seed, name]).encode()).digest()


def _count(items: Iterable[Item]) -> collections.Counter[float]:
    return collections.Counter(row[0] for item in items for _, row in item.rows if is_visible(row))
