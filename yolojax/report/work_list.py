"""The list of labels to look at: each suspect with its file, its row and a reason in words."""

import collections
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolojax.dataset.dataset import Dataset
from yolojax.dataset.paths import LabelFinder
from yolojax.diagnostics import Problems
from yolojax.display.listener import Listener
from yolojax.display.page import Html, section, tag
from yolojax.formats import kinds
from yolojax.formats.labels import LabelReader
from yolojax.formats.outputs import write_text
from yolojax.formats.tables import csv_text
from yolojax.media.images import Pixels
from yolojax.metrics.label_issues import CONFUSED, MISPLACED, MISSING, NONE, UNSEEN, WRONG_CLASS
from yolojax.metrics.nms import edges_of, overlap
from yolojax.report import pictures
from yolojax.report.pictures import Box

VERSION = 1
REASONS = {
    MISSING: "missing label",
    WRONG_CLASS: "wrong class",
    MISPLACED: "misplaced box",
    UNSEEN: "misplaced box",
    CONFUSED: "wrong class",
}
HEADINGS = (
    "suspicion", "reason", "file", "row", "image", "labelled", "detected", "score",
    "x", "y", "w", "h", "detail", "version",
)  # fmt: skip
_DETAILS = {
    MISSING: "the model sees {detected} at {score:.2f}, and nothing is labelled there",
    WRONG_CLASS: "labelled {labelled}, and the model sees {detected} at {score:.2f}",
    CONFUSED: "labelled {labelled}, and the model wavers, with {detected} at {score:.2f}",
    MISPLACED: "the model sees {detected} at {score:.2f}, with an IoU of only {iou:.2f}",
    UNSEEN: "labelled {labelled}, and the model sees nothing there",
}


class LabelIssueRow(NamedTuple):
    """`row` is the line of the label `file`, counted from 1. A missing label has none."""

    suspect: np.void
    image: str
    file: str
    row: int | None
    labelled: str
    detected: str

    @property
    def reason(self) -> str:
        return REASONS[self.suspect["reason"]]

    @property
    def detail(self) -> str:
        iou = float(overlap(self.suspect["box"], self.suspect["label_box"]))
        words = {"labelled": self.labelled, "detected": self.detected}
        return _DETAILS[self.suspect["reason"]].format(
            **words, score=self.suspect["score"], iou=iou
        )


def work_list(issues: np.ndarray, dataset: Dataset, names: Sequence[str]) -> list[LabelIssueRow]:
    finder = LabelFinder(Problems())

    @functools.cache
    def label_file(number: int) -> tuple[str, list[int | None]]:
        """Read as for scoring, which keeps every row that has a known class, in order."""
        path, lines = str(finder.destination(dataset.images[number]) or ""), []
        with Problems().collecting():
            lines = [where.line for where, _ in LabelReader(len(names), Problems()).read(path)]
        count = len(dataset.boxes[number])
        return path, lines if len(lines) == count else [None] * count  # if it was edited meanwhile

    def task(suspect: np.void) -> LabelIssueRow:
        number = int(suspect["image"])
        file, lines = label_file(number)
        row = None if suspect["truth"] == NONE else lines[suspect["truth"]]
        labelled, detected = (
            "" if suspect[side] == NONE else names[suspect[side]]
            for side in ("labelled", "detected")
        )
        return LabelIssueRow(suspect, dataset.images[number], file, row, labelled, detected)

    return list(map(task, issues))


def write_work_list(path: Path, tasks: Sequence[LabelIssueRow]) -> None:
    """The box is the model's, as a label row would have it, or else the label's."""
    rows: list[Sequence[object]] = [HEADINGS]
    for task in tasks:
        suspect = task.suspect
        box = (f"{value:.4f}" for value in suspect["box" if task.detected else "label_box"])
        score = f"{suspect['score']:.2f}" if task.detected else ""
        start = f"{suspect['suspicion']:.2f}", task.reason, task.file, task.row, task.image
        rows.append((*start, task.labelled, task.detected, score, *box, task.detail, VERSION))
    write_text(path, csv_text(rows), kinds.WORK_LIST)


MOST_SHOWN, PICTURE_BYTES = 60, 1_000_000
_KEY = ("label", "the label"), ("seen", "what the model sees"), ("other", "other labels")
_EACH_CLASS, _NONE_SHOWN = 4, "None of these is of this class."
_CONTEXT, _LEAST_SHARE = 2.2, 0.15


def work_list_section(tasks: Sequence[LabelIssueRow], dataset: Dataset, listener: Listener) -> Html:
    def draw(place: int, _: str, pixels: Pixels) -> Html:
        return _card(tasks[place], pixels, dataset.boxes[tasks[place].suspect["image"]])

    chosen = ((int(tasks[place].suspect["image"]), place) for place in _places_to_show(tasks))
    drawn = pictures.drawn(chosen, draw, PICTURE_BYTES, dataset, listener)
    cards = [card for _, card in sorted(drawn)]
    explanation = (
        "Where the model and the labels disagree, most suspicious first. Either may be wrong."
    )
    if len(cards) < len(tasks):
        explanation += (
            f" These are {len(cards)} of {len(tasks):,}; --review FILE.csv lists them all."
        )
    body = (
        [
            pictures.key(_KEY),
            tag("div", *cards, class_="pictures"),
            tag("p", _NONE_SHOWN, id="no-suspects", hidden=True),
        ]
        if tasks
        else [tag("p", "None.")]
    )
    return section("Labels to check", explanation, *body, id="suspects")


def _places_to_show(tasks: Sequence[LabelIssueRow]) -> list[int]:
    """Each class's first, so that choosing a class shows some, and then the first of all."""
    firsts: dict[str, list[int]] = collections.defaultdict(list)
    for place, task in enumerate(tasks):
        for name in {task.labelled, task.detected} - {""}:
            firsts[name].append(place)
    turns = itertools.zip_longest(*(places[:_EACH_CLASS] for places in firsts.values()))
    own = [place for turn in turns for place in turn if place is not None]
    return list(dict.fromkeys([*own[:MOST_SHOWN], *range(min(MOST_SHOWN, len(tasks)))]))


def _card(task: LabelIssueRow, pixels: Pixels, truths: np.ndarray) -> Html:
    suspect = task.suspect
    boxes = (
        ([Box("label", suspect["label_box"], pictures.short(task.labelled), True)])
        if task.labelled
        else []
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
    heading = tag("strong", task.reason.capitalize() + (f", row {task.row}" if task.row else ""))
    detail = tag("span", f"{task.detail[0].upper()}{task.detail[1:]}.")
    own = suspect["box" if task.detected else "label_box"]
    place = tag("span", "x y w h: " + " ".join(f"{value:.4f}" for value in own))
    classes = {int(suspect[side]) for side in ("labelled", "detected")} - {NONE}
    return tag(
        "figure",
        pictures.scene(close_up, pictures.SMALL, moved),
        tag(
            "figcaption", heading, detail, place, *map(pictures.path_text, (task.file, task.image))
        ),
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
