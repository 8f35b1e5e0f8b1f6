"""Tiling: its accuracy beside a pass without seams and SAHI, its training, and its memory."""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measures import labels_of, mean_aps
from PIL import Image
from setups import SHARED, describe_machine

import yolojax
from yolojax.cli.main import main
from yolojax.media.images import read_image
from yolojax.metrics.darknet_map import SCORE_THRESHOLD
from yolojax.runtime.compute import Compute
from yolojax.runtime.process import prepare_process

MODELS = SHARED / "models"
COCO = MODELS / "yolo-fastest-1.1.cfg", MODELS / "yolo-fastest-1.1.weights"
BCCD = MODELS / "yolo-fastest-bccd.cfg", MODELS / "yolo-fastest-1.1.conv.109"
CELL = np.array([640, 480])  # of each image in a mosaic, and of a tile
TILE = "640x480"


def mosaics(
    data: str, split: str, across: int, margin: tuple[int, int] = (0, 0), rounds: int = 1
) -> list[Path]:
    """Writes them with their labels. Each round has every image, in another order and place."""
    folder, draws, paths = SHARED / "data" / data, np.random.default_rng(0), []
    images = [folder / line for line in (folder / f"{split}.txt").read_text().split()]
    order = np.concatenate([draws.permutation(len(images)) for _ in range(rounds)])
    size, count = across * CELL + margin, -(-len(order) // across**2)
    for number, chosen in enumerate(np.resize(order, (count, across**2))):
        picture, rows = Image.new("RGB", size.tolist(), "grey"), []
        offset = draws.integers(0, np.add(margin, 1))
        for place, image in enumerate(images[index] for index in chosen):
            corner = offset + CELL * divmod(place, across)[::-1]
            picture.paste(Image.open(image).resize(CELL.tolist()), corner.tolist())
            own = labels_of(image) * [1, *CELL, *CELL] + [0, *corner, 0, 0]
            rows.append(own / [1, *size, *size])
        paths.append(Path(f"{data}-{split}-{across}-{number}.jpg").absolute())
        picture.save(paths[-1], quality=95)
        np.savetxt(paths[-1].with_suffix(".txt"), np.vstack(rows), "%d %.7f %.7f %.7f %.7f")
    return paths


def scored(title: str, detect: Callable, paths: list[Path], classes: int) -> None:
    """The time leaves out loading and compiling."""
    detect(read_image(str(paths[0])))
    found, seconds = [], []
    for path in paths:
        pixels, began = read_image(str(path)), time.perf_counter()
        found.append(detect(pixels))
        seconds.append(time.perf_counter() - began)
    means = mean_aps(found, paths, classes)
    print(f"| {title} | {means[0]:.3f} / {means[1]:.3f} | {statistics.median(seconds):.2f} s |")


def detection(data: str, cfg: Path, weights: Path, rounds: int) -> None:
    paths = mosaics(data, "valid", 4, (128, 240), rounds)
    tiled = yolojax.load(cfg, weights, tile=TILE)
    width, height = Image.open(paths[0]).size * np.array(tiled.size[::-1]) // CELL
    larger = {"net.width": width, "net.height": height}
    for title, model in (
        ("No tiles", yolojax.load(cfg, weights, tile="off")),
        (f"One pass at {width}x{height}", yolojax.load(cfg, weights, tile="off", overrides=larger)),
        ("Tiles", tiled),
    ):
        scored(
            title, lambda x, m=model: m.detect(x, thresh=SCORE_THRESHOLD), paths, len(tiled.names)
        )
    try:
        from sahi_twin import sliced
    except ImportError:
        sys.exit("To compare with SAHI: pip install sahi onnxruntime")
    assert not main(["export", "--cfg", str(cfg), "--weights", str(weights), "--out", "model.onnx"])
    # At so low a threshold, SAHI gives up its own merging for plain NMS, unless it is forced.
    for title, forced in (("SAHI", False), ("SAHI, made to merge", True)):
        detect = sliced("model.onnx", CELL.tolist(), SCORE_THRESHOLD, force_postprocess_type=forced)
        scored(title, detect, paths, len(tiled.names))


def training(recipe: str, iterations: int, seeds: list[int], sets: list[str]) -> None:
    separate = SHARED / "data/bccd/obj.data"
    for split in ("train", "valid"):
        Path(f"{split}.list").write_text("\n".join(map(str, mosaics("bccd", split, 6))))
    names = separate.with_name("obj.names")
    Path("mosaics.data").write_text(f"train=train.list\nvalid=valid.list\nnames={names}\n")
    for seed in seeds:
        for name in sets:
            data, tile = (separate, None) if name == "separate" else ("mosaics.data", TILE)
            run = yolojax.train(
                BCCD[0], data, BCCD[1], backup=f"{name}-{recipe}-{iterations}-{seed}", tile=tile,
                recipe=recipe, seed=seed, overrides={"net.max_batches": iterations},
            )  # fmt: skip
            scores = (
                f"{yolojax.evaluate(run.cfg, each, run.weights, tile=TILE).map:.3f}"
                for each in (separate, "mosaics.data")
            )
            seconds = statistics.median(row["seconds"] for row in run.metrics)
            row = f"{name}, {recipe}, seed {seed}", *scores, f"{seconds:.3f} s"
            print(f"| {' | '.join(row)} |", flush=True)


def memory() -> None:
    """Of the whole command, with its drawing. The first run fills the compilation cache."""
    cells = np.asarray(Image.open(mosaics("coco64", "valid", 8)[0]))
    for width, height in ((3000, 2250), (3000, 2250), (6000, 4500), (8400, 6300), (12000, 9000)):
        Image.fromarray(np.tile(cells, (3, 3, 1))[:height, :width]).save("large.jpg")
        files = "--cfg", COCO[0], "--weights", COCO[1], "--tile", TILE
        command = sys.executable, "-m", "yolojax", "detect", "large.jpg", *files
        began = time.perf_counter()
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        peak, child.returncode = 0, None
        while child.poll() is None:  # `wait4` would count this process's own peak
            with contextlib.suppress(OSError, IndexError):
                status = Path(f"/proc/{child.pid}/status").read_text()
                peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
            time.sleep(0.02)
        assert child.returncode == 0
        seconds = time.perf_counter() - began
        print(f"| {width}x{height} | {seconds:.1f} s | {peak / 1e9:.2f} GB |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("part", choices=["detection", "training", "memory"])
    add("--data", default="coco64", help="for detection: the set whose images make the mosaics")
    add("--model", nargs=2, type=os.path.abspath, default=COCO, metavar=("CFG", "WEIGHTS"))
    add("--rounds", type=int, default=4, help="how often each image appears")
    add("--recipe", default="darknet", choices=["darknet", "tuned"])
    add("--iterations", type=int, default=400)
    add("--seeds", nargs="+", type=int, default=[0])
    add("--sets", nargs="+", choices=["separate", "mosaics"], default=["separate", "mosaics"])
    add("--keep", metavar="DIR", help="work there, and leave the files")
    args = parser.parse_args()
    prepare_process(Compute())
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        Path(args.keep or folder).mkdir(exist_ok=True)
        with contextlib.chdir(args.keep or folder):
            if args.part == "detection":
                detection(args.data, *args.model, args.rounds)
            elif args.part == "training":
                training(args.recipe, args.iterations, args.seeds, args.sets)
            else:
                memory()
