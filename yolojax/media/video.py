"""Reading video with OpenCV."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

import cv2

from yolojax.diagnostics import Diagnostic, Location, refusal
from yolojax.formats.kinds import VIDEO_ENDINGS
from yolojax.media.images import EXTENSIONS, ImageError, Pixels, image_size

_USUAL_RATE, _SLOWEST_RATE = 25.0, 1.0  # some encoders refuse less than a frame a second
_NEARLY_ALL = 0.9  # a stated count of frames is often only the duration times the rate
_MOST_BOXES = 100_000


class Video:
    """A file, a stream's address, or a camera's number. It gives one frame in `stride`."""

    def __init__(self, source: str | int, stride: int = 1) -> None:
        self.name = f"camera {source}" if isinstance(source, int) else source
        if isinstance(source, str) and "://" not in source and not os.path.exists(source):
            raise refusal(source, "expected a video, but there is no such file", "check the path")
        self.is_file = isinstance(source, str) and os.path.isfile(source)
        self._capture = cv2.VideoCapture(source)
        readable, self._first = self._capture.read()
        if not readable:
            cut = self.is_file and _is_cut_short(self.name)
            problem = "no frame can be read" + (", since the file is cut short" if cut else "")
            raise refusal(self.name, problem, "check that it is a video or camera that plays")
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self._own_rate, self.stride = rate if 0 < rate <= 1000 else _USUAL_RATE, stride
        self.rate = max(self._own_rate / stride, min(self._own_rate, _SLOWEST_RATE))
        self.size = self._first.shape[:2]
        self._stated = self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self._read, self._seconds = 0, 0.0

    def frames(self) -> Iterator[Pixels]:
        readable, frame = True, self._first
        try:
            while readable:
                self._read += 1
                self._seconds = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                if (self._read - 1) % self.stride == 0:
                    yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
                if self._read % self.stride:
                    readable = self._capture.grab()
                else:
                    readable, frame = self._capture.read()
        finally:
            self._capture.release()

    def shortfall(self) -> Diagnostic | None:
        """After the last frame: an error if the file is cut short, or a warning if it seems so."""
        where, fix = Location(self.name), "copy or download it again"
        stated = f" of {self._stated:.0f}" if self._stated > self._read else ""
        read = f"only {self._read}{stated} frames could be read"
        if self.is_file and _is_cut_short(self.name):
            return Diagnostic(where, f"the video is truncated, and {read}", fix)
        reached = max(self._read, self._seconds * self._own_rate + 1)
        if self.is_file and reached < _NEARLY_ALL * self._stated - 1:
            problem = f"{read}, so it may be damaged or truncated"
            harmless = "a trimmed clip, or one whose sound lasts longer, overstates its frames too"
            return Diagnostic(where, problem, f"see whether it plays: {harmless}", "warning")
        return None


def holds_video(path: str) -> bool:
    """By its ending if that is a usual one, and otherwise by asking the decoder."""
    if path.lower().endswith((*VIDEO_ENDINGS, *EXTENSIONS)) or not os.path.isfile(path):
        return path.lower().endswith(VIDEO_ENDINGS)
    with contextlib.suppress(ImageError):
        return not image_size(path, exif=False)
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if b"\0" in file.read(4096):  # the decoder would play a text, or follow it as a playlist
            capture = cv2.VideoCapture(os.path.abspath(path))
            return capture.grab() and capture.grab()
    return False


def _is_cut_short(path: str) -> bool:
    """Whether an AVI, Matroska or MP4 file is shorter than it says."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        head, length = file.read(128), os.fstat(file.fileno()).st_size
        if head.startswith(b"RIFF"):
            return length < 8 + int.from_bytes(head[4:8], "little") < 2**32 + 7
        if head.startswith(b"\x1aE\xdf\xa3"):
            # The segment's size, in eight bytes. A live recording leaves it unknown: all ones.
            size = int.from_bytes(head.partition(b"\x18S\x80g\x01")[2][:7])
            return length < size < 2**56 - 1
        return head[4:8] == b"ftyp" and _ends_inside_a_box(file, length)
    return False


def _ends_inside_a_box(file: BinaryIO, length: int) -> bool:
    place = 0
    for _ in range(_MOST_BOXES):
        file.seek(place)
        header = file.read(16)
        size = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
        place = place + size
        if place >= length or size < 8:
            return place > length and header[4:8] in (b"mdat", b"moov", b"moof")
    return False
