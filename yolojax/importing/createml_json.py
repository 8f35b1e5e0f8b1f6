"""Apple's CreateML JSON: a list of images, whose boxes are given by their centres."""

from yolojax.diagnostics import Location, Problems, refusal
from yolojax.importing.annotations import Annotation, NamedBox, all_pixels, centred, class_name
from yolojax.importing.json_document import Record, first_text, read_json, records

_KEYS = ("x", "y", "width", "height")


def read_createml(path: str, problems: Problems) -> tuple[list[str], list[Annotation]]:
    """It gives the classes no order."""
    if not isinstance(document := read_json(path, "CreateML JSON", problems), list):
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
