"""`export --format ncnn`, and `bench`, which chooses among exports."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import REFERENCE, refuse, succeed
from networks import make_weights

import yolojax
from yolojax.onnx import ncnn

FILES = "--cfg", "net.cfg", "--weights", "net.weights", "--data", "obj.data"


@pytest.fixture
def trained(tmp_path, monkeypatch):
    for path in (REFERENCE / "map").iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1"])
def test_its_boxes_are_ours(name, shared, tmp_path):
    if not (weights := shared / f"models/{name}.weights").exists():
        make_weights(REFERENCE / f"forward/{name}.npz", weights := tmp_path / "made.weights")
    data, photo = shared / "data/coco64/obj.data", shared / "data/coco64/obj/000000000139.jpg"
    made = yolojax.export(f"{name}.cfg", weights, tmp_path / "model", data=data, format="ncnn")
    ours = yolojax.load(f"{name}.cfg", weights).detect(photo, thresh=0.1)[:20]
    theirs = yolojax.load(made.path).detect(photo, thresh=0.09)
    assert len(ours) > 2
    rows = [np.c_[each.boxes, each.scores, each.labels] for each in (ours, theirs)]
    assert np.abs(rows[0][:, None] - rows[1]).max(2).min(1).max() < 0.002


def test_it_scores_as_the_weights_do_and_replaces_only_its_own_files(trained):
    for _ in range(2):
        assert "are within" in succeed("export", *FILES, "--format", "ncnn").err
    assert {path.name for path in Path().glob("net.ncnn.*")} == {
        f"net.ncnn.{x}" for x in ("param", "bin", "json")
    }
    ours = yolojax.evaluate("net.cfg", "obj.data", "net.weights").map
    assert yolojax.evaluate(None, "obj.data", "net.ncnn.param").map == pytest.approx(ours, abs=1e-3)
    Path("net.ncnn.bin").write_bytes(Path("net.ncnn.bin").read_bytes()[:-4] + b"mine")
    assert "damaged" in refuse("eval", "--data", "obj.data", "--weights", "net.ncnn.param")
    assert "net.ncnn.bin: error" in refuse("export", *FILES, "--format", "ncnn")


def test_a_conversion_that_disagrees_is_not_written(trained, monkeypatch):
    run = ncnn.NcnnSession.run
    monkeypatch.setattr(ncnn.NcnnSession, "run", lambda *given: [x + 0.02 for x in run(*given)])
    assert "differ from ours by 0.02" in refuse("export", *FILES[:4], "--out", "m.param")
    assert not list(Path().glob("m.*"))


def test_bench_has_a_row_for_each_export_and_size_without_jax(trained):
    succeed("export", *FILES, "--dynamic", "--out", "any.onnx")
    succeed("export", *FILES, "--format", "ncnn")
    argv = "bench any.onnx net.ncnn.param --data obj.data --sizes 64,128x96 --threads 1"
    script = "import sys; from yolojax.cli.main import main; import yolojax.workflows.bench as b\n"
    script += f"b._SECONDS = 0; main({argv.split()}); print('jax' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    _, *rows, has_jax = (line.split() for line in done.stdout.splitlines())
    assert [row[:2] for row in rows[:2]] == [["any.onnx", "64x64"], ["any.onnx", "128x96"]], (
        done.stderr
    )
    assert (len(rows), has_jax) == (3, ["False"])
    assert float(rows[2][4]) == round(yolojax.evaluate(None, "obj.data", "net.ncnn.param").map, 4)
    assert all(float(row[3]) > 0 for row in rows) and "on 1 core" in done.stderr


def test_bench_times_weights_without_data(trained):
    row = succeed("bench", "net.weights", "--cfg", "net.cfg", "--sizes", 64).out.splitlines()[1]
    assert row.split()[:3] == [
        "net.weights",
        "64x64",
        f"{Path('net.weights').stat().st_size / 1e6:.1f}",
    ]
