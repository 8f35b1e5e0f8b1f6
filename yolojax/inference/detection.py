"""Detecting in images and video, and writing a validation list's results."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from yolojax.data.dataset import Dataset
from yolojax.data.images import ImageError, Pixels, read_image
from yolojax.data.video import Video
from yolojax.diagnostics import Diagnostic, Location
from yolojax.display.listener import Listener
from yolojax.formats import kinds
from yolojax.formats.outputs import write_text
from yolojax.inference import results
from yolojax.inference.predictor import Predictor
from yolojax.scoring.nms import Detections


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
            yield frame.name, frame.pixels, results.shown(found, self.names, self.skipped)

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
