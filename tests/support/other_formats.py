"""Writing boxes as labelling tools do. `images` maps file names to rows of (name, corners)."""

import json
from pathlib import Path

from exports import write


def labelme(images, size):
    for image, boxes in images.items():
        shapes = [
            {"label": name, "points": [c[2:], c[:2]], "group_id": None, "shape_type": "rectangle"}
            for name, c in boxes
        ]
        about = {"imagePath": f"..\\{image}", "imageWidth": size[0], "imageHeight": size[1]}
        yield f"{Path(image).stem}.json", json.dumps({"shapes": shapes, **about}, indent=2)


def cvat(images, size, shapes=""):
    names = sorted({name for boxes in images.values() for name, _ in boxes})
    labels = "".join(f"<label><name>{name}</name><type>any</type></label>" for name in names)
    lines = [f"<annotations><meta><task><labels>{labels}</labels></task></meta>"]
    for image, boxes in images.items():
        lines.append(f'<image name="{image}" width="{size[0]}" height="{size[1]}">{shapes}')
        form = '<box label="{}" occluded="0" xtl="{}" ytl="{}" xbr="{}" ybr="{}"></box>'
        lines += [*(form.format(name, *corners) for name, corners in boxes), "</image>"]
    yield "annotations.xml", "\n".join([*lines, "</annotations>"])


def createml(images, _):
    def entry(name, left, top, right, bottom):
        centre = {"x": (left + right) / 2, "y": (top + bottom) / 2}
        return {
            "label": name,
            "coordinates": centre | {"width": right - left, "height": bottom - top},
        }

    listed = [
        {"image": image, "annotations": [entry(name, *corners) for name, corners in boxes]}
        for image, boxes in images.items()
    ]
    yield "_annotations.createml.json", json.dumps(listed)


def openimages(images, size):
    names, (w, h) = sorted({name for boxes in images.values() for name, _ in boxes}), size
    rows = [
        f"{Path(image).stem},xclick,/m/0{names.index(name)},1,{x0 / w},{x1 / w},{y0 / h},{y1 / h},0"
        for image, boxes in images.items()
        for name, (x0, y0, x1, y1) in boxes
    ]
    header = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf"
    yield "annotations-bbox.csv", "\n".join([header, *rows, "absent,xclick,/m/09,1,0,1,0,1,0\n"])
    yield "class-descriptions-boxable.csv", "".join(f"/m/0{i},{n}\n" for i, n in enumerate(names))


def kitti(images, _):
    for image, boxes in images.items():
        rows = [*boxes, ("DontCare", (1, 2, 3, 4))]
        lines = (f"{n} 0.00 0 -1.5 {' '.join(map(str, c))} 1 2 3 4 5 6 0.1\n" for n, c in rows)
        yield f"label_2/{Path(image).stem}.txt", "".join(lines)


def visdrone(images, _):
    names = sorted({name for boxes in images.values() for name, _ in boxes})
    for image, boxes in images.items():
        lines = (
            f"{x0},{y0},{x1 - x0},{y1 - y0},1,{names.index(name) + 1},0,0\n"
            for name, (x0, y0, x1, y1) in boxes
        )
        yield f"annotations/{Path(image).stem}.txt", "".join(lines) + "1,2,3,4,0,0,0,0,\n"


WRITERS = {each.__name__: each for each in (labelme, cvat, createml, openimages, kitti, visdrone)}


def export(files, folder="set"):
    for name, content in files:
        write(f"{folder}/{name}", content)
