"""The formats of data sets, and the signs by which a file is known to be in one."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from yolojax.formats.text import MIB
from yolojax.importers import class_folders, numbered_sources, per_image_sources, per_set_sources
from yolojax.importers.collection import Collection
from yolojax.importers.file_index import stem

CLASSES = "classes"  # the one format for a classifier

_SHORT, _LONG = 2**14, 64 * MIB


@dataclass(frozen=True)
class Sign:
    """A file with one of the endings, in whose first `reach` bytes each pattern is found.

    One whose name matches `stems` counts whatever it holds, so that damage to it is reported.
    """

    endings: tuple[str, ...]
    patterns: tuple[bytes, ...] = ()
    reach: int = _SHORT
    stems: str = ""

    def is_on(self, path: str) -> bool:
        if not (path.lower().endswith(self.endings) and os.path.isfile(path)):
            return False
        if self.stems and re.match(self.stems, stem(path)):
            return True
        with contextlib.suppress(OSError), open(path, "rb") as file:
            # Without its zeros, UTF-16 reads as ASCII.
            content = file.read(self.reach).replace(b"\0", b"").replace(b"\r", b"\n")
            return all(re.search(pattern, content) for pattern in self.patterns)
        return False


@dataclass(frozen=True)
class Format:
    """It is `per_image` if each image has a file of its own."""

    title: str
    sign: Sign
    collect: Callable[[Sequence[str], Collection], None]
    names_each_image: bool = True
    per_image: bool = False


_START = rb"(?m)^[^\w\n]{0,9}+"  # of a line, past any byte-order mark
_NUMBER = rb"[-+.\d][-+.\w]{0,40}+"
_DRONE_ROW = rb"(-?[\d.]{1,20}+ ?[,;] ?){7}-?\d"

# In order of preference.
FORMATS = {
    "ultralytics": Format(
        "an Ultralytics data set",
        Sign(
            (".yaml", ".yml"),
            (rb"""\b(names|nc)["']?\s*:""", rb"""\b(?i:train|val)["']?\s*:"""),
            _LONG,
        ),
        numbered_sources.collect_ultralytics,
        names_each_image=False,
    ),
    "darknet": Format(
        "a Darknet data set",
        Sign((".data",), (rb"\b(train|valid|names)\s*=",), _LONG),
        numbered_sources.collect_darknet,
        names_each_image=False,
    ),
    "coco": Format(
        "COCO JSON",
        Sign(
            (".json",),
            # A large or cut file may show nothing but its annotations.
            (rb"\A[^\[{]*\{", rb'"images"\s*:\s*\[|"image_id"', rb'"(file_name|category_id)"'),
            _LONG,
            stems=r"instances_|.*\.coco$",
        ),
        per_set_sources.collect_coco,
    ),
    "voc": Format(
        "Pascal VOC XML",
        Sign((".xml",), (rb"(?i)[<:]annotation[\s>/]",), MIB),
        per_image_sources.collect_voc,
        per_image=True,
    ),
    "folder": Format(
        "images with Darknet's labels",
        Sign((".txt",), (_START + rb"(?!%s)\d[-+.\w]*+([ \t,;]++%s){4}" % (_DRONE_ROW, _NUMBER),)),
        numbered_sources.collect_folder,
        names_each_image=False,
        per_image=True,
    ),
    "cvat": Format(
        "CVAT's XML",
        Sign((".xml",), (rb"<annotations[\s>]", rb"<(meta|image|track)[\s>]"), MIB),
        per_set_sources.collect_cvat,
    ),
    "labelme": Format(
        "LabelMe JSON",
        Sign((".json",), (rb'"shapes"\s*:\s*\[', rb'"(imagePath|shape_type)"'), _LONG),
        per_image_sources.collect_labelme,
        per_image=True,
    ),
    "createml": Format(
        "CreateML JSON",
        Sign(
            (".json",),
            (
                rb"\A[^\[{]*\[",
                rb'(?i)"image(filename|url)?"\s*:\s*"',
                rb'"coordinates"\s*:\s*\{|\A(?!(?s:.*)"data")(?s:.*?)"annotations?"\s*:\s*\[\s*\]',
            ),
            MIB,
        ),
        per_set_sources.collect_createml,
    ),
    "openimages": Format(
        "Open Images CSV",
        Sign((".csv",), (rb"(?i)image.?id", rb"(?i)\blabel.?name\b", rb"(?i)\bx.?min\b")),
        per_set_sources.collect_open_images,
    ),
    "kitti": Format(
        "KITTI",
        Sign(
            (".txt",),
            (_START + rb"[^\d\s:][^\d\n:]{0,80}?\S*?([ \t]++%s){14,15}[ \t]*$" % _NUMBER,),
            2048,
        ),
        per_image_sources.collect_kitti,
        per_image=True,
    ),
    "visdrone": Format(
        "VisDrone",
        Sign((".txt",), (_START + _DRONE_ROW + rb",?[ \t]*$",)),
        per_image_sources.collect_visdrone,
        per_image=True,
    ),
    CLASSES: Format(
        "a folder for each class", Sign(()), class_folders.collect_classes, names_each_image=False
    ),
}
CLASSIFIER_DATA = Sign((".data",), (rb"\blabels\s*=",))

# Those that we can only name.
UNREAD = {
    "Label Studio's JSON": Sign((".json",), (rb'"(rectanglelabels|polygonlabels|from_name)"',)),
    "VGG Image Annotator's JSON or CSV": Sign((".json", ".csv"), (rb"shape_attributes|_via_",)),
    "Supervisely's JSON": Sign((".json",), (rb'"classTitle"',)),
    "Datumaro's JSON": Sign((".json",), (rb'"categories"\s*:\s*\{', rb'"(items|labels)"')),
    "VoTT's JSON": Sign((".json", ".vott"), (rb'"assets?"\s*:', rb'"(regions|securityToken)"')),
    "BDD100K's JSON": Sign((".json",), (rb'"box2d"',)),
    "Labelbox's export": Sign((".json", ".ndjson"), (rb'"(data_row|Labeled Data)"',)),
    "SageMaker's manifest": Sign((".manifest", ".jsonl"), (rb'"source-ref"',)),
    "CrowdHuman's ODGT": Sign((".odgt",)),
    "TFRecord": Sign((".tfrecord", ".tfrecords", ".record")),
    "TensorFlow's CSV": Sign((".csv",), (rb"(?i)filename", rb"(?i)xmin")),
    "RetinaNet's CSV": Sign((".csv",), (rb"(?i)\.(jpe?g|png)(,[\d.]+){4},",)),
    "dlib's XML": Sign((".xml",), (rb"<dataset", rb"<image file=")),
    "DOTA's oriented boxes": Sign((".txt",), (_START + rb"(%s ){8}[A-Za-z]" % _NUMBER,)),
    "MOT's tracks": Sign((".txt",), (_START + _DRONE_ROW + rb"[\d.]*+, ?-?\d",)),
    "Keras YOLO's list": Sign((".txt",), (rb"(?i)\.(jpe?g|png) ([\d.]+,){4}\d",)),
    "WIDER FACE's list": Sign((".txt",), (rb"(?i)\.jpg\n+\d+\n+(\d+ ){9}",)),
    "the OIDv4 toolkit's text": Sign((".txt",), (_START + rb"[A-Za-z_ ]{1,60}?( [\d.]+){4}$",)),
}
