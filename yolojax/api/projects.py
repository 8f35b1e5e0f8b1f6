"""`init` and `export` from Python."""

import os
from collections.abc import Sequence
from pathlib import Path

from yolojax.api import arguments
from yolojax.api.arguments import File, Logged, Overrides, Tile
from yolojax.diagnostics import refusal
from yolojax.exporting.options import MOST_DETECTIONS, NEEDS, ExportOptions
from yolojax.importing.formats import FORMATS
from yolojax.importing.making import InitOptions, Project, make_project
from yolojax.importing.reading import ImportOptions
from yolojax.inference import shipping
from yolojax.inference.shipping import Export
from yolojax.spec.keys import LARGEST_INT


def init(
    source: File | Sequence[File],
    out: File,
    *,
    cfg: File | None = None,
    overrides: Overrides | None = None,
    tile: Tile = None,
    names: File | None = None,
    images: File | None = None,
    format: str | None = None,
    valid_percent: float = 20,
    seed: int = 0,
    add: bool = False,
    overwrite: bool = False,
    copy_images: bool = False,
) -> Project:
    """Turn a labelled data set into Darknet's files and a fitted cfg, as `yolojax init` does.

    Args:
        source: A folder, a `.zip` or a file of labels; or a list of several, to be joined.
        out: The folder to write.
        cfg: The cfg to fit. The default is `yolov4-tiny.cfg`, or a classifier for class folders.
        overrides: Changes to the cfg, such as `{"net.max_batches": 2000}`.
        tile: See large pictures in tiles: `"640x480"`, `(640, 480)`, `"auto"` or `"off"`.
        names: A file of class names, in the order wanted.
        images: The images' folder, if it is not within `source`.
        format: Which labels to read, if there are several kinds.
        valid_percent: The images to hold out, if the data set has no split.
        seed: Fixes the split and the anchors.
        add: Extend the project in `out`.
        overwrite: Replace the project in `out`.
        copy_images: Copy the images, instead of linking to them.

    Raises:
        InputError: A file or an argument is wrong.
    """
    arguments.check_range(0, 90, valid_percent=valid_percent)
    arguments.check_whole_numbers(0, LARGEST_INT, seed=seed)
    if format is not None and format not in FORMATS:
        raise refusal("format", f"{format!r} is unknown", f"use one of {', '.join(FORMATS)}")
    if not (sources := [source] if isinstance(source, str | os.PathLike) else source):
        raise refusal("source", "the list is empty", "name a data set")
    files = arguments.sources(
        arguments.with_keys(overrides, tile=tile), False, cfg=cfg, names=names
    )
    reading = ImportOptions(
        sources=[os.fspath(each) for each in sources],
        images=os.fspath(images) if images else None,
        names=files.names,
        format=format,
        valid_percent=valid_percent,
        seed=seed,
    )
    options = InitOptions(
        reading=reading,
        out=os.fspath(out),
        cfg=files.cfg,
        overrides=files.overrides,
        add=add,
        overwrite=overwrite,
        copy_images=copy_images,
    )
    return make_project(options, Logged())


def export(
    cfg: File,
    weights: File,
    out: File | None = None,
    *,
    data: File | None = None,
    names: File | None = None,
    weights_names: File | None = None,
    overrides: Overrides | None = None,
    adapt: bool = False,
    nms: bool | float = False,
    thresh: float = ExportOptions.thresh,
    max_detections: int = ExportOptions.max_detections,
    dynamic: bool = False,
    raw_heads: bool = False,
    half: bool = False,
    int8: bool = False,
    calibration_images: int = ExportOptions.calibration_images,
) -> Export:
    """Write a network as ONNX, as `yolojax export` does.

    Args:
        cfg: The cfg that the weights were trained with.
        weights: A whole `.weights` file.
        out: The file to write. The default is the weights' name with `.onnx`, in this directory.
        data: A Darknet `.data` file: for the names, for `int8`, and to score a lower precision.
        names: A file of class names. The default is those that the weights learned.
        weights_names: The names that `weights` learned, if their run did not save them.
        overrides: Changes to the cfg, such as `{"net.width": 608}`.
        adapt: Fit your own cfg's classes and filters to the names, in memory.
        nms: Put the threshold and NMS into the graph. A number is the overlap, in place of 0.45.
        thresh: For `nms`: the lowest score to keep.
        max_detections: For `nms`: the rows of its outputs.
        dynamic: Take any input size that the stride allows.
        raw_heads: Give each head's input, and leave decoding to the caller.
        half: Store and compute the layers in float16.
        int8: Quantise to 8 bits, calibrated on the training images.
        calibration_images: For `int8`: how many to use.

    Raises:
        InputError: A file or an argument is wrong.
    """
    arguments.check_given(cfg=cfg, weights=weights)
    overlap = ExportOptions.iou_thresh if isinstance(nms, bool) else nms
    arguments.check_range(0.01, 1, nms=overlap)
    arguments.check_range(0, 1, thresh=thresh)
    arguments.check_whole_numbers(1, MOST_DETECTIONS, max_detections=max_detections)
    arguments.check_whole_numbers(1, LARGEST_INT, calibration_images=calibration_images)
    sources = arguments.sources(
        overrides, adapt, cfg=cfg, weights=weights, data=data, names=names,
        weights_names=weights_names,
    )  # fmt: skip
    options = ExportOptions(
        nms=bool(nms), iou_thresh=overlap, thresh=thresh, max_detections=max_detections,
        dynamic=dynamic, raw_heads=raw_heads, half=half, int8=int8,
        calibration_images=calibration_images,
    )  # fmt: skip
    for name, needed in NEEDS.items():
        if getattr(options, name) != getattr(ExportOptions, name) and not getattr(options, needed):
            raise refusal(name, f"it has no effect without {needed}", f"pass {needed}=True")
    made = shipping.export(sources, Path(out) if out else None, options, listener := Logged())
    if made.score:
        listener.note(shipping.cost_line(made))
    return made
