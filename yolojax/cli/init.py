"""Turn a labelled data set into Darknet's files and a fitted cfg, ready to train."""

import argparse
import contextlib
import itertools
import os
import statistics
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from yolojax.cfg.build import Cfg, read_cfg
from yolojax.cfg.classifier_fit import fit_input
from yolojax.cfg.sections import Section, render
from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.data import tailoring
from yolojax.data.anchor_checks import check_anchors
from yolojax.data.dataset import Dataset, Tolerance
from yolojax.data.path_classes import misread_by_darknet
from yolojax.data.small_objects import check_object_sizes
from yolojax.diagnostics import Diagnostic, InputError, Problems
from yolojax.display.listener import Listener
from yolojax.extras import command_line
from yolojax.formats.datafile import read_list
from yolojax.importing.archives import is_zip, unpacked
from yolojax.importing.collection import Collection
from yolojax.importing.formats import CLASSES, FORMATS
from yolojax.importing.project import cfg_of_project, check_is_project, read_project
from yolojax.importing.reading import ImportOptions, adapted_cfg, check_split, read_sources
from yolojax.importing.record import Record
from yolojax.importing.writing import SPLITS, ProjectFiles
from yolojax.project.published import backbone_for
from yolojax.project.run_files import RunFiles
from yolojax.project.tasks import kind_of_cfg
from yolojax.recipes import recipes_for
from yolojax.runtime.signals import interruptible

DEFAULT_CFG, DEFAULT_CLASSIFIER = "yolov4-tiny.cfg", "small-classifier.cfg"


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
    command = make_project(args, console)
    console.note("To train:")
    console.say(command)


def make_project(args: argparse.Namespace, console: Console, fits_input: bool = False) -> str:
    """Gives the command that trains it. `fits_input` lets a classifier's size follow the images."""
    folder = Path(os.path.abspath(args.out))
    if args.add:
        check_is_project(folder)
        args.ignore_exif |= not Record.read(folder).exif
    args.cfg = args.cfg or (args.add and cfg_of_project(folder))
    args.fits_input, args.may_classify = fits_input, not args.cfg
    if kind_of_cfg(args.cfg) == "classifier":
        args.format = args.format or CLASSES
    args.cfg = args.cfg or DEFAULT_CFG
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
            return _import(args, files, console)
        except InputError as error:
            error.args = (console.as_shown(str(error)),)
            raise


def _import(args: argparse.Namespace, files: ProjectFiles, console: Console) -> str:
    problems = Problems()
    tolerance = arguments.sources_from(args).tolerance
    project = read_project(files.folder, tolerance, problems) if args.add else None
    own = {id(item) for item in project.items} if project else set()
    collection, cfg, sets = _read(args, project, problems, console)
    if files.cfg_name != (name := f"{Path(args.cfg).stem}.cfg"):
        files = ProjectFiles(files.folder, name)
        files.check_place(args.sources[0], args.overwrite or args.add)
    new = (item for item in collection.items if id(item) not in own)
    read = (path for item in new for path in (item.image, item.where.file))
    given = [*args.sources, *[cfg.path] * (not args.keeps_cfg)]
    files.check_inputs([*given, *read, *filter(None, [None if args.add else args.names])])
    draft = cfg.draft()
    if not collection.is_classified:
        _fit_detector(args, cfg, draft, sets["train"], collection)
    elif args.fits_input:
        fit_input(cfg, draft, statistics.median(min(each.size) for each in sets["train"].facts))
    for warning in collection.problems.diagnostics:
        console.warn(warning)
    files.write(collection, render(draft), args.copy_images, console)

    for note in collection.notes:
        console.note(note)
    for split, dataset in sets.items():
        console.note(dataset.describe(split, collection.names))
    if collection.is_classified:
        _warn_of_paths(files, collection.names, console)
    console.note(
        f"Wrote {files.folder}, with classes={len(collection.names)}"
        f" and max_batches={cfg.network.schedule.max_batches}."
    )
    return _command(files, cfg, collection.tolerance, scored="valid" in sets, is_extended=args.add)


def _fit_detector(
    args: argparse.Namespace, cfg: Cfg, draft: list[Section], train: Dataset, collection: Collection
) -> None:
    keeps_anchors = args.keep_anchors or args.keeps_cfg  # so that it suits earlier runs' weights
    if keeps_anchors:
        check_anchors(cfg, train, collection.problems)
    tailoring.fit_box_limit(cfg, draft, train)
    if not keeps_anchors:
        collection.notes.append(tailoring.fit_anchors(cfg, draft, train, args.seed))
    check_object_sizes(cfg.revised(draft).network, train, collection.problems)


def _warn_of_paths(files: ProjectFiles, names: list[str], listener: Listener) -> None:
    for entry in read_list(str(files.folder / "train.txt")):
        if misread_by_darknet(entry.value, names):
            problem = "this path names several classes, so Darknet itself could not use the lists"
            listener.warn(Diagnostic(entry.where, problem, "yolojax goes by the folder", "warning"))
            return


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
    if args.may_classify and (collection.is_classified if collection else args.format == CLASSES):
        args.cfg, args.fits_input = DEFAULT_CLASSIFIER, True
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
    recipes = recipes_for(cfg.network.graph)
    recipes["tuned"].check(cfg, tuned := Problems())
    recipes["darknet"].check(cfg, darknet := Problems())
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
