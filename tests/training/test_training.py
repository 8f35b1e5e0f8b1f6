"""The train and eval commands, end to end on a very small network."""

import contextlib
import json
import os
import pty
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TRAIN, edit, launch, metrics, refuse, run, sets, succeed
from PIL import Image

from yolojax.cfg.build import read_cfg
from yolojax.formats.weights import read_weights
from yolojax.spec import schedule
from yolojax.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("project")
MAP_LINE = r"mean average precision \(mAP@0\.50\) = (\d\.\d{6}), or [\d.]+ %"


def final(folder="backup"):
    return Path(folder, "net_final.weights").read_bytes()


def arrays(label):
    return read_weights(f"backup/net_{label}.weights", read_cfg("net.cfg").network).arrays


def test_a_run_writes_its_files_and_darknets_lines():
    edit("obj.data", "backup =", "saveweights = 4\nbackup =")
    result = succeed(*TRAIN, "--map", "--map-every", 4)

    endings = (
        "4.weights best.weights final.weights last.weights chart.png effective.cfg metrics.jsonl"
        " checkpoint.npz checkpoint.previous.npz classes.names page.html trained.json"
    )
    assert {path.name for path in Path("backup").glob("net_*")} == {
        f"net_{e}" for e in endings.split()
    }
    major, minor, revision, seen = struct.unpack_from("<iiiQ", final())
    assert (major, minor, revision >> 28, seen) == (0, 2, 1, 24)
    assert Image.open("backup/net_chart.png").width > 500
    assert read_cfg("backup/net_effective.cfg").network == read_cfg("net.cfg").network
    assert "Device: CPU" in result.err

    steps = [row for row in metrics() if "loss" in row]
    assert [row["iteration"] for row in steps] == [1, 2, 3, 4, 5, 6]
    assert all(row["rate"] == 0.001 and row["seconds"] > 0 for row in steps)
    average = 0.9 * steps[0]["loss"] + 0.1 * steps[1]["loss"]
    line = (
        rf"^ 2: {steps[1]['loss']:f}, {average:f} avg loss, 0\.001000 rate, [\d.]+ seconds,"
        r" 8 images, [\d.]+ hours left$"
    )
    assert re.search(line, result.out, re.MULTILINE)
    scores = {row["iteration"]: f"{row['map']:f}" for row in metrics() if "map" in row}
    assert scores == dict(zip((4, 6), re.findall(MAP_LINE, result.out), strict=True))


def test_the_seed_fixes_the_bytes_and_evaluation_cannot_disturb_them():
    succeed(*TRAIN)
    succeed(*TRAIN, "--backup", "scored", "--map", "--map-every", 2)
    succeed(*TRAIN, "--backup", "other", "--seed", 1)
    assert final() == final("scored") != final("other")


def test_a_network_learns_and_a_bare_eval_scores_the_latest_run():
    assert "no training run" in refuse("eval", "--map")
    options = sets("net.max_batches=500", "net.learning_rate=.004", "net.hue=0", "yolo.jitter=0")
    trained = succeed(*TRAIN, "--backup", "elsewhere", "--map-every", 500, *options)
    losses = [row["loss"] for row in metrics("elsewhere/net_metrics.jsonl") if "loss" in row]
    assert np.mean(losses[-50:]) < losses[0] / 5

    scored = succeed("eval", "--map", "--json", "score.json")
    assert "Scoring elsewhere/net_final.weights" in scored.out
    assert re.findall(MAP_LINE, scored.out) == re.findall(MAP_LINE, trained.out)
    report = json.loads(Path("score.json").read_text())
    assert [each["name"] for each in report["classes"]] == ["circle", "square", "triangle"]
    assert 0 < report["map"] == pytest.approx(np.mean([each["ap"] for each in report["classes"]]))


def test_the_scripts_are_the_same_commands():
    succeed(*TRAIN, "--backup", "in-process")
    for script, flags in (("train.py", TRAIN[1:]), ("eval.py", ["--map"])):
        done = subprocess.run(
            [sys.executable, ROOT / script, *flags], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
    assert re.search(MAP_LINE, done.stdout)
    assert final() == final("in-process")


def test_a_terminal_gets_a_bar_and_no_iteration_lines():
    ours, theirs = pty.openpty()
    with launch(
        *TRAIN,
        "--map",
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"COLUMNS": "100", "TERM": "xterm"},
    ) as process:
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError), open(ours, "rb", 0) as terminal:  # Linux ends it so
            while chunk := terminal.read(4096):
                screen += chunk
    assert process.returncode == 0
    assert re.search(rb"loss [\d.]+  mAP [\d.]+  [\d.]+ images/s  \d:\d\d:\d\d left", screen)
    assert b"avg loss" not in screen


