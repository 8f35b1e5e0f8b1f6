"""Weights know their classes, and keep what they have learned when the list changes."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import BODY, NET, TRAIN, edit, loaded, refuse, run, sets, succeed

import yolojax
from yolojax.cfg.build import read_cfg
from yolojax.display.listener import Listener
from yolojax.formats import coco
from yolojax.formats.classes import places_among
from yolojax.formats.weights import Weights, initial_arrays, write_weights
from yolojax.project.learned_classes import ClassChange
from yolojax.project.sources import Sources
from yolojax.training.options import TrainingOptions
from yolojax.training.plan import plan_training

pytestmark = pytest.mark.usefixtures("project")
FINAL = "backup/net_final.weights"


def names():
    return Path("obj.names").read_text().split()


def rename(wanted):
    """The labels follow their names."""
    old = names()
    for path in Path("obj").glob("*.txt"):
        rows = (line.split(" ", 1) for line in path.read_text().splitlines())
        kept = ((old[int(label)], box) for label, box in rows if old[int(label)] in wanted)
        path.write_text("".join(f"{wanted.index(name)} {box}\n" for name, box in kept))
    Path("obj.names").write_text("\n".join(wanted))
    edit("obj.data", f"classes = {len(old)}", f"classes = {len(wanted)}")


def random_weights(path, learned=None, seen=0):
    arrays = initial_arrays(read_cfg("net.cfg").network, 1)
    arrays["3.bias"] = np.random.default_rng(0).random(len(arrays["3.bias"]), np.float32)
    write_weights(Path(path), Weights(arrays, seen))
    if learned:
        Path("learned.names").write_text("\n".join(learned))
    return arrays


def test_names_match_exactly_first_and_then_in_any_spelling():
    assert places_among(["cat", "Cat", "hot dog"], ["Cat", "hot_dog", "cat", "CAT"]) == [
        1,
        2,
        0,
        None,
    ]
    theirs = ["motorcycle", "airplane", "couch", "potted plant", "dining table", "tv"]
    assert places_among(coco.NAMES, theirs) == [3, 4, 57, 58, 60, 62]
    assert places_among(["1-2"], ["12"]) == [None]


def test_a_runs_classes_are_matched_by_name_in_every_command():
    def scores():
        said = succeed("eval", "--iou-thresh", 0.01, "--json", "s.json").err
        each = json.loads(Path("s.json").read_text())["classes"]
        return {row["name"]: row["ap"] for row in each}, said

    succeed(*TRAIN, "--recipe", "tuned")
    (before, _), learned = scores(), names()
    assert Path("backup/net_classes.names").read_text().split() == learned
    assert len(set(before.values())) == 3
    assert list(yolojax.load("backup/net_effective.cfg", FINAL).names) == learned

    rename(learned[1:] + learned[:1])
    after, said = scores()
    assert after == pytest.approx(before) and "the classes in another order" in said
    assert "another order" in succeed("export", "--out", "m.onnx").err
    stored = {each.key: each.value for each in onnx.load("m.onnx").metadata_props}
    assert json.loads(stored["names"]) == names()
    assert "this run learned the classes in another order" in refuse(
        *TRAIN, "--recipe", "tuned", "--resume"
    )

    rename(["yak", *learned[:2], "emu"])
    after, said = scores()
    assert [after[name] for name in learned[:2]] == pytest.approx([before[n] for n in learned[:2]])
    assert "yak, emu cannot be detected" in said


def test_a_run_without_names_is_read_by_position():
    succeed(*TRAIN)
    Path("backup/net_classes.names").unlink()
    rename(names()[::-1])
    assert "warning" not in succeed("eval").err


HEADS = {
    "yolo": ("[yolo]\nmask=0,1\nanchors=6,6, 10,10", 5),
    "gaussian": ("[Gaussian_yolo]\nmask=0,1\nanchors=6,6, 10,10", 9),
    "region": ("[region]\nanchors=1,1, 2,2\nsoftmax=1\ncoords=4", 5),
}


@pytest.mark.parametrize(
    ("kind", "recipe"), [*((kind, "darknet") for kind in HEADS), ("yolo", "tuned")]
)
def test_training_keeps_the_boxes_and_each_known_class(kind, recipe):
    head, common = HEADS[kind]
    last = f"[convolutional]\nfilters={2 * (common + 2)}\nactivation=linear\n"
    Path("net.cfg").write_text(f"{NET}{BODY}{last}{head}\nclasses=2\nnum=2\n")
    old = random_weights("old.weights", [names()[2], names()[0]], seen=8)
    sources = Sources(
        "net.cfg", "obj.data", "old.weights", overrides=(f"net.recipe={recipe}",), adapt=True,
        weights_names="learned.names",
    )  # fmt: skip
    plan = plan_training(TrainingOptions(sources=sources), Listener())

    assert plan.start.progress.iteration == 0
    assert (
        plan.cfg.network.hyper.heads[0].anchors
        == read_cfg("net.cfg").network.hyper.heads[0].anchors
    )
    for name in ("3.kernel", "3.bias"):
        was, now = old[name].reshape(-1, 2, common + 2), plan.start.weights[name]
        now = now.reshape(-1, 2, common + 3)
        assert np.array_equal(now[..., [*range(common), common + 2, common]], was)
        assert np.allclose(now[..., common + 1], 0 if name == "3.kernel" else -np.log(3))


def test_a_tuned_runs_cfg_takes_a_fourth_class_and_the_run_is_set_aside_with_its_names():
    succeed(*TRAIN, "--recipe", "tuned")
    learned, first = names(), read_cfg("backup/net_effective.cfg").network
    shutil.copy("backup/net_effective.cfg", "net.cfg")
    rename([*learned, "star"])
    said = succeed(*TRAIN, "--adapt", "--weights", FINAL, *sets("net.max_batches=2")).err
    assert "3 classes matched by name; star will start fresh" in said
    second = read_cfg("backup/net_effective.cfg").network
    assert second.hyper.heads[0].anchors == first.hyper.heads[0].anchors
    (earlier,) = Path("backup").glob("earlier-*")
    assert (earlier / "net_classes.names").read_text().split() == learned
    assert "mAP@0.50" in succeed("compare", earlier, "backup").out


def test_weights_that_a_run_started_from_keep_their_names_in_a_copied_folder():
    succeed(*TRAIN)
    learned = names()
    shutil.copy(FINAL, "backup/net_best.weights")
    rename(learned[::-1])
    succeed(*TRAIN, "--weights", "backup/net_best.weights")
    Path("backup/net_best.weights").touch()
    assert "another order" in succeed("eval", "--weights", "backup/net_best.weights").err
    assert "another order" not in succeed("eval").err


@pytest.mark.parametrize(
    ("learned", "wanted", "places"),
    [("102", "012", [1, 0, 2]), ("01", "01x", [0, 1, None]), ("abc", "012", None)],
)
def test_digits_are_names_too_if_the_other_list_has_them(learned, wanted, places):
    change = ClassChange.between(list(learned), list(wanted))
    assert (change and change.places) == places


def test_cocos_names_are_known_in_another_order_though_one_is_misspelt():
    edit("net.cfg", "filters=16", "filters=170")
    edit("net.cfg", "classes=3", "classes=80")
    old = random_weights("big.weights")["3.bias"]
    Path("obj.names").write_text("\n".join(coco.NAMES[::-1]).replace("drier", "dryer"))
    model = loaded(Sources("net.cfg", weights="big.weights", names="obj.names"))
    assert model.weights.arrays["3.bias"][5] == old[84]


def test_eighty_classes_are_cocos_unless_the_user_says_otherwise():
    edit("net.cfg", "filters=16", "filters=170")
    edit("net.cfg", "classes=3", "classes=80")
    old = random_weights("big.weights", [f"c{n}" for n in range(79)] + ["dog"])["3.bias"]
    Path("obj.names").write_text("dog\nmotorcycle\nperson")
    for stated, rows in ((None, [16, 3, 0]), ("learned.names", [79])):
        sources = Sources("net.cfg", "obj.data", "big.weights", weights_names=stated)
        bias = loaded(sources).weights.arrays["3.bias"]
        assert list(bias[5 : 5 + len(rows)]) == [old[5 + row] for row in rows]
    files = *TRAIN[1:], "--weights", "big.weights"
    assert "taken to be COCO's" in run("check", *files, "--adapt").err
    assert "3 names, and big.weights has 80" in refuse(
        "eval", *files, "--weights-names", "obj.names"
    )
    Path("obj.names").write_text("a\nb\nc")
    assert "none of a, b, c" in refuse("eval", *files, "--adapt")


def test_a_bare_command_says_when_the_best_weights_scored_higher():
    succeed(*TRAIN, "--map-every", 3)
    rows = [{"iteration": n, "map": score, "val_loss": 1} for n, score in ((3, 0.5), (6, 0.25))]
    Path("backup/net_metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for command in (["eval"], ["export"], ["detect", "obj/valid_0000.png"]):
        said = succeed(*command).err
        assert "net_best.weights scored higher: an mAP of 0.5000 at iteration 3" in said
