"""COCO's JSON: one file with many images, their boxes and the categories."""

import math

from yolojax.diagnostics import Location, Problems, excerpt, refusal
from yolojax.formats.box_formats import BoxFormat, as_centre
from yolojax.importers.annotations import (
    Annotation,
    Corners,
    NamedBox,
    all_pixels,
    around_outline,
    class_name,
    is_set,
    pixels,
    stated_size,
    upright,
)
from yolojax.importers.json_labels import Record, first_text, read_json, records

_BBOX_MODES: dict[str, BoxFormat] = {"0": "corners", "1": "left-top"}  # Detectron2's


def read_coco(
    path: str, problems: Problems, drop_unknown: bool = False, box_format: BoxFormat | None = None
) -> tuple[list[str], list[Annotation]]:
    """The names in the order of their ids, which may have gaps, and every image listed."""
    document = _parse(path, problems)
    categories = _by_id(path, document, "categories", problems)
    names = {key: _name(*category, problems) for key, category in categories.items()}
    images = {
        key: _image(path, *image, problems)
        for key, image in _by_id(path, document, "images", problems).items()
    }
    used, box_format = set(), box_format or _box_format(path, document, images, problems)
    for where, record in records(f"{path}:annotations", document["annotations"]):
        image, category = _key(record.get("image_id")), _key(record.get("category_id"))
        if image not in images:
            problem = f"image_id {excerpt(image)} is not among the images, so its box is dropped"
            problems.warn(where, problem, "list the image", "coco-image")
        elif category not in names:
            problem = f"category_id {excerpt(category)} is not among the categories"
            if drop_unknown:
                problems.warn(where, f"{problem}, so its box is dropped", "", "coco-category")
            else:
                fix = "list it, or pass --drop-unknown-classes"
                problems.error(where, problem, fix, "coco-category")
        elif corners := _corners(where, record, box_format, problems):
            used.add(category)
            ignored, crowd = is_set(record.get("ignore")), _is_crowd(record)
            box = NamedBox(where, names[category], corners, ignored and not crowd, crowd)
            images[image].boxes.append(box)
    keys = sorted(names.keys() - (_headings(categories) - used), key=lambda key: (len(key), key))
    ordered = [names[key] for key in keys]
    if len(set(ordered)) < len(ordered):
        problems.warn(
            Location(path), "categories with the same name become one class", "rename one"
        )
    return list(dict.fromkeys(ordered)), list(images.values())


def _parse(path: str, problems: Problems) -> Record:
    document = read_json(path, "COCO JSON", problems)
    for key in ("images", "categories", "annotations"):
        if not (isinstance(document, dict) and isinstance(document.get(key), list)):
            problem = f"this is not COCO JSON, since it has no list of {key}"
            raise refusal(path, problem, "export the data set as COCO, with its boxes")
    return document


def _extra(record: Record) -> Record:
    """What CVAT and Datumaro add."""
    extra = record.get("attributes")
    return extra if isinstance(extra, dict) else {}


def _is_crowd(record: Record) -> bool:
    """COCO keeps run-length masks for crowds, so CVAT calls every mask one."""
    if isinstance(record.get("segmentation"), dict) and "occluded" in _extra(record):
        return any(is_set(_extra(record).get(key)) for key in ("is_crowd", "iscrowd"))
    return is_set(record.get("iscrowd"))


def _key(value: object) -> str:
    """Tools mix 7, 7.0 and "7"."""
    return str(value).strip().removesuffix(".0") if isinstance(value, str | int | float) else ""


def _by_id(
    path: str, document: Record, key: str, problems: Problems
) -> dict[str, tuple[Location, Record]]:
    found: dict[str, tuple[Location, Record]] = {}
    for where, record in records(f"{path}:{key}", document[key]):
        number = _key(record.get("id"))
        if not number:
            problems.error(where, "the entry has no id", "add one", "coco-id")
        elif (first := found.setdefault(number, (where, record)))[1] != record:
            problem = f"id {excerpt(number)} is also that of {first[0]}"
            problems.error(where, problem, "give each its own id", "coco-repeat")
    return found


