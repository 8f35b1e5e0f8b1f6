"""Decoding images by their content, the same way for training, scoring and detection."""

import contextlib
import hashlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageOps

from yolojax.formats.text import IMAGE, recognise

Pixels = UInt8[np.ndarray, "height width channels"]

EXTENSIONS = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".ppm", ".pgm",
    ".tif", ".tiff", ".webp", ".gif", ".avif", ".heic",
)  # fmt: skip

# Listed so that Pillow never tries a format, such as EPS, that it hands to another program.
_FORMATS = "JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF", "AVIF"
_OUTLIERS = 0.01  # percent of the pixels at each end, such as a sensor's dead ones
SIXTEEN_BITS = (
    "Divide by 256 if the values span half of the range or more, or are all multiples of 257."
    f" Otherwise stretch each image from its {_OUTLIERS} to its {100 - _OUTLIERS} percentile."
)
_STRIP_PIXELS = 2**22
_FLOATING = "has floating-point pixels, whose range is unknown"

ODDITIES = {
    "rotated": (
        "an EXIF rotation is applied, as Darknet does, though some labelling tools ignore it",
        "if the boxes were drawn on the unrotated image, pass --ignore-exif",
    ),
    "transparent": ("transparency is dropped, which shows whatever colour lay beneath", ""),
    "animated": ("only the first frame of an animation is used", ""),
    "deep": ("a 16-bit image is scaled to 8 bits by the range that it uses", ""),
}


class ImageFacts(NamedTuple):
    """What the scan learned of an image without decoding it."""

    size: tuple[int, int]  # the height and width that `read_image` gives
    orientation: int  # the EXIF orientation that it applies
    plain_bytes: int  # the file's length if OpenCV decodes it just as Pillow does, and otherwise 0


class ImageError(Exception):
    """Says why an image cannot be used."""


@contextlib.contextmanager
def _opened(path: str, content: bytes | None = None) -> Iterator[Image.Image]:
    """Also covers the decoding done inside the block. `content` stands in for the file's."""
    try:
        if not os.path.isfile(path):
            raise ImageError("is not a file" if os.path.exists(path) else "is missing")
        with Image.open(io.BytesIO(content) if content else path, formats=_FORMATS) as image:
            if image.mode == "F":
                raise ImageError(_FLOATING)
            yield image
    except Image.UnidentifiedImageError:
        raise ImageError(_not_an_image(path)) from None
    except Image.DecompressionBombError:
        raise ImageError(
            f"has over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels, the limit"
        ) from None
    except ImageError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise ImageError(f"cannot be decoded ({reason})") from None


@contextlib.contextmanager
def _loaded(path: str) -> Iterator[Image.Image]:
    with contextlib.ExitStack() as held:
        image = held.enter_context(_opened(path))
        is_deep_colour = _is_deep(image) and not image.mode.startswith("I")
        try:
            image.load()
        except OSError:
            if not (image.format in ("JPEG", "MPO") and (whole := completed(path))):
                raise
            image = held.enter_context(_opened(path, whole))
            image.load()
        yield _with_all_bits(image, path) if is_deep_colour else image


