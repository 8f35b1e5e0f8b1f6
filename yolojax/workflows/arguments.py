"""From a job's arguments to the values that its workflow takes.

A flag and its Python keyword have one name, so both front ends hand theirs over as a mapping.
An argument that is absent or None has its default.
"""

import itertools
import math
import os
import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar, cast

from yolojax.dataset.dataset import Tolerance
from yolojax.diagnostics import Diagnostic, Location, excerpt, refusal
from yolojax.display.listener import Listener
from yolojax.formats.kinds import Kind
from yolojax.formats.outputs import prepare_output
from yolojax.onnx.metadata import is_export
from yolojax.onnx.options import MOST_DETECTIONS
from yolojax.project.sources import Sources
from yolojax.project.updating import MARK
from yolojax.runtime.compute import Compute
from yolojax.spec.keys import LARGEST_INT
from yolojax.sweeps.search import MOST_SEEDS

Given = Mapping[str, Any]
Options = TypeVar("Options")

NET_KEYS = ("recipe", "tile", "tile_overlap")  # each is short for --set net.KEY=VALUE
_FRACTION, _PERCENT, _COUNT = (0, 1), (0, 100), (1, LARGEST_INT)
# The lowest and the highest value of each number.
LIMITS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("thresh", "iou_thresh"), _FRACTION),
    **dict.fromkeys(("max_bad", "max_unlabelled"), _PERCENT),
    **dict.fromkeys(("map_every", "patience", "save_every", "subdivisions", "together"), _COUNT),
    **dict.fromkeys(("top", "frame_stride", "calibration_images", "layers", "trials"), _COUNT),
    "epochs": (1, 10**6),
    "seed": (0, LARGEST_INT),
    "seeds": (1, MOST_SEEDS),
    "minutes": (1e-6, math.inf),
    "nms": (0.01, 1),
    "points": (0, 10**6),
    "line_width": (1, 1000),
    "tile_overlap": (0, math.inf),
    "valid_percent": (0, 90),
    "max_detections": (1, MOST_DETECTIONS),
    "workers": (0, 1024),
    "threads": (1, 1024),
    "port": (0, 2**16 - 1),
    "memory_limit": (0.001, math.inf),
    "cache": (0, 10**6),
}


def options_from(kind: type[Options], given: Given, **more: Any) -> Options:
    """A dataclass, with the arguments that are named like its fields."""
    names = [each.name for each in fields(cast(Any, kind))]
    return kind(**{name: given[name] for name in names if given.get(name) is not None} | more)


def as_text(value: object) -> str:
    """As it would be typed in a cfg."""
    if isinstance(value, list | tuple):
        return ",".join(map(as_text, value))
    return str(int(value) if isinstance(value, bool) else value)


def overrides_from(given: Given) -> tuple[str, ...]:
    keys = {key: given.get(key) for key in NET_KEYS}
    if isinstance(keys["tile"], list | tuple):
        keys["tile"] = "x".join(map(str, keys["tile"]))
    changes = given.get("overrides") or ()
    if isinstance(changes, Mapping):
        changes = [f"{key}={as_text(value)}" for key, value in changes.items()]
    if given.get("size") is not None:
        keys["width"], keys["height"] = _sides(given["size"])
    return (*(f"net.{key}={value}" for key, value in keys.items() if value is not None), *changes)


def _sides(size: object) -> tuple[str, str]:
    sides = re.fullmatch(r"([0-9]{1,9})(?:\s*[xX×*,]\s*([0-9]{1,9}))?", as_text(size).strip())
    if not sides:
        problem = f"{excerpt(as_text(size))} is not a width and a height"
        raise refusal("--size", problem, "write it as 640x480, or as 640 for a square")
    return sides[1], sides[2] or sides[1]


def sources_from(given: Given, **more: Any) -> Sources:
    shares = {"bad": given.get("max_bad"), "unlabelled": given.get("max_unlabelled")}
    tolerance = options_from(Tolerance, {**given, **shares}, exif=not given.get("ignore_exif"))
    if given.get("data") and os.path.exists(
        os.path.join(given["data"], MARK)
    ):  # a project's folder
        more = {"data": os.path.join(given["data"], "obj.data")} | more
    return options_from(
        Sources, given, overrides=overrides_from(given), tolerance=tolerance, **more
    )


def compute_from(given: Given) -> Compute:
    device, workers = given.get("device"), given.get("workers")
    several = device if isinstance(device, list | tuple) else [device]
    devices = tuple(dict.fromkeys(each for each in several if each is not None))
    together = None if given.get("together") == "auto" else given.get("together")
    workers = 1 if workers == 0 else workers
    return options_from(Compute, given, devices=devices, workers=workers, together=together)


def check_outputs(**outputs: tuple[str | None, Kind]) -> None:
    """Refuses at once a file that is not ours to replace, or one that is named twice."""
    given = {name: (path, kind) for name, (path, kind) in outputs.items() if path}
    for first, second in itertools.combinations(given, 2):
        if os.path.realpath(given[first][0]) == os.path.realpath(given[second][0]):
            raise refusal(f"--{first}", f"--{first} and --{second} name the same file")
    for path, kind in given.values():
        prepare_output(Path(path), kind)


def warn_of_devices(sources: Sources, compute: Compute, listener: Listener) -> None:
    """Of the arguments that an exported model cannot use."""
    unused = {"--devices": compute.devices, "--precision": compute.precision != "auto"}
    for flag in filter(unused.get, unused) if is_export(sources.weights) else ():
        problem = "it is not used, since an exported model runs as it is, on the CPU"
        listener.warn(Diagnostic(Location(flag), problem, "leave it out", "warning"))
