"""The device's loader against the host's, with images that stay and images that pass through."""

import os
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import (
    TRAIN,
    augmenter_for,
    final_arrays,
    long_except,
    metrics,
    refuse,
    sets,
    succeed,
    training_set,
)
from PIL import Image

from yolojax.display.listener import Listener
from yolojax.loader import image_store, pool
from yolojax.loader.batches import DeviceSource, HostSource
from yolojax.loader.image_store import ImageCache
from yolojax.runtime.compute import Compute
from yolojax.runtime.devices import Machine

pytestmark = pytest.mark.usefixtures("project")
DEVICE = "--loader", "device"
PLAIN = "net.hue=0", "net.saturation=1"
# The keys, and the most that a pixel may differ by, in levels of 255. OpenCV rounds the way back
# from HSV down in its vector loop and to nearest after it, and its blur has 8-bit weights.
# Mixup rounds once more.
KEYS = {
    "crop": ((*PLAIN, "yolo.jitter=.6", "yolo.resize=1.5", "net.letter_box=1"), 0),
    "mosaic with noise": ((*PLAIN, "net.mosaic=1", "net.gaussian_noise=40", "yolo.resize=.5"), 0),
    "colour": (("net.hue=.1", "net.exposure=1.5"), 1),
    "mixup with colour": (("net.mixup=1", "net.hue=.5", "net.exposure=1.5", "net.flip=0"), 2),
    "grey at random sizes": (
        ("net.channels=1", "net.exposure=2", "yolo.random=1", "net.max_batches=999"),
        0,
    ),
    "blurred mosaic": (
        ("net.mosaic=1", "net.mosaic_bound=1", "net.blur=7", "net.gaussian_noise=9"),
        3,
    ),
}


def sources(*overrides, staying=2**30, devices=1):
    """The host's and the device's, for 8 images an iteration, from noisy images of many sizes."""
    draws = np.random.default_rng(0)
    for path in sorted(Path("obj").glob("train_*.png")):
        Image.fromarray(draws.integers(0, 256, (*draws.integers(20, 260, 2), 3), np.uint8)).save(
            path
        )
    overrides = "net.batch=8", "net.width=96", "net.height=64", *overrides
    (network, dataset), slots = training_set(*overrides), np.arange(8).reshape(2, 4)
    sizes, cache = (
        image_store.held_sizes(network, dataset),
        ImageCache(0, network.graph.channels, True),
    )
    images, augmenter = (
        image_store.ImageStore(dataset, sizes, cache, print, 50),
        augmenter_for(network, dataset),
    )
    machine = replace(Machine.of(Compute()), devices=tuple(jax.devices()[:devices]))
    kept = pool.ImagePool(
        machine, pool.PoolNeeds.of(sizes, 8 * network.augmentation.panes), staying
    )
    kept.fill(images.read, Listener().track)
    return HostSource(augmenter, images, slots, 2), DeviceSource(
        augmenter, images, slots, machine, kept
    )


def assert_twins(host, device, bound, iterations=range(8, 14)):
    for theirs, ours in zip(
        list(host.batches(iterations)), list(device.batches(iterations)), strict=True
    ):
        np.testing.assert_array_equal(ours.truths, theirs.truths)
        assert ours.images.shape == theirs.images.shape
        assert np.abs(np.asarray(ours.images, int) - theirs.images).max() <= bound


@pytest.mark.parametrize(
    "name", long_except(KEYS, "crop", "grey at random sizes", "mosaic with noise")
)
def test_the_same_draws_give_equal_boxes_and_pixels_that_differ_by_rounding(name):
    assert_twins(*sources(*KEYS[name][0]), KEYS[name][1])


@pytest.mark.parametrize(("staying", "devices"), [(0, 1), (2**20, 2)])
def test_images_that_pass_through_give_the_same_batches(staying, devices, monkeypatch):
    monkeypatch.setattr(pool, "_USUAL_PARCEL", 1)  # so that a batch takes many
    host, device = sources(*PLAIN, "net.mosaic=1", staying=staying, devices=devices)
    assert (0 < device.pool.staying < 24) == bool(staying)
    monkeypatch.setattr(image_store, "RETRY_DELAYS", ())
    for number in (20, 21, 22):
        os.remove(f"obj/train_00{number}.png")
    assert_twins(host, device, 0)


def test_results_depend_on_neither_the_workers_nor_the_cache():
    succeed(*TRAIN, *sets("net.mosaic=1"), "--workers", 1, "--cache", 0)
    succeed(*TRAIN, *sets("net.mosaic=1"), "--workers", 7, "--backup", "other")
    np.testing.assert_array_equal(final_arrays(), final_arrays("other"))


def test_a_run_is_the_same_with_either_loader_and_resumes_exactly(stop_at):
    flags = "--map-every", 3, *sets(*PLAIN, "net.max_batches=40", "net.mosaic=1")
    succeed(*TRAIN, *flags, "--backup", "host")
    assert "All 24 training images stay on the device" in stop_at(4, *flags, *DEVICE).err
    resumed = succeed(*TRAIN, *flags, *DEVICE, "--resume", "--cache", 0.0005, "--show-images")
    assert "8 of the 24 training images stay" in resumed.err
    np.testing.assert_array_equal(final_arrays(), final_arrays("host"))
    for ours, theirs in zip(metrics(), metrics("host/net_metrics.jsonl"), strict=True):
        assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, rel=1e-4)


def test_large_photos_are_held_smaller_with_a_note():
    Image.open("obj/train_0000.png").resize((2000, 1500)).save("obj/train_0000.png")
    assert "Large images, 1 in all, are held at half" in succeed(*TRAIN).err


def test_a_batch_of_images_that_cannot_fit_is_refused_or_left_to_the_host(monkeypatch):
    monkeypatch.setattr(pool.PoolNeeds, "least_bytes", lambda *_: 2**50)
    assert "pass --loader host" in refuse(*TRAIN, *DEVICE)
    of = Machine.of
    monkeypatch.setattr(Machine, "of", lambda compute: replace(of(compute), loader="device"))
    assert "so the host augments them" in succeed(*TRAIN, "--map").err
