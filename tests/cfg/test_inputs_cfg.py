"""Cfgs and weights as people bring them."""

import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import CFG, HEAD, REFERENCE, TRAIN, check, edit, network_of, refuse, sets, succeed

from yolojax.cfg.build import read_cfg
from yolojax.formats.weights import Weights, initial_arrays, read_weights, write_weights

pytestmark = pytest.mark.usefixtures("project")
STEPS = "policy=steps\nsteps={}\nscales={}\nhue"


def test_comments_spaces_aliases_and_loose_masks_are_fine():
    text = CFG.replace("=leaky", " = leaky # not relu").replace("[maxpool]", "[max] ; pool")
    assert network_of(text.replace("6,6,", " 6 ,\t6,").replace("=6\n", "=6.0\n")) == network_of(CFG)
    edit("net.cfg", "num=2", "num=3")
    edit("net.cfg", "10,10", "10,10, 12,12")
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace("mask=0,1", "mask=1,1"))
    assert check().diagnostics == []


@pytest.mark.parametrize(
    ("old", "new", "phrases"),
    [
        ("hue=.1", "hue=.1\nhue=.2", ["net.cfg:10", "on line 9"]),
        ("hue=", "momentun=", ["net.cfg:9", "did you mean momentum?"]),
        ("10,10", "10,10, 20,20", ["net.cfg:28", "only the first num=2"]),
        ("width=32", "width=34", ["net.cfg:4", "use 32 or 36"]),
        ("batch=4\nsubdivisions=2", "batch=64\nsubdivisions=22", ["effective batch is 44"]),
        ("batch=4\nsubdivisions=2", "batch=8\nsubdivisions=16", ["effective batch is 16"]),
        ("batch=4\nsubdivisions=2", "batch=1", ["net.cfg:2", "batch=1"]),
        ("hue", STEPS.format("80,90", ".1,.1"), ["never drop"]),
        ("hue", STEPS.format("5,3", ".1,.1"), ["change at 3 waits until 5"]),
        ("hue", STEPS.format("5", ".1,.1"), ["2 scales for 1 steps"]),
        ("hue", "burn_in=12\nhue", ["only reaches 6.25e-05"]),
        ("saturation=1.5", "saturation=0", ["read as 1"]),
    ],
)
def test_cfg_warnings(old, new, phrases):
    edit("net.cfg", old, new)
    check().warns(*phrases)


@pytest.mark.parametrize(
    ("old", "new", "phrases"),
    [
        ("size=3", "size=3\ncoordconv=1", ["net.cfg:15", "coordconv=1 is not supported"]),
        ("\n", " ", ["net.cfg:1", "line breaks were lost"]),
        ("[maxpool]", "[maxpol]", ["net.cfg:18", "did you mean maxpool?"]),
        ("leaky", "leeky", ["net.cfg:17", "did you mean leaky?"]),
        ("hue", "policy=cosine\nhue", ["net.cfg:9", "policy=cosine"]),
        ("[net]", "[convolutional]", ["does not start with [net]"]),
        (
            "[dropout]\nprobability=.1",
            "[route]\nlayers=-1,7",
            ["net.cfg:22", "not an earlier layer"],
        ),
        (
            "[dropout]\nprobability=.1",
            "[shortcut]\nfrom=-9",
            ["net.cfg:22", "not an earlier layer"],
        ),
        ("[dropout]\nprobability=.1", "[route]\nlayers=-1,", ["extra comma"]),
        ("[dropout]\nprobability=.1", "[route]\nlayers=0,1", ["net.cfg:22", "cannot join"]),
        ("0.001", "0,001", ["net.cfg:7", "not a number"]),
        ("max_batches=6", "max_batches=6,000", ["net.cfg:8", "not a number"]),
        ("max_batches=6", "max_batches=6e3", ["write 6000"]),
        ("6,6, 10,10", "6,6 10,10,9", ["space between digits"]),
        ("filters=16", "filters=255", ["net.cfg:24", "set filters=16"]),
        ("mask=0,1", "mask=1,2", ["net.cfg:27", "not below num=2"]),
        ("6,6, 10,10", "6,6", ["fewer than num=2"]),
        ("6,6, 10,10", "6,6, 10", ["odd count"]),
        ("6,6, 10,10", "6,6, 0,10", ["above 0"]),
        ("hue", STEPS.format("4,5", ".1"), ["1 scales for 2 steps"]),
        ("max_batches=6\n", "", ["max_batches is absent"]),
        ("0.001", "0", ["learning_rate=0"]),
        ("batch=4", "batch=0", ["net.cfg:2", "at least 1"]),
        ("subdivisions=2", "subdivisions=0", ["net.cfg:3", "at least 1"]),
        ("channels=3", "channels=4", ["net.cfg:6", "channels=4"]),
    ],
)
def test_cfg_refusals(old, new, phrases):
    edit("net.cfg", old, new)
    check().refuses(*phrases)


