"""Threshold and NMS in ONNX, with outputs of a fixed size."""

import numpy as np

from yolojax.exporting.graph import Value, concatenate
from yolojax.exporting.options import ExportOptions
from yolojax.formats.shipped import OVERLAP, THRESHOLD


def best_detections(
    boxes: Value, scores: Value, classes: int, options: ExportOptions
) -> dict[str, Value]:
    """Best first, and then zeros. NMS gives a list of any length, so its scores are put back among
    zeros, of which the largest are then taken."""
    builder, most = boxes.builder, np.array([options.max_detections])
    overlap = builder.exact(np.array([options.iou_thresh]), OVERLAP)
    threshold = builder.exact(np.array([options.thresh]), THRESHOLD)
    by_class = scores.then("Transpose", perm=[0, 2, 1])
    kept = boxes.then("NonMaxSuppression", by_class, most, overlap, threshold, center_point_box=1)
    zeros = by_class.then("Shape").then("ConstantOfShape")
    left = zeros.then("ScatterND", kept, by_class.then("GatherND", kept))
    flat = left.then("Transpose", perm=[0, 2, 1]).reshape(-1)
    best = flat.then("Pad", np.array([0, 0, 0, *most])).then("TopK", most, axis=1)
    builder.nodes[-1].output.append(places := f"{best.name}_places")
    is_found = best.then("Greater", 0.0)
    found = is_found.cast(np.int64)
    place = Value(builder, places) * found
    slot = place / np.array(classes)
    corners = concatenate([slot.reshape(options.max_detections, 1)] * 4, 2)
    shown = is_found.reshape(options.max_detections, 1)
    chosen = shown.then("Where", boxes.then("GatherElements", corners, axis=1), 0.0)
    return {
        "boxes": chosen,
        "scores": best,
        "labels": place - slot * np.array(classes),
        "count": found.then("ReduceSum", np.array([1]), keepdims=0),
    }
