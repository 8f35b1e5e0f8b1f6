"""Every output of every command: it replaces our own earlier one, and nothing else."""

import importlib
import json
import os
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from classes import write_class_folders
from exports import coco
from helpers import ROOT, TRAIN, edit, refuse, run, succeed, write_video
from PIL import Image

from yolojax.cli.main import VERBS
from yolojax.formats import kinds, outputs

MODEL = ("--cfg", "net.cfg", "--weights", "fixed.weights", "--data", "obj.data")
DARKNET = ("obj.data", "net.cfg", "fixed.weights")
PHOTO = "obj/valid_0000.png"
TEST, DEMO = ("detector", "test", *DARKNET, PHOTO), ("detector", "demo", *DARKNET, "clip.mp4")
INIT = ("init", "obj.data", "--cfg", "net.cfg", "--out", "o", "--overwrite")
ANCHORS = ("detector", "calc_anchors", "obj.data", "-width", 64, "-height", 64)
SWEEP = ("sweep", *TRAIN[1:], "--grid", "net.momentum=.8")
COMPARE = ("compare", "fixed.weights", "fixed.weights", "--cfg", "net.cfg", "--data", "obj.data")
BACKBONE = ("backbone", "photos", "--cfg", "net.cfg", "--out", "o", "--resume")
CROP = "detections/crops/square/valid_0000_64.jpg"
# By verb and flag: a command, and one of the files that it writes.
OUTPUTS = {
    "check --json": (("check", *MODEL, "--json", "o.json"), "o.json"),
    "eval --json": (("eval", *MODEL, "--json", "o.json"), "o.json"),
    "eval --report": (("eval", *MODEL, "--report", "o.html"), "o.html"),
    "eval --review": (("eval", *MODEL, "--review", "o.csv"), "o.csv"),
    "compare": (COMPARE, "compare.html"),
    "compare --report": ((*COMPARE, "--report", "o.html"), "o.html"),
    "compare --json": ((*COMPARE, "--json", "o.json"), "o.json"),
    "export --out": (("export", *MODEL, "--out", "o.onnx"), "o.onnx"),
    "export": (("export", *MODEL), "fixed.onnx"),
    "partial out": (("partial", *DARKNET[1:], "o.weights", 2), "o.weights"),
    "detect --json": (("detect", PHOTO, *MODEL, "--json", "o.json"), "o.json"),
    "detect --out": (("detect", PHOTO, *MODEL, "--out", "o"), "o/valid_0000.jpg"),
    "detect crops": (("detect", PHOTO, *MODEL, "--save-crops"), CROP),
    "detect video": (("detect", "clip.mp4", *MODEL, "--out", "o"), "o/clip.mp4"),
    "detect --tracks": (("detect", "clip.mp4", *MODEL, "--tracks", "o.txt"), "o.txt"),
    "detect --counts": (
        ("detect", "clip.mp4", *MODEL, "--line", "9,0,9,64", "--counts", "o.csv"),
        "o.csv",
    ),
    "export ncnn": (("export", *MODEL, "--format", "ncnn"), "fixed.ncnn.bin"),
    "detect labels": (("detect", PHOTO, *MODEL, "--overwrite-labels"), "obj/valid_0000.txt"),
    "detector test": (TEST, "predictions.jpg"),
    "detector -out": ((*TEST, "-out", "o.json"), "o.json"),
    "detector -log": ((*TEST, "-log", "o.log"), "o.log"),
    "detector labels": ((*TEST, "-save_labels"), "obj/valid_0000.txt"),
    "detector valid": (("detector", "valid", *DARKNET, "-out", "o"), "results/osquare.txt"),
    "detector -out_filename": ((*DEMO, "-out_filename", "o.avi"), "o.avi"),
    "detector -json_file_output": ((*DEMO, "-json_file_output", "o.json"), "o.json"),
    "detector -prefix": ((*DEMO, "-prefix", "o"), "o_00000001.jpg"),
    "detector anchors": (ANCHORS, "anchors.txt"),
    "detector --backup": (("detector", "train", *DARKNET[:2], "--resume"), "chart.png"),
    "train --backup": ((*TRAIN, "--backup", "o", "--resume"), "o/net_effective.cfg"),
    "train": ((*TRAIN, "--resume"), ".yolojax-run.json"),
    "init --out": (INIT, "o/obj.names"),
    "backbone --out": ((*BACKBONE, "--set", "net.max_batches=1"), "o/net.conv.3"),
    "sweep --out": ((*SWEEP, "--out", "o"), "o/best.cfg"),
    "demo --out": (("demo", "--out", "o", "--set", "net.max_batches=x"), "o/obj.names"),
}
INPUTS = {
    "cfg",
    "data",
    "weights",
    "weights_names",
    "names",
    "images",
    "source",
    "inputs",
    "search",
}
PRECIOUS = b"This took a week to make.\n"


