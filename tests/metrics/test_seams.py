"""A perfect detector sees in each tile the parts of the objects that lie there."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolojax.metrics.nms import ScoredBoxes, boxes_of, edges_of
from yolojax.spec.tiling import Tiling
from yolojax.tiling.merge_tiles import TileGrid

PICTURE, TILE = (700, 1000), (200, 300)


def seams_of(overlap=0.25):
    starts = map(Tiling(tile_overlap=overlap).starts, PICTURE, TILE)
    return TileGrid(PICTURE, TILE, *starts, 0.45, None)


def seen_in(region, objects, labels, scores=0.9):
    parts = ((objects - np.tile(region[:2], 2)) / np.tile(region[2:] - region[:2], 2)).clip(0, 1)
    kept = (boxes := boxes_of(parts))[:, 2:].all(1)
    scores = np.broadcast_to(np.float32(scores), len(objects))
    return ScoredBoxes(boxes[kept], np.array(labels)[kept], scores[kept])


def joined(objects, labels, overlap=0.25, whole=()):
    seams, objects = seams_of(overlap), np.array(objects, float).reshape(-1, 4)
    found = seams.join([*(seen_in(each, objects, labels) for each in seams.regions), *whole])
    edges, is_sure = edges_of(found.boxes) * (PICTURE[::-1] * 2), found.scores > 0.25
    return sorted(np.column_stack([found.labels, edges.round(1)])[is_sure].tolist())


@given(st.integers(1, 5000), st.integers(16, 700), st.sampled_from([0, 0.1, 0.25, 0.75, 12]))
def test_tiles_cover_the_picture_with_their_overlap_and_none_is_spare(length, side, overlap):
    starts = Tiling(tile_overlap=overlap).starts(length, side)
    stride = side - max(4, overlap * side if overlap < 1 else overlap)
    assert (starts[0], starts[-1]) == (0, max(length - side, 0))
    assert (np.diff(starts) <= np.ceil(stride)).all()
    assert (len(starts) - 2) * stride + side < length or len(starts) == 1


@pytest.mark.parametrize("overlap", [0, 0.1, 0.25, 0.6])
@given(st.integers(0, 400), st.integers(0, 300), st.integers(8, 590), st.integers(8, 390))
def test_an_object_of_any_size_and_place_comes_out_once_and_whole(overlap, x, y, width, height):
    edges = [x, y, x + width, y + height]
    assert joined([edges], [2], overlap) == [[2, *edges]]


@pytest.mark.parametrize("seed", range(3))
def test_neighbours_that_touch_stay_apart(seed):
    offset = np.random.default_rng(seed).integers(0, 40, 2)
    corners = np.array(list(np.ndindex(10, 7))) * 90 + offset
    objects = np.hstack([corners, corners + 90]).tolist()
    assert joined(objects, [0] * 70) == sorted([0, *each] for each in objects)


def test_a_faint_part_still_completes_an_object():
    seams, box = seams_of(), np.array([[100.0, 20, 420, 80]])
    scores = [0.9, 0.01] + [0] * (len(seams.regions) - 2)
    results = [seen_in(each, box, [0], x) for each, x in zip(seams.regions, scores, strict=True)]
    found = seams.join(results)
    np.testing.assert_allclose(edges_of(found.boxes) * (1000, 700, 1000, 700), box, atol=1e-3)
    assert found.scores == pytest.approx([0.9])


def test_a_faint_and_larger_box_next_door_does_not_weaken_a_whole_one():
    seams, nothing = seams_of(), np.empty((0, 4))
    results = [seen_in(each, nothing, np.empty(0, int)) for each in seams.regions]
    results[0] = seen_in(seams.regions[0], np.array([[200.0, 20, 280, 80]]), [0])
    results[1] = seen_in(seams.regions[1], np.array([[200.0, 20, 400, 80]]), [0], 0.006)
    assert seams.join(results).scores == pytest.approx([0.9])


def test_a_cut_box_that_the_next_tile_does_not_confirm_is_doubted():
    seams, nothing = seams_of(), np.empty((0, 4))
    results = [seen_in(each, nothing, np.empty(0, int)) for each in seams.regions]
    assert len(seams.join(results).scores) == 0
    results[0] = seen_in(
        seams.regions[0], np.array([[280.0, 20, 300, 60], [20, 20, 60, 60]]), [0, 0]
    )
    assert seams.join(results).scores == pytest.approx([0.9, 0.09])


def test_the_whole_picture_adds_only_large_objects():
    objects = np.array([[100.0, 100, 800, 600], [900, 20, 930, 50], [np.nan] * 4])
    whole = seen_in(np.array([0, 0, 1000, 700]), objects, [1, 1, 1])
    assert joined([[10, 10, 40, 40]], [0], whole=[whole]) == [
        [0, 10, 10, 40, 40],
        [1, 100, 100, 800, 600],
    ]
