"""`compare`: the interval by arithmetic, and the command on models whose answers are known."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import refuse, succeed
from phones import check_on_a_phone
from scenes import A, B, C, scored

from yolojax.metrics.accumulator import APAccumulator
from yolojax.metrics.bootstrap import Difference, MatchRecord, differences
from yolojax.metrics.darknet_map import MapSettings
from yolojax.report.comparison import DetectorComparison, ModelResults

pytest_plugins = ["browser"]
FILES = ("--cfg", "net.cfg", "--data", "obj.data")


def record_of(images):
    record = MatchRecord()
    for image in images:
        record.observe(image)
    return record


def test_a_draw_scores_as_darknet_would_score_the_repeated_images():
    random, boxes = np.random.default_rng(0), (A, B, C)
    images = [
        scored(
            number,
            [(random.integers(2), box) for box in boxes[:2]],
            [
                (random.integers(2), box, s)
                for box, s in zip(boxes, -np.sort(-random.random(3)), strict=True)
            ],
        )
        for number in range(12)
    ]
    counts, ledger = random.integers(3, size=12), APAccumulator(2, MapSettings())
    for number in np.repeat(range(12), counts):
        ledger.add(images[number].matches, images[number].truths)
    ours = record_of(images).average_precisions(counts[None], 2)[0]
    assert ours == pytest.approx(ledger.score()[0].ap)


def test_the_interval_is_the_binomials():
    """With no false alarm, AP is the share found. B finds 20 more of 100: 0.2 ± 1.96 × 0.04."""
    first, second = (
        record_of(scored(n, [(0, A)], [(0, A, 0.9)] * (n < found)) for n in range(100))
        for found in (50, 70)
    )
    overall, each = differences(first, second, 2)
    assert each[0] == pytest.approx((0.5, 0.7, 0.122, 0.278, 100), abs=0.012) and list(each) == [0]
    assert overall[:4] == pytest.approx(np.divide(each[0][:4], 2))  # no boxes count as 0
    assert (overall.verdict, differences(second, first, 2)[0].verdict) == (
        "B is better",
        "A is better",
    )


def test_one_image_of_a_class_decides_nothing():
    first, second = (
        record_of([scored(0, [(0, A)], found), *(scored(n, [], []) for n in range(1, 50))])
        for found in ([], [(0, A, 0.9)])
    )
    assert differences(first, second, 1)[1][0].verdict == "too few images"


def test_a_model_equals_itself_and_beats_a_blind_one(fixed, tab):
    for path in Path("obj").glob("valid_*.txt"):
        path.write_text(
            "".join(
                f"1 {x / 8 + 1 / 16} {y / 8 + 1 / 16} .09375 .09375\n"
                for x in range(8)
                for y in range(8)
            )
        )
    Path("obj.names").write_text("a\n<img src=x>\nc")
    weights = np.fromfile("fixed.weights", "<f4")
    np.where(weights == 30, np.float32(-30), weights).tofile("blind.weights")

    same = succeed("compare", "fixed.weights", "fixed.weights", *FILES)
    assert "No difference" in same.out and "0 images changed" in same.err
    succeed("compare", "blind.weights", "fixed.weights", *FILES, "--json", "c.json")
    result = json.loads(Path("c.json").read_text())
    assert [result[key] for key in ("a", "b", "low", "high")] == pytest.approx([0, *[1 / 3] * 3])
    assert (result["verdict"], result["changed"][0]["a"]) == ("B is better", [64, 0])
    tab.goto(Path("compare.html").resolve().as_uri())
    assert "6 images got better" in tab.inner_text("#better")
    assert tab.locator("#better ~ #worse").count() == 1
    assert str(Path("blind.weights").absolute()) in tab.inner_text(".note >> nth=0")
    assert "<img src=x>" in tab.inner_text("#result") and not tab.locator("img").count()
    check_on_a_phone(tab)


def test_what_is_missing_is_named(fixed):
    assert "pass --cfg" in refuse("compare", "fixed.weights", "fixed.weights")
    assert "no such file" in refuse("compare", "typo.weights", "fixed.weights", *FILES)
    assert "no runs in this folder" in refuse("compare", "obj", "fixed.weights", *FILES)
    assert "--data" in refuse("compare", "fixed.weights", "fixed.weights", *FILES[:2])


def test_a_class_that_one_model_never_finds_is_set_apart():
    classes = {0: Difference(0.5, 0.52, 0, 0, 9), 1: Difference(0, 0.9, 0, 0, 9)}
    entrant = ModelResults("a.weights", 2, MapSettings())
    common = ("a", "b"), "mAP", None, ["cat", "dog"], classes[0], classes
    comparison = DetectorComparison(*common, entrant, entrant, [])
    assert re.search(r"Without .?dog.*change by \+0.0200 on average", comparison.conclusion())


def test_a_class_that_neither_model_finds_is_not_set_apart():
    classes = {0: Difference(0.5, 0.52, 0, 0, 9), 1: Difference(0, 1e-5, 0, 0, 9)}
    results = ModelResults("a.weights", 2, MapSettings())
    common = ("a", "b"), "mAP", None, ["cat", "dog"], classes[0], classes
    assert "dog" not in DetectorComparison(*common, results, results, []).conclusion()
