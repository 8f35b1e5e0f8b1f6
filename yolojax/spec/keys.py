"""Cfg keys as annotated fields, from which parsing, range checks and the key reference follow."""

import functools
import inspect
import math
import re
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from yolojax.diagnostics import did_you_mean
from yolojax.spec.other_names import ABSENT

LARGEST_INT = 2**31 - 1
LARGEST_FLOAT = 3.4e38
REQUIRED = inspect.Parameter.empty

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,20})(\.0*)?", re.ASCII)


class SpecError(ValueError):
    """A value that makes no sense. The reader adds the file and the line of `key`."""

    def __init__(self, problem: str, fix: str = "", key: str = "") -> None:
        super().__init__(problem)
        self.problem, self.fix, self.key = problem, fix, key


@dataclass(frozen=True)
class Key:
    """What a field means, and the range of its value or of each item in its list.

    A text of its own `form` is checked by `read`, which gives its standard spelling.
    """

    meaning: str
    low: float = -math.inf
    high: float = math.inf
    above: float = -math.inf
    below: float = math.inf
    form: str = "a name"
    read: Callable[[str], str] = str

    def check(self, value: float) -> None:
        for holds, words, bound in (
            (value >= self.low, "at least", self.low),
            (value <= self.high, "at most", self.high),
            (value > self.above, "above", self.above),
            (value < self.below, "below", self.below),
        ):
            if not holds:
                raise SpecError("is out of range", f"use a value {words} {bound:.10g}")


@dataclass(frozen=True)
class Field:
    """One cfg key of one class."""

    attribute: str
    type: Any
    default: Any
    key: Key

    def parse(self, text: str) -> Any:
        if typing.get_origin(self.type) is Literal:
            return _parse_word(text, typing.get_args(self.type))
        if self.type is str:
            return self.key.read(text)
        if typing.get_origin(self.type) is tuple:
            return self._parse_list(text, typing.get_args(self.type)[0])
        return self._parse_number(text, self.type)

    def _parse_list(self, text: str, kind: type) -> tuple[Any, ...]:
        items = text.split(",")
        if kind is float and not items[-1]:
            items.pop()
        if "" in items:
            raise SpecError("has an empty item, which Darknet reads as 0", "remove the extra comma")
        return tuple(self._parse_number(item, kind) for item in items)

    def _parse_number(self, text: str, kind: type) -> Any:
        if not _NUMBER.fullmatch(text):
            fix = "write one number, with a decimal point and no commas, such as 0.001 or 6000"
            raise SpecError("is not a number", fix)
        value = float(text)
        if abs(value) > (LARGEST_FLOAT if kind is float else LARGEST_INT):
            raise SpecError("is too large", "use a smaller number")
        if kind is not float and not _WHOLE_NUMBER.fullmatch(text):
            raise SpecError("is not written as a whole number", f"write {round(value)}")
        self.key.check(value)
        return kind(value)


def _parse_word(text: str, choices: tuple[str, ...]) -> str:
    if text not in choices:
        every = f"use {', '.join(choices)}"
        if text.lower() in ABSENT:
            raise SpecError("is not supported", every)
        raise SpecError("is unknown", did_you_mean(text, choices) or every)
    return text


@functools.cache
def fields_of(owner: type) -> dict[str, Field]:
    """The cfg keys of a dataclass or named tuple: its fields that are annotated with a `Key`."""
    parameters = inspect.signature(owner).parameters
    fields = {}
    for name, hint in typing.get_type_hints(owner, include_extras=True).items():
        if typing.get_origin(hint) is typing.Annotated:
            kind, key = typing.get_args(hint)
            if isinstance(kind, types.UnionType):  # `int | None`: the default follows another key
                kind = typing.get_args(kind)[0]
            fields[name.rstrip("_")] = Field(name, kind, parameters[name].default, key)
    return fields
