"""`eval --coco`, against pycocotools used in the ordinary way, and against arithmetic."""

import json
import re
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import refuse, succeed
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from yolojax.display.listener import Listener
from yolojax.metrics import accumulator, coco_map
from yolojax.metrics.coco_map import CocoScorer
from yolojax.metrics.darknet_map import ScoredImage
from yolojax.metrics.nms import ScoredBoxes

EVAL = ("eval", "--cfg", "net.cfg", "--data", "obj.data", "--weights", "fixed.weights", "--coco")


def pycocotools_on(frames):
    """From what `detect --json` wrote, the label files and the images' sizes."""
    truths, results = [], []
    for frame in frames:
        path, image = Path(frame["filename"]), {"image_id": frame["frame_id"]}
        with Image.open(path) as photo:
            scale = np.array(photo.size * 2)
        for line in path.with_suffix(".txt").read_text().splitlines():
            label, x, y, w, h = map(float, line.split())
            bbox = (np.array([x - w / 2, y - h / 2, w, h]) * scale).tolist()
            extra = {"id": len(truths) + 1, "area": bbox[2] * bbox[3], "iscrowd": 0}
            truths.append(image | {"category_id": int(label), "bbox": bbox} | extra)
        for found in frame["objects"]:
            x, y, w, h = found["relative_coordinates"].values()
            a, b, c, d = np.clip([x - w / 2, y - h / 2, x + w / 2, y + h / 2], 0, 1) * scale
            box = {"bbox": [a, b, c - a, d - b], "score": found["confidence"]}
            results.append(image | {"category_id": found["class_id"]} | box)
    return pycocotools_stats([frame["frame_id"] for frame in frames], truths, results)


def pycocotools_stats(images, truths, results):
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image} for image in images],
        "categories": [{"id": label} for label in range(80)],
        "annotations": truths,
    }
    coco.createIndex()
    evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[:6].tolist()


