"""A device's failures, imitated by the errors that XLA raises for them."""

import threading
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import TRAIN, final_arrays, refuse, succeed

import yolojax
from yolojax.diagnostics import is_out_of_memory, refusal
from yolojax.loader import pool
from yolojax.runtime import compiling, step_cache
from yolojax.runtime.compute import Compute
from yolojax.runtime.devices import Machine
from yolojax.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("project")
XlaError = jax.errors.JaxRuntimeError
LATER_CALL = ValueError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4294967296")
AUTOTUNER = XlaError("INTERNAL: Autotuning failed for HLO: %cudnn-conv: Out of memory while trying")
CUDNN = XlaError("UNKNOWN: <unknown cudnn status: 5003>")
IN_FLOAT32 = "--precision", "float32"


def failing(monkeypatch, owner, name, error, when):
    original = getattr(owner, name)

    def call(*arguments):
        if when(*arguments):
            raise error
        return original(*arguments)

    monkeypatch.setattr(owner, name, call)


def test_a_users_text_is_never_taken_for_a_lack_of_memory():
    assert not is_out_of_memory(refusal("out of memory.txt", "it is missing"))
    assert not is_out_of_memory(FileNotFoundError(2, "No such file", "out of memory.txt"))


@pytest.mark.parametrize(
    ("method", "error"), [("compiled", AUTOTUNER), ("warm_up", LATER_CALL)], ids=["tuning", "run"]
)
def test_too_little_memory_at_the_start_lowers_together(method, error, monkeypatch):
    monkeypatch.setattr(Machine, "on_cpu", False)
    failing(monkeypatch, Trainer, method, error, lambda self, *_: self.together > 1)
    assert "Training in float32\n" in succeed(*TRAIN, *IN_FLOAT32, "--loader", "host").err


def test_too_little_memory_later_saves_the_run_and_explains(monkeypatch):
    with monkeypatch.context() as patch:
        failing(patch, Trainer, "step", LATER_CALL, lambda self, _: self.iteration == 3)
        message = refuse(*TRAIN, "--together", 2)
    assert "Iteration 3 is saved" in message and "pass --together 1" in message
    assert succeed(*TRAIN, "--together", 1, "--resume").out.startswith(" 4: ")


def test_any_other_failure_points_to_doctor(monkeypatch):
    failing(monkeypatch, Trainer, "step", CUDNN, lambda *_: True)
    message = refuse(*TRAIN)
    assert "status: 5003" in message and "yolojax doctor" in message
    with pytest.raises(XlaError, match="yolojax doctor"):
        yolojax.train("net.cfg", "obj.data", backup="again")


@pytest.mark.parametrize(("most_rows", "said"), [(0, "the host augments"), (0.9, "12 of the 24")])
def test_a_pool_that_cannot_be_allocated_shrinks_or_goes(most_rows, said, monkeypatch):
    plain = "--set", "net.hue=0", "--set", "net.saturation=1"
    succeed(*TRAIN, *plain, "--backup", "usual")
    asked, of = [], Machine.of

    def is_too_large(_, rows):
        asked.append(rows)
        return rows > most_rows * asked[0]

    monkeypatch.setattr(pool, "_USUAL_PARCEL", 1)
    monkeypatch.setattr(Machine, "of", lambda compute: of(Compute(loader="device")))
    failing(monkeypatch, pool, "_blank", LATER_CALL, is_too_large)
    assert said in succeed(*TRAIN, *plain).err
    np.testing.assert_array_equal(final_arrays(), final_arrays("usual"))


def test_a_worker_decodes_its_next_parcel_while_the_last_waits_behind_a_step(monkeypatch):
    step_is_done, second_is_read = threading.Event(), threading.Event()
    receipt = SimpleNamespace(block_until_ready=step_is_done.wait)
    sender = pool._sender
    monkeypatch.setattr(pool, "_sender", lambda to: lambda parcel: (sender(to)(parcel)[0], receipt))
    monkeypatch.setattr(pool, "_USUAL_PARCEL", 1)

    def read(image):
        if image == 1:
            second_is_read.set()
        return np.zeros((64, 64, 3), np.uint8)

    needs = pool.PoolNeeds.of(np.full((4, 2), 64), 4)
    images = pool.ImagePool(Machine.of(Compute(workers=1)), needs, 0)
    streaming = threading.Thread(target=lambda: list(images.stream([(None, np.arange(4))], read)))
    streaming.start()
    try:
        assert second_is_read.wait(60)
    finally:
        step_is_done.set()
        streaming.join()


def test_a_cached_step_that_fails_on_its_first_run_is_compiled_again(monkeypatch, tmp_path):
    monkeypatch.setattr(Machine, "on_cpu", False)
    entry = tmp_path / "stale.step"
    entry.touch()
    monkeypatch.setattr(step_cache, "_loaded", {entry})
    failing(monkeypatch, compiling, "_run_on_zeros", CUDNN, lambda _: entry.exists())
    succeed(*TRAIN, *IN_FLOAT32, "--loader", "host")
    assert Path("backup/net_final.weights").exists() and not entry.exists()
