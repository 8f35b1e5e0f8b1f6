"""From an annotation's pixels to fractions of the image as training will see it.

Two things stand between them: the stated size may not be the image's, and the boxes may have been
drawn before or after its EXIF rotation.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from yolojax.formats.label_records import ANY_CLASS
from yolojax.formats.labels import LARGEST_FRACTION
from yolojax.importers.annotations import Annotation, Corners
from yolojax.importers.collection import Collection, Item
from yolojax.media.images import ODDITIES

Extent = tuple[float, float]  # width, height

_SLACK = 2  # pixels past the edge, which counting from 1 and rounding explain
# By EXIF orientation: after swapping the axes, whether x and y run backwards.
_FLIPS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
_UNDOING = {5: 5, 6: 8, 7: 7, 8: 6}


class Geometry(NamedTuple):
    """The image's size in training, and its EXIF orientation."""

    size: Extent
    orientation: int


def normalize_boxes(
    measured: Sequence[tuple[Item, Geometry]],
    collection: Collection,
    sizes_from: str | None,
    keep_difficult: bool,
) -> None:
    """Fill in the rows of each item that has an annotation."""
    annotated = [(item, item.annotation, frame) for item, frame in measured if item.annotation]
    # Where one image's boxes fit either size, the other images' boxes decide.
    lean = sum(_evidence(each, frame.size) for _, each, frame in annotated)
    for item, annotation, frame in annotated:
        turn = _turn(annotation, frame, collection)
        extent = frame.size[::-1] if turn else frame.size
        if annotation.in_fractions:
            extent = 1, 1
        if not turn and annotation.size not in (None, frame.size):
            extent = _choose_size(annotation, frame.size, lean, sizes_from, collection)
        for box in annotation.boxes:
            is_region = box.crowd and not box.name
            label = ANY_CLASS if is_region else collection.label_of(box.name, box.where)
            if label is None:
                continue
            row = (label, *_fractions(box.corners, extent, turn))
            if max(map(abs, row[1:])) > LARGEST_FRACTION:
                problem = f"the box lies far outside an image of {_show(extent)}"
                problem += ", since this format is in fractions" if annotation.in_fractions else ""
                collection.problems.error(box.where, problem, "correct or remove it", "far-outside")
            elif is_region or (box.crowd and not keep_difficult):
                item.record = replace(item.record, ignored=(*item.record.ignored, row))
            elif box.difficult and not keep_difficult:
                item.difficult.append(row)
            else:
                item.rows.append((box.where, row))
    hard = sum(
        {
            item.image: len(item.difficult) + len(item.record.ignored) for item, _ in measured
        }.values()
    )
    if hard:
        collection.notes.append(
            f"{hard} difficult boxes, crowds or regions to ignore count as neither object nor"
            " background; --keep-difficult uses those that have a class"
        )
    boxes = [box for _, each, _ in annotated if not each.in_fractions for box in each.boxes]
    swapped = [each for each in collection.problems.diagnostics if each.code == "reversed"]
    if (
        swapped
        and swapped[0].count >= max(3, len(boxes) / 4)
        and not collection.tolerance.box_format
    ):
        problem = "many boxes end before they begin, so xmax and ymax may be a width and a height"
        fix = "export them again, or pass --box-format corners if they are corners"
        collection.problems.error(swapped[0].where, problem, fix)
    if boxes and all(max(box.corners) <= LARGEST_FRACTION for box in boxes):
        problem = "the boxes seem to be in fractions of the image"
        collection.problems.error(boxes[0].where, problem, "export them in pixels")


def _fits(annotation: Annotation, extent: Extent) -> bool:
    width, height = extent
    return all(
        box.corners[2] <= width + _SLACK and box.corners[3] <= height + _SLACK
        for box in annotation.boxes
    )


def _evidence(annotation: Annotation, size: Extent) -> int:
    """1 if the boxes fit only the stated size, and −1 if they fit only the real one."""
    return _fits(annotation, annotation.size or size) - _fits(annotation, size)


def _turn(annotation: Annotation, frame: Geometry, collection: Collection) -> int:
    """The quarter turn from the image that was labelled to the one that is trained on, or 0."""
    if frame.orientation < 2:
        return 0
    sideways = frame.orientation in _FLIPS and frame.size[0] != frame.size[1]
    exif, evidence = collection.tolerance.exif, _evidence(annotation, frame.size)
    if sideways and annotation.size == frame.size[::-1] and evidence >= 0:
        drawn = "before" if exif else "after"
        problem = f"the boxes were drawn {drawn} the image's EXIF rotation, and are turned to match"
        collection.problems.warn(annotation.where, problem, "", "turned")
        return frame.orientation if exif else _UNDOING[frame.orientation]
    if exif and not (sideways and annotation.size == frame.size and _fits(annotation, frame.size)):
        collection.problems.warn(annotation.where, *ODDITIES["rotated"], "rotated")
    return 0


def _choose_size(
    annotation: Annotation, real: Extent, lean: int, sizes_from: str | None, collection: Collection
) -> Extent:
    """Either the image was resized after it was labelled, or the stated size is simply wrong."""
    stated = annotation.size or real
    same_shape = abs(stated[0] * real[1] / (stated[1] * real[0]) - 1) < 0.02
    resized = (_evidence(annotation, real) or lean or 2 * same_shape - 1) > 0
    if sizes_from:
        resized = sizes_from == "labels"
    elif annotation.boxes and not (same_shape or lean or _evidence(annotation, real)):
        problem = f"the stated size is {_show(stated)}, the image is {_show(real)}, and the boxes"
        fix = "pass --sizes-from labels if the image was resized since, or else --sizes-from images"
        collection.problems.error(annotation.where, f"{problem} suit both", fix, "size-unclear")
        return real
    problem = f"the stated size is {_show(stated)} and the image is {_show(real)}, so " + (
        "its boxes are scaled with it" if resized else "the stated size is ignored"
    )
    fix = f"if that is wrong, pass --sizes-from {'images' if resized else 'labels'}"
    collection.problems.warn(
        annotation.where, problem, "" if sizes_from else fix, f"size-{resized}"
    )
    return stated if resized else real


def _show(extent: Extent) -> str:
    return f"{extent[0]:g}x{extent[1]:g}"


def _fractions(corners: Corners, extent: Extent, turn: int) -> tuple[float, float, float, float]:
    (left, top, right, bottom), (width, height) = corners, extent
    x, y = (left + right) / 2 / width, (top + bottom) / 2 / height
    w, h = (right - left) / width, (bottom - top) / height
    if not turn:
        return x, y, w, h
    flip_x, flip_y = _FLIPS[turn]
    return 1 - y if flip_x else y, 1 - x if flip_y else x, h, w
