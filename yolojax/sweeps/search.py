"""What a sweep varies, how far it goes, and the text of `--grid`."""

import itertools
import math
import re
import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

from yolojax.diagnostics import Location, Problems, did_you_mean, excerpt, refusal
from yolojax.metrics.measures import MAP, TOP1, Measure
from yolojax.spec.keys import fields_of
from yolojax.spec.network import HEAD_SECTIONS, SECTION_ALIASES, SECTION_KINDS, kind_of

# `map` stands for the task's measure, which is a classifier's `top1`.
Metric = Literal["map", "best_map", "val_loss"]
METRICS = (*typing.get_args(Metric), "top1", "best_top1")
SamplerName = Literal["tpe", "random"]
Setting = tuple[str, ...]  # a label from each dimension

FILE_KEYS = "cfg", "weights"
MOST_COMBINATIONS = 10_000
MOST_SEEDS = 1000

_KEY = re.compile(r"\w+\.\w+", re.ASCII)


@dataclass(frozen=True)
class Categorical:
    """`values` maps each label, such as `416:320`, to a value for each of the `keys`."""

    keys: tuple[str, ...]
    where: Location
    values: dict[str, tuple[str, ...]]

    @property
    def size(self) -> float:
        return len(self.values)

    def labels(self) -> list[str]:
        return list(self.values)

    def parts(self, label: str) -> tuple[str, ...]:
        return self.values[label]

    def __str__(self) -> str:
        return ",".join(sorted(self.values))


@dataclass(frozen=True)
class Range:
    """Every key takes the same number. Whole numbers always have a `step`."""

    keys: tuple[str, ...]
    where: Location
    low: float
    high: float
    step: float | None
    log: bool
    whole: bool

    @property
    def size(self) -> float:
        return round((self.high - self.low) / self.step) + 1 if self.step else math.inf

    def labels(self) -> list[str]:
        """Only for a range with a step."""
        return [self.label(self.low + n * (self.step or 0)) for n in range(int(self.size))]

    def label(self, value: float) -> str:
        """Short enough to type after `--set`."""
        if self.whole:
            return str(round(value))
        if self.step:
            count = round((value - self.low) / self.step)
            return f"{float(Fraction(str(self.low)) + count * Fraction(str(self.step))):.15g}"
        return f"{min(max(float(f'{value:.6g}'), self.low), self.high):.15g}"

    def parts(self, label: str) -> tuple[str, ...]:
        return (label,) * len(self.keys)

    def __str__(self) -> str:
        manner = " (log)" if self.log else f" by {self.step:.15g}" if self.step else ""
        return f"{self.low:.15g} to {self.high:.15g}{manner}"


Dimension = Categorical | Range


@dataclass(frozen=True, kw_only=True)
class Search:
    """`trials` counts settings, each of which is trained with `seeds` seeds."""

    dimensions: tuple[Dimension, ...] = ()
    metric: Metric = "map"
    trials: int | None = None
    minutes: float | None = None
    seeds: int = 1
    sampler: SamplerName = "tpe"
    prune: bool | None = None
    measure: Measure = MAP

    @property
    def metric_name(self) -> str:
        names = {"map": self.measure.name, "best_map": f"best {self.measure.name}"}
        return names.get(self.metric, "validation loss")

    def ranked_by(self, name: str) -> "Search":
        """By one of the `METRICS`."""
        metric = typing.cast(Metric, name.replace(TOP1.key, MAP.key))
        return replace(self, metric=metric, measure=MAP if metric == name else TOP1)

    def column(self, metric: str) -> str:
        """What `results.csv` calls it."""
        return metric.replace(MAP.key, self.measure.key)

    @property
    def names(self) -> list[str]:
        return ["+".join(dimension.keys) for dimension in self.dimensions]

    @property
    def keys(self) -> list[str]:
        return [key for dimension in self.dimensions for key in dimension.keys]

    @property
    def size(self) -> float:
        return math.prod(float(dimension.size) for dimension in self.dimensions)

    @property
    def is_grid(self) -> bool:
        """Every combination is to be run, in order, and so nothing is sampled."""
        if self.trials:
            return self.size <= self.trials
        listed = all(isinstance(dimension, Categorical) for dimension in self.dimensions)
        return listed or (self.minutes is None and self.size < math.inf)

    @property
    def prunes(self) -> bool:
        return not self.is_grid if self.prune is None else self.prune

    @property
    def most_settings(self) -> float:
        return min(self.size, self.trials or math.inf)

    def grid(self) -> Iterator[Setting]:
        return itertools.product(*(dimension.labels() for dimension in self.dimensions))

    def assignments(self, setting: Setting) -> dict[str, str]:
        pairs = zip(self.dimensions, setting, strict=True)
        return {k: v for d, label in pairs for k, v in zip(d.keys, d.parts(label), strict=True)}

    def describe(self, setting: Setting) -> str:
        return " ".join(f"{name}={label}" for name, label in zip(self.names, setting, strict=True))

    def check(self, problems: Problems) -> None:
        owners: dict[str, Location] = {}
        for dimension in self.dimensions:
            for key in dimension.keys:
                if key in owners:
                    problem = f"{key} is swept twice, here and at {owners[key]}"
                    problems.error(dimension.where, problem, "give all its values in one place")
                owners[key] = dimension.where
        if self.is_grid and self.size > MOST_COMBINATIONS:
            problem = f"{self.size:,.0f} combinations are over the limit of {MOST_COMBINATIONS:,}"
            problems.error(self.dimensions[-1].where, problem, "sample them with --trials 50")
        elif self.most_settings == math.inf and self.minutes is None:
            where = next(each.where for each in self.dimensions if each.size == math.inf)
            problems.error(where, "a range needs a budget", "set trials or minutes")


