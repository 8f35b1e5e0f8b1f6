"""What Darknet's `detector` and `classifier` commands have in common."""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from yolojax.cli import arguments
from yolojax.cli import arguments as compute_flags
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.diagnostics import Diagnostic, Location, did_you_mean, letters_of
from yolojax.formats import kinds
from yolojax.formats.datafile import spellings
from yolojax.inference.detections import Detections
from yolojax.inference.loading import LoadedModel
from yolojax.inference.pipeline import Pipeline
from yolojax.project.sources import Sources
from yolojax.runtime.server import Address
from yolojax.training.options import TrainingOptions
from yolojax.workflows.train import training_options

INERT = "accepted; changes nothing"

_INERT_SWITCHES = (
    "-dont_show", "-benchmark", "-benchmark_layers", "-cuda_debug_sync", "-verbose", "-trace",
    "-colour", "-nocolour",
)  # fmt: skip
# Hank.ai's Darknet ignores case, dashes and underscores in a flag, and has these other names.
_ALIASES = {
    "noshow": "-dont_show", "showdetails": "-verbose", "color": "-colour", "nocolor": "-nocolour",
    "nofuse": "-dontfuse", "heatmap": "-heatmaps", "camera": "-c", "threshold": "-thresh",
    "nmsthresh": "-nms",
}  # fmt: skip


def _gpus(text: str) -> tuple[int, ...]:
    """Darknet's −1, no GPU, is the empty list."""
    return () if text == "-1" else compute_flags.device_numbers(text)


def _port(text: str) -> Address | None:
    return None if text == "-1" else arguments.address(text)


def _log(text: str) -> Path:
    """Darknet's own log may lie there, but no other file of a user's is moved for it."""
    kind = replace(kinds.LOG, alike=b"") if text.lower().endswith(".log") else kinds.LOG
    return arguments.output(kind)(text)


def add_shared(parser: Parser, commands: Mapping[str, int]) -> None:
    add = parser.add_argument
    add("command", metavar="|".join(commands))
    for name in ("data", "cfg", "weights", "source"):
        add(name, nargs="?", metavar=name.upper())
    for flag in ("-clear", "-show_imgs", "-nogpu"):
        add(flag, action="store_true")
    add("-saveweights", type=arguments.number(int, 0), metavar="N")
    add("-log", type=_log, metavar="FILE")
    add("-i", "-gpus", type=_gpus, metavar="0,1")
    add("-mjpeg_port", type=_port, metavar="PORT")
    for flag in _INERT_SWITCHES:
        add(flag, action="store_true", help=INERT)
    add("-chart", metavar="X", help=INERT)
    add("--seed", type=arguments.limited(int, "seed"), metavar="N", help="as in `yolojax train`")
    add("--resume", action="store_true", help="as in `yolojax train`")
    add("--backup", metavar="DIR", help="as in `yolojax train`")
    arguments.add_recipe(parser)
    arguments.add_adapt(parser)
    arguments.add_weights_names(parser)
    arguments.add_overrides(parser)
    arguments.add_tolerance(parser)
    compute_flags.add_compute(parser, trains=True)
    compute_flags.add_cluster(parser)


def parse(parser: Parser, argv: Sequence[str]) -> argparse.Namespace:
    darknets = (flag for flag in parser.flags if not flag.startswith("--"))
    known = {letters_of(flag): flag for flag in darknets} | _ALIASES
    words = []
    for word in argv:
        flag, equals, value = word.partition("=")
        is_foreign = flag.startswith("-") and flag not in parser.flags
        words.append((known.get(letters_of(flag), flag) if is_foreign else flag) + equals + value)
    return parser.parse(words)


def check_command(parser: Parser, args: argparse.Namespace, commands: Mapping[str, int]) -> None:
    """`commands` says how many of DATA, CFG and WEIGHTS each needs."""
    if args.command not in commands:
        fix = did_you_mean(args.command, commands) or "see --help"
        parser.error(f"unknown command {args.command}; {fix}")
    needed = ("data", "cfg", "weights")[: commands[args.command]]
    if not all(vars(args)[name] for name in needed):
        verb = parser.prog.removeprefix("yolojax ")
        parser.error(f"the form is: {verb} {args.command} {' '.join(needed).upper()}")


def prepare(args: argparse.Namespace, console: Console, servers: Sequence[str] = ()) -> None:
    """Obey the flags for the log and the devices. Of `servers`, none is ever started."""
    if args.log:
        console.copy_to(args.log)
    if args.nogpu or args.i == ():
        os.environ["JAX_PLATFORMS"] = "cpu"
    else:
        args.device = args.device or args.i
    for flag in servers if args.command == "train" else (*servers, "-mjpeg_port"):
        if vars(args)[flag[1:]]:
            problem = "nothing is served or sent"
            console.warn(Diagnostic(Location(flag), problem, severity="warning"))


def darknet_options(args: argparse.Namespace, parser: Parser, sources: Sources) -> TrainingOptions:
    stem = Path(args.cfg).name.partition(".")[0] or Path(args.cfg).stem
    return training_options(
        vars(args) | {"cluster": arguments.cluster_from(args, parser)},
        sources=sources,
        stem=stem,
        number_every=args.saveweights,
        serve=args.mjpeg_port,
        show_images=args.show_imgs,
        chart_copies=(Path("chart.png"), Path(f"chart_{stem}.png")),
    )


def open_pipeline(
    args: argparse.Namespace,
    model: LoadedModel,
    threshold: float,
    overlap: float | None = None,
    *,
    batched: bool = False,
) -> Pipeline:
    files, skipped = model.files, vars(args).get("skipclasses", [])
    wanted = [n for n in range(len(files.names)) if not any(n in span for span in skipped)]
    predictor = model.predictor(files.network, threshold, overlap, batched)
    return Pipeline(
        predictor, files.names, model.listener, not args.ignore_exif, wanted, files.top, []
    )


def timed_results(
    pipeline: Pipeline, source: str | None, console: Console
) -> Iterator[tuple[Detections, str]]:
    """Of one image, or of each path that is typed, with Darknet's line on the time that it took."""
    began = time.perf_counter()

    def paths() -> Iterator[str]:
        nonlocal began
        for path in [source] if source else _typed_paths(console):
            began = time.perf_counter()
            yield next(filter(os.path.exists, spellings(path)), path)

    for found in pipeline.in_images(paths()):
        took = 1000 * (time.perf_counter() - began)
        yield found, f"{found.path}: Predicted in {took:f} milli-seconds."


def _typed_paths(console: Console) -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            console.note("Enter Image Path: ")
        line = ""
        with contextlib.suppress(KeyboardInterrupt):  # how people leave Darknet's prompt
            line = os.fsdecode(sys.stdin.buffer.readline())
        if not line:
            return
        path = line.rstrip("\r\n").removeprefix("\ufeff")
        if path:
            yield path
