"""Where a run starts: from scratch, from weights, or exactly where a checkpoint left off."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from yolojax.cfg.build import Cfg
from yolojax.cfg.bundled import is_bundled
from yolojax.diagnostics import Location, Problems, refusal
from yolojax.formats.checkpoint import Progress
from yolojax.formats.class_names import listed
from yolojax.formats.class_rows import with_classes
from yolojax.formats.datafile import read_names
from yolojax.formats.weights import Arrays, Weights, initial_arrays, read_weights
from yolojax.project.inputs import Inputs
from yolojax.project.learned_classes import STATE_THEM, ClassChange
from yolojax.project.published import backbone_for
from yolojax.project.run_files import RunFiles
from yolojax.project.trained import learned_cfg
from yolojax.recipes import recipe_of
from yolojax.recipes.recipe import Outset
from yolojax.spec.graph import split_name
from yolojax.spec.network import Network
from yolojax.training.options import TrainingOptions
from yolojax.training.resuming import Saved, latest_checkpoint, matching_checkpoint

DEFAULT_SEED = 0


@dataclass(frozen=True)
class StartPoint:
    """`continues` names the run whose metrics and best weights this one carries on."""

    progress: Progress
    weights: Arrays
    summary: str
    outset: Outset = field(default_factory=Outset)
    saved: Saved | None = None
    continues: RunFiles | None = None
    in_place: bool = False  # the files in the backup folder are this run's own

    @property
    def weight_bytes(self) -> int:
        return sum(array.nbytes for array in self.weights.values())


def find_start(options: TrainingOptions, cfg: Cfg, files: RunFiles, inputs: Inputs) -> StartPoint:
    """Reads the checkpoint or the weights, once. A checkpoint comes before `--weights`."""
    problems, path, last = inputs.problems, options.sources.weights, files.weights("last")
    if options.resume and (saved := latest_checkpoint(files, problems)):
        _check_classes(files, inputs)
        start = _from_checkpoint(saved, cfg, options.seed)
        if (done := start.progress.iteration) > cfg.network.schedule.max_batches > 0:
            problem = f"the checkpoint is at iteration {done}, beyond max_batches"
            fix = f"use at least {done}, or drop --resume"
            problems.error(cfg.sections[0].place("max_batches"), problem, fix)
        return replace(start, continues=files, in_place=True)
    if options.resume and last.exists() and not (path and last.resolve() == Path(path).resolve()):
        problem = "there is no checkpoint beside these weights, so --resume starts afresh"
        problems.warn(Location(str(last)), problem, "to go on from them, pass them as --weights")
    if not path:
        return from_scratch(cfg.network, options.seed or DEFAULT_SEED, _advice(cfg))
    start = _from_weights(inputs.weights_file(), cfg, options, inputs)
    if start.continues and start.continues.is_same(files):
        return start
    progress = replace(start.progress, best_map=None)
    return replace(start, progress=progress, continues=None, in_place=False)


def _from_checkpoint(saved: Saved, cfg: Cfg, seed: int | None) -> StartPoint:
    progress = saved.checkpoint.progress
    progress = progress if seed is None else replace(progress, seed=seed)
    summary = f"Resuming from {saved.path} at iteration {progress.iteration}"
    outset = Outset(learned=saved.cfg, loaded=len(cfg.network.graph.layers))
    return StartPoint(progress, saved.weights_for(cfg), summary, outset, saved)


def from_scratch(network: Network, seed: int, advice: str = "") -> StartPoint:
    summary = f"Starting from random weights. {advice}".removesuffix(". ")
    outset = Outset(untrained=list(network.graph.heads))
    return StartPoint(Progress(0, seed), initial_arrays(network, seed), summary, outset)


def _advice(cfg: Cfg) -> str:
    from_recipe = recipe_of(cfg.network.graph).advice_from_scratch(cfg.network.graph)
    if cfg.network.graph.classifies:
        return from_recipe
    advice = ". ".join(filter(None, (from_recipe, "A pretrained backbone would help")))
    if backbone := backbone_for(cfg.network):
        return f"{advice}: add --weights {backbone}, which downloads by itself"
    # The one bundled cfg without a backbone, the demo's, is made to need none.
    return "" if is_bundled(cfg.path) else f"{advice}, if this cfg has one to pass as --weights"


def _from_weights(path: str, cfg: Cfg, options: TrainingOptions, inputs: Inputs) -> StartPoint:
    """Darknet's way: the count of images that the weights have seen gives the iteration."""
    network, where, problems = cfg.network, Location(path), inputs.problems
    weights, seed = read_weights(path, network), options.seed or DEFAULT_SEED
    whole = len(weights.arrays) == len(network.tensors())
    iteration = weights.seen // network.batching.images if whole and not options.clear else 0
    change = inputs.learned.change(weights, network, inputs.names)
    if weights.other_classes and options.recipe_version == 1:
        change = None  # the earlier trials of this sweep began with fresh heads
    if change and change.could_be_renaming and 0 < iteration < network.schedule.max_batches:
        change.warn_of_renaming(where, problems)
    elif change:
        weights, iteration = for_new_classes(weights, network, change, where, problems), 0
    elif weights.other_classes:
        fresh = "the convolutions before the heads start"
        fresh = "the last layer starts" if network.graph.classifies else fresh
        problem = (
            f"made for {weights.other_classes} classes, not {network.graph.classes}:"
            f" {fresh} fresh, at iteration 0"
        )
        problems.warn(where, problem, f"to keep the classes that they know, {STATE_THEM}")
        iteration = 0
    if iteration:
        refuse_if_spent(path, weights.seen, network)
        return _continued(path, weights, cfg, options.seed, problems)
    start = transfer(path, weights, network, seed)
    return replace(start, outset=replace(start.outset, learned=learned_cfg(path, cfg)))


