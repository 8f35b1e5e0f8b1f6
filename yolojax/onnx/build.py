"""A network and its weights as one ONNX model. Needs the `onnx` extra, and no JAX."""

import json
from collections.abc import Sequence

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from yolojax import __version__
from yolojax.cfg.checks import network_stride
from yolojax.cfg.summary import section_name
from yolojax.formats.weights import Arrays
from yolojax.media.images import SIXTEEN_BITS
from yolojax.onnx.graph import Builder, Value, concatenate
from yolojax.onnx.heads import anchors_of, best_detections, class_scores, decode, slot_count
from yolojax.onnx.layers import add_layer
from yolojax.onnx.metadata import HEAD_KEYS, VERSION, raw_name
from yolojax.onnx.options import ExportOptions
from yolojax.spec.graph import array_name
from yolojax.spec.network import Network
from yolojax.spec.settings import Size
from yolojax.tasks import task_of

# Old enough for OpenCV 4 and for the converters of embedded devices.
OPSET, IR_VERSION = 13, 7

_PLAIN = ExportOptions()


def build_model(
    network: Network, arrays: Arrays, names: Sequence[str], options: ExportOptions = _PLAIN
) -> ModelProto:
    """`int8` is a further step, which needs images, and starts from float32."""
    builder, graph = Builder(dynamic=options.dynamic), network.graph
    images = Value(builder, "images")
    raws = _add_layers(network, arrays, images, options.half and not options.int8)
    outputs = _add_raw(network, raws, options) if options.raw_heads else []
    if graph.classifies:
        class_scores(graph.endings[graph.outputs[0]], raws[0]).named("scores")
        outputs = [_batch_of("scores", graph.classes)]
    elif options.decodes:
        builder.scope = "size"
        size = concatenate([images.side(3), images.side(2)], 0) if options.dynamic else None
        outputs = _add_detections(network, raws, size and size.cast(np.float32), options) + outputs
    sides = ("height", "width") if options.dynamic else network.batching.size
    model = _model(builder, [_batch_of("images", graph.channels, *sides)], outputs)
    facts = facts_of(network, names, options)
    # OpenCV reads no metadata, so one entry repeats the rest where a search of the bytes finds it.
    entries = facts | {"yolojax": {"yolojax": facts}}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in entries.items()})
    return model


def build_decoder(network: Network) -> ModelProto:
    """From the outputs of `raw_heads`, and the input's `size`, to boxes and scores."""
    builder, heads = Builder(dynamic=True), list(network.graph.heads.values())
    raws = [Value(builder, raw_name(number)) for number in range(len(heads))]
    outputs = _add_detections(network, raws, Value(builder, "size"), _PLAIN)
    pairs = zip(raws, heads, strict=True)
    inputs = [_batch_of(raw.name, head.filters, None, None) for raw, head in pairs]
    size = helper.make_tensor_value_info("size", TensorProto.FLOAT, [2])
    return _model(builder, [*inputs, size], outputs)


def _model(
    builder: Builder, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]
) -> ModelProto:
    model = helper.make_model(
        helper.make_graph(builder.nodes, "yolojax", inputs, outputs),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="yolojax",
        producer_version=__version__,
    )
    model.graph.initializer.extend(builder.constants)  # here, to spare a copy of the weights
    return model


def _batch_of(name: str, *shape: int | str | None, kind: int = TensorProto.FLOAT) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, ["N", *shape])


def _add_layers(network: Network, arrays: Arrays, images: Value, half: bool) -> list[Value]:
    """Gives the input of each head, in float32."""
    builder, graph = images.builder, network.graph
    builder.dtype = np.float16 if half else np.float32
    outputs = {-1: images.cast(np.float16) if half else images}
    for node in network.nodes()[: max(graph.outputs) + 1]:
        builder.scope, owner = str(node.index), graph.owner(node.index)
        own = {t.name: arrays[array_name(owner, t.name)] for t in node.layer.tensors(*node.inputs)}
        inputs = [outputs[source] for source in node.layer.sources(node.index)]
        outputs[node.index] = add_layer(node, inputs, own)
    builder.dtype = np.float32
    return [outputs[index].cast(np.float32) if half else outputs[index] for index in graph.outputs]


def _add_raw(network: Network, raws: list[Value], options: ExportOptions) -> list[ValueInfoProto]:
    nodes, outputs = network.nodes(), []
    for number, (index, raw) in enumerate(zip(network.graph.outputs, raws, strict=True)):
        *grid, channels = nodes[index].shape
        sides = [f"rows{number}", f"columns{number}"] if options.dynamic else grid
        name = raw.named(raw_name(number)).name
        outputs.append(_batch_of(name, channels, *sides))
    return outputs


def _add_detections(
    network: Network, raws: list[Value], size: Value | None, options: ExportOptions
) -> list[ValueInfoProto]:
    builder, graph, nodes, decoded = raws[0].builder, network.graph, network.nodes(), []
    known: Size | Value = size or network.batching.size
    for (index, head), hyper, raw in zip(
        graph.heads.items(), network.hyper.heads, raws, strict=True
    ):
        builder.scope = str(index)
        decoded.append(decode(head, hyper, known, nodes[index].shape, raw))
    boxes, scores = zip(*decoded, strict=True)
    if options.nms:
        builder.scope, most = "nms", options.rows
        joined = concatenate(boxes, 1), concatenate(scores, 1)
        for name, value in best_detections(*joined, graph.classes, options).items():
            value.named(name)
        return [
            _batch_of("boxes", most, 4),
            _batch_of("scores", most),
            _batch_of("labels", most, kind=TensorProto.INT64),
            _batch_of("count", kind=TensorProto.INT64),
        ]
    for name, parts in (("boxes", boxes), ("scores", scores)):
        sources = [part.name for part in parts]
        builder.nodes.append(helper.make_node("Concat", sources, [name], name, axis=1))
    slots = "slots" if size else sum(slot_count(h, nodes[i].shape) for i, h in graph.heads.items())
    return [_batch_of("boxes", slots, 4), _batch_of("scores", slots, graph.classes)]


def facts_of(network: Network, names: Sequence[str], options: ExportOptions) -> dict[str, object]:
    nms = {
        "thresh": options.thresh,
        "iou_thresh": options.iou_thresh,
        "max_detections": options.rows,
    }
    tile = network.tiling.size
    return {
        "version": VERSION,
        "task": task_of(network).export_name,
        "names": list(names),
        "width": network.batching.width,
        "height": network.batching.height,
        "channels": network.graph.channels,
        "sixteen_bits": SIXTEEN_BITS,
        "letter_box": network.augmentation.letter_box,
        "tile": tile[::-1] if tile else None,
        "tile_overlap": network.tiling.tile_overlap if tile else None,
        "nms": nms if options.nms else None,
        "beta_nms": None if options.nms else network.suppression.exponent,
        "stride": (network_stride(network.graph) or 1) if options.dynamic else None,
        "heads": _heads(network) if options.raw_heads else None,
        "precision": "int8" if options.int8 else "float16" if options.half else "float32",
    }


def _heads(network: Network) -> list[dict[str, object]]:
    heads = []
    for head, hyper in zip(network.graph.heads.values(), network.hyper.heads, strict=True):
        keys = {
            key: value for key, value in (vars(head) | hyper._asdict()).items() if key in HEAD_KEYS
        }
        heads.append(
            {"kind": section_name(head), "anchors": anchors_of(head, hyper).tolist(), **keys}
        )
    return heads