@pytest.mark.usefixtures("optimised")
@pytest.mark.long
def test_coco64_agrees_with_pycocotools(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(shared / "data/coco64")
    stem, score, found = (
        shared / "models/yolo-fastest-1.1",
        tmp_path / "s.json",
        tmp_path / "f.json",
    )
    files = ("--cfg", f"{stem}.cfg", "--weights", f"{stem}.weights", "--data", "obj.data")
    succeed("detect", "valid.txt", *files, "--thresh", 0.005, "--no-draw", "--json", found)
    expected = pycocotools_on(json.loads(found.read_text()))

    out = succeed("eval", "--map", "--coco", *files, "--json", score).out

    ours = json.loads(score.read_text())["coco"]
    assert list(ours) == ["ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"]
    assert list(ours.values()) == pytest.approx(expected, abs=1e-4)
    _, blank, heading, *lines = out.partition("mean average precision")[2].splitlines()
    assert (blank, "not comparable" in heading) == ("", True)
    printed = [float(re.fullmatch(r" COCO AP.* = (\S+)", line)[1]) for line in lines]
    assert printed == pytest.approx(expected, abs=2e-4)
    assert out.startswith(" detections_count")


def score_of(truths, found, difficult=(), window=None):
    """One image of 200 by 100 pixels. Rows are class x y w h, and detections are best first."""
    truths, found, difficult = (
        np.array(rows, np.float32).reshape(-1, 5) for rows in (truths, found, difficult)
    )
    scores = np.linspace(0.9, 0.1, len(found))
    detections, scorer = ScoredBoxes(found[:, 1:], found[:, 0].astype(int), scores), CocoScorer(2)
    scorer.observe(ScoredImage(0, (100, 200), detections, truths, difficult, np.empty(0), window))
    return scorer.score(Listener().track)


SMALL, MEDIUM = (0, 0.2, 0.2, 0.1, 0.2), (1, 0.7, 0.5, 0.25, 0.5)  # 20 and 50 pixels square


def test_an_iou_of_072_passes_five_of_the_ten_thresholds():
    score = score_of([SMALL, MEDIUM], [SMALL, (*MEDIUM[:4], 0.5 * 0.72)])
    assert score == pytest.approx((0.75, 1, 0.5, 1, 0.5, None))


def test_no_detections_and_no_truths():
    assert score_of([SMALL], []) == (0, 0, 0, 0, None, None)
    assert score_of([], [SMALL]) == score_of([], []) == (None,) * 6


def test_a_detection_on_a_difficult_box_or_of_no_finite_size_is_passed_over():
    stray = (0, *MEDIUM[1:])
    assert score_of([SMALL], [stray, SMALL]).ap == pytest.approx(0.5)
    assert score_of([SMALL], [stray, SMALL], difficult=[stray]).ap == pytest.approx(1)
    assert score_of([SMALL], [(0, 0.5, 0.5, np.inf, np.nan), SMALL]).ap == pytest.approx(1)


def test_a_crowded_image_scores_the_same_in_parts_and_a_tiled_one_counts_more_detections(
    monkeypatch,
):
    draws = np.random.default_rng(0)
    truths = np.c_[np.zeros(150), draws.random((150, 2)), np.full((150, 2), 0.1)]
    found = truths + [0, 1, 1, 1, 1] * draws.normal(0, 0.01, (150, 5))
    parted = score_of(truths[5:], found, truths[:5])
    monkeypatch.setattr(coco_map, "_parted", lambda *both: both)
    assert score_of(truths[5:], found, truths[:5]) == pytest.approx(parted)
    grid = [(0, (x + 0.5) / 20, (y + 0.5) / 10, 0.04, 0.08) for x, y in np.ndindex(20, 10)]
    assert score_of(grid, grid).ap == pytest.approx(51 / 101)  # 100 of the 200 count
    assert score_of(grid, grid, window=(100, 100)).ap == pytest.approx(1)


def random_image(number, detections):
    """256 pixels square, with three classes. Boxes lie on a grid of 4 pixels and there are few
    scores, so scores tie, and IoUs and areas fall exactly on their limits."""
    draws = np.random.default_rng(number)

    def drawn(count):
        sides = draws.choice([16, 32, 48, 96, 112], (count, 2))
        corners = 4 * draws.integers(2, 32, (count, 2))
        return np.c_[draws.integers(3, size=count), (corners + sides / 2) / 256, sides / 256]

    labelled = drawn(7)
    near = labelled.repeat(2, 0) + np.c_[np.zeros(14), draws.integers(-1, 2, (14, 4)) / 64]
    found = draws.permutation(np.vstack([near, drawn(detections - len(near))]))
    scores = np.sort(draws.integers(1, 9, detections) / 8)[::-1].astype(np.float32)
    results = ScoredBoxes(found[:, 1:], found[:, 0].astype(int), scores)
    return ScoredImage(number, (256, 256), results, labelled[:6], labelled[6:], np.empty(0))


@pytest.mark.parametrize("detections", [20, 400])
def test_ties_crowds_and_many_pages_agree_with_pycocotools(monkeypatch, detections):
    monkeypatch.setattr(accumulator, "ROWS_PER_PAGE", 3 * detections)
    scorer, truths, results = CocoScorer(3), [], []

    def entry(number, label, box):
        x, y, w, h = 256 * box
        bbox = [x - w / 2, y - h / 2, w, h]
        return {"image_id": number, "category_id": int(label), "bbox": bbox, "area": w * h}

    for number in range(12):
        image = random_image(number, detections)
        scorer.observe(image)
        for crowd, rows in enumerate((image.truths, image.difficult)):
            for row in rows:
                extra = {"id": len(truths) + 1, "iscrowd": crowd}
                truths.append(entry(number, row[0], row[1:]) | extra)
        for box, label, score in zip(*image.found, strict=True):
            results.append(entry(number, label, box) | {"score": score})

    expected = pycocotools_stats(range(12), truths, results)
    assert min(expected) > 0
    assert scorer.score(Listener().track) == pytest.approx(expected, abs=1e-12)


def test_memory_does_not_grow_with_the_number_of_detections(monkeypatch):
    monkeypatch.setattr(accumulator, "ROWS_PER_PAGE", 20_000)
    truth, labels = np.array([SMALL]), np.arange(2000) % 20
    boxes = np.array([SMALL[1:]] + [MEDIUM[1:]] * 1999)
    found = ScoredBoxes(boxes, labels, np.linspace(0.9, 0.1, 2000))

    def peak_bytes(images):
        scorer = CocoScorer(20)
        tracemalloc.start()
        try:
            for number in range(images):
                scorer.observe(ScoredImage(number, (100, 200), found, truth, truth[:0], None))
            assert scorer.score(Listener().track).ap == pytest.approx(1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Even a score alone would take four bytes for each further detection.
    assert peak_bytes(120) - peak_bytes(20) < 100 * len(labels)


def test_a_size_with_no_boxes_says_so(fixed):
    assert " COCO AP large     = no boxes\n" in succeed(*EVAL, "--json", "score.json").out
    assert json.loads(Path("score.json").read_text())["coco"]["ap_large"] is None


def test_a_missing_library_is_refused_before_anything_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    assert re.fullmatch(r"--coco: error: .* pip install .*\[coco\]'?\n", refuse(*EVAL))
