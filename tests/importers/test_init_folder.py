"""The folder that `init` writes: its split, its cfg, its command, and what it leaves alone."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from exports import Made, labelled, picture, refused, voc, voc_object, write
from helpers import CFG, refuse, run, succeed

from yolojax.cfg.build import read_cfg


@pytest.fixture(autouse=True)
def ten_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(10):
        labelled(f"set/{number}.jpg")


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def test_a_seed_fixes_the_split_and_the_source_stays_as_it_was():
    before = snapshot("set")
    first, again, other = Made(), Made("--overwrite"), Made("--overwrite", "--seed", "1")
    assert (len(first.train), len(first.valid), len(first.all)) == (8, 2, 10)
    assert first.split == again.split != other.split
    whole = Made("--overwrite", "--valid-percent", "0")
    assert (len(whole.train), "--map" in whole.command) == (10, False)
    assert snapshot("set") == before


def test_the_split_keeps_a_rare_class_for_training_and_variants_together():
    labelled("set/rare.jpg", number=1)
    for number in range(4):
        labelled(f"set/photo_jpg.rf.{number}.jpg")
    for seed in range(4):
        made = Made("--overwrite", "--valid-percent", "50", "--seed", seed)
        assert "rare.jpg" in made.train
        assert sum("photo" in name for name in made.valid) in (0, 4)


def test_the_cfg_is_fitted_and_the_command_works_from_anywhere(monkeypatch):
    sizes = [(8, 8), (16, 32), (48, 32), (64, 64), (96, 128), (200, 160)]
    objects = [voc_object(f"c{i % 4}", (0, 0, *size)) for i, size in enumerate(sizes)]
    picture("voc/a.jpg", (208, 208))
    write("voc/a.xml", voc(*objects, size=None))
    out = Path("it's $(a) #1").absolute()
    words = shlex.split(succeed("init", "voc", "--out", out.name).out)
    files = ["--cfg", str(out / "yolov4-tiny.cfg"), "--data", str(out / "obj.data")]
    start = ["--weights", "yolov4-tiny.weights", "--recipe", "tuned"]
    assert words == ["yolojax", "train", *files, *start]
    network = read_cfg(files[1]).network
    assert (network.schedule.max_batches, network.schedule.steps) == (1000, (800, 900))
    assert [(h.mask, h.classes) for h in network.graph.heads.values()] == [
        ((3, 4, 5), 4),
        ((0, 1, 2), 4),
    ]
    for head in network.hyper.heads:
        assert list(head.anchors) == [2 * side for size in sizes for side in size]
    monkeypatch.chdir("set")
    assert "No errors, and 0 warnings" in succeed("check", *files).out


def test_anchors_stay_when_asked_or_when_the_boxes_are_too_alike():
    assert list(Made().network.hyper.heads[0].anchors) == [6, 6, 10, 10]
    write(
        "set/big.txt",
        "0 .5 .5 1 1\n" * 2 + "".join(f"0 .{n:03} .5 .1 .1\n" for n in range(100, 400)),
    )
    picture("set/big.jpg")
    flags = ("--overwrite", "--valid-percent", "0")
    kept, fitted = Made(*flags, "--keep-anchors").network, Made(*flags).network
    assert (
        list(kept.hyper.heads[0].anchors) == [6, 6, 10, 10] != list(fitted.hyper.heads[0].anchors)
    )
    assert fitted.sampling.max == 301


def test_a_cfg_left_in_testing_mode_is_made_to_train():
    write("mine/net.cfg", CFG.replace("batch=4", "batch=1"))
    batching = Made("--cfg", "mine/net.cfg", "--recipe", "darknet").network.batching
    assert (batching.batch, batching.subdivisions) == (64, 16)


def test_nothing_in_the_folder_is_replaced_unasked():
    write("out/train.txt", "mine")
    write("out/backup/a.weights", "mine")
    before = snapshot("out")
    assert "already holds train.txt" in refuse("init", "set", "--out", "out")
    assert snapshot("out") == before
    assert len(Made("--overwrite").all) == 10
    assert Path("out/backup/a.weights").read_text() == "mine"
    write("other/obj/photo.jpg")
    assert "init did not make" in refuse("init", "set", "--out", "other", "--overwrite")


def test_a_file_in_the_place_of_backup_is_refused_before_anything_is_written():
    write("out/backup")
    assert "backup: error: this is not a folder" in refuse("init", "set", "--out", "out")
    assert os.listdir("out") == ["backup"]


def test_not_even_overwrite_replaces_an_input():
    Made("--copy-images")
    before = snapshot(".")
    for source, flags in [("out/obj", []), ("set", ["--names", "out/obj.names"])]:
        assert "is an input" in refuse("init", source, "--out", "out", "--overwrite", *flags)
    assert "part of the source" in refuse("init", "out", "--out", "out", "--overwrite")
    assert snapshot(".") == before


def test_a_folder_inside_the_source_is_not_read_back():
    for _ in range(2):
        assert "train: 8 images" in succeed("init", "set", "--out", "set/y", "--overwrite").err


def test_images_are_copied_where_links_fail(monkeypatch):
    def no_links(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "symlink_to", no_links)
    assert "images are copied" in Made().said
    shutil.rmtree("set")
    assert "train: 8 images" in succeed("check", "--data", "out/obj.data").out


def test_a_failed_write_leaves_the_earlier_files(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    Made()
    before = snapshot("out")
    monkeypatch.setattr(shutil, "copyfile", full)
    assert "No space" in run("init", "set", "--out", "out", "--overwrite", "--copy-images").err
    assert snapshot("out") == before


def test_what_training_would_refuse_is_refused_here():
    write("set/0.jpg", "<html>")
    write("set/1.txt", "0 .5 .5 0 0")
    message = refused()
    assert "1 of 10 images are missing or unreadable" in message
    assert "boxes are empty or outside" in message
    command = shlex.split(succeed("init", "set", "--out", "out", "--max-bad", "60").out)
    assert command[-2:] == ["--max-bad", "60"]
    assert "No errors" in succeed("check", *command[2:6], *command[-2:]).out


def test_init_never_loads_jax():
    script = "import sys; from yolojax.cli.main import main\n"
    script += "print(main(['init', 'set', '--out', 'out']), 'jax' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "0 False", done.stderr
    assert os.path.islink(Path("out/train.txt").read_text().splitlines()[0])
