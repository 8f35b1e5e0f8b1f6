"""Detections as Darknet writes them: printed lines, JSON, label files, and VOC and COCO results."""

import collections
import contextlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from yolojax.formats import coco
from yolojax.formats.kinds import Kind
from yolojax.formats.outputs import atomic_write
from yolojax.scoring.nms import Detections, edges_of, selected
from yolojax.spec.settings import Size


def shown(found: Detections, names: Sequence[str], skipped: Sequence[int] = ()) -> Detections:
    """Without `skipped` classes, those named `dont_show...`, or boxes that overflowed."""
    visible = np.array([not name.startswith("dont_show") for name in names])
    visible[list(skipped)] = False
    kept = visible[found.labels] & np.isfinite(found.boxes).all(1)
    return selected(found, kept)


def detection_lines(
    found: Detections, names: Sequence[str], size: Size, extended: bool
) -> Iterator[str]:
    """From left to right."""
    sides = found.boxes[:, 2:].astype(float)
    places = np.hstack([found.boxes[:, :2] - sides / 2, sides]) * (size[::-1] * 2)
    for row in np.argsort(places[:, 0], kind="stable"):
        line = f"{names[found.labels[row]]}: {100 * found.scores[row]:.0f}%"
        where = "\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})"
        yield line + where.format(*places[row]) if extended else line


@contextlib.contextmanager
def json_array(path: Path, kind: Kind) -> Iterator[Callable[[object], None]]:
    """Writes items as they come, so that a long video needs no memory.

    If the block fails or is interrupted, the items so far are kept.
    """
    with contextlib.ExitStack() as output:
        file, separator = output.enter_context(atomic_write(path, kind)), b"\n"
        is_worth_keeping = False

        def add(item: object) -> None:
            nonlocal separator, is_worth_keeping
            line, separator = separator + json.dumps(item, allow_nan=False).encode(), b",\n"
            is_worth_keeping = True
            try:
                file.write(line)
            except OSError:  # it may have left half an item
                is_worth_keeping = False
                raise

        file.write(b"[")
        try:
            yield add
            is_worth_keeping = True
        finally:
            if is_worth_keeping:
                file.write(b"\n]\n")
                output.close()


def frame_record(
    number: int, filename: str, found: Detections, names: Sequence[str], with_boxes: bool = True
) -> dict[str, object]:
    def placed(box: list[float]) -> dict[str, object]:
        pairs = zip(("center_x", "center_y", "width", "height"), box, strict=True)
        return {"relative_coordinates": {key: round(value, 6) for key, value in pairs}}

    objects = [
        {
            "class_id": label,
            "name": names[label],
            **(placed(box) if with_boxes else {}),
            "confidence": round(score, 6),
        }
        for box, label, score in zip(*(part.tolist() for part in found), strict=True)
    ]
    return {"frame_id": number, "filename": filename, "objects": objects}


def label_text(found: Detections) -> str:
    """Each box once, with its best class, clipped to the image."""
    _, best = np.unique(found.boxes, axis=0, return_index=True)
    best.sort()
    rows = zip(found.labels[best], edges_of(found.boxes[best]).clip(0, 1), strict=True)
    return "".join(
        f"{label} {(left + right) / 2:.4f} {(top + bottom) / 2:.4f}"
        f" {right - left:.4f} {bottom - top:.4f}\n"
        for label, (left, top, right, bottom) in rows
        if min(right - left, bottom - top) >= 1e-4
    )


def voc_lines(image: str, size: Size, found: Detections) -> Iterator[tuple[int, str]]:
    """Each with its class. VOC counts pixels from 1."""
    edges = (edges_of(found.boxes) * (size[::-1] * 2) + 1).clip(1, size[::-1] * 2)
    for label, score, corners in zip(found.labels.tolist(), found.scores, edges, strict=True):
        yield label, f"{Path(image).stem} {score:f} {' '.join(f'{value:f}' for value in corners)}\n"


def safe_names(names: Sequence[str]) -> list[str]:
    """For files. A class's name cannot leave the folder, or share a file with another."""
    safe = [re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.+$', "_", name)[:60] for name in names]
    counts = collections.Counter(name.casefold() for name in safe)
    return [name + f"_{i}" * (counts[name.casefold()] > 1) for i, name in enumerate(safe)]


def voc_file_names(prefix: str, names: Sequence[str]) -> list[str]:
    return [f"{prefix}{name}.txt" for name in safe_names(names)]


def coco_records(
    image: str, size: Size, found: Detections, classes: int
) -> Iterator[dict[str, object]]:
    """The image's id is the number that starts its name, or else ends it, or else the name."""
    stem = Path(image).stem
    number = re.search(r"^[0-9]+|[0-9]+$", stem)
    edges = edges_of(found.boxes).clip(0, 1) * (size[::-1] * 2)
    for label, score, (left, top, right, bottom) in zip(
        found.labels.tolist(), found.scores.tolist(), edges.tolist(), strict=True
    ):
        yield {
            "image_id": int(number[0]) if number else stem,
            "category_id": coco.CATEGORY_IDS[label]
            if classes <= len(coco.CATEGORY_IDS)
            else label + 1,
            "bbox": [round(value, 3) for value in (left, top, right - left, bottom - top)],
            "score": round(score, 6),
        }
