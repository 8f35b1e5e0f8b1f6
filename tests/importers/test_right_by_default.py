"""Data sets that are easily misread. Each kind has a shared sample, and one that is made here."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from exports import BOX, Made, coco, labelled, picture, refused, voc, voc_object, write
from helpers import CFG, check, refuse, succeed

pytestmark = pytest.mark.usefixtures("empty_folder")


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sample(shared):
    def init(name):
        (folder,) = shared.glob(f"faults/**/{name}/")
        for source in sorted(folder.iterdir()):
            succeed("init", source, "--out", "made", *["--add"] * (source.name == "more"))

    return init


def rows_of(stem):
    (path,) = Path("made/obj").rglob(f"{stem}.txt")
    return np.loadtxt(path, ndmin=2).tolist()


def lines(name, folder="made"):
    return Path(folder, name).read_text().splitlines()


def boxes_by_class(folder="made"):
    names = lines("obj.names", folder)
    rows = (row for path in Path(folder).glob("obj/*/*.txt") for row in lines(path, ""))
    return Counter(names[int(row.split()[0])] for row in rows)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("yaml-names-only", {"helmet": 5, "vest": 4}),
        ("label-studio-ids", {"hat": 3, "glove": 2, "boot": 1}),
        ("add-case-pairs", {"K": 3, "Q": 3, "k": 1, "q": 2}),
    ],
)
def test_the_shared_samples_get_their_classes(name, expected, sample):
    sample(name)
    assert boxes_by_class() == expected


@pytest.mark.parametrize(
    ("name", "train", "valid"), [("yaml-own-subset", 7, 2), ("class-beside-splits", 8, 2)]
)
def test_the_shared_samples_get_their_splits(name, train, valid, sample):
    sample(name)
    assert (len(lines("train.txt")), len(lines("valid.txt"))) == (train, valid)
    assert "runs" not in lines("obj.names")


def test_the_shared_sample_of_corners(sample):
    sample("coco-corners")
    assert rows_of("t0") == [[0, 0.2, 0.325, 0.2, 0.25]]


def test_the_shared_sample_with_no_label(sample):
    sample("class-no-label")
    assert lines("obj.names") == ["dent", "ok"]
    assert len(lines("train.txt") + lines("valid.txt")) == 8


def test_the_shared_sample_of_subsets(sample):
    sample("cvat-subset-frames")
    images = lines("train.txt") + lines("valid.txt")
    found = {
        (Path(x).resolve().parent.name, *np.loadtxt(Path(x).with_suffix(".txt"))) for x in images
    }
    assert len(images) == 6
    assert found == {("gate", 0, 0.15, 0.4, 0.2, 0.4), ("yard", 0, 0.6, 0.4, 0.2, 0.4)}


def test_a_yaml_of_names_alone_names_the_classes():
    labelled("set/a.jpg", number=1)
    write("set/dataset.yml", "names:\n  0: dog\n  1: cat\n")
    write("set/args.yaml", "epochs: 3\n")
    assert Made().names == ["dog", "cat"]


def test_label_studios_ids_may_have_gaps():
    labelled("set/images/a.jpg", "set/labels/a.txt", 2)
    write("set/classes.txt", "cat\ndog\n")
    categories = [{"id": 2, "name": "cat"}, {"id": 0, "name": "dog"}]
    write("set/notes.json", json.dumps({"categories": categories}))
    made = Made()
    assert made.names[int(made.train["images/a.jpg"][0][0])] == "cat"


def test_a_yamls_own_subsets_all_train():
    for subset in ("train", "val", "Fog", "rain"):
        labelled(f"set/{subset}/{subset}1.jpg")
        write(f"set/{subset}.txt", f"{subset}/{subset}1.jpg\n")
    keys = "".join(f"{key}: {key}.txt\n" for key in ("train", "val", "Fog", "rain"))
    write("set/data.yaml", f"{keys}names: [cat]\nlicense: LICENSE.txt2\n")
    assert Made().split == (
        ["train/train1.jpg", "Fog/Fog1.jpg", "rain/rain1.jpg"],
        ["val/val1.jpg"],
    )


def write_coco(**annotation):
    for name in "abc":
        picture(f"set/{name}.jpg")
    write("set/labels.json", coco([f"{name}.jpg" for name in "abc"], **annotation))


@pytest.mark.parametrize("sign", [{"bbox_mode": 0}, {"area": 800}])
def test_cocos_corners_are_converted_if_something_says_so(sign):
    write_coco(bbox=[10, 10, 50, 30], **sign)
    assert list(Made().all.values()) == [[[0, *BOX]]] * 3


def test_cocos_corners_are_refused_if_only_the_edges_suggest_them():
    write_coco(bbox=[60, 10, 90, 30])
    assert "--box-format corners" in refused()
    assert Made("--box-format", "corners").all["a.jpg"] == [[0, 0.75, 0.4, 0.3, 0.4]]


def test_a_small_mask_does_not_make_a_bbox_corners():
    write_coco(area=300 * 0.8)
    assert Made().all["a.jpg"] == [[0, *BOX]]


def test_folders_that_are_no_classes_are_left_out():
    for folder in ("train/a", "train/b", "train/no_label", "val/a", "val/b", "plots/x"):
        picture(f"set/{folder}/1.jpg")
    succeed("init", "set", "--out", "made")
    assert lines("obj.names") == ["a", "b"]
    assert len(lines("train.txt")) == 2


def test_each_subset_of_frames_takes_its_own_images():
    for subset, left in (("Job_1", 0), ("Job_2", 10)):
        picture(f"set/images/{subset}/f.png")
        write(f"set/annotations/instances_{subset}.json", coco(["f.png"], bbox=[left, 10, 40, 20]))
    assert Made().all["images/Job_2/f.png"] == [[0, *BOX]]


def test_a_name_in_another_case_is_a_new_class_if_the_source_has_both():
    for source, names in (("first", "a\n"), ("more", "a\nA\n")):
        labelled(f"{source}/{source}.jpg", number=names.count("A"))
        write(f"{source}/classes.txt", names)
        succeed("init", source, "--out", "made", *["--add"] * (source == "more"))
    assert boxes_by_class() == {"a": 1, "A": 1}


def test_darkmarks_cache_is_not_more_images():
    labelled("set/a.jpg")
    labelled("set/darkmark_image_cache/resize/00000001.jpg")
    assert list(Made().all) == ["a.jpg"]


def write_rows(form, count=60):
    """Gives the boxes as centres."""
    random, boxes = np.random.default_rng(0), {}
    for number in range(count):
        w, h = random.uniform(0.1, 0.4, 2).round(2)
        left, top = (random.uniform(0, 1 - side) // 0.01 * 0.01 for side in (w, h))
        centre = [left + w / 2, top + h / 2, w, h]
        forms = {
            "corners": [left, top, left + w, top + h],
            "left-top": [left, top, w, h],
            "score-first": [0.9, *centre],
            "score-last": [*centre, 0.9],
        }
        picture(f"set/{number}.jpg")
        write(f"set/{number}.txt", "0 " + " ".join(f"{value:.4f}" for value in forms[form]))
        boxes[f"{number}.jpg"] = [[0, *np.round(centre, 6)]]
    write("set/obj.names", "cat\n")
    return boxes


@pytest.mark.parametrize("form", ["corners", "left-top", "score-first", "score-last"])
def test_init_converts_rows_whose_form_is_certain(form):
    boxes = write_rows(form)
    assert Made().all == boxes


@pytest.mark.parametrize("form", ["corners", "left-top"])
def test_training_refuses_other_forms_until_a_flag_states_one(form):
    write_rows(form)
    write("obj.data", "train = set\nnames = set/obj.names\n")
    write("net.cfg", CFG.replace("classes=3", "classes=1").replace("filters=16", "filters=12"))
    check().refuses(f"--box-format {form}")
    assert check("--box-format", form).code == 0


def test_too_few_rows_of_corners_are_refused():
    boxes = write_rows("corners", 6)
    assert "--box-format corners" in refused()
    assert Made("--box-format", "corners").all == boxes


def test_six_columns_that_fit_either_way_are_refused():
    picture("set/a.jpg")
    write("set/a.txt", "0 0.5 0.5 0.5 0.2 0.2")
    assert "--box-format score-first" in refused()


def test_voc_boxes_with_a_size_for_their_far_corner_are_refused():
    for name in "abc":
        picture(f"set/{name}.jpg")
        write(f"set/{name}.xml", voc(voc_object(corners=(50, 20, 10, 10))))
    assert "may be a width and a height" in refused()


def test_boxes_that_suit_two_sizes_of_other_shapes_are_refused():
    picture("set/a.jpg", (64, 64))
    write("set/a.xml", voc())
    assert "--sizes-from" in refused()


@pytest.mark.parametrize("described", ["", "train = train.txt\nvalid = valid.txt\n"])
def test_an_empty_training_list_is_refused(described):
    labelled("set/a.jpg")
    write("set/train.txt", "\n")
    write("set/valid.txt", "a.jpg\n")
    if described:
        write("set/obj.data", described)
    assert "the train split has no images" in refused()


@pytest.mark.parametrize("held", ["test", "val"])
def test_the_names_of_several_sources_give_the_split(held):
    for number in range(8):
        labelled(f"raw/{held if number > 4 else 'train'}/{number}.jpg")
        picture(f"raw/{held if number > 4 else 'train'}/{number}.jpg", (100 + number, 50))
    succeed("init", "raw/train", f"raw/{held}", "--out", "made")
    assert [Path(image).stem for image in lines("valid.txt")] == ["5", "6", "7"]


def test_a_classifiers_shown_names_are_kept_and_outlast_add():
    for folder in ("set/n01", "set/n02", "more/n02", "more/n03"):
        for name in "ab":
            picture(f"{folder}/{name}{folder[0]}.jpg")
    write("set/train.list", "".join(f"{path}\n" for path in Path("set").resolve().rglob("*.jpg")))
    write("set/labels.list", "n01\nn02\n")
    write("set/names.list", "tench\ngoldfish\n")
    write("set/x.data", "classes=2\ntrain=train.list\nlabels=labels.list\nnames=names.list\n")
    succeed("init", "set/x.data", "--out", "made")
    succeed("init", "more", "--out", "made", "--add")
    keys = dict(line.split(" = ") for line in lines("obj.data"))
    assert lines(keys["names"]) == ["tench", "goldfish", "n03"]
    assert lines(keys["labels"]) == ["n01", "n02", "n03"]


def test_too_many_names_are_refused_in_few_words():
    write("obj.names", "".join(f"n{number}\n" for number in range(140_000)))
    write("obj.data", "train = train.txt\nnames = obj.names\n")
    message = refuse("check", "--data", "obj.data")
    assert "over 131,072 names" in message
    assert len(message) < 1000


def test_a_forks_depthwise_layer_is_explained():
    write("net.cfg", CFG.replace("[maxpool]", "[depthwise_convolutional]"))
    assert "filters and groups" in refuse("check", "--cfg", "net.cfg")


# Each stop happens in a fork, so that the command is imported once.
STOPPING = """
import itertools, os, shutil, signal, sys
from yolojax.cli.main import main
import yolojax.cli.init
signal.signal(signal.SIGINT, signal.default_int_handler)

