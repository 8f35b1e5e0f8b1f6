"""`yolojax VERB ...`: finds the verb's module, and turns failures into messages and exit codes."""

import contextlib
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from yolojax import __version__
from yolojax.cli.console import Console, write_line
from yolojax.diagnostics import (
    DOCTOR,
    OUT_OF_MEMORY,
    InputError,
    did_you_mean,
    is_device_error,
    is_out_of_memory,
)
from yolojax.runtime import allocator
from yolojax.signals import Interrupted, Terminated

VERBS = {
    "demo": "train on drawn shapes, to see that everything works",
    "doctor": "check that this machine trains correctly, and report on it",
    "init": "make a labelling tool's export ready to train",
    "train": "train a cfg on a data set",
    "sweep": "train many settings of a cfg, and rank them",
    "eval": "score weights with Darknet's mAP, or a classifier's accuracy",
    "compare": "say whether one run is better than another",
    "review": "mend and confirm labels in a browser",
    "detect": "find objects in images, folders or videos, or classify them",
    "check": "check a cfg, a data set or weights, and print the layers",
    "anchors": "fit anchors to the training boxes",
    "export": "write a network as ONNX or ncnn",
    "bench": "time models and exports on this machine, and score them",
    "partial": "cut a backbone from a .weights file",
    "backbone": "train a detector's first layers on a folder of classes",
    "detector": "Darknet's train, map, test, valid, calc_anchors and demo",
    "classifier": "Darknet's train, valid and predict",
}

_DARKNETS = "detector", "classifier"

BAD_INPUT, BAD_USAGE, SIGNALLED = 1, 2, 128
# Importing and tracing make millions of objects that stay, and Python would look at them every 700.
_OBJECTS_PER_COLLECTION = 30_000


def _usage() -> str:
    lines = (f"  {verb:12}{text}" for verb, text in VERBS.items())
    return "\n".join(["usage: yolojax COMMAND [--help] ...", "", *lines])


def main(argv: Sequence[str] | None = None) -> int:
    verb, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    late = next((word for word in rest if word in _DARKNETS), None)
    if verb.startswith("-") and late:  # Darknet takes flags before its verb too
        rest.remove(late)
        verb, rest = late, [verb, *rest]
    if verb in ("-h", "--help", "--version"):
        write_line(f"yolojax {__version__}" if verb == "--version" else _usage(), sys.stdout)
        return 0
    if verb not in VERBS:
        write_line(
            f"yolojax: error: unknown command {verb}; {did_you_mean(verb, VERBS) or 'see --help'}",
            sys.stderr,
        )
        return BAD_USAGE
    allocator.keep_one_arena()
    # XLA logs as errors things that are none, such as a slow compilation. Real ones are raised.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # our own checks report on videos
    warnings.filterwarnings("ignore", module="PIL")  # our own checks report on images
    warnings.filterwarnings("ignore", "Error .* persistent compilation cache")  # it is made again
    try:
        with Console() as console:
            return importlib.import_module(f"yolojax.cli.{verb}").run(rest, console) or 0
    except (Interrupted, Terminated) as stop:
        return SIGNALLED + stop.number
    except KeyboardInterrupt:
        write_line("Interrupted", sys.stderr)
        return _failed(SIGNALLED + 2)
    except Exception as error:
        message = _explained(error, verb, rest)
        if message is None:
            raise
        write_line(message, sys.stderr)
        return _failed(BAD_INPUT)


def _explained(error: Exception, verb: str, rest: list[str]) -> str | None:
    """None for a bug, which keeps its traceback."""
    if isinstance(error, InputError):
        return str(error)
    if is_out_of_memory(error):
        trains = verb in ("train", "sweep", "demo", "backbone")
        trains |= verb in _DARKNETS and "train" in rest
        cause = OUT_OF_MEMORY if trains else "out of memory; free some, or use smaller inputs"
        return f"yolojax: error: {cause}"
    if isinstance(error, OSError):
        where, cause = error.filename or "yolojax", error.strerror or str(error)
        return f"{where}: error: {cause}; check the path and the disk"
    if is_device_error(error):
        advice = "" if verb == "doctor" else f"\nyolojax: {DOCTOR}"
        return f"yolojax: error: the device failed: {error}{advice}"
    return None


def _failed(status: int) -> int:
    cluster = sys.modules.get("yolojax.runtime.cluster")
    if cluster:  # importing it would load JAX
        cluster.leave_after_failure(status)
    return status


def command(*first: str) -> NoReturn:
    """The whole process. It does not wait for a compilation that is no longer wanted."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    status = main([*first, *sys.argv[1:]])
    compilations = sys.modules.get("yolojax.runtime.compilations")
    if compilations and compilations.under_way():
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
        os._exit(status)
    sys.exit(status)
