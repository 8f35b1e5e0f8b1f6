"""The report's part of the work list: a close-up of each suspect."""

from collections.abc import Sequence

import numpy as np

from yolojax.data.dataset import Dataset
from yolojax.data.images import Pixels
from yolojax.display.listener import Listener
from yolojax.display.page import Html, section, tag
from yolojax.report import pictures
from yolojax.report.pictures import Box
from yolojax.report.work_list import Task
from yolojax.scoring.nms import edges_of
from yolojax.scoring.suspects import NONE

MOST_SHOWN, PICTURE_BYTES = 60, 700_000
_KEY = ("label", "the label"), ("seen", "what the model sees"), ("other", "other labels")
_CONTEXT, _LEAST_SHARE = 2.2, 0.15


def work_list_section(tasks: Sequence[Task], dataset: Dataset, listener: Listener) -> Html:
    def draw(task: Task, _: str, pixels: Pixels) -> Html:
        return _card(task, pixels, dataset.boxes[task.suspect["image"]])

    first = ((int(task.suspect["image"]), task) for task in tasks[:MOST_SHOWN])
    cards = [card for _, card in pictures.drawn(first, draw, PICTURE_BYTES, dataset, listener)]
    explanation = (
        "Where the model and the labels disagree, most suspicious first. Either may be wrong."
    )
    if len(cards) < len(tasks):
        explanation += (
            f" These are {len(cards)} of {len(tasks):,}; --review FILE.csv lists them all."
        )
    body = (
        [pictures.key(_KEY), tag("div", *cards, class_="pictures")]
        if tasks
        else [tag("p", "None.")]
    )
    return section("Labels to check", explanation, *body, id="suspects")


def _card(task: Task, pixels: Pixels, truths: np.ndarray) -> Html:
    suspect = task.suspect
    boxes = [Box("label", suspect["label_box"], pictures.short(task.labelled), True)] * bool(
        task.labelled
    )
    if task.detected:
        caption = f"{pictures.short(task.detected)} {suspect['score']:.2f}"
        boxes.append(Box("seen", suspect["box"], caption))
    close_up, start, extent = _close_up(pixels, np.array([each.box for each in boxes]))
    near = (np.abs(truths[:, 1:3] - start - extent / 2) < (extent + truths[:, 3:]) / 2).all(1)
    others = [
        Box("other", truths[i, 1:]) for i in np.flatnonzero(near)[:40] if i != suspect["truth"]
    ]
    moved = pictures.moved(others + boxes, start, extent)
    heading = tag("strong", task.reason.capitalize() + f", row {task.row}" * bool(task.row))
    detail = tag("span", f"{task.detail[0].upper()}{task.detail[1:]}.")
    classes = {int(suspect[side]) for side in ("labelled", "detected")} - {NONE}
    return tag(
        "figure",
        pictures.scene(close_up, pictures.SMALL, moved),
        tag("figcaption", heading, detail, pictures.path_text(task.image)),
        data_of=" ".join(map(str, sorted(classes))),
    )


def _close_up(pixels: Pixels, boxes: np.ndarray) -> tuple[Pixels, np.ndarray, np.ndarray]:
    """Four by three, around the boxes. Also its corner and extent, in fractions of the image."""
    size = np.array(pixels.shape[1::-1])
    edges = edges_of(boxes).clip(0, 1)
    low, high = edges[:, :2].min(0) * size, edges[:, 2:].max(0) * size
    unit = max(_CONTEXT * ((high - low) / [4, 3]).max(), min(_LEAST_SHARE * size.max(), 160) / 4, 1)
    extent = np.minimum(unit * np.array([4, 3]), size).astype(int)
    start = ((low + high - extent) / 2).clip(0, size - extent).astype(int)
    (left, top), (right, bottom) = start, start + extent
    return np.ascontiguousarray(pixels[top:bottom, left:right]), start / size, extent / size
