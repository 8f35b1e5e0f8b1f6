"""The list of labels to look at: each suspect with its file, its row and a reason in words."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolojax.data.dataset import Dataset
from yolojax.data.label_paths import LabelFinder
from yolojax.diagnostics import Problems
from yolojax.formats import kinds
from yolojax.formats.labels import LabelReader
from yolojax.formats.outputs import write_text
from yolojax.formats.spreadsheet import csv_text
from yolojax.scoring.nms import overlap
from yolojax.scoring.suspects import CONFUSED, MISPLACED, MISSING, NONE, UNSEEN, WRONG_CLASS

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


class Task(NamedTuple):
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


def work_list(suspects: np.ndarray, dataset: Dataset, names: Sequence[str]) -> list[Task]:
    finder = LabelFinder(Problems())

    @functools.cache
    def label_file(number: int) -> tuple[str, list[int | None]]:
        """Read as for scoring, which keeps every row that has a known class, in order."""
        path, lines = str(finder.destination(dataset.images[number]) or ""), []
        with Problems().collecting():
            lines = [where.line for where, _ in LabelReader(len(names), Problems()).read(path)]
        count = len(dataset.boxes[number])
        return path, lines if len(lines) == count else [None] * count  # if it was edited meanwhile

    def task(suspect: np.void) -> Task:
        file, lines = label_file(number := int(suspect["image"]))
        row = None if suspect["truth"] == NONE else lines[suspect["truth"]]
        labelled, detected = (
            "" if suspect[side] == NONE else names[suspect[side]]
            for side in ("labelled", "detected")
        )
        return Task(suspect, dataset.images[number], file, row, labelled, detected)

    return list(map(task, suspects))


def write_work_list(path: Path, tasks: Sequence[Task]) -> None:
    """The box is the model's, as a label row would have it, or else the label's."""
    rows: list[Sequence[object]] = [HEADINGS]
    for task in tasks:
        suspect = task.suspect
        box = (f"{value:.4f}" for value in suspect["box" if task.detected else "label_box"])
        score = f"{suspect['score']:.2f}" if task.detected else ""
        start = f"{suspect['suspicion']:.2f}", task.reason, task.file, task.row, task.image
        rows.append((*start, task.labelled, task.detected, score, *box, task.detail, VERSION))
    write_text(path, csv_text(rows), kinds.WORK_LIST)
