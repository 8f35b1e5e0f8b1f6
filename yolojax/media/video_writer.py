"""Writing video, with the encoders that PyAV ships."""

import contextlib
import os
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from yolojax.diagnostics import refusal
from yolojax.formats.kinds import MARK, VIDEO
from yolojax.formats.outputs import replacing
from yolojax.media.images import Pixels
from yolojax.media.video import AnyVideo
from yolojax.signals import uninterrupted

# Every browser plays VP9, and these settings keep it quick.
_VP9 = (
    "libvpx-vp9",
    "yuv420p",
    {
        "deadline": "realtime",
        "cpu-used": "8",
        "row-mt": "1",
        "crf": "32",
        "b": "0",
        "lag-in-frames": "0",
    },
)
_ENCODERS = {
    ".mp4": _VP9,
    ".webm": _VP9,
    ".mkv": _VP9,
    ".avi": ("mjpeg", "yuvj420p", {"qmax": "4"}),
}
_MOST_LAG = 0.2  # seconds
_OTHERWISE = "mpeg4", "yuv420p", {"qmax": "4"}


@contextlib.contextmanager
def video_writer(
    path: Path, like: AnyVideo, tag: bytes = b""
) -> Iterator[Callable[[Pixels, float], None]]:
    """Takes each frame with its time in seconds, so a live source's gaps keep their length.

    If the block fails or is interrupted, the frames so far are kept, and they play.
    """
    import av

    if path.exists() and os.path.isfile(like.name) and path.samefile(like.name):
        raise refusal(str(path), "the output would overwrite the video", "choose another name")
    codec, pixel_format, settings = _ENCODERS.get(path.suffix.lower(), _OTHERWISE)
    latest = -1
    with contextlib.ExitStack() as output:
        temporary = output.enter_context(replacing(path, VIDEO, ending=path.suffix.lower()))
        file = output.enter_context(temporary.open("xb"))
        try:
            container = av.open(file, "w")
        except ValueError:
            raise refusal(
                str(path), "this kind of video is unknown", "name an .mp4, .webm or .avi"
            ) from None
        rate = Fraction(like.rate).limit_denominator(1001)
        stream = cast(av.VideoStream, container.add_stream(codec, rate, settings))
        stream.pix_fmt, stream.thread_count = pixel_format, 0

        def write(pixels: Pixels, seconds: float) -> None:
            nonlocal latest
            if latest < 0:
                stream.height, stream.width = pixels.shape[:2]
            place = max(round(seconds * rate), latest + 1)
            if place / rate > seconds + _MOST_LAG:  # a live source is faster than the file's rate
                return
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            with uninterrupted():
                frame.pts, frame.time_base = place, 1 / rate
                container.mux(stream.encode(frame))  # which resizes it, if a stream has changed
                latest = place

        try:
            yield write
        finally:
            with uninterrupted():
                if latest >= 0:
                    container.mux(stream.encode())
                    container.close()
                    _mark(file, temporary.suffix, tag + MARK)
                    output.close()
        if latest < 0:
            raise refusal(str(path), "there is no frame to write")


def _mark(file: BinaryIO, ending: str, mark: bytes) -> None:
    """In the kind of padding that its readers skip."""
    padding = {".avi": b"JUNK" + len(mark).to_bytes(4, "little")}
    padding |= dict.fromkeys((".webm", ".mkv"), bytes([0xEC, 0x80 + len(mark)]))
    padding |= dict.fromkeys((".mp4", ".mov", ".m4v"), (8 + len(mark)).to_bytes(4) + b"free")
    file.seek(0, os.SEEK_END)
    file.write(padding[ending] + mark if ending in padding else b"")
    file.flush()
    os.fsync(file.fileno())
