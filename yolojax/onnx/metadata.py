"""An export's metadata (docs/export.md), and the cfg that stands in for it. No ONNX library."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolojax.cfg.build import Cfg
from yolojax.cfg.edits import Adaptation, read_edited_cfg
from yolojax.diagnostics import Location, Problems, refusal
from yolojax.extras import require
from yolojax.formats.text import MIB, open_file, recognise
from yolojax.onnx.ncnn import check_files, files_of, is_ncnn
from yolojax.spec.keys import fields_of
from yolojax.spec.settings import Suppression
from yolojax.spec.tiling import Tiling, written
from yolojax.tasks import CLASSIFICATION, task_of_export
from yolojax.tasks.task import Task

VERSION = 2
THRESHOLD, OVERLAP = "nms/thresh", "nms/iou_thresh"  # the constants of a graph with NMS
HEAD_KEYS = ("scale_x_y", "new_coords", "softmax", "classfix")

_START, _LONGEST_METADATA = b'{"yolojax":', 64 * MIB
_AGAIN = "make it with yolojax export, and keep its metadata if another tool rewrites it"


def is_export(path: str | None) -> bool:
    return bool(path and path.lower().endswith((".onnx", ".param")))


def raw_name(number: int) -> str:
    return f"head{number}"


@dataclass(frozen=True)
class OnnxModel:
    """`cfg` describes a network that takes and gives what the file does, and has no other use."""

    path: str
    names: list[str]
    cfg: str
    size: tuple[int, int]
    task: Task
    stride: int | None = None  # if it takes any size
    thresh: float | None = None  # if it has NMS
    overlap: float | None = None  # likewise
    has_raw_heads: bool = False
    may_overflow: bool = False  # on x86 without VNNI: version 1 gave int8 kernels all 8 bits


def read_onnx(path: str) -> OnnxModel:
    described = str(files_of(Path(path))[2]) if is_ncnn(path) else path
    with open_file(described, "an exported model") as file:
        kind = recognise(file.read(1024))
        file.seek(max(0, file.seek(0, 2) - _LONGEST_METADATA))
        tail = file.read()
    if _START not in tail:
        problem = f"this looks like {kind}" if kind else "the file has no metadata of ours"
        raise refusal(path, f"{problem}, or is cut short", _AGAIN)
    try:
        text = tail[tail.rindex(_START) :].decode("latin-1")
        facts = json.JSONDecoder().raw_decode(text)[0]["yolojax"]
        if facts["version"] > VERSION:
            raise refusal(path, "written by a newer yolojax", "upgrade yolojax")
        return _model_from(path, facts)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise refusal(path, "the file's metadata is damaged", _AGAIN) from None


def _model_from(path: str, facts: dict[str, Any]) -> OnnxModel:
    """Version 1 leaves out the keys that would be null."""
    names, nms, stride = list(map(str, facts["names"])), facts.get("nms"), facts.get("stride")
    size, task = (int(facts["height"]), int(facts["width"])), task_of_export(facts.get("task"))
    heads = [] if nms else facts.get("heads") or []
    cfg = _stand_in(facts, task, heads, len(names))
    thresh, overlap = (float(nms[key]) if nms else None for key in ("thresh", "iou_thresh"))
    limits = stride and int(stride), thresh, overlap
    return OnnxModel(path, names, cfg, size, task, *limits, bool(heads), facts["version"] == 1)


def _stand_in(facts: dict[str, Any], task: Task, heads: list[dict[str, Any]], classes: int) -> str:
    net = {key: int(facts[key]) for key in ("width", "height", "channels", "letter_box")}
    sections: list[tuple[str, dict[str, Any]]] = [("net", net), ("empty", {})]
    if facts.get("tile"):
        tile = "x".join(str(int(side)) for side in facts["tile"])
        sections[0][1].update(tile=tile, tile_overlap=float(facts["tile_overlap"]))
    if task is CLASSIFICATION:
        sections += [("avgpool", {}), ("convolutional", {"filters": classes}), ("softmax", {})]
    else:
        for head in heads or [{"kind": "yolo", "anchors": [[1, 1]]}]:
            sections += _head(head, classes, facts.get("beta_nms"))
    return "".join(
        f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items())
        for name, keys in sections
    )


def _head(head: dict[str, Any], classes: int, beta: Any) -> list[tuple[str, dict[str, Any]]]:
    kind, anchors = head["kind"], [float(side) for pair in head["anchors"] for side in pair]
    box = {"yolo": 4, "Gaussian_yolo": 8, "region": 4}[kind]
    keys = {key: f"{head[key]:.9g}" for key in HEAD_KEYS if key in head}
    if beta is not None and kind != "region":
        keys |= {"nms_kind": "diounms", "beta_nms": f"{beta:.9g}"}
    before = {
        "filters": len(anchors) // 2 * (box + 1 + classes),
        "activation": "logistic" if head.get("new_coords") else "linear",
    }
    own = {"classes": classes, "num": len(anchors) // 2, "anchors": ",".join(map(str, anchors))}
    return [("route", {"layers": 0}), ("convolutional", before), (kind, own | keys)]


# What happens around the network, and so can still be changed.
_OPEN_KEYS = {"width", "height", "letter_box", *fields_of(Tiling)}


def refuse_export(weights: str | None) -> None:
    if weights and is_export(weights):
        problem = "an exported model can only be run: by eval, compare and detect"
        raise refusal(weights, problem, "use the .weights file that it was made from")


def onnx_model(weights: str | None, is_usable: bool) -> OnnxModel | None:
    if not (weights and is_export(weights)):
        return None
    if not is_usable:
        refuse_export(weights)
    export = read_onnx(weights)
    if is_ncnn(weights):
        require("ncnn", weights)
        check_files(Path(weights))
    else:
        require("onnx", weights, ["onnxruntime", *["onnx"] * export.has_raw_heads])
    return export


def stand_in_cfg(
    export: OnnxModel, overrides: Sequence[str], classes: int | None, problems: Problems
) -> Cfg:
    open_keys = {*_OPEN_KEYS, *(fields_of(Suppression) if export.thresh is None else ())}
    for override in overrides:
        if override.partition("=")[0].rpartition(".")[2].strip() not in open_keys:
            fix = "export it again with that change"
            problems.error(
                Location(f"--set {override}"), "an exported model has this built in", fix
            )
    adaptation = Adaptation(classes) if classes else None
    cfg, _ = read_edited_cfg(export.path, overrides, adaptation, problems, export.cfg)
    size, where = cfg.network.batching.size, Location(export.path)
    if size != export.size and not export.stride:
        problem = f"the model takes only {written(export.size)}"
        problems.error(where, problem, "export it again with --dynamic")
    elif size != export.size and export.stride and any(side % export.stride for side in size):
        problem = f"{written(size)} is not a multiple of the model's stride, {export.stride}"
        problems.error(where, problem, "change width and height")
    return cfg
