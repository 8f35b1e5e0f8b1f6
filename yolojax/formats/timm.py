"""timm's convolutional MobileNetV4, from its `.safetensors` into the first layers of a cfg."""

import json
import math

import numpy as np

from yolojax.formats.weights import Arrays, Weights
from yolojax.spec.graph import array_name
from yolojax.spec.network import Network

# What timm subtracts from an RGB picture of 0 to 1, and then divides it by.
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

_PARTS = "conv", "dw_start", "pw_exp", "dw_mid", "pw_proj"  # of a block, in the order that they run
_NORM = {"bias": "bias", "scale": "weight", "mean": "running_mean", "variance": "running_var"}


def read_backbone(content: bytes, network: Network, layers: int) -> Weights:
    """For a file whose checksum is known. The first layer then takes Darknet's plain pixels."""
    theirs, arrays = _float_tensors(content), Arrays()
    ours = sorted({index for index, _ in network.tensors() if index < layers})
    for index, (convolution, norm) in zip(ours, _convolutions(theirs), strict=False):
        arrays |= {array_name(index, name): theirs[f"{norm}.{key}"] for name, key in _NORM.items()}
        arrays[array_name(index, "kernel")] = theirs[f"{convolution}.weight"].transpose(2, 3, 1, 0)
    return Weights(_with_input_folded(arrays))


def _float_tensors(content: bytes) -> Arrays:
    start = 8 + int.from_bytes(content[:8], "little")
    return {
        name: np.ndarray(entry["shape"], "<f4", content, start + entry["data_offsets"][0])
        for name, entry in json.loads(content[8:start]).items()
        if entry.get("dtype") == "F32"
    }


def _convolutions(tensors: Arrays) -> list[tuple[str, str]]:
    """The name of each, and of its batch norm. The file lists them by the alphabet."""

    def place(name: str) -> tuple[int, int, int]:
        _, stage, block, part, *_ = name.split(".")
        return int(stage), int(block), _PARTS.index(part)

    names = (name.removesuffix(".weight") for name in tensors if name.endswith(".conv.weight"))
    return [("conv_stem", "bn1")] + [
        (name, name.removesuffix("conv") + ("bn1" if place(name)[2] == 0 else "bn"))
        for name in sorted(names, key=place)
    ]


def _with_input_folded(arrays: Arrays) -> Arrays:
    """Exact but for the top and left edge, which timm pads with grey and Darknet with black."""
    kernel, mean = array_name(0, "kernel"), array_name(0, "mean")
    scaled = arrays[kernel] / DEVIATION[:, None]
    # `fsum` rounds alike on every machine, so that the result has one checksum.
    shift = [math.fsum(each.ravel()) for each in np.moveaxis(scaled * MEAN[:, None], 3, 0)]
    folded = {kernel: scaled, mean: arrays[mean] + np.array(shift)}
    return arrays | {name: values.astype(np.float32) for name, values in folded.items()}
