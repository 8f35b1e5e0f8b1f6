"""Writing the report: choosing its pictures, and reading them again."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from yolojax.dataset.dataset import Dataset
from yolojax.display.listener import Listener
from yolojax.display.page import Html, tag
from yolojax.formats import kinds
from yolojax.formats.outputs import write_text
from yolojax.media.images import Pixels
from yolojax.metrics.coco_map import CocoScore
from yolojax.project.model import ModelFiles
from yolojax.report import pictures
from yolojax.report.mistakes import Verdict
from yolojax.report.page import report_page
from yolojax.report.review import Review
from yolojax.report.work_list import LabelIssueRow, work_list_section

PICTURE_BYTES = 3_000_000
MOST_PICTURES = 240


def write_report(
    path: Path,
    model: ModelFiles,
    valid: Dataset,
    review: Review,
    coco: CocoScore | None,
    tasks: Sequence[LabelIssueRow],
    listener: Listener,
) -> None:
    names, title = model.names, os.path.basename(str(model.weights))
    origin = f"{os.path.basename(model.runner)} on {valid.source}"
    worst = {verdict.number for verdict in review.overall.worst}

    def draw(verdict: Verdict, image: str, pixels: Pixels) -> Html:
        side = pictures.LARGE if verdict.number in worst else pictures.USUAL
        caption = tag(
            "figcaption", pictures.path_text(image), tag("span"), pictures.left_out(verdict)
        )
        scene = pictures.verdict_scene(verdict, names, pixels, side)
        return tag("figure", scene, caption, tabindex=0)

    chosen = ((verdict.number, verdict) for verdict in _by_priority(review))
    drawn = pictures.drawn(chosen, draw, PICTURE_BYTES, valid, listener)
    gallery = {verdict.number: markup for verdict, markup in drawn}
    issues = work_list_section(tasks, valid, listener)
    write_text(path, report_page(title, origin, names, review, coco, gallery, issues), kinds.PAGE)


def _by_priority(review: Review) -> list[Verdict]:
    """The worst of all, then each class's worst, then each class's second worst, and so on."""
    turns = itertools.zip_longest(*(findings.worst for findings in review.classes.values()))
    verdicts = filter(None, itertools.chain(review.overall.worst, *turns))
    return list({verdict.number: verdict for verdict in verdicts}.values())[:MOST_PICTURES]
