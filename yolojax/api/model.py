"""A network with its weights, for detecting in arrays and for a training loop of one's own."""

import functools
import numbers
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast

import numpy as np

from yolojax.api.arguments import (
    ClassNames,
    File,
    LoadArguments,
    Tile,
    given,
    public,
    with_model_first,
)
from yolojax.api.progress import Logged
from yolojax.cfg.edits import with_overrides
from yolojax.cfg.fingerprint import fingerprint, is_fingerprint
from yolojax.diagnostics import refusal
from yolojax.display.draw import Captions
from yolojax.formats.weights import Weights, read_revision
from yolojax.inference.detections import Classes, Detections
from yolojax.inference.loading import JaxModel, LoadedModel
from yolojax.onnx.metadata import is_export, refuse_export
from yolojax.project.model import read_inputs, weights_path
from yolojax.project.provenance import (
    pass_on_trained_images,
    save_with_provenance,
    with_own_decoding,
)
from yolojax.project.resolving import resolve_model
from yolojax.project.sources import Reading
from yolojax.recipes import recipe_of
from yolojax.runtime.startup import starter
from yolojax.spec.graph import array_name
from yolojax.spec.hyper import Hyper
from yolojax.spec.network import Network
from yolojax.spec.settings import Size
from yolojax.spec.tiling import AUTO
from yolojax.tasks import DETECTION
from yolojax.tiling.tile_size import with_derived_tile
from yolojax.training.start import starting_arrays
from yolojax.workflows.arguments import (
    Given,
    compute_from,
    options_from,
    overrides_from,
    sources_from,
)
from yolojax.workflows.detect import DetectOptions, detect, is_collection, is_video, load_detector

if TYPE_CHECKING:
    from yolojax.model import Detector
    from yolojax.runtime.devices import Machine
    from yolojax.steps import TrainState, Variables


