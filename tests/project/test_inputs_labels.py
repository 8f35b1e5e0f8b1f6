"""Label files and images as people bring them."""

import io
import shutil
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import check, contents, edit
from PIL import Image

from yolojax.formats import labels
from yolojax.media.images import image_size, read_image

pytestmark = pytest.mark.usefixtures("project")
LABEL, IMAGE = Path("obj/train_0000.txt"), Path("obj/train_0000.png")
BOX = [1, 0.5, 0.25, 0.5, 0.25]


def boxes_of(text):
    LABEL.write_text(text)
    return contents()[0].boxes[0]


def relabel_all(text):
    for path in Path("obj").glob("train_*.txt"):
        path.write_text(text)


@pytest.mark.parametrize(
    ("text", "boxes"),
    [
        ("1.0 .5 .25 .5 .25", [BOX]),
        ("1e0 5e-1 2.5E-1 +.5 .25", [BOX]),
        ("", []),
        ("1 .25 .5 .5000002 1", [[1, 0.25, 0.5, 0.5, 1]]),
    ],
)
def test_forms_that_read_without_remark(text, boxes):
    np.testing.assert_allclose(boxes_of(text), boxes, atol=1e-6)
    assert check().diagnostics == []


@pytest.mark.parametrize(
    ("text", "boxes", "phrase"),
    [
        ("1 0,5 0,25 0,5 0,25", [BOX], "decimal commas"),
        ("1,0.5,0.25,0.5,0.25", [BOX], "separated by commas"),
        ("1, 0.5, 0.25, 0.5, 0.25", [BOX], "separated by commas"),
        ("1;0,5;0,25;0,5;0,25", [BOX], "semicolons"),
        ("1 .5 .25 .25 .25 0.9", [[1, 0.5, 0.25, 0.25, 0.25]], "sixth column"),
        ("1 .5 .25 .5 .25 17", [BOX], "sixth column"),
        ("1 .25 .125 .75 .125 .5 .375", [BOX], "polygon"),
        ("1 .5 .5 .625 .5 .625 .625 .5 .625", [[1, 0.5625, 0.5625, 0.125, 0.125]], "rotated box"),
        ("1 .875 .5 .5 .5", [[1, 0.8125, 0.5, 0.375, 0.5]], "clipped"),
        ("1 .5 .5 0 .5", [], "zero or negative"),
        ("1 .5 .5 .5 -.1", [], "zero or negative"),
        ("1 1.5 .5 .2 .2", [], "wholly outside"),
        ("1 .5 .5 .01 .5", [], "under one pixel at 32x32"),
        ("1 .5 .25 .5 .25\n1 0.50 .25 .5 .25", [BOX], "identical"),
    ],
)
def test_forms_that_read_with_a_warning(text, boxes, phrase):
    assert boxes_of(text) == boxes
    check().warns(f"{LABEL}:", phrase)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("1,0,5,0,25,0,5,0,25", "several ways"),
        ("-1 .5 .5 .1 .1", "ids seen: -1, 0, 1, 2"),
        ("3 .5 .5 .1 .1", "ids seen: 0, 1, 2, 3"),
        ("1.5 .5 .5 .1 .1", "not a whole number"),
        ("dog .5 .5 .1 .1", "class number"),
        ("class x y w h", "header"),
        ("1 64 64 10 10", "pixels"),
        ("1 .5 .5 .1 2.5", "pixels"),
        ("1 .9 .5 1.5 .1 .1", "six fields"),
        ("1 .5 .5 .4 .4 .45 .45 2 .55 .5 1", "keypoints"),
        ("1 .5 .5 .4 .4 .45 .45 .55 .5 .6 .6", "keypoints"),
        ("1 .5 .5 .1", "4 fields"),
        ("1 .5 nan .1 .1", "finite"),
        ("1 .5 .5 inf .1", "finite"),
        ("1 .5 .5 .1 .1 2 .4 .4 .1 .1", "run together"),
        ("1 0.50 0.50 0.10 0.102 0.40 0.40 0.10 0.10", "run together"),
    ],
)
def test_forms_that_are_refused(text, phrase):
    LABEL.write_text(f"0 .5 .5 .5 .5\n{text}\n")
    check().refuses(f"{LABEL}:2: error", phrase)


def test_class_ids_get_a_hint_and_are_never_shifted():
    relabel_all("1 .5 .5 .5 .5\n3 .4 .4 .5 .5")
    check().refuses("numbered from 1", "24 in all")
    assert (
        check("--drop-unknown-classes")
        .says("dropped", "class 0 (circle) has no training box")
        .train["boxes"]
        == 24
    )
    relabel_all("15 .5 .5 .5 .5")
    check().refuses("labelImg")


def test_missing_labels_are_backgrounds_until_over_half_are():
    paths = sorted(Path("obj").glob("train_*.txt"))
    for path in paths[:12]:
        path.unlink()
    assert check().warns("train.txt:1", "background", "12 in all").train["images"] == 24
    paths[12].unlink()
    check().refuses("13 of 24", f"looked for {LABEL}")
    assert check("--max-unlabelled", 60).code == 0
    LABEL.with_suffix(".xml").touch()
    check().refuses("Pascal VOC XML")


