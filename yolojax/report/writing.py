"""Writing the report: choosing its pictures, and reading them again."""

import contextlib
import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from yolojax.data.dataset import Dataset
from yolojax.data.images import ImageError, read_image
from yolojax.diagnostics import Diagnostic, Location
from yolojax.display.page import Html
from yolojax.formats import kinds
from yolojax.formats.outputs import write_text
from yolojax.project.inputs import Inputs
from yolojax.report.mistakes import Verdict
from yolojax.report.page import report_page
from yolojax.report.pictures import picture
from yolojax.report.review import Review
from yolojax.runtime.compute import usual_workers
from yolojax.runtime.pipeline import map_ahead
from yolojax.scoring.coco_map import CocoScore

PICTURE_BYTES = 3_500_000
MOST_PICTURES = 240


def write_report(
    path: Path, inputs: Inputs, valid: Dataset, review: Review, coco: CocoScore | None
) -> None:
    sources = inputs.sources
    title = os.path.basename(str(sources.weights))
    origin = f"{os.path.basename(str(sources.cfg))} on {valid.source}"
    pictures = _pictures(_by_priority(review), inputs, valid)
    write_text(path, report_page(title, origin, inputs.names, review, coco, pictures), kinds.PAGE)


def _by_priority(review: Review) -> list[Verdict]:
    """The worst of all, then each class's worst, then each class's second worst, and so on."""
    turns = itertools.zip_longest(*(findings.worst for findings in review.classes.values()))
    verdicts = filter(None, itertools.chain(review.overall.worst, *turns))
    return list({verdict.number: verdict for verdict in verdicts}.values())[:MOST_PICTURES]


def _pictures(verdicts: Iterable[Verdict], inputs: Inputs, valid: Dataset) -> dict[int, Html]:
    """As many as fit in `PICTURE_BYTES`, by the image's index."""

    def draw(verdict: Verdict) -> tuple[int, Html] | None:
        path = valid.images[verdict.number]
        try:
            pixels = read_image(path, exif=valid.exif)
        except ImageError as error:
            problem = f"the image {error} now, and is not in the report"
            inputs.listener.warn(Diagnostic(Location(path), problem, "check the drive", "warning"))
            return None
        return verdict.number, picture(path, pixels, verdict.marks, inputs.names)

    pictures, room = {}, PICTURE_BYTES
    with contextlib.closing(map_ahead(draw, verdicts, 4, min(usual_workers(), 4))) as drawn:
        for number, markup in filter(None, drawn):
            if (room := room - len(markup.encode())) < 0:
                break
            pictures[number] = markup
    return pictures
