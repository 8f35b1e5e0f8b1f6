"""A JPEG that lacks only its end marker, as some cameras write them."""

import io
from pathlib import Path

from PIL import Image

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
