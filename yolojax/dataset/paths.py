"""Finding the files that a `.data` or a list names, and the one that holds an image's labels."""

import filecmp
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from yolojax.diagnostics import Location, Problems, excerpt
from yolojax.formats.datafile import DataFile, spellings
from yolojax.formats.text import Entry, near_match

_ABSOLUTE = re.compile(r"/|[A-Za-z]:[/\\]")
_DEEPEST = 32


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class LooseNames:
    """Looks paths up as Windows and macOS do, ignoring letter case and Unicode form."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, list[str]]] = {}

    def find(self, path: str) -> str | None:
        """The one file that `path` can mean."""
        if os.path.exists(path):
            return path
        parent, name = os.path.split(path)
        if not name or path.count(os.sep) > _DEEPEST:
            return None
        folder = self.find(parent) if parent else ""
        if folder is None:
            return None
        matches = self._listing(folder).get(folded(name), [])
        found = os.path.join(folder, matches[0]) if len(matches) == 1 else ""
        return found if os.path.exists(found) else None

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listings:
            self._listings[folder] = {}
            try:
                for name in os.listdir(folder or "."):
                    self._listings[folder].setdefault(folded(name), []).append(name)
            except OSError:
                pass  # nothing can be found in it
        return self._listings[folder]


class Locator:
    """Tries the working directory first, as Darknet does, and then around `homes`: the files that
    hold the paths. Anything but the first gets a warning."""

    def __init__(self, homes: Sequence[str], problems: Problems) -> None:
        folders = [os.path.dirname(os.path.abspath(home)) for home in homes]
        self.bases = list(dict.fromkeys([*folders, *map(os.path.dirname, folders)]))
        self.problems = problems
        self._loose = LooseNames()

    def find(self, entry: Entry) -> str | None:
        if os.path.exists(entry.value):
            return entry.value
        written = spellings(entry.value)
        found = next(filter(os.path.exists, written), None)
        if found:
            return found
        for loosely in (False, True):
            for spelling in written:
                for tier in self._tiers(spelling):
                    found = self._choose(entry, spelling, tier, loosely)
                    if found:
                        return found
        return None

    def tried(self, entry: Entry) -> str:
        """Where `find` looked, for a message."""
        tiers = self._tiers(spellings(entry.value)[-1])
        paths = list(
            dict.fromkeys(os.path.abspath(os.path.join(*pair)) for t in tiers for pair in t)
        )
        return "tried " + ", ".join(paths[:4]) + (", ..." if len(paths) > 4 else "")

    def _tiers(self, path: str) -> Iterator[list[tuple[str, str]]]:
        """(base, tail) pairs. Those of one tier are equally likely, so they must not disagree."""
        yield [("", path)]
        everywhere = list(dict.fromkeys([*self.bases, os.getcwd()]))
        if not _ABSOLUTE.match(path):
            yield [(base, path) for base in self.bases]
            tail = path.removeprefix("./")
            if tail.startswith("data/"):
                yield [(base, tail.removeprefix("data/")) for base in everywhere]
        elif not os.path.isdir(os.path.dirname(path)):  # from another machine
            parts = [part for part in path.split("/")[1:] if part][-_DEEPEST:]
            yield [(base, "/".join(parts[i:])) for i in range(len(parts)) for base in everywhere]

    def _choose(
        self, entry: Entry, path: str, tier: list[tuple[str, str]], loosely: bool
    ) -> str | None:
        hits: dict[str, tuple[str, str, str]] = {}
        for base, tail in tier:
            candidate = os.path.join(base, tail)
            found = self._loose.find(candidate) if loosely else candidate
            if found and os.path.exists(found):
                hits.setdefault(os.path.realpath(found), (found, base, tail))
        if not hits:
            return None
        (found, base, tail), *others = hits.values()
        if others:
            problem = f"{path} could mean {found} or {others[0][0]}"
            self.problems.error(entry.where, problem, "write the path in full", "ambiguous-path")
        elif loosely:
            problem = f"{path} differs in letter case or Unicode form from {found}, which is used"
            self.problems.warn(entry.where, problem, "match the name on disk", "loose-name")
        elif _ABSOLUTE.match(path):
            problem = (
                f"{path.removesuffix(tail)} is not on this machine; {base}/ is used in its place"
            )
            self.problems.warn(entry.where, problem, "update the paths", f"moved-{base}")
        else:
            problem = (
                f"{path} is not under the working directory; it is read as {tail} under {base}"
            )
            self.problems.warn(entry.where, problem, "", f"base-{base}")
        return found


def locate(data: DataFile, key: str, problems: Problems) -> str | None:
    """The file that a key of the `.data` names. Its absence is an error."""
    if key not in data.entries:
        problems.error(Location(data.path), f"there is no {key} key", f"add {key} = {key}.txt")
        return None
    entry, locator = data.entries[key], Locator([data.path], problems)
    found = locator.find(entry)
    if found is None:
        hint = locator.find(Entry(f"{data.plain(key)}.txt", entry.where))
        problem = f"{key} = {excerpt(entry.value, 200)}: no such file ({locator.tried(entry)})"
        fix = near_match(hint.removesuffix(".txt") if hint else entry.value)
        problems.error(entry.where, problem, fix)
    return found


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
            found = self._loose.find(path)
            if found:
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