@dataclass(frozen=True, eq=False)
class Model:
    """A network with its weights. `load` makes it, and it never changes.

    An exported model can only detect and classify, and never imports JAX.
    """

    _loaded: LoadedModel
    _exif: bool = True
    _is_trained: bool = True

    def __post_init__(self) -> None:
        if isinstance(self._loaded, JaxModel):
            _ = self.variables, self.hyper  # now, since a first use could be while tracing

    def __repr__(self) -> str:
        return f"Model(size={self.size}, names={self.names})"

    @property
    def names(self) -> list[str]:
        """The name of each class."""
        return self._loaded.files.names

    @property
    def size(self) -> Size:
        """The input's height and width."""
        return self._network.batching.size

    @property
    def module(self) -> "Detector":
        """The Flax module, which is the first argument of both steps."""
        return self._machine.model(self._network.graph)

    @property
    def variables(self) -> "Variables":
        """The weights: `params` and `batch_stats`, with keys such as `12.kernel`."""
        return self._in_jax.variables

    @functools.cached_property
    def hyper(self) -> Hyper:
        """The cfg's numbers that both steps take as arrays, such as momentum and anchors."""
        machine = self._machine
        from yolojax.steps import as_arrays

        return machine.replicate(as_arrays(self._network.hyper))

    @property
    def _network(self) -> Network:
        return self._loaded.files.network

    @property
    def _machine(self) -> "Machine":
        return self._in_jax.start()

    @property
    def _in_jax(self) -> JaxModel:
        refuse_export(self._loaded.files.weights)
        return cast(JaxModel, self._loaded)

    @property
    def _trained(self) -> LoadedModel:
        if not self._is_trained:
            fix = "pass whole weights to load, or train it and call with_state"
            raise refusal("detect", "this model is untrained, so it would answer at random", fix)
        return self._loaded

    @public
    def detect(
        self,
        images: Any,
        *,
        thresh: float | None = None,
        nms: float | None = None,
        classes: Classes | None = None,
        top: int | None = None,
        frame_stride: int = 1,
        tile: Tile | None = None,
        tile_overlap: float | None = None,
        out: File | None = None,
        no_draw: bool = False,
        captions: Captions = "full",
        line_width: int | None = None,
        video_format: Literal["mp4", "webm", "avi"] = "mp4",
        save_crops: bool = False,
        save_labels: bool = False,
        overwrite_labels: bool = False,
        json: File | None = None,
    ) -> Any:
        """Find objects, as `yolojax detect` does. A classifier's boxes are the whole image.

        One image gives its `Detections`, and a list or a folder gives a list of them. A video or a
        stream gives an iterator with one for each frame, which is read when it is asked for.

        Args:
            images: Paths, PIL images, or RGB or grey `uint8` arrays, of any height and width.
            thresh: The lowest score to report: 0.25, or an export's own.
            nms: The overlap above which the weaker of two boxes of one class is removed (0.45).
            classes: The only classes to report, by name or number.
            top: The most classes that a classifier reports.
            frame_stride: Of a video, use only one frame in so many.
            tile: As for `load`, in place of the model's own.
            tile_overlap: Likewise.
            out: A folder for drawn pictures and videos, and for crops. Without it none are written.
            no_draw: Write only the crops there.
            captions: `"full"` for name and score, `"names"` or `"none"`.
            line_width: Of the drawn boxes, in pixels.
            video_format: Of the drawn videos.
            save_crops: Save each object as `crops/CLASS/NAME.jpg` in `out`.
            save_labels: Write a label file for each image that has none.
            overwrite_labels: Write label files in place of existing ones too, which are kept.
            json: A file to write the results to, as the command does.
        """
        arguments = given(locals())
        inputs, is_single = _as_inputs(images)
        if thresh is None and self._loaded.default_thresh < 0:  # as a classifier's is
            arguments["thresh"] = DETECTION.default_thresh
        options = options_from(DetectOptions, arguments, ignore_exif=not self._exif)
        results = detect(self._trained, self._tiled(arguments), inputs, options, Logged())
        if any(map(is_video, inputs)):
            return results
        found = list(results)
        return found[0] if is_single else found

    @public
    def track(
        self,
        source: File | int,
        *,
        line: Any = None,
        tracks: File | None = None,
        counts: File | None = None,
        thresh: float | None = None,
        nms: float | None = None,
        classes: Classes | None = None,
        frame_stride: int = 1,
        out: File | None = None,
        json: File | None = None,
    ) -> Iterator[Detections]:
        """Follow objects, as `yolojax detect --track` does. Each frame's result has their `ids`.

        Args:
            source: A video's file, a stream's address, or a camera's number.
            line: `(x1, y1, x2, y2)` in pixels, or a list of several. Results have their `counts`.
            tracks: A file for MOTChallenge rows.
            counts: A CSV file for the crossings.
            thresh: The lowest score that starts a track: 0.25, or an export's own.
            nms: As for `detect`.
            classes: The only classes to follow, by name or number.
            frame_stride: Use only one frame in so many.
            out: A folder for the drawn video.
            json: A file to write the results to, as the command does.
        """
        arguments, lines = given(locals()), [] if line is None else line
        is_one = (
            isinstance(lines, str)
            or not np.iterable(lines)
            or any(isinstance(x, numbers.Real) for x in lines)
        )
        options = options_from(
            DetectOptions, arguments, track=True, line=[lines] if is_one else list(lines)
        )
        return detect(self._trained, self._network, [str(arguments["source"])], options, Logged())

    @public
    def classify(self, images: Any) -> np.ndarray:
        """A classifier's probability for each class: one row, or one for each of several images.

        Args:
            images: As for `detect`.
        """
        if self._loaded.files.task is DETECTION:
            raise refusal("classify", "this model is a detector", "call detect")
        (inputs, is_single), options = _as_inputs(images), DetectOptions(ignore_exif=not self._exif)
        rows = []
        for found in detect(self._trained, self._network, inputs, options, Logged()):
            rows.append(np.full(len(self.names), np.nan, np.float32))
            rows[-1][found.labels] = found.scores
        return rows[0] if is_single else np.array(rows, np.float32).reshape(-1, len(self.names))

    def _tiled(self, arguments: Given) -> Network:
        if arguments["tile"] == AUTO and self._network.tiling.size:
            arguments = {**arguments, "tile": None}
        cfg = with_overrides(self._loaded.files.cfg, overrides_from(arguments))
        is_open = cfg.network.tiling.tile == AUTO
        return (with_derived_tile(cfg, None, Logged()) if is_open else cfg).network

    def initial_state(self) -> "TrainState":
        """At iteration 0, with a copy of the weights, since `train_step` uses its state up."""
        machine = self._machine
        import jax

        from yolojax.steps import initial_state

        with jax.default_device(machine.devices[0]):
            state = initial_state(self.module, jax.tree.map(jax.numpy.copy, self.variables))
        return machine.replicate(state)

    def rate(self, iteration: int) -> float:
        """The learning rate that the cfg gives `iteration`, which counts from 1."""
        return recipe_of(self._network.graph).rate(self._network, iteration, seed=0)

    def with_state(self, state: "TrainState") -> "Model":
        """This model with a copy of the weights that `state` has learned."""
        seen = int(state.iteration) * self._network.batching.images
        learned = state.variables.params | state.variables.batch_stats
        arrays: dict[str, Any] = {name: array.copy() for name, array in learned.items()}
        weights = Weights(arrays, seen, (0, 2, fingerprint(self._network)))
        return Model(
            replace(self._in_jax, files=replace(self._loaded.files, weights=None), weights=weights),
            self._exif,
            self._is_trained or seen > 0,
        )

    @public
    def save(self, path: File) -> None:
        """Write a `.weights` file that Darknet loads, with `PATH.cfg` and `PATH.names` beside it.

        Any other file of that name than an earlier one from here is kept, as `PATH.bak`.
        """
        held, files = self._in_jax.weights, self._loaded.files
        names = (array_name(index, tensor.name) for index, tensor in self._network.tensors())
        revision = fingerprint(self._network) if is_fingerprint(held.version[2]) else 5
        weights = Weights(
            {n: np.asarray(held.arrays[n]) for n in names}, held.seen, (0, 2, revision)
        )
        if is_export(os.fspath(path)):
            raise refusal(os.fspath(path), "this writes Darknet's weights", "use yolojax.export")
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        save_with_provenance(Path(path), weights, files.cfg, files.names)
        pass_on_trained_images(files.weights, Path(path))


