"""Write a network as ONNX. With no files named, exports the latest run started here."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.diagnostics import Location
from yolojax.extras import require
from yolojax.formats import kinds
from yolojax.formats.class_names import are_numbered
from yolojax.formats.outputs import prepare_output
from yolojax.project.inputs import Inputs
from yolojax.project.latest_run import data_of_run, from_latest_run


def build_parser() -> Parser:
    parser = Parser("yolojax export", __doc__)
    arguments.add_files(parser)
    add = parser.add_argument
    add("--names", metavar="FILE", help="the class names, if there is no --data")
    add("--out", type=Path, metavar="FILE", help="the model (the weights' name, with .onnx)")
    arguments.add_overrides(parser)
    arguments.add_tiling(parser)
    arguments.add_adapt(parser)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    args = build_parser().parse(argv)
    require("onnx", "yolojax export")
    sources = arguments.sources_from(args)
    if not (sources.cfg and sources.weights):
        sources = from_latest_run(sources, console)
        console.note(f"Exporting {sources.weights} with {sources.cfg}")
    elif not (sources.data or sources.names):
        sources = replace(sources, data=data_of_run(sources.weights))
    inputs = Inputs(sources, console)
    if inputs.cfg and are_numbered(inputs.names):
        problem = "the model's class names will be numbers"
        inputs.problems.warn(Location(inputs.cfg.path), problem, "pass --data or --names")
    network, weights = inputs.for_detection()
    out = args.out or Path(f"{Path(str(sources.weights)).stem}.onnx")
    prepare_output(out, kinds.ONNX)
    from yolojax.exporting.model import write_onnx

    write_onnx(out, network, weights.arrays, inputs.names)
    height, width = network.batching.size
    fitting = "letterboxed" if network.augmentation.letter_box else "stretched"
    fitting = "resized and cropped" if network.graph.classifies else fitting
    taken = f"tiles of {network.tiling.tile}" if network.tiling.size else "images"
    console.note(f"Saved {out}, which takes {taken} {fitting} to {width}x{height}")
