"""Text files as people save them; `.data`, `.names` and image lists as people write them."""

import os
import shutil
import unicodedata
from pathlib import Path

import pytest
from helpers import TRAIN, check, contents, edit, refuse, succeed

from yolojax.formats import datafile, text

pytestmark = pytest.mark.usefixtures("project")

SAVED_AS = {
    "utf-8 with BOM": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "CR CR LF": lambda text: text.replace("\n", "\r\r\n").encode(),
    "mixed endings": lambda text: text.replace("\n", "\r", 1).replace("\n", "\r\n", 1).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "trailing blank lines": lambda text: (text + "\n \n").encode(),
    "tabs and trailing spaces": lambda text: (
        text.replace(" ", "\t").replace("\n", " \t\n").encode()
    ),
}


def rewrite_lists(change):
    for path in map(Path, ("train.txt", "valid.txt")):
        path.write_text("".join(change(line) + "\n" for line in path.read_text().splitlines()))


@pytest.mark.parametrize("form", SAVED_AS)
def test_however_text_is_saved_it_reads_the_same(form):
    clean = contents()
    for path in ("net.cfg", "obj.data", "obj.names", "train.txt", "obj/train_0000.txt"):
        Path(path).write_bytes(SAVED_AS[form](Path(path).read_text()))
    assert contents() == clean == (clean[0], [])


def test_blank_lines_change_nothing_except_between_names():
    clean = contents()
    for path in ("net.cfg", "obj.data", "train.txt", "obj/train_0000.txt"):
        edit(path, "\n", "\n\n")
    assert contents() == clean
    edit("obj.names", "circle\n", "circle\n\n")
    check().refuses("obj.names:2", "blank line")


def test_a_legacy_code_page():
    Path("obj.names").write_bytes("carré\nb\nc\n".encode("cp1252"))
    check().refuses("obj.names:1", "save it as UTF-8")
    Path("obj.names").write_bytes("a\nb\nc\n".encode("utf-16-be"))  # with no byte-order mark
    check().refuses("obj.names:1", "save it as UTF-8")
    Path("obj.names").write_text("a\nb\nc\n")
    with open("train.txt", "ab") as file:
        file.write(b"obj/caf\xe9.png\n")
    check().refuses("train.txt:25", "legacy code page")
    for suffix in (".png", ".txt"):
        shutil.copy(f"obj/train_0000{suffix}", os.fsdecode(b"obj/caf\xe9") + suffix)
    assert check().train["images"] == 25


@pytest.mark.parametrize(
    "path", ["net.cfg", "obj.data", "obj.names", "train.txt", "obj/train_0000.txt"]
)
@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (rb"{\rtf1\ansi", "RTF"),
        (bytes(range(256)), "binary"),
        (None, "folder"),
    ],
)
def test_the_wrong_kind_of_file_is_named(path, content, kind):
    Path(path).unlink()
    Path(path).write_bytes(content) if content else Path(path).mkdir()
    expected = "names no images" if (path, content) == ("train.txt", None) else kind
    check().refuses(path, expected)


def test_a_cfg_and_a_data_file_swapped():
    check(cfg="obj.data", data="net.cfg").says("looks like a .data file", "looks like a cfg")


@pytest.mark.parametrize(
    "path", ["net.cfg", "obj.data", "obj.names", "train.txt", "obj/train_0000.txt"]
)
def test_an_extra_txt_ending_is_named(path):
    Path(path).rename(path + ".txt")
    check().refuses(f"{path}.txt exists")


def test_input_past_a_limit_is_refused(monkeypatch):
    with open("net.cfg", "a") as file:
        file.write("#\n" * 5000)
        file.truncate(text.SMALL_FILE + 1)
    Path("obj.names").write_text("x" * (text.LONGEST_LINE + 1))
    monkeypatch.setattr(datafile, "LARGEST_LIST", 100)
    check().says("over 16 MiB", "obj.names:1: error: a line of over", "the limit for a list")
    Path("net.cfg").write_text("[net]\n" + "[empty]\n" * 6000)
    check().says("over 5,000 layers")


@pytest.mark.parametrize(
    "folder", ["my images", "é 画像 [1] (2)", "$(touch x); `y` #1", "/".join(["long" * 50] * 5)]
)
@pytest.mark.parametrize("spell", ["{}", '"{}"', "'{}'", "backslashes"])
def test_awkward_paths(folder, spell):
    clean = contents()
    os.renames("obj", folder)
    spelled = (lambda p: p.replace("/", "\\")) if spell == "backslashes" else spell.format
    rewrite_lists(lambda line: spelled(line.replace("obj", folder, 1)))
    os.rename("train.txt", f"{folder}/train.txt")
    edit("obj.data", "= train.txt", "= " + spelled(f"{folder}/train.txt"))
    edit("obj.data", "= obj.names", "= obj.names  # a comment")
    assert contents() == clean


def test_paths_meant_for_another_directory(project, monkeypatch):
    clean = check()
    monkeypatch.chdir(project.parent)
    moved = check(cfg=project / "net.cfg", data=project / "obj.data").warns(f"under {project}")
    assert moved.train == clean.train


def test_cvats_data_prefix():
    clean = check()
    rewrite_lists("data/{}".format)
    edit("obj.data", "= train.txt", "= data/train.txt")
    assert check().warns("read as train.txt under").train == clean.train


def test_a_path_that_could_mean_two_files():
    os.makedirs("a/b")
    for copy in ("a/list.txt", "a/b/list.txt"):
        shutil.copy("train.txt", copy)
    edit("obj.data", "train.txt", "list.txt")
    os.rename("obj.data", "a/b/obj.data")
    check(data="a/b/obj.data").refuses("obj.data:2", "could mean")


