"""A sweep trains as `train` does, compiles and reads once, and survives its trials."""

import collections
import shutil
from pathlib import Path

import jax
import pytest
from helpers import BODY, CFG, HEAD, NET, TRAIN, edit, refuse, run, sets, succeed
from sweeping import SWEEP, column, final, grids, results

from yolojax.dataset.dataset import Scanner
from yolojax.inference.jax_evaluator import JaxEvaluator
from yolojax.loader import image_store
from yolojax.metrics import darknet_map
from yolojax.runtime import memory
from yolojax.spec import hyper
from yolojax.spec.keys import fields_of
from yolojax.sweeps.search import bracketed
from yolojax.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("project")


def test_a_trial_has_the_bytes_and_the_files_of_train():
    shared = sets("net.policy=steps", "net.scales=.5,.5")
    done = succeed(*SWEEP, *shared, *grids("net.steps=[2,4],[3,5]"), "--seeds", 2, "--seed", 7)
    assert not Path(".yolojax-run.json").exists()
    succeed(*TRAIN, *shared, *sets("net.steps=3,5"), "--seed", 8)

    assert column("net.steps") == ["[2,4]", "[2,4]", "[3,5]", "[3,5]"]
    assert column("seed") == ["7", "8", "7", "8"]
    assert final(3) == Path("backup/net_final.weights").read_bytes()
    assert len({final(number) for number in range(4)}) == 4
    usual = {path.name for path in Path("backup").glob("net_*")}
    assert usual <= {path.name for path in Path("out/trial-003").iterdir()}
    leader = max(results(), key=lambda row: float(row["mean"]))
    effective = Path("out", leader["folder"], "net_effective.cfg")
    assert Path("out/best.cfg").read_text() == effective.read_text()
    assert "spread" in done.out and "noise" in done.out


# Every kind of head, set up so that each of its numbers matters.
EVERY_HEAD = f"""{NET}{BODY}{HEAD}iou_loss=ciou
[route]
layers=2
{HEAD.replace("16", "24").replace("yolo", "Gaussian_yolo")}[route]
layers=2
{HEAD.replace("yolo", "region").replace("mask=0,1", "")}"""
PLACES = {hyper.Hyper: "net", hyper.YoloHyper: "4", hyper.RegionHyper: "10"}
PLACES[hyper.TunedHyper] = "net"
ELSEWHERE = {"uc_normalizer": "7"}
ADAM = ("B1", "B2", "eps")
# A traced key's value in the first trial, and in the one trial that changes it.
VALUES = {
    "momentum": (0.9, 0.5),
    "decay": (0.0005, 0.1),
    "B1": (0.9, 0.5),
    "B2": (0.999, 0.5),
    "eps": (1e-6, 1),
    "anchors": ("3,3,6,6", "2,2,9,9"),
    "scale_x_y": (1, 1.2),
    "ignore_thresh": (1, 0.01),
    "truth_thresh": (1, 0.01),
    "iou_thresh": (1, 0.01),
    "iou_normalizer": (0.75, 0.1),
    "obj_normalizer": (1, 0.5),
    "cls_normalizer": (1, 0.5),
    "uc_normalizer": (1, 0.5),
    "delta_normalizer": (1, 0.5),
    "max_delta": (100, 0.01),
    "label_smooth_eps": (0, 0.1),
    "counters_per_class": ("1,2,3", "3,2,1"),
    "thresh": (0.9, 0.001),
    "coord_scale": (1, 0.5),
    "object_scale": (1, 0.5),
    "noobject_scale": (1, 0.5),
    "class_scale": (1, 0.5),
    "tuned_slots": (4, 2),
    "tuned_box": (6, 1),
    "tuned_class": (1, 3),
    "tuned_balance": (0.5, 0),
    "tuned_sharpness": (2, 1),
    "tuned_loaded": (2, 0),
    "tuned_loaded_rate": (0.4, 1),
    "tuned_first_rate": (0.3, 1),
    "tuned_bias_rate": (0.1, 0.2),
    "tuned_head_rate": (0.5, 1),
}


def traced_keys(update):
    owners = [each for each in vars(hyper).values() if hasattr(each, "_fields")]
    owners.remove(hyper.ClassHyper)  # a classifier's; a detector has its one key in each head
    for owner in owners:
        for key in fields_of(owner):
            assert owner in PLACES, f"say in PLACES which section takes {owner.__name__}'s keys"
            assert key in VALUES, f"{key} is a traced key: add two values for it to VALUES"
            if update == ("adam" if key in ADAM else "tuned" if "tuned" in key else "sgd"):
                yield f"{ELSEWHERE.get(key, PLACES[owner])}.{key}", VALUES[key]


