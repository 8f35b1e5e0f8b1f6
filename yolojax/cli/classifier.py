"""Darknet's own command line for classifiers, translated onto ours. No window ever opens."""

from collections.abc import Sequence
from dataclasses import replace

from yolojax.cli import arguments, darknet_flags
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.dataset.dataset import Dataset
from yolojax.display.listener import running_accuracy_line
from yolojax.inference.detections import darknet_lines
from yolojax.inference.evaluator import Scorer
from yolojax.inference.loading import LoadedModel, images_to_score, load_model
from yolojax.metrics.darknet_map import MapSettings, ScoredImage
from yolojax.project.data import read_scoring_sets
from yolojax.project.model import read_inputs
from yolojax.project.sources import Reading
from yolojax.runtime.startup import starter
from yolojax.signals import interruptible
from yolojax.tasks import CLASSIFICATION
from yolojax.workflows.arguments import compute_from, sources_from
from yolojax.workflows.train import train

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
    parser = build_parser()
    args = darknet_flags.parse(parser, argv)
    darknet_flags.check_command(parser, args, _NEEDED)
    darknet_flags.prepare(args, console)
    sources = sources_from(vars(args), task=CLASSIFICATION)
    if args.command == "train":
        options = darknet_flags.darknet_options(args, parser, sources)
        train(replace(options, map=args.topk, map_epochs=_EPOCHS_PER_SCORE), console)
        return 0
    reading = Reading(console)
    data, files = read_inputs(sources, reading)
    if files and not (args.top or data.has("top")):
        files = replace(files, top=1)
    valid = read_scoring_sets(data, None, reading)[0] if args.command == "valid" else None
    model = load_model(files, reading, starter(compute_from(vars(args)), console))
    if valid:
        valid = images_to_score(valid, "valid", sources.weights, data, reading)
        _valid(
            model.scorer((valid, None), MapSettings(), sources.tolerance.bad), valid, model, console
        )
        return 0
    pipeline = darknet_flags.open_pipeline(args, model, model.default_thresh)
    height, width = model.files.network.batching.size
    with interruptible():
        for found, took in darknet_flags.timed_results(pipeline, args.source, console):
            console.say("\n".join([f"{width} {height}", took, *darknet_lines(found)]))
    return 1 if pipeline.unreadable else 0


def _valid(scorer: Scorer, valid: Dataset, model: LoadedModel, console: Console) -> None:
    images, first, within, top = 0, 0, 0, model.files.top

    def observe(image: ScoredImage) -> None:
        nonlocal images, first, within
        hits = image.matches["hit"]
        first, within = first + int(hits[:1].sum()), within + int(hits[:top].sum())
        console.say(running_accuracy_line(images, first, within, top))
        images += 1

    console.say(" TOP calculation...\n")
    scorer(range(len(valid)), [observe])
