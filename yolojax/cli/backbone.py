"""Train a detector's first layers as a classifier, and save them as its backbone."""

import argparse
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolojax.cfg.build import Cfg
from yolojax.cfg.classifier_fit import trunk_length, trunk_text
from yolojax.cli import arguments, compute_flags, train
from yolojax.cli.arguments import COUNT, Parser
from yolojax.cli.console import Console
from yolojax.diagnostics import refusal
from yolojax.display.listener import Listener
from yolojax.extras import command_line
from yolojax.formats import kinds
from yolojax.formats.outputs import prepare_output, write_text
from yolojax.formats.weights import read_weights, write_weights
from yolojax.importing.making import InitOptions, make_project
from yolojax.importing.reading import ImportOptions
from yolojax.project.inputs import Inputs, Sources
from yolojax.project.run_files import RunFiles
from yolojax.training.options import TrainingOptions


def build_parser() -> Parser:
    parser = Parser("yolojax backbone", __doc__)
    add = parser.add_argument
    add("source", nargs="+", metavar="SOURCE", help="a folder or .zip with a folder for each class")
    add("--cfg", required=True, metavar="FILE", help="the detector's cfg, or a bundled one's name")
    add("--out", required=True, metavar="DIR", help="the folder to write")
    add("--layers", type=COUNT, metavar="N", help="how many to train (all before the first head)")
    add("--resume", action="store_true", help="continue from the checkpoint, if there is one")
    add("--overwrite", action="store_true", help="replace the files of an earlier run in DIR")
    add("--seed", type=arguments.SEED, metavar="N", help="fixes every random choice (0)")
    arguments.add_recipe(parser, "tuned")
    arguments.add_overrides(parser)
    arguments.add_tolerance(parser)
    compute_flags.add_compute(parser, trains=True)
    return parser


def run(argv: Sequence[str], console: Console) -> None:
    args = (parser := build_parser()).parse(argv)
    if args.resume and args.overwrite:
        parser.error("--resume keeps what is there, and --overwrite replaces it: choose one")
    detector = Inputs(Sources(args.cfg, kind="detector"), console)
    detector.conclude()
    assert detector.cfg
    layers, stem = args.layers or trunk_length(detector.cfg), Path(detector.cfg.path).stem
    text, folder = trunk_text(detector.cfg, layers), Path(os.path.abspath(args.out))
    cfg, data, out = (
        folder / n for n in (f"{stem}-trunk.cfg", "obj.data", f"{stem}.conv.{layers}")
    )
    if out.exists():
        prepare_output(out, kinds.BACKBONE)
    if args.resume and cfg.is_file() and data.is_file():
        console.note(f"Going on with the images that {data} lists; SOURCE is not read again")
    else:
        _make_project(args, cfg, text, console)
    sources = replace(arguments.sources_from(args), cfg=str(cfg), data=str(data))
    inputs = Inputs(replace(sources, kind="classifier"), Listener())
    inputs.problems.raise_if_failed()
    assert inputs.cfg
    _check_same_trunk(detector.cfg, inputs.cfg, layers)
    files = RunFiles(folder / "backup", cfg.stem)
    options = TrainingOptions(
        sources=sources,
        compute=compute_flags.compute_from(args),
        backup=str(files.folder),
        seed=args.seed,
        resume=args.resume,
        map=inputs.has("valid"),
        becomes_latest=False,
    )
    train.start(options, console)
    trained = read_weights(str(files.weights("final")), inputs.cfg.network)
    write_weights(out, trained.below(layers), kinds.BACKBONE)
    console.note(f"Saved the backbone as {out}. To train the detector from it, with its .data:")
    words = ["yolojax", "train", "--cfg", args.cfg, "--data", "obj.data", "--weights", str(out)]
    console.say(command_line(words))


def _make_project(args: argparse.Namespace, cfg: Path, text: str, console: Console) -> None:
    if (folder := cfg.parent).joinpath("obj.data").exists() and not cfg.exists():
        raise refusal(str(folder), "it holds another project", "give --out a new folder")
    if cfg.exists() and not args.overwrite:
        fix = "pass --resume to go on with it, or --overwrite to start again"
        raise refusal(str(folder), "it already holds a backbone's project", fix)
    sources = arguments.sources_from(args)
    reading = ImportOptions(sources=args.source, seed=args.seed or 0, tolerance=sources.tolerance)
    options = InitOptions(
        reading=reading,
        out=args.out,
        overrides=sources.overrides,
        overwrite=args.overwrite,
        fits_input=True,
    )
    with tempfile.TemporaryDirectory() as temporary:
        write_text(draft := Path(temporary, cfg.name), text, kinds.CFG)
        console.show_as(str(draft), str(cfg))
        make_project(replace(options, cfg=str(draft)), console)


def _check_same_trunk(detector: Cfg, classifier: Cfg, layers: int) -> None:
    ours, theirs = (
        [(index, tensor) for index, tensor in each.network.tensors() if index < layers]
        for each in (detector, classifier)
    )
    if ours != theirs:
        problem = f"its first {layers} layers are not those of {detector.path}"
        raise refusal(classifier.path, problem, "start again with --overwrite, and no --resume")
