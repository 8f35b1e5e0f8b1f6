"""Making a project from data sets: Darknet's files, and a cfg that is fitted to them."""

import contextlib
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from yolojax.cfg.build import Cfg, read_cfg
from yolojax.cfg.classifier_fit import fit_input
from yolojax.cfg.edits import has_chosen_length, outranked
from yolojax.cfg.sections import Section, render
from yolojax.dataset.anchors import check_anchors
from yolojax.dataset.dataset import Dataset, Tolerance
from yolojax.dataset.path_classes import misread_by_darknet
from yolojax.diagnostics import Diagnostic, InputError, Problems, refusal
from yolojax.display.listener import Listener
from yolojax.extras import command_line
from yolojax.formats.datafile import names_file, read_list
from yolojax.importers.archives import is_zip, unpacked
from yolojax.importers.collection import Collection
from yolojax.importers.formats import CLASSES, FORMATS
from yolojax.importers.project import cfg_of_project, check_is_project, read_project
from yolojax.importers.reading import ImportOptions, adapted_cfg, check_split, read_sources
from yolojax.importers.writing import SPLITS, ProjectFiles
from yolojax.project.published import backbone_for, whole_for
from yolojax.project.rounds import round_folder, round_folders
from yolojax.project.run_files import RunFiles
from yolojax.project.updating import InitRecord, finish_update, remove_leftovers
from yolojax.recipes import choices, fit_cfg, recipe_of
from yolojax.signals import interruptible
from yolojax.tasks import CLASSIFICATION, DETECTION, task_of_cfg
from yolojax.tiling.statistics import fit_box_limit
from yolojax.tiling.tile_size import check_object_sizes
from yolojax.workflows.arguments import Given, options_from, sources_from


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    """docs/datasets.md explains each."""

    reading: ImportOptions
    out: str
    cfg: str | None = None
    overrides: Sequence[str] = ()
    epochs: int | None = None
    add: bool = False
    overwrite: bool = False
    copy_images: bool = False
    keep_anchors: bool = False
    fits_input: bool = False  # whether a classifier's size follows the images

    @classmethod
    def of(cls, given: Given) -> "InitOptions":
        named, sources = given["source"], sources_from(given)
        if not named:
            raise refusal("source", "the list is empty", "name a data set")
        if given.get("format") not in (None, *FORMATS):
            raise refusal(
                "format", f"{given['format']!r} is unknown", f"use one of {', '.join(FORMATS)}"
            )
        named = [named] if isinstance(named, str) else list(named)
        reading = options_from(ImportOptions, given, sources=named, tolerance=sources.tolerance)
        return options_from(cls, given, reading=reading, overrides=sources.overrides)


@dataclass(frozen=True)
class Project:
    """The files that `init` has written.

    Attributes:
        cfg: The fitted cfg.
        data: The `.data` file.
        names: The name of each class.
        backbone: The name of published weights that suit the cfg's first layers, or None.
        arguments: The keywords for `train` that do what `command` does.
    """

    cfg: Path
    data: Path
    names: list[str]
    backbone: str | None
    arguments: dict[str, Any]

    @property
    def weights(self) -> str | None:
        """What training starts from: published weights, or those of the round before."""
        return self.arguments.get("weights")

    @property
    def backup(self) -> Path:
        """The folder that training writes to."""
        return Path(self.arguments.get("backup", round_folders(self.data.parent)[0]))

    @property
    def command(self) -> str:
        """The command line that trains it."""
        words = ["yolojax", "train"]
        for name, value in self.arguments.items():
            flag = f"--{name.replace('_', '-')}"
            words += (
                [flag]
                if value is True
                else [flag, f"{value:g}" if isinstance(value, float) else value]
            )
        return command_line(words)


def init_project(options: InitOptions, listener: Listener) -> Project:
    folder, reading = Path(os.path.abspath(options.out)), options.reading
    if options.add and options.overwrite:
        problem = "--add keeps what is there, and --overwrite replaces it"
        raise refusal(options.out, problem, "choose one")
    for each in (
        folder,
        *(path if path.is_dir() else path.parent for path in map(Path, reading.sources)),
    ):
        finish_update(each)
    remove_leftovers(folder)
    if options.add:
        check_is_project(folder)
        exif = reading.tolerance.exif and InitRecord.read(folder).exif
        reading = replace(reading, tolerance=replace(reading.tolerance, exif=exif))
    elif options.overwrite and (former := InitRecord.read(folder)).draw == reading.draw:
        reading = replace(reading, former_sides=former.sides())
    cfg = options.cfg or (cfg_of_project(folder) if options.add else None)
    if task_of_cfg(cfg) is CLASSIFICATION:
        reading = replace(reading, format=reading.format or CLASSES)
    files = _files_in(folder, cfg or DETECTION.default_cfg)
    archives = list(filter(is_zip, reading.sources))
    files.check_inputs(archives)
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
    if not options.cfg:
        files = _files_in(files.folder, collection.task.default_cfg)
        files.check_place(reading.sources[0], options.overwrite or options.add)
    new = (item for item in collection.items if id(item) not in own)
    read = (path for item in new for path in (item.image, item.where.file))
    given = [*reading.sources, *([] if keeps_cfg else [cfg.path])]
    names = None if options.add else names_file(reading.names or "")
    files.check_inputs([*given, *read, *filter(None, [names])])
    draft = cfg.draft()
    if collection.task is DETECTION:
        keeps_anchors = options.keep_anchors or (keeps_cfg and _anchors_still_suit(cfg, files))
        _fit_detector(cfg, draft, sets["train"], collection, keeps_anchors)
        if options.keep_anchors and recipe_of(cfg.network.graph).fits_anchors(cfg):
            draft[0].adjust("tuned_anchors", 0)
    elif options.fits_input or not options.cfg:
        fit_input(cfg, draft, statistics.median(min(each.size) for each in sets["train"].facts))
    for warning in collection.problems.diagnostics:
        listener.warn(warning)
    files.write(collection, render(draft), reading.draw, options.copy_images, listener)

    for note in collection.notes:
        listener.note(note)
    for split, dataset in sets.items():
        listener.note(collection.task.describe(dataset, split, collection.names))
    if collection.task is CLASSIFICATION:
        _warn_of_paths(files, collection.names, listener)
    listener.note(
        f"Wrote {files.folder}, with classes={len(collection.names)}"
        f" and {choices.describe_length(cfg, sets['train'])}. --epochs N chooses another."
    )
    arguments = _train_arguments(
        files, cfg, reading.tolerance, "valid" in sets, is_extended=options.add
    )
    return Project(files.cfg, files.data, collection.names, backbone_for(cfg.network), arguments)