def files():
    return {path for path in Path().rglob("*") if not path.is_dir()}


def test_every_flag_that_names_a_file_is_an_input_or_is_tried_here():
    for verb in VERBS:
        for action in importlib.import_module(f"yolojax.cli.{verb}").build_parser()._actions:
            if action.metavar in ("FILE", "DIR", "PATH", "VIDEO", "OUT") or action.type is Path:
                flag = next(iter(action.option_strings), action.dest)
                twin = "detector" if verb == "classifier" else verb  # they share these flags' code
                assert action.dest in INPUTS or f"{twin} {flag}" in OUTPUTS


def test_only_the_rule_opens_files_for_writing():
    """The exceptions write into a temporary folder or the cache, or mend the sweep's journal."""
    writing = r"""\.write_(text|bytes)\((?!log)|open\([^)]*"[rwax]\+?[wax+]?b?"|imwrite|copyfile"""
    texts = {path: path.read_text() for path in ROOT.glob("yolojax/**/*.py")}
    found = {p.name for p, text in texts.items() if re.search(writing, text.replace('"rb"', ""))}
    assert found == {
        "outputs.py", "video_writer.py", "writing.py", "archives.py", "run_files.py",
        "step_cache.py", "store.py", "ncnn.py",
    }  # fmt: skip


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_replaces_only_its_own_kind(name, fixed, monkeypatch):
    monkeypatch.setattr("yolojax.cli.demo.TRAIN_IMAGES", 2)
    monkeypatch.setattr("yolojax.cli.demo.VALID_IMAGES", 2)
    (argv, output), code = OUTPUTS[name], int(name == "demo --out")
    path = Path(output)
    write_video("clip.mp4", frames=2)
    write_class_folders("photos", 2)
    assert run(*argv).code == code
    first = files()
    assert path in first
    assert run(*argv).code == code
    # MOTChallenge's rows have no room for a mark, so ours cannot be told from another tracker's.
    assert files() == first | ({Path("o.txt.bak")} if name == "detect --tracks" else set())

    for is_link in (False, True):
        path.unlink(missing_ok=True)
        (mine := Path(f"mine-{is_link}") if is_link else path).write_bytes(
            PRECIOUS + bytes(is_link)
        )
        if is_link:
            path.symlink_to(mine.absolute())
        for finished in Path().glob("*/net_final.weights"):
            finished.unlink()
        said = run(*argv).err
        holders = [
            p for p in files() if p.is_file() and p.read_bytes() == PRECIOUS + bytes(is_link)
        ]
        assert mine in holders if is_link else holders
        assert path.name in said
        assert path.is_symlink() == (is_link and path in holders)


def test_a_photo_of_the_same_name_stays_where_it_is(fixed):
    for folder, shade in (("new", 0), ("photos", 99)):
        Path(folder).mkdir()
        Image.new("L", (32, 32), shade).save(f"{folder}/IMG_1.jpg")
    before = Path("photos/IMG_1.jpg").read_bytes()
    for _ in range(2):
        succeed("detect", "new/IMG_1.jpg", *MODEL, "--out", "photos")
    assert Path("photos/IMG_1.jpg").read_bytes() == before
    assert sorted(os.listdir("photos")) == ["IMG_1-2.jpg", "IMG_1.jpg"]


def test_a_video_of_the_same_name_stays_where_it_is(fixed):
    write_video("clip.mp4", frames=2)
    shutil.copy("clip.mp4", "clip.mov")
    succeed("detect", "clip.mov", *MODEL, "--out", ".")
    assert Path("clip.mp4").read_bytes() == Path("clip.mov").read_bytes()
    assert Path("clip-2.mp4").exists()


