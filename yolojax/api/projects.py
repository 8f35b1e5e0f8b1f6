"""The jobs that need no JAX: making a project, checking its files, and exporting."""

from collections.abc import Sequence
from typing import Literal, Unpack

from yolojax.api.arguments import (
    ClassNames,
    File,
    FileArguments,
    InitArguments,
    InputSize,
    given,
    public,
    with_model_first,
)
from yolojax.api.progress import Logged
from yolojax.diagnostics import Diagnostic
from yolojax.onnx.options import ExportOptions
from yolojax.workflows import check as check_workflow
from yolojax.workflows import export as export_workflow
from yolojax.workflows.arguments import sources_from
from yolojax.workflows.export import Export
from yolojax.workflows.init import InitOptions, Project, init_project


@public
def init(
    source: File | Sequence[File],
    out: File,
    *,
    cfg: File | None = None,
    recipe: str | None = None,
    size: InputSize | None = None,
    epochs: int | None = None,
    names: ClassNames | None = None,
    images: File | None = None,
    format: str | None = None,
    valid_percent: float = 20,
    seed: int = 0,
    add: bool = False,
    overwrite: bool = False,
    copy_images: bool = False,
    keep_anchors: bool = False,
    keep_difficult: bool = False,
    backgrounds: bool = False,
    fully_labelled: bool = False,
    sizes_from: Literal["images", "labels"] | None = None,
    **options: Unpack[InitArguments],
) -> Project:
    """Turn a labelled data set into Darknet's files and a fitted cfg, as `yolojax init` does.

    Args:
        source: A folder, a `.zip` or a file of labels; or a list of several, to be joined.
        out: The folder to write.
        cfg: The cfg to fit. The default is `yolov4-tiny.cfg`, or a classifier for class folders.
        recipe: `"darknet"` or `"tuned"`. The default is the tuned one, if the cfg allows.
        size: The network's input, such as `(640, 480)`. The default suits the boxes and pictures.
        epochs: The run's length, as the times that it shows each image.
        names: The class names in the order wanted, as a list or a file.
        images: The images' folder, if it is not within `source`.
        format: Which labels to read, if there are several kinds.
        valid_percent: The images to hold out, if the data set has no split.
        seed: Fixes every random choice.
        add: Extend the project in `out`.
        overwrite: Replace the project in `out`.
        copy_images: Copy the images, instead of linking to them.
        keep_anchors: Leave the cfg's anchors as they are.
        keep_difficult: Use difficult and crowd boxes like any other.
        backgrounds: Images with no label file show no object. Otherwise they are left out.
        fully_labelled: Every image was labelled for the classes of every source.
        sizes_from: The size that boxes are measured against, where the two disagree.
    """
    return init_project(InitOptions.of(given(locals())), Logged())


@public
def check(
    cfg: File | None = None,
    data: File | None = None,
    weights: File | None = None,
    *,
    json: File | None = None,
    **options: Unpack[FileArguments],
) -> list[Diagnostic]:
    """Check any of these files, as `yolojax check` does. Gives the warnings, and raises on errors.

    Args:
        cfg: A Darknet cfg, or the name of a bundled one such as `"yolov4-tiny.cfg"`.
        data: A Darknet `.data` file.
        weights: A `.weights` file or a backbone.
        json: A file to write the results to, as the command does.
    """
    arguments = with_model_first(given(locals()))
    return check_workflow.check(sources_from(arguments), arguments["json"], Logged())


@public
def export(
    cfg: File | None = None,
    weights: File | None = None,
    out: File | None = None,
    *,
    data: File | None = None,
    names: ClassNames | None = None,
    format: Literal["onnx", "ncnn"] | None = None,
    nms: bool | float = False,
    thresh: float = ExportOptions.thresh,
    max_detections: int | None = None,
    dynamic: bool = False,
    raw_heads: bool = False,
    half: bool = False,
    int8: bool = False,
    calibration_images: int = ExportOptions.calibration_images,
    **options: Unpack[FileArguments],
) -> Export:
    """Write a network as ONNX or ncnn, as `yolojax export` does.

    Args:
        cfg: The cfg that the weights were trained with. The default is the one their run saved.
        weights: A whole `.weights` file. The default is the latest run's.
        out: The file to write. The default is the weights' name with `.onnx`, in this directory.
        data: A Darknet `.data` file: for the names, for `int8`, and to score a lower precision.
        names: The class names, as a list or a file. The weights' own are matched to them by name.
        format: `"ncnn"` is for phones and boards. The default is ONNX, unless `out` is a `.param`.
        nms: Put the threshold and NMS into the graph. A number is the overlap, in place of 0.45.
        thresh: For `nms`: the lowest score to keep.
        max_detections: The rows of the outputs under `nms`: 300, or more for crowded data.
        dynamic: Take any input size that the stride allows.
        raw_heads: Give each head's input, and leave decoding to the caller.
        half: Store and compute the layers in float16.
        int8: Quantise to 8 bits, calibrated on the training images.
        calibration_images: For `int8`: how many to use.
    """
    arguments = with_model_first(given(locals()))
    asked = export_workflow.export_options(arguments)
    return export_workflow.export(sources_from(arguments), arguments["out"], asked, Logged())
