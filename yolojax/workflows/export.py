"""Writing a model as ONNX, and measuring what a lower precision has cost. No JAX."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, cast

import numpy as np

from yolojax.cfg.build import Cfg
from yolojax.dataset.dataset import Dataset
from yolojax.dataset.synthetic import draw_sample
from yolojax.diagnostics import Diagnostic, InputError, Location, refusal
from yolojax.display.listener import Listener, NoRepeats
from yolojax.extras import require
from yolojax.formats import kinds
from yolojax.formats.classes import are_numbered, listed
from yolojax.formats.outputs import prepare_output, write_bytes
from yolojax.inference.loading import ExportedModel, load_for_scoring
from yolojax.media.images import ImageError, read_image
from yolojax.metrics.accuracy import AnyScore
from yolojax.metrics.darknet_map import NMS_THRESHOLD, MapSettings
from yolojax.onnx.engine import session_of
from yolojax.onnx.export import check_options, exported, unrounded
from yolojax.onnx.metadata import is_export, refuse_export
from yolojax.onnx.ncnn import files_of, is_ncnn, prepare_files, write_ncnn
from yolojax.onnx.options import MOST_DETECTIONS, NEEDS, USUAL_DETECTIONS, ExportOptions
from yolojax.project.data import Data, read_split
from yolojax.project.model import read_inputs, read_trained
from yolojax.project.provenance import pass_on_trained_images
from yolojax.project.resolving import data_of_run, resolve_model
from yolojax.project.sources import Reading, Sources
from yolojax.runtime.compute import Compute
from yolojax.runtime.startup import starter
from yolojax.spec.network import Network
from yolojax.spec.settings import Sampling
from yolojax.tasks import task_of
from yolojax.tiling.statistics import statistics_of
from yolojax.workflows.arguments import Given, options_from

_CHECKED = 8  # images, on which a converted model must agree with ours


@dataclass(frozen=True)
class Export:
    """A model that has been written.

    Attributes:
        path: The file.
        score: Its `Score` or `Accuracy` on the validation list, if it has a lower precision and
            there is such a list. Otherwise None.
        original: That of the same export in float32, likewise.
    """

    path: Path
    score: Any = None
    original: Any = None


def export_options(given: Given) -> ExportOptions:
    """`nms` is a switch, or the overlap to use."""
    nms = given["nms"]
    overlap = float(nms) if isinstance(nms, Real) and not isinstance(nms, bool) else NMS_THRESHOLD
    kind = given["format"] or ("ncnn" if is_ncnn(given["out"]) else "onnx")
    options = options_from(ExportOptions, given, format=kind, nms=bool(nms), iou_thresh=overlap)
    for name in ("nms", "dynamic", "raw_heads", "int8") if options.format == "ncnn" else ():
        if getattr(options, name):
            raise refusal(f"--{name.replace('_', '-')}", "it is for ONNX alone", "leave it out")
    for name, needed in NEEDS.items():
        if getattr(options, name) != getattr(ExportOptions, name) and not getattr(options, needed):
            flag = f"--{name.replace('_', '-')}"
            raise refusal(flag, f"it has no effect without {needed}", f"{flag} needs --{needed}")
    return options


def export(sources: Sources, out: str | None, options: ExportOptions, listener: Listener) -> Export:
    """Files that are not named come from the latest run."""
    named, sources = sources, resolve_model(sources, listener, wants_images=False)
    refuse_export(sources.weights)
    if (named.cfg, named.weights) != (sources.cfg, sources.weights):
        listener.note(f"Exporting {sources.weights} with {sources.cfg}")
    if not (sources.data or sources.names):
        sources = replace(sources, data=data_of_run(str(sources.weights)))
    require("onnx", "export", ["onnx", "onnxruntime"] if options.rounds else ["onnx"])
    if options.format == "ncnn":
        require("ncnn", "--format ncnn", ["onnxruntime", "ncnn", "pnnx"])
    listener = NoRepeats(listener)
    reading = Reading(listener)
    problems, (data, model) = reading.problems, read_inputs(sources, reading)
    if options.int8 and not sources.data:
        problems.error(Location("--int8"), "it needs the training images", "pass --data")
    if options.rounds and options.format == "onnx" and out and not is_export(out):
        problems.error(Location(out), "it could not be scored", "end its name in .onnx")
    train = read_split(data, "train", None, reading, labelled=False) if options.int8 else None
    if model:
        check_options(model.cfg, options, problems)
        if are_numbered(model.names):
            problem = "the model's class names will be numbers"
            problems.warn(Location(model.cfg.path), problem, "pass --data or --names")
        with problems.collecting():
            model, weights = read_trained(model, reading)
    reading.conclude()
    assert model
    stem, network = Path(str(sources.weights)).stem, model.network
    if options.format == "ncnn":
        plain = exported(network, weights.arrays, model.names, ExportOptions(), [], listener)
        done = _export_ncnn(out or stem, plain, network, data, options, listener)
        pass_on_trained_images(sources.weights, done.path)
        return done
    path = Path(out or f"{stem}.onnx")
    prepare_output(path, kinds.ONNX)
    if options.nms and not options.max_detections:
        options = replace(options, max_detections=_rows_for(data, model.cfg))
    calibration = _Calibration(network, train, options.calibration_images) if train else []
    loaded = network, weights.arrays, model.names
    content = exported(*loaded, options, calibration, listener)
    write_bytes(path, content, kinds.ONNX)
    pass_on_trained_images(sources.weights, path)
    listener.note(f"Saved {path}, of {len(content) / 1e6:.1f} MB, {_intake(network, options)}")
    if not options.rounds:
        return Export(path)
    if not data.has("valid"):
        listener.note("To learn what the lower precision costs, pass --data with a valid list")
        return Export(path)
    original = exported(*loaded, unrounded(options), [], listener)
    own = Sources(None, sources.data, str(path), sources.names, tolerance=sources.tolerance)
    try:
        return Export(path, *_scores(own, original, listener))
    except InputError as error:
        found = error.diagnostics[-1]
        problem = f"the export is saved, but cannot be scored: {found.problem}"
        listener.warn(Diagnostic(found.where, problem, found.fix, "warning"))
        return Export(path)


def _export_ncnn(
    out: str, model: bytes, network: Network, data: Data, options: ExportOptions, listener: Listener
) -> Export:
    if is_export(out) and not is_ncnn(out):
        raise refusal(out, "an ncnn model is not an .onnx file", "end the name in .param")
    path = Path(out if is_ncnn(out) else f"{out.removesuffix('.ncnn')}.ncnn.param")
    prepare_files(path)
    reading, split = Reading(listener), "valid" if data.has("valid") else "train"
    images = read_split(data, split, None, reading, labelled=False)
    reading.conclude()
    inputs = _Calibration(network, images, _CHECKED) if images else _drawn_inputs(network)
    worst = write_ncnn(path, model, inputs, session_of(model), options.half)
    shown = f"{len(inputs)} images" if images else "drawn pictures, as --data names no real ones"
    listener.note(f"Saved {listed(map(str, files_of(path)))}, {_intake(network, options)}")
    listener.note(f"On {shown}, its boxes and scores are within {worst:.1g} of ours")
    return Export(path)


def _drawn_inputs(network: Network) -> list[np.ndarray]:
    draws, view = np.random.default_rng(0), task_of(network).view(network)
    pictures = (draw_sample(draws).pixels[..., : network.graph.channels] for _ in range(_CHECKED))
    cut = (view.windows(each.shape[:2])[0].cut(each) for each in pictures)
    return [np.ascontiguousarray(each.transpose(2, 0, 1)[None]) for each in cut]


def _rows_for(data: Data, cfg: Cfg) -> int:
    """Room for twice the most crowded image. Without data, a raised `max` tells of that image."""
    lists = [read_split(data, key, cfg, Reading()) for key in ("train", "valid") if data.has(key)]
    counts = [statistics_of(cfg.network, each).most for each in lists if each]
    limit = cfg.network.sampling.max
    most = max(counts, default=limit if limit > Sampling.max else 0)
    return min(max(USUAL_DETECTIONS, 2 * most), MOST_DETECTIONS)


def _scores(sources: Sources, original: bytes, listener: Listener) -> list[AnyScore]:
    model, sets = load_for_scoring(
        sources, "valid", Reading(listener), starter(Compute(), listener)
    )
    both = model, replace(cast(ExportedModel, model), content=original)
    scores = [each.scorer(sets, MapSettings(), sources.tolerance.bad)() for each in both]
    title, ours, theirs = scores[0].measure.title, scores[0].headline, scores[1].headline
    listener.say(f"{title}: {ours:.4f}, against {theirs:.4f} in float32 ({ours - theirs:+.4f})")
    return scores


def _intake(network: Network, options: ExportOptions) -> str:
    fitting = task_of(network).fitting(network)
    taken = f"tiles of {network.tiling.tile}" if network.tiling.size else "images"
    height, width = network.batching.size
    return f"which takes {taken} {fitting} to {width}x{height}" + (
        " or another size" if options.dynamic else ""
    )


class _Calibration(Sequence[np.ndarray]):
    """Windows from all over a list, which are read when they are asked for."""

    def __init__(self, network: Network, dataset: Dataset, most: int) -> None:
        view, self._dataset, self._channels = (
            task_of(network).view(network),
            dataset,
            network.graph.channels,
        )
        draws = np.random.default_rng(0)
        images = draws.permutation(len(dataset))[:most].tolist()
        windows = [(n, window) for n in images for window in view.windows(dataset.facts[n].size)]
        self._windows = [windows[i] for i in sorted(draws.permutation(len(windows))[:most])]

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, index: Any) -> Any:
        number, window = self._windows[index]
        try:
            path = self._dataset.images[number]
            pixels = read_image(path, self._channels, self._dataset.exif)
        except ImageError as error:
            raise refusal(path, f"the image {error} now", "check the drive") from None
        return np.ascontiguousarray(window.cut(pixels).transpose(2, 0, 1)[None])
