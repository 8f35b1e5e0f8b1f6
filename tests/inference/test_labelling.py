"""`detect --save-labels`: what it is unsure of, and what `init` makes of its labels."""

import csv
from pathlib import Path

import pytest
from exports import Made, picture, voc, voc_object, write
from helpers import succeed
from scenes import A, B, scored

from yolojax.diagnostics import Problems
from yolojax.formats import uncertain_images
from yolojax.formats.label_records import LabelRecord, read_records, write_records
from yolojax.inference import labelling
from yolojax.inference.labelling import uncertainty_of

DETECT = ("detect", "set", "--cfg", "net.cfg", "--weights", "fixed.weights", "--no-draw")
DETECT += ("--names", "obj.names", "--save-labels")


@pytest.mark.parametrize(
    ("found", "doubt"),
    [
        ([], ""),
        ([(0, A, 0.9), (1, A, 0.2), (0, B, 0.1)], ""),
        ([(0, A, 0.1)], "no labels written, since something scored 0.10"),
        ([(0, A, 0.9), (0, B, 0.2)], "1 box just under the threshold"),
        ([(0, A, 0.9), (1, A, 0.8)], "1 box with two classes"),
    ],
)
def test_the_doubts(found, doubt):
    assert uncertainty_of(scored(0, [], found).found, 0.25) == doubt


def doubted():
    with Path("set/needs-a-look.csv").open(newline="") as file:
        return [row["image"] for row in csv.DictReader(file)]


def test_a_doubtful_image_is_no_background_and_sure_labels_join_a_voc_set(fixed):
    second = Path("obj.names").read_text().split()[1]
    for name in ("old", "new"):
        picture(f"set/{name}.jpg", comment=name)
    write("set/old.xml", voc(voc_object("zebra")))
    only_new = (DETECT[0], "set/new.jpg", *DETECT[2:])

    assert "1 images need a look" in succeed(*only_new, "--thresh", 0.9).err
    assert doubted() == ["new.jpg"] and not Path("set/new.txt").exists()
    assert list(Made().all) == ["old.jpg"]

    succeed(*only_new)
    assert doubted() == []
    made = Made("--overwrite")
    assert [made.names[int(made.all[f"{name}.jpg"][0][0])] for name in ("old", "new")] == [
        "zebra",
        second,
    ]


@pytest.mark.parametrize(
    "text",
    [
        "image,reason,version\nn\u00e9.png,faint,1\n",
        "Reason;Image\nfaint;ne\u0301.png\n",
        "My list\n\nimage\treason\nn\u00e9.png \tfaint\n\t\n",
    ],
)
def test_the_list_of_doubts_survives_a_spreadsheet(text, tmp_path):
    (tmp_path / uncertain_images.NAME).write_text(text, "utf-8")
    assert uncertain_images.read_uncertain_images(tmp_path, Problems()) == {
        uncertain_images.key_of("a/ne\u0301.png"): "faint"
    }
    (tmp_path / uncertain_images.NAME).write_text("reason\nfaint\n")
    uncertain_images.read_uncertain_images(tmp_path, problems := Problems())
    assert "no column named image" in str(problems.diagnostics[0])


def test_no_label_is_written_before_its_record(fixed, monkeypatch):
    for number in range(3):
        picture(f"set/{number}.jpg", comment=str(number))
    write_text, known = labelling.write_text, []

    def watched(path, *rest):
        known.append(path.name == "classes.txt" or read_records(path.parent)[path.name].by_model)
        write_text(path, *rest)

    monkeypatch.setattr(labelling, "write_text", watched)
    succeed(*DETECT)
    assert known == [True] * 4


def test_earlier_labels_lack_the_classes_that_a_model_adds_and_keep_their_regions(fixed):
    for name in ("old", "new"):
        picture(f"set/{name}.jpg", comment=name)
    write("set/old.txt", "0 .5 .5 .2 .2\n")
    write("set/classes.txt", "circle\n")
    crowd = ((0, 0.5, 0.5, 0.5, 0.5),)
    write_records(Path("set"), {"old.txt": LabelRecord(ignored=crowd)})
    succeed(*DETECT)
    assert read_records(Path("set"))["old.txt"].unlabelled == {1, 2}
    succeed(*DETECT, "--overwrite-labels")
    assert read_records(Path("set"))["old.txt"].ignored == crowd


@pytest.mark.parametrize("model", ["fixed.weights", "fixed.onnx"])
def test_a_class_that_the_model_never_learned_is_left_unlabelled(model, fixed):
    picture("set/new.jpg")
    write("grown.names", Path("obj.names").read_text() + "owl\n")
    succeed("export", "--cfg", "net.cfg", "--weights", "fixed.weights", "--names", "obj.names")
    files = "--cfg", "net.cfg", "--weights", model, "--weights-names", "obj.names"
    succeed("detect", "set", *files, "--names", "grown.names", "--save-labels", "--no-draw")
    assert read_records(Path("set"))["new.txt"].unlabelled == {3}
