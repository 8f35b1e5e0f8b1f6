"""The windows that training draws from large pictures, against the squares painted on them."""

import collections
import os
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    CFG,
    TRAIN,
    augmenter_for,
    final_arrays,
    long_except,
    metrics,
    network_of,
    sets,
    succeed,
    training_set,
)
from squares import write_squares

from yolojax.heads import ignoring
from yolojax.loader import image_store, pool
from yolojax.loader import image_store as image_cache
from yolojax.loader.batches import DeviceSource, HostSource
from yolojax.metrics.nms import edges_of
from yolojax.runtime.compute import Compute
from yolojax.runtime.devices import Machine
from yolojax.tiling import sampler

pytestmark = pytest.mark.usefixtures("project")
PLAIN = "net.hue=0", "net.saturation=1"
PICTURE_BYTES = 400 * 300 * 3


def host_source(*overrides):
    usual = *PLAIN, "net.tile=80x60", "net.batch=16", "net.width=96", "net.height=64"
    network, dataset = training_set(*usual, *overrides)
    sizes, cache = image_store.held_sizes(network, dataset), image_cache.ImageCache(0, 3, True)
    most = sampler.Visits(network, dataset, sizes).most
    images = image_store.ImageStore(dataset, sizes, cache, print, 90, most)
    return HostSource(augmenter_for(network, dataset), images, np.arange(16)[None], 2)


def samples(source, count=6):
    for images, truths in source.batches(range(1, count + 1)):
        yield from zip(images[0], truths[0], strict=True)


@pytest.mark.parametrize("recipe", ["darknet", "tuned"])
@pytest.mark.parametrize("mosaic", [0, 1])
def test_every_bright_pixel_is_in_a_box_and_every_box_is_bright(recipe, mosaic):
    write_squares("train", 3)
    keys = f"net.recipe={recipe}", f"net.mosaic={mosaic}"
    source = host_source(*keys, "net.mosaic_bound=1", "yolo.resize=1.5", "net.max_batches=99")
    whole, ignored = [], []
    for pixels, rows in samples(source):
        rows, unexplained = rows[rows[:, 3] != 0], pixels > 200
        assert (np.diff(np.sign(rows[:, 3])) <= 0).all()  # the ignored ones come last
        for row, edges in zip(rows, edges_of(np.abs(rows[:, 1:])) * (96, 64, 96, 64), strict=True):
            (left, top, right, bottom), label = edges.round().astype(int), int(row[0])
            assert (pixels[top + 1 : bottom - 1, left + 1 : right - 1, label] > 200).all()
            unexplained[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1, label] = False
            (whole if row[3] > 0 else ignored).append((right - left) * (bottom - top))
        assert unexplained.sum() < 24  # a sliver under one pixel has no box
    # A square of 12 pixels in a tile of 80x60 is 14.4x12.8 of the input.
    assert 0.5 < np.median(whole) / (14.4 * 12.8) < 1.5
    assert np.median(ignored) < np.median(whole) / 4


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_the_share_of_windows_with_objects_is_the_cfgs(share):
    labels = write_squares("train", 6, size=(1200, 900), filled=0.001, seed=1)
    assert 0 < sum(map(bool, map(len, labels))) < 6
    planner = host_source(f"net.tile_objects={share}", "yolo.jitter=0").augmenter.planner
    truths = np.vstack([each.truths for each in planner.in_turn(range(1, 41), np.arange(16))])
    assert (truths[:, 0, 3] > 0).mean() == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize(
    ("side", "keys", "share"), [(12, (), 0), (70, (), 0.1), (12, ("net.tile_whole=.5",), 0.5)]
)
def test_whole_pictures_are_shown_if_an_object_is_larger_than_a_tile(side, keys, share):
    write_squares("train", 2, side=side, step=100)
    planner = host_source(*keys, "yolo.jitter=0").augmenter.planner
    chosen = list(planner.in_turn(range(1, 41), np.arange(16)))
    is_whole = np.concatenate([~each.panes.margins[:, 0].any(1) for each in chosen])
    assert is_whole.mean() == pytest.approx(share, abs=0.05)
    # Only a box of over half a tile is taught there.
    widths = np.vstack([each.truths for each in chosen])[is_whole, :, 3]
    assert ((widths > 0).sum(1) == 12 * (side > 12)).all()


