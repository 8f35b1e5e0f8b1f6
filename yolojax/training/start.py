"""Where a run starts: from scratch, from weights, or exactly where a checkpoint left off."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from yolojax.cfg.build import Cfg
from yolojax.cfg.bundled import is_bundled
from yolojax.diagnostics import Location, Problems, refusal
from yolojax.formats.checkpoint import Progress
from yolojax.formats.classes import listed, with_classes
from yolojax.formats.datafile import read_names
from yolojax.formats.weights import Arrays, Weights, initial_arrays, read_weights
from yolojax.project.learned_classes import STATE_THEM, ClassChange
from yolojax.project.model import ModelFiles, weights_path
from yolojax.project.provenance import Provenance, learned_cfg
from yolojax.project.published import backbone_for
from yolojax.project.run_files import RunFiles
from yolojax.project.sources import Reading
from yolojax.recipes import recipe_of
from yolojax.recipes.recipe import StartInfo
from yolojax.spec.graph import split_name
from yolojax.spec.network import Network
from yolojax.tasks import task_of
from yolojax.training.options import TrainingOptions
from yolojax.training.resuming import Saved, latest_checkpoint, matching_checkpoint

DEFAULT_SEED = 0


@dataclass(frozen=True)
class StartPoint:
    """`continues` names the run whose metrics and best weights this one carries on."""

    progress: Progress
    weights: Arrays
    summary: str
    start_info: StartInfo = field(default_factory=StartInfo)
    saved: Saved | None = None
    continues: RunFiles | None = None
    in_place: bool = False  # the files in the backup folder are this run's own
    revision: int = 0  # in the header of the weights
    knows_classes: bool = False  # whether the weights have learned any that are wanted

    @property
    def weight_bytes(self) -> int:
        return sum(array.nbytes for array in self.weights.values())


def find_start(
    options: TrainingOptions, model: ModelFiles, files: RunFiles, reading: Reading
) -> StartPoint:
    """Reads the checkpoint or the weights, once. A checkpoint comes before `--weights`."""
    cfg, problems = model.cfg, reading.problems
    path, last = model.weights, files.weights("last")
    if options.resume and (saved := latest_checkpoint(files, problems)):
        _check_classes(files, model.names, problems)
        start = _from_checkpoint(saved, cfg, options.seed)
        done = start.progress.iteration
        if done > cfg.network.schedule.max_batches > 0:
            problem = f"the checkpoint is at iteration {done}, beyond max_batches"
            fix = f"give the run at least {done} iterations, or drop --resume"
            problems.error(cfg.sections[0].place("max_batches"), problem, fix)
        return replace(start, continues=files, in_place=True)
    if options.resume and last.exists() and not (path and last.resolve() == Path(path).resolve()):
        problem = "there is no checkpoint beside these weights, so --resume starts afresh"
        problems.warn(Location(str(last)), problem, "to go on from them, pass them as --weights")
    if not path:
        return from_scratch(cfg.network, options.seed or DEFAULT_SEED, _advice(cfg))
    start = _from_weights(weights_path(path, reading), model, options, problems)
    if start.continues and start.continues.is_same(files):
        return start
    progress = replace(start.progress, best_map=None)
    return replace(start, progress=progress, continues=None, in_place=False)


def _from_checkpoint(saved: Saved, cfg: Cfg, seed: int | None) -> StartPoint:
    progress = saved.checkpoint.progress
    progress = progress if seed is None else replace(progress, seed=seed)
    summary = f"Resuming from {saved.path} at iteration {progress.iteration}"
    start_info = StartInfo(learned=saved.cfg, loaded=len(cfg.network.graph.layers))
    return StartPoint(progress, saved.weights_for(cfg), summary, start_info, saved)


def from_scratch(network: Network, seed: int, advice: str = "") -> StartPoint:
    summary = f"Starting from random weights. {advice}".removesuffix(". ")
    start_info = StartInfo(untrained=list(network.graph.heads))
    return StartPoint(Progress(0, seed), initial_arrays(network, seed), summary, start_info)


def _advice(cfg: Cfg) -> str:
    graph = cfg.network.graph
    of_task = task_of(cfg.network).backbone_advice(backbone_for(cfg.network), is_bundled(cfg.path))
    return ". ".join(filter(None, (recipe_of(graph).advice_from_scratch(graph), of_task)))


def _from_weights(
    path: str, model: ModelFiles, options: TrainingOptions, problems: Problems
) -> StartPoint:
    """Darknet's way: the count of images that the weights have seen gives the iteration."""
    cfg, network, where = model.cfg, model.network, Location(path)
    weights, seed = read_weights(path, network), options.seed or DEFAULT_SEED
    whole = len(weights.arrays) == len(network.tensors())
    iteration = weights.seen // network.batching.images if whole and not options.clear else 0
    change = model.learned.change(weights, network, model.names)
    learned = learned_cfg(path, cfg)
    is_borrowed = bool(change and learned and Provenance.of(path).published)
    if change and change.could_be_renaming and 0 < iteration < network.schedule.max_batches:
        change.warn_of_renaming(where, problems)
    elif change:
        weights, iteration = for_new_classes(weights, network, change), 0
        if not is_borrowed:
            warn_of_new_classes(network, change, where, problems)
    elif weights.other_classes:
        problem = (
            f"made for {weights.other_classes} classes, not {network.graph.classes}:"
            f" {model.task.class_layers} fresh, at iteration 0"
        )
        problems.warn(where, problem, f"to keep the classes that they know, {STATE_THEM}")
        iteration = 0
    if iteration:
        refuse_if_spent(path, weights.seen, network)
        start = _continued(path, weights, cfg, learned, options.seed, problems)
    else:
        start = transfer(path, weights, network, seed)
        start_info = replace(start.start_info, learned=learned, is_borrowed=is_borrowed)
        start = replace(start, start_info=start_info)
        if change and is_borrowed:
            start = replace(start, summary=f"{start.summary}; {_what_is_kept(network, change)}")
    is_known = len(change.new) < len(change.wanted) if change else whole
    knows_classes = is_known and not start.start_info.untrained
    return replace(start, revision=weights.version[2], knows_classes=knows_classes)


