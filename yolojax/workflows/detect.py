"""Detecting or classifying in images and videos, and writing what is asked for."""

import contextlib
import os
import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from yolojax.dataset.dataset import folder_entries, is_clutter, list_entries
from yolojax.dataset.paths import Locator
from yolojax.diagnostics import InputError, Location, Problems, refusal
from yolojax.display.draw import Captions, draw_totals
from yolojax.display.listener import Listener
from yolojax.formats import kinds
from yolojax.inference.detections import (
    Classes,
    Detections,
    ImageSource,
    darknet_record,
    is_path,
    labels_of,
    pixels_from,
)
from yolojax.inference.drawings import Drawings
from yolojax.inference.labelling import FAINTEST, Labeller
from yolojax.inference.loading import LoadedModel, load_model
from yolojax.inference.pipeline import Pipeline
from yolojax.inference.result_files import json_array
from yolojax.media.images import ImageError, image_size
from yolojax.media.live import is_live, open_video, without_secrets
from yolojax.media.video import holds_video
from yolojax.media.video_writer import video_writer
from yolojax.project.model import read_inputs
from yolojax.project.resolving import resolve_model
from yolojax.project.sources import Reading, Sources
from yolojax.project.updating import finish_update
from yolojax.runtime.compute import Compute
from yolojax.runtime.startup import starter
from yolojax.spec.network import Network
from yolojax.tracking import tracker
from yolojax.tracking.counting import Line
from yolojax.tracking.following import Follower
from yolojax.workflows.arguments import check_outputs, warn_of_devices


@dataclass(frozen=True, kw_only=True)
class DetectOptions:
    """docs/commands.md explains each. Nothing is drawn without a folder `out`."""

    thresh: float | None = None
    nms: float | None = None
    top: int | None = None
    classes: Classes | None = None
    frame_stride: int = 1
    ignore_exif: bool = False
    out: str | None = None
    no_draw: bool = False
    captions: Captions = "full"
    line_width: int | None = None
    video_format: str = "mp4"
    save_crops: bool = False
    json: str | None = None
    save_labels: bool = False
    overwrite_labels: bool = False
    track: bool = False
    tracks: str | None = None
    line: Sequence[str | Sequence[float]] = ()
    counts: str | None = None

    @property
    def follows(self) -> bool:
        return bool(self.track or self.tracks or self.line or self.counts)


def load_detector(
    sources: Sources, compute: Compute, listener: Listener
) -> tuple[LoadedModel, bool]:
    """With whether its run read images by their EXIF data. Unnamed files are the latest run's."""
    named, sources = sources, resolve_model(sources, listener, wants_images=False)
    warn_of_devices(sources, compute, listener)
    if sources.cfg and (named.cfg, named.weights) != (sources.cfg, sources.weights):
        listener.note(f"Detecting with {sources.weights} and {sources.cfg}")
    reading = Reading(listener)
    _, files = read_inputs(sources, reading, runs_exports=True)
    return load_model(files, reading, starter(compute, listener)), sources.tolerance.exif


