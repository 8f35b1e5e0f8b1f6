"""Reading JSON labels, and two simple formats of them: Apple's CreateML and LabelMe."""

import json
import math
from collections.abc import Iterator
from typing import Any

from yolojax.diagnostics import Location, Problems, refusal
from yolojax.formats.text import MIB, read_document
from yolojax.importers.annotations import (
    Annotation,
    Corners,
    NamedBox,
    all_pixels,
    around_outline,
    centred,
    class_name,
    enclosing,
    is_set,
    skip_shape,
    stated_size,
)

LARGEST_JSON = 2048 * MIB
# An empty list takes 3 bytes to write and 70 to hold. A polygon's point takes about 8 to write.
_FREE_BRACKETS, _CHARACTERS_PER_BRACKET = 500_000, 7

Record = dict[str, Any]


def read_json(path: str, what: str, problems: Problems) -> Any:
    text = read_document(path, what, LARGEST_JSON)
    most = _FREE_BRACKETS + len(text) // _CHARACTERS_PER_BRACKET
    if text.count("[") + text.count("{") > most:
        problem = f"over {most:,} lists and objects, the limit for JSON of this length"
        raise refusal(path, problem, "check that it is the right file")
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        problem = f"the JSON is damaged at column {error.colno}: {error.msg}"
        raise refusal(Location(path, error.lineno), problem, "export it again") from None
    except (RecursionError, ValueError):
        problem = "the JSON is nested too deeply, or has an endless number, beyond Python's limit"
        raise refusal(path, problem, "check that it is the right file") from None


def records(name: str, entries: list[Any]) -> Iterator[tuple[Location, Record]]:
    """Such a file is often a single line, so a place in it is an index after `name`."""
    for index, record in enumerate(entries):
        where = Location(f"{name}[{index}]")
        if not isinstance(record, dict):
            raise refusal(where, "the entry is not an object", "remove it")
        yield where, record


def first_text(record: Record, *keys: str) -> str:
    """The first of these values that is text and not empty, or else ""."""
    return next((text for text in map(record.get, keys) if text and isinstance(text, str)), "")


_KEYS = "x", "y", "width", "height"


def read_createml(path: str, problems: Problems) -> tuple[list[str], list[Annotation]]:
    """It gives the classes no order."""
    document = read_json(path, "CreateML JSON", problems)
    if not isinstance(document, list):
        problem = "this is not CreateML JSON, since it is not a list of images"
        raise refusal(path, problem, "export it again")
    return [], [_image(path, *each, problems) for each in records(f"{path}:", document)]


def _image(path: str, where: Location, record: Record, problems: Problems) -> Annotation:
    file_name = first_text(record, "image", "imagefilename", "imageFilename", "imageURL")
    entries = record.get("annotations", record.get("annotation"))
    if not (file_name and isinstance(entries, list)):
        raise refusal(where, "the entry needs an image and a list of annotations", "add them")
    annotation = Annotation(path, where, file_name, None)
    for place, entry in records(f"{where}.annotations", entries):
        box, name = entry.get("coordinates"), class_name(entry.get("label"))
        values = all_pixels([box.get(key) for key in _KEYS]) if isinstance(box, dict) else []
        if name and values:
            annotation.boxes.append(NamedBox(place, name, centred(*values)))
        else:
            problem = f"the annotation needs a label, and coordinates with {', '.join(_KEYS)}"
            problems.error(place, problem, "export it again", "createml-box")
    return annotation


_OUTLINES = "polygon", "rotation", "oriented_rectangle", "quadrilateral"
_KINDS = "rectangle", "mask", "circle", *_OUTLINES
_NOT_CLASSES = "__ignore__", "_background_"


def read_labelme(path: str, problems: Problems) -> Annotation | None:
    """None if the file is some other JSON. Outlines of one label and `group_id` are one object."""
    document = read_json(path, "LabelMe JSON", problems)
    if not (isinstance(document, dict) and isinstance(document.get("shapes"), list)):
        problem = "this is not LabelMe JSON, since it has no list of shapes, and is skipped"
        problems.warn(Location(path), problem, "", "other-json")
        return None
    objects: dict[object, NamedBox] = {}
    for where, shape in records(f"{path}:shapes", document["shapes"]):
        kind, name = (
            class_name(shape.get("shape_type")) or "polygon",
            class_name(shape.get("label")),
        )
        if kind not in _KINDS or name in _NOT_CLASSES:
            skip_shape(name if kind in _KINDS else kind, where, problems)
        elif not name:
            problems.error(where, "the shape has no label", "add one", "labelme-label")
        elif corners := _corners(kind, shape.get("points"), where, problems):
            group = class_name(shape.get("group_id")) if kind in ("polygon", "mask") else ""
            key = (name, group) if group else where
            earlier = objects.get(key)
            if earlier:
                corners = enclosing([*corners, *earlier.corners]) or corners
            objects[key] = NamedBox(where, name, corners, is_set(shape.get("difficult")))
        else:
            problem = f"the points are not those of a {kind}"
            problems.error(where, problem, "write pairs of x and y in pixels", "labelme-points")
    file_name = first_text(document, "imagePath")
    size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
    return Annotation(path, Location(path), file_name, size, list(objects.values()))


def _corners(kind: str, points: object, where: Location, problems: Problems) -> Corners | None:
    if not (isinstance(points, list) and all(isinstance(p, list) and len(p) == 2 for p in points)):
        return None
    values = all_pixels([value for point in points for value in point])
    if kind in _OUTLINES:
        return around_outline(values, where, problems)
    if kind != "circle":
        return enclosing(values)
    if len(values) != 4:
        return None
    diameter = 2 * math.dist(values[:2], values[2:])  # its centre, and a point on it
    return centred(values[0], values[1], diameter, diameter)
