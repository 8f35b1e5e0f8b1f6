"""An exported file in place of a cfg and weights."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from classes import FILES
from helpers import REFERENCE, ROOT, TRAIN, refuse, sets, succeed

import yolojax
from yolojax.cfg.build import read_cfg
from yolojax.formats.weights import Weights, initial_arrays, write_weights

MAP = REFERENCE / "map"
ORIGINAL = "--cfg", MAP / "net.cfg", "--weights", MAP / "net.weights"
DATA, SHIPPED = ("--data", MAP / "obj.data"), ("--weights", "m.onnx")
PHOTO = MAP / (MAP / "valid.txt").read_text().split()[0]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(*flags):
    succeed("export", *ORIGINAL, *DATA, "--out", "m.onnx", *flags)


def written(*command):
    succeed(*command, "--json", "out.json")
    return json.loads(Path("out.json").read_text())


def objects(*flags):
    (image,) = written("detect", PHOTO, "--no-draw", *flags)
    return [(each["name"], round(each["confidence"], 3)) for each in image["objects"]]


@pytest.mark.parametrize("option", ["", "--dynamic", "--raw-heads"])
def test_a_file_alone_scores_as_darknet_scored_its_weights(option):
    cases = json.loads((MAP / "darknet.json").read_text())
    for case in (cases[0], *cases[3:]):  # plain, with a letter box, and with another NMS
        export(*option.split(), *sets(*case["set"]))
        score = written("eval", *SHIPPED, *DATA)
        assert score["map"] == pytest.approx(case["map"], abs=1e-5)
        assert score["detections"] == case["detections"]


def test_nms_in_the_graph_is_scored_in_full_and_detects_at_its_own_threshold():
    export("--nms", "--thresh", 0.6)
    assert written("eval", *SHIPPED, *DATA)["map"] == pytest.approx(0.757124, abs=1e-5)
    assert objects(*SHIPPED) == objects(*ORIGINAL, *DATA, "--thresh", 0.6)
    assert objects(*SHIPPED, "--thresh", 0.05) == objects(*ORIGINAL, *DATA, "--thresh", 0.05)
    assert len(objects(*SHIPPED, "--thresh", 0.05)) > len(objects(*SHIPPED))


def test_only_a_dynamic_file_takes_another_size():
    size = sets("net.width=128", "net.height=64")
    export()
    assert "with --dynamic" in refuse("detect", PHOTO, *SHIPPED, *size)
    assert "has this built in" in refuse("detect", PHOTO, *SHIPPED, *sets("yolo.scale_x_y=2"))
    export(*size)
    fixed = objects(*SHIPPED, "--thresh", 0.05)
    export("--dynamic")
    assert objects(*SHIPPED, "--thresh", 0.05, *size) == fixed != []
    assert "stride" in refuse("detect", PHOTO, *SHIPPED, *sets("net.width=100"))


def test_its_classes_are_matched_by_name():
    export()
    Path("some.names").write_text("triangle\nother\ncircle\n")
    every = objects(*SHIPPED, "--thresh", 0.01)
    some = objects(*SHIPPED, "--thresh", 0.01, "--names", "some.names")
    assert some == [each for each in every if each[0] != "square"] != []


def test_the_commands_never_load_jax():
    export()
    commands = [("detect", PHOTO, *SHIPPED), ("eval", *SHIPPED, *DATA, "--report", "r.html")]
    commands.append(("compare", "m.onnx", "m.onnx", *DATA))
    commands = [list(map(str, each)) for each in commands]
    script = "import sys, yolojax.cli.main as m\n"
    script += f"print([m.main(each) for each in {commands}], 'jax' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "[0, 0, 0] False", done.stderr


def test_a_classifiers_file_scores_as_its_weights_do(class_project):
    write_weights(Path("own.weights"), Weights(initial_arrays(read_cfg("net.cfg").network, 0)))
    own = *FILES, "--weights", "own.weights"
    assert "Top-1" in succeed("export", *own, "--out", "small.onnx", "--int8").out.title()
    succeed("export", *own, "--out", "m.onnx")
    ours, theirs = written("eval", *SHIPPED, *FILES[2:]), written("eval", *own)
    assert (ours["top1"], ours["classes"]) == (theirs["top1"], theirs["classes"])

    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/classifiers.md").read_text(), re.S)
    shutil.copy("valid/sky/008.png", "photo.jpg")
    exec(script.replace("model.onnx", "m.onnx"), seen := {})
    expected = yolojax.load("net.cfg", "own.weights").classify("photo.jpg")
    assert seen["scores"] == pytest.approx(expected, abs=0.002)


def test_what_cannot_be_run_is_refused(project):
    export()
    assert "can only be run" in refuse(*TRAIN, *SHIPPED)
    content, model = Path("m.onnx").read_bytes(), onnx.load("m.onnx")
    del model.metadata_props[:]
    for damaged, problem in (
        (model.SerializeToString(), "no metadata of ours"),
        (content[:1000], "cut short"),
        (content[1000:], "cannot be loaded"),
        (content.replace(b'"version": 2', b'"version": 3'), "a newer yolojax"),
        (content.replace(b'"width"', b'"wodth"'), "metadata is damaged"),
    ):
        Path("m.onnx").write_bytes(damaged)
        assert problem in refuse("detect", PHOTO, *SHIPPED)
