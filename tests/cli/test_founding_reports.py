"""Five set-ups that crash Darknet, shortened to a few images and iterations."""

import os
import re
from pathlib import Path

import pytest
from helpers import edit, launch, sets, succeed

pytestmark = pytest.mark.usefixtures("project")


def trains_and_scores(cfg, *overrides):
    result = succeed(
        "train", "--cfg", cfg, "--data", "obj.data", "--map", *sets("net.max_batches=1", *overrides)
    )
    assert re.search(r"^ 1: \d+\.\d+, .*mean average precision", result.out, re.DOTALL)
    assert Path(f"backup/{Path(cfg).stem}_final.weights").exists()
    assert "failed" not in result.err
    return result.err


@pytest.mark.long
def test_704_by_512_with_steps_beyond_the_end():
    Path("obj.names").write_text("\n".join("abcdefg"))
    edit("obj.data", "classes = 3", "classes = 7")
    options = (
        "net.width=704",
        "net.height=512",
        "net.batch=2",
        "net.subdivisions=2",
        "net.steps=11200,12600",
    )
    assert "the rate will never drop" in trains_and_scores("yolov4-tiny.cfg", *options)


@pytest.mark.long
@pytest.mark.parametrize(
    "subdivisions", [*(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2)), 4]
)
def test_800_by_640_at_every_subdivisions(subdivisions):
    trains_and_scores(
        "yolov4-tiny.cfg",
        "net.width=800",
        "net.height=640",
        "net.batch=4",
        f"net.subdivisions={subdivisions}",
    )


@pytest.mark.long
@pytest.mark.parametrize("name", ["yolov3-tiny_3l", "yolov3_5l"])
def test_zero_saturation_and_no_valid_list(name, shared):
    edit("obj.data", "valid = valid.txt", "")
    small = (
        "yolo.classes=3",
        "yolo.random=0",
        "net.width=64",
        "net.height=64",
        "net.batch=4",
        "net.subdivisions=2",
    )
    message = trains_and_scores(
        shared / f"cfg/{name}.cfg", *small, "net.saturation=0", "net.exposure=0"
    )
    assert all(phrase in message for phrase in ("saturation=0", "exposure=0", "no valid key"))


@pytest.mark.long
def test_random_with_max_on_the_last_head_alone():
    Path("obj/train_0000.txt").write_text(
        "".join(f"0 {0.2 + n / 100} .5 .2 .2\n" for n in range(60))
    )
    small = "net.width=64", "net.height=64", "net.batch=4", "net.subdivisions=2"
    message = trains_and_scores("yolov3-tiny.cfg", *small, "23.max=50")
    assert all(phrase in message for phrase in ("max= differs", "set max=60", "step for 128x128"))


@pytest.mark.long
def test_yolov2_on_a_voc_tree_saved_by_windows(shared):
    for path in list(Path("obj").iterdir()):
        os.renames(
            path, Path("VOC", "JPEGImages" if path.suffix == ".png" else "labels", path.name)
        )
    Path("voc.cfg").write_text((shared / "cfg/yolov2-voc.cfg").read_text())
    for path in map(
        Path,
        (
            "voc.cfg",
            "obj.data",
            "obj.names",
            "train.txt",
            "valid.txt",
            *Path("VOC/labels").iterdir(),
        ),
    ):
        path.write_text(
            path.read_text().replace("obj/", "VOC\\JPEGImages\\"), "utf-8-sig", newline="\r\n"
        )
    trains_and_scores("voc.cfg", "yolo.classes=3", "net.width=64", "net.height=64", "net.batch=2")


def test_no_display_and_no_dont_show():
    bare = {key: value for key, value in os.environ.items() if "DISPLAY" not in key}
    process = launch("detector", "train", "obj.data", "net.cfg", "-map", env=bare)
    _, message = process.communicate()
    assert process.returncode == 0, message
    assert Path("chart.png").exists()
