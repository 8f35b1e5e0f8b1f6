"""A project's model: its cfg, its weights and their classes, checked against its data. No JAX."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from yolojax.cfg.build import Cfg
from yolojax.cfg.bundled import find_cfg, is_bundled
from yolojax.cfg.edits import Adaptation, read_edited_cfg
from yolojax.dataset.dataset import Dataset
from yolojax.dataset.scan_cache import ScanCache
from yolojax.diagnostics import InputError, Problems, did_you_mean, excerpt, refusal
from yolojax.display.listener import Listener
from yolojax.formats.classes import NEVER, numbered, with_classes
from yolojax.formats.datafile import read_datafile
from yolojax.formats.weights import Weights, check_whole, read_weights
from yolojax.onnx.metadata import OnnxModel, onnx_model, stand_in_cfg
from yolojax.project import downloads
from yolojax.project.data import Data, count_training_images, read_split
from yolojax.project.learned_classes import (
    LearnedClasses,
    warn_of_change,
)
from yolojax.project.provenance import Provenance, with_own_decoding
from yolojax.project.run_files import RunFiles
from yolojax.project.sources import Reading, Sources
from yolojax.project.updating import finish_update
from yolojax.recipes import recipes_for
from yolojax.spec.network import Network
from yolojax.spec.tiling import AUTO
from yolojax.tasks import task_of, task_of_cfg, task_of_data
from yolojax.tasks.task import Task
from yolojax.tiling.statistics import with_room_for_boxes
from yolojax.tiling.tile_size import fitted_to_tiles, tiled_as, with_derived_tile

USUAL_TOP = 5  # the k of top-k accuracy


@dataclass(frozen=True)
class ModelFiles:
    """An `export` stands in for both the cfg and the weights."""

    cfg: Cfg
    weights: str | None  # a path, or a published name
    names: list[str]  # the classes that are wanted of it
    learned: LearnedClasses
    export: OnnxModel | None
    is_adapted: bool  # whether the cfg's classes and length were fitted to the data
    top: int
    unlearned: frozenset[int] = frozenset()  # the `names` that the weights cannot detect

    @property
    def network(self) -> Network:
        return self.cfg.network

    @property
    def task(self) -> Task:
        return task_of(self.network)

    @property
    def runner(self) -> str:
        """What the weights are run with, for messages."""
        return "ONNX Runtime" if self.export else self.cfg.path


def read_inputs(
    sources: Sources,
    reading: Reading,
    *,
    training: bool = False,
    check_classes: bool = True,
    runs_exports: bool = False,
    resumed: RunFiles | None = None,
) -> tuple[Data, ModelFiles | None]:
    """The model is None if no cfg is named, or if it cannot be read. No weights are read yet."""
    for path in filter(None, (sources.data, sources.cfg)):
        finish_update(Path(path).parent)
    problems, export = reading.problems, onnx_model(sources.weights, runs_exports)
    data = _read_data(sources, export, problems)
    learned = LearnedClasses(sources, export, data.task, reading)
    cfg, is_adapted = None, False
    with problems.collecting():
        if export:
            cfg = stand_in_cfg(export, sources.overrides, data.classes, problems)
        elif sources.cfg:
            cfg, is_adapted = _read_cfg(sources, data, learned, training, reading)
    if check_classes:
        _check_class_counts(data, cfg, sources.adapt, problems)
    if not cfg:
        return data, None
    count = data.classes or cfg.network.graph.classes
    data = replace(data, classes=count)
    # A run must not record names that its data never gave.
    names = data.lists.names or ([] if training else learned.default_names(count))
    top = min(sources.top or data.lists.top or USUAL_TOP, count)
    with problems.collecting():
        cfg = _with_tile(cfg, None if export else sources.weights, data, reading, training, resumed)
    names = names or numbered(count)
    return data, ModelFiles(cfg, sources.weights, names, learned, export, is_adapted, top)


def read_model(sources: Sources, listener: Listener) -> ModelFiles:
    """For a job that needs no images. Raises one `InputError` with every problem."""
    reading = Reading(listener)
    _, model = read_inputs(sources, reading)
    reading.conclude()
    assert model
    return model


def read_training_set(
    data: Data, model: ModelFiles | None, reading: Reading
) -> tuple[Dataset | None, ModelFiles | None]:
    """With the model that has room for its tiles and its boxes."""
    errors = reading.problems.errors
    train = read_split(data, "train", model.cfg if model else None, reading, training=True)
    if train and reading.problems.errors == errors:
        if model:
            cfg = fitted_to_tiles(model.cfg, train, model.is_adapted, reading.listener)
            model = replace(model, cfg=with_room_for_boxes(cfg, train, reading.listener))
        cfg_or_none = model.cfg if model else None
        data.task.check_training_set(cfg_or_none, train, data.lists, reading.problems)
    return train, model


def read_project_cfg(
    path: str, overrides: Sequence[str], adaptation: Adaptation | None, problems: Problems
) -> tuple[Cfg, list[str]]:
    """`read_edited_cfg`, and a check that the recipe that the cfg names exists."""
    cfg, written = read_edited_cfg(path, overrides, adaptation, problems)
    name = cfg.network.graph.recipe
    known = recipes_for(cfg.network.graph)
    if name not in known:
        fix = did_you_mean(name, known) or f"use {', '.join(known)}"
        raise refusal(
            cfg.sections[0].place("recipe"), f"{excerpt(f'recipe={name}')} is unknown", fix
        )
    return cfg, written


def weights_path(name: str, reading: Reading) -> str:
    """Downloads published weights, but not for a command that is about to be refused."""
    if reading.problems.errors and downloads.is_fetched(name):
        raise InputError([])
    return downloads.find_weights(name, reading.listener)


def read_trained(model: ModelFiles, reading: Reading) -> tuple[ModelFiles, Weights]:
    """For detecting: whole weights with the classes in the order wanted, and their own decoding."""
    name, network, problems = model.weights or "", model.network, reading.problems
    path = weights_path(name, reading)
    weights = read_weights(path, network)
    fits = len(model.names) == network.graph.classes  # or that is reported
    change = model.learned.change(weights, network, model.names) if fits else None
    if change:
        weights = with_classes(weights, network, change.places, NEVER)
        warn_of_change(change, name, network, problems)
        model = replace(model, unlearned=change.new_labels)
    check_whole(weights, path, network)
    cfg = with_own_decoding(path, weights.version[2], model.cfg, reading.listener)
    return replace(model, cfg=cfg), weights


def _read_data(sources: Sources, export: OnnxModel | None, problems: Problems) -> Data:
    file = None
    if sources.data:
        with problems.collecting():
            file = read_datafile(sources.data, problems)
    task = export.task if export else task_of_cfg(sources.cfg)
    task = task or sources.task or task_of_data(file)
    if sources.task and sources.task != task:
        problem = f"this is for a {task.name}, and the command is for {sources.task.name}s"
        fix = f"use yolojax {task.name}, or train, eval and detect, which take both kinds"
        raise refusal(sources.cfg or "", problem, fix)
    lists = task.class_lists(file, sources.names, problems)
    return Data(file, task, lists, sources.tolerance, next(iter(lists.counts.values()), None))


def _read_cfg(
    sources: Sources, data: Data, learned: LearnedClasses, training: bool, reading: Reading
) -> tuple[Cfg, bool]:
    """With whether it was adapted to the data."""
    path, adaptation = find_cfg(sources.cfg or ""), None
    adapts = sources.adapt or is_bundled(path)
    if not (adapts or training) and sources.weights and data.lists.names:
        with Problems().collecting():  # a cfg for other classes, which can be matched by name
            count = read_edited_cfg(path, sources.overrides, None, Problems())[
                0
            ].network.graph.classes
            adapts = count != data.classes and learned.include_any(data.lists.names, count)
    if adapts and data.classes:
        adaptation = Adaptation(data.classes, count_training_images(data) if training else None)
    cfg, written = read_project_cfg(path, sources.overrides, adaptation, reading.problems)
    if written:
        reading.listener.note(f"Adapted {os.path.basename(path)} to the data: {', '.join(written)}")
    return cfg, adaptation is not None


def _check_class_counts(data: Data, cfg: Cfg | None, adapt: bool, problems: Problems) -> None:
    counts = data.lists.counts | ({cfg.classes_place(): cfg.network.graph.classes} if cfg else {})
    if len(set(counts.values())) < 2:
        return
    problem = "the class counts differ: " + ", ".join(f"{n} in {at}" for at, n in counts.items())
    *_, where = counts
    if adapt and cfg and counts[where] == data.classes:
        problems.warn(where, problem, f"the {data.classes} names are used")
    elif cfg and where.line:  # not a count that came from --set
        problems.error(
            where, problem, "make them agree, or pass --adapt to fit the cfg to the names"
        )
    else:
        problems.error(where, problem, "make them agree")


def _with_tile(
    cfg: Cfg,
    weights: str | None,
    data: Data,
    reading: Reading,
    training: bool,
    resumed: RunFiles | None,
) -> Cfg:
    """The tile comes from the run that the cfg goes on with, or else from the boxes."""
    if resumed:
        cfg = tiled_as(resumed.effective_cfg, cfg, reading.listener)
    own = Provenance.of(weights).cfg
    if own and not (training and cfg.network.tiling.tile == AUTO):
        cfg = tiled_as(own, cfg, reading.listener, insists=not training)
    if cfg.network.tiling.tile != AUTO:
        return cfg
    reading.scans = reading.scans or ScanCache()
    quiet = replace(reading, problems=Problems())  # the lists are reported on when they are used
    splits = filter(data.has, ("train", "valid", "test"))
    sets = (read_split(data, split, None, quiet, training=split == "train") for split in splits)
    return with_derived_tile(cfg, next(filter(None, sets), None), reading.listener)
