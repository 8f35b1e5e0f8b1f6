"""Gathering the images whose labels need a person, and serving the page on which to mend them."""

import contextlib
import os
from pathlib import Path
from typing import get_args

from yolojax.diagnostics import counted, refusal
from yolojax.display.listener import Listener
from yolojax.formats.classes import numbered
from yolojax.inference.loading import load_model
from yolojax.metrics.darknet_map import MapSettings
from yolojax.project.data import Split, read_scoring_sets
from yolojax.project.latest_run import read_latest_run
from yolojax.project.model import read_inputs
from yolojax.project.resolving import resolve_model
from yolojax.project.sources import Reading, Sources
from yolojax.reviewing.editing import Editor
from yolojax.reviewing.queue import Entry, Findings, entries_of
from yolojax.reviewing.server import ReviewServer
from yolojax.runtime.compute import Compute
from yolojax.runtime.startup import starter
from yolojax.signals import interruptible


def review(sources: Sources, compute: Compute, port: int, listener: Listener) -> None:
    """It serves until it is interrupted. Every decision has been saved by then."""
    if sources.tolerance.box_format not in (None, "centres"):
        raise refusal("--box-format", "review writes boxes as centres", "convert them with init")
    sources = _resolved(sources, listener)
    entries, names = _queue(sources, compute, listener)
    if not entries:
        listener.say("No image needs a look.")
        return
    editor = Editor(entries, names)
    try:
        server = ReviewServer(port, editor, sources.tolerance.exif)
    except OSError as error:
        problem = f"port {port} cannot be used: {error.strerror}"
        raise refusal("--port", problem, "leave it out") from None
    with server, interruptible():
        listener.note(
            f"{counted(len(entries), 'image')} to look at. Open this, and stop with Ctrl-C:"
        )
        listener.say(server.url)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
    listener.note(f"{editor.confirmed} of {counted(len(entries), 'image')} are confirmed")


def _resolved(sources: Sources, listener: Listener) -> Sources:
    """Data that the latest run did not train on can be reviewed without a model."""
    if sources.data and not (sources.cfg or sources.weights):
        latest = read_latest_run()
        if not (latest and Path(latest.data).resolve() == Path(sources.data).resolve()):
            listener.note("No model is named, so none suggests boxes: --weights names one")
            return sources
    return resolve_model(sources, listener)


def _queue(sources: Sources, compute: Compute, listener: Listener) -> tuple[list[Entry], list[str]]:
    reading = Reading(listener)
    data, files = read_inputs(sources, reading, runs_exports=True)
    data.task.check_box_options({"review": True}, reading.problems)
    splits: list[Split] = list(filter(data.has, get_args(Split))) or ["train"]
    lists = [read_scoring_sets(data, None, reading, split) for split in splits]
    model = load_model(files, reading, starter(compute, listener)) if sources.weights else None
    if not model:
        reading.conclude()
    names = model.files.names if model else data.lists.names or numbered(data.classes or 0)
    if not names:
        raise refusal(str(sources.data), "the classes have no names", "add names = obj.names")
    entries: dict[str, Entry] = {}
    for images, difficult in lists:
        assert images
        findings = Findings(names) if model else None
        if model and findings:
            scorer = model.scorer((images, difficult), MapSettings(), sources.tolerance.bad)
            scorer(observers=[findings.observe])
        entries |= {os.path.abspath(x.image): x for x in entries_of(images, names, findings)}
    return sorted(entries.values(), key=lambda entry: -entry.worth), list(names)
