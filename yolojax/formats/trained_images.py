"""The record of the images that a model has learned from. docs/files.md has its format."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from yolojax.formats import kinds
from yolojax.formats.outputs import write_text

VERSION = 1


@dataclass(frozen=True)
class TrainedImages:
    digests: frozenset[str]  # of its own images, and of its ancestors'
    sha256: str | None = None  # of the export or the saved weights, if the record is of one file
    unstamped: int = 0  # the images that a run had seen before its weights got a fingerprint


def read_trained_images(path: Path | None) -> TrainedImages | None:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        if path:
            stored = json.loads(path.read_bytes())
            return TrainedImages(
                frozenset(stored["trained"]), stored["sha256"], int(stored["unstamped"])
            )
    return None


def write_trained_images(path: Path, record: TrainedImages) -> None:
    stored = {"version": VERSION, "trained": sorted(record.digests)}
    stored |= {"sha256": record.sha256, "unstamped": record.unstamped}
    write_text(path, json.dumps(stored, indent=1) + "\n", kinds.TRAINED)
