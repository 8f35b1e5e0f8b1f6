"""A classifier's samples, against the arithmetic of Darknet's `image.c` and `data.c`."""

import colorsys
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import augmenter_for, training_set
from PIL import Image

from yolojax.display.listener import Listener
from yolojax.loader import image_store, pool
from yolojax.loader.batches import DeviceSource, HostSource
from yolojax.loader.image_store import ImageCache
from yolojax.runtime.compute import Compute
from yolojax.runtime.devices import Machine
from yolojax.tiling.views import Centre

pytestmark = pytest.mark.usefixtures("class_project")
PLAIN = "angle=0", "hue=0", "flip=0"


def source(*keys, image=None):
    """Each training image is `image` of its class, if that is given."""
    for number, path in enumerate(Path("train.txt").read_text().split() * bool(image)):
        Image.fromarray(np.asarray(image(number // 8), np.uint8)).save(path)
    overrides = tuple(f"net.{key}" for key in ("batch=64", *PLAIN, *keys))
    network, dataset = training_set(*overrides)
    sizes, cache = (
        image_store.held_sizes(network, dataset),
        ImageCache(0, network.graph.channels, True),
    )
    images = image_store.ImageStore(dataset, sizes, cache, print, 50)
    return HostSource(augmenter_for(network, dataset), images, np.arange(64)[None], 2)


def samples(*keys, image=None):
    batches = list(source(*keys, image=image).batches(range(1, 9)))
    return [np.concatenate(part, 1)[0].astype(float) for part in zip(*batches, strict=True)]


def ramps(_):
    """60 wide and 40 high. Red is four times the column, and green four times the row."""
    down, across = 4 * np.indices((40, 60))
    return np.dstack([across, down, np.full_like(down, 255)])


def slopes(images):
    """Of the source's column and row, for each step across and down in the middle."""
    across = (images[:, 8, 12] - images[:, 8, 4])[:, :2] / 32
    return across, (images[:, 12, 8] - images[:, 4, 8])[:, :2] / 32


def test_the_shorter_side_is_scaled_to_a_whole_number_between_the_crops():
    images, _ = samples("min_crop=18", "max_crop=20", "flip=1", image=ramps)
    across, down = slopes(images)
    assert set(np.rint(40 / down[:, 1])) == {18, 19, 20}
    np.testing.assert_allclose(np.abs(across[:, 0]), down[:, 1], 0, 0.04)
    assert 0.4 < np.mean(across[:, 0] < 0) < 0.6
    assert images[..., 2].min() == 255  # no border shows
    assert images[..., 0].min() <= 2 and images[..., 0].max() >= 4 * 57


def test_a_small_crop_is_centred_on_black():
    images, _ = samples("min_crop=8", "max_crop=8", image=ramps)
    expected = np.zeros((16, 16))
    expected[4:12, 2:14] = 255
    assert (images[..., 2] == expected).all()


def test_angle_and_aspect_span_their_ranges():
    across, _ = slopes(samples("angle=30", "min_crop=20", image=ramps)[0])
    angles = np.degrees(np.arctan2(across[:, 1], across[:, 0]))
    np.testing.assert_allclose([np.quantile(angles, 0.01), angles.max()], [-30, 30], 0, 2)
    across, down = slopes(samples("aspect=.75", "min_crop=20", image=ramps)[0])
    ratios = across[:, 0] / down[:, 1]
    np.testing.assert_allclose([ratios.min(), ratios.max()], [0.75, 1 / 0.75], 0.03)


def test_colours_change_in_floating_point_and_the_hue_wraps():
    colour = np.array([220, 60, 40])
    host = source(
        "hue=.4", "saturation=2", "exposure=2", image=lambda _: np.tile(colour, (20, 20, 1))
    )
    changes = host.augmenter.planner.choose(1, np.arange(64)).panes.colour[:, 0]
    hue, saturation, value = colorsys.rgb_to_hsv(*colour)
    expected = [
        colorsys.hsv_to_rgb((hue + h) % 1, saturation * s, value * v) for h, s, v in changes
    ]
    images = next(host.batches(range(1, 2))).images
    np.testing.assert_allclose(images[0, :, 8, 8], np.clip(expected, 0, 255), 0, 0.51)
    assert np.abs(changes[:, 0]).max() <= 0.4 and 0.5 <= changes[:, 1:].min() < 0.6


@pytest.mark.parametrize(
    ("keys", "panes", "least", "most"),
    [
        (["mixup=1"], {2}, 1 / 2, 1 / 2),
        (["cutmix=1"], {2}, 4 * 4 / 256, 12 * 12 / 256),
        (["mosaic=1"], {4}, 3 * 4 / 256, 12 * 13 / 256),
        (["mixup=4"], {2, 4}, 3 * 4 / 256, 12 * 13 / 256),
    ],
)
def test_half_are_mixed_and_each_class_has_the_share_that_it_covers(keys, panes, least, most):
    images, truths = samples(
        *keys, "max_crop=16", image=lambda n: np.tile(np.eye(3)[n] * 200, (16, 16, 1))
    )
    shares = np.stack([((truths[..., 0] == n) * truths[..., 3]).sum(1) for n in range(3)], 1)
    np.testing.assert_allclose(images.mean((1, 2)) / 200, shares, 0, 1e-6)
    counts = (truths[..., 3] > 0).sum(1)
    assert set(counts) == {1, *panes} and 0.43 < np.mean(counts > 1) < 0.57
    assert least <= truths[counts > 1, 1, 3].min() and truths[:, 1, 3].max() <= most


@pytest.mark.parametrize(
    "keys",
    [
        ("mosaic=1", "cutmix=1", "angle=20", "aspect=.7", "flip=1", "width=20", "blur=4"),
        ("mixup=1", "hue=.3", "saturation=1.5", "exposure=1.5", "min_crop=12"),
        ("channels=1", "exposure=2"),
    ],
)
def test_both_loaders_give_the_same_batches_apart_from_rounding(keys, monkeypatch):
    host = source(*keys)
    monkeypatch.setattr(image_store, "RETRY_DELAYS", ())
    os.remove("train/sky/003.png")
    machine, images = Machine.of(Compute()), host.store
    kept = pool.ImagePool(machine, pool.PoolNeeds.of(images.sizes, 24), 2**15)
    kept.fill(images.read, Listener().track)
    device = DeviceSource(host.augmenter, images, host.slots, machine, kept)
    for theirs, ours in zip(
        *(list(each.batches(range(1, 4))) for each in (host, device)), strict=True
    ):
        np.testing.assert_array_equal(ours.truths, theirs.truths)
        error = np.abs(np.asarray(ours.images, int) - theirs.images)
        assert error.max() <= 3 and error.mean() < 0.2


def test_scoring_takes_the_middle_of_the_resized_image_and_repeats_its_edge():
    (window,) = Centre((16, 11)).windows((40, 60))  # resized to 16 by 11, from column 2 and row −2
    seen = window.cut(ramps(0).astype(np.uint8)) * 255 / 4
    np.testing.assert_allclose(seen[0, :, 0], np.arange(2, 13) * 59 / 15, 1e-5)
    np.testing.assert_allclose(seen[:, 0, 1], np.arange(-2, 14).clip(0, 10) * 39 / 10, 1e-5)
