"""Small cfgs, data sets and ways to run the commands."""

import contextlib
import functools
import io
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest

from yolojax.cfg.build import read_cfg
from yolojax.cli.main import main
from yolojax.dataset.synthetic import write_dataset
from yolojax.inference.loading import load_model
from yolojax.loader.augmenters import augmenter_of
from yolojax.loader.image_store import held_sizes
from yolojax.media.images import read_image
from yolojax.project.data import read_split
from yolojax.project.model import read_inputs, read_training_set
from yolojax.project.sources import Reading, Sources
from yolojax.recipes import recipe_of

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "tests/reference"

NET = """[net]
batch=4
subdivisions=2
width=32
height=32
channels=3
learning_rate=0.001
max_batches=6
hue=.1
saturation=1.5
"""
BODY = """[convolutional]
batch_normalize=1
filters=8
size=3
stride=2
pad=1
activation=leaky
[maxpool]
size=2
stride=2
[dropout]
probability=.1
"""
HEAD = """[convolutional]
filters=16
activation=linear
[yolo]
mask=0,1
anchors=6,6, 10,10
classes=3
num=2
"""
CFG = NET + BODY + HEAD
TRAIN = ("train", "--cfg", "net.cfg", "--data", "obj.data")


@functools.cache
def _project_files():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_dataset(Path(), train=24, valid=6)
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def write_project():
    Path("obj").mkdir(exist_ok=True)
    for path, content in _project_files().items():
        path.write_bytes(content)
    Path("net.cfg").write_text(CFG)


def missing(reason):
    """Skips the test, except in CI, where nothing may be missing."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def long_except(cases, *quick):
    """For `parametrize`. `make test` runs the `quick` cases, and `make test-long` the others."""
    assert all(each in cases for each in quick)
    return [pytest.param(each, marks=[pytest.mark.long] * (each not in quick)) for each in cases]


def network_of(text):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "net.cfg")
        path.write_text(text)
        return read_cfg(str(path)).network


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def sets(*overrides):
    return [word for override in overrides for word in ("--set", override)]


def metrics(path="backup/net_metrics.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


class Result(NamedTuple):
    code: int
    out: str
    err: str


def run(*argv):
    """In this process, so that compiled steps are shared. Any traceback fails the test."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            code = main([str(word) for word in argv])
        except SystemExit as stop:
            code = stop.code
    return Result(code, out.getvalue(), err.getvalue())


def succeed(*argv):
    result = run(*argv)
    assert result.code == 0, result.err
    return result


def refuse(*argv):
    result = run(*argv)
    assert result.code != 0, result.err
    return result.err


def launch(*argv, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, "-m", "yolojax", *map(str, argv)], **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def augmenter_for(network, dataset, seed=0):
    sizes = held_sizes(network, dataset)
    return augmenter_of(network, recipe_of(network.graph), dataset, sizes, seed)


def planner_for(network, dataset, seed=0):
    return augmenter_for(network, dataset, seed).planner


def final_arrays(folder="backup"):
    """Every number in a run's final weights."""
    return np.fromfile(Path(folder, "net_final.weights"), "<f4", offset=20)


def write_video(path, frames):
    video = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"mp4v"), 10, (64, 64))
    for number in range(frames):
        video.write(np.full((64, 64, 3), 10 * number, np.uint8))
    video.release()


class Checked(NamedTuple):
    """What `check` makes of the project in the working directory."""

    code: int
    train: dict
    valid: dict
    diagnostics: list
    text: str

    def only(self, severity, *phrases):
        """Asserts that there is one diagnostic of this severity, and that it says these things."""
        found = [each for each in self.diagnostics if each["severity"] == severity]
        assert len(found) == 1, self.text
        assert (self.code != 0) == (severity == "error"), self.text
        return self.says(*phrases)

    def says(self, *phrases):
        assert all(phrase in self.text for phrase in phrases), self.text
        return self

    def warns(self, *phrases):
        return self.only("warning", *phrases)

    def refuses(self, *phrases):
        return self.only("error", *phrases)


def check(*flags, cfg="net.cfg", data="obj.data"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "check.json")
        result = run("check", "--cfg", cfg, "--data", data, "--json", path, *flags)
        report = json.loads(path.read_text())
    return Checked(result.code, report["train"], report["valid"], report["diagnostics"], result.err)


def contents(data="obj.data"):
    """The network, names, pixels and boxes that training would use, and the diagnostics."""
    reading = Reading()
    lists, model = read_inputs(Sources("net.cfg", data), reading)
    train, _ = read_training_set(lists, model, reading)
    reading.conclude()
    pixels = [read_image(path).tobytes() for path in train.images]
    boxes = [rows.tolist() for rows in train.boxes]
    return Contents(model.network, model.names, pixels, boxes), reading.problems.diagnostics


class Contents(NamedTuple):
    network: object
    names: list
    pixels: list
    boxes: list


def training_set(*overrides, cfg="net.cfg", data="obj.data", scans=None):
    """The network and the images that a run would have."""
    reading = Reading(scans=scans)
    lists, model = read_inputs(Sources(cfg, data, overrides=overrides), reading)
    return model.network, read_split(lists, "train", model.cfg, reading, training=True)


def loaded(sources):
    """The model with its weights, as `detect` would have it."""
    reading = Reading()
    return load_model(read_inputs(sources, reading)[1], reading, None)
