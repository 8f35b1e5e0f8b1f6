"""Check a cfg, a data set or weights, and how they fit together, without training."""

from collections.abc import Sequence

from yolojax.cfg.summary import bflops, layer_table
from yolojax.cli import arguments
from yolojax.cli.arguments import Parser
from yolojax.cli.console import Console
from yolojax.data.anchor_checks import check_anchors
from yolojax.data.near_copies import check_copies
from yolojax.diagnostics import Diagnostic, Location
from yolojax.formats import kinds
from yolojax.formats.outputs import write_json
from yolojax.formats.weights import check_header, read_weights
from yolojax.project.inputs import Inputs
from yolojax.recipes import recipe_of

JSON_VERSION = 1


def build_parser() -> Parser:
    parser = Parser("yolojax check", __doc__)
    arguments.add_sources(parser)
    arguments.add_json(parser, kinds.CHECK, "write the counts and diagnostics there too")
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    parser = build_parser()
    args = parser.parse(argv)
    if not (args.cfg or args.data or args.weights):
        parser.error("name at least one of --cfg, --data and --weights")
    inputs = Inputs(arguments.sources_from(args), console, training=True)
    report: dict[str, object] = {"version": JSON_VERSION}
    if inputs.cfg:
        recipe_of(inputs.cfg.network.graph).check(inputs.cfg, inputs.problems, about_to_train=False)
        console.say("\n".join(layer_table(inputs.cfg.network)))
        report["bflops"] = bflops(inputs.cfg.network)
    train = inputs.dataset("train", training=True)
    valid = inputs.scoring_sets()[0] if inputs.has("valid") else None
    if train and inputs.cfg and not recipe_of(inputs.cfg.network.graph).fits_anchors(inputs.cfg):
        check_anchors(inputs.cfg, train, inputs.problems)
    if train and valid:
        inputs.check_overlap(train, valid)
        check_copies(train, valid, console.track, inputs.problems)
    for split, dataset in (("train", train), ("valid", valid)):
        if dataset:
            console.say(inputs.describe(split, dataset))
        if args.data:
            boxes = len(dataset.labels()) if dataset and not inputs.classifies else 0
            report[split] = {"images": len(dataset or ()), "boxes": boxes}
    if args.weights:
        with inputs.problems.collecting():
            console.say(f"{args.weights}: {_describe_weights(inputs.weights_file(), inputs)}")
    found = inputs.problems.diagnostics
    if args.json:
        write_json(
            args.json, report | {"diagnostics": [_as_json(each) for each in found]}, kinds.CHECK
        )
    inputs.conclude()
    console.say(f"No errors, and {len(found)} warning{'s' * (len(found) != 1)}")


def _describe_weights(path: str, inputs: Inputs) -> str:
    if not inputs.cfg:
        return f"{check_header(path):,} images seen; add --cfg to check its length and values"
    network = inputs.cfg.network
    weights = read_weights(path, network)
    if change := inputs.learned.change(weights, network, inputs.names):
        inputs.problems.warn(
            Location(path), f"these weights learned {change}, which are matched by name"
        )
        return f"fits the cfg; {len(change.new)} of its {len(change.wanted)} classes are new"
    if weights.other_classes:
        problem = (
            f"made for {weights.other_classes} classes, not {network.graph.classes},"
            " so it cannot detect"
        )
        inputs.problems.warn(
            Location(path), problem, "training loads all but the heads' convolutions"
        )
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
