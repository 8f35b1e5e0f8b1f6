"""Choosing the tile: from the run that a cfg belongs to, or from the boxes that need it."""

from pathlib import Path

import numpy as np

from yolojax.cfg.build import Cfg, read_cfg
from yolojax.cfg.edits import adapt_schedule
from yolojax.dataset.anchors import box_sizes, current_anchors, nearest_anchors
from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import Diagnostic, Location, Problems
from yolojax.display.listener import Listener
from yolojax.formats.text import Entry
from yolojax.spec.keys import fields_of
from yolojax.spec.network import Network
from yolojax.spec.settings import Size
from yolojax.spec.tiling import AUTO, LARGEST_TILE, SEEN_PIXELS, SMALLEST_TILE, Tiling, written
from yolojax.tiling.statistics import Cells, fit_box_limit, statistics_of

CLEAR_PIXELS = 20  # the side of a square box that a small network finds readily
ROOMY = 0.6  # of a tile's side: the longest box that tiles usually show whole
_NEARLY_AS_MANY = 0.05
_STEPS_IN_AN_OCTAVE = 8
_MOST_TROUBLED = 0.1  # of the boxes, with each class counting alike
_LEAST_GAIN = 2  # the zoom for which tiles are worth their time
_USUAL_INPUT = 416  # a smaller picture needs a larger network, and no tiles


def derived_tile(dataset: Dataset, size: Size) -> Size:
    """The largest tile of the input's shape in which about the most boxes are clear.

    Each class counts alike, and a box that is whole too counts double. Pixels are not enlarged, and
    no side is longer than the pictures'.
    """
    cells = Cells(dataset, size)
    if not len(cells.pixels):
        return size
    shape, longest = np.array(size[::-1]), cells.sides.max(0).clip(SMALLEST_TILE, LARGEST_TILE)
    steps = np.ceil(_STEPS_IN_AN_OCTAVE * np.log2((longest / shape).max())).clip(0)
    zooms = 2 ** (np.arange(steps + 1) / _STEPS_IN_AN_OCTAVE)
    tiles = np.minimum(np.ceil(zooms[:, None] * shape / 16) * 16, longest)
    weights = box_weights(dataset)

    def share(tile: np.ndarray) -> float:
        clear = (cells.pixels * shape / tile).prod(1) >= CLEAR_PIXELS**2
        whole = ((cells.pixels <= ROOMY * tile) | (cells.sides[cells.picture] <= tile)).all(1)
        return float(weights @ (clear * (1 + whole)))

    shares = np.array(list(map(share, tiles)))
    width, height = tiles[shares >= (1 - _NEARLY_AS_MANY) * shares.max()][-1 if shares.any() else 0]
    return int(height), int(width)


def check_object_sizes(network: Network, dataset: Dataset, problems: Problems) -> None:
    """Warns only if tiles, or smaller ones, would help."""
    sizes = box_sizes(dataset, network.resolution, network.augmentation.letter_box)
    small, hidden = sizes.clip(0).prod(1) < SEEN_PIXELS**2, _share_a_slot(network, dataset, sizes)
    total, dropped = len(sizes) + dataset.too_small, dataset.too_small
    if (
        not len(sizes)
        or (small | hidden) @ box_weights(dataset) + dropped / total <= _MOST_TROUBLED
    ):
        return
    tile = derived_tile(dataset, network.batching.size)
    windows = np.array([network.resolution.window(each.size) for each in dataset.facts])
    gains = np.sqrt((windows / tile).prod(1)).repeat(list(map(len, dataset.boxes)))
    if (
        dropped or np.median(gains[small | hidden]) >= _LEAST_GAIN
    ) and windows.max() > _USUAL_INPUT:
        problem = (
            f"{small.sum() + dropped:,} of {total:,} boxes are under {SEEN_PIXELS} pixels at the"
            f" network's {written(network.batching.size)}, and {hidden.sum():,} share a slot with"
            " another, so many will be missed"
        )
        fix = f"pass --tile {AUTO if dropped else written(tile)} (docs/tiling.md)"
        problems.warn(Location(dataset.source), problem, fix, "small-objects")


def box_weights(dataset: Dataset) -> np.ndarray:
    """They add up to 1, and as in mAP each class has an equal part."""
    _, places, counts = np.unique(dataset.labels(), return_inverse=True, return_counts=True)
    return 1 / (counts[places] * len(counts))


