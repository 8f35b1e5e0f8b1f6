"""What `init` chooses for a project's cfg."""

from pathlib import Path

import pytest
from exports import picture, write
from helpers import write_project

import yolojax
from yolojax.cfg.build import read_cfg


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(size, share, count=8, folder="set"):
    """Each has one box, whose sides are this share of its own."""
    for number in range(count):
        picture(f"{folder}/{number:x}a.jpg", size, comment=f"{folder}{number}")
        write(f"{folder}/{number:x}a.txt", f"0 .5 .5 {share} {share}\n")


def chosen(source="set", cfg="yolo-fastest-1.1.cfg", **options):
    return read_cfg(
        str(yolojax.init(source, "out", cfg=cfg, valid_percent=0, **options).cfg)
    ).network


@pytest.mark.parametrize(
    ("size", "share", "expected"),
    [
        ((800, 800), 0.5, (320, 320)),  # the cfg's own is enough
        ((1600, 400), 0.5, (544, 192)),  # its area, at three to one
        ((800, 800), 0.08, (512, 512)),  # 2.5 cells of 16 pixels, over 0.08
        ((800, 450), 0.08, (672, 384)),
        ((800, 800), 0.02, (640, 640)),
        ((384, 384), 0.02, (480, 480)),  # the pictures, enlarged by a quarter
        ((64, 64), 0.1, (320, 320)),
    ],
)
def test_the_input_follows_the_boxes_and_the_pictures(size, share, expected):
    photos(size, share)
    assert chosen().batching.size[::-1] == expected


def test_a_fine_head_still_needs_pixels():
    photos((800, 800), 0.05)
    assert chosen(cfg="yolov7-tiny.cfg").batching.size == (640, 640)  # 32 pixels, over 0.05


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"size": "224x160"}, (224, 160)),
        ({"size": 224, "overrides": {"net.height": 96}}, (224, 96)),
        ({"tile": 400}, (320, 320)),
    ],
)
def test_a_size_that_is_asked_for_stays(options, expected):
    photos((800, 450), 0.08)
    assert chosen(**options).batching.size[::-1] == expected


def test_a_small_set_gets_a_small_batch_and_a_length_in_epochs():
    photos((32, 32), 0.5, 80)
    network = chosen()
    assert (network.graph.recipe, network.batching.images) == ("tuned", 16)
    assert network.schedule.max_batches == 300 * 80 // 16
    photos((32, 32), 0.5, 16, "more")
    assert chosen("more", None, add=True).schedule.max_batches == 300 * 96 // 16
    assert chosen(overwrite=True, epochs=7).schedule.max_batches == 7 * 80 // 16
    assert chosen("more", None, add=True).schedule.max_batches == 7 * 80 // 16


@pytest.mark.parametrize(("is_trained", "factor"), [(False, 2), (True, 1)])
def test_anchors_follow_a_new_size_until_weights_have_learned_them(is_trained, factor):
    for number in range(1, 7):
        photos((64, 64), number / 10, 2, f"set/{number}")
    photos((64, 64), 0.3, 1, "more")
    before = chosen(size=320).hyper.heads[0].anchors
    if is_trained:
        write("out/backup/yolo-fastest-1.1_last.weights", "")
    after = chosen("more", None, add=True, size=640).hyper.heads[0].anchors
    assert after == tuple(factor * side for side in before)


def test_darknets_recipe_keeps_its_batch_and_its_rule_of_thumb():
    photos((32, 32), 0.5)
    network = chosen(recipe="darknet")
    assert (network.batching.images, network.schedule.max_batches) == (32, 6000)


def test_the_projects_cfg_trains_as_its_command_does_and_decodes_as_its_weights_do():
    write_project()
    project = yolojax.init("obj.data", "out", cfg="net.cfg", epochs=1, seed=3)
    by_command = yolojax.train(**project.arguments).weights
    plain = yolojax.train(project.cfg, project.data, backup="plain").weights
    assert by_command.read_bytes() == plain.read_bytes()
    Path("alone.weights").write_bytes(plain.read_bytes())
    scores = [yolojax.evaluate(project.cfg, project.data, "alone.weights"), yolojax.evaluate(plain)]
    assert scores[0].ap == scores[1].ap
