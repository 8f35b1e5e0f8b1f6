"""The loader's quick decoding against Pillow's, and the image cache."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from yolojax.loader.image_store import ImageCache
from yolojax.media import fast_decoding
from yolojax.media.images import ImageError, inspect_image, read_image

IMAGES = [f"obj/train_000{number}.png" for number in range(3)]
IMAGE_BYTES = 128 * 128 * 3


def photo(path, mode="RGB", orientation=1, **options):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    (exif := Image.Exif())[0x112] = orientation
    Image.fromarray(cv2.resize(pixels, (131, 70))).convert(mode).save(path, exif=exif, **options)
    return str(path)


@pytest.mark.parametrize("exif", [True, False])
@pytest.mark.parametrize(
    ("name", "mode", "orientation", "options", "plain"),
    [
        *(("a.jpg", "RGB", orientation, {}, True) for orientation in range(1, 9)),
        ("ü.jpg", "L", 1, {"progressive": True}, True),
        ("a.png", "RGB", 6, {}, True),
        ("a.png", "L", 1, {}, True),
        ("a.jpg", "CMYK", 1, {}, False),
        ("a.png", "P", 1, {}, False),
        ("a.png", "RGBA", 1, {}, False),
        ("a.tiff", "RGB", 6, {}, False),
        ("a.webp", "RGB", 8, {}, False),
    ],
)
def test_the_pixels_are_pillows(name, mode, orientation, options, plain, exif, tmp_path):
    path = photo(tmp_path / name, mode, orientation, **options)
    (facts, _), expected = inspect_image(path, exif), read_image(path, exif=exif)
    assert (facts.size, bool(facts.plain_bytes)) == (expected.shape[:2], plain)
    np.testing.assert_array_equal(fast_decoding.decode(path, facts, facts.size, 3, exif), expected)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_reduced_image_is_the_whole_one_shrunk(name, tmp_path):
    path = photo(tmp_path / name, orientation=6, quality=98, subsampling=0)
    reduced = fast_decoding.decode(path, inspect_image(path)[0], (33, 18), 3, True)
    expected = cv2.resize(read_image(path), (18, 33), interpolation=cv2.INTER_AREA)
    assert np.abs(reduced - expected.astype(int)).mean() < 8


def test_a_file_that_was_cut_short_after_the_scan_is_not_filled_in(tmp_path):
    facts, _ = inspect_image(path := photo(tmp_path / "a.jpg"))
    Path(path).write_bytes(Path(path).read_bytes()[:-300])
    with pytest.raises(ImageError, match="cannot be decoded"):
        fast_decoding.decode(path, facts, facts.size, 3, True)


@pytest.mark.parametrize("kind", ["jpg", "png"])
def test_the_shortcut_fills_only_images_that_are_plain_and_as_scanned(kind, tmp_path):
    names = ["good", "grey", "turned", "junk", "short", "gone", os.fsdecode(b"caf\xe9")]
    jobs = {}
    for name in names:
        mode, orientation = "L" if name == "grey" else "RGB", 3 if name == "turned" else 1
        facts, _ = inspect_image(path := photo(tmp_path / f"{name}.{kind}", mode, orientation))
        jobs[name] = path, facts, np.zeros((*facts.size, 3), np.uint8)
    content = Path(jobs["good"][0]).read_bytes()
    Path(jobs["junk"][0]).write_bytes(b"x" * len(content))
    Path(jobs["short"][0]).write_bytes(content[:-300])
    Path(jobs["gone"][0]).unlink()

    assert fast_decoding.decode_into(jobs) == {"good", "grey"}
    for path, _, array in (jobs["good"], jobs["grey"]):
        np.testing.assert_array_equal(array, read_image(path))


def test_the_shortcut_notices_a_jpeg_that_is_cut_while_it_is_read(tmp_path, monkeypatch):
    Image.effect_noise((200, 200), 50).convert("RGB").save(path := str(tmp_path / "a.jpg"))
    facts, read = inspect_image(path)[0], cv2.imread
    monkeypatch.setattr(
        cv2, "imread", lambda *a: os.truncate(path, facts.plain_bytes // 2) or read(*a)
    )
    assert not fast_decoding.decode_into({0: (path, facts, np.zeros((200, 200, 3), np.uint8))})


def test_the_cache_keeps_to_its_budget(project):
    cache, facts = (
        ImageCache(2 * IMAGE_BYTES + 100, 3, True),
        [inspect_image(path)[0] for path in IMAGES],
    )
    first, second = (list(map(cache.read, IMAGES, facts, [(128, 128)] * 3)) for _ in range(2))
    assert [a is b for a, b in zip(first, second, strict=True)] == [True, True, False]
    assert cache.used == 2 * IMAGE_BYTES


def test_the_cache_notices_a_file_that_changes_or_goes(project):
    cache, other = ImageCache(10**6, 3, True), read_image(IMAGES[1])
    first = IMAGES[0], inspect_image(IMAGES[0])[0], (128, 128)
    cache.read(*first)
    os.replace(IMAGES[1], IMAGES[0])
    np.testing.assert_array_equal(cache.read(*first), other)
    assert cache.used == IMAGE_BYTES
    os.remove(IMAGES[0])
    with pytest.raises(ImageError, match="missing"):
        cache.read(*first)
