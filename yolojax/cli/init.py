"""Turn a labelled data set into Darknet's files and a fitted cfg, ready to train."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from yolojax.cfg.build import Cfg
from yolojax.cfg.sections import render
from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.data import tailoring
from yolojax.data.anchor_checks import check_anchors
from yolojax.data.dataset import Dataset, Tolerance
from yolojax.diagnostics import InputError, Problems
from yolojax.extras import command_line
from yolojax.importing.archives import is_zip, unpacked
from yolojax.importing.collection import Collection
from yolojax.importing.formats import FORMATS
from yolojax.importing.reading import ImportOptions, adapted_cfg, check_split, read_source
from yolojax.importing.writing import SPLITS, ProjectFiles
from yolojax.project.published import backbone_for
from yolojax.runtime.signals import interruptible


def build_parser() -> Parser:
    parser = Parser("yolojax init", __doc__)
    add = parser.add_argument
    add(
        "source",
        metavar="SOURCE",
        help="a folder or .zip of labelled images, or its .json, .xml, .csv, .yaml or .data",
    )
    add("--out", required=True, metavar="DIR", help="the folder to write")
    add("--cfg", default="yolov4-tiny.cfg", metavar="FILE", help="the cfg to fit (yolov4-tiny.cfg)")
    arguments.add_overrides(parser)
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
    args = build_parser().parse(argv)
    files = ProjectFiles(Path(os.path.abspath(args.out)), f"{Path(args.cfg).stem}.cfg")
    if not is_zip(args.source):
        files.check_place(args.source, args.overwrite)
        _import(args, files, console)
        return
    files.check_inputs([archive := args.source])
    with interruptible(), unpacked(archive, files.folder, console) as args.source:
        console.shown_as[args.source], args.copy_images = archive, True
        try:
            files.check_place(args.source, args.overwrite)
            _import(args, files, console)
        except InputError as error:
            error.args = (console.as_shown(str(error)),)
            raise


def _import(args: argparse.Namespace, files: ProjectFiles, console: Console) -> None:
    collection, cfg, sets = _read(args, console)
    read = (path for item in collection.items for path in (item.image, item.where.file))
    files.check_inputs([args.source, cfg.path, *read, *filter(None, [args.names])])
    if args.keep_anchors:
        check_anchors(cfg, sets["train"], collection.problems)
    for warning in collection.problems.diagnostics:
        console.warn(warning)
    draft = cfg.draft()
    tailoring.fit_box_limit(cfg, draft, sets["train"])
    if not args.keep_anchors:
        collection.notes.append(tailoring.fit_anchors(cfg, draft, sets["train"], args.seed))
    files.write(collection, render(draft), args.copy_images, console)

    for note in collection.notes:
        console.note(note)
    for split, dataset in sets.items():
        console.note(dataset.describe(split, collection.names))
    console.note(
        f"Wrote {files.folder}, with classes={len(collection.names)}"
        f" and max_batches={cfg.network.schedule.max_batches}. To train:"
    )
    console.say(_command(files, cfg, collection.tolerance, scored="valid" in sets))


def _read(args: argparse.Namespace, console: Console) -> tuple[Collection, Cfg, dict[str, Dataset]]:
    """Raises one `InputError` with every problem in the data set and the cfg."""
    given = {
        each.name: vars(args)[each.name] for each in fields(ImportOptions) if each.name in args
    }
    options = ImportOptions(**given, tolerance=arguments.sources_from(args).tolerance)
    problems, collection, cfg = Problems(), None, None
    with problems.collecting():
        collection = read_source(options, problems, console)
    counts = (len(collection.names), len(collection.part("train"))) if collection else (0, 0)
    with problems.collecting():
        cfg = adapted_cfg(args.cfg, args.set, *counts, problems)
    size, sets = cfg.network.batching.size if cfg else None, {}
    for split in SPLITS:
        if collection and (split == "train" or collection.part(split)):
            sets[split] = check_split(collection, split, size)
    problems.raise_if_failed()
    assert collection and cfg
    return collection, cfg, sets


def _command(files: ProjectFiles, cfg: Cfg, tolerance: Tolerance, *, scored: bool) -> str:
    words = ["yolojax", "train", "--cfg", str(files.cfg), "--data", str(files.data)]
    if backbone := backbone_for(cfg.network):
        words += ["--weights", backbone]
    words += ["--map"] * scored + ["--ignore-exif"] * (not tolerance.exif)
    if tolerance.bad != Tolerance.bad:
        words += ["--max-bad", f"{tolerance.bad:g}"]
    return command_line(words)
