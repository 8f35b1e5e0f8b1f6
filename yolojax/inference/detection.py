"""Detecting or classifying in images and video, and writing a validation list's results."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from yolojax.data.dataset import Dataset
from yolojax.data.images import ImageError, Pixels, read_image
from yolojax.data.video import Video
from yolojax.diagnostics import Diagnostic, Location
from yolojax.display.draw import USUAL_STYLE, Style, draw_classes, draw_detections
from yolojax.display.listener import Listener
from yolojax.formats import kinds
from yolojax.formats.outputs import write_text
from yolojax.inference import results
from yolojax.inference.predictor import Predictor
from yolojax.scoring.nms import Detections, selected


@dataclass
class Frame:
    name: str
    pixels: Pixels | None = None


@dataclass
class Detection:
    """A file that cannot be read whole is reported, counted in `unreadable`, and passed over."""

    predictor: Predictor
    names: list[str]
    exif: bool
    listener: Listener
    unreadable: list[str] = field(default_factory=list)
    skipped: list[int] = field(default_factory=list)  # classes
    style: Style = USUAL_STYLE

    def in_images(self, paths: Iterable[str]) -> Iterator[tuple[str, Pixels, Detections]]:
        return self._in_frames(map(Frame, paths))

    def in_video(self, video: Video) -> Iterator[tuple[str, Pixels, Detections]]:
        yield from self._in_frames(Frame(video.name, pixels) for pixels in video.frames())
        if found := video.shortfall():
            self.unreadable += [video.name] * (found.severity == "error")
            self.listener.warn(found)

    def _in_frames(self, frames: Iterable[Frame]) -> Iterator[tuple[str, Pixels, Detections]]:
        for frame, _, found, _ in self.predictor.predict(
            self.predictor.host_feed(self._load), frames
        ):
            assert frame.pixels is not None
            yield frame.name, frame.pixels, self._shown(found)

    def _shown(self, found: Detections) -> Detections:
        return results.shown(found, self.names, self.skipped)

    def lines(self, found: Detections, pixels: Pixels) -> Iterable[str]:
        return results.detection_lines(found, self.names, pixels.shape[:2], True)

    def record(self, number: int, name: str, found: Detections) -> dict[str, object]:
        return results.frame_record(number, name, found, self.names)

    def drawn(self, found: Detections, pixels: Pixels) -> Image.Image:
        return draw_detections(pixels, found, self.names, self.style)

    def _load(self, frame: Frame) -> Pixels | None:
        try:
            if frame.pixels is None:
                frame.pixels = read_image(frame.name, exif=self.exif)
        except ImageError as error:
            self.unreadable.append(frame.name)
            self.listener.warn(
                Diagnostic(Location(frame.name), f"the image {error}", "check the file")
            )
        return frame.pixels

    def _over(self, dataset: Dataset) -> Iterator[tuple[str, Pixels, Detections]]:
        indices = self.listener.track(range(len(dataset)), "Detecting")
        return self.in_images(dataset.images[index] for index in indices)

    def write_coco_results(self, dataset: Dataset, path: Path) -> None:
        with results.json_array(path, kinds.COCO_RESULTS) as add:
            for image, pixels, found in self._over(dataset):
                for record in results.coco_records(image, pixels.shape[:2], found, len(self.names)):
                    add(record)

    def write_voc_results(self, dataset: Dataset, folder: Path, prefix: str) -> None:
        lines: list[list[str]] = [[] for _ in self.names]
        for image, pixels, found in self._over(dataset):
            for label, line in results.voc_lines(image, pixels.shape[:2], found):
                lines[label].append(line)
        for name, rows in zip(results.voc_file_names(prefix, self.names), lines, strict=True):
            write_text(folder / name, "".join(rows), kinds.PLAIN)


@dataclass
class Classification(Detection):
    """Gives the `top` likeliest classes, as far as they score above `threshold`."""

    top: int = 1
    threshold: float = -math.inf

    def _shown(self, found: Detections) -> Detections:
        found = selected(found, ~np.isin(found.labels, self.skipped))
        return selected(found, (found.scores[: self.top] > self.threshold).nonzero()[0])

    def lines(self, found: Detections, pixels: Pixels) -> Iterable[str]:
        pairs = zip(found.labels, found.scores, strict=True)
        return (f"{self.names[label]}: {score:f}" for label, score in pairs)

    def record(self, number: int, name: str, found: Detections) -> dict[str, object]:
        return results.frame_record(number, name, found, self.names, with_boxes=False)

    def drawn(self, found: Detections, pixels: Pixels) -> Image.Image:
        return draw_classes(
            pixels, found.labels.tolist(), self.names, found.scores.tolist(), self.style
        )
