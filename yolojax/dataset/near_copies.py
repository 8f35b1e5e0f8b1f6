"""Finding the validation images that are copies of training images, or nearly so."""

import filecmp
import os
from collections.abc import Iterator

import numpy as np

from yolojax.dataset.chunks import CHUNK, Track, chunks, reading_pool
from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import Location, Problems
from yolojax.media.fast_decoding import decode
from yolojax.media.images import ImageError

SIDE = 20
ALIKE = 0.8  # the correlation of two thumbnails' edges


def check_copies(train: Dataset, valid: Dataset, track: Track, problems: Problems) -> None:
    """Resizing, compressing, brightening and mirroring do not hide a copy. Cropping does."""
    held = np.concatenate(list(_thumbnails(valid, track)))
    held = np.stack([_edges(held), _edges(held[:, :, ::-1])])
    best, nearest = np.zeros(len(valid)), np.zeros(len(valid), int)
    for chunk, thumbnails in enumerate(_thumbnails(train, track)):
        likeness = (held @ _edges(thumbnails).T).max(0)
        closer = likeness.max(1) > best
        best[closer] = likeness.max(1)[closer]
        nearest[closer] = chunk * CHUNK + likeness.argmax(1)[closer]
    for index in np.flatnonzero(best > ALIKE):
        image, other = valid.images[index], train.images[nearest[index]]
        if os.path.realpath(image) == os.path.realpath(other):
            continue  # one file in both lists, which has its own warning
        kind = "a copy" if filecmp.cmp(image, other, shallow=False) else "a near copy"
        problem = f"{image} is {kind} of the training image {other}, which flatters the score"
        line = valid.positions[index] if os.path.isfile(valid.source) else None
        problems.warn(Location(valid.source, line), problem, "keep both on one side", kind)


def _thumbnails(dataset: Dataset, track: Track) -> Iterator[np.ndarray]:
    def small(index: int) -> np.ndarray:
        try:
            path, facts = dataset.images[index], dataset.facts[index]
            return decode(path, facts, (SIDE, SIDE), 1, dataset.exif)[..., 0]
        except ImageError:  # training warns of it if it meets it
            return np.zeros((SIDE, SIDE), np.uint8)

    with reading_pool() as pool:
        for chunk in chunks(range(len(dataset)), track, "Looking for copies"):
            yield np.array(list(pool.map(small, chunk)))


def _edges(thumbnails: np.ndarray) -> np.ndarray:
    """Rows of length 1, or 0 for a plain picture. The light's even slopes are taken out, and strong
    edges are damped, so that a shared border or background does not outweigh what lies on it."""
    slopes = [np.diff(thumbnails.astype(np.float32), axis=axis) for axis in (1, 2)]
    rows = np.hstack([(x - x.mean((1, 2), keepdims=True)).reshape(len(x), -1) for x in slopes])
    rows = np.sign(rows) * np.sqrt(np.abs(rows))
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)