def starting_arrays(model: ModelFiles, seed: int, reading: Reading) -> tuple[Arrays, bool]:
    """For a loop of the user's own: whatever the weights have, and the rest at random.

    With whether they had it all.
    """
    if not model.weights:
        return initial_arrays(model.network, seed), False
    path, network = weights_path(model.weights, reading), model.network
    weights = read_weights(path, network)
    change = model.learned.change(weights, network, model.names)
    if change:
        warn_of_new_classes(network, change, Location(path), reading.problems)
        weights = for_new_classes(weights, network, change)
    start = transfer(path, weights, network, seed)
    reading.listener.note(start.summary)
    return start.weights, len(weights.arrays) == len(start.weights) and not (change and change.new)


def for_new_classes(weights: Weights, network: Network, change: ClassChange) -> Weights:
    """The heads keep what they can. A new class starts as unlikely as any other would by chance."""
    return with_classes(weights, network, change.places, -math.log(len(change.places)))


def warn_of_new_classes(
    network: Network, change: ClassChange, where: Location, problems: Problems
) -> None:
    fix = STATE_THEM * bool(change.new and change.dropped)
    problems.warn(where, _what_is_kept(network, change), fix)


def _what_is_kept(network: Network, change: ClassChange) -> str:
    text = f"these weights learned {change}: their {task_of(network).kept_layers} are kept"
    known = len(change.wanted) - len(change.new)
    if known:
        text += f", with {known} class{'es' * (known > 1)} matched by name"
    return text + (f"; {listed(change.new)} will start fresh" if change.new else "")


