"""All that is decided about a run before JAX starts. Nothing is written here."""

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path

from yolojax.cfg.build import Cfg
from yolojax.cfg.bundled import find_cfg
from yolojax.cfg.edits import has_chosen_length, outranked, with_length, with_subdivisions
from yolojax.dataset.anchors import check_anchors
from yolojax.dataset.dataset import Dataset
from yolojax.dataset.gaps import has_gaps
from yolojax.dataset.scan_cache import ScanCache
from yolojax.diagnostics import Location, Problems
from yolojax.display.listener import Listener
from yolojax.extras import require
from yolojax.formats.checkpoint import Origin
from yolojax.formats.datafile import DataFile, read_datafile
from yolojax.formats.metrics import Record, read_rows, trained_scores
from yolojax.formats.trained_images import TrainedImages, read_trained_images
from yolojax.project.data import check_overlap, read_scoring_sets
from yolojax.project.held_out import held_out
from yolojax.project.model import ModelFiles, read_inputs, read_training_set
from yolojax.project.provenance import Provenance, decoding_fix, decoding_problem
from yolojax.project.resolving import with_weights_file
from yolojax.project.run_files import RunFiles, backup_folder
from yolojax.project.sources import Reading
from yolojax.recipes import recipe_of
from yolojax.recipes.choices import describe_length, with_epochs
from yolojax.recipes.recipe import Recipe
from yolojax.runtime.compute import Auto
from yolojax.spec.settings import Precision
from yolojax.tasks import task_of
from yolojax.tasks.task import Task
from yolojax.tiling.statistics import statistics_of
from yolojax.training.options import TrainingOptions
from yolojax.training.resuming import latest_checkpoint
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
    trained: TrainedImages = field(default_factory=lambda: TrainedImages(frozenset()))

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
        return statistics_of(self.cfg.network, self.train).images

    def epochs_at(self, iteration: int) -> float | None:
        seen = iteration * self.cfg.network.batching.images
        return self.task.shown_epochs(seen / self._epoch)

    @property
    def score_period(self) -> int:
        by_epochs = self.options.map_epochs * self._epoch // self.cfg.network.batching.images
        return self.options.map_every or max(FEWEST_ITERATIONS_PER_MAP, by_epochs)

    def scores_at(self, iteration: int) -> bool:
        """Darknet's rule, but counted from iteration 0, so that a resume changes nothing."""
        period = self.score_period
        first = self.options.map_every or max(period, self.recipe.first_scored(self.cfg.network))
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
        """The headline metric, such as mAP, of each evaluation since training began."""
        return trained_scores(self.history, self.task.measure.key)

    @property
    def scores_first(self) -> bool:
        """Whether the weights that it starts from are scored, to show what training gains."""
        return self.valid is not None and self.start.knows_classes and not self.start.in_place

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


def plan_training(
    options: TrainingOptions, listener: Listener, scans: ScanCache | None = None
) -> Plan:
    """Raises one `InputError` with every problem in every file."""
    if options.tensorboard:
        require("tensorboard", "--tensorboard")
    options = replace(options, sources=with_weights_file(options.sources, listener))
    reading = Reading(listener, scans=scans)
    problems, resumed = reading.problems, None
    if options.resume and options.sources.data:
        with Problems().collecting():  # reading the files in full reports what is wrong
            resumed = _run_files(
                options, read_datafile(options.sources.data, Problems()), Problems()
            )
    data, model = read_inputs(options.sources, reading, training=True, resumed=resumed)
    train, model = read_training_set(data, model, reading)
    if model and train and not problems.errors:
        model = replace(model, cfg=_with_asked_length(options, model.cfg, train, resumed, listener))
    scored = options.map or bool(options.map_every or options.patience)
    valid = difficult = None
    if scored or data.has("valid"):
        valid, difficult = read_scoring_sets(data, model.cfg if model else None, reading)
    if train and valid and data.has("valid"):
        check_overlap(train, valid, problems)
    if model:
        recipe_of(model.network.graph).check(model.cfg, problems)
    if model and data.file:
        with problems.collecting():
            files = _run_files(options, data.file, problems)
            start = find_start(options, model, files, reading)
            if train and not problems.errors:
                cfg, start = _prepared(options, model, train, start, reading)
    reading.conclude()
    assert model and data.file and train
    trained = _trained_images(options, train, files, start, cfg)
    if valid and scored:
        valid = held_out(valid, [each in trained.digests for each in valid.digests], listener)
    for split, dataset in (("train", train), ("valid", valid)):
        if dataset:
            listener.note(data.task.describe(dataset, split, model.names))
    rows = read_rows(files.metrics) if start.continues else []
    if not start.in_place and start.continues and files.weights("best").exists():
        # The best weights stay in place, so only a better score may replace them.
        scores = [start.progress.best_map, *trained_scores(rows, data.task.measure.key)]
        best = max(filter(None, scores), default=None)
        start = replace(start, progress=replace(start.progress, best_map=best))
    rows = [row for row in rows if row["iteration"] <= start.progress.iteration]
    sets = train, valid if scored else None, difficult
    plan = Plan(options, cfg, data.file, model.names, *sets, files, start, rows, model.top, trained)
    if start.saved and options.compute.precision == "auto":
        return plan.with_precision(start.saved.checkpoint.origin.precision)
    return plan


