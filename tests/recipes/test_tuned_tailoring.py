"""The version, the length and the augmentation that the tuned recipe writes into a run's cfg."""

from dataclasses import replace
from pathlib import Path

import pytest
from helpers import TRAIN, edit, refuse, sets, succeed

from yolojax.cfg.build import read_cfg
from yolojax.cfg.migrations import sweep_overrides
from yolojax.display.listener import Listener
from yolojax.formats.weights import Weights, initial_arrays, write_weights
from yolojax.project.sources import Sources
from yolojax.recipes import tuned_cfg
from yolojax.training.options import TrainingOptions
from yolojax.training.plan import plan_training

pytestmark = pytest.mark.usefixtures("project")
TUNED = *TRAIN, "--recipe", "tuned"


class Notes(Listener):
    text = ""

    def note(self, text):
        self.text += text + "\n"


def planned(*overrides, **sources):
    """The network that a run on 24 images, four to a batch, would train; and what it would say."""
    sources = Sources("net.cfg", "obj.data", overrides=("net.recipe=tuned", *overrides), **sources)
    notes = Notes()
    return plan_training(TrainingOptions(sources=sources), notes).cfg.network, notes.text


def effective(folder="backup"):
    return read_cfg(f"{folder}/net_effective.cfg").network


def crops(network):
    return network.augmentation.mosaic, network.sampling.jitter, network.sampling.resize


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["net.max_batches=599"], (False, 0.2, 1)),
        (["net.max_batches=600"], (True, 0.3, 1.5)),
        (["net.max_batches=600", "net.mosaic=0", "yolo.jitter=0"], (False, 0, 1.5)),
        (["net.max_batches=600", "net.mixup=1", "yolo.resize=1"], (False, 0.3, 1)),
        (["net.max_batches=600", "net.tuned_augment=0"], (False, 0.2, 1)),
        (["net.max_batches=600", "net.tuned_version=1"], (False, 0.2, 1)),
    ],
)
def test_augmentation_widens_at_a_hundred_epochs_unless_the_user_has_set_it(overrides, expected):
    assert crops(planned(*overrides)[0]) == expected


def test_crowded_images_get_mosaics_only_in_a_longer_run():
    for path in Path("obj").glob("train_*.txt"):
        path.write_text("".join(f"0 0.{n} 0.5 0.1 0.2\n" for n in range(1, 6)))
    iterations = 30 * 5 * 24 // 4
    assert crops(planned(f"net.max_batches={iterations - 1}")[0]) == (False, 0.3, 1.5)
    assert crops(planned(f"net.max_batches={iterations}")[0]) == (True, 0.3, 1.5)


@pytest.fixture
def trained():
    write_weights(Path("all.weights"), Weights(initial_arrays(read_cfg("net.cfg").network, 1)))
    return "all.weights"


def test_trained_weights_get_mosaics_at_once_and_wider_crops_only_later(trained):
    network, notes = planned(weights=trained)
    assert crops(network) == (True, 0.2, 1)
    assert "Took mosaic=1, since the run starts from trained weights" in notes
    assert crops(planned("net.max_batches=600", weights=trained)[0]) == (True, 0.3, 1.5)
    for refusal in ("net.mosaic=0", "net.tuned_augment=0", "net.tuned_early_mosaic=0"):
        assert crops(planned(refusal, weights=trained)[0]) == (False, 0.2, 1)


@pytest.mark.parametrize("flags", [(), sets("net.mosaic=0")])
def test_a_short_run_resumes_with_the_mosaics_that_it_had(flags, trained, stop_at):
    stop_at(3, "--recipe", "tuned", "--weights", trained, *flags)
    succeed(*TUNED, "--resume")
    assert effective().augmentation.mosaic == (not flags)


def test_it_never_flips_or_recolours_or_narrows_and_it_makes_room_for_a_mosaics_boxes():
    edit("net.cfg", "max_batches=6", "max_batches=600\nflip=0")
    edit("net.cfg", "[yolo]", "[yolo]\njitter=.4\nmax=5")
    network, notes = planned()
    most = max(len(path.read_text().splitlines()) for path in Path("obj").glob("train_*.txt"))
    assert (*crops(network), network.sampling.max) == (True, 0.4, 1.5, 4 * most)
    assert network.augmentation == replace(read_cfg("net.cfg").network.augmentation, mosaic=True)
    assert f"Took mosaic=1, max={4 * most}, resize=1.5, since the run shows each image 100" in notes
    assert not planned("yolo.max=5")[0].augmentation.mosaic