def _anchors_still_suit(cfg: Cfg, files: ProjectFiles) -> bool:
    """A project's own are in its input's pixels. Once weights have learned them, they must stay."""
    return not cfg.sections[0].is_set("width", "height") or bool(_next_round(files))


def _fit_detector(
    cfg: Cfg, draft: list[Section], train: Dataset, collection: Collection, keeps_anchors: bool
) -> None:
    fit_box_limit(cfg, draft, train)
    if keeps_anchors:
        check_anchors(cfg, train, collection.problems)
    else:
        collection.notes.append(fit_cfg.fit_anchors(cfg, draft, train))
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
    name = options.cfg or (collection.task.default_cfg if collection else None)
    with problems.collecting():
        if name:
            cfg = adapted_cfg(name, options.overrides, collection, keeps_length, problems, listener)
    if cfg and collection and collection.part("train") and not problems.errors:
        cfg = _with_choices(cfg, options, collection, keeps_cfg, keeps_length)
    resolution, sets = cfg.network.resolution if cfg else None, {}
    for split in SPLITS:
        if collection and (split == "train" or collection.part(split)):
            sets[split] = check_split(collection, split, resolution)
    problems.raise_if_failed()
    assert collection and cfg
    return collection, cfg, sets


def _with_choices(
    cfg: Cfg, options: InitOptions, collection: Collection, keeps_cfg: bool, keeps_length: bool
) -> Cfg:
    train, is_detector = collection.every_training_box(), collection.task is DETECTION
    if not keeps_cfg:
        cfg = choices.with_recipe(cfg)
        if is_detector:
            cfg, notes = choices.fitted_detector(cfg, train)
            collection.notes += notes
    if options.epochs and has_chosen_length(cfg):
        collection.notes.append(outranked("--epochs"))
    if options.epochs:
        return choices.with_epochs(cfg, train, options.epochs)
    return choices.with_usual_length(cfg, train) if is_detector and not keeps_length else cfg


def _has_own_schedule(options: InitOptions, project: Collection) -> bool:
    """Whether the project's cfg has one that someone chose, and that --set leaves alone."""
    if not options.cfg or any("max_batches" in override for override in options.overrides):
        return False
    ours = adapted_cfg(options.cfg, (), project, False, Problems(), Listener())
    ours = _with_choices(ours, replace(options, epochs=None), project, True, False)
    return read_cfg(options.cfg).network.schedule != ours.network.schedule


def _next_round(files: ProjectFiles) -> dict[str, Any]:
    """The arguments that go on from the project's latest weights in a new folder, if it has any."""
    rounds = round_folders(files.folder)
    saved = (RunFiles(folder, files.cfg.stem).latest_weights for folder in reversed(rounds))
    weights, fresh = next(filter(None, saved), None), round_folder(files.folder, len(rounds) + 1)
    return {"weights": str(weights), "clear": True, "backup": str(fresh)} if weights else {}


def _train_arguments(
    files: ProjectFiles, cfg: Cfg, tolerance: Tolerance, scored: bool, *, is_extended: bool
) -> dict[str, Any]:
    is_tuned = choices.suits_tuned(cfg)
    published = (is_tuned and whole_for(cfg.network)) or backbone_for(cfg.network)
    start = (is_extended and _next_round(files)) or {"weights": published}
    arguments = {"cfg": str(files.cfg), "data": str(files.data), **start}
    arguments |= {"recipe": is_tuned and "tuned", "map": scored}
    arguments |= {"ignore_exif": not tolerance.exif}
    arguments |= {"max_bad": tolerance.bad != Tolerance.bad and float(tolerance.bad)}
    arguments |= {"box_format": tolerance.box_format == "centres" and "centres"}
    return {
        name: value for name, value in arguments.items() if value is not None and value is not False
    }
