"""The text of a cfg: sections of `key=value` entries that remember their lines."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from yolojax.diagnostics import Location, Problems, excerpt, refusal
from yolojax.formats.text import Entry, read_lines
from yolojax.spec.network import SECTION_ALIASES, is_classifier

MOST_LAYERS = 5000
MOST_LINES = 200_000

_COMMENT = re.compile(r"[#;].*")
_HEADER = re.compile(r"\[([^\[\]=]*)\]")
_ENTRY = re.compile(r"(\w+)=([^=\[\]]*)")
_RUN_TOGETHER = re.compile(r"\[\w{1,30}\]\s*#?[^=]{0,80}=.*\[\w{1,30}\]|\[net\].*=.*=")
_DATA_KEYS = {"classes", "train", "valid", "names", "backup"}


@dataclass
class Section:
    name: str
    where: Location
    entries: dict[str, Entry] = field(default_factory=dict)

    def place(self, key: str) -> Location:
        """The line to edit for `key`: its own, or else the section's."""
        return self.entries[key].where if key in self.entries else self.where

    def value(self, key: str) -> str | None:
        return self.entries[key].value if key in self.entries else None

    def is_set(self, *keys: str) -> bool:
        """Whether the user gave any of them on the command line."""
        return any(self.entries[key].is_override for key in keys if key in self.entries)

    def adjust(self, key: str, value: object) -> None:
        """Change a value, unless the user set it on the command line."""
        if not self.is_set(key):
            self.entries[key] = Entry(str(value), self.place(key))


def classifies(sections: Iterable[Section]) -> bool:
    return is_classifier(section.name for section in sections)


def read_sections(path: str, problems: Problems) -> list[Section]:
    """The sections of a cfg, of which the first is `[net]`."""
    return parse_sections(path, read_lines(path, "a cfg"), problems)


def sections_of_text(text: str, path: str, problems: Problems) -> list[Section]:
    """Of a cfg that is stored inside another file."""
    lines = ((Location(path, number), line) for number, line in enumerate(text.split("\n"), 1))
    return parse_sections(path, lines, problems)


def parse_sections(
    path: str, lines: Iterable[tuple[Location, str]], problems: Problems
) -> list[Section]:
    sections: list[Section] = []
    for where, line in lines:
        _check_extent(where, line, len(sections))
        text = "".join(_COMMENT.sub("", line).split())
        header = _HEADER.fullmatch(text)
        if header:
            sections.append(Section(SECTION_ALIASES.get(header[1], header[1]), where))
        elif text and not sections:
            _refuse_start(where, text)
        elif entry := _ENTRY.fullmatch(text):
            _add(sections[-1], entry[1], Entry(entry[2], where), problems)
            if re.search(r"\d\s+\.?\d", _COMMENT.sub("", line)):
                problem = f"{excerpt(line.strip())} has a space between digits"
                problems.error(where, problem, "put a comma between numbers", "split-number")
        elif text:
            problem = f"{excerpt(line.strip())} is neither [section] nor key=value"
            problems.error(
                where, problem, "give each its own line, or start a comment with #", "syntax"
            )
    if not sections or sections[0].name != "net":
        where = sections[0].where if sections else Location(path)
        raise refusal(where, "the cfg does not start with [net]", "put the [net] section first")
    return sections


def _check_extent(where: Location, line: str, layers: int) -> None:
    if layers > MOST_LAYERS + 1 or (where.line or 0) > MOST_LINES:
        problem = f"over {MOST_LAYERS:,} layers or {MOST_LINES:,} lines, the limits for a cfg"
        raise refusal(where, problem, "check that it is the right file")
    if not line.lstrip().startswith(("#", ";")) and _RUN_TOGETHER.match(line.lstrip()[:5000]):
        problem = "the line breaks were lost, as when a cfg is pasted from a web page"
        raise refusal(where, problem, "download the raw file")


def _refuse_start(where: Location, text: str) -> None:
    if text.partition("=")[0] in _DATA_KEYS:
        raise refusal(where, "this looks like a .data file, not a cfg", "swap the two files")
    problem = f"{excerpt(text)} comes before any section"
    raise refusal(where, problem, "a cfg starts with [net] on a line of its own")


def _add(section: Section, key: str, entry: Entry, problems: Problems) -> None:
    if not entry.value:
        problems.warn(entry.where, f"{key} has no value and is ignored", "give it one", "no-value")
    elif key not in section.entries:
        section.entries[key] = entry
    elif (first := section.entries[key]).value != entry.value:
        problem = (
            f"{key}={entry.value} is ignored: {key}={first.value} on line {first.where.line}"
            " comes first and wins, as in Darknet"
        )
        problems.warn(entry.where, problem, "remove one", f"repeated-{key}")


def render(sections: list[Section]) -> str:
    """A cfg without comments or repeats, which Darknet reads exactly as we do."""
    blocks = (
        "\n".join([f"[{section.name}]", *(f"{k}={e.value}" for k, e in section.entries.items())])
        for section in sections
    )
    return "\n\n".join(blocks) + "\n"
