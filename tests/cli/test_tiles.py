"""`--tile` from `init` to `export`."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import ROOT, TRAIN, check, edit, refuse, sets, succeed
from PIL import Image
from squares import write_squares

import yolojax
from yolojax.cfg.build import read_cfg
from yolojax.display.draw import draw_boxes
from yolojax.inference import feeds
from yolojax.media import images
from yolojax.media.windows import Window

pytestmark = pytest.mark.usefixtures("project")
FILES = "--cfg", "net.cfg", "--weights", "fixed.weights"


def detections(*words):
    succeed("detect", *words, "--thresh", 0.1, "--no-draw", "--json", "found.json")
    return [frame["objects"] for frame in json.loads(Path("found.json").read_text())]


@pytest.mark.parametrize("letter_box", [0, 1])
def test_a_picture_no_larger_than_a_tile_gives_the_untiled_result(letter_box):
    succeed(*TRAIN)
    Image.open("obj/valid_0000.png").resize((90, 50)).save("small.png")
    words = "small.png", *sets(f"net.letter_box={letter_box}")
    assert (plain := detections(*words)) != [[]]
    assert detections(*words, "--tile", "90x64") == plain != detections(*words, "--tile", 64)


def test_boxes_lie_where_their_tiles_are(fixed):
    """Each tile of 64 pixels finds a square of 6 in the middle of each of its cells of 8."""
    model, picture = yolojax.load("net.cfg", "fixed.weights"), np.zeros((112, 160, 3), np.uint8)
    found = model.detect(picture, tile=(64, 64), tile_overlap=16)
    expected = [[8 * x + 4, 8 * y + 4, 6, 6] for x in range(20) for y in range(14)]
    assert sorted((found.boxes * (160, 112, 160, 112)).round(3).tolist()) == expected
    assert found.scores == pytest.approx(0.8)
    loaded = yolojax.load("net.cfg", "fixed.weights", tile="64", tile_overlap=0.25)
    np.testing.assert_array_equal(loaded.detect(picture).boxes, found.boxes)
    assert len(loaded.detect(picture, tile="off").boxes) == 64


def test_only_a_few_tiles_and_pictures_are_held_at_a_time(fixed, monkeypatch):
    events, cut, read = [], Window.cut, feeds.HostFeed._read
    monkeypatch.setattr(feeds, "_MOST_BYTES_AHEAD", 1000)
    monkeypatch.setattr(Window, "cut", lambda *a: events.append("cut") or cut(*a))
    monkeypatch.setattr(feeds.HostFeed, "_read", lambda *a: events.append("read") or read(*a))
    monkeypatch.setattr(feeds, "filled", lambda *a, f=feeds.filled: events.append("run") or f(*a))
    yolojax.load("net.cfg", "fixed.weights", tile=32).detect(
        [np.zeros((200, 200, 3), np.uint8)] * 2
    )
    assert events.count("cut") == 2 * (8 * 8 + 1)
    assert events.index("run") < 20 and events.index("read", 1) > 50


def test_a_large_image_is_read_strip_by_strip_to_the_same_pixels(monkeypatch):
    whole = images.read_image("obj/valid_0000.png")
    monkeypatch.setattr(images, "_STRIP_PIXELS", 7 * whole.shape[1])
    np.testing.assert_array_equal(images.read_image("obj/valid_0000.png"), whole)


def test_check_counts_small_and_crowded_boxes_and_its_flag_mends_them():
    write_squares("train", 2, size=(1000, 1000), side=40)
    # 40 of 1000 pixels are 1.3 of 32, and 400 boxes lie in 64 cells.
    found = check().says("800 of 800 boxes are under 8 pixels", "32x32, and 800 share a slot")
    flag = re.search(r"--tile (\d+x\d+)", found.text)
    assert "under 8 pixels" not in check(*flag[0].split()).text
    assert f"Took tile={flag[1]}" in check("--tile", "auto").text


def test_two_lists_of_small_boxes_get_one_flag():
    write_squares("train", 2, size=(1000, 1000), side=40)
    write_squares("valid", 2, size=(1000, 1000), side=20)
    assert len(re.findall(r"--tile \d+x\d+", check().says("also at valid.txt").text)) == 1


def test_a_box_under_one_pixel_is_measured_in_its_tile():
    write_squares("train", 2, size=(1000, 500), step=250)
    assert check().says("a box under one pixel", "--tile auto").train["boxes"] == 0
    assert check("--tile", 100).train["boxes"] == check("--tile", "auto").train["boxes"] == 16


def test_init_fits_the_anchors_max_and_the_length_to_the_tiles():
    write_squares("train", 1, size=(4000, 4000), side=20, step=40)
    Path("photos").mkdir()
    for name in ("obj/train-0.png", "obj/train-0.txt"):
        shutil.copy(name, "photos")
    shutil.copy("obj.names", "photos/classes.txt")
    with open("photos/train-0.txt", "a") as file:
        file.write("0 .5 .5 .01 .01\n")
    words = "init", "photos", "--cfg", "net.cfg", "--valid-percent", 0
    assert (
        "pass --tile"
        in succeed(*words, "--out", "plain", *sets("net.width=416", "net.height=416")).err
    )
    succeed(*words, "--out", "fine", "--tile", 40)
    succeed(*words, "--out", "coarse", "--tile", 320, "--tile-overlap", 0.1)
    fine, coarse = (read_cfg(f"{name}/net.cfg").network for name in ("fine", "coarse"))
    assert (fine.schedule.max_batches, coarse.schedule.max_batches) == (100 * 100, 6000)
    assert fine.hyper.heads[0].anchors == (16, 16, 32, 32) and fine.sampling.max == 200
    assert coarse.hyper.heads[0].anchors == (2, 2, 4, 4)
    assert 4 * 64 <= coarse.sampling.max <= 4 * 82  # a window reaches into four tiles
    assert (coarse.tiling.size, coarse.tiling.tile_overlap) == ((320, 320), 0.1)


def test_later_commands_need_no_flag():
    write_squares("train", 2, size=(200, 100), side=24)
    write_squares("valid", 2, size=(200, 100), side=24)
    tile = re.search(r"Took tile=(\d+)x(\d+)", succeed(*TRAIN, "--tile", "auto").err)
    picture, named = (
        "obj/valid-0.png",
        ("--cfg", "net.cfg", "--weights", "backup/net_final.weights"),
    )
    asked = detections(picture, *named, "--data", "obj.data", "--tile", f"{tile[1]}x{tile[2]}")
    assert detections(picture) == detections(picture, *named) == asked
    assert detections(picture, "--tile", "off") != asked
    assert "by the same factor" in succeed("export", *sets("net.width=64")).err
    edit("net.cfg", "batch=4", "tile=99")
    assert detections(picture, *named) == asked
    succeed("eval", "--coco", "--report", "report.html", "--review", "list.csv")
    assert Path("report.html").read_text().count('class="crops"') == 2
    succeed("export", "--out", "model.onnx")
    metadata = {each.key: json.loads(each.value) for each in onnx.load("model.onnx").metadata_props}
    assert (metadata["tile"], metadata["tile_overlap"]) == ([int(tile[1]), int(tile[2])], 0.2)


def test_the_manuals_script_cuts_the_same_tiles(fixed, monkeypatch, capsys):
    Image.new("RGB", (160, 112)).save("photo.png")
    succeed("export", *FILES, "--tile", 64, "--tile-overlap", 16)
    script = re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text("utf-8"), re.S)
    monkeypatch.setattr("sys.argv", ["infer.py", "fixed.onnx", "photo.png"])
    exec(script[1], {})
    boxes = [list(map(int, line.split()[2:])) for line in capsys.readouterr().out.splitlines()]
    assert sorted(boxes) == [[8 * x + 1, 8 * y + 1, 6, 6] for x in range(20) for y in range(14)]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--tile", "640,480"), "is not a size; write WIDTHxHEIGHT"),
        (("--tile", "2x2"), "sides in pixels, from 16"),
        (("--tile", "64", "--tile-overlap", "64"), "is over 75% of a tile's side"),
        (("--tile-overlap", "0.9"), "is over 75% of a tile's side"),
    ],
)
def test_a_bad_tile_is_refused(flags, cause):
    assert cause in refuse(*TRAIN, *flags)


def test_a_bad_tile_in_a_cfg_is_refused_with_its_line():
    edit("net.cfg", "batch=4", "tile=big")
    check().refuses("net.cfg:2: error: 'tile=big' is not a size")


def test_hundreds_of_small_boxes_leave_the_picture_visible():
    centres = (np.array(list(np.ndindex(25, 20))) + 0.5) / (25, 20)
    boxes, blank = np.hstack([centres, np.full((500, 2), 0.02)]), np.zeros((900, 1200, 3), np.uint8)
    drawn = np.asarray(draw_boxes(blank, boxes, [0] * 500, ["platelet"], [0.9] * 500))
    assert drawn.any(2).mean() < 0.06  # the outlines alone take 500 × 84 pixels, or 3.9%
    assert drawn[:30, :100].any(2).mean() > 0.4  # the key
