"""Numbers in the wrong convention are noticed, and sound sets are left in peace."""

from pathlib import Path

import numpy as np
import pytest
from helpers import TRAIN, check, edit, refuse, sets
from PIL import Image

from yolojax.media.images import ImageError, inspect_image, read_image


@pytest.mark.parametrize(
    ("form", "convert"),
    [
        ("xmin ymin xmax ymax", lambda x, y, w, h: (x - w / 2, y - h / 2, x + w / 2, y + h / 2)),
        ("left top w h", lambda x, y, w, h: (x - w / 2, y - h / 2, w, h)),
    ],
)
def test_rows_in_another_convention_are_named(form, convert, project):
    for path in Path("obj").glob("train_*.txt"):
        np.savetxt(path, [(c, *convert(*box)) for c, *box in np.loadtxt(path, ndmin=2)])
    check().refuses(f"the rows could be class {form}", "--box-format")


@pytest.mark.parametrize(
    ("anchors", "head", "words"),
    [
        (".9,.9, 1.2,1.2", "[yolo]\nmask=0,1", "in grid cells"),
        (".2,.2, .3,.3", "[yolo]\nmask=0,1", "in fractions of the image"),
        ("70,70, 90,90", "[region]", "in pixels"),
        ("400,400, 500,500", "[yolo]\nmask=0,1", "far from 100% of the boxes"),
    ],
)
def test_anchors_far_from_the_boxes_are_named(anchors, head, words, project):
    edit("net.cfg", "[yolo]\nmask=0,1\nanchors=6,6, 10,10", f"{head}\nanchors={anchors}")
    edit("net.cfg", "width=32\nheight=32", "width=128\nheight=128")
    edit("net.cfg", "size=2\nstride=2", "size=16\nstride=16")
    check().warns("net.cfg:", words)


def test_training_warns_of_anchors_unless_the_recipe_replaces_them(project, monkeypatch):
    monkeypatch.setattr("yolojax.runtime.startup._machine", lambda *_: exit(1))
    far = sets("yolo.anchors=400,400,500,500")
    assert "far from" in refuse(*TRAIN, *far)
    edit("net.cfg", "6,6, 10,10", "400,400,500,500")
    assert "far from" not in refuse(*TRAIN, "--recipe", "tuned")


@pytest.mark.parametrize("name", ["bccd", "coco64", "kangaroo", "cards"])
def test_real_sets_get_neither_warning(name, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for cfg in ("yolov4-tiny.cfg", "yolov4.cfg"):
        said = check(cfg=cfg, data=shared / "data" / name / "obj.data").text
        assert "seem to be" not in said and "far from" not in said


@pytest.mark.parametrize(
    ("name", "options", "marker"),
    [
        ("a.jpg", {}, 2),
        ("a.jpg", {}, 1),
        ("a.jpg", {"progressive": True}, 2),
        ("a.jpg", {"restart_marker_blocks": 2}, 2),
        ("a.png", {}, 12),
    ],
)
def test_an_image_that_lacks_only_its_end_marker_is_whole(name, options, marker, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / name, **options)
    whole, content = read_image(str(path)), path.read_bytes()
    path.write_bytes(content[:-marker])
    assert inspect_image(str(path))[0].size == (48, 64)
    assert (read_image(str(path)) == whole).all()
    for missing in range(40, len(content) // 2, 37):
        path.write_bytes(content[:-missing])
        with pytest.raises(ImageError):
            inspect_image(str(path))