def _check_classes(files: RunFiles, names: list[str], problems: Problems) -> None:
    """A run keeps its classes to the end, since one list names those of all its weights."""
    learned = read_names(str(files.names), Problems()) if files.names.is_file() else names
    change = ClassChange.between(learned, names)
    if not change:
        return
    if change.could_be_renaming:
        change.warn_of_renaming(Location(str(files.names)), problems)
        return
    fix = (
        f"to start a new run from it, replace --resume by --weights {files.weights('last')},"
        " and give --backup a new folder"
    )
    raise refusal(str(files.names), f"this run learned {change}", fix)


def refuse_if_spent(path: str, seen: int, network: Network) -> None:
    iteration = seen // network.batching.images
    if iteration >= network.schedule.max_batches > 0:
        problem = (
            f"these weights have seen {seen:,} images, which is iteration {iteration},"
            f" and max_batches={network.schedule.max_batches} leaves nothing to train"
        )
        fix = "pass --clear (-clear) to start from iteration 0, or raise max_batches"
        raise refusal(path, problem, fix)


def _continued(
    path: str, weights: Weights, cfg: Cfg, learned: Cfg | None, seed: int | None, problems: Problems
) -> StartPoint:
    """Exact if the matching checkpoint lies beside the weights."""
    run, where, batch = RunFiles.of_weights(path), Location(path), cfg.network.batching.images
    iteration = weights.seen // batch
    derived = f"resuming at iteration {iteration}: {weights.seen:,} images seen, at batch={batch}"
    saved = matching_checkpoint(run, weights)
    if not saved:
        fix = "pass --clear to start from iteration 0 instead"
        problems.warn(where, f"{derived}; momentum restarts", fix)
        progress, summary = (
            Progress(iteration, seed or DEFAULT_SEED),
            f"Loaded every layer from {path}",
        )
        start_info = StartInfo(learned=learned, loaded=len(cfg.network.graph.layers))
        return StartPoint(progress, weights.arrays, summary, start_info, continues=run)
    start = _from_checkpoint(saved, cfg, seed)
    earlier = saved.checkpoint.origin.images_per_update
    if earlier != batch:
        problems.warn(where, f"the batch size was {earlier}, so as in Darknet this is {derived}")
    return replace(
        start,
        progress=replace(start.progress, iteration=iteration),
        summary=f"Resuming from {saved.path} at iteration {iteration}",
        continues=run,
        in_place=saved.path == run.checkpoints[0] and earlier == batch,
    )


def transfer(path: str, weights: Weights, network: Network, seed: int) -> StartPoint:
    """At iteration 0, from whichever layers the file has. The others start at random."""

    def wanted(name: str) -> bool:
        index, tensor = split_name(name)
        layer = network.graph.layers[index]
        return not (
            layer.dontload or (layer.dontloadscales and tensor in ("scale", "mean", "variance"))
        )

    loaded = Weights({name: array for name, array in weights.arrays.items() if wanted(name)})
    arrays = initial_arrays(network, seed) | loaded.arrays
    stored = Weights(arrays).layers
    summary = f"Loaded every layer from {path}"
    fresh = sorted(set(stored) - set(loaded.layers))
    if fresh:
        summary = (
            f"Loaded layers {_spans(loaded.layers, stored)} from {path};"
            f" layers {_spans(fresh, stored)} start fresh"
        )
    graph = network.graph
    untrained = [head for head in graph.heads if graph.owner(graph.predictor(head)) in fresh]
    start_info = StartInfo(untrained, loaded=max(loaded.layers, default=-1) + 1)
    return StartPoint(Progress(0, seed), arrays, summary, start_info)


def _spans(chosen: list[int], stored: list[int]) -> str:
    """`0-28, 32-35`, where layers without weights do not break a span."""
    spans: list[list[int]] = []
    for before, layer in zip([None, *stored], stored, strict=False):
        if layer in chosen:
            if before not in chosen:
                spans.append([])
            spans[-1].append(layer)
    return ", ".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans) or "none"