def test_no_boxes_or_too_many_bad_ones():
    relabel_all("")
    check().refuses("no image has a box")
    relabel_all("0 .5 .5 .5 .5\n1 .5 .5 0 0")
    check().refuses("24 of 48 boxes")
    assert check("--max-bad", 50).code == 0


def test_too_many_rows(monkeypatch):
    monkeypatch.setattr(labels, "MOST_BOXES", 10)
    LABEL.write_text("0 .5 .5 .5 .5\n" * 11)
    check().refuses(f"{LABEL}:11", "the limit")


def test_validation_boxes_are_reported_but_kept():
    before = check().valid["boxes"]
    with open("obj/valid_0000.txt", "a") as file:
        file.write("0 .9 .5 .5 .5\n" * 2)
    assert (
        check().says("crosses the image's edge is scored as written").valid["boxes"] == before + 2
    )


def test_two_images_with_one_label_file():
    shutil.copy(IMAGE, IMAGE.with_suffix(".jpg"))
    edit("train.txt", "train_0001.png", "train_0000.jpg")
    check().warns("share the label file")


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a.PnG", "PNG"),
        ("a.jpg", "PNG"),
        ("a.tif", "TIFF"),
        ("a.webp", "WEBP"),
        ("a.jfif", "BMP"),
        ("a.b.c.png", "PNG"),
    ],
)
def test_images_are_decoded_by_content(name, form):
    clean = contents()
    Image.open(IMAGE).save(f"obj/{name}", form, lossless=True)
    LABEL.rename(Path("obj", name).with_suffix(".txt"))
    edit("train.txt", IMAGE.name, name)
    assert contents() == clean


@pytest.mark.parametrize(
    ("mode", "form", "options"),
    [
        ("L", "PNG", {}),
        ("P", "PNG", {}),
        ("RGBA", "PNG", {}),
        ("CMYK", "JPEG", {"quality": 98}),
        ("RGB", "JPEG", {"progressive": True}),
    ],
)
def test_colour_modes_read_as_opencv_reads_them(mode, form, options):
    Image.open(IMAGE).convert(mode).save(IMAGE, form, **options)
    assert check().diagnostics == []
    np.testing.assert_allclose(read_image(str(IMAGE)), cv2.imread(str(IMAGE))[..., ::-1], atol=2)
    grey = cv2.cvtColor(read_image(str(IMAGE)), cv2.COLOR_RGB2GRAY)
    np.testing.assert_allclose(read_image(str(IMAGE), channels=1)[..., 0], grey, atol=1)


def jpeg(**options):
    Image.open(IMAGE).save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


def test_stray_bytes_in_a_jpeg():
    IMAGE.write_bytes(whole := jpeg())
    clean = contents()
    IMAGE.write_bytes(whole[:-2] + b"\0\0\xff\xd9trailer")
    assert contents() == clean


def test_transparency_and_animation():
    pixels, image = read_image(str(IMAGE)), Image.open(IMAGE).convert("RGBA")
    image.putalpha(100)
    image.save(IMAGE)
    check().warns("transparency")
    np.testing.assert_array_equal(read_image(str(IMAGE)), pixels)
    image.convert("RGB").save(IMAGE, save_all=True, append_images=[Image.new("RGB", image.size)])
    check().warns("first frame")
    np.testing.assert_array_equal(read_image(str(IMAGE)), pixels)


def test_exif_rotation_is_opencvs_and_has_a_switch():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(IMAGE).crop((0, 0, 128, 64)).save(IMAGE, "JPEG", exif=exif)
    check().warns("EXIF", "--ignore-exif")
    np.testing.assert_allclose(read_image(str(IMAGE)), cv2.imread(str(IMAGE))[..., ::-1], atol=2)
    assert image_size(str(IMAGE)) == (128, 64)
    assert check("--ignore-exif").diagnostics == []
    assert read_image(str(IMAGE), exif=False).shape == (64, 128, 3)


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits(channels):
    cv2.imwrite(str(IMAGE), np.full((9, 9, channels), 200 * 257, np.uint16))
    check().warns("16-bit")
    assert (read_image(str(IMAGE)) == 200).all()


def huge_png():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 50_000, 50_000, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT")


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (None, "missing"),
        (lambda: b"", "empty"),
        (lambda: IMAGE.read_bytes()[:2000], "cannot be decoded"),
        (lambda: jpeg()[:1500], "truncated"),
        (lambda: b"\0\0\0\x18ftypheic" + bytes(99), "HEIC"),
        (lambda: b"<html><body>", "web page"),
        (huge_png, "pixels, the limit"),
    ],
)
def test_an_unusable_image_is_skipped_with_its_boxes(damage, phrase):
    boxes = check().train["boxes"] - len(LABEL.read_text().splitlines())
    IMAGE.write_bytes(damage()) if damage else IMAGE.unlink()
    assert check().warns("train.txt:1", phrase).train == {"images": 23, "boxes": boxes}
    Path("obj/train_0001.png").unlink()
    check().refuses("2 of 24 images", "--max-bad")
