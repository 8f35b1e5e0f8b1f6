"""What an annotation means is kept, and no split or limit is decided by accident."""

import json
from pathlib import Path

import pytest
from exports import BOX, Made, coco, labelled, picture, refused, voc, voc_object, write

ROWS = {"a.jpg": [[0, *BOX]]}
TALL = "<attributes><attribute><name>rotation</name><value>-90</value></attribute></attributes>"
TURNED = "<robndbox><cx>30</cx><cy>20</cy><w>20</w><h>40</h><angle>1.5707963</angle></robndbox>"
MASK = {"iscrowd": 1, "segmentation": {"counts": [1, 2], "size": [50, 100]}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", coco(["a.jpg"], bbox=[20, 0, 20, 40], attributes={"rotation": 90.0})),
        ("a.xml", voc(voc_object(corners=(20, 0, 40, 40), extra=TALL))),
        ("a.xml", voc(f"<object><name>cat</name>{TURNED}</object>")),
    ],
)
def test_a_rotated_box_becomes_the_box_around_it(name, content):
    picture("set/a.jpg"), write(f"set/{name}", content)
    made = Made()
    assert made.all == ROWS and "rotated box" in made.said


def test_a_square_turned_half_way_grows_by_the_root_of_two():
    picture("set/a.jpg")
    write("set/a.json", coco(["a.jpg"], bbox=[40, 15, 20, 20], attributes={"rotation": 45}))
    assert Made().all["a.jpg"] == [pytest.approx([0, 0.5, 0.5, 0.282843, 0.565685])]


def test_a_set_of_nothing_but_crowds_is_a_set_of_masks():
    picture("set/a.jpg"), write("set/a.json", coco(["a.jpg"], **MASK))
    assert Made().all == ROWS


@pytest.mark.parametrize(("extra", "boxes"), [({"attributes": {"occluded": False}}, 2), ({}, 1)])
def test_among_boxes_a_mask_is_a_crowd_unless_cvat_wrote_it(extra, boxes):
    document = json.loads(coco(["a.jpg"]))
    document["annotations"].append(
        document["annotations"][0] | MASK | extra | {"bbox": [1, 1, 9, 9]}
    )
    picture("set/a.jpg"), write("set/a.json", json.dumps(document))
    assert len(Made().all["a.jpg"]) == boxes


@pytest.mark.parametrize(
    ("train", "valid"),
    [
        (["train/Bus", "train/Train"], ["validation/Bus", "validation/Train"]),
        (["train/valid", "train/invalid"], ["test/valid", "test/invalid"]),
        (["trainval/train"], ["trainval/val"]),
    ],
)
def test_a_class_folder_named_like_a_split_is_none(train, valid):
    for name in (*train, *valid):
        labelled(f"set/{name}/a.jpg")
    made = Made()
    assert [sorted(str(Path(p).parent) for p in part) for part in made.split] == [
        sorted(train),
        sorted(valid),
    ]


def test_folders_named_for_the_classes_are_split_by_the_draw():
    for number in range(10):
        labelled(f"set/{['valid', 'invalid'][number % 2]}/{number}.jpg", number=number % 2)
    write("set/classes.txt", "valid\ninvalid")
    assert "Held out 2 of 10" in Made().said


@pytest.mark.parametrize("seed", range(5))
def test_the_limit_on_empty_boxes_is_that_of_the_whole_set(seed):
    for number in range(20):
        labelled(f"set/{number}.jpg")
    write("set/0.txt", "0 .5 .5 0 0")
    assert "0.txt:1: warning: a box of zero" in Made("--seed", seed).said
    Path("out").rename("first")
    write("set/1.txt", "0 .5 .5 0 0")
    assert "2 of 20 boxes" in refused("--seed", seed)


def test_an_image_that_two_lists_share_counts_once():
    for number in range(19):
        labelled(f"set/{number}.jpg")
    write("set/val.txt", "".join(f"{number}.jpg\n" for number in range(20)))
    write("set/test.txt", "0.jpg\n19.jpg\n")
    made = Made()
    assert "Held out 4 of 19" in made.said and "in all" not in made.said
