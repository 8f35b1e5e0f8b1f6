"""Exported models give `eval_step`'s numbers in other runtimes, and the command loses nothing."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import cv2
import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import (
    CFG,
    NET,
    REFERENCE,
    ROOT,
    edit,
    loaded,
    long_except,
    network_of,
    refuse,
    sets,
    succeed,
)
from networks import CLASSIFIERS, EXAMPLES, VARIED, make_input, make_weights

from yolojax import steps
from yolojax.formats.weights import initial_arrays
from yolojax.media.images import SIXTEEN_BITS, read_image
from yolojax.media.windows import Window
from yolojax.model import Detector
from yolojax.onnx import build as onnx_model
from yolojax.onnx import layers as onnx_activations
from yolojax.onnx.graph import Builder, Value
from yolojax.ops.activations import ACTIVATIONS
from yolojax.project.latest_run import LatestRun, write_latest_run
from yolojax.project.sources import Sources
from yolojax.spec.network import HEAD_SECTIONS

EXPORT = ("export", "--cfg", "net.cfg", "--weights", "fixed.weights")


def in_onnxruntime(model, images, outputs=("boxes", "scores")):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options).run(outputs, {"images": images})


def in_opencv(model, images, outputs=("boxes", "scores")):
    net = cv2.dnn.readNetFromONNX(np.frombuffer(model, np.uint8))
    net.setInput(images)
    return net.forward(outputs)


RUNTIMES = [in_onnxruntime, in_opencv]


def ours(network, arrays, images, lowering="stock"):
    model, hyper = Detector(network.graph, lowering), steps.on_device(network.hyper)
    return steps.eval_step(model, steps.Variables.of(arrays), hyper, images)


def check_runtimes(model, images, expected, tolerance):
    onnx.checker.check_model(model, full_check=True)
    assert all(np.ptp(np.asarray(each), 0).max() > 5 * tolerance for each in expected), "no signal"
    for runtime in RUNTIMES:
        outputs = runtime(model, np.ascontiguousarray(images.transpose(0, 3, 1, 2)))
        for theirs, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(theirs, wanted, 0, tolerance, err_msg=runtime.__name__)


def check_export(cfg, weights, overrides, images_for, folder, lowering="stock"):
    path = folder / "m.onnx"
    succeed("export", "--cfg", cfg, "--weights", weights, "--out", path, *sets(*overrides))
    sources = Sources(str(cfg), weights=str(weights), overrides=overrides)
    own = loaded(sources)
    network = own.files.network
    images, model = images_for(network.batching.size), path.read_bytes()
    path.unlink()
    check_runtimes(model, images, ours(network, own.weights.arrays, images, lowering), 1e-3)
    assert b"BatchNormalization" not in model


def noise(size):
    return np.random.default_rng(0).random((2, *size, 3), np.float32)


def check_small(cfg, case, folder):
    make_weights(case, weights := folder / "case.weights")
    check_export(cfg, weights, ("net.width=128", "net.height=64"), noise, folder)
    weights.unlink()


BUNDLED = sorted(path.stem for path in REFERENCE.glob("forward/*.npz") if path.stem != "yolov4")
LARGEST = pytest.param("yolov4", marks=pytest.mark.slow)


@pytest.mark.parametrize("name", [*long_except(BUNDLED, "yolov4-tiny"), LARGEST])
def test_a_bundled_cfg_gives_our_boxes_and_scores(name, tmp_path):
    check_small(ROOT / f"configs/{name}.cfg", REFERENCE / f"forward/{name}.npz", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*VARIED, "Gaussian_yolov3_BDD"])
def test_darknets_cfg_gives_our_boxes_and_scores(name, shared, tmp_path):
    check_small(shared / f"cfg/{name}.cfg", shared / f"reference/forward/{name}.npz", tmp_path)


@pytest.mark.slow
def test_yolo_fastest_gives_our_boxes_and_scores_on_photos(shared, tmp_path):
    def photos(size):
        paths = sorted(shared.glob("data/coco64/obj/*.jpg"))[:8]  # as `eval` has compiled
        return np.stack([Window(size, size).cut(read_image(str(path))) for path in paths])

    stem = shared / "models/yolo-fastest-1.1"
    check_export(f"{stem}.cfg", f"{stem}.weights", (), photos, tmp_path, "cpu")


def check_with_random_arrays(network, gain=1):
    random = np.random.default_rng(0)
    arrays = {
        name: gain * array
        if name.endswith("kernel")
        else random.uniform(0.3, 1, array.shape).astype("f4")
        for name, array in initial_arrays(network, 0).items()
    }
    arrays |= {name: array - 0.65 for name, array in arrays.items() if name.endswith("bias")}
    model = onnx_model.build_model(network, arrays, []).SerializeToString()
    images = noise(network.batching.size)
    check_runtimes(model, images, ours(network, arrays, images), 2e-4)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_classifier_gives_darknets_scores(runtime, tmp_path):
    cfg, case = CLASSIFIERS / "every-layer.cfg", CLASSIFIERS / "every-layer.npz"
    make_weights(case, weights := tmp_path / "case.weights")
    succeed("export", "--cfg", cfg, "--weights", weights, "--out", path := tmp_path / "m.onnx")
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    assert {each.key: each.value for each in model.metadata_props}["task"] == '"classification"'
    (scores,) = runtime(path.read_bytes(), np.stack([make_input(18, 21)] * 2), ("scores",))
    np.testing.assert_allclose(scores, [np.load(case)["scores"]] * 2, 1e-4)


def test_the_demos_cfg_gives_our_boxes_and_scores():
    check_with_random_arrays(network_of((ROOT / "configs/demo.cfg").read_text()), gain=2.5)


# Each reads layer 2, and ends in a head of its own, so that one compilation serves them all.
STEM = NET.replace("width=32", "width=12").replace("height=32", "height=8") + "".join(
    f"[convolutional]\nfilters={filters}\nsize=3\npad=1\nactivation=linear\nbatch_normalize=1\n"
    for filters in (4, 8, 4)
)
BRANCHES = [
    *(
        "[convolutional]\nfilters=1\n" * (kind == "scale_channels") + f"[{kind}]\n{keys}"
        for kind, keys in EXAMPLES.items()
    ),
    "[convolutional]\nfilters=8\nsize=3\npad=1\ndilation=2\nbatch_normalize=1\nshare_index=1",
    "[convolutional]\nfilters=4\nsize=2\nstride=2\npadding=1\ngroups=4",
    "[maxpool]\nsize=2\nstride=1",
    "[local_avgpool]\nsize=2\nstride=1",
    "[avgpool]\n[scale_channels]\nfrom=0\nactivation=tanh",
    "[shortcut]\nfrom=1\nweights_type=per_feature\nactivation=leaky",
    "[route]\nlayers=1\n[shortcut]\nfrom=0\nweights_type=per_channel\nweights_normalization=relu",
    "[upsample]\nstride=3\nscale=.5",
]
HEADS = [
    ("yolo", 16, "linear", "mask=2,0\nnum=3\nscale_x_y=1.2"),
    ("yolo", 24, "logistic", "num=3\nnew_coords=1\nscale_x_y=2"),
    ("Gaussian_yolo", 24, "linear", "mask=1,2\nnum=3\nscale_x_y=1.1"),
    ("region", 24, "linear", "num=3\nsoftmax=1"),
    ("region", 24, "linear", "num=3\nclassfix=-1"),
]


def branch(layers, kind, filters, activation, keys):
    return (
        f"[route]\nlayers=2\n{layers}\n[convolutional]\nfilters={filters}\n"
        f"activation={activation}\n[{kind}]\nclasses=3\nanchors=1,2, 3,2, 2,4\n{keys}\n"
    )


def test_every_layer_kind_gives_our_numbers():
    head = ("yolo", 8, "linear", "mask=0\nnum=3")
    check_with_random_arrays(network_of(STEM + "".join(branch(each, *head) for each in BRANCHES)))


def test_every_head_kind_gives_our_numbers():
    assert {head[0] for head in HEADS} == set(HEAD_SECTIONS)
    check_with_random_arrays(network_of(STEM + "".join(branch("", *head) for head in HEADS)))


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_every_activation_gives_our_numbers(runtime):
    x = np.append(np.linspace(-7, 7, 116), [-60, -25, 25, 60]).astype("f4").reshape(2, 4, 3, 5)
    builder, names = Builder(), list(ACTIVATIONS)
    for name in names:
        y = onnx_activations.ACTIVATIONS[name](Value(builder, "images"))
        builder.nodes.append(onnx.helper.make_node("Identity", [y.name], [name]))
    images, *outputs = (
        onnx.helper.make_tensor_value_info(n, 1, x.shape) for n in ["images", *names]
    )
    model = onnx.helper.make_model(
        onnx.helper.make_graph(builder.nodes, "all", [images], outputs, builder.constants),
        opset_imports=[onnx.helper.make_opsetid("", onnx_model.OPSET)],
        ir_version=onnx_model.IR_VERSION,
    )
    expected = _all_activations(x.transpose(0, 2, 3, 1))
    for name, y in zip(names, runtime(model.SerializeToString(), x, names), strict=True):
        np.testing.assert_allclose(
            y.transpose(0, 2, 3, 1), expected[name], 1e-5, 1e-5, err_msg=name
        )


@jax.jit
def _all_activations(x):
    return {name: function(x) for name, function in ACTIVATIONS.items()}


def metadata(path):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}


def test_the_interface_and_the_metadata(fixed):
    names = ["naïve", '{"yolojax": 0}', "</script>"]
    Path("obj.names").write_text("\n".join(names), "utf-8")
    changes = sets("net.letter_box=1", "net.width=64")
    succeed(*EXPORT, "--data", "obj.data", "--out", "new/m.onnx", *changes)

    graph = onnx.load("new/m.onnx").graph
    shapes = {
        value.name: [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.output)
    }
    assert shapes == {"images": ["N", 3, 32, 64], "boxes": ["N", 256, 4], "scores": ["N", 256, 3]}
    facts = {"names": names, "width": 64, "height": 32, "channels": 3, "letter_box": True}
    facts |= {"version": 2, "task": "detection", "precision": "float32"}
    facts |= {"sixteen_bits": SIXTEEN_BITS}
    facts |= dict.fromkeys(("tile", "tile_overlap", "nms", "beta_nms", "stride", "heads"))
    assert metadata("new/m.onnx") == facts | {"yolojax": {"yolojax": facts}}


def test_files_and_names_come_from_the_latest_run(fixed):
    assert "no training run" in refuse("export")
    Path("runs").mkdir()
    Path("runs/net_effective.cfg").write_text(CFG)
    Path("runs/net_final.weights").write_bytes(Path("fixed.weights").read_bytes())
    write_latest_run(LatestRun("obj.data", "runs", "net"))
    names = Path("obj.names").read_text().split()

    succeed("export")
    assert metadata("net_final.onnx")["names"] == names
    succeed("export", "--cfg", "net.cfg", "--weights", "runs/net_final.weights", "--out", "m.onnx")
    assert metadata("m.onnx")["names"] == names
    assert "pass --data or --names" in succeed(*EXPORT, "--out", "m.onnx").err
    assert metadata("m.onnx")["names"] == ["0", "1", "2"]


def test_only_an_onnx_file_is_replaced(fixed):
    Path("notes.onnx").write_text("not a model")
    for name in ("fixed.weights", "net.cfg", "notes.onnx"):
        before = Path(name).read_bytes()
        assert f"{name}: error: the file exists and is not an ONNX" in refuse(
            *EXPORT, "--out", name
        )
        assert Path(name).read_bytes() == before
    assert "this is a folder" in refuse(*EXPORT, "--out", "obj")
    assert "its folder cannot be made" in refuse(*EXPORT, "--out", "net.cfg/m.onnx")


def test_a_refusal_writes_nothing(fixed, monkeypatch):
    Path("two.names").write_text("a\nb\n")
    assert "the class counts differ" in refuse(*EXPORT, "--names", "two.names")
    succeed("partial", "net.cfg", "fixed.weights", "net.conv.1", 1)
    assert "this is a backbone" in refuse("export", "--cfg", "net.cfg", "--weights", "net.conv.1")
    monkeypatch.setattr("yolojax.onnx.export.MOST_WEIGHT_BYTES", 1000)
    assert "an ONNX file holds 1,000" in refuse(*EXPORT)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert re.search(r"onnx is not installed; run: .* pip install .*\[onnx\]", refuse(*EXPORT))
    assert not list(Path().glob("*.onnx*"))


def test_exporting_never_loads_jax(fixed):
    script = f"import sys, yolojax.cli.main as m; print(m.main({EXPORT}), 'jax' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "0 False\n", done.stderr


def run_the_manuals_script(photo, monkeypatch, capsys):
    """Its rows of name, score, left, top, width and height."""
    (script,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text("utf-8"), re.S
    )
    Path("infer.py").write_text(script)
    monkeypatch.setattr(sys, "argv", ["infer.py", "m.onnx", str(photo)])
    runpy.run_path("infer.py")
    rows = (line.rsplit(" ", 5) for line in capsys.readouterr().out.splitlines())
    return [(name, *map(float, numbers)) for name, *numbers in rows]


@pytest.mark.parametrize("letter_box", long_except([0, 1], 1))
def test_the_manuals_script_finds_what_detect_does(
    letter_box, shared, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    stem, folder = shared / "models/yolo-fastest-1.1", shared / "data/coco64"
    photo = folder / "obj/000000000139.jpg"
    files = [
        "--cfg",
        f"{stem}.cfg",
        "--weights",
        f"{stem}.weights",
        "--names",
        folder / "obj.names",
    ]
    files += sets(f"net.letter_box={letter_box}")
    succeed("export", *files, "--out", "m.onnx")
    # Two images make the batch that `eval` has compiled.
    succeed("detect", photo, photo, *files, "--no-draw", "--json", "found.json")

    found = sorted(run_the_manuals_script(photo, monkeypatch, capsys), key=lambda row: -row[1])

    expected = json.loads(Path("found.json").read_text())[0]["objects"]
    assert len(expected) > 3
    for (name, score, *rect), wanted in zip(found, expected, strict=True):
        x, y, w, h = np.array([*wanted["relative_coordinates"].values()]) * [640, 426, 640, 426]
        assert (name, score) == (wanted["name"], pytest.approx(wanted["confidence"], abs=0.005))
        assert rect == pytest.approx([x - w / 2, y - h / 2, w, h], abs=1)
    assert cv2.imread("detected.jpg").shape == (426, 640, 3)


def test_the_manuals_script_takes_a_grey_network_and_any_names(fixed, monkeypatch, capsys):
    edit("net.cfg", "channels=3", "channels=1")
    content = Path("fixed.weights").read_bytes()  # zeros up to the last layer's
    Path("fixed.weights").write_bytes(content[:20] + content[20 + 4 * 8 * 2 * 9 :])
    Path("obj.names").write_text('a\n{"yolojax": 1}\nc\n')
    succeed(*EXPORT, "--data", "obj.data", "--out", "m.onnx")
    cv2.imwrite("photo.png", np.zeros((64, 128, 3), np.uint8))

    found = run_the_manuals_script("photo.png", monkeypatch, capsys)

    cells = [(16 * column + 2, 8 * row + 1) for column in range(8) for row in range(8)]
    assert sorted(found) == [('{"yolojax": 1}', 0.8, x, y, 12, 6) for x, y in cells]
