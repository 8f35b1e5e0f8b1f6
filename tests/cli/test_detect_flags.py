"""What `detect` reports, crops and draws."""

import json
import shutil
from pathlib import Path

import numpy as np
from helpers import CFG, refuse, succeed, write_video
from PIL import Image

from yolojax.project.latest_run import LatestRun, write_latest_run

FILES = "--cfg", "net.cfg", "--weights", "fixed.weights", "--names", "obj.names"
PHOTO = "obj/valid_0000.png"


def test_classes_are_chosen_by_name_or_number(fixed):
    for classes, count in (("square", 64), ("0,1", 64), ("circle,2", 0)):
        assert succeed("detect", PHOTO, *FILES, "--classes", classes).out.count("square") == count
    assert "square" in refuse("detect", PHOTO, *FILES, "--classes", "sqare")


def test_crops_go_into_a_folder_for_their_class_whatever_its_name(fixed):
    Path("obj.names").write_text("a\n../../up\nc\n")
    Image.new("RGB", (256, 128), "red").save("red.png")
    succeed("detect", "red.png", *FILES, "--save-crops", "--no-draw")
    (folder,) = Path("detections/crops").iterdir()
    assert [Image.open(path).size for path in folder.iterdir()] == [(24, 12)] * 64


def test_a_frame_stride_keeps_the_frames_own_numbers(fixed):
    write_video("clip.avi", 7)
    succeed("detect", "clip.avi", *FILES, "--frame-stride", 3, "--no-draw", "--json", "out.json")
    assert [each["frame_id"] for each in json.loads(Path("out.json").read_text())] == [1, 4, 7]


def test_captions_and_wider_lines_cover_more(fixed):
    Image.new("RGB", (1600, 1600)).save("black.png")

    def covered(captions, width):
        succeed("detect", "black.png", *FILES, "--captions", captions, "--line-width", width)
        return (np.asarray(Image.open("detections/black.jpg")).max(2) > 60).sum()

    assert covered("none", 2) < covered("names", 2)
    assert covered("none", 2) < covered("none", 8) / 2


def test_another_runs_weights_keep_their_own_names(fixed):
    Path("other").mkdir()
    shutil.copy("fixed.weights", "other/net_final.weights")
    Path("other/net_effective.cfg").write_text(CFG)
    Path("other/net_classes.names").write_text("ant\nbee\nfly\n")
    write_latest_run(LatestRun("obj.data", "backup", "net"))
    weights = "--weights", "other/net_final.weights"
    assert "bee" in succeed("detect", PHOTO, *weights).out
    Path("two.names").write_text("bee\nant\n")
    assert "bee" in succeed("detect", PHOTO, *weights, "--names", "two.names").out
    wrong = "--names", "two.names", "--data", "obj.data"
    assert "class counts differ" in refuse("detect", PHOTO, *weights, *wrong)
