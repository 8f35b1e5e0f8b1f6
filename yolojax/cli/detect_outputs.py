"""What `detect` prints and writes for each image and video."""

import argparse
import collections
import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from yolojax.cli.console import Console
from yolojax.data.images import Pixels
from yolojax.data.video import Video
from yolojax.display.draw import write_picture
from yolojax.formats import kinds
from yolojax.formats.outputs import may_replace
from yolojax.inference import results
from yolojax.inference.detection import Detection
from yolojax.inference.labelling import Labeller
from yolojax.inference.video_writing import video_writer
from yolojax.scoring.nms import Detections, pixel_edges, selected

_LONGEST_STEM = 200  # bytes, which leaves room for numbers and an ending


class Writer:
    def __init__(
        self,
        args: argparse.Namespace,
        detection: Detection,
        record: Callable[[object], None],
        paths: list[str],
        console: Console,
    ) -> None:
        self.args, self.detection, self.record, self.console = args, detection, record, console
        self._folders = [args.out / "crops" / name for name in results.safe_names(detection.names)]
        self._taken = {os.path.realpath(path) for path in paths}
        self._numbers: dict[Path, Iterator[int]] = collections.defaultdict(
            lambda: itertools.count(1)
        )

    def images(self, paths: list[str], labeller: Labeller | None) -> None:
        for number, (path, pixels, seen) in enumerate(self.detection.in_images(paths), 1):
            found = self._above_threshold(seen)
            self.record(self.detection.record(number, path, found))
            self.console.say("\n".join([f"{path}:", *self.detection.lines(found, pixels)]))
            if not self.args.no_draw:
                output = self._output(self.args.out, Path(path).stem, ".jpg", kinds.PICTURE)
                write_picture(output, self.detection.drawn(found, pixels))
            self._save_crops(Path(path).stem, found, pixels)
            if labeller:
                labeller.save(path, seen)
        if paths and not self.args.no_draw:
            self.console.note(f"The pictures are in {self.args.out}")

    def video(self, path: str) -> None:
        source, stem, count = Video(path, self.args.frame_stride), Path(path).stem, 0
        place = self.args.out, stem, f".{self.args.video_format}"
        output = None if self.args.no_draw else self._output(*place, kinds.VIDEO)
        with video_writer(output, source) if output else contextlib.nullcontext() as write:
            for count, (_, pixels, seen) in enumerate(self.detection.in_video(source), 1):
                found, number = self._above_threshold(seen), (count - 1) * source.stride + 1
                self.record(self.detection.record(number, path, found))
                self._save_crops(f"{stem}_{number:06}", found, pixels)
                if write:
                    write(np.asarray(self.detection.drawn(found, pixels)))
        self.console.note(f"{path}: {count} frames" + (f", drawn in {output}" if output else ""))

    def _above_threshold(self, seen: Detections) -> Detections:
        """The labeller looks below it too."""
        return selected(seen, seen.scores > self.args.thresh)

    def _save_crops(self, stem: str, found: Detections, pixels: Pixels) -> None:
        if not self.args.save_crops:
            return
        edges = np.rint(pixel_edges(found.boxes, pixels.shape[:2])).astype(int)
        for row, (left, top, right, bottom) in enumerate(edges):
            if right > left and bottom > top:
                folder = self._folders[found.labels[row]]
                output = self._output(folder, f"{stem}_{row + 1}", ".jpg", kinds.PICTURE)
                write_picture(output, Image.fromarray(pixels[top:bottom, left:right]))

    def _output(self, folder: Path, stem: str, suffix: str, kind: kinds.Kind) -> Path:
        """A name that is neither an input's, nor another output's, nor that of a user's file."""
        folder.mkdir(parents=True, exist_ok=True)
        stem, kept = os.fsdecode(os.fsencode(stem)[:_LONGEST_STEM]), None
        while True:
            number = next(self._numbers[folder / (stem + suffix)])
            path = folder / f"{stem}{f'-{number}' * (number > 1)}{suffix}"
            if (real := os.path.realpath(path)) not in self._taken:
                if may_replace(path, kind):
                    break
                kept = kept or path
        if kept:
            self.console.note(f"{kept} is not our drawing and is kept, so {path} is written")
        self._taken.add(real)
        return path
