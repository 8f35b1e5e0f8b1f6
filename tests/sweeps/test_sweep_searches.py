"""Describing a search, and all that is refused before its first trial."""

from pathlib import Path

import pytest
from helpers import ROOT, refuse, training_set
from sweeping import SWEEP, grids

from yolojax.dataset.scan_cache import ScanCache
from yolojax.diagnostics import Problems
from yolojax.display.listener import Listener
from yolojax.project.sources import Sources
from yolojax.sweeps.plan import Sweep, check_sweep
from yolojax.sweeps.ranking import Trial, TrialResult, rank
from yolojax.sweeps.sampling import sample_setting
from yolojax.sweeps.search import Search, parse_grid
from yolojax.sweeps.search_file import read_search
from yolojax.training.options import TrainingOptions


def search_of(text, folder):
    (path := folder / "s.toml").write_text(text)
    search = read_search(str(path), problems := Problems())
    problems.raise_if_failed()
    return search


@pytest.mark.parametrize(
    ("grid", "toml", "values"),
    [
        ("net.hue=0.1, 0.2", "net.hue = [0.1, 0.2]", [("0.1",), ("0.2",)]),
        ("net.hue=0.1,.1,1e-1", '"net.hue" = [0.1, 0.10]', [("0.1",)]),
        ("net.steps=[1, 2],3", "net.steps = [[1, 2], [3]]", [("1,2",), ("3",)]),
        ("4.mask=[0,1]", '4.mask = ["0,1"]', [("0,1",)]),
        (
            "net.width+net.height=32,64:96",
            '"net.width+net.height" = [32, [64, 96]]',
            [("32", "32"), ("64", "96")],
        ),
        (
            "net.max_batches+net.steps=10:[8,9]",
            '"net.max_batches+net.steps" = [[10, [8, 9]]]',
            [("10", "8,9")],
        ),
        ("cfg=[a,b.cfg],C:/a b", 'cfg = ["a,b.cfg", "C:/a b"]', [("a,b.cfg",), ("C:/a b",)]),
    ],
)
def test_a_flag_and_a_file_say_the_same(grid, toml, values, tmp_path):
    (listed,), flagged = (
        search_of(f"[search]\n{toml}", tmp_path).dimensions,
        parse_grid(grid, Problems()),
    )
    assert list(flagged.values.values()) == values
    assert (listed.keys, listed.values) == (flagged.keys, flagged.values)


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        (grids("net.steps=2,4"), ["takes a list", "brackets"]),
        (grids("net.steps=[2,4"), ["do not pair up"]),
        (grids("momentum=.8,.9"), ["write net.momentum"]),
        (grids("net.momentm=.8,.9"), ["--grid net.momentm=.8,.9: error", "did you mean momentum"]),
        (grids("net.momentum=.8,1.5", "net.hue=x,0"), ["=1.5' is out of range", "not a number"]),
        (grids("net.momentum=.8,"), ["a value is empty"]),
        (grids("net.batch=4 8"), ["has a space"]),
        (grids("net.hue=0,.1", "net.hue=.2"), ["swept twice"]),
        (grids("net.angle=0,5"), ["every value of net.angle would train the same way"]),
        (["--recipe", "tuned", *grids("net.learning_rate=.1,.2")], ["this recipe ignores it"]),
        (["--recipe", "tuned", *grids("yolo.iou_normalizer=.1,.2")], ["this recipe ignores it"]),
        (["--metric", "val_loss", *grids("net.recipe=darknet,tuned")], ["different scales"]),
        (grids("net.tuned_rate=.1,.2"), ["this recipe ignores it"]),
        (grids("net.width+net.height=32:32:32"), ["3 parts for 2 keys"]),
        (grids("net.policy=constant,steps", "net.hue=0,.1"), ["policy=steps has no steps="]),
        (grids("3.filters=16,17"), ["filters=17 does not fit"]),
        (grids("cfg=net.cfg,absent.cfg"), ["absent.cfg: error", "no such file"]),
        (grids("weights=absent.weights"), ["absent.weights: error"]),
        (
            grids(*(f"net.{k}={','.join(map(str, range(30)))}" for k in ("hue", "blur", "power"))),
            ["27,000"],
        ),
        ([], ["nothing to sweep"]),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_written(flags, phrases, project):
    message = refuse(*SWEEP, *flags)
    assert all(phrase in message for phrase in phrases), message
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("text", "line", "phrase"),
    [
        ("[search]\nnet.hue = [.1]", 2, "write .5 as 0.5"),
        ("[search]\nnet.hue = [0.1]\nnet.hue = [0.2]", 3, "give each key once"),
        ("trails = 3\n[search]\nnet.hue = [0.1]", 1, "did you mean trials"),
        ('\nmetric = "AP"\n[search]\nnet.hue = [0.1]', 2, '"map" or'),
        ("version = 2", 1, "upgrade yolojax"),
        ("[search]", 1, "nothing to search"),
        ("[search]\nnet.hue = [0.1]\ntrials = 3", 3, "move it above [search]"),
        ("[search]\nnet.hue = 0.1", 2, "neither a list nor a range"),
        ("[search]\nnet.hue = []", 2, "has no values"),
        ("[search]\nnet.steps = [2, 4]", 2, "list of lists"),
        ("[search]\nnet.hue = {low = 0, high = 1}", 2, "needs a budget"),
        ("[search]\nnet.hue = {low = 1, high = 0}", 2, "not below"),
        ("[search]\nnet.hue = {low = 0, hihg = 1}", 2, "did you mean high"),
        ("[search]\nnet.hue = {low = 0, high = nan}", 2, "needs numbers"),
        ("[search]\nnet.hue = {low = 0, high = 1, log = true}", 2, "above 0"),
        ("[search]\nnet.hue = {low = 0, high = 1, step = 0.3}", 2, "do not lead"),
        ("[search]\nnet.hue = {low = 0, high = 1, step = 0.3333333334}", 2, "do not lead"),
        ("[search]\nnet.burn_in = {low = 0.5, high = 9}", 2, "whole numbers"),
        ("[search]\nnet.policy = {low = 0, high = 9}", 2, "list its values"),
        ('trials = 3\n[search."net.momentum"]\nlow = 0.5\nhigh = 1', 2, "below 1"),
    ],
)
def test_a_bad_search_file_is_refused_at_its_line(text, line, phrase, project):
    Path("s.toml").write_text(text)
    message = refuse(*SWEEP, "--search", "s.toml")
    assert f"s.toml:{line}: error" in message and phrase in message, message
    assert not Path("out").exists()


