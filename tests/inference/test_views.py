"""What the network sees of an image, and how its boxes come back."""

from dataclasses import dataclass

import numpy as np
import pytest

import yolojax
from yolojax.media.windows import Window
from yolojax.metrics.nms import ScoredBoxes
from yolojax.tasks.detection import DetectionTask
from yolojax.tiling.views import LetterBox, Stretched


def test_scoring_resize_aligns_corners_and_letterboxes_on_grey():
    ramp = np.array([[[0], [255]]], np.uint8)
    (stretched,), (boxed,) = Stretched((1, 5)).windows((1, 2)), LetterBox((4, 4)).windows((1, 2))
    assert stretched.cut(ramp).ravel().tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert boxed.cut(ramp)[:, 0, 0].tolist() == [0.5, 0, 0, 0.5]
    assert boxed.to_image(np.array([[0.5, 0.375, 1, 0.25]])).tolist() == [[0.5, 0.25, 1, 0.5]]


def test_truths_follow_the_letterbox():
    box, (window,) = (
        np.array([[0.25, 0, 0.5, 1]], np.float32),
        LetterBox((32, 32)).windows((50, 100)),
    )
    assert window.to_network(box).tolist() == [[0.25, 0.25, 0.5, 0.5]]
    np.testing.assert_array_equal(window.to_image(window.to_network(box)), box)


@dataclass(frozen=True)
class OnePerRow:
    """As many windows as the image has rows, each half as wide as the one before."""

    def windows(self, source):
        return [Window((32, 32), (32, 32 >> row)) for row in range(source[0])]

    def least_score(self, threshold):
        return threshold

    def merge(self, source, results, threshold):
        return ScoredBoxes(*map(np.concatenate, zip(*results, strict=True)))


def test_an_images_windows_may_span_batches(fixed, monkeypatch):
    monkeypatch.setattr(DetectionTask, "view", lambda *_: OnePerRow())
    heights = [3, 4, 5, 1]  # in batches of eight
    model = yolojax.load("net.cfg", "fixed.weights")
    results = model.detect([np.zeros((height, 9, 3), np.uint8) for height in heights])
    for height, found in zip(heights, results, strict=True):
        expected = np.repeat([3 / 32 * 2**row for row in range(height)], 64)
        assert found.boxes[:, 2] == pytest.approx(expected, rel=1e-5)
