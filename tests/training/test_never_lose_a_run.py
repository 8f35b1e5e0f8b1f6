"""Saving, resuming, and what goes wrong in the middle of a run."""

import errno
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import TRAIN, edit, launch, metrics, refuse, run, sets, succeed

from yolojax.formats.checkpoint import read_checkpoint
from yolojax.inference import jax_evaluator
from yolojax.loader import image_store
from yolojax.loader import image_store as image_cache
from yolojax.project.run_files import RunFiles
from yolojax.spec import schedule
from yolojax.training import saving

pytestmark = pytest.mark.usefixtures("project", "prompt_saves")
CHECKPOINT = Path("backup/net_checkpoint.npz")
LONG = sets("net.max_batches=12")


def final(folder="backup"):
    return Path(folder, "net_final.weights").read_bytes()


def snapshot(folder="backup"):
    return {
        p.name: (p.read_bytes(), p.stat().st_mtime_ns)
        for p in Path(folder).iterdir()
        if p.is_file()
    }


def log(folder="backup"):
    return [
        {k: v for k, v in row.items() if k != "seconds"}
        for row in metrics(f"{folder}/net_metrics.jsonl")
    ]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_resume_is_exact(stop_at, number):
    flags = *LONG, "--map-every", 5, "--resume", "--seed", 3
    succeed(*TRAIN, *flags, "--backup", "undisturbed")
    stopped = stop_at(5, *flags, number=number)
    assert "Iteration 5 is saved" in stopped.err
    assert "--resume" in stopped.err

    resumed = succeed(*TRAIN, *flags[:-2], "--weights", "absent.weights")

    assert "warning" not in resumed.err
    assert (final(), log()) == (final("undisturbed"), log("undisturbed"))
    before = snapshot()
    assert "already finished" in succeed(*TRAIN, *flags).err
    assert snapshot() == before


def test_adam_and_the_moving_average_resume_exactly(stop_at, monkeypatch):
    monkeypatch.setattr(schedule, "EMA_TAIL", 2)
    flags = *LONG, *sets("net.adam=1", "net.ema_alpha=.5"), "--resume"
    succeed(*TRAIN, *flags, "--backup", "undisturbed")
    stop_at(8, *flags)
    succeed(*TRAIN, *flags)
    assert final() == final("undisturbed")


def test_darknets_way_is_exact_beside_its_checkpoint(stop_at):
    succeed(*TRAIN, *LONG, "--backup", "undisturbed")
    stop_at(5, *LONG)
    shutil.copy("backup/net_last.weights", "alone.weights")
    shutil.copytree("backup", "copy")

    succeed(*TRAIN, *LONG, "--weights", "backup/net_last.weights")
    assert (final(), log()) == (final("undisturbed"), log("undisturbed"))
    assert "momentum restarts" in succeed(*TRAIN, *LONG, "--weights", "alone.weights").err
    assert final() != final("undisturbed")
    halved = succeed(
        *TRAIN,
        *LONG,
        "--weights",
        "copy/net_last.weights",
        *sets("net.batch=2", "net.subdivisions=1"),
    )
    assert "the batch size was 4, so as in Darknet this is resuming at iteration 10" in halved.err


def test_a_damaged_checkpoint_falls_back_to_the_one_before(stop_at):
    flags = *LONG, "--save-every", 3, "--resume"
    succeed(*TRAIN, *flags, "--backup", "undisturbed")
    stop_at(7, *flags)
    damaged = bytearray(CHECKPOINT.read_bytes())
    damaged[2000:2100] = bytes(range(100))
    CHECKPOINT.write_bytes(damaged)
    with open("backup/net_metrics.jsonl", "a") as file:
        file.write('{"iteration": 8, "lo')

    assert "damaged" in succeed(*TRAIN, *flags).err
    assert (final(), log()) == (final("undisturbed"), log("undisturbed"))
    for path in Path("backup").glob("*.npz"):
        path.write_bytes(b"")
    assert "none before it" in refuse(*TRAIN, *flags)


