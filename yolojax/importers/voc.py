"""Pascal VOC's XML: one file per image."""

import math
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from yolojax.diagnostics import Location, Problems, excerpt
from yolojax.formats.text import read_document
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
    pixels,
    stated_size,
    upright,
)
from yolojax.importers.xml_tree import XmlTree, parse_xml, text_of

_SIDES = "xmin", "ymin", "xmax", "ymax"
_TURNED = ("cx", "cy", "w", "h", "angle")  # roLabelImg's, in radians


def read_voc(path: str, problems: Problems) -> Annotation | None:
    """None if the file is some other XML."""
    tree = parse_xml(path, read_document(path, "Pascal VOC XML"))
    root = tree.root
    if root.tag != "annotation":
        problem = f"this is not Pascal VOC, since it starts with <{root.tag[:40]}>, and is skipped"
        problems.warn(tree.place(root), problem, "", "other-xml")
        return None
    size = stated_size(text_of(root, "size/width"), text_of(root, "size/height"))
    file_name = text_of(root, "filename") or text_of(root, "path")
    annotation = Annotation(path, Location(path), file_name, size)
    for element in root.iter("object"):
        where = tree.place(element)
        if is_set(text_of(element, "deleted")):  # LabelMe keeps what was erased
            continue
        name = class_name(text_of(element, "name"))
        if not name:
            problems.error(where, "the <object> has no <name>", "add one", "voc-name")
            continue
        difficult = is_set(text_of(element, "difficult"))
        for corners in _boxes(element, tree, problems):
            annotation.boxes.append(NamedBox(where, name, corners, difficult))
    return annotation


def _boxes(element: Element, tree: XmlTree, problems: Problems) -> Iterator[Corners]:
    """The object's own, and not those of each <part>, such as a person's hands."""
    where, plain, turned = tree.place(element), *map(element.findall, ("bndbox", "robndbox"))
    attributes = element.iterfind("attributes/attribute")  # CVAT's
    rotations = (text_of(a, "value") for a in attributes if text_of(a, "name") == "rotation")
    rotation = next(rotations, "") or text_of(element, "rotation")
    for box in plain:
        if pixels(text_of(box, "angle")):
            problem = "the <bndbox> has an <angle>, whose unit is not known"
            problems.error(tree.place(box), problem, "export plain boxes", "voc-angle")
        values = _numbers(box, _SIDES, tree, problems)
        if values:
            yield upright(ordered(values, tree.place(box), problems), rotation, where, problems)
    for box in () if plain else turned:
        values = _numbers(box, _TURNED, tree, problems)
        if values:
            yield upright(centred(*values[:4]), math.degrees(values[4]), where, problems)
    if plain or turned:
        return
    points = (e.text for e in element.iterfind("polygon//*") if re.fullmatch(r"[xy]\d*", e.tag))
    corners = around_outline(list(points), where, problems)
    if corners:
        yield corners
    else:
        problems.error(where, "the <object> has no <bndbox>", "export plain boxes", "voc-box")


def _numbers(box: Element, tags: tuple[str, ...], tree: XmlTree, problems: Problems) -> list[float]:
    written = [text_of(box, tag) or box.get(tag, "") for tag in tags]
    for tag, text in zip(tags, written, strict=True):
        if pixels(text) is None:
            problem = f"<{tag}> is {excerpt(text) if text else 'missing'}"
            where = tree.place(next(box.iter(tag), box))
            problems.error(where, problem, "write a number of pixels", "voc-number")
    return all_pixels(written)
