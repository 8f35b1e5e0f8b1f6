"""Check a cfg, a data set or weights, and how they fit together, without training."""

from collections.abc import Sequence

from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.workflows.arguments import sources_from
from yolojax.workflows.check import check


def build_parser() -> Parser:
    parser = Parser("yolojax check", __doc__)
    arguments.add_sources(parser)
    parser.option("--json", "FILE", "write the counts and diagnostics there too")
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    given = vars(build_parser().parse(argv))
    check(sources_from(given), given["json"], console)
