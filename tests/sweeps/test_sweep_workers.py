"""Workers that share a sweep, are stopped, or are killed."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TRAIN, launch, metrics, refuse, run, sets, succeed
from sweeping import SWEEP, column, final, grids

from yolojax.sweeps.store import public_address
from yolojax.training.saving import Saver
from yolojax.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("project")

COMMAND = *SWEEP, *grids("net.momentum=.6,.7,.8,.9"), "--map-every", "2"
# A worker that stays alive, but goes no further, in the middle of its second trial.
STALLING = """
import sys
from yolojax.cli.main import main
from yolojax.training.trainer import Trainer
step = Trainer.step
def stalling(self, batch):
    if self.network.hyper.momentum == 0.7 and self.iteration == 3:
        print("stalled", flush=True)
        sys.stdin.read()
    return step(self, batch)
Trainer.step = stalling
main(sys.argv[1:])
"""


def started(text):
    return [int(number) for number in re.findall(r"Trial (\d+) (?:starts|is taken up)", text)]


def undisturbed(momentum):
    succeed(*TRAIN, *sets(f"net.momentum={momentum}"))
    return Path("backup/net_final.weights").read_bytes()


def interrupt_at(monkeypatch, iteration):
    step = Trainer.step

    def interrupting(self, batch):
        if self.network.hyper.momentum == 0.7 and self.iteration == iteration:
            os.kill(os.getpid(), signal.SIGINT)
        return step(self, batch)

    monkeypatch.setattr(Trainer, "step", interrupting)


@pytest.mark.long
def test_a_live_workers_trial_is_left_alone_and_a_killed_ones_is_resumed():
    expected, pipe = undisturbed(0.7), subprocess.PIPE
    words = [sys.executable, "-c", STALLING, *COMMAND]
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as first:
        try:
            assert first.stdout.readline() == "stalled\n", first.stderr.read()
            assert started(succeed(*COMMAND).err) == [2, 3]
        finally:
            first.kill()
        assert started(first.stderr.read()) == [0, 1]
    assert column("state") == ["finished", "unfinished", "finished", "finished"]
    before, scores = metrics("out/trial-001/net_metrics.jsonl")[:2], column("map")
    with Path("out/sweep.journal").open("a") as journal:
        journal.write('{"op_code":8,"work')  # as a power cut leaves it

    assert started(succeed(*COMMAND).err) == [1]
    assert column("state") == ["finished"] * 4
    assert [column("map")[number] for number in (0, 2, 3)] == [scores[0], *scores[2:]]
    assert metrics("out/trial-001/net_metrics.jsonl")[:2] == before
    assert final(1) == expected
    assert started(succeed(*COMMAND).err) == []


@pytest.mark.slow
@pytest.mark.parametrize("storage", [(), ("--storage", "sqlite:///s.db")], ids=["file", "sqlite"])
def test_workers_that_start_together_under_slurm_run_each_trial_once(storage):
    slurm = {"SLURM_STEP_NODELIST": "localhost", "SLURM_NTASKS": "3"}
    workers = [
        launch(*COMMAND, "--seeds", 10, *storage, env=os.environ | slurm | {"SLURM_PROCID": rank})
        for rank in "012"
    ]
    logs = [worker.communicate()[1] for worker in workers]
    assert [worker.returncode for worker in workers] == [0] * 3, logs
    assert sorted(started("".join(logs))) == list(range(40))
    assert column("state") == ["finished"] * 40
    assert len(set(zip(column("net.momentum"), column("seed"), strict=True))) == 40


def test_ctrl_c_saves_the_trial_and_the_results(monkeypatch):
    with monkeypatch.context() as patch:
        interrupt_at(patch, 2)
        stopped = run(*COMMAND)
    assert stopped.code == 130 and "run the same command again" in stopped.err
    assert (column("state"), column("iterations")) == (["finished", "unfinished"], ["6", "3"])
    assert started(succeed(*COMMAND).err) == [1, 2, 3]
    assert final(1) == undisturbed(0.7)


def test_a_signal_as_a_trial_finishes_stops_the_sweep(monkeypatch):
    def chart(self, now=False):
        if now:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Saver, "chart", chart)
    assert run(*COMMAND).code == 128 + signal.SIGTERM
    assert column("state") == ["finished"]


@pytest.mark.slow
def test_workers_with_a_database_need_no_shared_folder(monkeypatch):
    command = *COMMAND, "--storage", "sqlite:///s.db"
    with monkeypatch.context() as patch:
        interrupt_at(patch, 2)
        assert run(*command).code == 130
    elsewhere = *command, "--out", "host/out"
    second = succeed(*elsewhere)
    assert started(second.err) == [2, 3] and "other folders: trial-001" in second.err
    assert started(succeed(*elsewhere, "--take-over").err) == [1]
    assert started(succeed(*command).err) == []
    assert column("state") == column("state", "host/out") == ["finished"] * 4
    assert Path("out/best.cfg").read_text() == Path("host/out/best.cfg").read_text()


@pytest.mark.parametrize(
    "url",
    [
        "nodriver://me:hunter2@db/sweeps",
        "nodriver://me:x@hunter2@db/sweeps?password=hunter2",
        "nodriver://me:x?y=hunter2@db/sweeps",
        "me:hunter2@db",
    ],
)
def test_a_password_is_never_shown_or_stored(url):
    message = refuse(*COMMAND, "--storage", url)
    assert "the storage cannot be used" in message
    assert "hunter2" not in message + public_address(url)
    assert not Path("out/sweep.json").exists()


def test_files_that_are_not_this_sweeps_are_kept():
    Path("out").mkdir()
    Path("out/best.cfg").write_text("mine")
    assert "best.cfg is here already" in refuse(*COMMAND)
    Path("out/best.cfg").rename("out/trial-000")
    assert "not of this sweep" in refuse(*COMMAND)
    Path("out/sweep.json").write_text('{"version": 4}')
    assert "format version 4" in refuse(*COMMAND)
    assert Path("out/trial-000").read_text() == "mine"
