"""Data sets whose labels are already Darknet's: with a `data.yaml`, a `.data`, or neither."""

import os
from collections.abc import Sequence

from yolojax.dataset.dataset import class_entries, is_clutter
from yolojax.dataset.path_classes import WHOLE_IMAGE, classes_of
from yolojax.dataset.paths import LabelFinder, LooseNames
from yolojax.diagnostics import Location, Problems, excerpt, refusal
from yolojax.formats.datafile import DataFile, read_datafile, read_list, read_names, spellings
from yolojax.formats.text import Entry
from yolojax.importers.class_lists import class_lists
from yolojax.importers.collection import Collection, Item
from yolojax.importers.data_yaml import read_data_yaml
from yolojax.importers.file_index import FileIndex, images_among, split_named, walk
from yolojax.importers.numbered_labels import read_labels
from yolojax.importers.splits import is_union, split_lists
from yolojax.tasks import CLASSIFICATION


class _Paths:
    """Exports are moved about, so a path is tried whole and then by ever shorter tails.

    Unlike training's `Locator`, it leaves the working directory for last.
    """

    def __init__(self, *bases: str) -> None:
        self.bases, self._loose = bases, LooseNames()

    def find(self, written: str, *nearer: str) -> str | None:
        texts, bases = spellings(os.path.expanduser(written)), (*nearer, *self.bases)
        parts = [part for part in texts[-1].split("/") if part not in ("", ".", "..")][-32:]
        tails = [*texts, *("/".join(parts[start:]) for start in range(len(parts)))]
        if len(parts) > 1 and split_named(texts[-1]):  # `val/images` is not plain `images`
            tails = [tail for tail in tails if tail.lower() != "images"]
        places = [*(os.path.join(base, tail) for base in bases for tail in tails), texts[-1]]
        found = next(filter(None, map(self._loose.find, places)), None)
        return found and os.path.abspath(found)


def collect_ultralytics(paths: Sequence[str], collection: Collection) -> None:
    path, problems = _only(paths), collection.problems
    described, home = read_data_yaml(path, problems), os.path.dirname(path)
    root = described.root and _Paths(home, os.path.dirname(home)).find(described.root)
    above = None if collection.files.images else os.path.dirname(home)  # a folder of settings
    finder = _Paths(*dict.fromkeys(filter(None, [root, home, above])))
    for split, entry in described.splits:
        written = entry.value
        from_roboflow = described.from_roboflow or written == f"../{split}/images"
        # Roboflow writes ../train/images for what lies beside the YAML.
        inside = os.path.join(home, written.removeprefix("../"))
        found = inside if from_roboflow and os.path.isdir(inside) else None
        if not (found or (described.from_roboflow and written.startswith("../"))):
            found = finder.find(written)
        if found:
            _add_listed(found, split, finder, collection)
        else:
            optional = split == "test" or (split == "valid" and bool(from_roboflow))
            problem = f"{excerpt(written, 200)} is not under {' or '.join(finder.bases)}"
            report = problems.warn if optional else problems.error
            report(
                entry.where,
                problem + (", and is left out" if optional else ""),
                "correct the path",
            )
    for entry in described.others:
        if found := finder.find(entry.value):
            collection.notes.append(f"The subset of {entry.value} joins train")
            _add_listed(found, "train", finder, collection)
    names = described.names
    read_labels(
        collection, _names_at(names, finder, collection) if isinstance(names, Entry) else names
    )


def collect_darknet(paths: Sequence[str], collection: Collection) -> None:
    path, files, problems = _only(paths), collection.files, collection.problems
    data, home = read_datafile(path, problems), os.path.dirname(path)
    finder = _Paths(home, os.path.dirname(home))
    names = _names_at(data.entries["names"], finder, collection) if "names" in data.entries else []
    lists: dict[str, str] = {}
    for key in filter(data.entries.__contains__, ("train", "valid", "test")):
        entry = data.entries[key]
        found = finder.find(entry.value)
        if found:
            lists[key] = found
        else:
            problem = f"{excerpt(entry.value, 200)} is not there, so the folders are searched"
            problems.warn(entry.where, problem, "correct the path")
    nearby = split_lists((p for p in files.files if p not in lists.values()), files.images)
    _add_images([*lists.items(), *(p for p in nearby if p[0] not in lists)], finder, collection)
    read_labels(
        collection,
        names or _nearby_names(collection),
        data.counts.get("classes"),
        _difficult(data, finder, collection),
    )


def _difficult(data: DataFile, finder: _Paths, collection: Collection) -> dict[int | None, str]:
    """The label files of the `difficult` list, by the line of `valid` that each goes with."""
    if "difficult" not in data.entries:
        return {}
    entry, labels = data.entries["difficult"], LabelFinder(collection.problems)
    path = finder.find(entry.value)
    if not path:
        raise refusal(entry.where, f"{excerpt(entry.value, 200)} is not there", "correct the path")
    images = {e.where.line: finder.find(e.value, os.path.dirname(path)) for e in read_list(path)}
    return {line: own for line, image in images.items() if image and (own := labels.find(image))}


