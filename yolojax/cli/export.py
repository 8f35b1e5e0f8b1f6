"""Write a network as ONNX. With no files named, exports the latest run started here."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

from yolojax.cli import arguments
from yolojax.cli.arguments import COUNT, FRACTION, Parser
from yolojax.cli.console import Console
from yolojax.exporting.options import MOST_DETECTIONS, NEEDS, ExportOptions
from yolojax.inference.shipping import cost_line, export
from yolojax.project.latest_run import data_of_run, from_latest_run


def build_parser() -> Parser:
    parser = Parser("yolojax export", __doc__)
    arguments.add_files(parser)
    add = parser.add_argument
    add("--names", metavar="FILE", help="the class names, if there is no --data")
    add("--out", type=Path, metavar="FILE", help="the model (the weights' name, with .onnx)")
    add(
        "--nms",
        dest="iou_thresh",
        nargs="?",
        type=arguments.number(float, 0.01, 1),
        const=ExportOptions.iou_thresh,
        metavar="X",
        help="put the threshold and NMS into the graph, with this overlap (0.45)",
    )
    add("--thresh", type=FRACTION, metavar="X", help="for --nms: the lowest score to keep (0.25)")
    most, text = (
        arguments.number(int, 1, MOST_DETECTIONS),
        "for --nms: the rows of its outputs (300)",
    )
    add("--max-detections", type=most, metavar="N", help=text)
    add("--dynamic", action="store_true", help="take any input size that the stride allows")
    add("--raw-heads", action="store_true", help="give each head's input, and leave decoding out")
    add("--half", action="store_true", help="store and compute the layers in float16")
    add("--int8", action="store_true", help="quantise to 8 bits, calibrated on the training images")
    add("--calibration-images", type=COUNT, metavar="N", help="for --int8: how many to use (100)")
    arguments.add_overrides(parser)
    arguments.add_tiling(parser)
    arguments.add_adapt(parser)
    arguments.add_tolerance(parser)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    args = (parser := build_parser()).parse(argv)
    args.nms = args.iou_thresh is not None
    given = {
        f.name: value for f in fields(ExportOptions) if (value := vars(args)[f.name]) is not None
    }
    for name, needed in NEEDS.items():
        if name in given and not given[needed]:
            parser.error(f"--{name.replace('_', '-')} needs --{needed}")
    sources = arguments.sources_from(args)
    if not (sources.cfg and sources.weights):
        sources = from_latest_run(sources, console, wants_images=False)
        console.note(f"Exporting {sources.weights} with {sources.cfg}")
    elif not (sources.data or sources.names):
        sources = replace(sources, data=data_of_run(sources.weights))
    if (made := export(sources, args.out, ExportOptions(**given), console)).score:
        console.say(cost_line(made))
