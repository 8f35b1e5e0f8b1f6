"""A run goes on saving when its folder is taken away."""

import shutil
import signal
from pathlib import Path

import pytest
from helpers import TRAIN, edit, metrics, run, succeed

import yolojax
from yolojax.api.progress import Logged
from yolojax.cli.console import Console
from yolojax.formats.weights import check_header
from yolojax.metrics.darknet_map import Score
from yolojax.project.run_files import Claim, RunFiles


@pytest.fixture(autouse=True)
def prompt(project, prompt_saves):
    pass


def test_the_folder_is_made_again_with_all_that_a_resume_needs(at_iteration):
    at_iteration(3, lambda: Path("backup").rename("moved"))
    at_iteration(4, lambda: signal.raise_signal(signal.SIGTERM))
    said = run(*TRAIN, "--save-every", 1).err
    assert "moved or deleted" in said and "failed" not in said
    assert "is saved in backup/net_last.weights" in said
    assert Path("backup/net_effective.cfg").exists()
    succeed(*TRAIN, "--resume")
    assert [row["iteration"] for row in metrics()] == [1, 2, 3, 4, 5, 6]
    succeed(*TRAIN, "--backup", "calm")
    assert len({Path(f"{f}/net_final.weights").read_bytes() for f in ("backup", "calm")}) == 1


def test_the_final_weights_outlast_a_deletion_during_the_last_scoring(monkeypatch):
    monkeypatch.setattr(Console, "score", lambda *_: shutil.rmtree("backup"))
    succeed(*TRAIN, "--map")
    assert Path("backup/net_final.weights").exists()


def test_a_run_that_has_taken_the_name_is_left_alone(at_iteration):
    claims = []

    def take_over():
        Path("backup").rename("moved")
        claims.append(Claim(RunFiles(Path("backup"), "net"), 0))

    at_iteration(3, take_over)
    assert "backup-2/net_final.weights" in succeed(*TRAIN).err
    assert not list(Path("backup").glob("net_*"))
    claims[0].close()


def test_a_finished_run_that_is_put_in_the_folders_place_is_kept(at_iteration):
    succeed(*TRAIN, "--backup", "old", "--seed", 1)
    weights = Path("old/net_final.weights").read_bytes()
    at_iteration(3, lambda: (Path("backup").rename("moved"), Path("old").rename("backup")))
    succeed(*TRAIN)
    assert next(Path("backup").glob("earlier-*/net_final.weights")).read_bytes() == weights
    assert [row["iteration"] for row in metrics()] == [1, 2, 3, 4, 5, 6]


def test_python_names_the_folder_that_the_run_ended_in(monkeypatch):
    claims = []

    def take_over(_, figures):
        if figures.iteration == 3:
            Path("backup").rename("moved")
            claims.append(Claim(RunFiles(Path("backup"), "net"), 0))

    monkeypatch.setattr(Logged, "iteration", take_over)
    finished = yolojax.train("net.cfg", "obj.data")
    claims[0].close()
    assert finished.weights.parent.name == "backup-2" and finished.weights.exists()
    assert len(finished.metrics) == 6


def test_best_weights_that_went_with_the_folder_are_written_again(at_iteration, monkeypatch):
    falling, usual = iter([0.9, 0.5, 0.4]), Score.metrics
    monkeypatch.setattr(Score, "metrics", lambda self: usual(self) | {"map": next(falling)})
    at_iteration(3, lambda: shutil.rmtree("backup"))
    succeed(*TRAIN, "--map-every", 2)
    assert check_header("backup/net_best.weights") == 4 * 4


def test_an_edited_effective_cfg_outlasts_a_resume(stop_at):
    stop_at(2)
    stop_at(4, "--resume", "--set", "net.hue=.2")
    assert not list(Path("backup").glob("*.bak"))
    edit("backup/net_effective.cfg", "width=32", "width=64")
    succeed(*TRAIN, "--resume")
    assert "width=64" in Path("backup/net_effective.cfg.bak").read_text()


def test_anothers_events_stay_in_the_tensorboard_folder(stop_at):
    from tensorboardX import SummaryWriter

    with SummaryWriter("backup/net_tensorboard", filename_suffix=".theirs") as theirs:
        theirs.add_scalar("accuracy", 1, 1)
    stop_at(2, "--tensorboard")
    succeed(*TRAIN, "--resume", "--tensorboard")
    endings = [path.suffix == ".theirs" for path in Path("backup/net_tensorboard").iterdir()]
    assert sorted(endings) == [False, True]
