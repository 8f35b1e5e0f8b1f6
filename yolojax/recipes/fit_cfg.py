"""Writing into a cfg what its training boxes call for: their anchors, and room for them all."""

import numpy as np

from yolojax.cfg.build import Cfg
from yolojax.cfg.sections import Section
from yolojax.dataset.anchors import average_iou, box_sizes, cluster, current_anchors, in_cfg_units
from yolojax.dataset.dataset import Dataset


def fit_anchors(cfg: Cfg, draft: list[Section], train: Dataset) -> str:
    """Edits `draft`, and says what it did, or why it did nothing."""
    network, sections = cfg.network, cfg.head_sections(draft).values()
    before, cell = current_anchors(network)
    if any(section.is_set("anchors", "mask") for section in sections):
        return "Kept the anchors, since --set chooses them or their masks"
    masks = _masks(cfg, len(before))
    if not masks:
        return "Kept the cfg's anchors, since its heads do not share out one list of them"
    sizes = box_sizes(train, network.resolution, network.augmentation.letter_box)
    if len(np.unique(sizes.round(), axis=0)) < len(before):
        return f"Kept the cfg's anchors, since the boxes have fewer than {len(before)} sizes"
    anchors = in_cfg_units(cluster(sizes, len(before), seed=0), cell)
    for section, mask in zip(sections, masks, strict=True):
        section.adjust("anchors", ",".join(f"{width:g},{height:g}" for width, height in anchors))
        if "mask" in section.entries:
            section.adjust("mask", ",".join(map(str, mask)))
    old, new = (average_iou(sizes, each * cell) for each in (before, anchors))
    return f"Fitted {len(anchors)} anchors: their average IoU is {new:.2f}, from {old:.2f}"


def _masks(cfg: Cfg, count: int) -> list[tuple[int, ...]] | None:
    """Masks that use every anchor. yolov4-tiny's skip the smallest, which its boxes then need."""
    heads = list(cfg.network.graph.heads.values())
    masks = [head.anchor_ids for head in heads]
    if any(head.num != count for head in heads):
        return None
    if len(set().union(*masks)) == count:
        return masks
    if sum(map(len, masks)) != count:
        return None
    ids = iter(range(count))
    for index in sorted(range(len(masks)), key=lambda index: min(masks[index])):
        masks[index] = tuple(next(ids) for _ in masks[index])
    return masks
