"""Turn a labelled data set into Darknet's files and a fitted cfg, ready to train."""

from collections.abc import Sequence

from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.importers.formats import FORMATS
from yolojax.workflows.init import InitOptions, init_project


def build_parser() -> Parser:
    parser = Parser("yolojax init", __doc__)
    parser.add_argument(
        "source",
        nargs="+",
        metavar="SOURCE",
        help="a folder or .zip of a data set, or its .json, .xml, .csv, .yaml or .data",
    )
    parser.option("--out", "DIR", "the folder to write", required=True)
    parser.switch("--add", "extend the project in DIR, keeping its ids and split")
    parser.option(
        "--cfg",
        "FILE",
        "the cfg to fit (yolov4-tiny.cfg, small-classifier.cfg, or the project's under --add)",
    )
    arguments.add_recipe(parser, "tuned, if the cfg allows")
    arguments.add_size_and_epochs(parser)
    arguments.add_overrides(parser)
    arguments.add_tiling(parser)
    parser.option("--images", "DIR", "the images' folder, if it is not within SOURCE")
    parser.option("--names", "FILE", "the class names, one per line, in the order wanted")
    parser.add_argument(
        "--format", choices=FORMATS, help="which labels to read, if SOURCE holds several kinds"
    )
    parser.option(
        "--valid-percent",
        "PERCENT",
        "the images to hold out, if the data set has no split (20)",
        default=20.0,
    )
    parser.option("--seed", "N", "fixes the split (0)", default=0)
    parser.switch("--keep-anchors", "leave the cfg's anchors as they are")
    parser.switch("--keep-difficult", "use difficult and crowd boxes like any other")
    parser.switch("--backgrounds", "images with no label file show no object")
    parser.switch("--fully-labelled", "every image was labelled for the classes of every source")
    parser.add_argument(
        "--sizes-from",
        choices=("images", "labels"),
        help="the size that boxes are measured against, where the two disagree",
    )
    parser.switch("--copy-images", "copy the images, instead of linking to them")
    parser.switch("--overwrite", "replace the files of an earlier init in DIR")
    arguments.add_tolerance(parser)
    for flag in ("--minutes", "--weights", "--map"):
        parser.hints[flag] = f"give {flag} to yolojax train, whose command init prints"
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    project = init_project(InitOptions.of(vars(build_parser().parse(argv))), console)
    console.note("To train:")
    console.say(project.command)
