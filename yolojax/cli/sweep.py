"""Train many settings of a cfg in one process, and rank them."""

import argparse
from collections.abc import Sequence

from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.sweeps.search import METRICS
from yolojax.workflows.sweep import sweep


def build_parser() -> Parser:
    parser = Parser("yolojax sweep", __doc__)
    parser.option("--cfg", "FILE", "a cfg; repeat it to compare", action="append", default=[])
    parser.option("--data", "FILE", "a Darknet .data file", required=True)
    parser.option("--weights", "FILE", "the .weights file that every trial starts from")
    arguments.add_weights_names(parser)
    parser.option("--out", "DIR", "the sweep's folder, which workers can share", required=True)
    _add_search(parser)
    arguments.add_overrides(parser)
    arguments.add_tiling(parser)
    arguments.add_adapt(parser)
    arguments.add_recipe(parser)
    parser.option("--seed", "N", "the first seed (0)", default=0)
    parser.option("--map-every", "N", "score every N iterations")
    parser.switch("--clear", "start at iteration 0, whatever --weights has seen")
    parser.option("--storage", "URL", "a database for Optuna, instead of a file in DIR")
    parser.switch("--take-over", "redo trials left unfinished in other folders")
    arguments.add_tolerance(parser)
    arguments.add_compute(parser, trains=True)
    return parser


def _add_search(parser: Parser) -> None:
    parser.option(
        "--grid",
        "KEY=A,B",
        "values to try, such as net.steps=[320,360],[200,300] or net.width+net.height=320,416",
        action="append",
        default=[],
    )
    parser.option("--search", "FILE", "a TOML file of choices, ranges and a budget")
    parser.option("--seeds", "N", "trials per setting (1)")
    parser.option("--trials", "N", "the most settings to try")
    parser.option("--minutes", "X", "the training time to spend")
    parser.add_argument(
        "--metric", choices=METRICS, help="what to rank by (map, or a classifier's top1)"
    )
    parser.add_argument(
        "--prune", action=argparse.BooleanOptionalAction, help="stop weak trials early"
    )


def run(argv: Sequence[str], console: Console) -> None:
    sweep(
        vars(build_parser().parse(argv)), console
    )  # with no cluster, each of SLURM's tasks is a worker