def key_type(key: str) -> object:
    """What the cfg takes for a key, or None if no such section has it."""
    section, _, name = key.partition(".")
    kinds: Sequence[str] = [SECTION_ALIASES.get(section, section)]
    if section == "yolo" or section.isdecimal():
        kinds = HEAD_SECTIONS if section == "yolo" else [k for k in SECTION_KINDS if k != "net"]
    found = (kind_of(kind, classifies) for classifies in (False, True) for kind in kinds)
    owners = (owner for kind in found if kind for owner in kind.owners)
    return next((fields_of(o)[name].type for o in owners if name in fields_of(o)), None)


def takes_list(key: str) -> bool:
    return typing.get_origin(key_type(key)) is tuple


def parse_keys(name: str, where: Location) -> tuple[str, ...]:
    """`net.width+net.height` names two keys that change together."""
    keys = tuple("".join(name.split()).split("+"))
    for key in keys:
        if key not in FILE_KEYS and not _KEY.fullmatch(key):
            homes = [f"{home}.{key}" for home in ("net", "yolo") if key_type(f"{home}.{key}")]
            fix = f"write {homes[0]}" if homes else did_you_mean(key, FILE_KEYS)
            problem = f"{excerpt(key)} is not SECTION.KEY, cfg or weights"
            raise refusal(where, problem, fix or "join keys with +, as in net.width+net.height")
    return keys


def bracketed(value: str) -> str:
    return f"[{value}]" if "," in value else value


def split_parts(text: str, keys: Sequence[str]) -> list[str]:
    """One value of `--grid`: a part for each key, or one part for all."""
    parts = _split(text, ":") if len(keys) > 1 else [text.strip()]
    return [part[1:-1] if part[:1] + part[-1:] == "[]" else part for part in parts]


def _split(text: str, mark: str) -> list[str]:
    """At each `mark` outside brackets."""
    return [part.strip() for part in re.split(rf"{mark}(?![^\[\]]*\])", text)]


def choices(
    keys: tuple[str, ...], values: Sequence[Sequence[str]], where: Location, problems: Problems
) -> Categorical:
    kept: dict[object, tuple[str, tuple[str, ...]]] = {}
    for given in values:
        if len(given) not in (1, len(keys)):
            problem = f"{excerpt(':'.join(given))} has {len(given)} parts for {len(keys)} keys"
            raise refusal(where, problem, "give one value for all, or one for each, as in 416:320")
        parts = tuple(map(_tidied, keys, itertools.cycle(given)))
        if not all(parts):
            raise refusal(where, "a value is empty", "give one, or remove the extra comma")
        if any(key not in FILE_KEYS and " " in part for key, part in zip(keys, parts, strict=True)):
            raise refusal(where, "a value has a space in it", "put commas between the values")
        label = ":".join(map(bracketed, parts[: len(given)]))
        meaning = tuple(map(_meaning, parts))
        if meaning in kept:
            problems.warn(where, f"{label} repeats {kept[meaning][0]}, and is run once")
        kept.setdefault(meaning, (label, parts))
    if not kept:
        raise refusal(where, f"{'+'.join(keys)} has no values", "list at least one")
    return Categorical(keys, where, dict(kept.values()))


def _tidied(key: str, value: str) -> str:
    if key in FILE_KEYS:
        return value
    return ",".join(item.strip() for item in value.split(","))


def _meaning(value: str) -> object:
    try:
        return tuple(map(float, value.split(",")))
    except ValueError:
        return value


def parse_grid(text: str, problems: Problems) -> Categorical:
    """`KEY=A,B`, where a value with commas goes in brackets."""
    where = Location(f"--grid {text}")
    name, equals, rest = text.partition("=")
    if not equals:
        raise refusal(where, "expected KEY=A,B", "for example net.learning_rate=0.001,0.002")
    keys = parse_keys(name, where)
    if not re.fullmatch(r"[^\[\]]*(\[[^\[\]]*\][^\[\]]*)*", rest):
        raise refusal(where, "the brackets do not pair up", "write lists as [320,360],[200,300]")
    if "," in rest and "[" not in rest and (listed := next(filter(takes_list, keys), None)):
        problem = f"{listed} takes a list, so these commas could mean one value or several"
        raise refusal(where, problem, "put each value in brackets, as in [320,360],[200,300]")
    return choices(keys, [split_parts(value, keys) for value in _split(rest, ",")], where, problems)