@pytest.fixture
def compilations():
    """By function, as JAX itself reports them."""
    counts = collections.Counter()

    def listen(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            counts[fun_name] += 1

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield counts
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("update", ["sgd", "adam", "tuned"])
@pytest.mark.long
def test_every_traced_key_changes_the_result_on_one_compilation(update, compilations):
    # A graph of its own, which no other test can have compiled.
    Path("net.cfg").write_text(
        (EVERY_HEAD if update == "sgd" else CFG).replace("ility=.1", "ility=.125")
    )
    keys = dict(traced_keys(update))
    settings = [
        ":".join(bracketed(str(pair[key == changed])) for key, pair in keys.items())
        for changed in (None, *keys)
    ]
    grid = f"{'+'.join(keys)}={','.join(settings)}"
    flags = {"sgd": [], "adam": sets("net.adam=1"), "tuned": ["--recipe", "tuned"]}[update]
    succeed(*SWEEP, *flags, *sets("net.max_batches=3"), *grids(grid))

    assert column("state") == ["finished"] * len(settings)
    assert [key for number, key in enumerate(keys, 1) if final(number) == final(0)] == []
    assert sum(count for name, count in compilations.items() if "train_step" in name) == 1


def test_lists_are_read_and_images_decoded_once(monkeypatch):
    calls = collections.Counter()

    def count(owner, name, key):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: calls.update([key(*a)]) or real(*a))

    count(Scanner, "scan", lambda scanner, track: scanner.source)
    count(image_store, "decode", lambda path, *_: path)
    count(JaxEvaluator, "evaluate", lambda *_: "evaluations")
    succeed(*SWEEP, *grids("net.momentum=.7,.8,.9"), "--workers", 1)
    assert calls.pop("evaluations") == 3 + 1
    assert len(calls) > 10 and set(calls.values()) == {1}


def test_cfgs_of_one_stem_and_their_weights_are_swept():
    succeed(*TRAIN)
    Path("b").mkdir()
    Path("b/net.cfg").write_text(CFG.replace("hue=.1", "hue=.3"))
    shutil.copy("backup/net_final.weights", "start.weights")
    start = "--weights", "start.weights", "--clear"
    succeed(*SWEEP, "--cfg", "b/net.cfg", *start)
    succeed(*TRAIN, "--cfg", "b/net.cfg", *start)
    assert column("cfg") == ["net.cfg", "b/net.cfg"]
    assert final(0) != final(1) == Path("backup/net_final.weights").read_bytes()


@pytest.mark.slow
def test_the_input_size_is_swept():
    done = succeed(*SWEEP, *grids("net.width+net.height=32,48:16", "net.momentum=.8,.9"))
    succeed(*TRAIN, *sets("net.width=48", "net.height=16", "net.momentum=.9"))
    assert done.err.count("Compiling") == 2
    assert final(3) == Path("backup/net_final.weights").read_bytes()


def test_a_sampled_setting_that_is_not_valid_fails_its_trial(monkeypatch):
    Path("s.toml").write_text("trials = 2\n[search]\nnet.hue = {low = 0, high = 1}")
    draws = iter([("0.5",), ("0.25",)])
    monkeypatch.setattr("yolojax.sweeps.study.sample_setting", lambda *_: next(draws))
    monkeypatch.setattr("yolojax.recipes.recipe.check_training", reject_half)
    succeed(*SWEEP, "--search", "s.toml")
    assert list(zip(column("state"), column("cause"), strict=True)) == [
        ("failed", "half"),
        ("finished", ""),
    ]


def reject_half(cfg, problems, **_):
    if cfg.network.augmentation.hue == 0.5:
        problems.error(cfg.sections[0].place("hue"), "half")


def test_divergence_and_a_lack_of_memory_fail_one_trial_each(monkeypatch):
    step, scratch = Trainer.step, memory.scratch_bytes

    def exhausting(trainer, batch):
        if trainer.network.schedule.learning_rate == 0.002:
            monkeypatch.setattr(memory, "scratch_bytes", foreseen)
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory")
        return step(trainer, batch)

    def foreseen(compiled):
        monkeypatch.setattr(memory, "scratch_bytes", scratch)
        return 2**50

    monkeypatch.setattr(Trainer, "step", exhausting)
    succeed(*SWEEP, *grids("net.learning_rate=1e30,0.002,0.003,0.001"))
    assert column("state") == ["failed", "failed", "failed", "finished"]
    for cause, words in zip(column("cause"), ("diverged", "out of memory", "GiB"), strict=False):
        assert words in cause
    assert "learning_rate=0.001" in Path("out/best.cfg").read_text()


def test_a_sweep_whose_every_trial_fails_says_so():
    assert "every trial failed" in refuse(*SWEEP, *grids("net.learning_rate=1e30,1e31"))
    assert column("state") == ["failed"] * 2
    assert not Path("out/best.cfg").exists() and "diverged" in Path("out/sweep.html").read_text()


