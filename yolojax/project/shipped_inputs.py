"""An exported model in place of a cfg and its weights."""

from collections.abc import Sequence

from yolojax.cfg.build import Cfg
from yolojax.cfg.edits import Adaptation, read_edited_cfg
from yolojax.diagnostics import Location, Problems, refusal
from yolojax.extras import require
from yolojax.formats.shipped import Shipped, is_onnx, read_shipped
from yolojax.spec.keys import fields_of
from yolojax.spec.settings import Suppression
from yolojax.spec.tiling import Tiling, written

# What happens around the network, and so can still be changed.
_OPEN_KEYS = {"width", "height", "letter_box", *fields_of(Tiling)}


def refuse_export(weights: str | None) -> None:
    if weights and is_onnx(weights):
        problem = "an exported model can only be run: by eval, compare and detect"
        raise refusal(weights, problem, "use the .weights file that it was made from")


def shipped_model(weights: str | None, is_usable: bool) -> Shipped | None:
    if not (weights and is_onnx(weights)):
        return None
    if not is_usable:
        refuse_export(weights)
    shipped = read_shipped(weights)
    require("onnx", weights, ["onnxruntime", *["onnx"] * shipped.has_raw_heads])
    return shipped


def stand_in_cfg(
    shipped: Shipped, overrides: Sequence[str], classes: int | None, problems: Problems
) -> Cfg:
    open_keys = {*_OPEN_KEYS, *(fields_of(Suppression) if shipped.thresh is None else ())}
    for override in overrides:
        if override.partition("=")[0].rpartition(".")[2].strip() not in open_keys:
            fix = "export it again with that change"
            problems.error(
                Location(f"--set {override}"), "an exported model has this built in", fix
            )
    adaptation = Adaptation(classes) if classes else None
    cfg, _ = read_edited_cfg(shipped.path, overrides, adaptation, problems, shipped.cfg)
    size, where = cfg.network.batching.size, Location(shipped.path)
    if size != shipped.size and not shipped.stride:
        problem = f"the model takes only {written(shipped.size)}"
        problems.error(where, problem, "export it again with --dynamic")
    elif size != shipped.size and shipped.stride and any(side % shipped.stride for side in size):
        problem = f"{written(size)} is not a multiple of the model's stride, {shipped.stride}"
        problems.error(where, problem, "change width and height")
    return cfg
