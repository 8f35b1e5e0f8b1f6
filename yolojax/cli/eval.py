"""Score weights by Darknet's mAP, or by accuracy. With no files named, scores the latest run."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from yolojax.cli import arguments, compute_flags
from yolojax.cli.arguments import FRACTION, Parser
from yolojax.cli.console import Console
from yolojax.data.dataset import Dataset
from yolojax.diagnostics import Location
from yolojax.display.coco_lines import coco_lines
from yolojax.extras import require
from yolojax.formats import kinds
from yolojax.formats.outputs import prepare_output, write_json
from yolojax.formats.shipped import is_onnx
from yolojax.inference import loading
from yolojax.project.inputs import Inputs, Sources, Split
from yolojax.project.latest_run import data_of_latest_run, from_latest_run, without_cfg
from yolojax.report.class_report import (
    Answers,
    write_class_json,
    write_class_list,
    write_class_report,
)
from yolojax.report.review import Reviewer
from yolojax.report.work_list import work_list, write_work_list
from yolojax.report.writing import write_report
from yolojax.runtime.compute import Compute
from yolojax.scoring.accuracy import Accuracy
from yolojax.scoring.coco_map import CocoScorer
from yolojax.scoring.darknet_map import MapSettings, Score, Tally
from yolojax.scoring.measures import AnyScore
from yolojax.scoring.suspects import Suspects

JSON_VERSION = 1


def build_parser() -> Parser:
    parser = Parser("yolojax eval", __doc__)
    arguments.add_sources(parser)
    add = parser.add_argument
    add("--map", "--topk", action="store_true", help="compute the score, which is also the default")
    arguments.add_top(parser)
    add(
        "--points",
        type=arguments.recall_points,
        default=0,
        metavar="N",
        help="recall points: 11, 101, or 0 for the area under the curve (0)",
    )
    arguments.add_split(parser)
    arguments.add_iou_thresh(parser)
    add(
        "--thresh",
        type=FRACTION,
        default=0.25,
        metavar="X",
        help="score above which precision, recall and F1 count a detection (0.25)",
    )
    arguments.add_json(parser, kinds.SCORES)
    add("--coco", action="store_true", help="add COCO's AP, which is another measure than mAP")
    add("--report", type=Path, metavar="FILE", help="write a web page of curves and mistakes")
    add(
        "--review",
        type=arguments.output(kinds.WORK_LIST),
        metavar="FILE",
        help="write a CSV of the labels that are likely to be wrong or missing",
    )
    compute_flags.add_compute(parser)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    args = (parser := build_parser()).parse(argv)
    arguments.check_distinct(parser, args, "json", "report", "review")
    if args.coco:
        require("coco", "--coco")
    if args.report:
        prepare_output(args.report, kinds.PAGE)
    sources = arguments.sources_from(args)
    if is_onnx(sources.weights):
        sources = data_of_latest_run(without_cfg(sources, console))
        compute_flags.warn_if_unused(args, console)
    elif not (sources.cfg and sources.data and sources.weights):
        sources = from_latest_run(sources, console)
        console.say(f"Scoring {sources.weights} with {sources.cfg} on {sources.data}")
    settings = MapSettings(args.iou_thresh, args.thresh, args.points)
    compute = compute_flags.compute_from(args)
    outputs = {name: vars(args)[name] for name in ("coco", "json", "report", "review")}
    evaluate(sources, settings, compute, console, split=args.split, **outputs)


def evaluate(
    sources: Sources,
    settings: MapSettings,
    compute: Compute,
    console: Console,
    *,
    split: Split = "valid",
    coco: bool = False,
    json: Path | None = None,
    report: Path | None = None,
    review: Path | None = None,
) -> tuple[AnyScore, list[str]]:
    """One pass over the images serves every output."""
    inputs = Inputs(sources, console, runs_exports=True)
    if coco and inputs.classifies:
        inputs.problems.error(Location("--coco"), "a classifier has no boxes", "leave it out")
    start = compute_flags.starter(compute, console)
    evaluator, variables = loading.load_evaluation(inputs, settings, start, split)
    console.note(inputs.describe(split, evaluator.valid))
    if inputs.classifies:
        score = evaluator.evaluate(variables, observers=[(answers := Answers()).observe])
        assert isinstance(score, Accuracy)
        console.score(score, inputs.names)
        _write_classes(inputs, evaluator.valid, score, answers, json, report, review)
        return score, inputs.names
    scorer = CocoScorer(evaluator.network.graph.classes) if coco else None
    reviewer = Reviewer(evaluator.network.graph.classes, settings) if report else None
    suspects = Suspects(len(inputs.names)) if report or review else None
    observers = [each.observe for each in (scorer, reviewer, suspects) if each]
    score = evaluator.evaluate(variables, observers=observers)
    assert isinstance(score, Score)
    console.score(score, inputs.names)
    coco_score = scorer.score(console.track) if scorer else None
    if coco_score:
        console.say("\n".join(coco_lines(coco_score)))
    if json:
        extra = {"coco": coco_score._asdict()} if coco_score else {}
        write_json(json, _as_json(score, inputs.names) | extra, kinds.SCORES)
    tasks = work_list(suspects.ranked(), evaluator.valid, inputs.names) if suspects else []
    if review:
        write_work_list(review, tasks)
        console.note(f"{len(tasks)} labels to check are in {review}, most suspicious first")
    if report and reviewer:
        write_report(report, inputs, evaluator.valid, reviewer.review(score), coco_score, tasks)
        console.note(f"The report is in {report}")
    return score, inputs.names


def _write_classes(
    inputs: Inputs,
    valid: Dataset,
    score: Accuracy,
    answers: Answers,
    json: Path | None,
    report: Path | None,
    review: Path | None,
) -> None:
    if json:
        write_class_json(json, score, inputs.names)
    if review:
        write_class_list(review, wrong := answers.worst(), valid, inputs.names)
        inputs.listener.note(f"{len(wrong)} labels to check are in {review}, most suspicious first")
    if report:
        write_class_report(report, inputs, valid, score, answers)
        inputs.listener.note(f"The report is in {report}")


def _as_json(score: Score, names: list[str]) -> dict[str, object]:
    def figures(tally: Tally) -> dict[str, float]:
        return asdict(tally) | {
            name: getattr(tally, name) for name in ("precision", "recall", "f1")
        }

    classes = [
        {"id": label, "name": name, "ap": ap, **figures(tally)}
        for label, (name, ap, tally) in enumerate(zip(names, score.ap, score.tallies, strict=True))
    ]
    totals = {
        "detections": score.detections,
        "average_iou": score.average_iou,
        **figures(score.total),
    }
    return {
        "version": JSON_VERSION,
        "map": score.map,
        **asdict(score.settings),
        **totals,
        "classes": classes,
    }
