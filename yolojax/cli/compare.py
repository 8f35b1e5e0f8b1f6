"""Score two runs or weights on the same images, and say whether the second is better."""

import argparse
import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolojax.cli import arguments, compute_flags
from yolojax.cli.arguments import FRACTION, Parser
from yolojax.cli.console import Console
from yolojax.diagnostics import refusal
from yolojax.display.columns import aligned
from yolojax.display.listener import Listener, NoRepeats
from yolojax.formats import kinds
from yolojax.formats.outputs import prepare_output
from yolojax.formats.shipped import is_onnx
from yolojax.inference import loading
from yolojax.project.inputs import Inputs, Sources
from yolojax.project.latest_run import data_of_latest_run, weights_of_run
from yolojax.project.published import PUBLISHED
from yolojax.project.run_files import RunFiles
from yolojax.report.class_comparison import ClassComparison
from yolojax.report.class_report import Answers
from yolojax.report.comparison import Comparison, Entrant
from yolojax.report.differences import Differences
from yolojax.scoring.darknet_map import MapSettings, Score


def build_parser() -> Parser:
    parser = Parser("yolojax compare", __doc__)
    add = parser.add_argument
    add("first", metavar="A", help="a .weights or .onnx file, or the folder of a run")
    add("second", metavar="B", help="another, such as the later one")
    add("--data", metavar="FILE", help="a Darknet .data file (the latest run's)")
    for flag, text in (
        ("--cfg", "the cfg, if the weights' run did not save one"),
        ("--weights-names", "the class names that the weights learned, likewise"),
    ):
        add(
            flag,
            action="append",
            default=[],
            metavar="FILE",
            help=f"{text}; once for both, or twice",
        )
    arguments.add_split(parser)
    arguments.add_iou_thresh(parser)
    add("--thresh", type=FRACTION, metavar="X", help="for the page's mistakes (each model's best)")
    add(
        "--report",
        type=Path,
        default=Path("compare.html"),
        metavar="FILE",
        help="the page (compare.html)",
    )
    arguments.add_json(parser, kinds.COMPARISON)
    arguments.add_overrides(parser)
    arguments.add_tiling(parser)
    arguments.add_adapt(parser)
    arguments.add_tolerance(parser)
    compute_flags.add_compute(parser)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    args = (parser := build_parser()).parse(argv)
    if max(len(args.cfg), len(args.weights_names)) > 2:
        parser.error("give --cfg and --weights-names once for both models, or once for each")
    arguments.check_distinct(parser, args, "json", "report")
    prepare_output(args.report, kinds.PAGE)
    listener, settings = NoRepeats(console), MapSettings(args.iou_thresh)
    both = [
        Inputs(_sources(args, which, listener), listener, runs_exports=True) for which in (0, 1)
    ]
    if both[0].classifies != both[1].classifies:
        raise refusal(
            args.second, "a classifier cannot be compared with a detector", "name two alike"
        )
    start = functools.cache(compute_flags.starter(compute_flags.compute_from(args), console))
    loaded = [loading.load_evaluation(inputs, settings, start, args.split) for inputs in both]
    dataset, names = loaded[0][0].valid, both[0].names
    if len(names) != len(both[1].names):
        problem = f"A has {len(names)} classes and B has {len(both[1].names)}, and none are named"
        raise refusal(str(both[0].sources.data), problem, "add names = a file of class names")
    console.note(both[0].describe(args.split, dataset))
    for letter, inputs in zip("AB", both, strict=True):
        console.say(
            f"{letter}: {inputs.sources.weights} with {inputs.sources.cfg or 'ONNX Runtime'}"
        )
    weights = str(both[0].sources.weights), str(both[1].sources.weights)
    if both[0].classifies:
        answers = Answers(), Answers()
        for own, (evaluator, variables) in zip(answers, loaded, strict=True):
            evaluator.evaluate(variables, observers=[own.observe])
        comparison: Differences = ClassComparison.of(answers, weights, dataset, names)
    else:
        entrants = [Entrant(each, len(names), settings) for each in weights]
        for entrant, (evaluator, variables) in zip(entrants, loaded, strict=True):
            score = evaluator.evaluate(variables, observers=[entrant.observe])
            assert isinstance(score, Score)
            entrant.conclude(score, args.thresh)
        comparison = Comparison.of(entrants[0], entrants[1], dataset, names)
    console.say(f"\n{aligned(comparison.rows())}\n\n{comparison.conclusion()}")
    if args.json:
        comparison.write_json(args.json)
    comparison.write_page(args.report, console)
    console.note(f"{len(comparison.changed())} images changed; the page is in {args.report}")


def _sources(args: argparse.Namespace, which: int, listener: Listener) -> Sources:
    weights = _weights((args.first, args.second)[which], listener)
    saved = RunFiles.that_wrote(weights)

    def chosen(given: list[str], own: Path) -> str | None:
        """One that is given for both yields to what a run has saved."""
        return (
            given[which] if len(given) == 2 else None if own.is_file() else next(iter(given), None)
        )

    if not (args.cfg or is_onnx(weights) or saved.effective_cfg.is_file()):
        raise refusal(weights, "no run has saved a cfg beside these weights", "pass --cfg")
    sources = replace(data_of_latest_run(arguments.sources_from(args)), weights=weights)
    if is_onnx(weights):
        stated = args.weights_names[which] if len(args.weights_names) == 2 else None
        return replace(sources, cfg=None, weights_names=stated)
    cfg = chosen(args.cfg, saved.effective_cfg) or str(saved.effective_cfg)
    return replace(sources, cfg=cfg, weights_names=chosen(args.weights_names, saved.names))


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
