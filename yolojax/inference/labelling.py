"""Label files from detections, and the images whose labels someone should look at."""

import functools
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolojax.dataset.paths import NAMES_FILE, LabelFinder
from yolojax.diagnostics import Diagnostic, Location, Problems
from yolojax.display.listener import Listener
from yolojax.formats import kinds, uncertain_images
from yolojax.formats.classes import are_numbered, listed, places_among
from yolojax.formats.datafile import read_names
from yolojax.formats.label_records import LabelRecord, key_of, read_records, write_records
from yolojax.formats.outputs import move_aside, write_text
from yolojax.importers.existing_labels import classes_near, described_near
from yolojax.inference.result_files import label_text
from yolojax.metrics.nms import ScoredBoxes, overlap, selected

FAINTEST = 0.2  # of the threshold: anything that scores more keeps an image from being a background
NEAR_MISS = 0.5  # of the threshold: a box that scores more may be a missing label
SAME_OBJECT = 0.45  # IoU
_FEWEST_AT_ONCE = 64  # label files, since their folder's record is written whole each time


def uncertainty_of(found: ScoredBoxes, thresh: float) -> str:
    """Empty if there is none. `found` reaches down to `FAINTEST` of `thresh`."""
    kept, faint = selected(found, found.scores > thresh), selected(found, found.scores <= thresh)
    if not len(kept.scores):
        if len(faint.scores):
            return f"no labels written, since something scored {faint.scores.max():.2f}"
        return ""
    faint = selected(faint, faint.scores > NEAR_MISS * thresh)
    apart = (overlap(faint.boxes[:, None], kept.boxes) < SAME_OBJECT).all(1).sum()
    rivals = (overlap(kept.boxes[:, None], kept.boxes) > SAME_OBJECT) & (
        kept.labels[:, None] != kept.labels
    )
    counts = {
        "just under the threshold": apart,
        "with two classes": np.triu(rivals).any(1).sum(),
    }
    return ", ".join(f"{n} box{'es' * int(n > 1)} {words}" for words, n in counts.items() if n)


class Labeller:
    """`check` comes before any detection, and `close` after the last."""

    def __init__(
        self,
        names: Sequence[str],
        sought: Collection[int],
        thresh: float,
        overwrite: bool,
        listener: Listener,
    ) -> None:
        self._names, self._thresh, self._overwrite = names, thresh, overwrite
        self._listener, self._finder = listener, LabelFinder(Problems())
        self._classes: dict[Path, list[str]] = {}  # by folder of labels
        self._records: dict[Path, dict[str, LabelRecord]] = {}
        self._sought = sought  # the classes that the model knows and is asked for
        self._described = functools.cache(described_near)
        self._owners: dict[Path, str] = {}
        self._doubts: dict[Path, dict[str, str]] = {}  # by folder, with "" for a sure image
        self._doubtful: list[str] = []
        self._unwritten: dict[Path, str] = {}
        self._kept = self._backgrounds = 0

    def check(self, images: Iterable[str], problems: Problems) -> None:
        """The class ids must mean what they mean in the labels that are there already."""
        folders = {path.parent for path in map(self._finder.destination, images) if path}
        for folder in sorted(folders):
            with problems.collecting():
                self._records[folder] = read_records(folder)
                self._classes[folder] = self._classes_of(folder)

    def _classes_of(self, folder: Path) -> list[str]:
        """Only the folder's own `classes.txt` grows, as it does under a labelling tool."""
        found, ours = classes_near(folder, self._names), list(self._names)
        if not found:
            return ours
        path, there = found
        if are_numbered(ours) or are_numbered(there):
            return ours
        new = [name for name, at in zip(ours, places_among(there, ours), strict=True) if at is None]
        if path == folder / NAMES_FILE:
            self._leave_unlabelled(folder, range(len(there), len(there) + len(new)))
            return there + new
        if new:
            self._listener.note(f"{path} has no {listed(new)}, so those get no labels")
        return there

    def _leave_unlabelled(self, folder: Path, labels: range) -> None:
        """Whoever made the folder's labels did not look for the classes that are added now."""
        records = self._records[folder]
        for key in {*map(key_of, folder.glob("*.txt"))} - {NAMES_FILE} if labels else ():
            record = records.get(key, LabelRecord())
            records[key] = replace(record, unlabelled=record.unlabelled.union(labels))

    def save(self, image: str, found: ScoredBoxes) -> None:
        """`found` reaches down to `FAINTEST` of the threshold."""
        path = self._finder.destination(image)
        if path and (owner := self._owners.setdefault(path, image)) != image:
            problem = f"gets no labels, since {path} holds those of {owner}"
            self._listener.warn(Diagnostic(Location(image), problem, "rename one", "warning"))
            return
        is_described = Path(image).stem in self._described(Path(image).parent)
        if path is None or ((os.path.lexists(path) or is_described) and not self._overwrite):
            self._kept += 1
            return
        places = places_among(self._classes[path.parent], self._names)
        labels = np.array([-1 if place is None else place for place in places])[found.labels]
        found = selected(found._replace(labels=labels), labels >= 0)
        text = label_text(selected(found, found.scores > self._thresh))
        doubt = uncertainty_of(found, self._thresh)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._doubts.setdefault(path.parent, {})[uncertain_images.key_of(image)] = doubt
        self._doubtful += [f"{image}: {doubt}"] if doubt else []
        self._backgrounds += not (text or doubt)
        if text or not doubt:
            known = [places[label] for label in self._sought]
            unlabelled = frozenset(range(len(self._classes[path.parent]))).difference(known)
            rows = (list(map(float, line.split())) for line in text.splitlines())
            records = self._records[path.parent]
            ignored = records.get(key_of(path), LabelRecord()).ignored
            records[key_of(path)] = LabelRecord(unlabelled, ignored, by_model=True).about(rows)
            self._unwritten[path] = text
        elif path.is_file() and not path.read_bytes().strip():
            move_aside(path)  # it would pass for a background
        if len(self._unwritten) >= max(_FEWEST_AT_ONCE, len(self._records[path.parent]) // 20):
            self._write()

    def _write(self) -> None:
        """The labels come last, so that no kill leaves a guess that passes for a person's work."""
        for folder, fresh in self._doubts.items():
            write_records(folder, self._records[folder])
            self._write_names(folder / NAMES_FILE)
            reasons = uncertain_images.read_uncertain_images(folder, Problems()) | fresh
            uncertain_images.write_uncertain_images(
                folder, {image: why for image, why in reasons.items() if why}
            )
        while self._unwritten:
            write_text(*self._unwritten.popitem(), kinds.PLAIN)

    def close(self) -> None:
        self._write()
        note = self._listener.note
        if self._kept:
            note(f"Kept {self._kept} existing label files; --overwrite-labels replaces them")
        if self._backgrounds:
            note(f"Nothing was seen in {self._backgrounds} images, whose label files are empty")
        if self._doubtful:
            lists = listed(str(folder / uncertain_images.NAME) for folder in self._doubts)
            shown = "".join(f"\n  {line}" for line in self._doubtful[:20])
            note(f"{len(self._doubtful)} images need a look, and are listed in {lists}:{shown}")

    def _write_names(self, path: Path) -> None:
        """A list that is there already stays, unless ours goes on from it."""
        with Problems().collecting():
            there = read_names(str(path), Problems()) if os.path.lexists(path) else []
            names = self._classes[path.parent]
            if len(there) < len(names) and not are_numbered(names):
                write_text(path, "".join(f"{name}\n" for name in names), kinds.PLAIN)
