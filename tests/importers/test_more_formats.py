"""LabelMe, CVAT, CreateML, Open Images, KITTI and VisDrone, and any of them in a zip."""

import json
import os
import shutil
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from exports import BOX, CORNERS, Made, coco, labelled, picture, refused, voc, voc_object, write
from helpers import check, long_except
from other_formats import WRITERS, cvat, export, kitti, openimages

from yolojax.formats.label_records import read_records
from yolojax.importers.box_rows import VISDRONE_NAMES

ONE, SIZE = {"a.jpg": [("cat", CORNERS)]}, (100, 50)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", long_except(WRITERS, next(iter(WRITERS))))
def test_bccds_boxes_come_back(name, shared):
    bccd = shared / "data/bccd"
    names, truth, images = (bccd / "obj.names").read_text().split(), {}, {}
    for label in sorted((bccd / "obj").glob("*.txt")):
        rows = truth[label.stem] = np.loadtxt(label, ndmin=2)
        edges = np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 1:3] + rows[:, 3:] / 2])
        corners = (edges * ([640, 480] * 2)).round().astype(int).tolist()
        images[f"{label.stem}.jpg"] = [
            (names[int(r[0])], c) for r, c in zip(rows, corners, strict=True)
        ]
    export(WRITERS[name](images, (640, 480)))
    Path("set/images").symlink_to(bccd / "obj")
    made = Made("--format", name, *["--names", bccd / "obj.names"] * (name == "visdrone"))
    assert (made.names, len(made.all)) == (names, len(truth))
    for image, rows in made.all.items():
        np.testing.assert_allclose(rows, truth[Path(image).stem], atol=2e-6)


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_is_recognised_in_a_zip(name):
    picture("set/images/a.jpg")
    export(WRITERS[name](ONE, SIZE))
    shutil.make_archive("export", "zip", ".", "set")
    shutil.rmtree("set")
    made = Made(source="export.zip")
    assert list(made.all.values()) == [[[0, *BOX]]]
    assert made.names[0] == ("pedestrian" if name == "visdrone" else "cat")
    assert ".unpacked" not in made.said
    assert sorted(os.listdir()) == ["export.zip", "net.cfg", "out"]


