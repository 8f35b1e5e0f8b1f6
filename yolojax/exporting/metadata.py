"""What an export says of itself. `formats/shipped.py` reads it again."""

from collections.abc import Sequence

from yolojax.cfg.checks import network_stride
from yolojax.cfg.summary import section_name
from yolojax.exporting.heads import anchors_of
from yolojax.exporting.options import ExportOptions
from yolojax.formats.shipped import HEAD_KEYS, VERSION
from yolojax.spec.network import Network


def facts_of(network: Network, names: Sequence[str], options: ExportOptions) -> dict[str, object]:
    """A key is left out wherever the first release's behaviour holds."""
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
    if options.nms:
        facts["nms"] = {
            key: vars(options)[key] for key in ("thresh", "iou_thresh", "max_detections")
        }
    elif network.suppression.exponent is not None:
        facts["beta_nms"] = network.suppression.exponent
    if options.dynamic:
        facts["stride"] = network_stride(network.graph) or 1
    if options.raw_heads:
        facts["heads"] = _heads(network)
    if options.rounds:
        facts["precision"] = "int8" if options.int8 else "float16"
    return facts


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
