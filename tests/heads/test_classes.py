"""A classifier's delta and printed cost, by arithmetic."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from classes import NET
from helpers import network_of

from yolojax.heads import classes
from yolojax.ops import random_layers
from yolojax.spec.classifier import Crop

RAW = np.log(np.array([1, 2, 1, 4], np.float32)).reshape(1, 1, 1, 4)
FIRST = np.array([[1, 0, 0, 0]], np.float32)
ERROR = np.array([7, -2, -1, -4]) / 8
SQUARES, ENTROPY = 70 / 64, math.log(8)
LOG2 = math.log(2)


@pytest.mark.parametrize(
    ("ending", "delta", "cost"),
    [
        ("[softmax]", ERROR, ENTROPY),
        ("[softmax]\n[cost]\nscale=3", 4 * ERROR, (ENTROPY + SQUARES) / 2),
        ("[softmax]\nnoloss=1\n[cost]", ERROR, SQUARES / 2),
        ("[softmax]\ngroups=2", [2 / 3, -2 / 3, -1 / 5, -4 / 5], math.log(3)),
        ("[softmax]\ntemperature=.5", np.array([21, -4, -1, -16]) / 22, math.log(22)),
        ("[cost]", [1, -LOG2, 0, -2 * LOG2], 1 + 5 * LOG2**2),
        ("[cost]\ntype=smooth", [1, -LOG2, 0, -1], LOG2**2 + 4 * LOG2),
    ],
)
def test_each_ending(ending, delta, cost):
    graph = network_of(f"{NET}[connected]\noutput=4\n{ending}").graph
    ours, costs = classes.delta(graph, jnp.asarray(RAW), jnp.asarray(FIRST))
    np.testing.assert_allclose(ours.ravel(), delta, 1e-5, 1e-7)
    assert costs[0] == pytest.approx(cost, 1e-5)


def test_mixed_and_smoothed_truths_count_every_class_in_the_cost():
    truths = jnp.array([[[0, 0.5, 0.5, 0.75, 1], [2, 0.5, 0.5, 0.25, 1], [3, 0, 0, 0, 0]]])
    target = classes.targets(truths, 4, jnp.float32(0.3))
    np.testing.assert_allclose(target, [[0.55, 0.1, 0.25, 0.1]], 1e-6)
    graph = network_of(f"{NET}[connected]\noutput=4\n[softmax]").graph
    assert classes.delta(graph, jnp.asarray(RAW), target)[1][0] == pytest.approx(9 * LOG2)


def test_a_crop_in_training_takes_each_image_from_a_place_of_its_own():
    down, across = np.indices((10, 12), np.float32)
    images = jnp.asarray(np.stack([np.dstack([across, down, down])] * 200))
    layer = Crop(crop_width=8, crop_height=7, flip=True, noadjust=True)
    pieces = np.asarray(random_layers.at_random(images, jnp.array([1, 2], jnp.uint32), layer))

    steps = np.diff(pieces[:, 0, :, 0])
    np.testing.assert_allclose(np.abs(steps), 1, 1e-5)
    assert 70 < (steps[:, 0] < 0).sum() < 130
    lefts, tops = pieces[:, 0, :, 0].min(1), pieces[:, 0, 0, 1]
    np.testing.assert_allclose(
        [lefts.min(), lefts.max(), tops.min(), tops.max()], [0, 4, 0, 3], 0, 0.1
    )
