"""The recipes of docs/runtimes.md, as they are written, against our own boxes."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import REFERENCE, ROOT
from networks import make_weights

import yolojax
from yolojax.media.images import read_image
from yolojax.media.windows import Window

pytestmark = pytest.mark.slow

MANUAL = (ROOT / "docs/runtimes.md").read_text("utf-8")
CONVERTERS = {"OpenVINO": "ovc", "LiteRT": "onnx2tf"}


@pytest.mark.parametrize("runtime", CONVERTERS)
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1"])
def test_a_recipe_gives_our_boxes(name, runtime, shared, tmp_path, monkeypatch):
    if not (converter := shutil.which(CONVERTERS[runtime])):
        pytest.skip(f"{CONVERTERS[runtime]} is not on the PATH")
    monkeypatch.chdir(tmp_path)
    if not (weights := shared / f"models/{name}.weights").exists():
        make_weights(REFERENCE / f"forward/{name}.npz", weights := tmp_path / "made.weights")
    size = {"net.width": 320, "net.height": 320}
    yolojax.export(f"{name}.cfg", weights, "model.onnx", overrides=size)
    model = yolojax.load(f"{name}.cfg", weights, overrides=size)
    photo = read_image(str(shared / "data/coco64/obj/000000000139.jpg"))
    images = Window(model.size, model.size).cut(photo)[None]
    np.save("images.npy", np.ascontiguousarray(images.transpose(0, 3, 1, 2)))
    section = MANUAL.split(f"\n## {runtime}\n")[1]
    convert, run = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    Path("run.py").write_text(
        f"import numpy\nimages = numpy.load('images.npy')\n{run}numpy.savez('out', boxes, scores)"
    )

    # The converter's own Python comes first, and CI=true stops OpenVINO's usage reports.
    own = {"PATH": f"{Path(converter).parent}{os.pathsep}{os.environ['PATH']}", "CI": "true"}
    subprocess.run(["sh", "-ec", f"{convert}python run.py"], check=True, env=os.environ | own)

    ours = yolojax.eval_step(model.module, model.variables, model.hyper, images)
    assert np.ptp(np.asarray(ours[1])) > 0.2
    for theirs, (expected,) in zip(np.load("out.npz").values(), ours, strict=True):
        print(name, runtime, np.abs(theirs - expected).max())
        np.testing.assert_allclose(theirs, expected, 0, 0.01)
