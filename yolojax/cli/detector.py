"""Darknet's own command line, translated onto ours. No window ever opens."""

import argparse
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolojax.cli import anchors, arguments, compute_flags, detector_runs, train
from yolojax.cli import eval as evaluation
from yolojax.cli.arguments import COUNT, FRACTION, Parser
from yolojax.cli.console import Console
from yolojax.data.anchors import average_iou, box_sizes
from yolojax.diagnostics import Diagnostic, Location, did_you_mean, letters_of
from yolojax.formats import coco, kinds
from yolojax.formats.class_names import are_numbered
from yolojax.formats.outputs import prepare_output, write_text
from yolojax.project.inputs import Inputs, Sources
from yolojax.runtime.compute import Compute
from yolojax.runtime.server import Address
from yolojax.scoring.darknet_map import MapSettings
from yolojax.spec.tiling import Resolution
from yolojax.training.options import TrainingOptions

# How many of DATA, CFG and WEIGHTS each command needs.
_NEEDED = {"train": 2, "map": 3, "test": 3, "valid": 3, "calc_anchors": 1, "demo": 3}
_INERT_SWITCHES = (
    "-dont_show", "-show", "-benchmark", "-benchmark_layers", "-cuda_debug_sync", "-verbose",
    "-trace", "-colour", "-nocolour", "-fuse", "-dontfuse", "-heatmaps", "-random",
)  # fmt: skip
_INERT_VALUES = ("-hier", "-chart", "-s", "-avgframes")
_SERVERS = ("-json_port", "-http_post_host")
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


