"""Exporting a user's files, and measuring what a lower precision has cost. No JAX."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from yolojax.data.dataset import Dataset
from yolojax.data.images import ImageError, read_image
from yolojax.diagnostics import Diagnostic, InputError, Location, refusal
from yolojax.display.listener import Listener, NoRepeats
from yolojax.exporting.options import ExportOptions
from yolojax.exporting.writing import check_options, exported, unrounded
from yolojax.extras import require
from yolojax.formats import kinds
from yolojax.formats.class_names import are_numbered
from yolojax.formats.outputs import prepare_output, write_bytes
from yolojax.formats.shipped import is_onnx
from yolojax.inference.loading import load_evaluation
from yolojax.inference.views import view_of
from yolojax.project.inputs import Inputs, Sources
from yolojax.scoring.darknet_map import MapSettings
from yolojax.scoring.measures import AnyScore, headline_of
from yolojax.spec.network import Network


@dataclass(frozen=True)
class Export:
    """An ONNX file that has been written.

    Attributes:
        path: The file.
        score: Its `Score` or `Accuracy` on the validation list, if it has a lower precision and
            there is such a list. Otherwise None.
        original: That of the same export in float32, likewise.
    """

    path: Path
    score: Any = None
    original: Any = None


def export(
    sources: Sources, out: Path | None, options: ExportOptions, listener: Listener
) -> Export:
    require("onnx", "export", ["onnx", *["onnxruntime"] * options.rounds])
    inputs = Inputs(sources, listener := NoRepeats(listener))
    if inputs.cfg:
        check_options(inputs.cfg, options, inputs.problems)
        if are_numbered(inputs.names):
            problem = "the model's class names will be numbers"
            inputs.problems.warn(Location(inputs.cfg.path), problem, "pass --data or --names")
    if options.int8 and not sources.data:
        inputs.problems.error(Location("--int8"), "it needs the training images", "pass --data")
    if options.rounds and out and not is_onnx(str(out)):
        inputs.problems.error(Location(str(out)), "it could not be scored", "end its name in .onnx")
    train = inputs.dataset("train", labelled=False) if options.int8 else None
    network, weights = inputs.for_detection()
    prepare_output(out := out or Path(f"{Path(str(sources.weights)).stem}.onnx"), kinds.ONNX)
    calibration = _Calibration(network, train, options.calibration_images) if train else []
    loaded = network, weights.arrays, inputs.names
    write_bytes(out, content := exported(*loaded, options, calibration, listener), kinds.ONNX)
    listener.note(f"Saved {out}, of {len(content) / 1e6:.1f} MB, {_intake(network, options)}")
    if not options.rounds:
        return Export(out)
    if not inputs.has("valid"):
        listener.note("To learn what the lower precision costs, pass --data with a valid list")
        return Export(out)
    original = exported(*loaded, unrounded(options), [], listener)
    own = Sources(data=sources.data, weights=str(out), names=sources.names)
    try:
        scores = _scores(replace(own, tolerance=sources.tolerance), original, listener)
    except InputError as error:
        found = error.diagnostics[-1]
        problem = f"the export is saved, but cannot be scored: {found.problem}"
        listener.warn(Diagnostic(found.where, problem, found.fix, "warning"))
        return Export(out)
    return Export(out, *scores)


def cost_line(made: Export) -> str:
    (measure, ours), (_, theirs) = headline_of(made.score), headline_of(made.original)
    return f"{measure.title}: {ours:.4f}, against {theirs:.4f} in float32 ({ours - theirs:+.4f})"


def _scores(sources: Sources, original: bytes, listener: Listener) -> list[AnyScore]:
    def without_jax() -> NoReturn:
        raise AssertionError("an export is run by ONNX Runtime")

    inputs = Inputs(sources, listener, runs_exports=True)
    judge, engine = load_evaluation(inputs, MapSettings(), without_jax)
    return [judge.evaluate(each) for each in (engine, replace(engine, content=original))]


def _intake(network: Network, options: ExportOptions) -> str:
    fitting = "letterboxed" if network.augmentation.letter_box else "stretched"
    fitting = "resized and cropped" if network.graph.classifies else fitting
    taken = f"tiles of {network.tiling.tile}" if network.tiling.size else "images"
    height, width = network.batching.size
    return (
        f"which takes {taken} {fitting} to {width}x{height}" + " or another size" * options.dynamic
    )


class _Calibration(Sequence[np.ndarray]):
    """Windows from all over a list, which are read when they are asked for."""

    def __init__(self, network: Network, dataset: Dataset, most: int) -> None:
        view, self._dataset, self._channels = view_of(network), dataset, network.graph.channels
        draws = np.random.default_rng(0)
        images = draws.permutation(len(dataset))[:most].tolist()
        windows = [(n, window) for n in images for window in view.windows(dataset.facts[n].size)]
        self._windows = [windows[i] for i in sorted(draws.permutation(len(windows))[:most])]

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, index: Any) -> Any:
        number, window = self._windows[index]
        try:
            pixels = read_image(
                path := self._dataset.images[number], self._channels, self._dataset.exif
            )
        except ImageError as error:
            raise refusal(path, f"the image {error} now", "check the drive") from None
        return np.ascontiguousarray(window.cut(pixels).transpose(2, 0, 1)[None])
