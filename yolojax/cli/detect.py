"""Detect or classify in images, folders or videos. With no files named, uses the latest run."""

import argparse
import collections
import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from yolojax.cli import arguments, compute_flags, detector
from yolojax.cli.arguments import FRACTION, Parser
from yolojax.cli.console import Console
from yolojax.data.dataset import is_clutter, list_entries
from yolojax.data.images import ImageError, image_size
from yolojax.data.paths import Locator
from yolojax.data.video import Video
from yolojax.diagnostics import InputError, Location, Problems
from yolojax.display.draw import write_picture
from yolojax.formats import kinds
from yolojax.formats.outputs import may_replace
from yolojax.inference import loading, results
from yolojax.inference.labelling import FAINTEST, Labeller
from yolojax.inference.video_writing import video_writer
from yolojax.project.inputs import Inputs
from yolojax.project.latest_run import from_latest_run
from yolojax.runtime.signals import interruptible
from yolojax.scoring.darknet_map import NMS_THRESHOLD
from yolojax.scoring.nms import Detections, selected

if TYPE_CHECKING:
    from yolojax.inference.detection import Detection


def build_parser() -> Parser:
    parser = Parser(
        "yolojax detect", __doc__, epilog="Darknet's `detect CFG WEIGHTS IMAGE` works too."
    )
    add = parser.add_argument
    add("inputs", nargs="+", metavar="SOURCE", help="an image, a folder, a .txt list or a video")
    arguments.add_files(parser)
    add("--names", metavar="FILE", help="the class names, if there is no --data")
    text = "lowest score to report (0.25, or none for a classifier)"
    add("--thresh", type=FRACTION, metavar="X", help=text)
    arguments.add_top(parser)
    add(
        "--nms",
        type=arguments.number(float, 0.01, 1),
        default=NMS_THRESHOLD,
        metavar="X",
        help="overlap above which the weaker box goes (0.45)",
    )
    add(
        "--out",
        type=Path,
        default=Path("detections"),
        metavar="DIR",
        help="folder for drawn pictures and videos (detections)",
    )
    add(
        "--video-format",
        choices=("mp4", "webm", "avi"),
        default="mp4",
        help="mp4 is slow to write without ffmpeg; avi is quick, but no browser plays it (mp4)",
    )
    add("--no-draw", action="store_true", help="write no pictures or videos")
    arguments.add_json(parser, kinds.DETECTIONS, "write the detections in Darknet's JSON form")
    add(
        "--save-labels", action="store_true", help="write a label file for each image that has none"
    )
    add(
        "--overwrite-labels",
        action="store_true",
        help="write label files in place of existing ones too, which are kept as .bak",
    )
    add("--ignore-exif", action="store_true", help="do not apply EXIF rotation")
    arguments.add_overrides(parser)
    arguments.add_tiling(parser)
    arguments.add_adapt(parser)
    compute_flags.add_compute(parser, loads=False)
    return parser


def run(argv: Sequence[str], console: Console) -> int:
    if "--cfg" not in argv and any(
        word.lower().endswith(".cfg") and word[0] != "-" for word in argv
    ):
        return detector.run_positional_detect(argv, console)
    args = build_parser().parse(argv)
    sources = arguments.sources_from(args)
    if not (sources.cfg and sources.weights):
        sources = from_latest_run(sources, console)
        console.note(f"Detecting with {sources.weights} and {sources.cfg}")
    inputs = Inputs(sources, console)
    paths = list(_expand(args.inputs, inputs.problems))
    videos = [path for path in paths if path.lower().endswith(kinds.VIDEO_ENDINGS)]
    images = [path for path in paths if not path.lower().endswith(kinds.VIDEO_ENDINGS)]
    labeller = None
    if args.thresh is None:
        args.thresh = loading.usual_threshold(inputs)
    if inputs.classifies and (args.save_labels or args.overwrite_labels):
        problem, fix = "a classifier has no label files", "use --json to save its answers"
        inputs.problems.error(Location("--save-labels"), problem, fix)
    elif args.save_labels or args.overwrite_labels:
        labeller = Labeller(inputs.names, args.thresh, args.overwrite_labels, console)
        labeller.check(images, inputs.problems)
        for video in videos[:1]:
            inputs.problems.warn(Location(video), "a video gets no label files", "use --json")
    if not args.no_draw and args.out.exists() and not args.out.is_dir():
        inputs.problems.error(Location(str(args.out)), "this is a file", "give --out a folder")
    batched = len(images) > 1 or bool(videos) or _is_tiled(images, inputs)
    detection = loading.load_detection(
        inputs,
        compute_flags.starter(compute_flags.compute_from(args), console),
        args.thresh * (FAINTEST if labeller else 1),
        batched=batched,
        most_overlap=args.nms,
    )
    with interruptible(), contextlib.ExitStack() as outputs:
        record = args.json and outputs.enter_context(
            results.json_array(args.json, kinds.DETECTIONS)
        )
        writer = _Writer(args, detection, record or (lambda _: None), paths, console)
        with contextlib.closing(labeller) if labeller else contextlib.nullcontext():
            writer.images(images, labeller)
        for path in videos:
            try:
                writer.video(path)
            except InputError as error:
                detection.unreadable.append(path)
                console.note(str(error))
    return 1 if detection.unreadable else 0


