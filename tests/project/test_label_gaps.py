"""What labels leave out is neither taught nor scored, and neither is what a model trained on."""

import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from exports import picture, write
from helpers import (
    CFG,
    TRAIN,
    check,
    edit,
    metrics,
    network_of,
    planner_for,
    refuse,
    sets,
    succeed,
    training_set,
)
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import yolojax
from yolojax.dataset.gaps import gap_rows
from yolojax.dataset.synthetic import write_dataset
from yolojax.formats.label_records import LabelRecord, read_records, write_records
from yolojax.heads.gaps import allow_for_gaps

FIXED = "--cfg", "net.cfg", "--weights", "fixed.weights"


def rows_of(path):
    return np.array(Path(path).read_text().split(), float).reshape(-1, 5)


def record_all(pattern, record):
    records = {path.name: record.about(rows_of(path)) for path in Path("obj").glob(pattern)}
    write_records(Path("obj"), read_records(Path("obj")) | records)


def scored(*flags):
    succeed("eval", *flags, "--json", "score.json")
    return json.loads(Path("score.json").read_text())


def test_adding_a_class_records_where_it_was_not_labelled(project):
    succeed("init", "obj.data", "--out", "pets", "--cfg", "net.cfg")
    shutil.copytree("pets", "whole", symlinks=True)
    for number in range(5):
        picture(f"more/{number}.png", (40 + number, 40))
        write(f"more/{number}.txt", "0 .5 .5 .5 .5\n")
    write("more/classes.txt", "star\nsquare\n")
    succeed("init", "more", "--out", "pets", "--add")
    records = read_records(Path("pets/obj/train"))
    assert {each.unlabelled for name, each in records.items() if name[0] != "t"} == {
        frozenset([0, 2])
    }
    assert records["train_0000.txt"].unlabelled == {3}
    assert len(records) == 28
    succeed("init", "more", "--out", "whole", "--add", "--fully-labelled")
    assert not list(Path("whole").rglob("yolojax.labels"))


@pytest.mark.parametrize("classes", [3, 40])
def test_a_gap_spares_slots_and_gives_sure_objects_its_classes(classes):
    text = CFG.replace("classes=3", f"classes={classes}")
    network = network_of(text.replace("filters=16", f"filters={2 * (5 + classes)}"))
    raw = np.zeros((1, 4, 4, 2, 5 + classes), np.float32)
    raw[..., 4:] = -20
    raw[..., 0, -1] = raw[..., 1, 5] = 0  # the first anchor believes in the last class
    raw[0, 0, 0, 1, 4] = raw[0, 3, 3, 1, 4] = 3  # two sure objects, of which the second has a label
    gap = gap_rows(LabelRecord(frozenset([classes - 1]))) * np.array([1, 1, 1, -1, 1], np.float32)
    truths = jnp.asarray(np.vstack([gap, [0, 0.875, 0.875, 0.3, 0.3]])[None], jnp.float32)
    slopes = np.zeros_like(raw)
    slopes[..., 4] = 1
    given = ([jnp.asarray(each.reshape(1, 4, 4, -1))] for each in (raw, slopes))
    (found,) = allow_for_gaps(network.graph, network.hyper, (32, 32), *given, truths)
    slopes[..., 0, 4] = 0
    slopes[0, 0, 0, 1, [5, -1]] = 0.5, -1
    np.testing.assert_allclose(found.reshape(raw.shape), slopes, atol=1e-5)


@pytest.mark.parametrize(
    "changes", [(), ("net.mosaic=1",), ("net.mosaic=1", "net.recipe=tuned"), ("net.tile=64",)]
)
def test_a_region_moves_with_its_pixels(changes, project):
    """Each image's region is its only box, so the two must end in the same place."""
    for path in Path("obj").glob("train_*.txt"):
        path.write_text("0 0.4 0.6 0.3 0.2\n")
    record_all("train_*.txt", LabelRecord(ignored=((-1, 0.4, 0.6, 0.3, 0.2),)))
    network, images = training_set("net.label_gaps=1", "net.mosaic_bound=1", *changes)
    planner = planner_for(network, images)
    truths = np.concatenate([planner.choose(n, np.arange(4)).truths for n in range(1, 5)])
    assert (truths[..., 3] > 0).sum() > 8
    for boxes, regions in (np.split(each, [planner.capacity]) for each in truths):
        for box in boxes[boxes[:, 3] > 0]:
            assert np.abs(regions * [1, 1, 1, -1, 1] - box).max(1).min() < 1e-5


