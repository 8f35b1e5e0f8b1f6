"""Darknet's `detector test`, `valid` and `demo`, with their printouts and files."""

import argparse
import contextlib
import time
from pathlib import Path

import numpy as np
from PIL import Image

from yolojax.cli.console import Console
from yolojax.cli.darknet_flags import open_pipeline, timed_results
from yolojax.dataset.paths import LabelFinder
from yolojax.diagnostics import Problems
from yolojax.display.draw import write_picture
from yolojax.formats import kinds
from yolojax.formats.outputs import write_text
from yolojax.inference.detections import darknet_lines, darknet_record
from yolojax.inference.loading import LoadedModel, load_model
from yolojax.inference.result_files import (
    json_array,
    label_text,
    write_coco_results,
    write_voc_results,
)
from yolojax.media.live import is_live, open_video
from yolojax.media.video_writer import video_writer
from yolojax.metrics.nms import ScoredBoxes
from yolojax.project.data import read_split
from yolojax.project.model import read_inputs
from yolojax.project.sources import Reading, Sources
from yolojax.runtime.startup import starter
from yolojax.signals import interruptible
from yolojax.workflows.arguments import compute_from

_VALID_THRESHOLD, _VALID_OVERLAP = 0.001, 0.6


def test(args: argparse.Namespace, model: LoadedModel, console: Console) -> int:
    pipeline = open_pipeline(args, model, args.thresh, args.nms)
    with interruptible(), contextlib.ExitStack() as outputs:
        add = args.out and outputs.enter_context(json_array(Path(args.out), kinds.DETECTIONS))
        for number, (found, took) in enumerate(timed_results(pipeline, args.source, console), 1):
            console.say("\n".join([took, *darknet_lines(found, args.ext_output)]))
            write_picture(Path("predictions.jpg"), found.plot())
            if add:
                add(darknet_record(found, number))
            if args.save_labels:
                _replace_labels(str(found.path), found.rows)
    return 1 if pipeline.unreadable else 0


def _replace_labels(image: str, found: ScoredBoxes) -> None:
    path = LabelFinder(Problems()).destination(image)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, label_text(found), kinds.PLAIN)


def valid(args: argparse.Namespace, sources: Sources, console: Console) -> int:
    reading = Reading(console)
    data, files = read_inputs(sources, reading)
    dataset, file = read_split(data, "valid", None, reading, labelled=False), data.file
    folder = file.folder("results", Path("results"), reading.problems) if file else Path()
    form = (file.plain("eval") if file else None) or "voc"
    if file and form not in ("voc", "coco"):
        problem = f"eval = {form} is not supported"
        reading.problems.error(file.entries["eval"].where, problem, "use voc or coco")
    model = load_model(files, reading, starter(compute_from(vars(args)), console))
    assert dataset
    overlap = args.nms or _VALID_OVERLAP
    pipeline = open_pipeline(args, model, _VALID_THRESHOLD, overlap, batched=True)
    numbers = console.track(range(len(dataset)), "Detecting")
    results = pipeline.in_images(dataset.images[number] for number in numbers)
    folder.mkdir(parents=True, exist_ok=True)
    if form == "coco":
        write_coco_results(folder / f"{args.out or 'coco_results'}.json", results)
    else:
        write_voc_results(folder, args.out or "comp4_det_test_", pipeline.names, results)
    console.note(f"The results are in {folder}")
    return 1 if pipeline.unreadable else 0


def demo(args: argparse.Namespace, model: LoadedModel, console: Console) -> int:
    source, json = str(args.source or args.c), args.json_file_output
    video = open_video(source, 1, console.note)
    pipeline = open_pipeline(args, model, args.thresh, args.nms)
    # Ctrl-C is the only end that a camera has.
    ending = contextlib.suppress(*[KeyboardInterrupt] * is_live(source))
    with interruptible(), ending, contextlib.ExitStack() as outputs:
        add = json and outputs.enter_context(json_array(json, kinds.DETECTIONS))
        write = args.out_filename and outputs.enter_context(video_writer(args.out_filename, video))
        began = latest = time.perf_counter()
        for number, found in enumerate(
            outputs.enter_context(contextlib.closing(pipeline.in_video(video))), 1
        ):
            before, latest = latest, time.perf_counter()
            rates = f"FPS:{1 / (latest - before):.1f} \t AVG_FPS:{number / (latest - began):.1f}"
            console.say(
                "\n".join(["Objects:", "", *darknet_lines(found, args.ext_output), "", rates])
            )
            draws = (write or args.prefix) and not args.dontdraw_bbox
            pixels = np.asarray(found.plot() if draws else found.image)
            if write:
                write(pixels, found.time or 0)
            if args.prefix:
                write_picture(Path(f"{args.prefix}_{number:08d}.jpg"), Image.fromarray(pixels))
            if add:
                add(darknet_record(found, number))
            if args.time_limit_sec and latest - began > args.time_limit_sec:
                break
    console.say("Stream closed.")
    return 1 if pipeline.unreadable else 0