def test_resuming_says_what_changed(stop_at):
    stop_at(3)
    edit("train.txt", "obj/train_0000.png\n", "")
    assert "layers have changed" in refuse(*TRAIN, "--resume", *sets("0.filters=4"))
    message = succeed(*TRAIN, "--resume", *sets("net.learning_rate=.002")).err
    assert "net.learning_rate was 0.001, now .002" in message
    assert "was 24 images" in message
    succeed(*TRAIN, "--resume", *LONG)
    assert [row["iteration"] for row in metrics()] == list(range(1, 13))
    assert Path("backup/net_6.weights").exists()


@pytest.mark.parametrize("how", [["--resume"], ["--weights", "backup/net_last.weights"]])
def test_a_worse_model_never_replaces_the_best_after_a_resume(stop_at, monkeypatch, how):
    scores = iter([0.1, 0.9, 0.2, 0.3, 0.4, 0.5])
    real = jax_evaluator.JaxEvaluator.evaluate

    def scripted(self, variables, indices):
        score = real(self, variables, indices)
        return score if indices == [0] else replace(score, ap=[next(scores)] * 3)

    monkeypatch.setattr(jax_evaluator.JaxEvaluator, "evaluate", scripted)
    stop_at(5, *LONG, "--map-every", 2)
    best = Path("backup/net_best.weights").read_bytes()
    succeed(*TRAIN, *LONG, "--map-every", 2, *how)
    assert Path("backup/net_best.weights").read_bytes() == best
    assert best[12] == 4 * 4  # images seen


def test_a_restart_from_early_weights_remembers_the_best(stop_at):
    edit("obj.data", "backup =", "saveweights = 2\nbackup =")
    succeed(*TRAIN, "--map")
    edit("backup/net_metrics.jsonl", f'"map": {metrics()[-1]["map"]}', '"map": 0.9')
    stop_at(5, "--weights", "backup/net_2.weights", "--map-every", 3)
    assert not Path("backup/net_6.weights").exists()
    succeed(*TRAIN, "--weights", "backup/net_last.weights", "--map-every", 1, *LONG)
    assert Path("backup/net_best.weights").read_bytes()[12] == 6 * 4


@pytest.mark.parametrize(("flags", "resumed"), [([], " 7: "), (["--clear"], " 1: ")])
def test_a_run_from_its_own_final_weights_can_be_resumed_from_its_first_moment(
    at_iteration, flags, resumed
):
    succeed(*TRAIN)
    earlier = final()
    at_iteration(int(resumed.strip(" :")), lambda: shutil.copytree("backup", "killed"))
    succeed(*TRAIN, *LONG, "--weights", "backup/net_final.weights", *flags)

    assert not Path("killed/net_final.weights").exists()
    assert earlier in [path.read_bytes() for path in Path("killed").rglob("*.weights")]
    assert succeed(*TRAIN, *LONG, "--resume", "--backup", "killed").out.startswith(resumed)
    assert final("killed") == final()


def test_an_extended_run_starts_a_new_average(monkeypatch):
    monkeypatch.setattr(schedule, "EMA_TAIL", 2)
    succeed(*TRAIN, *sets("net.ema_alpha=.99", "net.max_batches=10"))
    assert read_checkpoint(CHECKPOINT).ema == {}
    assert "beyond max_batches" in refuse(*TRAIN, "--resume")


def test_a_log_that_fails_does_not_stop_the_checkpoints(at_iteration):
    path = Path("backup/net_metrics.jsonl")
    at_iteration(2, lambda: (path.unlink(), path.mkdir()))
    assert succeed(*TRAIN).err.count("writing the metrics failed") == 1
    assert read_checkpoint(CHECKPOINT).progress.iteration == 6


def test_resume_points_out_weights_that_it_passes_over():
    Path("backup").mkdir()
    Path("backup/net_last.weights").write_text("Darknet's")
    assert "pass them as --weights" in succeed(*TRAIN, "--resume").err
    assert next(Path("backup").glob("earlier-*/net_last.weights")).read_text() == "Darknet's"


def finish(*argv):
    """In a process of its own, so that its code is compiled just as the killed ones' is."""
    with launch(*argv) as process:
        _, errors = process.communicate()
    assert process.returncode == 0, errors
    return errors


