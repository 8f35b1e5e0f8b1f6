"""The device's resizing for scoring against the host's."""

import os

import numpy as np
import pytest
from helpers import succeed

from yolojax.display.listener import Listener
from yolojax.inference.feeds import HostFeed
from yolojax.inference.pool_feed import PoolFeed
from yolojax.loader.pool import ImagePool, PoolNeeds
from yolojax.runtime.compute import Compute
from yolojax.runtime.devices import Machine
from yolojax.spec.tiling import Tiling
from yolojax.tiling.views import LetterBox, Stretched, Tiled


@pytest.mark.parametrize(
    ("view", "channels"),
    [
        (Stretched((24, 40)), 3),
        (LetterBox((24, 40)), 1),
        (Tiled(LetterBox((24, 40)), Tiling(tile="30x50"), 0.45, None), 3),
    ],
)
def test_both_give_the_same_inputs(view, channels):
    draws, sizes = (
        np.random.default_rng(0),
        [(1, 1), (7, 90), (300, 41), (24, 40), (5, 5), (99, 64), (2, 3)],
    )
    images = {
        n: draws.integers(0, 256, (*size, channels), np.uint8)
        for n, size in enumerate(sizes)
        if n != 4
    }
    machine = Machine.of(Compute())
    pool = ImagePool(machine, PoolNeeds.of(np.array(sizes), 3), staying_bytes=10_000)
    pool.fill(images.get, Listener().track)

    def inputs(feed):
        return {
            p: np.array(x)
            for ps, xs in feed.batches(range(7), 3)
            for p, x in zip(ps, xs, strict=False)
        }

    host, device = (
        inputs(HostFeed(images.get, view, channels, machine.workers)),
        inputs(PoolFeed(pool, images.get, sizes, view, channels, machine)),
    )
    assert list(host) == list(device) and len({piece.item for piece in host}) == 6
    for piece, values in host.items():
        np.testing.assert_allclose(device[piece], values, atol=1e-6)


def test_an_image_that_goes_missing_is_left_out_with_a_warning(fixed, monkeypatch):
    fill = ImagePool.fill
    monkeypatch.setattr(ImagePool, "fill", lambda *a: (os.remove("obj/valid_0002.png"), fill(*a)))
    flags = "--weights", "fixed.weights", "--loader", "device", "--max-bad", 20, "--devices", "0,1"
    result = succeed("eval", "--cfg", "net.cfg", "--data", "obj.data", *flags)
    assert "valid_0002.png: warning: the image is missing now" in result.err
    assert f"detections_count = {5 * 64}," in result.out


def test_a_picture_that_is_lost_between_its_tiles_does_not_leak_into_the_next(fixed, monkeypatch):
    flags = "eval", "--cfg", "net.cfg", "--data", "obj.data", "--weights", "fixed.weights"
    flags += "--tile", 48, "--max-bad", 20
    whole = int(succeed(*flags).out.split("detections_count = ")[1].split(",")[0])
    batches = HostFeed.batches

    def without_a_piece(*args):
        for pieces, images in batches(*args):
            yield [each for each in pieces if (each.item, each.place) != (2, 3)], images

    monkeypatch.setattr(HostFeed, "batches", without_a_piece)
    assert f"detections_count = {whole * 5 // 6}," in succeed(*flags).out
