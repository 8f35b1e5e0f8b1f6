"""Detect or classify in images, folders or videos. With no files named, uses the latest run."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from yolojax.cli import arguments, compute_flags, detector
from yolojax.cli.arguments import FRACTION, Parser
from yolojax.cli.console import Console
from yolojax.cli.detect_outputs import Writer
from yolojax.data.dataset import folder_entries, is_clutter, list_entries
from yolojax.data.images import ImageError, image_size
from yolojax.data.paths import Locator
from yolojax.diagnostics import InputError, Location, Problems
from yolojax.display.draw import Captions, Style
from yolojax.formats import kinds
from yolojax.formats.class_names import chosen_classes
from yolojax.formats.shipped import is_onnx
from yolojax.inference import loading, results
from yolojax.inference.labelling import FAINTEST, Labeller
from yolojax.project.inputs import Inputs
from yolojax.project.latest_run import from_latest_run, without_cfg
from yolojax.runtime.signals import interruptible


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
    text = "report only these classes, by name or number; repeatable"
    add("--classes", action="append", metavar="A,B", help=text)
    text = "of a video, use only every Nth frame (1)"
    add("--frame-stride", type=arguments.COUNT, default=1, metavar="N", help=text)
    text = "name and score, the name alone, or nothing (full)"
    add("--captions", choices=get_args(Captions), default="full", help=text)
    text = "of the boxes (it follows the picture's size)"
    add("--line-width", type=arguments.number(int, 1, 1000), metavar="PIXELS", help=text)
    add(
        "--save-crops",
        action="store_true",
        help="save each object as crops/CLASS/NAME.jpg in --out",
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
    args = (parser := build_parser()).parse(argv)
    for model in filter(is_onnx, args.inputs):
        parser.error(f"name the model with --weights {model}")
    sources = arguments.sources_from(args)
    if is_onnx(sources.weights):
        sources = without_cfg(sources, console)
        compute_flags.warn_if_unused(args, console)
    elif not (sources.cfg and sources.weights):
        sources = from_latest_run(sources, console, wants_images=False)
        console.note(f"Detecting with {sources.weights} and {sources.cfg}")
    inputs = Inputs(sources, console, runs_exports=True)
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
    if inputs.classifies and args.save_crops:
        inputs.problems.error(Location("--save-crops"), "a classifier has no boxes", "leave it out")
    skipped = _skipped(args.classes, inputs)
    if (args.save_crops or not args.no_draw) and args.out.exists() and not args.out.is_dir():
        inputs.problems.error(Location(str(args.out)), "this is a file", "give --out a folder")
    batched = len(images) > 1 or bool(videos) or _is_tiled(images, inputs)
    detection = loading.load_detection(
        inputs,
        compute_flags.starter(compute_flags.compute_from(args), console),
        args.thresh * (FAINTEST if labeller else 1),
        batched=batched,
        most_overlap=args.nms,
    )
    detection.skipped, detection.style = skipped, Style(args.captions, args.line_width)
    with interruptible(), contextlib.ExitStack() as outputs:
        record = args.json and outputs.enter_context(
            results.json_array(args.json, kinds.DETECTIONS)
        )
        writer = Writer(args, detection, record or (lambda _: None), paths, console)
        with contextlib.closing(labeller) if labeller else contextlib.nullcontext():
            writer.images(images, labeller)
        for path in videos:
            try:
                writer.video(path)
            except InputError as error:
                detection.unreadable.append(path)
                console.note(str(error))
    if args.save_crops:
        console.note(f"The crops are in {args.out / 'crops'}, beside any from earlier commands")
    return 1 if detection.unreadable else 0


def _skipped(lists: list[str] | None, inputs: Inputs) -> list[int]:
    """A name may hold a comma."""
    if not (lists and inputs.cfg):
        return []
    words = [
        word for each in lists for word in ([each] if each in inputs.names else each.split(","))
    ]
    with inputs.problems.collecting():
        wanted = chosen_classes(words, inputs.names, "--classes")
        return sorted(set(range(len(inputs.names))) - set(wanted))
    return []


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
                listed = (folder_entries if os.path.isdir(name) else list_entries)(name)
                entries = [each for each in listed if not is_clutter(each, problems)]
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
