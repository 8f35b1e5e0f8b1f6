"""Checking a cfg, a data set or weights, and how they fit together. No JAX."""

from dataclasses import replace
from pathlib import Path

from yolojax.cfg.summary import bflops, layer_table
from yolojax.dataset.anchors import check_anchors
from yolojax.dataset.near_copies import check_copies
from yolojax.diagnostics import Diagnostic, Location, Problems, counted, refusal
from yolojax.display.listener import Listener
from yolojax.formats import kinds
from yolojax.formats.classes import numbered
from yolojax.formats.outputs import write_json
from yolojax.formats.weights import check_header, read_weights
from yolojax.project.data import check_overlap, read_scoring_sets
from yolojax.project.model import ModelFiles, read_inputs, read_training_set, weights_path
from yolojax.project.provenance import Provenance, decoding_fix, decoding_problem, learned_cfg
from yolojax.project.resolving import with_weights_file
from yolojax.project.sources import Reading, Sources
from yolojax.recipes import recipe_of
from yolojax.workflows.arguments import check_outputs

JSON_VERSION = 1


def check(sources: Sources, json: str | None, listener: Listener) -> list[Diagnostic]:
    """Returns the warnings. The JSON is written even if there are errors."""
    if not (sources.cfg or sources.data or sources.weights):
        raise refusal("yolojax check", "name at least one of --cfg, --data and --weights")
    check_outputs(json=(json, kinds.CHECK))
    reading, sources = Reading(listener), with_weights_file(sources, listener)
    if not sources.cfg and (own := Provenance.of(sources.weights).cfg):
        sources = replace(sources, cfg=str(own), adapt=True)
    problems, (data, model) = reading.problems, read_inputs(sources, reading, training=True)
    report: dict[str, object] = {"version": JSON_VERSION}
    if model:
        recipe_of(model.network.graph).check(model.cfg, problems, about_to_train=False)
        listener.say("\n".join(layer_table(model.network)))
        report["bflops"] = bflops(model.network)
    train, model = read_training_set(data, model, reading)
    cfg = model.cfg if model else None
    valid = read_scoring_sets(data, cfg, reading)[0] if data.has("valid") else None
    if train and cfg and not recipe_of(cfg.network.graph).fits_anchors(cfg):
        check_anchors(cfg, train, problems)
    if train and valid:
        check_overlap(train, valid, problems)
        check_copies(train, valid, listener.track, problems)
    for split, dataset in (("train", train), ("valid", valid)):
        if dataset:
            names = data.lists.names or numbered(data.classes or 0)
            listener.say(data.task.describe(dataset, split, names))
        if sources.data:
            boxes = data.task.box_count(dataset) if dataset else 0
            report[split] = {"images": len(dataset or ()), "boxes": boxes}
    if sources.weights:
        with problems.collecting():
            described = _describe_weights(weights_path(sources.weights, reading), model, problems)
            listener.say(f"{sources.weights}: {described}")
    found = problems.diagnostics
    if json:
        write_json(Path(json), report | {"diagnostics": list(map(_as_json, found))}, kinds.CHECK)
    reading.conclude()
    listener.say(f"No errors, and {counted(len(found), 'warning')}")
    return found


def _describe_weights(path: str, model: ModelFiles | None, problems: Problems) -> str:
    if not model:
        return f"{check_header(path):,} images seen; add --cfg to check its length and values"
    network = model.network
    weights = read_weights(path, network)
    learned = learned_cfg(path, model.cfg)
    heads = network.graph.heads if len(weights.arrays) == len(network.tensors()) else ()
    if problem := decoding_problem(weights.version[2], learned, model.cfg, heads):
        problems.warn(Location(path), problem, decoding_fix(learned))
    change = model.learned.change(weights, network, model.names)
    if change:
        problems.warn(Location(path), f"these weights learned {change}, which are matched by name")
        return f"fits the cfg; {len(change.new)} of its {len(change.wanted)} classes are new"
    if weights.other_classes:
        problem = (
            f"made for {weights.other_classes} classes, not {network.graph.classes},"
            " so it cannot detect"
        )
        problems.warn(Location(path), problem, "training loads all but the heads' convolutions")
        return "fits the cfg except at its heads"
    if len(weights.arrays) < len(network.tensors()):
        return f"a backbone of layers 0-{weights.layers[-1]}, to train from"
    iteration = weights.seen // network.batching.images
    return (
        f"fits the cfg; {weights.seen:,} images seen,"
        f" iteration {iteration} of {network.schedule.max_batches}"
    )


def _as_json(found: Diagnostic) -> dict[str, object]:
    return {
        "severity": found.severity,
        "file": found.where.file,
        "line": found.where.line,
        "problem": found.problem,
        "fix": found.fix,
        "count": found.count,
        "also": [str(place) for place in found.also],
    }
