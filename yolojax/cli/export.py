"""Write a network as ONNX or ncnn. With no files named, exports the latest run started here."""

from collections.abc import Sequence

from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.workflows.arguments import sources_from
from yolojax.workflows.export import export, export_options


def build_parser() -> Parser:
    parser = Parser("yolojax export", __doc__)
    arguments.add_files(parser)
    parser.option("--names", "FILE", "the class names, if there is no --data")
    parser.option("--out", "FILE", "the model (the weights' name, with .onnx)")
    parser.add_argument(
        "--format", choices=("onnx", "ncnn"), help="ncnn is for phones and boards (onnx)"
    )
    text = "put the threshold and NMS into the graph, with this overlap (0.45)"
    parser.option("--nms", "X", text, nargs="?", const=True)
    parser.option("--thresh", "X", "for --nms: the lowest score to keep (0.25)")
    parser.option(
        "--max-detections",
        "N",
        "for --nms: the rows of its outputs (300, or more for crowded data)",
    )
    parser.switch("--dynamic", "take any input size that the stride allows")
    parser.switch("--raw-heads", "give each head's input, and leave decoding out")
    parser.switch("--half", "store and compute the layers in float16")
    parser.switch("--int8", "quantise to 8 bits, calibrated on the training images")
    parser.option("--calibration-images", "N", "for --int8: how many to use (100)")
    arguments.add_overrides(parser)
    arguments.add_tiling(parser)
    arguments.add_adapt(parser)
    arguments.add_tolerance(parser)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    given = vars(build_parser().parse(argv))
    export(sources_from(given), given["out"], export_options(given), console)
