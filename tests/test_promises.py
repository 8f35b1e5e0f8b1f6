"""What was released keeps working: the manual's examples, and the files that users stored."""

import importlib
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TRAIN, metrics, succeed
from sweeping import column, final, results

from yolojax.cfg.build import read_cfg
from yolojax.dataset.synthetic import write_dataset
from yolojax.formats.checkpoint import read_checkpoint

CHECKPOINT = Path("backup/net_checkpoint.npz")
SECOND = ROOT / "tests/stored/second-release"


@pytest.mark.parametrize("line", (SECOND / "commands.txt").read_text().splitlines())
def test_the_released_manuals_commands_are_still_understood(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, verb, *words = shlex.split(line)
    assert importlib.import_module(f"yolojax.cli.{verb}").build_parser().parse(words)


def test_the_released_manuals_python_runs_after_the_changelogs_step(project):
    Path("photo.png").symlink_to("obj/valid_0000.png")
    code = "\n".join(re.findall(r"```python\n(.*?)```", (SECOND / "python.md").read_text(), re.S))
    seen = {}
    exec(
        code.replace("boxes, labels, scores = result", "boxes, labels, scores = result.rows"), seen
    )
    assert int(seen["state"].iteration) == 4


@pytest.fixture
def second(tmp_path, monkeypatch):
    """In another folder than the one that it was made in."""
    monkeypatch.chdir(shutil.copytree(SECOND, tmp_path / "moved"))
    return "--cfg", "project/net.cfg", "--data", "project/obj.data"


def stored(path):
    return json.loads(Path(path).read_text())


def test_a_stored_run_detects_as_it_did_and_resumes(second):
    flags = "--weights", "project/backup/net_last.weights", "--no-draw", "--thresh", 0.001
    succeed("detect", "project/obj/valid", *flags, "--json", "now.json")
    for now, then in zip(stored("now.json"), stored("detections.json"), strict=True):
        scores = ([each["confidence"] for each in frame["objects"]] for frame in (now, then))
        np.testing.assert_allclose(*scores, atol=1e-5)
    resumed = succeed(
        "train", *second, "--recipe", "tuned", "--resume", "--backup", "project/backup"
    )
    assert resumed.out.startswith(" 4: ") and "changed since" not in resumed.err
    assert "\ntuned_box=6\n" in Path("project/backup/net_effective.cfg").read_text()


def test_a_stored_export_scores_as_it_did(second):
    succeed("eval", "--weights", "model.onnx", *second[2:], "--json", "now.json")
    now, then = stored("now.json"), stored("model.json")
    assert (now["map"], now["detections"]) == (pytest.approx(then["map"]), then["detections"])


def test_a_stored_sweep_takes_another_seed(second):
    flags = "--recipe", "tuned", "--out", "sweep", "--grid", "net.tuned_box=4,6"
    before = results("sweep")
    succeed("sweep", *second, *flags, "--seeds", 2)
    assert column("state", "sweep") == ["finished"] * 4
    assert {row["val_loss"] for row in before} < set(column("val_loss", "sweep"))
    assert "\ntuned_early_mosaic=0\n" in Path("sweep/trial-003/net_effective.cfg").read_text()


def test_a_stored_project_grows(second):
    write_dataset(Path("more"), train=5, valid=0)
    held_out = sorted(path.name for path in Path("project/obj/valid").iterdir())
    succeed("init", "more/obj.data", "--out", "project", "--add")
    assert len(Path("project/train.txt").read_text().splitlines()) > 4
    assert all(Path("project/obj/valid", name).exists() for name in held_out)


def test_a_stored_classifier_scores_as_it_did(second, monkeypatch):
    monkeypatch.chdir("classifier")
    succeed(
        "eval", "--weights", "project/backup/net_last.weights", *second[2:], "--json", "now.json"
    )
    assert stored("now.json") == stored("score.json") | {"left_out": 0, "on_training_images": False}


def test_version_one_files_still_open(project):
    stored = ROOT / "tests/stored/version-1"
    shutil.copytree(stored, "backup")
    shutil.copy(stored / "net_effective.cfg", "net.cfg")
    saved, rows = read_checkpoint(CHECKPOINT), metrics()
    assert (saved.progress.iteration, saved.progress.seed) == (4, 7)
    assert np.any(saved.optimizer["momentum/0.kernel"])

    result = succeed(*TRAIN, "--resume", "--map")

    assert result.out.startswith(" 5: ")
    assert metrics()[: len(rows)] == rows
    average = 0.9 * saved.progress.average_loss + 0.1 * metrics()[len(rows)]["loss"]
    assert f"{average:f} avg loss" in result.out


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A project with a tuned run and a sweep, both of which the first release left unfinished."""
    shutil.copytree(ROOT / "tests/stored/released", tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")


def test_a_released_tuned_run_resumes(released):
    saved, rows = (
        read_checkpoint(Path("tuned/net_checkpoint.npz")),
        metrics("tuned/net_metrics.jsonl"),
    )

    result = succeed(*TRAIN, "--recipe", "tuned", "--backup", "tuned", "--resume", "--map-every", 2)

    assert "warning" not in result.err
    assert metrics("tuned/net_metrics.jsonl")[: len(rows)] == rows
    network = read_cfg("tuned/net_effective.cfg").network
    assert (network.tuned.tuned_rate, network.tuned.tuned_augment) == (1.6 / 100**0.5, False)
    assert (network.hyper.tuned.tuned_loaded_rate, network.hyper.tuned.tuned_first_rate) == (1, 1)
    ended = read_checkpoint(Path("tuned/net_checkpoint.npz"))
    assert (saved.optimizer["updates"], ended.optimizer["updates"]) == (4, 6)
    assert (ended.progress.iteration, ended.progress.seed) == (6, 7)


def test_a_released_sweep_goes_on(released):
    finished, weights = results("sweep")[0], final(0, "sweep")
    flags = "--out", "sweep", "--grid", "net.momentum=.7,.8,.9", "--map-every", 2

    message = succeed("sweep", *TRAIN[1:], *flags).err

    assert "Trial 1 is taken up again (1 of 3 done)" in message
    assert "warning" not in message
    assert column("state", "sweep") == ["finished"] * 3
    assert (results("sweep")[0]["val_loss"], final(0, "sweep")) == (finished["val_loss"], weights)
    assert [
        row["iteration"] for row in metrics("sweep/trial-001/net_metrics.jsonl") if "loss" in row
    ] == [*range(1, 7)]
