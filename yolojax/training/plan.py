"""All that is decided about a run before JAX starts. Nothing is written here."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

from yolojax.cfg.build import Cfg
from yolojax.cfg.edits import with_subdivisions
from yolojax.data.anchor_checks import check_anchors
from yolojax.data.census import census
from yolojax.data.dataset import Dataset
from yolojax.data.scans import Scans
from yolojax.display.listener import Listener
from yolojax.extras import require
from yolojax.formats.checkpoint import Origin
from yolojax.formats.datafile import DataFile
from yolojax.formats.metrics import Record, read_rows
from yolojax.inference.tasks import Task, task_of
from yolojax.project.inputs import Inputs
from yolojax.project.run_files import RunFiles, backup_folder
from yolojax.project.trained import check_decoding
from yolojax.recipes import recipe_of
from yolojax.recipes.recipe import Recipe
from yolojax.runtime.compute import Auto
from yolojax.spec.settings import Precision
from yolojax.training.options import TrainingOptions
from yolojax.training.start import StartPoint, find_start, refuse_if_spent

FEWEST_ITERATIONS_PER_MAP = 100


@dataclass(frozen=True)
class Plan:
    """`valid` is None unless scoring is wanted. `history` is the metrics so far."""

    options: TrainingOptions
    cfg: Cfg
    data: DataFile
    names: list[str]
    train: Dataset
    valid: Dataset | None
    difficult: Dataset | None
    files: RunFiles
    start: StartPoint
    history: list[Record]
    top: int = 1  # the k of a classifier's top-k accuracy

    @property
    def recipe(self) -> Recipe:
        return recipe_of(self.cfg.network.graph)

    @functools.cached_property
    def task(self) -> Task:
        return task_of(self.cfg.network)

    @property
    def last(self) -> int:
        return self.cfg.network.schedule.max_batches

    @functools.cached_property
    def _epoch(self) -> int:
        return census(self.cfg.network, self.train).images

    def epochs_at(self, iteration: int) -> float | None:
        """For a classifier, whose lines say it."""
        seen = iteration * self.cfg.network.batching.images
        return seen / self._epoch if self.cfg.network.graph.classifies else None

    def scores_at(self, iteration: int) -> bool:
        """Darknet's rule, but counted from iteration 0, so that a resume changes nothing."""
        network = self.cfg.network
        by_epochs = self.options.map_epochs * self._epoch // network.batching.images
        period = self.options.map_every or max(FEWEST_ITERATIONS_PER_MAP, by_epochs)
        first = self.options.map_every or max(period, self.recipe.first_scored(network))
        due = iteration >= first and (iteration - first) % period == 0
        return self.valid is not None and (due or iteration == self.last)

    def saves_at(self, iteration: int) -> bool:
        period = self.options.save_every or self.data.counts.get("savelast", 100)
        return iteration % period == 0 or self.numbers_at(iteration) or self.scores_at(iteration)

    def numbers_at(self, iteration: int) -> bool:
        usual = self.data.counts.get("saveweights", 1000 if self.last < 10000 else 10000)
        return iteration % (self.options.number_every or usual) == 0

    @property
    def score_owed(self) -> bool:
        """The run was stopped between a save and the evaluation after it."""
        done = self.start.progress.iteration
        scored = any(
            row["iteration"] == done and self.task.measure.key in row for row in self.history
        )
        return self.start.in_place and self.scores_at(done) and not scored

    @property
    def scores(self) -> list[float]:
        """The headline metric, such as mAP, of each evaluation so far."""
        name = self.task.measure.key
        return [row[name] for row in self.history if row.get(name) is not None]

    def has_stalled(self, scores: list[float]) -> bool:
        """`patience` evaluations in a row have brought no higher score."""
        since_best = len(scores) - 1 - scores.index(max(scores)) if scores else 0
        return self.options.patience is not None and since_best >= self.options.patience

    @property
    def iterations(self) -> range:
        """Those that are still to do."""
        first = self.start.progress.iteration + 1
        return range(first, first if self.has_stalled(self.scores) else self.last + 1)

    @property
    def finished(self) -> bool:
        return not self.iterations and self.files.weights("final").exists() and not self.score_owed

    def with_precision(self, precision: Precision | Auto) -> "Plan":
        compute = replace(self.options.compute, precision=precision)
        return replace(self, options=replace(self.options, compute=compute))

    def origin(self, precision: Precision, together: int) -> Origin:
        cfg, images, train = self.cfg.effective_text(), self.cfg.network.batching.images, self.train
        data = len(train), len(train.labels()), train.fingerprint()
        return Origin(cfg, images, *data, precision, together)


