"""The flags that several commands share."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args

from yolojax.diagnostics import InputError, did_you_mean, letters_of
from yolojax.formats.box_formats import BOX_FORMATS
from yolojax.formats.kinds import Kind
from yolojax.formats.outputs import prepare_output
from yolojax.recipes import RECIPES
from yolojax.runtime.compute import Cluster, Loader
from yolojax.runtime.server import Address, parse_address
from yolojax.spec.keys import SpecError
from yolojax.spec.settings import Precision
from yolojax.spec.tiling import Tiling, read_tile
from yolojax.workflows.arguments import LIMITS

Number = TypeVar("Number", int, float)


# Other tools' flags: our own names for them, and those that are cfg keys here.
_OUR_FLAGS = {
    "conf": "--thresh", "confthres": "--thresh", "confidence": "--thresh", "threshold": "--thresh",
    "iou": "--nms --iou-thresh", "iouthres": "--nms --iou-thresh", "nmsthresh": "--nms",
    "gpu": "--devices", "gpus": "--devices", "config": "--cfg", "model": "--cfg",
    "output": "--out --backup", "out": "--backup", "project": "--out --backup",
    "savetxt": "--save-labels", "nosave": "--no-draw", "half": "--precision", "amp": "--precision",
    "numworkers": "--workers", "pretrained": "--weights", "savedir": "--out --backup",
    "img": "--size", "imgsz": "--size", "imgsize": "--size", "time": "--minutes",
}  # fmt: skip
_CFG_KEYS = {
    "epochs": "max_batches", "iterations": "max_batches", "maxbatches": "max_batches",
    "batch": "batch", "batchsize": "batch", "lr": "learning_rate", "lr0": "learning_rate",
    "learningrate": "learning_rate", "momentum": "momentum", "weightdecay": "decay",
    "img": "width height", "imgsz": "width height", "imgsize": "width height",
    "size": "width height", "width": "width", "height": "height",
}  # fmt: skip


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, which a later flag could change the meaning of, and suggests."""

    def __init__(self, prog: str, description: str | None, **options: Any) -> None:
        super().__init__(prog, description=description, allow_abbrev=False, **options)
        self.hints: dict[str, str] = {}  # for flags that belong to another command

    @property
    def flags(self) -> list[str]:
        return list(self._option_string_actions)

    def switch(self, flag: str, text: str) -> None:
        self.add_argument(flag, action="store_true", help=text)

    def option(self, flag: str, metavar: str, text: str, **more: Any) -> None:
        """A flag that takes a value. A number gets the limits that Python's keyword has."""
        name = flag.lstrip("-").replace("-", "_")
        if name in LIMITS and "type" not in more:
            more["type"] = limited(int if metavar in ("N", "K", "PIXELS") else float, name)
        self.add_argument(flag, metavar=metavar, help=text, **more)

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        flags = self.flags
        for word in argv:
            flag = word.partition("=")[0]
            if flag.startswith("-") and flag.lstrip("-")[:1].isalpha() and flag not in flags:
                self.error(f"unknown flag {flag}; {self._hint(flag) or 'see --help'}")
        for flag, first, second in zip(argv, argv[1:], argv[2:], strict=False):
            is_pair = flag in ("--size", "--tile") and first.isdigit() and second.isdigit()
            if is_pair and not Path(second).exists():
                self.error(f"{flag} takes one word; write {first}x{second}, with the width first")
        return self.parse_intermixed_args(argv)

    def _hint(self, flag: str) -> str:
        name = letters_of(flag)
        ours = [each for each in _OUR_FLAGS.get(name, "").split() if each in self.flags]
        if ours:
            return f"use {ours[0]}"
        if flag in self.hints:
            return self.hints[flag]
        if name in _CFG_KEYS and "--set" in self.flags:
            return "use " + " ".join(f"--set net.{key}=N" for key in _CFG_KEYS[name].split())
        near = did_you_mean(flag, self.flags)
        # A whole word, such as --save or --name, is no slip for a flag that only starts with it.
        is_part = re.search(rf"-{re.escape(flag.lstrip('-'))}[-_]", near) or name == "name"
        return "" if is_part else near

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized") and "--weights" in self.flags:
            message += "; a model is named with --weights"
        if self.epilog and message.startswith(("the following", "unrecognized")):
            message += f". {self.epilog}"
        self.exit(2, f"{self.prog}: error: {message}\n")


