"""A data set as `init` holds it, whichever format it came in."""

import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from yolojax.data.dataset import Tolerance
from yolojax.diagnostics import Location, Problems, excerpt
from yolojax.formats.datafile import read_names
from yolojax.formats.labels import Row
from yolojax.importing.annotations import Annotation
from yolojax.importing.survey import Survey

_NAMES_FILE = re.compile(
    r".*\.names|_darknet\.labels|(classes|labels|label_list|labelmap|class_names)\.txt", re.I
)


@dataclass
class Item:
    """An image and its boxes. Those of an `annotation` become `rows` once the image is measured."""

    image: str
    where: Location
    split: str | None
    annotation: Annotation | None = None
    labelled: bool = True
    rows: list[tuple[Location, Row]] = field(default_factory=list)
    difficult: list[Row] = field(default_factory=list)


@dataclass
class Collection:
    """What a format's reader starts from and fills in. `names` begins as the user's, if given."""

    survey: Survey
    tolerance: Tolerance
    problems: Problems
    names: list[str] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)
    lost: set[str] = field(default_factory=set)  # images, each once however many lists name it
    is_drawn: bool = False  # whether we split it
    notes: list[str] = field(default_factory=list)

    def lose(self, image: str, where: Location, problem: str, fix: str, kind: str) -> None:
        if image not in self.lost:
            self.problems.warn(where, f"{problem}, and is left out with its boxes", fix, kind)
        self.lost.add(image)

    def lose_missing(self, where: Location, name: str, home: str) -> None:
        """`home` is the folder of the file that names it."""
        fix = "restore it, or name the images' folder with --images"
        problem = f"the image {name[:300]} is missing"
        self.lose(os.path.normpath(os.path.join(home, name)), where, problem, fix, "missing-image")

    @functools.cached_property
    def _labels(self) -> dict[str, int]:
        return {name: label for label, name in reversed(list(enumerate(self.names)))}

    def label_of(self, name: str, where: Location) -> int | None:
        """Call once `names` is settled."""
        if name not in self._labels:
            problem = f"the class {excerpt(name)} is not in --names"
            kind = f"unknown-{name}" if len(self.problems) < 40 else "unknown"
            if self.tolerance.drop_unknown_classes:
                self.problems.warn(where, f"{problem}, so its box is dropped", "", kind)
            else:
                self.problems.error(where, problem, "add it, or pass --drop-unknown-classes", kind)
        return self._labels.get(name)

    def note_unannotated(self, explained: int = 0) -> None:
        """They may be full of objects, so they are no background."""
        used = {item.image for item in self.items}
        folders = set(map(os.path.dirname, used))
        others = [p for p in self.survey.images if p not in used and os.path.dirname(p) in folders]
        if len(others) > explained:
            self.notes.append(
                f"{len(others) - explained} images have no annotation and are left out"
            )

    def part(self, split: str | None) -> list[Item]:
        return [item for item in self.items if item.split == split]


def is_names_file(path: str) -> bool:
    return bool(_NAMES_FILE.fullmatch(os.path.basename(path)))


def listed_names(paths: Iterable[str], problems: Problems) -> dict[str, list[str]]:
    """Those of each file among `paths` that holds class names."""
    found = {}
    for path in filter(is_names_file, paths):
        with problems.collecting():
            found[path] = read_names(path, problems)
    return found
