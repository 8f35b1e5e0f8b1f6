"""The files that say which class each number in a `.txt` label stands for."""

import os
from collections.abc import Sequence

from yolojax.diagnostics import Problems, refusal
from yolojax.importers.annotations import class_name
from yolojax.importers.collection import listed_names
from yolojax.importers.data_yaml import read_yaml_names
from yolojax.importers.json_labels import read_json


def class_lists(paths: Sequence[str], problems: Problems) -> dict[str, list[str]]:
    """The names in each such file among `paths`."""
    found = listed_names(paths, problems)
    for path in paths:
        with problems.collecting():
            if path.lower().endswith((".yaml", ".yml")):
                found[path] = read_yaml_names(path)
            elif os.path.basename(path) == "notes.json" and (names := _label_studio_names(path)):
                # Its rows follow these ids, though its classes.txt is in another order.
                found.pop(os.path.join(os.path.dirname(path), "classes.txt"), None)
                found[path] = names
    return {path: names for path, names in found.items() if names}


def _label_studio_names(path: str) -> list[str]:
    notes = None
    with Problems().collecting():
        notes = read_json(path, "Label Studio's notes", Problems())
    categories = notes.get("categories") if isinstance(notes, dict) else None
    if not (isinstance(categories, list) and all(isinstance(each, dict) for each in categories)):
        return []
    by_id = {str(each.get("id")): class_name(each.get("name")) for each in categories}
    if not all(key.isascii() and key.isdecimal() and len(key) < 5 for key in by_id):
        return []
    if len(by_id) < len(categories):
        raise refusal(path, "two classes have the same id", "choose their order with --names FILE")
    count = max(map(int, by_id), default=-1) + 1
    return [by_id.get(str(label)) or str(label) for label in range(count)]
