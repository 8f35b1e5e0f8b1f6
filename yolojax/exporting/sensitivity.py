"""Finding the layers that 8 bits would harm most, by rounding one layer's values at a time."""

from collections.abc import Collection, Sequence

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from yolojax.display.listener import Listener
from yolojax.exporting.graph import Builder, Value
from yolojax.exporting.sessions import session_of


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
        builder.nodes.append(own := NodeProto.FromString(node.SerializeToString()))
        if node.name in nodes:
            own.output[0], place = f"{node.output[0]}/exact", layers.index(layer_of(node) or 0)
            exact = Value(builder, own.output[0])
            levels = exact.then("DynamicQuantizeLinear")
            builder.nodes[-1].output.extend(
                grid := [f"{levels.name}/{n}" for n in ("scale", "zero")]
            )
            rounded = levels.then("DequantizeLinear", *(Value(builder, name) for name in grid))
            switch = Value(builder, "switches").slice(0, place, place + 1)
            (exact + (rounded - exact) * switch).named(node.output[0])
    (probe := ModelProto()).CopyFrom(model)
    del probe.graph.node[:]
    probe.graph.node.extend(builder.nodes)
    probe.graph.initializer.extend(builder.constants)
    switches = helper.make_tensor_value_info("switches", TensorProto.FLOAT, [len(layers)])
    probe.graph.input.append(switches)
    return probe
