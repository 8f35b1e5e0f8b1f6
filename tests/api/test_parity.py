"""Python does all that the commands do."""

import csv
import importlib
import inspect
import logging
import operator
import shutil
from pathlib import Path

import numpy as np
import pytest
from classes import write_class_folders
from helpers import write_video
from PIL import Image

import yolojax
from yolojax.cli.main import VERBS
from yolojax.dataset.synthetic import write_dataset
from yolojax.media.video import Video

FUNCTIONS = {
    **{
        verb: [verb]
        for verb in ("init", "check", "train", "compare", "sweep", "export", "backbone")
    },
    "eval": ["evaluate"],
    "review": ["review"],
    "detect": ["load", "Model.detect", "Model.track"],
}
COMMANDS_ONLY = {"doctor", "bench", "demo", "anchors", "partial", "detector", "classifier"}
# Joining other hosts takes over the process. `eval --map` is idle, and `inputs` is `images`.
NOT_KEYWORDS = {
    "train": {"coordinator", "num_processes", "process_id"},
    "eval": {"map"},
    "detect": {"inputs", "track"},
}


@pytest.mark.parametrize("verb", sorted(VERBS.keys() - COMMANDS_ONLY))
def test_every_flag_is_a_keyword(verb):
    parser = importlib.import_module(f"yolojax.cli.{verb}").build_parser()
    flags = {action.dest for action in parser._actions} - {"help", *NOT_KEYWORDS.get(verb, ())}
    functions = (operator.attrgetter(name)(yolojax) for name in FUNCTIONS[verb])
    assert flags <= {name for each in functions for name in inspect.signature(each).parameters}


def test_the_second_round_from_python_alone(project):
    short = {"net.max_batches": 4}
    made = yolojax.init("obj.data", "pets", cfg="net.cfg", overrides=short)
    first = yolojax.train(**made.arguments)
    assert (made.weights, made.backup) == (None, first.weights.parent)

    score = yolojax.evaluate(split="train", review="labels.csv", report="report.html", coco=True)
    assert "suspicion" in next(csv.reader(Path("labels.csv").read_text("utf-8-sig").splitlines()))
    assert score.coco.ap50 is not None and "Labels to check" in Path("report.html").read_text()
    assert all(word in str(each) for word in ("mAP", "triangle") for each in (score, first))

    write_dataset(Path("drawn"), train=3, valid=0)
    Path("more").mkdir()
    for number, photo in enumerate(sorted(Path("drawn/obj").glob("*.png"))):
        Image.open(photo).rotate(90).save(f"more/new_{number}.png")
    yolojax.load(first.cfg, first.weights).detect("more", thresh=0.001, save_labels=True)
    assert len(list(Path("more").glob("new_*.txt"))) == 3

    grown = yolojax.init("more", "pets", add=True, overrides=short)
    assert (grown.weights, grown.backup.name) == (str(first.weights), "round-2")
    assert all(each.severity == "warning" for each in yolojax.check(grown.cfg, grown.data))
    second = yolojax.train(**grown.arguments)
    comparison = yolojax.compare(first.weights, second.weights, report="compare.html")
    assert comparison.overall.second == pytest.approx(yolojax.evaluate().map)
    assert "B - A" in str(comparison) and Path("compare.html").exists()


def test_a_sweep_takes_its_grid_as_values(project):
    grid = {"yolo.anchors": [[6, 6, 10, 10], [4, 4, 12, 12]]}
    swept = yolojax.sweep("net.cfg", "obj.data", "out", grid=grid, metric="val_loss")
    anchors = [row["setting"]["yolo.anchors"] for row in swept.ranking]
    assert sorted(anchors) == ["4,4,12,12", "6,6,10,10"]
    assert f"anchors={anchors[0]}" in swept.cfg.read_text()


def test_a_backbone_is_one_that_the_detector_takes(project):
    write_class_folders("pets", 5)
    short = {"net.max_batches": 2, "net.batch": 4}
    path = yolojax.backbone("pets", "net.cfg", "trunk", layers=2, overrides=short)
    loaded = yolojax.load("net.cfg", path, partial=True).variables.params["0.kernel"]
    assert not np.array_equal(loaded, yolojax.load("net.cfg").variables.params["0.kernel"])


def test_detections_count_and_filter(fixed):
    model = yolojax.load("net.cfg", "fixed.weights", names=["a", "b", "c"])
    found = model.detect("obj/valid_0000.png")
    assert (len(found), set(found.names)) == (64, {"b"})
    assert not model.detect("obj/valid_0000.png", thresh=0.9)
    left = found[found.boxes[:, 0] < 0.5]
    assert (len(left), len(found[:5]), len(found[-1]), len(list(found))) == (32, 5, 1, 64)
    assert left.path == found.path and left.plot().size == found.size[::-1]


def test_a_video_is_read_as_its_results_are_asked_for(fixed, monkeypatch):
    write_video("clip.mp4", 25)
    read, frames = [], Video.frames
    monkeypatch.setattr(Video, "frames", lambda self: (read.append(1) or x for x in frames(self)))
    results = yolojax.load("net.cfg", "fixed.weights").detect("clip.mp4")
    assert not read
    assert [(each.frame, len(each)) for each in results] == [(n, 64) for n in range(1, 26)]


@pytest.mark.parametrize(
    "wrong",
    [
        {"cfg": None},
        {"cfg": ""},
        {"data": 3},
        {"seed": 1.5},
        {"map_every": "often"},
        {"max_bad": 101},
        {"overrides": ["net.batch=2"]},
        {"precision": "half"},
        {"recipe": "fast"},
        {"serve": "nowhere"},
        {"device": 1.0},
    ],
    ids=str,
)
def test_a_wrong_argument_is_an_input_error(wrong, project):
    with pytest.raises(yolojax.InputError, match=next(iter(wrong))):
        yolojax.train(**{"cfg": "net.cfg", "data": "obj.data"} | wrong)


def test_images_that_are_left_out_are_a_warning(project, caplog):
    Path("voc").mkdir()
    for name in "abc":
        shutil.copy("obj/train_0000.png", f"voc/{name}.png")
    box = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>30</xmax><ymax>30</ymax></bndbox>"
    for name in "ab":
        text = f"<annotation><object><name>cat</name>{box}</object></annotation>"
        Path(f"voc/{name}.xml").write_text(text)
    with caplog.at_level(logging.WARNING):
        yolojax.init("voc", "out", cfg="net.cfg", names=["dog", "cat"])
    assert "1 images have no annotation" in caplog.text
