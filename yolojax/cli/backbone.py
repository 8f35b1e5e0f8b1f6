"""Train a detector's first layers as a classifier, and save them as its backbone."""

from collections.abc import Sequence

from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.workflows.backbone import backbone


def build_parser() -> Parser:
    parser = Parser("yolojax backbone", __doc__)
    parser.add_argument(
        "source", nargs="+", metavar="SOURCE", help="a folder or .zip with a folder for each class"
    )
    parser.option("--cfg", "FILE", "the detector's cfg, or a bundled one's name", required=True)
    parser.option("--out", "DIR", "the folder to write", required=True)
    parser.option("--layers", "N", "how many to train (all before the first head)")
    parser.switch("--resume", "continue from the checkpoint, if there is one")
    parser.switch("--overwrite", "replace the files of an earlier run in DIR")
    parser.option("--seed", "N", "fixes every random choice (0)")
    arguments.add_recipe(parser, "tuned")
    arguments.add_overrides(parser)
    arguments.add_tolerance(parser)
    arguments.add_compute(parser, trains=True)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    backbone(vars(build_parser().parse(argv)), console)
