"""Turn a labelled data set into Darknet's files and a fitted cfg, ready to train."""

from collections.abc import Sequence
from dataclasses import fields

from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.importing.formats import FORMATS
from yolojax.importing.making import DEFAULT_CFG, DEFAULT_CLASSIFIER, InitOptions, make_project
from yolojax.importing.reading import ImportOptions


def build_parser() -> Parser:
    parser = Parser("yolojax init", __doc__)
    add = parser.add_argument
    add(
        "source",
        nargs="+",
        metavar="SOURCE",
        help="a folder or .zip of a data set, or its .json, .xml, .csv, .yaml or .data",
    )
    add("--out", required=True, metavar="DIR", help="the folder to write")
    add("--add", action="store_true", help="extend the project in DIR, keeping its ids and split")
    add(
        "--cfg",
        metavar="FILE",
        help=f"the cfg to fit ({DEFAULT_CFG}, {DEFAULT_CLASSIFIER}, or the project's under --add)",
    )
    arguments.add_overrides(parser)
    arguments.add_tiling(parser)
    add("--images", metavar="DIR", help="the images' folder, if it is not within SOURCE")
    add("--names", metavar="FILE", help="the class names, one per line, in the order wanted")
    add("--format", choices=FORMATS, help="which labels to read, if SOURCE holds several kinds")
    add(
        "--valid-percent",
        type=arguments.number(float, 0, 90),
        default=20.0,
        metavar="PERCENT",
        help="the images to hold out, if the data set has no split (20)",
    )
    add("--seed", type=arguments.SEED, default=0, metavar="N", help="fixes split and anchors (0)")
    add("--keep-anchors", action="store_true", help="leave the cfg's anchors as they are")
    add(
        "--keep-difficult", action="store_true", help="use difficult and crowd boxes like any other"
    )
    add(
        "--sizes-from",
        choices=("images", "labels"),
        help="the size that boxes are measured against, where the two disagree",
    )
    add("--copy-images", action="store_true", help="copy the images, instead of linking to them")
    add("--overwrite", action="store_true", help="replace the files of an earlier init in DIR")
    arguments.add_tolerance(parser)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    args = (parser := build_parser()).parse(argv)
    if args.add and args.overwrite:
        parser.error("--add keeps what is there, and --overwrite replaces it: choose one")
    given, sources = vars(args), arguments.sources_from(args)
    shared = {each.name: given[each.name] for each in fields(ImportOptions) if each.name in given}
    options = InitOptions(
        reading=ImportOptions(**shared, sources=args.source, tolerance=sources.tolerance),
        out=args.out,
        cfg=args.cfg,
        overrides=sources.overrides,
        add=args.add,
        overwrite=args.overwrite,
        copy_images=args.copy_images,
        keep_anchors=args.keep_anchors,
    )
    project = make_project(options, console)
    console.note("To train:")
    console.say(project.command)
