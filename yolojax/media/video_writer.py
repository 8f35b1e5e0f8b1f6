"""Writing video. The encoders report no failure, so the frames in the file are counted."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from yolojax.diagnostics import refusal
from yolojax.formats.kinds import MARK, VIDEO
from yolojax.formats.outputs import notes, replacing
from yolojax.media import ffmpeg
from yolojax.media.images import Pixels
from yolojax.media.video import Video
from yolojax.signals import uninterrupted

# Browsers play VP9 and VP8, and OpenCV's wheels have no H.264 encoder. VP8 is far quicker to
# write, but an MP4 cannot hold it. An AVI plays in no browser anyway.
_CODECS = {".mp4": ("vp09", "mp4v"), ".webm": ("VP80",), ".avi": ("MJPG",)}
_SLOW_PIXELS = 320 * 240  # above this, OpenCV's VP9 takes longer than the detection


@contextlib.contextmanager
def video_writer(path: Path, like: Video, tag: bytes = b"") -> Iterator[Callable[[Pixels], None]]:
    """For frames of another video's size and rate.

    If the block fails or is interrupted, the frames so far are kept, and they play.
    """
    if path.exists() and like.is_file and path.samefile(like.name):
        raise refusal(str(path), "the output would overwrite the video", "choose another name")
    ending, frames = path.suffix.lower(), 0
    with contextlib.ExitStack() as output:
        temporary = output.enter_context(replacing(path, VIDEO, ending=ending))
        writer = _opened(temporary, like)
        if not writer:
            problem = "the video cannot be written"
            raise refusal(str(path), problem, "name an .mp4, .webm or .avi, and check the disk")

        def write(pixels: Pixels) -> None:
            nonlocal frames
            if pixels.shape[:2] != like.size:  # a stream may change its size
                pixels = np.asarray(cv2.resize(pixels, like.size[::-1]), np.uint8)
            writer.write(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
            frames += 1

        try:
            yield write
        finally:
            with uninterrupted():  # an encoder holds back dozens of frames
                writer.release()
                if frames:
                    _mark(temporary, tag + MARK)
                    if _count(temporary) < frames:
                        raise refusal(
                            str(path), "the video was not written whole", "check the disk"
                        )
                    output.close()
        if not frames:
            raise refusal(str(path), "there is no frame to write")


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """OpenCV prints that a WebM's codec is not supported, and then uses it."""
    usual, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        yield
    finally:
        os.dup2(usual, 2)
        os.close(usual)
        os.close(nowhere)


def _opened(path: Path, like: Video) -> cv2.VideoWriter | ffmpeg.Encoder | None:
    if path.suffix in (".mp4", ".webm") and os.access(path.parent, os.W_OK):
        program = ffmpeg.find()
        if program:
            return ffmpeg.Encoder(program, path.absolute(), like.rate, like.size)
        if path.suffix == ".mp4" and like.size[0] * like.size[1] > _SLOW_PIXELS:
            notes.warning(
                "An MP4 is slow to write without ffmpeg: install it, or write webm or avi"
            )
    for codec in _CODECS.get(path.suffix, ("mp4v",)):
        code, size = cv2.VideoWriter.fourcc(*codec), like.size[::-1]
        with _without_stderr():
            writer = cv2.VideoWriter(str(path.absolute()), code, like.rate, size)
        if writer.isOpened():
            return writer
    return None


def _mark(path: Path, mark: bytes) -> None:
    """In the kind of padding that its readers skip. On a full disk, this write raises the cause."""
    padding = {".avi": b"JUNK" + len(mark).to_bytes(4, "little")}
    padding |= dict.fromkeys((".webm", ".mkv"), bytes([0xEC, 0x80 + len(mark)]))
    padding |= dict.fromkeys((".mp4", ".mov", ".m4v"), (8 + len(mark)).to_bytes(4) + b"free")
    with path.open("ab") as file:
        file.write(padding[path.suffix] + mark if path.suffix in padding else b"")
        file.flush()
        os.fsync(file.fileno())


def _count(path: Path) -> int:
    """The frames that are in the file. They are not decoded."""
    capture, count = cv2.VideoCapture(str(path.absolute())), 0
    capture.set(cv2.CAP_PROP_FORMAT, -1)
    while capture.grab():
        count += 1
    capture.release()
    return count