def _as_inputs(images: Any) -> tuple[list[Any], bool]:
    """With whether one image alone was given."""
    if isinstance(images, list | tuple | Iterator):
        return list(images), False
    return [images], not (is_collection(images) or is_video(images))


@public
def load(
    cfg: File | None = None,
    weights: File | None = None,
    *,
    names: ClassNames | None = None,
    data: File | None = None,
    partial: bool = False,
    seed: int = 0,
    ignore_exif: bool = False,
    **options: Unpack[LoadArguments],
) -> Model:
    """Read a model, for detecting or for a training loop of your own.

    Args:
        cfg: A Darknet cfg, or the name of a bundled one such as `"yolov4-tiny.cfg"`. It is not
            needed for a model that knows its own, which can then be named here.
        weights: A `.weights` file, a run's folder, an exported `.onnx` or a published name. With
            only a cfg, every layer starts at random.
        names: The class names, as a list or a file. The weights' own are matched to them by name.
        data: A Darknet `.data` file, for the class names.
        partial: Accept a backbone, or weights that lack some classes. The rest starts fresh.
        seed: Fixes every random choice.
        ignore_exif: Do not apply EXIF rotation.
    """
    arguments = with_model_first(given(locals()))
    sources, reading = sources_from(arguments), Reading(Logged())
    if sources.weights or not sources.cfg:
        if not partial:
            loaded, exif = load_detector(sources, compute_from(arguments), reading.listener)
            return Model(loaded, exif)
        sources = resolve_model(sources, reading.listener, wants_images=False)
    _, files = read_inputs(sources, reading)
    reading.problems.raise_if_failed()
    assert files
    with reading.problems.collecting():
        arrays, is_whole = starting_arrays(files, seed, reading)
        if is_whole:
            path = weights_path(str(files.weights), reading)
            own = with_own_decoding(path, read_revision(path), files.cfg, reading.listener)
            files = replace(files, cfg=own)
    reading.conclude()
    start = starter(compute_from(arguments), reading.listener)
    held = Weights(arrays, 0, (0, 2, fingerprint(files.network)))
    return Model(JaxModel(files, held, start, reading.listener), not ignore_exif, is_whole)
