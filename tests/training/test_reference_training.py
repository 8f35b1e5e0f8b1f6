"""Darknet's five iterations, on one device, on two, and in two processes."""

import csv
import os
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import REFERENCE, ROOT, free_port

from yolojax.cfg.build import read_cfg
from yolojax.display.listener import Listener
from yolojax.formats.checkpoint import Progress
from yolojax.formats.weights import read_weights
from yolojax.loader.batches import Batch
from yolojax.runtime import devices
from yolojax.runtime.compute import Cluster, Compute
from yolojax.runtime.devices import Machine
from yolojax.runtime.process import prepare_process
from yolojax.training.start import StartPoint
from yolojax.training.trainer import Trainer

CASES = ["leaky-ciou-steps", "leaky-mse", "mish-new-coords", "swish-iou-thresh"]
BOUNDS = {1: 0.005, 5: 0.05}


def follow_darknet(case, machine, together=1):
    folder = REFERENCE / "training" / case
    network = read_cfg(str(folder / "net.cfg")).network
    batches = np.load(REFERENCE / "training/batches.npz")
    start = read_weights(str(folder / "start.weights"), network).arrays
    point = StartPoint(Progress(0, 0), start, "")
    trainer = Trainer(network, point, batches["boxes"].shape[2], machine, Listener(), together)

    for row in csv.DictReader((folder / "log.csv").read_text().splitlines()):
        parts = (batches[name][trainer.iteration] for name in ("images", "boxes"))
        batch = Batch(*(part[trainer.slots] for part in parts))
        iteration, rate, metrics = trainer.step(batch)

        assert rate == pytest.approx(float(row["rate"]), rel=1e-5)
        assert float(metrics.loss) == pytest.approx(
            float(row["loss"]), rel=1e-4 if iteration == 1 else 0.01
        )
        if iteration in BOUNDS:
            darknet = read_weights(str(folder / f"after-{iteration}.weights"), network).arrays
            ours = trainer.snapshot().weights
            # Separately, or the statistics' large change would hide an error in the gradients.
            for names in trainer.state.variables:
                error = np.hstack([(ours[name] - darknet[name]).ravel() for name in names])
                change = np.hstack([(darknet[name] - start[name]).ravel() for name in names])
                assert np.linalg.norm(error) <= BOUNDS[iteration] * np.linalg.norm(change)
    assert trainer.iteration == 5


# The lowering, the mini-batches that run together on a device, and the devices.
SETUPS = [("cpu", 1, 1), ("gpu", 2, 1), ("gpu", 1, 2), ("cpu", 1, 2), ("gpu", 1, 1), ("cpu", 2, 1)]
QUICK = [*((case, *SETUPS[0]) for case in CASES), (CASES[2], *SETUPS[1]), (CASES[0], *SETUPS[2])]
OTHERS = [(CASES[2], "stock", 1, 1), (CASES[0], "planar", 1, 1), (CASES[0], "planar", 2, 1)]
EVERY = [*((case, *setup) for case in CASES for setup in SETUPS), *OTHERS]


def marks_of(each):
    return [pytest.mark.slow] if each not in QUICK else [pytest.mark.long] * (each not in QUICK[:2])


@pytest.mark.parametrize(
    ("case", "lowering", "together", "count"),
    [pytest.param(*each, marks=marks_of(each)) for each in EVERY],
)
@pytest.mark.usefixtures("optimised")
def test_one_process(case, lowering, together, count, monkeypatch):
    monkeypatch.setattr(devices, "lowering_for", lambda *_: lowering)
    machine = replace(Machine.of(Compute()), devices=tuple(jax.devices()[:count]))
    follow_darknet(case, machine, together)


@pytest.mark.long
@pytest.mark.parametrize(
    "case", [CASES[0], *(pytest.param(c, marks=pytest.mark.slow) for c in CASES[1:])]
)
def test_two_processes(case):
    command = [sys.executable, __file__, case, f"127.0.0.1:{free_port()}"]
    processes = [
        subprocess.Popen(
            [*command, number],
            env=os.environ | {"PYTHONPATH": str(ROOT / "tests/support"), "XLA_FLAGS": ""},
        )
        for number in "01"
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    compute = Compute(devices=(0,), cluster=Cluster(sys.argv[2], 2, int(sys.argv[3])))
    machine = prepare_process(compute)
    assert (machine.processes, len(machine.devices)) == (2, 2)
    follow_darknet(sys.argv[1], machine)
