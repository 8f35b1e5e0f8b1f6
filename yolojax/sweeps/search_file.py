"""The TOML file that describes a search (docs/sweeps.md)."""

import re
import tomllib
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, get_args

from yolojax.diagnostics import Location, Problems, did_you_mean, excerpt, refusal
from yolojax.formats.text import MIB, read_lines
from yolojax.spec.keys import LARGEST_FLOAT
from yolojax.sweeps.search import (
    FILE_KEYS,
    METRICS,
    MOST_SEEDS,
    Dimension,
    Range,
    SamplerName,
    Search,
    choices,
    key_type,
    parse_keys,
    split_parts,
    takes_list,
)

VERSION = 1
DEEPEST = 16

_RANGE_KEYS = "low", "high", "log", "step"
_BAD_STEP = "steps of this size do not lead from low to high", "change step or high"
_FORMS = "write a list such as [0.001, 0.002], or { low = 0.001, high = 0.01 }"


def _is_number(value: object) -> bool:
    return type(value) in (int, float) and abs(value) <= LARGEST_FLOAT  # type: ignore[arg-type]


def _one_of(words: tuple[str, ...]) -> tuple[Callable[[Any], bool], str]:
    return (lambda value: value in words), " or ".join(f'"{word}"' for word in words)


_OPTIONS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "metric": _one_of(METRICS),
    "sampler": _one_of(get_args(SamplerName)),
    "trials": (lambda v: type(v) is int and _is_number(v) and v > 0, "a whole number above 0"),
    "seeds": (lambda v: type(v) is int and 0 < v <= MOST_SEEDS, f"from 1 to {MOST_SEEDS}"),
    "minutes": (lambda v: _is_number(v) and v > 0, "a number above 0"),
    "prune": (lambda v: type(v) is bool, "true or false"),
}


def read_search(path: str, problems: Problems) -> Search:
    """Raises if the file is not TOML. Other faults go to `problems`."""
    lines = [line for _, line in read_lines(path, "a TOML search", MIB)]
    document = _parse(path, lines)

    def place(*names: str) -> Location:
        return Location(path, _line_of(names, lines))

    version = document.pop("version", VERSION)
    if version != VERSION:
        problem = f"the search has version {version!r:.60}; this yolojax reads {VERSION}"
        fix = f"upgrade yolojax, or write version = {VERSION}, without quotes"
        raise refusal(place("version"), problem, fix)
    table, options, dimensions = document.pop("search", None), {}, []
    for key, value in document.items():
        with problems.collecting():
            options[key] = _option(key, value, place(key))
    if not (isinstance(table, dict) and table):
        fix = 'add [search], and under it a line such as "net.momentum" = [0.9, 0.95]'
        raise refusal(place("search"), "there is nothing to search", fix)
    for names, value in _entries(table):
        with problems.collecting():
            dimensions.append(_dimension(".".join(names), value, place(*names), problems))
    metric = options.pop("metric", "map")
    return Search(dimensions=tuple(dimensions), **options).ranked_by(metric)


def _check_extent(path: str, lines: list[str]) -> None:
    """tomllib's time and memory grow with the square of a key's parts, and we seek each key."""
    code = ["" if line.lstrip().startswith("#") else line for line in lines]
    for mark, what, most in (("\n", "lines", 2000), ("=", "keys", 500), (".", "dots", 4000)):
        counts = [f"{line}\n".count(mark) for line in code]
        if sum(counts) > most:
            where = Location(path, counts.index(max(counts)) + 1)
            problem = f"over {most:,} {what}, the limit for a search"
            raise refusal(where, problem, "check that it is the right file")


