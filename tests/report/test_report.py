"""`eval --report`: its numbers by arithmetic, and its page in a browser."""

import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import refuse, succeed
from phones import check_on_a_phone
from PIL import Image
from scenes import A, B, C, scored

from yolojax.dataset.dataset import Dataset
from yolojax.display.listener import Listener
from yolojax.metrics.accumulator import APAccumulator
from yolojax.metrics.darknet_map import MapSettings
from yolojax.report import writing as report
from yolojax.report.mistakes import MISS, MOST_MARKS, NOTHING, judge
from yolojax.report.pictures import left_out
from yolojax.report.review import Reviewer

pytest_plugins = ["browser"]

EVAL = ("eval", "--cfg", "net.cfg", "--data", "obj.data", "--weights", "fixed.weights")
NAMES = ["\"'&amp; <!--", "</script><img src=x onerror=alert(1)>", "<script>"]


def review_of(images, classes):
    reviewer, ledger = Reviewer(classes, MapSettings()), APAccumulator(classes, MapSettings())
    for image in images:
        reviewer.observe(image)
        ledger.add(image.matches, image.truths)
    return reviewer.review(ledger.score()[0])


def test_curves_confusions_and_the_worst_images():
    review = review_of(
        [
            scored(0, [(0, A)], [(0, A, 0.9)]),
            scored(1, [(0, A), (0, B)], [(0, A, 0.8), (0, A, 0.5), (0, B, 0.2)]),
            scored(2, [(1, A), (0, C)], [(0, A, 0.4), (2, A, 0.3)]),
        ],
        classes=4,
    )

    assert review.confusion == {
        (0, 0): 2,
        (0, NOTHING): 2,  # B is found below the threshold, and C not at all
        (NOTHING, 0): 1,  # the second box on A
        (1, 0): 1,  # the stronger of the two wrong classes
        (NOTHING, 2): 1,
    }
    assert list(review.classes) == [0, 1, 2]
    assert [(v.number, *v.mistakes()) for v in review.overall.worst] == [(2, 2, 2), (1, 1, 1)]
    assert [(v.number, *v.mistakes(1)) for v in review.classes[1].worst] == [(2, 1, 0)]
    # Class 0 has four truths, and its detections are hit, hit, miss, miss, hit.
    assert review.classes[0].precision[[0, 50, 51, 75, 76]].tolist() == [1, 1, 0.6, 0.6, 0]
    assert review.overall.precision.mean() == pytest.approx(review.overall.ap, abs=0.002)
    # From 0.50 to 0.79 two hits pass and nothing else; below 0.20, three hits and two false alarms.
    assert review.overall.best() == (0.65, 2 * 2 / (2 + 5))
    assert review.overall.tallies()[24] == review.overall.tally
    assert review.classes[1].best() is None


def test_a_crowd_keeps_its_counts_and_its_rare_mistake():
    image = scored(0, [(1, C)], [(0, A, 0.9)] * 500 + [(2, (0.5, 0.5, np.inf, 1), 0.5)])
    verdict = judge(image, MapSettings())
    assert verdict.mistakes() == (1, 501)
    assert len(verdict.marks) == MOST_MARKS
    assert "Only 100 of 502 boxes" in left_out(verdict)
    assert verdict.marks["label"][verdict.marks["kind"] == MISS].tolist() == [1]


@pytest.fixture
def labelled(fixed):
    """Of each image's 64 detections of class 1, these labels make one a hit and one a confusion."""
    Path("obj.names").write_text("\n".join(NAMES))
    cell = "0.0625 0.0625 0.09375 0.09375"
    labels = {
        "hit.png": f"1 {cell}\n",
        "<b>\"&'.png": f"2 {cell}\n2 .5 .5 .6 .6\n",
        os.fsdecode(b"caf\xe9.png"): "0 .5 .5 .6 .6\n",
    }
    for name, text in labels.items():
        Image.new("RGB", (64, 48), "navy").save(Path("obj", name))
        Path("obj", name).with_suffix(".txt").write_text(text)
    Path("valid.txt").write_bytes(b"".join(os.fsencode(f"obj/{name}\n") for name in labels))