def test_lost_images_stop_the_sweep_and_fail_no_trial(monkeypatch):
    images = Path(Path("train.txt").read_text().split()[0]).parent
    with monkeypatch.context() as patch:
        patch.setattr("yolojax.loader.image_store.RETRY_DELAYS", ())
        real = Trainer.compiled
        patch.setattr(
            Trainer, "compiled", lambda *a: (images.exists() and images.rename("gone"), real(*a))[1]
        )
        assert "unreadable" in refuse(*SWEEP, *grids("net.momentum=.8,.9"))
    assert column("state") == ["unfinished"]
    Path("gone").rename(images)
    succeed(*SWEEP, *grids("net.momentum=.8,.9"))
    assert column("state") == ["finished"] * 2


def test_running_again_skips_finished_trials_and_can_add_seeds():
    command = *SWEEP, *grids("net.B1=.5,.6")
    assert "net.B1 changed neither" in succeed(*command).out
    before = results()
    edit("net.cfg", "[net]", "# a comment\n[net]")
    assert "Trial" not in succeed(*command).err
    assert results() == before
    succeed(*command, "--seeds", 2)
    assert column("seed") == ["0", "0", "1", "1"]


def test_best_cfg_has_the_tuned_anchors_even_without_its_trials_files():
    command = *SWEEP, "--recipe", "tuned", *grids("net.tuned_rate=.01")
    succeed(*command)
    trained = Path("out/trial-000/net_effective.cfg").read_text()
    shutil.rmtree("out/trial-000")
    succeed(*command)
    assert "scale_x_y=2" in trained and Path("out/best.cfg").read_text() == trained


def test_a_changed_search_is_reported_and_nothing_is_touched():
    command = *SWEEP, *grids("net.momentum=.9")
    succeed(*command)
    journal = Path("out/sweep.journal").read_bytes()
    assert "net.momentum was .9, now .8,.9" in refuse(*SWEEP, *grids("net.momentum=.9,.8"))
    assert "--seed was 0, now 1" in refuse(*command, "--seed", 1)
    assert "--set was absent, now net.hue=0" in refuse(*command, *sets("net.hue=0"))
    assert "stored in sweep.journal" in refuse(*command, "--storage", "sqlite:///a.db")
    Path(Path("valid.txt").read_text().split()[0]).with_suffix(".txt").write_text("")
    assert "the validation data was 6 images" in refuse(*command)
    edit("net.cfg", "hue=.1", "hue=.2")
    assert "the cfg's content was" in refuse(*command)
    assert Path("out/sweep.journal").read_bytes().startswith(journal)
    assert column("state") == ["finished"]


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [("net.cfg", "hue=.1", "hue=.2"), ("obj.data", "valid.txt", "train.txt")],
)
def test_a_file_that_is_edited_meanwhile_stops_the_sweep(path, old, new, monkeypatch):
    weights, changed = Trainer.snapshot, Path(path).read_text().replace(old, new)
    monkeypatch.setattr(
        Trainer, "snapshot", lambda self: Path(path).write_text(changed) and weights(self)
    )
    assert "changed during the sweep" in refuse(*SWEEP, *grids("net.momentum=.8,.9"))
    assert column("state") == ["finished", "unfinished"]


@pytest.mark.parametrize("flags", [(), ("--prune",)])
def test_a_grid_prunes_only_when_asked(flags, monkeypatch):
    falling = iter(range(1000, 0, -1))
    monkeypatch.setattr(darknet_map.Score, "map", property(lambda _: next(falling) / 1000))
    succeed(*SWEEP, *grids("net.momentum=.6,.7,.8,.9"), "--map-every", 3, *flags)
    assert column("state") == ["finished"] * 3 + ["pruned" if flags else "finished"]
    assert column("iterations")[3] == ("3" if flags else "6")
    assert final(3)


def test_a_sampled_search_keeps_to_its_ranges_and_budgets():
    Path("s.toml").write_text(
        'trials = 3\nmetric = "val_loss"\nprune = false\n[search]\n'
        "net.learning_rate = {low = 1e-4, high = 1e-2, log = true}\n"
        "net.burn_in = {low = 0, high = 4}\nnet.flip = [true, false]\n"
    )
    succeed(*SWEEP, "--search", "s.toml", "--minutes", 1e-6)
    assert len(results()) == 1
    succeed(*SWEEP, "--search", "s.toml")
    rows = results()
    assert len({row["net.learning_rate"] for row in rows}) == len(rows) == 3
    assert all(1e-4 <= float(row["net.learning_rate"]) <= 1e-2 for row in rows)
    assert min(rows, key=lambda row: float(row["val_loss"]))["rank"] == "1"
    keys = "net.learning_rate", "net.burn_in", "net.flip"
    assert run(*TRAIN, *sets(*(f"{key}={rows[2][key]}" for key in keys))).code == 0
    assert final(2) == Path("backup/net_final.weights").read_bytes()
