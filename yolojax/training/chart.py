"""The chart of loss and score. It is drawn directly, since a plotting library is slow to load."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from yolojax.display.draw import font_of, write_picture
from yolojax.display.svg_chart import Axis, Scale
from yolojax.formats.metrics import History
from yolojax.metrics.measures import measure_in

Rgb = tuple[int, int, int]

_LOSS, _FAINT, _VALIDATION, _MAP = (42, 111, 187), (202, 219, 238), (35, 133, 90), (200, 69, 45)
_INK, _RULE = (27, 35, 48), (225, 229, 235)
_WIDTH, _HEIGHT = 900, 550
_LEFT, _TOP, _RIGHT, _BOTTOM = 70, 60, 850, 500  # the edges of the plot
_FRACTION_BITS = 3  # of a pixel, for OpenCV


class _Canvas:
    """OpenCV draws smooth lines, and Pillow then writes text in any alphabet."""

    def __init__(self, across: Scale) -> None:
        self._across, self._pixels = across, np.full((_HEIGHT, _WIDTH, 3), 255, np.uint8)
        self._texts: list[tuple[tuple[float, float], str, Rgb, str, int]] = []

    def text(
        self, x: float, y: float, words: str, colour: Rgb, anchor: str, size: int = 13
    ) -> None:
        self._texts.append(((x, y), words, colour, anchor, size))

    def grid(self, down: Scale) -> None:
        for value in filter(float.is_integer, map(float, self._across.ticks())):
            self._pixels[_TOP:_BOTTOM, round(x := self._across(value))] = _RULE
            self.text(x, _BOTTOM + 14, f"{value:,.0f}", _INK, "mm")
        for value in down.ticks():
            self._pixels[round(y := down(value)), _LEFT:_RIGHT] = _RULE
            self.text(_LEFT - 7, y, f"{value:,g}", _LOSS, "rm")
        cv2.rectangle(self._pixels, (_LEFT, _TOP), (_RIGHT, _BOTTOM), _INK)

    def curve(
        self,
        series: tuple[Sequence[int], Sequence[float]],
        down: Scale,
        colour: Rgb,
        width: int = 2,
        dots: bool = False,
    ) -> None:
        places = [(self._across(x), down(y)) for x, y in zip(*series, strict=True)]
        points = (np.array(places).reshape(-1, 2) * 2**_FRACTION_BITS).astype(np.int32)
        cv2.polylines(self._pixels, [points], False, colour, width, cv2.LINE_AA, _FRACTION_BITS)
        for point in points.tolist() if dots or len(points) == 1 else ():
            radius = 4 << _FRACTION_BITS
            cv2.circle(self._pixels, point, radius, colour, cv2.FILLED, cv2.LINE_AA, _FRACTION_BITS)

    def picture(self) -> Image.Image:
        image = Image.fromarray(self._pixels)
        pen = ImageDraw.Draw(image)
        for place, words, colour, anchor, size in self._texts:
            pen.text(place, words, colour, font_of(size), anchor)
        return image


def write_chart(path: Path, history: History, title: str, max_batches: int) -> None:
    canvas = _Canvas(Scale(Axis("", 0, max_batches), [], _LEFT, _RIGHT))
    measure = measure_in(history.rows)
    losses, validation, scores = map(history.series, ("loss", "val_loss", measure.key))
    positive = [value for value in losses[1] + validation[1] if value > 0]
    down = Scale(Axis("", high=history.loss_ceiling(), log=True), positive, _BOTTOM, _TOP)
    canvas.grid(down)
    canvas.curve(losses, down, _FAINT, width=1)
    canvas.curve(history.averaged_loss(), down, _LOSS)
    canvas.text(_LEFT, _TOP - 12, "training loss", _LOSS, "lm")
    if validation[0]:
        canvas.curve(validation, down, _VALIDATION, width=1, dots=True)
        canvas.text(_LEFT + 105, _TOP - 12, "validation loss", _VALIDATION, "lm")
    if scores[0]:
        right = Scale(Axis("", 0, 1), [], _BOTTOM, _TOP)
        canvas.curve(scores, right, _MAP, dots=True)
        for value in right.ticks():
            canvas.text(_RIGHT + 8, right(value), f"{value:.1f}", _MAP, "lm")
        label = f"{measure.name} (last {scores[1][-1]:.3f}, best {max(scores[1]):.3f})"
        canvas.text(_RIGHT, _TOP - 12, label, _MAP, "rm")
    middle = (_LEFT + _RIGHT) / 2
    canvas.text(
        middle, 20, " ".join(title.encode(errors="replace").decode().split()), _INK, "mm", 17
    )
    canvas.text(middle, _HEIGHT - 15, "iteration", _INK, "mm")
    write_picture(path, canvas.picture())