def test_a_users_cfg_is_adapted_only_when_asked_and_never_edited():
    edit("net.cfg", "classes=3", "classes=5")
    edit("net.cfg", "filters=16", "filters=20")
    before = Path("net.cfg").read_text()
    assert "--adapt" in refuse(*TRAIN)
    assert "filters=16, classes=3" in succeed(*TRAIN, "--adapt", *sets("net.max_batches=2")).err
    assert read_cfg("backup/net_effective.cfg").network.graph.classes == 3
    assert Path("net.cfg").read_text() == before


def test_a_bundled_cfg_adapts_and_set_has_the_last_word():
    def adapted(*overrides):
        return succeed(
            "check", "--cfg", "yolov4-tiny.cfg", "--data", "obj.data", *sets(*overrides)
        ).err

    assert "max_batches=6000, steps=4800,5400, filters=24, classes=3" in adapted()
    assert "data: steps=80,90, filters=24" in adapted("net.max_batches=100")
    assert "data: max_batches=6000, filters" in adapted("net.steps=10,20")


def test_a_backbone_loads_up_to_where_it_ends():
    succeed(*TRAIN)
    trained = arrays("final")
    succeed("partial", "net.cfg", "backup/net_final.weights", "net.conv.3", 3)
    result = succeed(*TRAIN, "--weights", "net.conv.3", *sets("net.learning_rate=1e-30"))
    assert "Loaded layers 0 from net.conv.3; layers 3 start fresh" in result.err
    np.testing.assert_array_equal(arrays("final")["0.kernel"], trained["0.kernel"])
    assert not np.allclose(arrays("final")["3.bias"], trained["3.bias"])
    assert "backbone" in refuse("eval", "--cfg", "net.cfg", "--weights", "net.conv.3")


def test_dontload_skips_a_layer_without_shifting_the_rest():
    succeed(*TRAIN)
    trained = arrays("final")
    options = sets("net.learning_rate=1e-30", "0.dontload=1")
    succeed(*TRAIN, "--weights", "backup/net_last.weights", "--clear", *options)
    np.testing.assert_array_equal(arrays("final")["3.kernel"], trained["3.kernel"])
    assert not np.allclose(arrays("final")["0.kernel"], trained["0.kernel"])
    assert "dontload" not in Path("backup/net_effective.cfg").read_text()


def test_the_moving_average_replaces_the_weights_before_the_end(monkeypatch):
    monkeypatch.setattr(schedule, "EMA_TAIL", 2)
    edit("obj.data", "backup =", "saveweights = 1\nbackup =")
    succeed(*TRAIN, *sets("net.max_batches=10", "net.ema_alpha=.75"))
    fifth, sixth, seventh, eighth, average = (
        arrays(label)["0.kernel"] for label in (5, 6, 7, 8, "ema")
    )
    np.testing.assert_allclose(
        eighth, 0.75 * (0.75 * fifth + 0.25 * sixth) + 0.25 * seventh, atol=1e-6
    )
    np.testing.assert_array_equal(average, eighth)


@pytest.mark.long
def test_grey_multi_scale_mosaic_with_letter_box_and_adam(monkeypatch):
    sizes, step = [], Trainer.step
    monkeypatch.setattr(
        Trainer,
        "step",
        lambda self, batch: sizes.append(batch.images.shape[2:4]) or step(self, batch),
    )
    options = sets(
        "net.channels=1",
        "net.mosaic=1",
        "net.letter_box=1",
        "net.adam=1",
        "yolo.random=1",
        "net.max_batches=200",
    )
    succeed(*TRAIN, "--map", "--show-images", *options)
    assert set(sizes) == {(64, 64), (32, 32)}
    assert Image.open("backup/net_batch_1.jpg").size == (2 * 68, 2 * 68)
    losses = [row["loss"] for row in metrics() if "loss" in row]
    assert np.mean(losses[-10:]) < np.mean(losses[:10])


def test_usage_errors_name_the_nearest_flag():
    assert "did you mean --weights?" in refuse(*TRAIN, "--wieghts", "x")
    assert "did you mean learning_rate?" in refuse(*TRAIN, *sets("net.learningrate=1"))
    assert "it belongs in [yolo]" in refuse(*TRAIN, *sets("net.random=1"))
    assert "detector train DATA CFG" in refuse("train", "obj.data", "net.cfg")
    assert "SECTION.KEY=VALUE" in refuse(*TRAIN, *sets("batch=4"))
    assert "did you mean train?" in refuse("trian")
    assert run("--help").code == 0
    assert not Path("backup").exists()


@pytest.mark.parametrize(("recipe", "iterations"), [("tuned", 100), ("darknet", 500)])
@pytest.mark.usefixtures("optimised")
@pytest.mark.long
def test_the_demo_learns_its_shapes(recipe, iterations):
    result = succeed("demo", "--recipe", recipe, *sets(f"net.max_batches={iterations}"))
    assert float(re.findall(MAP_LINE, result.out)[-1]) >= 0.8
    assert Image.open("yolojax-demo/detections.png").size == (1040, 780)
    assert "not the demo's" in refuse("demo", "--out", "obj")