def detect(
    model: LoadedModel,
    network: Network,
    inputs: Sequence[ImageSource],
    options: DetectOptions,
    listener: Listener,
    unreadable: list[str] | None = None,
) -> Generator[Detections, None, None]:
    """The images' results, and then those of each video's frames, as they are asked for.

    The arguments are checked at once. `network` is the model's, perhaps with another tile.
    """
    reading, names, exif = Reading(listener), model.files.names, not options.ignore_exif
    problems, thresh = (
        reading.problems,
        model.default_thresh if options.thresh is None else options.thresh,
    )
    found = [each for source in inputs for each in _expand(source, problems)]
    videos = [os.fspath(each) for each in found if is_path(each) and is_video(each)]
    images = [each for each in found if not is_video(each)]
    labels = options.save_labels or options.overwrite_labels
    box_options = {
        "--save-labels": labels,
        "--save-crops": options.save_crops,
        "--track": options.follows,
    }
    model.files.task.check_box_options(box_options, problems)
    wanted = None
    with problems.collecting():
        wanted = None if options.classes is None else labels_of(options.classes, names, "--classes")
        check_outputs(json=(options.json, kinds.DETECTIONS))
    labeller = None
    if labels:
        sought = {*(range(len(names)) if wanted is None else wanted)} - model.files.unlearned
        labeller = Labeller(names, sought, thresh, options.overwrite_labels, listener)
        _check_labelling(labeller, images, videos, problems)
    with problems.collecting():
        _check_tracking(options, images, videos)
    writes = options.save_crops or not options.no_draw
    if options.save_crops and not options.out:
        problems.error(Location("save_crops"), "the crops need a folder", "pass out")
    elif writes and options.out and os.path.isfile(options.out):
        problems.error(Location(options.out), "this is a file", "give --out a folder")
    reading.conclude()
    batched = len(images) > 1 or bool(videos) or any(_is_tiled(x, network, exif) for x in images)
    batched &= not any(map(is_live, videos))  # a batch would wait for frames that are yet to come
    share = FAINTEST if labeller else tracker.FAINTEST if options.follows else 1
    predictor = model.predictor(network, thresh * share, options.nms, batched)
    pipeline = Pipeline(predictor, names, listener, exif, wanted, options.top, unreadable)
    paths = [os.fspath(each) for each in found if is_path(each)]
    writer = Drawings(Path(options.out or ""), names, paths, listener)
    return _Job(pipeline, options, thresh, writer, labeller).results(images, videos)


def is_video(source: object) -> bool:
    return is_path(source) and (is_live(os.fspath(source)) or holds_video(os.fspath(source)))


def is_collection(source: object) -> bool:
    """A folder or a list of images."""
    return is_path(source) and (os.path.isdir(source) or os.fspath(source).lower().endswith(".txt"))


@dataclass(frozen=True)
class _Job:
    pipeline: Pipeline
    options: DetectOptions
    thresh: float  # a labeller looks below it too
    writer: Drawings
    labeller: Labeller | None

    def results(
        self, images: list[ImageSource], videos: list[str]
    ) -> Generator[Detections, None, None]:
        with contextlib.ExitStack() as held:
            json = self.options.json
            add = held.enter_context(json_array(Path(json), kinds.DETECTIONS)) if json else None
            for part in (self._images(images), *map(self._video, videos)):
                for number, found in enumerate(held.enter_context(contextlib.closing(part)), 1):
                    if add:
                        add(darknet_record(found, found.frame or number))
                    yield found
        if self.options.save_crops:
            self.pipeline.listener.note(f"The crops are in {self.writer.folder / 'crops'}")

    @property
    def _draws(self) -> bool:
        return bool(self.options.out) and not self.options.no_draw

    def _drawn(self, found: Detections) -> Image.Image:
        return found.plot(captions=self.options.captions, line_width=self.options.line_width)

    def _images(self, images: list[ImageSource]) -> Generator[Detections, None, None]:
        with contextlib.closing(self.labeller) if self.labeller else contextlib.nullcontext():
            for seen in self.pipeline.in_images(images):
                found = seen[seen.scores > self.thresh]
                if self._draws:
                    self.writer.picture(found.path, self._drawn(found))
                if self.options.save_crops:
                    self.writer.crops(found.path, found)
                if self.labeller:
                    self.labeller.save(str(seen.path), seen.rows)
                # A folder's results would otherwise hold all of its pixels.
                yield replace(found, image=os.path.abspath(found.path)) if found.path else found
        if images and self._draws:
            self.pipeline.listener.note(f"The pictures are in {self.options.out}")

    def _video(self, source: str) -> Generator[Detections, None, None]:
        options, listener, count = self.options, self.pipeline.listener, 0
        lines = list(map(Line.of, options.line))
        follower = Follower(self.thresh, lines, options.tracks, options.counts)
        try:
            video = open_video(source, options.frame_stride, listener.note)
            name = re.sub(r"\W+", "-", video.name).strip("-") if is_live(source) else source
            output = self.writer.video_path(name, options.video_format) if self._draws else None
            with contextlib.ExitStack() as held:
                write = output and held.enter_context(
                    video_writer(output, video, self.writer.tag(name))
                )
                for seen in held.enter_context(contextlib.closing(self.pipeline.in_video(video))):
                    found = (
                        follower.follow(seen)
                        if options.follows
                        else seen[seen.scores > self.thresh]
                    )
                    if options.save_crops:
                        self.writer.crops(name, found)
                    if write:
                        picture = self._drawn(found)
                        if lines:
                            draw_totals(picture, lines, follower.counter.summary())
                        write(np.asarray(picture), found.time or 0)
                    count += 1
                    yield found
        except InputError as error:
            self.pipeline.pass_over(error)
        else:
            listener.note(
                f"{video.name}: {count} frames" + (f", drawn in {output}" if output else "")
            )
        finally:
            if lines and follower.has_begun:
                listener.say("\n".join(follower.counter.summary()))


