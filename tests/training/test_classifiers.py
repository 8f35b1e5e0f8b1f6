"""A classifier learns as Darknet's does, and a `[connected]` layer as autodiff says."""

import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from classes import NET
from helpers import (
    REFERENCE,
    TRAIN,
    final_arrays,
    launch,
    long_except,
    metrics,
    network_of,
    sets,
    succeed,
)

from yolojax import steps
from yolojax.formats.weights import initial_arrays
from yolojax.model import Detector

LINE = r"^(\d+), (\d+\.\d{3}): ([\d.]+), [\d.]+ avg, [\d.]+ rate, [\d.]+ seconds, (\d+) images, "


@pytest.mark.parametrize(
    ("case", "losses"),
    [
        ("avgpool", [1.970095, 1.768091, 1.588231]),
        ("connected-cost", [1.269722, 1.209747, 1.162162]),
    ],
)
def test_three_iterations_are_darknets(case, losses, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(REFERENCE / "classifier", tmp_path / "own"))
    out = succeed("classifier", "train", "obj.data", f"{case}.cfg", f"{case}.start").out

    lines = np.array(re.findall(LINE, out, re.MULTILINE), float)
    expected = [(n, 32 * n, loss, 32 * n) for n, loss in enumerate(losses, 1)]
    np.testing.assert_allclose(lines, expected, 1e-3)
    files = f"{case}.start", f"{case}.end", f"backup/{case}_final.weights"
    start, darknet, ours = (np.fromfile(path, "<f4", offset=20) for path in files)
    assert np.linalg.norm(ours - darknet) <= 0.02 * np.linalg.norm(darknet - start)


POOLED = """[convolutional]
batch_normalize=1
filters=16
size=3
pad=1
activation={}
[maxpool]
size=2
stride=2
"""


def test_pooling_within_batch_norm_gives_the_stock_update_whatever_the_scales_sign():
    layers = "".join(map(POOLED.format, ("leaky", "relu", "mish")))
    network = network_of(f"{NET}{layers}[connected]\noutput=3\nactivation=linear\n[softmax]")
    draws, start = np.random.default_rng(0), initial_arrays(network, 0)
    start |= {n: draws.normal(size=16).astype("f4") for n in start if n.endswith("scale")}
    images = draws.integers(0, 256, (1, 8, 16, 16, 3), np.uint8)
    rest = images, np.ones((1, 8, 1, 5), np.float32), np.float32(1), jax.random.key(0)
    ends = []
    for model in (Detector(network.graph, each, together=2) for each in ("stock", "cpu")):
        state = steps.initial_state(model, steps.Variables.of(start))
        ends.append(steps.train_step(model, state, steps.on_device(network.hyper), *rest)[0])
    for stock, ours in zip(*(jax.tree.leaves(each.variables) for each in ends), strict=True):
        np.testing.assert_allclose(ours, stock, 0, 2e-4)


CONNECTED = """[connected]
output=6
batch_normalize=1
activation=tanh
[connected]
output=3
activation=linear
[softmax]
"""


@pytest.mark.parametrize("lowering", ["cpu", "gpu"])
def test_connected_layers_follow_autodiff_in_float64(lowering):
    network = network_of(NET.replace("=16", "=4") + "decay=0\n" + CONNECTED)
    start, labels = initial_arrays(network, 0), np.array([[0, 1, 2, 1], [2, 2, 0, 1]])
    images = np.random.default_rng(0).integers(0, 256, (2, 4, 4, 4, 3), np.uint8)
    truths = np.ones((2, 4, 1, 5), np.float32)
    truths[..., 0, 0] = labels
    model = Detector(network.graph, lowering)
    state = steps.initial_state(model, steps.Variables.of(start))
    arguments = steps.on_device(network.hyper), images, truths, np.float32(1), jax.random.key(0)
    learned = steps.train_step(model, state, *arguments)[0].variables.params

    def loss(p):
        x = images.transpose(0, 1, 4, 2, 3).reshape(2, 4, -1) / 255 @ p["0.kernel"][0, 0]
        x = (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(1, keepdims=True) + 1e-5)
        logits = jnp.tanh(x * p["0.scale"] + p["0.bias"]) @ p["1.kernel"][0, 0] + p["1.bias"]
        targets = np.where(labels[..., None] == np.arange(3), 0.95, 0.025)
        return -(targets * jax.nn.log_softmax(logits)).sum(-1).mean()

    with jax.enable_x64():
        slopes = jax.jit(jax.grad(loss))({name: start[name].astype(float) for name in learned})
        assert len(slopes) == 5
        for name, slope in slopes.items():
            assert slope.dtype == np.float64
            error = np.abs(start[name] - np.asarray(learned[name]) - np.asarray(slope)).max()
            assert error <= 1e-4 * np.abs(np.asarray(slope)).max(), name


@pytest.mark.parametrize("recipe", long_except(["darknet", "tuned"], "darknet"))
@pytest.mark.usefixtures("class_project")
def test_scoring_and_a_kill_change_no_byte(recipe):
    flags = "--recipe", recipe, *sets("net.mosaic=1", "net.cutmix=1", "net.max_batches=1000")
    command = "classifier", "train", "obj.data", "net.cfg", *flags
    succeed(*command, "--backup", "plain")
    with launch(*command, "-topk") as process:
        next(line for line in process.stdout if line.startswith("110, "))
        process.kill()  # the rest of its lines would overfill the pipe, so it cannot have finished
    resumed = succeed(*command, "-topk", "--resume")

    np.testing.assert_array_equal(final_arrays(), final_arrays("plain"))
    scored = [row for row in metrics() if "top1" in row]
    assert [row["iteration"] for row in scored] == list(range(100, 1001, 100))
    assert scored[-1]["top1"] == 1
    assert " accuracy top2 = 1.000000 " in resumed.out


@pytest.mark.usefixtures("class_project")
def test_two_devices_with_the_images_on_them_learn_the_classes():
    flags = "--devices", "0,1", "--loader", "device", "--precision", "float16", "--show-images"
    succeed(*TRAIN, "--topk", *flags)
    assert metrics()[-1]["top1"] == 1
