"""An image's class, which Darknet finds by searching the image's path for each name."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from yolojax.diagnostics import Problems, excerpt
from yolojax.formats.classes import listed
from yolojax.formats.text import Entry

WHOLE_IMAGE = (0.5, 0.5, 1.0, 1.0)  # the box that a classifier's labels have

_FOLDER, _WORD, _PART = range(3)  # what a name can be in a path, from the surest
_SPLITS = ("train", "val", "valid", "test")


class _Mention(NamedTuple):
    label: int
    start: int
    end: int
    kind: int


def classes_of(entries: Sequence[Entry], names: Sequence[str], problems: Problems) -> list[int]:
    """For each line of a list. One whose class is unclear is an error, and gets class 0.

    Where several names occur, a whole folder name or else a whole word decides. Folders that all
    the images share count last, provided that the rest of the paths name several classes.
    """
    paths = [entry.value.strip().replace("\\", "/") for entry in entries]
    sought = [name.replace("\\", "/") for name in names]
    mentions = [list(_mentions(path, sought)) for path in paths]
    first, last = (extreme(paths, default="").split("/")[:-1] for extreme in (min, max))
    alike = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    folders = [folder for folder, _ in alike]
    shared = sum(len(folder) + 1 for folder in folders)
    later = [each for found in mentions for each in found if each.end > shared]
    # As in a list of one class, `val/2/0.png` and `val/2/1.png`; but `train/1_cat.png` is no train.
    if folders and folders[-1] in sought and folders[-1].lower() not in _SPLITS:
        later = [each for each in later if each.kind == _FOLDER]
    if len({each.label for each in later}) < 2:
        shared = 0
    labels = []
    for entry, found in zip(entries, mentions, strict=True):
        own = [each for each in found if each.end > shared]
        best = _likeliest(own or found)
        if len(best) != 1:
            _refuse(entry, [names[label] for label in best], names, problems)
        elif not own:
            problem = (
                f"{excerpt(entry.value, 200)} has {names[best[0]]} only in the folders that all"
                " the images share, so its class is not known"
            )
            problems.error(entry.where, problem, "put it in its class's folder", "shared-folder")
        labels.append(next(iter(best), 0))
    return labels


def misread_by_darknet(path: str, names: Sequence[str]) -> bool:
    return sum(name in path for name in names) != 1


def _mentions(path: str, names: Sequence[str]) -> Iterator[_Mention]:
    for label, name in [(label, name) for label, name in enumerate(names) if name in path]:
        start = path.find(name)
        while start >= 0:
            before, after = path[:start][-1:], path[start + len(name) :][:1]
            is_word = not (_continues(before, name[0]) or _continues(after, name[-1]))
            kind = _FOLDER if before in "/" and after == "/" else _WORD if is_word else _PART
            yield _Mention(label, start, start + len(name), kind)
            start = path.find(name, start + 1)


def _continues(neighbour: str, edge: str) -> bool:
    """A word ends where its letters or its digits do, so `cat` is one in `cat01`."""
    return bool(re.fullmatch(r"[^\W\d_]{2}|\d\d", neighbour + edge))


def _likeliest(found: list[_Mention]) -> list[int]:
    """A name within a longer one, as `cat` is in `bobcat`, does not count."""

    def is_inside(one: _Mention, other: _Mention) -> bool:
        is_longer = other.end - other.start > one.end - one.start
        return is_longer and other.start <= one.start and one.end <= other.end

    whole = [one for one in found if not any(is_inside(one, other) for other in found)]
    surest = min((each.kind for each in whole), default=_PART)
    return sorted({each.label for each in whole if each.kind == surest})


def _refuse(entry: Entry, rivals: list[str], names: Sequence[str], problems: Problems) -> None:
    path = excerpt(entry.value, 200)
    if rivals:
        problem = f"{path} names several classes: {listed(rivals)}"
        fix = "move the image into a folder that has the name of its class alone"
        problems.error(entry.where, problem, fix, "several-classes")
        return
    alike = [name for name in names if name.casefold() in entry.value.casefold()]
    fix = "put the image in a folder that has the name of its class, or remove the line"
    fix = f"the case must be that of {excerpt(alike[0])}" if alike else fix
    problems.error(entry.where, f"{path} names none of the classes", fix, "no-class")
