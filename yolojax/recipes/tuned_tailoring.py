"""What the tuned recipe writes into a run's cfg, so that the run follows from that file alone.

Each function edits `draft`, which is a copy of the cfg's sections.
"""

import math

from yolojax.cfg.build import Cfg
from yolojax.cfg.edits import set_length
from yolojax.cfg.sections import Section
from yolojax.data.census import Census, census
from yolojax.data.dataset import Dataset
from yolojax.recipes.recipe import Outset
from yolojax.spec.tuned_keys import NEWEST_VERSION

USUAL_EPOCHS = 500
FEWEST_ITERATIONS = 1000
LONG_RUN = 100  # epochs, from which a network begins to learn its images by heart
JITTER, RESIZE = 0.3, 1.5  # yolov4-tiny's
MOSAIC_PANES = 4
# A crowded image shows each object among others already, so mosaics begin to pay later.
EPOCHS_FOR_EACH_BOX = 30


def tailor(cfg: Cfg, draft: list[Section], train: Dataset, outset: Outset) -> list[str]:
    """Write the version, and what that version derives. Returns notes for the user."""
    net, earlier = draft[0], outset.learned if outset.iteration else None
    if earlier and earlier.network.graph.recipe != cfg.network.graph.recipe:
        earlier = None
    if _settle_version(net, earlier, outset.version) == 1:
        if "tuned_loaded" in net.entries:  # left by a run of a later version
            net.adjust("tuned_loaded", 0)
        return []
    if earlier:
        net.adjust("tuned_loaded", earlier.network.hyper.tuned.tuned_loaded)
    elif not (outset.iteration and "tuned_loaded" in net.entries):
        net.adjust("tuned_loaded", outset.loaded)
    if cfg.network.graph.classifies:
        return []
    counted = census(cfg.network, train)
    notes = _settle_length(cfg, net, counted.images, earlier, outset)
    return notes + _widen_augmentation(cfg, draft, counted)


def _settle_version(net: Section, earlier: Cfg | None, of_sweep: int | None) -> int:
    """`--set` comes first, then the run that this one goes on with, the cfg, and its sweep."""
    key = "tuned_version"
    if earlier and any(key in each.entries for each in (earlier.sections[0], net)):
        net.adjust(key, earlier.network.tuned.tuned_version)
    elif not earlier and key not in net.entries:
        net.adjust(key, of_sweep or NEWEST_VERSION)
    return _whole(net, key)


def _settle_length(
    cfg: Cfg, net: Section, images: int, earlier: Cfg | None, outset: Outset
) -> list[str]:
    """Darknet's rule of thumb hardly depends on the images, so a small set needs far less."""
    hundreds = math.ceil(USUAL_EPOCHS * images / cfg.network.batching.images / 100)
    given, usual = cfg.network.schedule.max_batches, max(FEWEST_ITERATIONS, 100 * hundreds)
    if net.entries["max_batches"].is_override:
        return []
    unit = "tiles" if cfg.network.tiling.size else "images"
    why = f"max_batches={usual}, the tuned recipe's usual length for {images:,} {unit}"
    if not outset.iteration and outset.open_ended and usual < given:
        set_length(net, usual)
        return [f"Took {why}"]
    if earlier and outset.open_ended and (kept := earlier.network.schedule.max_batches) != given:
        set_length(net, kept)
        return [f"Kept this run's max_batches={kept}"]
    is_wasteful = not outset.iteration and given > 2 * usual
    return [f"To save time, add --set net.{why}"] if is_wasteful else []


def _widen_augmentation(cfg: Cfg, draft: list[Section], train: Census) -> list[str]:
    """A long run gets mosaics, and at least the usual crops. Flips and colours stay the cfg's."""
    network, written = cfg.network, dict[str, float]()
    epochs = _whole(draft[0], "max_batches") * network.batching.images // train.images
    if epochs < LONG_RUN or not network.tuned.tuned_augment:
        return []

    def write(sections: list[Section], key: str, value: float) -> None:
        if not _is_set(sections, key):
            written[key] = value
            for section in sections:
                section.adjust(key, value)

    heads, boxes = list(cfg.head_sections(draft).values()), train.boxes / train.images
    if network.augmentation.panes == 1 and epochs >= EPOCHS_FOR_EACH_BOX * boxes:
        needed = MOSAIC_PANES * train.most
        if needed <= network.sampling.max or not _is_set(heads, "max"):
            write(draft[:1], "mosaic", 1)
        if written and needed > network.sampling.max:
            write(heads, "max", needed)
    if network.sampling.jitter < JITTER:
        write(heads, "jitter", JITTER)
    if 1 <= network.sampling.resize < RESIZE:
        write(heads, "resize", RESIZE)
    changes = ", ".join(f"{key}={value}" for key, value in written.items())
    note = f"Took {changes}, since the run shows each image {epochs:,} times"
    return [f"{note}; --set net.tuned_augment=0 keeps the cfg's values"] if written else []


def _is_set(sections: list[Section], key: str) -> bool:
    """By `--set`, in any of them."""
    return any(key in each.entries and each.entries[key].is_override for each in sections)


def _whole(section: Section, key: str) -> int:
    """A value that has passed the cfg's checks, or else 1."""
    return int(float(section.value(key) or 1))
