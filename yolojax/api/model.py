"""A network with its weights, for detecting in arrays and for a training loop of one's own."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from yolojax import steps
from yolojax.api import arguments
from yolojax.api.arguments import Devices, File, Logged, Overrides, Tile
from yolojax.api.results import (
    Classes,
    Detections,
    Source,
    labels_of,
    listed_sources,
    pixels_from,
    result_of,
)
from yolojax.cfg.build import Cfg
from yolojax.cfg.edits import with_overrides
from yolojax.diagnostics import Location, pointing_to_doctor, refusal
from yolojax.formats.shipped import is_onnx
from yolojax.formats.weights import Weights, initial_arrays, read_weights, write_weights
from yolojax.inference.forward import Forward, forward_of
from yolojax.inference.predictor import Prediction, detector
from yolojax.model import Detector
from yolojax.project.inputs import Inputs
from yolojax.project.tile_settings import with_derived_tile
from yolojax.recipes import recipe_of
from yolojax.runtime.devices import Machine
from yolojax.scoring.darknet_map import NMS_THRESHOLD
from yolojax.scoring.nms import selected
from yolojax.spec.graph import array_name
from yolojax.spec.hyper import Hyper
from yolojax.spec.network import Network
from yolojax.spec.settings import Precision, Size
from yolojax.spec.tiling import AUTO
from yolojax.training.start import for_new_classes, transfer


@dataclass(frozen=True, eq=False)
class Model:
    """A network with its weights. `load` makes it, and it never changes.

    Attributes:
        names: The name of each class.
        variables: The weights: `params` and `batch_stats`, with keys such as `12.kernel`.
        hyper: The cfg's numbers that both steps take as arrays, such as momentum and anchors.
    """

    names: list[str]
    variables: steps.Variables = field(repr=False)
    hyper: Hyper = field(repr=False)
    _cfg: Cfg = field(repr=False)
    _machine: Machine = field(repr=False)
    _seen: int = field(repr=False)

    @property
    def _network(self) -> Network:
        return self._cfg.network

    @property
    def module(self) -> Detector:
        """The Flax module, which is the first argument of both steps."""
        return self._machine.model(self._network.graph)

    @property
    def size(self) -> Size:
        """The input's height and width."""
        return self._network.batching.size

    @overload
    def detect(self, images: np.ndarray | Image.Image, **options: Any) -> Detections: ...

    @overload
    def detect(self, images: list[Any] | tuple[Any, ...], **options: Any) -> list[Detections]: ...

    @overload
    def detect(self, images: Source | Sequence[Source], **options: Any) -> Any: ...

    @pointing_to_doctor  # type: ignore[misc]
    def detect(
        self,
        images: Source | Sequence[Source],
        *,
        thresh: float = 0.25,
        nms: float = NMS_THRESHOLD,
        classes: Classes | None = None,
        tile: Tile = None,
        tile_overlap: float | None = None,
    ) -> Detections | list[Detections]:
        """Find the objects in one image, or in each image of a list or a folder.

        A classifier gives its classes, each with the whole image as its box.

        Args:
            images: Paths, PIL images, or RGB or grey `uint8` arrays, of any height and width.
            thresh: The lowest score to report.
            nms: The overlap above which the weaker of two boxes of one class is removed.
            classes: The only classes to report, by name or number.
            tile: As for `load`, in place of the model's own.
            tile_overlap: Likewise.
        """
        arguments.check_range(0, 1, thresh=thresh)
        arguments.check_range(0.01, 1, nms=nms)
        (sources, single), network = listed_sources(images), self._tiled(tile, tile_overlap)
        wanted = None if classes is None else labels_of(classes, self.names)
        found = [
            result_of(
                selected(each.found, each.found.scores > thresh),
                each.item,
                each.size,
                self.names,
                network.graph.classifies,
            ).filter(wanted)
            for each in self._predict(sources, network, thresh, nms)
        ]
        return found[0] if single else found

    @pointing_to_doctor
    def classify(self, images: Source | Sequence[Source]) -> np.ndarray:
        """A classifier's probability for each class: one row, or one for each of several images.

        Args:
            images: As for `detect`.
        """
        if not self._network.graph.classifies:
            raise refusal("classify", "this model is a detector", "call detect")
        sources, single = listed_sources(images)
        scores = np.full((len(sources), len(self.names)), np.nan, np.float32)
        for row, each in zip(scores, self._predict(sources, self._network, 0, 1), strict=True):
            row[each.found.labels] = each.found.scores
        return scores[0] if single else scores

    def _predict(
        self, sources: list[Source], network: Network, thresh: float, nms: float
    ) -> Iterator[Prediction[Source]]:
        batched = len(sources) > 1
        if network.tiling.size and len(sources) == 1:
            height, width, _ = pixels_from(sources[0]).shape
            batched = network.resolution.window((height, width)) != (height, width)
        predictor = detector(network, self._forward(batched), thresh, nms)
        return predictor.predict(predictor.host_feed(pixels_from), sources)

    @functools.cached_property
    def _forward(self) -> Callable[[bool], Forward]:
        """Finding the compiled step again would take longer than running it."""
        loaded = self._network, self.variables, self._machine
        return functools.cache(lambda batched: forward_of(*loaded, batched, Logged()))

    def _tiled(self, tile: Tile, overlap: float | None) -> Network:
        if tile is None and overlap is None:
            return self._network
        tile = None if tile == AUTO and self._network.tiling.size else tile
        given = arguments.with_keys(None, tile=tile, tile_overlap=overlap)
        cfg = with_overrides(self._cfg, arguments.sources(given, adapt=False).overrides)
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
        return replace(self, variables=jax.tree.map(jnp.copy, state.variables), _seen=seen)

    def save(self, path: File) -> None:
        """Write the weights to `path`, as a `.weights` file that Darknet loads."""
        arrays = self.variables.params | self.variables.batch_stats
        names = (array_name(index, tensor.name) for index, tensor in self._network.tensors())
        write_weights(Path(path), Weights({n: np.asarray(arrays[n]) for n in names}, self._seen))


