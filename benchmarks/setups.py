"""The networks and data that the benchmarks share. No JAX, which would count against PyTorch."""

import os
import platform
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from yolojax.cfg.build import Cfg
from yolojax.dataset.dataset import Dataset
from yolojax.loader.choices import BatchPlanner
from yolojax.loader.image_store import ImageCache, ImageStore, held_sizes
from yolojax.project.data import read_split
from yolojax.project.model import read_inputs
from yolojax.project.sources import Reading, Sources
from yolojax.recipes import recipe_of
from yolojax.runtime.compute import cores
from yolojax.spec.network import Network

SHARED = Path(os.environ.get("YOLOJAX_SHARED", Path(__file__).resolve().parents[2] / "shared"))
DATA = SHARED / "data/bccd/obj.data"
SUBDIVISIONS = 4

# The cfg and its mini-batch. Each keeps its 80 classes and its own size: 416², 320² and 416².
NETWORKS = {
    "yolov4-tiny": (SHARED / "cfg/yolov4-tiny.cfg", 4),
    "Yolo-Fastest": (SHARED / "models/yolo-fastest-1.1.cfg", 8),
    "yolov7-tiny": (SHARED / "cfg/yolov7-tiny.cfg", 4),
}
# The cfg, its changes, and the mini-batches that run together in the modelled step.
GPU_STEPS = {
    "yolov4-tiny": ("yolov4-tiny.cfg", (), 8),
    "yolov4-tiny, tuned": ("yolov4-tiny.cfg", ("net.recipe=tuned",), 8),
    "yolov4": ("yolov4.cfg", ("yolo.random=0",), 32),
    "Yolo-Fastest": (
        SHARED / "models/yolo-fastest-bccd.cfg",
        ("net.batch=64", "net.subdivisions=8"),
        8,
    ),
}


def overrides_for(name: str, subdivisions: int = SUBDIVISIONS) -> tuple[str, ...]:
    images = NETWORKS[name][1] * subdivisions
    return f"net.batch={images}", f"net.subdivisions={subdivisions}", "yolo.random=0"


class Setup(NamedTuple):
    """A cfg with its own augmentation, on BCCD's 640×480 JPEGs."""

    network: Network
    planner: BatchPlanner
    store: ImageStore


def bccd_for(cfg: str | Path, overrides: Sequence[str]) -> tuple[Cfg, Dataset]:
    """The cfg keeps its own number of classes."""
    sources, reading = Sources(str(cfg), str(DATA), overrides=tuple(overrides)), Reading()
    data, model = read_inputs(sources, reading, check_classes=False)
    dataset = read_split(data, "train", model.cfg, reading, training=True)
    reading.conclude()
    return model.cfg, dataset


def setup_of(cfg: str | Path, overrides: Sequence[str], cache_bytes: int = 0) -> Setup:
    parsed, dataset = bccd_for(cfg, overrides)
    network = parsed.network
    sizes, cache = (
        held_sizes(network, dataset),
        ImageCache(cache_bytes, network.graph.channels, True),
    )
    planner = BatchPlanner(network, recipe_of(network.graph), dataset, sizes, 0)
    return Setup(network, planner, ImageStore(dataset, sizes, cache, print, 0))


def setup_for(name: str, cache_bytes: int = 0) -> Setup:
    return setup_of(NETWORKS[name][0], overrides_for(name), cache_bytes)


def describe_machine() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    names = (line.partition(":")[2].strip() for line in text.splitlines() if "model name" in line)
    vectors = next((name for name in ("avx512f", "avx2") if name in text), platform.machine())
    return f"{next(names, platform.processor())} ({vectors}), {cores()} cores"


def spread(values: Sequence[float], digits: int) -> str:
    """The median and the range."""
    middle, low, high = (f"{f(values):.{digits}f}" for f in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"