def _shallow(path: str, document: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [document]
    for _ in range(DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [value for each in inner for value in each if isinstance(value, dict | list)]
    if level:
        problem = f"keys or lists are nested over {DEEPEST} deep, the limit"
        raise refusal(path, problem, "write keys such as net.momentum")
    return document


def _parse(path: str, lines: list[str]) -> dict[str, Any]:
    _check_extent(path, lines)
    try:
        return _shallow(path, tomllib.loads("\n".join(lines) + "\n"))
    except (ValueError, RecursionError) as error:
        cause, _, position = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", position)
        number = min(int(found[1]), len(lines)) if found else len(lines)
        fix = 'quote words and keys with plain ", write .5 as 0.5, and close each bracket'
        if "overwrite" in cause or "twice" in cause:
            fix = "give each key once"
        problem = f"{excerpt(lines[number - 1].strip())} is not valid TOML: {cause[:100].lower()}"
        raise refusal(Location(path, number), problem, fix) from None


def _line_of(names: tuple[str, ...], lines: list[str]) -> int | None:
    """tomllib keeps no positions, so this looks for the key, and then for its last part."""
    bare = [re.sub(r"""[\s"']""", "", line) for line in lines]
    for name in (".".join(names), names[-1]):
        starts = f"{name}=", f"{name}.", f"[{name}]", f"[search.{name}]"
        found = [number for number, line in enumerate(bare, 1) if line.startswith(starts)]
        if found:
            return found[0]
    return None


def _option(key: str, value: object, where: Location) -> Any:
    if key not in _OPTIONS:
        fix = did_you_mean(key, [*_OPTIONS, "search"])
        fix = fix or f"use {', '.join(_OPTIONS)}; the keys to sweep go under [search]"
        raise refusal(where, f"there is no option {excerpt(key)}", fix)
    holds, allowed = _OPTIONS[key]
    if not holds(value):
        raise refusal(where, f"{key} cannot be {excerpt(str(value))}", f"make it {allowed}")
    return value


def _entries(table: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], object]]:
    """TOML reads an unquoted `net.momentum` as a table inside a table."""
    for name, value in table.items():
        if isinstance(value, dict) and value and "." not in name and name not in FILE_KEYS:
            if set(value) <= set(_RANGE_KEYS) and {"low", "high"} & set(value):
                yield (name,), value  # a key without its section, which is refused as such
            else:
                yield from (((name, inner), each) for inner, each in value.items())
        else:
            yield (name,), value


def _dimension(name: str, value: object, where: Location, problems: Problems) -> Dimension:
    if name in _OPTIONS:
        raise refusal(where, f"{name} is an option, not a key to sweep", "move it above [search]")
    keys = parse_keys(name, where)
    if isinstance(value, dict):
        return _range(keys, value, where)
    if not isinstance(value, list):
        raise refusal(where, f"{name} is neither a list nor a range", _FORMS)
    if len(value) > 1 and all(map(takes_list, keys)) and all(map(_is_number, value)):
        problem = f"{name} takes a list, so this could mean one value or several"
        raise refusal(where, problem, "give a list of lists, such as [[320, 360], [200, 300]]")
    return choices(keys, [_parts(item, keys, where) for item in value], where, problems)


def _parts(item: object, keys: tuple[str, ...], where: Location) -> list[str]:
    if isinstance(item, str):
        return split_parts(item, keys)
    if isinstance(item, list) and len(keys) > 1:
        return [_text(part, where) for part in item]
    return [_text(item, where)]


def _text(value: object, where: Location) -> str:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | int | float) for item in items):
        problem = f"{excerpt(str(value))} is not a number, a word or a list of numbers"
        raise refusal(where, problem, _FORMS)
    return ",".join(str(int(item) if isinstance(item, bool) else item) for item in items)


def _range(keys: tuple[str, ...], table: dict[str, Any], where: Location) -> Range:
    unknown = [key for key in table if key not in _RANGE_KEYS]
    if unknown:
        fix = did_you_mean(unknown[0], _RANGE_KEYS) or f"use {', '.join(_RANGE_KEYS)}"
        raise refusal(where, f"a range has no {excerpt(unknown[0])}", fix)
    low, high, step, log = table.get("low"), table.get("high"), table.get("step"), table.get("log")
    numbers: list[Any] = [low, high, *([] if step is None else [step])]
    if not all(map(_is_number, numbers)) or not isinstance(log, bool | None):
        raise refusal(where, "a range needs numbers, and true or false for log", _FORMS)
    low, high, kinds = numbers[0], numbers[1], set(map(key_type, keys))
    whole = bool(kinds & {int, bool})
    for wrong, problem, fix in (
        (
            set(keys) & set(FILE_KEYS) or kinds - {int, bool, float, None},
            f"{'+'.join(keys)} is not a single number, and so has no range",
            "list its values",
        ),
        (low >= high, f"low = {low} is not below high = {high}", "correct them"),
        (log and low <= 0, "a log range must lie above 0", "raise low, or remove log"),
        (log and step is not None, "a log range cannot have a step", "remove one"),
        (whole and any(n % 1 for n in numbers), f"{keys[0]} takes whole numbers", "round them"),
        (step is not None and not _divides(step, low, high), *_BAD_STEP),
    ):
        if wrong:
            raise refusal(where, problem, fix)
    return Range(keys, where, low, high, step or (1 if whole else None), bool(log), whole)


def _divides(step: float, low: float, high: float) -> bool:
    """Exactly, in decimals: Optuna lowers `high` for the slightest remainder."""
    span = Fraction(str(high)) - Fraction(str(low))
    return step > span * 1e-9 > 0 and not span % Fraction(str(step))
