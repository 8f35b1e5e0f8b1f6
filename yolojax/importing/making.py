"""Making a project from data sets: Darknet's files, and a cfg that is fitted to them."""

import contextlib
import itertools
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from yolojax.cfg.build import Cfg, read_cfg
from yolojax.cfg.classifier_fit import fit_input
from yolojax.cfg.sections import Section, render
from yolojax.data import tailoring
from yolojax.data.anchor_checks import check_anchors
from yolojax.data.dataset import Dataset, Tolerance
from yolojax.data.path_classes import misread_by_darknet
from yolojax.data.small_objects import check_object_sizes
from yolojax.diagnostics import Diagnostic, InputError, Problems, refusal
from yolojax.display.listener import Listener
from yolojax.extras import command_line
from yolojax.formats.datafile import read_list
from yolojax.importing.archives import is_zip, unpacked
from yolojax.importing.collection import Collection
from yolojax.importing.formats import CLASSES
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


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    """docs/datasets.md explains each."""

    reading: ImportOptions
    out: str
    cfg: str | None = None
    overrides: Sequence[str] = ()
    add: bool = False
    overwrite: bool = False
    copy_images: bool = False
    keep_anchors: bool = False
    fits_input: bool = False  # whether a classifier's size follows the images


@dataclass(frozen=True)
class Project:
    """The files that `init` has written.

    Attributes:
        cfg: The fitted cfg.
        data: The `.data` file.
        names: The name of each class.
        backbone: The name of published weights that suit the cfg's first layers, or None.
        command: The command line that trains it.
    """

    cfg: Path
    data: Path
    names: list[str]
    backbone: str | None
    command: str


def make_project(options: InitOptions, listener: Listener) -> Project:
    folder, reading = Path(os.path.abspath(options.out)), options.reading
    if options.add and options.overwrite:
        problem = "--add keeps what is there, and --overwrite replaces it"
        raise refusal(options.out, problem, "choose one")
    if options.add:
        check_is_project(folder)
        exif = reading.tolerance.exif and Record.read(folder).exif
        reading = replace(reading, tolerance=replace(reading.tolerance, exif=exif))
    cfg = options.cfg or (cfg_of_project(folder) if options.add else None)
    if kind_of_cfg(cfg) == "classifier":
        reading = replace(reading, format=reading.format or CLASSES)
    files = _files_in(folder, cfg or DEFAULT_CFG)
    files.check_inputs(archives := list(filter(is_zip, reading.sources)))
    with contextlib.ExitStack() as held:
        if archives:
            held.enter_context(interruptible())
        opened = {path: held.enter_context(unpacked(path, folder, listener)) for path in archives}
        for path, inner in opened.items():
            listener.show_as(inner, path)
        sources = [opened.get(source, source) for source in reading.sources]
        reading = replace(reading, sources=sources, copied=[*opened.values()], may_classify=not cfg)
        try:
            for source in sources:
                files.check_place(source, options.overwrite or options.add)
            return _import(replace(options, reading=reading, cfg=cfg), files, listener)
        except InputError as error:
            error.args = (listener.as_shown(str(error)),)
            raise


def _files_in(folder: Path, cfg: str) -> ProjectFiles:
    return ProjectFiles(folder, f"{Path(cfg).stem}.cfg")


