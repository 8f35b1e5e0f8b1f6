"""CVAT's own XML, for images or for video: one file with the labels and every shape."""

import math
import re
from xml.etree.ElementTree import Element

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
    is_set,
    ordered,
    skip_shape,
    stated_size,
    upright,
)
from yolojax.importers.file_index import split_named
from yolojax.importers.xml_tree import XmlTree, parse_xml, text_of

LARGEST_XML = 512 * MIB

_ATTRIBUTES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
    "polygon": ("points",),
}
_OUTLINES = ("", "any", "rectangle", *_ATTRIBUTES)  # the types of label that can have a box


def read_cvat(path: str, problems: Problems) -> tuple[list[str], list[Annotation]]:
    """The names in the task's order, and every image, or each frame that a track reaches."""
    tree = parse_xml(path, read_document(path, "CVAT's XML", LARGEST_XML))
    if tree.root.tag != "annotations":
        problem = f"this is not CVAT's XML, since it starts with <{tree.root.tag[:40]}>"
        raise refusal(path, problem, "export it as CVAT for images")
    labels = tree.root.iterfind("meta//labels/label")
    names = [
        class_name(text_of(label, "name"))
        for label in labels
        if text_of(label, "type") in _OUTLINES and not text_of(label, "parent")
    ]
    annotations = []
    for image in tree.root.iterfind("image"):
        size, split = stated_size(image.get("width"), image.get("height")), image.get("subset", "")
        each = Annotation(path, tree.place(image), image.get("name", ""), size)
        each.split = split_named(split)
        for shape in image:
            _add(each, shape, shape.get("label"), tree, problems)
        annotations.append(each)
    annotations += _frames(tree, problems)
    used = [box.name for each in annotations for box in each.boxes]
    return list(dict.fromkeys(filter(None, names + used))), annotations


def _frames(tree: XmlTree, problems: Problems) -> list[Annotation]:
    stated = tree.root.iterfind("meta//original_size")
    sizes = {stated_size(text_of(each, "width"), text_of(each, "height")) for each in stated}
    size = sizes.pop() if len(sizes) == 1 else None  # a project's videos may differ
    frames: dict[tuple[str, str], Annotation] = {}
    for track in tree.root.iterfind("track"):
        for shape in track:
            name, subset = f"frame_{shape.get('frame', '').zfill(6)}.PNG", track.get("subset", "")
            fresh = Annotation(tree.path, tree.place(shape), name, size, split=split_named(subset))
            if not is_set(shape.get("outside")):
                each = frames.setdefault((subset, name), fresh)
                _add(each, shape, track.get("label"), tree, problems)
    return list(frames.values())


def _add(to: Annotation, shape: Element, label: object, tree: XmlTree, problems: Problems) -> None:
    where = tree.place(shape)
    if shape.tag not in _ATTRIBUTES:
        skip_shape(shape.tag, where, problems)
    elif not (name := class_name(label)):
        problems.error(where, f"the <{shape.tag}> has no label", "add one", "cvat-label")
    elif corners := _corners(shape, where, problems):
        flags = (a.text for a in shape.iterfind("attribute") if a.get("name") == "difficult")
        to.boxes.append(NamedBox(where, name, corners, any(map(is_set, flags))))
    else:
        problem = f"the <{shape.tag}> needs numbers for {', '.join(_ATTRIBUTES[shape.tag])}"
        problems.error(where, problem, "export it again", "cvat-number")


def _corners(shape: Element, where: Location, problems: Problems) -> Corners | None:
    if shape.tag == "polygon":
        return around_outline(re.split("[,;]", shape.get("points", "")), where, problems)
    written = [*map(shape.get, _ATTRIBUTES[shape.tag]), shape.get("rotation") or 0]
    values = all_pixels(written)
    if not values:
        return None
    a, b, c, d, degrees = values
    if shape.tag == "box":
        return upright(ordered(values[:4], where, problems), degrees, where, problems)
    if shape.tag == "mask":
        return a, b, a + c, b + d
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return centred(a, b, 2 * math.hypot(c * cos, d * sin), 2 * math.hypot(c * sin, d * cos))
