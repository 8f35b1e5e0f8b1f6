"""Every command on a classifier whose answers are known: the class of the brightest channel."""

import csv
import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from classes import CLASSIFIER, FILES, NAMES, NET
from helpers import CFG, TRAIN, check, edit, metrics, refuse, sets, succeed
from phones import check_on_a_phone
from PIL import Image

import yolojax
from yolojax.formats.weights import Weights, write_weights

pytest_plugins = ["browser"]

WEIGHTS = "--weights", "known.weights"
BY_COLOUR = f"{NET}[avgpool]\n[convolutional]\nfilters=3\nactivation=linear\n[softmax]\n"
# Red images are all right. Of the green, one is blue and then green, and one red and then blue.
COLOURS = [(255, 51, 0)] * 4 + [(0, 255, 51)] * 2 + [(0, 51, 255), (204, 0, 51)] + [(0, 0, 255)] * 4


def write_known(path, kernel):
    arrays = {"1.bias": np.zeros(3), "1.kernel": np.reshape(kernel, (1, 1, 3, 3))}
    write_weights(Path(path), Weights(arrays))


@pytest.fixture(autouse=True)
def known(class_project):
    Path("net.cfg").write_text(BY_COLOUR)
    write_known("known.weights", 5 * np.eye(3))
    for path, colour in zip(Path("valid.txt").read_text().split(), COLOURS, strict=True):
        Image.new("RGB", (24, 20), colour).save(path)


def test_darknets_valid_and_predict_print_its_lines():
    lines = succeed("classifier", "valid", "obj.data", "net.cfg", "known.weights").out.splitlines()
    assert lines[-6:-4] == [
        "6: top 1: 0.857143, top 2: 1.000000",
        "7: top 1: 0.750000, top 2: 0.875000",
    ]
    assert lines[-1] == "11: top 1: 0.833333, top 2: 0.916667"

    files = "obj.data", "net.cfg", "known.weights", "valid/ruby/008.png"
    size, took, *best = succeed("-i", 0, "classifier", "predict", *files).out.splitlines()
    total = math.exp(5) + math.exp(1) + 1
    assert (size, took.partition(" in ")[0]) == ("16 16", "valid/ruby/008.png: Predicted")
    assert best == [f"ruby: {math.exp(5) / total:f}", f"moss: {math.e / total:f}"]
    assert len(succeed("classifier", "predict", *files, "-t", 9).out.splitlines()) == 5


@pytest.mark.parametrize("loader", ["host", "device"])
def test_eval_gives_each_class_and_the_surest_mistakes(loader):
    outputs = "--json", "s.json", "--review", "r.csv", "--report", "r.html", "--loader", loader
    out = succeed("eval", *FILES, *WEIGHTS, *outputs).out
    assert "name = moss, top 1 = 50.00%, top 2 = 75.00%" in out
    scores = json.loads(Path("s.json").read_text())
    assert (scores["top1"], scores["topk"], scores["top"]) == (10 / 12, 11 / 12, 2)
    assert [each["precision"] for each in scores["classes"]] == [4 / 5, 1, 4 / 5]
    assert {"true": 1, "chosen": 2, "images": 1} in scores["confusion"]
    rows = csv.DictReader(Path("r.csv").read_text("utf-8-sig").splitlines())
    assert [(row["row"], row["detected"]) for row in rows] == [("7", "sky"), ("8", "ruby")]
    assert re.findall(r"Taken for (\w+)", Path("r.html").read_text()) == ["sky", "ruby"]
    assert "accuracy top3 = 1.000000" in succeed("eval", *FILES, *WEIGHTS, *outputs, "--top", 3).out


def test_detect_names_the_best_classes():
    out = succeed("detect", "valid/sky", *FILES, *WEIGHTS, "--json", "d.json", "--top", 1).out
    assert re.findall(r"^(\w+): 0\.98", out, re.MULTILINE) == ["sky"] * 4
    (found,) = json.loads(Path("d.json").read_text())[0]["objects"]
    assert found == {
        "class_id": 2,
        "name": "sky",
        "confidence": pytest.approx(1 / (1 + 2 / math.exp(5))),
    }
    assert len(list(Path("detections").glob("*.jpg"))) == 4


def test_compare_counts_the_images_that_changed():
    write_known("red.weights", np.outer(np.ones(3), [1, 0, 0]))
    out = succeed("compare", "red.weights", "known.weights", *FILES, "--json", "c.json").out
    assert "B is better: top-1 accuracy changes by +0.5000" in out
    assert len(json.loads(Path("c.json").read_text())["changed"]) == 6
    assert "No difference" in succeed("compare", "known.weights", "known.weights", *FILES).out


