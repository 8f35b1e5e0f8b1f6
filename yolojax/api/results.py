"""What `Model.detect` gives for one image, and what it takes as an image."""

import io
import json
import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from PIL import Image

from yolojax.data.dataset import class_entries
from yolojax.data.images import ImageError, Pixels, pixels_of, read_image
from yolojax.diagnostics import refusal
from yolojax.display.draw import Captions, Style, draw_classes, draw_detections
from yolojax.formats.class_names import chosen_classes
from yolojax.scoring.nms import Detections, edges_of, selected
from yolojax.spec.settings import Size

Source: TypeAlias = np.ndarray | Image.Image | str | os.PathLike[str]
Classes: TypeAlias = str | int | Iterable[str | int]

_LARGEST_SHOWN = 1024  # pixels; a notebook stores each picture


class Result(Detections):
    """The `Detections` of one image, with all that is needed to read and to show them.

    It unpacks into `boxes`, `labels` and `scores`, so count its objects by `len(result.boxes)`.

    Attributes:
        path: The image's file, or None if it was not given as one.
        size: The image's height and width.
    """

    path: str | None = None
    size: Size = (1, 1)
    _source: Any = None
    _class_names: Sequence[str] = ()
    _classifies = False

    @classmethod
    def _of(cls, found: Iterable[np.ndarray], **about: Any) -> "Result":
        vars(result := cls(*found)).update(about)
        return result

    def _replace(self, /, **changes: Any) -> "Result":
        return self._of(super()._replace(**changes), **vars(self))

    @property
    def xyxy(self) -> np.ndarray:
        """Each box's left, top, right and bottom in pixels, clipped to the image."""
        return edges_of(self.boxes).clip(0, 1) * (self.size[::-1] * 2)

    @property
    def names(self) -> list[str]:
        """The name of each box's class."""
        return [self._class_names[label] for label in self.labels]

    def filter(self, classes: Classes | None = None, *, thresh: float = 0) -> "Result":
        """Only the boxes of these classes, by name or number, that score at least `thresh`."""
        kept = self.scores >= thresh
        if classes is not None:
            wanted = [classes] if isinstance(classes, str | int | np.integer) else list(classes)
            kept &= np.isin(self.labels, chosen_classes(wanted, self._class_names, "classes"))
        return self._of(selected(self, kept), **vars(self))

    def to_json(self) -> str:
        """A list of objects, each with `name`, `class_id`, `confidence` and `xyxy`."""
        rows = zip(self.names, self.labels.tolist(), self.scores.tolist(), self.xyxy, strict=True)
        return json.dumps([
            {"name": name, "class_id": label, "confidence": round(score, 6),
             "xyxy": np.nan_to_num(corners).round(2).tolist()}
            for name, label, score, corners in rows
        ])  # fmt: skip

    def plot(self, *, captions: Captions = "full", line_width: int | None = None) -> Image.Image:
        """The image with the boxes on it. `captions` may also be `"names"` or `"none"`."""
        if captions not in ("full", "names", "none"):
            raise refusal("captions", f"{captions!r} is unknown", 'use "full", "names" or "none"')
        pixels, style = pixels_from(self._source), Style(captions, line_width)
        if self._classifies:
            labels, scores = self.labels.tolist(), self.scores.tolist()
            return draw_classes(pixels, labels, self._class_names, scores, style)
        return draw_detections(pixels, self, self._class_names, style)

    def _repr_jpeg_(self) -> bytes:
        (picture := self.plot()).thumbnail((_LARGEST_SHOWN, _LARGEST_SHOWN))
        picture.save(encoded := io.BytesIO(), "JPEG", quality=90)
        return encoded.getvalue()


def result_of(
    found: Detections, source: Source, size: Size, names: Sequence[str], classifies: bool
) -> Result:
    """A file's pixels are not kept, so that a large folder takes little memory."""
    path = os.fspath(source) if _is_path(source) else None
    kept = os.path.abspath(path) if path else source
    return Result._of(
        found, path=path, size=size, _source=kept, _class_names=names, _classifies=classifies
    )


def _is_path(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def listed_sources(images: Source | Sequence[Source]) -> tuple[list[Any], bool]:
    """With each folder's images in its place; and whether one image alone was given."""
    sources: list[Any] = []
    given: Sequence[Any] = images if isinstance(images, list | tuple) else [images]
    for each in given:
        if not (_is_path(each) and os.path.isdir(each)):
            sources.append(each)
        elif inner := [entry.value for entry in class_entries(os.fspath(each))]:
            sources += inner
        else:
            raise refusal(os.fspath(each), "there are no images in it", "name the images' folder")
    return sources, given is not images and sources[0] is images


def pixels_from(source: Any) -> Pixels:
    if _is_path(source):
        try:
            return read_image(os.fspath(source))
        except ImageError as error:
            problem = f"this is not an image that can be read: it {error}"
            raise refusal(os.fspath(source), problem, "check the path and the file") from None
    pixels = pixels_of(source) if isinstance(source, Image.Image) else np.asarray(source)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((1,), (3,)) or not pixels.size:
        problem = f"{pixels.dtype} of shape {pixels.shape} is not an image"
        raise refusal("images", problem, "pass a path, a PIL image, or uint8 of height × width × 3")
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
