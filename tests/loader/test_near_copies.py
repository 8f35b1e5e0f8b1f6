"""`check` on validation images that training has seen under another name."""

import shutil
from pathlib import Path

import pytest
from helpers import check, sets
from PIL import Image, ImageEnhance, ImageOps


def test_a_copy_is_named_with_its_original(project):
    assert not check().diagnostics
    shutil.copy("obj/train_0007.png", "obj/valid_0002.png")
    check().warns("valid.txt:3", "valid_0002.png is a copy of", "train_0007.png")


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image.resize((200, 200)),
        lambda image: ImageEnhance.Brightness(image).enhance(0.7),
        ImageOps.mirror,
    ],
)
def test_a_changed_photo_is_a_near_copy_and_its_neighbours_are_not(change, shared, project):
    photos = sorted((shared / "data/coco64").rglob("*.jpg"))
    for photo, path in zip(photos, sorted(Path("obj").glob("*.png")), strict=False):
        shutil.copyfile(photo, path)
    change(Image.open("obj/train_0003.png")).save("obj/valid_0000.png", "JPEG", quality=40)
    # At 32 pixels, photos would rightly get the advice to use tiles as well.
    checked = check(*sets("net.width=256", "net.height=256", "yolo.anchors=48,48,80,80"))
    (found,) = checked.warns("valid_0000.png is a near copy of", "train_0003.png").diagnostics
    assert found["count"] == 1
