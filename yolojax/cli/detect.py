"""Detect or classify in images, folders or videos. With no files named, uses the latest run."""

import contextlib
from collections.abc import Sequence
from typing import get_args

from yolojax.cli import arguments, detector
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.display.draw import Captions
from yolojax.inference.detections import darknet_lines
from yolojax.media.live import is_live
from yolojax.onnx.metadata import is_export
from yolojax.signals import interruptible
from yolojax.workflows.arguments import compute_from, options_from, sources_from
from yolojax.workflows.detect import DetectOptions, detect, load_detector


def build_parser() -> Parser:
    parser = Parser(
        "yolojax detect", __doc__, epilog="Darknet's `detect CFG WEIGHTS IMAGE` works too."
    )
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="SOURCE",
        help="an image, a folder, a .txt list, a video, a camera's number or a stream's address",
    )
    arguments.add_files(parser)
    parser.option("--names", "FILE", "the class names, if there is no --data")
    text = "lowest score to report (0.25, or none for a classifier)"
    parser.option("--thresh", "X", text)
    arguments.add_top(parser)
    parser.option("--nms", "X", "overlap above which the weaker box goes (0.45)")
    parser.option(
        "--out", "DIR", "folder for drawn pictures and videos (detections)", default="detections"
    )
    parser.add_argument(
        "--video-format",
        choices=("mp4", "webm", "avi"),
        default="mp4",
        help="mp4 and webm play in a browser (mp4)",
    )
    text = "report only these classes, by name or number; repeatable"
    parser.option("--classes", "A,B", text, action="append")
    text = "of a video, use only every Nth frame (1)"
    parser.option("--frame-stride", "N", text, default=1)
    text = "name and score, the name alone, or nothing (full)"
    parser.add_argument("--captions", choices=get_args(Captions), default="full", help=text)
    text = "of the boxes (it follows the picture's size)"
    parser.option("--line-width", "PIXELS", text)
    parser.switch("--save-crops", "save each object as crops/CLASS/NAME.jpg in --out")
    parser.switch("--no-draw", "write no pictures or videos")
    parser.option("--json", "FILE", "write the detections in Darknet's JSON form")
    parser.switch("--save-labels", "write a label file for each image that has none")
    parser.switch(
        "--overwrite-labels",
        "write label files in place of existing ones too, which are kept as .bak",
    )
    parser.switch("--track", "give each object in a video an id")
    parser.option("--tracks", "FILE", "write the tracks as MOTChallenge rows")
    text = "count the objects that cross this line, in pixels; repeatable"
    parser.option("--line", "X1,Y1,X2,Y2", text, action="append")
    parser.option("--counts", "FILE", "write a CSV with a row for each crossing")
    parser.switch("--ignore-exif", "do not apply EXIF rotation")
    arguments.add_overrides(parser)
    arguments.add_tiling(parser)
    arguments.add_adapt(parser)
    arguments.add_compute(parser, loads=False)
    return parser


def run(argv: Sequence[str], console: Console) -> int:
    if "--cfg" not in argv and any(
        word.lower().endswith(".cfg") and word[0] != "-" for word in argv
    ):
        return detector.run_positional_detect(argv, console)
    parser = build_parser()
    given = vars(parser.parse(argv))
    for model_file in filter(is_export, given["inputs"]):
        parser.error(f"name the model with --weights {model_file}")
    model, exif = load_detector(sources_from(given), compute_from(given), console)
    options = options_from(DetectOptions, given, ignore_exif=not exif, top=model.files.top)
    unreadable: list[str] = []
    results = detect(model, model.files.network, given["inputs"], options, console, unreadable)
    # Ctrl-C is the only end that a camera has.
    endings = [KeyboardInterrupt] if is_live(given["inputs"][-1]) else []
    with interruptible(), contextlib.suppress(*endings), contextlib.closing(results):
        for found in results:
            if found.frame is None:
                console.say("\n".join([f"{found.path}:", *darknet_lines(found)]))
    return 1 if unreadable else 0
