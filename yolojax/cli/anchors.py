"""Cluster the training boxes into anchors, and print the cfg lines."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolojax.cli import arguments
from yolojax.cli.arguments import COUNT, Parser
from yolojax.cli.console import Console
from yolojax.data.anchors import average_iou, box_sizes, cluster, current_anchors, in_cfg_units
from yolojax.diagnostics import refusal
from yolojax.project.inputs import Inputs
from yolojax.spec.tiling import Resolution

USUAL_SIDE, USUAL_COUNT = 416, 6
ANCHOR_COUNT = arguments.number(int, 1, 1000)


def build_parser() -> Parser:
    parser = Parser("yolojax anchors", __doc__)
    add = parser.add_argument
    add("--data", required=True, metavar="FILE", help="a Darknet .data file")
    add("--cfg", metavar="FILE", help="gives the size, the count, and the anchors to compare with")
    add("--num", type=ANCHOR_COUNT, metavar="N", help="how many anchors (the cfg's num, or 6)")
    add("--width", type=COUNT, metavar="PIXELS", help="the input's width (the cfg's, or 416)")
    add("--height", type=COUNT, metavar="PIXELS", help="the input's height (the cfg's, or 416)")
    add("--seed", type=arguments.SEED, default=0, metavar="N", help="fixes the clustering (0)")
    arguments.add_overrides(parser)
    arguments.add_tiling(parser)
    arguments.add_tolerance(parser)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    args = (parser := build_parser()).parse(argv)
    if args.tile and not args.cfg:
        parser.error("--tile needs --cfg")
    args.set += [f"net.{key}={value}" for key in ("width", "height") if (value := vars(args)[key])]
    sources = replace(arguments.sources_from(args), kind="detector")
    inputs = Inputs(sources, console, check_classes=False)
    train = inputs.dataset("train", training=True)
    inputs.conclude()
    assert train
    network = inputs.cfg.network if inputs.cfg else None
    size = (
        network.batching.size if network else (args.height or USUAL_SIDE, args.width or USUAL_SIDE)
    )
    resolution = network.resolution if network else Resolution(size)
    sizes = box_sizes(train, resolution, bool(network and network.augmentation.letter_box))
    before, cell = current_anchors(network) if network else (None, np.ones(2))
    count = args.num or (USUAL_COUNT if before is None else len(before))
    anchors = in_cfg_units(fitted(sizes, count, args.seed, train.source), cell)

    console.say(f"# {len(sizes)} boxes at {size[1]}x{size[0]}")
    if before is not None:
        console.say(f"# average IoU before: {average_iou(sizes, before * cell):.4f}")
    console.say(f"# average IoU after: {average_iou(sizes, anchors * cell):.4f}")
    console.say("anchors=" + ", ".join(f"{width:g},{height:g}" for width, height in anchors))
    console.say(f"num={count}")
    if before is not None and count != len(before):
        console.note(
            "The count has changed: set each head's mask=, and the filters= before it, to match"
        )


def fitted(sizes: np.ndarray, count: int, seed: int, source: str) -> np.ndarray:
    if len(sizes) < count:
        raise refusal(source, f"{len(sizes)} boxes cannot give {count} anchors", "ask for fewer")
    return cluster(sizes, count, seed)
