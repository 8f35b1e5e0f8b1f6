"""Encoding VP9 with the user's ffmpeg, which can be told to hurry. OpenCV's own copy cannot."""

import contextlib
import functools
import shutil
import subprocess
from pathlib import Path

import numpy as np

from yolojax.spec.settings import Size

_CODEC = "libvpx-vp9"
_QUICK = "-deadline realtime -cpu-used 8 -row-mt 1 -crf 32 -b:v 0 -pix_fmt yuv420p"


def find() -> str | None:
    """The ffmpeg on the PATH, if it has the encoder."""
    program = shutil.which("ffmpeg")
    return program if program and _has_the_codec(program) else None


@functools.cache
def _has_the_codec(program: str) -> bool:
    try:
        command = [program, "-nostdin", "-encoders"]
        return _CODEC.encode() in subprocess.run(command, capture_output=True, timeout=20).stdout
    except (OSError, subprocess.SubprocessError):
        return False


class Encoder:
    """Like OpenCV's writer, it takes BGR frames and reports no failure."""

    def __init__(self, program: str, path: Path, rate: float, size: Size) -> None:
        source = f"-f rawvideo -pix_fmt bgr24 -s {size[1]}x{size[0]} -r {rate} -i pipe:"
        self._process = subprocess.Popen(
            [program, *f"-n {source} -c:v {_CODEC} {_QUICK}".split(), f"file:{path}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # so that it outlives a Ctrl-C, and finishes the file
        )

    def write(self, frame: np.ndarray, /) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.write(frame.tobytes())

    def release(self) -> None:
        with contextlib.suppress(OSError):
            self._process.communicate()
        self._process.wait()
