"""The order of the classes, for a format that gives them none."""

import re

from yolojax.data.paths import folded
from yolojax.diagnostics import Location, Problems
from yolojax.importing.collection import Collection, listed_names

_NOT_CLASSES = ("background", "ignore")


def order_names(used: set[str], collection: Collection) -> None:
    """As a list of names in the data set has them, if one has them all."""
    for path, lines in listed_names(collection.survey.files, Problems()).items():
        # CVAT's labelmap.txt has a comment, then name:colour:parts:actions.
        names = [re.sub(r":[\d,]*:.*:.*", "", line) for line in lines if not line.startswith("# ")]
        if used <= set(names):
            kept = (n for n in names if n in used or n.strip("_").lower() not in _NOT_CLASSES)
            collection.names = list(dict.fromkeys(kept))
            collection.notes.append(f"The classes are in the order of {path}")
            return
    collection.names = sorted(used, key=_alphabetical)
    collection.notes.append("The classes are in alphabetical order; --names FILE gives another")
    spelt: dict[str, str] = {}
    for name in collection.names:
        if (other := spelt.setdefault(folded(name), name)) != name:
            problem = f"{other} and {name} are separate classes"
            fix = "spell them alike if they are one"
            collection.problems.warn(Location(collection.survey.root), problem, fix)


def _alphabetical(name: str) -> tuple[str, str]:
    """With 2 before 10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), folded(name)), name
