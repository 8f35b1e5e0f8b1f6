"""Clustering box sizes into anchors."""

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from yolojax.cfg.build import Cfg
from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import Problems
from yolojax.spec.heads import Region
from yolojax.spec.network import Network
from yolojax.spec.settings import letterboxed
from yolojax.spec.tiling import Resolution

RESTARTS = 8
MOST_ROUNDS = 300
MOST_BOXES = 50_000

Sizes = Float[np.ndarray, "count 2"]  # width, height


def box_sizes(dataset: Dataset, resolution: Resolution, letter_box: bool) -> Sizes:
    """In pixels of the network's input. A box that is larger than a tile fills that."""
    scaled = [np.empty((0, 2))]
    for facts, rows in zip(dataset.facts, dataset.boxes, strict=True):
        window = resolution.window(facts.size)
        extent = letterboxed(window, resolution.size) if letter_box else resolution.size
        shares = rows[:, 3:] * np.divide(facts.size, window)[::-1]
        scaled.append(shares.clip(max=1) * extent[::-1])
    return np.vstack(scaled)


def current_anchors(network: Network) -> tuple[np.ndarray, np.ndarray]:
    """The last head's, and their unit in pixels: `[region]` counts in grid cells."""
    index, head = list(network.graph.heads.items())[-1]
    anchors = np.reshape(network.hyper.heads[-1].anchors[: 2 * head.num], (-1, 2))
    if not isinstance(head, Region):
        return anchors, np.ones(2)
    return anchors, np.divide(network.batching.size, network.nodes()[index].shape[:2])[::-1]


def in_cfg_units(anchors: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """Whole pixels, or fractions of a grid cell."""
    return (anchors / cell).round(4) if (cell != 1).any() else anchors.round().clip(1)


def _ious(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    (w, h), (anchor_w, anchor_h) = sizes.T[..., None], anchors.T
    common = np.minimum(w, anchor_w) * np.minimum(h, anchor_h)
    return common / (w * h + anchor_w * anchor_h - common)


def nearest_anchors(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    blocks = np.split(sizes, range(MOST_BOXES, len(sizes), MOST_BOXES))
    return np.concatenate([_ious(block, anchors).argmax(1) for block in blocks])


def average_iou(sizes: np.ndarray, anchors: np.ndarray) -> float:
    """Of each box with its best anchor."""
    return float(_ious(sizes, anchors).max(1).mean())


def cluster(sizes: np.ndarray, count: int, seed: int = 0) -> Sizes:
    """Darknet's k-means under the distance 1 − IoU, but the best of several seeded k-means++
    starts. The anchors come smallest first."""
    draws = np.random.default_rng(seed)
    sizes = draws.permutation(sizes)[:MOST_BOXES]
    tries = (_settle(sizes, _spread_out(sizes, count, draws)) for _ in range(RESTARTS))
    best = max(tries, key=lambda anchors: average_iou(sizes, anchors))
    return best[np.argsort(best.prod(1))]


def _spread_out(sizes: np.ndarray, count: int, draws: Generator) -> np.ndarray:
    anchors = draws.choice(sizes, 1)
    while len(anchors) < count:
        weights = (1 - _ious(sizes, anchors).max(1)) ** 2 + 1e-12
        anchors = np.vstack([anchors, draws.choice(sizes, 1, p=weights / weights.sum())])
    return anchors


def _settle(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    for _ in range(MOST_ROUNDS):
        nearest = nearest_anchors(sizes, anchors)
        members = np.bincount(nearest, minlength=len(anchors))[:, None]
        sums = np.column_stack([np.bincount(nearest, side, len(anchors)) for side in sizes.T])
        moved = np.where(members > 0, sums / np.maximum(members, 1), anchors)
        if np.allclose(moved, anchors, rtol=1e-4):
            break
        anchors = moved
    return moved


_REACH = 4  # the factor between a side and its anchor's that a network still learns readily
_MOST_OUT_OF_REACH = 0.5


def check_anchors(cfg: Cfg, train: Dataset, problems: Problems) -> None:
    network = cfg.network
    if not network.graph.heads:
        return
    size, (index, head) = network.batching.size, list(network.graph.heads.items())[-1]
    sizes = box_sizes(train, network.resolution, network.augmentation.letter_box)
    sizes = sizes[:: len(sizes) // MOST_BOXES + 1]
    if not len(sizes):
        return
    unit = current_anchors(network)[1]
    pairs = zip(network.graph.heads.values(), network.hyper.heads, strict=True)
    written = np.vstack([np.reshape(h.anchors[: 2 * own.num], (-1, 2)) for own, h in pairs])
    share = _out_of_reach(sizes, written * unit)
    if share <= _MOST_OUT_OF_REACH:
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
