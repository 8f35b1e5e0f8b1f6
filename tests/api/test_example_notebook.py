"""The example notebook, in a real kernel."""

import base64
import io
import re
import subprocess
import sys

import pytest
from helpers import ROOT
from PIL import Image

pytestmark = pytest.mark.slow


def test_it_runs_from_top_to_bottom_and_learns(tmp_path, optimised):
    import nbformat

    (path := tmp_path / "colab.ipynb").write_bytes((ROOT / "examples/colab.ipynb").read_bytes())
    subprocess.run([sys.executable, "-m", "jupyter", "execute", "--inplace", path], check=True)

    outputs = [each for cell in nbformat.read(path, 4).cells for each in cell.get("outputs", ())]
    text = "".join(each.get("text", "") for each in outputs)
    shown = {kind: value for each in outputs for kind, value in each.get("data", {}).items()}
    assert not [each for each in outputs if each.get("name") == "stderr"]
    assert '<progress value="600" max="600">' in shown["text/html"]
    assert Image.open(io.BytesIO(base64.b64decode(shown["image/jpeg"]))).size == (256, 256)
    ours, plain, small = map(float, re.findall(r"mAP:? ([\d.]+)", text))
    assert ours > 0.9
    assert (plain, small) == (pytest.approx(ours, abs=0.002), pytest.approx(ours, abs=0.02))
