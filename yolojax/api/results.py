"""What `Model.detect` gives for one image, and what it takes as an image."""

import collections
import io
import json
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np
from PIL import Image, ImageOps

from yolojax.api.arguments import check_range
from yolojax.data.dataset import folder_entries
from yolojax.data.images import ImageError, Pixels, pixels_of, read_image
from yolojax.diagnostics import refusal
from yolojax.display.draw import Captions, Style, draw_classes, draw_detections
from yolojax.formats.class_names import chosen_classes
from yolojax.scoring import nms
from yolojax.spec.settings import Size

Source: TypeAlias = np.ndarray | Image.Image | str | os.PathLike[str]
Classes: TypeAlias = str | int | Iterable[str | int]

_LARGEST_SHOWN = 1024  # pixels; a notebook stores each picture
_MOST_HELD = 2**26  # pixels of the latest images, which are kept alive for `plot`


class _About(NamedTuple):
    path: str | None
    size: Size
    names: Sequence[str]
    classifies: bool


class Detections(nms.Detections):
    """The objects found in one image: a row for each box and class, best first.

    It unpacks into these three, so count its objects by `len(found.boxes)`. The other members
    belong to a result of `Model.detect`, and not to one that was rebuilt from its arrays.

    Attributes:
        boxes: Centre x, centre y, width and height, in fractions of the image.
        labels: The class numbers.
        scores: From 0 to 1.
    """

    @classmethod
    def _of(cls, found: Iterable[np.ndarray], **state: Any) -> "Detections":
        vars(result := cls(*found)).update(state)
        return result

    def _replace(self, /, **changes: Any) -> "Detections":
        return self._of(super()._replace(**changes), **vars(self))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "pixels"}

    def _about(self) -> _About:
        if not isinstance(about := vars(self).get("about"), _About):
            problem = "these were rebuilt from their arrays, and know neither image nor names"
            raise refusal("Detections", problem, "use the result of detect, or of its filter")
        return about

    @property
    def path(self) -> str | None:
        """The image's file, or None if it was not given as one."""
        return self._about().path

    @property
    def size(self) -> Size:
        """The image's height and width."""
        return self._about().size

    @property
    def xyxy(self) -> np.ndarray:
        """Each box's left, top, right and bottom in pixels, clipped to the image."""
        return nms.pixel_edges(self.boxes, self.size)

    @property
    def names(self) -> list[str]:
        """The name of each box's class."""
        return [self._about().names[label] for label in self.labels]

    def filter(self, classes: Classes | None = None, *, thresh: float = 0) -> "Detections":
        """Only the boxes of these classes, by name or number, that score at least `thresh`."""
        check_range(0, 1, thresh=thresh)
        kept = self.scores >= thresh
        if classes is not None:
            kept &= np.isin(self.labels, labels_of(classes, self._about().names))
        return self._of(nms.selected(self, kept), **vars(self))

    def to_json(self) -> str:
        """A list of objects, each with `name`, `class_id`, `confidence` and `xyxy`."""
        rows = zip(self.names, self.labels.tolist(), self.scores.tolist(), self.xyxy, strict=True)
        return json.dumps([
            {"name": name, "class_id": label, "confidence": round(score, 6),
             "xyxy": np.nan_to_num(corners).round(2).tolist()}
            for name, label, score, corners in rows
        ])  # fmt: skip

    def plot(
        self,
        image: Source | None = None,
        *,
        captions: Captions = "full",
        line_width: int | None = None,
    ) -> Image.Image:
        """The image with the boxes on it. `captions` may also be `"names"` or `"none"`.

        `image` is needed only if the one that was given is no longer in memory.
        """
        if captions not in ("full", "names", "none"):
            raise refusal("captions", f"{captions!r} is unknown", 'use "full", "names" or "none"')
        about = self._about()
        if (source := self._image() if image is None else image) is None:
            raise refusal("plot", "the image is no longer in memory", "pass it: plot(image)")
        pixels, style = pixels_from(source), Style(captions, line_width)
        if about.classifies:
            labels, scores = self.labels.tolist(), self.scores.tolist()
            return draw_classes(pixels, labels, about.names, scores, style)
        return draw_detections(pixels, self, about.names, style)

    def _image(self) -> Any:
        return vars(self).get("file") or vars(self).get("pixels", lambda: None)()

    def _repr_jpeg_(self) -> bytes | None:
        if self._image() is None:
            return None
        (picture := self.plot()).thumbnail((_LARGEST_SHOWN, _LARGEST_SHOWN))
        picture.save(encoded := io.BytesIO(), "JPEG", quality=90)
        return encoded.getvalue()


class _Latest:
    """Keeps the latest images alive. Results do not, or those of a video would fill the memory."""

    def __init__(self) -> None:
        self._held: collections.deque[tuple[object, int]] = collections.deque()
        self._pixels, self._lock = 0, threading.Lock()

    def hold(self, image: object, size: Size) -> Callable[[], object]:
        with self._lock:
            self._held.append((image, size[0] * size[1]))
            self._pixels += size[0] * size[1]
            while self._pixels > _MOST_HELD and len(self._held) > 1:
                self._pixels -= self._held.popleft()[1]
        return weakref.ref(image)


_LATEST = _Latest()


def labels_of(classes: Classes, names: Sequence[str]) -> list[int]:
    wanted = [classes] if isinstance(classes, str | int | np.integer) else list(classes)
    return list(chosen_classes(wanted, names, "classes"))


def result_of(
    found: nms.Detections, source: Source, size: Size, names: Sequence[str], classifies: bool
) -> Detections:
    about = _About(path := os.fspath(source) if _is_path(source) else None, size, names, classifies)
    if path:
        return Detections._of(found, about=about, file=os.path.abspath(path))
    image = source if isinstance(source, Image.Image) else np.asarray(source)
    return Detections._of(found, about=about, pixels=_LATEST.hold(image, size))


def _is_path(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def listed_sources(images: Source | Sequence[Source]) -> tuple[list[Any], bool]:
    """With each folder's images in its place; and whether one image alone was given."""
    sources: list[Any] = []
    is_several = isinstance(images, list | tuple | Iterator)
    given: Any = images if is_several else [images]
    for each in given:
        if not (_is_path(each) and os.path.isdir(each)):
            sources.append(each)
        elif inner := folder_entries(os.fspath(each)):
            sources += [entry.value for entry in inner]
        else:
            raise refusal(os.fspath(each), "there are no images in it", "name the images' folder")
    return sources, not is_several and sources[0] is images


def _upright(image: Image.Image) -> Pixels:
    try:
        return pixels_of(ImageOps.exif_transpose(image))
    except (OSError, ValueError, SyntaxError) as error:
        raise refusal(
            "images", f"a PIL image cannot be decoded: {error}", "check its file"
        ) from None


def pixels_from(source: Any) -> Pixels:
    if _is_path(source):
        try:
            return read_image(os.fspath(source))
        except ImageError as error:
            problem = f"this is not an image that can be read: it {error}"
            raise refusal(os.fspath(source), problem, "name a picture or a folder") from None
    pixels = _upright(source) if isinstance(source, Image.Image) else np.asarray(source)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((1,), (3,)) or not pixels.size:
        problem = f"{pixels.dtype} of shape {pixels.shape} is not an image"
        raise refusal("images", problem, "pass a path, a PIL image, or uint8 of height × width × 3")
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
