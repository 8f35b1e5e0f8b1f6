"""A small data set of drawn shapes, for trying yolojax without a download."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from yolojax.dataset.dataset import BoxRows
from yolojax.formats import kinds
from yolojax.formats.outputs import write_bytes, write_text
from yolojax.media.images import Pixels

NAMES = ("circle", "square", "triangle")
SIDE = 128


class Sample(NamedTuple):
    pixels: Pixels
    boxes: BoxRows


def draw_sample(draws: Generator) -> Sample:
    """One to four bright shapes, apart from each other, on a dark mottled ground."""
    ground = draws.integers(10, 90, (4, 4, 3), np.uint8)
    pixels = cv2.resize(ground, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    rows: list[tuple[int, int, int, int]] = []
    for _ in range(draws.integers(2, 7)):
        label, radius = int(draws.integers(len(NAMES))), int(draws.integers(10, 24))
        x, y = draws.integers(radius, SIDE - radius, 2).tolist()
        if len(rows) == 4 or any(max(abs(x - u), abs(y - v)) <= radius + r for _, u, v, r in rows):
            continue
        colour = draws.permutation([255, *draws.integers(60, 256, 2)]).tolist()
        left, top, right, bottom = x - radius, y - radius, x + radius, y + radius
        if NAMES[label] == "circle":
            cv2.circle(pixels, (x, y), radius, colour, cv2.FILLED, cv2.LINE_AA)
        elif NAMES[label] == "square":
            cv2.rectangle(pixels, (left, top), (right, bottom), colour, cv2.FILLED)
        else:
            corners = np.array([(x, top), (right, bottom), (left, bottom)])
            cv2.fillConvexPoly(pixels, corners, colour, cv2.LINE_AA)
        rows.append((label, x, y, radius))
    boxes = np.array([(label, x + 0.5, y + 0.5, 2 * r + 1, 2 * r + 1) for label, x, y, r in rows])
    return Sample(pixels, (boxes / [1, SIDE, SIDE, SIDE, SIDE]).astype(np.float32))


def write_dataset(folder: Path, train: int, valid: int) -> Path:
    """Write images, labels and lists in Darknet's layout. Returns the `.data` file."""
    (folder / "obj").mkdir(parents=True, exist_ok=True)
    draws = np.random.default_rng(0)

    def write(path: Path, lines: Iterable[object]) -> None:
        write_text(path, "".join(f"{line}\n" for line in lines), kinds.PLAIN, durable=False)

    for split, count in (("train", train), ("valid", valid)):
        images = [folder / "obj" / f"{split}_{number:04d}.png" for number in range(count)]
        for image in images:
            pixels, boxes = draw_sample(draws)
            png = cv2.imencode(".png", pixels[..., ::-1])[1].tobytes()
            write_bytes(image, png, kinds.PLAIN, durable=False)
            rows = (f"{c:.0f} {x:.6f} {y:.6f} {w:.6f} {h:.6f}" for c, x, y, w, h in boxes)
            write(image.with_suffix(".txt"), rows)
        write(folder / f"{split}.txt", images)
    write(folder / "obj.names", NAMES)
    paths = {"train": "train.txt", "valid": "valid.txt", "names": "obj.names", "backup": "backup"}
    lines = [
        f"classes = {len(NAMES)}",
        *(f"{key} = {folder / name}" for key, name in paths.items()),
    ]
    write(folder / "obj.data", lines)
    return folder / "obj.data"
