"""Train a Darknet cfg on a data set."""

from collections.abc import Sequence

from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.workflows.train import train, training_options


def build_parser() -> Parser:
    parser = Parser(
        "yolojax train", __doc__, epilog="Darknet's form is: yolojax detector train DATA CFG"
    )
    arguments.add_sources(parser, required=("cfg", "data"))
    arguments.add_recipe(parser, "the cfg's, or darknet")
    arguments.add_size_and_epochs(parser)
    parser.option("--minutes", "M", "fit the whole schedule into this time, compiling included")
    parser.add_argument(
        "--map", "--topk", action="store_true", help="score the validation list during training"
    )
    parser.option("--map-every", "N", "score every N iterations; implies --map")
    parser.option(
        "--patience", "N", "stop after N evaluations without a higher score; implies --map"
    )
    parser.switch("--tensorboard", "write the metrics for TensorBoard too")
    parser.option(
        "--serve",
        "[HOST:]PORT",
        "show the chart in a browser, on 127.0.0.1 unless HOST is given",
        type=arguments.address,
    )
    parser.option("--save-every", "N", "save _last and the checkpoint every N iterations (100)")
    parser.option("--backup", "DIR", "output folder, instead of the .data file's")
    parser.option("--seed", "N", "fixes every random choice (0)")
    parser.switch("--clear", "start at iteration 0, whatever --weights has seen")
    parser.switch("--resume", "continue from the checkpoint, if there is one")
    parser.option(
        "--subdivisions",
        "N|auto",
        "auto raises the cfg's value until the run fits in memory",
        type=arguments.count_or_auto,
    )
    parser.option(
        "--memory-limit", "GIB", "the memory that the run may use, instead of all that is free"
    )
    parser.option(
        "--cache", "GIB", "memory for decoded images (a quarter of what is free, up to 4)"
    )
    parser.switch("--show-images", "save the first augmented batches with their boxes")
    arguments.add_compute(parser, trains=True)
    arguments.add_cluster(parser)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    parser = build_parser()
    args = parser.parse(argv)
    args.cluster = arguments.cluster_from(args, parser)
    train(training_options(vars(args)), console)
