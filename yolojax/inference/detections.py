"""What a model finds in one image."""

import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeGuard, get_args

import numpy as np
from PIL import Image, ImageOps

from yolojax.diagnostics import refusal
from yolojax.display.draw import Captions, Style
from yolojax.formats.classes import chosen_classes
from yolojax.media.images import ImageError, Pixels, pixels_of, read_image
from yolojax.metrics.nms import ScoredBoxes, pixel_edges, selected
from yolojax.spec.settings import Size
from yolojax.tasks import DETECTION
from yolojax.tasks.task import Task

ImageSource: TypeAlias = np.ndarray | Image.Image | str | os.PathLike[str]
Classes: TypeAlias = str | int | Iterable[str | int]
_LARGEST_SHOWN = 1024  # pixels; a notebook stores each picture


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image: a row for each box and class, best first.

    `len` counts the objects, so an empty result is false. Indexing by a number, a slice or a mask
    gives the chosen objects, as in `result[result.scores > 0.5]`.

    Attributes:
        boxes: Centre x, centre y, width and height, in fractions of the image.
        labels: The class numbers.
        scores: From 0 to 1.
        class_names: The name of each of the model's classes.
        size: The image's height and width.
        path: The image's or the video's file, or None if it was not given as one.
        frame: Its number in a video, from 1, or None.
        image: The pixels, or the file that `plot` reads them from.
        time: Of a frame, in seconds from the start.
        ids: Under tracking, each object's number, which it keeps from frame to frame.
        counts: Under counting, the crossings so far, by line (from 1), class name and direction.
    """

    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    class_names: Sequence[str] = field(repr=False)
    size: Size
    path: str | None = None
    frame: int | None = None
    image: ImageSource | None = field(default=None, repr=False)
    time: float | None = None
    ids: np.ndarray | None = None
    counts: Mapping[tuple[int, str, str], int] = field(default_factory=dict, repr=False)
    _task: Task = field(default=DETECTION, repr=False)
    _exif: bool = field(default=True, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        ids = None if self.ids is None else self.ids[rows]
        return replace(self, ids=ids, **selected(self.rows, rows)._asdict())

    @property
    def rows(self) -> ScoredBoxes:
        """`boxes`, `labels` and `scores`, as a tuple."""
        return ScoredBoxes(self.boxes, self.labels, self.scores)

    @property
    def xyxy(self) -> np.ndarray:
        """Each box's left, top, right and bottom in pixels, clipped to the image."""
        return pixel_edges(self.boxes, self.size)

    @property
    def names(self) -> list[str]:
        """The name of each box's class."""
        return [self.class_names[label] for label in self.labels]

    def filter(self, classes: Classes | None = None, *, thresh: float = 0) -> "Detections":
        """Only the boxes of these classes, by name or number, that score at least `thresh`."""
        if not 0 <= thresh <= 1:
            raise refusal("thresh", f"{thresh} is out of range", "use 0 to 1")
        kept = self.scores >= thresh
        if classes is not None:
            kept &= np.isin(self.labels, labels_of(classes, self.class_names, "classes"))
        return self[kept]

    def to_json(self) -> str:
        """A list of objects, each with `name`, `class_id`, `confidence` and `xyxy`."""
        rows = zip(self.names, self.labels.tolist(), self.scores.tolist(), self.xyxy, strict=True)
        objects = [
            {"name": name, "class_id": label, "confidence": round(score, 6),
             "xyxy": np.nan_to_num(corners).round(2).tolist()}
            for name, label, score, corners in rows
        ]  # fmt: skip
        return json.dumps(_with_ids(objects, self.ids))

    def to_supervision(self) -> Any:
        """As the `Detections` of Roboflow's supervision, which must be installed."""
        import supervision

        return supervision.Detections(
            xyxy=self.xyxy.astype(np.float32).reshape(-1, 4),
            confidence=self.scores,
            class_id=self.labels.astype(int),
            tracker_id=self.ids,
            data={"class_name": np.array(self.names, str)},
        )

    def plot(
        self,
        image: ImageSource | None = None,
        *,
        captions: Captions = "full",
        line_width: int | None = None,
    ) -> Image.Image:
        """The boxes, on their own image or on another. `captions` may be "names" or "none"."""
        if captions not in get_args(Captions):
            raise refusal("captions", f"{captions!r} is unknown", 'use "full", "names" or "none"')
        pixels = pixels_from(self.image if image is None else image, self._exif)
        style = Style(captions, line_width, () if self.ids is None else self.ids.tolist())
        return self._task.draw(pixels, self.rows, self.class_names, style)

    def _repr_jpeg_(self) -> bytes:
        picture, encoded = self.plot(), io.BytesIO()
        picture.thumbnail((_LARGEST_SHOWN, _LARGEST_SHOWN))
        picture.save(encoded, "JPEG", quality=90)
        return encoded.getvalue()


def darknet_lines(found: Detections, extended: bool = True) -> Iterator[str]:
    return found._task.lines(found.rows, found.class_names, found.size, extended)


def darknet_record(found: Detections, number: int) -> dict[str, object]:
    """An entry of Darknet's JSON, for the image or frame of this number."""
    objects = [
        {"class_id": label, "name": found.class_names[label], **found._task.placement(box),
         "confidence": round(score, 6)}
        for box, label, score in zip(*(part.tolist() for part in found.rows), strict=True)
    ]  # fmt: skip
    return {"frame_id": number, "filename": found.path, "objects": _with_ids(objects, found.ids)}


def _with_ids(objects: list[dict[str, Any]], ids: np.ndarray | None) -> list[dict[str, Any]]:
    if ids is None:
        return objects
    return [each | {"track_id": own} for each, own in zip(objects, ids.tolist(), strict=True)]


def labels_of(classes: Classes, names: Sequence[str], flag: str) -> list[int]:
    """A string that is no name may hold several, with commas between them."""
    words: list[str | int] = []
    for each in [classes] if isinstance(classes, str | int | np.integer) else classes:
        words += each.split(",") if isinstance(each, str) and each not in names else [each]
    return list(chosen_classes(words, names, flag))


def is_path(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def _upright(image: Image.Image) -> Pixels:
    try:
        return pixels_of(ImageOps.exif_transpose(image))
    except (OSError, ValueError, SyntaxError) as error:
        raise refusal(
            "images", f"a PIL image cannot be decoded: {error}", "check its file"
        ) from None


def pixels_from(source: Any, exif: bool = True) -> Pixels:
    if is_path(source):
        try:
            return read_image(os.fspath(source), exif=exif)
        except ImageError as error:
            raise refusal(os.fspath(source), f"the image {error}", "check the file") from None
    pixels = _upright(source) if isinstance(source, Image.Image) else np.asarray(source)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((1,), (3,)) or not pixels.size:
        problem = f"{pixels.dtype} of shape {pixels.shape} is not an image"
        raise refusal("images", problem, "pass a path, a PIL image, or uint8 of height × width × 3")
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
