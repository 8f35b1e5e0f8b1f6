"""Darknet's `detector test`, `valid` and `demo`, with their printouts and files."""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from yolojax.cli.compute_flags import compute_from, starter
from yolojax.cli.console import Console
from yolojax.data.label_paths import LabelFinder
from yolojax.data.video import Video
from yolojax.diagnostics import Problems
from yolojax.display.draw import draw_detections, write_picture
from yolojax.formats import kinds
from yolojax.formats.datafile import spellings
from yolojax.formats.outputs import write_text
from yolojax.inference import loading, results
from yolojax.inference.video_writing import video_writer
from yolojax.project.inputs import Inputs
from yolojax.runtime.signals import interruptible
from yolojax.scoring.darknet_map import NMS_THRESHOLD
from yolojax.scoring.nms import Detections

if TYPE_CHECKING:
    from yolojax.inference.detection import Detection

_VALID_THRESHOLD, _VALID_OVERLAP = 0.001, 0.6


def _load(
    args: argparse.Namespace,
    inputs: Inputs,
    console: Console,
    threshold: float,
    overlap: float = NMS_THRESHOLD,
    *,
    batched: bool,
) -> "Detection":
    start = starter(compute_from(args), console)
    detection = loading.load_detection(
        inputs, start, threshold, batched=batched, most_overlap=args.nms or overlap
    )
    labels = range(len(detection.names))
    detection.skipped = [label for label in labels if any(label in s for s in args.skipclasses)]
    return detection


def test(args: argparse.Namespace, inputs: Inputs, console: Console) -> int:
    detection = _load(args, inputs, console, args.thresh, batched=False)
    names, paths = detection.names, [args.source] if args.source else typed_paths(console)
    began = time.perf_counter()

    def timed() -> Iterator[str]:
        nonlocal began
        for path in paths:
            began = time.perf_counter()
            yield next(filter(os.path.exists, spellings(path)), path)

    with interruptible(), contextlib.ExitStack() as outputs:
        record = args.out and outputs.enter_context(
            results.json_array(Path(args.out), kinds.DETECTIONS)
        )
        for number, (path, pixels, found) in enumerate(detection.in_images(timed()), 1):
            took = f"{path}: Predicted in {1000 * (time.perf_counter() - began):f} milli-seconds."
            console.say(
                "\n".join(
                    [
                        took,
                        *results.detection_lines(found, names, pixels.shape[:2], args.ext_output),
                    ]
                )
            )
            write_picture(Path("predictions.jpg"), draw_detections(pixels, found, names))
            if record:
                record(results.frame_record(number, path, found, names))
            if args.save_labels:
                _replace_labels(path, found)
    return 1 if detection.unreadable else 0


def typed_paths(console: Console) -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            console.note("Enter Image Path: ")
        line = ""
        with contextlib.suppress(KeyboardInterrupt):  # how people leave Darknet's prompt
            line = os.fsdecode(sys.stdin.buffer.readline())
        if not line:
            return
        if path := line.rstrip("\r\n").removeprefix("\ufeff"):
            yield path


def _replace_labels(image: str, found: Detections) -> None:
    if path := LabelFinder(Problems()).destination(image):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, results.label_text(found), kinds.PLAIN)


def valid(args: argparse.Namespace, inputs: Inputs, console: Console) -> int:
    dataset, data = inputs.dataset("valid", labelled=False), inputs.data
    folder = data.folder("results", Path("results"), inputs.problems) if data else Path()
    form = (data.plain("eval") if data else None) or "voc"
    if data and form not in ("voc", "coco"):
        inputs.problems.error(
            data.entries["eval"].where, f"eval = {form} is not supported", "use voc or coco"
        )
    detection = _load(args, inputs, console, _VALID_THRESHOLD, _VALID_OVERLAP, batched=True)
    assert dataset
    folder.mkdir(parents=True, exist_ok=True)
    if form == "coco":
        detection.write_coco_results(dataset, folder / f"{args.out or 'coco_results'}.json")
    else:
        detection.write_voc_results(dataset, folder, args.out or "comp4_det_test_")
    console.note(f"The results are in {folder}")
    return 1 if detection.unreadable else 0


def demo(args: argparse.Namespace, inputs: Inputs, console: Console) -> int:
    inputs.problems.raise_if_failed()
    video = Video(args.source or args.c)
    detection = _load(args, inputs, console, args.thresh, batched=False)
    # Ctrl-C is the only end that a camera has.
    ending = contextlib.nullcontext() if video.is_file else contextlib.suppress(KeyboardInterrupt)
    with interruptible(), ending, contextlib.ExitStack() as outputs:
        record = args.json_file_output and outputs.enter_context(
            results.json_array(args.json_file_output, kinds.DETECTIONS)
        )
        write = args.out_filename and outputs.enter_context(video_writer(args.out_filename, video))
        began = latest = time.perf_counter()
        for number, (name, pixels, found) in enumerate(detection.in_video(video), 1):
            before, latest = latest, time.perf_counter()
            lines = results.detection_lines(
                found, detection.names, pixels.shape[:2], args.ext_output
            )
            rates = f"FPS:{1 / (latest - before):.1f} \t AVG_FPS:{number / (latest - began):.1f}"
            console.say("\n".join(["Objects:", "", *lines, "", rates]))
            if (write or args.prefix) and not args.dontdraw_bbox:
                pixels = np.asarray(draw_detections(pixels, found, detection.names))
            if write:
                write(pixels)
            if args.prefix:
                write_picture(Path(f"{args.prefix}_{number:08d}.jpg"), Image.fromarray(pixels))
            if record:
                record(results.frame_record(number, name, found, detection.names))
            if args.time_limit_sec and latest - began > args.time_limit_sec:
                break
    console.say("Stream closed.")
    return 1 if detection.unreadable else 0
