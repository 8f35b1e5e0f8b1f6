"""Data sets as labelling tools export them, and what `init` makes of them."""

import json
from pathlib import Path

import numpy as np
from helpers import CFG, refuse, succeed
from PIL import Image

from yolojax.project.data import read_split
from yolojax.project.model import read_inputs
from yolojax.project.sources import Reading, Sources

CORNERS = (10, 10, 50, 30)  # in a picture of 100 by 50, which makes it:
BOX = [0.3, 0.4, 0.4, 0.4]


def write(path, content=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def picture(path, size=(100, 50), **options):
    write(path)
    Image.new("RGB", size).save(path, **options)


def voc_object(name="cat", corners=CORNERS, extra=""):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    box = "".join(f"<{side}>{value}</{side}>" for side, value in sides)
    return f"<object><name>{name}</name>{extra}<bndbox>{box}</bndbox></object>\n"


def voc(*objects, size=(100, 50), filename=""):
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    body = "".join(objects or [voc_object()])
    return f"<annotation>\n<filename>{filename}</filename>{stated}\n{body}</annotation>\n"


def coco(files, categories=None, **annotation):
    """Each image has `BOX`, of the last category."""
    categories = categories or [{"id": 1, "name": "cat"}]
    box = {"category_id": categories[-1]["id"], "bbox": [10, 10, 40, 20]} | annotation
    images = [{"id": i, "file_name": f, "width": 100, "height": 50} for i, f in enumerate(files)]
    boxes = [{"id": image["id"], "image_id": image["id"]} | box for image in images]
    return json.dumps({"images": images, "annotations": boxes, "categories": categories})


def labelled(image, label=None, number=0):
    picture(image)
    write(label or Path(image).with_suffix(".txt"), " ".join(map(str, [number, *BOX])))


def _command(source, flags):
    Path("net.cfg").write_text(CFG)
    return "init", source, "--out", "out", "--cfg", "net.cfg", *flags


def refused(*flags, source="set"):
    message = refuse(*_command(source, flags))
    assert not Path("out").exists()
    return message


class Made:
    """Runs `init`, and reads its folder as training does. Each split maps source paths to rows."""

    def __init__(self, *flags, source="set"):
        result = succeed(*_command(source, flags))
        self.said, self.command = result.err, result.out
        reading = Reading()
        data, model = read_inputs(Sources("out/net.cfg", "out/obj.data"), reading)
        self.train, self.valid, self.difficult = (
            self._rows(read_split(data, split, model.cfg, reading)) if data.has(split) else {}
            for split in ("train", "valid", "difficult")
        )
        reading.conclude()
        self.names, self.network, self.all = (
            model.names,
            model.cfg.network,
            self.train | self.valid,
        )

    @staticmethod
    def _rows(dataset):
        paths = (
            Path(image).resolve().as_posix().rpartition("/set/")[2] for image in dataset.images
        )
        rows = (np.round(boxes.astype(float), 6).tolist() for boxes in dataset.boxes)
        return dict(zip(paths, rows, strict=True))

    @property
    def split(self):
        return list(self.train), list(self.valid)
