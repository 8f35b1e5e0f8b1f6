"""Reading a model's weights, so that it is ready to score or detect.

JAX starts only when an engine is first asked for, and an exported model never needs it.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from yolojax.dataset.dataset import Dataset
from yolojax.display.listener import Listener
from yolojax.formats.classes import Places
from yolojax.formats.weights import Weights
from yolojax.inference.evaluator import Evaluator, Scorer
from yolojax.inference.predictor import Engine, Predictor
from yolojax.metrics.darknet_map import NMS_THRESHOLD, SCORE_THRESHOLD, MapSettings
from yolojax.onnx.engine import OnnxEngine
from yolojax.onnx.metadata import OnnxModel
from yolojax.project.data import Data, Split, read_scoring_sets
from yolojax.project.held_out import held_out, trained_among
from yolojax.project.learned_classes import warn_of_change
from yolojax.project.model import ModelFiles, read_inputs, read_trained
from yolojax.project.sources import Reading, Sources
from yolojax.spec.network import Network

if TYPE_CHECKING:
    from yolojax.runtime.devices import Machine
    from yolojax.steps import Variables

Start = Callable[[], "Machine"]
ScoringSets = tuple[Dataset, Dataset | None]  # the images, and their difficult boxes


@dataclass(frozen=True, eq=False)
class JaxModel:
    files: ModelFiles
    weights: Weights
    start: Start  # it gives the same machine each time
    listener: Listener
    _engines: dict[bool, Engine] = field(default_factory=dict, init=False)

    @property
    def default_thresh(self) -> float:
        return self.files.task.default_thresh

    @functools.cached_property
    def variables(self) -> "Variables":
        machine = self.start()
        from yolojax.steps import Variables

        return Variables.sorted_from(machine.replicate(self.weights.arrays))

    def predictor(
        self, network: Network, threshold: float, most_overlap: float | None, batched: bool
    ) -> Predictor:
        if batched not in self._engines:  # finding the step again takes longer than running it
            loaded = self.files.network, self.variables, self.start()
            from yolojax.inference.forward import forward_of

            self._engines[batched] = forward_of(*loaded, batched, self.listener)
        return Predictor(network, self._engines[batched], threshold, most_overlap or NMS_THRESHOLD)

    def scorer(self, sets: ScoringSets, settings: MapSettings, most_lost: float) -> Scorer:
        variables, files = self.variables, self.files
        from yolojax.inference.jax_evaluator import JaxEvaluator

        given = files.network, *sets, settings, most_lost, self.listener, self.start()
        evaluator = JaxEvaluator(*given, names=files.names, top=files.top)
        return functools.partial(evaluator.evaluate, variables)


@dataclass(frozen=True)
class ExportedModel:
    """`places` has the file's number for each class, unless they are the same."""

    files: ModelFiles
    export: OnnxModel
    places: Places | None
    listener: Listener
    content: bytes | None = None  # in place of the file's

    @property
    def default_thresh(self) -> float:
        return self.export.task.default_thresh if self.export.thresh is None else self.export.thresh

    def predictor(
        self, network: Network, threshold: float, most_overlap: float | None, batched: bool
    ) -> Predictor:
        """Without `most_overlap`, it is that of the file's own NMS, or else Darknet's."""
        least = self.export.task.view(network).least_score(threshold)
        overlap = most_overlap or self.export.overlap or NMS_THRESHOLD
        # The faint boxes that only mAP looks at may overflow the file's rows.
        wanted = max(threshold, self.export.thresh or 0)
        given = least, overlap, wanted, self.content
        engine = OnnxEngine(self.export, network, self.places, *given)
        engine.prepare()
        return Predictor(network, engine, threshold, overlap)

    def scorer(self, sets: ScoringSets, settings: MapSettings, most_lost: float) -> Scorer:
        files = self.files
        engine = self.predictor(files.network, SCORE_THRESHOLD, None, batched=False).forward
        given = files.network, *sets, settings, most_lost, self.listener
        return functools.partial(
            Evaluator(*given, names=files.names, top=files.top).evaluate, engine
        )


LoadedModel = JaxModel | ExportedModel


def load_model(files: ModelFiles | None, reading: Reading, start: Start) -> LoadedModel:
    """Concludes the `reading`. The weights must be whole, and get the wanted classes."""
    model: LoadedModel | None = None
    with reading.problems.collecting():
        if files and files.export:
            change = files.learned.change_of_export(files.export.names, files.names)
            if change:
                warn_of_change(change, files.export.path, files.network, reading.problems)
            places, export = change.places if change else None, files.export
            files = replace(files, unlearned=change.new_labels) if change else files
            model = ExportedModel(files, export, places, reading.listener)
        elif files:
            model = JaxModel(*read_trained(files, reading), start, reading.listener)
    reading.conclude()
    assert model
    if model.files.network.tiling.size:
        tile = model.files.network.tiling.tile
        reading.listener.note(f"Large pictures are seen in tiles of {tile}")
    return model


def load_for_scoring(
    sources: Sources, split: Split, reading: Reading, start: Start, **box_options: object
) -> tuple[LoadedModel, ScoringSets]:
    data, files = read_inputs(sources, reading, runs_exports=True)
    data.task.check_box_options({f"--{k}": v for k, v in box_options.items()}, reading.problems)
    images, difficult = read_scoring_sets(data, files.cfg if files else None, reading, split)
    model = load_model(files, reading, start)
    assert images
    return model, (images_to_score(images, split, sources.weights, data, reading), difficult)


def images_to_score(
    images: Dataset, split: Split, weights: str | None, data: Data | None, reading: Reading
) -> Dataset:
    """Whoever asks for the training list gets all of it."""
    is_trained = trained_among(images, weights, data)
    if split == "train":
        return replace(images, is_trained_on=any(is_trained))
    return held_out(images, is_trained, reading.listener)
