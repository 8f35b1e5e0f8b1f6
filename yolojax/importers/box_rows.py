"""KITTI and VisDrone: a text file for each image, with a row in pixels for each object."""

import re
from collections.abc import Sequence

from yolojax.diagnostics import Location, Problems, excerpt
from yolojax.formats.labels import label_lines
from yolojax.importers.annotations import (
    Annotation,
    NamedBox,
    all_pixels,
    class_name,
    ordered,
    pixels,
)

VISDRONE_NAMES = (
    "pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle",
    "bus", "motor",
)  # fmt: skip
_VISDRONE_OTHERS = 11
_KITTI_NUMBERS = (14, 15)  # the last may be a score


def read_kitti(path: str, problems: Problems) -> Annotation:
    annotation = Annotation(path, Location(path), "", None)
    for where, line in label_lines(path, "a KITTI label file"):
        first, *rest = line.split()
        words = next((n for n, field in enumerate(rest) if pixels(field) is not None), 0)
        name, values = class_name(" ".join([first, *rest[:words]])), all_pixels(rest[words:])
        if not name or len(values) not in _KITTI_NUMBERS:
            fix = "write the class and 14 numbers, with left top right bottom as the 4th to 7th"
            problems.error(where, f"{excerpt(line)} is not a KITTI row", fix, "kitti-row")
        elif name.lower() == "dontcare":
            region = ordered(values[3:7], where, problems)
            annotation.boxes.append(NamedBox(where, "", region, crowd=True))
        else:
            annotation.boxes.append(NamedBox(where, name, ordered(values[3:7], where, problems)))
    return annotation


def read_visdrone(path: str, problems: Problems, names: Sequence[str]) -> Annotation:
    """Categories count from 1. A box with a score of 0 is not to be scored."""
    annotation = Annotation(path, Location(path), "", None)
    for where, line in label_lines(path, "a VisDrone label file"):
        values = all_pixels(re.split(r"[,;\t]", line.rstrip(",;")))
        if len(values) != 8 or not values[5].is_integer():
            fix = "write left,top,width,height,score,category,truncation,occlusion"
            problems.error(where, f"{excerpt(line)} is not a VisDrone row", fix, "visdrone-row")
            continue
        left, top, width, height, score, category = values[:6]
        corners = left, top, left + width, top + height
        if 1 <= category <= len(names):
            annotation.boxes.append(NamedBox(where, names[int(category) - 1], corners, not score))
        elif category in (0, _VISDRONE_OTHERS):
            annotation.boxes.append(NamedBox(where, "", corners, crowd=True))
        else:
            problem = f"the category is {category:.0f}, and there are {len(names)} class names"
            problems.error(where, problem, "name them all with --names FILE", "visdrone-class")
    return annotation
