"""The folder that `init` writes: all of it or none, and never over the source."""

import contextlib
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from yolojax.dataset.cleaning import is_visible
from yolojax.dataset.paths import folded
from yolojax.diagnostics import refusal
from yolojax.display.listener import Listener
from yolojax.formats.label_records import key_of, label_line, write_records
from yolojax.formats.labels import Row
from yolojax.importers.class_folders import folder_name
from yolojax.importers.collection import Collection, Item
from yolojax.media.images import EXTENSIONS
from yolojax.project.updating import DRAFT, MARK, InitRecord, commit
from yolojax.tasks import CLASSIFICATION

SPLITS = "train", "valid", "test"
SHOWN_NAMES = "shown.names"  # a classifier's, where they are not those of its folders

_UNLISTABLE = re.compile(r"[\x00-\x1f\\\ufeff]")
_LONGEST_STEM = 200  # bytes, which leaves room for a number and an extension


@dataclass(frozen=True)
class ProjectFiles:
    """`folder` is absolute, as is every path written, so that any working directory will do."""

    folder: Path
    cfg_name: str

    @property
    def cfg(self) -> Path:
        return self.folder / self.cfg_name

    @property
    def data(self) -> Path:
        return self.folder / "obj.data"

    @property
    def outputs(self) -> list[Path]:
        lists = (f"{name}.txt" for name in (*SPLITS, "difficult"))
        names = "obj", *lists, "obj.names", SHOWN_NAMES, self.cfg_name, self.data.name
        return [self.folder / name for name in names]

    def check_place(self, source: str, overwrite: bool) -> None:
        where, real = str(self.folder), self.folder.resolve()
        ours = (self.folder / MARK).exists()
        if re.search(r"[\x00-\x1f]", where):
            raise refusal(where, "a list cannot hold this path", "choose another --out")
        for folder in (self.folder, self.folder / "backup"):
            if os.path.lexists(folder) and not folder.is_dir():
                raise refusal(str(folder), "this is not a folder", "choose another --out")
        root = Path(source if os.path.isdir(source) else os.path.dirname(source)).resolve()
        in_use = real.is_dir() and any(real.iterdir()) and not ours
        if real == root or (real.is_relative_to(root) and in_use):
            fix = "give --out a new folder, so that the source stays as it is"
            raise refusal(where, "this folder is part of the source", fix)
        present = [path.name for path in self.outputs if os.path.lexists(path)]
        if "obj" in present and not ours:
            raise refusal(where, "it has an obj that init did not make", "choose another --out")
        if present and not overwrite:
            fix = "choose another --out, or pass --overwrite to replace them"
            fix += ", or --add to extend the project" if ours else ""
            raise refusal(where, f"it already holds {', '.join(present)}", fix)

    def check_inputs(self, inputs: Iterable[str]) -> None:
        """Even --overwrite does not replace what is being read, or what a link to it leads to."""
        real = self.folder.resolve()
        doomed = tuple(f"{real / p.name}{os.sep}" for p in self.outputs if os.path.lexists(p))
        for path in inputs if doomed else ():
            folder, name = os.path.split(os.path.abspath(path))
            places = (os.path.join(os.path.realpath(folder), name), os.path.realpath(path))
            if any((place + os.sep).startswith(doomed) for place in places):
                raise refusal(
                    path, "this is an input, and would be replaced", "choose another --out"
                )

    def write(
        self,
        collection: Collection,
        cfg: str,
        draw: tuple[float, ...],
        copy: bool,
        listener: Listener,
    ) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=DRAFT) as temporary:
            draft = _Draft(Path(temporary, "new"), self.folder, copy, listener)
            draft.folder.mkdir()
            draft.fill(collection)
            draft.write_lines(self.cfg_name, cfg.splitlines())
            record = InitRecord([], collection.tolerance.exif, draft.images, draw)
            commit(Path(temporary), [path.name for path in self.outputs], record)


