"""The Python interface: its names, its manual's examples, and its agreement with the commands."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import ROOT, TRAIN, succeed

import yolojax
from yolojax.media.images import read_image

MANUAL = (ROOT / "docs/python.md").read_text("utf-8")


def test_the_manual_lists_exactly_the_public_names():
    cells = re.findall(r"^\| (`.*?`) \|", MANUAL, re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", " ".join(cells))) == sorted(yolojax.__all__)
    assert all(getattr(yolojax, name) for name in yolojax.__all__)
    assert not hasattr(yolojax, "nothing")


def test_importing_loads_nothing_and_naming_touches_no_device():
    script = "import sys, yolojax; print('jax' in sys.modules); from yolojax import *\n"
    script += "from jax._src import xla_bridge; print(xla_bridge.backends_are_initialized())"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "False"], done.stderr


def test_the_manuals_examples_run_and_agree_with_the_commands(project):
    seen = {}
    Path("photo.png").symlink_to("obj/valid_0000.png")
    exec("\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)), seen)
    succeed(*TRAIN, "--backup", "command")
    succeed("eval", "--json", "score.json")

    assert seen["run"].weights.read_bytes() == Path("command/net_final.weights").read_bytes()
    assert seen["score"].map == json.loads(Path("score.json").read_text())["map"]
    assert seen["boxes"].shape == (2, 8 * 8 * 2, 4)
    assert int(seen["state"].iteration) == 4
    assert Path("mine.weights").read_bytes()[12] == 3 * 4  # images seen
    assert np.isfinite(seen["model"].variables.params["0.kernel"]).all()  # not used up


def test_detecting_in_arrays_on_a_chosen_device(fixed):
    second = jax.devices()[1]
    model = yolojax.load("net.cfg", "fixed.weights", names="obj.names", device=second)
    image = read_image("obj/valid_0000.png")
    one, several = model.detect(image), model.detect([image[:50], image[..., 0]])

    assert {device for a in jax.tree.leaves(model.variables) for device in a.devices()} == {second}
    for found in (one, *several):
        assert [model.names[label] for label in found.labels] == ["square"] * 64
        np.testing.assert_allclose(found.scores, 0.8, rtol=1e-5)
        np.testing.assert_allclose(found.boxes[:, 2:], 3 / 32, rtol=1e-5)
    assert len(model.detect(image, thresh=0.9).boxes) == 0
    model.save("copy.weights")
    assert Path("copy.weights").read_bytes() == Path("fixed.weights").read_bytes()


@pytest.mark.parametrize("image", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), "a.jpg"])
def test_what_is_not_an_image_is_refused(image, fixed):
    with pytest.raises(yolojax.InputError, match=r"is not an image|no such file"):
        yolojax.load("net.cfg", "fixed.weights").detect(image)


def test_a_backbone_needs_partial(fixed):
    succeed("partial", "net.cfg", "fixed.weights", "backbone", 1)
    with pytest.raises(yolojax.InputError, match="backbone"):
        yolojax.load("net.cfg", "backbone")
    params = yolojax.load("net.cfg", "backbone", partial=True).variables.params
    assert not params["0.kernel"].any()
    assert params["3.kernel"].all()


def test_overrides_take_python_values_and_mistakes_are_input_errors(project):
    model = yolojax.load("net.cfg", overrides={"yolo.anchors": [1, 2, 3, 4], "net.flip": False})
    assert model.hyper.heads[0].anchors.tolist() == [1, 2, 3, 4]
    for mistake in ({"overrides": {"net.widht": 64}}, {"device": 9}, {"device": "abacus"}):
        with pytest.raises(yolojax.InputError):
            yolojax.load("net.cfg", **mistake)
