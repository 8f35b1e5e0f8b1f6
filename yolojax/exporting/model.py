"""A network and its weights as one ONNX file. Needs the `onnx` extra, and no JAX."""

import json
from collections.abc import Sequence
from pathlib import Path

from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from yolojax import __version__
from yolojax.diagnostics import refusal
from yolojax.exporting.graph import Builder, Value
from yolojax.exporting.heads import class_scores, decode, slot_count
from yolojax.exporting.layers import add_layer
from yolojax.formats import kinds
from yolojax.formats.outputs import write_bytes
from yolojax.formats.weights import Arrays
from yolojax.spec.graph import array_name
from yolojax.spec.network import Network

VERSION = 1
# Old enough for OpenCV 4 and for the converters of embedded devices.
OPSET, IR_VERSION = 13, 7
# Protocol buffers end at 2 GiB, and the nodes and the heads' grids need some of that.
MOST_WEIGHT_BYTES = 2**31 - 2**26


def write_onnx(path: Path, network: Network, arrays: Arrays, names: Sequence[str]) -> None:
    needed = 4 * sum(t.size for node in network.nodes() for t in node.layer.tensors(*node.inputs))
    if needed > MOST_WEIGHT_BYTES:
        problem = f"the weights take {needed:,} bytes, and an ONNX file holds {MOST_WEIGHT_BYTES:,}"
        raise refusal(str(path), problem, "export a smaller network")
    write_bytes(path, build_model(network, arrays, names).SerializeToString(), kinds.ONNX)


def build_model(network: Network, arrays: Arrays, names: Sequence[str]) -> ModelProto:
    builder, graph = Builder(), network.graph
    layers = _add_layers(network, arrays, Value(builder, "images"))
    outputs = (_add_classes if graph.classifies else _add_detections)(network, layers)
    model = helper.make_model(
        helper.make_graph(
            builder.nodes,
            "yolojax",
            [_batch_of("images", graph.channels, *network.batching.size)],
            outputs,
        ),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="yolojax",
        producer_version=__version__,
    )
    model.graph.initializer.extend(builder.constants)  # here, to spare a copy of the weights
    helper.set_model_props(model, _metadata(network, names))
    return model


def _batch_of(name: str, *shape: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", *shape])


def _add_layers(network: Network, arrays: Arrays, images: Value) -> dict[int, Value]:
    outputs = {-1: images}
    for node in network.nodes()[: max(network.graph.outputs) + 1]:
        images.builder.scope, owner = str(node.index), network.graph.owner(node.index)
        own = {t.name: arrays[array_name(owner, t.name)] for t in node.layer.tensors(*node.inputs)}
        inputs = [outputs[source] for source in node.layer.sources(node.index)]
        outputs[node.index] = add_layer(node, inputs, own)
    return outputs


def _add_classes(network: Network, layers: dict[int, Value]) -> list[ValueInfoProto]:
    (index,) = network.graph.outputs
    scores = class_scores(network.graph.endings[index], layers[index])
    scores.builder.nodes[-1].output[0] = "scores"
    return [_batch_of("scores", network.graph.classes)]


def _add_detections(network: Network, layers: dict[int, Value]) -> list[ValueInfoProto]:
    builder, nodes, decoded = layers[-1].builder, network.nodes(), []
    for (index, head), hyper in zip(network.graph.heads.items(), network.hyper.heads, strict=True):
        builder.scope = str(index)
        decoded.append(
            decode(head, hyper, network.batching.size, nodes[index].shape, layers[index])
        )
    for name, parts in zip(("boxes", "scores"), zip(*decoded, strict=True), strict=True):
        sources = [part.name for part in parts]
        builder.nodes.append(helper.make_node("Concat", sources, [name], name, axis=1))
    slots = sum(slot_count(head, nodes[i].shape) for i, head in network.graph.heads.items())
    return [_batch_of("boxes", slots, 4), _batch_of("scores", slots, network.graph.classes)]


def _metadata(network: Network, names: Sequence[str]) -> dict[str, str]:
    """Each value is JSON. OpenCV reads no metadata, so one entry repeats the rest as an object
    that a search of the file's bytes can find."""
    facts = {
        "version": VERSION,
        "names": list(names),
        "width": network.batching.width,
        "height": network.batching.height,
        "channels": network.graph.channels,
        "letter_box": network.augmentation.letter_box,
    }
    if network.graph.classifies:
        facts["task"] = "classification"
    if tile := network.tiling.size:
        facts |= {"tile": tile[::-1], "tile_overlap": network.tiling.tile_overlap}
    entries = facts | {"yolojax": {"yolojax": facts}}
    return {key: json.dumps(value) for key, value in entries.items()}