@pytest.mark.parametrize(("recipe", "loader"), [("darknet", "device"), ("tuned", "host")])
def test_training_does_not_lower_the_objectness_in_a_region(recipe, loader, project):
    def bias(folder):
        succeed(
            *TRAIN,
            "--recipe",
            recipe,
            "--loader",
            loader,
            "--backup",
            folder,
            *sets("net.max_batches=30"),
        )
        return float(yolojax.load(folder).variables.params["3.bias"][4::8].sum())

    taught = bias("plain")
    record_all("train_*.txt", LabelRecord(ignored=((-1, 0.5, 0.5, 1, 1),)))
    assert bias("spared") > taught
    assert "label_gaps=1" in Path("spared/net_effective.cfg").read_text()
    assert "label_gaps" not in Path("plain/net_effective.cfg").read_text()


def cells(label, count):
    """What `fixed.weights` finds first, in the top row."""
    return "".join(f"{label} {(n + 0.5) / 8} 0.0625 0.09375 0.09375\n" for n in range(count))


def test_a_class_is_scored_only_where_it_was_labelled(fixed):
    for path in Path("obj").glob("valid_*.txt"):
        path.write_text(cells(1, 8) * (path.stem == "valid_0000"))
    record_all("valid_*.txt", LabelRecord(frozenset([0, 1])))
    record_all("valid_0000.txt", LabelRecord(frozenset([0])))
    score = scored(*FIXED, "--data", "obj.data")
    assert (score["tp"], score["fp"]) == (8, 56)
    assert score["map"] == score["classes"][1]["ap"] / 2 > 0


@pytest.mark.parametrize("form", ["kitti", "visdrone"])
def test_what_is_found_in_a_region_to_ignore_does_not_count(form, fixed):
    picture("set/images/a.png", (32, 32))
    kitti = f"square 0 0 0 0.5 0.5 3.5 3.5{' 0' * 7}\nDontCare -1 -1 -10 4 0 32 32{' -1' * 7}\n"
    drone = "0.5,0.5,3,3,1,2,0,0\n4,0,28,32,0,0,0,0\n"
    write("set/labels/a.txt", kitti if form == "kitti" else drone)
    succeed("init", "set", "--out", "made", "--cfg", "net.cfg", "--names", "obj.names")
    score = scored(*FIXED, "--data", "made/obj.data")
    assert (score["tp"], score["fp"]) == (1, 7)


