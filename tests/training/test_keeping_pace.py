"""Nothing but the device sets the pace: saves in the background, and the warning when it waits."""

import re
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import TRAIN, edit, final_arrays, metrics, sets, succeed

from yolojax.display.listener import Listener
from yolojax.formats.checkpoint import read_checkpoint
from yolojax.loader.batches import HostSource
from yolojax.training import loop, saving
from yolojax.training.pacing import Pacer
from yolojax.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("project")


def test_training_goes_on_during_a_save_and_skips_only_periodic_ones(at_iteration, monkeypatch):
    edit("obj.data", "backup =", "saveweights = 9\nbackup =")
    flags = *TRAIN, "--save-every", 2, *sets("net.max_batches=12")
    succeed(*flags, "--backup", "quick")
    written, disk_answers, write = [], threading.Event(), saving.write_checkpoint

    def slow_write(path, checkpoint, previous):
        assert disk_answers.wait(60)
        logged = metrics()[-1]["iteration"]
        written.append(
            (checkpoint.progress.iteration, logged, checkpoint.weights["0.kernel"].copy())
        )
        write(path, checkpoint, previous)

    monkeypatch.setattr(saving, "write_checkpoint", slow_write)
    at_iteration(11, disk_answers.set)
    assert "warning" not in succeed(*flags).err

    assert [each[:2] for each in written] == [(2, 2), (9, 9), (12, 12)]
    assert len({kernel.tobytes() for *_, kernel in written}) == 3
    for name in ("net_9.weights", "net_last.weights"):
        assert Path("backup", name).read_bytes() == Path("quick", name).read_bytes()
    np.testing.assert_array_equal(final_arrays(), final_arrays("quick"))
    assert read_checkpoint(Path("backup/net_checkpoint.npz")).progress.iteration == 12


@pytest.fixture
def clock(monkeypatch):
    """The loop's time passes only when a step or the loader is made to take some."""
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: now.seconds))

    def delay(owner, name, seconds):
        real = getattr(owner, name)

        def slowed(*arguments):
            now.seconds += seconds(*arguments)
            return real(*arguments)

        monkeypatch.setattr(owner, name, slowed)

    return delay


def test_the_time_left_leaves_the_first_iteration_out(clock):
    clock(Trainer, "step", lambda trainer, _: 36 if trainer.iteration else 3600)
    hours = re.findall(r"([\d.]+) hours left", succeed(*TRAIN).out)
    assert list(map(float, hours)) == [0, 0.04, 0.03, 0.02, 0.01, 0]


@pytest.mark.parametrize(("loading", "waits"), [(0.01, False), (0.3, True)])
@pytest.mark.parametrize("ahead", [0, 3])
def test_a_device_that_waits_gets_one_warning(loading, waits, ahead, clock, monkeypatch):
    real = HostSource.batches
    monkeypatch.setattr(Pacer, "steps_ahead", ahead)
    clock(Trainer, "step", lambda *_: 0.1)
    clock(np, "copy", lambda *_: loading)
    monkeypatch.setattr(
        HostSource, "batches", lambda *a: (b._replace(images=np.copy(b.images)) for b in real(*a))
    )
    message = succeed(*TRAIN, *sets("net.max_batches=80")).err
    found = re.findall(
        r"the device waits for data (\d+)% of the time; try --loader device", message
    )
    assert [pytest.approx(int(each), abs=6) for each in found] == [75] * waits


def test_a_fast_card_gets_a_longer_queue():
    card = SimpleNamespace(on_cpu=False, processes=1)
    assert [Pacer(card, "", Listener(), pace).steps_ahead for pace in (0, 1, 0.03, 0.006)] == [
        1,
        1,
        3,
        8,
    ]