def _not_an_image(path: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        head = file.read(1024)
        if not head:
            return "is empty"
        kind = recognise(head)
        if kind not in ("", IMAGE):
            return f"cannot be decoded (it looks like {kind})"
        if head.startswith((b"II*", b"MM\0*")) and _raw(path).dtype.kind == "f":
            return _FLOATING
    return "cannot be decoded (it is damaged, or not an image)"


def read_image(path: str, channels: int = 3, exif: bool = True) -> Pixels:
    """8-bit RGB, or grey for one channel."""
    with _loaded(path) as image:
        if exif:
            with contextlib.suppress(Exception):  # damaged EXIF data is no reason to lose an image
                ImageOps.exif_transpose(image, in_place=True)
        return _to_pixels(image, channels)


def pixels_of(image: Image.Image) -> Pixels:
    """8-bit RGB, from any of Pillow's modes."""
    return _to_pixels(image, 3)


def to_grey(pixels: Pixels) -> Pixels:
    return pixels if pixels.shape[2] == 1 else _to_pixels(Image.fromarray(pixels), 1)


def image_size(path: str, exif: bool = True) -> tuple[int, int]:
    """The height and width that `read_image` would give, from the header alone."""
    with _opened(path) as image:
        return _size(image, exif)


def read_orientation(path: str) -> int:
    """The EXIF orientation that `read_image` may apply, from 1 (upright) to 8."""
    with _opened(path) as image:
        return _applied(image)


def _size(image: Image.Image, exif: bool) -> tuple[int, int]:
    return image.size if exif and _applied(image) >= 5 else (image.height, image.width)


def _applied(image: Image.Image) -> int:
    """Pillow turns a TIFF by itself."""
    found = _orientation(image)
    return found if isinstance(found, int) and 1 <= found <= 8 and image.format != "TIFF" else 1


def _orientation(image: Image.Image) -> object:
    with contextlib.suppress(Exception):
        # The base class reads the header alone, where PNG's override would decode everything.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    return None


def _to_pixels(image: Image.Image, channels: int) -> Pixels:
    """A large image goes strip by strip, since Pillow would make two more copies of the whole."""
    if image.mode.startswith("I"):
        image = Image.fromarray(eight_bits(np.asarray(image)))
    rows = max(1, _STRIP_PIXELS // image.width)
    if image.height <= rows:
        return _converted(image, channels)
    pixels = np.empty((image.height, image.width, channels), np.uint8)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        pixels[top : top + rows] = _converted(strip, channels)
    return pixels


def _converted(image: Image.Image, channels: int) -> Pixels:
    if image.mode == "P":
        image = image.convert("RGBA")
    mode = "RGB" if channels == 3 else "L"
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return pixels.reshape(image.height, image.width, channels)


def eight_bits(values: np.ndarray) -> np.ndarray:
    """By the rule of `SIXTEEN_BITS`. A 12-bit or thermal camera uses little of the range."""
    low, high = np.percentile(values, [_OUTLIERS, 100 - _OUTLIERS], method="nearest").tolist()
    if low == high:
        low, high = int(values.min()), int(values.max())
    is_unsigned = low >= 0 and high < 2**16
    if low == high or (is_unsigned and (high - low >= 2**15 or not (values % 257).any())):
        return (values.clip(0, 65535) >> 8).astype(np.uint8)
    stretched = (values.astype(np.float32) - low) * np.float32(255 / (high - low))
    return np.rint(stretched.clip(0, 255)).astype(np.uint8)


def _is_deep(image: Image.Image) -> bool:
    """Only before it is loaded."""
    modes = (str(tile.args) for tile in getattr(image, "tile", ()))
    return image.mode.startswith("I") or (image.format != "BMP" and any(";16" in m for m in modes))


def _raw(path: str) -> np.ndarray:
    """OpenCV's reading, with all its bits. Empty if it has none."""
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    with contextlib.suppress(cv2.error):
        values = cv2.imdecode(np.fromfile(path, np.uint8), flags)
        if values is not None:
            return values
    return np.empty(0, np.uint8)


def _with_all_bits(image: Image.Image, path: str) -> Image.Image:
    """Of a 16-bit colour, Pillow keeps only the high byte."""
    values = _raw(path)
    if values.dtype != np.uint16 or values.shape[:2] != image.size[::-1]:
        return image
    scaled = Image.fromarray(eight_bits(values))
    scaled.info = image.info
    return scaled


def inspect_image(path: str, exif: bool = True) -> tuple[ImageFacts, list[str]]:
    """Its facts and `ODDITIES`, or an `ImageError`. A plain, whole JPEG or PNG is not decoded."""
    with _opened(path) as image:
        size, orientation, plain = _size(image, exif), _applied(image) if exif else 1, False
        found = ["rotated"] if _orientation(image) in range(2, 9) else []
        if image.format != "MPO" and getattr(image, "is_animated", False):
            found.append("animated")
        if _is_deep(image):
            found.append("deep")
            image.load()
        elif image.has_transparency_data:
            if np.asarray(image.convert("RGBA").getchannel("A")).min() < 255:
                found.append("transparent")
        elif image.format == "PNG":
            # OpenCV's libpng would complain on the terminal about many a colour profile.
            if _ends_with(path, b"IEND\xaeB`\x82"):
                plain = "icc_profile" not in image.info and "animated" not in found
                image.verify()
            else:
                image.load()
        elif not (plain := image.format in ("JPEG", "MPO") and _ends_with(path, b"\xff\xd9")):
            with _loaded(path):
                pass
        length = os.path.getsize(path) if plain and image.mode in ("RGB", "L") else 0
    return ImageFacts(size, orientation, length), found


def _ends_with(path: str, ending: bytes) -> bool:
    with open(path, "rb") as file:
        file.seek(-len(ending), os.SEEK_END)
        return file.read() == ending


_END = b"\xff\xd9"
_NOISE = bytes(range(37, 255, 3))  # with no 0xFF, which would start a marker
_FILLER = 128


def completed(path: str) -> bytes | None:
    """Its bytes with the marker, or None if pixels are missing too.

    The decoder would fill those in without a word. But only then does it read what comes after.
    """
    content = Path(path).read_bytes().removesuffix(b"\xff")
    first, second = (
        Image.open(io.BytesIO(content + extra + _END), formats=["JPEG"]) for extra in (b"", _NOISE)
    )
    corner = first.convert("L").getpixel((first.width - 1, first.height - 1))
    is_filled = corner == _FILLER and b"\xff\xdd\x00\x04" in content  # past a restart marker
    return content + _END if first.tobytes() == second.tobytes() and not is_filled else None


def content_digest(path: str) -> str:
    """Tells copies of a file from other files. Empty if it cannot be read.

    In a JPEG or a PNG, any change moves all the bytes after it, so the end stands for the whole.
    """
    with contextlib.suppress(OSError), open(path, "rb") as file:
        length = os.fstat(file.fileno()).st_size
        is_packed = file.read(4).startswith((b"\xff\xd8", b"\x89PNG"))
        start = file.read(4096)
        file.seek(max(length - 2**15, 0) if is_packed else 0)
        return hashlib.sha256(b"%d" % length + start + file.read()).hexdigest()[:16]
    return ""
