"""Reading video files with OpenCV."""

import contextlib
import os
from collections.abc import Generator
from typing import BinaryIO, NamedTuple, Protocol

import cv2

from yolojax.diagnostics import Diagnostic, Location, refusal
from yolojax.formats.kinds import VIDEO_ENDINGS
from yolojax.media.images import EXTENSIONS, ImageError, Pixels, image_size

USUAL_RATE = 25.0
_NEARLY_ALL = 0.9  # a stated count of frames is often only the duration times the rate
_MOST_BOXES = 100_000


class Frame(NamedTuple):
    number: int  # among all of its source's, from 1
    seconds: float
    pixels: Pixels


class AnyVideo(Protocol):
    name: str  # which is safe to print
    rate: float  # of the frames that it gives, at most

    def frames(self) -> Generator[Frame, None, None]: ...

    def shortfall(self) -> Diagnostic | None: ...


class Video:
    """A file. It gives one frame in `stride`."""

    def __init__(self, path: str, stride: int = 1) -> None:
        self.name, self.stride = path, stride
        if not os.path.exists(path):
            raise refusal(path, "expected a video, but there is no such file", "check the path")
        self._capture = cv2.VideoCapture(os.path.abspath(path))
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # OpenCV 4.11 leaves a phone's sideways
        readable, self._first = self._capture.read()
        if not readable:
            cut = ", since the file is cut short" if _is_cut_short(path) else ""
            raise refusal(path, f"no frame can be read{cut}", "check that it is a video that plays")
        self._own_rate = plausible_rate(self._capture.get(cv2.CAP_PROP_FPS))
        self.rate = self._own_rate / stride
        self._stated = self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self._read, self._seconds = 0, 0.0

    def frames(self) -> Generator[Frame, None, None]:
        readable, frame = True, self._first
        try:
            while readable:
                self._read += 1
                stamp = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                following = self._seconds + (self._read > 1) / self._own_rate
                self._seconds = stamp if stamp > self._seconds else following
                if (self._read - 1) % self.stride == 0:
                    yield Frame(self._read, self._seconds, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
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
        if _is_cut_short(self.name):
            return Diagnostic(where, f"the video is truncated, and {read}", fix)
        reached = max(self._read, self._seconds * self._own_rate + 1)
        if reached < _NEARLY_ALL * self._stated - 1:
            problem = f"{read}, so it may be damaged or truncated"
            harmless = "a trimmed clip, or one whose sound lasts longer, overstates its frames too"
            return Diagnostic(where, problem, f"see whether it plays: {harmless}", "warning")
        return None


def plausible_rate(stated: float) -> float:
    return stated if 0 < stated <= 1000 else USUAL_RATE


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
