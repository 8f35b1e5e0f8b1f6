"""Pictures with boxes on them."""

import colorsys
import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from yolojax.data.images import Pixels
from yolojax.formats import kinds
from yolojax.formats.outputs import atomic_write
from yolojax.scoring.nms import Detections

_GOLDEN = 0.618034
# The usual fonts of Linux, Windows and macOS that have accented, Greek and Cyrillic letters.
_FONTS = (
    "DejaVuSans.ttf",
    "LiberationSans-Regular.ttf",
    "NotoSans-Regular.ttf",
    "arial.ttf",
    "Arial.ttf",
)


@functools.cache
def font_of(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """The first of the system's fonts that Pillow finds. Pillow's own has only ASCII letters."""
    for name in _FONTS:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def _colour(label: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * _GOLDEN % 1, 0.6, 1))


def draw_boxes(
    pixels: Pixels, boxes: np.ndarray, labels: Sequence[int], captions: Sequence[str]
) -> Pixels:
    """Boxes are centres and sizes in fractions of the image. The first is drawn on top."""
    height, width, _ = pixels.shape
    image = Image.fromarray(np.ascontiguousarray(np.broadcast_to(pixels, (height, width, 3))))
    pen, font = ImageDraw.Draw(image), font_of(max(11, min(height, width) // 36))
    for box, label, caption in reversed(list(zip(boxes, labels, captions, strict=True))):
        x, y, w, h = np.nan_to_num(box).clip(-1e3, 1e3)
        edges = np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2]).clip(0, 1)
        left, top, right, bottom = (edges * ([width - 1, height - 1] * 2)).tolist()
        pen.rectangle(
            (left, top, right, bottom), outline=_colour(label), width=max(2, height // 300)
        )
        _, _, text_width, text_height = pen.textbbox((0, 0), caption, font)
        left, top = max(0, min(left, width - text_width - 4)), max(0, top - text_height - 2)
        pen.rectangle(
            (left, top, left + text_width + 4, top + text_height + 2), fill=_colour(label)
        )
        pen.text((left + 2, top), caption, fill="black", font=font)
    return np.asarray(image)


def draw_detections(pixels: Pixels, found: Detections, names: Sequence[str]) -> Pixels:
    captions = [
        f"{names[i]} {score:.2f}" for i, score in zip(found.labels, found.scores, strict=True)
    ]
    return draw_boxes(pixels, found.boxes, found.labels.tolist(), captions)


def contact_sheet(pictures: Sequence[Pixels], columns: int) -> Pixels:
    """Pictures of one size, in rows."""
    tiles = [np.pad(picture, ((2, 2), (2, 2), (0, 0))) for picture in pictures]
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % columns)
    return np.vstack(
        [np.hstack(tiles[start : start + columns]) for start in range(0, len(tiles), columns)]
    )


def write_picture(path: Path, pixels: Pixels) -> None:
    """With a comment by which it can be told from a photo."""
    with atomic_write(path, kinds.PICTURE) as file:
        if path.suffix.lower() == ".png":
            (comment := PngInfo()).add_text("Comment", kinds.MARK)
            Image.fromarray(pixels).save(file, "PNG", pnginfo=comment, compress_level=3)
        else:
            Image.fromarray(pixels).save(file, "JPEG", quality=92, comment=kinds.MARK)
