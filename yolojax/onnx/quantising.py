"""An 8-bit model, by ONNX Runtime's quantiser. Decoding and the touchiest layers stay in float."""

import contextlib
import logging
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnxruntime import quantization

from yolojax.cfg.summary import bflops
from yolojax.display.listener import Listener
from yolojax.onnx.engine import session_of
from yolojax.onnx.graph import Builder, Value
from yolojax.spec.network import Network

# The other activations are made of several operators, each of which would round.
_OPERATORS = "Conv", "Gemm", "LeakyRelu", "Relu", "Add", "MaxPool", "Concat", "Resize"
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
    nodes = _roundable(model, network, spared)
    if not nodes:
        return model  # given no nodes, the quantiser would take them all
    with tempfile.TemporaryDirectory() as folder, _without_logging():
        source, target = (Path(folder, name) for name in ("float.onnx", "int8.onnx"))
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            target,
            _Calibrator(inputs),
            op_types_to_quantize=list(_OPERATORS),
            nodes_to_quantize=nodes,
            per_channel=True,
            reduce_range=True,  # without VNNI, x86 adds two products in 16 bits, which 7 bits fit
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


class _Calibrator(quantization.CalibrationDataReader):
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


def layer_of(node: NodeProto) -> int | None:
    scope = node.name.partition("/")[0]
    return int(scope) if scope.isdecimal() else None


def harms(
    model: ModelProto, nodes: Collection[str], inputs: Sequence[np.ndarray], listener: Listener
) -> dict[int, float]:
    """For each layer that has some of these `nodes`: the squared error that rounding their results
    gives the `scores`, as a share of the scores' own squares. Such errors roughly add up."""
    layers = sorted({layer_of(n) or 0 for n in model.graph.node if n.name in nodes})
    session = session_of(_with_switches(model, nodes, layers).SerializeToString())

    def scores(switches: np.ndarray) -> np.ndarray:
        runs = (session.run(["scores"], {"images": x, "switches": switches}) for x in inputs)
        return np.nan_to_num(np.concatenate(list(runs), None))

    exact, each = scores(np.zeros(len(layers), np.float32)), np.eye(len(layers), dtype=np.float32)
    places = listener.track(range(len(layers)), "Trying each layer in 8 bits")
    total = max(float(exact @ exact), 1e-30)
    return {layers[i]: float(np.square(scores(each[i]) - exact).sum()) / total for i in places}


def _with_switches(model: ModelProto, nodes: Collection[str], layers: list[int]) -> ModelProto:
    """A copy with one more input, whose 1s say which layers to round."""
    builder = Builder("switch")
    for node in model.graph.node:
        own = NodeProto.FromString(node.SerializeToString())
        builder.nodes.append(own)
        if node.name in nodes:
            own.output[0], place = f"{node.output[0]}/exact", layers.index(layer_of(node) or 0)
            exact = Value(builder, own.output[0])
            levels = exact.then("DynamicQuantizeLinear")
            grid = [f"{levels.name}/{n}" for n in ("scale", "zero")]
            builder.nodes[-1].output.extend(grid)
            rounded = levels.then("DequantizeLinear", *(Value(builder, name) for name in grid))
            switch = Value(builder, "switches").slice(0, place, place + 1)
            (exact + (rounded - exact) * switch).named(node.output[0])
    probe = ModelProto()
    probe.CopyFrom(model)
    del probe.graph.node[:]
    probe.graph.node.extend(builder.nodes)
    probe.graph.initializer.extend(builder.constants)
    switches = helper.make_tensor_value_info("switches", TensorProto.FLOAT, [len(layers)])
    probe.graph.input.append(switches)
    return probe
