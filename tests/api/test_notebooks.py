"""What the Python interface offers to a notebook."""

import io
import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import succeed
from PIL import Image

import yolojax

PHOTO = "obj/valid_0000.png"


@pytest.fixture
def model(fixed):
    return yolojax.load("net.cfg", "fixed.weights", names="obj.names")


def test_a_path_a_folder_and_a_pil_image_give_pixel_corners(model):
    Path("photos").mkdir()
    Image.open(PHOTO).resize((256, 128)).save("photos/wide.png")
    (listed,) = model.detect("photos")
    cells = [[32 * x + 4, 16 * y + 2, 32 * x + 28, 16 * y + 14] for x in range(8) for y in range(8)]
    picture = Image.open("photos/wide.png")
    for result in (
        listed,
        model.detect(Path("photos/wide.png")),
        model.detect(picture.convert("P")),
    ):
        boxes, labels, scores = result.rows
        assert (boxes.shape, labels.shape, scores.shape) == ((64, 4), (64,), (64,))
        assert sorted(result.xyxy.round().tolist()) == cells
        assert result.names == ["square"] * 64
    assert (listed.path, listed.size) == ("photos/wide.png", (128, 256))


def test_a_result_filters_draws_and_gives_json(model):
    result = model.detect(PHOTO)
    assert len(result.filter(["circle", 1]).boxes) == 64
    assert result.filter("circle").to_json() == model.detect(PHOTO, classes=0).to_json() == "[]"
    with pytest.raises(yolojax.InputError, match="square"):
        result.filter("sqare")
    first = json.loads(result.to_json())[0]
    assert first.pop("xyxy") == pytest.approx(result.xyxy[0], abs=0.01)
    assert first == {"name": "square", "class_id": 1, "confidence": 0.8}

    photo = np.asarray(Image.open(PHOTO))
    thin, thick = (result.plot(captions="none", line_width=width) for width in (1, 2))
    assert 0 < (np.asarray(thin) != photo).sum() < (np.asarray(thick) != photo).sum()
    np.testing.assert_array_equal(result.filter(thresh=0.9).plot(), photo)
    assert Image.open(io.BytesIO(result._repr_jpeg_())).size == thin.size


def test_a_files_result_holds_no_pixels(model):
    result = model.detect(PHOTO)
    assert len(stored := pickle.dumps(result)) < 5000
    assert pickle.loads(stored).plot().size == Image.open(PHOTO).size


def test_a_pil_image_is_turned_upright_and_classes_serve_every_image(model):
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (80, 40)).save("turned.jpg", exif=exif)
    results = model.detect(iter(["turned.jpg", Image.open("turned.jpg")]), classes=iter(["square"]))
    assert [(each.size, len(each.boxes)) for each in results] == [((80, 40), 64)] * 2


@pytest.mark.parametrize(
    "mistake",
    [
        {"cfg": None},
        {"nms": True, "max_detections": 9.0},
        {"thresh": 0.5},
        {"half": True, "out": "m"},
    ],
)
def test_a_mistake_in_export_is_an_input_error(mistake, fixed):
    with pytest.raises(yolojax.InputError):
        yolojax.export(**{"cfg": "net.cfg", "weights": "fixed.weights"} | mistake)


def test_init_and_export_write_what_the_commands_do(fixed):
    project = yolojax.init("obj.data", "ours", cfg="net.cfg", overrides={"net.width": 64})
    flags = "--out", "theirs", "--cfg", "net.cfg", "--set", "net.width=64"
    assert (
        succeed("init", "obj.data", *flags).out == project.command.replace("ours", "theirs") + "\n"
    )
    assert project.cfg.read_text() == Path("theirs/net.cfg").read_text()
    assert project.names == ["circle", "square", "triangle"]

    made = yolojax.export("net.cfg", "fixed.weights", data="obj.data", half=True, nms=0.6)
    files = "--cfg", "net.cfg", "--weights", "fixed.weights", "--data", "obj.data"
    succeed("export", *files, "--half", "--nms", 0.6, "--out", "m.onnx")
    assert made.path.read_bytes() == Path("m.onnx").read_bytes()
    assert made.score.map == yolojax.evaluate(None, "obj.data", "m.onnx").map


def test_train_calls_back_shows_progress_and_caches_where_it_is_told(project, capsys):
    rows, before = [], jax.config.jax_compilation_cache_dir
    shown = {"callback": rows.append, "progress": True, "compilation_cache": "cache"}
    # A width of its own, so that no step is in memory already.
    run = yolojax.train("net.cfg", "obj.data", overrides={"net.width": 40}, map=True, **shown)
    assert rows == run.metrics
    assert [row["iteration"] for row in rows if "map" in row] == [6]
    assert "Iteration 6 of 6" in capsys.readouterr().err
    assert list(Path("cache").rglob("*step*"))
    assert jax.config.jax_compilation_cache_dir == before


def test_a_callback_that_raises_loses_nothing(project, caplog):
    def stop(row):
        if row["iteration"] == 3:
            raise LookupError("enough")

    with pytest.raises(LookupError, match="enough"):
        yolojax.train("net.cfg", "obj.data", callback=stop)
    rows = []
    run = yolojax.train("net.cfg", "obj.data", resume=True, callback=rows.append)
    whole = yolojax.train("net.cfg", "obj.data", backup="whole")
    assert rows[0]["iteration"] > 3
    assert run.weights.read_bytes() == whole.weights.read_bytes()
    yolojax.train("net.cfg", "obj.data", resume=True)
    assert "already finished" in caplog.text
