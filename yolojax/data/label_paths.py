"""Which file holds an image's labels."""

import filecmp
import os
import re
from pathlib import Path

from yolojax.data.paths import LooseNames
from yolojax.diagnostics import Location, Problems

NAMES_FILE = "classes.txt"  # labelImg's list of names, among the label files

_DARKNET_FOLDERS = re.compile(r"(^|/)(?:JPEGImages|images(?=/(?:train|val)201[47]/))/")
_LAST_IMAGE_FOLDER = re.compile(r"(.*/|^)(?:images|JPEGImages)/", re.IGNORECASE | re.DOTALL)


def candidates(image: str) -> list[str]:
    """Darknet's choice, then beside the image, then a parallel `labels` folder."""
    beside = os.path.splitext(os.path.abspath(image))[0].replace(os.sep, "/") + ".txt"
    found = (
        _DARKNET_FOLDERS.sub(r"\1labels/", beside),
        beside,
        _LAST_IMAGE_FOLDER.sub(r"\1labels/", beside, count=1),
    )
    if os.path.basename(beside) == NAMES_FILE:
        return []
    return [
        path if os.path.isabs(image) else os.path.relpath(path) for path in dict.fromkeys(found)
    ]


class LabelFinder:
    def __init__(self, problems: Problems) -> None:
        self.problems = problems
        self._loose = LooseNames()

    def find(self, image: str) -> str | None:
        places = candidates(image)
        present = [path for path in places if os.path.lexists(path)]
        if len(present) > 1 and not _same_content(*present[:2]):
            problem = f"differs from {present[1]}; this one is used, as in Darknet"
            self.problems.warn(Location(present[0]), problem, "remove one", "two-labels")
        if present:
            return present[0]
        for path in places:
            if found := self._loose.find(path):
                problem = f"differs in letter case or Unicode form from {path}, and is used for it"
                self.problems.warn(Location(found), problem, "rename it", "loose-label")
                return found
            if os.path.isfile(path + ".txt"):
                problem = f"is missing, but {path}.txt exists"
                self.problems.error(
                    Location(path), problem, "remove its extra .txt ending", "txt-txt"
                )
        return None

    def destination(self, image: str) -> Path | None:
        """Where to write an image's labels: the file that is read now, or else Darknet's choice."""
        path = self.find(image) or next(iter(candidates(image)), None)
        return Path(path) if path else None


def _same_content(first: str, second: str) -> bool:
    try:
        return filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def advice_for_missing(image: str) -> str:
    """The fix when most of a list has no labels."""
    folder, stem = os.path.dirname(image) or ".", os.path.splitext(os.path.basename(image))[0]
    places = (folder, os.path.join(folder, "..", "Annotations"))
    if any(os.path.exists(os.path.join(place, stem + ".xml")) for place in places):
        return "the labels are Pascal VOC XML: convert them with yolojax init"
    if os.path.isdir(folder) and any(name.endswith(".json") for name in os.listdir(folder)):
        return "the labels seem to be JSON: convert them with yolojax init"
    if os.path.exists(image + ".txt"):
        return f"{image}.txt exists: drop the image's extension from the labels' names"
    return "put each .txt there, empty for a background image, or raise --max-unlabelled"
