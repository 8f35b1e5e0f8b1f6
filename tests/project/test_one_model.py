"""One argument names a model, and its weights never decode wrongly in silence."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from exports import picture, voc, voc_object, write
from helpers import TRAIN, edit, refuse, run, sets, succeed, write_project
from PIL import Image

import yolojax
from yolojax.media.images import read_image

WEIGHTS, OWN_CFG = "backup/net_final.weights", "backup/net_effective.cfg"
PHOTO = "photo.png"


@pytest.fixture(scope="module")
def tuned_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    with contextlib.chdir(folder):
        write_project()
        edit("net.cfg", "filters=16", "filters=16\nsize=1\nstride=1")  # OpenCV has no defaults
        shutil.copy(min(Path("obj").glob("*.[pj]*g")), PHOTO)
        succeed(*TRAIN, "--recipe", "tuned", *sets("net.max_batches=40"))
    return folder


@pytest.fixture
def tuned(tuned_folder, tmp_path, monkeypatch):
    """A run whose anchors and `scale_x_y` are not those of the cfg that it was given."""
    shutil.copytree(tuned_folder, tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")


def boxes(*arguments, **options):
    return yolojax.load(*arguments, **options).detect(PHOTO, thresh=0.001).boxes


def copied_alone(name="copy.weights"):
    Path("alone").mkdir(exist_ok=True)
    return shutil.copy(WEIGHTS, f"alone/{name}")


def test_beside_their_run_weights_decode_as_they_learned_under_any_cfg(tuned):
    expected = boxes(OWN_CFG, WEIGHTS)
    assert len(expected)
    for arguments in [("net.cfg", WEIGHTS), (WEIGHTS,), ("backup",), (None, "backup")]:
        np.testing.assert_array_equal(boxes(*arguments), expected)
    assert not np.array_equal(boxes(WEIGHTS, overrides={"yolo.scale_x_y": 1}), expected)


@pytest.mark.parametrize("verb", [("eval", "--data", "obj.data"), ("detect", PHOTO), ("export",)])
def test_weights_that_are_copied_alone_refuse_another_cfg(verb, tuned):
    message = refuse(*verb, "--cfg", "net.cfg", "--weights", copied_alone())
    assert "other anchors and scale_x_y" in message
    succeed(*verb, "--cfg", OWN_CFG, "--weights", "alone/copy.weights")


def test_darknets_recipe_guards_its_anchors_too(project):
    succeed(*TRAIN)
    edit("net.cfg", "6,6,", "6,7,")
    assert "other anchors than" in refuse("eval", *TRAIN[1:], "--weights", copied_alone())


def test_opencv_reads_the_weights_and_agrees(tuned):
    if not hasattr(cv2.dnn, "readNetFromDarknet"):
        pytest.skip("OpenCV 5 has no reader for Darknet's files")
    model, pixels = yolojax.load(WEIGHTS), cv2.resize(read_image(PHOTO), (32, 32))
    net = cv2.dnn.readNetFromDarknet(OWN_CFG, WEIGHTS)
    net.setInput(cv2.dnn.blobFromImage(pixels, 1 / 255))
    theirs, ours = net.forward()[:, :4], model.detect(pixels, thresh=0.001).boxes
    assert len(ours)
    assert np.abs(ours[:, None] - theirs).max(2).min(1).max() < 1e-3


def test_nothing_is_borrowed_from_a_run_that_did_not_write_the_weights(tuned, fixed_weights):
    assert "pass --cfg" in refuse("detect", PHOTO, "--weights", fixed_weights)
    succeed("detect", PHOTO, "--weights", fixed_weights, "--cfg", "net.cfg", "--json", "found.json")
    assert {x["name"] for x in json.loads(Path("found.json").read_text())[0]["objects"]} <= {*"012"}


@pytest.fixture
def fixed_weights(tuned):
    """As Darknet would have written them."""
    content = bytearray(Path(WEIGHTS).read_bytes())
    content[8:12] = (5).to_bytes(4, "little")
    write("other/shapes.weights", bytes(content))
    return "other/shapes.weights"


def test_a_published_name_implies_its_cfg_and_names(tuned, shared):
    weights = shutil.copy(shared / "models/yolo-fastest-1.1.weights", ".")
    photos = sorted(shared.glob("data/coco64/obj/*.jpg"))[:8]
    found = yolojax.load(weights).detect(photos)
    assert "person" in {name for each in found for name in each.names}

    own = yolojax.load("yolo-fastest-1.1.cfg", weights)
    fitted = Path(
        shutil.copy(Path(yolojax.__file__).parents[1] / "configs/yolo-fastest-1.1.cfg", "a.cfg")
    )
    fitted.write_text(fitted.read_text().replace("115,73", "60, 60"))
    assert "60, 60" in fitted.read_text()
    for photo in photos[:3]:
        expected = own.detect(photo).boxes
        np.testing.assert_array_equal(yolojax.load(fitted, weights).detect(photo).boxes, expected)


def test_an_untrained_model_does_not_detect(project):
    with pytest.raises(yolojax.InputError, match="untrained"):
        yolojax.load("net.cfg").detect(np.zeros((8, 8, 3), np.uint8))


def test_a_saved_model_keeps_its_meaning_and_the_file_that_was_there(tuned):
    names = Path("obj.names").read_text().split()[::-1]
    model, before = yolojax.load(WEIGHTS, names=names), Path(copied_alone()).read_bytes()
    for _ in range(2):
        model.save("alone/copy.weights")
    again, expected = yolojax.load("alone/copy.weights"), model.detect(PHOTO, thresh=0.001)
    assert again.names == names
    assert again.detect(PHOTO, thresh=0.001).names == expected.names
    assert [path.read_bytes() for path in Path("alone").glob("*.bak*")] == [before]


def test_a_loaded_export_detects_without_jax(tuned):
    succeed("export", "--weights", "backup", "--out", "model.onnx")
    script = "import sys, yolojax; found = yolojax.load('model.onnx').detect"
    script += f"('{PHOTO}', thresh=0.001); print(found.scores[0], 'jax' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    score, has_jax = done.stdout.split()
    best = yolojax.load(WEIGHTS).detect(PHOTO, thresh=0.001).scores[0]
    assert (float(score), has_jax) == (pytest.approx(best, abs=1e-4), "False")


def test_an_export_has_rows_for_the_data_and_a_full_one_is_an_error(fixed):
    files = "--cfg", "net.cfg", "--weights", "fixed.weights", "--data", "obj.data"
    photo = Path(Path("train.txt").read_text().split()[0])
    rows = (f"0 {x / 25} {y / 25} 0.04 0.04\n" for x in range(1, 21) for y in range(1, 21))
    photo.with_suffix(".txt").write_text("".join(rows))
    succeed("export", *files, "--nms", "--out", "roomy.onnx")
    assert b'"max_detections": 800' in Path("roomy.onnx").read_bytes()
    succeed("export", *files, "--nms", "--max-detections", 50, "--out", "full.onnx")
    assert "--max-detections" in refuse("detect", photo, "--weights", "full.onnx")

    succeed(*TRAIN)
    assert "max=400" in Path(OWN_CFG).read_text()


def test_python_hides_the_classes_that_the_command_hides(fixed):
    picture(PHOTO)
    assert len(yolojax.load("net.cfg", "fixed.weights", names=[*"abc"]).detect(PHOTO)) == 64
    assert not yolojax.load("net.cfg", "fixed.weights", names=["a", "dont_show b", "c"]).detect(
        PHOTO
    )


@pytest.mark.parametrize("packed", [False, True])
def test_any_labelled_source_is_scored_by_name(packed, fixed):
    write("known.names", "ant\nzebra\nbee\n")
    picture("set/a.png", (32, 32))
    cells = [voc_object("zebra", (x + 0.5, 0.5, x + 3.5, 3.5)) for x in range(0, 32, 4)]
    write("set/a.xml", voc(*cells, size=(32, 32)))
    source = shutil.make_archive("set", "zip", "set") if packed else "set"
    score = yolojax.evaluate("net.cfg", source, "fixed.weights", weights_names="known.names")
    assert (score.names, score.total.tp, score.total.fp) == (["zebra"], 8, 56)


def test_a_list_without_boxes_cannot_be_compared(fixed):
    for image in Path("valid.txt").read_text().split():
        Path(image).with_suffix(".txt").write_text("")
    result = run("compare", "fixed.weights", "fixed.weights", *TRAIN[1:])
    assert result.code == 1
    assert "No difference" not in result.out


@pytest.mark.parametrize(("low", "high"), [(7000, 7900), (0, 4095)])
def test_sixteen_bits_keep_their_contrast(low, high, tmp_path):
    ramp = np.tile(np.linspace(low, high, 256).round().astype(np.uint16), (4, 1))
    Image.fromarray(ramp).save(tmp_path / "deep.tif")
    assert np.abs(read_image(str(tmp_path / "deep.tif"))[0, :, 0] - np.arange(256)).max() <= 1


def test_a_float_tiff_is_not_called_damaged(fixed):
    cv2.imwrite("float.tif", np.ones((8, 8, 3), np.float32))
    message = refuse("detect", "float.tif", "--cfg", "net.cfg", "--weights", "fixed.weights")
    assert "floating-point" in message


@pytest.mark.parametrize("name", ["net_pets.weights", "net_1000.weights"])
def test_other_weights_in_a_runs_folder_are_not_that_runs(name, fixed_weights):
    weights = shutil.copy(fixed_weights, f"backup/{name}")
    assert "pass --cfg" in refuse("detect", PHOTO, "--weights", weights)


@pytest.mark.parametrize("model", [(), (WEIGHTS,)])
def test_a_model_keeps_its_names_when_the_data_becomes_another_projects(model, tuned):
    names = Path("obj.names").read_text().split()
    write("obj.names", "cat\ndog\nbird\n")
    assert yolojax.load(*model).names == names
    assert yolojax.load(yolojax.export(*model).path).names == names
    Path("obj.data").unlink()
    assert yolojax.load(*model).names == names


def test_a_letter_box_is_kept_under_a_cfg_that_does_not_name_one(project):
    succeed(*TRAIN, *sets("net.letter_box=1"))
    assert "stretched" not in succeed("export", "--cfg", "net.cfg", "--weights", WEIGHTS).err


def test_a_projects_folder_names_its_latest_round_wherever_the_first_was(project):
    made = yolojax.init("obj.data", "pets", cfg="net.cfg", epochs=1)
    edit(made.data, str(made.backup), str(Path("drive").absolute()))
    assert yolojax.train(**made.arguments).weights.parent == made.backup == Path("drive").absolute()
    Path("pets/round-2").mkdir()  # as a run leaves it that is stopped at once
    grown = yolojax.init("obj.data", "pets", add=True)
    assert Path(grown.weights).parent.name == "drive"
    yolojax.train(**grown.arguments)
    assert "round-3" in succeed("export", "--weights", "pets", "--data", "pets").err
    scored = succeed("eval").out.splitlines()[1:]
    with contextlib.chdir("pets"):
        assert succeed("eval", "--weights", "round-3").out.splitlines()[1:] == scored


def test_check_reads_a_runs_weights_with_their_own_cfg(tuned):
    assert "fits the cfg" in succeed("check", "--weights", "backup").out
    Path(WEIGHTS).write_bytes(Path(WEIGHTS).read_bytes()[:500])
    assert run("check", "--weights", "backup").code


def test_a_sweep_starts_from_a_runs_folder(tuned):
    grid = "--grid", "net.learning_rate=0.001,0.002"
    succeed("sweep", *TRAIN[1:], "--weights", "backup", "--clear", "--out", "sweep", *grid)
    assert len(Path("sweep/results.csv").read_text().splitlines()) == 3
