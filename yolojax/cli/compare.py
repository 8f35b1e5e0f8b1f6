"""Score two runs or weights on the same images, and say whether the second is better."""

from collections.abc import Sequence

from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.workflows.compare import compare


def build_parser() -> Parser:
    parser = Parser("yolojax compare", __doc__)
    parser.add_argument(
        "first", metavar="A", help="a .weights or .onnx file, a run's folder, or a published name"
    )
    parser.add_argument("second", metavar="B", help="another, such as the later one")
    parser.option("--data", "FILE", "a .data file, or a labelled folder or .zip (the latest run's)")
    twice = {"action": "append", "default": []}
    text = "the cfg, if the weights' run did not save one; once for both, or twice"
    parser.option("--cfg", "FILE", text, **twice)
    parser.option("--weights-names", "FILE", "the class names that they learned, likewise", **twice)
    arguments.add_split(parser)
    arguments.add_iou_thresh(parser)
    parser.option("--thresh", "X", "for the page's mistakes (each model's best)")
    parser.option("--report", "FILE", "the page (compare.html)", default="compare.html")
    parser.option("--json", "FILE", "write the figures there too")
    arguments.add_overrides(parser)
    arguments.add_tiling(parser)
    arguments.add_adapt(parser)
    arguments.add_tolerance(parser)
    arguments.add_compute(parser)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    compare(vars(build_parser().parse(argv)), console)
