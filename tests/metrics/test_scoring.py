import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolojax.metrics import accumulator, darknet_map, nms
from yolojax.metrics.darknet_map import MapSettings
from yolojax.metrics.nms import ScoredBoxes


def plain_overlap(a, b, exponent):
    lows, highs = (
        np.array([a[:2] - a[2:] / 2, b[:2] - b[2:] / 2]),
        np.array([a[:2] + a[2:] / 2, b[:2] + b[2:] / 2]),
    )
    common = (highs.min(0) - lows.max(0)).clip(0).prod()
    iou = common / (a[2:].prod() + b[2:].prod() - common)
    distance = ((a[:2] - b[:2]) ** 2).sum() / ((highs.max(0) - lows.min(0)) ** 2).sum()
    return iou if exponent is None else iou - distance**exponent


@pytest.mark.parametrize("most_overlaps", [nms._MOST_OVERLAPS, 0])
@given(st.integers(0, 2**32), st.sampled_from([0.1, 0.45, 0.6]), st.sampled_from([None, 0.6, 1.0]))
def test_suppression_is_the_greedy_one(most_overlaps, seed, limit, exponent):
    draws = np.random.default_rng(seed)
    boxes = draws.uniform([0.3, 0.3, 0.05, 0.05], [0.7, 0.7, 0.5, 0.5], (25, 4))
    scores = draws.random((25, 2)).round(1)  # with ties
    expected = set()
    for label in range(2):
        kept = []
        for slot in sorted(range(25), key=lambda slot: -scores[slot, label]):
            if scores[slot, label] > 0.2 and all(
                plain_overlap(boxes[k], boxes[slot], exponent) <= limit for k in kept
            ):
                kept.append(slot)
        expected |= {(label, boxes[slot, 0]) for slot in kept}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nms, "_MOST_OVERLAPS", most_overlaps)
        patch.setattr(nms, "_PAIRS_AT_ONCE", 16)
        found = nms.suppress(boxes, scores, 0.2, limit, exponent)

    assert set(zip(found.labels, found.boxes[:, 0], strict=True)) == expected
    assert (np.diff(found.scores) <= 0).all()


def scored(matches, truths, settings):
    (one := accumulator.APAccumulator(2, settings)).add(matches, truths)
    return one.score()[0]


@pytest.mark.filterwarnings("error")
def test_overflowed_boxes_and_no_boxes_are_survived():
    boxes = np.array([[0.5, 0.5, np.inf, 0], [0.5, 0.5, 1e38, 1e38], [np.nan] * 4], np.float32)
    assert len(nms.suppress(boxes, np.array([[0.9], [0.8], [np.nan]]), 0.1, 0.45, 0.6).labels) == 2
    nothing = nms.suppress(boxes, np.zeros((3, 1)), 0.1, 0.45, None)
    truths = np.array([[0, 0.5, 0.5, 0.1, 0.1]])
    assert (
        scored(darknet_map.match(nothing, truths, truths[:0], 0.5), truths, MapSettings()).map == 0
    )


def square(x):
    return [x, 0.5, 0.1, 0.1]


@pytest.mark.parametrize(
    ("difficult", "points", "ap"),
    [
        ([], 0, (1 + 2 / 4) / 3),
        ([], 11, (4 + 3 * 2 / 4) / 11),
        ([[0, *square(0.9)]], 0, (1 + 2 / 3) / 3),
    ],
)
def test_voc_matching_by_hand(difficult, points, ap):
    """A hit, a second claim on it (though a free truth overlaps too), a miss, then a hit."""
    truths = np.array([[0, *square(x)] for x in (0.1, 0.12, 0.5)])
    found = ScoredBoxes(
        np.array([square(x) for x in (0.1, 0.105, 0.9, 0.5)]),
        np.zeros(4, int),
        np.array([0.9, 0.8, 0.7, 0.1]),
    )
    matches = darknet_map.match(found, truths, np.reshape(difficult, (-1, 5)), 0.5)

    score = scored(matches, truths, MapSettings(points=points))

    assert score.ap == pytest.approx([ap, 0])
    assert score.map == pytest.approx(ap / 2)
    assert (score.total.tp, score.total.fp, score.total.f1) == (1, 2, pytest.approx(1 / 3))
    assert score.average_iou == pytest.approx(1 / 3)


@given(st.integers(0, 2**32), st.sampled_from([1, 20, 10**6]), st.integers(1, 3))
def test_pages_and_processes_give_the_ap_of_one_sorted_list(seed, rows_per_page, processes):
    """With few distinct scores, so that ties abound."""
    draws, images = np.random.default_rng(seed), []
    for count in draws.integers(0, 25, 9):
        images.append(rows := np.zeros(count, darknet_map.MATCH))
        rows["label"], rows["score"] = (
            draws.integers(3, size=count),
            np.sort(draws.integers(1, 6, count))[::-1] / 8,
        )
        rows["hit"], rows["excused"] = ((kind := draws.integers(5, size=count)) == 0), kind == 1
    expected = []
    for label in range(3):
        rows = [
            row for row in np.concatenate(images) if row["label"] == label and not row["excused"]
        ]
        hits = [row["hit"] for row in sorted(rows, key=lambda row: -row["score"])]
        precisions = [sum(hits[:rank]) / rank for rank in range(1, len(hits) + 1)]
        expected.append(sum(max(precisions[rank:]) for rank, hit in enumerate(hits) if hit) / 45)

    meeting, given_tables = threading.Barrier(processes), {}

    def share(process):
        def exchange(tables):
            given_tables[process] = tables
            meeting.wait()
            everyones = [given_tables[each] for each in range(processes)]
            meeting.wait()
            return everyones

        own = accumulator.APAccumulator(3, MapSettings(), process)
        for index in np.array_split(np.arange(9), processes)[process]:
            own.add(images[index], np.arange(3).repeat(5)[:, None])
        return own.score(exchange)[0]

    with (
        mock.patch.object(accumulator, "ROWS_PER_PAGE", rows_per_page),
        ThreadPoolExecutor(processes) as pool,
    ):
        for score in pool.map(share, range(processes)):
            assert score.ap == pytest.approx(expected, abs=1e-12)
            assert score.detections == sum(map(len, images))
