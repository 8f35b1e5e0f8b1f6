"""Cluster the training boxes into anchors, and print the cfg lines."""

from collections.abc import Sequence

import numpy as np

from yolojax.cli import arguments
from yolojax.cli.arguments import COUNT, Parser
from yolojax.cli.console import Console
from yolojax.dataset.anchors import average_iou, box_sizes, cluster, current_anchors, in_cfg_units
from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import refusal
from yolojax.display.listener import Listener
from yolojax.project.data import read_split
from yolojax.project.model import read_inputs
from yolojax.project.sources import Reading, Sources
from yolojax.spec.network import Network
from yolojax.spec.tiling import Resolution
from yolojax.tasks import DETECTION
from yolojax.workflows.arguments import sources_from

USUAL_SIDE, USUAL_COUNT = 416, 6
ANCHOR_COUNT = arguments.number(int, 1, 1000)


def build_parser() -> Parser:
    parser = Parser("yolojax anchors", __doc__)
    parser.option("--data", "FILE", "a Darknet .data file", required=True)
    parser.option("--cfg", "FILE", "gives the size, the count, and the anchors to compare with")
    parser.option("--num", "N", "how many anchors (the cfg's num, or 6)", type=ANCHOR_COUNT)
    parser.option("--width", "PIXELS", "the input's width (the cfg's, or 416)", type=COUNT)
    parser.option("--height", "PIXELS", "the input's height (the cfg's, or 416)", type=COUNT)
    parser.option("--seed", "N", "fixes the clustering (0)", default=0)
    arguments.add_overrides(parser)
    arguments.add_tiling(parser)
    arguments.add_tolerance(parser)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    parser = build_parser()
    args = parser.parse(argv)
    if args.tile and not args.cfg:
        parser.error("--tile needs --cfg")
    sides = {"width": args.width, "height": args.height}
    args.overrides += [f"net.{key}={value}" for key, value in sides.items() if value]
    train, network, _ = training_boxes(sources_from(vars(args), task=DETECTION), console)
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


def training_boxes(sources: Sources, listener: Listener) -> tuple[Dataset, Network | None, int]:
    """With the network, if a cfg is named, and the number of classes."""
    reading = Reading(listener)
    data, model = read_inputs(sources, reading, check_classes=False)
    train = read_split(data, "train", model.cfg if model else None, reading, training=True)
    reading.conclude()
    assert train
    return train, model.network if model else None, data.classes or 0