def number(
    kind: Callable[[str], Number], low: float, high: float = math.inf
) -> Callable[[str], Number]:
    def parse(text: str) -> Number:
        try:
            value = kind(text)
            if low <= value <= high and math.isfinite(value):
                return value
        except (ValueError, OverflowError):
            pass
        allowed = f"from {low} to {high}" if high < math.inf else f"of at least {low}"
        allowed = "above 0" if 0 < low < 0.001 else allowed
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a {'whole ' * (kind is int)}number {allowed}"
        )

    return parse


COUNT, FRACTION = number(int, 1), number(float, 0, 1)


def limited(kind: Callable[[str], Number], name: str) -> Callable[[str], Number]:
    return number(kind, *LIMITS[name])


def address(text: str) -> Address:
    try:
        return parse_address(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(error.diagnostics[0].problem) from None


def count_or_auto(text: str) -> int | str:
    try:
        return text if text == "auto" else COUNT(text)
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(f"{error}, or auto") from None


def output(kind: Kind) -> Callable[[str], Path]:
    """A file to write. It is refused at once if something else has that name."""

    def parse(text: str) -> Path:
        try:
            prepare_output(Path(text), kind)
        except InputError as error:
            found = error.diagnostics[0]
            raise argparse.ArgumentTypeError(f"{text}: {found.problem}; {found.fix}") from None
        return Path(text)

    return parse


def add_files(parser: Parser, required: Sequence[str] = ()) -> None:
    for name, text in (
        ("cfg", "a Darknet cfg, or the name of a bundled one such as yolov4-tiny.cfg"),
        ("data", "a Darknet .data file; eval takes any labelled folder or .zip too"),
        ("weights", "a .weights file, a run's folder, a published name, or an .onnx to run"),
    ):
        parser.add_argument(f"--{name}", required=name in required, metavar="FILE", help=text)
    add_weights_names(parser)


def add_weights_names(parser: Parser) -> None:
    text = "the class names that the weights learned, if their run did not save them"
    parser.add_argument("--weights-names", metavar="FILE", help=text)


def add_sources(parser: Parser, *, required: Sequence[str] = ()) -> None:
    add_files(parser, required)
    add_overrides(parser)
    add_tiling(parser)
    add_adapt(parser)
    add_tolerance(parser)


def add_adapt(parser: Parser) -> None:
    parser.switch("--adapt", "fit the cfg's classes, filters and schedule to the data, in memory")


def add_split(parser: Parser) -> None:
    choices, text = ("train", "valid", "test"), "the list of the .data file to score (valid)"
    parser.add_argument("--split", choices=choices, default="valid", help=text)


def add_iou_thresh(parser: Parser) -> None:
    parser.option("--iou-thresh", "X", "IoU above which a detection is right (0.5)", default=0.5)


def add_top(parser: Parser) -> None:
    text = "for a classifier: how many of its best classes count (the .data file's top, or 5)"
    parser.add_argument("--top", type=COUNT, metavar="K", help=text)


def add_recipe(parser: Parser, usual: str = "darknet") -> None:
    text = f"Darknet's own training, or a modern one that learns more ({usual})"
    parser.add_argument("--recipe", choices=RECIPES, help=text)


def add_size_and_epochs(parser: Parser) -> None:
    parser.option("--size", "WxH", "the input, in multiples of 32: 640x480, or 640 for a square")
    parser.option("--epochs", "N", "the run's length, as the times that it shows each image")


def add_overrides(parser: Parser) -> None:
    text = (
        "change a cfg value; SECTION is net, yolo (every head), another section or a layer's number"
    )
    parser.add_argument(
        "--set",
        dest="overrides",
        action="append",
        default=[],
        metavar="SECTION.KEY=VALUE",
        help=text,
    )


def _tile(text: str) -> str:
    try:
        return read_tile(text)
    except SpecError as error:
        raise argparse.ArgumentTypeError(f"{text!r} {error.problem}; {error.fix}") from None


def add_tiling(parser: Parser) -> None:
    text = "see large pictures in tiles of so many pixels; auto derives the size from the boxes"
    parser.add_argument("--tile", type=_tile, metavar="WxH|auto|off", help=text)
    text = f"what neighbouring tiles have in common: a share, or pixels ({Tiling.tile_overlap})"
    parser.add_argument("--tile-overlap", type=number(float, 0), metavar="X", help=text)


def add_tolerance(parser: Parser) -> None:
    parser.option("--max-bad", "PERCENT", "unreadable images, or empty boxes, to allow (5)")
    parser.option("--max-unlabelled", "PERCENT", "images without a label file to allow (50)")
    parser.switch("--drop-unknown-classes", "drop boxes whose class id is out of range")
    parser.switch("--ignore-exif", "do not apply EXIF rotation")
    parser.add_argument(
        "--box-format", choices=BOX_FORMATS, help="what a label's numbers are, if that is unclear"
    )


def device_numbers(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,4}(,[0-9]{1,4})*", "".join(text.split())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of device numbers, such as 0,1")
    numbers = tuple(map(int, text.split(",")))
    if len(set(numbers)) < len(numbers):
        raise argparse.ArgumentTypeError(f"{text!r} names a device twice")
    return numbers