def for_new_classes(
    weights: Weights, network: Network, change: ClassChange, where: Location, problems: Problems
) -> Weights:
    """The heads keep what they can. A new class starts as unlikely as any other would by chance."""
    kept = "layers" if network.graph.classifies else "boxes and objectness"
    problem = f"these weights learned {change}: their {kept} are kept"
    if known := len(change.wanted) - len(change.new):
        problem += f", with {known} class{'es' * (known > 1)} matched by name"
    problem += f"; {listed(change.new)} will start fresh" * bool(change.new)
    problems.warn(where, problem, STATE_THEM * bool(change.new and change.dropped))
    return with_classes(weights, network, change.places, -math.log(len(change.places)))


def _check_classes(files: RunFiles, inputs: Inputs) -> None:
    """A run keeps its classes to the end, since one list names those of all its weights."""
    learned = read_names(str(files.names), Problems()) if files.names.is_file() else inputs.names
    if not (change := ClassChange.between(learned, inputs.names)):
        return
    if change.could_be_renaming:
        change.warn_of_renaming(Location(str(files.names)), inputs.problems)
        return
    fix = f"to start a new run from it, replace --resume by --weights {files.weights('last')}"
    raise refusal(str(files.names), f"this run learned {change}", fix)


def refuse_if_spent(path: str, seen: int, network: Network) -> None:
    if (iteration := seen // network.batching.images) >= network.schedule.max_batches > 0:
        problem = (
            f"these weights have seen {seen:,} images, which is iteration {iteration},"
            f" and max_batches={network.schedule.max_batches} leaves nothing to train"
        )
        fix = "pass --clear (-clear) to start from iteration 0, or raise max_batches"
        raise refusal(path, problem, fix)


def _continued(
    path: str, weights: Weights, cfg: Cfg, seed: int | None, problems: Problems
) -> StartPoint:
    """Exact if the matching checkpoint lies beside the weights."""
    run, where, batch = RunFiles.of_weights(path), Location(path), cfg.network.batching.images
    iteration = weights.seen // batch
    derived = f"resuming at iteration {iteration}: {weights.seen:,} images seen, at batch={batch}"
    if not (saved := matching_checkpoint(run, weights)):
        fix = "pass --clear to start from iteration 0 instead"
        problems.warn(where, f"{derived}; momentum restarts", fix)
        progress, summary = (
            Progress(iteration, seed or DEFAULT_SEED),
            f"Loaded every layer from {path}",
        )
        outset = Outset(learned=learned_cfg(path, cfg), loaded=len(cfg.network.graph.layers))
        return StartPoint(progress, weights.arrays, summary, outset, continues=run)
    start = _from_checkpoint(saved, cfg, seed)
    if (earlier := saved.checkpoint.origin.images_per_update) != batch:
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
    if fresh := sorted(set(stored) - set(loaded.layers)):
        summary = (
            f"Loaded layers {_spans(loaded.layers, stored)} from {path};"
            f" layers {_spans(fresh, stored)} start fresh"
        )
    graph = network.graph
    untrained = [head for head in graph.heads if graph.owner(graph.predictor(head)) in fresh]
    outset = Outset(untrained, loaded=max(loaded.layers, default=-1) + 1)
    return StartPoint(Progress(0, seed), arrays, summary, outset)


def _spans(chosen: list[int], stored: list[int]) -> str:
    """`0-28, 32-35`, where layers without weights do not break a span."""
    spans: list[list[int]] = []
    for before, layer in zip([None, *stored], stored, strict=False):
        if layer in chosen:
            if before not in chosen:
                spans.append([])
            spans[-1].append(layer)
    return ", ".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans) or "none"
