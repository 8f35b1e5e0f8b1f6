"""Reading back the folder that an earlier `init` wrote, with whatever has been mended in it."""

import os
from pathlib import Path

from yolojax.dataset.dataset import Tolerance, is_clutter
from yolojax.dataset.path_classes import WHOLE_IMAGE, classes_of
from yolojax.dataset.paths import LabelFinder, Locator
from yolojax.diagnostics import Problems, refusal
from yolojax.formats.datafile import read_datafile, read_list, read_names
from yolojax.formats.label_records import RecordReader
from yolojax.formats.labels import LabelReader
from yolojax.formats.text import Entry
from yolojax.importers.collection import Collection, Item
from yolojax.importers.file_index import SourceFiles
from yolojax.importers.writing import SHOWN_NAMES, SPLITS
from yolojax.project.updating import MARK, InitRecord
from yolojax.tasks import CLASSIFICATION, DETECTION


def check_is_project(folder: Path) -> None:
    if not ((folder / MARK).exists() and (folder / "obj.data").is_file()):
        raise refusal(
            str(folder), "init has made no project here", "leave out --add, or correct --out"
        )


def cfg_of_project(folder: Path) -> str | None:
    found = sorted(map(str, folder.glob("*.cfg")))
    if len(found) > 1:
        raise refusal(str(folder), "the project has several cfgs", "choose one with --cfg")
    return next(iter(found), None)


def read_project(folder: Path, tolerance: Tolerance, problems: Problems) -> Collection:
    """Its images are not decoded, and one that is out of reach today keeps its labels."""
    project = Collection(SourceFiles(str(folder), [], []), tolerance, problems)
    project.names = read_names(str(folder / "obj.names"), problems)
    project.settings = _own_settings(folder, problems)
    if (folder / SHOWN_NAMES).is_file():
        shown = read_names(str(folder / SHOWN_NAMES), problems)
        project.shown_names = dict(zip(project.names, shown, strict=False))
    by_folder = project.settings.pop("labels", None) is not None
    project.task = CLASSIFICATION if by_folder else DETECTION
    reader = LabelReader(len(project.names), problems, tolerance.drop_unknown_classes)
    finder, hard, known = LabelFinder(problems), {}, InitRecord.read(folder).images
    records = RecordReader()
    for split in ("difficult", *SPLITS):
        path = str(folder / f"{split}.txt")
        locator = Locator([path], problems)
        lines = read_list(path) if os.path.lexists(path) else ()
        entries = [entry for entry in lines if not is_clutter(entry, problems)]
        labels = classes_of(entries, project.names, problems) if by_folder else []
        for number, entry in enumerate(entries):
            image = _located(entry, folder, split, locator)
            item = Item(image, entry.where, split, is_copied=_is_held(image, folder))
            if labels:
                item.rows = [(entry.where, (labels[number], *WHOLE_IMAGE))]
            elif label := finder.find(image):
                with problems.collecting():
                    item.rows = reader.read(label)
                    item.record = records.of(label, [row for _, row in item.rows])
            if split == "difficult":
                hard[os.path.basename(image)] = [row for _, row in item.rows]
            else:
                item.difficult = hard.get(os.path.basename(image), []) * (split == "valid")
                digest, item.known_labels = known.get(
                    _inner_path(image, split, bool(labels)), ("", "")
                )
                if not os.path.exists(image):
                    item.known_image = digest
                project.items.append(item)
    reader.finish()
    if not project.part("train"):
        fix = "restore it, or start again with --overwrite"
        raise refusal(str(folder / "train.txt"), "the project's training list is empty", fix)
    return project


def _located(entry: Entry, folder: Path, split: str, locator: Locator) -> str:
    """The lists hold whole paths, which go stale if the project is moved or copied."""
    parts = entry.value.strip().replace("\\", "/").split("/")
    for tail in (parts[-3:], parts[-4:]):  # the second has a folder for its class
        if tail[0] == "obj" and len(tail) > 2 and os.path.lexists(own := folder.joinpath(*tail)):
            return str(own)
    found = locator.find(entry)
    if found:
        return os.path.abspath(found)
    problem = f"{entry.value[:300]} is missing"
    raise refusal(entry.where, problem, f"restore it, or remove it from {split}.txt")


def _inner_path(image: str, split: str, by_folder: bool) -> str:
    """By which the record knows it."""
    return "/".join([split, *Path(image).parts[-1 - by_folder :]])


def _is_held(image: str, folder: Path) -> bool:
    return Path(image).is_relative_to(folder / "obj") and not os.path.islink(image)


def _own_settings(folder: Path, problems: Problems) -> dict[str, str]:
    """What the user has added to `obj.data`, or changed in it. `init` owns its lists."""
    data = read_datafile(str(folder / "obj.data"), problems)
    lists = {key: f"{key}.txt" for key in (*SPLITS, "difficult")}
    for key, name in (lists | {"names": "obj.names"}).items():
        path = data.plain(key)
        if path and os.path.basename(path) not in (name, SHOWN_NAMES):
            problem = f"{key} is no longer the project's {name}, which --add extends"
            fix = "change it back, or give this file to init as one more SOURCE, with a new --out"
            raise refusal(data.entries[key].where, problem, fix)
    ours = {*SPLITS, "difficult", "classes", "names"}
    settings = {key: entry.value for key, entry in data.entries.items() if key not in ours}
    backup = Path(data.plain("backup") or "")
    if backup.name == "backup" and (backup.parent == Path(data.plain("names") or "").parent):
        del settings["backup"]
    return settings
