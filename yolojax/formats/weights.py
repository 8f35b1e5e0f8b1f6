"""Darknet's `.weights`: a header, then float32 arrays in layer order with no names or shapes."""

import itertools
import os
import struct
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from jaxtyping import Float32

from yolojax.diagnostics import refusal
from yolojax.formats import kinds
from yolojax.formats.outputs import atomic_write
from yolojax.formats.text import LFS_POINTER, open_file, recognise
from yolojax.spec.classifier import Connected
from yolojax.spec.graph import array_name, split_name
from yolojax.spec.keys import SpecError
from yolojax.spec.layers import Convolutional, Tensor
from yolojax.spec.network import Network

Arrays = dict[str, Float32[np.ndarray, "..."]]
Version = tuple[int, int, int]

_TO_FILE = (3, 2, 0, 1)  # HWIO to OIHW
_FROM_FILE = (2, 3, 1, 0)


@dataclass(frozen=True)
class Weights:
    """`arrays` is in file order. A backbone has only the first layers'.

    `other_classes` is the class count of a file made for another one; the convolutions before
    its heads are then in `other_heads` instead.
    """

    arrays: Arrays
    seen: int = 0
    version: Version = (0, 2, 5)  # the last number may be a fingerprint: see cfg/fingerprint.py
    other_classes: int | None = None
    other_heads: Arrays = field(default_factory=dict)

    @property
    def layers(self) -> list[int]:
        return sorted({split_name(name)[0] for name in self.arrays})

    def below(self, layer: int) -> "Weights":
        """What `darknet partial` keeps."""
        return Weights({n: a for n, a in self.arrays.items() if split_name(n)[0] < layer})


def initial_arrays(network: Network, seed: int) -> Arrays:
    """Darknet's starting values. Each layer has its own stream, whichever others get loaded."""
    arrays = {}
    for index, tensor in network.tensors():
        if tensor.spread:  # in place, since fresh memory takes longer than the arithmetic
            values = np.random.default_rng([seed, 0, index]).random(tensor.shape, np.float32)
            values -= 0.5
            values *= 2 * np.float32(tensor.spread)
            values += np.float32(tensor.fill)
        else:
            values = np.full(tensor.shape, tensor.fill, np.float32)
        arrays[array_name(index, tensor.name)] = values
    return arrays


def _seen_format(version: Version) -> str:
    return "<Q" if 10 * version[0] + version[1] >= 2 else "<I"


def write_weights(path: Path, weights: Weights, kind: kinds.Kind = kinds.RUN_WEIGHTS) -> None:
    with atomic_write(path, kind) as file:
        file.write(struct.pack("<3i", *weights.version))
        file.write(struct.pack(_seen_format(weights.version), weights.seen))
        for array in weights.arrays.values():
            stored = array.transpose(_TO_FILE) if array.ndim == 4 else array
            file.write(stored.astype("<f4", copy=False).tobytes())


def read_weights(path: str, network: Network) -> Weights:
    """The file must end where a layer does, or fit the network with another class count."""
    with open_file(path, "a .weights file") as file:
        version, seen = _read_header(file, path)
        header, size = file.tell(), os.fstat(file.fileno()).st_size
        tensors, other_classes = _fit(network, path, header, size)
        skipped = _head_inputs(network) if other_classes else []
        arrays, other_heads = Arrays(), Arrays()
        for index, tensor in tensors:
            values = np.frombuffer(file.read(4 * tensor.size), "<f4")
            _check_values(values, index, tensor, path)
            group = other_heads if index in skipped else arrays
            group[array_name(index, tensor.name)] = _from_file(values, tensor.shape)
    return Weights(arrays, seen, version, other_classes, other_heads)


def check_whole(weights: Weights, path: str, network: Network) -> None:
    """Detecting and classifying need every layer."""
    if weights.other_classes:
        problem = (
            f"made for {weights.other_classes} classes, and the cfg has {network.graph.classes}"
        )
        fix = "use the cfg that it was trained with, or name its classes with --weights-names"
        raise refusal(path, problem, fix)
    if len(weights.arrays) < len(network.tensors()):
        problem = (
            f"this is a backbone, which ends at layer {weights.layers[-1]} and gives no results"
        )
        raise refusal(
            path, problem, "train from it first, and use the weights that training writes"
        )


def check_header(path: str) -> int:
    """All that can be checked without a cfg. Returns the count of images seen."""
    with open_file(path, "a .weights file") as file:
        return _read_header(file, path)[1]


