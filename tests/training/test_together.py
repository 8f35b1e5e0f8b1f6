"""Mini-batches side by side: the same arithmetic, and how many are chosen."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import CFG, HEAD, TRAIN, final_arrays, long_except, metrics, refuse, sets, succeed

from yolojax.display.listener import Listener
from yolojax.formats.checkpoint import read_checkpoint
from yolojax.project.sources import Sources
from yolojax.runtime import memory
from yolojax.runtime.compute import Compute
from yolojax.runtime.devices import Machine
from yolojax.training import memory as fitting
from yolojax.training.options import TrainingOptions
from yolojax.training.plan import plan_training

pytestmark = pytest.mark.usefixtures("project")
SHARED = "[convolutional]\nfilters=8\nbatch_normalize=1\nactivation=leaky\n"


@pytest.mark.parametrize("recipe", long_except(["darknet", "tuned"], "darknet"))
def test_only_the_rounding_changes(recipe):
    """With dropout, a shared layer, a loss that is a mean, and under `tuned` a moving momentum."""
    Path("net.cfg").write_text(
        CFG.replace(HEAD, f"{SHARED}{SHARED}share_index=-1\n{HEAD}iou_loss=ciou\n")
    )
    flags = (
        *TRAIN,
        "--recipe",
        recipe,
        *sets("net.batch=12", "net.subdivisions=6", "net.max_batches=3"),
    )
    succeed(*flags, "--backup", "alone")
    assert "with 3 mini-batches together" in succeed(*flags, "--together", 4).err

    np.testing.assert_allclose(final_arrays(), final_arrays("alone"), atol=1e-4)
    losses = (
        [row["loss"] for row in metrics(f"{each}/net_metrics.jsonl")]
        for each in ("backup", "alone")
    )
    assert next(losses) == pytest.approx(next(losses), rel=1e-4)


def test_a_resumed_run_keeps_its_number_while_that_fits(stop_at, monkeypatch):
    succeed(*TRAIN, "--together", 2, "--backup", "undisturbed")
    stop_at(2, "--together", 2)
    stop_at(4, "--resume")
    assert "with 2 mini-batches together" in succeed(*TRAIN, "--resume").err
    np.testing.assert_array_equal(final_arrays(), final_arrays("undisturbed"))

    def scratch_bytes(step):
        return 2**19 * step.args_info[0][2].shape[1]  # for each image of a pass

    monkeypatch.setattr(memory, "scratch_bytes", scratch_bytes)
    tight = "--resume", "--memory-limit", 1.5 / 1024, *sets("net.max_batches=8")
    assert "pass --together 1, which fits" in refuse(*TRAIN, *tight, "--together", 2)
    assert "together" not in succeed(*TRAIN, *tight).err
    assert read_checkpoint(Path("backup/net_checkpoint.npz")).origin.together == 1


@pytest.mark.parametrize(("gib", "expected"), [(80, [32]), (15, [8]), (21, [16, 8])])
def test_a_card_takes_as_many_as_fit(gib, expected, monkeypatch):
    """The bundled yolov4 on a stand-in for a card, where a mini-batch of 2 takes 1.3 GiB."""
    tried = []

    class Uncompiled(SimpleNamespace):
        def __init__(self, network, start, capacity, machine, listener, together):
            tried.append(together)
            super().__init__(network=network, machine=machine, compiled=lambda size: together)

        def warm_up(self):
            pass

    monkeypatch.setattr(fitting, "Trainer", Uncompiled)
    monkeypatch.setattr(memory, "scratch_bytes", lambda together: together * 1.3 * 2**30)
    monkeypatch.setattr(memory, "available_bytes", lambda _: gib * 2**30)
    monkeypatch.setattr(Machine, "on_cpu", False)
    plan = plan_training(
        TrainingOptions(sources=Sources("yolov4.cfg", "obj.data", overrides=("yolo.random=0",))),
        Listener(),
    )
    plan.start.weights.clear()
    fitting.fit_to_memory(plan, Machine.of(Compute(precision="bfloat16")), Listener(), 0)
    assert tried == expected
