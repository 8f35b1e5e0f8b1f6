"""Pictures with boxes on them."""

import collections
import colorsys
import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from yolojax.formats import kinds
from yolojax.formats.outputs import atomic_write
from yolojax.media.images import Pixels
from yolojax.metrics.nms import ScoredBoxes, edges_of

_GOLDEN = 0.618034
_LEAST_FONT, _SIDES_PER_LINE = 11, 16
_LEAST_CAPTIONED = 192  # pixels
_FEW, _LONGEST_KEY = 20, 12  # captions
_MOST_COVERED = 0.1  # of the picture, by captions
# The usual fonts of Linux, Windows and macOS that have accented, Greek and Cyrillic letters.
_FONTS = (
    "DejaVuSans.ttf",
    "LiberationSans-Regular.ttf",
    "NotoSans-Regular.ttf",
    "arial.ttf",
    "Arial.ttf",
)


Captions = Literal["full", "names", "none"]


class Style(NamedTuple):
    """Without a `line_width`, it follows from the sizes of the picture and of the box."""

    captions: Captions = "full"
    line_width: int | None = None
    ids: Sequence[int] = ()  # of tracked objects

    def texts(
        self, labels: Sequence[int], names: Sequence[str], scores: Sequence[float]
    ) -> list[str]:
        endings = [f" {score:.2f}" for score in scores if self.captions == "full"]
        pairs = zip(labels, endings or [""] * len(labels), strict=True)
        texts = [names[label] + ending for label, ending in pairs if self.captions != "none"]
        return [f"#{own} {text}" for own, text in zip(self.ids, texts, strict=False)] or texts


USUAL_STYLE = Style()


@functools.cache
def font_of(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """The first of the system's fonts that Pillow finds. Pillow's own has only ASCII letters."""
    for name in _FONTS:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def _colour(label: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * _GOLDEN % 1, 0.6, 1))


def _in_colour(pixels: Pixels) -> Image.Image:
    if pixels.shape[2] == 3:
        return Image.fromarray(pixels)
    return Image.fromarray(pixels[..., 0]).convert("RGB")


def draw_classes(
    pixels: Pixels,
    labels: Sequence[int],
    names: Sequence[str],
    scores: Sequence[float],
    style: Style = USUAL_STYLE,
) -> Image.Image:
    """A caption for each, from the top left corner. A small picture is enlarged to hold them."""
    image = _in_colour(pixels)
    zoom = -(-_LEAST_CAPTIONED // max(image.size))
    if zoom > 1:
        image = image.resize((zoom * image.width, zoom * image.height), Image.Resampling.NEAREST)
    pen, size = ImageDraw.Draw(image), max(_LEAST_FONT, min(image.size) // 28)
    for row, text in enumerate(style.texts(labels, names, scores)):
        _caption(pen, text, labels[row], size, (0, (row + 1) * (size + 4)), image.width)
    return image


def draw_boxes(
    pixels: Pixels,
    boxes: np.ndarray,
    labels: Sequence[int],
    names: Sequence[str],
    scores: Sequence[float] = (),
    style: Style = USUAL_STYLE,
) -> Image.Image:
    """Boxes are centres and sizes in fractions of the image. The first is drawn on top.

    Where captions would hide much of the picture, a key to the colours takes their place.
    """
    (height, width, _), image = pixels.shape, _in_colour(pixels)
    if not len(boxes):
        return image
    edges = edges_of(np.nan_to_num(boxes).clip(-1e3, 1e3)).clip(0, 1) * (
        [width - 1, height - 1] * 2
    )
    sides, usual = (edges[:, 2:] - edges[:, :2]).min(1), max(_LEAST_FONT, min(height, width) // 36)
    pen = ImageDraw.Draw(image)
    for box, label, side in reversed(list(zip(edges.tolist(), labels, sides, strict=True))):
        line = max(1, min(max(2, height // 300), int(side) // _SIDES_PER_LINE))
        pen.rectangle(box, outline=_colour(label), width=style.line_width or line)
    texts = style.texts(labels, names, scores)
    if not texts:
        return image
    size = int(np.clip(np.median(sides) / 3, max(_LEAST_FONT, usual // 3), usual))
    covered = sum(map(len, texts)) * 0.6 * size * (size + 2)
    if len(texts) <= _FEW or covered <= _MOST_COVERED * width * height:
        for (left, top, *_), label, text in reversed(list(zip(edges, labels, texts, strict=True))):
            _caption(pen, text, label, size, (left, top), width)
    else:
        counts = collections.Counter(labels).most_common(min(_LONGEST_KEY, height // usual // 4))
        for row, (label, count) in enumerate(counts, 1):
            _caption(pen, f"{names[label]}: {count}", label, usual, (0, row * (usual + 4)), width)
    return image


def _caption(
    pen: ImageDraw.ImageDraw, text: str, label: int, size: int, foot: tuple[float, float], room: int
) -> None:
    """It stands on `foot`, unless that would take it out of a picture that is `room` wide."""
    font = font_of(size)
    _, _, width, height = pen.textbbox((0, 0), text, font)
    left, top = max(0, min(foot[0], room - width - 4)), max(0, foot[1] - height - 2)
    pen.rectangle((left, top, left + width + 4, top + height + 2), fill=_colour(label))
    pen.text((left + 2, top), text, fill="black", font=font)


def draw_detections(
    pixels: Pixels, found: ScoredBoxes, names: Sequence[str], style: Style = USUAL_STYLE
) -> Image.Image:
    return draw_boxes(
        pixels, found.boxes, found.labels.tolist(), names, found.scores.tolist(), style
    )


def draw_totals(
    picture: Image.Image, lines: Sequence[Sequence[float]], totals: Sequence[str]
) -> None:
    """Each line with its number, and the totals from the top left corner."""
    pen, size = ImageDraw.Draw(picture), max(_LEAST_FONT, min(picture.size) // 28)
    for number, line in enumerate(lines, 1):
        pen.line(list(line), "white", max(2, picture.height // 240))
        middle = (line[0] + line[2]) / 2, (line[1] + line[3]) / 2
        pen.text(middle, str(number), "white", font_of(size), stroke_width=2, stroke_fill="black")
    pen.text((6, 4), "\n".join(totals), "white", font_of(size), stroke_width=2, stroke_fill="black")


def contact_sheet(pictures: Sequence[Image.Image], columns: int) -> Image.Image:
    """Pictures of one size, in rows."""
    tiles = [np.pad(np.asarray(picture), ((2, 2), (2, 2), (0, 0))) for picture in pictures]
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % columns)
    rows = [np.hstack(tiles[start : start + columns]) for start in range(0, len(tiles), columns)]
    return Image.fromarray(np.vstack(rows))


def write_picture(path: Path, picture: Image.Image, tag: bytes = b"") -> None:
    """With a comment by which it can be told from a photo."""
    with atomic_write(path, kinds.PICTURE) as file:
        if path.suffix.lower() == ".png":
            comment = PngInfo()
            comment.add_text("Comment", kinds.MARK + tag)
            picture.save(file, "PNG", pnginfo=comment, compress_level=3)
        else:
            picture.save(file, "JPEG", quality=92, comment=kinds.MARK + tag)