def _run_files(options: TrainingOptions, data: DataFile, problems: Problems) -> RunFiles:
    folder = Path(options.backup) if options.backup else backup_folder(data, problems)
    return RunFiles(folder, options.stem or Path(find_cfg(options.sources.cfg or "")).stem)


def _trained_images(
    options: TrainingOptions, train: Dataset, files: RunFiles, start: StartPoint, cfg: Cfg
) -> TrainedImages:
    if start.continues:
        seen = start.progress.iteration * cfg.network.batching.images
        earlier = read_trained_images(files.trained) or TrainedImages(frozenset(), unstamped=seen)
    else:
        ancestor = Provenance.of(options.sources.weights).trained
        earlier = TrainedImages(ancestor.digests if ancestor else frozenset())
    return replace(earlier, digests=earlier.digests | frozenset(train.digests))


def _with_asked_length(
    options: TrainingOptions, cfg: Cfg, train: Dataset, resumed: RunFiles | None, listener: Listener
) -> Cfg:
    if has_chosen_length(cfg):
        if options.epochs or options.minutes:
            listener.note(outranked("--epochs" if options.epochs else "--minutes"))
        return cfg
    if options.epochs:
        cfg = with_epochs(cfg, train, options.epochs)
        listener.note(f"Took {describe_length(cfg, train)}")
        return cfg
    if options.minutes and resumed:
        with Problems().collecting():  # finding the start reports what is wrong
            if saved := latest_checkpoint(resumed, Problems()):
                length = saved.cfg.network.schedule.max_batches
                listener.note(f"Kept max_batches={length}: --minutes sizes only a new run")
                return with_length(cfg, length, "--minutes")
    return with_length(cfg, options.iterations, "--minutes") if options.iterations else cfg


def _prepared(
    options: TrainingOptions, model: ModelFiles, train: Dataset, start: StartPoint, reading: Reading
) -> tuple[Cfg, StartPoint]:
    """The cfg and weights as the recipe wants them, checked against what the run goes on from."""
    cfg, recipe, saved = model.cfg, recipe_of(model.network.graph), start.saved
    start_info = replace(
        start.start_info, iteration=start.progress.iteration, open_ended=model.is_adapted
    )
    earlier = saved and saved.cfg.network.batching
    if earlier and options.fit_subdivisions and earlier.images == cfg.network.batching.images:
        # `--subdivisions auto` keeps its earlier choice, since batch norm depends on it.
        cfg = with_subdivisions(cfg, earlier.subdivisions)
    if has_gaps(train):
        draft = cfg.draft()
        draft[0].adjust("label_gaps", 1)
        cfg = cfg.revised(draft)
    cfg, notes = recipe.prepare_cfg(cfg, train, start_info)
    if options.sources.weights and not (options.resume and start.in_place):
        # The recipe may have kept the shorter length of the run that made the weights.
        seen = start.progress.iteration * cfg.network.batching.images
        refuse_if_spent(options.sources.weights, seen, cfg.network)
    for note in notes:
        reading.listener.note(note)
    if saved:
        precision = options.compute.precision
        saved.report_changes(cfg, train, precision, start.progress.seed, reading.problems)
        return cfg, start
    check_anchors(cfg, train, reading.problems)
    trained = recipe.kept_heads(cfg.network.graph, start_info)
    problem = decoding_problem(start.revision, start_info.learned, cfg, trained)
    where, fix = Location(str(options.sources.weights)), decoding_fix(start_info.learned)
    if problem and start_info.iteration:
        reading.problems.error(where, problem, f"{fix}, or pass --clear to learn afresh")
    elif problem:
        reading.problems.warn(where, f"{problem}, so training begins by learning the new ones")
    return cfg, replace(
        start, weights=recipe.prepare_weights(start.weights, cfg.network, start_info)
    )
