"""A data set that grows: several sources, `--add`, and images that keep their sides."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from exports import BOX, Made, coco, picture, refused, voc, voc_object, write
from helpers import CFG, edit, refuse, succeed

from yolojax.cfg.build import read_cfg
from yolojax.formats.label_records import read_records


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fill(source, numbers, names=("cat", "dog")):
    """Classes take turns. No two images are the same."""
    write(f"{source}/classes.txt", "\n".join(names))
    for number in numbers:
        picture(f"{source}/{number}.jpg", comment=f"{source}{number}")
        write(f"{source}/{number}.txt", " ".join(map(str, [number % len(names), *BOX])))


def sides(project="out"):
    lists = {side: Path(project, f"{side}.txt").read_text().split() for side in ("train", "valid")}
    return {Path(image).stem: side for side, images in lists.items() for image in images}


def classes_of(made):
    return {
        Path(path).stem: [made.names[int(r[0])] for r in rows] for path, rows in made.all.items()
    }


@pytest.mark.parametrize("by_adding", [True, False])
@pytest.mark.long
def test_growing_bccd_in_three_steps_moves_no_image(by_adding, shared):
    images, earlier = sorted((shared / "data/bccd/obj").glob("*.jpg")), {}
    for step, part in enumerate(
        np.split(np.random.default_rng(0).permutation(images), [150, 151, 220])
    ):
        source = f"set{step}" if by_adding else "set"
        write(f"{source}/classes.txt", (shared / "data/bccd/obj.names").read_text())
        for path in (*part, *(image.with_suffix(".txt") for image in part)):
            Path(source, path.name).symlink_to(path)
        again = ["--add" if by_adding else "--overwrite"] * (step > 0)
        succeed("init", source, "--out", "out", "--keep-anchors", *again)
        now = sides()
        assert earlier.items() <= now.items()
        assert len(now) == len(earlier) + len(part)
        earlier = now
    assert list(earlier.values()).count("valid") == pytest.approx(0.2 * len(images), abs=8)


@pytest.mark.parametrize(("percent", "seed"), [(20, 0), (20, 1), (50, 0)])
def test_numbered_images_are_held_out_in_the_very_share(percent, seed):
    fill("set", range(10, 50))
    assert len(Made("--valid-percent", percent, "--seed", seed).valid) == 40 * percent // 100


def test_sources_of_any_formats_join_by_name():
    fill("set", range(10))
    picture("voc/a.jpg", comment="a")
    write("voc/a.xml", voc(voc_object("Dog"), voc_object("bird", (0, 0, 20, 20))))
    picture("coco/b.jpg", comment="b")
    write("coco/all.json", coco(["b.jpg"], [{"id": 1, "name": "yak"}, {"id": 7, "name": "cat"}]))
    write("net.cfg", CFG)
    succeed("init", "set", "voc", "coco", "--out", "joined", "--cfg", "net.cfg")
    made = Made(source="joined/obj.data")
    assert made.names == ["cat", "dog", "bird"]
    assert [classes_of(made)[name] for name in "1ab"] == [["dog"], ["dog", "bird"], ["cat"]]


def test_adding_keeps_ids_sides_and_what_was_mended_and_can_be_repeated():
    fill("set", range(10))
    Made()
    before = sides()
    write(f"out/obj/{before['0']}/0.txt", "1 .5 .5 .2 .2")
    edit("out/obj.data", "classes = 2", "classes = 2\nsavelast = 50")
    fill("new", range(12, 21), ("ant", "dog", "cat"))
    for _ in range(2):
        made = Made("--add", "--seed", 5, source="new")
        assert made.names == ["cat", "dog", "ant"]
        assert before.items() < sides().items() and len(made.all) == 19
        found = classes_of(made)
        assert [found[name] for name in ("0", "2", "12", "14")] == [
            ["dog"],
            ["cat"],
            ["ant"],
            ["cat"],
        ]
    assert "savelast = 50" in Path("out/obj.data").read_text()


def test_an_image_that_comes_again_takes_the_new_labels_and_stays_on_its_side():
    fill("set", range(10))
    Made()
    before = sides()
    shutil.copytree("set", "export/train")
    write("export/train/0.txt", "1 .5 .5 .2 .2")
    made = Made("--add", source="export")
    assert (sides(), classes_of(made)["0"]) == (before, ["dog"])
    assert "10 were there already and keep their sides, and 1 of those" in made.said


def test_a_source_that_only_repeats_itself_undoes_no_mending():
    fill("set", range(10))
    Made()
    write(f"out/obj/{sides()['0']}/0.txt", "1 .5 .5 .2 .2")
    edit("out/net.cfg", "[net]", "[net]\nburn_in=1500")
    schedule = read_cfg("out/net.cfg").network.schedule
    fill("set", [10])
    for _ in range(2):
        succeed("init", "set", "--out", "out", "--add")
        assert Path(f"out/obj/{sides()['0']}/0.txt").read_text().startswith("1 ")
    assert read_cfg("out/net.cfg").network.schedule == schedule


def test_a_dead_link_is_mended_by_its_own_photo_and_not_by_a_namesake():
    fill("set", range(10))
    Made("--ignore-exif")
    os.rename("set", "moved")
    fill("other", range(10), ["ant"])
    result = succeed("init", "other", "--out", "out", "--add")
    assert "leads nowhere" in result.err and "--ignore-exif" in result.out
    assert len(sides()) == 20
    assert "0 images are new. 10 were there" in (made := Made("--add", source="moved")).said
    assert sorted(map(len, made.all.values())) == [1] * 20


def test_classes_that_are_named_by_digits_join_by_name():
    fill("set", range(9), "102")
    fill("new", range(12, 15), "012")
    fill("more", [23], ["0", "1", "2", "dot"])
    Made()
    Made("--add", source="new")
    found = classes_of(Made("--add", source="more"))
    assert [found[name] for name in ("0", "12", "13", "23")] == [["1"], ["0"], ["1"], ["dot"]]


def test_folders_that_repeat_one_name_are_drawn_by_folder():
    for number in range(20):
        picture(f"set/case{number:02}/image.jpg", comment=str(number))
        write(f"set/case{number:02}/image.txt", "0 .5 .5 .2 .2")
    assert len(Made().valid) == 4


def test_a_moved_project_with_copied_images_can_be_extended():
    fill("set", range(10))
    succeed("init", "set", "--out", "first", "--copy-images")
    shutil.rmtree("set")
    os.rename("first", "out")
    fill("new", [10])
    succeed("init", "new", "--out", "out", "--add")
    succeed("check", "--cfg", "out/yolov4-tiny.cfg", "--data", "out/obj.data")
    assert len(sides()) == 11 and not list(Path("out").glob("*.bak"))


def test_what_cannot_be_added_changes_nothing():
    fill("set", range(10))
    assert "init has made no project here" in refused("--add")
    Made()
    before = {path: path.read_bytes() for path in Path("out").rglob("*.*")}
    fill("new", [11])
    write("new/11.txt", "7 .5 .5 .2 .2")
    assert "11.txt:1" in refuse("init", "new", "--out", "out", "--add")
    assert "choose one" in refuse("init", "set", "--out", "out", "--add", "--overwrite")
    assert {path: path.read_bytes() for path in Path("out").rglob("*.*")} == before


def test_a_short_run_gets_a_short_burn_in():
    fill("set", range(10))
    for flags, burn_in in (
        (["--set", "net.max_batches=600"], 100),
        (["--recipe", "darknet"], 1000),
    ):
        succeed("init", "set", "--out", "out", "--overwrite", *flags)
        assert read_cfg("out/yolov4-tiny.cfg").network.schedule.burn_in == burn_in


def test_the_printed_command_goes_on_from_the_latest_round():
    fill("first", range(4))
    fill("more", range(4, 6))
    succeed("init", "first", "--out", "out")
    assert "--add to extend" in refuse("init", "more", "--out", "out")
    for latest, fresh in (("backup", "round-2"), ("round-2", "round-3")):
        write(weights := os.path.abspath(f"out/{latest}/yolov4-tiny_final.weights"), "")
        command = succeed("init", "more", "--out", "out", "--add").out
        assert f"--weights {weights} --clear --backup {os.path.abspath(f'out/{fresh}')}" in command


def test_labels_that_come_again_under_corrected_names_lose_the_wrong_ones():
    fill("first", range(4), ["cat"])
    fill("more", [4], ["owl"])
    Path("more/classes.txt").unlink()
    succeed("init", "first", "--out", "out")
    assert "classes.txt" in succeed("init", "more", "--out", "out", "--add").err
    write("more/classes.txt", "owl")
    succeed("init", "more", "--out", "out", "--add")
    [labels] = Path("out/obj").glob("*/4.txt")
    assert [row.split()[0] for row in labels.read_text().splitlines()] == ["1"]
    assert read_records(labels.parent)["4.txt"].unlabelled == {0}
