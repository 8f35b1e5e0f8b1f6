"""What the public functions share: the checks on their arguments, and the help for common ones."""

import functools
import inspect
import math
import os
import re
import signal
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from types import UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ForwardRef,
    Literal,
    TypeAlias,
    TypedDict,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
)

import numpy as np

from yolojax.diagnostics import DOCTOR, excerpt, is_device_error, is_out_of_memory, refusal
from yolojax.formats.box_formats import BoxFormat
from yolojax.project.resolving import names_a_model
from yolojax.runtime.compute import Auto, Loader
from yolojax.signals import Interrupted
from yolojax.spec.settings import Precision
from yolojax.workflows.arguments import LIMITS

if TYPE_CHECKING:
    from jax import Device

Function = TypeVar("Function", bound=Callable[..., Any])
File: TypeAlias = str | os.PathLike[str]
ClassNames: TypeAlias = File | Sequence[str]
Overrides: TypeAlias = Mapping[str, object]
Tile: TypeAlias = str | int | Sequence[int]
InputSize: TypeAlias = str | int | Sequence[int]
Devices: TypeAlias = Union[int, str, "Device", Sequence[Union[int, "Device"]]]


class CfgArguments(TypedDict, total=False):
    overrides: Annotated[Overrides | None, 'Changes to the cfg, such as `{"net.width": 608}`.']
    tile: Annotated[Tile | None, 'See pictures in tiles: `"640x480"`, `(640, 480)` or `"auto"`.']
    tile_overlap: Annotated[float | None, "What neighbouring tiles share: a fraction, or pixels."]


class ModelArguments(CfgArguments, total=False):
    weights_names: Annotated[ClassNames | None, "The names that the weights learned, if unsaved."]
    adapt: Annotated[bool, "Fit your own cfg's classes, filters and length to the data."]


class DataArguments(TypedDict, total=False):
    max_bad: Annotated[float, "The percentage of unreadable images, or empty boxes, to allow (5)."]
    max_unlabelled: Annotated[float, "The percentage of images without labels to allow (50)."]
    drop_unknown_classes: Annotated[bool, "Drop boxes whose class id is out of range."]
    ignore_exif: Annotated[bool, "Do not apply EXIF rotation."]
    box_format: Annotated[BoxFormat | None, "What a label's numbers are, if that is unclear."]


class DeviceArguments(TypedDict, total=False):
    device: Annotated[Devices | None, '`"cpu"`, `"gpu"`, a number, a `jax.Device`, or a list.']
    precision: Annotated[Precision | Auto, "Of the convolutions (16 bits to train on a GPU)."]
    loader: Annotated[Loader | Auto, "Where images are resized (the device, unless it is a CPU)."]
    workers: Annotated[int | None, "The threads that load images (one for each core)."]
    tf32: Annotated[bool, "Let a GPU round float32 convolutions to TF32 (True)."]
    deterministic: Annotated[bool, "Make a GPU give the same bytes for the same seed (True)."]


class InitArguments(CfgArguments, DataArguments): ...


class FileArguments(ModelArguments, DataArguments): ...


class LoadArguments(ModelArguments, DeviceArguments): ...


class RunArguments(FileArguments, DeviceArguments): ...


class BackboneArguments(DataArguments, DeviceArguments): ...


def public(function: Function) -> Function:
    """Checks each argument against its annotation and its limits.

    The keywords behind `**options` join the signature and the docstring, so that `help` shows them.
    """
    parameters, lines = (
        dict(inspect.signature(function).parameters),
        [inspect.getdoc(function) or ""],
    )
    shared = get_args(parameters.pop("options").annotation)[0] if "options" in parameters else None
    for name, hint in shared.__annotations__.items() if shared else ():
        kind, text = get_args(hint)
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters[name] = inspect.Parameter(name, keyword, default=None, annotation=kind | None)
        lines.append(f"    {name}: {text}")
    signature = inspect.signature(function).replace(parameters=list(parameters.values()))

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            _check(name, value, parameters[name].annotation)
        try:
            return function(*args, **kwargs)
        except Interrupted as stop:  # the run is saved, so the signal can take its course
            signal.raise_signal(stop.number)
            raise KeyboardInterrupt from None  # the caller's own handler has returned
        except Exception as error:
            if is_device_error(error) and not is_out_of_memory(error):
                error.add_note(f"The device failed; {DOCTOR}.")
            raise

    checked.__doc__, vars(checked)["__signature__"] = "\n".join(lines), signature
    return cast(Function, checked)


def given(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A function's `locals()` as a workflow takes them: paths as text, and lists as tuples."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(plain, value))
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    flat = {**arguments, **arguments.get("options", {})}
    return {name: plain(value) for name, value in flat.items()}


def with_model_first(arguments: dict[str, Any]) -> dict[str, Any]:
    """A model that knows its own cfg may be named in the cfg's place."""
    cfg = arguments["cfg"]
    is_model = cfg and not arguments["weights"] and names_a_model(cfg)
    return arguments | {"cfg": None, "weights": cfg} if is_model else arguments


def as_list(value: Any) -> list[Any]:
    """For an argument whose flag can be repeated."""
    return [] if value is None else [value] if isinstance(value, str) else list(value)


def _check(name: str, value: Any, annotation: Any) -> None:
    if not _fits(value, annotation):
        wanted = re.sub(r"\b\w+\.", "", inspect.formatannotation(annotation))
        raise refusal(
            name, f"{excerpt(str(value))} is unknown or of the wrong kind", f"use {wanted}"
        )
    if isinstance(value, str | list | tuple) and name not in ("images", "classes") and not value:
        raise refusal(name, "it is empty", "give a value, or leave it out")
    low, high = LIMITS.get(name, (-math.inf, math.inf))
    if isinstance(value, Real) and not isinstance(value, bool) and not low <= float(value) <= high:
        raise refusal(name, f"{value} is out of range", f"use {low} to {high}")


def _fits(value: Any, annotation: Any) -> bool:
    kind, inner = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return any(_fits(value, each) for each in inner)
    if kind is Literal:
        return isinstance(value, str) and value in inner
    if kind is Sequence:
        return isinstance(value, list | tuple) and all(_fits(each, inner[0]) for each in value)
    if isinstance(kind, ForwardRef):  # a device, which cannot be named without loading JAX
        return hasattr(value, "platform")
    if kind in (Any, inspect.Parameter.empty):
        return True
    return isinstance(
        value, {int: Integral, float: Real, bool: Integral | np.bool_}.get(kind, kind)
    )