@dataclass
class _Draft:
    """Writes into `folder` the files that will be moved to `home`."""

    folder: Path
    home: Path
    copy: bool
    listener: Listener
    images: dict[str, tuple[str, str]] = field(default_factory=dict)  # for the record

    def fill(self, collection: Collection) -> None:
        keys = []
        for split in SPLITS:
            items = collection.part(split)
            if items:
                if collection.task is CLASSIFICATION:
                    self._add_classes(split, items, collection.names)
                else:
                    rows = [[row for _, row in item.rows] for item in items]
                    self._add_records(items, self._add_list(split, items, rows), split)
                keys.append(split)
        valid = collection.part("valid")
        hard = [[row for row in item.difficult if is_visible(row)] for item in valid]
        if any(hard):  # Darknet pairs this list with `valid` line by line
            self._add_list("difficult", valid, hard)
            keys.append("difficult")
        self.write_lines("obj.names", collection.names)
        paths = {key: f"{key}.txt" for key in keys} | {"names": "obj.names", "backup": "backup"}
        values = {key: str(self.home / name) for key, name in paths.items()}
        values |= collection.task.data_keys(values["names"], len(collection.names))
        values |= collection.settings
        if shown := collection.shown_names:
            self.write_lines(SHOWN_NAMES, (shown.get(name, name) for name in collection.names))
            values["names"] = str(self.home / SHOWN_NAMES)
        lines = (f"{key} = {value}" for key, value in values.items())
        self.write_lines("obj.data", [f"classes = {len(collection.names)}", *lines])

    def write_lines(self, name: str | Path, lines: Iterable[str]) -> None:
        text = "".join(f"{line}\n" for line in lines)
        (self.folder / name).write_bytes(text.encode("utf-8", "surrogateescape"))

    def _add_list(self, name: str, items: Sequence[Item], rows: Sequence[list[Row]]) -> list[Path]:
        """Darknet finds a label only by its image's path, so each image gets a path here."""
        inner = Path("obj", name)
        paths = [inner / each for each in _file_names(item.image for item in items)]
        self._add_images(name, items, paths)
        for path, own in zip(paths, rows, strict=True):
            self.write_lines(path.with_suffix(".txt"), map(label_line, own))
        return paths

    def _add_records(self, items: Sequence[Item], paths: Sequence[Path], split: str) -> None:
        """Only `valid` has a list of difficult boxes. Elsewhere they are regions to ignore."""
        records = {}
        for item, path in zip(items, paths, strict=True):
            regions = (*item.record.ignored, *item.difficult * (split != "valid"))
            record = replace(item.record, ignored=tuple(filter(is_visible, regions)))
            records[key_of(path.with_suffix(".txt"))] = record.about(row for _, row in item.rows)
        if any(records.values()):
            write_records(self.folder / paths[0].parent, records)

    def _add_classes(self, name: str, items: Sequence[Item], classes: Sequence[str]) -> None:
        """Each image lies in the folder of its class, and keeps its name if it can."""
        labels, paths = [int(item.rows[0][1][0]) for item in items], dict[int, Path]()
        order = sorted(range(len(items)), key=labels.__getitem__)
        for label, group in itertools.groupby(order, labels.__getitem__):
            inner, own = Path("obj", name, folder_name(classes[label])), list(group)
            files = _file_names(items[index].image for index in own)
            paths |= {index: inner / file for index, file in zip(own, files, strict=True)}
        self._add_images(name, items, [paths[index] for index in range(len(items))])

    def _add_images(self, name: str, items: Sequence[Item], paths: Sequence[Path]) -> None:
        for folder in {path.parent for path in paths}:
            (self.folder / folder).mkdir(parents=True)
        for index in self.listener.track(range(len(items)), f"Writing {name}"):
            item = items[index]
            self._add_image(item, self.folder / paths[index])
            digests = item.image_digest(), item.known_labels or item.label_digest()
            self.images[paths[index].relative_to("obj").as_posix()] = digests
        self.write_lines(f"{name}.txt", (str(self.home / path) for path in paths))

    def _add_image(self, item: Item, path: Path) -> None:
        image = os.path.realpath(item.image)
        if item.is_copied and Path(image).is_relative_to(self.home.resolve()):
            # It is ours and about to go, so it need not be copied.
            with contextlib.suppress(OSError):
                os.link(image, path)
                return
        if not (item.is_copied or (self.copy and os.path.exists(image))):
            try:
                path.symlink_to(image)
                return
            except OSError:
                self.listener.note(f"Links cannot be made in {self.home}, so images are copied")
                self.copy = True
        shutil.copyfile(image, path)


def _file_names(images: Iterable[str]) -> list[str]:
    """The images' own names where possible, but each with a label file to itself."""
    names, taken = [], {"classes"}  # classes.txt is never read as labels
    numbers: dict[str, itertools.count[int]] = {}
    for image in images:
        base, extension = os.path.splitext(_UNLISTABLE.sub("_", os.path.basename(image)))
        base = stem = os.fsdecode(os.fsencode(base)[:_LONGEST_STEM]).lstrip(".# ") or "image"
        while folded(stem) in taken:
            stem = f"{base}-{next(numbers.setdefault(base, itertools.count(2)))}"
        taken.add(folded(stem))
        names.append(stem + (extension if extension.lower() in EXTENSIONS else ".jpg"))
    return names
