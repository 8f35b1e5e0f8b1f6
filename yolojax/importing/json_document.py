"""Reading a JSON file of labels, and walking its lists."""

import json
from collections.abc import Iterator
from typing import Any

from yolojax.diagnostics import Location, Problems, refusal
from yolojax.formats.text import MIB, read_document

LARGEST_JSON = 2048 * MIB
# An empty list takes 3 bytes to write and 70 to hold. A polygon's point takes about 8 to write.
_FREE_BRACKETS, _CHARACTERS_PER_BRACKET = 500_000, 7

Record = dict[str, Any]


def read_json(path: str, what: str, problems: Problems) -> Any:
    text = read_document(path, what, problems, LARGEST_JSON)
    most = _FREE_BRACKETS + len(text) // _CHARACTERS_PER_BRACKET
    if text.count("[") + text.count("{") > most:
        problem = f"over {most:,} lists and objects, the limit for JSON of this length"
        raise refusal(path, problem, "check that it is the right file")
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        problem = f"the JSON is damaged at column {error.colno}: {error.msg}"
        raise refusal(Location(path, error.lineno), problem, "export it again") from None
    except (RecursionError, ValueError):
        problem = "the JSON is nested too deeply, or has an endless number, beyond Python's limit"
        raise refusal(path, problem, "check that it is the right file") from None


def records(name: str, entries: list[Any]) -> Iterator[tuple[Location, Record]]:
    """Such a file is often a single line, so a place in it is an index after `name`."""
    for index, record in enumerate(entries):
        where = Location(f"{name}[{index}]")
        if not isinstance(record, dict):
            raise refusal(where, "the entry is not an object", "remove it")
        yield where, record


def first_text(record: Record, *keys: str) -> str:
    """The first of these values that is text and not empty, or else ""."""
    return next((text for text in map(record.get, keys) if text and isinstance(text, str)), "")