def _is_tiled(images: Sequence[str], inputs: Inputs) -> bool:
    inputs.settle_tiling()
    with contextlib.suppress(ImageError):
        if images and inputs.cfg:
            size = image_size(images[0], inputs.sources.tolerance.exif)
            return inputs.cfg.network.resolution.window(size) != size
    return False


def _expand(named: Sequence[str], problems: Problems) -> Iterator[str]:
    for name in named:
        if not os.path.exists(name):
            problems.error(Location(name), "there is no such file or folder", "check the path")
        elif os.path.isdir(name) or name.lower().endswith(".txt"):
            with problems.collecting():
                entries = [each for each in list_entries(name) if not is_clutter(each, problems)]
                _warn_of_videos(name, problems)
                if not entries:
                    problems.error(
                        Location(name), "there are no images in it", "name the images' own folder"
                    )
                locator = Locator([name], problems)
                yield from (locator.find(entry) or entry.value for entry in entries)
        else:
            yield name


def _warn_of_videos(folder: str, problems: Problems) -> None:
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        if name.lower().endswith(kinds.VIDEO_ENDINGS) and not name.startswith("."):
            where = Location(os.path.join(folder, name))
            problems.warn(where, "a folder's videos are skipped", "name them too", "folder-video")


class _Writer:
    def __init__(
        self,
        args: argparse.Namespace,
        detection: "Detection",
        record: Callable[[object], None],
        paths: list[str],
        console: Console,
    ) -> None:
        self.args, self.detection, self.record, self.console = args, detection, record, console
        self._taken = {os.path.realpath(path) for path in paths}
        self._numbers: dict[str, Iterator[int]] = collections.defaultdict(
            lambda: itertools.count(1)
        )

    def images(self, paths: list[str], labeller: Labeller | None) -> None:
        for number, (path, pixels, seen) in enumerate(self.detection.in_images(paths), 1):
            found = self._above_threshold(seen)
            self.record(self.detection.record(number, path, found))
            self.console.say("\n".join([f"{path}:", *self.detection.lines(found, pixels)]))
            if not self.args.no_draw:
                output = self._output(path, ".jpg", kinds.PICTURE)
                write_picture(output, self.detection.drawn(found, pixels))
            if labeller:
                labeller.save(path, seen)
        if paths and not self.args.no_draw:
            self.console.note(f"The pictures are in {self.args.out}")

    def video(self, path: str) -> None:
        source, number = Video(path), 0
        ending = f".{self.args.video_format}"
        output = None if self.args.no_draw else self._output(path, ending, kinds.VIDEO)
        with video_writer(output, source) if output else contextlib.nullcontext() as write:
            for number, (_, pixels, seen) in enumerate(self.detection.in_video(source), 1):
                found = self._above_threshold(seen)
                self.record(self.detection.record(number, path, found))
                if write:
                    write(np.asarray(self.detection.drawn(found, pixels)))
        self.console.note(f"{path}: {number} frames" + (f", drawn in {output}" if output else ""))

    def _above_threshold(self, seen: Detections) -> Detections:
        """The labeller looks below it too."""
        return selected(seen, seen.scores > self.args.thresh)

    def _output(self, source: str, suffix: str, kind: kinds.Kind) -> Path:
        """A name that is neither an input's, nor another output's, nor that of a user's file."""
        self.args.out.mkdir(parents=True, exist_ok=True)
        stem, kept = Path(source).stem, None
        while True:
            number = next(self._numbers[stem + suffix])
            path = self.args.out / f"{stem}{f'-{number}' * (number > 1)}{suffix}"
            if (real := os.path.realpath(path)) not in self._taken:
                if may_replace(path, kind):
                    break
                kept = kept or path
        if kept:
            self.console.note(f"{kept} is not our drawing and is kept, so {path} is written")
        self._taken.add(real)
        return path
