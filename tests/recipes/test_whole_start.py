"""Starting from a whole published network, whose heads learned other classes and anchors."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import succeed

import yolojax
from yolojax.cfg.build import read_cfg
from yolojax.cfg.bundled import FOLDER
from yolojax.dataset.synthetic import write_dataset
from yolojax.display.listener import Listener
from yolojax.formats.weights import Weights, resized, write_weights
from yolojax.project.published import whole_for
from yolojax.project.sources import Sources
from yolojax.training.options import TrainingOptions
from yolojax.training.plan import plan_training

WHOLE = "yolo-fastest-1.1.weights"
SMALL = {"net.batch": 2, "net.subdivisions": 1, "net.max_batches": 2}


@pytest.fixture
def made(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(shared / "models" / WHOLE, ".")
    write_dataset(Path("drawn"), train=12, valid=2)
    return yolojax.init(
        "drawn/obj.data", "project", cfg="yolo-fastest-1.1.cfg", size="64x64", overrides=SMALL
    )


def decodings(network):
    return [(head.anchors, head.scale_x_y) for head in network.hyper.heads]


@pytest.mark.parametrize(
    ("cfg", "classes", "expected"),
    [
        ("yolov4-tiny", 3, "yolov4-tiny.weights"),
        ("yolov4-tiny-custom", 1, "yolov4-tiny.weights"),
        ("yolov7-tiny", 100, "yolov7-tiny.weights"),
        ("yolov4-tiny", 80, None),
        ("yolov4-tiny-3l", 3, None),
        ("yolov3-tiny-prn", 3, None),
    ],
)
def test_the_whole_network_must_have_the_same_layers_and_other_classes(cfg, classes, expected):
    assert whole_for(resized(read_cfg(str(FOLDER / f"{cfg}.cfg")).network, classes)) == expected


def test_darknets_recipe_starts_from_the_backbone(made):
    other = yolojax.init("drawn/obj.data", "other", cfg="yolo-fastest-1.1.cfg", recipe="darknet")
    assert (made.weights, other.weights) == (WHOLE, "yolo-fastest-1.1.conv.109")


def test_the_heads_take_the_projects_decoding_and_keep_their_boxes(made):
    plan = plan_training(
        TrainingOptions(sources=Sources(str(made.cfg), str(made.data), WHOLE)), Listener()
    )
    network = plan.cfg.network
    assert decodings(network) == decodings(read_cfg(str(made.cfg)).network)
    assert [reach for _, reach in decodings(network)] == [2, 2]

    pictures = np.random.default_rng(0).random((1, 64, 64, 3), np.float32)
    write_weights(Path("start.weights"), Weights(plan.start.weights))
    models = (
        yolojax.load("yolo-fastest-1.1.cfg", WHOLE, overrides={"net.width": 64, "net.height": 64}),
        yolojax.load(made.cfg, "start.weights"),
    )
    before, after = (
        np.asarray(yolojax.eval_step(each.module, each.variables, each.hyper, pictures)[0][0])
        for each in models
    )
    np.testing.assert_allclose(after[:, 2:], before[:, 2:], rtol=1e-4)
    # For a logit of 1, 2σ(1/2) − 1/2 and σ(1) are 0.014 cells apart, of at least two.
    assert np.median(np.abs(after[:, :2] - before[:, :2])) < 0.014 / 2


@pytest.mark.long
def test_the_printed_command_trains_and_resumes_under_the_projects_decoding(made):
    words = made.command.split()[1:]
    said = succeed(*words).err
    assert "will start fresh" in said and "warning: these weights" not in said
    succeed(*words, "--resume", "--set", "net.max_batches=3")
    effective = read_cfg(str(made.backup / "yolo-fastest-1.1_effective.cfg")).network
    assert decodings(effective) == decodings(read_cfg(str(made.cfg)).network)
