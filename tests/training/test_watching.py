"""Watching a run: validation loss, patience and TensorBoard."""

import struct
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TRAIN, metrics, refuse, sets, succeed

import yolojax
from yolojax import extras
from yolojax.heads import batched
from yolojax.inference import jax_evaluator
from yolojax.media.images import read_image
from yolojax.media.windows import Window

pytestmark = pytest.mark.usefixtures("project")


def test_validation_loss_is_the_training_cost_of_the_validation_images():
    assert "validation loss = " in succeed(*TRAIN, "--map").out
    model = yolojax.load("net.cfg", "backup/net_final.weights")
    paths, truths = Path("valid.txt").read_text().split(), np.zeros((6, 4, 5), np.float32)
    for rows, path in zip(truths, paths, strict=True):
        labels = np.loadtxt(Path(path).with_suffix(".txt"), ndmin=2)
        rows[: len(labels)] = labels
    images = np.stack([Window(model.size, model.size).cut(read_image(path)) for path in paths])
    (head,), (numbers,) = model.module.graph.heads.values(), model.hyper.heads

    @jax.jit
    def cost_of(images, truths):
        (raw,) = model.module.apply(model.variables._asdict(), images)
        return batched.delta(head, numbers, model.size, jnp.zeros(()), raw, truths)[1]

    cost = cost_of(images, truths)
    assert metrics()[-1]["val_loss"] == pytest.approx(float(cost) / 6, rel=1e-4)


def test_patience_counts_evaluations_across_a_resume(monkeypatch, stop_at):
    scores, real = iter([0.2, 0.1, 0.5, 0.5, 0.4, 0.3, 0.6]), jax_evaluator.JaxEvaluator.evaluate

    def scripted(self, variables, indices):
        score = real(self, variables, indices)
        return score if indices == [0] else replace(score, ap=[next(scores)] * 3)

    monkeypatch.setattr(jax_evaluator.JaxEvaluator, "evaluate", scripted)
    flags = "--map-every", 2, "--resume", *sets("net.max_batches=14")
    stop_at(9, *flags, "--patience", 3)
    assert "Stopped early, at iteration 12" in succeed(*TRAIN, *flags, "--patience", 3).err
    assert Path("backup/net_final.weights").read_bytes()[12] == 12 * 4
    assert Path("backup/net_best.weights").read_bytes()[12] == 8 * 4
    assert "raise --patience" in succeed(*TRAIN, *flags, "--patience", 3).err
    succeed(*TRAIN, *flags, "--patience", 4)
    assert metrics()[-1]["iteration"] == 14
    assert Path("backup/net_12.weights").exists()


def test_tensorboard_holds_what_the_metrics_file_does(stop_at):
    from tensorboardX.proto.event_pb2 import Event

    stop_at(3, "--map", "--tensorboard")
    succeed(*TRAIN, "--map", "--tensorboard", "--resume")
    (path,) = Path("backup/net_tensorboard").glob("events.out.tfevents.*")
    content, scalars = path.read_bytes(), {}
    while content:  # a record is its length, a checksum, the event and another checksum
        (length,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        for value in event.summary.value:
            scalars.setdefault(value.tag, []).append((event.step, value.simple_value))
    *iterations, scored = metrics()
    assert scalars["train/loss"] == [
        (row["iteration"], np.float32(row["loss"])) for row in iterations
    ]
    assert scalars["valid/loss"] == [(6, np.float32(scored["val_loss"]))]


def test_a_missing_extra_gives_its_install_line_before_any_work(monkeypatch):
    monkeypatch.setattr(extras.importlib.util, "find_spec", lambda _: None)
    assert "-m pip install --editable" in (message := refuse(*TRAIN, "--tensorboard"))
    assert "[tensorboard]" in message
    assert not Path("backup").exists()