def stopping(rename):
    def call(*paths, **options):
        if next(calls) == stop:
            os.kill(os.getpid(), getattr(signal, sys.argv[1]))
        return rename(*paths, **options)
    return call

for stop in itertools.count():
    shutil.copytree("made", f"stop-{stop}", symlinks=True)
    if not (child := os.fork()):
        calls, os.rename, os.replace = itertools.count(), stopping(os.rename), stopping(os.replace)
        os._exit(main(["init", "more", "--out", f"stop-{stop}", "--add"]))
    if not os.waitpid(child, 0)[1]:
        break
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_a_project_is_whole_wherever_add_is_stopped(how):
    for source, name in (("set", "cat"), ("more", "dog")):
        write(f"{source}/classes.txt", name)
        for number in range(5):
            labelled(f"{source}/{name}{number}.jpg")
    write("net.cfg", CFG)
    succeed("init", "set", "--out", "made", "--cfg", "net.cfg")
    subprocess.run([sys.executable, "-c", STOPPING, how], check=True, capture_output=True)
    stops = sorted(Path().glob("stop-*"))
    assert len(stops) >= 9
    for folder in stops:
        assert all((folder / name).exists() for name in ("net.cfg", "train.txt", "obj.data"))
        found = check(cfg=folder / "net.cfg", data=folder / "obj.data")
        assert found.code == 0, found.text
        assert boxes_by_class(folder) in ({"cat": 5}, {"cat": 5, "dog": 5})
        succeed("init", "more", "--out", folder, "--add")
        assert boxes_by_class(folder) == {"cat": 5, "dog": 5}
        assert {path.name for path in folder.glob(".*")} <= {".yolojax-init", ".yolojax-labels"}
        assert not list(folder.glob("*.bak"))
        shutil.rmtree(folder)
