"""Flags and cfg words that people bring from other forks and trainers."""

import json
from pathlib import Path

import pytest
from helpers import TRAIN, check, edit, refuse, succeed

from yolojax.diagnostics import did_you_mean


def test_hank_ais_training_line_works(project):
    flags = "-verbose -log output.log -map --dont-show -nocolor -cuda_debug_sync -saveweights 2"
    succeed("detector", *flags.split(), "train", "obj.data", "net.cfg", "-dontshow")
    assert all(Path(f"backup/net_{n}.weights").exists() for n in (2, 4, 6))
    log = Path("output.log").read_text()
    assert " 6: " in log and "mean average precision" in log and "Finished" in log


def test_hank_ais_detection_flags_change_the_result(fixed):
    def count(*flags):
        files = "obj.data", "net.cfg", "wide.weights", "obj/valid_0000.png"
        succeed("detector", "test", *files, "-noshow", "-out", "r.json", *flags)
        return len(json.loads(Path("r.json").read_text())[0]["objects"])

    Path("fixed.weights").rename("wide.weights")
    edit("net.cfg", "anchors=6,6", "anchors=10,10")  # neighbours then have an IoU of 1/9
    assert [count(), count("-skip-classes=0,2"), count("-skipclasses", "1-2")] == [64, 64, 0]
    assert (count("-threshold", 0.9), count("-nms", 0.2)) == (0, 64)
    assert count("--nms", 0.05) == 32


@pytest.mark.parametrize(
    ("flag", "hint"),
    [
        ("--resmue", "did you mean --resume?"),
        ("-map", "did you mean --map?"),
        ("--imgsz", "use --size"),
        ("--gpus", "use --devices"),
        *((flag, "see --help") for flag in ("--verbose", "--save", "--rect", "--name", "--freeze")),
    ],
)
def test_a_flag_gets_a_hint_only_towards_its_own_meaning(flag, hint):
    assert refuse(*TRAIN, flag).endswith(f"; {hint}\n")


@pytest.mark.parametrize("flag", ["--minutes", "--weights"])
def test_init_says_that_a_flag_is_for_train(flag):
    assert f"give {flag} to yolojax train" in refuse("init", "obj.data", "--out", "new", flag, "3")


@pytest.mark.parametrize("command", [TRAIN, ("init", "obj.data", "--out", "new")])
@pytest.mark.parametrize("flag", ["--size", "--tile"])
def test_a_size_in_two_words_is_shown_as_one(command, flag):
    assert "write 96x64, with the width first" in refuse(*command, flag, "96", "64")


def test_a_slip_is_at_most_two_letters_of_a_long_word():
    known = ["learning_rate", "momentum", "hue"]
    assert [did_you_mean(word, known) for word in ("lerning-rat", "use", "moment_of")] == [
        "did you mean learning_rate?",
        "",
        "",
    ]


@pytest.mark.parametrize(("theirs", "ours"), [("silu", "swish"), ("Sigmoid", "logistic")])
def test_another_name_for_an_activation_is_written_as_darknets(theirs, ours, project):
    edit("net.cfg", "leaky", theirs)
    check().warns(f"is read as {ours}")
    succeed("init", "obj.data", "--cfg", "net.cfg", "--out", "made")
    assert f"activation={ours}" in Path("made/net.cfg").read_text()


@pytest.mark.parametrize(
    "value", ["0.activation=celu", "0.activation=hswish", "yolo.iou_loss=siou"]
)
def test_something_that_we_lack_is_not_taken_for_a_slip(value, project):
    assert "did you mean" not in check("--set", value).refuses("is not supported").text
