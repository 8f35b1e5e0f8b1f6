import json
import re

import pytest
from helpers import REFERENCE, sets, succeed

from yolojax.inference import forward


@pytest.mark.parametrize(
    "darknet",
    json.loads((REFERENCE / "map/darknet.json").read_text()),
    ids=lambda case: " ".join([case["flags"], *case["set"]]).strip() or "plain",
)
@pytest.mark.parametrize("loader", ["host", "device"])
def test_map_of_drawn_shapes_is_darknets(darknet, loader, monkeypatch, tmp_path):
    monkeypatch.setattr(forward, "SHORTLISTED", 30)  # which some of these images overflow
    monkeypatch.chdir(REFERENCE / "map")
    flags = re.sub(r"-(\w+)", lambda flag: f"--{flag[1].replace('_', '-')}", darknet["flags"])
    files = "--cfg", "net.cfg", "--data", "obj.data", "--weights", "net.weights", "--loader", loader
    succeed("eval", *files, *flags.split(), *sets(*darknet["set"]), "--json", tmp_path / "s.json")

    ours = json.loads((tmp_path / "s.json").read_text())
    assert ours["map"] == pytest.approx(darknet["map"], abs=1e-5)
    assert [each["ap"] for each in ours["classes"]] == pytest.approx(darknet["ap"], abs=1e-4)
    assert (ours["truths"], ours["detections"]) == (darknet["truths"], darknet["detections"])
    assert ours["tp"] + ours["fp"] == darknet["tp"] + darknet["fp"]


@pytest.fixture
def coco64(shared, monkeypatch):
    monkeypatch.chdir(shared / "data/coco64")
    return shared / "models/yolo-fastest-1.1.cfg", shared / "models/yolo-fastest-1.1.weights"


@pytest.mark.parametrize("setting", range(5))
@pytest.mark.usefixtures("optimised")
def test_map_is_darknets(setting, shared, coco64, tmp_path):
    darknet = json.loads((shared / "reference/map/coco64.json").read_text())[setting]
    flags = ("-" + darknet["flags"].replace("_", "-")).split() if darknet["flags"] else []
    flags += ["--set", f"net.letter_box={darknet['letter_box']}", "--json", tmp_path / "score.json"]

    result = succeed(
        "eval", "--map", "--cfg", coco64[0], "--data", "obj.data", "--weights", coco64[1], *flags
    )

    ours = json.loads((tmp_path / "score.json").read_text())
    assert ours["map"] == pytest.approx(darknet["map"], abs=0.002)
    assert f") = {ours['map']:f}, or " in result.out
    assert ours["truths"] == darknet["truths"]
    assert ours["detections"] == pytest.approx(darknet["detections"], rel=0.005)
    # Darknet's own count of hits depends on the order of its array, and comes out a little low.
    assert ours["tp"] + ours["fp"] == pytest.approx(darknet["tp"] + darknet["fp"], abs=2)


@pytest.mark.usefixtures("optimised")
def test_printout_has_darknets_form(shared, coco64):
    def forms(text):
        """Each number becomes its count of decimals."""
        text = re.sub(r"\d+\.?(\d*)", lambda number: f"<{len(number[1])}>", text)
        return [line for line in text.splitlines() if line.strip() and "rank" not in line]

    result = succeed("eval", "--cfg", coco64[0], "--data", "obj.data", "--weights", coco64[1])

    assert forms(result.out) == forms(
        (shared / "reference/map/detector-map-output.txt").read_text()
    )


@pytest.mark.slow
def test_three_classes_in_another_order_keep_their_aps(coco64, tmp_path):
    def aps(data):
        files = "--cfg", coco64[0], "--weights", coco64[1], "--data", data
        succeed("eval", *files, "--json", tmp_path / "score.json")
        return [row["ap"] for row in json.loads((tmp_path / "score.json").read_text())["classes"]]

    (tmp_path / "three.names").write_text("dog\nperson\ncar")
    flags = "--names", tmp_path / "three.names", "--drop-unknown-classes", "--valid-percent", 0
    succeed("init", ".", "--format", "folder", "--out", tmp_path / "three", *flags)
    whole, three = aps("obj.data"), aps(tmp_path / "three/obj.data")
    assert three == pytest.approx([whole[16], whole[0], whole[2]], abs=0.01)
