"""What lies around a folder that is to get labels: its classes, and labels of other formats."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from yolojax.diagnostics import Problems, refusal
from yolojax.formats.classes import are_numbered, listed, places_among
from yolojax.importers.class_lists import class_lists
from yolojax.importers.coco_json import read_coco
from yolojax.importers.cvat_xml import read_cvat
from yolojax.importers.file_index import stem
from yolojax.importers.formats import FORMATS

_PER_IMAGE = "voc", "labelme", "createml"
_LEVELS = 3  # a project has its names two folders above its labels, in `obj/train`


def classes_near(folder: Path, ours: Sequence[str]) -> tuple[Path, list[str]] | None:
    """The list that numbers the labels in `folder`: the nearest that has some of `ours`."""
    nearest = None
    for level, place in enumerate([folder, *folder.absolute().parents][: _LEVELS + 1]):
        lists = class_lists(list(_files_in(place)), Problems())
        shares = {path: _share(names, ours) for path, names in lists.items()}
        best = [path for path in lists if 0 < shares[path] == max(shares.values())]
        if any(lists[path] != lists[best[0]] for path in best):
            raise refusal(best[0], f"{best[-1]} numbers the classes otherwise", "remove one")
        if best:
            return Path(best[0]), lists[best[0]]
        nearest = nearest or next(iter(lists), None)
        if nearest and not level:
            break
    if nearest and any(folder.glob("*.txt")):
        problem = f"the labels here number other classes than {listed(ours)}"
        raise refusal(nearest, problem, f"if they are the same, pass --weights-names {nearest}")
    return None


def described_near(folder: Path) -> set[str]:
    """The stems of the images that a VOC, COCO, CVAT or other file describes."""
    near = [folder, *folder.absolute().parents][:3]
    homes = {folder, *(each for place in near for each in place.glob("[Aa]nn*") if each.is_dir())}
    homes |= {home / folder.absolute().name for home in homes}
    stems = set()
    for home in homes | set(near[:2]):
        for path in (path for path in _files_in(home) if path.lower().endswith((".xml", ".json"))):
            if home in homes and any(FORMATS[name].sign.is_on(path) for name in _PER_IMAGE):
                stems.add(stem(path))
            for name, read in (("coco", read_coco), ("cvat", read_cvat)):
                with Problems().collecting():
                    if FORMATS[name].sign.is_on(path):
                        stems |= {stem(each.file_name) for each in read(path, Problems())[1]}
    return stems


def _share(names: Sequence[str], ours: Sequence[str]) -> float:
    """Of the names in either list, those in both. Mere numbers match a list that is as long."""
    if are_numbered(ours) or are_numbered(names):
        return float(len(names) == len(ours))
    both = sum(place is not None for place in places_among(names, ours))
    return both / (len(names) + len(ours) - both)


def _files_in(folder: Path) -> Iterator[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        yield from sorted(each.path for each in entries if each.is_file() and each.name[0] != ".")