def visible(tab, selector):
    return tab.locator(f"{selector} >> visible=true").all_text_contents()


def shown_figures(tab):
    return dict(zip(visible(tab, "dt"), visible(tab, "dd"), strict=True))


def test_the_page_shows_names_as_text_and_filters_by_class(labelled, tab):
    succeed(*EVAL, "--coco", "--report", "out/report.html", "--json", "score.json")
    tab.goto(address := Path("out/report.html").resolve().as_uri())

    figures, score = shown_figures(tab), json.loads(Path("score.json").read_text())
    assert figures["Darknet mAP@0.50"] == f"{score['map']:.4f}"
    assert figures["COCO AP50"] == f"{score['coco']['ap50']:.4f}"
    assert (figures["Misses at 0.25"], figures["False alarms at 0.25"]) == ("3", "191")
    assert tab.locator("option").all_text_contents() == ["All classes", *NAMES]
    assert visible(tab, "#classes button") == [NAMES[0], NAMES[2], NAMES[1]]
    assert visible(tab, ".matrix tbody th") == [*NAMES, "nothing"]
    matrix = [int(cell or 0) for cell in visible(tab, ".matrix td")]
    assert matrix == [0, 0, 0, 1, 0, 1, 0, 0, 0, 1, 0, 1, 0, 190, 0, 0]
    assert visible(tab, "#gallery b") == ["<b>\"&'.png", "caf\ufffd.png", "hit.png"]
    assert len(visible(tab, "#gallery .alarm")) == 191
    assert len(visible(tab, ".chart")) == 2

    tab.select_option("#class", label="<script>")
    assert shown_figures(tab).items() >= {("Misses at 0.25", "2"), ("False alarms at 0.25", "0")}
    assert visible(tab, "#gallery figcaption span") == ["2 misses, 0 false alarms"]
    assert visible(tab, "#gallery .miss") == ["<script>"] * 2
    assert visible(tab, "#gallery .alarm") == [
        f"{NAMES[1][:23]}… 0.80"
    ]  # the confusion's other half
    assert sorted(visible(tab, ".shares span")) == [NAMES[1], "nothing (missed)"]
    assert visible(tab, ".legend")[0] == "<script> 0.000"
    # The large miss is the middle 60% of the picture.
    photo, box = (tab.locator(f"#gallery {s}").last.bounding_box() for s in ("image", ".miss rect"))
    assert box["x"] - photo["x"] == pytest.approx(0.2 * photo["width"], abs=5)
    assert box["y"] - photo["y"] == pytest.approx(0.2 * photo["height"], abs=5)

    tab.get_by_role("button", name=NAMES[0]).click()
    assert (tab.input_value("#class"), visible(tab, "#gallery b")) == ("0", ["caf\ufffd.png"])
    assert (tab.locator("script").count(), tab.locator("img").count()) == (1, 0)
    assert [url for url in tab.requested if not url.startswith("data:")] == [address]


def test_any_threshold_is_read_off_and_the_table_sorts_and_a_phone_shows_it_all(labelled, tab):
    Path("obj", os.fsdecode(b"caf\xe9.txt")).write_text("")
    succeed(*EVAL, "--report", "report.html", "--points", 11)
    tab.goto(Path("report.html").resolve().as_uri())

    figures = shown_figures(tab)  # one of 192 detections is on one of three boxes
    assert (figures["Precision at best"], figures["Recall at best"]) == ("0.005", "0.333")
    tab.fill("#thresh", "0.79")
    assert "recall 0.333, F1 0.010; 2 misses, 191 false alarms" in tab.inner_text("#reading")
    tab.fill("#thresh", "0.81")
    assert "3 misses, 0 false alarms" in tab.inner_text("#reading")
    assert visible(tab, "#with-boxes button") == [NAMES[2], NAMES[1]]
    tab.click("#with-boxes th >> text=AP")
    assert visible(tab, "#with-boxes button") == [NAMES[1], NAMES[2]]
    assert f"Never detected either: {NAMES[0]}." in visible(tab, "#classes p")
    assert "11 recalls (--points)" in tab.inner_text("main")
    assert visible(tab, "#gallery .path")[-1].endswith("obj/hit.png")
    check_on_a_phone(tab)


