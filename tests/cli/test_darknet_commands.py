"""`yolojax detector ...`, `partial` and the positional `detect`."""

import json
import re
import shutil
from pathlib import Path

import cv2
import pytest
from helpers import edit, launch, refuse, run, succeed, write_video

from yolojax.formats import coco
from yolojax.inference.result_files import safe_names

FILES = ("obj.data", "net.cfg", "fixed.weights")


@pytest.fixture
def published(shared, tmp_path, monkeypatch):
    (tmp_path / "obj").symlink_to(shared / "data/coco64/obj")
    for name in ("obj.data", "obj.names", "valid.txt"):
        shutil.copyfile(shared / "data/coco64" / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    return shared / "models/yolo-fastest-1.1.cfg", shared / "models/yolo-fastest-1.1.weights"


@pytest.mark.usefixtures("optimised")
@pytest.mark.long
def test_detections_are_darknets(shared, published):
    darknet = json.loads((shared / "reference/map/detector-test-first8.json").read_text())
    paths = "".join(frame["filename"] + "\r\n" for frame in darknet)

    process = launch(
        "detector",
        "test",
        "obj.data",
        *published,
        "-dont_show",
        "-ext_output",
        "-out",
        "result.json",
        stdin=-1,
    )
    out, err = process.communicate(paths)

    assert process.returncode == 0, err
    assert (
        len(re.findall(r"^obj/\d+\.jpg: Predicted in [\d.]+ milli-seconds\.$", out, re.MULTILINE))
        == 8
    )
    assert re.search(
        r"^tvmonitor: 97%\t\(left_x:   10   top_y:  164   width:  148   height:  107\)$",
        out,
        re.MULTILINE,
    )
    assert Path("predictions.jpg").exists()
    for ours, theirs in zip(json.loads(Path("result.json").read_text()), darknet, strict=True):
        assert (ours["frame_id"], ours["filename"]) == (theirs["frame_id"], theirs["filename"])
        ordered = (
            sorted(
                f["objects"], key=lambda o: (o["class_id"], o["relative_coordinates"]["center_x"])
            )
            for f in (ours, theirs)
        )
        for mine, reference in zip(*ordered, strict=True):
            assert mine["name"] == reference["name"]
            assert mine["confidence"] == pytest.approx(reference["confidence"], abs=2e-3)
            assert mine["relative_coordinates"] == pytest.approx(
                reference["relative_coordinates"], abs=2e-3
            )


@pytest.mark.parametrize("setting", range(5))
@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_map_is_darknets(setting, shared, published):
    darknet = json.loads((shared / "reference/map/coco64.json").read_text())[setting]
    Path("m.cfg").write_text(
        published[0].read_text().replace("[net]", f"[net]\nletter_box={darknet['letter_box']}")
    )
    out = succeed(
        "detector", "map", "obj.data", "m.cfg", published[1], *darknet["flags"].split()
    ).out
    assert float(re.search(r"\(mAP@[\d.]+\) = ([\d.]+)", out)[1]) == pytest.approx(
        darknet["map"], abs=0.002
    )


def test_partial_reproduces_the_published_backbone(shared, published):
    succeed("partial", *published, "cut.109", 109)
    assert (
        Path("cut.109").read_bytes() == (shared / "models/yolo-fastest-1.1.conv.109").read_bytes()
    )
    assert "no weights that fit layer 115" in refuse(
        "partial", published[0], "cut.109", "more", 120
    )


@pytest.mark.long
def test_positional_detect_knows_cocos_names(published):
    assert "tvmonitor: 97%\n" in succeed("detect", *published, "obj/000000000139.jpg").out
    assert list(coco.NAMES) == Path("obj.names").read_text().splitlines()


def test_train_names_its_files_up_to_the_first_dot(project):
    Path("net.cfg").rename("net.v2.cfg")
    result = succeed(
        "detector", "-map", "train", "obj.data", "net.v2.cfg", "-dont_show", "-mjpeg_port", 8090
    )
    assert "mean average precision" in result.out
    assert all(
        map(Path.exists, map(Path, ("backup/net_final.weights", "chart.png", "chart_net.png")))
    )
    assert "-clear" in refuse(
        "detector", "train", "obj.data", "net.v2.cfg", "backup/net_final.weights"
    )
    succeed("detector", "train", "obj.data", "net.v2.cfg", "backup/net_final.weights", "-clear")


def test_usage_errors(project):
    assert "did you mean -dont_show?" in refuse(
        "detector", "train", "obj.data", "net.cfg", "-dont_shwo"
    )
    assert "did you mean train?" in refuse("detector", "trian")
    assert "DATA CFG WEIGHTS" in refuse("detector", "map", "obj.data", "net.cfg")
    assert "-width and -height" in refuse("detector", "calc_anchors", "obj.data")
    assert "such as 0,1" in refuse("detector", "train", "obj.data", "net.cfg", "-gpus", "all")


def test_json_is_escaped_and_labels_are_kept_before_being_replaced(fixed):
    edit("obj.names", "square", 'a "b" \\ <c>')
    before = Path("obj/valid_0000.txt").read_text()
    succeed("detector", "test", *FILES, "obj/valid_0000.png", "-out", "r.json", "-save_labels")
    assert {each["name"] for each in json.loads(Path("r.json").read_text())[0]["objects"]} == {
        'a "b" \\ <c>'
    }
    assert Path("obj/valid_0000.txt").read_text().startswith("1 0.0625 0.0625 0.0938 0.0938\n")
    assert Path("obj/valid_0000.txt.bak").read_text() == before
    Path("obj/valid_0000.txt").write_text("corrected")
    succeed("detector", "test", *FILES, "obj/valid_0000.png", "-save_labels")
    assert Path("obj/valid_0000.txt.bak1").read_text() == "corrected"
    assert run("detector", "test", *FILES, "absent.jpg").code == 1


def test_valid_writes_the_voc_and_coco_forms(fixed):
    succeed("detector", "valid", *FILES)
    rows = Path("results/comp4_det_test_square.txt").read_text().splitlines()
    assert len(rows) == 6 * 64
    assert rows[0] == "valid_0000 0.800000 3.000000 3.000000 15.000000 15.000000"
    assert Path("results/comp4_det_test_circle.txt").read_text() == ""

    edit("obj.data", "backup =", "eval = coco\nresults = out\nbackup =")
    succeed("detector", "valid", *FILES, "-out", "mine")
    records = json.loads(Path("out/mine.json").read_text())
    assert records[64] == {"image_id": 1, "category_id": 2, "bbox": [2, 2, 12, 12], "score": 0.8}


def test_a_class_name_cannot_leave_the_results_folder():
    assert safe_names(["../a", "B", "b"]) == [".._a", "B_1", "b_2"]


def test_demo_draws_a_video_and_opens_no_window(fixed):
    write_video("in.mp4", frames=3)
    out = succeed(
        "detector", "demo", *FILES, "in.mp4", "-out_filename", "out.avi", "-ext_output"
    ).out
    assert out.count("Objects:") == 3
    assert out.count("square: 80%\t(left_x:    1   top_y:    1   width:    6   height:    6)") == 3
    assert cv2.VideoCapture("out.avi").get(cv2.CAP_PROP_FRAME_COUNT) == 3
    assert "overwrite" in refuse("detector", "demo", *FILES, "in.mp4", "-out_filename", "in.mp4")
    assert "no such file" in refuse("detector", "demo", *FILES, "absent.mp4")


def test_calc_anchors_writes_darknets_files(project):
    for number in range(24):
        Path(f"obj/train_{number:04d}.txt").write_text("0 .5 .5 .5 .25\n2 .5 .5 .1 .2\n")
    out = succeed(
        "detector", "calc_anchors", "obj.data", "-num_of_clusters", 2, "-width", 400, "-height", 200
    ).out
    assert " avg IoU = 100.00 % " in out
    assert Path("anchors.txt").read_text() == " 40, 40, 200, 50"
    assert Path("counters_per_class.txt").read_text() == "counters_per_class = 24, 0, 24"
    assert "anchors =  40, 40, 200, 50" in out.splitlines()
