"""Telling which format a data set is in, and where its images are."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator

from yolojax.diagnostics import Location, Problems, refusal
from yolojax.formats.text import ARCHIVE, ZIP, open_file, recognise
from yolojax.importers.class_folders import class_folders, looks_classified, may_have_boxes
from yolojax.importers.collection import Collection, is_names_file
from yolojax.importers.file_index import SourceFiles, has_labels_beside, images_among, stem, walk
from yolojax.importers.formats import CLASSES, CLASSIFIER_DATA, FORMATS, UNREAD, Format
from yolojax.importers.splits import split_lists

_SAMPLE = 50  # text files of each folder, which are read to tell what they all are
_OTHER_TASKS = "(captions|person_keypoints|stuff|panoptic|image_info)_"
_EXPORT = "export them as COCO JSON, Pascal VOC XML or YOLO; docs/datasets.md lists the others"


def list_source(source: str, images: str | None, problems: Problems) -> SourceFiles:
    """A file stands for its folder."""
    if not os.path.exists(source):
        raise refusal(source, "there is no such file or folder", "check the path")
    if images and not os.path.isdir(images):
        raise refusal(images, "there is no such folder", "give --images the folder of images")
    root = os.path.abspath(source if os.path.isdir(source) else os.path.dirname(source))
    files = walk(root, problems)
    found = images_among(walk(os.path.abspath(images), problems) if images else files)
    return SourceFiles(root, files, found)


def recognise_source(
    source: str, wanted: str | None, collection: Collection, may_classify: bool = False
) -> tuple[Format, list[str]]:
    """The format, and the files that its reader starts from."""
    files, may_classify = collection.files, may_classify and not wanted
    is_file = not os.path.isdir(source)
    described = [os.path.abspath(source)] if is_file else files.ending(".data")
    described = list(filter(CLASSIFIER_DATA.is_on, described))
    if wanted == CLASSES or (may_classify and described and not may_have_boxes(files)):
        return FORMATS[CLASSES], described
    if is_file:
        return _of_file(source, wanted), [os.path.abspath(source)]
    sample = list(_sample(files.files))
    present = [
        name
        for name, each in FORMATS.items()
        if any(map(each.sign.is_on, files.files if name == "folder" else sample))
    ]
    if may_classify and not (present or _unread(sample)) and looks_classified(files):
        return FORMATS[CLASSES], []
    if not wanted and present[:1] in ([], ["folder"]) and not has_labels_beside(files):
        # Rows of numbers that no image leads to are weaker evidence than any other sign.
        present = present[1:] + present[:1]
        if not present or (present == ["folder"] and _unread(sample, ".txt")):
            raise refusal(source, *_nothing_found(files, sample))
    if files.model_labelled and present[:1] == ["folder"]:  # the labeller's own come first
        present = present[1:] + present[:1]
    name = wanted or next(iter(present), "folder")
    may_mislead = name in ("coco", "voc") and not files.model_labelled
    if not wanted and (others := [o for o in present[1:] if o != "folder" or may_mislead]):
        collection.notes.append(f"It holds other labels too: --format {others[0]} reads those")
    paths = _starting_files(name, files)
    if not paths and name != "folder":
        raise refusal(source, f"this is not {FORMATS[name].title}", "leave out --format")
    return FORMATS[name], paths


def look_next_door(collection: Collection) -> None:
    """For a source such as `Annotations`, whose images are in a folder beside it."""
    files = collection.files
    files.images = images_among(walk(os.path.dirname(files.root), Problems(), depth=2))
    if not files.images:
        problem = "there are no image files here, and pictures embedded in labels are not read"
        raise refusal(files.root, problem, "name their folder with --images")


def report_next_door(collection: Collection) -> None:
    """A folder that only happens to lie there may have other pictures of the same names."""
    folders = sorted({os.path.dirname(item.image) for item in collection.items})
    found = ", ".join(folders[:3]) + (", and others" if len(folders) > 3 else "")
    problem = "there are no images here, so they are sought in the folders beside it"
    problem += f", and found in {found}" if folders else ""
    fix = "check that these are the right ones, or name their folder with --images"
    collection.problems.warn(Location(collection.files.root), problem, fix)


def _of_file(path: str, wanted: str | None) -> Format:
    if wanted and wanted != "folder":
        return FORMATS[wanted]
    fitting = [
        each
        for each in FORMATS.values()
        if path.lower().endswith(each.sign.endings) and ".txt" not in each.sign.endings
    ]
    known = [each for each in fitting if each.sign.is_on(path)]
    if known:
        return known[0]
    problem = _unread([path])
    if problem:
        raise refusal(path, problem, _EXPORT)
    if fitting:
        return fitting[0]  # whose reader says what is wrong
    with open_file(path, "a data set") as file:
        kind = recognise(file.read(1024))
    fix = "unpack it first" if kind in (ZIP, ARCHIVE) else "name the data set's folder"
    raise refusal(path, f"this is {kind or 'a file'}, not a data set", fix)


def _sample(paths: list[str]) -> Iterator[str]:
    """All but the text files, of which there may be one for each of a million images."""
    texts = [path for path in paths if path.lower().endswith(".txt")]
    yield from sorted(set(paths) - set(texts))
    for _, group in itertools.groupby(sorted(texts, key=os.path.dirname), os.path.dirname):
        filled = (path for path in group if os.path.isfile(path) and os.path.getsize(path))
        yield from itertools.islice(filled, _SAMPLE)


def _starting_files(name: str, files: SourceFiles) -> list[str]:
    kind = FORMATS[name]
    paths = files.ending(*kind.sign.endings)
    if name in ("kitti", "visdrone"):  # an image with no object has an empty file
        folders = {os.path.dirname(path) for path in _sample(paths) if kind.sign.is_on(path)}
        lists, images = (
            {p for _, p in split_lists(paths, files.images)},
            set(map(stem, files.images)),
        )
        labels = (p for p in paths if not (p in lists or is_names_file(p)))
        near = [p for p in labels if not folders or os.path.dirname(p) in folders]
        return [path for path in near if stem(path) in images or kind.sign.is_on(path)]
    if kind.per_image:
        return paths
    paths = list(filter(kind.sign.is_on, paths))
    if name == "coco":  # COCO's own download has files for other tasks too
        return [p for p in paths if not re.match(_OTHER_TASKS, stem(p))] or paths
    depth = min((path.count(os.sep) for path in paths), default=0)
    return [path for path in paths if kind.names_each_image or path.count(os.sep) == depth]


def _unread(paths: Iterable[str], ending: str = "") -> str:
    """Names the first file in a format that we know and do not read."""
    for path in (path for path in paths if path.lower().endswith(ending)):
        for title, sign in UNREAD.items():
            if sign.is_on(path):
                return f"{os.path.basename(path)} is {title}, which init does not read"
    return ""


def _nothing_found(files: SourceFiles, sample: list[str]) -> tuple[str, str]:
    problem = _unread(sample)
    if problem:
        return problem, _EXPORT
    archives = files.ending(".zip") or files.ending(".tar", ".gz", ".tgz", ".7z", ".rar")
    if archives and not files.images:
        is_usable = len(archives) == 1 and archives[0].lower().endswith(".zip")
        fix = (f"give {archives[0]} as the SOURCE, or " if is_usable else "") + "unpack it first"
        return "there is only an archive here", fix
    problem = f"found {len(files.images)} images, and no labels in a known format"
    others = files.ending(".xml", ".json", ".csv")
    if others:
        problem += f" ({os.path.basename(others[0])} is in another, or is damaged)"
    if len(class_folders(files)) > 1:
        return problem, f"{_EXPORT}; --format {CLASSES} makes a classifier of its folders"
    return problem, f"{_EXPORT}; a classifier needs a folder for each class"
