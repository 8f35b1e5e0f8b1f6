"""Time models and exports on this machine, and score them if there is data."""

from collections.abc import Sequence

from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.workflows.arguments import compute_from, sources_from
from yolojax.workflows.bench import bench


def build_parser() -> Parser:
    parser = Parser("yolojax bench", __doc__)
    text = "a .weights file, a run's folder, an export or a published name"
    parser.add_argument("models", nargs="+", metavar="MODEL", help=text)
    parser.option(
        "--data", "FILE", "the images to score on (those of the latest run, if it is named)"
    )
    parser.option("--cfg", "FILE", "for weights whose run did not save one")
    parser.option("--sizes", "224,320", "input sizes, each of which gets a row; WxH works too")
    parser.option("--threads", "N", "the cores to use (all)")
    arguments.add_weights_names(parser)
    arguments.add_overrides(parser)
    arguments.add_tolerance(parser)
    arguments.add_compute(parser, loads=False)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    given = vars(build_parser().parse(argv))
    sources, compute = sources_from(given), compute_from(given)
    bench(given["models"], sources, given["sizes"], given["threads"], compute, console)
