"""Save the first N layers of a .weights file, as a backbone to train from."""

import os
from collections.abc import Sequence
from pathlib import Path

from yolojax.cli.arguments import COUNT, Parser
from yolojax.cli.console import Console
from yolojax.diagnostics import refusal
from yolojax.formats import kinds
from yolojax.formats.outputs import prepare_output
from yolojax.formats.weights import read_weights, write_weights
from yolojax.project.model import read_model, weights_path
from yolojax.project.sources import Reading, Sources

_ANOTHER = "choose another name"


def build_parser() -> Parser:
    parser = Parser("yolojax partial", __doc__)
    parser.add_argument("cfg", metavar="CFG")
    parser.add_argument("weights", metavar="WEIGHTS")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("layers", type=COUNT, metavar="N")
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    args = build_parser().parse(argv)
    model = read_model(Sources(args.cfg, weights=args.weights), console)
    network, path = model.network, weights_path(args.weights, Reading(console))
    backbone = read_weights(path, network).below(args.layers)
    missing = [i for i, _ in network.tensors() if i < args.layers and i not in backbone.layers]
    if missing:
        problem = f"has no weights that fit layer {missing[0]}"
        raise refusal(args.weights, problem, f"use an N of at most {missing[0]}")
    if args.out.exists() and any(map(args.out.samefile, (path, model.cfg.path))):
        raise refusal(str(args.out), "the output would overwrite an input", _ANOTHER)
    # Converted models have seen no images either, like a backbone, but they are whole.
    is_whole = args.out.is_file() and args.out.stat().st_size >= os.path.getsize(path)
    if is_whole and len(backbone.arrays) < len(network.tensors()):
        raise refusal(str(args.out), "the file exists and is not a backbone", _ANOTHER)
    prepare_output(args.out, kinds.BACKBONE)
    write_weights(args.out, backbone, kinds.BACKBONE)
    console.say(f"Saving weights to {args.out}")