def test_the_length_follows_the_images_only_if_nobody_chose_it():
    def length(*overrides, **sources):
        return planned(*overrides, **sources)[0].schedule.max_batches

    assert length(adapt=True) == 300 * 24 // 4
    assert length("net.batch=64", adapt=True) == 1000
    assert length("net.batch=2", "net.subdivisions=1", adapt=True) == 300 * 24 // 2
    assert length("net.tuned_epochs=3000", adapt=True) == 6000  # never longer than Darknet's rule
    assert length("net.max_batches=9000", adapt=True) == 9000
    edit("net.cfg", "max_batches=6", "max_batches=9000")
    assert length() == 9000
    assert "add --set net.max_batches=1800" in planned()[1]


def test_a_shortened_run_resumes_at_its_length_and_its_weights_leave_nothing_to_train(
    stop_at, monkeypatch
):
    edit("net.cfg", "[net]", "[net]\ntuned_epochs=0")
    monkeypatch.setattr(tuned_cfg, "FEWEST_ITERATIONS", 5)
    stop_at(3, "--recipe", "tuned", "--adapt")
    monkeypatch.setattr(tuned_cfg, "FEWEST_ITERATIONS", 2)
    said = succeed(*TUNED, "--adapt", "--resume").err
    assert "Kept this run's max_batches=5" in said and "warning" not in said
    again = *TUNED, "--adapt", "--weights", "backup/net_final.weights"
    assert "max_batches=5 leaves nothing to train" in refuse(*again)
    assert "leaves nothing to train" in refuse(*again, "--resume", "--backup", "elsewhere")


def test_weights_that_have_left_their_run_go_on_as_the_cfg_says():
    arrays = initial_arrays(read_cfg("net.cfg").network, 1)
    write_weights(Path("moved.weights"), Weights(arrays, seen=4000 * 4))
    edit("net.cfg", "[net]", "[net]\ntuned_loaded=1")
    network, _ = planned(weights="moved.weights", adapt=True)
    assert (network.schedule.max_batches, network.hyper.tuned.tuned_loaded) == (6000, 1)


def test_the_loaded_layers_are_recorded_and_a_resume_keeps_them(stop_at):
    arrays = initial_arrays(read_cfg("net.cfg").network, 1)
    write_weights(Path("all.weights"), Weights(arrays))
    write_weights(Path("net.conv.1"), Weights({n: a for n, a in arrays.items() if n[0] == "0"}))
    for overrides, weights, loaded in (
        ((), None, 0),
        ((), "all.weights", 4),
        (("0.dontload=1",), "all.weights", 4),
    ):
        assert planned(*overrides, weights=weights)[0].hyper.tuned.tuned_loaded == loaded
    stop_at(3, "--recipe", "tuned", "--weights", "net.conv.1")
    assert "warning" not in succeed(*TUNED, "--resume").err
    assert effective().hyper.tuned.tuned_loaded == 1


def test_a_run_that_declined_augmentation_is_extended_without_it(stop_at):
    stop_at(3, "--recipe", "tuned", *sets("net.tuned_augment=0"))
    sources = Sources("net.cfg", "obj.data", overrides=("net.recipe=tuned", "net.max_batches=600"))
    plan = plan_training(TrainingOptions(sources=sources, resume=True), Listener())
    assert crops(plan.cfg.network) == (False, 0.2, 1)


def test_a_stored_sweeps_trials_keep_its_recipe_unless_the_cfg_has_its_own():
    network = planned(*sweep_overrides(2), adapt=True)[0]
    assert (network.schedule.max_batches, network.hyper.tuned.tuned_box) == (500 * 24 // 4, 6)
    assert planned(*sweep_overrides(3))[0].hyper.tuned.tuned_box == 12
    edit("net.cfg", "[net]", "[net]\ntuned_version=1")
    assert not planned(*sweep_overrides(2))[0].tuned.tuned_augment


def test_a_version_that_no_release_had_is_not_passed_over():
    assert "tuned_version" in refuse(*TUNED, *sets("net.tuned_version=7"))


def test_a_resumed_run_keeps_its_tuned_keys(stop_at):
    stop_at(3, "--recipe", "tuned", *sets("net.tuned_rate=0.03"))
    assert "warning" not in succeed(*TUNED, "--resume").err
    assert effective().tuned.tuned_rate == 0.03
