"""Ultralytics' `data.yaml`. Only its outline is parsed: no tag is built, and no `download:` run.

That also keeps a class named `no` or `007` as written.
"""

import re
from dataclasses import dataclass
from typing import Any, cast

import yaml
from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from yolojax.diagnostics import Location, Problems, excerpt, refusal
from yolojax.formats.text import MIB, Entry, read_document
from yolojax.importers.annotations import class_name
from yolojax.spec.layers import MOST_CHANNELS

_SPLIT_KEYS = {
    "train": "train", "val": "valid", "valid": "valid", "validation": "valid", "test": "test",
}  # fmt: skip
MOST_VALUES, MOST_ALIASES, MOST_FOLDERS, DEEPEST = 45_000, 1000, 1000, 32
_NAMES_FORM = "write names: [cat, dog], or one `0: cat` per line"


@dataclass(frozen=True)
class DataYaml:
    """`names` is an `Entry` where the YAML points to a file of them."""

    root: str | None
    splits: list[tuple[str, Entry]]
    names: list[str] | Entry
    from_roboflow: bool
    others: list[Entry]  # values of further keys, among which CVAT names its subsets


class _TooMuch(Exception):
    """Carries the line, and the limit that was passed."""


class _BoundedLoader(yaml.SafeLoader):
    """An alias is a few bytes that stand for any number, and deep nesting slows the scanner."""

    _values = _aliases = _depth = _characters = 0

    def compose_node(self, parent: Node | None, index: Any) -> Any:
        self._values, self._depth = self._values + 1, self._depth + 1
        self._aliases += self.check_event(yaml.AliasEvent)
        self._check(self._values, MOST_VALUES, "values")
        self._check(self._aliases, MOST_ALIASES, "aliases")
        self._check(self._depth, DEEPEST, "levels of nesting")
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._characters += len(node.value) if isinstance(node, ScalarNode) else 0
        self._check(self._characters, 2 * MIB, "characters once its aliases are written out")
        return node

    def _check(self, count: int, most: int, what: str) -> None:
        if count > most:
            raise _TooMuch(self.line + 1, f"{most:,} {what}")


def read_data_yaml(path: str, problems: Problems) -> DataYaml:
    values = _parse(path, read_document(path, "a data.yaml", MIB))
    if "kpt_shape" in values:
        where = _place(path, values["kpt_shape"])
        problems.error(where, "this is a data set of keypoints", "export plain boxes")
    splits = [
        (split, entry)
        for key, split in _SPLIT_KEYS.items()
        for entry in _paths(path, key, values.get(key), problems)
    ]
    if len(splits) > MOST_FOLDERS:
        problem = f"over {MOST_FOLDERS:,} folders and lists, the limit for a data.yaml"
        raise refusal(path, problem, "name a list of the images instead")
    if not splits:
        problems.error(Location(path), "neither train nor val is given", "add train: images/train")
    root = _paths(path, "path", values.get("path"), problems)
    names, once = _names(path, values), {(split, e.value): (split, e) for split, e in splits}
    others = [
        Entry(_scalar(node), _place(path, node))
        for key, node in values.items()
        if key not in (*_SPLIT_KEYS, "path", "names") and _scalar(node).lower() == f"{key}.txt"
    ]
    is_roboflow = "roboflow" in values
    return DataYaml(
        root[0].value if root else None, list(once.values()), names, is_roboflow, others
    )


def read_yaml_names(path: str) -> list[str]:
    """Empty if it has none, as when it holds some other settings."""
    values: dict[str, Node] = {}
    with Problems().collecting():
        values = _parse(path, read_document(path, "a data.yaml", MIB))
    if isinstance(values.get("names"), MappingNode | SequenceNode):
        return cast(list[str], _names(path, values))
    return []


def _parse(path: str, text: str) -> dict[str, Node]:
    try:
        root = yaml.compose(text, _BoundedLoader)
    except _TooMuch as excess:
        where, what = Location(path, excess.args[0]), excess.args[1]
        problem = f"over {what}, the limit for a data.yaml"
        raise refusal(where, problem, "check that it is the right file") from None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        problem = f"the YAML is damaged: {cause or 'it is not plain text, or is nested too deeply'}"
        fix = "indent with spaces, and put a path with backslashes in single quotes"
        raise refusal(Location(path, mark and mark.line + 1), problem, fix) from None
    if not isinstance(root, MappingNode):
        raise refusal(path, "this is not a data.yaml", "write train:, val: and names:")
    values: dict[str, Node] = {}
    for key, value in root.value:
        word = _scalar(key).lower()
        if word in values and word in (*_SPLIT_KEYS, "path", "names"):
            raise refusal(_place(path, key), f"{word} is given twice", "remove one")
        if not _is_null(value):
            values[word] = value
    return values


def _place(path: str, node: Node) -> Location:
    return Location(path, node.start_mark.line + 1)


def _scalar(node: Node) -> str:
    return node.value.strip() if isinstance(node, ScalarNode) else ""


def _is_null(node: Node) -> bool:
    return isinstance(node, ScalarNode) and (node.tag.endswith(":null") or not _scalar(node))


def _paths(path: str, key: str, node: Node | None, problems: Problems) -> list[Entry]:
    entries = []
    for each in node.value if isinstance(node, SequenceNode) else filter(None, [node]):
        text = _scalar(each)
        if text and not re.search(r"[\0\ud800-\udfff]", text):
            entries.append(Entry(text, _place(path, each)))
        else:
            problems.error(_place(path, each), f"{key} is not a path", "name a folder or a list")
    return entries


def _names(path: str, values: dict[str, Node]) -> list[str] | Entry:
    node, count = values.get("names"), _count(path, values.get("nc"))
    if node is None:
        if count is None:
            raise refusal(path, "there are no class names", _NAMES_FORM)
        return [str(label) for label in range(count)]
    where = _place(path, node)
    if isinstance(node, ScalarNode):
        return Entry(class_name(node.value), where)
    nodes = _in_id_order(node, where) if isinstance(node, MappingNode) else node.value
    names = [class_name(_scalar(each)) for each in nodes]
    if not (names and all(names)):
        raise refusal(where, "a class name is empty, or is not text", _NAMES_FORM)
    if count not in (None, len(names)):
        raise refusal(where, f"there are {len(names)} names, and nc is {count}", "make them agree")
    return names


def _in_id_order(node: MappingNode, where: Location) -> list[Node]:
    by_id = {_scalar(key): value for key, value in node.value}
    ids = [str(label) for label in range(len(node.value))]
    missing = [label for label in ids if label not in by_id]
    if missing:
        problem = f"names has no class {missing[0]}"
        raise refusal(where, problem, "number the names from 0, with no gap or repeat")
    return [by_id[label] for label in ids]


def _count(path: str, node: Node | None) -> int | None:
    if node is None:
        return None
    text = _scalar(node)
    if re.fullmatch(r"[1-9][0-9]{0,5}", text) and int(text) <= MOST_CHANNELS:
        return int(text)
    problem = f"nc: {excerpt(text)} is not a count of classes"
    raise refusal(_place(path, node), problem, "write the number of names")
