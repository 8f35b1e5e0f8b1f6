"""`init` and `backbone` on a folder for each class."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from classes import NAMES, write_class_folders
from helpers import CFG, check, edit, final_arrays, refuse, sets, succeed

from yolojax.cfg.build import read_cfg
from yolojax.cfg.bundled import find_cfg
from yolojax.cfg.classifier_fit import trunk_length
from yolojax.formats.weights import read_weights


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def listed(split, folder="run"):
    """Each image as its class and name."""
    return {Path(line).parts[-2:] for line in Path(folder, f"{split}.txt").read_text().splitlines()}


def names(folder="run"):
    return Path(folder, "obj.names").read_text().splitlines()


def test_init_writes_a_project_for_the_size_of_the_images():
    write_class_folders("photos", 10, size=(60, 45))
    command = shlex.split(succeed("init", "photos", "--out", "run").out)
    assert command[-3:] == ["--recipe", "tuned", "--map"]
    assert names() == sorted(NAMES)
    network = read_cfg("run/small-classifier.cfg").network
    assert (network.graph.classes, network.batching.size) == (3, (48, 48))
    checked = check(cfg=command[3], data=command[5])
    assert (checked.code, checked.train["images"], checked.valid["images"]) == (0, 24, 6)
    for name, file in listed("train"):
        assert Path("run/obj/train", name, file).samefile(Path("photos", name, file))


@pytest.mark.parametrize(
    "layout", ["{split}/{name}", "data/seg_{split}/seg_{split}/{name}", "{name}/{split}"]
)
def test_the_folders_own_split_is_kept_even_with_a_class_called_train(layout):
    for split, first in (("train", 0), ("val", 3)):
        for name in ("bus", "train", "tram"):
            write_class_folders("made", 3, [name], first)
            (target := Path("set", layout.format(split=split, name=name))).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.move(f"made/{name}", target)
    succeed("init", "set", "--out", "run", "--cfg", "darknet19")
    assert listed("valid") == {(n, f"00{i}.png") for n in names() for i in (3, 4, 5)}
    assert names() == ["bus", "train", "tram"]
    assert check(cfg="run/darknet19.cfg", data="run/obj.data").code == 0


def test_a_project_grows_by_a_class_and_no_image_changes_sides():
    write_class_folders("first", 10, NAMES[:2])
    succeed("init", "first", "--out", "run")
    before = listed("valid")
    write_class_folders("second", 10, ["aqua"])
    succeed("init", "second", "first", "--out", "run", "--add")
    assert names() == ["moss", "ruby", "aqua"]
    assert {each for each in listed("valid") if each[0] != "aqua"} == before
    assert len(listed("train") | listed("valid")) == 30


def test_darknets_own_files_give_the_order_of_the_classes(class_project):
    succeed("init", ".", "--out", "run")
    assert (names(), len(listed("valid"))) == (NAMES, 12)


def test_a_detectors_cfg_never_gets_classes_for_boxes():
    write_class_folders("photos", 3)
    assert "no labels in a known" in refuse(
        "init", "photos", "--out", "run", "--cfg", "yolov4-tiny"
    )
    assert "none in a folder" in refuse("init", "photos/sky", "--out", "run", "--format", "classes")


@pytest.mark.parametrize(
    ("name", "layers"), [("yolov4-tiny", 29), ("yolov3-tiny", 15), ("yolov4", 118)]
)
def test_a_trunk_ends_where_the_heads_or_the_way_up_begin(name, layers):
    assert trunk_length(read_cfg(find_cfg(name))) == layers


def test_a_detector_starts_from_the_backbone_that_its_trunk_learned(project):
    write_class_folders("photos", 10)
    edit("net.cfg", "[maxpool]", "[maxpool]\nstopbackward=1")
    backbone = "backbone", "photos", "--cfg", "net.cfg", "--out", "trunk"
    flags = sets("net.max_batches=30", "net.batch=8", "net.subdivisions=1")
    done = succeed(*backbone, *flags)
    assert "accuracy top1 = 1.000000" in done.out
    command = shlex.split(done.out.splitlines()[-1])
    assert Path(command[-1]) == Path("trunk/net.conv.3").absolute()

    assert "Loaded layers 0 from" in succeed(*command[1:]).err
    trunk = np.fromfile("trunk/backup/net-trunk_final.weights", "<f4", offset=20)
    frozen = sum(
        a.size for a in read_weights(command[-1], read_cfg("net.cfg").network).arrays.values()
    )
    np.testing.assert_array_equal(final_arrays()[:frozen], trunk[:frozen])

    assert "already holds" in refuse(*backbone, *flags)
    assert "already finished" in succeed(*backbone, *flags, "--resume").err
    Path("net.cfg").write_text(CFG.replace("filters=8", "filters=9"))
    assert "are not those of net.cfg" in refuse(*backbone, *flags, "--resume")


def test_backbone_keeps_off_a_detectors_data_and_project(project):
    succeed("init", "obj.data", "--out", "run", "--cfg", "net.cfg")
    before = Path("run/obj.names").read_text()
    flags = "--cfg", "net.cfg", "--out"
    assert "a detector's labels" in refuse("backbone", "run/obj/train", *flags, "trunk")
    write_class_folders("photos", 3)
    assert "another project" in refuse("backbone", "photos", *flags, "run", "--overwrite")
    assert Path("run/obj.names").read_text() == before


@pytest.mark.parametrize("stray", ["sample", "val/images", "test/unknown", "seg_pred/seg_pred"])
def test_a_folder_without_labels_beside_the_splits_is_no_class(stray):
    write_class_folders("set/train", 5)
    if "seg" in stray:
        write_class_folders("set/val", 2, first=5)
    write_class_folders("set", 2, [stray])
    assert "no folder of a training class" in succeed("init", "set", "--out", "run").err
    assert names() == sorted(NAMES)


def test_folders_that_are_no_classes_or_that_differ_between_splits_are_told():
    write_class_folders("pairs", 2, ["images", "masks"])
    assert "--format classes" in refuse("init", "pairs", "--out", "run")
    write_class_folders("one", 2, ["sky"])
    assert "only sky" in refuse("init", "one", "--out", "run", "--format", "classes")
    write_class_folders("set/train", 2)
    write_class_folders("set/val", 2, ["Ruby", "skies"], first=2)
    assert "no training image is of Ruby, skies" in succeed("init", "set", "--out", "run").err


@pytest.mark.parametrize("folders", ["bus car train/diesel train/electric", "mask no_mask"])
def test_classes_may_have_names_that_mean_something_else(folders):
    write_class_folders("set", 3, folders.split())
    succeed("init", "set", "--out", "run")
    assert names() == sorted({folder.split("/")[0] for folder in folders.split()})


def test_darknets_lists_decide_where_the_folders_say_nothing(class_project):
    Path("flat").mkdir()
    for split in ("train", "valid"):
        paths = [Path(line) for line in Path(f"{split}.txt").read_text().split()]
        moved = [path.rename(f"flat/{path.stem}_{path.parent.name}.png") for path in paths]
        Path(f"{split}.txt").write_text("\n".join(map(str, moved)))
    edit("obj.data", "top=2", "top=3")
    succeed("init", "obj.data", "--out", "run")
    assert listed("valid") == {(n, f"{i:03}_{n}.png") for n in NAMES for i in range(8, 12)}
    assert "top = 3" in Path("run/obj.data").read_text()


def test_a_folder_as_a_list_is_read_to_any_depth(class_project):
    Path("train/sky/more").mkdir()
    Path("train/sky/000.png").rename("train/sky/more/000.png")
    Path("train/sky/more/round").symlink_to("..")
    edit("obj.data", "train.txt", "train")
    assert check().train["images"] == 24