def collect_class_lists(paths: Sequence[str], collection: Collection) -> bool:
    """A classifier's `.data`. False if its files are not there, so that the folders must serve."""
    path, problems = _only(paths), collection.problems
    data, home = read_datafile(path, problems), os.path.dirname(path)
    finder = _Paths(home, os.path.dirname(home))
    keys = [key for key in ("labels", "names", "train", "valid") if key in data.entries]
    files = {key: finder.find(data.entries[key].value) for key in keys}
    for key in (key for key in keys if not files[key]):
        problem = f"{excerpt(data.entries[key].value, 200)} is not there, and is not used"
        problems.warn(data.entries[key].where, problem, "correct the path")
    labels = files.get("labels")
    if not (labels and files.get("train")):
        return False
    sought = read_names(labels, problems)[: data.counts.get("classes")]
    collection.names, collection.task = collection.names or sought, CLASSIFICATION
    if (shown := files.get("names")) and shown != labels:
        collection.shown_names = dict(zip(sought, read_names(shown, problems), strict=False))
    top = data.count("top", problems)
    if top:
        collection.settings["top"] = str(top)
    for split in ("train", "valid"):
        if not (listing := files.get(split)):
            continue
        entries = [entry for entry in class_entries(listing) if not is_clutter(entry, problems)]
        if not entries:
            _report_empty(listing, split, problems)
        for entry, label in zip(entries, classes_of(entries, sought, problems), strict=True):
            image = finder.find(entry.value, os.path.dirname(listing))
            if not image:
                collection.lose_missing(entry.where, entry.value, os.path.dirname(listing))
            elif (own := collection.label_of(sought[label], entry.where)) is not None:
                row = entry.where, (own, *WHOLE_IMAGE)
                collection.items.append(Item(image, entry.where, split, rows=[row]))
    return True


def collect_folder(paths: Sequence[str], collection: Collection) -> None:
    files = collection.files
    _add_images(split_lists(paths, files.images), _Paths(files.root), collection)
    read_labels(collection, _nearby_names(collection))


def _only(paths: Sequence[str]) -> str:
    if len(paths) > 1:
        raise refusal(paths[0], f"{paths[1]} describes a data set too", "give one as the SOURCE")
    return paths[0]


def _add_images(lists: list[tuple[str, str]], finder: _Paths, collection: Collection) -> None:
    """Those listed, and without a list for training, all the others too."""
    files = collection.files
    for split, path in lists:
        _add_listed(path, split, finder, collection)
    listed = {item.image for item in collection.items}
    others = [image for image in files.images if image not in listed]
    if "train" not in dict(lists):
        collection.items += [Item(path, Location(path), files.split_of(path)) for path in others]
    elif others:
        note = f"{len(others)} images in no list are left out, such as {others[0]}"
        collection.notes.append(note)


def _names_at(entry: Entry, finder: _Paths, collection: Collection) -> list[str]:
    path = finder.find(entry.value)
    if path:
        return read_names(path, collection.problems)
    if not collection.names:
        problem = f"the file of names, {excerpt(entry.value, 200)}, is not there"
        collection.problems.error(entry.where, problem, "correct it, or pass --names FILE")
    return []


def _nearby_names(collection: Collection) -> list[str]:
    """labelImg's list grows as it is used, so an older copy is the start of a newer one."""
    problems = Problems() if collection.names else collection.problems
    found = class_lists(collection.files.files, problems)
    longest = max(found, key=lambda path: len(found[path]), default="")
    for path, names in found.items():
        if names != found[longest][: len(names)]:
            problem = f"the class names differ from those in {longest}"
            problems.error(Location(path), problem, "choose one with --names FILE")
            return []
    return found.get(longest, [])


def _add_listed(path: str, split: str, finder: _Paths, collection: Collection) -> None:
    """The images under a folder, or those in a list, whose lines may be bare names."""
    files, problems = collection.files, collection.problems
    real = os.path.realpath(path)
    if os.path.dirname(real) == real:
        problem = f"the {split} split would be every image on the disk"
        raise refusal(path, problem, "name its own folder, or a list of its images")
    if os.path.isdir(path):
        images = images_among(walk(path, problems))
        if not images:
            _report_empty(path, split, problems)
        collection.items += [Item(image, Location(image), split) for image in images]
        return
    index, home = FileIndex(files.images, files, problems), os.path.dirname(path)
    taken = {item.image for item in collection.items if is_union(path)}
    with problems.collecting():
        entries = [entry for entry in read_list(path) if not is_clutter(entry, problems)]
        if not entries:
            _report_empty(path, split, problems)
        for entry in entries:
            written = spellings(entry.value)[-1]
            # As in training, a file is an image by its content, whatever its extension.
            image = finder.find(entry.value, home) if os.path.splitext(written)[1] else None
            image = image if image and os.path.isfile(image) else None
            image = image or index.find(written, path, split, entry.where)
            if not image:
                collection.lose_missing(entry.where, written, home)
            elif image not in taken:
                collection.items.append(Item(image, entry.where, split, is_listed=True))


def _report_empty(path: str, split: str, problems: Problems) -> None:
    report = problems.error if split == "train" else problems.warn
    report(Location(path), f"the {split} split has no images", "add them, or remove it")