def test_a_page_with_no_boxes_and_no_detections(fixed, tab):
    for path in Path("obj").glob("valid_*.txt"):
        path.write_text("")
    succeed(*EVAL, "--coco", "--thresh", 0.9, "--report", "report.html")
    tab.goto(Path("report.html").resolve().as_uri())
    assert shown_figures(tab)["Best threshold"] == "none"
    assert "No mistakes." in visible(tab, "p")


def test_only_a_web_page_is_replaced_and_a_refusal_comes_first(fixed):
    before = Path("fixed.weights").read_bytes()
    assert refuse(*EVAL, "--report", "fixed.weights") == (
        "fixed.weights: error: the file exists and is not a web page that we wrote;"
        " choose another name\n"
    )
    assert Path("fixed.weights").read_bytes() == before
    assert "this is a folder" in refuse(*EVAL, "--report", "obj")
    assert "the same file" in refuse(*EVAL, "--report", "out", "--json", "./out")
    for thresh in ("0.3", "0.4"):
        succeed(*EVAL, "--report", "report.html", "--thresh", thresh)
        assert f"F1 at {thresh}<" in Path("report.html").read_text("utf-8")


def crowded_set(count):
    """80 classes, with 7 truths and 12 detections in each image, on 7 places."""
    random = np.random.default_rng(0)
    for number in range(count):
        boxes, labels = random.uniform(0.1, 0.6, (7, 4)), random.integers(80, size=7)
        guesses = np.append(labels[:5], random.integers(80, size=7))
        found = zip(
            guesses, np.resize(boxes, (12, 4)), np.sort(random.random(12))[::-1], strict=True
        )
        yield scored(number, zip(labels, boxes, strict=True), found)


def write_large_report(count):
    """Every picture is of noise, which compresses worse than a photo. The first has vanished."""
    noise = np.random.default_rng(0).integers(256, size=(384, 384, 3), dtype=np.uint8)
    Image.fromarray(noise).save("noise.bmp")
    review, valid = (
        review_of(list(crowded_set(count)), 80),
        Dataset("list", True, ["noise.bmp"] * count),
    )
    valid.images[review.overall.worst[0].number] = "vanished.jpg"
    model = SimpleNamespace(names=[f"class {i}" for i in range(80)], weights="w", runner="net.cfg")
    listener, warnings = Listener(), []
    listener.warn = warnings.append
    report.write_report(Path("report.html"), model, valid, review, None, [], listener)
    assert [str(warning.where) for warning in warnings] == ["vanished.jpg"]
    return review, Path("report.html").read_text("utf-8")


def test_many_classes_share_the_matrix_and_the_room_for_pictures(tmp_path, monkeypatch, tab):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "PICTURE_BYTES", 300_000)
    review, page = write_large_report(200)
    assert 300_000 < len(page) < 1_000_000
    assert "their pictures were left out" in page
    cells = re.findall(r'<td class="\w+" style="--depth[^>]*>(\d+)', page)
    total = review.overall.tally
    assert sum(map(int, cells)) == review.confusion.total() >= total.tp + total.fp
    assert page.partition('class="matrix"')[2].partition("</table>")[0].count("<tr>") == 1 + 20 + 2
    tab.goto(Path("report.html").resolve().as_uri())
    check_on_a_phone(tab)


@pytest.mark.slow
def test_the_page_of_5000_images_is_small(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(write_large_report(5000)[1].encode()) < 4_500_000
