"""Pictures with boxes over them. The boxes are apart from the image, so a filter can hide them, and
are placed in percent, so their captions keep their size on any screen."""

import base64
import contextlib
import io
import os
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import Diagnostic, Location
from yolojax.display.listener import Listener
from yolojax.display.page import Html, tag
from yolojax.media.images import ImageError, Pixels, read_image
from yolojax.metrics.nms import edges_of
from yolojax.report.mistakes import FALSE_ALARM, HIT, MISS, NOTHING, Verdict
from yolojax.runtime.background import map_ahead
from yolojax.runtime.compute import usual_workers

Subject = TypeVar("Subject")

KINDS = {MISS: ("miss", "missed"), FALSE_ALARM: ("alarm", "false alarm"), HIT: ("hit", "found")}
LARGE, USUAL, SMALL = 1280, 640, 320  # the longer side, in pixels

_LONGEST_CAPTION = 24


class Box(NamedTuple):
    """`box` is in fractions of the picture. It is shown in the views of `classes`."""

    style: str
    box: np.ndarray
    caption: str = ""
    is_caption_inside: bool = False
    classes: Sequence[int] = ()


def drawn(
    subjects: Iterable[tuple[int, Subject]],
    draw: Callable[[Subject, str, Pixels], Html],
    room: int,
    dataset: Dataset,
    listener: Listener,
) -> list[tuple[Subject, Html]]:
    """As many as fit in `room` bytes. Each subject comes with the index of its image."""

    def one(job: tuple[int, Subject]) -> tuple[Subject, Html] | None:
        path = dataset.images[job[0]]
        try:
            return job[1], draw(job[1], path, read_image(path, exif=dataset.exif))
        except ImageError as error:
            problem = f"the image {error} now, and is not on the page"
            listener.warn(Diagnostic(Location(path), problem, "check the drive", "warning"))
            return None

    kept = []
    with contextlib.closing(map_ahead(one, subjects, 4, min(usual_workers(), 4))) as results:
        for subject, markup in filter(None, results):
            room = room - len(markup.encode())
            if room < 0:
                break
            kept.append((subject, markup))
    return kept


def scene(pixels: Pixels, side: int, boxes: Iterable[Box]) -> Html:
    """Later boxes are on top. An image that was shrunk is never shown larger than it now is."""
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    # A small image is shown enlarged, which would enlarge its artefacts too.
    encoded = io.BytesIO()
    image.save(encoded, "WEBP", quality=60 if max(image.size) >= USUAL else 80)
    source = "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()
    shape = image.width / image.height
    widest = image.width * max(1, USUAL / max(image.size))
    photo = tag("image", href=source, width="100%", height="100%", preserveAspectRatio="none")
    picture = tag(
        "svg", photo, *map(_box, boxes), style=f"--shape:{shape:.4f};--widest:{widest:.0f}px"
    )
    return tag("div", picture, class_="scene")


def _box(box: Box) -> Html:
    left, top, right, bottom = 100 * edges_of(box.box[None])[0].clip(0, 1)
    sides = {"x": left, "y": top, "width": right - left, "height": bottom - top}
    parts = [tag("rect", **{name: f"{value:.1f}%" for name, value in sides.items()})]
    if box.caption:
        x, y = (left + right) / 2, bottom if box.is_caption_inside else top
        # At x% of the picture and moved back by x% of itself, a caption fits in any font.
        place = {"x": f"{x:.1f}%", "y": f"{y:.1f}%", "style": f"translate:-{x:.0f}%"}
        parts.append(tag("text", box.caption, **place, dy=-4 if y > 7 else 13))
    return tag("g", *parts, class_=box.style, data_of=" ".join(map(str, box.classes)) or None)


def short(name: str) -> str:
    return name if len(name) <= _LONGEST_CAPTION else name[: _LONGEST_CAPTION - 1] + "…"


def boxes_of(verdict: Verdict, names: Sequence[str]) -> list[Box]:
    """Only mistakes get a caption. A wrong class puts two on one object, so they lie apart."""

    def box(mark: np.void) -> Box:
        kind, classes = int(mark["kind"]), {int(mark["label"]), int(mark["rival"])} - {NOTHING}
        caption = short(names[mark["label"]]) + (
            f" {mark['score']:.2f}" if kind == FALSE_ALARM else ""
        )
        return Box(
            KINDS[kind][0], mark["box"], caption * (kind != HIT), kind == MISS, sorted(classes)
        )

    return list(map(box, verdict.marks[np.argsort(-verdict.marks["kind"], kind="stable")]))


def verdict_scene(verdict: Verdict, names: Sequence[str], pixels: Pixels, side: int) -> Html:
    """The whole image, or the verdict's crops after a map of where they lie."""
    boxes = boxes_of(verdict, names)
    if verdict.crops is None or not len(verdict.crops):
        return scene(pixels, side, boxes)
    places = [Box("crop", crop, str(n), True) for n, crop in enumerate(verdict.crops, 1)]
    scenes, size = [scene(pixels, SMALL, places)], np.array(pixels.shape[1::-1])
    for left, top, right, bottom in np.rint(edges_of(verdict.crops) * np.tile(size, 2)).astype(int):
        start, extent = (left, top) / size, (right - left, bottom - top) / size
        scenes.append(scene(pixels[top:bottom, left:right], USUAL, moved(boxes, start, extent)))
    return tag("div", *scenes, class_="crops")


def moved(boxes: Iterable[Box], start: np.ndarray, extent: np.ndarray) -> list[Box]:
    """Those that reach into a part of the picture, in fractions of that."""
    placed = (each._replace(box=(each.box - [*start, 0, 0]) / np.tile(extent, 2)) for each in boxes)
    return [each for each in placed if (np.abs(2 * each.box[:2] - 1) <= 1 + each.box[2:]).all()]


def path_text(path: str) -> Html:
    """One click selects all of it."""
    path = os.path.abspath(path)
    name = os.path.basename(path)
    return tag("code", path.removesuffix(name), tag("b", name), class_="path")


def left_out(verdict: Verdict) -> str:
    shown = len(verdict.marks)
    return (
        tag("em", f"Only {shown} of {verdict.boxes:,} boxes are drawn")
        if shown < verdict.boxes
        else ""
    )


def key(kinds: Iterable[tuple[str, str]] = KINDS.values()) -> Html:
    return tag(
        "div", *(tag("span", tag("i"), words, class_=style) for style, words in kinds), class_="key"
    )
