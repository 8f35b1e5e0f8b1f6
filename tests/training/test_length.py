"""`--epochs`, `--size` and `--minutes`, and the score of the weights that a run starts from."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import TRAIN, edit, metrics, refuse, sets, succeed

import yolojax
from yolojax.cfg.build import read_cfg
from yolojax.training.trainer import Trainer

FINAL = "net_final.weights"


def trained(folder="backup"):
    return read_cfg(f"{folder}/net_effective.cfg").network


def test_epochs_carry_the_whole_schedule_with_them(project):
    edit(
        "net.cfg",
        "max_batches=6",
        "max_batches=900\npolicy=steps\nsteps=700\nscales=.1\nburn_in=99",
    )
    succeed(*TRAIN, "--epochs", 5)  # of 24 images, in fours
    schedule = trained().schedule
    assert (schedule.max_batches, schedule.steps, schedule.burn_in) == (30, (24, 27), 5)
    assert metrics()[-1]["iteration"] == 30


@pytest.mark.parametrize("size", ["32x16", "32 X 16", (32, 16)])
def test_a_size_is_a_width_and_a_height(size, project):
    yolojax.train("net.cfg", "obj.data", size=size)
    assert trained().batching.size == (16, 32)


def test_set_has_the_last_word(project):
    chosen = sets("net.max_batches=2", "net.height=32")
    assert "Ignored --epochs" in succeed(*TRAIN, "--epochs", 5, "--size", 64, *chosen).err
    assert (trained().schedule.max_batches, trained().batching.size) == (2, (32, 64))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--size", "large"), "not a width and a height"),
        (("--epochs", 1, "--minutes", 1), "choose one"),
        (("--minutes", 1e-5), "no time to train"),
    ],
)
def test_what_cannot_be_done_is_refused(flags, cause, project):
    assert cause in refuse(*TRAIN, *flags)
    assert not list(Path().glob("backup/*"))


@pytest.fixture
def clock(monkeypatch):
    """Each step takes a second, and nothing else takes any time."""
    clock, step = SimpleNamespace(now=0), Trainer.step
    clock.monotonic = lambda: clock.now

    def timed(*given):
        clock.now += 1
        return step(*given)

    monkeypatch.setattr(Trainer, "step", timed)
    for module in ("training.time_limit", "workflows.train"):
        monkeypatch.setattr(f"yolojax.{module}.time", clock)
    return clock


@pytest.mark.parametrize("recipe", ["darknet", "tuned"])
def test_minutes_give_an_ordinary_run_of_the_length_that_fits(recipe, project, clock):
    succeed(*TRAIN, "--recipe", recipe, "--minutes", 2, "--map")
    assert clock.now == pytest.approx(120, rel=0.15)
    length = trained().schedule.max_batches
    assert metrics()[-1]["iteration"] == length > 100
    succeed(*TRAIN, "--recipe", recipe, *sets(f"net.max_batches={length}"), "--backup", "plain")
    assert Path("backup", FINAL).read_bytes() == Path("plain", FINAL).read_bytes()


def test_slow_first_steps_do_not_shorten_the_run(project, clock, monkeypatch):
    delays, step = iter([2, 2, 2]), Trainer.step

    def warming(*given):
        clock.now += next(delays, 0)
        return step(*given)

    monkeypatch.setattr(Trainer, "step", warming)
    succeed(*TRAIN, "--minutes", 2)
    assert clock.now == pytest.approx(120, abs=2)


def test_a_run_of_minutes_resumes_exactly(project, clock, stop_at):
    flags = "--recipe", "tuned", "--minutes", 1
    succeed(*TRAIN, *flags, "--backup", "whole")
    stop_at(20, *flags)
    succeed(*TRAIN, *flags, "--resume")
    assert Path("backup", FINAL).read_bytes() == Path("whole", FINAL).read_bytes()


def test_weights_that_know_the_classes_are_scored_first(project):
    first = yolojax.train(
        "net.cfg", "obj.data", recipe="tuned", epochs=10, map=True, backup="first"
    )
    assert first.metrics[0]["iteration"] == 1 and first.metrics[-1]["map"] > 0
    again = "--weights", first.weights, "--clear", "--recipe", "tuned", "--map"
    said = succeed(*TRAIN, *again, *sets("net.tuned_rate=1")).err
    before, *_, after = metrics()
    assert (before["iteration"], before["map"]) == (0, first.metrics[-1]["map"])
    assert f"went from {before['map']:.4f} to {after['map']:.4f}" in said
    assert Path("backup/net_best.weights").read_bytes() == Path("backup", FINAL).read_bytes()