def _import(options: InitOptions, files: ProjectFiles, listener: Listener) -> Project:
    problems, reading = Problems(), options.reading
    project = read_project(files.folder, reading.tolerance, problems) if options.add else None
    own = {id(item) for item in project.items} if project else set()
    keeps_cfg = options.add and os.path.realpath(options.cfg or "") == os.path.realpath(files.cfg)
    collection, cfg, sets = _read(options, project, keeps_cfg, problems, listener)
    if collection.is_classified and not options.cfg:
        files = _files_in(files.folder, DEFAULT_CLASSIFIER)
        files.check_place(reading.sources[0], options.overwrite or options.add)
    new = (item for item in collection.items if id(item) not in own)
    read = (path for item in new for path in (item.image, item.where.file))
    given = [*reading.sources, *[cfg.path] * (not keeps_cfg)]
    files.check_inputs([*given, *read, *filter(None, [None if options.add else reading.names])])
    draft = cfg.draft()
    if not collection.is_classified:
        # A project's own cfg keeps its anchors, so that it suits earlier runs' weights.
        seed = None if options.keep_anchors or keeps_cfg else reading.seed
        _fit_detector(cfg, draft, sets["train"], collection, seed)
    elif options.fits_input or not options.cfg:
        fit_input(cfg, draft, statistics.median(min(each.size) for each in sets["train"].facts))
    for warning in collection.problems.diagnostics:
        listener.warn(warning)
    files.write(collection, render(draft), options.copy_images, listener)

    for note in collection.notes:
        listener.note(note)
    for split, dataset in sets.items():
        listener.note(dataset.describe(split, collection.names))
    if collection.is_classified:
        _warn_of_paths(files, collection.names, listener)
    listener.note(
        f"Wrote {files.folder}, with classes={len(collection.names)}"
        f" and max_batches={cfg.network.schedule.max_batches}."
    )
    command = _command(files, cfg, reading.tolerance, "valid" in sets, is_extended=options.add)
    return Project(files.cfg, files.data, collection.names, backbone_for(cfg.network), command)


def _fit_detector(
    cfg: Cfg, draft: list[Section], train: Dataset, collection: Collection, seed: int | None
) -> None:
    """Without a `seed`, the anchors stay."""
    if seed is None:
        check_anchors(cfg, train, collection.problems)
    tailoring.fit_box_limit(cfg, draft, train)
    if seed is not None:
        collection.notes.append(tailoring.fit_anchors(cfg, draft, train, seed))
    check_object_sizes(cfg.revised(draft).network, train, collection.problems)


def _warn_of_paths(files: ProjectFiles, names: list[str], listener: Listener) -> None:
    for entry in read_list(str(files.folder / "train.txt")):
        if misread_by_darknet(entry.value, names):
            problem = "this path names several classes, so Darknet itself could not use the lists"
            listener.warn(Diagnostic(entry.where, problem, "yolojax goes by the folder", "warning"))
            return


def _read(
    options: InitOptions,
    project: Collection | None,
    keeps_cfg: bool,
    problems: Problems,
    listener: Listener,
) -> tuple[Collection, Cfg, dict[str, Dataset]]:
    """Raises one `InputError` with every problem in the data sets and the cfg."""
    collection, cfg = None, None
    keeps_length = bool(project and keeps_cfg and _has_own_schedule(options, project))
    with problems.collecting():
        collection = read_sources(options.reading, project, problems, listener)
    classifies = collection.is_classified if collection else options.reading.format == CLASSES
    name = options.cfg or (DEFAULT_CLASSIFIER if classifies else DEFAULT_CFG)
    with problems.collecting():
        cfg = adapted_cfg(name, options.overrides, collection, keeps_length, problems, listener)
    resolution, sets = cfg.network.resolution if cfg else None, {}
    for split in SPLITS:
        if collection and (split == "train" or collection.part(split)):
            sets[split] = check_split(collection, split, resolution)
    problems.raise_if_failed()
    assert collection and cfg
    return collection, cfg, sets


def _has_own_schedule(options: InitOptions, project: Collection) -> bool:
    """Whether the project's cfg has one that someone chose, and that --set leaves alone."""
    if not options.cfg or any("max_batches" in override for override in options.overrides):
        return False
    ours = adapted_cfg(options.cfg, (), project, False, Problems(), Listener())
    return read_cfg(options.cfg).network.schedule != ours.network.schedule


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
    files: ProjectFiles, cfg: Cfg, tolerance: Tolerance, scored: bool, *, is_extended: bool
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