def test_a_whole_picture_teaches_none_of_its_many_small_boxes_as_background():
    write_squares("train", 1, size=(1000, 1000), side=20, step=25)
    source = host_source("net.tile_whole=1", "yolo.jitter=0", "net.batch=16")
    for pixels, rows in samples(source, 1):
        unexplained = pixels.any(2)
        assert unexplained.sum() > 1000 and len(rows) < 1600 / 10
        for left, top, right, bottom in edges_of(np.abs(rows[rows[:, 3] < 0, 1:])) * (
            96,
            64,
            96,
            64,
        ):
            unexplained[int(top) : int(bottom) + 1, int(left) : int(right) + 1] = False
        assert not unexplained.any()


def test_an_ignored_box_stops_only_the_push_against_objectness_in_its_cells():
    graph = network_of(CFG).graph
    truths = jnp.array([[[0, 0.3, 0.6, -0.2, 0.1], [1, 0.9, 0.1, 0.1, 0.1], [0, 0, 0, 0, 0]]])
    expected = np.ones((1, 8, 8, 16))
    expected[0, 4:6, 1:4, [4, 12]] = 0  # it spans 4.4 to 5.2 cells down, and 1.6 to 3.2 across
    np.testing.assert_array_equal(
        ignoring.ignore(graph, [jnp.ones((1, 8, 8, 16))], truths)[0], expected
    )
    assert (ignoring.ignore(graph, [-jnp.ones((1, 8, 8, 16))], truths)[0] == -1).all()


@pytest.mark.parametrize("lost", long_except([(), (0,), (0, 1, 2, 3, 4)], (0,)))
def test_both_loaders_decode_a_picture_once_for_each_visit(lost, monkeypatch):
    write_squares("train", 6)
    monkeypatch.setattr(sampler, "VISIT_BYTES", 2 * PICTURE_BYTES)
    monkeypatch.setattr(image_store, "RETRY_DELAYS", ())
    host, decoded, decode = host_source("net.mosaic=1"), [], image_cache.decode
    monkeypatch.setattr(image_cache, "decode", lambda *a: decoded.append(a[0]) or decode(*a))
    for number in lost:
        os.remove(f"obj/train-{number}.png")
    machine, images = Machine.of(Compute()), host.store
    kept = pool.ImagePool(machine, pool.PoolNeeds.of(images.sizes, 2), 0)
    uncached = image_store.ImageStore(images.dataset, images.sizes, images.cache, print, 90)
    monkeypatch.setattr(uncached, "read_into", None)
    device = DeviceSource(host.augmenter, uncached, host.slots, machine, kept)
    # Two pictures have 50 tiles, which last four iterations of 16. Three visits make a round.
    theirs, ours = (list(samples(each, 12)) for each in (replace(host, workers=1), device))
    for a, b in zip(theirs, ours, strict=True):
        np.testing.assert_array_equal(a[0], b[0])
        np.testing.assert_array_equal(a[1], b[1])
    if len(lost) < 2:
        counts = collections.Counter(decoded)
        assert [counts[path] for path in images.dataset.images[1:]] == [2] * 5


@pytest.mark.parametrize("recipe", long_except(["darknet", "tuned"], "tuned"))
def test_a_run_resumes_exactly_on_the_other_loader_without_the_flag(recipe, stop_at, monkeypatch):
    write_squares("train", 4, size=(200, 100))
    write_squares("valid", 2, size=(200, 100))
    monkeypatch.setattr(sampler, "VISIT_BYTES", 2 * 200 * 100 * 3)
    flags = "--recipe", recipe, "--map-every", 7, *sets(*PLAIN, "net.max_batches=14")
    succeed(*TRAIN, *flags, "--tile", 64, "--backup", "whole")
    stop_at(4, *flags, "--tile", "64x64")
    resumed = succeed(*TRAIN, *flags, "--resume", "--loader", "device", "--cache", 0)
    assert "Took tile=64x64 from" in resumed.err and "warning" not in resumed.err
    np.testing.assert_array_equal(final_arrays(), final_arrays("whole"))
    for ours, theirs in zip(metrics(), metrics("whole/net_metrics.jsonl"), strict=True):
        assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, rel=1e-4)
    assert "tile=64x64" in Path("backup/net_effective.cfg").read_text()