@pytest.mark.parametrize("prefix", ["C:\\Users\\me\\project\\", "/content/gdrive/My Drive/yolo/"])
def test_absolute_paths_from_another_machine(prefix):
    clean = check()
    rewrite_lists(lambda line: prefix + line)
    assert check().warns("is not on this machine").train == clean.train
    os.rename("obj", "elsewhere")
    check().says("24 of 24 images are missing", "tried ")


def test_letter_case_and_unicode_form():
    clean = check()
    os.rename("obj", unicodedata.normalize("NFD", "é"))
    rewrite_lists(lambda line: line.replace("obj", "É").replace(".png", ".PNG"))
    assert check().warns("letter case").train == clean.train
    shutil.copy(
        next(Path().glob("*/train_0000.png")), unicodedata.normalize("NFD", "é/TRAIN_0000.png")
    )
    assert check().says("is missing").train["images"] == 23


def test_roboflows_folders_stand_for_lists():
    clean = contents()
    for path in Path("obj").glob("train_*"):
        os.renames(path, Path("train", path.name))
    os.rename("obj.names", "train/_darknet.labels")
    Path("obj.data").write_text("classes=3\ntrain=train\n")
    assert contents() == clean
    os.renames("train", "export/train")
    os.rename("obj.data", "export/obj.data")
    assert contents("export/obj.data")[0] == clean[0]


def test_a_word_at_a_tar_files_offset_is_no_archive():
    assert text.recognise(b"x" * 256 + b"mustard.jpg") == ""
    assert text.recognise(b"x" * 257 + b"ustar\x0000") == "an archive"


@pytest.mark.parametrize(
    ("images", "labels", "darknets"),
    [
        ("images/train", "labels/train", "images/train"),
        ("JPEGImages", "labels", "labels"),
        ("images/val2017", "labels/val2017", "labels/val2017"),
    ],
)
def test_a_parallel_labels_folder(images, labels, darknets):
    clean = contents()
    for path in list(Path("obj").iterdir()):
        os.renames(path, Path(images if path.suffix == ".png" else labels, path.name))
    rewrite_lists(lambda line: line.replace("obj", images))
    assert contents() == clean
    for folder in (images, labels):
        Path(folder, "train_0000.txt").write_text(f"{int(folder == darknets)} .5 .5 .5 .5")
    check().warns("as in Darknet")
    assert contents()[0].boxes[0] == [[1, 0.5, 0.5, 0.5, 0.5]]


def test_clutter_repeats_and_overlap():
    clean = Path("train.txt").read_text()
    for lines, phrase, images in (
        (
            "obj/train_0000.txt\nobj/classes.txt\nobj/Thumbs.db\nobj/._train_0000.png",
            "4 in all",
            24,
        ),
        ("obj/train_0000.png", "repeated", 25),
        ("obj/valid_0001.png", "valid.txt:2: warning: obj/valid_0001.png is in both", 25),
    ):
        Path("train.txt").write_text(clean + lines)
        assert check().warns(phrase).train["images"] == images


def test_an_empty_list_and_no_train_key():
    Path("train.txt").write_text("\n")
    check().refuses("names no images")
    edit("obj.data", "train = train.txt", "trian = train.txt")
    check().refuses("no train key", "did you mean train?")


def test_no_valid_key_warns_only_if_map_is_wanted():
    edit("obj.data", "valid = valid.txt", "")
    assert "no valid key" not in succeed(*TRAIN).err
    assert "the training list is scored" in succeed(*TRAIN, "--map").err


def test_class_counts_that_differ():
    edit("obj.data", "classes = 3", "classes = 4")
    check().refuses("3 in obj.names", "4 in obj.data:1", "3 in net.cfg:29", "--adapt")
    check("--adapt", "--set", "net.max_batches=9").warns("the 3 names are used")


def test_repeated_names_and_labelimgs_list():
    Path("obj/classes.txt").write_text("square\ncircle\ntriangle\n")
    check().warns("obj/classes.txt", "differs")
    Path("obj/classes.txt").write_text("a\na\nb\n")
    shutil.copy("obj/classes.txt", "obj.names")
    check().warns("obj.names:1", "repeated")
    shutil.copy("obj/train_0000.png", "obj/classes.png")
    Path("train.txt").write_text(Path("train.txt").read_text() + "obj/classes.png")
    assert check().says("classes.png has no label file").code == 0


def test_every_problem_comes_in_one_pass_and_nothing_is_written():
    edit("net.cfg", "0.001", "0,001")
    Path("obj/train_0001.txt").write_text("7 .5 .5 .1 .1")
    Path("obj/valid_0001.txt").write_text("0 50 50 10 10")
    before = sorted(Path().rglob("*"))
    message = refuse(*TRAIN)
    assert all(
        f"{place}: error" in message
        for place in ("net.cfg:7", "train_0001.txt:1", "valid_0001.txt:1")
    )
    assert sorted(Path().rglob("*")) == before


def test_bccd_as_published(bccd):
    checked = check(cfg="yolov4-tiny.cfg").says("zero or negative size")
    rows = [
        sum(
            len(Path(i).with_suffix(".txt").read_text().splitlines())
            for i in Path(name).read_text().split()
        )
        for name in ("train.txt", "valid.txt")
    ]
    assert (checked.code, checked.train["images"]) == (0, 205)
    assert checked.valid == {"images": 87, "boxes": rows[1]}
    assert checked.train["boxes"] == rows[0] - 1
