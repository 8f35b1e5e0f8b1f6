"""What `eval` writes of a classifier: its page, and the labels that look wrong."""

import heapq
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from yolojax.dataset.dataset import Dataset
from yolojax.display.listener import Listener
from yolojax.display.page import Html, asset, figures, page, section, table, tag
from yolojax.formats import kinds
from yolojax.formats.outputs import write_text
from yolojax.formats.tables import csv_text
from yolojax.media.images import Pixels
from yolojax.metrics.accuracy import NO_ANSWER, Accuracy, first_choice
from yolojax.metrics.darknet_map import ScoredImage
from yolojax.project.model import ModelFiles
from yolojax.report import matrix, pictures, work_list

MOST_PICTURES, PICTURE_BYTES = 60, 2_500_000
STYLE = ".pictures { --column: 190px; } .pictures p { margin: 2px 0 0; font-size: 12px; }"


class Answer(NamedTuple):
    """What a classifier said of the image of this `number`."""

    number: int
    true: int
    chosen: int
    true_score: float
    chosen_score: float

    @classmethod
    def of(cls, image: ScoredImage) -> "Answer":
        scores, hit = image.matches["score"], image.matches["hit"]
        true, chosen = int(image.truths[0, 0]), first_choice(image.matches)
        return cls(image.number, true, chosen, float(scores[hit].sum()), float(scores[:1].sum()))

    @property
    def is_right(self) -> bool:
        return self.true == self.chosen

    @property
    def gap(self) -> float:
        return self.chosen_score - self.true_score

    def said(self, names: Sequence[str]) -> str:
        is_answer = self.chosen != NO_ANSWER
        return f"{names[self.chosen]} {self.chosen_score:.2f}" if is_answer else "no answer"


class Answers:
    """By the image's number."""

    def __init__(self) -> None:
        self.of: dict[int, Answer] = {}

    def observe(self, image: ScoredImage) -> None:
        self.of[image.number] = Answer.of(image)

    def worst(self, most: int | None = None) -> list[Answer]:
        """The wrong ones, surest first."""
        wrong = [each for each in self.of.values() if not each.is_right]
        return heapq.nlargest(most or len(wrong), wrong, key=lambda each: each.gap)


def captioned(pixels: Pixels, image: str, *lines: str) -> Html:
    caption = tag("figcaption", pictures.path_text(image))
    scene = pictures.scene(pixels, pictures.SMALL, ())
    return tag("figure", scene, *(tag("p", line) for line in lines), caption, tabindex=0)


def write_class_list(
    path: Path, wrong: Sequence[Answer], dataset: Dataset, names: Sequence[str]
) -> None:
    """With the columns of a detector's work list. The `file` is the list of images."""
    rows: list[Sequence[object]] = [work_list.HEADINGS]
    for each in wrong:
        place = dataset.source, dataset.positions[each.number], dataset.images[each.number]
        chosen = names[each.chosen] * (each.chosen != NO_ANSWER)
        detail = f"labelled {names[each.true]}, and the model says {each.said(names)}"
        said = names[each.true], chosen, f"{each.chosen_score:.2f}", *[""] * 4, detail
        rows.append((f"{each.gap:.2f}", "wrong class", *place, *said, work_list.VERSION))
    write_text(path, csv_text(rows), kinds.WORK_LIST)


def write_class_report(
    path: Path,
    model: ModelFiles,
    dataset: Dataset,
    score: Accuracy,
    answers: Answers,
    listener: Listener,
) -> None:
    names = model.names
    title, cfg = os.path.basename(str(model.weights)), os.path.basename(model.runner)

    def draw(answer: Answer, image: str, pixels: Pixels) -> Html:
        labelled = f"Labelled {names[answer.true]} {answer.true_score:.2f}"
        return captioned(pixels, image, labelled, f"Taken for {answer.said(names)}")

    chosen = ((answer.number, answer) for answer in answers.worst(MOST_PICTURES))
    shown = [each for _, each in pictures.drawn(chosen, draw, PICTURE_BYTES, dataset, listener)]
    wrong, (headings, cells) = len(answers.worst()), score.class_table()
    tallies = score.tallies
    order = sorted(range(len(names)), key=lambda n: (not tallies[n].images, tallies[n].top1))
    tiles = {score.measure.title: score.top1, f"Top-{score.top} accuracy": score.topk}
    content = page(
        f"{title}: yolojax report",
        tag("h1", title),
        tag("p", f"{cfg} on {dataset.source}: {score.images:,} images.", class_="note"),
        figures([*((name, f"{x:.4f}") for name, x in tiles.items()), ("Wrong", f"{wrong:,}")]),
        tag(
            "div",
            section(
                "Confusion matrix",
                "Each row is a true class, and each column a first choice.",
                matrix.overall_matrix(score.confusion, names, "taken for"),
            ),
            section(
                "Classes",
                "The weakest come first. Precision is how often a choice of the class is right.",
                table(("Class", *headings), ((names[n], *cells[n]) for n in order)),
            ),
            class_="columns wide",
        ),
        section(
            "The worst images",
            f"The {len(shown)} mistakes that the model is surest of. Look for wrong labels here."
            if wrong
            else "There is no mistake.",
            tag("div", *shown, class_="pictures"),
            id="worst",
        ),
        style="".join(asset("yolojax.report", f"{n}.css") for n in ("pictures", "report")) + STYLE,
        script=asset("yolojax.report", "pictures.js"),
    )
    write_text(path, content, kinds.PAGE)