@pointing_to_doctor
def load(
    cfg: File,
    weights: File | None = None,
    *,
    names: File | None = None,
    weights_names: File | None = None,
    overrides: Overrides | None = None,
    adapt: bool = False,
    tile: Tile = None,
    tile_overlap: float | None = None,
    partial: bool = False,
    seed: int = 0,
    device: Devices = None,
    precision: Precision = "float32",
) -> Model:
    """Read a cfg and its weights, for detecting or for a training loop of your own.

    Args:
        cfg: A Darknet cfg, or the name of a bundled one such as `"yolov4-tiny.cfg"`.
        weights: A `.weights` file. Without one, every layer starts at random.
        names: A file with the name of each class on a line. The weights' classes are matched to
            them by name. The default is the weights' own names, or else numbers.
        weights_names: The names that `weights` learned, if their run did not save them.
        overrides: Changes to the cfg, such as `{"net.width": 608}`.
        adapt: Fit your own cfg's classes and filters to `names`, in memory.
        tile: See large pictures in tiles: `"640x480"`, `(640, 480)`, `"auto"` or `"off"`.
        tile_overlap: What neighbouring tiles have in common: a share, or a number of pixels.
        partial: Accept a backbone, or weights that lack some classes. The rest starts fresh.
        seed: Fixes the layers that start at random.
        device: `"cpu"`, `"gpu"`, a number, a `jax.Device`, or a list of numbers or devices.
        precision: `"float32"`, `"bfloat16"` or `"float16"`, for the convolutions.

    Raises:
        InputError: A file or an argument is wrong.
    """
    for file in (cfg, weights):
        if file and is_onnx(path := os.fspath(file)):
            fix = "load its cfg and .weights; evaluate and the detect command take an export"
            raise refusal(path, "an exported model cannot be loaded", fix)
    arguments.check_range(0, 2**31 - 1, seed=seed)
    overrides = arguments.with_keys(overrides, tile=tile, tile_overlap=tile_overlap)
    sources = arguments.sources(
        overrides, adapt, cfg=cfg, weights=weights, names=names, weights_names=weights_names
    )
    inputs = Inputs(sources, listener := Logged())
    if weights and not partial:
        network, loaded = inputs.for_detection()
    else:
        inputs.settle_tiling()
        inputs.conclude()
        assert inputs.cfg
        network = inputs.cfg.network
        loaded = Weights(initial_arrays(network, seed))
        if weights:
            path = inputs.weights_file()
            stored, told = read_weights(path, network), len(inputs.problems)
            if change := inputs.learned.change(stored, network, inputs.names):
                stored = for_new_classes(stored, network, change, Location(path), inputs.problems)
            start = transfer(path, stored, network, seed)
            for warning in inputs.problems.diagnostics[told:]:
                listener.warn(warning)
            listener.note(start.summary)
            loaded = Weights(start.weights)
    machine = arguments.machine(arguments.compute(device, precision))
    with jax.default_device(machine.devices[0]):
        arrays = steps.Variables.of(loaded.arrays), steps.on_device(network.hyper)
    variables, hyper = machine.replicate(arrays)
    assert inputs.cfg
    return Model(inputs.names, variables, hyper, inputs.cfg, machine, loaded.seen)
