"""Settling a cfg's tile: from the run that it belongs to, or from the boxes."""

from pathlib import Path

from yolojax.cfg.build import Cfg, read_cfg
from yolojax.cfg.edits import adapt_schedule
from yolojax.data.census import census
from yolojax.data.dataset import Dataset
from yolojax.data.small_objects import derived_tile
from yolojax.data.tailoring import fit_box_limit
from yolojax.diagnostics import Diagnostic, Problems
from yolojax.display.listener import Listener
from yolojax.formats.text import Entry
from yolojax.spec.keys import fields_of
from yolojax.spec.tiling import AUTO, Tiling, written


def tiled_as(earlier: Path, cfg: Cfg, listener: Listener) -> Cfg:
    """With those tiling keys of an earlier run's effective cfg that `cfg` leaves open."""
    run = None
    with Problems().collecting():  # nobody has named that file, so it is no reason to refuse
        run = read_cfg(str(earlier)) if earlier.is_file() else None
    if not (run and run.network.tiling.size):
        return cfg
    draft, ours, theirs = cfg.draft(), cfg.network.tiling.tile, run.network.tiling.tile
    if ours == AUTO or "tile" not in draft[0].entries:
        draft[0].entries["tile"], ours = run.sections[0].entries["tile"], theirs
        listener.note(f"Took tile={theirs} from {earlier}; --tile off stops that")
    if ours == theirs:
        for key in filter(run.sections[0].value, fields_of(Tiling)):
            draft[0].entries.setdefault(key, run.sections[0].entries[key])
        if (size := run.network.batching.size) != cfg.network.batching.size:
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
