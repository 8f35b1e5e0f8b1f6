"""`init` reads each format as its tools write it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from exports import BOX, Made, coco, labelled, picture, refused, voc, voc_object, write
from PIL import Image

from yolojax.formats.label_records import read_records
from yolojax.importers.formats import FORMATS
from yolojax.media.images import read_image

ROW = [[0, *BOX]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def one_voc(content, **options):
    picture("set/a.jpg", **options)
    write("set/a.xml", content)


def test_bccd_gives_the_shared_labels_through_voc_coco_and_ultralytics(shared):
    bccd = shared / "data/bccd"
    names = (bccd / "obj.names").read_text().split()
    stems = sorted(path.stem for path in (bccd / "voc").iterdir())
    truth = {stem: np.loadtxt(bccd / f"obj/{stem}.txt", ndmin=2) for stem in stems}
    held_out = []

    def convert(source, *flags):
        shutil.rmtree("out", ignore_errors=True)
        made = Made(*flags, source=source)
        found = {Path(image).stem: np.array(rows) for image, rows in made.all.items()}
        assert (made.names, sorted(found)) == (names, stems)
        held_out.append(sorted(Path(image).stem for image in made.valid))
        for stem in stems:
            np.testing.assert_allclose(found[stem], truth[stem], atol=2e-6)
        return found

    boxes = [
        {
            "image_id": stem,
            "category_id": 3 * c + 1,
            "bbox": np.multiply(box, [640, 480] * 2).tolist(),
        }
        for stem, rows in convert(bccd / "voc", "--images", bccd / "obj").items()
        for c, x, y, w, h in rows
        for box in [(x - w / 2, y - h / 2, w, h)]
    ]
    images = [{"id": stem, "file_name": f"{stem}.jpg"} for stem in stems]
    categories = [{"id": 3 * c + 1, "name": name} for c, name in enumerate(names)]
    write(
        "coco/a.json",
        json.dumps({"images": images, "annotations": boxes, "categories": categories}),
    )
    Path("yolo/labels").mkdir(parents=True)
    Path("yolo/images").mkdir()
    for stem, rows in convert("coco", "--images", bccd / "obj").items():
        np.savetxt(f"yolo/labels/{stem}.txt", rows)
        Path(f"yolo/images/{stem}.jpg").symlink_to(bccd / f"obj/{stem}.jpg")
    write("yolo/data.yaml", f"train: images\nnames: {names}")
    convert("yolo")
    assert held_out[0] == held_out[1] == held_out[2] != []


@pytest.mark.parametrize("source", ["set", "set/Annotations"])
def test_voc_keeps_its_image_sets_and_is_not_misled_by_masks(source):
    for name in "abcd":
        picture(f"set/JPEGImages/{name}.jpg")
        picture(f"set/SegmentationClass/{name}.png")
        write(f"set/Annotations/{name}.xml", voc())
    lists = {"train": "a", "val": "b", "trainval": "a\nb", "test": "c", "cat_train": "d 1"}
    for name, lines in (lists | {"../Segmentation/train": "b"}).items():
        write(f"set/ImageSets/Main/{name}.txt", lines)
    made = Made(source=source)
    assert (made.train, made.valid) == ({"JPEGImages/a.jpg": ROW}, {"JPEGImages/b.jpg": ROW})
    assert Path("out/test.txt").read_text().endswith("c.jpg\n")
    assert "d.xml: warning: 1 annotations" in made.said


@pytest.mark.parametrize("layout", ["{0}/xml/1.xml {0}/img/1.jpg", "xml/{0}/1.xml img/{0}/1.jpg"])
def test_namesakes_in_other_folders_keep_their_own_boxes(layout):
    pairs = [layout.format(name).split() for name in ("cat", "dog")]
    for (xml, image), name in zip(pairs, ("cat", "dog"), strict=True):
        write(f"set/{xml}", voc(voc_object(name)))
        picture(f"set/{image}")
    assert Made().all == {pairs[0][1]: ROW, pairs[1][1]: [[1, *BOX]]}


def test_an_image_is_found_by_the_xmls_name_and_then_by_its_filename():
    one_voc(voc(filename="b.jpg"))
    picture("set/b.jpg")
    picture("set/Photo.PNG")
    write("set/7.xml", voc(filename="C:\\x\\..\\photo.png"))
    made = Made()
    assert made.all == {"a.jpg": ROW, "Photo.PNG": ROW}
    assert "<filename> is b.jpg" in made.said
    assert "1 images have no annotation" in made.said


def test_an_image_that_could_be_either_of_two_is_refused():
    write("set/a.xml", voc())
    picture("set/old/a.jpg")
    picture("set/new/a.jpg")
    assert "could mean" in refused()
    assert list(Made("--images", "set/new").all) == ["new/a.jpg"]


POLYGON = "<polygon><x1>10</x1><y1>30</y1><x2>50</x2><y2>12</y2><x3>20</x3><y3>10</y3></polygon>"


@pytest.mark.parametrize(
    "content",
    [
        voc(size=None),
        voc(size=(0, 0)),
        voc(size=(20, 20)),
        voc(voc_object(corners=("10.0", " 1e1\n", "50,00", 30))),
        voc(voc_object(corners=(50, 30, 10, 10))),
        voc(voc_object(extra=voc_object("hand", (1, 1, 5, 5)).replace("object", "part"))),
        voc(f"<object><name>cat</name>{POLYGON}</object>"),
        voc(voc_object(corners=(20, 20, 100, 60)), size=(200, 100)),
        ('\n<?xml version="1.0" encoding="UTF-8"?>' + voc()).encode("utf-16"),
    ],
)
def test_voc_as_tools_write_it(content):
    one_voc(content)
    made = Made()
    assert (made.names, made.all) == (["cat"], {"a.jpg": ROW})


def test_a_stated_size_that_differs_is_reported_and_can_be_overruled():
    one_voc(voc(size=(200, 100)))
    assert "pass --sizes-from images" in Made().said
    assert Made("--overwrite", "--sizes-from", "images").all == {"a.jpg": ROW}


@pytest.mark.parametrize(("name", "encoding"), [("猫", "gb2312"), ("carré", "iso-8859-1")])
def test_a_declared_code_page_is_used(name, encoding):
    one_voc(f'<?xml version="1.0" encoding="{encoding}"?>{voc(voc_object(name))}'.encode(encoding))
    assert Made().names == [name]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize(("drawn_upright", "exif"), [(False, True), (True, True), (True, False)])
def test_boxes_land_on_the_object_whichever_side_of_the_rotation(orientation, drawn_upright, exif):
    def white_patch(rotated):
        pixels = read_image("set/a.png", 1, rotated)[..., 0]
        return Image.fromarray(pixels).getbbox(), pixels.shape[::-1]

    image, tags = Image.new("L", (100, 50)), Image.Exif()
    image.paste(255, (10, 5, 40, 20))
    tags[0x0112] = orientation
    write("set/a.png")
    image.save("set/a.png", exif=tags)
    corners, size = white_patch(drawn_upright)
    write("set/a.xml", voc(voc_object(corners=corners), size=size))
    made = Made(*["--ignore-exif"] * (not exif))
    ((_, x, y, w, h),), (corners, size) = made.all["a.png"], white_patch(exif)
    found = np.multiply([x - w / 2, y - h / 2, x + w / 2, y + h / 2], size * 2)
    np.testing.assert_allclose(found, corners, atol=1e-3)
    assert ("--ignore-exif" in made.command) == (not exif)


def test_difficult_boxes_are_only_excused():
    hard = voc_object(corners=(0, 0, 50, 50), extra="<difficult>1</difficult>")
    for split in ("train", "val"):
        picture(f"set/{split}/a.jpg")
        write(f"set/{split}/a.xml", voc(voc_object(), hard))
    made = Made()
    assert made.all == {"train/a.jpg": ROW, "val/a.jpg": ROW}
    assert made.difficult == {"val/a.jpg": [[0, 0.25, 0.5, 0.5, 1]]}
    assert len(Made("--overwrite", "--keep-difficult").train["train/a.jpg"]) == 2
    assert not Path("out/difficult.txt").exists()


def test_the_class_order_is_given_or_listed_or_alphabetical():
    one_voc(voc(*map(voc_object, ["b10", "B2", "&lt;script&gt;"])))
    assert Made().names == ["<script>", "B2", "b10"]
    write("set/labelmap.txt", "# label:color\nbackground:0,0,0::\nb10:1,2,3::\nB2:::\n<script>:::")
    assert Made("--overwrite").names == ["b10", "B2", "<script>"]
    shutil.rmtree("out")
    write("mine.names", "x\nB2")
    assert "a.xml:3: error: the class 'b10' is not in --names" in refused("--names", "mine.names")
    assert Made("--names", "mine.names", "--drop-unknown-classes").all == {"a.jpg": [[1, *BOX]]}


def test_every_bad_xml_is_reported_in_one_pass():
    files = {
        voc()[:-30]: "0.xml:3: error: the XML is damaged",
        '<!DOCTYPE a [<!ENTITY x "xx">]>'
        + voc(voc_object("&x;")): "1.xml:1: error: the XML relies",
        voc(voc_object(corners=(1, "nan", 3, 4))): "2.xml:3: error: <ymin> is 'nan'",
        voc("<object><name>cat</name></object>"): "3.xml:3: error: the <object> has no <bndbox>",
        voc(voc_object(corners=(1, 1, 900, 9))): "4.xml:3: error: the box lies far outside",
        "": "5.xml: error: expected Pascal VOC XML, but the file is empty",
    }
    for number, content in enumerate(files):
        picture(f"set/{number}.jpg")
        write(f"set/{number}.xml", content)
    message = refused("--set", "net.batch=1")
    assert [each for each in [*files.values(), "batch=1 is"] if each not in message] == []


def test_roboflows_coco_loses_its_heading_category():
    categories = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 1, "name": "dog", "supercategory": "pets"},
        {"id": 2, "name": "cat", "supercategory": "pets"},
    ]
    for split in ("train", "valid"):
        picture(f"set/{split}/1.jpg")
        write(f"set/{split}/_annotations.coco.json", coco(["1.jpg"], categories))
    made = Made()
    assert made.names == ["dog", "cat"]
    assert (made.train, made.valid) == ({"train/1.jpg": [[1, *BOX]]}, {"valid/1.jpg": [[1, *BOX]]})
    shutil.rmtree("out")
    Path("set/valid/1.jpg").rename("set/valid/2.jpg")
    assert "the image 1.jpg is missing" in refused()


@pytest.mark.parametrize("source", ["set", "set/annotations"])
def test_cocos_own_layout_with_sparse_ids_and_crowds(source):
    categories = [{"id": 90, "name": "brush"}, {"id": 9, "name": "boat"}]
    for split, crowd in (("train2017", 0), ("val2017", 1)):
        picture(f"set/images/{split}/1.jpg")
        write(f"set/annotations/instances_{split}.json", coco(["1.jpg"], categories, iscrowd=crowd))
        write(f"set/annotations/person_keypoints_{split}.json", coco(["1.jpg"]))
    write("set/annotations/test.json", '{"images": [{"id": 1, "file_name": "9.jpg"}]}')
    made = Made(source=source)
    assert (made.names, made.train) == (["boat", "brush"], {"images/train2017/1.jpg": ROW})
    assert made.valid == {"images/val2017/1.jpg": []}
    assert read_records(Path("out/obj/valid"))["1.txt"].ignored == (tuple(ROW[0]),)


def test_a_large_or_cut_coco_file_is_not_passed_over(monkeypatch):
    for split in ("train", "val"):
        picture(f"set/{split}/1.jpg")
    write("set/val.json", coco(["1.jpg"]))
    train = json.loads(coco(["1.jpg"])) | {"filler": " " * 999}
    write("set/train.json", text := json.dumps(train, sort_keys=True))
    short = replace(FORMATS["coco"].sign, reach=500)
    monkeypatch.setitem(FORMATS, "coco", replace(FORMATS["coco"], sign=short))
    assert Made().split == (["train/1.jpg"], ["val/1.jpg"])
    shutil.rmtree("out")
    write("set/train.json", text[:120])
    assert "train.json:1: error: the JSON is damaged" in refused()


@pytest.mark.parametrize(
    "change",
    [
        {"bbox": ["10", "10", "40.0", "20"], "category_id": "1", "image_id": 0.0},
        {"bbox": [], "segmentation": [[10, 10, 20, 30, 15, 15], [50, 20, 40, 20, 45, 25]]},
    ],
)
def test_coco_as_tools_write_it(change):
    picture("set/a.jpg")
    write("set/result.json", coco(["..\\..\\upload\\a.jpg"], **change).encode("utf-8-sig"))
    assert Made(source="set/result.json").all == {"a.jpg": ROW}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (coco(["a.jpg"])[:-9], "a.json:1: error: the JSON is damaged"),
        (coco(["a.jpg"], category_id=7), "annotations[0]: error: category_id '7'"),
        (coco(["a.jpg"], bbox=[1, 2, None, 4]), "annotations[0]: error: bbox"),
        (coco(["a.jpg"], bbox=[0.1, 0.1, 0.5, 0.5]), "fractions of the image"),
        (coco(["a.jpg", "b.jpg"]).replace('"id": 1, "file', '"id": 0, "file'), "its own id"),
        (coco(["../outside.jpg"]), "1 of 1 images are missing"),
    ],
)
def test_bad_coco_is_refused(content, message):
    picture("set/a.jpg")
    picture("outside.jpg")
    write("set/a.json", content)
    assert message in refused()


@pytest.mark.parametrize(
    "text",
    [
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [no, 007]",
        "path: ../datasets/set\ntrain: train\nval: [valid/images]\ntest:\nnames:\n 1: 007\n 0: no",
        "path: /content/x\ntrain: /content/x/train/images\nval: v.txt\nnames: ['no', '007']",
        "Train: train\\images\nValidation: v.txt\nnames: n.txt\ndownload: touch ran",
        "train: train\nval: valid\nnames: [no, 007]\nx: !!python/object/apply:os.mkdir [ran]",
    ],
)
def test_ultralytics_in_all_its_forms(text):
    for split in ("set/train", "set/valid"):
        labelled(f"{split}/images/x/1.jpg", f"{split}/labels/x/1.txt", 1)
    if text.startswith("train: ../"):
        labelled("train/images/another-set.jpg")
    write("set/v.txt", "./valid/images/x/1.jpg")
    write("set/n.txt", "no\n007")
    write("set/data.yaml", text)
    made = Made()
    assert (made.names, made.train) == (["no", "007"], {"train/images/x/1.jpg": [[1, *BOX]]})
    assert list(made.valid) == ["valid/images/x/1.jpg"]
    assert not list(Path().rglob("ran"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images\nnc: 3\nnames: [a]", "data.yaml:3: error: there are 1 names"),
        ("train: images\nnames: {1: a}", "data.yaml:2: error: names has no class 0"),
        ("train: images\nval: val/images\nnames: [a]", "data.yaml:2: error: 'val/images' is not"),
        ("train: images\n\tnames: [a]", "data.yaml:2: error: the YAML is damaged"),
        ("train: images\nnames: [a]\nkpt_shape: [17, 3]", "keypoints"),
    ],
)
def test_a_bad_data_yaml_is_refused(text, message):
    labelled("set/images/1.jpg", "set/labels/1.txt")
    write("set/data.yaml", text)
    assert message in refused()


def test_a_split_that_roboflow_lists_but_lacks_is_not_taken_from_next_door():
    for image in ("set/train/images/1.jpg", "set/train/images/2.jpg", "valid/images/3.jpg"):
        labelled(image)
    write("set/data.yaml", "train: ../train/images\nval: ../valid/images\nnc: 1\nroboflow: {}")
    made = Made()
    assert (sorted(made.all), len(made.valid)) == (["train/images/1.jpg", "train/images/2.jpg"], 1)


def test_roboflows_darknet_export_and_names_that_reorder_or_rename():
    for split in ("train", "test"):
        labelled(f"set/{split}/a.jpg")
        write(f"set/{split}/_darknet.labels", "cat\ndog")
    made = Made()
    assert (made.names, made.split) == (["cat", "dog"], (["train/a.jpg"], ["test/a.jpg"]))
    for names, label in (("dog\ncat", 1), ("chat\nchien", 0)):
        write("mine.names", names)
        assert Made("--overwrite", "--names", "mine.names").train == {
            "train/a.jpg": [[label, *BOX]]
        }
    shutil.rmtree("out")
    write("set/test/_darknet.labels", "dog\ncat")
    assert "the class names differ" in refused()


@pytest.mark.parametrize("images", ["set/obj_train_data", "frames"])
def test_cvats_darknet_export_with_or_without_its_images(images):
    labelled(f"{images}/a.png", "set/obj_train_data/a.txt")
    write("set/obj.data", "classes = 1\ntrain = data/train.txt\nnames = data/obj.names")
    write("set/obj.names", "cat")
    write("set/train.txt", "data/obj_train_data/a.png")
    write("data/obj.names", "another set's")
    made = Made(*["--images", images] * (images == "frames"))
    assert (made.names, list(made.all.values())) == (["cat"], [ROW])


def test_a_plain_folder_with_awkward_names():
    names = ["test1.jpg", "a/x.jpg", "b/X.png", "# é 'q'.jpg"]
    for number, name in enumerate(names):
        labelled(f"set/{name}", number=number)
    labelled("set/img/far.jpg", "set/txt/far.txt", 4)
    picture("set/empty.jpg")
    write("set/__MACOSX/._x.jpg")
    made = Made()
    expected = {name: [[number, *BOX]] for number, name in enumerate([*names, "img/far.jpg"])}
    assert (made.all, made.names) == (expected, list("01234"))
    assert "empty.jpg: warning: the image has no label file" in made.said


@pytest.mark.parametrize("stray", ["second/1.txt", "runs/predict/labels/1.txt"])
def test_a_background_takes_no_labels_from_another_folder(stray):
    labelled("set/first/0.jpg")
    labelled("set/second/0.jpg")
    picture("set/first/1.jpg")
    write(f"set/{stray}", "0 .5 .5 .1 .1")
    assert Made("--backgrounds").all == {"first/0.jpg": ROW, "first/1.jpg": [], "second/0.jpg": ROW}


def test_splits_are_told_by_whole_words_and_an_unlabelled_test_split_is_left_out():
    for name in ("TrainSet", "interval", "val_2024"):
        labelled(f"set/{name}/a.jpg")
    picture("set/test/a.jpg")
    made = Made()
    assert made.split == (["TrainSet/a.jpg", "interval/a.jpg"], ["val_2024/a.jpg"])
    assert "1 images in no split join train" in made.said
    assert not Path("out/test.txt").exists()


def test_unlisted_images_and_renamed_classes_are_mentioned():
    labelled("set/a.jpg")
    labelled("set/later/b.jpg")
    write("set/train.txt", "a.jpg")
    write("set/classes.txt", "cat\ndog")
    write("mine.names", "cat\nbird")
    made = Made("--names", "mine.names")
    assert (list(made.all), made.names) == (["a.jpg"], ["cat", "bird"])
    assert "1 images in no list are left out" in made.said
    assert "--names renames dog to bird" in made.said


def test_labels_alone_do_not_adopt_the_images_next_door():
    labelled("other/a.jpg", "set/a.txt")
    assert "there are no images; name their folder with --images" in refused()


def test_what_is_no_data_set_is_explained():
    assert "no such file or folder" in refused()
    write("set/export.zip", b"PK\x03\x04")
    assert "unpack it first" in refused()
    assert "cut short" in refused(source="set/export.zip")
    picture("set/a.jpg")
    write("set/cvat.xml", "<annotations/>")
    assert "found 1 images, and no labels in a known format (cvat.xml" in refused()
