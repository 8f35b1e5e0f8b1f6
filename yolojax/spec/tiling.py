"""The keys of `[net]` that cut large pictures into tiles. Darknet ignores them."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from yolojax.spec.keys import Key, SpecError
from yolojax.spec.settings import Size

AUTO, OFF = "auto", "off"
SMALLEST_TILE, LARGEST_TILE = 16, 65536
MOST_OVERLAP = 0.75  # of a side; it shows each pixel 16 times
LEAST_OVERLAP = 4  # pixels; with none, the halves of an object could not be joined
LARGE_BOX = 0.5  # of a tile's side: only longer boxes count in a view of the whole picture
SEEN_PIXELS = 8  # a box with shorter sides, in the network's input, is seldom found


def read_tile(text: str) -> str:
    """`WxH`, `auto` or `off`. One number is a square."""
    word = text.lower()
    if word in (AUTO, OFF, "0"):
        return AUTO if word == AUTO else OFF
    match = re.fullmatch(r"([0-9]{1,9})(?:[x×]([0-9]{1,9}))?", word)
    if not match:
        raise SpecError("is not a size", f"write WIDTHxHEIGHT, such as 640x480, or {AUTO} or {OFF}")
    sides = int(match[1]), int(match[2] or match[1])
    if not SMALLEST_TILE <= min(sides) <= max(sides) <= LARGEST_TILE:
        fix = f"give the tile's sides in pixels, from {SMALLEST_TILE} to {LARGEST_TILE}"
        raise SpecError("is out of range", fix)
    return written(sides[::-1])


def written(size: Size) -> str:
    return f"{size[1]}x{size[0]}"


@dataclass(frozen=True, kw_only=True)
class Tiling:
    tile: Annotated[
        str,
        Key("A tile's size in the picture's pixels.", form="`WxH`, `auto`, `off`", read=read_tile),
    ] = OFF
    tile_overlap: Annotated[
        float, Key("What neighbouring tiles have in common: a share, or from 1 on, pixels.", low=0)
    ] = 0.2
    tile_objects: Annotated[
        float, Key("Share of the training windows that are placed on an object.", low=0, high=1)
    ] = 0.8
    tile_whole: Annotated[
        float | None,
        Key(
            "Share of the training windows that are whole pictures; if absent, 0.1 where a box is"
            " larger than a tile. 0 also stops detection's pass over the whole picture.",
            low=0,
            high=1,
        ),
    ] = None

    @property
    def size(self) -> Size | None:
        """None if it is off, or yet to be derived."""
        width, by, height = self.tile.partition("x")
        return (int(height), int(width)) if by else None

    def overlap(self, side: int) -> float:
        """In pixels, along a tile's side of this length."""
        return max(LEAST_OVERLAP, self.tile_overlap * (side if self.tile_overlap < 1 else 1))

    def starts(self, length: int, side: int) -> list[int]:
        """Of the fewest tiles that cover a length with the overlap, evenly spread."""
        if length <= side:
            return [0]
        steps = math.ceil((length - side) / (side - self.overlap(side)))
        return [step * (length - side) // steps for step in range(steps + 1)]


class Resolution(NamedTuple):
    """How finely a network sees a picture."""

    size: Size  # of its input
    tile: Size | None = None

    def window(self, picture: Size) -> Size:
        """How much of the picture one input shows."""
        tile = self.tile or picture
        return min(tile[0], picture[0]), min(tile[1], picture[1])

    def extent(self, picture: Size) -> tuple[float, float]:
        """The height and width of the whole picture, in pixels of the input."""
        height, width = self.window(picture)
        return self.size[0] * picture[0] / height, self.size[1] * picture[1] / width

    def loses(self, picture: Size, width: float, height: float) -> bool:
        """Whether a box of these shares of the picture has a side under one pixel."""
        extent = self.extent(picture) if self.tile else self.size
        return min(height * extent[0], width * extent[1]) < 1
