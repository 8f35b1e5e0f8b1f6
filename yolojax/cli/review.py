"""Mend labels in a browser: the suspect ones, a model's, and those that lack a class."""

from collections.abc import Sequence

from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.workflows.arguments import compute_from, sources_from
from yolojax.workflows.review import review


def build_parser() -> Parser:
    parser = Parser("yolojax review", __doc__)
    arguments.add_sources(parser)
    parser.option("--port", "N", "the port on this machine (any free one)", default=0)
    arguments.add_compute(parser)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    given = vars(build_parser().parse(argv))
    review(sources_from(given), compute_from(given), given["port"], console)