def plan_training(options: TrainingOptions, listener: Listener, scans: Scans | None = None) -> Plan:
    """Raises one `InputError` with every problem in every file."""
    if options.tensorboard:
        require("tensorboard", "--tensorboard")
    inputs = Inputs(options.sources, listener, training=True, scans=scans)
    data, problems = inputs.data, inputs.problems
    if inputs.cfg and data:
        folder = Path(options.backup) if options.backup else backup_folder(data, problems)
        files = RunFiles(folder, options.stem or Path(inputs.cfg.path).stem)
        inputs.settle_tiling(files if options.resume else None)
    train, cfg = inputs.dataset("train", training=True), inputs.cfg
    scored = options.map or bool(options.map_every or options.patience)
    valid, difficult = inputs.scoring_sets() if scored or inputs.has("valid") else (None, None)
    if train and valid and inputs.has("valid"):
        inputs.check_overlap(train, valid)
    if cfg:
        recipe_of(cfg.network.graph).check(cfg, problems)
    if cfg and data:
        with problems.collecting():
            start = find_start(options, cfg, files, inputs)
            if train and not problems.errors:
                cfg, start = _prepared(options, cfg, train, start, inputs)
    inputs.conclude()
    assert cfg and data and train

    for split, dataset in (("train", train), ("valid", valid)):
        if dataset:
            listener.note(inputs.describe(split, dataset))
    rows = read_rows(files.metrics) if start.continues else []
    if not start.in_place and start.continues and files.weights("best").exists():
        # The best weights stay in place, so only a better score may replace them.
        scores = [
            start.progress.best_map,
            *(row.get(task_of(cfg.network).measure.key) for row in rows),
        ]
        best = max(filter(None, scores), default=None)
        start = replace(start, progress=replace(start.progress, best_map=best))
    rows = [row for row in rows if row["iteration"] <= start.progress.iteration]
    plan = Plan(
        options,
        cfg,
        data,
        inputs.names,
        train,
        valid if scored else None,
        difficult,
        files,
        start,
        rows,
        inputs.top,
    )
    if start.saved and options.compute.precision == "auto":
        return plan.with_precision(start.saved.checkpoint.origin.precision)
    return plan


def _prepared(
    options: TrainingOptions, cfg: Cfg, train: Dataset, start: StartPoint, inputs: Inputs
) -> tuple[Cfg, StartPoint]:
    """The cfg and weights as the recipe wants them, checked against what the run goes on from."""
    recipe, saved = recipe_of(cfg.network.graph), start.saved
    outset = replace(
        start.outset,
        iteration=start.progress.iteration,
        version=options.recipe_version,
        open_ended=inputs.is_adapted,
    )
    earlier = saved and saved.cfg.network.batching
    if earlier and options.fit_subdivisions and earlier.images == cfg.network.batching.images:
        # `--subdivisions auto` keeps its earlier choice, since batch norm depends on it.
        cfg = with_subdivisions(cfg, earlier.subdivisions)
    cfg, notes = recipe.prepare_cfg(cfg, train, outset)
    if options.sources.weights and not (options.resume and start.in_place):
        # The recipe may have kept the shorter length of the run that made the weights.
        seen = start.progress.iteration * cfg.network.batching.images
        refuse_if_spent(options.sources.weights, seen, cfg.network)
    for note in notes:
        inputs.listener.note(note)
    if saved:
        precision = options.compute.precision
        saved.report_changes(cfg, train, precision, start.progress.seed, inputs.problems)
        return cfg, start
    check_anchors(cfg, train, inputs.problems)
    if weights := options.sources.weights:
        trained = [index for index in cfg.network.graph.heads if index not in outset.untrained]
        check_decoding(weights, outset.learned, cfg, trained, inputs.problems)
    return cfg, replace(start, weights=recipe.prepare_weights(start.weights, cfg.network, outset))