def kill_and_resume(runs, kills, loader):
    flags = (
        *TRAIN,
        *sets("net.max_batches=200", "net.mosaic=1", "yolo.random=1"),
        "--map-every",
        40,
        "--loader",
        loader,
    )
    assert finish(*flags, "--backup", "undisturbed").count("Compiling") == 2
    draws, during_a_save = random.Random(0), 0
    for number in range(runs):
        command = (
            *flags,
            "--resume",
            "--save-every",
            draws.choice([1, 7]),
            "--backup",
            f"run{number}",
        )
        for kill in range(kills):
            with launch(*command, stderr=subprocess.DEVNULL) as process:
                for _ in range(draws.randrange(1, 190 // kills)):
                    process.stdout.readline()
                time.sleep(draws.random() / 100)
                while (
                    (number + kill) % 2
                    and process.poll() is None
                    and not any(Path(f"run{number}").glob(".*.npz.tmp"))
                ):
                    time.sleep(1e-4)
                process.kill()
            during_a_save += any(Path(f"run{number}").glob(".*.tmp"))
        finish(*command)
        assert (final(f"run{number}"), log(f"run{number}")) == (
            final("undisturbed"),
            log("undisturbed"),
        )
    return during_a_save


@pytest.mark.usefixtures("optimised")
@pytest.mark.long
def test_a_run_killed_three_times_ends_with_the_same_bytes():
    kill_and_resume(runs=1, kills=3, loader="host")


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["host", "device"])
@pytest.mark.usefixtures("optimised")
def test_ten_killed_runs_end_with_the_same_bytes(loader):
    assert kill_and_resume(runs=10, kills=1, loader=loader) >= 2


def test_a_slow_machine_saves_by_the_clock(at_iteration, monkeypatch):
    saved = []
    monkeypatch.setattr(saving, "LONGEST_UNSAVED", 0)
    at_iteration(3, lambda: saved.append(read_checkpoint(CHECKPOINT).progress.iteration))
    succeed(*TRAIN)
    assert saved == [2]


def test_a_fresh_run_moves_the_earlier_one_aside():
    succeed(*TRAIN, "--map")
    Path("backup/net_other_last.weights").write_text("another cfg's")
    earlier = {
        name: file for name, file in snapshot().items() if name[0] != "." and "other" not in name
    }
    succeed(*TRAIN, "--seed", 1)
    assert snapshot(next(Path("backup").glob("earlier-net-*"))) == earlier
    assert not Path("backup/net_best.weights").exists()
    assert Path("backup/net_other_last.weights").exists()


def test_two_live_runs_cannot_share_their_files(at_iteration):
    second = []
    at_iteration(2, lambda: second.extend(launch(*TRAIN).communicate()))
    succeed(*TRAIN)
    assert "another run is writing net_*" in second[1]


def test_the_backup_folder_is_made_or_refused_before_training():
    edit("obj.data", "backup = backup", "")
    os.renames("obj.data", "data/obj.data")
    flags = "train", "--cfg", "net.cfg", "--data", "data/obj.data"
    assert str(Path("data/backup").absolute()) in succeed(*flags).err
    edit("data/obj.data", "names =", "backup = C:\\darknet\\backup\nnames =")
    assert "another machine's drive" in succeed(*flags).err
    Path("dead").symlink_to("nowhere")
    assert "a dead link" in refuse(*flags, "--backup", "dead")
    assert "cannot be written" in refuse(*flags, "--backup", "net.cfg/inside")
    assert (
        "not mounted"
        in RunFiles(Path("/media/no-such-drive/backup"), "net").unmounted_drive().problem
    )


def test_a_read_only_folder_is_refused():
    Path("backup").mkdir(0o555)
    folder = "backup" if os.geteuid() else "/sys"  # root can write anywhere but there
    assert "cannot be written" in refuse(*TRAIN, "--backup", folder)


@pytest.fixture
def fill_disk():
    """The kernel then refuses to make any file longer than 100 bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda full=True: resource.setrlimit(
        resource.RLIMIT_FSIZE, (100, before[1]) if full else before
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk(at_iteration, fill_disk):
    flags = *TRAIN, *LONG, "--save-every", 2, "--resume"
    succeed(*flags, "--backup", "undisturbed")
    fill_disk()
    refused = run(*flags)
    fill_disk(False)
    assert "cannot be written" in refused.err
    assert refused.code
    assert not refused.out

    at_iteration(3, fill_disk)
    at_iteration(7, lambda: fill_disk(False))
    at_iteration(11, fill_disk)
    result = run(*flags)
    fill_disk(False)
    assert "warning: saving failed" in result.err
    assert "the final weights cannot be written" in result.err
    assert result.code
    assert read_checkpoint(CHECKPOINT).progress.iteration == 10
    succeed(*flags)
    assert (final(), log()) == (final("undisturbed"), log("undisturbed"))


def test_images_that_vanish(at_iteration, monkeypatch):
    monkeypatch.setattr(image_store, "RETRY_DELAYS", (0,))
    flags = *TRAIN, *sets("net.max_batches=80")
    at_iteration(1, Path("obj/train_0003.png").unlink)
    assert succeed(*flags).err.count("train_0003.png: warning: the image is missing now") == 1

    at_iteration(5, lambda: os.rename("obj", "away"))
    assert "have become unreadable" in refuse(*flags)
    assert read_checkpoint(CHECKPOINT).progress.iteration == metrics()[-1]["iteration"] >= 5


def test_a_read_that_fails_once_is_retried(monkeypatch):
    succeed(*TRAIN, "--backup", "undisturbed")
    real, failures = image_cache.decode, [image_store.ImageError("is missing")]

    def flaky(*arguments):
        if failures:
            raise failures.pop()
        return real(*arguments)

    monkeypatch.setattr(image_cache, "decode", flaky)
    assert "warning" not in succeed(*TRAIN).err
    assert final() == final("undisturbed")


def test_a_lone_bad_update_is_skipped(monkeypatch):
    edit("obj.data", "backup =", "saveweights = 1\nbackup =")
    monkeypatch.setattr(schedule.Schedule, "rate", lambda _, n, seed=0: np.inf if n == 3 else 0.001)
    assert "iteration 3 gave NaN or infinity" in succeed(*TRAIN).err
    assert np.isfinite(np.frombuffer(final()[20:], "<f4")).all()


def test_lasting_divergence_stops_the_run_and_saves_nothing_broken():
    message = refuse(
        *TRAIN, "--save-every", 1, *sets("net.learning_rate=1e15", "net.max_batches=50")
    )
    assert "has diverged: NaN or infinity since iteration" in message
    assert "lower learning_rate" in message
    assert not Path("backup/net_final.weights").exists()
    assert np.isfinite(np.fromfile("backup/net_last.weights", "<f4", offset=20)).all()
    assert "NaN" not in Path("backup/net_metrics.jsonl").read_text()


def test_a_broken_evaluation_fails_before_training_or_only_warns(at_iteration, monkeypatch):
    def broken(*_):
        raise OSError(errno.EIO, "Input/output error")

    at_iteration(1, lambda: monkeypatch.setattr(jax_evaluator.JaxEvaluator, "evaluate", broken))
    monkeypatch.setattr(saving, "write_chart", broken)
    message = succeed(*TRAIN, "--map-every", 2).err
    assert message.count("warning: the evaluation failed") == 3
    assert "warning: drawing the chart failed" in message
    result = run(*TRAIN, "--map")
    assert result.code
    assert not result.out


def test_a_closed_pipe_does_not_end_the_run():
    with launch(*TRAIN, "--map", stderr=subprocess.STDOUT) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert final()


@pytest.mark.long
def test_a_run_that_will_not_fit_is_told_what_does():
    flags = (
        *TRAIN,
        *sets(
            "net.batch=16",
            "net.subdivisions=1",
            "net.width=256",
            "net.height=256",
            "net.max_batches=1",
        ),
    )
    message = refuse(*flags, "--memory-limit", 0.03)
    fits = re.search(r"set subdivisions=(\d+), which fits", message)[1]
    assert (
        f"Using subdivisions={fits}"
        in succeed(*flags, "--memory-limit", 0.03, "--subdivisions", "auto").err
    )
    assert f"\nsubdivisions={fits}\n" in Path("backup/net_effective.cfg").read_text()
    succeed(*flags, "--memory-limit", 0.03, "--subdivisions", fits)
    assert "no subdivisions is enough" in refuse(*flags, "--memory-limit", 0.001)
