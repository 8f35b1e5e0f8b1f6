"""The files that detection writes: pictures, crops, JSON, labels, and VOC and COCO results."""

import collections
import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from yolojax.formats import coco, kinds
from yolojax.formats.kinds import Kind
from yolojax.formats.outputs import atomic_write, write_text
from yolojax.inference.detections import Detections
from yolojax.metrics.nms import ScoredBoxes, edges_of
from yolojax.spec.settings import Size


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


def label_text(found: ScoredBoxes) -> str:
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


def voc_lines(image: str, size: Size, found: ScoredBoxes) -> Iterator[tuple[int, str]]:
    """Each with its class. VOC counts pixels from 1."""
    edges = (edges_of(found.boxes) * (size[::-1] * 2) + 1).clip(1, size[::-1] * 2)
    for label, score, corners in zip(found.labels.tolist(), found.scores, edges, strict=True):
        yield label, f"{Path(image).stem} {score:f} {' '.join(f'{value:f}' for value in corners)}\n"


def safe_names(names: Sequence[str]) -> list[str]:
    """For files. A class's name cannot leave the folder, or share a file with another."""
    safe = [re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.+$', "_", name)[:60] for name in names]
    counts = collections.Counter(name.casefold() for name in safe)
    return [name + (f"_{i}" if counts[name.casefold()] > 1 else "") for i, name in enumerate(safe)]


def coco_records(
    image: str, size: Size, found: ScoredBoxes, classes: int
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


def write_coco_results(path: Path, results: Iterable[Detections]) -> None:
    with json_array(path, kinds.COCO_RESULTS) as add:
        for each in results:
            for record in coco_records(str(each.path), each.size, each.rows, len(each.class_names)):
                add(record)


def write_voc_results(
    folder: Path, prefix: str, names: Sequence[str], results: Iterable[Detections]
) -> None:
    lines: list[list[str]] = [[] for _ in names]
    for each in results:
        for label, line in voc_lines(str(each.path), each.size, each.rows):
            lines[label].append(line)
    for name, rows in zip(safe_names(names), lines, strict=True):
        write_text(folder / f"{prefix}{name}.txt", "".join(rows), kinds.PLAIN)
