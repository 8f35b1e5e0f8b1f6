"""An 8-bit model, by ONNX Runtime's quantiser. Decoding and the touchiest layers stay in float."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnxruntime import quantization

from yolojax.cfg.summary import bflops
from yolojax.display.listener import Listener
from yolojax.exporting.sensitivity import harms, layer_of
from yolojax.spec.network import Network

# The other activations are made of several operators, each of which would round.
_OPERATORS = ("Conv", "Gemm", "LeakyRelu", "Relu", "Add", "MaxPool", "Concat", "Resize")
_MOST_HARM = 0.05**2  # that all the rounded layers together may do to the scores
_MOST_SPARED = 0.25  # of the layers
_MOST_TRIED, _BFLOPS_TO_TRY = 8, 2000  # the images for `harms`, and the work for all of them


def float_layers(
    plain: ModelProto, network: Network, inputs: Sequence[np.ndarray], listener: Listener
) -> set[int]:
    """Those to spare. A layer's result stays in float only if its readers do too."""
    graph, nodes = network.graph, _roundable(plain, network, set(network.graph.predictors))
    count = int(
        np.clip(_BFLOPS_TO_TRY / max(bflops(network) * len(graph.layers), 1), 1, _MOST_TRIED)
    )
    tried = [inputs[index] for index in range(0, len(inputs), -(-len(inputs) // count))]
    harm, spared = harms(plain, set(nodes), tried, listener), set[int]()
    computing = set(map(layer_of, plain.graph.node))
    while sum(harm.values()) > _MOST_HARM and len(spared) < _MOST_SPARED * len(graph.layers):
        del harm[worst := max(harm, key=harm.__getitem__)]
        spared.add(worst)
        passing = {worst}  # the layers that give its very result, such as a dropout after it
        for index in range(worst + 1, len(graph.layers)):
            if passing.intersection(graph.layers[index].sources(index)):
                (spared if index in computing else passing).add(index)
    return spared | set(graph.predictors)


def quantised(
    model: ModelProto, network: Network, spared: set[int], inputs: Sequence[np.ndarray]
) -> ModelProto:
    """With a scale for each filter, and the range that each result has on `inputs`."""
    if not (nodes := _roundable(model, network, spared)):
        return model  # given no nodes, the quantiser would take them all
    with tempfile.TemporaryDirectory() as folder, _without_logging():
        source, target = (Path(folder, name) for name in ("float.onnx", "int8.onnx"))
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            target,
            _Reader(inputs),
            op_types_to_quantize=list(_OPERATORS),
            nodes_to_quantize=nodes,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        result = onnx.load(target)
    result.producer_name, result.producer_version = model.producer_name, model.producer_version
    helper.set_model_props(result, {each.key: each.value for each in model.metadata_props})
    del result.graph.value_info[:]
    return result


def store_in_half(model: ModelProto) -> None:
    """Halves the kernels that are left in float32. They are widened again as the model loads."""
    kernels = {node.input[1] for node in model.graph.node if node.op_type in ("Conv", "Gemm")}
    for each in (each for each in model.graph.initializer if each.name in kernels):
        name, values = each.name, numpy_helper.to_array(each).astype(np.float16)
        each.CopyFrom(numpy_helper.from_array(values, f"{name}/half"))
        widened = helper.make_node("Cast", [each.name], [name], name, to=TensorProto.FLOAT)
        model.graph.node.insert(0, widened)


def _roundable(model: ModelProto, network: Network, spared: set[int]) -> list[str]:
    graph = network.graph
    after = (range(graph.predictor(output) + 1, output + 1) for output in graph.outputs)
    layers = set(range(max(graph.outputs))).difference(spared, *after)
    return [n.name for n in model.graph.node if n.op_type in _OPERATORS and layer_of(n) in layers]


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, inputs: Sequence[np.ndarray]) -> None:
        self._feeds = ({"images": each} for each in inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


@contextlib.contextmanager
def _without_logging() -> Iterator[None]:
    """The quantiser gives advice through the root logger, which would also give that a handler."""
    root, nowhere = logging.getLogger(), logging.NullHandler()
    root.addHandler(nowhere)
    try:
        yield
    finally:
        root.removeHandler(nowhere)
