"""Readers for `.data`, `.names` and image lists. Paths come back as written."""

import collections
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from yolojax.diagnostics import Location, Problems, did_you_mean, excerpt, refusal
from yolojax.formats.text import MIB, Entry, is_legacy, read_lines
from yolojax.spec.layers import MOST_CHANNELS

LARGEST_LIST = 1024 * MIB
MOST_DATA_LINES = 10_000

PATH_KEYS = "train", "valid", "test", "names", "backup", "results", "difficult", "map"
COUNT_KEYS = "classes", "saveweights", "savelast"
_KEYS = (*PATH_KEYS, *COUNT_KEYS, "eval", "labels", "top")
_TRAILING_COMMENT = re.compile(r"\s#.*")
_QUOTES = '""', "''", "“”", "‘’"
NameSource = str | tuple[str, ...]  # a file of class names, or the names themselves


@dataclass(frozen=True)
class DataFile:
    path: str
    entries: dict[str, Entry]
    counts: dict[str, int]

    def plain(self, key: str) -> str | None:
        """A value without quotes or a comment, for what cannot be looked for on disk."""
        return spellings(self.entries[key].value)[-1] if key in self.entries else None

    def count(self, key: str, problems: Problems) -> int | None:
        """Of a key that is not among the `counts`, since not every task reads it."""
        return dict(_counts(self.entries, [key], problems)).get(key)

    def folder(self, key: str, default: Path, problems: Problems) -> Path:
        """An output folder: the spelling that exists, or else the plain one, to be created."""
        entry = self.entries.get(key)
        if not entry:
            return default
        written = [os.path.expanduser(spelling) for spelling in spellings(entry.value)]
        chosen = next(filter(os.path.isdir, written), written[-1])
        if os.name != "nt" and re.match("[A-Za-z]:/", chosen):
            problem = f"{entry.value} is on another machine's drive, so {default} is used"
            problems.warn(entry.where, problem, f"update {key}")
            return default
        return Path(chosen)


def spellings(text: str) -> list[str]:
    """The ways to read a path, from the literal one to the most forgiving."""
    found = [text, *(_unquoted(t.strip()) for t in (text, _TRAILING_COMMENT.sub("", text)))]
    found += [spelling.replace("\\", "/") for spelling in found[1:]]
    return [spelling for spelling in dict.fromkeys(found) if spelling] or [text]


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 2 and text[0] + text[-1] in _QUOTES else text


def read_datafile(path: str, problems: Problems) -> DataFile:
    entries: dict[str, Entry] = {}
    for where, line in read_lines(path, "a .data file"):
        text = line.strip()
        if (where.line or 0) > MOST_DATA_LINES:
            problem = f"over {MOST_DATA_LINES:,} lines, the limit for a .data file"
            raise refusal(where, problem, "check that it is the right file")
        if not text or text[0] in "#;":
            continue
        if text.startswith("["):
            raise refusal(where, "this looks like a cfg, not a .data file", "swap the two files")
        key, equals, value = (part.strip() for part in text.partition("="))
        if equals:
            _add(entries, key, Entry(value, where), problems)
        else:
            problem = f"{excerpt(text)} is not key = value"
            problems.error(where, problem, "write lines such as train = train.txt", "data-syntax")
    return DataFile(path, entries, dict(_counts(entries, COUNT_KEYS, problems)))


def _add(entries: dict[str, Entry], key: str, entry: Entry, problems: Problems) -> None:
    if key not in _KEYS:
        problem = f"unknown key {excerpt(key)} is ignored"
        group = f"data-unknown-{key}" if len(problems) < 20 else "data-unknown"
        problems.warn(entry.where, problem, did_you_mean(key, _KEYS), group)
    elif not entry.value or entry.value.startswith("# "):
        problems.warn(entry.where, f"{key} has no value and is ignored", "give it one", "no-value")
    elif (first := entries.setdefault(key, entry)).value != entry.value:
        problem = f"{key} is repeated; line {first.where.line} comes first and wins, as in Darknet"
        problems.warn(entry.where, problem, "remove one", f"data-repeated-{key}")


def _counts(
    entries: dict[str, Entry], keys: Sequence[str], problems: Problems
) -> Iterator[tuple[str, int]]:
    for key in keys:
        entry = entries.get(key)
        if entry:
            number = re.fullmatch(r"0*([1-9][0-9]{0,8})\s*([#;].*)?", entry.value)
            if number:
                if key != "classes" or int(number[1]) <= MOST_CHANNELS:
                    yield key, int(number[1])
                else:
                    problem = f"over {MOST_CHANNELS:,} classes, the limit"
                    problems.error(entry.where, problem, "write the number of class names")
            else:
                problem = f"{key} = {excerpt(entry.value)} is not a count"
                problems.error(entry.where, problem, "write a whole number above 0")


def names_file(names: NameSource) -> str | None:
    return names if isinstance(names, str) else None


def read_names(path: NameSource, problems: Problems) -> list[str]:
    if not isinstance(path, str):
        return list(path)
    names: list[str] = []
    gap: Location | None = None
    for where, line in read_lines(path, "a list of class names"):
        name = line.strip()
        if not name:
            gap = gap or where
            continue
        if gap:
            problem = "a blank line before a name, which Darknet counts as a class"
            problems.error(gap, problem, "remove it, or name that class", "blank-name")
            gap = None
        if is_legacy(name):
            raise refusal(where, "this name is not UTF-8", "save it as UTF-8")
        if len(names) == MOST_CHANNELS:
            problem = f"over {MOST_CHANNELS:,} names, the limit for classes"
            raise refusal(where, problem, "check that it is the right file")
        names.append(name)
    if not names:
        raise refusal(path, "there are no class names", "write one name per line")
    if len(names) == 1 and re.search("[,;]", names[0]):
        problem = f"{excerpt(names[0])} is read as the name of a single class"
        problems.warn(Location(path, 1), problem, "write one name per line")
    for name, count in collections.Counter(names).items():
        if count > 1:
            problem = f"the name {excerpt(name)} is repeated, and stays {count} separate classes"
            problems.warn(
                Location(path, names.index(name) + 1), problem, "rename one", "repeated-name"
            )
    return names


def read_list(path: str) -> Iterator[Entry]:
    for where, line in read_lines(path, "a list of images", LARGEST_LIST):
        if line.strip():
            yield Entry(line, where)
