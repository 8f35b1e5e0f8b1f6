"""Scoring two models on the same images, to say whether the second is better."""

import os
from pathlib import Path
from typing import Any, cast

from yolojax.diagnostics import refusal
from yolojax.display.listener import Listener, NoRepeats
from yolojax.formats import kinds
from yolojax.inference.loading import load_for_scoring
from yolojax.metrics.darknet_map import MapSettings, Score
from yolojax.onnx.metadata import is_onnx
from yolojax.project.latest_run import data_of_latest_run, weights_of_run
from yolojax.project.published import PUBLISHED
from yolojax.project.run_files import RunFiles
from yolojax.project.sources import Reading, Sources
from yolojax.report.class_comparison import ClassComparison
from yolojax.report.class_report import Answers
from yolojax.report.comparison import DetectorComparison, ModelResults
from yolojax.report.differences import Comparison
from yolojax.runtime.startup import starter
from yolojax.tasks import CLASSIFICATION
from yolojax.workflows.arguments import Given, check_outputs, compute_from, sources_from


def compare(given: Given, listener: Listener) -> Comparison:
    """`cfg` and `weights_names` are lists, with one entry for both models or one for each."""
    json, report = given["json"], given["report"]
    if max(len(given["cfg"]), len(given["weights_names"])) > 2:
        raise refusal(
            "--cfg", "give --cfg and --weights-names once for both models, or once for each"
        )
    check_outputs(json=(json, kinds.COMPARISON), report=(report, kinds.PAGE))
    once, start = NoRepeats(listener), starter(compute_from(given), listener)
    sources = [_sources(given, which, once) for which in (0, 1)]
    loaded = [load_for_scoring(each, given["split"], Reading(once), start) for each in sources]
    first, second = (model.files for model, _ in loaded)
    if first.task != second.task:
        problem = "a classifier cannot be compared with a detector"
        raise refusal(given["second"], problem, "name two alike")
    images, names, settings = loaded[0][1][0], first.names, MapSettings(given["iou_thresh"])
    if len(names) != len(second.names):
        problem = f"A has {len(names)} classes and B has {len(second.names)}, and none are named"
        raise refusal(str(sources[0].data), problem, "add names = a file of class names")
    scorers = [model.scorer(sets, settings, sources[0].tolerance.bad) for model, sets in loaded]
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


def _sources(given: Given, which: int, listener: Listener) -> Sources:
    weights = _weights(given[("first", "second")[which]], listener)
    saved = RunFiles.that_wrote(weights)

    def chosen(name: str, is_saved: bool) -> Any:
        """One that is given for both yields to what a run has saved."""
        if len(given[name]) == 2:
            return given[name][which]
        return None if is_saved else next(iter(given[name]), None)

    if not (given["cfg"] or is_onnx(weights) or saved.effective_cfg.is_file()):
        raise refusal(weights, "no run has saved a cfg beside these weights", "pass --cfg")
    cfg = chosen("cfg", saved.effective_cfg.is_file()) or str(saved.effective_cfg)
    names = chosen("weights_names", is_onnx(weights) or saved.names.is_file())
    cfg = None if is_onnx(weights) else cfg
    return data_of_latest_run(sources_from(given, cfg=cfg, weights=weights, weights_names=names))


def _weights(named: str, listener: Listener) -> str:
    """Of a run's folder, or of a project's `backup`."""
    if not (os.path.lexists(named) or named in PUBLISHED):
        raise refusal(
            named, "there is no such file or folder", "name a run's folder or its weights"
        )
    if not os.path.isdir(named):
        return named
    folders = Path(named), Path(named, "backup")
    runs = next(filter(None, map(RunFiles.all_in, folders)), [])
    if len(runs) != 1:
        problem = f"there are {len(runs) or 'no'} runs in this folder"
        raise refusal(named, problem, "name a .weights file")
    return weights_of_run(runs[0], listener)