def _classes(text: str) -> list[range]:
    """Such as 2,5-8."""
    if not re.fullmatch(r"\d{1,9}(-\d{1,9})?(,\d{1,9}(-\d{1,9})?)*", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of classes, such as 2,5-8")
    ends = [list(map(int, part.split("-"))) for part in text.split(",")]
    return [range(min(pair), max(pair) + 1) for pair in ends]


def _parse(parser: Parser, argv: Sequence[str]) -> argparse.Namespace:
    darknets = (flag for flag in parser.flags if not flag.startswith("--"))
    known = {letters_of(flag): flag for flag in darknets} | _ALIASES
    words = []
    for word in argv:
        flag, equals, value = word.partition("=")
        is_foreign = flag.startswith("-") and flag not in parser.flags
        words.append((known.get(letters_of(flag), flag) if is_foreign else flag) + equals + value)
    return parser.parse(words)


def build_parser() -> Parser:
    parser = Parser("yolojax detector", __doc__)
    add = parser.add_argument
    add("command", metavar="|".join(_NEEDED))
    for name in ("data", "cfg", "weights", "source"):
        add(name, nargs="?", metavar=name.upper())
    for flag in (
        "-map",
        "-clear",
        "-show_imgs",
        "-ext_output",
        "-save_labels",
        "-letter_box",
        "-dontdraw_bbox",
        "-nogpu",
    ):
        add(flag, action="store_true")
    add("-thresh", type=FRACTION, default=0.25, metavar="X")
    add("-nms", type=arguments.number(float, 0.01, 1), metavar="X")
    add("-skipclasses", type=_classes, default=[], metavar="2,5-8")
    add("-saveweights", type=arguments.number(int, 0), metavar="N")
    add("-log", type=_log, metavar="FILE")
    add("-iou_thresh", type=FRACTION, default=0.5, metavar="X")
    add("-points", type=arguments.recall_points, default=0, metavar="N")
    add("-mAP_epochs", type=arguments.number(int, 0), default=4, metavar="N")
    add("-num_of_clusters", type=anchors.ANCHOR_COUNT, default=5, metavar="N")
    add("-width", type=COUNT, metavar="PIXELS")
    add("-height", type=COUNT, metavar="PIXELS")
    add("-i", "-gpus", type=_gpus, metavar="0,1")
    add("-c", type=arguments.number(int, 0, 2**31 - 1), default=0, metavar="CAMERA")
    add("-time_limit_sec", type=arguments.number(int, 0), metavar="N")
    add("-mjpeg_port", type=_port, metavar="PORT")
    add("-out", metavar="FILE")
    add("-prefix", metavar="PATH")
    add("-out_filename", type=arguments.output(kinds.VIDEO), metavar="VIDEO")
    add("-json_file_output", type=arguments.output(kinds.DETECTIONS), metavar="FILE")
    for flag in _INERT_SWITCHES:
        add(flag, action="store_true", help="accepted; changes nothing")
    for flag in (*_INERT_VALUES, *_SERVERS):
        add(flag, metavar="X", help="accepted; changes nothing")
    add("--seed", type=arguments.SEED, metavar="N", help="as in `yolojax train`")
    add("--resume", action="store_true", help="as in `yolojax train`")
    add("--backup", metavar="DIR", help="as in `yolojax train`")
    arguments.add_recipe(parser)
    arguments.add_adapt(parser)
    arguments.add_weights_names(parser)
    arguments.add_overrides(parser)
    arguments.add_tolerance(parser)
    compute_flags.add_compute(parser, trains=True)
    compute_flags.add_cluster(parser)
    return parser


def run(argv: Sequence[str], console: Console) -> int:
    parser = build_parser()
    args = _parse(parser, argv)
    args.command = {"calcanchors": "calc_anchors"}.get(args.command, args.command)
    if args.command not in _NEEDED:
        parser.error(
            f"unknown command {args.command}; {did_you_mean(args.command, _NEEDED) or 'see --help'}"
        )
    needed = ("data", "cfg", "weights")[: _NEEDED[args.command]]
    if not all(vars(args)[name] for name in needed):
        parser.error(f"the form is: detector {args.command} {' '.join(needed).upper()}")
    if args.command == "calc_anchors" and not (args.width and args.height):
        parser.error("calc_anchors needs -width and -height")
    sources = _prepare(args, console)
    settings = MapSettings(args.iou_thresh, args.thresh, args.points)
    match args.command:
        case "train":
            compute = compute_flags.compute_from(args, compute_flags.cluster_from(args, parser))
            _train(args, sources, replace(settings, points=0), compute, console)
        case "map":
            evaluation.evaluate(sources, settings, compute_flags.compute_from(args), console)
        case "calc_anchors":
            _calc_anchors(args, Inputs(replace(sources, cfg=None), console), console)
        case "test":
            return detector_runs.test(args, Inputs(sources, console), console)
        case "valid":
            return detector_runs.valid(args, Inputs(sources, console), console)
        case "demo":
            return detector_runs.demo(args, Inputs(sources, console), console)
    return 0


def run_positional_detect(argv: Sequence[str], console: Console) -> int:
    """`detect CFG WEIGHTS IMAGE`, which names COCO's classes and has its own threshold."""
    parser = build_parser()
    parser.prog = "yolojax detect"
    parser.epilog = "For more, use: yolojax detect SOURCE... --cfg CFG --weights WEIGHTS"
    parser.set_defaults(thresh=0.24)
    args = _parse(parser, ["test", "cfg/coco.data", *argv])
    if not (args.weights and args.cfg.lower().endswith(".cfg")):
        parser.error("the form is: detect CFG WEIGHTS IMAGE")
    sources = _prepare(args, console)
    inputs = Inputs(sources if os.path.isfile(args.data) else replace(sources, data=None), console)
    if are_numbered(inputs.names) and inputs.classes == len(coco.NAMES):
        inputs.names = list(coco.NAMES)
    return detector_runs.test(args, inputs, console)


def _prepare(args: argparse.Namespace, console: Console) -> Sources:
    if args.log:
        console.copy_to(args.log)
    for flag in ("-nms", "-skipclasses") if args.command in ("train", "map") else ():
        if vars(args)[flag[1:]]:
            problem = "only detection uses it, and mAP is measured as usual"
            console.warn(Diagnostic(Location(flag), problem, severity="warning"))
    if args.nogpu or args.i == ():
        os.environ["JAX_PLATFORMS"] = "cpu"
    else:
        args.devices = args.devices or args.i
    for flag in _SERVERS if args.command == "train" else (*_SERVERS, "-mjpeg_port"):
        if vars(args)[flag[1:]]:
            console.warn(
                Diagnostic(Location(flag), "nothing is served or sent", severity="warning")
            )
    if args.out and args.command == "test":
        prepare_output(Path(args.out), kinds.DETECTIONS)
    if args.letter_box and args.command in ("test", "demo"):
        args.set.append("net.letter_box=1")
    return arguments.sources_from(args)


def _train(
    args: argparse.Namespace,
    sources: Sources,
    settings: MapSettings,
    compute: Compute,
    console: Console,
) -> None:
    stem = Path(args.cfg).name.partition(".")[0] or Path(args.cfg).stem
    options = TrainingOptions(
        sources=sources,
        compute=compute,
        backup=args.backup,
        stem=stem,
        seed=args.seed,
        number_every=args.saveweights,
        clear=args.clear,
        resume=args.resume,
        map=args.map,
        map_epochs=args.mAP_epochs,
        map_settings=settings,
        serve=args.mjpeg_port,
        show_images=args.show_imgs,
        chart_copies=(Path("chart.png"), Path(f"chart_{stem}.png")),
    )
    train.start(options, console)


def _calc_anchors(args: argparse.Namespace, inputs: Inputs, console: Console) -> None:
    dataset = inputs.dataset("train", training=True)
    inputs.conclude()
    assert dataset
    sizes = box_sizes(dataset, Resolution((args.height, args.width)), letter_box=False)
    found = anchors.fitted(sizes, args.num_of_clusters, args.seed or 0, dataset.source)
    # A width this small is a count of grid cells, for [region].
    pair, found = (
        ("{:3.0f},{:3.0f}", found.clip(1)) if args.width > 32 else ("{:2.4f},{:2.4f}", found)
    )
    listed = ", ".join(pair.format(*anchor) for anchor in found)
    counts = np.bincount(dataset.labels(), minlength=inputs.classes or 0)
    counters = "counters_per_class = " + ", ".join(map(str, counts))
    write_text(Path("anchors.txt"), listed, kinds.PLAIN)
    write_text(Path("counters_per_class.txt"), counters, kinds.PLAIN)
    console.say(
        f"\n num_of_clusters = {args.num_of_clusters}, width = {args.width},"
        f" height = {args.height} "
    )
    console.say(f" read labels from {len(dataset)} images \n\n{counters}")
    console.say(f"\n avg IoU = {100 * average_iou(sizes, found):2.2f} % ")
    console.say(f"\nSaving anchors to the file: anchors.txt \nanchors = {listed}")
