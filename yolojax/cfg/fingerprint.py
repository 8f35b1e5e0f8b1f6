"""What a network's outputs mean, packed into the revision number of a `.weights` header.

Darknet, Hank.ai's fork and OpenCV read that number and ignore it. So weights that are copied alone
keep Darknet's layout, and can still tell that a cfg is not theirs. docs/files.md has the format.
Stored files depend on it: a change to what is hashed needs a new `VERSION`.
"""

import hashlib

from yolojax.cfg.build import Cfg
from yolojax.spec.layers import Convolutional
from yolojax.spec.network import Network

VERSION = 1
_BITS = {"layers": 5, "anchors": 12, "scale_x_y": 7, "tile": 4}  # from the highest, after VERSION
# The keys by which `--set` can overrule each part.
_KEYS = {
    "layers": ("activation", "stride", "new_coords", "softmax"),
    "anchors": ("anchors", "mask"),
    "scale_x_y": ("scale_x_y",),
    "tile": ("tile",),
}


def fingerprint(network: Network) -> int:
    revision = VERSION
    for part, value in _hashes(network).items():
        revision = revision << _BITS[part] | value
    return revision


def is_fingerprint(revision: int) -> bool:
    return revision >> sum(_BITS.values()) == VERSION


def mismatches(revision: int, cfg: Cfg) -> list[str]:
    """The parts in which `cfg` differs, unless `--set` chose them. Any weights may run in tiles."""
    if not is_fingerprint(revision):
        return []
    differing = []
    for part, value in reversed(_hashes(cfg.network).items()):
        revision, stored = divmod(revision, 1 << _BITS[part])
        entries = (each.entries.get(key) for each in cfg.sections for key in _KEYS[part])
        if stored not in (0, value) and not any(each and each.is_override for each in entries):
            differing.append(part)
    return differing[::-1]


def _hashes(network: Network) -> dict[str, int]:
    """0 stands for a part that the network lacks."""
    graph = network.graph
    heads = list(zip(graph.heads.values(), network.hyper.heads, strict=True)) if graph.heads else []
    convolutions = [layer for layer in graph.layers if isinstance(layer, Convolutional)]
    parts = {
        "layers": [
            *(f"{layer.activation} {layer.stride}" for layer in convolutions),
            *(f"{getattr(h, 'new_coords', 0):d}{getattr(h, 'softmax', 0):d}" for h, _ in heads),
        ],
        "anchors": [
            f"{side:.4g}"
            for head, numbers in heads
            for anchor in head.own_anchors(numbers.anchors)
            for side in anchor
        ],
        "scale_x_y": [f"{getattr(numbers, 'scale_x_y', 1):.4g}" for _, numbers in heads],
        "tile": list(map(str, network.tiling.size or ())),
    }
    return {part: _hash(texts, _BITS[part]) if texts else 0 for part, texts in parts.items()}


def _hash(texts: list[str], bits: int) -> int:
    digest = hashlib.sha256(",".join(texts).encode()).digest()
    return 1 + int.from_bytes(digest[:4]) % (2**bits - 1)
