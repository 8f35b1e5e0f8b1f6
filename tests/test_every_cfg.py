"""Darknet's cfgs: 49 detectors and 17 classifiers run, and five detectors are refused."""

import jax
import numpy as np
import pytest
from helpers import metrics, refuse, sets, succeed
from networks import CLASSIFIERS, check_forward

from yolojax import steps
from yolojax.cfg.build import read_cfg
from yolojax.cfg.checks import network_stride
from yolojax.formats.weights import initial_arrays, read_weights
from yolojax.model import Detector
from yolojax.ops.lowering import lowering_for

CFGS = 49
QUICK = ("cifar",)
EVERY_CLASSIFIER = [
    pytest.param(path.stem, marks=[pytest.mark.slow] * (path.stem not in QUICK))
    for path in sorted(CLASSIFIERS.glob("*.npz"))
    if path.stem != "every-layer"
]


def nth_cfg(shared, number):
    return sorted((shared / "cfg").glob("*.cfg"))[number]


def test_all_pass_the_check(shared):
    paths = [*shared.glob("cfg/*.cfg"), *shared.glob("cfg/classifiers/*.cfg")]
    assert len(paths) == CFGS + len(EVERY_CLASSIFIER) == 66
    for path in paths:
        assert "No errors" in succeed("check", "--cfg", path).out


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("tiny-yolo_xnor", "34: error: xnor=1"),
        ("yolov3-tiny_xnor", "38: error: xnor=1"),
        ("yolo9000", "217: error: tree="),
        ("yolov3-tiny_occlusion_track", "112: error: [crnn]"),
        ("yolov4-tiny_contrastive", "447: error: [contrastive]"),
    ],
)
def test_the_rest_are_refused_by_feature_and_line(name, place, shared):
    assert f"{name}.cfg:{place}" in refuse(
        "check", "--cfg", shared / f"cfg/out-of-scope/{name}.cfg"
    )


@pytest.mark.parametrize(
    ("name", "classes", "side", "bflops"),
    [("yolov3-tiny", 2, 416, "5.449"), ("yolov4-tiny", 10, 640, "16.098")],
)
def test_bflops_are_darknets(name, classes, side, bflops):
    options = sets(f"yolo.classes={classes}", f"net.width={side}", f"net.height={side}")
    assert f"Total BFLOPS {bflops}\n" in succeed("check", "--cfg", f"{name}.cfg", *options).out


@pytest.fixture
def quick_compiles():
    """LLVM's optimisation takes most of the time at these sizes."""

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()


@pytest.mark.slow
@pytest.mark.parametrize("number", range(CFGS))
def test_forward_is_darknets(number, shared, tmp_path, quick_compiles):
    path = nth_cfg(shared, number)
    check_forward(path, shared / f"reference/forward/{path.stem}.npz", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(CFGS))
def test_an_iteration_leaves_finite_weights(number, shared, quick_compiles):
    network = read_cfg(str(nth_cfg(shared, number))).network
    graph, side = network.graph, max(64, network_stride(network.graph))
    # Frozen layers use their rolling variance, which is meant to come from a backbone.
    start = {n: a + n.endswith("variance") for n, a in initial_arrays(network, 0).items()}
    model = Detector(graph, lowering_for("cpu", graph.separable))
    state = steps.initial_state(model, steps.Variables.of(start))
    images = np.random.default_rng(0).integers(0, 256, (1, 2, side, side, 3), np.uint8)
    truths = np.full((1, 2, 1, 5), [1, 0.4, 0.6, 0.3, 0.5], np.float32)
    arguments = steps.on_device(network.hyper), images, truths, np.float32(1e-4), jax.random.key(0)

    state, metrics = steps.train_step(model, state, *arguments)

    assert metrics.applied
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(state.variables))
    for head in graph.heads:
        assert np.any(state.variables.params[f"{head - 1}.bias"] != 0)


@pytest.mark.parametrize("name", EVERY_CLASSIFIER)
def test_a_classifiers_forward_is_darknets(name, shared, tmp_path, quick_compiles):
    check_forward(shared / f"cfg/classifiers/{name}.cfg", CLASSIFIERS / f"{name}.npz", tmp_path)


@pytest.mark.parametrize("name", EVERY_CLASSIFIER)
@pytest.mark.long
def test_a_classifier_trains_an_iteration(name, shared, class_project, quick_compiles):
    side = {"alexnet": 67, "cifar": 32}.get(name, 64)
    small = f"net.width={side}", f"net.height={side}", "net.batch=2", "net.subdivisions=1"
    small += ("crop.crop_width=32", "crop.crop_height=32") * (name == "vgg-16")
    brief = "net.max_batches=1", "net.policy=constant", "net.burn_in=0", "net.learning_rate=1e-4"
    cfg = shared / f"cfg/classifiers/{name}.cfg"
    succeed("classifier", "train", "obj.data", cfg, "--adapt", *sets(*small, *brief))

    assert 0 < metrics(f"backup/{name}_metrics.jsonl")[0]["loss"] < np.inf
    network = read_cfg(f"backup/{name}_effective.cfg").network
    end, start = read_weights(f"backup/{name}_final.weights", network), initial_arrays(network, 0)
    for kernel in (f"{index}.kernel" for index in (end.layers[0], end.layers[-1])):
        assert np.any(end.arrays[kernel] != start[kernel])
