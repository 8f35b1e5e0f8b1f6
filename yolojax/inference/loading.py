"""From a user's files to a network that is ready to score or detect.

Every problem with the files is reported before `start` is called, which is what loads JAX. An
exported model never needs it.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from yolojax.diagnostics import refusal
from yolojax.inference.detection import Classification, Detection
from yolojax.inference.judging import Judge
from yolojax.inference.predictor import Engine, detector
from yolojax.inference.shipped_engine import ShippedEngine
from yolojax.inference.views import view_of
from yolojax.project.inputs import Inputs, Split
from yolojax.scoring.darknet_map import NMS_THRESHOLD, SCORE_THRESHOLD, MapSettings
from yolojax.spec.network import Network

if TYPE_CHECKING:
    from yolojax.runtime.devices import Machine
    from yolojax.steps import Variables

Start = Callable[[], "Machine"]


def usual_threshold(inputs: Inputs) -> float:
    if inputs.shipped and inputs.shipped.thresh is not None:
        return inputs.shipped.thresh
    return -math.inf if inputs.classifies else 0.25


def load_evaluation(
    inputs: Inputs, settings: MapSettings, start: Start, split: Split = "valid"
) -> tuple[Judge, Any]:
    """The judge, and the model to hand to it."""
    if not inputs.sources.data:
        raise refusal("--data", "there are no images to score", "name a .data file with --data")
    valid, difficult = inputs.scoring_sets() if split == "valid" else (inputs.dataset(split), None)
    rest = difficult, settings, inputs.sources.tolerance.bad, inputs.listener
    if inputs.shipped:
        engine = _shipped(inputs, SCORE_THRESHOLD, None)
        assert valid
        return Judge(engine.network, valid, *rest, top=inputs.top), engine
    network, variables, machine = _load(inputs, start)
    assert valid
    from yolojax.inference.evaluation import Evaluator

    return Evaluator(network, valid, *rest, machine, top=inputs.top), variables


def load_detection(
    inputs: Inputs,
    start: Start,
    threshold: float,
    *,
    batched: bool,
    most_overlap: float | None = None,
) -> Detection:
    """Without `most_overlap`, it is that of the file's own NMS, or else Darknet's."""
    if inputs.shipped:
        shipped = _shipped(inputs, threshold, most_overlap)
        engine: Engine = shipped
        most_overlap = shipped.most_overlap
    else:
        loaded = _load(inputs, start)
        from yolojax.inference.forward import forward_of

        engine = forward_of(*loaded, batched, inputs.listener)
    predictor = detector(engine.network, engine, threshold, most_overlap or NMS_THRESHOLD)
    common = predictor, inputs.names, inputs.sources.tolerance.exif, inputs.listener
    if inputs.classifies:
        return Classification(*common, top=inputs.top, threshold=threshold)
    return Detection(*common)


def _shipped(inputs: Inputs, threshold: float, most_overlap: float | None) -> ShippedEngine:
    network, places = inputs.for_shipped()
    assert inputs.shipped
    _note_tiles(network, inputs)
    least, overlap = view_of(network).least_score(threshold), most_overlap or inputs.shipped.overlap
    engine = ShippedEngine(inputs.shipped, network, places, least, overlap or NMS_THRESHOLD)
    engine.prepare()
    return engine


def _load(inputs: Inputs, start: Start) -> tuple[Network, "Variables", "Machine"]:
    network, weights = inputs.for_detection()
    _note_tiles(network, inputs)
    machine = start()
    from yolojax.steps import Variables

    return network, Variables.sorted_from(machine.replicate(weights.arrays)), machine


def _note_tiles(network: Network, inputs: Inputs) -> None:
    if network.tiling.size:
        inputs.listener.note(f"Large pictures are seen in tiles of {network.tiling.tile}")