def test_the_example_suits_a_bundled_cfg(project):
    search = read_search(str(ROOT / "configs/sweep.toml"), problems := Problems())
    search.check(problems)
    check_sweep(
        Sweep(search, TrainingOptions(sources=Sources("demo.cfg", "obj.data")), project), Listener()
    )
    assert not problems and search.prunes and not search.is_grid


def test_a_key_that_one_of_the_swept_recipes_uses_is_accepted(project):
    texts = "net.recipe=darknet,tuned", "net.momentum=.8,.9"
    search = Search(dimensions=tuple(parse_grid(text, Problems()) for text in texts))
    options = TrainingOptions(sources=Sources("net.cfg", "obj.data"))
    check_sweep(Sweep(search, options, project), Listener())


def test_a_flag_that_a_swept_key_replaces_is_pointed_out(project):
    flags = "--recipe", "tuned", "--cfg", "absent.cfg", "--weights", "absent.weights"
    message = refuse(*SWEEP, *flags, *grids("net.recipe=darknet", "weights=other.weights"))
    assert "--recipe: warning: net.recipe is swept" in message
    assert "--weights: warning: weights is swept" in message


def test_the_sampler_repeats_no_setting_and_learns_from_results(tmp_path):
    search = search_of("trials = 30\n[search]\nnet.burn_in = {low = 0, high = 99}", tmp_path)
    trials = []
    for number in range(30):
        setting = sample_setting(search, rank(trials, search), 0)
        outcome = TrialResult(state="finished", value=-abs(int(setting[0]) - 20))
        trials.append(Trial(number, setting, 0, outcome))
    assert len({trial.setting for trial in trials}) == 30
    assert sum(trial.outcome.value > -20 for trial in trials[-15:]) >= 12


def test_a_budget_that_covers_every_combination_makes_a_grid(tmp_path):
    search = search_of(
        "trials = 9\n[search]\nnet.hue = {low = 0, high = 0.3, step = 0.1}", tmp_path
    )
    assert search.is_grid and not search.prunes
    assert list(search.grid()) == [("0",), ("0.1",), ("0.2",), ("0.3",)]
    assert not Search(dimensions=search.dimensions, trials=3).is_grid


def test_steps_through_zero_meet_it_exactly(tmp_path):
    search = search_of("[search]\nnet.gamma = {low = -0.3, high = 0.1, step = 0.1}", tmp_path)
    assert search.dimensions[0].labels() == ["-0.3", "-0.2", "-0.1", "0", "0.1"]


def test_a_fault_of_every_value_is_reported_once(project):
    assert refuse(*SWEEP, *grids("99.stride=1,2,3")).count("no section 99") == 1


def test_a_kept_scan_drops_the_boxes_that_each_size_would(project):
    Path(Path("train.txt").read_text().split()[0]).with_suffix(".txt").write_text("0 .5 .5 .02 .5")

    def boxes(side, scans):
        sources = Sources("net.cfg", "obj.data", overrides=(f"net.width={side}",))
        _, dataset = training_set(*sources.overrides, scans=scans)
        return [rows.tolist() for rows in dataset.boxes]

    scans = ScanCache()
    assert boxes(64, scans) == boxes(64, None) != boxes(32, scans) == boxes(32, None)
