"""Turn a labelled data set into Darknet's files and a fitted cfg, ready to train."""

import argparse
import contextlib
import itertools
import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from yolojax.cfg.build import Cfg, read_cfg
from yolojax.cfg.sections import render
from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.data import tailoring
from yolojax.data.anchor_checks import check_anchors
from yolojax.data.dataset import Dataset, Tolerance
from yolojax.data.small_objects import check_object_sizes
from yolojax.diagnostics import InputError, Problems
from yolojax.display.listener import Listener
from yolojax.extras import command_line
from yolojax.importing.archives import is_zip, unpacked
from yolojax.importing.collection import Collection
from yolojax.importing.formats import FORMATS
from yolojax.importing.project import cfg_of_project, check_is_project, read_project
from yolojax.importing.reading import ImportOptions, adapted_cfg, check_split, read_sources
from yolojax.importing.record import Record
from yolojax.importing.writing import SPLITS, ProjectFiles
from yolojax.project.published import backbone_for
from yolojax.project.run_files import RunFiles
from yolojax.recipes import RECIPES
from yolojax.runtime.signals import interruptible

DEFAULT_CFG = "yolov4-tiny.cfg"


def build_parser() -> Parser:
    parser = Parser("yolojax init", __doc__)
    add = parser.add_argument
    add(
        "source",
        nargs="+",
        metavar="SOURCE",
        help="a folder or .zip of labelled images, or its .json, .xml, .csv, .yaml or .data",
    )
    add("--out", required=True, metavar="DIR", help="the folder to write")
    add("--add", action="store_true", help="extend the project in DIR, keeping its ids and split")
    add(
        "--cfg",
        metavar="FILE",
        help=f"the cfg to fit ({DEFAULT_CFG}, or the project's under --add)",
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
    folder = Path(os.path.abspath(args.out))
    if args.add:
        check_is_project(folder)
        args.ignore_exif |= not Record.read(folder).exif
    args.cfg = args.cfg or (args.add and cfg_of_project(folder)) or DEFAULT_CFG
    files = ProjectFiles(folder, f"{Path(args.cfg).stem}.cfg")
    args.keeps_cfg = args.add and os.path.realpath(args.cfg) == os.path.realpath(files.cfg)
    files.check_inputs(archives := list(filter(is_zip, args.source)))
    with contextlib.ExitStack() as held:
        if archives:
            held.enter_context(interruptible())
        opened = {path: held.enter_context(unpacked(path, folder, console)) for path in archives}
        console.shown_as |= {inner: path for path, inner in opened.items()}
        args.sources = [opened.get(source, source) for source in args.source]
        args.copied = list(opened.values())
        try:
            for source in args.sources:
                files.check_place(source, args.overwrite or args.add)
            _import(args, files, console)
        except InputError as error:
            error.args = (console.as_shown(str(error)),)
            raise


def _import(args: argparse.Namespace, files: ProjectFiles, console: Console) -> None:
    problems = Problems()
    tolerance = arguments.sources_from(args).tolerance
    project = read_project(files.folder, tolerance, problems) if args.add else None
    own = {id(item) for item in project.items} if project else set()
    collection, cfg, sets = _read(args, project, problems, console)
    new = (item for item in collection.items if id(item) not in own)
    read = (path for item in new for path in (item.image, item.where.file))
    given = [*args.sources, *[cfg.path] * (not args.keeps_cfg)]
    files.check_inputs([*given, *read, *filter(None, [None if args.add else args.names])])
    args.keep_anchors |= args.keeps_cfg  # so that it still suits the weights of earlier runs
    if args.keep_anchors:
        check_anchors(cfg, sets["train"], collection.problems)
    draft = cfg.draft()
    tailoring.fit_box_limit(cfg, draft, sets["train"])
    if not args.keep_anchors:
        collection.notes.append(tailoring.fit_anchors(cfg, draft, sets["train"], args.seed))
    check_object_sizes(cfg.revised(draft).network, sets["train"], collection.problems)
    for warning in collection.problems.diagnostics:
        console.warn(warning)
    files.write(collection, render(draft), args.copy_images, console)

    for note in collection.notes:
        console.note(note)
    for split, dataset in sets.items():
        console.note(dataset.describe(split, collection.names))
    console.note(
        f"Wrote {files.folder}, with classes={len(collection.names)}"
        f" and max_batches={cfg.network.schedule.max_batches}. To train:"
    )
    console.say(
        _command(files, cfg, collection.tolerance, scored="valid" in sets, is_extended=args.add)
    )


def _read(
    args: argparse.Namespace, project: Collection | None, problems: Problems, console: Console
) -> tuple[Collection, Cfg, dict[str, Dataset]]:
    """Raises one `InputError` with every problem in the data sets and the cfg."""
    given = {
        each.name: vars(args)[each.name] for each in fields(ImportOptions) if each.name in args
    }
    options = ImportOptions(**given, tolerance=arguments.sources_from(args).tolerance)
    collection, cfg = None, None
    keeps_length = project and args.keeps_cfg and _has_own_schedule(args, project)
    with problems.collecting():
        collection = read_sources(options, project, problems, console)
    with problems.collecting():
        overrides = arguments.overrides_from(args)
        cfg = adapted_cfg(args.cfg, overrides, collection, bool(keeps_length), problems, console)
    resolution, sets = cfg.network.resolution if cfg else None, {}
    for split in SPLITS:
        if collection and (split == "train" or collection.part(split)):
            sets[split] = check_split(collection, split, resolution)
    problems.raise_if_failed()
    assert collection and cfg
    return collection, cfg, sets


def _has_own_schedule(args: argparse.Namespace, project: Collection) -> bool:
    """Whether the project's cfg has one that someone chose, and that --set leaves alone."""
    if any("max_batches" in override for override in args.set):
        return False
    ours = adapted_cfg(args.cfg, (), project, False, Problems(), Listener())
    return read_cfg(args.cfg).network.schedule != ours.network.schedule


def _suits_tuned(cfg: Cfg) -> bool:
    """Unless the cfg names a recipe, or has been given a key that the tuned one would ignore."""
    RECIPES["tuned"].check(cfg, tuned := Problems())
    RECIPES["darknet"].check(cfg, darknet := Problems())
    return not cfg.sections[0].value("recipe") and len(tuned) <= len(darknet)


def _next_round(files: ProjectFiles) -> list[str]:
    """The flags that go on from the project's latest weights in a new folder, if it has any."""
    latest = files.folder / "backup"
    for number in itertools.count(2):
        if not (fresh := files.folder / f"round-{number}").exists():
            break
        latest = fresh
    run = RunFiles(latest, files.cfg.stem)
    weights = next(filter(Path.exists, map(run.weights, ("final", "last"))), None)
    return ["--weights", str(weights), "--clear", "--backup", str(fresh)] if weights else []


def _command(
    files: ProjectFiles, cfg: Cfg, tolerance: Tolerance, *, scored: bool, is_extended: bool
) -> str:
    words = ["yolojax", "train", "--cfg", str(files.cfg), "--data", str(files.data)]
    if is_extended and (further := _next_round(files)):
        words += further
    elif backbone := backbone_for(cfg.network):
        words += ["--weights", backbone]
    words += ["--recipe", "tuned"] * _suits_tuned(cfg)
    words += ["--map"] * scored + ["--ignore-exif"] * (not tolerance.exif)
    if tolerance.bad != Tolerance.bad:
        words += ["--max-bad", f"{tolerance.bad:g}"]
    return command_line(words)
