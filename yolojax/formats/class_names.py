"""Finding the classes of one list of names in another."""

import collections
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from yolojax.diagnostics import did_you_mean, excerpt, refusal
from yolojax.formats import coco

Places = list[int | None]

_MOST_LISTED = 8


def places_among(known: Sequence[str], wanted: Sequence[str]) -> Places:
    """For each wanted name, its place among the known ones, each of which is used once.

    An exact match comes first. Then case, spacing, Darknet's `dont_show` and COCO's two spellings
    do not count.
    """
    places: Places = [None] * len(wanted)
    keys: tuple[Callable[[str], str], ...] = str, _plain
    for key in keys:
        taken, free = set(places), collections.defaultdict[str, list[int]](list)
        for place, name in enumerate(known):
            free[key(name)] += [place] * (place not in taken)
        for label, name in enumerate(wanted):
            if places[label] is None and (choices := free[key(name)]):
                places[label] = choices.pop(choices.index(label) if label in choices else 0)
    return places


def _plain(name: str) -> str:
    text = unicodedata.normalize("NFC", name).casefold().removeprefix("dont_show")
    text = re.sub(r"(?<=[^\W\d_])[ _-]+(?=[^\W\d_])", "", text.strip(" _"))  # 1-2 is not 12
    return coco.SYNONYMS.get(text, text)


def numbered(count: int) -> list[str]:
    """What classes are called when nothing names them."""
    return [str(label) for label in range(count)]


def are_numbered(names: Sequence[str]) -> bool:
    return list(names) == numbered(len(names))


def listed(names: Iterable[str]) -> str:
    """For a message."""
    names = list(names)
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + f" and {rest} more" * (rest > 0)


def chosen_classes(wanted: Iterable[object], names: Sequence[str], flag: str) -> list[int]:
    """The numbers of classes that are given by name or by number. A name comes first."""
    labels = []
    for each in wanted:
        text = str(each).strip()
        found = [n for n, name in enumerate(names) if name == text and isinstance(each, str)]
        if not found and text.isascii() and text.isdecimal() and int(text[:9]) < len(names):
            found = [int(text)]
        if not found and (place := places_among(names, [text])[0]) is not None:
            found = [place]
        if not found:
            fix = did_you_mean(text, names) or f"choose from {listed(names)}"
            raise refusal(flag, f"the model has no class {excerpt(text)}", fix)
        labels += found
    return labels
