"""Settling a cfg's tile: from the run that it belongs to, or from the boxes."""

from pathlib import Path

from yolojax.cfg.build import Cfg, read_cfg
from yolojax.cfg.edits import adapt_schedule
from yolojax.data.census import census
from yolojax.data.dataset import Dataset
from yolojax.data.small_objects import derived_tile
from yolojax.data.tailoring import fit_box_limit
from yolojax.diagnostics import Problems
from yolojax.display.listener import Listener
from yolojax.formats.text import Entry
from yolojax.spec.keys import fields_of
from yolojax.spec.tiling import AUTO, Tiling, written


def tiled_as(earlier: Path, cfg: Cfg, listener: Listener) -> Cfg:
    """With the tiling of an earlier run's effective cfg, unless `cfg` has a size or `off`."""
    if "tile" in cfg.sections[0].entries and cfg.network.tiling.tile != AUTO:
        return cfg
    run = None
    with Problems().collecting():  # nobody has named that file, so it is no reason to refuse
        run = read_cfg(str(earlier)) if earlier.is_file() else None
    if not (run and run.network.tiling.size):
        return cfg
    draft, theirs = cfg.draft(), run.sections[0].entries
    draft[0].entries.pop("tile", None)
    for key in fields_of(Tiling):
        if key in theirs:
            draft[0].entries.setdefault(key, theirs[key])
    listener.note(f"Took tile={run.network.tiling.tile} from {earlier}; --tile off stops that")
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
    draft, images = cfg.draft(), census(cfg.network, train).images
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
        + f", so {' and '.join(sorted(new - old))}" * (new != old)
    )
    return fitted
