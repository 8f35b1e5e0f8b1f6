"""LabelMe's JSON, which AnyLabeling writes too: one file of shapes per image."""

import math

from yolojax.diagnostics import Location, Problems
from yolojax.importing.annotations import (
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
from yolojax.importing.json_document import first_text, read_json, records

_OUTLINES = ("polygon", "rotation", "oriented_rectangle", "quadrilateral")
_KINDS = ("rectangle", "mask", "circle", *_OUTLINES)
_NOT_CLASSES = ("__ignore__", "_background_")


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
            if earlier := objects.get(key := (name, group) if group else where):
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
