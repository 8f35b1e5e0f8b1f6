"""All that an exact resume needs, in one `.npz` of named arrays (docs/files.md)."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from yolojax.diagnostics import refusal
from yolojax.formats import kinds
from yolojax.formats.outputs import atomic_write
from yolojax.formats.weights import Arrays
from yolojax.spec.settings import Precision

VERSION = 2  # version 1 had no `together`


class DamagedCheckpoint(Exception):
    """The file cannot be read whole."""


@dataclass(frozen=True)
class Progress:
    iteration: int
    seed: int
    average_loss: float | None = None
    best_map: float | None = None


@dataclass(frozen=True)
class Origin:
    """What the run was training, so that a resume can say what has changed."""

    cfg: str
    images_per_update: int
    images: int
    boxes: int
    fingerprint: str
    precision: Precision = "float32"
    together: int | None = None  # the mini-batches that each device ran in one pass


@dataclass(frozen=True)
class Checkpoint:
    """`optimizer` is keyed like `momentum/12.kernel`; `ema` is empty until averaging starts."""

    progress: Progress
    origin: Origin
    weights: Arrays
    optimizer: Arrays
    ema: Arrays


_GROUPS = "weights", "optimizer", "ema"


def write_checkpoint(path: Path, checkpoint: Checkpoint, previous: Path | None = None) -> None:
    """The file that was at `path` moves to `previous`, once the new one is whole."""
    meta = {"version": VERSION, **asdict(checkpoint.progress), "origin": asdict(checkpoint.origin)}
    arrays = {f"{g}/{name}": a for g in _GROUPS for name, a in getattr(checkpoint, g).items()}
    with atomic_write(path, kinds.CHECKPOINT, previous) as file:
        np.savez(file, meta=np.frombuffer(json.dumps(meta).encode(), np.uint8), **arrays)


def read_checkpoint(path: Path) -> Checkpoint:
    """The zip's checksums find any damage."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            meta = json.loads(archive["meta"].tobytes())
            version = meta.pop("version")
            if version in range(1, VERSION + 1):
                groups: dict[str, Arrays] = {group: {} for group in _GROUPS}
                for key in archive.files[1:]:
                    group, _, name = key.partition("/")
                    groups[group][name] = archive[key]
                origin = Origin(**meta.pop("origin"))
                return Checkpoint(Progress(**meta), origin, **groups)
    except Exception as error:  # zipfile and NumPy raise many kinds on a damaged file
        raise DamagedCheckpoint(str(error)) from None
    problem = f"the checkpoint has format version {version}, and this yolojax reads up to {VERSION}"
    raise refusal(str(path), problem, "upgrade yolojax")