def _check_labelling(
    labeller: Labeller, images: list[ImageSource], videos: list[str], problems: Problems
) -> None:
    paths = [os.fspath(each) for each in images if is_path(each)]
    if len(paths) < len(images):
        problems.error(Location("save_labels"), "an array has no label file", "pass the files")
    labeller.check(paths, problems)
    if videos:
        problems.warn(
            Location(without_secrets(videos[0])), "a video gets no label files", "use --json"
        )


def _check_tracking(options: DetectOptions, images: list[ImageSource], videos: list[str]) -> None:
    if options.follows and images:
        problem = "only a video or a camera can be tracked"
        raise refusal("--line" if options.line else "--track", problem, "leave out the images")
    if len(videos) > 1 and (options.tracks or options.counts):
        raise refusal("--tracks and --counts", "each file holds one video", "name one at a time")
    if options.counts and not options.line:
        raise refusal("--counts", "there is no line to count at", "add --line X1,Y1,X2,Y2")
    for line in options.line:
        Line.of(line)
    check_outputs(tracks=(options.tracks, kinds.TRACKS), counts=(options.counts, kinds.COUNTS))


def _is_tiled(image: ImageSource, network: Network, exif: bool) -> bool:
    with contextlib.suppress(ImageError):  # reading it reports that
        if network.tiling.size:
            size = (
                image_size(os.fspath(image), exif) if is_path(image) else pixels_from(image).shape
            )
            return network.resolution.window((size[0], size[1])) != size[:2]
    return False


def _expand(source: ImageSource, problems: Problems) -> Iterator[ImageSource]:
    """A folder or a list gives its images."""
    name = os.fspath(source) if is_path(source) else None
    if name and is_live(name):
        yield name
    elif name is not None and not os.path.exists(name):
        problems.error(Location(name), "there is no such file or folder", "check the path")
    elif name and is_collection(name):
        with problems.collecting():
            finish_update(Path(name).parent)
            listed = folder_entries(name) if os.path.isdir(name) else list_entries(name)
            entries = [each for each in listed if not is_clutter(each, problems)]
            _warn_of_videos(name, problems)
            if not entries:
                raise refusal(name, "there are no images in it", "name the images' own folder")
            locator = Locator([name], problems)
            yield from (locator.find(entry) or entry.value for entry in entries)
    else:
        yield source


def _warn_of_videos(folder: str, problems: Problems) -> None:
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        if name.lower().endswith(kinds.VIDEO_ENDINGS) and not name.startswith("."):
            where = Location(os.path.join(folder, name))
            problems.warn(where, "a folder's videos are skipped", "name them too", "folder-video")
