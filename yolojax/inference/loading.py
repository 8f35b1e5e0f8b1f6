"""From a user's files to a network that is ready to score or detect.

Every problem with the files is reported before `start` is called, which is what loads JAX.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from yolojax.diagnostics import refusal
from yolojax.project.inputs import Inputs, Split
from yolojax.scoring.darknet_map import NMS_THRESHOLD, MapSettings
from yolojax.spec.network import Network

if TYPE_CHECKING:
    from yolojax.inference.detection import Detection
    from yolojax.inference.evaluation import Evaluator
    from yolojax.runtime.devices import Machine
    from yolojax.steps import Variables

Start = Callable[[], "Machine"]


def usual_threshold(inputs: Inputs) -> float:
    return -math.inf if inputs.classifies else 0.25


def load_evaluation(
    inputs: Inputs, settings: MapSettings, start: Start, split: Split = "valid"
) -> tuple["Evaluator", "Variables"]:
    if not inputs.sources.data:
        raise refusal("--data", "there are no images to score", "name a .data file with --data")
    valid, difficult = inputs.scoring_sets() if split == "valid" else (inputs.dataset(split), None)
    network, variables, machine = _load(inputs, start)
    assert valid
    from yolojax.inference.evaluation import Evaluator

    most_lost, listener = inputs.sources.tolerance.bad, inputs.listener
    lists = valid, difficult
    return Evaluator(
        network, *lists, settings, most_lost, listener, machine, top=inputs.top
    ), variables


def load_detection(
    inputs: Inputs,
    start: Start,
    threshold: float,
    *,
    batched: bool,
    most_overlap: float = NMS_THRESHOLD,
) -> "Detection":
    loaded = _load(inputs, start)
    from yolojax.inference.detection import Classification, Detection
    from yolojax.inference.predictor import detector, forward_of

    forward = forward_of(*loaded, batched, inputs.listener)
    predictor = detector(forward.network, forward, threshold, most_overlap)
    common = predictor, inputs.names, inputs.sources.tolerance.exif, inputs.listener
    if forward.network.graph.classifies:
        return Classification(*common, top=inputs.top, threshold=threshold)
    return Detection(*common)


def _load(inputs: Inputs, start: Start) -> tuple[Network, "Variables", "Machine"]:
    network, weights = inputs.for_detection()
    if network.tiling.size:
        inputs.listener.note(f"Large pictures are seen in tiles of {network.tiling.tile}")
    machine = start()
    from yolojax.steps import Variables

    return network, Variables.sorted_from(machine.replicate(weights.arrays)), machine
