"""A network with its weights, for detecting in arrays and for a training loop of one's own."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Unpack, cast

import jax
import jax.numpy as jnp
import numpy as np

from yolojax import steps
from yolojax.api.arguments import (
    ClassNames,
    File,
    LoadArguments,
    Tile,
    given,
    public,
)
from yolojax.api.progress import Logged
from yolojax.cfg.edits import with_overrides
from yolojax.diagnostics import refusal
from yolojax.display.draw import Captions
from yolojax.formats.weights import Weights, write_weights
from yolojax.inference.detections import Classes
from yolojax.inference.loading import JaxModel, load_model
from yolojax.metrics.darknet_map import NMS_THRESHOLD
from yolojax.model import Detector
from yolojax.onnx.metadata import is_onnx
from yolojax.project.model import read_inputs
from yolojax.project.sources import Reading
from yolojax.recipes import recipe_of
from yolojax.runtime.devices import Machine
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
from yolojax.workflows.detect import DetectOptions, detect, is_collection, is_video


@dataclass(frozen=True, eq=False)
class Model:
    """A network with its weights. `load` makes it, and it never changes."""

    _loaded: JaxModel
    _exif: bool = True

    def __post_init__(self) -> None:
        _ = self.variables, self.hyper  # now, since a first use could be inside a traced function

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
    def module(self) -> Detector:
        """The Flax module, which is the first argument of both steps."""
        return self._machine.model(self._network.graph)

    @property
    def variables(self) -> steps.Variables:
        """The weights: `params` and `batch_stats`, with keys such as `12.kernel`."""
        return self._loaded.variables

    @functools.cached_property
    def hyper(self) -> Hyper:
        """The cfg's numbers that both steps take as arrays, such as momentum and anchors."""
        return self._machine.replicate(steps.as_arrays(self._network.hyper))

    @property
    def _network(self) -> Network:
        return self._loaded.files.network

    @property
    def _machine(self) -> Machine:
        return self._loaded.start()

    @public
    def detect(
        self,
        images: Any,
        *,
        thresh: float = 0.25,
        nms: float = NMS_THRESHOLD,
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

        One image gives its `Detections`, and a list or a folder gives a list of them. A video gives
        an iterator with one for each frame, which is read only when it is asked for.

        Args:
            images: Paths, PIL images, or RGB or grey `uint8` arrays, of any height and width.
            thresh: The lowest score to report.
            nms: The overlap above which the weaker of two boxes of one class is removed.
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
        options = options_from(DetectOptions, arguments, ignore_exif=not self._exif)
        results = detect(self._loaded, self._tiled(arguments), inputs, options, Logged())
        if any(map(is_video, inputs)):
            return results
        found = list(results)
        return found[0] if is_single else found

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
        for found in detect(self._loaded, self._network, inputs, options, Logged()):
            rows.append(np.full(len(self.names), np.nan, np.float32))
            rows[-1][found.labels] = found.scores
        return rows[0] if is_single else np.array(rows, np.float32).reshape(-1, len(self.names))

    def _tiled(self, arguments: Given) -> Network:
        if arguments["tile"] == AUTO and self._network.tiling.size:
            arguments = {**arguments, "tile": None}
        cfg = with_overrides(self._loaded.files.cfg, overrides_from(arguments))
        is_open = cfg.network.tiling.tile == AUTO
        return (with_derived_tile(cfg, None, Logged()) if is_open else cfg).network

    def initial_state(self) -> steps.TrainState:
        """At iteration 0, with a copy of the weights, since `train_step` uses its state up."""
        with jax.default_device(self._machine.devices[0]):
            state = steps.initial_state(self.module, jax.tree.map(jnp.copy, self.variables))
        return self._machine.replicate(state)

    def rate(self, iteration: int) -> float:
        """The learning rate that the cfg gives `iteration`, which counts from 1."""
        return recipe_of(self._network.graph).rate(self._network, iteration, seed=0)

    def with_state(self, state: steps.TrainState) -> "Model":
        """This model with a copy of the weights that `state` has learned."""
        seen = int(state.iteration) * self._network.batching.images
        arrays = jax.tree.map(jnp.copy, state.variables.params | state.variables.batch_stats)
        return replace(self, _loaded=replace(self._loaded, weights=Weights(arrays, seen)))

    def save(self, path: File) -> None:
        """Write the weights to `path`, as a `.weights` file that Darknet loads."""
        held = self._loaded.weights
        names = (array_name(index, tensor.name) for index, tensor in self._network.tensors())
        write_weights(
            Path(path), Weights({n: np.asarray(held.arrays[n]) for n in names}, held.seen)
        )


def _as_inputs(images: Any) -> tuple[list[Any], bool]:
    """With whether one image alone was given."""
    if isinstance(images, list | tuple | Iterator):
        return list(images), False
    return [images], not (is_collection(images) or is_video(images))


@public
def load(
    cfg: File,
    weights: File | None = None,
    *,
    names: ClassNames | None = None,
    data: File | None = None,
    partial: bool = False,
    seed: int = 0,
    ignore_exif: bool = False,
    **options: Unpack[LoadArguments],
) -> Model:
    """Read a cfg and its weights, for detecting or for a training loop of your own.

    Args:
        cfg: A Darknet cfg, or the name of a bundled one such as `"yolov4-tiny.cfg"`.
        weights: A `.weights` file. Without one, every layer starts at random.
        names: The class names, as a list or a file. The weights' own are matched to them by name.
        data: A Darknet `.data` file, for the class names.
        partial: Accept a backbone, or weights that lack some classes. The rest starts fresh.
        seed: Fixes every random choice.
        ignore_exif: Do not apply EXIF rotation.
    """
    arguments = given(locals())
    sources, reading = sources_from(arguments), Reading(Logged())
    for path in filter(is_onnx, (sources.cfg, sources.weights)):
        fix = "load its cfg and .weights; evaluate and the detect command take an export"
        raise refusal(str(path), "an exported model cannot be loaded", fix)
    _, files = read_inputs(sources, reading)
    start = starter(compute_from(arguments), reading.listener)
    start()
    if weights and not partial:
        return Model(cast(JaxModel, load_model(files, reading, start)), not ignore_exif)
    reading.problems.raise_if_failed()
    assert files
    with reading.problems.collecting():
        arrays = starting_arrays(files, seed, reading)
    reading.conclude()
    return Model(JaxModel(files, Weights(arrays), start, reading.listener), not ignore_exif)
