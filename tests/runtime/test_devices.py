"""Several devices and processes, half precision, and the path that a GPU takes."""

import json
import os
import re
import signal
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    CFG,
    TRAIN,
    final_arrays,
    free_port,
    launch,
    metrics,
    network_of,
    refuse,
    sets,
    succeed,
)

from yolojax import steps
from yolojax.formats.checkpoint import read_checkpoint
from yolojax.formats.weights import initial_arrays
from yolojax.model import Detector
from yolojax.ops import gradient_range
from yolojax.runtime import nvidia
from yolojax.runtime.compute import Cluster
from yolojax.training.pacing import Pacer

pytestmark = pytest.mark.usefixtures("project")
CHECKPOINT = Path("backup/net_checkpoint.npz")


def assert_same_but_for_rounding(folder, other):
    np.testing.assert_allclose(final_arrays(folder), final_arrays(other), atol=2e-5)
    for ours, theirs in zip(
        *(metrics(f"{f}/net_metrics.jsonl") for f in (folder, other)), strict=True
    ):
        assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, rel=1e-3)


def test_a_checkpoint_resumes_on_another_device_count(stop_at):
    succeed(*TRAIN, "--map", "--backup", "one")
    stop_at(3, "--map")
    assert "as 2 devices" in succeed(*TRAIN, "--map", "--resume", "--devices", "0,1").err
    assert_same_but_for_rounding("backup", "one")


def test_scoring_is_the_same_on_two_devices(fixed):
    files = "obj.data", "net.cfg", "fixed.weights", "-iou_thresh", 0.05
    one, two = (succeed("detector", "map", *files, "-gpus", gpus) for gpus in ("1", "0,1"))
    assert one.out == two.out
    assert "detections_count = 384" in two.out
    assert "as 2 devices" in two.err


@pytest.mark.slow
def test_devices_share_whole_mini_batches_or_else_the_images_of_one():
    flags = *TRAIN, "--devices", "0,1"
    for batch, subdivisions, loader in ((4, 4, "device"), (2, 1, "host")):
        batching = sets(
            f"net.batch={batch}",
            f"net.subdivisions={subdivisions}",
            "net.hue=0",
            "net.saturation=1",
        )
        succeed(*TRAIN, *batching, "--backup", "one")
        succeed(*flags, *batching, "--loader", loader)
        assert_same_but_for_rounding("backup", "one")
    assert "set batch=6" in refuse(*flags, *sets("net.batch=3", "net.subdivisions=3"))
    assert "no CPU device 5; choose from 0, 1" in refuse(*TRAIN, "--devices", "0,5")
    assert "twice" in refuse(*TRAIN, "--devices", "0,0")


@pytest.fixture
def pair():
    """Starts the two processes of a run."""
    started = []

    def start(*flags, second=()):
        joining = "--coordinator", f"127.0.0.1:{free_port()}", "--num-processes", 2, "--devices", 0
        for number, own in enumerate([(), second]):
            started.append(launch(*TRAIN, *flags, *joining, "--process-id", number, *own))
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def endings(*processes):
    """The exit status and standard error of each."""
    errors = [process.communicate(timeout=120)[1] for process in processes]
    assert "Traceback" not in "".join(errors), errors
    return [process.returncode for process in processes], errors


def await_iteration(process, number):
    assert any(line.startswith(f" {number}:") for line in process.stdout), process.stderr.read()


@pytest.mark.slow
@pytest.mark.parametrize(
    "stops",
    [
        [(1, signal.SIGKILL)],
        [(0, signal.SIGKILL), (1, signal.SIGTERM)],
    ],
    ids=["follower killed", "coordinator killed, then a signal"],
)
def test_two_processes_end_together_and_resume(stops, pair):
    endless = (
        *(("--loader", "device") if len(stops) > 1 else ()),
        "--save-every",
        2,
        "--resume",
        *sets("net.max_batches=1000000", "net.learning_rate=1e-6"),
    )
    done = 0
    for victim, how in stops:
        processes = pair(*endless)
        await_iteration(processes[0], done + 3)
        while not CHECKPOINT.exists() or read_checkpoint(CHECKPOINT).progress.iteration <= done:
            processes[0].stdout.readline()  # it is written in the background
        processes[victim].send_signal(how)
        codes, errors = endings(*processes)
        if how == signal.SIGKILL:
            assert codes[1 - victim] != 0
            # When it is the coordinator that dies, JAX's own message may come first.
            assert re.search("another (process of this run has gone|task died)", errors[1 - victim])
        else:
            assert codes == [128 + how] * 2
            assert read_checkpoint(CHECKPOINT).progress.iteration == metrics()[-1]["iteration"]
        saved = read_checkpoint(CHECKPOINT).progress.iteration
        assert saved > done
        done = saved

    ending = *endless, "--map", *sets(f"net.max_batches={done + 2}")
    assert endings(*pair(*ending))[0] == [0, 0]
    succeed(*TRAIN, *ending, "--backup", "alone")
    assert_same_but_for_rounding("backup", "alone")


@pytest.mark.long
def test_processes_that_read_different_files_are_refused(pair):
    codes, errors = endings(*pair(second=("--seed", 1)))
    assert codes == [1, 1]
    assert all("different starting points" in error for error in errors)
    assert not Path("backup").exists()


