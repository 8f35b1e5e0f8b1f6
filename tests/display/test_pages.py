"""The pieces that every web page is made of."""

import math
import re

import numpy as np
import pytest
from PIL import Image

from yolojax.display import draw
from yolojax.display.page import page, table, tag
from yolojax.display.svg_chart import Axis, Series, chart
from yolojax.formats.metrics import History
from yolojax.training.chart import write_chart


def test_strings_are_text_and_tags_are_markup():
    made = tag("p", "<b>&", tag("br"), "caf\udce9\x00", title='"><i>', data_for=0, hidden=False)
    assert made == (
        '<p title="&quot;&gt;&lt;i&gt;" data-for="0">&lt;b&gt;&amp;<br>caf\ufffd\ufffd</p>'
    )
    assert tag("p", tag("br") + "<i>") == "<p>&lt;br&gt;&lt;i&gt;</p>"
    assert "<script>" not in page("<script>", "<script>", table(["<script>"], [["<script>"]]))


def labels(svg):
    return re.findall(r"<text[^>]*>([^<]*)", svg)


def test_a_chart_places_points_in_percent():
    points = [(0, 1), (5, 10), (7, math.nan), (8, 0), (10, 100)]
    svg = chart([Series("loss", points)], Axis("step", 0, 10), Axis("y", 1, 100, True))
    assert 'points="0,100 50,50 100,0"' in svg
    assert " ".join(labels(svg)) == "0 2 4 6 8 10 1 2 5 10 20 50 100 step y"


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("values", [[], [0], [3], [3, 3], [1e-9, 1e12], [math.inf, 2]])
def test_an_axis_has_ticks_whatever_the_data(values, log):
    series = Series("", [(value, value) for value in values], dots=True)
    svg = chart([series], Axis("x", log=log), Axis("y", log=log))
    assert 2 <= svg.count('class="y"') <= 9
    assert svg.count("<circle") == sum(math.isfinite(v) and (v > 0 or not log) for v in values)


@pytest.mark.parametrize("losses", [[], [0.0], [None, 2.0], [1e-30, 0.0, 3e38], [-1.0, 5.0]])
def test_the_run_chart_is_drawn_whatever_the_losses(losses, tmp_path):
    rows = [{"iteration": n, "loss": loss, "map": 0.5} for n, loss in enumerate(losses, 1)]
    write_chart(tmp_path / "chart.png", History(tmp_path, rows), "caf\udce9\n画", 3)
    pixels = np.array(Image.open(tmp_path / "chart.png"))[70:490, 75:845]
    assert (pixels == (200, 69, 45)).all(-1).any() == bool(losses)  # the colour of mAP


def test_captions_are_drawn_on_a_machine_without_fonts(monkeypatch):
    monkeypatch.setattr(draw, "_FONTS", ("no-such-font.ttf",))
    monkeypatch.setattr(draw, "font_of", draw.font_of.__wrapped__)
    box, blank = np.array([[0.5, 0.6, 0.5, 0.5]]), np.full((96, 96, 3), 255, np.uint8)
    drawn = np.asarray(draw.draw_boxes(blank, box, [0], ["Ünïcode 猫"]))
    assert (drawn.max(2) < 64).any()  # the black letters