@pytest.mark.parametrize("verb", ["eval", "compare"])
def test_a_classifiers_page_shows_names_as_text_and_fits_a_phone(verb, tab):
    write_known("red.weights", np.outer(np.ones(3), [1, 0, 0]))
    Path("shown.names").write_text("<img src=x>\nmoss\nsky")
    edit("obj.data", "top=2", "top=2\nnames=shown.names")
    models = WEIGHTS if verb == "eval" else ("red.weights", "known.weights")
    succeed(verb, *models, *FILES, "--report", "page.html")
    tab.goto(Path("page.html").resolve().as_uri())
    assert "<img src=x>" in tab.inner_text("body")
    assert len(tab.requested) == 1
    check_on_a_phone(tab)


def test_python_scores_and_classifies():
    score = yolojax.evaluate("net.cfg", "obj.data", "known.weights", top=1)
    assert isinstance(score, yolojax.Accuracy) and score.top1 == score.topk == 10 / 12
    model = yolojax.load("net.cfg", "known.weights", names="labels.txt")
    blue = np.full((9, 30, 3), (0, 0, 255), np.uint8)
    expected = np.exp([0, 0, 5]) / (2 + math.exp(5))
    np.testing.assert_allclose(model.classify(blue), expected, 1e-5)
    np.testing.assert_allclose(
        model.classify([blue, blue[..., ::-1]]), [expected, expected[::-1]], 1e-5
    )
    assert model.detect(blue).labels.tolist() == [2]


def test_weights_keep_their_classes_when_the_list_changes():
    shutil.copy("labels.txt", "learned.txt")
    Path("labels.txt").write_text("\n".join([*NAMES[::-1], "sand"]))
    edit("obj.data", "classes=3", "classes=4")
    flags = *FILES, *WEIGHTS, "--weights-names", "learned.txt"
    assert "accuracy top1 = 0.833333" in succeed("eval", *flags).out
    short = sets("net.max_batches=1", "net.learning_rate=1e-9")
    assert "sand will start fresh" in succeed("train", *flags, "--adapt", "--map", *short).err
    assert metrics()[-1]["top1"] == 10 / 12


def test_a_sweep_ranks_by_accuracy_and_a_bare_eval_follows_a_run():
    Path("net.cfg").write_text(CLASSIFIER)
    grid = "--out", "sweep", "--grid", "net.learning_rate=1e-9,0.02"
    out = succeed("sweep", *FILES, *grid).out
    assert "top-1 accuracy" in out and "Best: net.learning_rate=0.02" in out
    rows = list(csv.DictReader(Path("sweep/results.csv").read_text("utf-8-sig").splitlines()))
    assert (rows[0]["metric"], float(rows[0]["top1"])) == ("top1", 10 / 12)
    succeed(*TRAIN, "--topk")
    assert "Best top-1 accuracy" in next(Path("backup").glob("*.html")).read_text()
    assert "accuracy top1 = 0.833333" in succeed("eval").out


def test_imagenets_lists_are_longer_than_its_classes_and_have_other_names():
    Path("labels.txt").write_text("\n".join([*NAMES, "more"]))
    Path("short.txt").write_text("red\ngreen\nblue\nother")
    edit("obj.data", "top=2", "names=short.txt")
    check().says("only the first 3 of 4 names are classes")
    assert "name = green, top 1 = 50.00%" in succeed("eval", *FILES, *WEIGHTS).out


def test_a_list_may_be_a_folder_of_classes():
    edit("obj.data", "train.txt", "train")
    assert check().train["images"] == 24


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("net.cfg", "filters=3", "filters=4", "4 in net.cfg:15; make them agree"),
        ("net.cfg", "[softmax]", "[softmax]\ntree=data/imagenet.tree", "net.cfg:18: error: tree="),
        ("net.cfg", "[softmax]", "[softmax]\ngroups=2", "groups=2 does not divide the 3 classes"),
        ("net.cfg", "[softmax]", "[softmax]\n[avgpool]", "[softmax] ends a classifier"),
        ("net.cfg", "[avgpool]", "[crop]\ncrop_width=17", "net.cfg:14: error: crop_width=17"),
        ("net.cfg", "angle=7", "tile=64", "tile=64 is not supported"),
        ("obj.data", "top=2", "top=two", "obj.data:5: error: top = 'two' is not a count"),
        ("obj.data", "labels=labels.txt", "", "there is no labels key"),
        ("labels.txt", "sky", "sea", "train.txt:17: error: 'train/sky/000.png' names none"),
    ],
)
def test_bad_input_is_refused_by_its_line(file, old, new, said):
    edit(file, old, new)
    check().refuses(said)


def test_commands_for_the_other_task_are_refused():
    Path("boxes.cfg").write_text(CFG)
    assert "use yolojax classifier" in refuse("detector", "train", "obj.data", "net.cfg")
    assert "use yolojax classifier" in refuse("anchors", *FILES)
    assert "use yolojax detector" in refuse("classifier", "train", "obj.data", "boxes.cfg")
    assert "has no boxes" in refuse("eval", *FILES, *WEIGHTS, "--coco")
    assert "has no boxes" in refuse("detect", "valid/sky", *FILES, *WEIGHTS, "--save-labels")