def _share_a_slot(network: Network, dataset: Dataset, sizes: np.ndarray) -> np.ndarray:
    """Whether another box has the same best anchor, in the same cell of that anchor's head."""
    anchors, unit = current_anchors(network)
    grids, nodes = np.zeros((len(anchors), 2)), network.nodes()
    for index, head in network.graph.heads.items():
        own = [each for each in head.anchor_ids if each < len(anchors)]
        grids[own] = np.maximum(grids[own], nodes[index].shape[1::-1])
    used = np.flatnonzero(grids[:, 0])
    best = used[nearest_anchors(sizes.clip(1e-6), (anchors * unit)[used])]
    picture = np.arange(len(dataset)).repeat(list(map(len, dataset.boxes)))
    extents = np.array([network.resolution.extent(each.size) for each in dataset.facts])
    across = (extents / network.batching.size)[picture, ::-1]
    cells = (np.concatenate(dataset.boxes)[:, 1:3] * across * grids[best]).astype(int)
    slots = ((picture * len(anchors) + best) << 32) + (cells.clip(0, 0xFFFF) << [16, 0]).sum(1)
    _, places, counts = np.unique(slots, return_inverse=True, return_counts=True)
    return counts[places] > 1


def tiled_as(earlier: Path, cfg: Cfg, listener: Listener, insists: bool = False) -> Cfg:
    """With those tiling keys of an earlier run's effective cfg that `cfg` leaves open.

    If it `insists`, that run's tile and size also replace any that `--set` did not choose.
    """
    run = None
    with Problems().collecting():  # nobody has named that file, so it is no reason to refuse
        run = read_cfg(str(earlier)) if earlier.is_file() else None
    if not (run and run.network.tiling.size and cfg.network.graph.heads):
        return cfg
    draft, ours, theirs = cfg.draft(), cfg.network.tiling.tile, run.network.tiling.tile
    chosen = draft[0].entries.get("tile")
    if ours == AUTO or not chosen or (insists and ours != theirs and not chosen.is_override):
        draft[0].entries["tile"], ours = run.sections[0].entries["tile"], theirs
        listener.note(f"Took tile={theirs} from {earlier}; --tile off stops that")
    if ours == theirs:
        for key in filter(run.sections[0].value, fields_of(Tiling)):
            draft[0].entries.setdefault(key, run.sections[0].entries[key])
        size = run.network.batching.size
        if insists and size != cfg.network.batching.size:
            draft[0].adjust("height", size[0])
            draft[0].adjust("width", size[1])
        if size != cfg.revised(draft).network.batching.size:
            problem = f"tiles of {theirs} were seen at {written(size)} in {earlier}, so objects"
            problem += " will look larger or smaller than they did"
            fix = "change --tile by the same factor as width and height"
            listener.warn(Diagnostic(draft[0].place("width"), problem, fix, "warning"))
    elif not draft[0].entries["tile"].is_override:
        problem = f"tile={ours} is used, but {earlier} was trained with {theirs}"
        fix = f"pass --tile {theirs}, unless these pictures are of another scale"
        listener.warn(Diagnostic(draft[0].place("tile"), problem, fix, "warning"))
    return cfg.revised(draft)


def with_derived_tile(cfg: Cfg, labelled: Dataset | None, listener: Listener) -> Cfg:
    """In place of `auto`."""
    size, draft = cfg.network.batching.size, cfg.draft()
    tile, why = size, "the network's own size, since there are no labels to derive it from"
    if labelled and len(labelled.labels()):
        tile, why = derived_tile(labelled, size), f"which suits the boxes of {labelled.source}"
    draft[0].entries["tile"] = Entry(written(tile), draft[0].place("tile"))
    listener.note(f"Took tile={written(tile)}, {why}")
    return cfg.revised(draft)


def fitted_to_tiles(cfg: Cfg, train: Dataset, is_adapted: bool, listener: Listener) -> Cfg:
    """With room for a window's boxes. An adapted schedule counts tiles in place of images."""
    if not cfg.network.tiling.size:
        return cfg
    draft, images = cfg.draft(), statistics_of(cfg.network, train).images
    fit_box_limit(cfg, draft, train)
    if is_adapted:
        adapt_schedule(draft, cfg.network.graph.classes, images)
    fitted = cfg.revised(draft)
    old, new = (
        {f"max={n.sampling.max}", f"max_batches={n.schedule.max_batches}"}
        for n in (cfg.network, fitted.network)
    )
    listener.note(
        f"An epoch has {images:,} windows of {cfg.network.tiling.tile} pixels"
        + (f", so {' and '.join(sorted(new - old))}" if new != old else "")
    )
    return fitted
