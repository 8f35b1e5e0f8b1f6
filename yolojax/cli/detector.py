"""Darknet's own command line, translated onto ours. No window ever opens."""

import argparse
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolojax.cli import anchors, arguments, darknet_flags, detector_runs
from yolojax.cli.arguments import COUNT, FRACTION, Parser
from yolojax.cli.console import Console
from yolojax.dataset.anchors import average_iou, box_sizes
from yolojax.diagnostics import Diagnostic, Location
from yolojax.formats import coco, kinds
from yolojax.formats.classes import are_numbered
from yolojax.formats.outputs import prepare_output, write_text
from yolojax.metrics.darknet_map import MapSettings
from yolojax.project.sources import Sources
from yolojax.spec.tiling import Resolution
from yolojax.tasks import DETECTION
from yolojax.workflows.arguments import compute_from, sources_from
from yolojax.workflows.detect import load_detector
from yolojax.workflows.evaluate import EvalOptions, evaluate
from yolojax.workflows.train import train

# How many of DATA, CFG and WEIGHTS each command needs.
_NEEDED = {"train": 2, "map": 3, "test": 3, "valid": 3, "calc_anchors": 1, "demo": 3}
_INERT_SWITCHES = ("-show", "-fuse", "-dontfuse", "-heatmaps", "-random")
_INERT_VALUES = ("-hier", "-s", "-avgframes")
_SERVERS = ("-json_port", "-http_post_host")


def _classes(text: str) -> list[range]:
    """Such as 2,5-8."""
    if not re.fullmatch(r"\d{1,9}(-\d{1,9})?(,\d{1,9}(-\d{1,9})?)*", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of classes, such as 2,5-8")
    ends = [list(map(int, part.split("-"))) for part in text.split(",")]
    return [range(min(pair), max(pair) + 1) for pair in ends]


def build_parser() -> Parser:
    parser = Parser("yolojax detector", __doc__)
    add = parser.add_argument
    darknet_flags.add_shared(parser, _NEEDED)
    for flag in ("-map", "-ext_output", "-save_labels", "-letter_box", "-dontdraw_bbox"):
        add(flag, action="store_true")
    add("-thresh", type=FRACTION, default=0.25, metavar="X")
    add("-nms", type=arguments.number(float, 0.01, 1), metavar="X")
    add("-skipclasses", type=_classes, default=[], metavar="2,5-8")
    add("-iou_thresh", type=FRACTION, default=0.5, metavar="X")
    add("-points", type=arguments.limited(int, "points"), default=0, metavar="N")
    add("-mAP_epochs", type=arguments.number(int, 0), default=4, metavar="N")
    add("-num_of_clusters", type=anchors.ANCHOR_COUNT, default=5, metavar="N")
    add("-width", type=COUNT, metavar="PIXELS")
    add("-height", type=COUNT, metavar="PIXELS")
    add("-c", type=arguments.number(int, 0, 2**31 - 1), default=0, metavar="CAMERA")
    add("-time_limit_sec", type=arguments.number(int, 0), metavar="N")
    add("-out", metavar="FILE")
    add("-prefix", metavar="PATH")
    add("-out_filename", type=arguments.output(kinds.VIDEO), metavar="VIDEO")
    add("-json_file_output", type=arguments.output(kinds.DETECTIONS), metavar="FILE")
    for flag in _INERT_SWITCHES:
        add(flag, action="store_true", help=darknet_flags.INERT)
    for flag in (*_INERT_VALUES, *_SERVERS):
        add(flag, metavar="X", help=darknet_flags.INERT)
    return parser


def run(argv: Sequence[str], console: Console) -> int:
    parser = build_parser()
    args = darknet_flags.parse(parser, argv)
    args.command = {"calcanchors": "calc_anchors"}.get(args.command, args.command)
    darknet_flags.check_command(parser, args, _NEEDED)
    if args.command == "calc_anchors" and not (args.width and args.height):
        parser.error("calc_anchors needs -width and -height")
    sources = _prepare(args, console)
    compute = compute_from(vars(args))
    match args.command:
        case "train":
            options = darknet_flags.darknet_options(args, parser, sources)
            settings = MapSettings(args.iou_thresh, args.thresh)
            train(replace(options, map_epochs=args.mAP_epochs, map_settings=settings), console)
        case "map":
            evaluate(replace(EvalOptions.of(vars(args)), sources=sources), console)
        case "calc_anchors":
            _calc_anchors(args, replace(sources, cfg=None), console)
        case "test":
            return detector_runs.test(args, load_detector(sources, compute, console)[0], console)
        case "valid":
            return detector_runs.valid(args, sources, console)
        case "demo":
            return detector_runs.demo(args, load_detector(sources, compute, console)[0], console)
    return 0


def run_positional_detect(argv: Sequence[str], console: Console) -> int:
    """`detect CFG WEIGHTS IMAGE`, which names COCO's classes and has its own threshold."""
    parser = build_parser()
    parser.prog = "yolojax detect"
    parser.epilog = "For more, use: yolojax detect SOURCE... --cfg CFG --weights WEIGHTS"
    parser.set_defaults(thresh=0.24)
    args = darknet_flags.parse(parser, ["test", "cfg/coco.data", *argv])
    if not (args.weights and args.cfg.lower().endswith(".cfg")):
        parser.error("the form is: detect CFG WEIGHTS IMAGE")
    sources = _prepare(args, console)
    sources = sources if os.path.isfile(args.data) else replace(sources, data=None)
    model, _ = load_detector(sources, compute_from(vars(args)), console)
    if are_numbered(model.files.names) and len(model.files.names) == len(coco.NAMES):
        model = replace(model, files=replace(model.files, names=list(coco.NAMES)))
    return detector_runs.test(args, model, console)


def _prepare(args: argparse.Namespace, console: Console) -> Sources:
    darknet_flags.prepare(args, console, _SERVERS)
    for flag in ("-nms", "-skipclasses") if args.command in ("train", "map") else ():
        if vars(args)[flag[1:]]:
            problem = "only detection uses it, and mAP is measured as usual"
            console.warn(Diagnostic(Location(flag), problem, severity="warning"))
    if args.out and args.command == "test":
        prepare_output(Path(args.out), kinds.DETECTIONS)
    if args.letter_box and args.command in ("test", "demo"):
        args.overrides.append("net.letter_box=1")
    return sources_from(vars(args), task=DETECTION)


def _calc_anchors(args: argparse.Namespace, sources: Sources, console: Console) -> None:
    dataset, _, classes = anchors.training_boxes(sources, console)
    sizes = box_sizes(dataset, Resolution((args.height, args.width)), letter_box=False)
    found = anchors.fitted(sizes, args.num_of_clusters, args.seed or 0, dataset.source)
    # A width this small is a count of grid cells, for [region].
    pair, found = (
        ("{:3.0f},{:3.0f}", found.clip(1)) if args.width > 32 else ("{:2.4f},{:2.4f}", found)
    )
    listed = ", ".join(pair.format(*anchor) for anchor in found)
    counts = np.bincount(dataset.labels(), minlength=classes)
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
