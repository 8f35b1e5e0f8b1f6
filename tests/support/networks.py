"""Examples of every layer kind, and the comparison with Darknet's forward pass."""

import runpy

import jax
import numpy as np
from helpers import REFERENCE

from yolojax import steps
from yolojax.cfg.build import read_cfg
from yolojax.formats.weights import read_weights
from yolojax.heads import classes
from yolojax.model import Detector
from yolojax.ops.lowering import lowering_for

_GENERATORS = runpy.run_path(str(REFERENCE / "make_weights.py"))
make_input, make_weights = _GENERATORS["make_input"], _GENERATORS["make_weights"]

# With the bundled ones, these cover every layer kind that Darknet's cfgs use.
VARIED = ["yolov2-voc", "enet-coco", "yolov3-tiny-prn"]
CLASSIFIERS = REFERENCE / "classifier-forward"  # `every-layer.cfg` has their own layer kinds
EXAMPLES = {
    "convolutional": "filters=6\nsize=3\npad=1\nstride_x=2\nantialiasing=1\ngroups=2",
    "maxpool": "size=2\nstride=2\nantialiasing=2",
    "local_avgpool": "size=3\nstride=2",
    "avgpool": "",
    "route": "layers=-1,0\ngroups=2\ngroup_id=1",
    "shortcut": "from=0,0\nweights_type=per_channel\nweights_normalization=softmax",
    "sam": "from=0",
    "scale_channels": "from=0\nscale_wh=1",
    "upsample": "stride=-2",
    "reorg": "stride=2",
    "reorg3d": "stride=2",
    "dropout": "",
    "batchnorm": "",
    "activation": "activation=gelu",
    "empty": "",
}


def check_forward(cfg, case_path, tmp_path, lowering=None):
    case, network = np.load(case_path), read_cfg(str(cfg)).network
    height, width = case["size"].tolist()
    shapes = [
        (n.shape.channels, n.shape.height, n.shape.width)
        for n in network.graph.nodes(height, width)
    ]
    assert np.array_equal(shapes, case["shapes"])
    assert 20 + 4 * sum(tensor.size for _, tensor in network.tensors()) == case["weights_bytes"]

    make_weights(case_path, tmp_path / "case.weights")
    variables = steps.Variables.of(read_weights(str(tmp_path / "case.weights"), network).arrays)
    (tmp_path / "case.weights").unlink()
    image = make_input(height, width).transpose(1, 2, 0)[None]
    graph = network.graph
    model = Detector(graph, lowering or lowering_for("cpu", graph.separable))
    outputs = jax.jit(model.apply)(variables._asdict(), image)

    for head, output in zip(case["heads"], outputs, strict=True):
        ours = np.asarray(output)[0].transpose(2, 0, 1).ravel()[case[f"index_{head}"]]
        darknet = case[f"value_{head}"]
        assert np.abs(ours - darknet).max() <= 1e-3 * np.abs(darknet).max()
    if "scores" in case:  # a classifier's
        scores = np.asarray(classes.scores(network.graph, outputs[0]))[0, case[f"index_{head}"]]
        assert np.abs(scores - case["scores"]).max() <= 1e-3 * case["scores"].max()