def test_slurm_is_found_only_under_srun_with_several_tasks(monkeypatch):
    for name, value in {"NTASKS": "4", "PROCID": "3"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert Cluster.from_slurm() is None
    monkeypatch.setenv("SLURM_STEP_NODELIST", "node[1-4]")
    assert Cluster.from_slurm() == Cluster(None, 4, 3)
    assert "Finished" in succeed(*TRAIN, "--num-processes", 1).err
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "1")
    assert Cluster.from_slurm() is None
    assert "go together" in refuse(*TRAIN, "--num-processes", 2)


def test_running_a_step_ahead_changes_nothing(monkeypatch, stop_at):
    flags = "--map-every", 4, *sets("net.max_batches=9")
    succeed(*TRAIN, *flags, "--backup", "in-step")
    monkeypatch.setattr(Pacer, "steps_ahead", 2)
    stop_at(5, *flags)
    assert read_checkpoint(CHECKPOINT).progress.iteration == 7
    succeed(*TRAIN, *flags, "--resume")
    np.testing.assert_array_equal(final_arrays(), final_arrays("in-step"))
    assert_same_but_for_rounding("backup", "in-step")


@pytest.mark.parametrize(("precision", "bound"), [("bfloat16", 0.2), ("float16", 0.05)])
def test_half_precision_follows_float32_and_resumes_exactly(precision, bound, stop_at):
    succeed(*TRAIN, "--backup", "full")
    succeed(*TRAIN, "--backup", "half", "--precision", precision)
    stop_at(3, "--precision", precision)
    assert f"Training in {precision}" in succeed(*TRAIN, "--resume").err

    np.testing.assert_array_equal(final_arrays(), final_arrays("half"))
    saved, start = read_checkpoint(CHECKPOINT).weights, initial_arrays(network_of(CFG), 0)
    full = read_checkpoint(Path("full/net_checkpoint.npz")).weights
    assert {array.dtype for array in saved.values()} == {np.dtype("float32")}
    error, change = (np.linalg.norm(a["0.kernel"] - full["0.kernel"]) for a in (saved, start))
    assert 1e-5 * change < error < bound * change


def test_overflow_lowers_the_loss_scale_and_is_not_divergence(monkeypatch, stop_at):
    monkeypatch.setattr(gradient_range, "FIRST", 2.0**20)
    flags = "--precision", "float16", *sets("net.max_batches=20")
    stop_at(3, *flags)
    # The factor is cut to its limit of 2¹⁵, and then halved twice.
    assert read_checkpoint(CHECKPOINT).optimizer["loss_scale/factor"] == 2**13
    assert "NaN" not in succeed(*TRAIN, *flags, "--resume").err
    checkpoint = read_checkpoint(CHECKPOINT)
    assert checkpoint.optimizer["loss_scale/streak"] > 0
    assert checkpoint.weights["0.mean"].all()


def test_the_loss_scale_doubles_after_a_streak():
    scale = gradient_range.LossScale(
        np.float32(8), np.int32(gradient_range.UPDATES_PER_DOUBLING - 2)
    )
    scale = scale.after(jnp.array(True))
    assert scale.factor == 8
    assert tuple(map(int, scale.after(jnp.array(True)))) == (16, 0)
    assert tuple(map(int, scale.after(jnp.array(False)))) == (4, 0)


@pytest.mark.parametrize(
    ("precision", "short", "recipe"),
    [("float32", "f32", "darknet"), ("bfloat16", "bf16", "tuned"), ("float16", "f16", "darknet")],
)
def test_both_steps_export_for_cuda(precision, short, recipe):
    network = network_of(CFG.replace("hue", f"recipe={recipe}\nhue"))
    model, hyper = Detector(network.graph, "gpu", precision), steps.on_device(network.hyper)
    state = steps.initial_state(model, steps.Variables.of(initial_arrays(network, 0)))
    images, truths = np.zeros((2, 2, 32, 32, 3), np.uint8), np.zeros((2, 2, 16, 5), np.float32)
    training, scoring = (
        jax.export.export(step, platforms=["cuda"])(model, *arguments).mlir_module()
        for step, arguments in (
            (steps.train_step, (state, hyper, images, truths, np.float32(0), jax.random.key(0))),
            (steps.eval_step, (state.variables, hyper, images[0] / np.float32(255))),
        )
    )
    for text in (training, scoring):
        results = [
            line.rpartition("-> ")[2] for line in text.splitlines() if ".convolution(" in line
        ]
        assert any(f"tensor<2x16x16x8x{short}>" in result for result in results)
        assert any("tensor<2x8x8x16xf32>" in result for result in results)  # the head's input
        assert "callback" not in text
    assert "select_and_scatter" not in training
    assert training.count("tf.aliasing_output") == len(jax.tree.leaves(state))  # donated


@pytest.mark.parametrize(
    ("answer", "extra"),
    [("580.65.06, 8.9", "cuda13"), ("580.65.06, 6.1", "cuda12"), ("550.54.15, 7.5", "cuda12")],
)
def test_an_unused_nvidia_card_names_the_extra(answer, extra, monkeypatch):
    Path("nvidia-smi").write_text(f"#!/bin/sh\necho {json.dumps(answer)}\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    assert nvidia.unused_card() is None  # the tests ask for the CPU
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert f"[{extra}]" in succeed(*TRAIN).err