def _name(where: Location, category: Record, problems: Problems) -> str:
    name = class_name(category.get("name"))
    if not name:
        problems.error(where, "the category has no name", "add one", "coco-name")
    return name


def _headings(categories: dict[str, tuple[Location, Record]]) -> set[str]:
    """Roboflow lists the project itself as the parent of the others; others list the background."""
    parents = {
        _key(record.get("supercategory")) for key, (_, record) in categories.items() if key != "0"
    }
    name = _key(categories["0"][1].get("name")) if "0" in categories else ""
    parentless = bool(name) and categories["0"][1].get("supercategory") == "none"
    is_heading = (parentless and name in parents) or name.strip("_").lower() == "background"
    return {"0"} if is_heading else set()


def _image(path: str, where: Location, record: Record, problems: Problems) -> Annotation:
    file_name = first_text(record, "file_name", "filename", "coco_url")
    if not file_name:
        problems.error(where, "the image has no file_name", "add one", "coco-file")
    size = stated_size(record.get("width"), record.get("height"))
    return Annotation(path, where, file_name, size)


def _box_format(
    path: str, document: Record, images: dict[str, Annotation], problems: Problems
) -> BoxFormat:
    """Some tools write corners where COCO has a size. The areas and the edges give that away."""
    boxes = by_area = crossing = 0
    for record in document["annotations"]:
        box = _bbox(record) if isinstance(record, dict) and "bbox_mode" not in record else []
        image = images.get(_key(record.get("image_id"))) if box else None
        if not image:
            continue
        (left, top, right, bottom), (width, height) = box, image.size or (math.inf, math.inf)
        if not (left <= right <= width + 2 and top <= bottom <= height + 2):
            return "left-top"
        area, between = pixels(record.get("area")) or 0, (right - left) * (bottom - top)
        boxes += 1
        by_area += (
            area > 0 and math.isclose(area, between, rel_tol=0.01) and area < 0.9 * right * bottom
        )
        crossing += left + right > 1.02 * width + 2 or top + bottom > 1.02 * height + 2
    if 2 * by_area > boxes:
        problem = "each bbox is two corners, as the areas show, and is read as such"
        problems.warn(Location(path), problem, "", "coco-corners")
        return "corners"
    if crossing >= max(2, boxes / 10):
        problem = f"each bbox could be two corners: read as a size, {crossing} of {boxes} boxes"
        fix = "say which with --box-format corners or --box-format left-top"
        problems.error(Location(path), f"{problem} cross the image's edge", fix, "box-format")
    return "left-top"


def _bbox(record: Record) -> list[float]:
    box = record.get("bbox")
    return all_pixels(box) if isinstance(box, list) and len(box) == 4 else []


def _corners(
    where: Location, record: Record, box_format: BoxFormat, problems: Problems
) -> Corners | None:
    box, outlines = record.get("bbox"), record.get("segmentation")
    mode = _key(record.get("bbox_mode"))
    if mode and mode not in _BBOX_MODES:
        problem = f"bbox_mode {excerpt(mode)} is not read"
        problems.error(where, problem, "export boxes in pixels, as mode 0 or 1", "coco-mode")
        return None
    if values := _bbox(record):
        x, y, width, height = as_centre(values, _BBOX_MODES.get(mode, box_format))
        is_corner = _BBOX_MODES.get(mode, box_format) in ("corners", "left-top")
        x, y = values[:2] if is_corner else (x - width / 2, y - height / 2)
        if min(width, height) < 0:
            problem = "a box of negative size is read as drawn from its far corner"
            problems.warn(where, problem, "", "coco-reversed")
        corners = x + min(width, 0), y + min(height, 0), x + max(width, 0), y + max(height, 0)
        rotation = _extra(record).get("rotation") or record.get("rotation")
        return upright(corners, rotation, where, problems)
    if not box and isinstance(outlines, list):
        points = [v for part in outlines for v in (part if isinstance(part, list) else [part])]
        around = around_outline(points, where, problems)
        if around:
            return around
    fix = "write [left, top, width, height] in pixels"
    problems.error(where, "bbox is missing, or is not four numbers", fix, "coco-box")
    return None
