"""Score weights by Darknet's mAP, or by accuracy. With no files named, scores the latest run."""

from collections.abc import Sequence

from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.workflows.evaluate import EvalOptions, evaluate


def build_parser() -> Parser:
    parser = Parser("yolojax eval", __doc__)
    arguments.add_sources(parser)
    parser.add_argument(
        "--map", "--topk", action="store_true", help="compute the score, which is also the default"
    )
    arguments.add_top(parser)
    parser.option(
        "--points", "N", "recall points: 11, 101, or 0 for the area under the curve (0)", default=0
    )
    arguments.add_split(parser)
    arguments.add_iou_thresh(parser)
    parser.option(
        "--thresh",
        "X",
        "score above which precision, recall and F1 count a detection (0.25)",
        default=0.25,
    )
    parser.option("--json", "FILE", "write the figures there too")
    parser.switch("--coco", "add COCO's AP, which is another measure than mAP")
    parser.option("--report", "FILE", "write a web page of curves and mistakes")
    parser.option(
        "--review", "FILE", "write a CSV of the labels that are likely to be wrong or missing"
    )
    arguments.add_compute(parser)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    evaluate(EvalOptions.of(vars(build_parser().parse(argv))), console)
