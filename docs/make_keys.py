"""Writes docs/keys.md from the specs: `python docs/make_keys.py`."""

import math
import typing
from collections.abc import Iterator
from pathlib import Path

from yolojax.spec.keys import REQUIRED, Field, fields_of
from yolojax.spec.layers import ActivationName, Layer
from yolojax.spec.network import (
    CLASSIFIER_NET,
    SECTION_ALIASES,
    SECTION_KINDS,
    UNSUPPORTED_SECTIONS,
    SectionKind,
)

PAGE = Path(__file__).with_name("keys.md")
INTRODUCTION = """# Cfg keys

Generated from `yolojax/spec/` by `python docs/make_keys.py`. Defaults are Darknet's. An unknown
key gives a warning. Of a head's `jitter`, `resize`, `random`, `max`, `nms_kind` and `beta_nms`,
only the last head's values count. `[connected]`, `[crop]`, `[softmax]` and `[cost]` are for
[classifiers](classifiers.md) alone.
"""


def _code(words: typing.Iterable[object]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _default(field: Field) -> str:
    if field.default is REQUIRED:
        return "required"
    if field.default in (None, (), math.inf):
        return ""
    return field.default if isinstance(field.default, str) else f"{field.default:g}"


def _values(field: Field) -> str:
    if field.type == ActivationName:
        return "an [activation](#activations)"
    if typing.get_origin(field.type) is typing.Literal:
        return _code(typing.get_args(field.type))
    if field.type is str:
        return field.key.form
    if field.type is bool:
        return "0 or 1"
    key = field.key
    bounds = zip("≥>≤<", (key.low, key.above, key.high, key.below), strict=True)
    kind = {int: "integer", float: "number"}.get(field.type, "list")
    return " ".join([kind, *(f"{sign}{bound:g}" for sign, bound in bounds if math.isfinite(bound))])


def _table(fields: dict[str, Field]) -> Iterator[str]:
    if fields:
        yield "| Key | Default | Values | Meaning |\n|---|---|---|---|"
        for key, field in fields.items():
            yield f"| `{key}` | {_default(field)} | {_values(field)} | {field.key.meaning} |"
        yield ""


def _section(name: str, kind: SectionKind) -> Iterator[str]:
    aliases = [f"[{alias}]" for alias, full in SECTION_ALIASES.items() if full == name]
    yield f"## {_code([f'[{name}]', *aliases])}\n"
    fields = {key: field for owner in kind.owners for key, field in fields_of(owner).items()}
    if name != "net":
        yield f"{kind.owners[0].__doc__}\n"
        fields = {key: field for key, field in fields.items() if key not in fields_of(Layer)}
    yield from _table(fields)
    if kind.inert:
        yield f"Accepted, with no effect: {_code(kind.inert)}.\n"
    if kind.refused:
        yield f"Refused unless at Darknet's default: {_code(kind.refused)}.\n"


def _classifiers_net() -> Iterator[str]:
    own = [each for each in CLASSIFIER_NET.owners if each not in SECTION_KINDS["net"].owners]
    yield "## `[net]` of a classifier\n"
    yield "These take the place of the keys above for augmentation and tiles.\n"
    yield from _table({key: field for owner in own for key, field in fields_of(owner).items()})


def page() -> str:
    lines = [INTRODUCTION, *_section("net", SECTION_KINDS["net"]), *_classifiers_net()]
    lines.append("## Every layer\n")
    lines += _table(fields_of(Layer))
    for name, kind in SECTION_KINDS.items():
        lines += _section(name, kind) if name != "net" else ()
    lines.append(f"## Activations\n\n{_code(typing.get_args(ActivationName))}.\n")
    lines.append(f"## Refused sections\n\n{_code(f'[{name}]' for name in UNSUPPORTED_SECTIONS)}.\n")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
