"""Darknet's own command line for classifiers, translated onto ours. No window ever opens."""

import argparse
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from yolojax.cli import arguments, compute_flags, darknet_flags, train
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.cli.detector_runs import typed_paths
from yolojax.display.darknet_lines import running_accuracy_line
from yolojax.formats.datafile import spellings
from yolojax.inference import loading
from yolojax.project.inputs import Inputs
from yolojax.runtime.signals import interruptible
from yolojax.scoring.darknet_map import MapSettings, ScoredImage

# How many of DATA, CFG and WEIGHTS each command needs.
_NEEDED = {"train": 2, "valid": 3, "predict": 3}
_EPOCHS_PER_SCORE = 2


def build_parser() -> Parser:
    parser = Parser("yolojax classifier", __doc__)
    darknet_flags.add_shared(parser, _NEEDED)
    parser.add_argument("-topk", action="store_true", help="score the valid list during training")
    text = "how many classes to show or count (the .data file's top)"
    parser.add_argument("-t", dest="top", type=arguments.number(int, 0), metavar="N", help=text)
    parser.add_argument("-dontuse_opencv", action="store_true", help=darknet_flags.INERT)
    return parser


def run(argv: Sequence[str], console: Console) -> int:
    args = darknet_flags.parse(parser := build_parser(), argv)
    darknet_flags.check_command(parser, args, _NEEDED)
    darknet_flags.prepare(args, console)
    sources = replace(arguments.sources_from(args), kind="classifier")
    if args.command == "train":
        options = darknet_flags.training_options(args, parser, sources)
        train.start(replace(options, map=args.topk, map_epochs=_EPOCHS_PER_SCORE), console)
        return 0
    inputs = Inputs(sources, console)
    if not (args.top or inputs.has("top")):
        inputs.top = 1
    return (_valid if args.command == "valid" else _predict)(args, inputs, console)


def _valid(args: argparse.Namespace, inputs: Inputs, console: Console) -> int:
    start = compute_flags.starter(compute_flags.compute_from(args), console)
    evaluator, variables = loading.load_evaluation(inputs, MapSettings(), start)
    images = first = within = 0

    def observe(image: ScoredImage) -> None:
        nonlocal images, first, within
        hits = image.matches["hit"]
        first, within = first + int(hits[:1].sum()), within + int(hits[: inputs.top].sum())
        console.say(running_accuracy_line(images, first, within, inputs.top))
        images += 1

    console.say(" TOP calculation...\n")
    evaluator.evaluate(variables, range(len(evaluator.valid)), [observe])
    return 0


def _predict(args: argparse.Namespace, inputs: Inputs, console: Console) -> int:
    start = compute_flags.starter(compute_flags.compute_from(args), console)
    least = loading.usual_threshold(inputs)
    classification = loading.load_detection(inputs, start, least, batched=False)
    height, width = classification.predictor.forward.network.batching.size
    began = time.perf_counter()

    def timed() -> Iterator[str]:
        nonlocal began
        for path in [args.source] if args.source else typed_paths(console):
            began = time.perf_counter()
            yield next(filter(os.path.exists, spellings(path)), path)

    with interruptible():
        for path, pixels, found in classification.in_images(timed()):
            took = f"{path}: Predicted in {1000 * (time.perf_counter() - began):f} milli-seconds."
            console.say(
                "\n".join([f"{width} {height}", took, *classification.lines(found, pixels)])
            )
    return 1 if classification.unreadable else 0
