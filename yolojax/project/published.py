"""The weights that their authors have published for the bundled cfgs."""

import functools
from dataclasses import dataclass

from yolojax.cfg.build import read_cfg
from yolojax.cfg.bundled import FOLDER
from yolojax.formats.weights import resized
from yolojax.spec.network import Network

_RELEASES = "https://github.com/AlexeyAB/darknet/releases/download"
_MODEL_ZOO = "https://github.com/dog-qiuqiu/Yolo-Fastest/raw/master/ModelZoo/yolo-fastest-1.1_coco"


@dataclass(frozen=True)
class Published:
    """`layers` is None for a whole network. A backbone with no `site` is cut from the whole one."""

    cfg: str
    layers: int | None = None
    site: str | None = None

    @property
    def network(self) -> Network:
        return _bundled(self.cfg)

    @property
    def whole(self) -> str:
        return f"{self.cfg}.weights"

    @property
    def lengths(self) -> tuple[int, int]:
        """In bytes, with the older header and with the newer."""
        last = self.layers or len(self.network.graph.layers)
        values = sum(tensor.size for index, tensor in self.network.tensors() if index < last)
        return 16 + 4 * values, 20 + 4 * values


PUBLISHED = {
    "yolov3-tiny.weights": Published("yolov3-tiny", None, "https://pjreddie.com/media/files"),
    "yolov3-tiny.conv.15": Published("yolov3-tiny", 15),
    "yolov3-tiny.conv.11": Published("yolov3-tiny", 11),
    "yolo-fastest-1.1.weights": Published("yolo-fastest-1.1", None, _MODEL_ZOO),
    "yolo-fastest-1.1.conv.109": Published("yolo-fastest-1.1", 109),
    "yolov4-tiny.weights": Published("yolov4-tiny", None, f"{_RELEASES}/darknet_yolo_v4_pre"),
    "yolov4-tiny.conv.29": Published("yolov4-tiny", 29, f"{_RELEASES}/darknet_yolo_v4_pre"),
    "yolov7-tiny.weights": Published("yolov7-tiny", None, f"{_RELEASES}/yolov4"),
    "yolov7-tiny.conv.87": Published("yolov7-tiny", 87),
    "yolov4.weights": Published("yolov4", None, f"{_RELEASES}/darknet_yolo_v3_optimal"),
    "yolov4.conv.137": Published("yolov4", 137, f"{_RELEASES}/darknet_yolo_v3_optimal"),
}

# As third parties have recorded them.
SHA256 = {
    "yolo-fastest-1.1.weights": "1c445c42bbd6df63edea2cc69f99667b5650d663ca11e34b116240740cd42890",
    "yolov3-tiny.weights": "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
    "yolov4-tiny.weights": "cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
    "yolov4-tiny.conv.29": "3c794b8420b12ed2a609daa71d075880e7bd152671323f5eb3e8d9e57e31785b",
    "yolov7-tiny.weights": "06be302b1564f2e2c3e1db1f5ec02477ac05d0ae82405a8c1b2b8e4111101b66",
    "yolov4.weights": "e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562",
    "yolov4.conv.137": "11c5286cfbffabc9a3059927401ab3480e9483ceafd3265779a0dc26c769bed0",
}


@functools.cache
def _bundled(stem: str) -> Network:
    return read_cfg(str(FOLDER / f"{stem}.cfg")).network


def backbone_for(network: Network) -> str | None:
    """The published backbone whose layers this network starts with."""
    for name, file in PUBLISHED.items():
        if (
            file.layers
            and len(network.graph.layers) > file.layers
            and _outline(network, file.layers) == _outline(file.network, file.layers)
        ):
            return name
    return None


def whole_for(network: Network) -> str | None:
    """The published network that differs from this one only in its number of classes.

    With as many classes, training would take it for a run to go on with.
    """
    classes, count = network.graph.classes, len(network.graph.layers)
    for name, file in PUBLISHED.items():
        if file.layers or file.network.graph.classes == classes:
            continue
        theirs = resized(file.network, classes)
        if _outline(network, count) == _outline(theirs, len(theirs.graph.layers)):
            return name
    return None


def _outline(network: Network, count: int) -> list[object]:
    """What the first layers compute, apart from how they are trained."""
    layers = network.graph.layers[:count]
    shapes = [(index, tensor.shape) for index, tensor in network.tensors() if index < count]
    return [*shapes, *((type(layer), getattr(layer, "activation", None)) for layer in layers)]
