"""The options of an export, against the plain file and arithmetic."""

import json
import re
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import REFERENCE, refuse, sets, succeed
from networks import CLASSIFIERS, make_weights

from yolojax.dataset.synthetic import write_dataset

FILES = "--cfg", "net.cfg", "--weights", "net.weights"


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """A small trained network, with the images that Darknet scored it on."""
    for path in (REFERENCE / "map").iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)


def made(*flags):
    succeed("export", *FILES, "--names", "obj.names", "--out", "m.onnx", *flags)
    onnx.checker.check_model("m.onnx", full_check=True)
    return Path("m.onnx").read_bytes()


def run(model, images):
    session = onnxruntime.InferenceSession(model)
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, {"images": images}), strict=True))


def facts(model):
    return {
        each.key: json.loads(each.value) for each in onnx.load_from_string(model).metadata_props
    }


def photos(model, size=None):
    size = size or (facts(model)["width"], facts(model)["height"])
    images = [cv2.imread(path) for path in Path("valid.txt").read_text().split()[:3]]
    return cv2.dnn.blobFromImages(images, 1 / 255, size, swapRB=True)


@pytest.mark.parametrize("most", [3, 2000])
def test_nms_in_the_graph_is_opencvs(most, trained):
    plain = made()
    every = run(plain, images := photos(plain))
    found = run(made("--nms", 0.3, "--thresh", 0.02, "--max-detections", most), images)

    for image, (boxes, scores) in enumerate(zip(every["boxes"], every["scores"], strict=True)):
        rects = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]]) * 1000
        kept = [
            (scores[slot, label], label, *boxes[slot])
            for label in range(scores.shape[1])
            for slot in cv2.dnn.NMSBoxes(rects, scores[:, label], 0.02, 0.3)
        ]
        kept = sorted(kept, reverse=True)[:most]
        rows = np.column_stack([found[name][image] for name in ("scores", "labels", "boxes")])
        assert found["count"][image] == len(kept) > 0
        np.testing.assert_allclose(rows, kept + [[0] * 6] * (most - len(kept)), atol=1e-6)


def test_a_dynamic_file_gives_what_a_fixed_one_of_that_size_does(trained):
    dynamic = made("--dynamic")
    stride = facts(dynamic)["stride"]
    for width, height in ((3 * stride, 7 * stride), (10 * stride, stride)):
        fixed = made(*sets(f"net.width={width}", f"net.height={height}"))
        ours, theirs = (run(each, photos(fixed)) for each in (dynamic, fixed))
        for name in ("boxes", "scores"):
            np.testing.assert_allclose(ours[name], theirs[name], 1e-5, 1e-6)


def test_raw_heads_decode_as_the_manual_says(trained):
    model = made("--raw-heads")
    raws, about, parts = run(model, images := photos(model)), facts(model), []
    for number, head in enumerate(about["heads"]):
        raw, anchors, scale = raws[f"head{number}"], np.array(head["anchors"]), head["scale_x_y"]
        count, _, rows, columns = raw.shape
        t = raw.reshape(count, len(anchors), -1, rows, columns).transpose(0, 3, 4, 1, 2)
        s, cells = 1 / (1 + np.exp(-t)), np.dstack(np.meshgrid(range(columns), range(rows)))
        centres = (cells[:, :, None] + s[..., :2] * scale - (scale - 1) / 2) / (columns, rows)
        sides = np.exp(t[..., 2:4]) * anchors / (about["width"], about["height"])
        slots = np.concatenate([centres, sides, s[..., 4:5] * s[..., 5:]], -1)
        parts.append(slots.reshape(count, -1, slots.shape[-1]))
    expected = np.concatenate(list(run(made(), images).values()), -1)
    np.testing.assert_allclose(np.concatenate(parts, 1), expected, 1e-5, 1e-6)


def kernel_types(model):
    tensors = onnx.load_from_string(model).graph.initializer
    return {onnx.numpy_helper.to_array(t).dtype.name for t in tensors if len(t.dims) == 4} - {
        "int64"
    }


@pytest.mark.parametrize(
    ("flags", "kind"),
    [("--half", "float16"), ("--int8", "int8"), ("--int8 --half --nms --dynamic", "int8")],
)
def test_a_lower_precision_prints_its_map_beside_the_originals(flags, kind, trained):
    write_dataset(Path("drawn"), train=16, valid=200).rename("own.data")  # fewer give a noisy mAP
    done = succeed("export", *FILES, "--data", "own.data", "--out", "m.onnx", *flags.split())
    ours, theirs = map(float, re.findall(r"0\.\d{4}", done.out)[:2])
    succeed("eval", "--weights", "m.onnx", "--data", "own.data", "--json", "ours.json")
    succeed("eval", *FILES, "--data", "own.data", "--json", "theirs.json")

    assert kind in kernel_types(Path("m.onnx").read_bytes())
    assert ours == round(json.loads(Path("ours.json").read_text())["map"], 4)
    original = json.loads(Path("theirs.json").read_text())["map"]
    assert theirs == pytest.approx(original, abs=0.01 if "--nms" in flags else 1e-4)
    assert ours == pytest.approx(theirs, abs=0.03)


def test_options_that_cannot_be_had_are_refused(fixed, tmp_path):
    export = "export", "--cfg", "net.cfg", "--weights", "fixed.weights"
    assert "needs the training images" in refuse(*export, "--int8")
    make_weights(CLASSIFIERS / "every-layer.npz", Path("own.weights"))
    classifier = "--cfg", CLASSIFIERS / "every-layer.cfg", "--weights", "own.weights"
    message = refuse("export", *classifier, "--nms", "--dynamic")
    assert "a classifier has no boxes" in message
    assert "only one input size" in message
    weights = np.fromfile("fixed.weights", "<f4")
    weights[-1] = 1e6
    weights.tofile("fixed.weights")
    assert "leave out --half" in refuse(*export, "--half")
    assert not list(Path().glob("*.onnx*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "most_lost"), [("", 0.002), ("--dynamic", 0.002), ("--half", 0.005), ("--int8", 0.02)]
)
def test_yolo_fastest_keeps_its_map(flag, most_lost, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, weights = shared / "data/coco64/obj.data", shared / "models/yolo-fastest-1.1.weights"
    files = "--cfg", "yolo-fastest-1.1.cfg", "--weights", weights, "--data", data
    succeed("export", *files, "--out", "m.onnx", *flag.split())
    succeed("eval", "--weights", "m.onnx", "--data", data, "--json", "score.json")
    assert json.loads(Path("score.json").read_text())["map"] > 0.2930 - most_lost  # Darknet's
