"""Reading an exported model's metadata, with no ONNX library. docs/export.md lists its keys."""

import json
from dataclasses import dataclass
from typing import Any

from yolojax.diagnostics import refusal
from yolojax.formats.text import MIB, open_file, recognise

VERSION = 1
THRESHOLD, OVERLAP = "nms/thresh", "nms/iou_thresh"  # the constants of a graph with NMS
HEAD_KEYS = ("scale_x_y", "new_coords", "softmax", "classfix")

_START, _LONGEST_METADATA = b'{"yolojax":', 64 * MIB
_AGAIN = "make it with yolojax export, and keep its metadata if another tool rewrites it"


def is_onnx(path: str | None) -> bool:
    return bool(path and path.lower().endswith(".onnx"))


def raw_name(number: int) -> str:
    return f"head{number}"


@dataclass(frozen=True)
class Shipped:
    """`cfg` describes a network that takes and gives what the file does, and has no other use."""

    path: str
    names: list[str]
    cfg: str
    size: tuple[int, int]
    classifies: bool
    stride: int | None = None  # if it takes any size
    thresh: float | None = None  # if it has NMS
    overlap: float | None = None  # likewise
    has_raw_heads: bool = False


def read_shipped(path: str) -> Shipped:
    with open_file(path, "an ONNX model") as file:
        kind = recognise(file.read(1024))
        file.seek(max(0, file.seek(0, 2) - _LONGEST_METADATA))
        tail = file.read()
    if _START not in tail:
        problem = f"this looks like {kind}" if kind else "the file has no metadata of ours"
        raise refusal(path, f"{problem}, or is cut short", _AGAIN)
    try:
        text = tail[tail.rindex(_START) :].decode("latin-1")
        facts = json.JSONDecoder().raw_decode(text)[0]["yolojax"]
        if facts["version"] != VERSION:
            raise refusal(path, "written by a newer yolojax", "upgrade yolojax")
        return _shipped_from(path, facts)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise refusal(path, "the file's metadata is damaged", _AGAIN) from None


def _shipped_from(path: str, facts: dict[str, Any]) -> Shipped:
    names, nms = [str(name) for name in facts["names"]], facts.get("nms")
    size = int(facts["height"]), int(facts["width"])
    stride = int(facts["stride"]) if "stride" in facts else None
    heads = [] if nms else facts.get("heads", [])
    cfg = _stand_in(facts, heads, len(names))
    thresh, overlap = (float(nms[key]) if nms else None for key in ("thresh", "iou_thresh"))
    classifies = facts.get("task") == "classification"
    return Shipped(path, names, cfg, size, classifies, stride, thresh, overlap, bool(heads))


def _stand_in(facts: dict[str, Any], heads: list[dict[str, Any]], classes: int) -> str:
    net = {key: int(facts[key]) for key in ("width", "height", "channels", "letter_box")}
    sections: list[tuple[str, dict[str, Any]]] = [("net", net)]
    if "tile" in facts:
        tile = "x".join(str(int(side)) for side in facts["tile"])
        sections[0][1].update(tile=tile, tile_overlap=float(facts["tile_overlap"]))
    sections.append(("empty", {}))
    if facts.get("task") == "classification":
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