def test_a_size_at_which_layers_cannot_join_and_every_wrong_filters_line():
    check(*sets("net.width=400"), cfg="yolov4-tiny.cfg").refuses("use 384 or 416")
    Path("net.cfg").write_text(
        (CFG + "[route]\nlayers=0\n" + HEAD).replace("filters=16", "filters=255")
    )
    check().says("net.cfg:24: error: filters=255", "net.cfg:34: error: filters=255")


def test_batch_one_cannot_train_but_detects(fixed):
    edit("net.cfg", "batch=4\nsubdivisions=2", "batch=1\nsubdivisions=1\n# Training\n#batch=64")
    assert "net.cfg:2: error: batch=1" in refuse(*TRAIN)
    assert "at line 5" in refuse(*TRAIN)
    assert "warning" not in succeed("eval", *TRAIN[1:], "--weights", "fixed.weights").err


def test_the_last_heads_max_holds_for_all():
    Path("net.cfg").write_text(CFG + "[route]\nlayers=0\n" + HEAD + "max=50\n")
    check().warns("max= differs")
    assert read_cfg("net.cfg").effective_text().count("max=50") == 2


@pytest.fixture
def whole():
    write_weights(Path("w"), Weights(initial_arrays(network_of(CFG), 0)))
    return Path("w").read_bytes()


@pytest.mark.parametrize("header", [None, struct.pack("<iiiI", 0, 1, 0, 77)])
def test_weights_round_trip_byte_for_byte(header):
    folder = REFERENCE / "training/leaky-mse"
    original = (folder / "after-5.weights").read_bytes()
    Path("in").write_bytes(header + original[20:] if header else original)
    weights = read_weights("in", read_cfg(str(folder / "net.cfg")).network)
    write_weights(Path("out"), weights)
    assert Path("out").read_bytes() == Path("in").read_bytes()
    assert weights.seen == (77 if header else 20)


def archive(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr(member, "x")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda whole: b"", "empty"),
        (lambda whole: b"<!doctype html><title>Quota exceeded</title>", "HTML"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda whole: archive("yolo.weights"), "zip archive"),
        (lambda whole: archive("best/data.pkl"), "PyTorch"),
        (lambda whole: whole[:-4] + np.float32("nan").tobytes(), "layer 3 holds NaN"),
        (
            lambda whole: whole[:-8],
            "ends inside layer 3: the cfg needs 1,588 bytes and the file has 1,580",
        ),
        (lambda whole: whole + bytes(4), "too long"),
    ],
)
def test_bad_weights(whole, damage, phrase):
    Path("w").write_bytes(damage(whole))
    check("--weights", "w").refuses("w: error", phrase)


def test_weights_for_another_class_count():
    other = initial_arrays(
        network_of(CFG.replace("classes=3", "classes=20").replace("=16", "=50")), 9
    )
    write_weights(Path("w"), Weights(other, seen=10**6))
    assert "made for 20 classes" in refuse("eval", *TRAIN[1:], "--weights", "w")
    result = succeed(*TRAIN, "--weights", "w", *sets("net.learning_rate=1e-30"))
    assert "warning: made for 20 classes" in result.err
    assert result.out.startswith(" 1: ")
    trained = read_weights("backup/net_final.weights", network_of(CFG))
    np.testing.assert_array_equal(trained.arrays["0.kernel"], other["0.kernel"])


def test_weights_that_have_seen_everything(whole):
    Path("w").write_bytes(whole[:12] + struct.pack("<Q", 24) + whole[20:])
    assert "--clear" in refuse(*TRAIN, "--weights", "w")
    assert not Path("backup").exists()
    result = succeed(*TRAIN, "--weights", "w", *sets("net.max_batches=8"))
    assert "warning: resuming at iteration 6" in result.err
    assert result.out.startswith(" 7: ")


def test_a_max_that_would_cut_boxes_is_raised_unless_it_is_set():
    edit("net.cfg", "num=2", "num=2\nmax=3")
    assert not check().says("Took max=4").diagnostics
    check("--set", "yolo.max=3").warns("set max=4")