@pytest.mark.parametrize("seen", [0, 6400])
def test_partial_never_replaces_a_model(seen, fixed):
    model = bytearray(Path("fixed.weights").read_bytes())
    model[12:20] = struct.pack("<Q", seen)
    Path("other_best.weights").write_bytes(model)
    for victim in ("other_best.weights", "obj.names"):
        assert "is not a backbone" in refuse("partial", *DARKNET[1:], victim, 2)
    assert Path("other_best.weights").read_bytes() == model


def test_json_never_replaces_annotations_but_makes_way_for_darknets_results(fixed):
    Path("instances_val.json").write_text(coco(["a.jpg"]))
    assert "is not JSON of detections" in refuse(*TEST, "-out", "instances_val.json")
    assert "exists and is not" in refuse("eval", *MODEL, "--json", "instances_val.json")
    Path("result.json").write_text(theirs := '[\n{\n "frame_id":1, \n "objects": [ \n ] \n}\n]')
    succeed(*TEST, "-out", "result.json")
    assert Path("result.json.bak").read_text() == theirs
    assert json.loads(Path("result.json").read_text())[0]["filename"] == PHOTO


@pytest.mark.parametrize(
    "flags", ["export --out m.tflite", "eval --report r.pdf", "eval --json r.csv"]
)
def test_an_ending_that_promises_another_format_is_refused(flags, fixed):
    verb, flag, name = flags.split()
    assert f"not a {Path(name).suffix} file" in refuse(verb, *MODEL, flag, name)
    assert not Path(name).exists()


def test_init_keeps_what_was_edited_in_its_folder(project):
    succeed(*INIT)
    Path("o/obj/train/train_0000.txt").write_bytes(PRECIOUS)
    edit("o/net.cfg", "hue=.1", "hue=.2")
    succeed(*INIT, "--seed", 1, "--set", "net.batch=8")
    assert sorted(path.name for path in Path("o").glob("*.bak")) == ["net.cfg.bak", "obj.bak"]
    assert Path("o/obj.bak/train/train_0000.txt").read_bytes() == PRECIOUS


def test_a_link_at_the_temporary_name_is_not_followed(tmp_path):
    (tmp_path / "mine").write_bytes(PRECIOUS)
    (tmp_path / ".out.tmp").symlink_to(tmp_path / "mine")
    outputs.write_text(tmp_path / "out", "ours", kinds.PLAIN)
    assert (tmp_path / "mine").read_bytes() == PRECIOUS


def test_a_descriptor_that_is_a_file_is_added_to(tmp_path):
    with (tmp_path / "log").open("ab", buffering=0) as log:
        log.write(PRECIOUS)
        outputs.write_text(Path(f"/dev/fd/{log.fileno()}"), "ours", kinds.PLAIN)
    assert (tmp_path / "log").read_bytes() == PRECIOUS + b"ours"


def test_the_releases_files_are_known_as_ours():
    for name, kind in {
        "sweep/best.cfg": kinds.CFG,
        "sweep/results.csv": kinds.SWEEP_RESULTS,
        "sweep/sweep.html": kinds.PAGE,
        "tuned/net_checkpoint.npz": kinds.CHECKPOINT,
        "tuned/net_metrics.jsonl": kinds.METRICS,
    }.items():
        assert outputs.may_replace(ROOT / "tests/stored/released" / name, kind), name
    assert not outputs.may_replace(ROOT / "configs/yolov4.cfg", kinds.CFG)


def test_naming_the_drawings_of_namesakes_takes_one_try_each(fixed, monkeypatch):
    Image.fromarray(np.zeros((8, 8), np.uint8)).save("a.png")
    Path("list.txt").write_text("a.png\n" * 40)
    tried, realpath = [], os.path.realpath
    monkeypatch.setattr(
        os.path, "realpath", lambda p, **k: tried.append(str(p)) or realpath(p, **k)
    )
    succeed("detect", "list.txt", *MODEL)
    assert (
        sum(path.startswith("detections") for path in tried) == len(os.listdir("detections")) == 40
    )