@pytest.mark.parametrize(
    ("member", "content", "words"),
    [
        ("../escaped.txt", "", "outside the folder"),
        ("zeros.txt", 2**28, "over the limit"),
        ("a.txt", "0 .5 .5", "export.zip/a.txt:1: error"),
    ],
)
def test_a_bad_zip_is_refused_and_leaves_nothing(member, content, words):
    picture("a.jpg")
    with zipfile.ZipFile("export.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write("a.jpg")
        archive.writestr(member, bytes(content) if isinstance(content, int) else content)
    assert words in refused(source="export.zip")
    os.truncate("export.zip", 200)
    assert "cut short" in refused(source="export.zip")
    assert sorted(os.listdir()) == ["a.jpg", "export.zip", "net.cfg"]


def test_labelmes_shapes_become_their_boxes():
    def shape(kind, *points, group=None):
        return {"label": "cat", "shape_type": kind, "points": points, "group_id": group}

    parts = ([10, 10], [20, 10], [15, 20]), ([40, 30], [50, 30], [45, 20])
    shapes = [shape("polygon", *part, group=1) for part in parts]
    shapes += [shape("circle", [50, 25], [53, 29]), shape("point", [1, 1])]
    picture("set/a.jpg"), write("set/a.json", json.dumps({"shapes": shapes, "imagePath": "a.jpg"}))
    made = Made()
    assert made.all == {"a.jpg": [[0, *BOX], [0, 0.5, 0.5, 0.1, 0.2]]}
    assert "'point' is not an object's outline" in made.said


@pytest.mark.parametrize(
    "shape",
    [
        'box xtl="20" ytl="0" xbr="40" ybr="40" rotation="90.0"',
        'ellipse cx="30" cy="20" rx="10" ry="20" rotation="270"',
        'polygon points="10,10;50,20;30,30"',
        'mask rle="1, 2" left="10" top="10" width="40" height="20"',
    ],
)
def test_cvats_shapes_become_their_boxes(shape):
    picture("set/images/a.jpg")
    export(cvat({"a.jpg": []}, SIZE, f'<{shape} label="cat"/><tag label="day"/>'))
    assert Made(source="set/annotations.xml").all == {"images/a.jpg": [[0, *BOX]]}


def test_a_cvat_track_gives_the_frames_in_which_it_is_seen():
    box = '<box frame="{}" outside="{}" xtl="10" ytl="10" xbr="50" ybr="30"/>'
    track = f'<track label="cat">{box.format(7, 0)}{box.format(8, 1)}</track>'
    write("set/annotations.xml", f"<annotations>{track}</annotations>")
    picture("set/frame_000007.PNG"), picture("set/frame_000008.PNG")
    assert Made().all == {"frame_000007.PNG": [[0, *BOX]]}


def test_open_images_keeps_its_splits_and_its_groups_apart_from_a_spreadsheets_changes():
    for split, image in (("train", "a"), ("validation", "b")):
        picture(f"set/{image}.jpg")
        (_, rows), names = openimages({f"{image}.jpg": ONE["a.jpg"]}, SIZE)
        rows += f"{image},xclick,/m/00,1,0,1,0,1,1\n"
        export([(f"{split}-annotations-bbox.csv", rows.replace(",", ";").replace(".", ",")), names])
    made = Made()
    assert (made.train, made.valid) == ({"a.jpg": [[0, *BOX]]}, {"b.jpg": [[0, *BOX]]})
    assert read_records(Path("out/obj/valid"))["b.txt"].ignored == ((0, 0.5, 0.5, 1, 1),)


def test_kitti_is_not_misled_by_its_test_images_or_its_other_camera():
    for name in ("000000", "000001"):
        for folder in ("training/image_2", "training/image_3", "testing/image_2"):
            picture(f"set/{folder}/{name}.png")
        export(kitti({name: ONE["a.jpg"]}, SIZE), "set/training")
        write(f"set/training/calib/{name}.txt", "P0: " + "7.2e+02 " * 12)
    for split, names in {"train": "000000", "val": "000001", "test": "000000"}.items():
        write(f"set/ImageSets/{split}.txt", names)
    assert Made().split == (["training/image_2/000000.png"], ["training/image_2/000001.png"])
    assert not Path("out/test.txt").exists()


@pytest.mark.parametrize(
    ("name", "content", "title"),
    [
        ("p.json", '[{"annotations": [{"result": [{"from_name": "label"}]}]}]', "Label Studio"),
        ("via.json", '{"a": {"regions": [{"shape_attributes": {}}]}}', "VGG Image Annotator"),
        ("_annotations.csv", "filename,width,height,class,xmin,ymin,xmax,ymax", "TensorFlow"),
        ("labelTxt/a.txt", "1 2 3 4 5 6 7 8 plane 0", "DOTA"),
        ("gt/gt.txt", "1,1,912,484,97,109,0,7,1", "MOT"),
        ("train.tfrecord", "x", "TFRecord"),
    ],
)
def test_a_format_that_is_not_read_is_named(name, content, title):
    picture("set/a.jpg"), write(f"set/{name}", content)
    assert title in refused()


def test_init_and_check_say_the_same_of_each_line_of_a_list():
    for name in ("a.jpg", "b.jpg"):
        labelled(f"set/obj/{name}")
    os.rename("set/obj/b.jpg", "set/obj/b.img")
    write("set/train.txt", "obj/a.jpg\nobj/b.img\nobj/.DS_Store\nobj/a.txt\n# a remark\n")
    write("set/obj.data", "classes=3\ntrain=train.txt")
    made, checked = Made("--valid-percent", 0), check(data="set/obj.data")
    assert len(made.train) == checked.train["images"] == 2
    assert all("is not an image, and is skipped" in text for text in (made.said, checked.text))


def test_visdrones_list_of_twelve_names_shifts_no_class():
    picture("set/a.jpg"), write("set/a.txt", "10,10,40,20,1,4,0,0")
    write("twelve.txt", "\n".join(["ignored regions", *VISDRONE_NAMES, "others"]))
    made = Made("--names", "twelve.txt")
    assert made.names[int(made.all["a.jpg"][0][0])] == "car"


def test_a_zip_may_hold_a_file_twice_but_not_two_of_one_name():
    picture("a.jpg")

    def zipped(second):
        with warnings.catch_warnings(action="ignore"), zipfile.ZipFile("set.zip", "w") as file:
            file.write("a.jpg"), file.writestr("a.xml", voc()), file.writestr("a.xml", second)

    zipped(voc(voc_object("dog")))
    assert "twice, with different contents" in refused(source="set.zip")
    zipped(voc())
    assert Made(source="set.zip").names == ["cat"]


def test_a_coco_split_file_may_share_its_name_with_an_image():
    picture("set/train.jpg"), picture("set/valid.jpg")
    write("set/train.json", coco(["valid.jpg"])), write("set/valid.json", coco(["train.jpg"]))
    assert Made().split == (["valid.jpg"], ["train.jpg"])


def test_a_zip_with_a_nameless_file_is_damaged():
    with zipfile.ZipFile("set.zip", "w") as file:
        file.writestr("xa.xml", voc())
    write("set.zip", Path("set.zip").read_bytes().replace(b"xa.xml", b"\0a.xml"))
    assert "has no name" in refused(source="set.zip")


def test_open_images_without_names_or_rows_says_so():
    picture("set/a.jpg")
    (name, rows), _ = WRITERS["openimages"](ONE, SIZE)
    write(f"set/{name}", rows.splitlines()[0])
    assert "describe none of the 1 images" in refused()
    write(f"set/{name}", rows)
    assert "/m/00 has only its id" in Made().said


def test_the_folder_beside_the_labels_that_has_their_images_is_named():
    picture("set/holiday/a.jpg")
    export(WRITERS["labelme"](ONE, SIZE), "set/labels")
    assert f"found in {Path('set/holiday').absolute()}" in Made(source="set/labels").said