def add_compute(parser: Parser, *, loads: bool = True, trains: bool = False) -> None:
    parser.set_defaults(owns_process=True)
    add = parser.add_argument_group("hardware").add_argument
    add(
        "--devices",
        dest="device",
        type=device_numbers,
        metavar="0,1",
        help="share the work among these (0)",
    )
    add(
        "--precision",
        choices=("auto", *get_args(Precision)),
        help="of the convolutions (auto: 16 bits to train on a GPU, and otherwise float32)",
    )
    add(
        "--workers",
        type=limited(int, "workers"),
        metavar="N",
        help="loading threads (one per core)",
    )
    if loads:
        text = "where images are resized and augmented (auto: on the device, unless it is a CPU)"
        add("--loader", choices=("auto", *get_args(Loader)), help=text)
    if trains:
        text = "mini-batches that a device runs in one pass (auto: 1 on a CPU, or as many as fit)"
        add("--together", type=count_or_auto, metavar="N|auto", help=text)
    for flag, text in (
        ("--tf32", "let a GPU round float32 convolutions to TF32 (on)"),
        ("--deterministic", "make a GPU give the same bytes for the same seed (on)"),
    ):
        add(flag, action=argparse.BooleanOptionalAction, default=True, help=text)


def add_cluster(parser: Parser) -> None:
    add = parser.add_argument_group("several hosts (found without flags under srun)").add_argument
    add("--coordinator", type=address, metavar="HOST:PORT", help="where process 0 listens")
    add("--num-processes", type=COUNT, metavar="N", help="how many take part")
    add("--process-id", type=number(int, 0), metavar="N", help="this one's number, from 0")


def cluster_from(args: argparse.Namespace, parser: Parser) -> Cluster | None:
    coordinator = args.coordinator and str(args.coordinator)
    given = coordinator, args.num_processes, args.process_id
    if args.num_processes == 1:
        return None
    if given[1:] == (None, None) and (slurm := Cluster.from_slurm()):
        return Cluster(coordinator, slurm.processes, slurm.process_id)
    if given == (None, None, None):
        return None
    if None in given:
        parser.error("--coordinator, --num-processes and --process-id go together")
    if args.process_id >= args.num_processes:
        parser.error(f"--process-id counts from 0, so it must be below {args.num_processes}")
    return Cluster(*given)
