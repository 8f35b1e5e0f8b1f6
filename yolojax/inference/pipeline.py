"""From images and videos to their `Detections`."""

import contextlib
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from yolojax.diagnostics import InputError
from yolojax.display.listener import Listener
from yolojax.inference.detections import Detections, ImageSource, is_path, pixels_from
from yolojax.inference.predictor import Predictor
from yolojax.media.images import Pixels
from yolojax.media.video import AnyVideo
from yolojax.metrics.nms import selected
from yolojax.tasks import task_of


@dataclass
class _Frame:
    source: ImageSource
    path: str | None
    number: int | None = None
    seconds: float | None = None
    pixels: Pixels | None = None


@dataclass(frozen=True)
class Pipeline:
    """A file that cannot be read whole is an `InputError`, unless there is a list of the
    `unreadable`. Then it is reported, added there, and passed over."""

    predictor: Predictor
    names: list[str]
    listener: Listener
    exif: bool = True
    wanted: Sequence[int] | None = None  # classes
    top: int | None = None
    unreadable: list[str] | None = None

    def in_images(self, images: Iterable[ImageSource]) -> Iterator[Detections]:
        return self._run(_Frame(x, os.fspath(x) if is_path(x) else None) for x in images)

    def in_video(self, video: AnyVideo) -> Generator[Detections, None, None]:
        with contextlib.closing(video.frames()) as frames:
            yield from self._run(_Frame(x.pixels, video.name, x.number, x.seconds) for x in frames)
        shortfall = video.shortfall()
        if shortfall and shortfall.severity == "error":
            self.pass_over(InputError([shortfall]))
        elif shortfall:
            self.listener.warn(shortfall)

    def pass_over(self, error: InputError) -> None:
        if self.unreadable is None:
            raise error
        self.unreadable.append(error.diagnostics[-1].where.file)
        self.listener.warn(error.diagnostics[-1])

    def _run(self, frames: Iterable[_Frame]) -> Iterator[Detections]:
        task, feed = task_of(self.predictor.network), self.predictor.host_feed(self._load)
        for frame, size, found, _ in self.predictor.predict(feed, frames):
            kept = found.scores > self.predictor.threshold
            if self.wanted is not None:
                kept &= np.isin(found.labels, self.wanted)
            found = task.shown(selected(found, kept), self.names, self.top)
            about = self.names, size, frame.path, frame.number, frame.pixels
            yield Detections(
                found.boxes,
                found.labels,
                found.scores,
                *about,
                frame.seconds,
                _task=task,
                _exif=self.exif,
            )

    def _load(self, frame: _Frame) -> Pixels | None:
        try:
            frame.pixels = pixels_from(frame.source, self.exif)
        except InputError as error:
            self.pass_over(error)
        return frame.pixels