def _from_file(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if len(shape) != 4:
        return values.reshape(shape)
    return values.reshape([shape[axis] for axis in _TO_FILE]).transpose(_FROM_FILE)


def read_revision(path: str) -> int:
    with open_file(path, "a .weights file") as file:
        return _read_header(file, path)[0][2]


def _is_version(numbers: tuple[int, ...]) -> bool:
    """Our own files are of version 0.2, and may have any revision."""
    return numbers[:2] == (0, 2) or all(0 <= number < 1000 for number in numbers)


def _read_header(file: BinaryIO, path: str) -> tuple[Version, int]:
    head = file.read(1024)
    if not head:
        raise refusal(path, "the file is empty", "download or copy it again")
    version = struct.unpack_from("<3i", head.ljust(12))
    if len(head) <= 20 or not _is_version(version):
        kind = recognise(head) or ("text" if head.isascii() and b"\0" not in head else "other data")
        fix = "run `git lfs pull`" if kind == LFS_POINTER else "use the .weights file itself"
        raise refusal(path, f"this looks like {kind}, not Darknet weights", fix)
    file.seek(12 + struct.calcsize(_seen_format(version)))
    return version, struct.unpack_from(_seen_format(version), head, 12)[0]


def _check_values(values: np.ndarray, index: int, tensor: Tensor, path: str) -> None:
    if len(values) != tensor.size:
        raise refusal(path, "the file changed while it was read", "try again")
    if not np.isfinite(values).all():
        problem = f"layer {index} holds NaN or infinity: the run that wrote it had diverged"
        raise refusal(path, problem, "use earlier weights")
    if tensor.name == "variance" and values.min() < -1e-5:
        problem = (
            f"layer {index} would get a negative variance, so these are another network's weights"
        )
        raise refusal(path, problem, "use the cfg that they were trained with")


def _fit(
    network: Network, path: str, header: int, size: int
) -> tuple[list[tuple[int, Tensor]], int | None]:
    """The tensors that a file of this size holds, and its class count if that is not the cfg's."""
    tensors = network.tensors()
    ends = list(itertools.accumulate((4 * t.size for _, t in tensors), initial=header))[1:]
    layer_ends = {index: end for (index, _), end in zip(tensors, ends, strict=True)}
    if size in layer_ends.values():
        return tensors[: ends.index(size) + 1], None
    expected = ends[-1] if ends else header
    other = _other_class_count(network, size - expected)
    if other:
        return resized(network, other).tensors(), other
    sizes = f"the cfg needs {expected:,} bytes and the file has {size:,}"
    if size > expected:
        raise refusal(path, f"too long: {sizes}", "use the cfg that it was trained with")
    inside = next(index for index, end in layer_ends.items() if end > size)
    fix = "download it again, or use the cfg that it was trained with"
    raise refusal(path, f"ends inside layer {inside}: {sizes}", fix)


def _head_inputs(network: Network) -> list[int]:
    """The layers with a kernel whose shape follows from the number of classes."""
    graph = network.graph
    return [i for i in graph.predictors if isinstance(graph.layers[i], Convolutional | Connected)]


def resized(network: Network, classes: int) -> Network:
    """With the shapes that so many classes call for."""
    layers = list(network.graph.layers)
    for index, head in network.graph.heads.items():
        layers[index] = head = replace(head, classes=classes)
        before = layers[index - 1]
        if isinstance(before, Convolutional):
            layers[index - 1] = replace(before, filters=head.filters)
    for index, ending in network.graph.endings.items():
        layers[index] = replace(ending, classes=classes)
        last = network.graph.predictors[0]
        before = layers[last]
        if isinstance(before, Convolutional):
            layers[last] = replace(before, filters=classes)
        elif isinstance(before, Connected):
            layers[last] = replace(before, output=classes)
    return replace(network, graph=replace(network.graph, layers=tuple(layers)))


def _other_class_count(network: Network, surplus_bytes: int) -> int | None:
    """A file's length is linear in the class count, so at most one count explains it."""
    classes = network.graph.classes
    try:
        larger = resized(network, classes + 1).tensors()
    except SpecError:
        return None
    per_class = 4 * (sum(t.size for _, t in larger) - sum(t.size for _, t in network.tensors()))
    if per_class == 0 or surplus_bytes % per_class:
        return None
    return max(classes + surplus_bytes // per_class, 0) or None
