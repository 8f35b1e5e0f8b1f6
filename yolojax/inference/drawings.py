"""The drawings and crops of detection. Each says which input it is of, to tell namesakes apart."""

import collections
import contextlib
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from yolojax.display.draw import write_picture
from yolojax.display.listener import Listener
from yolojax.formats import kinds
from yolojax.formats.outputs import may_replace
from yolojax.inference.detections import Detections
from yolojax.inference.result_files import safe_names

_LONGEST_STEM = 200  # bytes, which leaves room for numbers and an ending
_TAG = re.compile(kinds.SOURCE + rb"[0-9a-f]{16}")


class Drawings:
    """`inputs` are never written over. A `source` is an input's path, or None for an array."""

    def __init__(
        self, folder: Path, names: Sequence[str], inputs: Iterable[str], listener: Listener
    ) -> None:
        self.folder, self._listener = folder, listener
        self._crop_folders = [folder / "crops" / name for name in safe_names(names)]
        self._taken = {os.path.realpath(path) for path in inputs}
        self._numbers: dict[Path, Iterator[int]] = collections.defaultdict(
            lambda: itertools.count(1)
        )

    def tag(self, source: str | None) -> bytes:
        """It stays the same if a folder with both the input and the output is moved."""
        place = os.path.relpath(source, self.folder) if source else ""
        return kinds.SOURCE + hashlib.sha256(os.fsencode(place)).hexdigest()[:16].encode()

    def picture(self, source: str | None, picture: Image.Image) -> None:
        path = self._output(self.folder, source, ".jpg", kinds.PICTURE)
        write_picture(path, picture, self.tag(source))

    def video_path(self, source: str, ending: str) -> Path:
        return self._output(self.folder, source, f".{ending}", kinds.VIDEO)

    def crops(self, source: str | None, found: Detections) -> None:
        """They replace all that an earlier command cut from this source."""
        for path in self._earlier_crops.pop(self.tag(source), []):
            path.unlink()
        pixels, frame = np.asarray(found.image), f"_{found.frame:06}" if found.frame else ""
        for row, (left, top, right, bottom) in enumerate(np.rint(found.xyxy).astype(int)):
            if right > left and bottom > top:
                folder = self._crop_folders[found.labels[row]]
                path = self._output(folder, source, f"{frame}_{row + 1}.jpg", kinds.PICTURE)
                crop = Image.fromarray(pixels[top:bottom, left:right])
                write_picture(path, crop, self.tag(source))

    @functools.cached_property
    def _earlier_crops(self) -> dict[bytes | None, list[Path]]:
        found = collections.defaultdict(list)
        for path in self.folder.glob("crops/*/*.jpg"):
            if may_replace(path, kinds.PICTURE) and os.path.realpath(path) not in self._taken:
                found[_tag_in(path)].append(path)
        return found

    def _output(self, folder: Path, source: str | None, end: str, kind: kinds.Kind) -> Path:
        """A name that is not an input's, that of another input's output, or a user's file's."""
        folder.mkdir(parents=True, exist_ok=True)
        stem, kept = os.fsdecode(os.fsencode(Path(source or "image").stem)[:_LONGEST_STEM]), None
        stem, _, ending = (stem + end).rpartition(".")
        while True:
            number = next(self._numbers[folder / f"{stem}.{ending}"])
            path = folder / f"{stem}{f'-{number}' * (number > 1)}.{ending}"
            real = os.path.realpath(path)
            if real in self._taken:
                continue
            if not may_replace(path, kind):
                kept = kept or path
            elif _tag_in(path) in (None, self.tag(source)):
                break
        if kept:
            self._listener.note(f"{kept} is not our drawing and is kept, so {path} is written")
        self._taken.add(real)
        return path


def _tag_in(path: Path) -> bytes | None:
    """A picture has it near its start, and a video near its end."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(256)
        file.seek(max(path.stat().st_size - 64, 0))
        found = _TAG.search(start + file.read())
        return found and found[0]
    return None
