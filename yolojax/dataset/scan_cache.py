"""Lists that have been read, for a process that plans many runs on the same data."""

import copy
import hashlib
import os
from dataclasses import replace

from yolojax.dataset.anchors import box_sizes
from yolojax.dataset.chunks import Track
from yolojax.dataset.dataset import Dataset, Scanner
from yolojax.diagnostics import InputError, Problems
from yolojax.spec.tiling import Resolution

_ONE_PIXEL = 1.001  # with room for the rounding of a box to float32


class ScanCache:
    """Serves one `Tolerance`. Each list is read once, whatever the input size.

    The exception is a training list at a size that leaves a box under one pixel.
    """

    def __init__(self) -> None:
        self._kept: dict[tuple[object, ...], tuple[Dataset | None, Problems]] = {}

    def scan(self, scanner: Scanner, track: Track) -> Dataset:
        """What `scanner.scan` gives, with the same problems."""
        dataset, problems = self._scan(scanner, None, track)
        resolution = scanner.resolution if scanner.training else None
        if dataset and resolution and _loses_boxes(dataset, resolution):
            dataset, problems = self._scan(scanner, resolution, track)
        found = copy.deepcopy(problems.diagnostics)  # `Problems` adds up counts in place
        if dataset is None:
            raise InputError(found)
        scanner.problems.extend(found)
        return dataset

    def _scan(
        self, scanner: Scanner, resolution: Resolution | None, track: Track
    ) -> tuple[Dataset | None, Problems]:
        key = resolution, scanner.training, scanner.source, scanner.classes, scanner.class_names
        if key not in self._kept:
            dataset, problems = None, Problems()
            with problems.collecting():
                dataset = replace(scanner, resolution=resolution, problems=problems).scan(track)
            self._kept[key] = dataset, problems
        return self._kept[key]

    @property
    def lists(self) -> set[object]:
        """What has been read, whatever the size."""
        return {key[1:] for key in self._kept}

    @property
    def scores_training_images(self) -> bool:
        """Whether there is no other image to score."""
        digests: dict[object, set[str]] = {True: set(), False: set()}
        for (_, is_training, *_), (dataset, _) in self._kept.items():
            digests[is_training].update(dataset.digests if dataset else ())
        return bool(digests[False]) and digests[False] <= digests[True]

    def describe(self, *, training: bool) -> str:
        """Changes with the images' names and lengths and with the boxes, but not with a move."""
        found = {
            _describe(dataset)
            for key, (dataset, _) in self._kept.items()
            if dataset and key[:2] == (None, training)
        }
        return " and ".join(sorted(found))


def _loses_boxes(dataset: Dataset, resolution: Resolution) -> bool:
    return bool((box_sizes(dataset, resolution, letter_box=False) < _ONE_PIXEL).any())


def _describe(dataset: Dataset) -> str:
    lengths = [os.path.getsize(image) for image in dataset.images]
    digest = hashlib.sha256(f"{dataset.fingerprint()}{lengths}{dataset.exif}".encode())
    return f"{len(dataset)} images with {len(dataset.labels())} boxes ({digest.hexdigest()[:12]})"
