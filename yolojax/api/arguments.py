"""From a caller's Python values to what the jobs take, and from the jobs' words to `logging`."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, TypeAlias, cast, get_args

from jax import Device

from yolojax.diagnostics import Diagnostic, refusal
from yolojax.display.darknet_lines import IterationFigures, iteration_line, score_lines
from yolojax.display.listener import Listener
from yolojax.project.inputs import Sources
from yolojax.runtime.checks import checked_machine
from yolojax.runtime.compute import Auto, Compute, Loader
from yolojax.runtime.devices import Machine
from yolojax.scoring.measures import AnyScore
from yolojax.spec.settings import Precision

File = str | os.PathLike[str]
Overrides = Mapping[str, object]
Tile: TypeAlias = str | int | tuple[int, int] | None
Devices: TypeAlias = int | str | Device | Sequence[int | Device] | None

_LOG = logging.getLogger("yolojax")


class Logged(Listener):
    def note(self, text: str) -> None:
        _LOG.info("%s", self.as_shown(text))

    def warn(self, diagnostic: Diagnostic) -> None:
        _LOG.warning("%s", self.as_shown(str(diagnostic)))

    def iteration(self, report: IterationFigures) -> None:
        self.note(iteration_line(report))

    def score(self, score: AnyScore, names: Sequence[str]) -> None:
        self.note("\n".join(score_lines(score, names)))


def sources(overrides: Overrides | None, adapt: bool, **files: File | None) -> Sources:
    def text(value: object) -> str:
        if isinstance(value, list | tuple):
            return ",".join(map(text, value))
        return str(int(value) if isinstance(value, bool) else value)

    paths = {name: os.fspath(path) for name, path in files.items() if path}
    changes = tuple(f"{key}={text(value)}" for key, value in (overrides or {}).items())
    return replace(Sources(overrides=changes, adapt=adapt), **cast(Any, paths))


def with_keys(overrides: Overrides | None, **keys: object) -> Overrides:
    """With those keys of `[net]` that are given. A tile may be a width and a height."""
    if isinstance(tile := keys.get("tile"), list | tuple):
        keys["tile"] = "x".join(map(str, tile))
    given = {f"net.{key}": value for key, value in keys.items() if value not in (None, "")}
    return {**given, **(overrides or {})}


def compute(
    device: Devices, precision: Precision | Auto, loader: Loader | Auto = "auto"
) -> Compute:
    for name, value, kind in (("precision", precision, Precision), ("loader", loader, Loader)):
        if value not in (known := ("auto", *get_args(kind))):
            raise refusal(name, f"{value!r} is unknown", f"use one of {known}")
    if isinstance(device, Sequence) and not isinstance(device, str):
        return Compute(tuple(dict.fromkeys(device)), precision, loader=loader)
    return Compute(() if device is None else (device,), precision, loader=loader)


def machine(compute: Compute) -> Machine:
    return checked_machine(Machine.of, compute, Logged())


def check_given(**files: File | None) -> None:
    for name, path in files.items():
        if not path:
            raise refusal(name, "no file is named", "pass its path")


def check_whole_numbers(low: int, high: int, **values: int) -> None:
    for name, value in values.items():
        if not isinstance(value, Integral):
            raise refusal(name, f"{value!r} is not a whole number", f"use {low} to {high}")
    check_range(low, high, **values)


def check_range(low: float, high: float, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not low <= value <= high:
            raise refusal(name, f"{value} is out of range", f"use {low} to {high}")
