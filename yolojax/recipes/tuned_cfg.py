"""What the tuned recipe writes into a run's cfg, so that the run follows from that file alone.

Each function edits `draft`, which is a copy of the cfg's sections.
"""

import math

from yolojax.cfg.build import Cfg
from yolojax.cfg.edits import set_length
from yolojax.cfg.sections import Section
from yolojax.dataset.dataset import Dataset
from yolojax.recipes.recipe import StartInfo
from yolojax.spec.network import Network
from yolojax.spec.settings import Size
from yolojax.tiling.statistics import DatasetStatistics, iterations_for, statistics_of

FEWEST_ITERATIONS = 1000
UPDATES_IN_AN_EPOCH, SMALLEST_BATCH = 32, 16
SMALLEST_MINI_BATCH = 8  # for batch norm
LONG_RUN = 100  # epochs, from which a network begins to learn its images by heart
JITTER, RESIZE = 0.3, 1.5  # yolov4-tiny's
MOSAIC_PANES = 4
# A crowded image shows each object among others already, so from scratch mosaics pay later.
EPOCHS_FOR_EACH_BOX = 30


def _earlier_cfg(cfg: Cfg, start_info: StartInfo) -> Cfg | None:
    """That of the tuned run which this one goes on with."""
    earlier = start_info.learned if start_info.iteration else None
    return earlier if earlier and earlier.network.graph.recipe == cfg.network.graph.recipe else None


def keep_start(cfg: Cfg, net: Section, start_info: StartInfo) -> None:
    """Record which layers were loaded. A run that goes on keeps each tuned key that it had."""
    earlier = _earlier_cfg(cfg, start_info)
    if earlier:
        net.adjust("tuned_loaded", earlier.network.hyper.tuned.tuned_loaded)
        for key, entry in earlier.sections[0].entries.items():
            if key.startswith("tuned_"):
                net.entries.setdefault(key, entry)
    elif not (start_info.iteration and "tuned_loaded" in net.entries):
        net.adjust("tuned_loaded", start_info.loaded)


def fit_run(cfg: Cfg, draft: list[Section], train: Dataset, start_info: StartInfo) -> list[str]:
    """A detector's length and augmentation. Returns notes for the user."""
    counted, earlier = statistics_of(cfg.network, train), _earlier_cfg(cfg, start_info)
    notes = _settle_length(cfg, draft[0], train, earlier, start_info)
    return notes + _widen_augmentation(cfg, draft, counted, earlier)


def fit_batch(cfg: Cfg, net: Section, train: Dataset, own_size: Size) -> None:
    """A small set gets a smaller batch, and so more updates in an epoch.

    `own_size` is the input that the cfg's mini-batch was chosen for. A larger one gets a smaller
    mini-batch, so that it needs about as much memory.
    """
    batching, images = cfg.network.batching, statistics_of(cfg.network, train).images
    if net.is_set("batch", "subdivisions"):
        return
    batch = batching.images
    while batch % 2 == 0 and batch >= 2 * SMALLEST_BATCH and images < UPDATES_IN_AN_EPOCH * batch:
        batch //= 2
    most = batching.mini_batch * math.prod(own_size) // math.prod(batching.size)
    most = min(batching.mini_batch, max(most, SMALLEST_MINI_BATCH))
    net.adjust("batch", batch)
    net.adjust("subdivisions", batch // max(n for n in range(1, most + 1) if batch % n == 0))


def usual_length(network: Network, train: Dataset) -> int:
    """Darknet's rule of thumb hardly depends on the images, so a small set needs far less."""
    hundreds = -(-iterations_for(network.tuned.tuned_epochs, network, train) // 100)
    return max(FEWEST_ITERATIONS, 100 * hundreds)


def _settle_length(
    cfg: Cfg, net: Section, train: Dataset, earlier: Cfg | None, start_info: StartInfo
) -> list[str]:
    given, usual = cfg.network.schedule.max_batches, usual_length(cfg.network, train)
    if net.is_set("max_batches"):
        return []
    images = statistics_of(cfg.network, train).images
    unit = "tiles" if cfg.network.tiling.size else "images"
    why = f"max_batches={usual}, the tuned recipe's usual length for {images:,} {unit}"
    if not start_info.iteration and start_info.open_ended and usual < given:
        set_length(net, usual)
        return [f"Took {why}"]
    if (
        earlier
        and start_info.open_ended
        and (kept := earlier.network.schedule.max_batches) != given
    ):
        set_length(net, kept)
        return [f"Kept this run's max_batches={kept}"]
    is_wasteful = not start_info.iteration and given > 2 * usual
    return [f"To save time, add --set net.{why}"] if is_wasteful else []


def _widen_augmentation(
    cfg: Cfg, draft: list[Section], train: DatasetStatistics, earlier: Cfg | None
) -> list[str]:
    """Mosaics, and in a long run at least the usual crops. Flips and colours stay the cfg's."""
    network, written = cfg.network, dict[str, float]()
    if not _is_on("tuned_augment", cfg, earlier):
        return []
    # The draft may have changed these two.
    length, loaded = (float(draft[0].value(key) or 0) for key in ("max_batches", "tuned_loaded"))
    epochs = int(length) * network.batching.images // train.images
    is_long = epochs >= LONG_RUN
    # Trained layers gain from mosaics however short the run, but it keeps what it began with.
    began_without = earlier and not earlier.network.augmentation.mosaic
    mixes_at_once = loaded > 0 and _is_on("tuned_early_mosaic", cfg, earlier)
    if began_without and not draft[0].is_set("tuned_early_mosaic"):
        mixes_at_once = False

    def write(sections: list[Section], key: str, value: float) -> None:
        if not _is_set(sections, key):
            written[key] = value
            for section in sections:
                section.adjust(key, value)

    heads, boxes = list(cfg.head_sections(draft).values()), train.boxes / train.images
    is_long_for_mosaics = is_long and epochs >= EPOCHS_FOR_EACH_BOX * boxes
    if network.augmentation.panes == 1 and (mixes_at_once or is_long_for_mosaics):
        needed = MOSAIC_PANES * train.most
        if needed <= network.sampling.max or not _is_set(heads, "max"):
            write(draft[:1], "mosaic", 1)
        if written and needed > network.sampling.max:
            write(heads, "max", needed)
    if is_long and network.sampling.jitter < JITTER:
        write(heads, "jitter", JITTER)
    if is_long and 1 <= network.sampling.resize < RESIZE:
        write(heads, "resize", RESIZE)
    changes = ", ".join(f"{key}={value}" for key, value in written.items())
    why = f"shows each image {epochs:,} times" if is_long else "starts from trained weights"
    note = f"Took {changes}, since the run {why}"
    return [f"{note}; --set net.tuned_augment=0 keeps the cfg's values"] if written else []


def _is_on(key: str, cfg: Cfg, earlier: Cfg | None) -> bool:
    """As the cfg has this tuned key, or else the run that goes on."""
    source = earlier if earlier and key not in cfg.sections[0].entries else cfg
    return bool(getattr(source.network.tuned, key))


def _is_set(sections: list[Section], key: str) -> bool:
    """By `--set`, in any of them."""
    return any(each.is_set(key) for each in sections)
