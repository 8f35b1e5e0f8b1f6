"""Scoring a model on a labelled list. One pass over the images serves every output."""

from dataclasses import dataclass, replace
from pathlib import Path

from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import refusal
from yolojax.display.listener import Listener
from yolojax.extras import require
from yolojax.formats import kinds
from yolojax.formats.classes import listed
from yolojax.formats.outputs import write_json
from yolojax.inference.evaluator import Scorer
from yolojax.metrics.accuracy import Accuracy, AnyScore
from yolojax.metrics.coco_map import CocoScorer, coco_lines
from yolojax.metrics.darknet_map import MapSettings, Score
from yolojax.metrics.label_issues import LabelIssues
from yolojax.metrics.measures import ON_TRAINING
from yolojax.project.data import Split
from yolojax.project.model import ModelFiles
from yolojax.project.resolving import resolve_model
from yolojax.project.sources import Reading, Sources
from yolojax.report.class_report import Answers, write_class_list, write_class_report
from yolojax.report.review import Reviewer
from yolojax.report.work_list import work_list, write_work_list
from yolojax.report.writing import write_report
from yolojax.runtime.compute import Compute
from yolojax.runtime.startup import starter
from yolojax.tasks import CLASSIFICATION
from yolojax.workflows.arguments import (
    Given,
    check_outputs,
    compute_from,
    options_from,
    sources_from,
    warn_of_devices,
)
from yolojax.workflows.scoring import load_with_images, opened_source

JSON_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class EvalOptions:
    """docs/commands.md explains each."""

    sources: Sources
    compute: Compute
    settings: MapSettings
    split: Split = "valid"
    coco: bool = False
    json: str | None = None
    report: str | None = None
    review: str | None = None

    @classmethod
    def of(cls, given: Given) -> "EvalOptions":
        settings = options_from(MapSettings, given)
        if settings.points == 1:
            raise refusal("--points", "use 0 for the area under the curve, or at least 2")
        parts = {"sources": sources_from(given), "compute": compute_from(given)}
        return options_from(cls, given, settings=settings, **parts)


def evaluate(options: EvalOptions, listener: Listener) -> AnyScore:
    """Files that are not named come from the latest run."""
    check_outputs(
        json=(options.json, kinds.SCORES),
        report=(options.report, kinds.PAGE),
        review=(options.review, kinds.WORK_LIST),
    )
    if options.coco:
        require("coco", "--coco")
    named, sources = options.sources, resolve_model(options.sources, listener)
    warn_of_devices(sources, options.compute, listener)
    if sources.cfg and not (named.cfg and named.data and named.weights == sources.weights):
        listener.say(f"Scoring {sources.weights} with {sources.cfg} on {sources.data}")
    with opened_source(sources.data, listener) as data:
        return _evaluate(replace(sources, data=data), options, listener)


def _evaluate(sources: Sources, options: EvalOptions, listener: Listener) -> AnyScore:
    reading, start = Reading(listener), starter(options.compute, listener)
    model, sets = load_with_images(sources, options.split, reading, start, coco=options.coco)
    scorer, files = model.scorer(sets, options.settings, sources.tolerance.bad), model.files
    listener.note(files.task.describe(sets[0], options.split, files.names))
    score_with_outputs = _score_classes if files.task is CLASSIFICATION else _score_boxes
    score = score_with_outputs(scorer, files, sets[0], options, listener)
    if options.json:
        content = {"version": JSON_VERSION, **score.as_json()}
        content |= {ON_TRAINING: score.on_training_images, "left_out": sets[0].left_out}
        write_json(Path(options.json), content, kinds.SCORES)
    if options.report:
        listener.note(f"The report is in {options.report}")
    return score


def _score_boxes(
    scorer: Scorer, model: ModelFiles, images: Dataset, options: EvalOptions, listener: Listener
) -> AnyScore:
    classes = len(model.names)
    coco = CocoScorer(classes) if options.coco else None
    reviewer = Reviewer(classes, options.settings) if options.report else None
    issues = LabelIssues(classes) if options.report or options.review else None
    score = scorer(observers=[each.observe for each in (coco, reviewer, issues) if each])
    assert isinstance(score, Score)
    listener.score(score)
    if score.unscored:
        absent = listed(model.names[label] for label in sorted(score.unscored))
        listener.note(f"No image is labelled for {absent}, so mAP is the mean of the other classes")
    if coco:
        score = replace(score, coco=coco.score(listener.track))
        listener.say("\n".join(coco_lines(score.coco)))
    rows = work_list(issues.ranked(), images, model.names) if issues else []
    if options.review:
        write_work_list(Path(options.review), rows)
        listener.note(f"{len(rows)} labels to check are in {options.review}, most suspicious first")
    if options.report and reviewer:
        review = reviewer.review(score)
        write_report(Path(options.report), model, images, review, score.coco, rows, listener)
    return score


def _score_classes(
    scorer: Scorer, model: ModelFiles, images: Dataset, options: EvalOptions, listener: Listener
) -> AnyScore:
    answers = Answers()
    score = scorer(observers=[answers.observe])
    assert isinstance(score, Accuracy)
    listener.score(score)
    if options.review:
        rows = answers.worst()
        write_class_list(Path(options.review), rows, images, model.names)
        listener.note(f"{len(rows)} labels to check are in {options.review}, most suspicious first")
    if options.report:
        write_class_report(Path(options.report), model, images, score, answers, listener)
    return score
