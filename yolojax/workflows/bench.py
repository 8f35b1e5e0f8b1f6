"""Timing and scoring models on this machine, to choose which one to ship."""

import itertools
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolojax.dataset.synthetic import draw_sample
from yolojax.diagnostics import counted, excerpt, refusal
from yolojax.display.listener import Listener, NoRepeats
from yolojax.formats.tables import aligned
from yolojax.inference.loading import LoadedModel, ScoringSets, Start, load_model
from yolojax.inference.pipeline import Pipeline
from yolojax.media.images import read_image
from yolojax.metrics.darknet_map import MapSettings
from yolojax.onnx.metadata import is_export, read_onnx
from yolojax.onnx.ncnn import files_of, is_ncnn
from yolojax.project.model import read_inputs, weights_path
from yolojax.project.resolving import resolve_model
from yolojax.project.sources import Reading, Sources
from yolojax.runtime.compute import Compute, cores, limit_cores
from yolojax.runtime.startup import starter
from yolojax.spec.tiling import written
from yolojax.workflows.scoring import load_with_images, opened_source

_SECONDS, _FEWEST_RUNS, _IMAGES = 2.0, 5, 8


def bench(
    models: Sequence[str],
    sources: Sources,
    sizes: str | None,
    threads: int | None,
    compute: Compute,
    listener: Listener,
) -> None:
    """`threads` holds for the rest of the process."""
    changes = list(map(_size_overrides, (sizes or "").replace(",", " ").split())) or [()]
    if threads and not limit_cores(threads) and not all(map(is_export, models)):
        problem = "JAX cannot be held to some threads on this system"
        raise refusal("--threads", problem, "name exported models")
    once = NoRepeats(listener)
    named = (replace(sources, weights=x, cfg=None if is_export(x) else sources.cfg) for x in models)
    resolved, start = (
        [resolve_model(x, once, wants_images=False) for x in named],
        starter(compute, once),
    )
    data = {each.data for each in resolved} - {None}
    rows: list[list[str]] = []
    with opened_source(data.pop() if len(data) == 1 else None, once) as source:
        for name, each in zip(models, resolved, strict=True):
            for change in _possible(changes, each, listener):
                own = replace(each, data=source, overrides=(*each.overrides, *change))
                rows.append([name, *_measured(own, start, once)])
    listener.note(f"One image at a time on {counted(cores(), 'core')}, with resizing and NMS:")
    listener.say(aligned([["model", "input", "MB", "ms", "score" if source else ""], *rows]))


def _size_overrides(text: str) -> tuple[str, ...]:
    size = re.fullmatch(r"([0-9]{1,5})(?:[x×]([0-9]{1,5}))?", text.lower())
    if not size:
        raise refusal("--sizes", f"{excerpt(text)} is not a size", "write 224,320 or 640x352")
    return f"net.width={size[1]}", f"net.height={size[2] or size[1]}"


def _possible(
    changes: list[tuple[str, ...]], sources: Sources, listener: Listener
) -> list[tuple[str, ...]]:
    weights = str(sources.weights)
    if any(changes) and is_export(weights) and not read_onnx(weights).stride:
        listener.note(
            f"{weights} has only its own size; an ONNX export with --dynamic takes others"
        )
        return [()]
    return changes


def _measured(sources: Sources, start: Start, listener: Listener) -> Iterator[str]:
    reading = Reading(listener)
    sets: ScoringSets | None = None
    if sources.data:
        model, sets = load_with_images(sources, "valid", reading, start)
        images = [read_image(path, exif=sets[0].exif) for path in sets[0].images[:_IMAGES]]
    else:
        model = load_model(read_inputs(sources, reading, runs_exports=True)[1], reading, start)
        images = [draw_sample(np.random.default_rng(0)).pixels]
    path = Path(weights_path(str(sources.weights), reading))
    yield written(model.files.network.batching.size)
    yield f"{os.path.getsize(files_of(path)[1] if is_ncnn(path) else path) / 1e6:.1f}"
    yield f"{_milliseconds(model, images, listener):.1f}"
    score = sets and model.scorer(sets, MapSettings(), sources.tolerance.bad)()
    kind = "training image" if score and score.on_training_images else "image"
    on = f"on {counted(len(sets[0]), kind)}" if sets else ""
    yield f"{score.headline:.4f} {score.measure.name} {on}" if score else ""


def _milliseconds(model: LoadedModel, images: list[np.ndarray], listener: Listener) -> float:
    """The median, after a first run that compiles."""
    files = model.files
    predictor = model.predictor(files.network, model.default_thresh, None, batched=False)
    results = Pipeline(predictor, files.names, listener, top=files.top).in_images(
        itertools.cycle(images)
    )
    next(results)
    times = [time.perf_counter()]
    while len(times) <= _FEWEST_RUNS or times[-1] - times[0] < _SECONDS:
        next(results)
        times.append(time.perf_counter())
    return 1000 * float(np.median(np.diff(times)))