def test_with_crowds_cocos_ap_is_that_of_pycocotools(tmp_path, monkeypatch):
    reference = Path(__file__).parents[1] / "reference/map"
    shutil.copytree(reference, tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")
    names, draws = Path("obj.names").read_text().split(), np.random.default_rng(0)
    model = yolojax.load("net.cfg", "net.weights", names=names)
    images, boxes, results = [], [], []
    Path("set").mkdir()
    for number, path in enumerate(Path("valid.txt").read_text().split(), 1):
        found = model.detect(shutil.copy(path, "set"), thresh=0.005)
        scale = np.array(found.size[::-1] * 2)
        images.append({"id": number, "file_name": Path(path).name})
        for label, x, y, w, h in rows_of(Path(path).with_suffix(".txt")):
            is_crowd = int(draws.random() < 0.3)
            w, h = w * (1 + is_crowd / 2), h * (1 + is_crowd / 2)
            bbox = (scale * [x - w / 2, y - h / 2, w, h]).tolist()
            box = {
                "image_id": number,
                "category_id": int(label) + 1,
                "bbox": bbox,
                "iscrowd": is_crowd,
            }
            boxes.append(box | {"id": len(boxes) + 1, "area": bbox[2] * bbox[3]})
        for (left, top, right, bottom), label, score in zip(
            found.xyxy.tolist(), *found.rows[1:], strict=True
        ):
            result = {"image_id": number, "category_id": int(label) + 1, "score": float(score)}
            results.append(result | {"bbox": [left, top, right - left, bottom - top]})
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(names)]
    document = {"info": {}, "images": images, "annotations": boxes, "categories": categories}
    write("set/labels.json", json.dumps(document))
    truth = COCO("set/labels.json")
    theirs = COCOeval(truth, truth.loadRes(results), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()

    ours = yolojax.evaluate("net.cfg", "set", "net.weights", weights_names=names, coco=True).coco
    assert theirs.stats[0] > 0.1
    np.testing.assert_allclose(ours[:4], theirs.stats[:4], atol=1e-4)


def test_trained_images_are_left_out_under_any_name(project):
    for ending in ("png", "txt"):
        shutil.copy(f"obj/train_0003.{ending}", f"obj/valid_0000.{ending}")
    edit("valid.txt", "valid_0001", "train_0001")
    assert "leaves out 2 images" in succeed(*TRAIN, "--map").err
    score = scored()
    assert (score["left_out"], score["on_training_images"]) == (2, False)
    assert score["map"] == metrics()[-1]["map"]


@pytest.mark.parametrize("line", ["", "valid = train.txt"])
def test_with_no_other_images_every_output_names_the_training_images(line, project):
    edit("obj.data", "valid = valid.txt", line)
    said = [succeed(*TRAIN, "--map").out, succeed("eval", "--report", "report.html").out]
    said += [succeed("compare", "backup", "backup").out, repr(yolojax.evaluate())]
    said += [
        Path(name).read_text() for name in ("report.html", "compare.html", "backup/net_page.html")
    ]
    assert all("raining images" in text for text in said)
    assert scored()["on_training_images"]
    assert metrics()[-1]["on_training_images"]


def test_a_run_remembers_what_its_ancestors_trained_on(project):
    write("first.data", "train = valid.txt\nnames = obj.names\n")
    succeed("train", "--cfg", "net.cfg", "--data", "first.data", "--backup", "first")
    succeed(*TRAIN, "--backup", "alone")
    succeed(*TRAIN, "--backup", "heir", "--weights", "first", "--clear")
    assert scored("--weights", "heir")["on_training_images"]
    assert not scored("--weights", "alone")["on_training_images"]
    assert "would win unfairly" in refuse("compare", "alone", "heir")

    write_dataset(Path("fresh"), train=34, valid=0)  # its first 30 are this project's
    succeed("compare", "alone", "heir", "--data", "fresh/obj", "--json", "both.json")
    assert json.loads(Path("both.json").read_text())["left_out"] == 30


def test_a_models_labels_are_not_scored(fixed):
    record_all("valid_000[01].txt", LabelRecord(by_model=True))
    assert scored(*FIXED, "--data", "obj.data")["left_out"] == 2
    record_all("valid_*.txt", LabelRecord(by_model=True))
    assert "yolojax review" in refuse("eval", *FIXED, "--data", "obj.data")


@pytest.mark.parametrize(
    "content", ["{", '{"version": 1, "labels": {"a.txt": {"ignored": [[1]]}}}']
)
def test_a_damaged_record_is_refused(content, project):
    write("obj/yolojax.labels", content)
    assert check().says("yolojax.labels: error", "damaged").code == 1


def test_an_export_and_a_saved_copy_know_what_their_run_trained_on(project):
    succeed(*TRAIN)
    succeed("export", "--out", "m.onnx")
    yolojax.load("backup").save("new/m.weights")
    for model in ("m.onnx", "new/m.weights"):
        assert scored("--weights", model, "--data", "obj")["left_out"] == 24
    with open("m.onnx", "ab") as file:  # an empty description makes it another file
        file.write(b"\x32\x00")
    assert scored("--weights", "m.onnx", "--data", "obj")["left_out"] == 0


def test_a_source_that_is_given_as_its_two_sides_leaves_the_same_gaps(project):
    succeed("init", "obj.data", "--out", "pets", "--cfg", "net.cfg")
    for number, side in enumerate(["train", "valid"]):
        picture(f"more/{side}/{number}.png", (40 + number, 40))
        write(f"more/{side}/{number}.txt", "0 .5 .5 .5 .5\n")
        write(f"more/{side}/classes.txt", "star\n")
    succeed("init", "more/train", "more/valid", "--out", "pets", "--add")
    records = read_records(Path("pets/obj/train"))
    assert (records["train_0000.txt"].unlabelled, records["0.txt"].unlabelled) == ({3}, {0, 1, 2})
    assert read_records(Path("pets/obj/valid"))["1.txt"].unlabelled == {0, 1, 2}
