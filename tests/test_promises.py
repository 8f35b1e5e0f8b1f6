"""What was released keeps working: flags, Python signatures, and the files that users stored."""

import dataclasses
import importlib
import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TRAIN, metrics, succeed
from sweeping import column, final, results

import yolojax
from yolojax.cfg.build import read_cfg
from yolojax.formats.checkpoint import read_checkpoint

CHECKPOINT = Path("backup/net_checkpoint.npz")
# On a CPU, "auto" is the float32 that it replaced.
NEW_DEFAULTS = {("train", "precision"): "auto"}
RELEASED = json.loads((ROOT / "tests/stored/surface.json").read_text())


@pytest.mark.parametrize("verb", RELEASED["flags"])
def test_every_released_flag_is_taken_as_it_was(verb):
    actions = importlib.import_module(f"yolojax.cli.{verb}").build_parser()._actions
    by_name = {name: each for each in actions for name in each.option_strings or [each.dest]}
    released = {name: words.split() for name, words in RELEASED["flags"][verb].items()}
    for name, (kind, *choices) in released.items():
        action = by_name[name]
        assert (action.nargs == 0) == (kind == "switch"), name
        assert action.choices is None or set(choices) - {"required"} <= set(action.choices), name
    assert all("required" in released.get(name, ()) for name, a in by_name.items() if a.required)


@pytest.mark.parametrize(("path", "signature"), RELEASED["python"].items())
def test_every_released_name_takes_the_calls_that_it_took(path, signature):
    name, _, member = path.partition(".")
    thing = getattr(yolojax, name)
    fields = [f.name for f in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    assert not member or member in fields or hasattr(thing, member)
    if signature:
        old = inspect.signature(eval(f"lambda {signature[1:-1]}: None")).parameters
        new = inspect.signature(getattr(thing, member) if member else thing).parameters
        placed = [key for key, each in old.items() if each.kind != each.KEYWORD_ONLY]
        assert list(new)[: len(placed)] == placed
        for key, each in old.items():
            default = NEW_DEFAULTS.get((path, key), each.default)
            assert (new[key].kind, new[key].default) == (each.kind, default), key
        assert all(each.default is not each.empty for key, each in new.items() if key not in old)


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
    network = read_cfg("tuned/net_effective.cfg").network

    result = succeed(*TRAIN, "--recipe", "tuned", "--backup", "tuned", "--resume", "--map-every", 2)

    assert "warning" not in result.err
    assert metrics("tuned/net_metrics.jsonl")[: len(rows)] == rows
    assert read_cfg("tuned/net_effective.cfg").network == network
    assert network.tuned.tuned_version == 1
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
