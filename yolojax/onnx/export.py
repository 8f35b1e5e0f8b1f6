"""Making an export with any options, and refusing those that a network cannot have."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolojax.cfg.build import Cfg
from yolojax.cfg.checks import network_stride
from yolojax.diagnostics import Location, Problems, refusal
from yolojax.display.listener import Listener
from yolojax.formats.weights import Arrays
from yolojax.onnx.options import ExportOptions
from yolojax.spec.classifier import Connected, Crop, Ending
from yolojax.spec.graph import Node
from yolojax.spec.joins import Shortcut
from yolojax.spec.network import Network
from yolojax.tasks import task_of

# Protocol buffers end at 2 GiB, and the nodes and the heads' grids need some of that.
MOST_WEIGHT_BYTES = 2**31 - 2**26


def check_options(cfg: Cfg, options: ExportOptions, problems: Problems) -> None:
    network = cfg.network
    needed = 4 * sum(t.size for node in network.nodes() for t in node.layer.tensors(*node.inputs))
    if needed > MOST_WEIGHT_BYTES:
        problem = f"the weights take {needed:,} bytes, and an ONNX file holds {MOST_WEIGHT_BYTES:,}"
        problems.error(Location(cfg.path), problem, "export a smaller network")
    box_options = {"--nms": options.nms, "--raw-heads": options.raw_heads}
    task_of(network).check_box_options(box_options, problems)
    fixed = [node.index for node in network.nodes() if _fixes_the_size(node)]
    if options.dynamic and (fixed or not network_stride(network.graph)):
        where = cfg.sections[next(iter(fixed), -1) + 1].where
        problems.error(where, "this works at only one input size", "leave out --dynamic")


def _fixes_the_size(node: Node) -> bool:
    grids = {shape[:2] for shape in node.inputs}
    if isinstance(node.layer, Connected | Ending):
        return grids != {(1, 1)}
    return isinstance(node.layer, Crop) or (isinstance(node.layer, Shortcut) and len(grids) > 1)


def exported(
    network: Network,
    arrays: Arrays,
    names: Sequence[str],
    options: ExportOptions,
    calibration: Sequence[np.ndarray],
    listener: Listener,
) -> bytes:
    """`calibration` has the inputs for `int8`, each as a batch of one."""
    from yolojax.onnx.build import build_model

    try:
        with np.errstate(over="raise"):
            model = build_model(network, arrays, names, options)
            if options.int8:
                from yolojax.onnx import quantising

                plain = build_model(network, arrays, names)
                spared = quantising.float_layers(plain, network, calibration, listener)
                model = quantising.quantised(model, network, spared, calibration)
                _note_spared(network, spared, len(calibration), listener)
                if options.half:
                    quantising.store_in_half(model)
    except FloatingPointError:
        problem = "some weights are too large once batch norm is folded into them"
        raise refusal("export", problem, "train for longer, or leave out --half") from None
    return bytes(model.SerializeToString())


def unrounded(options: ExportOptions) -> ExportOptions:
    return replace(options, half=False, int8=False)


def _note_spared(network: Network, spared: set[int], inputs: int, listener: Listener) -> None:
    layers = {index for index, tensor in network.tensors() if tensor.name == "kernel"}
    kept = ", ".join(map(str, sorted(layers & spared)))
    listener.note(
        f"Calibrated on {inputs} inputs. {len(layers - spared)} of {len(layers)} layers with"
        f" weights have 8 bits, and these stay in float: {kept}"
    )
