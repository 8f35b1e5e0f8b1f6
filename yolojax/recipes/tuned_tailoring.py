"""What the tuned recipe writes into a run's cfg, so that the run follows from that file alone.

Each function edits `draft`, which is a copy of the cfg's sections.
"""

import math

from yolojax.cfg.build import Cfg
from yolojax.cfg.edits import set_length
from yolojax.cfg.sections import Section
from yolojax.data.dataset import Dataset
from yolojax.data.tailoring import fit_box_limit
from yolojax.recipes.recipe import Outset
from yolojax.spec.tuned_keys import NEWEST_VERSION

USUAL_EPOCHS = 500
FEWEST_ITERATIONS = 1000
LONG_RUN = 100  # epochs, from which a network begins to learn its images by heart
JITTER, RESIZE = 0.3, 1.5  # yolov4-tiny's
MOSAIC_TILES = 4


def tailor(cfg: Cfg, draft: list[Section], train: Dataset, outset: Outset) -> list[str]:
    """Write the version, and what that version derives. Returns notes for the user."""
    net, earlier = draft[0], outset.learned if outset.iteration else None
    if earlier and earlier.network.graph.recipe != cfg.network.graph.recipe:
        earlier = None
    if _settle_version(net, earlier, outset.version) == 1:
        if "tuned_loaded" in net.entries:  # left by a run of a later version
            net.adjust("tuned_loaded", 0)
        return []
    loaded = earlier.network.hyper.tuned.tuned_loaded if earlier else outset.loaded
    net.adjust("tuned_loaded", loaded)
    notes = _settle_length(cfg, net, len(train), earlier, outset.open_ended)
    return notes + _widen_augmentation(cfg, draft, train)


def _settle_version(net: Section, earlier: Cfg | None, of_sweep: int | None) -> int:
    """`--set` comes first, then the run that this one goes on with, the cfg, and its sweep."""
    key = "tuned_version"
    if earlier and any(key in each.entries for each in (earlier.sections[0], net)):
        net.adjust(key, earlier.network.tuned.tuned_version)
    elif not earlier and key not in net.entries:
        net.adjust(key, of_sweep or NEWEST_VERSION)
    return _whole(net, key)


def _settle_length(
    cfg: Cfg, net: Section, images: int, earlier: Cfg | None, open_ended: bool
) -> list[str]:
    """Darknet's rule of thumb hardly depends on the images, so a small set needs far less."""
    hundreds = math.ceil(USUAL_EPOCHS * images / cfg.network.batching.images / 100)
    given, usual = cfg.network.schedule.max_batches, max(FEWEST_ITERATIONS, 100 * hundreds)
    if net.entries["max_batches"].is_override:
        return []
    why = f"max_batches={usual}, the tuned recipe's usual length for {images:,} images"
    if not open_ended:
        return [f"To save time, add --set net.{why}"] if given > 2 * usual else []
    if earlier:
        set_length(net, earlier.network.schedule.max_batches)
    elif usual < given:
        set_length(net, usual)
        return [f"Took {why}"]
    return []


def _widen_augmentation(cfg: Cfg, draft: list[Section], train: Dataset) -> list[str]:
    """A long run gets mosaics, and at least the usual crops. Flips and colours stay the cfg's."""
    network, written = cfg.network, dict[str, float]()
    epochs = _whole(draft[0], "max_batches") * network.batching.images // len(train)
    if epochs < LONG_RUN or not network.tuned.tuned_augment:
        return []

    def write(section: Section, key: str, value: float) -> None:
        if not (key in section.entries and section.entries[key].is_override):
            section.adjust(key, value)
            written[key] = value

    if network.augmentation.tiles == 1:
        write(draft[0], "mosaic", 1)
    if written:
        fit_box_limit(cfg, draft, train, MOSAIC_TILES)
    for section in cfg.head_sections(draft).values():
        if network.sampling.jitter < JITTER:
            write(section, "jitter", JITTER)
        if 1 <= network.sampling.resize < RESIZE:
            write(section, "resize", RESIZE)
    changes = ", ".join(f"{key}={value}" for key, value in written.items())
    note = f"Took {changes}, since the run shows each image {epochs:,} times"
    return [f"{note}; --set net.tuned_augment=0 keeps the cfg's values"] if written else []


def _whole(section: Section, key: str) -> int:
    """A value that has passed the cfg's checks, or else 1."""
    return int(float(section.value(key) or 1))
