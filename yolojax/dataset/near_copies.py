"""Finding the images that are copies of each other, or frames of one scene."""

import filecmp
import os
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from yolojax.dataset.chunks import Track, chunks, reading_pool
from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import Location, Problems
from yolojax.media.fast_decoding import decode
from yolojax.media.images import ImageError, ImageFacts

SIDE = 48
_SEARCH_SIDE, _MOST_CANDIDATES = 8, 6
_BLOCK, _WINDOW = 512, 20_000  # each image is compared with so many others, at most
# Correlations of edges: at the size for searching, for one scene, and for consecutive frames.
_CANDIDATE, _SAME_SCENE, _NEXT_FRAME = 0.8, 0.8, 0.45
_LEAST_CONTRAST, _LARGEST_DIFFERENCE = 8, 12  # grey levels
_LEAST_EDGE, _LEAST_TEXTURE = 0.015, 0.4  # shares of the contrast, and of the pixels


class Thumbnails:
    """Resizing, compressing, brightening and mirroring do not hide a copy. Cropping does."""

    def __init__(self, images: Sequence[tuple[str, ImageFacts]], exif: bool, track: Track) -> None:
        def small(image: tuple[str, ImageFacts]) -> np.ndarray:
            try:
                return cv2.GaussianBlur(decode(*image, (SIDE, SIDE), 3, exif), (3, 3), 0)
            except ImageError:  # training warns of it if it meets it
                return np.zeros((SIDE, SIDE, 3), np.uint8)

        self._pixels: list[np.ndarray] = []
        with reading_pool() as pool:
            for chunk in chunks(images, track, "Looking for copies"):
                self._pixels += pool.map(small, chunk)

    def is_plain(self, index: int) -> bool:
        return int(np.ptp(self._pixels[index].reshape(-1, 3).T.copy(), 1).max()) < _LEAST_CONTRAST

    def are_consecutive(self, first: int, second: int) -> bool:
        """As two frames would be, though the camera or the objects have moved."""
        a, b = (_edges(self._pixels[index], 16) for index in (first, second))
        return bool(a @ b > _NEXT_FRAME)

    def likeness(self, first: int, second: int) -> float:
        a, b = self._pixels[first], self._pixels[second]
        return max(float(_edges(a, SIDE) @ _edges(b[:, ::step].copy(), SIDE)) for step in (1, -1))

    def pairs(self, among: range | None = None) -> Iterator[tuple[int, int]]:
        """Two that show one scene. The first may be kept `among` some, and the second outside."""
        for first, second, is_mirrored in self._candidates(among):
            a, b = self._pixels[first], self._pixels[second][:, :: -1 if is_mirrored else 1].copy()
            # Simple pictures are alike by chance, so theirs must be the same in every pixel.
            is_same = cv2.absdiff(a, b).max() <= _LARGEST_DIFFERENCE and not self.is_plain(first)
            if (is_same or self._is_textured(first)) and _edges(a, SIDE) @ _edges(
                b, SIDE
            ) > _SAME_SCENE:
                yield first, second

    def _is_textured(self, index: int) -> bool:
        grey = cv2.cvtColor(self._pixels[index], cv2.COLOR_RGB2GRAY).astype(np.float32)
        is_edge = np.abs(cv2.Laplacian(grey, -1)) > _LEAST_EDGE * max(float(np.ptp(grey)), 128)
        return bool(is_edge.mean() > _LEAST_TEXTURE)

    def _candidates(self, among: range | None) -> Iterator[tuple[int, int, bool]]:
        """A large set is sorted by the slope of its light, and only neighbours meet."""
        edges, mirrored = (
            np.array([_edges(each[:, ::step], _SEARCH_SIDE) for each in self._pixels])
            for step in (1, -1)
        )
        order = np.argsort([_slope(each) for each in self._pixels], kind="stable")
        is_first = np.isin(order, among) if among else np.ones(len(order), bool)
        for start in range(0, len(order), _BLOCK):
            near = slice(max(start - _WINDOW, 0) if among else start, start + _WINDOW)
            rows = order[start : start + _BLOCK][is_first[start : start + _BLOCK]]
            columns = order[near][~is_first[near]] if among else order[near]
            plain, flipped = edges[rows] @ edges[columns].T, mirrored[rows] @ edges[columns].T
            best = np.maximum(plain, flipped)
            for row, first in enumerate(rows.tolist()):
                alike = np.flatnonzero(best[row] > _CANDIDATE)
                alike = alike if among else alike[alike > row]
                for column in alike[np.argsort(-best[row, alike])[:_MOST_CANDIDATES]]:
                    is_mirrored = flipped[row, column] > plain[row, column]
                    yield first, int(columns[column]), bool(is_mirrored)


def check_copies(train: Dataset, valid: Dataset, track: Track, problems: Problems) -> None:
    images = list(zip(valid.images + train.images, valid.facts + train.facts, strict=True))
    pairs = Thumbnails(images, train.exif, track).pairs(range(len(valid)))
    nearest = dict(reversed(list(pairs)))
    for index, second in sorted(nearest.items()):
        image, other = valid.images[index], images[second][0]
        if os.path.realpath(image) == os.path.realpath(other):
            continue  # one file in both lists, which has its own warning
        is_same = filecmp.cmp(image, other, shallow=False)
        kind = "a copy" if is_same else "a near copy"
        outcome = "so it is left out of the score" if is_same else "which flatters the score"
        problem = f"{image} is {kind} of the training image {other}, {outcome}"
        line = valid.positions[index] if os.path.isfile(valid.source) else None
        problems.warn(Location(valid.source, line), problem, "keep both on one side", kind)


def _edges(pixels: np.ndarray, side: int) -> np.ndarray:
    """Of length 1, or 0 for a plain picture. The light's even slopes are taken out, and strong
    edges are damped, so that a shared border or background does not outweigh what lies on it."""
    grey = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2GRAY).astype(np.float32)
    grey = np.asarray(cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA), np.float32)
    slopes = (grey[1:] - grey[:-1]).ravel(), (grey[:, 1:] - grey[:, :-1]).ravel()
    row = np.concatenate([each - each.sum() / each.size for each in slopes])
    row /= np.sqrt(np.abs(row) + 1)
    return row / max(float(row @ row) ** 0.5, 1e-6)


def _slope(pixels: np.ndarray) -> float:
    rows = pixels.reshape(SIDE, -1).sum(1, np.float32)
    rows -= rows.mean()
    return float(rows[: SIDE // 2].sum() / (np.abs(rows).sum() + 1))
