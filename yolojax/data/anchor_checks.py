"""Noticing anchors that are in the wrong unit, or that were made for other boxes."""

import numpy as np

from yolojax.cfg.build import Cfg
from yolojax.data.anchors import MOST_BOXES, box_sizes, current_anchors
from yolojax.data.dataset import Dataset
from yolojax.diagnostics import Problems
from yolojax.spec.heads import Region

_REACH = 4  # the factor between a side and its anchor's that a network still learns readily
_MOST_OUT_OF_REACH = 0.5


def check_anchors(cfg: Cfg, train: Dataset, problems: Problems) -> None:
    if not (network := cfg.network).graph.heads:
        return
    size, (index, head) = network.batching.size, list(network.graph.heads.items())[-1]
    sizes = box_sizes(train, network.resolution, network.augmentation.letter_box)
    if not len(sizes := sizes[:: len(sizes) // MOST_BOXES + 1]):
        return
    unit = current_anchors(network)[1]
    pairs = zip(network.graph.heads.values(), network.hyper.heads, strict=True)
    written = np.vstack([np.reshape(h.anchors[: 2 * own.num], (-1, 2)) for own, h in pairs])
    if (share := _out_of_reach(sizes, written * unit)) <= _MOST_OUT_OF_REACH:
        return
    cell = np.divide(size, network.nodes()[index].shape[:2])[::-1]
    if isinstance(head, Region):
        ours, theirs, factor = "grid cells", "pixels", np.ones(2)
    else:
        ours, theirs, factor = "pixels", "grid cells", np.maximum(cell, 32 * (written.max() < 16))
    if written.max() <= 1:
        theirs, factor = "fractions of the image", np.array(size[::-1])
    width, height = np.median(sizes, 0)
    problem = (
        f"anchors with sides from {(written * unit).min():.3g} to {(written * unit).max():.3g}"
        f" pixels are far from {share:.0%} of the boxes, which are about {width:.0f}x{height:.0f}"
    )
    is_likely = isinstance(head, Region) or written.max() < 20
    if is_likely and _out_of_reach(sizes, written * factor) < _MOST_OUT_OF_REACH:
        problem += f": they seem to be in {theirs}, and this head takes {ours}"
    where = cfg.head_sections()[index].place("anchors")
    problems.warn(where, problem, "use the line that `yolojax anchors` prints", "far-anchors")


def _out_of_reach(sizes: np.ndarray, anchors: np.ndarray) -> float:
    """The share of the boxes that no anchor is near on both sides."""
    nearest = np.full(len(sizes), np.inf)
    for anchor in np.unique(anchors.clip(1e-9), axis=0)[:1000]:
        nearest = np.minimum(nearest, np.abs(np.log(sizes.clip(1e-9) / anchor)).max(1))
    return float((nearest > np.log(_REACH)).mean())
