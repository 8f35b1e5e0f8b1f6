"""Cameras and streams, which do not wait: a thread reads on, and only the newest frame is used."""

import contextlib
import functools
import os
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

import cv2
import numpy as np

from yolojax.diagnostics import refusal
from yolojax.media.images import Pixels
from yolojax.media.video import USUAL_RATE, AnyVideo, Frame, Video

_SECONDS_OF_SILENCE, _SECONDS_PER_TRY, _SECONDS_PER_LOOK = 5.0, 0.5, 0.1
_STREAM_OPTIONS = {"rtsp_transport": "tcp", "analyzeduration": "500000"}
_ADDRESS = re.compile(r"[A-Za-z][\w+.-]+://")
# A login, any value of a query but a channel's short number, and a password within the path.
_SECRETS = re.compile(
    r"(://).*(?=@)|([?&][^=&]*=)(?![0-9]{1,2}(?:&|$))[^&]*|((?:pass\w*|pwd|token|key|secret)=)[^&]*",
    re.I | re.DOTALL,
)

# Its time in a recording, or None if it is live; and a way to get its pixels, if it is used.
_Arrival = tuple[float | None, Callable[[], Pixels]]


def is_live(source: str) -> bool:
    """A stream's address, or a camera's number or device."""
    is_number = bool(re.fullmatch("[0-9]{1,3}", source)) and not os.path.exists(source)
    return is_number or bool(_ADDRESS.match(source)) or source.startswith("/dev/video")


def without_secrets(source: str) -> str:
    return _SECRETS.sub(r"\1\2\3***", source) if _ADDRESS.match(source) else source


def open_video(source: str, stride: int, note: Callable[[str], None]) -> AnyVideo:
    return LiveVideo(source, stride, note) if is_live(source) else Video(source, stride)


class LiveVideo:
    """It connects when its first frame is asked for, and again whenever the source drops.

    A recording at an address is no live source: it gives every frame, once.
    """

    def __init__(self, source: str, stride: int, note: Callable[[str], None]) -> None:
        self.name = f"camera {source}" if source.isdecimal() else without_secrets(source)
        self.rate = USUAL_RATE
        self._source, self._stride, self._note = source, stride, note
        self._changed, self._stopped = threading.Condition(), threading.Event()
        self._newest: tuple[int, float, Callable[[], Pixels]] | None = None
        self._failure = ""

    def frames(self) -> Generator[Frame, None, None]:
        reader = threading.Thread(target=self._read, name="stream", daemon=True)
        reader.start()
        try:
            while reader.is_alive() or self._newest:
                with self._changed:
                    self._changed.wait_for(lambda: self._newest, _SECONDS_PER_LOOK)
                    newest, self._newest = self._newest, None
                    self._changed.notify()
                if newest:
                    yield Frame(*newest[:2], newest[2]())
        finally:
            self._stopped.set()
            reader.join(1)
        if self._failure:
            raise refusal(self.name, self._failure, "check the address, and that it plays")

    def shortfall(self) -> None:
        return None

    def _read(self) -> None:
        count, began, is_recording = 0, 0.0, False
        while not self._stopped.is_set():
            before, cause = count, ""
            try:
                for seconds, pixels in self._arrivals():
                    if self._stopped.is_set():
                        return
                    if count == before > 0:
                        self._note(f"{self.name} is back")
                    count, began = count + 1, began or time.monotonic()
                    is_recording = seconds is not None
                    if (count - 1) % self._stride == 0:
                        seconds = time.monotonic() - began if seconds is None else seconds
                        self._offer((count, seconds, pixels), waits=is_recording)
            except Exception as error:  # its text has the address, and so the password
                cause = f": {getattr(error, 'strerror', None) or type(error).__name__}"
            if not count or (is_recording and cause):
                self._failure = f"{'not every' if count else 'no'} frame can be read{cause}"
            if not count or is_recording:
                return
            if count > before:
                self._note(f"{self.name} has dropped, and is tried again until it is back")
            self._stopped.wait(_SECONDS_PER_TRY)

    def _offer(self, frame: tuple[int, float, Callable[[], Pixels]], *, waits: bool) -> None:
        with self._changed:
            while waits and self._newest and not self._stopped.is_set():
                self._changed.wait(_SECONDS_PER_LOOK)
            self._newest = frame
            self._changed.notify()

    def _arrivals(self) -> Iterator[_Arrival]:
        return _stream(self._source) if _ADDRESS.match(self._source) else _camera(self._source)


def _stream(address: str) -> Iterator[_Arrival]:
    """By PyAV, since OpenCV would print the address."""
    import av

    with av.open(address, options=_STREAM_OPTIONS, timeout=_SECONDS_OF_SILENCE) as container:
        is_recording = bool(container.duration)
        for packet in container.demux(video=0):
            with contextlib.suppress(
                av.InvalidDataError
            ):  # as when it is joined between key frames
                for frame in packet.decode():
                    if isinstance(frame, av.VideoFrame):
                        seconds = (frame.time or 0.0) if is_recording else None
                        yield seconds, functools.partial(_pixels_of, frame)


def _pixels_of(frame: Any) -> Pixels:
    return np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))


def _camera(source: str) -> Iterator[_Arrival]:
    capture = cv2.VideoCapture(int(source) if source.isdecimal() else source)
    try:
        while (read := capture.read())[0]:
            yield None, functools.partial(cv2.cvtColor, read[1], cv2.COLOR_BGR2RGB)
    finally:
        capture.release()
