"""The flags that several commands share."""

import argparse
import itertools
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from yolojax.data.dataset import Tolerance
from yolojax.diagnostics import InputError, did_you_mean, letters_of
from yolojax.formats.kinds import Kind
from yolojax.formats.outputs import prepare_output
from yolojax.project.inputs import Sources
from yolojax.recipes import RECIPES
from yolojax.runtime.server import LOOPBACK, Address
from yolojax.spec.keys import SpecError
from yolojax.spec.tiling import Tiling, read_tile

Number = TypeVar("Number", int, float)

NET_FLAGS = ("recipe", "tile", "tile_overlap")  # each is short for --set net.KEY=VALUE

# Other tools' flags: our own names for them, and those that are cfg keys here.
_OUR_FLAGS = {
    "conf": "--thresh", "confthres": "--thresh", "confidence": "--thresh", "threshold": "--thresh",
    "iou": "--nms --iou-thresh", "iouthres": "--nms --iou-thresh", "nmsthresh": "--nms",
    "gpu": "--devices", "gpus": "--devices", "config": "--cfg", "model": "--cfg",
    "output": "--out --backup", "out": "--backup", "project": "--out --backup",
    "savetxt": "--save-labels", "nosave": "--no-draw", "half": "--precision", "amp": "--precision",
    "numworkers": "--workers", "pretrained": "--weights", "savedir": "--out --backup",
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

    @property
    def flags(self) -> list[str]:
        return list(self._option_string_actions)

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        flags = self.flags
        for word in argv:
            flag = word.partition("=")[0]
            if flag.startswith("-") and flag.lstrip("-")[:1].isalpha() and flag not in flags:
                self.error(f"unknown flag {flag}; {self._hint(flag) or 'see --help'}")
        return self.parse_intermixed_args(argv)

    def _hint(self, flag: str) -> str:
        name = letters_of(flag)
        if name in _CFG_KEYS and "--set" in self.flags:
            return "use " + " ".join(f"--set net.{key}=N" for key in _CFG_KEYS[name].split())
        if ours := [each for each in _OUR_FLAGS.get(name, "").split() if each in self.flags]:
            return f"use {ours[0]}"
        near = did_you_mean(flag, self.flags)
        # A whole word, such as --save or --name, is no slip for a flag that only starts with it.
        is_part = re.search(rf"-{re.escape(flag.lstrip('-'))}[-_]", near) or name == "name"
        return "" if is_part else near

    def error(self, message: str) -> NoReturn:
        if self.epilog and message.startswith(("the following", "unrecognized")):
            message += f". {self.epilog}"
        self.exit(2, f"{self.prog}: error: {message}\n")


def number(
    kind: Callable[[str], Number], low: float, high: float = math.inf
) -> Callable[[str], Number]:
    def parse(text: str) -> Number:
        try:
            if low <= (value := kind(text)) <= high and math.isfinite(value):
                return value
        except (ValueError, OverflowError):
            pass
        allowed = f"from {low} to {high}" if high < math.inf else f"of at least {low}"
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a {'whole ' * (kind is int)}number {allowed}"
        )

    return parse


COUNT, FRACTION, PERCENT = number(int, 1), number(float, 0, 1), number(float, 0, 100)
SEED = number(int, 0, 2**31 - 1)


def recall_points(text: str) -> int:
    if (points := number(int, 0, 10**6)(text)) == 1:
        raise argparse.ArgumentTypeError("use 0 for the area under the curve, or at least 2")
    return points


def address(text: str) -> Address:
    """`PORT` on this machine alone, or `HOST:PORT`."""
    match = re.fullmatch(
        r"(?:([\w-]{1,63}(?:\.[\w-]{1,63})*):|\[([\w:.%]+)\]:)?(\d{1,5})", text, re.ASCII
    )
    if not match or int(match[3]) >= 2**16:
        raise argparse.ArgumentTypeError(f"{text!r} is not PORT or HOST:PORT, with a port to 65535")
    return Address(match[1] or match[2] or LOOPBACK, int(match[3]))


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
        ("data", "a Darknet .data file"),
        ("weights", "a .weights file; eval and detect take an exported .onnx too"),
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
    parser.add_argument(
        "--adapt",
        action="store_true",
        help="fit the cfg's classes, filters and schedule to the data, in memory",
    )


def add_split(parser: Parser) -> None:
    choices, text = ("train", "valid", "test"), "the list of the .data file to score (valid)"
    parser.add_argument("--split", choices=choices, default="valid", help=text)


def add_iou_thresh(parser: Parser) -> None:
    text = "IoU above which a detection is right (0.5)"
    parser.add_argument("--iou-thresh", type=FRACTION, default=0.5, metavar="X", help=text)


def add_json(parser: Parser, kind: Kind, text: str = "write the figures there too") -> None:
    parser.add_argument("--json", type=output(kind), metavar="FILE", help=text)


def check_distinct(parser: Parser, args: argparse.Namespace, *outputs: str) -> None:
    given = [name for name in outputs if vars(args)[name]]
    for first, second in itertools.combinations(given, 2):
        if os.path.realpath(vars(args)[first]) == os.path.realpath(vars(args)[second]):
            parser.error(f"--{first} and --{second} name the same file")


def add_top(parser: Parser) -> None:
    text = "for a classifier: how many of its best classes count (the .data file's top, or 5)"
    parser.add_argument("--top", type=COUNT, metavar="K", help=text)


def add_recipe(parser: Parser, usual: str = "darknet") -> None:
    text = f"Darknet's own training, or a modern one that learns more ({usual})"
    parser.add_argument("--recipe", choices=RECIPES, help=text)


def add_overrides(parser: Parser) -> None:
    text = (
        "change a cfg value; SECTION is net, yolo (every head), another section or a layer's number"
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help=text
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
    group = parser.add_argument_group("reading images and labels")
    group.add_argument(
        "--max-bad",
        type=PERCENT,
        default=5.0,
        metavar="PERCENT",
        help="unreadable images, or empty boxes, to allow (5)",
    )
    group.add_argument(
        "--max-unlabelled",
        type=PERCENT,
        default=50.0,
        metavar="PERCENT",
        help="images without a label file to allow (50)",
    )
    group.add_argument(
        "--drop-unknown-classes",
        action="store_true",
        help="drop boxes whose class id is out of range",
    )
    group.add_argument("--ignore-exif", action="store_true", help="do not apply EXIF rotation")


def overrides_from(args: argparse.Namespace) -> tuple[str, ...]:
    given = {key: vars(args).get(key) for key in NET_FLAGS}
    keys = (f"net.{key}={value}" for key, value in given.items() if value is not None)
    return (*keys, *vars(args).get("set", ()))


def sources_from(args: argparse.Namespace) -> Sources:
    """A flag that the command lacks has its default."""
    given = vars(args).get
    tolerance = Tolerance(
        given("max_bad", Tolerance.bad),
        given("max_unlabelled", Tolerance.unlabelled),
        given("drop_unknown_classes", False),
        not given("ignore_exif"),
    )
    return Sources(
        given("cfg"),
        given("data"),
        given("weights"),
        given("names"),
        overrides_from(args),
        given("adapt", False),
        tolerance,
        given("weights_names"),
        top=given("top"),
    )
