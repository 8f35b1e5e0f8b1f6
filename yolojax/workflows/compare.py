"""Scoring two models on the same images, to say whether the second is better."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import refusal
from yolojax.display.listener import Listener, NoRepeats
from yolojax.formats import kinds
from yolojax.metrics.darknet_map import MapSettings, Score
from yolojax.onnx.metadata import is_export
from yolojax.project.provenance import Provenance
from yolojax.project.resolving import resolve_model, with_weights_file
from yolojax.project.sources import Reading, Sources
from yolojax.report.class_comparison import ClassComparison
from yolojax.report.class_report import Answers
from yolojax.report.comparison import DetectorComparison, ModelResults
from yolojax.report.differences import Comparison
from yolojax.runtime.startup import starter
from yolojax.tasks import CLASSIFICATION
from yolojax.workflows.arguments import Given, check_outputs, compute_from, sources_from
from yolojax.workflows.scoring import load_with_images, opened_source


def compare(given: Given, listener: Listener) -> Comparison:
    """`cfg` and `weights_names` are lists, with one entry for both models or one for each."""
    json, report = given["json"], given["report"]
    if max(len(given["cfg"]), len(given["weights_names"])) > 2:
        raise refusal(
            "--cfg", "give --cfg and --weights-names once for both models, or once for each"
        )
    check_outputs(json=(json, kinds.COMPARISON), report=(report, kinds.PAGE))
    sources = [_sources(given, which, listener) for which in (0, 1)]
    with opened_source(sources[0].data, listener) as data:
        return _compare([replace(each, data=data) for each in sources], given, listener)


def _compare(sources: list[Sources], given: Given, listener: Listener) -> Comparison:
    json, report = given["json"], given["report"]
    once, start = NoRepeats(listener), starter(compute_from(given), listener)
    loaded = [load_with_images(each, given["split"], Reading(once), start) for each in sources]
    first, second = (model.files for model, _ in loaded)
    if first.task != second.task:
        problem = "a classifier cannot be compared with a detector"
        raise refusal(given["second"], problem, "name two alike")
    images = _fair_to_both(loaded[0][1][0], loaded[1][1][0])
    names, settings = first.names, MapSettings(given["iou_thresh"])
    if len(names) != len(second.names):
        problem = f"A has {len(names)} classes and B has {len(second.names)}, and none are named"
        raise refusal(str(sources[0].data), problem, "add names = a file of class names")
    if not len(images.labels()):
        raise refusal(images.source, "no image has a box to compare on", "name labelled images")
    scorers = [
        model.scorer((images, sets[1]), settings, sources[0].tolerance.bad)
        for model, sets in loaded
    ]
    listener.note(first.task.describe(images, given["split"], names))
    listener.say(
        f"A: {first.weights} with {first.runner}\nB: {second.weights} with {second.runner}"
    )
    weights = str(first.weights), str(second.weights)
    if first.task is CLASSIFICATION:
        answers = Answers(), Answers()
        for own, scorer in zip(answers, scorers, strict=True):
            scorer(observers=[own.observe])
        comparison: Comparison = ClassComparison.of(answers, weights, images, names)
    else:
        results = [ModelResults(each, len(names), settings) for each in weights]
        for result, scorer in zip(results, scorers, strict=True):
            result.conclude(cast(Score, scorer(observers=[result.observe])), given["thresh"])
        comparison = DetectorComparison.of(results[0], results[1], images, names)
    listener.say(f"\n{comparison}")
    if json:
        comparison.write_json(Path(json))
    if report:
        comparison.write_page(Path(report), listener)
        listener.note(f"{len(comparison.changed())} images changed; the page is in {report}")
    return comparison


def _fair_to_both(first: Dataset, second: Dataset) -> Dataset:
    """From the images that each model can be scored on."""
    others = set(second.positions)
    both = [index for index, position in enumerate(first.positions) if position in others]
    if not both or first.is_trained_on != second.is_trained_on:
        problem = "one of the models has trained on each of these images, and would win unfairly"
        raise refusal(first.source, problem, "name other labelled images with --data")
    return first.subset(both)


def _sources(given: Given, which: int, listener: Listener) -> Sources:
    named = given[("first", "second")[which]]
    sources = sources_from(given, cfg=None, weights=named, weights_names=None)
    sources = with_weights_file(sources, listener)
    known, is_exported = Provenance.of(sources.weights), is_export(sources.weights)

    def chosen(name: str, is_saved: object) -> Any:
        """One that is given for both yields to what a run has saved."""
        if len(given[name]) == 2:
            return given[name][which]
        return None if is_saved or is_exported else next(iter(given[name]), None)

    cfg = None if is_exported else chosen("cfg", known.cfg)
    names = chosen("weights_names", known.names or known.published)
    return resolve_model(replace(sources, cfg=cfg, weights_names=names), listener)
