"""The parts of images that must not be taught as background, as rows of truths."""

import collections

import numpy as np

from yolojax.dataset.dataset import BoxRows, Dataset
from yolojax.dataset.path_classes import WHOLE_IMAGE
from yolojax.formats.label_records import LabelRecord
from yolojax.spec.graph import GAP_BITS, GAP_BLOCKS

_MOST_REPEATS = 4


def has_gaps(dataset: Dataset) -> bool:
    return any(record.unlabelled or record.ignored for record in dataset.records.values())


def gap_rows(record: LabelRecord) -> BoxRows:
    """A region to ignore has the class 0. Unlabelled classes are bits of a negative number."""
    blocks = collections.defaultdict[int, int](int)
    for label in record.unlabelled:
        blocks[label // GAP_BITS % GAP_BLOCKS] |= 1 << label % GAP_BITS
    rows = [(-(block << GAP_BITS | bits), *WHOLE_IMAGE) for block, bits in blocks.items()]
    rows += [(0, *region[1:]) for region in record.ignored]
    return np.array(rows, np.float32).reshape(-1, 5)


def most_gaps(dataset: Dataset) -> int:
    return max((len(gap_rows(record)) for record in dataset.records.values()), default=0)


def epoch_of(dataset: Dataset) -> np.ndarray:
    """The images of one epoch. Those with a class that few are labelled for come several times."""
    lacking = collections.Counter(n for each in dataset.records.values() for n in each.unlabelled)
    repeats = np.ones(len(dataset), int)
    for index, rows in enumerate(dataset.boxes if lacking else ()):
        labelled = len(dataset) - max((lacking[int(label)] for label in rows[:, 0]), default=0)
        rarity = len(dataset) / max(labelled, 1)
        repeats[index] = min(round(rarity**0.5), _MOST_REPEATS)
    return np.arange(len(dataset)).repeat(repeats)
