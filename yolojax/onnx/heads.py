"""Each head's decoding in ONNX: the twin of `decode` in `heads/`, with the same order of slots."""

import numpy as np

from yolojax.onnx.graph import Value, concatenate
from yolojax.onnx.metadata import OVERLAP, THRESHOLD
from yolojax.onnx.options import ExportOptions
from yolojax.spec.classifier import Ending, Softmax
from yolojax.spec.heads import GaussianYolo, Head, Region, Yolo
from yolojax.spec.hyper import HeadHyper, YoloHyper
from yolojax.spec.layers import Shape
from yolojax.spec.settings import Size


def slot_count(head: Head, grid: Shape) -> int:
    return grid.height * grid.width * len(head.anchor_ids)


def decode(
    head: Head, hyper: HeadHyper, size: Size | Value, grid: Shape, raw: Value
) -> tuple[Value, Value]:
    """Boxes as fractions of the network's input, and scores.

    In a dynamic graph, `size` is the input's width and height, and `grid` is not used.
    """
    slots = -1 if isinstance(size, Value) else slot_count(head, grid)
    depth = head.box_channels + 1 + head.classes
    values = raw.then("Transpose", perm=[0, 2, 3, 1]).reshape(slots, depth)
    offsets, sizes = (_pair(head, values, first) for first in (0, 2))
    objectness = values.slice(2, head.box_channels, head.box_channels + 1)
    classes = values.slice(2, head.box_channels + 1, depth)
    if isinstance(head, Yolo) and head.new_coords:
        growth = sizes * sizes * 4.0
    else:
        offsets, objectness = offsets.then("Sigmoid"), objectness.then("Sigmoid")
        growth, classes = sizes.then("Exp"), _probabilities(head, classes)
    if isinstance(head, GaussianYolo):
        objectness *= _certainty(values)
    if isinstance(head, Region) and head.classfix == -1:
        objectness *= (objectness + 0.5).then("Floor")  # 0 below a half, and otherwise 1
    if isinstance(size, Value):
        return _place_anywhere(head, hyper, size, raw, offsets, growth), classes * objectness
    return _place(head, hyper, size, grid, offsets, growth), classes * objectness


def anchors_of(head: Head, hyper: HeadHyper) -> np.ndarray:
    return np.array(head.own_anchors(hyper.anchors))


def class_scores(ending: Ending, raw: Value) -> Value:
    """The twin of `scores` in `heads/classes.py`."""
    if not isinstance(ending, Softmax):
        return raw
    if ending.groups == 1:
        return (raw * (1 / ending.temperature)).then("Softmax", axis=1)
    blocks = raw.reshape(ending.groups, ending.classes // ending.groups) * (1 / ending.temperature)
    return blocks.then("Softmax", axis=2).reshape(ending.classes)


def _pair(head: Head, values: Value, first: int) -> Value:
    """Two of x, y, w and h. In `[Gaussian_yolo]` each is followed by its spread."""
    if isinstance(head, GaussianYolo):
        return _channels(values, range(2 * first, 2 * first + 4, 2))
    return values.slice(2, first, first + 2)


def _channels(values: Value, chosen: range) -> Value:
    return concatenate([values.slice(2, channel, channel + 1) for channel in chosen], 2)


def _probabilities(head: Head, classes: Value) -> Value:
    if isinstance(head, Region):
        return classes.then("Softmax", axis=2) if head.softmax else classes
    return classes.then("Sigmoid")


def _certainty(values: Value) -> Value:
    """One less the mean spread."""
    spreads = _channels(values, range(1, 8, 2)).then("Sigmoid")
    return spreads.then("ReduceMean", axes=[2]) * -1.0 + 1.0


def _place(
    head: Head, hyper: HeadHyper, size: Size, grid: Shape, offsets: Value, growth: Value
) -> Value:
    """From offsets within the cell and multiples of the anchor to fractions of the input."""
    cells = np.array([grid.width, grid.height])
    reach, unit = (hyper.scale_x_y, size[::-1]) if isinstance(hyper, YoloHyper) else (1.0, cells)
    anchors = anchors_of(head, hyper) / unit
    row, column, anchor = np.indices((grid.height, grid.width, len(anchors))).reshape(3, 1, -1)
    corners = np.stack([column, row], 2) - (reach - 1) / 2
    centres = offsets * (reach / cells).reshape(1, 1, 2) + corners / cells
    return concatenate([centres, growth * anchors[anchor]], 2)


def _place_anywhere(
    head: Head, hyper: HeadHyper, size: Value, raw: Value, offsets: Value, growth: Value
) -> Value:
    """`_place`, with the grid worked out from the head's input."""
    count, (rows, columns) = np.array(len(head.anchor_ids)), map(raw.side, (2, 3))
    cells = concatenate([columns, rows], 0).cast(np.float32)
    reach, unit = (hyper.scale_x_y, size) if isinstance(hyper, YoloHyper) else (1.0, cells)
    limit = (rows * columns * count).then("Squeeze", np.array([0]))
    slots = raw.builder.add("Range", [np.array(0), limit, np.array(1)]).reshape(1)
    cell = slots / count
    anchor, row = (slots - cell * count).reshape(), cell / columns
    corners = concatenate([cell - row * columns, row], 1).cast(np.float32) - (reach - 1) / 2
    anchors = raw.builder.exact(anchors_of(head, hyper)).then("Gather", anchor)
    return concatenate([(offsets * reach + corners) / cells, growth * anchors / unit], 2)


def best_detections(
    boxes: Value, scores: Value, classes: int, options: ExportOptions
) -> dict[str, Value]:
    """Best first, and then zeros. NMS gives a list of any length, so its scores are put back among
    zeros, of which the largest are then taken."""
    builder, most = boxes.builder, np.array([options.rows])
    overlap = builder.exact(np.array([options.iou_thresh]), OVERLAP)
    threshold = builder.exact(np.array([options.thresh]), THRESHOLD)
    by_class = scores.then("Transpose", perm=[0, 2, 1])
    kept = boxes.then("NonMaxSuppression", by_class, most, overlap, threshold, center_point_box=1)
    zeros = by_class.then("Shape").then("ConstantOfShape")
    left = zeros.then("ScatterND", kept, by_class.then("GatherND", kept))
    flat = left.then("Transpose", perm=[0, 2, 1]).reshape(-1)
    best = flat.then("Pad", np.array([0, 0, 0, *most])).then("TopK", most, axis=1)
    places = f"{best.name}_places"
    builder.nodes[-1].output.append(places)
    is_found = best.then("Greater", 0.0)
    found = is_found.cast(np.int64)
    place = Value(builder, places) * found
    slot = place / np.array(classes)
    corners = concatenate([slot.reshape(options.rows, 1)] * 4, 2)
    shown = is_found.reshape(options.rows, 1)
    chosen = shown.then("Where", boxes.then("GatherElements", corners, axis=1), 0.0)
    return {
        "boxes": chosen,
        "scores": best,
        "labels": place - slot * np.array(classes),
        "count": found.then("ReduceSum", np.array([1]), keepdims=0),
    }
